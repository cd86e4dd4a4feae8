"""Interleaved rANS, the range variant of asymmetric numeral systems. See "Streams" in docs/format.md.

Four states, a to d, take the indices in turn, so that the processor can work on four at once. The casts to uint64
spare Numba's test for negative subscripts, and keep it from turning a mix of signed and unsigned into a float.
"""

import numpy as np
from numpy import int64, uint32, uint64

from stac_hsi_ae.codec.entropy.bits import WORD_BITS, prepend_bits
from stac_hsi_ae.codec.entropy.contexts import (
    N_FEATURES,
    SCALE,
    note_plane,
    note_row,
    row_contexts,
    row_features,
)
from stac_hsi_ae.codec.entropy.tables import (
    N_DIRECT_TOKENS,
    PRECISION,
    TABLE_SIZE,
    TABLES_PER_QUANTISER,
    TOTAL,
)
from stac_hsi_ae.codec.entropy.tokens import (
    AFTER_DECODING,
    direct_index,
    first_raw_bit,
    index_with_raw_bits,
    range_of,
    range_with_raw_bits,
    start_and_frequency,
    tokens_to_indices,
)
from stac_hsi_ae.codec.entropy.trellis import NEXT_STATE
from stac_hsi_ae.kernel import Int, inlined, kernel

# A stream starts with its four states, of two words each.
STATE_WORDS = 8
# A state stays from this up to 2 ** 63, by giving or taking one word at a time.
_LOWEST_STATE = 1 << 31


@kernel
def encode(
    indices: np.ndarray, contexts: np.ndarray, ranges: np.ndarray, words: np.ndarray, raw: np.ndarray
) -> tuple[Int, Int]:
    """Code indices from the last to the first, since rANS decodes in the opposite order.

    Parameters
    ----------
    indices : ndarray of int32 of shape (n_indices,)
    contexts : ndarray of uint8 of shape (n_indices,)
    ranges : ndarray of uint32
        As in ``Tables``.
    words : ndarray of uint32
        Receives the rANS words, from its end backwards.
    raw : ndarray of uint32
        Receives the raw bits, backwards from its last word, which is padding.

    Returns
    -------
    first_word, first_bit : int
        Where the used parts of ``words`` and of ``raw`` start.
    """
    a = b = c = d = uint64(_LOWEST_STATE)
    first_word, first_bit = uint64(len(words)), WORD_BITS * (len(raw) - 1)
    for back in range(len(indices)):
        i = uint64(len(indices) - 1 - back)
        packed, first_bit = range_with_raw_bits(indices[i], contexts[i], ranges, raw, first_bit)
        start, frequency = start_and_frequency(packed)
        # A state that the token would push past 2 ** 63 first gives up its low word. To avoid a branch, the
        # word is always written, and kept only then.
        is_full = uint64(d >> uint64(63 - PRECISION) >= frequency)
        words[first_word - uint64(1)] = uint32(d)
        first_word -= is_full
        state = d >> (is_full * uint64(WORD_BITS))
        # This equals state // frequency * TOTAL + state % frequency + start.
        state = state + start + state // frequency * (uint64(TOTAL) - frequency)
        a, b, c, d = state, a, b, c
    for state in (d, c, b, a):
        first_word -= uint64(2)
        words[first_word] = uint32(state)
        words[first_word + uint64(1)] = uint32(state >> uint64(WORD_BITS))
    # A one in front of the raw bits marks where they start.
    return int64(first_word), prepend_bits(raw, first_bit, 1, 1)


@kernel(warm_up=AFTER_DECODING)
def decode(
    words: np.ndarray,
    raw: np.ndarray,
    ranges: np.ndarray,
    tokens: np.ndarray,
    activity: np.ndarray,
    skip: np.ndarray,
    parameters: np.ndarray,
    out: np.ndarray,
) -> None:
    """Decode indices row by row, computing each row's contexts from those before it.

    Parameters
    ----------
    words : ndarray of uint32
        The rANS words, and then n_columns words of padding, so that a damaged stream reads nothing beyond them.
    raw : ndarray of uint32
        The raw bits, and then two words of padding.
    ranges, tokens : ndarray
        As in ``Tables``.
    activity : ndarray of int16
        From ``new_activity``.
    skip : ndarray of bool of shape (n_planes, n_rows, n_columns)
    parameters : ndarray of int32 of shape (n_planes, N_PARAMETERS)
    out : ndarray of int32 of shape (n_planes, n_rows, n_columns)
        Receives the indices.
    """
    n_planes, height, width = out.shape
    features = np.empty((N_FEATURES, width), np.int16)
    contexts = np.empty(width, np.uint8)
    has_trellis = len(ranges) > TABLE_SIZE * TABLES_PER_QUANTISER
    cursor = new_cursor(words, raw)
    for plane in range(n_planes):
        for y in range(height):
            row_features(activity, y, features)
            row_contexts(features, parameters[plane], skip[plane, y], contexts)
            if has_trellis:
                decode_trellis_row(cursor, words, raw, ranges, tokens, contexts, out[plane, y])
            else:
                _decode_row(cursor, words, raw, ranges, tokens, contexts, out[plane, y])
            note_row(activity, y, out[plane, y], skip[plane, y], parameters[plane, SCALE])
        note_plane(activity, plane)


