"""Raw fields of bits, in an array of 32-bit words. See *bits* under "Conventions" in docs/format.md.

A position counts bits: ``position >> 5`` is its word, and ``position & 31`` its place in that word.
"""

import math

import numpy as np
from numpy import int64, uint32

from stac_hsi_ae.kernel import Int, inlined, kernel

WORD_BITS = 32
WORD_BYTES = 4
# The most bits that are moved at once, so that they fit an int64 at any place in a word.
_MAX_BITS_AT_ONCE = 30


def to_words(data: bytes, padding: int = 2, dtype: type[np.unsignedinteger] = np.uint32) -> np.ndarray:
    """Convert bytes to words, followed by ``padding`` words of zeros that the kernels may read."""
    stored = np.dtype(dtype).newbyteorder("<")
    to_whole_word = -len(data) % stored.itemsize
    return np.frombuffer(data + bytes(to_whole_word + stored.itemsize * padding), stored).astype(dtype)


def to_bytes(words: np.ndarray) -> bytes:
    """Convert uint32 words to bytes."""
    return words.astype("<u4").tobytes()


def pack_fields(values: np.ndarray, widths: np.ndarray) -> bytes:
    """Store each of some flat int64 values in its own width of up to 60 bits."""
    words = np.zeros(2 * len(values) + 2, np.uint32)
    n_bits = _put_fields(values, widths, words)
    return to_bytes(words)[: math.ceil(n_bits / 8)]


def unpack_fields(data: bytes, widths: np.ndarray) -> np.ndarray:
    """Read what ``pack_fields`` stored. Bits past the end of ``data`` are 0."""
    values = np.empty_like(widths)
    _get_fields(to_words(data), widths, values)
    return values


@inlined
def put_bits(words: np.ndarray, position: Int, value: Int, count: Int) -> Int:
    """Write a value of ``count`` bits where the words are still zero, and return the position after it."""
    shifted = value << (position & 31)
    words[position >> 5] |= uint32(shifted)
    words[(position >> 5) + 1] |= uint32(shifted >> WORD_BITS)
    return position + count


@inlined
def prepend_bits(words: np.ndarray, position: Int, value: Int, count: Int) -> Int:
    """Write a value of ``count`` bits just before a position, and return where it starts.

    The words before that position need not be zero.
    """
    words[(position >> 5) - 1] = 0
    put_bits(words, position - count, value, count)
    return position - count


@inlined
def get_bits(words: np.ndarray, position: Int, count: Int) -> Int:
    """Read ``count`` bits. A position past the end reads the last two words, which must be padding."""
    word = min(position >> 5, len(words) - 2)
    two_words = int64(words[word]) | int64(words[word + 1]) << WORD_BITS
    return (two_words >> (position & 31)) & ((1 << count) - 1)


@kernel
def _put_fields(values: np.ndarray, widths: np.ndarray, words: np.ndarray) -> Int:
    """Write each value in two pieces, and return the number of bits."""
    position = 0
    for i in range(len(values)):
        low_width = min(widths[i], _MAX_BITS_AT_ONCE)
        position = put_bits(words, position, values[i] & ((1 << low_width) - 1), low_width)
        position = put_bits(words, position, values[i] >> low_width, widths[i] - low_width)
    return position


@kernel
def _get_fields(words: np.ndarray, widths: np.ndarray, values: np.ndarray) -> None:
    """Read each value in two pieces."""
    position = 0
    for i in range(len(values)):
        low_width = min(widths[i], _MAX_BITS_AT_ONCE)
        low = get_bits(words, position, low_width)
        high = get_bits(words, position + low_width, widths[i] - low_width)
        values[i] = low | high << low_width
        position += widths[i]
