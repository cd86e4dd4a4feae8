"""A versioned file of named sections, each with its own checksum, that can be read a section at a time."""

import io
import struct
from collections.abc import Callable
from typing import BinaryIO

from xxhash import xxh3_64_intdigest

from stac_hsi_ae.errors import DamagedError, HsiAeError

FORMAT_VERSION = 1
RESIDUAL = b"HSIAERES"
MODEL = b"HSIAEMOD"
MAX_SECTIONS = 1 << 22
MAX_SECTION_BYTES = 1 << 30

_HEAD = struct.Struct("<8sHIQ")  # kind, version, sections, file size
_CHECK = struct.Struct("<Q")
_ENTRY = struct.Struct("<8sQIQ")  # name, offset, length, checksum
_DIRECTORY = _HEAD.size + _CHECK.size


def _name(name: str) -> bytes:
    return name.encode("ascii").ljust(8, b"\0")


def _checksum(name: str, payload: bytes) -> int:
    # Seeded by the name, so that a damaged directory cannot pass one section off as another.
    return xxh3_64_intdigest(payload, seed=int.from_bytes(_name(name), "little"))


class ContainerWriter:
    """The directory stands before the sections, so that a truncated file keeps it."""

    def __init__(self, file: BinaryIO, kind: bytes, count: int) -> None:
        self._file, self._kind, self._count = file, kind, count
        self._entries: list[bytes] = []
        file.write(bytes(_DIRECTORY + count * _ENTRY.size))

    def add(self, name: str, payload: bytes) -> None:
        self._entries.append(
            _ENTRY.pack(_name(name), self._file.tell(), len(payload), _checksum(name, payload))
        )
        self._file.write(payload)

    def finish(self) -> None:
        assert len(self._entries) == self._count
        head = _HEAD.pack(self._kind, FORMAT_VERSION, self._count, self._file.tell())
        self._file.seek(0)
        self._file.write(head + _CHECK.pack(xxh3_64_intdigest(head)) + b"".join(self._entries))


def to_bytes(kind: bytes, sections: dict[str, bytes]) -> bytes:
    file = io.BytesIO()
    writer = ContainerWriter(file, kind, len(sections))
    for name, payload in sections.items():
        writer.add(name, payload)
    writer.finish()
    return file.getvalue()


class Container:
    """Reads through ``fetch(start, length)`` from a file of ``size`` bytes.

    With ``salvage`` a damaged header or a wrong size is let pass, since each section has its own checksum.
    """

    def __init__(
        self, fetch: Callable[[int, int], bytes], size: int, kind: bytes, salvage: bool = False
    ) -> None:
        self._fetch, self.size = fetch, size
        if size < _DIRECTORY + _ENTRY.size:
            raise DamagedError(f"it holds only {size} bytes")
        start = fetch(0, _DIRECTORY + _ENTRY.size)
        found, version, count, written = _HEAD.unpack_from(start)
        if found != kind or _CHECK.unpack_from(start, _HEAD.size)[0] != xxh3_64_intdigest(
            start[: _HEAD.size]
        ):
            if not salvage:
                raise DamagedError(f"its header is not that of a whole {kind.decode()} file")
            count = (_ENTRY.unpack_from(start, _DIRECTORY)[1] - _DIRECTORY) // _ENTRY.size
        elif version != FORMAT_VERSION:
            raise HsiAeError(
                f"it has format version {version}, and this release reads version {FORMAT_VERSION}; "
                "upgrade stac-hsi-ae"
            )
        if size != written and not salvage:
            raise DamagedError(f"it holds {size:,} bytes but {written:,} were written")
        if not 0 < count <= MAX_SECTIONS or _DIRECTORY + count * _ENTRY.size > size:
            raise DamagedError("its directory is cut short")
        directory = fetch(_DIRECTORY, count * _ENTRY.size)
        self._entries = {name: place for name, *place in _ENTRY.iter_unpack(directory)}

    @classmethod
    def from_bytes(cls, data: bytes, kind: bytes, salvage: bool = False) -> "Container":
        return cls(lambda start, length: data[start : start + length], len(data), kind, salvage)

    def __len__(self) -> int:
        return len(self._entries)

    def read(self, name: str) -> bytes:
        if _name(name) not in self._entries:
            raise DamagedError(f"section {name} is missing")
        offset, length, checksum = self._entries[_name(name)]
        if not 0 < length <= MAX_SECTION_BYTES or offset + length > self.size:
            raise DamagedError(f"section {name} is cut short")
        payload = self._fetch(offset, length)
        if _checksum(name, payload) != checksum:
            raise DamagedError(f"section {name} fails its checksum")
        return payload
