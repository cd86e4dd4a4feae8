"""Cutting scenes into partitions with equal numbers of valid pixels, which workers read for themselves."""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.engine import Blocks, Engine
from stac_hsi_ae.engine.base import add_up, even_slices, split_evenly
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.model.blocks import as_one_block, split_pixels
from stac_hsi_ae.model.patches import Image, split_images
from stac_hsi_ae.model.training import check_trainable
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Block, Pixels
from stac_hsi_ae.scene.base import ArrayScene, Scene
from stac_hsi_ae.scene.screening import Screen, usable_bands

_CHUNK_BYTES = 16 << 20  # what a worker reads at once
_CACHED_SCENES_BYTES = 256 << 20  # up to this size in all, opening the scenes is most of the work of a pass
# Few partitions keep Spark's cost for each iteration low; this bounds what a lost one costs.
PARTITION_PIXELS = 1 << 20


@dataclass(frozen=True)
class SceneChunk:
    """A window of a scene, or a run of its valid pixels, for one worker to read.

    Attributes
    ----------
    scene : Scene
        What to read from.
    window : Window
        Where to read.
    used_bands : ndarray of bool of shape (n_bands,)
        False for the bands that count as missing.
    screen : Screen or None
        What tells the pixels that count as empty although they are not nodata.
    first_number : int
        The number of the scene's first pixel. Pixels are numbered row by row, through all the scenes.
    corner : tuple of int
        The row and column of the window in the whole scene. Unlike ``window``, it survives pickling.
    scene_width : int
        The width of the whole scene, likewise.
    start, stop : int
        The run to take, counted among the window's pixels that have a valid sample.
    """

    scene: Scene
    window: Window
    used_bands: np.ndarray
    screen: Screen | None
    first_number: int
    corner: tuple[int, int]
    scene_width: int
    start: int = 0
    stop: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Crop a scene that is held in memory, so that what lies outside the window does not travel."""
        scene, window = self.scene, self.window
        if not isinstance(scene, ArrayScene):
            return vars(self)
        meta = scene.meta.window(window, scene.checked_bands(None))
        cropped = ArrayScene(scene.read(window), meta, scene.read_mask(window), scene.name)
        return vars(self) | {"scene": cropped, "window": cropped.checked_window(None)}

    def read(self) -> Iterator[Pixels]:
        """Read the pixels, in the blocks on which training works."""
        block, numbers = self._read_window()
        return split_pixels(block.pixels(numbers).without_empty()[self.start : self.stop])

    def read_images(self) -> Iterator[Image]:
        """Read the pixels as images. Each belongs to the run in which it starts, so runs are only about equal."""
        position = 0
        for image in split_images(*self._read_window()):
            if self.start <= position and (self.stop is None or position < self.stop):
                yield image
            position += len(image)

    def _read_window(self) -> tuple[Block, np.ndarray]:
        """Read the whole window, and number its pixels."""
        block = self.scene.read_block(self.window)
        if self.screen:
            block = self.screen.apply(block)
        if not self.used_bands.all():
            valid = np.ones(block.samples.shape, bool) if block.valid is None else block.valid
            block = Block(block.samples, valid & self.used_bands[:, None, None])
        top, left = self.corner
        rows, columns = np.ogrid[top : top + self.window.height, left : left + self.window.width]
        return block, self.first_number + rows * self.scene_width + columns

    def positions(self, pixels: Pixels) -> tuple[np.ndarray, np.ndarray]:
        """Give the row and the column in the whole scene of pixels that ``read`` gave."""
        return np.divmod(pixels.numbers - self.first_number, self.scene_width)


def partition_scenes(
    engine: Engine, scenes: Sequence[Scene], *, as_stored: bool = False
) -> tuple[BandStatistics, list[list[SceneChunk]]]:
    """Read the scenes once, to measure their bands and to cut them into equal partitions.

    Parameters
    ----------
    engine : Engine
        Reads the scenes. The number of partitions is a multiple of its parallelism.
    scenes : sequence of Scene
        Scenes with the same bands.
    as_stored : bool, default=False
        Whether all that is not nodata is data. By default bad bands, bands that are not of the spectrum, and
        undeclared borders count as missing.

    Returns
    -------
    statistics : BandStatistics
        Those of all the pixels that have a valid sample.
    partitions : list of list of SceneChunk
        They differ by at most one such pixel.
    """
    screens = [None] * len(scenes) if as_stored else list(map_threads(Screen.of, scenes))
    chunks = list(_chunks_of(scenes, screens))
    with engine.distribute(as_one_block, split_evenly(chunks, engine.parallelism)) as blocks:
        statistics_by_chunk = blocks.sum(_list_statistics)
    statistics = check_trainable(add_up(statistics_by_chunk))
    sizes = [each.n_pixels if each else 0 for each in statistics_by_chunk]
    per_worker = math.ceil(statistics.n_pixels / (engine.parallelism * PARTITION_PIXELS))
    return statistics, _equal_partitions(chunks, sizes, engine.parallelism * per_worker)


@contextmanager
def scene_blocks(
    engine: Engine, scenes: Sequence[Scene], partitions: list[list[SceneChunk]], as_images: bool = False
) -> Iterator[Blocks]:
    """Hand out the partitions. Small scenes are read once and cached, and others anew on every pass."""
    with engine.distribute(SceneChunk.read_images if as_images else SceneChunk.read, partitions) as blocks:
        if sum(scene.meta.nbytes for scene in scenes) > _CACHED_SCENES_BYTES:
            yield blocks
        else:
            with blocks.cached(copy.copy) as cached:
                yield cached


def _chunks_of(scenes: Sequence[Scene], screens: Sequence[Screen | None]) -> Iterator[SceneChunk]:
    first_number = 0
    for scene, screen in zip(scenes, screens, strict=True):
        n_bands, height, width = scene.shape
        used_bands = usable_bands(scene.meta) if screen else np.ones(n_bands, bool)
        for window in scene.chunks(max_bytes=_CHUNK_BYTES):
            corner = window.row_off, window.col_off
            yield SceneChunk(scene, window, used_bands, screen, first_number, corner, width)
        first_number += height * width


def _list_statistics(chunk: SceneChunk) -> list[BandStatistics | None]:
    """Measure a chunk, or give None for an empty one. Adding these lists collects all the results in order."""
    return [add_up(map(BandStatistics.of, chunk.read()))]


def _equal_partitions(chunks: list[SceneChunk], sizes: list[int], count: int) -> list[list[SceneChunk]]:
    """Line up the chunks' valid pixels, of which each has ``sizes``, and cut that line into equal runs."""
    offsets = [0, *itertools.accumulate(sizes)]
    partitions = []
    index = 0
    for run in even_slices(offsets[-1], count):
        partition = []
        position = run.start
        while position < run.stop:
            while offsets[index + 1] <= position:
                index += 1
            stop = min(run.stop, offsets[index + 1])
            partition.append(
                replace(chunks[index], start=position - offsets[index], stop=stop - offsets[index])
            )
            position = stop
        partitions.append(partition)
    return partitions
