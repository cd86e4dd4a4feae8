"""What is stored as it is: masks, samples that no stage codes, and pixels that repeat an earlier one.

See parts 1 to 4 of "A tile" in docs/format.md. An array of ``repeats`` is int32 (row, column), and says for each
pixel how many pixels back an identical one lies, or 0.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from stac_hsi_ae.codec import packing

# Levels of deflate. These parts are packed for every tile, so they use quicker levels than the best.
_FLAGS_LEVEL = 6
_VALUES_LEVEL = 4

# With fewer bands, pixels match by chance, and pointing at them costs more than coding them.
_FEWEST_BANDS_FOR_REPEATS = 16
# Candidates for repeats are found by a hash of that many bands. Each band is multiplied by its own power of
# 2 ** 64 over the golden ratio, the usual multiplier for hashing.
_HASH_FACTORS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, _FEWEST_BANDS_FOR_REPEATS + 1, dtype=np.uint64)
# A float32 value in a float64 ends in this many zero bits, which the hash fills from the bits above.
_HASH_FOLD = 29
# The low bits of a hash give way to the pixel's number, so that one sort orders by both.
_PIXEL_BITS = 24


def bits_of(samples: np.ndarray) -> np.ndarray:
    """View samples as unsigned integers, under which each NaN equals itself and the two zeros differ."""
    return samples.view(f"u{samples.itemsize}")


def pack_flags(flags: np.ndarray) -> bytes:
    """Store flags (plane, pixel) as their changes from plane to plane, since bands tend to share them."""
    if not flags.any():
        return b""
    planes = np.packbits(flags, axis=1)
    planes[1:] ^= planes[:-1].copy()
    return packing.deflate(planes.tobytes(), _FLAGS_LEVEL)


def unpack_flags(data: bytes, n_planes: int, n_pixels: int) -> np.ndarray:
    """Read what ``pack_flags`` stored, as bool (plane, pixel)."""
    if not data:
        return np.zeros((n_planes, n_pixels), bool)
    size = n_planes * math.ceil(n_pixels / 8)
    planes = packing.unshuffle_bytes(packing.inflate(data, size), "u1", size).reshape(n_planes, -1)
    for before, plane in pairwise(planes):  # This is ten times as fast as NumPy's accumulate along that axis.
        plane ^= before
    return np.unpackbits(planes, axis=1, count=n_pixels).view(bool)


def pack_values(values: np.ndarray) -> bytes:
    """Store the bits of some samples, given as unsigned integers."""
    differences = np.diff(values, prepend=values.dtype.type(0))
    return packing.deflate(packing.shuffle_bytes(differences), _VALUES_LEVEL)


def unpack_values(data: bytes, count: int, itemsize: int) -> np.ndarray:
    """Read what ``pack_values`` stored."""
    differences = packing.unshuffle_bytes(packing.inflate(data, count * itemsize), f"u{itemsize}", count)
    return np.cumsum(differences, dtype=differences.dtype)


@dataclass(frozen=True)
class Verbatim:
    """Some samples of a tile, bit for bit.

    Attributes
    ----------
    flags : ndarray of bool of shape (n_bands, n_pixels)
        Which samples. None is in a repeat.
    values : ndarray of unsigned integers
        Their bits, by band and then by pixel.
    """

    flags: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, samples: np.ndarray, flags: np.ndarray) -> "Verbatim":
        """Take the flagged ones of a tile's samples (band, row, column)."""
        return cls(flags, bits_of(samples).reshape(flags.shape)[flags])

    def put(self, samples: np.ndarray) -> None:
        """Write the values into their places in a tile's samples (band, row, column), or in its first bands."""
        flags = self.flags[: len(samples)]
        bits_of(samples).reshape(flags.shape)[flags] = self.values[: np.count_nonzero(flags)]

    def to_bytes(self, repeats: np.ndarray) -> bytes:
        """Serialise one or more samples. The flags of repeats are left out."""
        flags = self.flags.compress(repeats.ravel() == 0, axis=1) if repeats.any() else self.flags
        return packing.join([pack_flags(flags), pack_values(self.values)])

    @classmethod
    def from_bytes(cls, data: bytes, n_bands: int, repeats: np.ndarray, itemsize: int) -> "Verbatim":
        """Read what ``to_bytes`` wrote, for samples of ``itemsize`` bytes."""
        stored_flags, stored_values = packing.split(data, 2)
        distinct = repeats.ravel() == 0
        flags = unpack_flags(stored_flags, n_bands, int(distinct.sum()))
        count = int(np.count_nonzero(flags))
        if not distinct.all():
            # Spread the flags over all pixels, and leave those of the repeats unset.
            flags = flags.take(np.cumsum(distinct) - 1, axis=1) & distinct
        return cls(flags, unpack_values(stored_values, count, itemsize))


