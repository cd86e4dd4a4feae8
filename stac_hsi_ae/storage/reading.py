"""Reading the file at an href. Where there is no such file, these functions raise FileNotFoundError."""

import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from stac_hsi_ae.storage.backends import remote_file
from stac_hsi_ae.storage.backends.base import Stat
from stac_hsi_ae.storage.cache import CACHE, REQUEST_BYTES, CachedFile
from stac_hsi_ae.storage.hrefs import FileHref, Href, file_name, is_remote, sibling
from stac_hsi_ae.storage.open_files import is_in_memory
from stac_hsi_ae.storage.remote import ForbiddenError


def stat(href: Href) -> Stat:
    """Give a file's size, time of change and version."""
    if isinstance(href, FileHref) and isinstance(href.origin, bytes):
        return Stat(len(href.origin), None, href.url)  # The URL holds a hash of the content.
    if is_remote(href):
        return CACHE.snapshot(str(href)).stat
    found = os.stat(href)
    return Stat(found.st_size, found.st_mtime, str(found.st_mtime_ns))


def size(href: Href) -> int:
    """Give a file's size in bytes."""
    return stat(href).size


def exists(href: Href) -> bool:
    """Tell whether there is a file, or a local folder."""
    try:
        stat(href)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def read_bytes(href: Href, start: int = 0, length: int | None = None) -> bytes:
    """Read ``length`` bytes from ``start``, or all that follow it; fewer where the file ends first."""
    if length == 0:
        return b""
    if _is_on_server(href) and not CACHE.is_held(str(href)):
        # Asking whether cached bytes are still right would take the one request that this takes.
        return remote_file(str(href)).get(start, None if length is None else start + length).data
    with open_binary(href) as file:
        left = max(file.seek(0, os.SEEK_END) - start, 0)
        file.seek(start)
        return file.read(left if length is None else min(length, left))


def open_binary(href: Href) -> BinaryIO:
    """Open a seekable file to read.

    A remote one keeps to the version that it has now. Once that is replaced, a read that needs the server
    raises RemoteError.
    """
    if isinstance(href, FileHref) and isinstance(href.origin, bytes):
        return io.BytesIO(href.origin)
    if is_remote(href):
        # The buffer serves readers that ask for a few bytes at a time. A larger one would earn undue credit.
        return io.BufferedReader(CachedFile(str(href)), buffer_size=512)
    return open(href, "rb")


def reading_whole(hrefs: Iterable[Href]) -> AbstractContextManager[None]:
    """Announce that a block reads all of these files, in any order and on any of this process's threads.

    Remote ones are then fetched in large ranges from the first read on, and the server is not asked about
    them again each time they are opened. The whole block sees one version of each, or gets a RemoteError.
    """
    return CACHE.holding([str(href) for href in hrefs if _is_on_server(href)])


def sha256(href: Href) -> str:
    """Compute a file's SHA-256, in hexadecimal."""
    file: Any
    with open_binary(href) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def local_copy(href: Href, side_files: Sequence[str] = ()) -> Iterator[Path]:
    """Yield the file as a local path, for a library that reads no other, with the side files that exist."""
    if not is_remote(href):
        yield Path(href)
        return
    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
        main = Path(folder, file_name(href))
        _download(href, main)
        for name in side_files:
            with suppress(FileNotFoundError, ForbiddenError):
                _download(sibling(href, name), main.with_name(name))
        yield main


def _download(href: Href, path: Path) -> None:
    with open_binary(href) as source, open(path, "wb") as copy:
        shutil.copyfileobj(source, copy, REQUEST_BYTES)


def _is_on_server(href: Href) -> bool:
    return is_remote(href) and not is_in_memory(href)
