"""The code stage of a plan: a tile's codes to bytes and back."""

from dataclasses import dataclass, fields

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.entropy import trellis
from stac_hsi_ae.codec.entropy.model import EntropyModel, open_stream
from stac_hsi_ae.codec.entropy.tables import CLASS_BITS, N_CLASSES, TABLE_SIZE, TOKEN_BITS, TOTAL
from stac_hsi_ae.codec.stages.codes import scan
from stac_hsi_ae.codec.stages.codes.context import N_FEATURES, N_TAPS, N_TERMS, VALUE_LIMIT, Weights
from stac_hsi_ae.codec.verbatim import copy_repeats
from stac_hsi_ae.kernel import kernel

# A stored code counts this many parts of a half step, which keeps what smoothing gains.
CODE_PARTS = 16
N_SMOOTHING = 6
# What one stands for in each kind of stored weight.
TAP_UNIT = 2.0**-7
GAIN_UNIT = 2.0**-6
SPREAD_UNIT = 2.0**-3
# Sizes and ranges count eighths of an octave from 2 ** -3. The largest is beyond any value.
EIGHTHS_AT_ONE = 24
MAX_EIGHTHS = 8 * 22
# No weight is larger than this, so that every sum stays finite.
MAX_WEIGHT = 1 << 12
# The state of a tile holds all its codes as float64.
MAX_CODES = 256

# The squared error, in half steps, that the encoder accepts to save one bit. It is tuned.
_PRICE_OF_A_BIT = 0.2
_EMPTY = np.iinfo(np.int32).min  # the stored code of a pixel without a sample that is coded
_NO_RECORD = np.empty(0, np.int64)


@dataclass(frozen=True)
class CodeContext:
    """The stored integers of the learned context. ``context.Weights`` explains all but the last.

    Attributes
    ----------
    smoothing : ndarray of shape (n_components, N_SMOOTHING)
        The weights of ``smooth``.
    """

    sizes: np.ndarray
    ranges: np.ndarray
    taps: np.ndarray
    earlier: np.ndarray
    spreads: np.ndarray
    gains: np.ndarray
    smoothing: np.ndarray

    @cached_property
    def weights(self) -> Weights:
        """The integers as the kernels take them."""
        sizes, ranges = (
            np.ldexp(8.0 + (eighths & 7), (eighths >> 3) - 6) for eighths in (self.sizes, self.ranges)
        )
        return Weights(
            sizes,
            ranges,
            np.ascontiguousarray(self.taps * TAP_UNIT),
            np.ascontiguousarray(self.earlier * GAIN_UNIT),
            self.spreads * SPREAD_UNIT,
            np.ascontiguousarray(self.gains * GAIN_UNIT),
        )

    def to_bytes(self) -> bytes:
        """Serialise the context. Like numbers are neighbours, since they compress together."""
        earlier = self.earlier[np.tril_indices(len(self.sizes), -1)]
        sizes, ranges = np.diff([self.sizes, self.ranges], prepend=0)
        arrays = sizes, ranges, self.taps.T, earlier, self.spreads, self.gains, self.smoothing.T
        return packing.pack_integers(*arrays)

    @classmethod
    def from_bytes(cls, data: bytes, n_codes: int) -> "CodeContext":
        """Read what ``to_bytes`` wrote."""
        below = np.tril_indices(n_codes, -1)
        eighths, taps, stored_earlier, spreads, gains, smoothing = packing.unpack_integers(
            data,
            (2, n_codes),
            (N_TAPS, n_codes),
            (len(below[0]),),
            (n_codes,),
            (N_TERMS + 1, N_FEATURES),
            (N_SMOOTHING, n_codes),
        )
        earlier = np.zeros((n_codes, n_codes), np.int64)
        earlier[below] = stored_earlier
        sizes, ranges = packing.within(np.cumsum(eighths, axis=1), 0, MAX_EIGHTHS, "a code's size")
        context = cls(sizes, ranges, taps.T, earlier, spreads, gains, smoothing.T)
        for field in fields(context):
            packing.within(getattr(context, field.name), -MAX_WEIGHT, MAX_WEIGHT, "a weight of the context")
        return context


