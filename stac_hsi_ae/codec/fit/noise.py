"""Each band's noise, which is what a regression on all the other bands leaves of it.

See "The default" in docs/error-bounds.md.
"""

import math

import numpy as np

# Fewer bands than this do not explain each other's signal, which would then count as noise.
FEWEST_BANDS = 24
# The regression needs several pixels for each of its coefficients, and a median needs some pixels in all.
FEWEST_PIXELS_PER_BAND = 3
FEWEST_PIXELS = 200
# A pixel is a candidate if more than this share of its bands is valid. Only complete ones are used in the end.
_LEAST_VALID_SHARE = 0.98
# To save time, the candidates are thinned to about this many, or to this many for each band if that is more.
_MOST_PIXELS = 12_000
_MOST_PIXELS_PER_BAND = 4
# They are kept in runs of this length, so that most still have a neighbour to be compared with.
_RUN_PIXELS = 32

# The standard deviation of a normal law, over the median of its magnitudes.
_SIGMA_PER_MEDIAN = 1.4826
# The second regression gives less weight to the pixels that the first could not explain.
_REGRESSIONS = 2
# Those are the pixels whose mean squared error is more than this many variances of the noise.
_OUTLIER_VARIANCES = 2
# If the median band keeps more than this share of its spread, the bands do not explain each other.
_MOST_UNEXPLAINED = 0.5
# Noise alone gives the same estimate from neighbours as from the regression. It may be this many times larger.
_NEIGHBOUR_ALLOWANCE = 2

# Added to the Gram matrix's diagonal, as a share of it, so that identical bands can be solved for.
_RIDGE = 1e-12
# These keep divisors above zero: for values in their own units, and for values that are scaled to 1.
_TINY_VALUE = 1e-300
_TINY = 1e-30
# Rounding to three digits can add half a percent, so that much is taken off first.
_BEFORE_ROUNDING = 0.995


def estimate_noise(samples: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Estimate the standard deviation of each band's noise.

    Parameters
    ----------
    samples : ndarray of shape (n_bands, n_pixels)
        Pixels in the order of the raster, without repeats.
    valid : ndarray of bool in the same shape
        Which samples count.

    Returns
    -------
    ndarray of shape (n_bands,)
        The noise, or 0 where it cannot be told from signal: with few bands, few pixels or unrelated bands, and in
        a band that is mostly missing.
    """
    noise = np.zeros(len(samples))
    counts = valid.sum(axis=1)
    bands = np.flatnonzero(counts > counts.max(initial=0) / 2)
    if len(bands) < FEWEST_BANDS:
        return noise
    pixels = np.flatnonzero(valid[bands].mean(axis=0) > _LEAST_VALID_SHARE)
    if len(pixels) < max(FEWEST_PIXELS_PER_BAND * len(bands), FEWEST_PIXELS):
        return noise
    run_stride = math.ceil(len(pixels) / max(_MOST_PIXELS, _MOST_PIXELS_PER_BAND * len(bands)))
    run_numbers = np.arange(len(pixels)) // _RUN_PIXELS
    pixels = pixels[run_numbers % run_stride == 0]
    known = valid[bands].take(pixels, axis=1)
    complete = known.all(axis=0)
    n_pixels = int(complete.sum())
    if n_pixels < FEWEST_PIXELS_PER_BAND * len(bands):
        return noise

    # Each band is scaled to 1, so that no square overflows, and centred.
    values = np.where(known, samples[bands].take(pixels, axis=1), 0).astype(np.float64)
    scales = np.abs(values).max(axis=1) + _TINY_VALUE
    values /= scales[:, None]
    values -= values.sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True)
    values = values[:, complete]

    weights = np.ones(n_pixels)
    for _ in range(_REGRESSIONS):
        centred = values - (values @ weights / weights.sum())[:, None]
        errors = _regression_errors(centred, weights)
        sigmas = _robust_sigma(errors)
        # Fires, glints and dead detectors would bend the regression, so such pixels count for less next time.
        variances = ((errors / (sigmas[:, None] + _TINY)) ** 2).mean(axis=0)
        weights = 1 / np.maximum(variances / _OUTLIER_VARIANCES, 1)
    # Bands that do not explain each other, such as principal components, leave their signal unexplained too.
    if np.median(sigmas / (_robust_sigma(centred) + _TINY)) > _MOST_UNEXPLAINED:
        return noise
    # Noise differs from one pixel to the next. What does not is signal that only this band holds.
    for series in (errors, values):
        between_neighbours = _robust_sigma(np.diff(series, axis=1)) / np.sqrt(2)
        sigmas = np.minimum(sigmas, _NEIGHBOUR_ALLOWANCE * between_neighbours)
    # The regression has fitted away one degree of freedom of the noise for each band.
    noise[bands] = sigmas * scales * np.sqrt(n_pixels / (n_pixels - len(bands)))
    return noise


def noise_bounds(noise: np.ndarray, integral: np.ndarray) -> np.ndarray:
    """Round the noise down to bounds: to an integer in the ``integral`` bands, and otherwise to three digits."""
    short = np.array([float(f"{value * _BEFORE_ROUNDING:.3g}") for value in noise])
    return np.where(integral, np.floor(noise), short)


def _regression_errors(centred: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Regress each band of (band, pixel) on all the others, under weights for the pixels, and return the errors."""
    weighted = centred * np.sqrt(weights)
    gram = weighted @ weighted.T
    # Each row of the inverse, divided by its diagonal entry, holds the coefficients of one band's regression.
    precision = np.linalg.inv(gram + np.diag(_RIDGE * np.diag(gram) + _TINY))
    return (precision / np.diag(precision)[:, None]) @ centred


def _robust_sigma(values: np.ndarray) -> np.ndarray:
    """Estimate each row's standard deviation about zero from the median of its magnitudes."""
    middle = values.shape[1] // 2
    return _SIGMA_PER_MEDIAN * np.partition(np.abs(values), middle, axis=1)[:, middle]
