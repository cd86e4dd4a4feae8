"""Samples of any type to the small integers that the stages work on, called levels, and back.

See part 3 of "The plan" and step 5 of "Decoding a tile" in docs/format.md.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.entropy import bits
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.kernel import kernel

# Levels are smaller than this, so that they and their differences fit an int32 with the stages' extra bits.
LEVEL_LIMIT = 1 << 24
# Floats from here on are fill values in all but name, and their squares would overflow. No unit is larger.
MAX_FLOAT = 2.0**100
# No unit is smaller. It lies well below the smallest float32, which is 2 ** -149.
MIN_UNIT = 2.0**-200

# The significant bits of the two types of float.
FLOAT32_DIGITS = 24
FLOAT64_DIGITS = 53
# Beyond this a float64 does not tell integers apart.
_MAX_INTEGER = 2**FLOAT64_DIGITS


def is_own_level(dtype: np.dtype) -> bool:
    """Tell whether samples of this type are used as levels as they are, as 8- and 16-bit integers are."""
    return dtype.kind != "f" and dtype.itemsize <= 2


@dataclass(frozen=True)
class Lattice:
    """The values that a scene's decoded samples can take: ``(level + fraction) * units[band]``.

    Attributes
    ----------
    dtype : dtype
        The type of the samples.
    nodata : scalar of that type, or None
        The value that a valid sample must not decode to.
    units : ndarray of float64 of shape (n_bands,)
        The size of one level.
    depths : ndarray of int64 of shape (n_bands,)
        The most bits that a fraction has. Fractions are stored raw, and most bands have none.
    digits : int
        The most significant bits that a sample has, so that large levels can have shorter fractions.
    """

    dtype: np.dtype
    nodata: Any
    units: np.ndarray
    depths: np.ndarray
    digits: int

    def levels(self, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Convert samples (band, row, column) to levels.

        Returns
        -------
        levels : ndarray of int32
            In the shape of ``samples``, with 0 for a sample that is out of range.
        in_range : ndarray of bool, or None
            Which samples have a level. None means that all do.
        """
        if is_own_level(self.dtype):
            return samples.astype(np.int32), None
        levels = np.empty(samples.shape, np.int32)
        in_range = np.empty(samples.shape, bool)
        largest = MAX_FLOAT if self.dtype.kind == "f" else float(_MAX_INTEGER)
        with np.errstate(over="ignore", invalid="ignore"):
            for band, plane in enumerate(samples):
                scaled = plane / self.units[band]
                scaled = np.floor(scaled) if self.depths[band] else np.rint(scaled)
                in_range[band] = np.abs(scaled) < min(LEVEL_LIMIT, largest / self.units[band])
                levels[band] = np.where(in_range[band], scaled, 0)
        return levels, None if in_range.all() else in_range

    def pack_fractions(
        self, samples: np.ndarray, levels: np.ndarray, skip: np.ndarray, bands: slice = slice(None)
    ) -> bytes:
        """Store the fractions of some bands' samples that are not skipped. All arrays are (band, row, column)."""
        parts = []
        numbers = np.arange(len(self.depths))[bands]
        for band in numbers[self.depths[bands] > 0].tolist():
            widths = self._fraction_widths(levels[band], skip[band], band)
            scaled = np.where(skip[band], 0, samples[band]) / self.units[band]
            fractions = scaled - np.where(skip[band], 0, levels[band])
            fields = np.minimum(np.ldexp(fractions.ravel(), widths).astype(np.int64), (1 << widths) - 1)
            parts.append(bits.pack_fields(fields, widths))
        return b"".join(parts)

    def samples(self, levels: np.ndarray, fractions: bytes, skip: np.ndarray) -> np.ndarray:
        """Convert levels (band, row, column) and packed fractions to samples that neither wrap nor equal nodata."""
        limits = np.finfo(self.dtype) if self.dtype.kind == "f" else np.iinfo(self.dtype)
        samples = np.empty(levels.shape, self.dtype)
        if is_own_level(self.dtype):
            _clamp(levels.ravel(), limits.min, limits.max, samples.ravel())
        else:
            low, high = limits.min, limits.max
            if self.dtype.kind != "f":
                low, high = max(low, -_MAX_INTEGER), min(high, _MAX_INTEGER)
            start = 0
            for band, plane in enumerate(levels):
                values = plane.astype(np.float64)
                if self.depths[band]:
                    widths = self._fraction_widths(plane, skip[band], band)
                    end = start + math.ceil(int(widths.sum()) / 8)
                    fields = bits.unpack_fields(fractions[start:end], widths)
                    values += np.ldexp(fields, -widths).reshape(plane.shape)
                    start = end
                with np.errstate(over="ignore"):
                    values *= self.units[band]
                samples[band] = np.clip(values, low, high, out=values)
        if self.nodata is not None and np.isfinite(self.nodata):
            np.copyto(samples, self._next_to_nodata(limits), where=samples == self.nodata)
        return samples

    def _fraction_widths(self, levels: np.ndarray, skip: np.ndarray, band: int) -> np.ndarray:
        """Count the bits of each fraction in one band (row, column), as a flat array."""
        # The XOR turns a negative level into -level - 1, and the exponent of frexp is the bit length.
        level_bits = np.frexp(levels ^ (levels >> 31))[1]
        depth = self.depths[band]
        widths = np.clip(self.digits - level_bits, 0, depth).astype(np.int64)
        if self.dtype.kind == "f":
            # The two levels that touch zero hold floats of every exponent, so no width keeps them exactly.
            # In a band that must be exact they get no fraction, and are patched.
            widths[level_bits == 0] = 0 if depth >= self.digits else depth
        widths[skip] = 0
        return widths.ravel()

    def _next_to_nodata(self, limits: np.finfo | np.iinfo) -> Any:
        """Find the type's next value above nodata or, if there is none, the next below."""
        has_higher = self.nodata < limits.max
        if self.dtype.kind == "f":
            return np.nextafter(self.nodata, limits.max if has_higher else limits.min)
        return self.nodata + 1 if has_higher else self.nodata - 1

    def to_bytes(self) -> bytes:
        """Serialise the lattice, without the type and nodata, which the scene's metadata holds."""
        unit_differences = np.diff(self.units.view(np.int64), prepend=0)
        return packing.pack_integers(unit_differences, self.depths, np.array(self.digits))

    @classmethod
    def from_bytes(cls, data: bytes, n_bands: int, dtype: np.dtype, nodata: np.generic | None) -> "Lattice":
        """Read what ``to_bytes`` wrote."""
        unit_differences, depths, digits = packing.unpack_integers(data, (n_bands,), (n_bands,), ())
        units = np.cumsum(unit_differences).view(np.float64)
        packing.within(units, MIN_UNIT, MAX_FLOAT, "a band's unit")
        if digits not in (FLOAT32_DIGITS, FLOAT64_DIGITS):
            raise DamagedError("the count of significant bits is out of range")
        packing.within(depths, 0, FLOAT64_DIGITS, "a band's depth")
        return cls(dtype, nodata, units, depths, int(digits))


@kernel(allocates=False)
def _clamp(levels: np.ndarray, low: int, high: int, out: np.ndarray) -> None:
    """Clip flat levels and convert them to the type of ``out``, in one pass."""
    for i in range(len(levels)):
        out[i] = min(max(levels[i], np.int32(low)), np.int32(high))
