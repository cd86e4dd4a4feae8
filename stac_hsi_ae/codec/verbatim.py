"""What is stored as it is: masks, samples that no stage codes, and pixels that repeat an earlier one."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import packing

Array = np.ndarray

_LEAST_BANDS = 16  # with fewer, pixels match by chance and pointing at them costs more than coding them
_FACTORS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, _LEAST_BANDS + 1, dtype=np.uint64)


def bits_of(samples: Array) -> Array:
    """Samples as unsigned integers, under which each NaN equals itself and the two zeros differ."""
    return samples.view(f"u{samples.itemsize}")


def pack_flags(flags: Array) -> bytes:
    """Flags (plane, pixel) as their changes from plane to plane, since bands tend to share them."""
    if not flags.any():
        return b""
    planes = np.packbits(flags, axis=1)
    planes[1:] ^= planes[:-1].copy()
    return packing.deflate(planes.tobytes(), 6)


def unpack_flags(data: bytes, planes: int, pixels: int) -> Array:
    if not data:
        return np.zeros((planes, pixels), bool)
    size = planes * -(-pixels // 8)
    changes = packing.from_planes(packing.inflate(data, size), "u1", size).reshape(planes, -1)
    return np.unpackbits(np.bitwise_xor.accumulate(changes), axis=1, count=pixels).view(bool)


@dataclass(frozen=True)
class Verbatim:
    """The samples at ``flags`` (band, pixel), bit for bit."""

    flags: Array
    values: Array

    @classmethod
    def of(cls, samples: Array, flags: Array) -> "Verbatim":
        return cls(flags, bits_of(samples).reshape(flags.shape)[flags])

    def put(self, samples: Array) -> None:
        bits_of(samples).reshape(self.flags.shape)[self.flags] = self.values

    def to_bytes(self, repeats: Array) -> bytes:
        """Repeated pixels must have no flag, and take no room."""
        if not len(self.values):
            return b""
        flags = self.flags.compress(repeats.ravel() == 0, axis=1) if repeats.any() else self.flags
        changes = np.diff(self.values, prepend=self.values.dtype.type(0))
        return packing.join([pack_flags(flags), packing.deflate(packing.to_planes(changes), 4)])

    @classmethod
    def from_bytes(cls, data: bytes, bands: int, repeats: Array, itemsize: int) -> "Verbatim":
        stored_flags, stored_values = packing.split(data, 2)
        own = repeats.ravel() == 0
        flags = stored = unpack_flags(stored_flags, bands, int(own.sum()))
        if not own.all():
            flags = stored.take(np.cumsum(own) - 1, axis=1) & own
        count = int(np.count_nonzero(stored))
        changes = packing.from_planes(packing.inflate(stored_values, count * itemsize), f"u{itemsize}", count)
        return cls(flags, np.cumsum(changes, dtype=changes.dtype))


def find_repeats(samples: Array, mask: Array | None) -> Array:
    """For each pixel (row, column), how many pixels back an identical one lies, or 0."""
    bands, height, width = samples.shape
    repeats = np.zeros(height * width, np.int32)
    if bands >= _LEAST_BANDS:
        flat = bits_of(samples).reshape(bands, -1)
        some = flat[np.linspace(0, bands - 1, _LEAST_BANDS).astype(int)].astype(np.uint64)
        keys = ((some ^ some >> 29) * _FACTORS[:, None]).sum(axis=0)
        ordered = np.sort(keys >> 24 << 24 | np.arange(len(keys), dtype=np.uint64))
        pairs = np.flatnonzero(ordered[1:] >> 24 == ordered[:-1] >> 24)
        earlier, later = ((ordered[side] & 0xFFFFFF).astype(np.intp) for side in (pairs, pairs + 1))
        same = (flat.take(earlier, axis=1) == flat.take(later, axis=1)).all(axis=0)
        if mask is not None:
            same &= mask.ravel()[earlier] == mask.ravel()[later]
        repeats[later[same]] = (later - earlier)[same]
    return repeats.reshape(height, width)


def pack_repeats(repeats: Array) -> bytes:
    # The pixels above get small numbers of their own, like the one to the left.
    width = repeats.shape[1]
    near = (repeats > 1) & (np.abs(repeats - width) <= 1)
    symbols = np.where(near, width - repeats - 2, repeats)
    return packing.pack_integers(symbols) if repeats.any() else b""


def unpack_repeats(data: bytes, height: int, width: int) -> Array:
    if not data:
        return np.zeros((height, width), np.int32)
    (symbols,) = packing.unpack_integers(data, (height, width))
    repeats = np.where(
        packing.within(symbols, -3, symbols.size, "a repeat") < 0, width - 2 - symbols, symbols
    )
    sources = np.arange(repeats.size) - packing.within(repeats, 0, repeats.size, "a repeat").ravel()
    packing.within(sources, 0, repeats.size, "the source of a repeat")
    return repeats.astype(np.int32)


def copy_repeats(samples: Array, repeats: Array) -> None:
    if repeats.any():
        sources = np.arange(repeats.size) - repeats.ravel()
        while not np.array_equal(further := sources[sources], sources):
            sources = further
        flat = samples.reshape(len(samples), -1)
        flat[:] = flat.take(sources, axis=1)
