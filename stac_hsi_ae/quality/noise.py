"""A source's noise, from the differences between neighbouring pixels that are alike.

The encoder sets its bounds from a regression of each band on all others. To check those bounds, this shares no
code, sample or model with it. See "The noise in `evaluate`" in docs/methods.md.
"""

from collections.abc import Sequence

import numpy as np

from stac_hsi_ae.quality.sample import SampledPixels

# With fewer pairs of neighbours than this, chance alone moves an estimate by more than a tenth.
_FEWEST_PAIRS = 50
# Pairs compete in runs of this many of about the same brightness, or else only the dark ones would count as alike.
_RUN_PAIRS = 8
# A neighbour that is brighter by more than this many times a pixel's own size has 1.7 times its shot noise.
_MOST_RISE = 2
# The largest differences, such as those at a fire or a dead detector, are cut back to this quantile.
_CUT_QUANTILE = 0.95
# The root mean square of a standard normal law that is cut there.
_CUT_RMS = 0.955
# A band of which the adjacent ones leave less than this share was computed from them, and has no noise of its own.
_LEAST_OWN_SHARE = 1e-5

# A band with no more values than this holds flags or classes.
_MOST_CLASSES = 12
# So does one in which this share of the pixels equal their neighbour in one direction.
_LEAST_EQUAL_SHARE = 0.75


def find_noiseless_bands(pixels: SampledPixels) -> np.ndarray:
    """Flag the bands that hold flags, classes or other values without noise, as bools of shape (n_bands,)."""
    ordered = np.sort(pixels.values, axis=1)
    n_values = 1 + np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)
    n_valid = np.count_nonzero(np.isfinite(ordered), axis=1)
    is_noiseless = (n_values <= _MOST_CLASSES) & (n_valid >= _FEWEST_PAIRS)
    for changes in pixels.changes[0]:
        changes = changes[:, _are_distinct(changes)]
        n_pairs = np.count_nonzero(np.isfinite(changes), axis=1)
        n_equal = np.count_nonzero(changes == 0, axis=1)
        is_noiseless |= (n_equal >= _LEAST_EQUAL_SHARE * n_pairs) & (n_pairs >= _FEWEST_PAIRS)
    return is_noiseless


def without_shores(pixels: SampledPixels, neighbour: tuple[int, ...]) -> np.ndarray:
    """Give the changes to one (distance, direction) of neighbour, with NaN where that is far brighter.

    Along a river most pairs reach the land, whose noise is not the water's.
    """
    changes = pixels.changes[neighbour]
    rises = np.nansum(changes, axis=0, dtype=np.float64)
    sizes = np.nansum(np.abs(pixels.values), axis=0, dtype=np.float64)
    return np.where(rises > _MOST_RISE * sizes, np.nan, changes)


def measure_noise(changes_by_level: Sequence[np.ndarray]) -> np.ndarray:
    """Estimate the standard deviation of each band's noise at each level of brightness.

    Parameters
    ----------
    changes_by_level : sequence of ndarray of shape (n_bands, n_pixels)
        The difference to a neighbour, from dark pixels to bright, with NaN for a sample that is missing.

    Returns
    -------
    ndarray of shape (n_levels, n_bands)
        The noise, or NaN where there are too few pairs.
    """
    varied = np.array([_in_varied_bands(changes) for changes in changes_by_level])
    flat = np.array([_in_flat_bands(changes) for changes in changes_by_level])
    # The few changes in flat water may all be at its shore, so they count for no more than any other level's noise.
    flat = np.minimum(flat, np.nan_to_num(np.fmin.reduce(varied), nan=np.inf))
    # A difference holds the noise of two pixels.
    return np.where(np.isnan(varied), flat, varied) / np.sqrt(2)


def _in_varied_bands(changes: np.ndarray) -> np.ndarray:
    """Give the size of the changes that is not texture, or NaN for a band in which few pairs differ."""
    sizes = np.full(len(changes), np.nan)
    n_changed = np.count_nonzero(np.abs(changes) > 0, axis=1)
    is_varied = n_changed >= 2 * _FEWEST_PAIRS  # Half of the pairs are dropped.
    if is_varied.any():
        changes = changes[is_varied]
        changes = changes.compress(_are_distinct(changes), axis=1)
        # In units of each band's mean change, no square overflows and all bands count alike.
        scales = np.nansum(np.abs(changes), axis=1, dtype=np.float64) / n_changed[is_varied]
        own = _robust_rms(_without_texture(_most_alike(changes / scales[:, None])))
        sizes[is_varied] = np.where(own > _LEAST_OWN_SHARE, own * scales, np.nan)
    return sizes


