"""Unmixing by regression on synthetic mixtures."""

from typing import ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone

from stac_hsi_ae.analysis.batches import map_batches
from stac_hsi_ae.analysis.distances import median_squared_distance, squared_distances
from stac_hsi_ae.analysis.synthetic import Features, SyntheticUnmixer
from stac_hsi_ae.analysis.validation import (
    COUNT,
    RANDOM_STATE,
    RandomStateLike,
    Rules,
    estimator_with,
    optional,
)

# The number of mixtures that are centres of the kernel; each costs one exponential for every pixel.
_CENTRES = 300
# The RBF kernel's gamma, in units of one over the median squared distance.
_GAMMA = 0.1
# The ridge penalty for each mixture, so that its effect does not depend on their number.
_RIDGE = 5e-6
# An eigenvalue of the centres' kernel below this share of the largest is rounding error.
_EIGENVALUE_TOLERANCE = 1e-10
# Regression draws estimates towards the mean, which leaves a little of every class in every pixel. They are
# multiplied by this before the nearest valid fractions are taken, which sets the smallest to zero.
_STRETCH = 1.1


class RegressionUnmixer(SyntheticUnmixer):
    """Unmixing by regression on synthetic mixtures of a library.

    One regression sees each spectrum as it is, and another sees its shape without its brightness. The
    result is the set of valid fractions that is nearest to their mean.

    Parameters
    ----------
    regressor : estimator, optional
        A scikit-learn regressor that predicts several outputs. By default it is kernel ridge regression.
    n_mixtures : int, default=10000
        The number of synthetic mixtures.
    max_endmembers : int, default=5
        The most spectra in one mixture.
    random_state : int, RandomState or None, default=0
        Seeds the mixtures.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, in the order of the fractions.
    class_index_ : ndarray of int of shape (n_spectra,)
        The position in ``classes_`` of each spectrum's class.
    prior_ : ndarray of shape (n_spectra,)
        The probability with which each spectrum was drawn for the mixtures.
    scale_ : ndarray of shape (n_bands,)
        The typical value of each band, by which pixels are divided.
    axes_ : ndarray of shape (n_bands, n_axes)
        The leading principal axes of the mixtures, on which pixels are projected.
    regressors_ : list of regressors
        The two fitted regressions: on the projection, and on the same scaled to length 1.
    n_features_in_ : int
        The number of bands.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae.analysis import RegressionUnmixer
    >>> library = np.array([[0.05, 0.1, 0.6, 0.3], [0.2, 0.3, 0.3, 0.4]])
    >>> unmixer = RegressionUnmixer(n_mixtures=1000).fit(library, ["grass", "soil"])
    >>> unmixer.transform([0.7 * library[0] + 0.3 * library[1]]).round(1).tolist()
    [[0.7, 0.3]]
    """

    _parameter_rules: ClassVar[Rules] = {
        "regressor": optional(estimator_with("predict")),
        "n_mixtures": COUNT,
        "max_endmembers": COUNT,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        regressor: BaseEstimator | None = None,
        *,
        n_mixtures: int = 10_000,
        max_endmembers: int = 5,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.regressor = regressor
        self.n_mixtures = n_mixtures
        self.max_endmembers = max_endmembers
        self.random_state = random_state

    def _fit_mixtures(self, features: Features, fractions: np.ndarray, rng: np.random.RandomState) -> None:
        self.regressors_ = []
        for kind in features:
            regressor = _KernelRidge() if self.regressor is None else clone(self.regressor)
            self.regressors_.append(regressor.fit(kind, fractions))

    def _predict_fractions(self, features: Features) -> np.ndarray:
        from_scores = self.regressors_[0].predict(features.scores)
        from_shapes = self.regressors_[1].predict(features.shapes)
        # With one class, a regressor may return a vector.
        mean = np.mean([from_scores, from_shapes], axis=0).reshape(len(features.scores), -1)
        return nearest_fractions(_STRETCH * mean)


class _KernelRidge:
    """Kernel ridge regression by Nyström's method, with the first mixtures, which are random, as centres.

    Unlike a pipeline of scikit-learn's ``Nystroem`` and ``Ridge``, it predicts with one matrix product.
    """

    def fit(self, X: np.ndarray, targets: np.ndarray) -> Self:
        self.centres = X[:_CENTRES]
        self.gamma = _GAMMA / median_squared_distance(X)
        values, vectors = np.linalg.eigh(self._kernel(self.centres))
        kept = values > _EIGENVALUE_TOLERANCE * values[-1]
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        features = self._kernel(X) @ whitening
        self.mean = targets.mean(axis=0)
        normal_matrix = features.T @ features + _RIDGE * len(X) * np.eye(features.shape[1])
        self.coefficients = whitening @ np.linalg.solve(normal_matrix, features.T @ (targets - self.mean))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return map_batches(lambda batch: self._kernel(batch) @ self.coefficients + self.mean, X, _CENTRES)

    def _kernel(self, X: np.ndarray) -> np.ndarray:
        return np.exp(-self.gamma * squared_distances(X, self.centres))


def nearest_fractions(estimates: np.ndarray) -> np.ndarray:
    """Project each row on the simplex: find the nearest row that is non-negative and sums to 1."""
    # The projection lowers all values by one amount and clips them at 0. If the k largest stay positive,
    # that amount is their excess over 1, divided by k; the right k is the one that makes it greatest.
    falling = -np.sort(-estimates, axis=1)
    amounts = (falling.cumsum(axis=1) - 1) / np.arange(1, estimates.shape[1] + 1)
    return np.maximum(estimates - amounts.max(axis=1, keepdims=True), 0)
