"""The entropy model of a stage: fitted on a sample, stored once for a scene, and applied to each tile.

See "The plan" in docs/format.md for how it is stored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.entropy import bits, columns, rans
from stac_hsi_ae.codec.entropy.contexts import (
    BIAS,
    MIX,
    MIX_TOTAL,
    N_FEATURES,
    N_PARAMETERS,
    SCALE,
    SLOPE,
    contexts_of,
    new_activity,
)
from stac_hsi_ae.codec.entropy.tables import MAX_ROOT, N_CLASSES, N_CONTEXTS, Tables
from stac_hsi_ae.errors import DamagedError

# The largest scale, and also the largest slope. Its 30 whole octaves keep the kernels' shifts below 32 bits.
MAX_SCALE = 123
# In quarters of a context, so well beyond either end of the contexts.
MAX_BIAS = 1024

# More than the raw bits of any index: an escaped token has 8, and its class up to 27.
_MAX_RAW_BITS = 36
# With this many indices that are not zero in each column, a state for each adds under 0.3% to a stream.
NONZERO_PER_COLUMN_STATE = 2500


@dataclass(frozen=True)
class EntropyModel:
    """The probabilities of a stage's indices.

    Attributes
    ----------
    parameters : ndarray of int32 of shape (n_planes, N_PARAMETERS)
        How each plane's contexts are computed, in the columns that ``contexts`` names.
    roots : ndarray of int64 of shape (n_quantisers, N_CONTEXTS, N_CLASSES)
        Half the square root of how often each class of magnitudes occurs in each context. The transform stage
        has two quantisers, and the correction stage has one.
    """

    parameters: np.ndarray
    roots: np.ndarray

    @classmethod
    def unfitted(cls, n_planes: int, n_quantisers: int) -> "EntropyModel":
        """Make a placeholder for a stage that may never be used."""
        roots = np.zeros((n_quantisers, N_CONTEXTS, N_CLASSES), np.int64)
        return cls(np.zeros((n_planes, N_PARAMETERS), np.int32), roots)

    @cached_property
    def tables(self) -> Tables:
        """The frequencies of the tokens in each context."""
        return Tables(self.roots)

    def __reduce__(self) -> tuple:
        # The tables take megabytes, so each worker builds its own.
        return EntropyModel, (self.parameters, self.roots)

    def encode(self, indices: np.ndarray, skip: np.ndarray, stops: Sequence[int] = ()) -> list[bytes]:
        """Code a tile's int32 indices (plane, row, column), which must be zero wherever ``skip`` is set.

        The stream comes in runs: one for the planes before each of ``stops``, and one for the rest. The planes
        before a stop need none of the later runs.
        """
        n_nonzero, width = np.count_nonzero(indices), indices.shape[2]
        stream = b""
        if n_nonzero:
            contexts = contexts_of(self.parameters, indices, skip, len(self.roots))
            if len(self.roots) == 1 and n_nonzero >= NONZERO_PER_COLUMN_STATE * width:
                return self._encode_columns(contexts, indices, stops)
            stream = self.encode_in(contexts, indices)
        return [stream, *(b"" for _ in stops)]

    def encode_in(self, contexts: np.ndarray, indices: np.ndarray) -> bytes:
        """Code int32 indices with four states, each index with the table that the uint8 array ``contexts`` names."""
        # Room for the worst case, and some words to spare. A token takes at most 15 bits, or half a word.
        words = np.empty(indices.size // 2 + 2 * rans.STATE_WORDS, np.uint32)
        raw = _room_for_raw_bits(indices.size)
        first_word, first_bit = rans.encode(indices.ravel(), contexts.ravel(), self.tables.ranges, words, raw)
        (stored_raw,) = _cut_raw_bits(raw, [first_bit])
        return packing.join([bits.to_bytes(words[first_word:]), stored_raw])

    def _encode_columns(self, contexts: np.ndarray, indices: np.ndarray, stops: Sequence[int]) -> list[bytes]:
        """Code indices with a state for each column."""
        n_planes, _, width = indices.shape
        states = np.full(width, columns.LOWEST_STATE, np.uint32)
        words = np.empty(indices.size + 1, np.uint16)
        raw = _room_for_raw_bits(indices.size)
        starts = np.empty((n_planes, 2), np.int64)
        scratch = np.empty((columns.N_SCRATCH_ROWS, width), np.uint32)
        columns.encode(indices, contexts, self.tables.column_ranges, states, scratch, words, raw, starts)
        first_words, first_bits = starts[[0, *stops]].T
        word_runs = [run.astype("<u2").tobytes() for run in np.split(words, first_words)[1:]]
        first, *others = zip(word_runs, _cut_raw_bits(raw, first_bits.tolist()), strict=True)
        return [packing.join([*first, bits.to_bytes(states)]), *map(packing.join, others)]

    def decode(self, runs: Sequence[bytes], skip: np.ndarray) -> np.ndarray:
        """Decode int32 indices in the shape of ``skip`` (plane, row, column), from the runs of those planes."""
        if not runs[0]:
            return np.zeros(skip.shape, np.int32)
        _, height, width = skip.shape
        indices = np.empty(skip.shape, np.int32)
        planes = new_activity(height, width), skip, self.parameters, indices
        words, raw, states = packing.split(runs[0], 3, n_optional=1)
        if not states:
            rans.decode(*open_stream(runs[0], width), self.tables.ranges, self.tables.tokens, *planes)
            return indices
        if len(states) != bits.WORD_BYTES * width or len(self.roots) > 1:
            raise DamagedError("an entropy-coded stream has the wrong states")
        word_runs, raw_runs = zip((words, raw), *(packing.split(run, 2) for run in runs[1:]), strict=True)
        columns.decode(
            bits.to_words(states, padding=0),
            bits.to_words(b"".join(word_runs), padding=width, dtype=np.uint16),
            bits.to_words(b"".join(raw_runs)),
            self.tables.column_slots,
            np.empty((columns.N_SCRATCH_ROWS, width), np.uint32),
            np.empty((N_FEATURES, width), np.int16),
            *planes,
        )
        return indices

    def to_bytes(self) -> bytes:
        """Serialise the model."""
        table = self.parameters.T.copy()
        table[[SCALE, BIAS]] = np.diff(table[[SCALE, BIAS]], prepend=0)
        return packing.pack_integers(table, self.roots)

    @classmethod
    def from_bytes(cls, data: bytes, n_planes: int, n_quantisers: int) -> "EntropyModel":
        """Read what ``to_bytes`` wrote."""
        shapes = (N_PARAMETERS, n_planes), (n_quantisers, N_CONTEXTS, N_CLASSES)
        table, roots = packing.unpack_integers(data, *shapes)
        table[[SCALE, BIAS]] = np.cumsum(table[[SCALE, BIAS]], axis=1)
        packing.within(table[[SCALE, SLOPE]], 0, MAX_SCALE, "a context scale")
        packing.within(table[BIAS], -MAX_BIAS, MAX_BIAS, "a context offset")
        packing.within(table[MIX:], 0, MIX_TOTAL, "a context weight")
        packing.within(roots, 0, MAX_ROOT, "a token count")
        return cls(np.ascontiguousarray(table.T, np.int32), roots)


def _room_for_raw_bits(n_indices: int) -> np.ndarray:
    """Make the words into which a kernel writes raw bits backwards. Only the last, which is padding, is set."""
    raw = np.empty(n_indices * _MAX_RAW_BITS // bits.WORD_BITS + 4, np.uint32)
    raw[-1] = 0
    return raw


def _cut_raw_bits(raw: np.ndarray, first_bits: list[int]) -> list[bytes]:
    """Cut raw bits into runs that start at these positions. A byte that two runs share goes with the earlier."""
    first_word = first_bits[0] // bits.WORD_BITS
    data = bits.to_bytes(raw[first_word:-1])
    first, *others = (bit - first_word * bits.WORD_BITS for bit in first_bits)
    cuts = [first // 8, *(math.ceil(bit / 8) for bit in others), len(data)]
    return [data[start:stop] for start, stop in pairwise(cuts)]


def open_stream(data: bytes, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Split a stream of four states into its words and its raw bits, padded for rows of this width."""
    words, raw = packing.split(data, 2)
    if len(words) < rans.STATE_WORDS * bits.WORD_BYTES:
        raise DamagedError("an entropy-coded stream ends early")
    return bits.to_words(words, padding=width), bits.to_words(raw)
