"""The second decoder's byte layouts: varints, parts, integers, bits, containers, matrices and flags."""

import lzma
import struct
import zlib

import numpy as np
import xxhash


def inflate(data):
    return zlib.decompress(data, wbits=-15)


def varint(data, at):
    """The number that starts at `at`, and where the next thing starts."""
    value = shift = 0
    while data[at] & 128:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def parts(data):
    found, at = [], 0
    while at < len(data):
        length, at = varint(data, at)
        found.append(data[at : at + length])
        at += length
    return found


class Integers:
    def __init__(self, data):
        self.data = lzma.decompress(
            data, lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2, "dict_size": 2**18}]
        )
        self.at = 0

    def take(self, *shape):
        values = np.zeros(shape, np.int64)
        for i in range(values.size):
            folded, self.at = varint(self.data, self.at)
            values.flat[i] = (folded >> 1) ^ -(folded & 1)
        return values


class Bits:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, width):
        nearby = int.from_bytes(self.data[self.at // 8 : (self.at + width) // 8 + 1], "little")
        field = (nearby >> self.at % 8) % 2**width
        self.at += width
        return field

    def align(self):
        self.at += -self.at % 8


def container(data, magic):
    kind, version, count, size, checksum = struct.unpack_from("<8sHIQQ", data)
    assert kind == magic and version in (1, 2)
    assert size == len(data) and checksum == xxhash.xxh3_64_intdigest(data[:22])
    sections = {}
    for name, offset, length, checksum in struct.iter_unpack("<8sQIQ", data[30 : 30 + 28 * count]):
        content = data[offset : offset + length]
        assert checksum == xxhash.xxh3_64_intdigest(content, seed=int.from_bytes(name, "little"))
        sections[name.rstrip(b"\0").decode("ascii")] = content
    return sections


def matrix(data, rows, columns):
    integers = Integers(data)
    exponent, smooth, value = integers.take(rows, 1), integers.take(rows, 1), integers.take(rows, columns)
    return np.ldexp(np.where(smooth != 0, value.cumsum(axis=1), value).astype(np.float64), exponent)


def flags(data, planes, length):
    if not data:
        return np.zeros((planes, length), bool)
    packed = np.frombuffer(inflate(data), np.uint8).reshape(planes, -1)
    return np.unpackbits(np.bitwise_xor.accumulate(packed), axis=1, count=length).astype(bool)


def verbatim(data, bands, repeats, dtype):
    """Where the held or patched samples are, as (band, pixel), and their values."""
    where = np.zeros((bands, len(repeats)), bool)
    if not data:
        return where, np.zeros(0, dtype)
    flagged, values = parts(data)
    where[:, repeats == 0] = flags(flagged, bands, np.count_nonzero(repeats == 0))
    return where, sample_bits(values, dtype)


def sample_bits(data, dtype):
    unsigned = f"<u{dtype.itemsize}"
    differences = np.frombuffer(inflate(data), np.uint8).reshape(dtype.itemsize, -1).T.copy().view(unsigned)
    return differences.cumsum(dtype=unsigned).view(dtype)
