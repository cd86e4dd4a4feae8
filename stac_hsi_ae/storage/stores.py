"""Where an archive is written: a local folder or a prefix in a bucket, each safe beside other writers."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.atomic import move_into_place, scratch_folder
from stac_hsi_ae.storage.backends import bucket_object
from stac_hsi_ae.storage.backends.base import BucketObject
from stac_hsi_ae.storage.cache import REQUEST_BYTES
from stac_hsi_ae.storage.hrefs import Href, redact, scheme_of
from stac_hsi_ae.storage.lease import Lease
from stac_hsi_ae.storage.paths import native_path, once_closed, refuse_illegal


class Stored(NamedTuple):
    """A file's content, and in a bucket the version that it was read from."""

    data: bytes
    version: str | None


class Store(ABC):
    """Files under keys such as ``scene/scene.json``. A file appears whole or not at all."""

    root: str

    def href(self, key: str) -> str:
        """Give the path or URL of a key."""
        return f"{self.root}/{key}"

    @abstractmethod
    def read(self, key: str) -> Stored | None:
        """Read a file, or give None if there is none."""

    @abstractmethod
    def size(self, key: str) -> int | None:
        """Give a file's size in bytes, or None if there is none."""

    @abstractmethod
    def sha256(self, key: str) -> str | None:
        """Compute the SHA-256 of a file as it is stored, in hexadecimal, or give None if there is none."""

    @abstractmethod
    def version(self, key: str) -> str | None:
        """Give a text that changes whenever a file does, or None if there is no such file."""

    def versions(self, suffix: str) -> Callable[[str], str | None]:
        """Give a ``version`` that is quick for many keys with this suffix. It may tell how they are at this call."""
        return self.version

    @abstractmethod
    def folders(self) -> list[str]:
        """List the names of the folders in the root, in order."""

    @abstractmethod
    def files(self, folder: str) -> list[str]:
        """List the files in and below a folder by their paths from it, in order. No link is followed."""

    def is_link(self, key: str) -> bool:
        """Tell whether a key is a symbolic link, or is reached through one."""
        return False

    @abstractmethod
    def put(self, path: Path, key: str) -> None:
        """Store a file of the scratch folder, which may be moved."""

    @abstractmethod
    def swap(self, key: str, data: bytes, earlier: Stored | None) -> bool:
        """Write JSON unless the key has changed since ``earlier`` was read. Call it while ``locked``."""

    @abstractmethod
    def remove(self, key: str) -> None:
        """Delete a file or a link, if there is one, but nothing behind a link. Call it while ``locked``."""

    @abstractmethod
    def locked(self) -> AbstractContextManager[object]:
        """Wait until no other run is changing the store, and keep others out during the block."""

    @abstractmethod
    def scratch(self) -> AbstractContextManager[Path]:
        """Yield a local folder for files that are not finished yet."""


def open_store(output: Href) -> Store:
    """Give the store at a local folder, or at an s3, gs or az prefix."""
    if scheme_of(output):
        return BucketStore(str(output))
    return FolderStore(Path(os.path.abspath(output)))


