"""The spelling of paths and URLs. Nothing here reads a file or asks a server."""

import os
import posixpath
import re
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Self
from urllib.parse import quote, unquote, urlsplit, urlunsplit

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Href = str | os.PathLike[str]

WEB_SCHEMES = ("http", "https")
# In the URL of an object in a bucket, "%", "?" and "#" are ordinary characters of its key.
BUCKET_SCHEMES = ("s3", "gs", "az")

_PASSWORD = re.compile(r"(?<=://)[^/\s?#]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?\S*?(?=[:,;.'\")\]>]*(?:\s|$))")


class FileHref(str):
    """The href of a file that a user has opened. Its text is free of credentials, and it carries the rest.

    Attributes
    ----------
    url : str
        The URL with any password and signature.
    origin : fsspec filesystem, bytes or None
        The filesystem that reads ``url``, or the content itself. It is None for a neighbour of a file in
        memory, which does not exist.
    """

    url: str
    origin: "AbstractFileSystem | bytes | None"

    def __new__(cls, url: str, origin: "AbstractFileSystem | bytes | None") -> Self:
        href = super().__new__(cls, redact(url))
        href.url = url
        href.origin = origin
        return href

    def __str__(self) -> str:
        return self  # The default would give a plain string, which could not be read.

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return FileHref, (self.url, self.origin)

    def neighbour(self, url: str) -> "FileHref":
        """Give the href of another URL on the same filesystem."""
        return FileHref(url, None if isinstance(self.origin, bytes) else self.origin)


def scheme_of(href: Href) -> str:
    """Give the scheme of a URL in lower case, or "" for a path. One letter is a drive, as in C://data."""
    scheme, separator, _ = str(href).partition("://")
    return scheme.lower() if separator and len(scheme) > 1 else ""


def is_remote(href: Href) -> bool:
    """Tell whether an href is anything but a local path."""
    return isinstance(href, FileHref) or scheme_of(href) in WEB_SCHEMES + BUCKET_SCHEMES


def redact(text: object) -> str:
    """Drop the passwords and the query strings, which hold signatures, from the URLs in a text."""
    return _QUERY.sub(r"\1", _PASSWORD.sub("", str(text)))


def file_name(href: Href) -> str:
    """Give the last part of a path or URL, without a web URL's query and percent-encoding."""
    if not is_remote(href):
        return Path(href).name
    if scheme_of(href) in WEB_SCHEMES:
        return PurePosixPath(unquote(urlsplit(str(href)).path)).name
    return PurePosixPath(href).name


def sibling(href: Href, name: str) -> str:
    """Give the href of another file in the same folder. A web URL keeps its password and its query."""
    if isinstance(href, FileHref):
        return href.neighbour(_sibling_url(href.url, name))
    if is_remote(href):
        return _sibling_url(str(href), name)
    return str(Path(href).with_name(name))


def join(base_href: Href, relative: str) -> str:
    """Resolve an href that was found in the file at ``base_href``.

    A URL is given back as it is, and a local result is an absolute path. A web URL keeps the password of
    ``base_href`` but not its query, since a signature holds for one file.
    """
    if scheme_of(relative):
        return relative
    if isinstance(base_href, FileHref):
        return base_href.neighbour(_join_url(base_href.url, relative))
    if is_remote(base_href):
        return _join_url(str(base_href), relative)
    return os.path.abspath(os.path.join(os.path.dirname(base_href), relative))


def gdal_name(href: Href) -> str:
    """Give the name under which GDAL opens an href, without any password or signature."""
    scheme = scheme_of(href)
    if scheme in WEB_SCHEMES:
        return f"/vsicurl/{redact(href)}"
    if scheme in BUCKET_SCHEMES:
        return f"/vsi{scheme}/{str(href).partition('://')[2]}"
    return os.fspath(href)


def _sibling_url(url: str, name: str) -> str:
    if scheme_of(url) in WEB_SCHEMES:
        parts = urlsplit(url)
        return parts._replace(path=f"{parts.path.rpartition('/')[0]}/{quote(name)}").geturl()
    return f"{url.rpartition('/')[0]}/{name}"


def _join_url(url: str, relative: str) -> str:
    if scheme_of(url) in WEB_SCHEMES:
        base, target = urlsplit(url), urlsplit(relative)
        return urlunsplit((base.scheme, base.netloc, _join_paths(base.path, target.path), target.query, ""))
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}{_join_paths(f'/{key}', relative)}"


def _join_paths(base: str, relative: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(base) or "/", relative))
