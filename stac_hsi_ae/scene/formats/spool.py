"""Sources that cannot be read by window, unpacked once a process into a temporary file: a spool."""

import errno
import io
import os
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, BinaryIO, cast

import numpy as np
from rasterio.windows import Window, intersect

from stac_hsi_ae import storage
from stac_hsi_ae.engine.cores import release_memory
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.metadata import BAND_FIRST
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.scene.windows import CHUNK_BYTES, relative_window

# The spools that a process keeps. Each takes an open file, and as much disk as its cube.
_MAX_SPOOLS = 4
# The bytes of a block, over all bands, above which it is spooled. Every read inside a compressed block
# unpacks all of it, and each thread would hold its own copy.
_LARGEST_BLOCK = CHUNK_BYTES


def spool_key(files: Sequence[str], *details: Hashable) -> Hashable:
    """Identify a spool by the present state of its source's files, and by what is unpacked from them."""
    return tuple(map(_state, files)), details


def _state(file: str) -> Hashable:
    # A program can set a local file's time of change back, but not that of its last change of status.
    return file, storage.stat(file), None if storage.is_remote(file) else os.stat(file).st_ctime_ns


def spooled(key: Hashable, fill: Callable[[BinaryIO], object], part: int = 0) -> BinaryIO:
    """Open the spool for a key, after ``fill`` has written it if this process has not done so yet.

    A spool may be filled in numbered parts, each by its own ``fill``. Any number of threads may have it open,
    each with a position of its own.
    """
    spool = _spool_of(os.getpid(), key)
    if part not in spool.filled:
        with spool.filling, _naming_tmpdir():
            if part not in spool.filled:
                fill(spool.open())
                spool.filled.add(part)
    return spool.open()


def streamable(scene: Scene, *details: Hashable, block_bands: int = 1) -> Scene:
    """Give the scene itself, or a spooled one if its blocks are too large to unpack for each chunk.

    ``details`` tell the scene from others in the same files. ``block_bands`` are the bands of one block.
    """
    rows, columns = scene.block_shape
    if rows * columns * scene.shape[0] * scene.meta.dtype.itemsize <= _LARGEST_BLOCK:
        return scene
    return _SpooledScene(scene, block_bands, spool_key(scene.files, scene.shape, *details))


class _SpooledScene(Subset):
    """The whole of another scene, each block of which is copied to a spool when it is first needed."""

    def __init__(self, scene: Scene, block_bands: int, key: Hashable) -> None:
        super().__init__(scene)
        self.block_shape = (1, scene.meta.width)
        self._block_bands = block_bands
        self._key = key
        # The blocks follow each other in the spool, each band-sequential.
        self._blocks: list[tuple[Window, Layout]] = []
        offset = 0
        for block in scene.chunks(tile=scene.block_shape, max_bytes=0):
            layout = Layout(BAND_FIRST, (scene.shape[0], block.height, block.width), scene.meta.dtype, offset)
            self._blocks.append((block, layout))
            offset = layout.end

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        samples = np.empty((len(bands), window.height, window.width), self.meta.dtype)
        for number, (block, layout) in enumerate(self._blocks):
            if intersect(block, window):
                overlap = block.intersection(window)
                out = samples[:, *relative_window(overlap, window).toslices()]
                with spooled(self._key, partial(self._unpack, block, layout), number) as file:
                    layout.read(file, relative_window(overlap, block), bands, out)
        return samples

    def _unpack(self, block: Window, layout: Layout, file: BinaryIO) -> None:
        """Copy one block to the spool, a few bands at a time to bound memory."""
        count = self.shape[0]
        group_bytes = self._block_bands * block.height * block.width * self.meta.dtype.itemsize
        step = self._block_bands * max(CHUNK_BYTES // group_bytes, 1)
        for first in range(0, count, step):
            bands = range(first, min(first + step, count))
            layout.write(file, self._scene.read(block, bands), relative_window(block, block), first)
        release_memory()  # Another thread may unpack the next block, and cannot reuse what this one has freed.


class ComputedScene(_SpooledScene):
    """A scene without files whose blocks are costly to read, such as a lazy array. Each is read only once.

    ``block_bands`` are the bands of one block.
    """

    def __init__(self, scene: Scene, block_bands: int) -> None:
        super().__init__(scene, block_bands, uuid.uuid4())

    def fingerprint(self) -> str:
        """Hash the samples as they are now, in a new spool, which then serves the reads that follow."""
        self._key = uuid.uuid4()
        return Scene.fingerprint(self)


class _Spool:
    """A temporary file, which has no name to leave behind, and the numbers of the parts written to it."""

    def __init__(self) -> None:
        self.filled: set[int] = set()
        self.filling = threading.Lock()  # One part is unpacked at a time, which bounds memory.
        self.moving = threading.Lock()  # It keeps a seek together with the read or write that follows.
        # Without a buffer, a forked child that closes its copy neither writes nor moves the shared offset.
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def open(self) -> BinaryIO:
        return cast(BinaryIO, _SpoolFile(self))


@lru_cache(maxsize=_MAX_SPOOLS)
def _spool_of(process: int, key: Hashable) -> _Spool:
    """Keep spools for the process and not the scene, since a worker unpickles a new scene for each task.

    A forked child gets its own, as it shares the offsets of its parent's files and may find their locks held.
    """
    return _Spool()


class _SpoolFile(io.RawIOBase):
    """A position of its own in a spool, which it keeps alive."""

    def __init__(self, spool: _Spool) -> None:
        self._spool = spool
        self._position = 0

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._spool.file.fileno()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += os.fstat(self.fileno()).st_size
        self._position = offset
        return offset

    def truncate(self, size: int | None = None) -> int:
        return self._spool.file.truncate(self._position if size is None else size)

    def readinto(self, buffer: Any) -> int:
        return self._transfer(self._spool.file.readinto, buffer)

    def write(self, buffer: Any) -> int:
        return self._transfer(self._spool.file.write, buffer)

    def _transfer(self, call: Callable[[memoryview], int | None], buffer: Any) -> int:
        """Repeat a read or a write, which may each move only a part, until the buffer or the file ends."""
        view = memoryview(buffer).cast("B")
        done = 0
        with self._spool.moving:
            self._spool.file.seek(self._position)
            while done < len(view) and (count := call(view[done:])):
                done += count
        self._position += done
        return done


@contextmanager
def _naming_tmpdir() -> Iterator[None]:
    """Say which disk is full, since the output's may have room."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OSError(errno.ENOSPC, f"No space left in {tempfile.gettempdir()} (set by TMPDIR)") from None
