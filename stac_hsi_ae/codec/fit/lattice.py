"""Chooses the size of a level in each band, and the quantiser's step in levels.

Throughout, ``samples`` is (band, pixel), and ``valid`` flags those that count.
"""

import numpy as np

from stac_hsi_ae.codec.lattice import (
    FLOAT32_DIGITS,
    FLOAT64_DIGITS,
    LEVEL_LIMIT,
    MAX_FLOAT,
    MIN_UNIT,
    Lattice,
    is_own_level,
)

# A band's size and spread are measured on at most this many of its values.
_MOST_VALUES = 2048
# A band's size is this quantile of its magnitudes. The few wild values beyond it, such as an undeclared fill, are
# cheaper to hold than a coarse unit would be.
_SIZE_QUANTILE = 0.99
# Levels of that size fit in this many bits, which leaves room below LEVEL_LIMIT for larger ones elsewhere.
_SIZE_BITS = 22

# A bound spans at least this many levels, so that rounding to levels wastes almost none of it.
_LEVELS_PER_BOUND = 256
# The usual change between pixels spans this many levels. Bits below them are noise, and are stored raw.
_LEVELS_PER_SPREAD = 4096
# A target RMSE spans this many levels, so that rounding to levels adds almost nothing to it.
_LEVELS_PER_RMSE = 32
# Floats that are all integers keep the unit 1 from this RMSE up, which is the most that rounding to them can add.
_LEAST_RMSE_FOR_INTEGERS = 0.5
# With codes alone there is no target, and the unit is this many times the finest: 18 bits for the band's size.
_CODES_ONLY_COARSENING = 16

# Floats are tested for being scaled counts only if they have this many distinct values.
_FEWEST_DISTINCT = 16
# Counts recur, so no more than this share of the values may be distinct.
_MOST_DISTINCT_SHARE = 0.9
# A unit is taken if it gives back more than this share of the distinct values exactly. The rest are patched.
_LEAST_EXACT_SHARE = 0.5


def holds_integers(values: np.ndarray) -> bool:
    """Tell whether all values are integers, whatever their type."""
    return values.dtype.kind != "f" or bool(np.all(values == np.rint(values)))


def fit_lattice(
    samples: np.ndarray, valid: np.ndarray, nodata: np.generic | None, bounds: np.ndarray
) -> tuple[Lattice, np.ndarray]:
    """Choose a lattice for the correction stage, given each band's largest error.

    Returns
    -------
    lattice : Lattice
    steps : ndarray of int64 of shape (n_bands,)
        The largest step of the quantiser, in levels, that keeps each band within its bound.
    """
    dtype, n_bands = samples.dtype, len(samples)
    units, depths = np.ones(n_bands), np.zeros(n_bands, np.int64)
    integral = np.ones(n_bands, bool)
    digits = FLOAT64_DIGITS
    if not is_own_level(dtype):
        with np.errstate(over="ignore", invalid="ignore"):
            if dtype.kind == "f" and np.all((samples.astype(np.float32) == samples) | ~valid):
                digits = FLOAT32_DIGITS
        for band, plane in enumerate(samples):
            values = plane[valid[band]]
            # A float band of which the sample has nothing may hold any values elsewhere.
            integral[band] = holds_integers(values) if len(values) else dtype.kind != "f"
            units[band], depths[band] = _fit_band(values, float(bounds[band]), bool(integral[band]), digits)

    # A band with fractions needs its levels exactly.
    steps = np.where(depths == 0, steps_within(bounds, units, integral), 1)
    return Lattice(dtype, nodata, units, depths, digits), steps


