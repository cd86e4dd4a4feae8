"""Tells what a sensor measured from what must be exact: flags, classes, indices, angles, and saturated samples."""

import numpy as np

from stac_hsi_ae.codec.fit.noise import Regression

# The tests of a band use about this many of its samples.
_MOST_SAMPLES = 4096
# This share of them is clipped at each end.
_CLIPPED_SHARE = 0.05
# Keeps the spread of values that are scaled to 1 above zero.
_TINY = 1e-30
# A band with no more values than this holds classes or flags.
_MOST_CLASSES = 20
# So does one in which more than this share of the samples equal the one before.
_MOST_EQUAL_SHARE = 0.5

# A spectrum is a run of at least this many bands, each of which resembles the one before.
_FEWEST_IN_RUN = 8
# Bands that resemble each other differ by at most this factor in their noise, and in their spread.
_MOST_RATIO = 4
# Their correlation falls short of 1 by at most this much, or by this many times what it does in the median pair.
_MOST_DECORRELATION = 0.1
_MOST_TIMES_MEDIAN = 8
# Where the regression leaves more than this share of a band's spread, noise may hide that correlation.
_NOISY_SHARE = 0.25
# The errors must then have tails: their 99th percentile over their median magnitude is 3.8 for a normal law, and
# 2 for classes that are equally common.
_LEAST_TAIL_RATIO = 3
# A spectrum changes fast at the red edge and beside absorptions. Between two runs, it is enough that a band's
# correlation with the next falls short of 1 by at most this much.
_MOST_INNER_DECORRELATION = 0.3

# Saturation is a value that at least this many samples have, and this many times as many as the values below it.
_FEWEST_IN_PILE = 8
_PILE_RATIO = 8
# It is compared with the mean of so many values below it.
_VALUES_BELOW_PILE = 8


def find_sensor_bands(regression: Regression, noise: np.ndarray) -> np.ndarray:
    """Flag those of the regression's bands that are part of a measured spectrum.

    ``noise`` is each one's typical noise in stored units, or 0 if it has none.
    """
    stride = len(regression.pixels) // _MOST_SAMPLES + 1
    values = regression.values[:, ::stride]
    n_values = 1 + np.count_nonzero(np.diff(np.sort(values, axis=1), axis=1), axis=1)
    equal_shares = (regression.values[:, 1:] == regression.values[:, :-1]).mean(axis=1)
    rows = np.flatnonzero((noise > 0) & (n_values > _MOST_CLASSES) & (equal_shares <= _MOST_EQUAL_SHARE))
    is_sensor = np.zeros(len(noise), bool)
    if len(rows) < _FEWEST_IN_RUN:
        return is_sensor

    # Faulty pixels would decide a band's spread and correlation, so its values are clipped first.
    low, high = np.quantile(values[rows], [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE], axis=1, keepdims=True)
    centred = np.clip(values[rows], low, high)
    centred -= centred.mean(axis=1, keepdims=True)
    spreads = centred.std(axis=1) + _TINY
    decorrelations = 1 - (centred[1:] * centred[:-1]).mean(axis=1) / (spreads[1:] * spreads[:-1])
    are_correlated = decorrelations <= max(
        _MOST_DECORRELATION, _MOST_TIMES_MEDIAN * np.median(decorrelations)
    )
    middles, tails = np.quantile(np.abs(regression.errors[rows, ::stride]), [0.5, 0.99], axis=1)
    has_tails = tails >= _LEAST_TAIL_RATIO * middles
    is_noisy = regression.sigmas[rows] > _NOISY_SHARE * spreads
    are_noisy = (is_noisy[1:] | is_noisy[:-1]) & has_tails[1:] & has_tails[:-1]
    are_alike = _near_previous(noise[rows]) & _near_previous(spreads * regression.scales[rows])

    resemble = are_alike & (are_correlated | are_noisy)
    are_related = resemble | (decorrelations <= _MOST_INNER_DECORRELATION)
    is_sensor[rows] = _in_spectrum(resemble, are_related, are_alike)
    return is_sensor


def _in_spectrum(resemble: np.ndarray, are_related: np.ndarray, are_alike: np.ndarray) -> np.ndarray:
    """Flag the bands in long runs that resemble each other, and some of the bands between such runs.

    Those are the bands that are related to a run, or that make a long run of their own in which noise and spread
    are alike. Each argument compares every band but the first with the one before it.
    """
    certain = _in_long_run(resemble)
    is_inner = np.logical_or.accumulate(certain) & np.logical_or.accumulate(certain[::-1])[::-1]
    relatives = _number_runs(are_related)
    in_own_run = _in_long_run(are_alike & ~certain[1:] & ~certain[:-1])
    return is_inner & (np.isin(relatives, relatives[certain]) | in_own_run)


def _number_runs(follows_previous: np.ndarray) -> np.ndarray:
    return np.cumsum(np.append(True, ~follows_previous))


def _in_long_run(follows_previous: np.ndarray) -> np.ndarray:
    runs = _number_runs(follows_previous)
    return np.bincount(runs)[runs] >= _FEWEST_IN_RUN


def find_saturation(values: np.ndarray) -> float:
    """Find the value at which a band's samples pile up with few or none above, or else give infinity."""
    distinct, counts = np.unique(values, return_counts=True)
    running = np.cumsum(counts)
    for place in np.flatnonzero((counts >= _FEWEST_IN_PILE) & (counts > len(values) - running)).tolist():
        below = counts[max(place - _VALUES_BELOW_PILE, 0) : place]
        if len(below) and counts[place] >= _PILE_RATIO * below.mean():
            return float(distinct[place])
    return np.inf


def _near_previous(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes[1:], sizes[:-1]) <= _MOST_RATIO * np.minimum(sizes[1:], sizes[:-1])
