"""The open GDAL datasets of a scene, and the limits on what those of all scenes hold together.

A dataset serves one thread at a time, so a scene has a pool of them. They stay open between reads, because
opening is slow and GDAL caches the blocks that each has read. That cache may grow to 5% of all memory, and
its limit belongs to the whole process. So the limit is left alone, and a dataset is closed to free its blocks.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import rasterio
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from stac_hsi_ae import storage
from stac_hsi_ae.engine.cores import thread_count
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.scene.formats.gdal.dataset import CACHE_BYTES, open_dataset
from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.formats.gdal.opener import SingleFileOpener

Result = TypeVar("Result")

# The datasets that stay open while nobody reads them: enough for each thread to alternate between two scenes.
_MAX_IDLE = 2 * thread_count()
# The seconds that a fork waits for reads under way. A local read ends well within them; a server may not answer.
_FORK_PATIENCE = 10.0
# Looking up its CRS is most of the time that opening a GeoTIFF takes. This keeps only what an .aux.xml says.
_WITHOUT_GEOREFERENCING = {"GEOREF_SOURCES": "PAM"}


@dataclass(frozen=True)
class Blocks:
    """The blocks that reads leave in GDAL's cache: at most one for each of these bands at each position."""

    positions: frozenset[tuple[int, int]] = frozenset()
    bands: frozenset[int] = frozenset()
    block_bytes: int = 0

    @property
    def nbytes(self) -> int:
        """The bytes that the blocks take."""
        return len(self.positions) * len(self.bands) * self.block_bytes

    def __or__(self, other: "Blocks") -> "Blocks":
        block_bytes = max(self.block_bytes, other.block_bytes)
        return Blocks(self.positions | other.positions, self.bands | other.bands, block_bytes)


_NO_BLOCKS = Blocks()


class _File(NamedTuple):
    href: str
    driver: str | None
    direct: bool
    georeferenced: bool


class DatasetPool:
    """The datasets of one raster file. They are closed with the pool, and a pickled pool has none.

    ``driver`` names the only GDAL driver that may open the file. With ``direct``, the samples of an
    uncompressed local GeoTIFF are read without GDAL's cache. Without ``georeferenced``, a local GeoTIFF's
    own CRS and grid are not read.
    """

    def __init__(
        self, href: str, driver: str | None, direct: bool = False, georeferenced: bool = True
    ) -> None:
        self._file = _File(href, driver, direct, georeferenced)
        self._idle: list[_Handle] = []
        weakref.finalize(self, _LIMITS.close, self._idle)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return DatasetPool, tuple(self._file)

    def drop_georeferencing(self) -> None:
        """Open further datasets of this GeoTIFF without ``georeferenced``."""
        self._file = self._file._replace(georeferenced=False)

    def run(self, action: Callable[[DatasetReader], Result], blocks: Blocks = _NO_BLOCKS) -> Result:
        """Call ``action``, which reads these ``blocks``, with a dataset that no other thread is using."""
        with _LIMITS.lend(self._idle, blocks) as handle:
            try:
                return handle.run(self._file, action)
            except BaseException:
                handle.close()  # GDAL may have cached what it made of a failed read.
                raise


class _Handle:
    """A dataset that is opened when it is needed, and may be closed whenever it is idle."""

    def __init__(self) -> None:
        self.in_use = False
        self.cached = _NO_BLOCKS
        self._dataset: DatasetReader | None = None
        self._opener: SingleFileOpener | None = None
        self._resources = ExitStack()
        # rasterio keeps an opener in a context variable, which must follow the dataset from thread to thread.
        self._context = Context()

    @property
    def is_open(self) -> bool:
        return self._dataset is not None

    def run(self, file: _File, action: Callable[[DatasetReader], Result]) -> Result:
        href = file.href
        if storage.is_remote(href) and self._opener is None:
            self._opener = SingleFileOpener(self._resources.enter_context(storage.open_binary(href)))
        try:
            # The dummy session keeps rasterio from looking for cloud credentials.
            with rasterio.Env(session=DummySession()):
                if self._dataset is None:
                    self._dataset = self._context.run(self._open, file)
                    self._resources.callback(self._context.run, self._dataset.close)
                return self._context.run(action, self._dataset)
        except HsiAeError as error:
            raise type(error)(storage.redact(f"cannot read {href}: {error}")) from None
        except (*GDAL_ERRORS, UnicodeError) as error:
            raise DamagedError(storage.redact(f"cannot read {href}: {_first_cause(error)}")) from None
        finally:
            if self._opener is not None and self._opener.failure is not None:
                raise self._opener.failure from None

    def close(self) -> None:
        self._dataset = self._opener = None
        self.cached = _NO_BLOCKS
        self._resources.close()

    def _open(self, file: _File) -> DatasetReader:
        if self._opener is None:
            os.stat(file.href)  # A missing file is a FileNotFoundError, and not damage.
            if file.direct:
                return _open_direct(file.href)
            options = {} if file.georeferenced else _WITHOUT_GEOREFERENCING
            return open_dataset(Path(file.href), driver=file.driver, **options)
        # Only these two formats, since others, such as VRT, can name further files and servers.
        is_jpeg_2000 = storage.file_name(file.href).lower().endswith(".jp2")
        driver = file.driver or ("JP2OpenJPEG" if is_jpeg_2000 else "GTiff")
        return open_dataset(self._opener.NAME, driver=driver, opener=self._opener)