@dataclass(frozen=True)
class CodeStage:
    """The code stage of a scene. The plan's grid says what a stored code counts.

    Throughout, ``skip`` flags the pixels that are empty or repeats, and it and ``repeats`` are (row, column).

    Attributes
    ----------
    context : CodeContext
    entropy : EntropyModel
        One for no planes and two quantisers, of which only the tables serve.
    """

    context: CodeContext
    entropy: EntropyModel

    def quantise(
        self, targets: np.ndarray, skip: np.ndarray, repeats: np.ndarray, recorded: np.ndarray = _NO_RECORD
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Do as ``scan.quantise`` does, for ``targets`` (code, row, column) in half steps."""
        targets = np.ascontiguousarray(np.clip(np.nan_to_num(targets), -VALUE_LIMIT, VALUE_LIMIT), np.float64)
        return scan.quantise(
            self.context.weights, _PRICE_OF_A_BIT * self.bits, targets, skip, repeats, recorded
        )

    def encode(self, targets: np.ndarray, skip: np.ndarray, repeats: np.ndarray) -> tuple[bytes, np.ndarray]:
        """Code a tile's codes, given in half steps, and return the bytes and the int32 codes that they decode to."""
        values, indices, tables, _ = self.quantise(targets, skip, repeats)
        data = b"" if skip.all() else self.entropy.encode_in(tables, indices)
        return data, self.stored_codes(values, indices, skip, repeats)

    def decode(self, data: bytes, skip: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        """Decode a tile's int32 codes (code, row, column)."""
        if skip.all():
            return np.full((len(self.context.sizes), *skip.shape), _EMPTY, np.int32)
        words, raw = open_stream(data, skip.shape[1])
        tables = self.entropy.tables
        values, indices = scan.decode(
            self.context.weights, words, raw, tables.ranges, tables.tokens, skip, repeats
        )
        return self.stored_codes(values, indices, skip, repeats)

    def stored_codes(
        self, values: np.ndarray, indices: np.ndarray, skip: np.ndarray, repeats: np.ndarray
    ) -> np.ndarray:
        """Smooth and round decoded values. An empty pixel gets the lowest int32, and a repeat its source's codes."""
        smoothed = smooth(values, indices, np.ascontiguousarray(self.context.smoothing * TAP_UNIT))
        codes = np.rint(np.clip(smoothed, -VALUE_LIMIT, VALUE_LIMIT) * CODE_PARTS).astype(np.int32)
        codes[:, skip] = _EMPTY
        copy_repeats(codes, repeats)
        return codes

    @cached_property
    def bits(self) -> np.ndarray:
        """The bits that an index takes, by its table and its class."""
        frequencies = self.entropy.tables.ranges.reshape(-1, TABLE_SIZE)[:, : 2 * N_CLASSES : 2] & 0xFFFF
        # A token without a frequency follows an escape, whose own frequency is 1.
        return np.log2(TOTAL / np.maximum(frequencies, 1.0)) + TOKEN_BITS * (frequencies == 0) + CLASS_BITS

    def to_bytes(self) -> bytes:
        """Serialise the stage."""
        return packing.join([self.context.to_bytes(), self.entropy.to_bytes()])

    @classmethod
    def from_bytes(cls, data: bytes, n_codes: int) -> "CodeStage":
        """Read what ``to_bytes`` wrote."""
        packing.within(np.array(n_codes), 1, MAX_CODES, "the number of codes")
        context, entropy = packing.split(data, 2)
        return cls(
            CodeContext.from_bytes(context, n_codes),
            EntropyModel.from_bytes(entropy, 0, trellis.N_QUANTISERS),
        )


@kernel
def smooth(values: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Filter decoded values (code, row, column), which takes away some of the quantiser's error.

    Each value gains six terms under its code's ``weights``: itself, its second differences across, down and along
    the two diagonals, and the sign of its index. Beyond the tile, the values at its edge go on.
    """
    n_codes, height, width = values.shape
    out, padded = np.empty_like(values), np.empty((height, width + 2))
    for code in range(n_codes):
        own, across, down, falling, rising, sign = weights[code]
        for y in range(height):
            for x in range(width + 2):
                padded[y, x] = values[code, y, min(max(x - 1, 0), width - 1)]
        for y in range(height):
            up, here, below = padded[max(y - 1, 0)], padded[y], padded[min(y + 1, height - 1)]
            index, row = indices[code, y], out[code, y]
            for x in range(width):
                value = here[x + 1]
                twice = 2 * value
                total = value + own * value + across * (here[x] + here[x + 2] - twice)
                total += down * (up[x + 1] + below[x + 1] - twice)
                total += falling * (up[x] + below[x + 2] - twice)
                total += rising * (up[x + 2] + below[x] - twice)
                row[x] = total + sign * min(max(index[x], -1), 1)
    return out
