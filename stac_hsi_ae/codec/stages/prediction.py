"""The predictor that both stages use, and the correction stage, which is a predictor with an entropy model.

See part 5 of "The plan" in docs/format.md, and ``scan`` for the arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.entropy.model import EntropyModel
from stac_hsi_ae.codec.lattice import LEVEL_LIMIT
from stac_hsi_ae.codec.stages.gaps import Gaps
from stac_hsi_ae.codec.stages.parameters import GAIN, INT16_MAX, N_PARAMETERS, SHIFT, STEP, TAPS
from stac_hsi_ae.codec.stages.scan import ScanTables, scan
from stac_hsi_ae.codec.stages.steps import StepTable

# One step of this many levels spans them all.
MAX_STEP = 2 * LEVEL_LIMIT + 1
# This shift leaves nothing of a 32-bit error that was first shifted up by 8 bits.
MAX_SHIFT = 40
# The factor of this gain is below 2 ** 32, so its product with a 32-bit sum fits 64 bits.
MAX_GAIN = 119
# In 64ths, so just under 2.
MAX_TAP = 127


class SpectralTerms(NamedTuple):
    """The weights of earlier planes as ``scan`` reads them: two at a time, without the pairs that are zero.

    Attributes
    ----------
    starts : ndarray of int64 of shape (n_planes + 1,)
        The terms of plane p run from ``starts[p]`` to ``starts[p + 1]``.
    pairs : ndarray of uint32 of shape (n_terms,)
        Each term's pair j, which stands for the planes 2j and 2j + 1.
    weights : ndarray of int32 of shape (n_terms,)
        Each term's two weights, as the int16 halves of a word.
    """

    starts: np.ndarray
    pairs: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray) -> "SpectralTerms":
        """Convert a matrix of weights (plane, earlier plane)."""
        n_planes = len(weights)
        words = np.pad(weights, ((0, 0), (0, n_planes % 2))).astype(np.int16).view(np.int32)
        planes, pairs = np.nonzero(words)
        starts = np.searchsorted(planes, np.arange(n_planes + 1))
        return cls(starts, pairs.astype(np.uint32), words[planes, pairs])


@dataclass(frozen=True)
class Predictor:
    """Predicts and quantises planes of levels.

    Its methods take the int32 arrays ``levels``, ``indices`` and ``base`` and the flags ``skip``, all as (plane,
    row, column), and the tile's ``repeats`` (row, column).

    Attributes
    ----------
    parameters : ndarray of int32 of shape (n_planes, N_PARAMETERS)
        Each plane's step, shift, gain and taps, in the columns that ``scan`` names.
    weights : ndarray of int32 of shape (n_planes, n_planes)
        The weight that each plane gives the innovations of each earlier one. It is strictly lower triangular.
    gaps : Gaps
        The levels that each plane never takes.
    step_table : StepTable
        How each plane's step rises with its prediction.
    """

    parameters: np.ndarray
    weights: np.ndarray
    gaps: Gaps
    step_table: StepTable

    def steps_at(self, levels: np.ndarray) -> np.ndarray:
        """Look up the largest step that each plane allows at one level (plane) of its own."""
        table = self.step_table
        return self.parameters[:, STEP] + np.sum(table.rises, axis=1, where=table.edges <= levels[:, None])

    @cached_property
    def _tables(self) -> ScanTables:
        return ScanTables(
            self.parameters,
            *SpectralTerms.of(self.weights),
            *self.gaps.tables,
            *self.step_table.for_scan(),
        )

    def with_steps(self, lowest_steps: np.ndarray, table: StepTable) -> "Predictor":
        """Copy the predictor with other steps: each plane's lowest, and the table of their rises."""
        parameters = self.parameters.copy()
        parameters[:, STEP] = lowest_steps
        return replace(self, parameters=parameters, step_table=table)

    def steps_to_bytes(self, shared: "Predictor") -> bytes:
        """Serialise the steps of the planes in which they differ from those of a shared predictor."""
        lowest_steps = self.parameters[:, STEP]
        differs = (lowest_steps != shared.parameters[:, STEP]) | self.step_table.differs(shared.step_table)
        own_table = StepTable.none(len(differs)).with_planes_of(self.step_table, differs)
        return packing.join([packing.pack_integers(lowest_steps * differs), own_table.to_bytes()])

    def with_stored_steps(self, data: bytes) -> "Predictor":
        """Copy a shared predictor with the steps that ``steps_to_bytes`` wrote."""
        n_planes = len(self.parameters)
        stored_steps, stored_table = packing.split(data, 2)
        (own_steps,) = packing.unpack_integers(stored_steps, (n_planes,))
        differs = packing.within(own_steps, 0, MAX_STEP, "a quantiser step") > 0
        table = self.step_table.with_planes_of(StepTable.from_bytes(stored_table, n_planes), differs)
        return self.with_steps(np.where(differs, own_steps, self.parameters[:, STEP]), table)._checked()

    def _checked(self) -> "Predictor":
        """Return the predictor, unless the rises take a step out of range."""
        highest_levels = np.full(len(self.parameters), LEVEL_LIMIT)
        packing.within(self.steps_at(highest_levels), 1, MAX_STEP, "a quantiser step")
        return self

    def quantise(
        self, levels: np.ndarray, base: np.ndarray, skip: np.ndarray, repeats: np.ndarray
    ) -> np.ndarray:
        """Choose the indices for ``levels``, and replace ``base`` by the levels that they decode to."""
        indices = np.empty(base.shape, np.int32)
        scan(levels, indices, base, skip, repeats, self._tables, True)
        return indices

    def restore(self, indices: np.ndarray, base: np.ndarray, skip: np.ndarray, repeats: np.ndarray) -> None:
        """Replace ``base`` by the levels that ``indices`` decode to."""
        # Decoding reads no true levels, so any array of their type can stand in for them.
        scan(indices, indices, base, skip, repeats, self._tables, False)

    def to_bytes(self) -> bytes:
        """Serialise the predictor."""
        columns = self.parameters.T.copy()
        columns[:TAPS] = np.diff(columns[:TAPS], prepend=0)
        weights = self.weights.T[np.triu_indices(len(self.weights), 1)]
        return packing.join_with_optional(
            [packing.pack_integers(columns, weights), self.gaps.to_bytes()], self.step_table.to_bytes()
        )

    @classmethod
    def from_bytes(cls, data: bytes, n_planes: int) -> "Predictor":
        """Read what ``to_bytes`` wrote."""
        numbers, gaps, step_table = packing.split(data, 3, n_optional=1)
        n_weights = n_planes * (n_planes - 1) // 2
        columns, stored_weights = packing.unpack_integers(numbers, (N_PARAMETERS, n_planes), (n_weights,))
        columns[:TAPS] = np.cumsum(columns[:TAPS], axis=1)
        packing.within(columns[STEP], 1, MAX_STEP, "a quantiser step")
        packing.within(columns[SHIFT], 0, MAX_SHIFT, "an innovation shift")
        packing.within(columns[GAIN], 0, MAX_GAIN, "a prediction gain")
        packing.within(columns[TAPS:], -MAX_TAP, MAX_TAP, "a spatial tap")
        packing.within(stored_weights, -INT16_MAX, INT16_MAX, "a spectral weight")
        weights = np.zeros((n_planes, n_planes), np.int32)
        weights.T[np.triu_indices(n_planes, 1)] = stored_weights
        parameters = np.ascontiguousarray(columns.T, np.int32)
        predictor = cls(
            parameters, weights, Gaps.from_bytes(gaps, n_planes), StepTable.from_bytes(step_table, n_planes)
        )
        return predictor._checked()


