"""What ``storage`` needs of a remote file, and of an object in a bucket."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from stac_hsi_ae.errors import HsiAeError, RemoteError
from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.hrefs import redact

Result = TypeVar("Result")

UPLOAD_PART_BYTES = 16 << 20  # The libraries hold whole parts in memory, and their own defaults are large.
UPLOAD_PARTS_AT_ONCE = 4
# S3 answers 409 to simultaneous conditional writes, and Azure to the creation of a blob that exists.
_CONDITION_FAILED = (HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED)


class Stat(NamedTuple):
    """What is known of a file without reading it."""

    size: int  # bytes
    modified: float | None  # seconds since 1970
    version: str  # changes whenever the content does; empty if the server tells none


class Part(NamedTuple):
    """A range of a file, with the state that the file had when the server sent it."""

    data: bytes
    stat: Stat
    reusable: bool = True  # whether any later change to the file is sure to show in ``stat``
    ranged: bool = True  # whether the server sent only the range, and not the file from its start

    def is_of(self, stat: Stat) -> bool:
        """Tell whether the part comes from the file in that state."""
        return (self.stat.size, self.stat.version) == (stat.size, stat.version)


class RemoteFile(ABC):
    """A file on a server. Its methods follow the retry policy, and their errors hold no credentials.

    Attributes
    ----------
    url : str
        The file's URL.
    filesystem : fsspec filesystem
        What holds the connections and the credentials.
    """

    def __init__(self, url: str, filesystem: Any) -> None:
        self.url = url
        self.filesystem = filesystem

    def get(self, start: int = 0, end: int | None = None) -> Part:
        """Fetch the bytes from ``start`` up to ``end``, or up to the file's end if that comes first."""
        part = self._request(self._get_or_nothing, start, end)
        stop = part.stat.size if end is None else min(end, part.stat.size)
        while start + len(part.data) < stop:  # A server may send less of a range than it was asked for.
            rest = self._request(self._get_or_nothing, start + len(part.data), stop)
            if not (rest.data and rest.is_of(part.stat)):
                raise remote.changed_while_read(self.url)
            part = part._replace(data=part.data + rest.data)
        return part

    def probe(self) -> Part:
        """Learn the file's state. This fetches one byte, since a signature for GET does not allow HEAD."""
        return self.get(0, 1)

    @abstractmethod
    def _get(self, start: int, end: int | None) -> Part:
        """Make one request for a range."""

    @abstractmethod
    def _translate(self, error: Exception) -> Exception | None:
        """Give the failure of ``storage.remote`` that an error of the library means, if any."""

    def _request(self, action: Callable[..., Result], *arguments: object) -> Result:
        return remote.with_retries(self.url, partial(self._attempt, action, *arguments))

    def _attempt(self, action: Callable[..., Result], *arguments: object) -> Result:
        try:
            return action(*arguments)
        except (HsiAeError, remote.PassingFailure, remote.StatusFailure):
            raise
        except Exception as error:
            # The libraries' messages quote signatures, so their errors are never chained.
            unknown = RemoteError(f"{redact(self.url)}: the request failed ({type(error).__name__})")
            raise self._translate(error) or unknown from None

    def _get_or_nothing(self, start: int, end: int | None) -> Part:
        try:
            return self._attempt(self._get, start, end)
        except remote.StatusFailure as failure:
            if failure.status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
        return Part(b"", Stat(0, None, ""), reusable=False)


