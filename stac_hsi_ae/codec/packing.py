"""Small arrays and lists of byte strings, to bytes and back. Readers check every size before they allocate.

See "Conventions" in docs/format.md, which defines *varint*, *parts*, *deflate* and *integers*.
"""

import json
import lzma
import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from stac_hsi_ae.errors import DamagedError

# The most that packed integers may unpack to, which limits what a damaged file can make a reader allocate.
MAX_PARAMETER_BYTES = 128 << 20

# Raw LZMA2 with no position or literal context: parameters are small numbers, not text.
_LZMA = [{"id": lzma.FILTER_LZMA2, "dict_size": 1 << 18, "lc": 0, "lp": 0, "pb": 0}]
# A negative window size makes zlib leave out its header and checksum.
_RAW_DEFLATE = -zlib.MAX_WBITS

# Each byte of a varint holds seven bits of the number, and a flag that another byte follows.
_DIGIT_BITS = 7
_DIGIT_MASK = 0x7F
_MORE_FLAG = 0x80
_MAX_DIGITS = 10  # of a 64-bit integer
_MAX_LENGTH_DIGITS = 6  # of a part's length; 42 bits are more than any section holds


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > _DIGIT_MASK:
        digits.append(value & _DIGIT_MASK | _MORE_FLAG)
        value >>= _DIGIT_BITS
    return bytes([*digits, value])


def join(parts: Iterable[bytes]) -> bytes:
    """Join byte strings, each after its length."""
    return b"".join(_varint(len(part)) + part for part in parts)


def join_with_optional(parts: list[bytes], *optional: bytes) -> bytes:
    """Join byte strings, and further ones that take no room at all from where all of them are empty."""
    used = [number for number, part in enumerate(optional, 1) if part]
    return join([*parts, *optional[: max(used, default=0)]])


def split(data: bytes, count: int, *, n_optional: int = 0) -> list[bytes]:
    """Split what ``join`` or ``join_with_optional`` made of ``count`` byte strings."""
    parts: list[bytes] = []
    position = 0
    for _ in range(count):
        if len(parts) >= count - n_optional and position == len(data):
            return parts + [b""] * (count - len(parts))
        length = 0
        for place in range(_MAX_LENGTH_DIGITS):
            if position >= len(data):
                raise DamagedError("a list of parts ends early")
            digit = data[position]
            position += 1
            length |= (digit & _DIGIT_MASK) << (place * _DIGIT_BITS)
            if not digit & _MORE_FLAG:
                break
        parts.append(data[position : position + length])
        position += length
    if position != len(data):
        raise DamagedError("a list of parts has the wrong length")
    return parts


def deflate(data: bytes, level: int = zlib.Z_BEST_COMPRESSION) -> bytes:
    """Compress bytes to a raw DEFLATE stream."""
    return zlib.compress(data, level, wbits=_RAW_DEFLATE)


def inflate(data: bytes, limit: int) -> bytes:
    """Decompress a raw DEFLATE stream, which must give at most ``limit`` bytes."""
    reader = zlib.decompressobj(wbits=_RAW_DEFLATE)
    try:
        plain = reader.decompress(data, limit + 1)
    except zlib.error as error:
        raise DamagedError(f"deflated data is invalid: {error}") from error
    if not reader.eof or len(plain) > limit:
        raise DamagedError("deflated data has the wrong length")
    return plain


def json_object(text: bytes) -> dict[str, Any]:
    """Parse stored JSON, which must be an object."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"stored JSON is invalid: {error}") from error
    if not isinstance(value, dict):
        raise DamagedError("stored JSON is not an object")
    return value


def shuffle_bytes(values: np.ndarray) -> bytes:
    """List every value's lowest byte, then every value's next, and so on, since like bytes compress together."""
    little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1)
    return little_endian.view(np.uint8).reshape(-1, values.itemsize).T.tobytes()


def unshuffle_bytes(data: bytes, dtype: np.dtype | str, count: int) -> np.ndarray:
    """Undo ``shuffle_bytes`` for ``count`` values of a type."""
    dtype = np.dtype(dtype)
    if len(data) != count * dtype.itemsize:
        raise DamagedError("an array has the wrong length")
    by_byte = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, count)
    return np.ascontiguousarray(by_byte.T).view(dtype.newbyteorder("<")).reshape(count).astype(dtype)


def pack_integers(*arrays: np.ndarray) -> bytes:
    """Store integer arrays, whose shapes the reader must know, as varints under LZMA."""
    values = np.concatenate([np.ravel(array).astype(np.int64) for array in arrays])
    # Zigzag order, 0, -1, 1, -2 and so on, gives small numbers of either sign a short varint.
    zigzag = ((values << 1) ^ (values >> 63)).view(np.uint64)
    longest = max(1, math.ceil(int(zigzag.max(initial=0)).bit_length() / _DIGIT_BITS))
    # (value, digit): what is left of each value from that digit on.
    rest = zigzag[:, None] >> np.arange(0, _DIGIT_BITS * longest, _DIGIT_BITS, dtype=np.uint64)
    digits = (rest & _DIGIT_MASK).astype(np.uint8) | ((rest > _DIGIT_MASK).astype(np.uint8) << _DIGIT_BITS)
    used = rest > 0
    used[:, 0] = True
    return lzma.compress(digits[used].tobytes(), lzma.FORMAT_RAW, filters=_LZMA)


def unpack_integers(data: bytes, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    """Read what ``pack_integers`` stored, as one int64 array for each shape."""
    sizes = [math.prod(shape) for shape in shapes]
    limit = min(_MAX_DIGITS * sum(sizes), MAX_PARAMETER_BYTES)
    reader = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_LZMA)
    try:
        digits = np.frombuffer(reader.decompress(data, limit + 1), np.uint8)
    except lzma.LZMAError as error:
        raise DamagedError(f"packed numbers are invalid: {error}") from error
    is_last = digits < _MORE_FLAG
    if not reader.eof or np.count_nonzero(is_last) != sum(sizes):
        raise DamagedError("packed numbers have the wrong count")
    ends = np.flatnonzero(is_last)
    lengths = np.diff(ends, prepend=-1)
    # All varints are read together, each from its highest digit back to its lowest.
    zigzag = np.zeros(len(ends), np.uint64)
    for back in range(min(_MAX_DIGITS, lengths.max(initial=0))):
        longer = lengths > back
        zigzag[longer] = zigzag[longer] << _DIGIT_BITS | (digits[ends[longer] - back] & _DIGIT_MASK)
    values = (zigzag >> 1).astype(np.int64) ^ -(zigzag & 1).astype(np.int64)
    pieces = np.split(values, np.cumsum(sizes)[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def within(values: np.ndarray, low: float, high: float, what: str) -> np.ndarray:
    """Return ``values`` if all lie from ``low`` to ``high``, or raise a ``DamagedError`` that names ``what``.

    Kernels index without checks, so every stored number that they use passes through here.
    """
    if not np.all((values >= low) & (values <= high)):
        raise DamagedError(f"{what} is out of range")
    return values
