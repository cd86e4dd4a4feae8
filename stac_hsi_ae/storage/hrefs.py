"""The spelling of paths and URLs. Nothing here reads a file or asks a server."""

import os
import posixpath
import re
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote, urlsplit, urlunsplit

Href = str | os.PathLike[str]

WEB_SCHEMES = ("http", "https")
# In the URL of an object in a bucket, "%", "?" and "#" are ordinary characters of its key.
BUCKET_SCHEMES = ("s3", "gs", "az")

_PASSWORD = re.compile(r"(?<=://)[^/\s?#]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?\S*?(?=[:,;.'\")\]>]*(?:\s|$))")


def scheme_of(href: Href) -> str:
    """Give the scheme of a URL in lower case, or "" for a path."""
    scheme, separator, _ = str(href).partition("://")
    return scheme.lower() if separator else ""


def is_remote(href: Href) -> bool:
    """Tell whether an href is anything but a local path."""
    return scheme_of(href) in WEB_SCHEMES + BUCKET_SCHEMES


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
    if not is_remote(href):
        return str(Path(href).with_name(name))
    if scheme_of(href) in WEB_SCHEMES:
        parts = urlsplit(str(href))
        return parts._replace(path=f"{parts.path.rpartition('/')[0]}/{quote(name)}").geturl()
    return f"{str(href).rpartition('/')[0]}/{name}"


def join(base_href: Href, relative: str) -> str:
    """Resolve an href that was found in the file at ``base_href``.

    A URL is given back as it is, and a local result is an absolute path. A web URL keeps the password of
    ``base_href`` but not its query, since a signature holds for one file.
    """
    if scheme_of(relative):
        return relative
    if not is_remote(base_href):
        return os.path.abspath(os.path.join(os.path.dirname(base_href), relative))
    if scheme_of(base_href) in WEB_SCHEMES:
        base, target = urlsplit(str(base_href)), urlsplit(relative)
        return urlunsplit((base.scheme, base.netloc, _join_paths(base.path, target.path), target.query, ""))
    scheme, _, rest = str(base_href).partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}{_join_paths(f'/{key}', relative)}"


def gdal_name(href: Href) -> str:
    """Give the name under which GDAL opens an href, without any password or signature."""
    scheme = scheme_of(href)
    if scheme in WEB_SCHEMES:
        return f"/vsicurl/{redact(href)}"
    if scheme in BUCKET_SCHEMES:
        return f"/vsi{scheme}/{str(href).partition('://')[2]}"
    return os.fspath(href)


def _join_paths(base: str, relative: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(base) or "/", relative))
