"""What a sample of a scene says about how to meet a request, before there is a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.fit.lattice import fit_lattice, fit_uniform_lattice, holds_integers, steps_within
from stac_hsi_ae.codec.fit.noise import estimate_noise, fewest_pixels
from stac_hsi_ae.codec.fit.noise_curves import NoiseCurve, estimate_noise_curves
from stac_hsi_ae.codec.fit.pooled_noise import PooledNoise
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.rounding import STEP_SQUARED_PER_VARIANCE
from stac_hsi_ae.codec.fit.spectrum import find_saturation
from stac_hsi_ae.codec.fit.steps import fit_staircase, fit_step_table
from stac_hsi_ae.codec.lattice import MAX_FLOAT, Lattice
from stac_hsi_ae.codec.prepared import ErrorBounds, Prepared, skipped_pixels
from stac_hsi_ae.codec.stages.steps import StepTable
from stac_hsi_ae.codec.verbatim import copy_repeats, find_repeats
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.pixels.validity import Border


@dataclass(frozen=True)
class SceneSample:
    """A part or all of a scene, with what follows from it for the whole.

    Attributes
    ----------
    request : Request
    tile : Prepared
        The pixels, as one large tile.
    share : float
        About what share of the scene they are. It is 1 only if they are the scene itself.
    statistics : BandStatistics
        Those of their valid samples.
    lattice : Lattice
    error_bounds : ErrorBounds
    steps : ndarray of int64 of shape (n_bands,), or None
        The typical steps of the correction stage in levels, or None if the request needs no such stage.
    known_noise : ndarray of shape (n_bands,), or None
        ``noise``, if the bounds follow it.
    rising_steps : tuple of ndarray and StepTable, or None
        Where the steps follow the level, each band's lowest step and the table of its rises.
    curves : dict of int to NoiseCurve
        The noise that those steps follow, by band.
    """

    request: Request
    tile: Prepared
    share: float
    statistics: BandStatistics
    lattice: Lattice
    error_bounds: ErrorBounds
    steps: np.ndarray | None
    known_noise: np.ndarray | None
    rising_steps: tuple[np.ndarray, StepTable] | None
    curves: dict[int, NoiseCurve]

    @property
    def is_whole_scene(self) -> bool:
        """Whether the sample is the scene itself."""
        return self.share == 1

    @property
    def is_bounded(self) -> bool:
        """Whether the request bounds the error of each sample."""
        return self.steps is not None

    @cached_property
    def noise(self) -> np.ndarray:
        """The standard deviation of each band's noise, or 0 where it is unknown. Only making a model needs it."""
        if self.known_noise is not None:
            return self.known_noise
        block, border = self.tile.block, self.error_bounds.border
        inside = block.without(border.holds(block.samples)) if border else block
        distinct, signal, _ = _distinct_pixels(block, _signal(inside, self.statistics.live()))
        return estimate_noise(distinct, signal, is_rough=not self.is_whole_scene)

    @cached_property
    def coded(self) -> np.ndarray:
        """The flat indices of the pixels that the stages do not skip in every band."""
        return np.flatnonzero(~skipped_pixels(self.tile.skip))

    @cached_property
    def live(self) -> np.ndarray:
        """Whether each band is live. One that is held throughout, such as one of huge fill values, is not."""
        return self.statistics.live(good=~np.asarray(self.tile.skip.all(axis=(1, 2))))

    @cached_property
    def pixels(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The coded pixels as (pixel, band), and which of their values are usable, or None if all are."""

        def of_coded(planes: np.ndarray) -> np.ndarray:
            return planes.reshape(len(planes), -1).take(self.coded, axis=1).T

        usable = self.tile.usable
        return of_coded(self.tile.block.samples), None if usable is None else of_coded(usable)

    def as_planes(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Lay values (plane, coded pixel) out as (plane, row, column), with ``fill`` where a pixel is empty."""
        repeats = self.tile.repeats
        planes = np.full((len(values), repeats.size), fill, values.dtype)
        planes[:, self.coded] = values
        copy_repeats(planes, repeats)
        return planes.reshape(-1, *repeats.shape)

    def pooled_noise(self) -> PooledNoise | None:
        """Prepare the noise curves for use on smaller scenes, or give None if there are none."""
        if not self.curves:
            return None
        block = self.tile.block
        return PooledNoise.of(self.curves, *_distinct_pixels(block, _signal(block, self.statistics.live())))

    @cached_property
    def resolution(self) -> np.ndarray:
        """For each band, the step in stored units of a uniform quantiser that is as coarse as the request."""
        if self.steps is not None:
            return self.steps * self.lattice.units
        return np.full(len(self.lattice.units), np.sqrt(STEP_SQUARED_PER_VARIANCE) * (self.request.rmse or 0))


class _Choices(NamedTuple):
    """What a request comes to for a sample. ``SceneSample`` and ``ErrorBounds`` explain the fields."""

    noise: np.ndarray | None
    bounds: np.ndarray
    lattice: Lattice
    steps: np.ndarray | None = None
    rising_steps: tuple[np.ndarray, StepTable] | None = None
    saturation: np.ndarray | None = None


def analyse_sample(
    block: Block,
    share: float,
    nodata: np.generic | None,
    request: Request,
    not_spectral: Sequence[int] = (),
    pooled: PooledNoise | None = None,
    border: Border | None = None,
) -> SceneSample:
    """Estimate the noise of a scene's sample, and settle each band's bound, unit and step.

    Parameters
    ----------
    block : Block
        The scene itself, or patches of it one below another.
    share : float
        About what share of the scene that is.
    nodata : NumPy scalar or None
        The scene's nodata, in the type of its samples.
    request : Request
        What the user asks of the error, in stored units.
    not_spectral : sequence of int
        The bands that are known not to be part of the spectrum, and so to have no sensor noise.
    pooled : PooledNoise, optional
        The noise of other scenes of this sensor, for a scene that is too small to measure its own.
    border : Border, optional
        The spectrum of the scene's undeclared border, which is no signal.
    """
    n_bands = len(block.samples)
    samples = block.samples.reshape(n_bands, -1)
    valid = np.ones(samples.shape, bool) if block.valid is None else block.valid.reshape(n_bands, -1)
    statistics = BandStatistics.of(block.pixels())
    live = statistics.live()
    # A band that has valid samples and is not live holds one value. The statistics have it only as a float.
    constant_bands = np.flatnonzero(~live & (statistics.counts > 0)).tolist()
    fills = {band: samples[band, valid[band].argmax()] for band in constant_bands}

    signal = _signal(block.without(border.holds(block.samples)) if border else block, live)
    curves: dict[int, NoiseCurve] = {}
    if request.mode == "noise":
        distinct, distinct_signal, positions = _distinct_pixels(block, signal)
        saturation = np.array(
            [find_saturation(plane[known]) for plane, known in zip(samples, signal, strict=True)]
        )
        curves = estimate_noise_curves(distinct, distinct_signal, positions, saturation)
        # A part of a scene does not show how dark the rest is.
        lowest = statistics.low if share == 1 else np.full(n_bands, -np.inf)
        if pooled and distinct_signal.any(axis=0).sum() < fewest_pixels(live.sum()):
            curves = pooled.curves_for(distinct, distinct_signal, positions)
            lowest = np.full(n_bands, -np.inf)  # so that the steps are those of the other scenes
        del distinct, distinct_signal  # They are as large as the sample.
        curves = {band: curve for band, curve in curves.items() if band not in not_spectral}
        choices = _follow_noise(samples, signal, nodata, curves, request.noise_multiple, lowest)
        if choices.bounds.any():
            choices = choices._replace(saturation=saturation)
    elif request.mode in ("rmse", "codes-only"):
        lattice = fit_uniform_lattice(samples, signal, nodata, request.rmse)
        choices = _Choices(None, np.full(n_bands, np.inf), lattice)
    else:
        bounds = request.bounds(n_bands)
        choices = _Choices(None, bounds, *fit_lattice(samples, signal, nodata, bounds))
    noise, bounds, lattice, steps, rising_steps, _ = choices
    error_bounds = ErrorBounds(bounds, fills, choices.saturation, border)
    tile = Prepared.of(block, lattice, error_bounds)
    return SceneSample(
        request, tile, share, statistics, lattice, error_bounds, steps, noise, rising_steps, curves
    )


def _signal(block: Block, live: np.ndarray) -> np.ndarray:
    """Flag the samples (band, pixel) that are measurements: valid, in a live band, and no huge fill value."""
    signal = np.broadcast_to(live[:, None, None], block.samples.shape).copy()
    if block.valid is not None:
        signal &= block.valid
    if block.samples.dtype.kind == "f":
        signal &= np.abs(block.samples) < MAX_FLOAT
    return signal.reshape(len(signal), -1)


def _distinct_pixels(block: Block, signal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the samples and their ``signal`` (band, pixel) without repeats, and those pixels' rows and columns."""
    distinct = np.flatnonzero(find_repeats(block.samples, block.mask) == 0)
    positions = np.array(np.divmod(distinct, block.samples.shape[2]))
    samples = block.samples.reshape(signal.shape)
    return samples.take(distinct, axis=1), signal.take(distinct, axis=1), positions


def _follow_noise(
    samples: np.ndarray,
    signal: np.ndarray,
    nodata: np.generic | None,
    curves: dict[int, NoiseCurve],
    multiple: float,
    lowest: np.ndarray,
) -> _Choices:
    """Set the bounds to a multiple of the noise curves, and to 0 in the bands that have none."""
    integral = np.array([holds_integers(plane[known]) for plane, known in zip(samples, signal, strict=True)])
    noise, bounds = np.zeros((2, len(samples)))
    staircases = {}
    for band, curve in curves.items():
        noise[band] = curve.typical
        staircase = fit_staircase(curve, multiple, integral[band], lowest[band])
        if staircase is not None and staircase.bounds[-1]:
            staircases[band], bounds[band] = staircase, staircase.bounds[-1]
    lattice, _ = fit_lattice(samples, signal, nodata, bounds)
    typical_steps = steps_within(np.minimum(multiple * noise, bounds), lattice.units, integral)
    return _Choices(noise, bounds, lattice, typical_steps, fit_step_table(staircases, lattice, integral))
