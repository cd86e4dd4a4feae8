"""Reading scattered pixels of a scene, a tile at a time."""

import math
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.engine.blas import single_threaded_blas
from stac_hsi_ae.scene.base import TILE, Scene

Value = TypeVar("Value")

# The row and the column of a place that has no pixel.
NO_PIXEL = -1
# The bytes of tiles that are kept for the windows next to the one that first needed them.
_KEPT_BYTES = 256 << 20
# The rows and columns below which a block is too small to be worth a read of its own.
_LEAST_BLOCK_SIDE = 16


class Cache:
    """Keeps the ``size`` values that were used last. Threads that want the same one wait for it to be computed.

    A pickled or forked copy starts empty.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._slot = lru_cache(size)(lambda process, key: _Slot())

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Cache, (self._size,)

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Give the value of a key, which ``compute`` makes unless it is kept."""
        slot = self._slot(os.getpid(), key)
        with slot.lock:
            if slot.value is None:
                slot.value = compute()
            return slot.value


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None


def tile_shape(scene: Scene) -> tuple[int, int]:
    """Give the rows and columns that are best read together, which for a product are its tiles."""
    return scene.block_shape if min(scene.block_shape) >= _LEAST_BLOCK_SIDE else TILE


def tile_cache(tile_bytes: int) -> Cache:
    """Make a cache for ``gather``, for tiles of this size."""
    return Cache(max(_KEPT_BYTES // tile_bytes, 1))


def by_tile(scene: Scene, rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield the window of each tile that holds any of these pixels, and the indices of those that it holds."""
    height, width = tile_shape(scene)
    across = math.ceil(scene.meta.width / width)
    numbers = np.where(rows == NO_PIXEL, NO_PIXEL, rows // height * across + columns // width)
    order = np.argsort(numbers, kind="stable")
    found, starts = np.unique(numbers[order], return_index=True)
    for number, indices in zip(found.tolist(), np.split(order, starts[1:]), strict=False):
        if number != NO_PIXEL:
            tile = Window(number % across * width, number // across * height, width, height)
            yield tile.crop(scene.meta.height, scene.meta.width), indices


def gather(
    scene: Scene, rows: np.ndarray, columns: np.ndarray, bands: Sequence[int], cache: Cache, fill: Any = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Read the pixels at these rows and columns, and only the tiles that hold them.

    Parameters
    ----------
    scene : Scene
        The scene to read.
    rows, columns : ndarray of int of shape (n_pixels,)
        Pixels of the scene in any order, or ``NO_PIXEL``.
    bands : sequence of int
        Band indices, counted from 0.
    cache : Cache
        Where tiles are kept for later calls. Scenes may share one if they differ in ``name`` or ``files``.
    fill : scalar, default=0
        The value where there is no pixel.

    Returns
    -------
    samples : ndarray of shape (n_bands, n_pixels)
        The values as stored.
    mask : ndarray of bool of shape (n_pixels,)
        False where there is no pixel, or the scene's mask band rules it out.
    """
    samples = np.full((len(bands), len(rows)), fill, scene.meta.dtype)
    mask = rows != NO_PIXEL
    for tile, indices in by_tile(scene, rows, columns):
        key = (scene.name, *scene.files, tile.row_off, tile.col_off, *bands)
        tile_samples, tile_mask = cache.get(key, partial(_read_tile, scene, tile, bands))
        places = (rows[indices] - tile.row_off) * tile.width + columns[indices] - tile.col_off
        for plane, tile_plane in zip(samples, tile_samples, strict=True):
            plane[indices] = tile_plane.take(places)
        if tile_mask is not None:
            mask[indices] = tile_mask.take(places)
    return samples, mask


def _read_tile(scene: Scene, tile: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray | None]:
    # Other threads, such as Dask's, fill the cores. With BLAS's own beside them, decoding is much slower.
    with single_threaded_blas():
        return scene.read(tile, bands), scene.read_mask(tile)
