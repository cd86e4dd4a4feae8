"""The ranges of remote files that a process has fetched, and the choice of what to fetch next.

Readers ask for small pieces and open a file again for each window, while a request costs as much time as
megabytes do. So ranges are kept in one temporary file, and a miss reads ahead as far as the file's credit
allows. Each byte that a reader asks for earns credit. A small window therefore fetches little, and a long
read soon fetches large ranges at once.
"""

import errno
import io
import math
import os
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.backends import remote_file
from stac_hsi_ae.storage.backends.base import Stat
from stac_hsi_ae.storage.hrefs import FileHref

PAGE_BYTES = 16 << 10  # the least that is fetched: enough for most headers, and little beside a tile
REQUEST_BYTES = 8 << 20  # the most that one request asks for: its latency is then small beside its transfer
REQUESTS_AT_ONCE = 4  # for one miss, which bounds the memory that a reading thread holds
CREDIT_PER_BYTE = 4  # the bytes that may be fetched for each byte that a reader asks for
MAX_DISK_BYTES = 2 << 30  # It holds an EMIT granule. The cache is emptied when it is full.
_MAX_FILES = 1024  # the files whose state is remembered: several scenes of one file a band


@dataclass(eq=False)
class Snapshot:
    """One version of a remote file. Bytes of different snapshots are never mixed."""

    href: str
    stat: Stat
    reusable: bool
    ranged: bool
    credit: int = 0  # the bytes that may still be fetched beyond those that are asked for


