"""Pixels of a scene to fit an estimator on, the same however the scene is stored or read."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.engine import Engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.sampling import uniform_draws
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene


@dataclass(frozen=True, eq=False)
class Sample:
    """``samples`` and ``valid`` are (n, n_bands), at the rising flat ``pixels`` (row * width + column)."""

    pixels: np.ndarray
    samples: np.ndarray
    valid: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        return Sample(self.pixels[rows], self.samples[rows], self.valid[rows])

    def live_bands(self, scene: Scene) -> np.ndarray:
        """The bands that are on no bad-band list, valid in most of the pixels, and not constant."""
        present = self.valid.any(axis=1).sum()
        live = (2 * self.valid.sum(axis=0) > present) & [band.good for band in scene.meta.bands]
        if not live.any():
            raise HsiAeError(f"{scene.name} has no valid pixels to work on")
        first = self.samples[self.valid.argmax(axis=0), np.arange(len(live))]
        varying = live & ((self.samples != first) & self.valid).any(axis=0)
        return np.flatnonzero(varying if varying.any() else live)


def joined(parts: list[Sample]) -> Sample:
    pixels = np.concatenate([part.pixels for part in parts])
    samples, valid = np.vstack([part.samples for part in parts]), np.vstack([part.valid for part in parts])
    return Sample(pixels, samples, valid)[np.argsort(pixels)]


def pixels_at(scene: Scene, pixels: np.ndarray, engine: Engine, progress: bool | None = None) -> Sample:
    """The given flat ``pixels``, reading only the chunks that hold some."""
    rows, columns = np.divmod(pixels, scene.shape[2])
    tasks = []
    for window in scene.chunks(workers=engine.parallelism):
        down, across = window.toslices()
        inside = (
            (down.start <= rows) & (rows < down.stop) & (across.start <= columns) & (columns < across.stop)
        )
        if inside.any():
            tasks.append(pixels[inside])
    with bar(len(tasks), "reading labelled pixels", "chunk", progress) as shown:
        parts = []
        for part in engine.map(partial(_read_at, scene), tasks):
            parts.append(part)
            shown.update()
    return joined(parts)


def random_pixels(
    scene: Scene, count: int, engine: Engine, seed: int = 0, progress: bool | None = None
) -> Sample:
    """About ``count`` of the pixels that hold something, or all of them, in dominoes of two that touch."""
    windows = scene.chunks(workers=engine.parallelism)
    kept: list[Sample] = []
    with bar(len(windows), "sampling", "chunk", progress) as shown:
        for part in engine.map(partial(_read_some, scene, count, seed), windows):
            both = joined([*kept, part])
            kept = [both[_first(both.pixels, scene.shape[2], count, seed)]]
            shown.update()
    return kept[0]


def adjacent_pairs(pixels: np.ndarray, width: int) -> np.ndarray:
    """The (n_pairs, 2) places in rising flat ``pixels`` of those that share an edge."""
    pairs = []
    for step, possible in ((1, pixels % width < width - 1), (width, True)):
        place = np.minimum(np.searchsorted(pixels, pixels + step), len(pixels) - 1)
        found = np.flatnonzero((pixels[place] == pixels + step) & possible)
        pairs.append(np.column_stack([found, place[found]]))
    return np.vstack(pairs)


def read_pixels(scene: Scene, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
    pixels = scene.read_pixels(window)
    return pixels.values, pixels.valid


def _read_at(scene: Scene, pixels: np.ndarray) -> Sample:
    rows, columns = np.divmod(pixels, scene.shape[2])
    top, left = int(rows.min()), int(columns.min())
    window = Window(left, top, int(columns.max()) + 1 - left, int(rows.max()) + 1 - top)
    return _taken(pixels, (rows - top) * window.width + columns - left, *read_pixels(scene, window))


def _read_some(scene: Scene, count: int, seed: int, window: Window) -> Sample:
    samples, valid = read_pixels(scene, window)
    rows, columns = np.ogrid[window.toslices()]
    pixels = (rows * scene.shape[2] + columns).ravel()
    places = np.arange(len(pixels)) if valid is None else np.flatnonzero(valid.any(axis=1))
    places = places[_first(pixels[places], scene.shape[2], count, seed)]
    return _taken(pixels[places], places, samples, valid)


def _taken(pixels: np.ndarray, places: np.ndarray, samples: np.ndarray, valid: np.ndarray | None) -> Sample:
    samples = samples[places]
    return Sample(pixels, samples, np.ones(samples.shape, bool) if valid is None else valid[places])


def _first(pixels: np.ndarray, width: int, count: int, seed: int) -> np.ndarray:
    """The places of the ``count`` pixels whose dominoes come first in a shuffle of positions."""
    if len(pixels) <= count:
        return np.arange(len(pixels))
    rows, columns = np.divmod(pixels, width)
    # Each square of four pixels is two dominoes, upright or flat by turns. Squares lie askew from row to row,
    # so that an edge in the scene does not fall between dominoes all along.
    across = columns + rows // 2 % 2
    upright = (rows // 2 + across // 2) % 2
    corner = np.where(upright, (rows & ~1) * (width + 2) + across, rows * (width + 2) + (across & ~1))
    keys = uniform_draws(corner, seed)
    return np.flatnonzero(keys <= np.partition(keys, count - 1)[count - 1])