class FolderStore(Store):
    """A local folder. Runs take turns through a lock on the file ``.lock``."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise HsiAeError(f"{folder} is a file, but the output is a folder")
        self.root = str(folder)
        self._folder = folder
        self._lock = FileLock(folder / ".lock")

    def href(self, key: str) -> str:
        return native_path(super().href(key))

    def read(self, key: str) -> Stored | None:
        try:
            return Stored((self._folder / key).read_bytes(), None)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def size(self, key: str) -> int | None:
        path = self._folder / key
        return path.stat().st_size if path.is_file() else None

    def sha256(self, key: str) -> str | None:
        path = self._folder / key
        if not path.is_file():
            return None
        with path.open("rb") as file:
            if hasattr(os, "posix_fadvise"):  # macOS and Windows lack it.
                # Otherwise a file that was just written would be read from memory, and not from the disk.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return hashlib.file_digest(file, "sha256").hexdigest()

    def version(self, key: str) -> str | None:
        try:
            found = os.stat(f"{self.root}/{key}")
        except (FileNotFoundError, NotADirectoryError):
            return None
        # A program can set the time of change back, but not that of the last change of status.
        return f"{found.st_size}-{found.st_ino}-{found.st_mtime_ns}-{found.st_ctime_ns}"

    def folders(self) -> list[str]:
        return sorted(entry.name for entry in os.scandir(self._folder) if entry.is_dir())

    def files(self, folder: str) -> list[str]:
        if self.is_link(folder):
            return []
        top = self._folder / folder
        paths = [Path(parent, name) for parent, _, names in os.walk(top) for name in names]
        return sorted(path.relative_to(top).as_posix() for path in paths)

    def is_link(self, key: str) -> bool:
        return any(path.is_symlink() for path in (self._folder / key, *self._folders_above(key)))

    def put(self, path: Path, key: str) -> None:
        refuse_illegal(key)
        move_into_place({path: self._folder / key})

    def swap(self, key: str, data: bytes, earlier: Stored | None) -> bool:
        if self.read(key) != earlier:
            return False
        path = self._scratch / "document"
        path.write_bytes(data)
        self.put(path, key)
        return True

    def remove(self, key: str) -> None:
        folders = self._folders_above(key)
        if any(folder.is_symlink() for folder in folders):
            return
        once_closed(lambda: (self._folder / key).unlink(missing_ok=True))
        for folder in folders:
            with suppress(OSError):  # A folder stays if it holds more.
                folder.rmdir()

    def locked(self) -> AbstractContextManager[object]:
        return self._lock

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a folder inside the output. A run that stores nothing leaves no new folders behind."""
        created = [folder for folder in (self._folder, *self._folder.parents) if not folder.exists()]
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            with scratch_folder(self._folder) as self._scratch:
                yield self._scratch
        finally:
            with suppress(OSError):
                for folder in created:
                    folder.rmdir()

    def _folders_above(self, key: str) -> list[Path]:
        """List the folders between a key and the root, the innermost first."""
        return [self._folder / parent for parent in Path(key).parents[:-1]]


class BucketStore(Store):
    """A prefix in a bucket. Runs take turns through a lease on the object ``.lease``.

    A run that has lost the lease neither swaps nor removes, since another may have changed what it stored.
    """

    def __init__(self, href: str) -> None:
        bucket_object(href)  # This refuses other URLs, and names a package that is missing.
        if redact(href) != href:
            raise HsiAeError(f"{redact(href)}: give credentials through the environment, and not in the URL")
        self.root = href.rstrip("/")
        self._lease: Lease | None = None

    def read(self, key: str) -> Stored | None:
        try:
            found = self._object(key).get()
        except FileNotFoundError:
            return None
        return Stored(found.data, found.stat.version)

    def size(self, key: str) -> int | None:
        try:
            return self._object(key).probe().stat.size
        except FileNotFoundError:
            return None

    def sha256(self, key: str) -> str | None:
        """Fetch the object once, past the cache. Most assets take one request."""
        stored = self._object(key)
        try:
            first = stored.get(0, REQUEST_BYTES)
        except FileNotFoundError:
            return None
        digest = hashlib.sha256(first.data)
        for start in range(REQUEST_BYTES, first.stat.size, REQUEST_BYTES):
            digest.update(stored.get(start, start + REQUEST_BYTES).data)
        return digest.hexdigest()

    def version(self, key: str) -> str | None:
        try:
            return self._object(key).probe().stat.version.strip('"')
        except FileNotFoundError:
            return None

    def versions(self, suffix: str) -> Callable[[str], str | None]:
        """List the whole prefix, which takes one request for a thousand objects."""
        # Azure quotes an ETag in a header, and not in a listing.
        return {
            key: version.strip('"') for key, version in self._object("").versions() if key.endswith(suffix)
        }.get

    def folders(self) -> list[str]:
        return self._object("").folders()

    def files(self, folder: str) -> list[str]:
        return self._object(f"{folder}/").files()

    def put(self, path: Path, key: str) -> None:
        self._object(key).upload(path, overwrite=True)

    def swap(self, key: str, data: bytes, earlier: Stored | None) -> bool:
        self._confirm_lease()
        return self._object(key).swap(data, earlier.version if earlier else None) is not None

    def remove(self, key: str) -> None:
        self._object(key).delete(check=self._confirm_lease)

    @contextmanager
    def locked(self) -> Iterator[None]:
        if self._lease:  # Like a folder's lock, it may be taken again by the run that holds it.
            yield
            return
        try:
            with Lease(self._object(".lease")) as self._lease:
                yield
        finally:
            self._lease = None

    def scratch(self) -> AbstractContextManager[Path]:
        return scratch_folder()

    def _object(self, key: str) -> BucketObject:
        return bucket_object(self.href(key))

    def _confirm_lease(self) -> None:
        if not self._lease:
            raise RuntimeError("the store must be locked")
        self._lease.confirm()
