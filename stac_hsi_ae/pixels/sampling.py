"""Random choices of pixels."""

import numpy as np

# The constants of the SplitMix64 generator (Steele, Lea and Flood, 2014).
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)

# A class keeps at least this share of an equal part of the sample, so that rare classes can be learned.
_LEAST_CLASS_SHARE = 0.1

Random = np.random.Generator | np.random.RandomState


def uniform_draws(numbers: np.ndarray, seed: int) -> np.ndarray:
    """Give each pixel a random number in [0, 1) that depends only on its number and the seed.

    Workers that each see a part of the pixels can so agree on one sample without talking to each other.

    Parameters
    ----------
    numbers : ndarray of int
        The pixels' numbers. Pixels with the same number get the same draw.
    seed : int
        Its lowest 32 bits count.

    Returns
    -------
    ndarray of float64
        One draw for each number.
    """
    stream = np.uint64((int(seed) % 2**32) << 32 | 1)
    bits = (numbers.astype(np.uint64) + stream) * _INCREMENT
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    bits ^= bits >> np.uint64(31)
    return (bits >> np.uint64(11)) * 2.0**-53  # the 53 bits that a float64 holds


def subsample(count: int, limit: int, rng: Random) -> np.ndarray:
    """Choose at most ``limit`` of the indices below ``count``.

    Parameters
    ----------
    count : int
        The number of things to choose from.
    limit : int
        The most to choose.
    rng : Generator or RandomState
        The source of randomness.

    Returns
    -------
    ndarray of int
        Distinct indices in rising order.
    """
    return np.sort(rng.permutation(count)[:limit])


def stratified_subsample(classes: np.ndarray, limit: int, rng: Random) -> np.ndarray:
    """Choose about ``limit`` pixels, so that classes shrink in proportion but rare ones are spared.

    Parameters
    ----------
    classes : ndarray of shape (n_pixels,)
        The class of each pixel.
    limit : int
        The number to aim for. Sparing rare classes can add up to a tenth to it.
    rng : Generator or RandomState
        The source of randomness.

    Returns
    -------
    ndarray of int
        Distinct indices into ``classes``, in rising order.
    """
    _, class_index, counts = np.unique(classes, return_inverse=True, return_counts=True)
    least = max(int(_LEAST_CLASS_SHARE * limit / len(counts)), 1)
    quotas = np.maximum(counts * limit // len(classes), least)
    chosen = []
    for index, quota in enumerate(quotas):
        members = np.flatnonzero(class_index == index)
        chosen.append(members[subsample(len(members), quota, rng)])
    return np.sort(np.concatenate(chosen))
