"""A detector's score for each pixel of one scene, in two passes whose memory does not grow with the scene."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike
from rasterio.windows import Window

from stac_hsi_ae.analysis.detection import Detector, Moments, spectral_angles
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.engine.base import Result, add_up
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.features import interpolate_gaps
from stac_hsi_ae.maps.reference.resampling import calibration
from stac_hsi_ae.maps.surveys import Survey, survey_scene
from stac_hsi_ae.maps.targets import PIXEL_COVERAGE, Match, Target
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.pixels.validity import undeclared_fill
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import TILE, Scene
from stac_hsi_ae.scene.screening import screened
from stac_hsi_ae.scene.windows import CHUNK_BYTES, relative_window

Method = Literal["ace", "mf", "sam", "rx"]
# Gives the scores of pixels of shape (n_bands, n_pixels), and is told which of their samples are valid.
_Scoring = Callable[[np.ndarray, np.ndarray | None], np.ndarray]

# The pixels whose gaps are interpolated at once. Each sample takes several 8-byte temporaries.
_INTERPOLATED_PIXELS = 2048
# From this many pixels on, a background is measured in float32 if it suits that type, in half the time.
_MANY_PIXELS = 200_000


@dataclass(frozen=True, eq=False)
class _Background:
    """The moments of the complete pixels, and those of the others with their gaps interpolated."""

    complete: Moments | None = None
    interpolated: Moments | None = None

    @classmethod
    def of(cls, pixels: np.ndarray, valid: np.ndarray | None, dtype: DTypeLike = np.float64) -> "_Background":
        if valid is None:
            return cls(Moments.of(pixels, dtype))
        is_complete = valid.all(axis=0)
        incomplete = np.flatnonzero(~is_complete & _is_usable(valid))
        interpolated = None
        for start in range(0, len(incomplete), _INTERPOLATED_PIXELS):
            batch = incomplete[start : start + _INTERPOLATED_PIXELS]
            filled = interpolate_gaps(pixels[:, batch].T.astype(np.float64), valid[:, batch].T)
            interpolated = add_up([interpolated, Moments.of(filled.T)])
        return cls(Moments.of(pixels.compress(is_complete, axis=1), dtype), interpolated)

    def __add__(self, other: "_Background") -> "_Background":
        return _Background(
            add_up([self.complete, other.complete]), add_up([self.interpolated, other.interpolated])
        )

    def moments(self) -> Moments | None:
        """Give the moments of the complete pixels or, if those are the minority, of all."""
        if self.complete and self.interpolated and self.complete.count >= self.interpolated.count:
            return self.complete
        return add_up([self.complete, self.interpolated])


@dataclass(frozen=True, eq=False)
class Detection:
    """What to look for, and how.

    Attributes
    ----------
    method : {"ace", "mf", "sam", "rx"}
        The detector.
    target : Target or None
        RX has none.
    is_absorption : bool
        Whether the target is coefficients of absorption, and not a spectrum.
    by_column : bool
        Whether each column has its own background.
    """

    method: Method
    target: Target | None
    is_absorption: bool
    by_column: bool

    @property
    def settings(self) -> dict[str, object]:
        """The choices, for a map's lineage and for MLflow."""
        settings: dict[str, object] = {"method": self.method, "by_column": self.by_column}
        if self.target:
            settings["absorption" if self.is_absorption else "target"] = self.target.library.name
        return settings

    def match(self, scene: Scene, survey: Survey) -> Match:
        """Put the target on a surveyed scene's bands, or say why it cannot be searched. RX gets zeros."""
        if self.target is None:
            return Match(survey.bands, np.zeros(len(survey.bands)))
        if self.is_absorption:
            match = self.target.resampled(scene.meta, survey.bands)
        else:
            match = self.target.match(scene.meta, survey, shape_only=self.method == "sam")
        if len(match.bands) < 2:
            raise HsiAeError(f"{self.target.library.name} covers only one usable band of {scene.name}")
        if not match.spectrum.any() and (self.is_absorption or self.method == "sam"):
            raise HsiAeError(f"{self.target.library.name} is 0 in all usable bands of {scene.name}")
        return match


