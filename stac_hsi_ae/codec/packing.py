"""Small arrays and lists of byte strings, to bytes and back. Readers check every size before they allocate."""

import json
import lzma
import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from stac_hsi_ae.errors import DamagedError

MAX_PARAMETER_BYTES = 128 << 20
# Raw LZMA2 with no position or literal context: parameters are small numbers, not text.
_LZMA = [{"id": lzma.FILTER_LZMA2, "dict_size": 1 << 18, "lc": 0, "lp": 0, "pb": 0}]


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 128:
        digits.append(value & 127 | 128)
        value >>= 7
    return bytes([*digits, value])


def join(parts: Iterable[bytes]) -> bytes:
    return b"".join(_varint(len(part)) + part for part in parts)


def split(data: bytes, count: int) -> list[bytes]:
    parts, at = [], 0
    for _ in range(count):
        length = 0
        for shift in range(0, 42, 7):
            if at >= len(data):
                raise DamagedError("a list of parts ends early")
            length |= (data[at] & 127) << shift
            at += 1
            if data[at - 1] < 128:
                break
        parts.append(data[at : at + length])
        at += length
    if at != len(data):
        raise DamagedError("a list of parts has the wrong length")
    return parts


def deflate(data: bytes, level: int = 9) -> bytes:
    return zlib.compress(data, level, wbits=-15)


def inflate(data: bytes, limit: int) -> bytes:
    reader = zlib.decompressobj(wbits=-15)
    try:
        plain = reader.decompress(data, limit + 1)
    except zlib.error as error:
        raise DamagedError(f"deflated data is invalid: {error}") from error
    if not reader.eof or len(plain) > limit:
        raise DamagedError("deflated data has the wrong length")
    return plain


def json_object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DamagedError(f"stored JSON is invalid: {error}") from error
    if not isinstance(value, dict):
        raise DamagedError("stored JSON is not an object")
    return value


def to_planes(values: np.ndarray) -> bytes:
    """Every value's lowest byte, then every value's next, and so on: like bytes compress together."""
    little = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1)
    return little.view(np.uint8).reshape(-1, values.itemsize).T.tobytes()


def from_planes(data: bytes, dtype: np.dtype | str, count: int) -> np.ndarray:
    dtype = np.dtype(dtype)
    if len(data) != count * dtype.itemsize:
        raise DamagedError("an array has the wrong length")
    planes = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, count)
    return np.ascontiguousarray(planes.T).view(dtype.newbyteorder("<")).reshape(count).astype(dtype)


def pack_integers(*arrays: np.ndarray) -> bytes:
    """Integer arrays whose shapes the reader knows, as zigzag varints under LZMA."""
    values = np.concatenate([np.ravel(array).astype(np.int64) for array in arrays])
    zigzag = ((values << 1) ^ (values >> 63)).view(np.uint64)
    length = max(1, -(-int(zigzag.max(initial=0)).bit_length() // 7))
    rest = zigzag[:, None] >> np.arange(0, 7 * length, 7, dtype=np.uint64)
    digits = (rest & 127).astype(np.uint8) | ((rest > 127).astype(np.uint8) << 7)
    used = rest > 0
    used[:, 0] = True
    return lzma.compress(digits[used].tobytes(), lzma.FORMAT_RAW, filters=_LZMA)


def unpack_integers(data: bytes, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    sizes = [math.prod(shape) for shape in shapes]
    limit = min(10 * sum(sizes), MAX_PARAMETER_BYTES)
    reader = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_LZMA)
    try:
        digits = np.frombuffer(reader.decompress(data, limit + 1), np.uint8)
    except lzma.LZMAError as error:
        raise DamagedError(f"packed numbers are invalid: {error}") from error
    if not reader.eof or np.count_nonzero(digits < 128) != sum(sizes):
        raise DamagedError("packed numbers have the wrong count")
    ends = np.flatnonzero(digits < 128)
    lengths = np.diff(ends, prepend=-1)
    zigzag = np.zeros(len(ends), np.uint64)
    for back in range(min(10, lengths.max(initial=0))):
        longer = lengths > back
        zigzag[longer] = zigzag[longer] << 7 | (digits[ends[longer] - back] & 127)
    values = (zigzag >> 1).astype(np.int64) ^ -(zigzag & 1).astype(np.int64)
    pieces = np.split(values, np.cumsum(sizes)[:-1])
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]


def within(values: np.ndarray, low: float, high: float, what: str) -> np.ndarray:
    """Kernels index without checks, so every stored number that they use passes through here."""
    if not np.all((values >= low) & (values <= high)):
        raise DamagedError(f"{what} is out of range")
    return values
