"""Indices to tokens and raw bits, and back, for both kinds of stream. See "Tokens" in docs/format.md.

The casts to uint64 spare Numba's test for negative subscripts.
"""

import numpy as np
from numpy import int32, int64, uint64

from stac_hsi_ae.codec.entropy.bits import get_bits, prepend_bits
from stac_hsi_ae.codec.entropy.tables import (
    CLASS_BITS,
    CLASS_FLOOR,
    ESCAPE,
    N_DIRECT,
    N_DIRECT_TOKENS,
    N_TOKENS,
    RANGE_BITS,
    TOKEN_BITS,
)
from stac_hsi_ae.kernel import Int, WarmUp, inlined

# The indices of either kind of stream go straight to the predictor, whose kernel takes as long to compile.
AFTER_DECODING = WarmUp("stac_hsi_ae.codec.stages.warm_up", is_awaited=True)

# The exponent field of N_DIRECT, which is 2 ** 4, as a float64.
_DIRECT_EXPONENT = 1023 + 4
# Where fewer tokens than one in this many have raw bits, a branch around the others is seldom mispredicted.
_RARE_ONE_IN = 12


@inlined
def magnitude_class(magnitude: Int) -> Int:
    """Find the class of a magnitude."""
    if magnitude < N_DIRECT:
        return int64(magnitude)
    # A float64's exponent and the first two bits of its fraction count quarters of octaves.
    return (np.float64(magnitude).view(int64) >> 50) - 4 * _DIRECT_EXPONENT + N_DIRECT


@inlined
def range_of(ranges: np.ndarray, context: Int, token: Int) -> Int:
    """Look up a token's range, as ``Tables`` packs it."""
    return uint64(ranges[uint64(context) << uint64(TOKEN_BITS) | uint64(token)])


@inlined
def start_and_frequency(packed: Int) -> tuple[Int, Int]:
    """Split a range into its first slot and its number of slots."""
    return uint64(packed) >> uint64(RANGE_BITS), uint64(packed) & uint64((1 << RANGE_BITS) - 1)


@inlined
def direct_token(index: Int) -> Int:
    """Turn the indices 0, -1, 1, -2 and so on into the tokens 0, 1, 2, 3."""
    return int32(int32(index << 1) ^ int32(index >> 31))


@inlined
def direct_index(token: Int) -> Int:
    """Undo ``direct_token``."""
    return int64(-(token & 1) ^ (token >> 1))


@inlined
def range_with_raw_bits(
    index: Int, context: Int, ranges: np.ndarray, raw: np.ndarray, first_bit: Int
) -> tuple[Int, Int]:
    """Write any raw bits of an index before ``first_bit``, and return its range and where the bits now start."""
    token = int64(direct_token(index))
    if token >= N_DIRECT_TOKENS:
        magnitude = abs(int64(index))
        class_ = magnitude_class(magnitude)
        first_bit = prepend_bits(raw, first_bit, magnitude - CLASS_FLOOR[class_], CLASS_BITS[class_])
        token = 2 * class_ - (token & 1)
    packed = range_of(ranges, context, token)
    if not start_and_frequency(packed)[1]:
        first_bit = prepend_bits(raw, first_bit, token, TOKEN_BITS)
        packed = range_of(ranges, context, ESCAPE)
    return packed, first_bit


@inlined
def index_with_raw_bits(token: Int, raw: np.ndarray, bit: Int) -> tuple[Int, Int]:
    """Turn any token into its index, and return that with the next unread raw bit."""
    if token == ESCAPE:
        token = min(get_bits(raw, bit, TOKEN_BITS), N_TOKENS - 1)
        bit += TOKEN_BITS
    class_ = uint64((token + 1) >> 1)
    magnitude = CLASS_FLOOR[class_] + get_bits(raw, bit, CLASS_BITS[class_])
    # Two's complement negates the magnitude of an odd token without a branch.
    negative = token & 1
    return (magnitude ^ -negative) + negative, bit + CLASS_BITS[class_]


@inlined
def tokens_to_indices(row: np.ndarray, raw: np.ndarray, bit: Int) -> Int:
    """Replace a row's tokens by their indices, and return the next unread raw bit."""
    n_large = int32(0)
    for x in range(len(row)):
        n_large = int32(n_large + (row[x] >= N_DIRECT_TOKENS))
    if not n_large:  # A row without raw bits takes vector registers.
        for x in range(len(row)):
            row[x] = direct_index(row[x])
        return bit
    has_few = n_large * _RARE_ONE_IN < len(row)
    for x in range(len(row)):
        if has_few and row[x] < N_DIRECT_TOKENS:
            row[x] = direct_index(row[x])
        else:
            row[x], bit = index_with_raw_bits(int64(row[x]), raw, bit)
    return bit


@inlined
def first_raw_bit(raw: np.ndarray) -> Int:
    """Find where a stream's raw bits start, which is after the first one. That lies in the first byte."""
    bit = 1
    while bit < 8 and not get_bits(raw, bit - 1, 1):
        bit += 1
    return bit
