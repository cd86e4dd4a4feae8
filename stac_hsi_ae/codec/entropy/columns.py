"""rANS with one state for each column of a tile. See "Streams" in docs/format.md.

No index waits for another of its row, so the arithmetic runs in vector registers and the lookups overlap. The
states cost three bytes a column, so only long streams are of this kind. The others are those of ``rans``.
"""

import numpy as np
from numpy import float32, int32, int64, uint32, uint64

from stac_hsi_ae.codec.entropy.bits import WORD_BITS, prepend_bits
from stac_hsi_ae.codec.entropy.contexts import (
    SCALE,
    note_plane,
    note_row,
    row_contexts,
    row_features,
)
from stac_hsi_ae.codec.entropy.tables import COLUMN_PRECISION, N_DIRECT_TOKENS, RANGE_BITS, TOKEN_BITS
from stac_hsi_ae.codec.entropy.tokens import (
    AFTER_DECODING,
    direct_token,
    first_raw_bit,
    range_of,
    range_with_raw_bits,
    tokens_to_indices,
)
from stac_hsi_ae.kernel import Int, inlined, kernel

# A state stays from LOWEST_STATE up to 2 ** 32, by giving or taking one word of this many bits at a time.
_WORD_BITS = 16
LOWEST_STATE = 1 << _WORD_BITS
_SLOT_MASK = (1 << COLUMN_PRECISION) - 1
_FREQUENCY_MASK = (1 << RANGE_BITS) - 1
# The rows of the scratch array that both kernels take, each as long as a row of the tile.
N_SCRATCH_ROWS = 2


@kernel(allocates=False)
def encode(
    indices: np.ndarray,
    contexts: np.ndarray,
    ranges: np.ndarray,
    states: np.ndarray,
    scratch: np.ndarray,
    words: np.ndarray,
    raw: np.ndarray,
    starts: np.ndarray,
) -> None:
    """Code indices from the last to the first, since rANS decodes in the opposite order.

    Parameters
    ----------
    indices : ndarray of int32 of shape (n_planes, n_rows, n_columns)
    contexts : ndarray of uint8 in the same shape
    ranges : ndarray of uint32
        As in ``Tables.column_ranges``.
    states : ndarray of uint32 of shape (n_columns,)
        All LOWEST_STATE. They become the states with which decoding starts.
    scratch : ndarray of uint32 of shape (N_SCRATCH_ROWS, n_columns)
    words : ndarray of uint16
        Receives the words, from its end backwards.
    raw : ndarray of uint32
        Receives the raw bits, backwards from its last word, which is padding.
    starts : ndarray of int64 of shape (n_planes, 2)
        Receives the first word and the first raw bit of each plane.
    """
    n_planes, height, _ = indices.shape
    packed, is_full = scratch[0], scratch[1]
    first_word, first_bit = len(words), WORD_BITS * (len(raw) - 1)
    for plane in range(n_planes - 1, -1, -1):
        for y in range(height - 1, -1, -1):
            first_bit = _find_ranges(indices[plane, y], contexts[plane, y], ranges, packed, raw, first_bit)
            first_word = _put_row(packed, states, is_full, words, first_word)
        starts[plane, 0], starts[plane, 1] = first_word, first_bit
    starts[0, 1] = prepend_bits(raw, first_bit, 1, 1)  # A one marks where the raw bits start.


@inlined
def _find_ranges(
    row: np.ndarray,
    contexts: np.ndarray,
    ranges: np.ndarray,
    out: np.ndarray,
    raw: np.ndarray,
    first_bit: Int,
) -> Int:
    """Fill ``out`` with the ranges of a row's indices, write their raw bits, and return where those start."""
    width = len(row)
    largest = uint32(0)
    for x in range(width):
        out[x] = direct_token(row[x])
        largest = max(largest, out[x])
    if largest < N_DIRECT_TOKENS:
        for x in range(width):
            out[x] = range_of(ranges, contexts[x], out[x])
        rarest = uint32(_FREQUENCY_MASK)
        for x in range(width):
            rarest = min(rarest, uint32(out[x] & _FREQUENCY_MASK))
        if rarest:  # No token needs an escape, so the row has no raw bits.
            return first_bit
    for back in range(width):
        column = uint64(width - 1 - back)
        out[column], first_bit = range_with_raw_bits(row[column], contexts[column], ranges, raw, first_bit)
    return first_bit


