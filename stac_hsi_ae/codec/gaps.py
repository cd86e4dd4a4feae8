"""Levels that a band never takes. Calibration stretches counts over more integers than it fills."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec import packing

_MAX_SPAN = 1 << 14


@dataclass(frozen=True)
class Gaps:
    """For each plane, which levels from ``firsts[plane]`` on are present. All others are."""

    firsts: np.ndarray
    present: list[np.ndarray]

    @classmethod
    def none(cls, planes: int) -> "Gaps":
        return cls(np.zeros(planes, np.int64), [np.zeros(0, bool)] * planes)

    @cached_property
    def tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where each plane's tables lie; the rank of the present level nearest each level; each rank's level."""
        places, ranks, levels = np.zeros((len(self.present), 5), np.int64), [], []
        n_ranks = n_levels = 0
        for plane, (first, present) in enumerate(zip(self.firsts, self.present, strict=True)):
            if len(present):
                taken = np.flatnonzero(present)
                ranks.append(np.searchsorted(taken[:-1] + taken[1:], 2 * np.arange(len(present))))
                levels.append(taken + first)
                places[plane] = first, n_ranks, n_ranks + len(present), n_levels, n_levels + len(taken)
                n_ranks, n_levels = places[plane, 2], places[plane, 4]
        rank_table, level_table = (np.concatenate([[], *parts]).astype(np.int32) for parts in (ranks, levels))
        return places, rank_table, level_table

    def to_bytes(self) -> bytes:
        # The distances from each present level to the next.
        jumps = [np.diff(np.flatnonzero(present)) - 1 for present in self.present]
        counts = np.array([len(jump) for jump in jumps])
        if not counts.any():
            return b""
        return packing.join([packing.pack_integers(self.firsts, counts), packing.pack_integers(*jumps)])

    @classmethod
    def from_bytes(cls, data: bytes, planes: int) -> "Gaps":
        if not data:
            return cls.none(planes)
        head, body = packing.split(data, 2)
        firsts, counts = packing.unpack_integers(head, (planes,), (planes,))
        packing.within(firsts, -(1 << 24), 1 << 24, "the start of a gap table")
        packing.within(counts, 0, _MAX_SPAN, "the length of a gap table")
        tables = []
        for jumps in packing.unpack_integers(body, *((int(count),) for count in counts)):
            taken = np.cumsum(packing.within(jumps, 0, _MAX_SPAN, "a gap") + 1)
            packing.within(taken, 0, _MAX_SPAN, "the span of a gap table")
            tables.append(np.bincount(np.append(0, taken)) > 0 if len(taken) else np.zeros(0, bool))
        return cls(firsts, tables)


def find_gaps(levels: np.ndarray, whole: bool) -> tuple[int, np.ndarray]:
    """The stretch of one band's levels whose gaps save more bits than they cost to list.

    ``whole`` says that these are all of the band's samples. Otherwise a gap counts only where so many
    samples fall nearby that it cannot be chance; a level that turns up after all is stored verbatim.
    """
    nothing = 0, np.zeros(0, bool)
    if len(levels) < 256:
        return nothing
    start = int(np.partition(levels, len(levels) // 2)[len(levels) // 2]) - _MAX_SPAN // 2
    start = max(start, int(levels.min()))
    counts = np.bincount(levels[(levels >= start) & (levels < start + _MAX_SPAN)] - start)
    if len(counts) < 32:
        return nothing
    window = np.full(31, 1 / 31)
    density = np.convolve(counts, window, "same")
    filled = np.clip(
        np.convolve(counts > 0, window, "same") / np.convolve(counts >= 0, window, "same"), 1e-3, 1
    )
    if whole:
        listing = -filled * np.log2(filled) - (1 - filled) * np.log2(np.maximum(1 - filled, 1e-9))
        profit = -counts * np.log2(filled) - 1.3 * listing - 0.3 * density.clip(max=1) - 0.1
    else:
        profit = np.where(density >= 8, -counts * np.log2(filled), -float(len(levels)))
    # The run of levels with the largest total profit.
    running = np.append(0, np.cumsum(profit))
    end = int(np.argmax(running - np.minimum.accumulate(running)))
    begin = int(np.argmin(running[: end + 1]))
    taken = np.flatnonzero(counts[begin:end])
    if running[end] - running[begin] < 0.02 * len(levels) or len(taken) < 2:
        return nothing
    return start + begin + int(taken[0]), counts[begin + taken[0] : begin + taken[-1] + 1] > 0
