"""The parts of a tile, and the sections that hold them. See "A tile" in docs/format.md."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64, xxh32_intdigest

from stac_hsi_ae.codec import packing
from stac_hsi_ae.errors import DamagedError

_CODES_HASH = struct.Struct("<I")
_VALUES_HASH = struct.Struct("<Q")
_N_PARTS = 9


@dataclass(frozen=True)
class StoredGroup:
    """What a tile holds of one group of bands.

    Attributes
    ----------
    values_hash : int
        The value hash of the group's decoded samples. That of the first group covers the mask too.
    run : bytes
        Its share of the correction stage's stream.
    fractions : bytes
        The fractions of its samples.
    """

    values_hash: int
    run: bytes
    fractions: bytes


@dataclass(frozen=True)
class StoredTile:
    """A tile's parts, each as bytes. ``groups`` may lack the last groups, whose bands are then not decoded."""

    codes_hash: int
    mask: bytes
    repeats: bytes
    held: bytes
    patched: bytes
    transform_stream: bytes
    limits: bytes
    code_stream: bytes
    groups: list[StoredGroup]

    def to_sections(self) -> list[bytes]:
        """Serialise the tile as one section for each group. The first also holds all that the groups share."""
        first, *others = self.groups
        hashes = _CODES_HASH.pack(self.codes_hash) + _VALUES_HASH.pack(first.values_hash)
        parts = [
            self.mask,
            self.repeats,
            self.held,
            self.patched,
            self.transform_stream,
            first.run,
            first.fractions,
        ]
        sections = [hashes + packing.join_with_optional(parts, self.limits, self.code_stream)]
        for group in others:
            sections.append(_VALUES_HASH.pack(group.values_hash) + packing.join([group.run, group.fractions]))
        return sections

    @classmethod
    def from_sections(cls, sections: Sequence[bytes]) -> "StoredTile":
        """Read what ``to_sections`` wrote, or the first of those sections."""
        codes_hash, rest = _take(_CODES_HASH, sections[0])
        values_hash, rest = _take(_VALUES_HASH, rest)
        parts = packing.split(rest, _N_PARTS, n_optional=2)
        mask, repeats, held, patched, transform_stream, run, fractions, limits, code_stream = parts
        groups = [StoredGroup(values_hash, run, fractions)]
        for section in sections[1:]:
            values_hash, rest = _take(_VALUES_HASH, section)
            groups.append(StoredGroup(values_hash, *packing.split(rest, 2)))
        return cls(codes_hash, mask, repeats, held, patched, transform_stream, limits, code_stream, groups)


def _take(number: struct.Struct, data: bytes) -> tuple[int, bytes]:
    """Split a number off the start of some bytes."""
    if len(data) < number.size:
        raise DamagedError("a tile ends early")
    return number.unpack_from(data)[0], data[number.size :]


def hash_values(samples: np.ndarray, mask: np.ndarray | None) -> int:
    """Compute the value hash of some samples (band, row, column) of a tile and of its mask, if it has one."""
    digest = xxh3_64(np.ascontiguousarray(samples, samples.dtype.newbyteorder("<")).data)
    if mask is not None:
        digest.update(np.packbits(mask).data)
    return digest.intdigest()


def hash_codes(codes: np.ndarray) -> int:
    """Compute the hash of a tile's stored codes (code, row, column)."""
    return xxh32_intdigest(np.ascontiguousarray(codes, "<i4").data)