@dataclass(frozen=True)
class Correction:
    """The correction stage, which brings every level to within half a step of the true one.

    Its methods take the same arrays as those of ``Predictor``.
    """

    N_QUANTISERS: ClassVar[int] = 1

    predictor: Predictor
    entropy: EntropyModel

    def to_parts(self) -> list[bytes]:
        """Serialise the predictor and the entropy model."""
        return [self.predictor.to_bytes(), self.entropy.to_bytes()]

    @classmethod
    def from_parts(cls, predictor: bytes, entropy: bytes, n_planes: int) -> "Correction":
        """Read what ``to_parts`` wrote."""
        return cls(
            Predictor.from_bytes(predictor, n_planes),
            EntropyModel.from_bytes(entropy, n_planes, cls.N_QUANTISERS),
        )

    def encode(
        self,
        levels: np.ndarray,
        base: np.ndarray,
        skip: np.ndarray,
        repeats: np.ndarray,
        stops: Sequence[int] = (),
    ) -> list[bytes]:
        """Code a tile's levels in runs that end at ``stops``, and replace ``base`` by those that ``decode`` gives."""
        return self.entropy.encode(self.predictor.quantise(levels, base, skip, repeats), skip, stops)

    def decode(self, runs: Sequence[bytes], base: np.ndarray, skip: np.ndarray, repeats: np.ndarray) -> None:
        """Replace ``base`` by the decoded levels of a tile's first planes, which these runs hold."""
        self.predictor.restore(self.entropy.decode(runs, skip), base, skip, repeats)