@kernel
def new_cursor(words: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """Start to decode a stream. The cursor holds the four states, the next unread word and the next raw bit."""
    cursor = np.empty(6, np.uint64)
    for state in range(4):
        cursor[state] = _state_at(words, 2 * state)
    cursor[4], cursor[5] = STATE_WORDS, first_raw_bit(raw)
    return cursor


@inlined
def decode_trellis_row(
    cursor: np.ndarray,
    words: np.ndarray,
    raw: np.ndarray,
    ranges: np.ndarray,
    tokens: np.ndarray,
    contexts: np.ndarray,
    row: np.ndarray,
) -> None:
    """Decode a row of indices under two quantisers. Each index chooses the tables of the next."""
    a, b, c, d, word, bit = _read_cursor(cursor, len(words) - len(row))
    trellis_state = uint64(0)
    for x in range(len(row)):
        # The token is looked up under both quantisers, so that these slow reads need not wait for the last index.
        even = _token_at(a, contexts[x], tokens)
        odd = _token_at(a, contexts[x] + uint64(TABLES_PER_QUANTISER), tokens)
        is_odd = trellis_state & uint64(1)
        token = even + int64(is_odd) * (odd - even)
        context = contexts[x] + is_odd * uint64(TABLES_PER_QUANTISER)
        state, word = _take_token(a, context, token, ranges, words, word)
        a, b, c, d = b, c, d, state
        if token < N_DIRECT_TOKENS:
            index = direct_index(token)
        else:
            index, bit = index_with_raw_bits(token, raw, bit)
        row[x] = index
        trellis_state = uint64(NEXT_STATE[trellis_state, uint64(index & 1)])
    cursor[0], cursor[1], cursor[2], cursor[3], cursor[4], cursor[5] = a, b, c, d, word, bit


@inlined
def _decode_row(
    cursor: np.ndarray,
    words: np.ndarray,
    raw: np.ndarray,
    ranges: np.ndarray,
    tokens: np.ndarray,
    contexts: np.ndarray,
    row: np.ndarray,
) -> None:
    """Decode a row of indices under one quantiser."""
    a, b, c, d, word, bit = _read_cursor(cursor, len(words) - len(row))
    for x in range(len(row)):
        token = _token_at(a, contexts[x], tokens)
        state, word = _take_token(a, contexts[x], token, ranges, words, word)
        row[x] = token
        a, b, c, d = b, c, d, state
    bit = tokens_to_indices(row, raw, bit)
    cursor[0], cursor[1], cursor[2], cursor[3], cursor[4], cursor[5] = a, b, c, d, word, bit


@inlined
def _read_cursor(cursor: np.ndarray, last_word: Int) -> tuple[Int, Int, Int, Int, Int, Int]:
    """Unpack a cursor. That of a damaged stream is held at ``last_word``, so that a row reads only padding."""
    return cursor[0], cursor[1], cursor[2], cursor[3], min(cursor[4], uint64(last_word)), int64(cursor[5])


@inlined
def _state_at(words: np.ndarray, word: Int) -> Int:
    return uint64(words[word]) | uint64(words[word + 1]) << uint64(WORD_BITS)


@inlined
def _token_at(state: Int, context: Int, tokens: np.ndarray) -> Int:
    """Look up the token that owns a state's slot."""
    return int64(tokens[uint64(context) << uint64(PRECISION) | state & uint64(TOTAL - 1)])


@inlined
def _take_token(
    state: Int, context: Int, token: Int, ranges: np.ndarray, words: np.ndarray, word: Int
) -> tuple[Int, Int]:
    """Take its token out of a state, and return the new state and the next unread word."""
    slot = state & uint64(TOTAL - 1)
    start, frequency = start_and_frequency(range_of(ranges, context, token))
    state = frequency * (state >> uint64(PRECISION)) + slot - start
    # A state that has become too low takes in a word. A branch here would be mispredicted once for every word.
    is_low = (state - uint64(_LOWEST_STATE)) >> uint64(63)
    refill = words[word] & (uint64(0) - is_low)
    return state << (is_low * uint64(WORD_BITS)) | refill, word + is_low
