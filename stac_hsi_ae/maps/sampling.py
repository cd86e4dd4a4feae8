"""Reading the pixels that an estimator is fitted or scored on, the same however a scene is stored or cut."""

from functools import partial

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.engine import Engine
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.pixels.sampling import uniform_draws
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene


def read_pixels_at(scene: Scene, numbers: np.ndarray, engine: Engine, progress: bool | None = None) -> Pixels:
    """Read the pixels with these rising numbers (``row * width + column``), from only the chunks that hold any."""
    rows, columns = np.divmod(numbers, scene.meta.width)
    groups = []
    for window in scene.chunks(workers=engine.parallelism):
        (top, bottom), (left, right) = window.toranges()
        inside = (top <= rows) & (rows < bottom) & (left <= columns) & (columns < right)
        if inside.any():
            groups.append(numbers[inside])
    parts = []
    with bar(len(groups), "reading labelled pixels", "chunk", progress) as progress_bar:
        for part in engine.map(partial(_read_group, scene), groups):
            parts.append(part)
            progress_bar.update()
    return _merge(parts)


def sample_pixels(
    scene: Scene, count: int, engine: Engine, seed: int = 0, progress: bool | None = None
) -> Pixels:
    """Draw a random sample of the pixels that have a valid band.

    Pixels are drawn two at a time, each with one that shares an edge with it. The clusterer learns from such
    neighbours which Gaussians lie together on the ground, and a few thousand pixels drawn singly from a large
    scene would hardly ever touch.

    Parameters
    ----------
    scene : Scene
        The raster to draw from.
    count : int
        The size of the sample. It is one more where a pair would be split, and less if the scene has fewer.
    engine : Engine
        What reads the chunks.
    seed : int, default=0
        The sample depends on nothing but this and the positions of the valid pixels.
    progress : bool, optional
        Whether to show a progress bar. By default a terminal gets one.

    Returns
    -------
    Pixels
        The sample, in the order of the pixels' numbers.
    """
    windows = scene.chunks(workers=engine.parallelism)
    kept: list[Pixels] = []
    with bar(len(windows), "sampling", "chunk", progress) as progress_bar:
        for part in engine.map(partial(_sample_window, scene, count, seed), windows):
            # Choosing again after every chunk keeps no more than two samples in memory.
            candidates = _merge([*kept, part])
            kept = [candidates[_choose_pairs(candidates.numbers, scene.meta.width, count, seed)]]
            progress_bar.update()
    return kept[0]


def adjacent_pairs(numbers: np.ndarray, width: int) -> np.ndarray:
    """Find the pixels that share an edge, as (n_pairs, 2) indices into their rising ``numbers``."""
    side_by_side = _pairs_apart(numbers, 1)
    in_one_row = numbers[side_by_side[:, 0]] % width < width - 1
    return np.vstack([side_by_side[in_one_row], _pairs_apart(numbers, width)])


def _pairs_apart(numbers: np.ndarray, step: int) -> np.ndarray:
    """Find the (n_pairs, 2) indices of the rising numbers that differ by ``step``."""
    first = np.flatnonzero(np.isin(numbers + step, numbers))
    return np.column_stack([first, np.searchsorted(numbers, numbers[first] + step)])


def _merge(parts: list[Pixels]) -> Pixels:
    pixels = Pixels.concatenate(parts)
    return pixels[np.argsort(pixels.numbers)]


def _read_group(scene: Scene, numbers: np.ndarray) -> Pixels:
    """Read the smallest window around some pixels, and keep those."""
    rows, columns = np.divmod(numbers, scene.meta.width)
    top, left = int(rows.min()), int(columns.min())
    window = Window(left, top, int(columns.max()) + 1 - left, int(rows.max()) + 1 - top)
    return scene.read_pixels(window)[(rows - top) * window.width + columns - left]


def _sample_window(scene: Scene, count: int, seed: int, window: Window) -> Pixels:
    """Keep those pixels of a window that may be in the whole scene's sample."""
    pixels = scene.read_pixels(window)
    # Indices spare the copy of the whole chunk that dropping its empty pixels would make.
    filled = np.arange(len(pixels)) if pixels.valid is None else np.flatnonzero(pixels.valid.any(axis=1))
    return pixels[filled[_choose_pairs(pixels.numbers[filled], scene.meta.width, count, seed)]]


def _choose_pairs(numbers: np.ndarray, width: int, count: int, seed: int) -> np.ndarray:
    """Give the indices of the ``count`` pixels with the lowest random draws. A pair shares one draw."""
    if len(numbers) <= count:
        return np.arange(len(numbers))
    draws = uniform_draws(_pair_numbers(numbers, width), seed)
    highest_chosen = np.partition(draws, count - 1)[count - 1]
    return np.flatnonzero(draws <= highest_chosen)


def _pair_numbers(numbers: np.ndarray, width: int) -> np.ndarray:
    """Give each pixel a number that it shares with just one neighbour.

    The scene is paved with squares of 2 by 2 pixels, which by turns hold two horizontal and two vertical
    pairs. Every second row of squares is shifted by one column, so that a straight vertical boundary in the
    scene does not run between pairs all along. Equal letters are a pair::

        a a c d e e
        b b c d f f
        h i i k l m
        h j j k l n
    """
    rows, columns = np.divmod(numbers, width)
    square_row = rows // 2
    shifted_columns = columns + square_row % 2
    square_column = shifted_columns // 2
    is_vertical = (square_row + square_column) % 2 == 1
    # A pair is numbered after its upper or left pixel, on a grid that is one square wider than the scene.
    first_row = np.where(is_vertical, 2 * square_row, rows)
    first_column = np.where(is_vertical, shifted_columns, 2 * square_column)
    return first_row * (width + 2) + first_column
