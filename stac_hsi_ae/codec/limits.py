"""A tile's limits: for each band a floor and a ceiling, which come back exactly and which no sample passes.

Where a tile has saturated samples, the ceiling is their value, whether or not the scene's sample met any. The floor
does the same for samples that were clipped at zero. See part 8 of "A tile" in docs/format.md.

Limits are (2, band) in the samples' type, with the floors first. Samples are (band, row, column) unless stated.
"""

import numpy as np
from numpy import int32

from stac_hsi_ae.codec.lattice import LEVEL_LIMIT, is_own_level
from stac_hsi_ae.codec.stages.prediction import Predictor
from stac_hsi_ae.kernel import kernel

# A band's lowest or highest value is taken for clipping if this many samples of the tile share it.
_FEWEST_CLIPPED = 3


def find_limits(samples: np.ndarray, usable: np.ndarray | None) -> np.ndarray:
    """Find each band's highest usable value, and the one that it was clipped to, or else the lowest of the type."""
    extremes = np.finfo(samples.dtype) if samples.dtype.kind == "f" else np.iinfo(samples.dtype)
    flat = samples.reshape(len(samples), -1)
    if usable is None:
        lowest, ceilings = flat.min(axis=1), flat.max(axis=1)
    else:
        lowest = np.where(usable, samples, extremes.max).min(axis=(1, 2))
        ceilings = np.where(usable, samples, extremes.min).max(axis=(1, 2))
    floors = np.where(_count_equal(flat, lowest) < _FEWEST_CLIPPED, extremes.min, lowest).astype(
        samples.dtype
    )
    for band in np.flatnonzero(lowest < 0):
        # Zeros that outnumber the negative samples were clipped too. Those few are patched.
        values = samples[band] if usable is None else samples[band][usable[band]]
        if np.count_nonzero(values == 0) >= max(_FEWEST_CLIPPED, int((values < 0).sum())):
            floors[band] = 0
    return np.array([floors, ceilings])


def push_past_limits(
    levels: np.ndarray, samples: np.ndarray, limits: np.ndarray, predictor: Predictor
) -> np.ndarray:
    """Move the levels of the samples at the limits outwards, so that no step rounds them to within the limits."""
    flat = levels.reshape(len(levels), -1), samples.reshape(len(levels), -1)
    at_limits = [
        limit.astype(np.int64) if is_own_level(samples.dtype) else _levels_at(*flat, limit)
        for limit in limits
    ]
    steps = np.array([predictor.steps_at(level) for level in at_limits])
    # One more level makes up for rounding a sample to its level.
    distances = np.where(steps > 1, steps // 2 + 1, 0).astype(np.int32)
    pushed = np.empty_like(levels)
    _push(*flat, limits, distances, pushed.reshape(len(levels), -1))
    return pushed


@kernel
def _count_equal(samples: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Count the samples (band, pixel) that have their band's value."""
    counts = np.empty(len(samples), np.int64)
    for band in range(len(samples)):
        count, value = int32(0), values[band]
        for i in range(samples.shape[1]):
            count = int32(count + (samples[band, i] == value))
        counts[band] = count
    return counts


@kernel
def _levels_at(levels: np.ndarray, samples: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Find the level of the samples (band, pixel) that have their band's value. Where none has, it is the lowest."""
    found = np.empty(len(samples), np.int64)
    for band in range(len(samples)):
        level, value = int32(-LEVEL_LIMIT), values[band]
        for i in range(samples.shape[1]):
            level = max(level, levels[band, i] if samples[band, i] == value else int32(-LEVEL_LIMIT))
        found[band] = level
    return found


@kernel
def _push(
    levels: np.ndarray, samples: np.ndarray, limits: np.ndarray, distances: np.ndarray, out: np.ndarray
) -> None:
    for band in range(len(samples)):
        floor, ceiling, down, up = limits[0, band], limits[1, band], distances[0, band], distances[1, band]
        for i in range(samples.shape[1]):
            out[band, i] = (
                levels[band, i] - down * (samples[band, i] == floor) + up * (samples[band, i] == ceiling)
            )


@kernel(allocates=False)
def apply_limits(samples: np.ndarray, limits: np.ndarray) -> None:
    """Raise the samples (band, pixel) below their band's floor to it, and then lower those above its ceiling."""
    for band in range(len(samples)):
        plane, floor, ceiling = samples[band], limits[0, band], limits[1, band]
        for i in range(len(plane)):
            raised = floor if plane[i] < floor else plane[i]
            plane[i] = ceiling if raised > ceiling else raised


@kernel
def flag_clipped(
    samples: np.ndarray, restored: np.ndarray, limits: np.ndarray, saturation: np.ndarray, flags: np.ndarray
) -> None:
    """Flag the changed samples that are at a limit, or are saturated, or would seem so once restored.

    Samples and flags are (band, pixel). ``saturation`` is each band's level of saturation as far as it is known,
    and otherwise infinity. It lies below the ceiling where higher values mark faulty samples.
    """
    for band in range(len(samples)):
        source, decoded, changed = samples[band], restored[band], flags[band]
        floor, ceiling, saturated = limits[0, band], limits[1, band], saturation[band]
        count = 0
        for i in range(len(source)):
            count += source[i] == ceiling
        if count >= _FEWEST_CLIPPED:
            saturated = min(saturated, np.float64(ceiling))
        for i in range(len(source)):
            is_at_limit = (source[i] <= floor) | (source[i] == ceiling)
            is_saturated = (source[i] >= saturated) | (decoded[i] >= saturated)
            changed[i] |= (is_at_limit | is_saturated) & (source[i] != decoded[i])
