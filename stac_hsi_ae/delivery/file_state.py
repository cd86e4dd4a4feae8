"""Reading a source's files in one state, and noticing when they have left it."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, Self

import xxhash

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.placement import Run
from stac_hsi_ae.errors import HsiAeError

# Bytes that are read at a time: few enough to be hashed twice from the processor's cache.
_READ_BYTES = 1 << 20
# Seconds: the coarsest step in which file systems and servers tell the time of a change.
_CLOCK_TICK = 2.0


class SourceChangedError(HsiAeError):
    """A source that was written to while it was being encoded."""

    @classmethod
    def of(cls, href: str) -> Self:
        """Make the error for a file or a scene."""
        return cls(
            f"{storage.redact(href)} changed while it was being read, so nothing was stored for it; "
            "encode it again once nothing writes to it"
        )


@dataclass(frozen=True)
class FileState:
    """A file as it was at one moment. Its checks raise ``SourceChangedError`` if they find it otherwise.

    Attributes
    ----------
    href : str
        The file's path or URL.
    stat : Stat
        Its size, time and version.
    changed : float or None
        When it was last written or replaced, in seconds since 1970. For a local file this is the time that
        programs cannot set back.
    content : str or None
        A fast hash of its bytes. A remote file that has a version is known by that instead.
    """

    href: str
    stat: storage.Stat
    changed: float | None
    content: str | None

    @classmethod
    def of(cls, href: str) -> Self:
        """Take the present state of a file."""
        stat = storage.stat(href)
        changed = _change_time(href, stat)
        if storage.is_remote(href) and stat.version:
            return cls(href, stat, changed, None)
        digest = xxhash.xxh3_128()
        with storage.open_binary(href) as file:
            for block in _blocks(file, stat.size):
                digest.update(block)
        return cls(href, stat, changed, digest.hexdigest())

    @property
    def identity(self) -> str:
        """A text that only this content has."""
        # Two remote files can agree in size and version by chance, so their place counts too.
        return self.content or f"{storage.redact(self.href)} {self.stat.size} {self.stat.version}"

    def may_have_changed_since(self, moment: float) -> bool:
        """Tell whether the file may have been in another state at an earlier moment, in seconds since 1970."""
        return self.changed is None or self.changed > moment - _CLOCK_TICK

    def check_stat(self) -> None:
        """Compare the size, the version and the time, without reading. Another machine may see other times."""
        try:
            stat = storage.stat(self.href)
        except FileNotFoundError:
            raise SourceChangedError.of(self.href) from None
        is_same_version = (stat.size, stat.version) == (self.stat.size, self.stat.version)
        # A server that tells no version may stamp each answer with the present time.
        is_same_time = storage.is_remote(self.href) or _change_time(self.href, stat) == self.changed
        if not (is_same_version and is_same_time):
            raise SourceChangedError.of(self.href)

    def check_content(self) -> None:
        """Compare the bytes, which a write through a memory map can change while it leaves the times alone."""
        for _ in self.read_runs([]):
            pass

    def read_runs(self, runs: list[Run]) -> Iterator[bytes]:
        """Give ascending runs of the file in pieces, and check that they are of this state.

        The bytes between the runs are hashed in the same pass, so the check comes after the last piece.
        """
        if self.content is None:
            self.check_stat()
        digest = xxhash.xxh3_128()
        with storage.open_binary(self.href) as file:
            for start, length in [*runs, (self.stat.size, 0)]:
                if self.content is not None:
                    for block in _blocks(file, start - file.tell()):
                        digest.update(block)
                file.seek(start)
                for block in _blocks(file, length):
                    digest.update(block)
                    yield block
            size = file.seek(0, os.SEEK_END)
        if size != self.stat.size or self.content not in (None, digest.hexdigest()):
            raise SourceChangedError.of(self.href)


@contextmanager
def hashing(states: Iterable[FileState]) -> Iterator[Future[dict[str, str]]]:
    """Compute the SHA-256 of files in these states, by href, on another thread while the block runs."""
    stop = threading.Event()
    with ThreadPoolExecutor(1, "stac-hsi-ae") as executor:
        try:
            yield executor.submit(_sha256_of_each, states, stop)
        finally:
            stop.set()


def _sha256_of_each(states: Iterable[FileState], stop: threading.Event) -> dict[str, str]:
    hashes: dict[str, str] = {}
    for state in states:
        digest = hashlib.sha256()
        for block in state.read_runs([(0, state.stat.size)]):
            if stop.is_set():
                return hashes
            digest.update(block)
        hashes[state.href] = digest.hexdigest()
    return hashes


def _change_time(href: str, stat: storage.Stat) -> float | None:
    return stat.modified if storage.is_remote(href) else os.stat(href).st_ctime


def _blocks(file: BinaryIO, length: int) -> Iterator[bytes]:
    for done in range(0, length, _READ_BYTES):
        yield file.read(min(_READ_BYTES, length - done))