def steps_within(bounds: np.ndarray, units: np.ndarray, integral: np.ndarray) -> np.ndarray:
    """Find the largest steps, in levels of the given units, that keep the errors within bounds."""
    # Rounding to levels uses up half a level of the bound, unless the samples are levels already.
    with np.errstate(over="ignore"):
        slack = bounds / units - np.where(integral & (units == 1), 0, 0.5)
    return 2 * np.clip(np.floor(slack), 0, LEVEL_LIMIT // 2).astype(np.int64) + 1


def fit_uniform_lattice(
    samples: np.ndarray, valid: np.ndarray, nodata: np.generic | None, rmse: float | None
) -> Lattice:
    """Choose one unit for all bands and no fractions, so that an error of one level weighs the same in each."""
    n_bands, n_pixels = samples.shape
    stride = n_pixels // _MOST_VALUES + 1
    bands = [plane[known][::stride].astype(np.float64) for plane, known in zip(samples, valid, strict=True)]
    bands = [values for values in bands if len(values)]
    unit = 1.0
    if bands:
        finest = max(map(_finest_unit, bands))
        allows_integers = not rmse or rmse >= _LEAST_RMSE_FOR_INTEGERS
        if samples.dtype.kind != "f" or (allows_integers and all(map(holds_integers, bands))):
            unit = max(finest, 1.0)
        elif rmse:
            unit = max(finest, _power_of_two_below(rmse / _LEVELS_PER_RMSE))
        else:
            unit = _CODES_ONLY_COARSENING * finest
    return Lattice(samples.dtype, nodata, np.full(n_bands, unit), np.zeros(n_bands, np.int64), FLOAT64_DIGITS)


def _fit_band(values: np.ndarray, bound: float, integral: bool, digits: int) -> tuple[float, int]:
    """Choose the unit and the depth of a band that has these valid values."""
    if not len(values):
        if integral or not bound:
            return 1.0, 0
        return _power_of_two_below(bound / _LEVELS_PER_BOUND), 0
    some = values[:: len(values) // _MOST_VALUES + 1].astype(np.float64)
    finest = _finest_unit(some)
    if integral and finest <= 1:
        return 1.0, 0
    if bound >= finest:
        return max(finest, _power_of_two_below(bound / _LEVELS_PER_BOUND)), 0

    # The bound is finer than levels can be. Unless the values are scaled counts, the band needs fractions.
    with np.errstate(all="ignore"):
        factor = None if integral or bound else _common_factor(values)
        if factor:
            return factor, 0
        spread = float(np.median(np.abs(np.diff(some)))) if len(some) > 1 else 0.0
    unit = finest
    if 0 < spread < np.inf:
        unit = max(finest, _power_of_two_below(spread / _LEVELS_PER_SPREAD))
    if not bound and not integral:
        return unit, digits
    # The fractions reach down to the bound, and never below one for integers.
    resolution = _power_of_two_below(bound)
    if integral:
        resolution = max(resolution, 1)
    return unit, int(np.clip(np.log2(unit) - np.log2(resolution), 1, digits))


def _power_of_two_below(value: float) -> float:
    """Round down to a power of two that a unit may be."""
    _, exponent = np.frexp(np.clip(value, MIN_UNIT, MAX_FLOAT))
    return float(2.0 ** (exponent - 1))


def _finest_unit(values: np.ndarray) -> float:
    """Find the smallest power of two under which a band's levels stay well in range."""
    size = float(np.quantile(np.abs(values), _SIZE_QUANTILE, method="lower"))
    return 2 * _power_of_two_below(size * 2.0**-_SIZE_BITS)


def _common_factor(values: np.ndarray) -> float | None:
    """Find the factor that turned counts into these floats, as in reflectance stored as count / 10000."""
    distinct = np.unique(values).astype(np.float64)
    if not _FEWEST_DISTINCT <= len(distinct) <= _MOST_DISTINCT_SHARE * len(values):
        return None
    distances = np.diff(distinct)
    factor = distances.min()
    # A rough factor miscounts large values, so least squares refines it on ever larger ones.
    for spans in (np.sort(distances)[: len(distinct) // 2], distances, distinct):
        counts = np.rint(spans / factor)
        if not 0 < np.abs(counts).max() < 1 << _SIZE_BITS:
            return None
        factor = float(spans @ counts / (counts @ counts))
    if not MIN_UNIT < factor < MAX_FLOAT:
        return None
    # The counts may have been divided by an integer, or multiplied by a float of either precision.
    for unit in (1 / max(round(1 / factor), 1), float(np.float32(factor)), factor):
        if not unit:  # too small for a float32
            continue
        restored = (np.rint(distinct / unit) * unit).astype(values.dtype)
        if np.mean(restored == distinct) > _LEAST_EXACT_SHARE:
            return unit
    return None