def _in_flat_bands(changes: np.ndarray) -> np.ndarray:
    """Give the mean size of the changes in the bands where most pairs are equal, as in clipped water, or else NaN."""
    n_equal = np.count_nonzero(changes == 0, axis=1)
    n_changed = np.count_nonzero(np.isfinite(changes), axis=1) - n_equal
    is_flat = n_equal >= np.maximum(n_changed, _FEWEST_PAIRS)
    sizes = np.full(len(changes), np.nan)
    sums = np.nansum(np.abs(changes[is_flat]), axis=1, dtype=np.float64)
    sizes[is_flat] = sums / np.maximum(n_changed[is_flat], 1)
    return sizes


def _are_distinct(changes: np.ndarray) -> np.ndarray:
    """Flag the pairs of (band, pair) that differ at all. Resampling repeats pixels, noise and all."""
    return (np.abs(changes) > 0).any(axis=0)


def _most_alike(changes: np.ndarray) -> np.ndarray:
    """Keep the half of the pairs of (band, pair) whose two pixels are closest in brightness."""
    n_runs = changes.shape[1] // _RUN_PAIRS
    steps = np.abs(np.nansum(changes[:, : n_runs * _RUN_PAIRS], axis=0)).reshape(n_runs, _RUN_PAIRS)
    in_run = np.argsort(steps, axis=1, kind="stable")[:, : _RUN_PAIRS // 2]
    return changes.take((in_run + _RUN_PAIRS * np.arange(n_runs)[:, None]).ravel(), axis=1)


def _without_texture(changes: np.ndarray) -> np.ndarray:
    """Take from each band of (band, pair) what the two adjacent ones show too, which is the ground's texture."""
    n_bands = len(changes)
    if n_bands < 3:
        return changes
    # The first and the last band have both of theirs on one side.
    before = np.append(2, np.arange(n_bands - 1))
    after = np.append(np.arange(1, n_bands), n_bands - 3)
    trios = np.stack([changes, changes[before], changes[after]], axis=1)
    is_missing = np.isnan(trios.sum(axis=1))
    np.copyto(trios, 0, where=is_missing[:, None])
    products = trios @ trios.transpose(0, 2, 1)
    weights = products[:, :1, 1:] @ np.linalg.pinv(products[:, 1:, 1:], hermitian=True)
    left = trios[:, 0] - (weights @ trios[:, 1:])[:, 0]
    left[is_missing] = np.nan
    # The adjacent bands bring in noise of their own, which is taken to be as large as this band's.
    return left / np.sqrt(1 + (weights**2).sum(axis=2))


def _robust_rms(values: np.ndarray) -> np.ndarray:
    """Give the root mean square of each band of (band, pair), with outliers cut back, or NaN for too few pairs.

    An outlier is large for its own pair. Otherwise the land in a level of mostly water would be cut, and its errors
    would be held against the water's noise.
    """
    magnitudes = np.abs(values)
    pair_sizes = _quantile((magnitudes / _quantile(magnitudes, 0.5)[:, None]).T, 0.5)
    cuts = np.outer(_quantile(magnitudes / pair_sizes, _CUT_QUANTILE), pair_sizes)
    counts = np.count_nonzero(np.isfinite(values), axis=1)
    squares = np.nansum(np.minimum(magnitudes, cuts) ** 2, axis=1)
    return np.sqrt(squares / np.where(counts >= _FEWEST_PAIRS, counts, np.nan)) / _CUT_RMS


def _quantile(magnitudes: np.ndarray, share: float) -> np.ndarray:
    """Give a quantile of the values above zero in each row, or NaN. ``np.nanquantile`` would loop over the rows."""
    is_counted = magnitudes > 0
    ordered = np.sort(np.where(is_counted, magnitudes, np.nan), axis=1)  # NaN comes last.
    return ordered[np.arange(len(ordered)), (share * is_counted.sum(axis=1)).astype(int)]
