"""GeoTIFF, COG and whatever else GDAL opens as bands."""

import io
import os
import threading
import weakref
from collections.abc import Callable
from contextvars import Context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import rasterio
import rasterio.abc
from rasterio._err import CPLE_BaseError
from rasterio.enums import Interleaving
from rasterio.errors import RasterioError
from rasterio.session import DummySession
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.engine.cores import thread_count
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.tags import interpret

T = TypeVar("T")

_MAX_IDLE = 2 * thread_count()
# Open datasets that no thread is using, oldest first, each with the id of its scene.
_idle: list[tuple[int, "_Handle"]] = []
_idle_lock = threading.RLock()


class RasterScene(Scene):
    """``driver`` names the only GDAL driver that may open the file."""

    def __init__(self, href: storage.Href, driver: str | None = None) -> None:
        self.href = str(href) if storage.is_remote(href) else os.path.abspath(href)
        self.name, self._driver = stem(href), driver
        self._use(self._describe)

    def _describe(self, dataset: Any) -> None:
        if not dataset.count:
            raise HsiAeError("it holds no bands")
        self.meta = interpret(gdal.describe(dataset))
        self.driver = dataset.driver
        # Whether reading a part of a block costs about as much as reading all of it.
        self.packed = (
            self.driver != "GTiff" or bool(dataset.compression) or dataset.interleaving == Interleaving.pixel
        )
        self.block_shape = dataset.block_shapes[0]
        self.not_kept = gdal.undescribed(dataset)
        beside = [] if storage.is_remote(str(self.href)) else dataset.files[1:]
        self.files = [str(self.href), *(file for file in beside if os.path.isfile(file))]

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        gdal.cap_cache(self.meta.nbytes)
        return self._use(lambda dataset: dataset.read([band + 1 for band in bands], window=window))

    def _read_mask(self, window: Window) -> np.ndarray:
        return self._use(lambda dataset: dataset.read_masks(1, window=window)) > 0

    def _use(self, action: Callable[[Any], T]) -> T:
        """Run an action on a dataset that no other thread is using."""
        with _idle_lock:
            found = next((entry for entry in _idle[::-1] if entry[0] == id(self)), None)
            if found:
                _idle.remove(found)
        handle = found[1] if found else _Handle(str(self.href), self._driver)
        if not found:
            weakref.finalize(self, _close_idle, id(self))
        try:
            result = handle.run(action)
        except BaseException:
            handle.close()
            raise
        with _idle_lock:
            _idle.append((id(self), handle))
            while len(_idle) > _MAX_IDLE:
                _idle.pop(0)[1].close()
        return result


def _close_idle(owner: int) -> None:
    with _idle_lock:
        for entry in [entry for entry in _idle if entry[0] == owner]:
            _idle.remove(entry)
            entry[1].close()


class _Handle:
    """One open dataset. Remote bytes come through ``storage``, with its time-outs and retries."""

    def __init__(self, href: str, driver: str | None) -> None:
        self._href, self._driver = href, driver
        self._dataset: Any = None
        self._failures: list[BaseException] = []
        # rasterio keeps an opener in a context variable, which must follow the dataset from thread to thread.
        self._context = Context()

    def run(self, action: Callable[[Any], T]) -> T:
        try:
            with rasterio.Env(session=DummySession()):
                self._dataset = self._dataset or self._context.run(self._open)
                return self._context.run(action, self._dataset)
        except HsiAeError as error:
            raise type(error)(storage.redact(f"cannot read {self._href}: {error}")) from None
        except (RasterioError, CPLE_BaseError, UnicodeError) as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            raise DamagedError(storage.redact(f"cannot read {self._href}: {cause}")) from None
        finally:
            if self._failures:
                raise self._failures[0] from None

    def close(self) -> None:
        if self._dataset:
            self._context.run(self._dataset.close)

    def _open(self) -> Any:
        if not storage.is_remote(self._href):
            os.stat(self._href)
            return gdal.open_dataset(Path(self._href), driver=self._driver)
        # Only these two formats, since others, such as VRT, can name further files and servers.
        name = storage.file_name(self._href)
        driver = self._driver or ("JP2OpenJPEG" if name.lower().endswith(".jp2") else "GTiff")
        opener = _Opener(self._href, self._failures)
        return gdal.open_dataset(opener.NAME, driver=driver, opener=opener)


class _Opener(rasterio.abc.FileContainer):
    """A folder that holds one remote file, so that GDAL asks the server for no sidecars."""

    NAME = "remote"

    def __init__(self, href: str, failures: list[BaseException]) -> None:
        self._href, self._failures = href, failures
        self._size = storage.size(href)

    def open(self, path: str, mode: str = "r", **options: Any) -> "_QuietFile":
        if not self.isfile(path):
            raise FileNotFoundError(path)
        try:
            return _QuietFile(storage.open_binary(self._href), self._failures)
        except BaseException as error:
            self._failures.append(error)
            raise

    def isfile(self, path: str) -> bool:
        return path == self.NAME

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return [self.NAME]

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)

    def size(self, path: str) -> int:
        return self._size if self.isfile(path) else 0


class _QuietFile(io.RawIOBase):
    """An exception cannot pass through GDAL, so a failed read is noted and looks like the end of the file."""

    def __init__(self, file: Any, failures: list[BaseException]) -> None:
        self._file, self._failures = file, failures

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        try:
            return b"" if self._failures else self._file.read(size)
        except BaseException as error:
            self._failures.append(error)
            return b""
