"""Files that a user has opened with fsspec, which are read through the user's own filesystem."""

import copy
import os
from functools import cache
from http import HTTPStatus

from fsspec import AbstractFileSystem
from fsspec.implementations.http import HTTPFileSystem

from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.backends.base import Part, RemoteFile, Stat
from stac_hsi_ae.storage.backends.web import WebFile, translate_aiohttp
from stac_hsi_ae.storage.hrefs import FileHref

# The entries of ``info`` in which the filesystems tell a file's version, the most exact first.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "last_modified", "LastModified", "created")


def opened_file(href: FileHref) -> RemoteFile:
    """Give the file that an href from ``href_of``, or a neighbour of it, stands for."""
    if not isinstance(href.origin, AbstractFileSystem):
        raise remote.no_such_file(href)
    filesystem = href.origin
    if filesystem.async_impl and _is_inherited(filesystem):
        filesystem = _for_process(filesystem, os.getpid())
    if isinstance(filesystem, HTTPFileSystem):
        return WebFile(href.url, filesystem)
    if hasattr(filesystem, "call_s3"):  # Asking for the class would need s3fs, which is optional.
        from stac_hsi_ae.storage.backends.s3 import S3Object

        return S3Object(href.url, filesystem)
    return _FsspecFile(href.url, filesystem)


class _FsspecFile(RemoteFile):
    """A file on any filesystem. Its state is asked for after each range, to show a change up to then."""

    def _get(self, start: int, end: int | None) -> Part:
        data = self.filesystem.cat_file(self.url, start=start, end=end)
        return self._describe()._replace(data=data)

    def probe(self) -> Part:
        return self._request(self._describe)

    def _describe(self) -> Part:
        self.filesystem.invalidate_cache(self.url)
        info = self.filesystem.info(self.url)
        version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
        return Part(b"", Stat(info["size"], None, version), reusable=bool(version))

    def _translate(self, error: Exception) -> Exception | None:
        if isinstance(error, FileNotFoundError):
            return remote.StatusFailure(HTTPStatus.NOT_FOUND)
        if isinstance(error, PermissionError):
            return remote.StatusFailure(HTTPStatus.FORBIDDEN)
        return translate_aiohttp(error)


def _is_inherited(filesystem: AbstractFileSystem) -> bool:
    """Tell whether a filesystem was made before this process was forked, so that it has no event loop."""
    try:
        return filesystem.loop is None
    except RuntimeError:
        return True


@cache
def _for_process(filesystem: AbstractFileSystem, process_id: int) -> AbstractFileSystem:
    """Make the filesystem again from its arguments, which is how fsspec copies one."""
    return copy.copy(filesystem)
