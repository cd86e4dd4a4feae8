"""Where a Collection is written: a local folder or an S3 prefix, each safe beside other writers."""

import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError


class Stored(NamedTuple):
    data: bytes
    version: Any


class Store(ABC):
    """Files under keys such as ``scene/scene.json``. A file appears whole or not at all."""

    root: str

    def href(self, key: str) -> str:
        return f"{self.root}/{key}"

    @abstractmethod
    def read(self, key: str) -> Stored | None: ...

    @abstractmethod
    def size(self, key: str) -> int | None: ...

    @abstractmethod
    def folders(self) -> list[str]: ...

    @abstractmethod
    def put(self, path: Path, key: str) -> None:
        """Store a file of the scratch folder, which may be moved."""

    @abstractmethod
    def swap(self, key: str, data: bytes, earlier: Stored | None) -> bool:
        """Write ``data`` unless the key has changed since ``earlier`` was read. Call it while ``locked``."""

    @abstractmethod
    def remove(self, key: str) -> None: ...

    @abstractmethod
    def locked(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def scratch(self) -> AbstractContextManager[Path]:
        """A local folder for files that are not finished yet."""


def open_store(output: str | os.PathLike[str]) -> Store:
    href = os.fspath(output)
    if href.startswith("s3://"):
        from stac_hsi_ae.storage.s3_store import S3Store

        return S3Store(href)
    if "://" in href:
        raise HsiAeError(f"cannot write to {storage.redact(href)}: the output is a folder or an s3:// prefix")
    return FolderStore(Path(os.path.abspath(href)))


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise HsiAeError(f"{folder} is a file, but the output is a folder")
        self.root = str(folder)
        self._folder = folder
        self._lock = FileLock(folder / ".lock")

    def read(self, key: str) -> Stored | None:
        try:
            return Stored((self._folder / key).read_bytes(), None)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def size(self, key: str) -> int | None:
        path = self._folder / key
        return path.stat().st_size if path.is_file() else None

    def folders(self) -> list[str]:
        return sorted(entry.name for entry in os.scandir(self._folder) if entry.is_dir())

    def put(self, path: Path, key: str) -> None:
        target = self._folder / key
        _sync(path)
        for folder in reversed(Path(key).parents):
            if not (self._folder / folder).is_dir():
                (self._folder / folder).mkdir()
                _sync(self._folder / folder.parent)
        path.replace(target)
        _sync(target.parent)

    def swap(self, key: str, data: bytes, earlier: Stored | None) -> bool:
        if self.read(key) != earlier:
            return False
        path = self._scratch / "document"
        path.write_bytes(data)
        self.put(path, key)
        return True

    def remove(self, key: str) -> None:
        path = self._folder / key
        path.unlink(missing_ok=True)
        with suppress(OSError):  # unless it holds more
            path.parent.rmdir()

    def locked(self) -> AbstractContextManager[Any]:
        return self._lock

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Inside the output, so that finishing a file is a rename. Its lock says that its run is alive."""
        created = [folder for folder in (self._folder, *self._folder.parents) if not folder.exists()]
        self._folder.mkdir(parents=True, exist_ok=True)
        for abandoned in self._folder.glob(".unfinished-*/"):
            with suppress(Timeout, PermissionError), _claimed(abandoned):
                pass
        self._scratch = self._folder / f".unfinished-{uuid.uuid4().hex}"
        try:
            with _claimed(self._scratch):
                self._scratch.mkdir()
                yield self._scratch
        finally:
            with suppress(OSError):
                for folder in created:
                    folder.rmdir()


@contextmanager
def _claimed(scratch: Path) -> Iterator[None]:
    lock = Path(f"{scratch}.lock")
    with FileLock(lock, blocking=False):
        try:
            yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):
                lock.unlink()


def _sync(path: Path) -> None:
    if os.name != "posix" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
