"""A Mahalanobis metric learned from the scatter within and between classes."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.scaling import band_scales, safe_divisor
from stac_hsi_ae.analysis.validation import NON_NEGATIVE, POSITIVE, Rules, check_parameters, check_pixels

# A band's noise is estimated in a window of this many bands: itself and its four nearest.
_NOISE_WINDOW = 5
# Added to the diagonal of the bands' correlations. It bounds the weight of a band that is a copy or an
# interpolation of its neighbours.
_CORRELATION_RIDGE = 1e-6
# Bands that do not predict each other, such as codes, seem to be all noise. So that the ridge does not drown
# their scatter, it is at most this many times the mean variance within classes.
_MAX_RELATIVE_RIDGE = 2
# The least ridge, in noise variances, which keeps the within-class scatter positive definite.
_MIN_RIDGE = 1e-6


class MahalanobisMetric(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A linear map to a space whose Euclidean distance is a metric learned from classes.

    Bands are first divided by their noise. Directions in which the classes vary much within themselves are
    then shrunk. Last, a direction whose ratio of between-class to within-class scatter is r is weighted by
    ``sqrt(r / (1 + r) + floor)``.

    Parameters
    ----------
    ridge : float, default=100.0
        Added to the within-class scatter, in noise variances. Only directions in which a class varies by
        more than this are shrunk much. At most twice the mean variance within classes is used.
    floor : float, default=0.5
        The squared weight of a direction that does not separate the classes at all.

    Attributes
    ----------
    mean_ : ndarray of shape (n_bands,)
        The mean of the training pixels.
    noise_ : ndarray of shape (n_bands,)
        The estimated standard deviation of each band's noise.
    components_ : ndarray of shape (n_bands, n_bands)
        The whole map, with one direction in each column: ``transform`` is ``(X - mean_) @ components_``.
    n_features_in_ : int
        The number of bands.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from sklearn.neighbors import KNeighborsClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> from stac_hsi_ae.analysis import MahalanobisMetric
    >>> pixels, classes = make_blobs(90, n_features=8, random_state=0)
    >>> pipeline = make_pipeline(MahalanobisMetric(), KNeighborsClassifier())
    >>> pipeline.fit(pixels[:60], classes[:60]).score(pixels[60:], classes[60:])
    1.0
    """

    _parameter_rules: ClassVar[Rules] = {"ridge": POSITIVE, "floor": NON_NEGATIVE}

    def __init__(self, *, ridge: float = 100.0, floor: float = 0.5) -> None:
        self.ridge = ridge
        self.floor = floor

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn the metric from labelled pixels.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels, with their bands in spectral order.
        y : array-like of shape (n_pixels,)
            Their classes.

        Returns
        -------
        self : MahalanobisMetric
            The fitted estimator.
        """
        check_parameters(self, self._parameter_rules)
        pixels, labels = validate_data(self, X, y, dtype=np.float64)
        n_pixels, n_bands = pixels.shape
        classes, class_index = np.unique(labels, return_inverse=True)
        self.mean_ = pixels.mean(axis=0)
        self.noise_ = band_noise(pixels)
        pixels = (pixels - self.mean_) / self.noise_

        class_means = np.array([pixels[class_index == index].mean(axis=0) for index in range(len(classes))])
        own_means = class_means[class_index]
        deviations = pixels - own_means
        within = deviations.T @ deviations / n_pixels
        between = own_means.T @ own_means / n_pixels

        max_ridge = float(safe_divisor(_MAX_RELATIVE_RIDGE * within.diagonal().mean()))
        ridge = max(min(self.ridge, max_ridge), _MIN_RIDGE)
        ratios, directions = eigh(between, within + ridge * np.eye(n_bands))
        ratios = np.maximum(ratios, 0)
        self.components_ = directions * np.sqrt(ratios / (1 + ratios) + self.floor) / self.noise_[:, None]
        self._n_features_out = n_bands
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Map pixels to the metric's space.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.

        Returns
        -------
        ndarray of shape (n_pixels, n_bands)
            Their coordinates.
        """
        return (check_pixels(self, X) - self.mean_) @ self.components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def band_noise(pixels: np.ndarray) -> np.ndarray:
    """Estimate each band's noise, as the standard deviation of what its nearest bands cannot predict."""
    n_pixels, n_bands = pixels.shape
    scales = band_scales(pixels)
    standardised = (pixels - pixels.mean(axis=0)) / scales
    correlation = standardised.T @ standardised / n_pixels

    size = min(_NOISE_WINDOW, n_bands)
    bands = np.arange(n_bands)
    window_starts = np.clip(bands - size // 2, 0, n_bands - size)
    windows = window_starts[:, None] + np.arange(size)
    window_correlations = correlation[windows[:, :, None], windows[:, None, :]]
    # The diagonal of an inverse correlation matrix is one over the variance that regression leaves.
    inverses = np.linalg.inv(window_correlations + _CORRELATION_RIDGE * np.eye(size))
    place_in_window = bands - window_starts
    return scales / np.sqrt(inverses[bands, place_in_window, place_in_window])
