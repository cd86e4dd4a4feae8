"""Serving a file that is not on the local disk to GDAL, so that its bytes come through ``storage``."""

import io
import os
from typing import Any, BinaryIO

import rasterio.abc


class SingleFileOpener(rasterio.abc.FileContainer):
    """A folder that holds one open file, called ``NAME``, so that GDAL asks the server for no sidecars.

    An exception cannot pass through GDAL. So a failed read looks like the end of the file, and the exception
    is left in ``failure`` for the caller to raise.
    """

    NAME = "remote"

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self.failure: BaseException | None = None

    def read_range(self, start: int, length: int) -> bytes:
        """Read bytes of the file, or none once a read has failed."""
        if self.failure is not None:
            return b""
        try:
            self._file.seek(start)
            return self._file.read(length)
        except BaseException as error:
            self.failure = error
            return b""

    # The methods below are those that rasterio asks of a FileContainer.

    def open(self, path: str, mode: str = "r", **options: Any) -> io.RawIOBase:
        if not self.isfile(path):
            raise FileNotFoundError(path)
        return _Reader(self)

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


class _Reader(io.RawIOBase):
    """A position of its own in the opener's file, which GDAL may open more than once."""

    def __init__(self, opener: SingleFileOpener) -> None:
        self._opener = opener
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        end = self._opener.size(self._opener.NAME)
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: end}[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._opener.read_range(self._position, size)
        self._position += len(data)
        return data