class Scorer:
    """Scores the pixels of one ``scene``. Its ``match`` has the bands that are used, and the target on them."""

    def __init__(self, scene: Scene, detection: Detection) -> None:
        self.scene = scene
        self._raster = screened(scene)
        survey = survey_scene(self._raster)
        self.match = detection.match(scene, survey)
        self._detection = detection
        self._tries_float32 = False
        is_large = scene.meta.height * scene.meta.width >= _MANY_PIXELS
        if is_large and detection.method != "sam" and np.can_cast(scene.meta.dtype, np.float32):
            scales, _ = calibration(scene.meta)
            sampled = Moments.of((survey.sample / scales)[:, self.match.bands].T)
            self._tries_float32 = sampled is not None and sampled.suits_float32

    def scores(self, engine: Engine | None, progress: bool | None) -> Iterator[tuple[Window, np.ndarray]]:
        """Yield windows with their float32 scores, which are NaN for nodata. Without an engine, work here."""
        _, height, width = self.scene.shape
        if self._detection.by_column:
            windows = [
                Window(left, 0, min(TILE[1], width - left), height) for left in range(0, width, TILE[1])
            ]
        else:
            windows = self.scene.chunks(workers=engine.parallelism if engine else 1)

        def each_window(function: Callable[[Window], Result], description: str) -> Iterator[Result]:
            with bar(len(windows), description, "chunk", progress) as progress_bar:
                for result in engine.map(function, windows) if engine else map(function, windows):
                    yield result
                    progress_bar.update()

        score: Callable[[Window], np.ndarray]
        if self._detection.by_column:
            score = self._score_columns
        elif self._detection.method == "sam":
            scales, offsets = calibration(self.scene.meta)[:, self.match.bands]
            angles = partial(spectral_angles, target=self.match.spectrum, scales=scales, offsets=offsets)
            score = partial(self._score, angles)
        else:
            for dtype in (np.float32, np.float64) if self._tries_float32 else (np.float64,):
                moments = add_up(each_window(partial(self._measure, dtype), "background")).moments()
                if dtype is np.float32 and moments and moments.suits_float32:
                    break
            score = partial(self._score, self._detector(moments))
        yield from zip(windows, each_window(score, "scores"), strict=True)

    def _measure(self, dtype: DTypeLike, window: Window) -> _Background:
        return _Background.of(*_listed(self._read(window)), dtype)

    def _score(self, scoring: _Scoring, window: Window) -> np.ndarray:
        return _usable_scores(scoring, *_listed(self._read(window))).reshape(window.height, window.width)

    def _score_columns(self, strip: Window) -> np.ndarray:
        """Make both passes over some whole columns."""
        chunks = self.scene.chunks(strip, max_bytes=CHUNK_BYTES)
        backgrounds: dict[int, _Background] = defaultdict(_Background)
        for chunk in chunks:
            for column, pixels, valid in _columns(self._read(chunk), relative_window(chunk, strip)):
                backgrounds[column] += _Background.of(pixels, valid)
        detectors = [self._detector(backgrounds.pop(column).moments()) for column in range(strip.width)]
        scores = np.empty((strip.height, strip.width), np.float32)
        for chunk in chunks:
            in_strip = relative_window(chunk, strip)
            rows, _ = in_strip.toslices()
            for column, pixels, valid in _columns(self._read(chunk), in_strip):
                scores[rows, column] = _usable_scores(detectors[column], pixels, valid)
        return scores

    def _detector(self, moments: Moments | None) -> _Scoring:
        """Make the detector, which works on stored values, since none of them depends on a band's scale."""
        method = self._detection.method
        assert method != "sam"
        if moments is None:
            return _no_scores
        scales, offsets = calibration(self.scene.meta)[:, self.match.bands]
        if self._detection.is_absorption:
            # By Beer's law a little gas takes a share of the radiance away. Tables differ in the sign of that share.
            coefficients = self.match.spectrum * (1 if self.match.spectrum.sum() >= 0 else -1)
            signature = -coefficients * (moments.mean + offsets / scales)
        else:
            signature = (self.match.spectrum - offsets) / scales - moments.mean
        return Detector(method, moments, signature, self.scene.meta.dtype)

    def _read(self, window: Window) -> Block:
        """Read the bands that are used. No sample of an undeclared border is valid."""
        block = self._raster.read_block(window, self.match.bands.tolist())
        return block.without(undeclared_fill(block.samples))


def _listed(block: Block) -> tuple[np.ndarray, np.ndarray | None]:
    """Give a block's samples and their validity in the shape (n_bands, n_pixels)."""
    shape = (len(block.samples), -1)
    return block.samples.reshape(shape), None if block.valid is None else block.valid.reshape(shape)


def _columns(block: Block, window: Window) -> Iterator[tuple[int, np.ndarray, np.ndarray | None]]:
    """Yield the number of each column of the block at ``window``, with its samples and their validity."""
    for column in range(window.width):
        valid = None if block.valid is None else block.valid[:, :, column].copy()
        yield window.col_off + column, block.samples[:, :, column].copy(), valid


def _is_usable(valid: np.ndarray) -> np.ndarray:
    return np.count_nonzero(valid, axis=0) >= PIXEL_COVERAGE * len(valid)


def _usable_scores(scoring: _Scoring, pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Score the pixels that have enough valid bands, and give the others NaN."""
    if valid is None:
        return scoring(pixels, None).astype(np.float32)
    is_usable = _is_usable(valid)
    scores = np.full(len(is_usable), np.nan, np.float32)
    valid = valid.compress(is_usable, axis=1)
    scores[is_usable] = scoring(pixels.compress(is_usable, axis=1), None if valid.all() else valid)
    return scores


def _no_scores(pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    return np.full(pixels.shape[1], np.nan)
