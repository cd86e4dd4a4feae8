"""Drawing scenes from groups of like ones until their total is known well enough, and projecting that total."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from stac_hsi_ae.archive.batch import SMALL_BYTES
from stac_hsi_ae.archive.estimating.survey import Entry
from stac_hsi_ae.archive.estimating.trial import Cost

# The first round draws this share of the scenes, or as many as hold these bytes if that is more, within limits.
_FIRST_SHARE = 0.1
_FIRST_BYTES = 16 << 20
# Three scenes are the fewest that say anything of how much they vary.
_MIN_FIRST = 3
_MAX_FIRST = 12
# Further rounds draw scenes until the standard error of the total is this share of it. Three such errors stay
# within the 15% that is aimed for.
_WANTED_ERROR = 0.04
# They stop at this share of the scenes, or at twice the first round if that is more, and at this number.
_MAX_SHARE = 0.25
_MAX_DRAWN = 96
# The scenes of a further round.
_ROUND = 4
# How much the scenes of a stratum are taken to vary until two of them are measured, as a share of their size.
_ASSUMED_VARIATION = 0.2
# If this many scenes of a stratum fail and none succeeds, the cause is taken to be one that all share.
_FAILURES_OF_ALL = 3


@dataclass
class Stratum:
    """Scenes of one kind and size, and what was measured of those that were drawn.

    Attributes
    ----------
    waiting : list of Entry
        The scenes that are not drawn, in the order in which they would be.
    costs : dict of Entry to list of Cost
        For each scene that was measured, its cost in each mode.
    failures : dict of Entry to Exception
        The scenes that were drawn and failed.
    """

    waiting: list[Entry]
    costs: dict[Entry, list[Cost]] = field(default_factory=dict)
    failures: dict[Entry, Exception] = field(default_factory=dict)

    @property
    def is_hopeless(self) -> bool:
        """Whether the scenes that are not drawn are expected to fail as well."""
        return not self.costs and len(self.failures) >= _FAILURES_OF_ALL

    @property
    def entries(self) -> list[Entry]:
        """The scenes that are expected to be encoded."""
        return [*self.costs, *self.waiting] if self.costs else []

    def draw(self, count: int) -> list[Entry]:
        """Take the next scenes."""
        drawn, self.waiting = self.waiting[:count], self.waiting[count:]
        return drawn

    def per_scene(self, mode: int, figure: Callable[[Cost], float]) -> float:
        """Project over all scenes a figure that is the same whatever a scene's size."""
        if not self.costs:
            return 0.0
        return sum(figure(costs[mode]) for costs in self.costs.values()) * len(self.entries) / len(self.costs)

    def per_byte(self, mode: int, figure: Callable[[Cost], float]) -> float:
        """Project over all scenes a figure that grows with a scene's files."""
        if not self.costs:
            return 0.0
        measured = sum(figure(costs[mode]) for costs in self.costs.values())
        return measured * _file_bytes(self.entries) / _file_bytes(list(self.costs))

    def size(self, mode: int) -> float:
        """Project the bytes of all Items with their own assets."""
        companions = sum(entry.companion_bytes for entry in self.entries)
        documents = self.per_scene(mode, lambda cost: cost.document_bytes)
        return documents + self.per_byte(mode, lambda cost: cost.asset_bytes) + companions

    def variance(self, mode: int, more: int = 0) -> float:
        """Give the variance of ``size``, as it would be with ``more`` scenes measured."""
        if not self.costs:
            return 0.0
        sizes = np.array([costs[mode].asset_bytes for costs in self.costs.values()])
        weights = np.array([entry.file_bytes for entry in self.costs], float)
        deviation = _ASSUMED_VARIATION * sizes[0]
        if len(sizes) > 1:
            deviation = np.std(sizes - weights * sizes.sum() / weights.sum(), ddof=1)
        total = len(self.entries)
        measured = min(len(sizes) + more, total)
        return float(deviation**2 * total * (total - measured) / measured)


def draws(strata: Sequence[Stratum], n_modes: int) -> Iterator[tuple[Stratum, list[Entry]]]:
    """Yield the next scenes to measure with their stratum, to which the caller adds the results."""
    entries = [entry for stratum in strata for entry in stratum.waiting]
    if not entries:
        return
    # Of a large scene, about as much is read as of the largest small one.
    mean_bytes = sum(min(entry.sample_bytes, SMALL_BYTES) for entry in entries) / len(entries)
    first = min(max(_FIRST_SHARE * len(entries), _FIRST_BYTES / mean_bytes, _MIN_FIRST), _MAX_FIRST)
    total_bytes = _file_bytes(entries)
    for stratum in strata:
        yield stratum, stratum.draw(max(round(first * _file_bytes(stratum.waiting) / total_bytes), 1))
        while stratum.waiting and not stratum.costs and not stratum.is_hopeless:
            yield stratum, stratum.draw(1)

    allowed = min(max(_MAX_SHARE * len(entries), 2 * first), _MAX_DRAWN) - first
    while allowed >= 1:
        mode = max(range(n_modes), key=lambda number: _relative_error(strata, number))
        if _relative_error(strata, mode) <= _WANTED_ERROR:
            return
        gains = [stratum.variance(mode) - stratum.variance(mode, more=1) for stratum in strata]
        stratum = strata[int(np.argmax(gains))]
        drawn = stratum.draw(min(_ROUND, len(stratum.costs), int(allowed)))
        allowed -= len(drawn)
        yield stratum, drawn


def _relative_error(strata: Sequence[Stratum], mode: int) -> float:
    size = sum(stratum.size(mode) for stratum in strata)
    return math.sqrt(sum(stratum.variance(mode) for stratum in strata)) / size if size else 0.0


def _file_bytes(entries: Sequence[Entry]) -> int:
    return sum(entry.file_bytes for entry in entries)