def find_repeats(samples: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Find the pixels whose samples (band, row, column) and mask (row, column) equal those of an earlier one."""
    n_bands, height, width = samples.shape
    if n_bands < _FEWEST_BANDS_FOR_REPEATS:
        return np.zeros((height, width), np.int32)
    flat = bits_of(samples).reshape(n_bands, -1)
    hashed_bands = flat[np.linspace(0, n_bands - 1, len(_HASH_FACTORS)).astype(int)].astype(np.uint64)
    hashes = ((hashed_bands ^ hashed_bands >> _HASH_FOLD) * _HASH_FACTORS[:, None]).sum(axis=0)

    # After sorting, a pixel follows the nearest earlier one that has its hash.
    keys = np.sort(hashes >> _PIXEL_BITS << _PIXEL_BITS | np.arange(len(hashes), dtype=np.uint64))
    matches = np.flatnonzero(keys[1:] >> _PIXEL_BITS == keys[:-1] >> _PIXEL_BITS)
    pixel_mask = (1 << _PIXEL_BITS) - 1
    earlier = (keys[matches] & pixel_mask).astype(np.intp)
    later = (keys[matches + 1] & pixel_mask).astype(np.intp)

    same = (flat.take(earlier, axis=1) == flat.take(later, axis=1)).all(axis=0)
    if mask is not None:
        same &= mask.ravel()[earlier] == mask.ravel()[later]
    repeats = np.zeros(height * width, np.int32)
    repeats[later[same]] = (later - earlier)[same]
    return repeats.reshape(height, width)


def pack_repeats(repeats: np.ndarray) -> bytes:
    """Store a tile's repeats."""
    if not repeats.any():
        return b""
    # The three neighbours in the row above are common sources, so they get the short numbers -1 to -3.
    width = repeats.shape[1]
    from_above = (repeats > 1) & (np.abs(repeats - width) <= 1)
    return packing.pack_integers(np.where(from_above, width - 2 - repeats, repeats))


def unpack_repeats(data: bytes, height: int, width: int) -> np.ndarray:
    """Read what ``pack_repeats`` stored."""
    if not data:
        return np.zeros((height, width), np.int32)
    (stored,) = packing.unpack_integers(data, (height, width))
    packing.within(stored, -3, stored.size, "a repeat")
    repeats = np.where(stored < 0, width - 2 - stored, stored)
    packing.within(repeats, 0, repeats.size, "a repeat")
    packing.within(np.arange(repeats.size) - repeats.ravel(), 0, repeats.size, "the source of a repeat")
    return repeats.astype(np.int32)


def copy_repeats(samples: np.ndarray, repeats: np.ndarray) -> None:
    """Give each repeat in ``samples`` (plane, ...) the values of the pixel that it repeats."""
    if not repeats.any():
        return
    sources = np.arange(repeats.size) - repeats.ravel()
    # A source may be a repeat itself. Each pass halves the length of such chains.
    while True:
        further = sources[sources]
        if np.array_equal(further, sources):
            break
        sources = further
    flat = samples.reshape(len(samples), -1)
    flat[:] = flat.take(sources, axis=1)
