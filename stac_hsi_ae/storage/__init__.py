"""Bytes at an href: a local path, an http(s) URL or an s3 URL."""

import glob
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.hrefs import Href, file_name, gdal_name, is_remote, join, redact, scheme_of, sibling  # noqa: F401

Readable = Href | IO[bytes]

_LOCK = ".lock"


class Stat(NamedTuple):
    size: int
    modified: float | None  # seconds since 1970
    version: str  # changes whenever the content does


def stat(href: Href) -> Stat:
    """Raises FileNotFoundError where there is no such file, as all reading functions here do."""
    if is_remote(href):
        from stac_hsi_ae.storage import remote

        return Stat(*remote.stat(str(href)))
    found = os.stat(href)
    return Stat(found.st_size, found.st_mtime, str(found.st_mtime_ns))


def size(href: Href) -> int:
    return stat(href).size


def exists(href: Href) -> bool:
    try:
        stat(href)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def read_bytes(href: Href, start: int = 0, length: int | None = None) -> bytes:
    """``length`` bytes from ``start``, or all that follow it; fewer where the file ends first."""
    if length == 0:
        return b""
    if is_remote(href):
        from stac_hsi_ae.storage import remote

        return remote.read(str(href), start, length)
    with open(href, "rb") as file:
        left = max(os.fstat(file.fileno()).st_size - start, 0)
        file.seek(start)
        return file.read(left if length is None else min(length, left))


def open_binary(href: Href) -> BinaryIO:
    """A seekable file to read. A remote one fetches only the ranges that are asked for."""
    if is_remote(href):
        from stac_hsi_ae.storage import remote

        return remote.open_binary(str(href))
    return open(href, "rb")


def sha256(href: Href) -> str:
    with open_binary(href) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def local_path(href: Href) -> Path:
    if is_remote(href):
        raise HsiAeError(f"cannot write to {redact(href)}; name a local file")
    return Path(href)


def href_of(source: Readable) -> str:
    """The href under which the other functions here read a path, a URL or an open file."""
    return os.fspath(source.name if is_open_file(source) else source)  # type: ignore[union-attr, arg-type]


def is_open_file(source: object) -> bool:
    return hasattr(source, "read") and hasattr(source, "seek")


def remove(href: Href) -> None:
    """Delete a file, if there is one."""
    local_path(href).unlink(missing_ok=True)


@contextmanager
def local_copy(href: Href, side_files: Sequence[str] = ()) -> Iterator[Path]:
    """The file as a local path, for a library that reads no other. Side files that exist are fetched too."""
    if not is_remote(href):
        yield Path(href)
        return
    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
        for file in (href, *filter(exists, (sibling(href, name) for name in side_files))):
            Path(folder, file_name(file)).write_bytes(read_bytes(file))
        yield Path(folder, file_name(href))


def check_writable(href: Href) -> None:
    """Refuse now an output that would fail only after the work is done."""
    folder = next(parent for parent in local_path(href).absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise HsiAeError(f"cannot write {href}: {folder} is not a writable folder")


def refuse_existing(href: Href, overwrite: bool) -> None:
    path = local_path(href)
    if path.is_dir():
        raise HsiAeError(f"{path} is a folder; name a file to write")
    if os.path.lexists(path) and not overwrite:
        raise HsiAeError(f"{path} exists; pass `overwrite=True` to replace it")


@contextmanager
def staged(path: Href, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write, whose file takes the place of ``path`` only if the block succeeds.

    It lies in a hidden folder beside ``path``. Other files written there, such as a header, move along.
    """
    from filelock import FileLock

    path = local_path(path)
    refuse_existing(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{path.name[:50]}."
    _remove_abandoned(path.parent, prefix)
    with (
        tempfile.TemporaryDirectory(".staged", prefix, path.parent) as folder,
        FileLock(Path(folder, _LOCK)),
    ):
        main = Path(folder, "files", path.name)
        main.parent.mkdir()
        yield main
        files = [main, *(file for file in main.parent.iterdir() if file != main)]
        for file in files:
            refuse_existing(path.with_name(file.name), overwrite)
            with open(file, "r+b") as written:
                os.fsync(written.fileno())
        for file in reversed(files):
            file.replace(path.with_name(file.name))


def _remove_abandoned(parent: Path, prefix: str) -> None:
    """Remove what killed runs staged for the same file. A live run holds its lock before it writes."""
    from filelock import FileLock

    for folder in parent.glob(f"{glob.escape(prefix)}*.staged"):
        with suppress(OSError):  # which includes the time-out on a held lock
            if len(os.listdir(folder)) > 1:
                with FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)
