"""The entropy model of a stage: fitted on a sample, stored once for a scene, and applied to each tile.

See "The plan" in docs/format.md for how it is stored.
"""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.entropy import bits, rans
from stac_hsi_ae.codec.entropy.contexts import (
    BIAS,
    MIX,
    MIX_TOTAL,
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
        return Tables.of(self.roots)

    def __reduce__(self) -> tuple:
        # The tables take megabytes, so each worker builds its own.
        return EntropyModel, (self.parameters, self.roots)

    def encode(self, indices: np.ndarray, skip: np.ndarray) -> bytes:
        """Code a tile's int32 indices (plane, row, column), which must be zero wherever ``skip`` is set."""
        if not indices.any():
            return b""
        return self.encode_in(contexts_of(self.parameters, indices, skip, len(self.roots)), indices)

    def encode_in(self, contexts: np.ndarray, indices: np.ndarray) -> bytes:
        """Code int32 indices, each with the table that the uint8 array ``contexts`` names."""
        # Room for the worst case, and some words to spare. A token takes at most 15 bits, or half a word.
        words = np.empty(indices.size // 2 + 2 * rans.STATE_WORDS, np.uint32)
        raw = np.zeros(indices.size * _MAX_RAW_BITS // bits.WORD_BITS + 4, np.uint32)
        first_word, first_bit = rans.encode(indices.ravel(), contexts.ravel(), self.tables.ranges, words, raw)
        first_raw_word, first_raw_byte = divmod(first_bit // 8, bits.WORD_BYTES)
        stored_raw = bits.to_bytes(raw[first_raw_word:-1])[first_raw_byte:]
        return packing.join([bits.to_bytes(words[first_word:]), stored_raw])

    def decode(self, data: bytes, skip: np.ndarray) -> np.ndarray:
        """Decode a tile's int32 indices, which have the shape of ``skip`` (plane, row, column)."""
        if not data:
            return np.zeros(skip.shape, np.int32)
        _, height, width = skip.shape
        indices = np.empty(skip.shape, np.int32)
        rans.decode(
            *open_stream(data, width),
            self.tables.ranges,
            self.tables.tokens,
            new_activity(height, width),
            skip,
            self.parameters,
            indices,
        )
        return indices

    def to_bytes(self) -> bytes:
        """Serialise the model."""
        columns = self.parameters.T.copy()
        columns[[SCALE, BIAS]] = np.diff(columns[[SCALE, BIAS]], prepend=0)
        return packing.pack_integers(columns, self.roots)

    @classmethod
    def from_bytes(cls, data: bytes, n_planes: int, n_quantisers: int) -> "EntropyModel":
        """Read what ``to_bytes`` wrote."""
        shapes = (N_PARAMETERS, n_planes), (n_quantisers, N_CONTEXTS, N_CLASSES)
        columns, roots = packing.unpack_integers(data, *shapes)
        columns[[SCALE, BIAS]] = np.cumsum(columns[[SCALE, BIAS]], axis=1)
        packing.within(columns[[SCALE, SLOPE]], 0, MAX_SCALE, "a context scale")
        packing.within(columns[BIAS], -MAX_BIAS, MAX_BIAS, "a context offset")
        packing.within(columns[MIX:], 0, MIX_TOTAL, "a context weight")
        packing.within(roots, 0, MAX_ROOT, "a token count")
        return cls(np.ascontiguousarray(columns.T, np.int32), roots)


def open_stream(data: bytes, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Split a stream into its words and its raw bits, padded as the kernels need for rows of this width."""
    words, raw = packing.split(data, 2)
    if len(words) < rans.STATE_WORDS * bits.WORD_BYTES:
        raise DamagedError("an entropy-coded stream ends early")
    return bits.to_words(words, padding=width), bits.to_words(raw)
