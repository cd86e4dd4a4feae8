"""Quantiser steps that rise with a band's level, as its noise does.

See part 5 of "The plan", and "Prediction", in docs/format.md.
"""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.lattice import LEVEL_LIMIT

# The most edges that a band may have, since each costs time at every sample.
MAX_EDGES = 16


@dataclass(frozen=True)
class StepTable:
    """Where each plane's step rises above its lowest, and by how much. All numbers count levels.

    Attributes
    ----------
    edges : ndarray of int64 of shape (n_planes, n_edges)
        The levels from which on a larger error is allowed.
    rises : ndarray of int64 in the same shape
        What each edge adds to the step. A plane's unused edges come last, and have the rise 0.
    margins : ndarray of int64 of shape (n_planes,)
        How far above an edge a prediction must lie to get its rise, so that few samples fall below that edge.
    """

    edges: np.ndarray
    rises: np.ndarray
    margins: np.ndarray

    @classmethod
    def none(cls, n_planes: int) -> "StepTable":
        """Describe planes that each have one step."""
        empty = np.zeros((n_planes, 0), np.int64)
        return cls(empty, empty, np.zeros(n_planes, np.int64))

    def differs(self, other: "StepTable") -> np.ndarray:
        """Flag the planes whose edges or rises are not those of another table."""
        return np.asarray((self._padded() != other._padded()).any(axis=(0, 2)))

    def with_planes_of(self, other: "StepTable", chosen: np.ndarray) -> "StepTable":
        """Copy the table with the chosen planes of another. The margins stay."""
        edges, rises = np.where(chosen[:, None], other._padded(), self._padded())
        used = rises.any(axis=0)
        return StepTable(edges[:, used].copy(), rises[:, used].copy(), self.margins)

    def _padded(self) -> np.ndarray:
        """Give the edges and the rises as (2, plane, MAX_EDGES), with 0 for every unused edge."""
        both = np.array([self.edges, self.rises]) * (self.rises > 0)
        return np.pad(both, ((0, 0), (0, 0), (0, MAX_EDGES - both.shape[2])))

    def for_scan(self, planes: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Give the predictions at which the steps of some planes rise, and the rises, as ``scan`` reads them."""
        thresholds = self.edges[planes] + self.margins[planes, None]
        return thresholds.astype(np.int32), self.rises[planes].astype(np.int32)

    def to_bytes(self) -> bytes:
        """Serialise the table, which is nothing if no step rises."""
        used = self.rises > 0
        if not used.any():
            return b""
        counts = used.sum(axis=1)
        head = packing.pack_integers(counts, np.diff(self.margins, prepend=0))
        body = packing.pack_integers(np.diff(self.edges, prepend=0)[used], self.rises[used] // 2)
        return packing.join([head, body])

    @classmethod
    def from_bytes(cls, data: bytes, n_planes: int) -> "StepTable":
        """Read what ``to_bytes`` wrote."""
        if not data:
            return cls.none(n_planes)
        head, body = packing.split(data, 2)
        counts, margin_differences = packing.unpack_integers(head, (n_planes,), (n_planes,))
        packing.within(counts, 0, MAX_EDGES, "the length of a step table")
        margins = packing.within(np.cumsum(margin_differences), 0, LEVEL_LIMIT, "a step table's margin")
        used = np.arange(counts.max()) < counts[:, None]
        (stored,) = packing.unpack_integers(body, (2, int(counts.sum())))
        differences, half_rises = np.zeros((2, *used.shape), np.int64)
        differences[used] = stored[0]
        half_rises[used] = packing.within(stored[1], 1, LEVEL_LIMIT // 2, "the rise of a step")
        edges = packing.within(np.cumsum(differences, axis=1), -LEVEL_LIMIT, LEVEL_LIMIT, "a step's edge")
        return cls(edges, 2 * half_rises, margins)
