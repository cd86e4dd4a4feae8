"""Bytes at an href: a local path, an http(s) URL or an s3 URL."""

import glob
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote, urlsplit

from stac_hsi_ae.errors import HsiAeError

Href = str | os.PathLike[str]

_PASSWORD = re.compile(r"(?<=://)[^/\s?#]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?\S*?(?=[:,;.'\")\]>]*(?:\s|$))")
_LOCK = ".lock"


class Stat(NamedTuple):
    size: int
    modified: float | None  # seconds since 1970
    version: str  # changes whenever the content does


def is_remote(href: Href) -> bool:
    return str(href).lower().startswith(("http://", "https://", "s3://"))


def redact(text: object) -> str:
    """The text with the passwords and query strings, where signatures live, dropped from its URLs."""
    return _QUERY.sub(r"\1", _PASSWORD.sub("", str(text)))


def file_name(href: Href) -> str:
    """The last part of a path or URL, unquoted."""
    if not is_remote(href):
        return Path(href).name
    if str(href).lower().startswith("s3://"):
        return PurePosixPath(href).name
    return PurePosixPath(unquote(urlsplit(str(href)).path)).name


def stat(href: Href) -> Stat:
    """Raises FileNotFoundError where there is no such file, as all reading functions here do."""
    if is_remote(href):
        from stac_hsi_ae import remote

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
        from stac_hsi_ae import remote

        return remote.read(str(href), start, length)
    with open(href, "rb") as file:
        left = max(os.fstat(file.fileno()).st_size - start, 0)
        file.seek(start)
        return file.read(left if length is None else min(length, left))


def open_binary(href: Href) -> BinaryIO:
    """A seekable file to read. A remote one fetches only the ranges that are asked for."""
    if is_remote(href):
        from stac_hsi_ae import remote

        return remote.open_binary(str(href))
    return open(href, "rb")


def sha256(href: Href) -> str:
    with open_binary(href) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def local_path(href: Href) -> Path:
    if is_remote(href):
        raise HsiAeError(f"cannot write to {redact(href)}; name a local file")
    return Path(href)


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise HsiAeError(f"{path} is a folder; name a file to write")
    if os.path.lexists(path) and not overwrite:
        raise HsiAeError(f"{path} exists; pass --overwrite to replace it")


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
        main = Path(folder, path.name)
        yield main
        files = [main, *(file for file in Path(folder).iterdir() if file.name not in (_LOCK, path.name))]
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
