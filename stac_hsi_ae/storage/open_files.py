"""Hrefs for files that a user has opened, by which they are read without being moved or closed."""

import io
import os
from pathlib import PurePosixPath
from typing import IO, Any

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.hrefs import FileHref, Href
from stac_hsi_ae.storage.paths import with_slashes

Readable = Href | IO[bytes]

# The name of a file that has none of its own, such as a BytesIO.
_DEFAULT_NAME = "scene"


def is_open_file(source: object) -> bool:
    """Tell whether a source is a file object."""
    return hasattr(source, "read") and hasattr(source, "seek")


def is_in_memory(href: Href) -> bool:
    """Tell whether an href holds its file's content, so that its text locates nothing."""
    return isinstance(href, FileHref) and isinstance(href.origin, bytes)


def href_of(source: Readable) -> str:
    """Give the href under which the other functions of ``storage`` read a path, a URL or an open file.

    A file on the local disk gives its path. A file from fsspec is read through its own filesystem, with that
    filesystem's credentials. Any other file is read into memory.
    """
    if isinstance(source, str):
        return source
    file: Any = source
    if not is_open_file(file):
        return os.fspath(file)
    if isinstance(file, io.TextIOWrapper):
        file = file.buffer
    if getattr(file, "fs", None) is not None and getattr(file, "path", None):
        url = file.fs.unstrip_protocol(file.path)
        return file.path if url.startswith("file://") else FileHref(url, file.fs)
    if getattr(file, "closed", False):
        raise HsiAeError("the file is closed; pass an open file, or its path")
    return _path_of(file) or _in_memory(file)


def _path_of(file: Any) -> str | None:
    """Give the path whose bytes a file reads, which for a file such as gzip's is not its ``name``."""
    raw = getattr(file, "raw", file)
    if not isinstance(raw, io.FileIO) or isinstance(raw.name, int):
        return None
    path = os.path.abspath(os.fsdecode(raw.name))
    if not (os.path.isfile(path) and os.path.samestat(os.fstat(raw.fileno()), os.stat(path))):
        return None
    if file.writable():
        file.flush()
    return path


def _in_memory(file: Any) -> FileHref:
    """Take a file's content, under a URL that differs for different content."""
    import xxhash

    content = file.getvalue() if isinstance(file, io.BytesIO) else _read_all(file)
    if not isinstance(content, bytes):
        raise HsiAeError("the file gives text; open it in binary mode, 'rb'")
    name = getattr(file, "name", None)
    name = PurePosixPath(with_slashes(name)).name.removesuffix(".gz") if isinstance(name, str) else ""
    return FileHref(f"memory://{xxhash.xxh3_128_hexdigest(content)}/{name or _DEFAULT_NAME}", content)


def _read_all(file: Any) -> object:
    try:
        position = file.tell()
        file.seek(0)
        content = file.read()
        file.seek(position)
    except OSError as error:
        raise HsiAeError(f"the file must be open for reading, and able to seek ({error})") from None
    return content
