"""Levels that a band never takes, as when calibration stretches counts over more integers than they fill.

The correction stage counts only the levels that are present, so the others cost no bits. See part 5 of "The plan",
and "Prediction", in docs/format.md.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.lattice import LEVEL_LIMIT

# The most levels that one band's list may span, which limits the size of its tables.
MAX_SPAN = 1 << 14

# The columns of ``GapTables.places``.
FIRST_LEVEL = 0
RANKS_START = 1
RANKS_END = 2
LEVELS_START = 3
LEVELS_END = 4


class GapTables(NamedTuple):
    """Gaps as ``scan`` looks them up. The *rank* of a present level is its place in its plane's list.

    Attributes
    ----------
    places : ndarray of int64 of shape (n_planes, 5)
        Each plane's first listed level, and where its parts of the two tables start and end.
    ranks : ndarray of int32
        For each level from a plane's first on, the rank of the nearest present level.
    levels : ndarray of int32
        For each rank, its level.
    """

    places: np.ndarray
    ranks: np.ndarray
    levels: np.ndarray


@dataclass(frozen=True)
class Gaps:
    """Which levels each plane takes, in one stretch of its levels. Outside that stretch, all count as present.

    Attributes
    ----------
    firsts : ndarray of int64 of shape (n_planes,)
        The level at which each plane's stretch starts.
    present : list of ndarray of bool
        For each plane, whether each level of its stretch is present. It is empty for a plane without gaps.
    """

    firsts: np.ndarray
    present: list[np.ndarray]

    @classmethod
    def none(cls, n_planes: int) -> "Gaps":
        """Describe planes that have no gaps."""
        return cls(np.zeros(n_planes, np.int64), [np.zeros(0, bool)] * n_planes)

    @cached_property
    def tables(self) -> GapTables:
        """The same as tables."""
        places = np.zeros((len(self.present), LEVELS_END + 1), np.int64)
        ranks: list[np.ndarray] = [np.zeros(0, np.int32)]
        levels: list[np.ndarray] = [np.zeros(0, np.int32)]
        n_ranks = n_levels = 0
        for plane, (first, present) in enumerate(zip(self.firsts, self.present, strict=True)):
            if not len(present):
                continue
            listed = np.flatnonzero(present)
            # A level's rank is the number of midpoints between present levels that lie below it.
            doubled_midpoints = listed[:-1] + listed[1:]
            ranks.append(np.searchsorted(doubled_midpoints, 2 * np.arange(len(present))))
            levels.append(listed + first)
            places[plane] = first, n_ranks, n_ranks + len(present), n_levels, n_levels + len(listed)
            n_ranks += len(present)
            n_levels += len(listed)
        return GapTables(
            places, np.concatenate(ranks, dtype=np.int32), np.concatenate(levels, dtype=np.int32)
        )

    def to_bytes(self) -> bytes:
        """Serialise the gaps, as the number of absent levels between each present level and the next."""
        jumps = [np.diff(np.flatnonzero(present)) - 1 for present in self.present]
        counts = np.array([len(of_plane) for of_plane in jumps])
        if not counts.any():
            return b""
        return packing.join([packing.pack_integers(self.firsts, counts), packing.pack_integers(*jumps)])

    @classmethod
    def from_bytes(cls, data: bytes, n_planes: int) -> "Gaps":
        """Read what ``to_bytes`` wrote."""
        if not data:
            return cls.none(n_planes)
        head, body = packing.split(data, 2)
        firsts, counts = packing.unpack_integers(head, (n_planes,), (n_planes,))
        packing.within(firsts, -LEVEL_LIMIT, LEVEL_LIMIT, "the start of a gap table")
        packing.within(counts, 0, MAX_SPAN, "the length of a gap table")
        shapes = [(count,) for count in counts.tolist()]
        return cls(firsts, [_present_levels(jumps) for jumps in packing.unpack_integers(body, *shapes)])


def _present_levels(jumps: np.ndarray) -> np.ndarray:
    if not len(jumps):
        return np.zeros(0, bool)
    packing.within(jumps, 0, MAX_SPAN, "a gap")
    listed = np.append(0, np.cumsum(jumps + 1))
    packing.within(listed, 0, MAX_SPAN, "the span of a gap table")
    return np.bincount(listed) > 0
