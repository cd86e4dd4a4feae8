"""A versioned file of named sections, each with its own checksum, that can be read a section at a time.

See "Containers" in docs/format.md.
"""

import io
import struct
from collections.abc import Callable, Sequence
from typing import BinaryIO

from xxhash import xxh3_64_intdigest

from stac_hsi_ae.errors import DamagedError, HsiAeError

FORMAT_VERSION = 2  # which is written; each earlier version is a special case of it

# The kinds of container, which are the first bytes of the file.
RESIDUAL = b"HSIAERES"
MODEL = b"HSIAEMOD"
ORIGINAL = b"HSIAEORG"
EXACT = b"HSIAEXCT"

# Limits on what a damaged directory can make a reader allocate.
MAX_SECTIONS = 1 << 22
MAX_SECTION_BYTES = 1 << 30

_HEADER = struct.Struct("<8sHIQ")  # kind, version, number of sections, size of the file
_HEADER_CHECKSUM = struct.Struct("<Q")
_ENTRY = struct.Struct("<8sQIQ")  # a section's name, offset, length and checksum
_DIRECTORY_START = _HEADER.size + _HEADER_CHECKSUM.size


def _stored_name(name: str) -> bytes:
    return name.encode("ascii").ljust(8, b"\0")


def _checksum(name: str, payload: bytes) -> int:
    # Seeded by the name, so that a damaged directory cannot pass one section off as another.
    return xxh3_64_intdigest(payload, seed=int.from_bytes(_stored_name(name), "little"))


class ContainerWriter:
    """Writes a container section by section.

    The directory stands before the sections, so that a truncated file keeps it.

    Parameters
    ----------
    file : binary file
        An empty file that can seek.
    kind : bytes
        ``RESIDUAL``, ``MODEL``, ``ORIGINAL`` or ``EXACT``.
    count : int
        The number of sections that will be added.
    """

    def __init__(self, file: BinaryIO, kind: bytes, count: int) -> None:
        self._file = file
        self._kind = kind
        self._count = count
        self._entries: list[bytes] = []
        file.write(bytes(_DIRECTORY_START + count * _ENTRY.size))

    def add(self, name: str, payload: bytes) -> None:
        """Append a section, whose name has at most eight ASCII characters."""
        entry = _ENTRY.pack(_stored_name(name), self._file.tell(), len(payload), _checksum(name, payload))
        self._entries.append(entry)
        self._file.write(payload)

    def finish(self) -> None:
        """Write the header and the directory, once every section has been added."""
        assert len(self._entries) == self._count
        header = _HEADER.pack(self._kind, FORMAT_VERSION, self._count, self._file.tell())
        self._file.seek(0)
        self._file.write(header + _HEADER_CHECKSUM.pack(xxh3_64_intdigest(header)) + b"".join(self._entries))


def to_bytes(kind: bytes, sections: dict[str, bytes]) -> bytes:
    """Make a container in memory, of sections given by name."""
    file = io.BytesIO()
    writer = ContainerWriter(file, kind, len(sections))
    for name, payload in sections.items():
        writer.add(name, payload)
    writer.finish()
    return file.getvalue()


class Container:
    """Reads the sections of a container.

    Parameters
    ----------
    fetch : callable
        ``fetch(start, length)`` gives those bytes of the file.
    size : int
        The size of the file in bytes.
    kind : bytes
        ``RESIDUAL``, ``MODEL``, ``ORIGINAL`` or ``EXACT``.
    salvage : bool, default=False
        Accept a damaged header or a wrong size. Each section is still held to its own checksum.
    """

    def __init__(
        self, fetch: Callable[[int, int], bytes], size: int, kind: bytes, salvage: bool = False
    ) -> None:
        self._fetch = fetch
        self.size = size
        if size < _DIRECTORY_START + _ENTRY.size:
            raise DamagedError(f"it holds only {size} bytes")
        start = fetch(0, _DIRECTORY_START + _ENTRY.size)
        found_kind, version, count, written_size = _HEADER.unpack_from(start)
        (checksum,) = _HEADER_CHECKSUM.unpack_from(start, _HEADER.size)
        if found_kind != kind or checksum != xxh3_64_intdigest(start[: _HEADER.size]):
            if not salvage:
                raise DamagedError(f"its header is not that of a whole {kind.decode()} file")
            # The directory ends where the first section starts.
            _, first_offset, _, _ = _ENTRY.unpack_from(start, _DIRECTORY_START)
            count = (first_offset - _DIRECTORY_START) // _ENTRY.size
        elif not 1 <= version <= FORMAT_VERSION:
            raise HsiAeError(
                f"it has format version {version}, and this release reads up to version {FORMAT_VERSION}; "
                "upgrade stac-hsi-ae"
            )
        self.version = version
        if size != written_size and not salvage:
            raise DamagedError(f"it holds {size:,} bytes but {written_size:,} were written")
        if not 0 < count <= MAX_SECTIONS or _DIRECTORY_START + count * _ENTRY.size > size:
            raise DamagedError("its directory is cut short")
        directory = fetch(_DIRECTORY_START, count * _ENTRY.size)
        self._entries = {name: entry for name, *entry in _ENTRY.iter_unpack(directory)}

    @classmethod
    def from_bytes(cls, data: bytes, kind: bytes, salvage: bool = False) -> "Container":
        """Open a container that is in memory."""
        return cls(lambda start, length: data[start : start + length], len(data), kind, salvage)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: str) -> bool:
        return _stored_name(name) in self._entries

    def read(self, name: str) -> bytes:
        """Read a section, and raise ``DamagedError`` unless it is there and passes its checksum."""
        (payload,) = self.read_together([name])
        return payload

    def read_together(self, names: Sequence[str]) -> list[bytes]:
        """Do what ``read`` does for sections that follow each other, with one fetch."""
        entries = list(map(self._entry, names))
        start = entries[0][0]
        data = self._fetch(start, sum(length for _, length, _ in entries))
        payloads = []
        for name, (offset, length, checksum) in zip(names, entries, strict=True):
            payloads.append(data[offset - start : offset - start + length])
            if _checksum(name, payloads[-1]) != checksum:
                raise DamagedError(f"section {name} fails its checksum")
        return payloads

    def _entry(self, name: str) -> list[int]:
        """Give a section's offset, length and checksum."""
        if _stored_name(name) not in self._entries:
            raise DamagedError(f"section {name} is missing")
        offset, length, _ = entry = self._entries[_stored_name(name)]
        if not 0 < length <= MAX_SECTION_BYTES or offset + length > self.size:
            raise DamagedError(f"section {name} is cut short")
        return entry
