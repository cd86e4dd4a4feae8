"""Sources that cannot be read by window, unpacked once a process into a temporary file."""

import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.scene.base import CHUNK_BYTES, Scene, Subset
from stac_hsi_ae.scene.metadata import BAND_FIRST
from stac_hsi_ae.scene.raw import Layout

_KEPT = 4
# Each chunk inside a compressed block unpacks all of it, so only so many chunks may share one.
_LARGEST_BLOCK = 4 * CHUNK_BYTES
_spools: dict[Hashable, IO[bytes]] = {}  # the most recently used last
_lock = threading.RLock()


def spool_key(href: str, *part: Hashable) -> Hashable:
    return href, storage.stat(href), part


@contextmanager
def spooled(key: Hashable, fill: Callable[[IO[bytes]], None]) -> Iterator[IO[bytes]]:
    """The file that ``fill`` wrote for this key, for one thread at a time. It has no name to leave behind."""
    with _lock:
        file = _spools.pop(key, None)
        if file is None:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            fill(file)
        _spools[key] = file
        if len(_spools) > _KEPT:
            _spools.pop(next(iter(_spools))).close()
        yield file


def streamable(scene: Scene, block_bands: int = 1, variable: str | None = None) -> Scene:
    """The scene itself, unless its blocks are too large to unpack for each chunk."""
    rows, columns = scene.block_shape
    if rows * columns * scene.shape[0] * scene.meta.dtype.itemsize <= _LARGEST_BLOCK:
        return scene
    return _Unpacked(scene, block_bands, spool_key(scene.files[0], variable, scene.shape))


class _Unpacked(Subset):
    def __init__(self, scene: Scene, block_bands: int, key: Hashable) -> None:
        super().__init__(scene)
        self.block_shape = (1, scene.meta.width)
        self._block_bands, self._key, self._layout = block_bands, key, Layout.of(scene.meta, BAND_FIRST)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        with spooled(self._key, self._fill) as file:
            return self._layout.read(file, window, bands)

    def _fill(self, file: IO[bytes]) -> None:
        count = self.shape[0]
        for block in self._scene.chunks(self._scene.block_shape, 0):
            group = self._block_bands * block.height * block.width * self.meta.dtype.itemsize
            step = self._block_bands * max(CHUNK_BYTES // group, 1)
            for first in range(0, count, step):
                samples = self._scene.read(block, range(first, min(first + step, count)))
                self._layout.write(file, samples, block, first)