class RangeCache:
    """The pages of all snapshots, for all threads."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget everything, as a forked child must: it shares the temporary file with its parent."""
        self._changed = threading.Condition()
        self._file: IO[bytes] | None = None
        self._capacity = 0
        self._offsets: dict[tuple[Snapshot, int], int] = {}  # of each stored page in the temporary file
        self._under_way: set[tuple[Snapshot, int]] = set()
        self._latest: dict[Hashable, Snapshot] = {}  # the most recently opened last
        self._holders: Counter[Hashable] = Counter()
        self._held: dict[Hashable, Snapshot] = {}

    def snapshot(self, href: str) -> Snapshot:
        """Give a file's present version, for which the server is asked unless the file is held."""
        key = _key(href)
        with self._changed:
            if key in self._held:
                return self._held[key]
        found = remote_file(href).probe()
        with self._changed:
            snapshot = self._latest.pop(key, None)
            if not (snapshot and snapshot.reusable and snapshot.stat == found.stat):
                snapshot = Snapshot(href, found.stat, found.reusable, found.ranged)
            self._latest[key] = snapshot
            if len(self._latest) > _MAX_FILES:
                del self._latest[next(iter(self._latest))]
            if key in self._holders and key not in self._held:
                self._held[key] = snapshot
                # A larger file would push out its own ranges before they are read.
                if snapshot.stat.size <= _disk_allowance():
                    snapshot.credit += snapshot.stat.size + REQUESTS_AT_ONCE * REQUEST_BYTES
            return self._held.get(key, snapshot)

    def is_held(self, href: str) -> bool:
        """Tell whether ``holding`` is in force for a file."""
        return _key(href) in self._holders

    @contextmanager
    def holding(self, hrefs: Iterable[str]) -> Iterator[None]:
        """Keep to one version of each file, and give it the credit to be fetched whole."""
        keys = Counter(map(_key, hrefs))
        with self._changed:
            self._holders += keys
        try:
            yield
        finally:
            with self._changed:
                self._holders -= keys
                for key in keys.keys() - self._holders.keys():
                    if key in self._held:
                        self._held.pop(key).credit = 0
                if keys and not self._holders:
                    self._empty()

    def read_into(self, snapshot: Snapshot, start: int, view: memoryview) -> None:
        """Fill ``view`` with the bytes from ``start``, which must all lie within the file."""
        if self.is_held(snapshot.href):
            # A file that was opened before it was held must read the held version too.
            held = self.snapshot(snapshot.href)
            if held.stat != snapshot.stat:
                raise remote.changed_while_read(snapshot.href)
            snapshot = held
        with self._changed:
            snapshot.credit += CREDIT_PER_BYTE * len(view)
        done = 0
        while done < len(view):
            done += self._read_some(snapshot, start + done, view[done:])

    def _read_some(self, snapshot: Snapshot, start: int, view: memoryview) -> int:
        """Fill the start of ``view`` from the stored pages or else from the server, and count the bytes."""
        page, skipped = divmod(start, PAGE_BYTES)
        with self._changed:
            self._changed.wait_for(lambda: (snapshot, page) not in self._under_way)
            if (snapshot, page) in self._offsets:
                return self._read_stored(snapshot, page, skipped, view)
            requests = self._plan(snapshot, page, math.ceil((start + len(view)) / PAGE_BYTES))
            claimed = {(snapshot, each) for pages in requests for each in pages} - self._offsets.keys()
            self._under_way |= claimed
        try:
            fetched = self._fetch_all(snapshot, requests)
        finally:
            with self._changed:
                self._under_way -= claimed
                self._changed.notify_all()
        pages, data = next(pair for pair in zip(requests, fetched, strict=True) if page in pair[0])
        wanted = memoryview(data)[start - pages.start * PAGE_BYTES :][: len(view)]
        view[: len(wanted)] = wanted
        return len(wanted)

    def _plan(self, snapshot: Snapshot, first: int, stop: int) -> list[range]:
        """Choose the pages of each request for a read that misses page ``first`` and goes on to ``stop``."""
        most = REQUESTS_AT_ONCE * REQUEST_BYTES // PAGE_BYTES
        affordable = snapshot.credit // PAGE_BYTES
        if affordable >= most:
            # Aligned spans leave no gaps between them, in whatever order a file is read.
            first -= first % most
        count = min(max(stop - first, affordable), most)
        span = range(first, min(first + count, math.ceil(snapshot.stat.size / PAGE_BYTES)))
        # A server without ranges sends the file from its start each time, so it is asked only once.
        step = REQUEST_BYTES // PAGE_BYTES if snapshot.ranged else most
        requests = []
        for offset in range(0, len(span), step):
            missing = [page for page in span[offset : offset + step] if self._is_missing(snapshot, page)]
            if missing:
                requests.append(range(missing[0], missing[-1] + 1))
        snapshot.credit = max(snapshot.credit - sum(map(len, requests)) * PAGE_BYTES, 0)
        return requests

    def _is_missing(self, snapshot: Snapshot, page: int) -> bool:
        return (snapshot, page) not in self._offsets and (snapshot, page) not in self._under_way

    def _fetch_all(self, snapshot: Snapshot, requests: list[range]) -> list[bytes]:
        if len(requests) == 1:
            return [self._fetch(snapshot, requests[0])]
        with ThreadPoolExecutor(len(requests)) as threads:
            return list(threads.map(partial(self._fetch, snapshot), requests))

    def _fetch(self, snapshot: Snapshot, pages: range) -> bytes:
        end = min(pages.stop * PAGE_BYTES, snapshot.stat.size)
        part = remote_file(snapshot.href).get(pages.start * PAGE_BYTES, end)
        if not part.is_of(snapshot.stat):
            raise remote.changed_while_read(snapshot.href)
        with self._changed:
            try:
                self._store(snapshot, pages, part.data)
            except OSError as error:
                self._empty()  # Reading goes on without a cache while the disk is full.
                if error.errno != errno.ENOSPC:
                    raise
        return part.data

    def _store(self, snapshot: Snapshot, pages: range, data: bytes) -> None:
        if self._file and self._file.seek(0, os.SEEK_END) + len(data) > self._capacity:
            self._empty()
        if not self._file:
            # Unbuffered, so that a forked child that drops the file writes and moves nothing.
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._capacity = _disk_allowance()
        offset = self._file.seek(0, os.SEEK_END)
        if self._file.write(data) != len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        for index, page in enumerate(pages):
            self._offsets[snapshot, page] = offset + index * PAGE_BYTES

    def _read_stored(self, snapshot: Snapshot, page: int, skipped: int, view: memoryview) -> int:
        """Read from a stored page on, for as long as the next pages follow it in the temporary file."""
        file: Any = self._file
        offset = self._offsets[snapshot, page]
        most = math.ceil(min(skipped + len(view), REQUEST_BYTES) / PAGE_BYTES)
        count = 1
        while count < most and self._offsets.get((snapshot, page + count)) == offset + count * PAGE_BYTES:
            count += 1
        file.seek(offset + skipped)
        return file.readinto(view[: count * PAGE_BYTES - skipped])

    def _empty(self) -> None:
        self._offsets.clear()
        if self._file:
            self._file.close()
        self._file = None


class CachedFile(io.RawIOBase):
    """A remote file to read, in the version that it had when it was opened."""

    def __init__(self, href: str) -> None:
        self._snapshot = CACHE.snapshot(href)
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._snapshot.stat.size}
        if origins[whence] + offset < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: self._bytes_left()]
        CACHE.read_into(self._snapshot, self._position, view)
        self._position += len(view)
        return len(view)

    def read(self, size: int | None = -1) -> bytes:
        left = self._bytes_left()
        buffer = bytearray(left if size is None or size < 0 else min(size, left))
        self.readinto(buffer)
        return bytes(buffer)

    def readall(self) -> bytes:
        return self.read()

    def _bytes_left(self) -> int:
        return max(self._snapshot.stat.size - self._position, 0)


def _key(href: str) -> Hashable:
    """Tell files apart, also those of a user's filesystems, whose hrefs may be the same text."""
    return (href.url, href.origin) if isinstance(href, FileHref) else href


def _disk_allowance() -> int:
    """Give the bytes that the cache may take, which leave half of the free space to others."""
    return min(MAX_DISK_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)


# Readers name a file only by its href, so what they share has to belong to the process.
CACHE = RangeCache()
if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=CACHE.reset)