@inlined
def _put_row(
    packed: np.ndarray, states: np.ndarray, is_full: np.ndarray, words: np.ndarray, first_word: Int
) -> Int:
    """Put a row's ranges into the states, and return where the words now start."""
    width = len(states)
    # A state that its token would push past 2 ** 32 first gives up its low word.
    for x in range(width):
        is_full[x] = uint32(states[x] >> (32 - COLUMN_PRECISION)) >= uint32(packed[x] & _FREQUENCY_MASK)
    for back in range(width):
        column = uint64(width - 1 - back)
        # To avoid a branch, the word is always written, and kept only if the state is full.
        words[uint64(first_word - 1)] = states[column]
        first_word -= int64(is_full[column])
    for x in range(width):
        start, frequency = int32(packed[x] >> RANGE_BITS), int32(packed[x] & _FREQUENCY_MASK)
        state = uint32(states[x] >> _WORD_BITS) if is_full[x] else states[x]
        states[x] = state + start + _quotient(state, frequency) * ((1 << COLUMN_PRECISION) - frequency)
    return first_word


@inlined
def _quotient(state: Int, frequency: Int) -> Int:
    """Compute ``state // frequency``, which must be below 2 ** 20, in vector registers.

    Those divide only floats, and convert only signed integers. The float32 estimate is off by one at most.
    """
    half = float32(int32(state >> 1))
    estimate = int32((half + half) / float32(frequency))
    remainder = int32(state - estimate * frequency)
    return int32(estimate + int32(remainder >= frequency) - int32(remainder < 0))


@kernel(allocates=False, warm_up=AFTER_DECODING)
def decode(
    states: np.ndarray,
    words: np.ndarray,
    raw: np.ndarray,
    slots: np.ndarray,
    scratch: np.ndarray,
    features: np.ndarray,
    activity: np.ndarray,
    skip: np.ndarray,
    parameters: np.ndarray,
    out: np.ndarray,
) -> None:
    """Decode indices row by row, computing each row's contexts from those before it.

    Parameters
    ----------
    states : ndarray of uint32 of shape (n_columns,)
        The stream's states, which are used up.
    words : ndarray of uint16
        The words, and then n_columns words of padding, so that a damaged stream reads nothing beyond them.
    raw : ndarray of uint32
        The raw bits, and then two words of padding.
    slots : ndarray of uint32
        As in ``Tables.column_slots``.
    scratch : ndarray of uint32 of shape (N_SCRATCH_ROWS, n_columns)
    features : ndarray of int16 of shape (N_FEATURES, n_columns)
        Scratch, too.
    activity : ndarray of int16
        From ``new_activity``.
    skip : ndarray of bool of shape (n_planes, n_rows, n_columns)
    parameters : ndarray of int32 of shape (n_planes, N_PARAMETERS)
    out : ndarray of int32 of shape (n_planes, n_rows, n_columns)
        Receives the indices.
    """
    n_planes, height, width = out.shape
    contexts, spare = scratch[0], scratch[1]
    word, bit = 0, first_raw_bit(raw)
    for plane in range(n_planes):
        for y in range(height):
            row = out[plane, y]
            row_features(activity, y, features)
            row_contexts(features, parameters[plane], skip[plane, y], contexts)
            word = _take_row(states, contexts, slots, words, min(word, len(words) - width), spare, row)
            bit = tokens_to_indices(row, raw, bit)
            note_row(activity, y, row, skip[plane, y], parameters[plane, SCALE])
        note_plane(activity, plane)


@inlined
def _take_row(
    states: np.ndarray,
    contexts: np.ndarray,
    slots: np.ndarray,
    words: np.ndarray,
    word: Int,
    spare: np.ndarray,
    tokens: np.ndarray,
) -> Int:
    """Take a row's tokens out of the states, and return the next unread word.

    Each lookup has a loop of its own, so that the other loops run in vector registers.
    """
    width = len(states)
    for x in range(width):
        spare[x] = contexts[x] << COLUMN_PRECISION | states[x] & _SLOT_MASK
    for x in range(width):
        spare[x] = slots[spare[x]]
    for x in range(width):
        frequency, place = spare[x] >> (TOKEN_BITS + COLUMN_PRECISION), spare[x] >> TOKEN_BITS & _SLOT_MASK
        states[x] = frequency * (states[x] >> COLUMN_PRECISION) + place
        tokens[x] = spare[x] & ((1 << TOKEN_BITS) - 1)
    # Each state that has become too low takes in the next word.
    for x in range(width):
        spare[x] = words[uint64(word)]
        word += states[x] < LOWEST_STATE
    for x in range(width):
        states[x] = uint32(states[x] << _WORD_BITS | spare[x]) if states[x] < LOWEST_STATE else states[x]
    return word
