"""A tile's ceilings: the highest value of each band, which comes back exactly and which no sample exceeds.

Where a tile has saturated samples, that value is theirs, whether or not the scene's sample met any. See part 8 of
"A tile" in docs/format.md. Samples and their flags are (band, row, column).
"""

import numpy as np

from stac_hsi_ae.kernel import kernel

# A ceiling that this many samples share is taken for saturation, which no other sample may then seem to reach.
_FEWEST_SATURATED = 3


def find_ceilings(samples: np.ndarray, usable: np.ndarray | None) -> np.ndarray:
    """Find each band's highest usable value, in the samples' type."""
    if usable is None:
        return samples.max(axis=(1, 2))
    limits = np.finfo(samples.dtype) if samples.dtype.kind == "f" else np.iinfo(samples.dtype)
    return np.where(usable, samples, limits.min).max(axis=(1, 2))


def lift_to_ceilings(
    levels: np.ndarray, samples: np.ndarray, ceilings: np.ndarray, largest_steps: np.ndarray
) -> np.ndarray:
    """Raise the levels of the samples at the ceilings, so that no step rounds them to below the ceiling."""
    # One more level makes up for rounding a sample down to its level.
    lifts = np.where(largest_steps > 1, largest_steps // 2 + 1, 0)
    at_ceiling = np.flatnonzero(samples == ceilings[:, None, None])
    lifted = levels.copy()
    lifted.ravel()[at_ceiling] += lifts[at_ceiling // levels[0].size].astype(np.int32)
    return lifted


@kernel
def apply_ceilings(samples: np.ndarray, ceilings: np.ndarray) -> None:
    """Replace each sample that is above its band's ceiling by that ceiling."""
    for band in range(len(samples)):
        plane, ceiling = samples[band].ravel(), ceilings[band]
        for i in range(len(plane)):
            plane[i] = ceiling if plane[i] > ceiling else plane[i]


@kernel
def flag_saturation(
    samples: np.ndarray, restored: np.ndarray, ceilings: np.ndarray, saturation: np.ndarray, flags: np.ndarray
) -> None:
    """Flag the changed samples that are at a ceiling, or are saturated, or would seem so once restored.

    Samples and flags are (band, pixel). ``saturation`` is each band's level of saturation as far as it is known,
    and otherwise infinity. It lies below the ceiling where higher values mark faulty samples.
    """
    for band in range(len(samples)):
        source, decoded, changed, ceiling = samples[band], restored[band], flags[band], ceilings[band]
        count = 0
        for i in range(len(source)):
            count += source[i] == ceiling
        limit = saturation[band]
        if count >= _FEWEST_SATURATED:
            limit = min(limit, np.float64(ceiling))
        for i in range(len(source)):
            is_high = (source[i] == ceiling) | (source[i] >= limit) | (decoded[i] >= limit)
            changed[i] |= is_high & (source[i] != decoded[i])
