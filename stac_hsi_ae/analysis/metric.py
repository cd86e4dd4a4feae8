"""A Mahalanobis metric learned from the scatter within and between classes."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg import eigh
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.arrays import checked_pixels, nonzero, spread

_WINDOW = 5


class MahalanobisMetric(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Maps pixels to a space whose Euclidean distance is the learned metric.

    Bands are first divided by their noise. Directions in which a class varies by more than ``ridge`` noise
    variances are then shrunk. Last, a direction whose ratio of between- to within-class scatter is l is
    weighted by sqrt(l / (1 + l) + floor). ``components_`` is the (n_bands, n_bands) product of the three.
    """

    _parameter_constraints: ClassVar[dict] = {
        "ridge": [Interval(Real, 0, None, closed="neither")],
        "floor": [Interval(Real, 0, None, closed="left")],
    }

    def __init__(self, *, ridge: float = 100.0, floor: float = 0.5) -> None:
        self.ridge = ridge
        self.floor = floor

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from pixels (n_pixels, n_bands) and their classes (n_pixels,)."""
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=np.float64)
        _, index = np.unique(y, return_inverse=True)
        self.mean_, self.noise_ = X.mean(axis=0), band_noise(X)
        X = (X - self.mean_) / self.noise_
        centres = np.array([X[index == each].mean(axis=0) for each in range(index.max() + 1)])[index]
        deviations = X - centres
        within, between = deviations.T @ deviations / len(X), centres.T @ centres / len(X)
        # Bands that do not predict each other, such as codes, seem to be all noise; the ridge must then not
        # drown their scatter.
        ridge = min(self.ridge, float(nonzero(2 * within.diagonal().mean())))
        ratios, directions = eigh(between, within + max(ridge, 1e-6) * np.eye(len(within)))
        ratios = np.maximum(ratios, 0)
        self.components_ = directions * np.sqrt(ratios / (1 + ratios) + self.floor) / self.noise_[:, None]
        self._n_features_out = X.shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        return (checked_pixels(self, X) - self.mean_) @ self.components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def band_noise(X: np.ndarray) -> np.ndarray:
    """The standard deviation of what the nearest four bands cannot predict of each band, (n_bands,)."""
    scale, count = spread(X), X.shape[1]
    standard = (X - X.mean(axis=0)) / scale
    size = min(_WINDOW, count)
    bands = np.arange(count)
    first = np.clip(bands - size // 2, 0, count - size)
    windows = first[:, None] + np.arange(size)
    correlation = (standard.T @ standard / len(X))[windows[:, :, None], windows[:, None, :]]
    # The addition bounds the weight of a band that is a copy or an interpolation of its neighbours.
    precision = np.linalg.inv(correlation + 1e-6 * np.eye(size))[bands, bands - first, bands - first]
    return scale / np.sqrt(precision)
