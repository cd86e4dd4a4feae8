"""Samples of any type to the small integers that the stages work on, called levels, and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stac_hsi_ae.codec import packing, rans
from stac_hsi_ae.codec.entropy import raw_words
from stac_hsi_ae.codec.prediction import LEVEL_LIMIT
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.kernel import kernel

Array = np.ndarray

LARGEST = 2.0**100  # floats from here on are fill values in all but name, and their squares would overflow
_SAMPLE_BITS = 22  # the sample's levels fit in this many, which leaves room for larger ones elsewhere
_SMALLEST = 2.0**-200
_LEVELS_A_BOUND = 256  # so fine that rounding to levels wastes almost none of a float's bound
_LEVELS_A_SPREAD = 4096


@kernel
def _clamp(levels: Array, low: int, high: int, out: Array) -> None:
    for i in range(len(levels)):
        out[i] = min(max(levels[i], np.int32(low)), np.int32(high))


@dataclass(frozen=True)
class Lattice:
    """A sample is ``(level + fraction) * units[band]``, where the fraction has up to ``depths[band]`` raw bits.

    A value has at most ``digits`` significant bits, so large levels have shorter fractions.
    """

    dtype: np.dtype
    nodata: Any  # a scalar of that type, or None
    units: Array
    depths: Array
    digits: int

    @cached_property
    def _plain(self) -> bool:
        return self.dtype.kind != "f" and self.dtype.itemsize <= 2

    def levels(self, samples: Array) -> tuple[Array, Array | None]:
        """The levels of (band, row, column) samples, and where they are in range, or None for everywhere."""
        if self._plain:
            return samples.astype(np.int32), None
        levels, fits = np.empty(samples.shape, np.int32), np.empty(samples.shape, bool)
        with np.errstate(over="ignore", invalid="ignore"):
            for band, plane in enumerate(samples):
                scaled = plane / self.units[band]
                scaled = np.floor(scaled) if self.depths[band] else np.rint(scaled)
                # Beyond 2 ** 53 a float64 no longer tells integers apart.
                largest = LARGEST if self.dtype.kind == "f" else 2.0**53
                fits[band] = np.abs(scaled) < min(LEVEL_LIMIT, largest / self.units[band])
                levels[band] = np.where(fits[band], scaled, 0)
        return levels, None if fits.all() else fits

    def _widths(self, levels: Array, skip: Array, band: int) -> Array:
        size = np.frexp(levels ^ (levels >> 31))[1]
        widths = np.clip(self.digits - size, 0, self.depths[band]).astype(np.int64)
        if self.dtype.kind == "f":
            # The cells that touch zero hold floats of every exponent; those that matter are stored verbatim.
            widths[size == 0] = 0 if self.depths[band] >= self.digits else self.depths[band]
        return widths * ~skip

    def pack_fractions(self, samples: Array, levels: Array, skip: Array) -> bytes:
        parts = []
        for band in np.flatnonzero(self.depths).tolist():
            widths = self._widths(levels[band], skip[band], band).ravel()
            fractions = np.where(skip[band], 0, samples[band]) / self.units[band] - levels[band] * ~skip[band]
            fields = np.minimum(np.ldexp(fractions.ravel(), widths).astype(np.int64), (1 << widths) - 1)
            raw = np.zeros(2 * len(fields) + 2, np.uint32)
            bits = rans.put_fields(fields, widths, raw)
            parts.append(raw.astype("<u4").tobytes()[: -(-bits // 8)])
        return b"".join(parts)

    def samples(self, levels: Array, fractions: bytes, skip: Array) -> Array:
        """Samples that neither wrap nor equal nodata."""
        limits = np.finfo(self.dtype) if self.dtype.kind == "f" else np.iinfo(self.dtype)
        samples = np.empty(levels.shape, self.dtype)
        if self._plain:
            _clamp(levels.ravel(), limits.min, limits.max, samples.ravel())
        else:
            low, high = (limits.min, limits.max) if self.dtype.kind == "f" else (
                max(limits.min, -(2**53)), min(limits.max, 2**53)
            )  # fmt: skip
            at = 0
            for band, plane in enumerate(levels):
                values = plane.astype(np.float64)
                if self.depths[band]:
                    widths = self._widths(plane, skip[band], band).ravel()
                    end = at - (-int(widths.sum()) // 8)
                    fields = np.empty_like(widths)
                    rans.get_fields(raw_words(fractions[at:end]), widths, fields)
                    values += np.ldexp(fields, -widths).reshape(plane.shape)
                    at = end
                with np.errstate(over="ignore"):
                    values *= self.units[band]
                samples[band] = np.clip(values, low, high, out=values)
        if self.nodata is not None and np.isfinite(self.nodata):
            up = self.nodata < limits.max
            if self.dtype.kind == "f":
                beside = np.nextafter(self.nodata, limits.max if up else limits.min)
            else:
                beside = self.nodata + 1 if up else self.nodata - 1
            np.copyto(samples, beside, where=samples == self.nodata)
        return samples

    def steps(self, bounds: Array, whole: Array) -> Array:
        """The largest quantiser step, in levels, that keeps each band within its bound."""
        with np.errstate(over="ignore"):
            slack = bounds / self.units - np.where(whole & (self.units == 1), 0, 0.5)
        return 2 * (np.clip(np.floor(slack), 0, LEVEL_LIMIT // 2) * (self.depths == 0)).astype(np.int64) + 1

    def to_bytes(self) -> bytes:
        return packing.pack_integers(
            np.diff(self.units.view(np.int64), prepend=0), self.depths, np.array(self.digits)
        )

    @classmethod
    def from_bytes(cls, data: bytes, bands: int, dtype: np.dtype, nodata: np.generic | None) -> "Lattice":
        units, depths, digits = packing.unpack_integers(data, (bands,), (bands,), ())
        units = packing.within(np.cumsum(units).view(np.float64), _SMALLEST, LARGEST, "a band's unit")
        if digits not in (24, 53):
            raise DamagedError("the count of significant bits is out of range")
        return cls(dtype, nodata, units, packing.within(depths, 0, 53, "a band's depth"), int(digits))


def is_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or bool(np.all(values == np.rint(values)))


def _power_below(value: float) -> float:
    return float(2.0 ** (np.frexp(np.clip(value, _SMALLEST, LARGEST))[1] - 1))


def _common_factor(values: Array) -> float | None:
    """The gain by which counts were turned into these floats, as in reflectance stored as count / 10000."""
    distinct = np.unique(values).astype(np.float64)
    if not 16 <= len(distinct) <= 0.9 * len(values):
        return None
    gain = np.diff(distinct).min()
    # Counts outgrow a rough gain, so refine it on ever wider spans before trusting it with the values themselves.
    for span in (np.sort(np.diff(distinct))[: len(distinct) // 2], np.diff(distinct), distinct):
        counts = np.rint(span / gain)
        if not 0 < np.abs(counts).max() < 1 << _SAMPLE_BITS:
            return None
        gain = float(span @ counts / (counts @ counts))
    if not _SMALLEST < gain < LARGEST:
        return None
    for unit in (1 / max(round(1 / gain), 1), float(np.float32(gain)), gain):
        if unit and np.mean((np.rint(distinct / unit) * unit).astype(values.dtype) == distinct) > 0.5:
            return unit
    return None


def _finest_unit(values: Array) -> float:
    # A few wild values, such as an undeclared fill, are cheaper verbatim than a coarse unit is.
    size = float(np.quantile(np.abs(values), 0.99, method="lower"))
    return 2 * _power_below(size * 2.0**-_SAMPLE_BITS)


def _fit_band(values: Array, bound: float, whole: bool, digits: int) -> tuple[float, int]:
    """The unit and depth for a band with these valid sample values."""
    if not len(values):
        return 1.0 if whole or not bound else _power_below(bound / _LEVELS_A_BOUND), 0
    wide = values[:: len(values) // 2048 + 1].astype(np.float64)
    finest = _finest_unit(wide)
    if whole and finest <= 1:
        return 1.0, 0
    if bound >= finest:
        return max(finest, _power_below(bound / _LEVELS_A_BOUND)), 0
    with np.errstate(all="ignore"):
        if not whole and not bound and (factor := _common_factor(values)):
            return factor, 0
        spread = float(np.median(np.abs(np.diff(wide)))) if len(wide) > 1 else 0.0
    unit = max(finest, _power_below(spread / _LEVELS_A_SPREAD) if 0 < spread < np.inf else 0)
    grain = max(_power_below(bound) if bound else 0, 1 if whole else 0)
    return unit, int(np.clip(np.log2(unit) - np.log2(grain), 1, digits)) if grain else digits


def fit_lattice(
    samples: Array, valid: Array, nodata: np.generic | None, bounds: Array
) -> tuple[Lattice, Array]:
    """The lattice for a sample's bands, and which of them hold whole numbers."""
    dtype, bands = samples.dtype, len(samples)
    units, depths, whole = np.ones(bands), np.zeros(bands, np.int64), np.ones(bands, bool)
    digits = 53
    if dtype.kind == "f" or dtype.itemsize > 2:
        with np.errstate(over="ignore"):
            if dtype.kind == "f" and np.all((samples.astype(np.float32) == samples) | ~valid):
                digits = 24
        for band, plane in enumerate(samples):
            values = plane[valid[band]]
            whole[band] = is_whole(values) and (len(values) > 0 or dtype.kind != "f")
            units[band], depths[band] = _fit_band(values, float(bounds[band]), bool(whole[band]), digits)
    return Lattice(dtype, nodata, units, depths, digits), whole


def fit_uniform_lattice(
    samples: Array, valid: Array, nodata: np.generic | None, rmse: float | None
) -> Lattice:
    """One unit for all bands and no fractions, so that an error of one level weighs the same in each."""
    unit = 1.0
    stride = samples.shape[1] // 2048 + 1
    bands = [plane[known][::stride].astype(np.float64) for plane, known in zip(samples, valid, strict=True)]
    if bands := [values for values in bands if len(values)]:
        finest = max(map(_finest_unit, bands))
        whole = samples.dtype.kind != "f" or (all(map(is_whole, bands)) and (rmse or 1) >= 0.5)
        unit = max(finest, 1.0 if whole else _power_below(rmse / 32) if rmse else 16 * finest)
    return Lattice(samples.dtype, nodata, np.full(len(samples), unit), np.zeros(len(samples), np.int64), 53)