def _open_direct(path: str) -> DatasetReader:
    if threading.current_thread() is threading.main_thread():
        # rasterio sets an option for the whole process in the main thread, and only locally in any other.
        with ThreadPoolExecutor(1) as other_thread:
            return other_thread.submit(_open_direct, path).result()
    with rasterio.Env(session=DummySession(), GTIFF_DIRECT_IO=True):  # GDAL looks at it only when it opens.
        return open_dataset(Path(path), driver="GTiff", **_WITHOUT_GEOREFERENCING)


class _ProcessLimits:
    """Closes idle handles, to bound open files and cached blocks, and so that a fork inherits none.

    A forked child shares the offset of each open file with its parent. It would move that offset by reading,
    and even by exiting, and the parent would read wrong samples. It could also inherit a lock inside GDAL
    that no thread of its own will release. So a fork waits for the reads under way, and all files are closed.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._handles: list[_Handle] = []  # those open or in use, the least recently used first
        self._forking = False

    @contextmanager
    def lend(self, idle: list[_Handle], blocks: Blocks) -> Iterator[_Handle]:
        """Take a handle from a pool's idle ones, or a new one, and leave it with them afterwards."""
        with self._changed:
            self._changed.wait_for(lambda: not self._forking)
            handle = idle.pop() if idle else _Handle()
            handle.in_use = True
            self._handles = [other for other in self._handles if other is not handle] + [handle]
            self._make_room(handle, blocks)
        try:
            yield handle
        finally:
            with self._changed:
                handle.in_use = False
                idle.append(handle)
                self.close(self._idle_handles()[:-_MAX_IDLE])
                self._changed.notify_all()

    def close(self, handles: list[_Handle]) -> None:
        """Close these idle handles, and forget all that are closed."""
        with self._changed:
            for handle in handles:
                handle.close()
            self._handles = [handle for handle in self._handles if handle.is_open or handle.in_use]

    def before_fork(self) -> None:
        self._changed.acquire()
        self._forking = True
        self._changed.wait_for(lambda: not any(handle.in_use for handle in self._handles), _FORK_PATIENCE)
        self.close(self._idle_handles())

    def after_fork_in_parent(self) -> None:
        self._forking = False
        self._changed.notify_all()
        self._changed.release()

    def _idle_handles(self) -> list[_Handle]:
        return [handle for handle in self._handles if handle.is_open and not handle.in_use]

    def _make_room(self, handle: _Handle, blocks: Blocks) -> None:
        """Close idle handles, and last of all this one, until the blocks fit in ``CACHE_BYTES``."""
        wanted = handle.cached | blocks
        growth = wanted.nbytes - handle.cached.nbytes
        for candidate in [*self._idle_handles(), handle]:
            if not growth or sum(other.cached.nbytes for other in self._handles) + growth <= CACHE_BYTES:
                break
            if candidate.cached.nbytes:
                candidate.close()
        handle.cached = wanted if handle.is_open else blocks


def _first_cause(error: BaseException) -> BaseException:
    """Follow rasterio's chain of errors to the first, which says what is wrong with the file."""
    while error.__cause__:
        error = error.__cause__
    return error


# Open files and GDAL's cache belong to the process, so their limits have one keeper in it.
_LIMITS = _ProcessLimits()
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(
        before=_LIMITS.before_fork, after_in_parent=_LIMITS.after_fork_in_parent, after_in_child=_LIMITS.reset
    )
