"""A tile's limits: for each band a floor and a ceiling, which come back exactly and which no sample passes.

Where a tile has saturated samples, the ceiling is their value, whether or not the scene's sample met any. The floor
does the same for samples that were clipped at zero. See part 8 of "A tile" in docs/format.md.

Limits are (2, band) in the samples' type, with the floors first. Samples are (band, row, column) unless stated.
"""

import numpy as np

from stac_hsi_ae.codec.stages.prediction import Predictor
from stac_hsi_ae.kernel import kernel

# A band's lowest or highest value is taken for clipping if this many samples of the tile share it.
_FEWEST_CLIPPED = 3


def find_limits(samples: np.ndarray, usable: np.ndarray | None) -> np.ndarray:
    """Find each band's highest usable value, and the one that it was clipped to, or else the lowest of the type."""
    extremes = np.finfo(samples.dtype) if samples.dtype.kind == "f" else np.iinfo(samples.dtype)
    if usable is None:
        lowest, ceilings = samples.min(axis=(1, 2)), samples.max(axis=(1, 2))
    else:
        lowest = np.where(usable, samples, extremes.max).min(axis=(1, 2))
        ceilings = np.where(usable, samples, extremes.min).max(axis=(1, 2))
    counts = [np.count_nonzero(plane == value) for plane, value in zip(samples, lowest, strict=True)]
    floors = np.where(np.less(counts, _FEWEST_CLIPPED), extremes.min, lowest).astype(samples.dtype)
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
    pushed = levels.copy()
    for limit, direction in zip(limits, (-1, 1), strict=True):
        places = np.flatnonzero(samples == limit[:, None, None])
        bands = places // levels[0].size
        limit_levels = np.zeros(len(levels), np.int64)
        limit_levels[bands] = levels.ravel()[places]
        steps = predictor.steps_at(limit_levels)
        # One more level makes up for rounding a sample to its level.
        distances = np.where(steps > 1, steps // 2 + 1, 0).astype(np.int32)
        pushed.ravel()[places] += direction * distances[bands]
    return pushed


@kernel
def apply_limits(samples: np.ndarray, limits: np.ndarray) -> None:
    """Raise the samples that are below their band's floor to it, and then lower those above its ceiling."""
    for band in range(len(samples)):
        plane, floor, ceiling = samples[band].ravel(), limits[0, band], limits[1, band]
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
