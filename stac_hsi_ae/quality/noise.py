"""A source's noise, from the differences between neighbouring pixels that are alike.

The encoder sets its bounds from a regression of each band on all others. To check those bounds, this shares no
code, sample or model with it. See "The noise" in docs/evaluate.md.
"""

import numpy as np

from stac_hsi_ae.quality.sample import SampledPixels

# With fewer pairs of neighbours than this, chance alone moves an estimate by more than a tenth.
_FEWEST_PAIRS = 50
# Pairs compete in runs of this many of about the same brightness, or else only the dark ones would count as alike.
_RUN_PAIRS = 8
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


def measure_noise(changes: np.ndarray) -> np.ndarray:
    """Estimate the standard deviation of each band's noise among pixels of about one brightness.

    Parameters
    ----------
    changes : ndarray of shape (n_bands, n_pixels)
        The difference to a neighbour, from dark pixels to bright, with NaN for a sample that is missing.

    Returns
    -------
    ndarray of shape (n_bands,)
        The noise, or NaN for a band with too few pairs.
    """
    noise = np.full(len(changes), np.nan)
    magnitudes = np.abs(changes, dtype=np.float64)
    n_pairs = np.count_nonzero(np.isfinite(changes), axis=1)
    n_changed = np.count_nonzero(magnitudes > 0, axis=1)
    is_varied = n_changed >= 2 * _FEWEST_PAIRS  # Half of the pairs are dropped.
    if is_varied.any():
        # In units of each band's mean change, no square overflows and all bands count alike.
        scales = np.nansum(magnitudes[is_varied], axis=1) / n_changed[is_varied]
        scaled = changes[is_varied] / scales[:, None]
        own = _robust_rms(_without_texture(_most_alike(scaled.compress(_are_distinct(scaled), axis=1))))
        noise[is_varied] = np.where(own > _LEAST_OWN_SHARE, own * scales, np.nan)
    # Where most neighbours are equal, as in clipped or coarsely rounded water, there is no texture to take out.
    is_flat = ~is_varied & (n_pairs >= 2 * np.maximum(n_changed, _FEWEST_PAIRS))
    noise[is_flat] = np.sqrt(np.nansum(magnitudes[is_flat] ** 2, axis=1) / n_pairs[is_flat])
    return noise / np.sqrt(2)  # A difference holds the noise of two pixels.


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
    """Give the root mean square of each band of (band, pair), without outliers. It is NaN with too few pairs.

    Each pair is first scaled to a size of 1. Otherwise the land in a level of mostly water would be cut as outliers,
    and its errors would be held against the water's noise.
    """
    counts = np.count_nonzero(np.isfinite(values), axis=1)
    counts = np.where(counts >= _FEWEST_PAIRS, counts, np.nan)
    means = np.nansum(np.abs(values), axis=1) / counts
    with np.errstate(divide="ignore", invalid="ignore"):  # A band or a pair of zeros becomes NaN.
        pair_sizes = _cut_rms((values / means[:, None]).T)
        scaled = _cut_rms(values / pair_sizes)
    return scaled * np.sqrt(np.nansum(pair_sizes**2 * np.isfinite(values), axis=1) / counts)


def _cut_rms(values: np.ndarray) -> np.ndarray:
    """Estimate each row's standard deviation about zero, with its largest values cut back."""
    magnitudes = np.sort(np.abs(values), axis=1)  # NaN comes last.
    counts = np.count_nonzero(np.isfinite(magnitudes), axis=1)
    cuts = magnitudes[np.arange(len(values)), (_CUT_QUANTILE * counts).astype(int)]
    return np.sqrt(np.nansum(np.minimum(magnitudes, cuts[:, None]) ** 2, axis=1) / counts) / _CUT_RMS
