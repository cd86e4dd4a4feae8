"""Keeping something of each of many Items in little memory."""

import os
import pickle
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

Member = TypeVar("Member")

_MEMORY_BYTES = 4 << 20  # a shorter list needs no temporary file
_COMPRESSION_LEVEL = 1  # zlib's fastest
_SHARED_NUMBERS = 1 << 14  # as many as take about two megabytes


class _Place(NamedTuple):
    """Where a member lies in the file, in bytes."""

    start: int
    length: int


class Spool(Sequence[Member]):
    """A sequence that is read by single indices, from any thread. It cannot be sliced or pickled.

    Parameters
    ----------
    members : iterable
        The first members.
    bulky : type, default=object
        Members of this type are pickled into a nameless temporary file, and each reading gives a new copy.
        The others stay in memory.
    """

    def __init__(self, members: Iterable[Member] = (), bulky: type = object) -> None:
        self._bulky = bulky
        self._entries: list[Member | _Place] = []
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115 (it lasts as long as the list)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        for member in members:
            self.append(member)

    def append(self, member: Member) -> None:
        """Add a member at the end."""
        if not isinstance(member, self._bulky):
            self._entries.append(member)
            return
        data = zlib.compress(pickle.dumps(member), _COMPRESSION_LEVEL)
        with self._lock:
            self._entries.append(_Place(self._file.seek(0, os.SEEK_END), self._file.write(data)))

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Member]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Member:  # type: ignore[override]
        entry = self._entries[index]
        if not isinstance(entry, _Place):
            return entry
        with self._lock:
            self._file.seek(entry.start)
            data = self._file.read(entry.length)
        return pickle.loads(zlib.decompress(data))


def share_numbers(bounds: float | list[float] | None) -> None:
    """Put in place of each number of a list an equal one that other lists hold. It then takes 8 bytes, not 32."""
    if isinstance(bounds, list):
        bounds[:] = map(_first_equal, bounds)


@lru_cache(_SHARED_NUMBERS, typed=True)
def _first_equal(number: float) -> float:
    return number
