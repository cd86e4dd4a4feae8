"""Sources that cannot be read by window, unpacked once a process into a temporary file."""

import errno
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from rasterio.windows import Window, intersect

from stac_hsi_ae import storage
from stac_hsi_ae.scene.base import CHUNK_BYTES, Scene, Subset
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.metadata import BAND_FIRST

_KEPT = 4
# Every read inside a compressed block unpacks all of it, and each thread would hold its own copy.
_LARGEST_BLOCK = CHUNK_BYTES
_spools: dict[Hashable, IO[bytes]] = {}  # the most recently used last
_lock = threading.RLock()


def spool_key(href: str, *part: Hashable) -> Hashable:
    return href, storage.stat(href), part


@contextmanager
def spooled(key: Hashable, fill: Callable[[IO[bytes]], object]) -> Iterator[IO[bytes]]:
    """The file that ``fill`` wrote for this key, for one thread at a time. It has no name to leave behind."""
    with _lock:
        file = _spools.pop(key, None)
        if file is None:
            file = tempfile.TemporaryFile()  # noqa: SIM115
            with _naming_tmpdir():
                fill(file)
                file.flush()
        _spools[key] = file
        if len(_spools) > _KEPT:
            _spools.pop(next(iter(_spools))).close()
        yield file


@contextmanager
def _naming_tmpdir() -> Iterator[None]:
    """Say which disk is full, since the output's may have room."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OSError(errno.ENOSPC, f"No space left in {tempfile.gettempdir()} (set by TMPDIR)") from None


def streamable(scene: Scene, block_bands: int = 1, variable: str | None = None) -> Scene:
    """The scene itself, unless its blocks are too large to unpack for each chunk."""
    rows, columns = scene.block_shape
    if rows * columns * scene.shape[0] * scene.meta.dtype.itemsize <= _LARGEST_BLOCK:
        return scene
    return _Unpacked(scene, block_bands, spool_key(scene.files[0], variable, scene.shape))


class _Unpacked(Subset):
    """Each block is unpacked when it is first needed. A byte for each, after the samples, says that it is."""

    def __init__(self, scene: Scene, block_bands: int, key: Hashable) -> None:
        super().__init__(scene)
        self.block_shape = (1, scene.meta.width)
        self._block_bands, self._key, self._layout = block_bands, key, Layout.of(scene.meta, BAND_FIRST)
        self._blocks = scene.chunks(tile=scene.block_shape, max_bytes=0)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        with spooled(self._key, lambda file: file.truncate(self._layout.end + len(self._blocks))) as file:
            for marker, block in enumerate(self._blocks, self._layout.end):
                if intersect(block, window):
                    file.seek(marker)
                    if file.read(1) == b"\0":
                        with _naming_tmpdir():
                            self._unpack(file, block)
                        file.seek(marker)
                        file.write(b"\1")
            return self._layout.read(file, window, bands)

    def _unpack(self, file: IO[bytes], block: Window) -> None:
        count = self.shape[0]
        group = self._block_bands * block.height * block.width * self.meta.dtype.itemsize
        step = self._block_bands * max(CHUNK_BYTES // group, 1)
        for first in range(0, count, step):
            samples = self._scene.read(block, range(first, min(first + step, count)))
            self._layout.write(file, samples, block, first)
