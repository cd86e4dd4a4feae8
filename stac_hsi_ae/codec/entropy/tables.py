"""Tokens for signed integers, and the frequency of each token in each context. See "Tokens" in docs/format.md."""

import numpy as np

from stac_hsi_ae.codec.caching import cached_property

# The frequencies of a context sum to TOTAL.
PRECISION = 15
TOTAL = 1 << PRECISION
# Streams with a state for each column have coarser ones, so that one word holds all that a slot stands for.
COLUMN_PRECISION = 12
# A range is a token's first slot, and then its frequency in this many low bits.
RANGE_BITS = 16

# Magnitudes below N_DIRECT are each a class. Larger ones share four classes an octave, and have raw bits.
N_DIRECT = 16
MAGNITUDE_LIMIT = 1 << 30
_N_OCTAVES = 26  # from N_DIRECT to MAGNITUDE_LIMIT
N_CLASSES = N_DIRECT + 4 * _N_OCTAVES
_octave, _quarter = np.divmod(np.arange(N_CLASSES - N_DIRECT), 4)
# For each class, the number of its raw bits and its smallest magnitude.
CLASS_BITS = np.concatenate([np.zeros(N_DIRECT, np.int64), _octave + 2])
CLASS_FLOOR = np.concatenate([np.arange(N_DIRECT), (4 + _quarter) << (_octave + 2)])

# Token 2c is class c, positive, and token 2c - 1 is class c, negative.
N_TOKENS = 2 * N_CLASSES - 1
N_DIRECT_TOKENS = 2 * N_DIRECT - 1
# Every token fits a byte, and a context's table has a place for each byte.
TOKEN_BITS = 8
TABLE_SIZE = 1 << TOKEN_BITS
# Stands for any token that is too rare to have a frequency. That token follows in the raw bits.
ESCAPE = TABLE_SIZE - 1

# Context c expects a mean magnitude near 2 ** ((c - UNIT_CONTEXT) / 3).
N_CONTEXTS = 96
UNIT_CONTEXT = 33
# The context of a skipped sample, in which zero is certain and so costs nothing.
SKIPPED = N_CONTEXTS
TABLES_PER_QUANTISER = N_CONTEXTS + 1

# The largest stored root of a count. With it, the sums in ``_frequencies`` still fit 64 bits.
MAX_ROOT = 2047


class Tables:
    """What the rANS kernels look up, as flat arrays. The contexts of a second quantiser follow those of the first.

    The tables by slot take megabytes and only decoding needs them, so each table is built on first use.

    Parameters
    ----------
    roots : ndarray of shape (n_quantisers, N_CONTEXTS, N_CLASSES)
        The stored roots of an entropy model.
    """

    def __init__(self, roots: np.ndarray) -> None:
        self._frequencies = np.vstack([_frequencies(of_quantiser) for of_quantiser in roots])

    @cached_property
    def ranges(self) -> np.ndarray:
        """The uint32 range of each (context, token)."""
        return _ranges(self._frequencies)

    @cached_property
    def tokens(self) -> np.ndarray:
        """The uint8 token that owns each (context, slot)."""
        every_token = np.tile(np.arange(TABLE_SIZE, dtype=np.uint8), len(self._frequencies))
        return np.repeat(every_token, self._frequencies.ravel())

    @cached_property
    def column_ranges(self) -> np.ndarray:
        """The ranges for streams with a state for each column."""
        return _ranges(self._column_frequencies)

    @cached_property
    def column_slots(self) -> np.ndarray:
        """For those streams, a uint32 for each (context, slot).

        From its high bits down, it holds the frequency of the slot's token, the slot's place among those of
        that token, and the token.
        """
        frequencies = self._column_frequencies
        starts = np.cumsum(frequencies, axis=1) - frequencies
        at_slot_0 = (((frequencies << COLUMN_PRECISION) - starts) << TOKEN_BITS) + np.arange(TABLE_SIZE)
        slots = np.repeat(at_slot_0.astype(np.uint32), frequencies.ravel()).reshape(len(frequencies), -1)
        slots += np.arange(1 << COLUMN_PRECISION, dtype=np.uint32) << TOKEN_BITS
        return slots.ravel()

    @cached_property
    def _column_frequencies(self) -> np.ndarray:
        """Scale the tokens' ends down to all slots but the last, which the escape keeps."""
        last_slot = (1 << COLUMN_PRECISION) - 1
        ends = (np.cumsum(self._frequencies, axis=1) * last_slot + TOTAL // 2) >> PRECISION
        ends[:, ESCAPE] = last_slot + 1
        return np.diff(ends, axis=1, prepend=0)


def _ranges(frequencies: np.ndarray) -> np.ndarray:
    starts = np.cumsum(frequencies, axis=1) - frequencies
    return (starts << RANGE_BITS | frequencies).astype(np.uint32).ravel()


def _prior() -> np.ndarray:
    """Make heavy-tailed counts (context, class), which stand in where the encoder's sample had few.

    They count 2 ** -16 of a sample, and sum to about eight samples in each context.
    """
    # Each context's scale is about 2 ** (1 / 3) times the one before. Scales and edges count 2 ** -12.
    octave, third = np.divmod(np.arange(N_CONTEXTS), 3)
    scale = (np.array([5, 6, 8])[third] << octave)[:, None]
    edges = np.append(CLASS_FLOOR, MAGNITUDE_LIMIT) << 12
    # The share of magnitudes from v up is (scale / (scale + v)) ** 4. The ratio has 15 bits, so that its fourth
    # power has 60, of which 19 are kept.
    ratio = (scale << 15) // (scale + edges)
    return -np.diff(ratio**4 >> 41, axis=1)


def _frequencies(roots: np.ndarray) -> np.ndarray:
    """Turn one quantiser's roots (context, class) into frequencies (context, token), with a row for SKIPPED."""
    # A count is four times its root squared, here in the prior's unit.
    weights = (roots**2 << 18) + _prior()
    # Every other class has two tokens that each get its weight, and class 0 has one.
    weights[:, 0] *= 2
    weights = np.repeat(weights, 2, axis=1)[:, 1:]
    doubled = (weights << (PRECISION + 1)) // weights.sum(axis=1, keepdims=True)
    table = np.zeros((TABLES_PER_QUANTISER, TABLE_SIZE), np.int64)
    table[:N_CONTEXTS, :N_TOKENS] = (doubled + 1) >> 1
    table[:N_CONTEXTS, ESCAPE] = 1
    # The commonest token takes up what rounding left over. For SKIPPED, that gives token 0 everything.
    table[np.arange(TABLES_PER_QUANTISER), table.argmax(axis=1)] += TOTAL - table.sum(axis=1)
    return table
