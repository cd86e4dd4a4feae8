"""Each band's noise, which is what a regression on all the other bands leaves of it.

See "The default" in docs/error-bounds.md.
"""

import math
from dataclasses import dataclass

import numpy as np

# Fewer bands than this do not explain each other's signal, which would then count as noise.
FEWEST_BANDS = 24
# The regression needs several pixels for each of its coefficients, and a median needs some pixels in all.
FEWEST_PIXELS_PER_BAND = 3
FEWEST_PIXELS = 200
# A regression on a few neighbouring bands needs only this many, as a scene of 8 by 8 has.
_FEWEST_PIXELS_WITHIN_REACH = 60
# A pixel is a candidate if more than this share of its bands is valid. Only complete ones are used in the end.
_LEAST_VALID_SHARE = 0.98
# To save time, the candidates are thinned to about this many, or to this many for each band if that is more.
_MOST_PIXELS = 12_000
_MOST_PIXELS_PER_BAND = 4
# A rough estimate takes this many, which puts a band's figure within a few per cent.
_MOST_PIXELS_IF_ROUGH = 4000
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


@dataclass(frozen=True)
class Regression:
    """Some bands, each regressed on all the others. Values and errors are divided by their band's scale.

    Attributes
    ----------
    bands, pixels : ndarray of int
        The bands that take part, and the pixels that were used, which are valid in all of them.
    scales : ndarray of shape (n_bands,)
        Each band's largest magnitude.
    values, errors : ndarray of shape (n_bands, n_pixels)
        The samples less their mean, and what the regression leaves of them.
    coefficients : ndarray of shape (n_bands, n_bands)
        The matrix that turns centred values into errors.
    sigmas : ndarray of shape (n_bands,)
        A robust standard deviation of the errors.
    n_terms : int
        The number of terms that each band was regressed on, with the constant.
    """

    bands: np.ndarray
    pixels: np.ndarray
    scales: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    coefficients: np.ndarray
    sigmas: np.ndarray
    n_terms: int

    @property
    def freedom(self) -> float:
        """The factor by which noise exceeds the errors, since each term has fitted away one degree of freedom."""
        return np.sqrt(len(self.pixels) / (len(self.pixels) - self.n_terms))


def fewest_pixels(n_bands: int) -> int:
    """Give the number of distinct pixels from which on the noise of so many live bands can be measured."""
    return max(FEWEST_PIXELS_PER_BAND * n_bands, FEWEST_PIXELS)


def estimate_noise(samples: np.ndarray, valid: np.ndarray, is_rough: bool = False) -> np.ndarray:
    """Estimate what no predictor can explain of each band, as one standard deviation for the whole scene.

    The arguments are those of ``regress_bands``. The result is 0 for a band that the regression leaves out.
    """
    noise = np.zeros(len(samples))
    regression = regress_bands(samples, valid, is_rough=is_rough)
    if regression is None:
        return noise
    sigmas = regression.sigmas
    # Noise differs from one pixel to the next. What does not is signal that only this band holds.
    for series in (regression.errors, regression.values):
        between_neighbours = _robust_sigma(np.diff(series, axis=1)) / np.sqrt(2)
        sigmas = np.minimum(sigmas, _NEIGHBOUR_ALLOWANCE * between_neighbours)
    noise[regression.bands] = sigmas * regression.scales * regression.freedom
    return noise


def regress_bands(
    samples: np.ndarray, valid: np.ndarray, reach: int | None = None, is_rough: bool = False
) -> Regression | None:
    """Regress each band on the others, leaving out those that are mostly missing.

    Parameters
    ----------
    samples : ndarray of shape (n_bands, n_pixels)
        Pixels in the order of the raster, without repeats.
    valid : ndarray of bool in the same shape
        Which samples count.
    reach : int, optional
        Use only so many bands on either side of each. That needs few pixels, and leaves more of the signal.
    is_rough : bool, default=False
        Use fewer pixels, where the result sets no bound.

    Returns
    -------
    Regression or None
        None where noise cannot be told from signal: with few bands, few pixels or unrelated bands.
    """
    counts = valid.sum(axis=1)
    bands = np.flatnonzero(counts > counts.max(initial=0) / 2)
    if len(bands) < FEWEST_BANDS:
        return None
    pixels = np.flatnonzero(valid[bands].mean(axis=0) > _LEAST_VALID_SHARE)
    n_terms = len(bands) if reach is None else 2 * reach + 1
    if len(pixels) < (fewest_pixels(n_terms) if reach is None else _FEWEST_PIXELS_WITHIN_REACH):
        return None
    most_pixels = _MOST_PIXELS_IF_ROUGH if is_rough else _MOST_PIXELS
    run_stride = math.ceil(len(pixels) / max(most_pixels, _MOST_PIXELS_PER_BAND * len(bands)))
    run_numbers = np.arange(len(pixels)) // _RUN_PIXELS
    pixels = pixels[run_numbers % run_stride == 0]
    known = valid[bands].take(pixels, axis=1)
    complete = known.all(axis=0)
    n_pixels = int(complete.sum())
    if n_pixels < FEWEST_PIXELS_PER_BAND * n_terms:
        return None

    # Each band is scaled to 1, so that no square overflows, and centred.
    values = np.where(known, samples[bands].take(pixels, axis=1), 0).astype(np.float64)
    scales = np.abs(values).max(axis=1) + _TINY_VALUE
    values /= scales[:, None]
    values -= values.sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True)
    values = values[:, complete]

    weights = np.ones(n_pixels)
    for _ in range(_REGRESSIONS):
        centred = values - (values @ weights / weights.sum())[:, None]
        coefficients = _coefficients(centred, weights, n_terms)
        errors = coefficients @ centred
        sigmas = _robust_sigma(errors)
        # Fires, glints and dead detectors would bend the regression, so such pixels count for less next time.
        variances = ((errors / (sigmas[:, None] + _TINY)) ** 2).mean(axis=0)
        weights = 1 / np.maximum(variances / _OUTLIER_VARIANCES, 1)
    # Bands that do not explain each other, such as principal components, leave their signal unexplained too.
    if np.median(sigmas / (_robust_sigma(centred) + _TINY)) > _MOST_UNEXPLAINED:
        return None
    return Regression(bands, pixels[complete], scales, values, errors, coefficients, sigmas, n_terms)


def _coefficients(centred: np.ndarray, weights: np.ndarray, n_terms: int) -> np.ndarray:
    """Regress each band of (band, pixel) on the others of its ``n_terms`` nearest, under weights for the pixels."""
    weighted = centred * np.sqrt(weights)
    gram = weighted @ weighted.T
    gram += np.diag(_RIDGE * np.diag(gram) + _TINY)
    # Each row of the inverse, divided by its diagonal entry, holds the coefficients of one band's regression.
    if n_terms == len(gram):
        precision = np.linalg.inv(gram)
    else:
        bands = np.arange(len(gram))
        firsts = np.clip(bands - n_terms // 2, 0, len(gram) - n_terms)
        nearest = firsts[:, None] + np.arange(n_terms)
        inverses = np.linalg.inv(gram[nearest[:, :, None], nearest[:, None, :]])
        precision = np.zeros_like(gram)
        precision[bands[:, None], nearest] = inverses[bands, bands - firsts]
    return precision / np.diag(precision)[:, None]


def _robust_sigma(values: np.ndarray) -> np.ndarray:
    """Estimate each row's standard deviation about zero from the median of its magnitudes."""
    middle = values.shape[1] // 2
    return _SIGMA_PER_MEDIAN * np.partition(np.abs(values), middle, axis=1)[:, middle]