class BucketObject(RemoteFile):
    """An object in a bucket, which can also be written. It appears whole or not at all."""

    def __init__(self, url: str, filesystem: Any) -> None:
        super().__init__(url, filesystem)
        self.bucket, _, self.key = url.partition("://")[2].partition("/")

    def upload(self, path: Path, overwrite: bool) -> bool:
        """Copy a local file here. Give False if, without ``overwrite``, there is an object already."""
        lost = () if overwrite else _CONDITION_FAILED
        return self._request(self._unless, lost, self._upload, path, overwrite) is not False

    def swap(self, data: bytes, version: str | None) -> str | None:
        """Write a JSON document only if the object has this version, or with None only if there is none.

        Give the new version, or None if the condition did not hold.
        """
        lost = _CONDITION_FAILED if version is None else (*_CONDITION_FAILED, HTTPStatus.NOT_FOUND)
        new_version = self._request(self._unless, lost, self._swap, data, version)
        if new_version:
            return new_version
        # An attempt whose answer got lost may have succeeded, which makes the next attempt fail.
        with suppress(FileNotFoundError):
            found = self.get()
            if found.data == data:
                return found.stat.version
        return None

    def delete(self, check: Callable[[], None] | None = None) -> None:
        """Delete the object, if there is one. ``check`` is called before each attempt, and may raise."""

        def attempt() -> None:
            if check:
                check()
            self._delete()

        with suppress(FileNotFoundError):
            self._request(attempt)

    def folders(self) -> list[str]:
        """List the names of the folders under this prefix, which ends with a slash."""
        try:
            paths = self._request(self._folders)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def files(self) -> list[str]:
        """List the objects at any depth under this prefix, which ends with a slash, by their paths from it."""
        return sorted(
            key.removeprefix(self.key) for key in self._request(self._keys) if not key.endswith("/")
        )

    def versions(self) -> Iterator[tuple[str, str]]:
        """Yield the path from this prefix, and the version, of each object under it, a page at a time."""
        token = None
        while True:
            page, token = self._request(self._page_of_versions, token)
            yield from ((key.removeprefix(self.key), version) for key, version in page.items())
            if not token:
                return

    @abstractmethod
    def _page_of_versions(self, token: str | None) -> tuple[dict[str, str], str | None]:
        """Make one request of a listing, and give the versions by key, and the token of any next page."""

    @abstractmethod
    def _upload(self, path: Path, overwrite: bool) -> None: ...

    @abstractmethod
    def _swap(self, data: bytes, version: str | None) -> str: ...

    def _delete(self) -> None:
        self.filesystem.rm_file(self._path)

    def _folders(self) -> list[str]:
        entries = self.filesystem.ls(self._path, detail=True)
        folders = [entry["name"] for entry in entries if entry["type"] == "directory"]
        return [name for name in folders if name.rstrip("/") != self._path.rstrip("/")]

    def _keys(self) -> list[str]:
        paths = self.filesystem.find(self._path)
        return [path.partition("/")[2] for path in paths if path.startswith(self._path)]

    @property
    def _path(self) -> str:
        return f"{self.bucket}/{self.key}"

    def _unless(self, statuses: tuple[int, ...], action: Callable[..., Any], *arguments: object) -> Any:
        """Make one attempt, and give False if the server answers with one of these statuses."""
        try:
            return self._attempt(action, *arguments)
        except remote.StatusFailure as failure:
            if failure.status not in statuses:
                raise
        return False


def range_header(start: int, end: int | None) -> dict[str, str]:
    """Make the header that asks for a range. A whole file needs none, and an empty one would refuse it."""
    if end is None:
        return {"Range": f"bytes={start}-"} if start else {}
    return {"Range": f"bytes={start}-{end - 1}"}


def total_size(content_range: str | None, data: bytes) -> int:
    """Give a file's size from an answer's Content-Range, or from its data if that is the whole file."""
    return int(content_range.rpartition("/")[2]) if content_range else len(data)


def is_switched_on(variable: str) -> bool:
    """Tell whether an environment variable is true, as GDAL reads it."""
    return os.environ.get(variable, "").upper() in ("YES", "TRUE", "ON", "1")


def settings(*prefixes: str) -> Hashable:
    """Give all that a filesystem depends on: the process, the time-out and these environment variables.

    The backends cache one filesystem for each value and never drop one. A forked child cannot use its
    parent's filesystems, and by dropping them it would close its parent's connections.
    """
    variables = frozenset((name, os.environ[name]) for name in os.environ if name.startswith(prefixes))
    return os.getpid(), remote.TIMEOUT, variables
