"""Unmixing by regression on synthetic mixtures."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.utils._param_validation import HasMethods

from stac_hsi_ae.analysis.arrays import in_blocks, median_squared_distance, squared_distances
from stac_hsi_ae.analysis.synthetic import SyntheticUnmixer

_CENTRES = 300
_GAMMA = 0.1  # in units of one over the median squared distance
_RIDGE = 5e-6  # for each mixture
# Regression draws estimates towards the mean, which leaves a little of every class in every pixel.
_STRETCH = 1.1


class RegressionUnmixer(SyntheticUnmixer):
    """Averages two regressions, on the spectrum and on its shape, and takes the nearest valid fractions.

    ``regressor`` is any that predicts several outputs; by default it is kernel ridge regression.
    """

    _parameter_constraints: ClassVar[dict] = {
        **SyntheticUnmixer._parameter_constraints,
        "regressor": [HasMethods(["fit", "predict"]), None],
    }

    def __init__(
        self,
        regressor: Any = None,
        *,
        n_mixtures: int = 10_000,
        max_endmembers: int = 5,
        random_state: Any = 0,
    ) -> None:
        self.regressor = regressor
        self.n_mixtures = n_mixtures
        self.max_endmembers = max_endmembers
        self.random_state = random_state

    def _learn(
        self, views: tuple[np.ndarray, ...], fractions: np.ndarray, rng: np.random.RandomState
    ) -> None:
        self.regressors_ = [
            (_KernelRidge() if self.regressor is None else clone(self.regressor)).fit(view, fractions)
            for view in views
        ]

    def _estimate(self, views: tuple[np.ndarray, ...]) -> np.ndarray:
        estimates = [regressor.predict(view) for regressor, view in zip(self.regressors_, views, strict=True)]
        return nearest_fractions(_STRETCH * np.mean(estimates, axis=0).reshape(len(views[0]), -1))


class _KernelRidge:
    """Kernel ridge regression on the first mixtures as centres (Nyström's method).

    Unlike scikit-learn's pipeline of the two steps, it predicts with one product of the kernel.
    """

    def fit(self, X: np.ndarray, targets: np.ndarray) -> "_KernelRidge":
        self.centres, self.gamma = X[:_CENTRES], _GAMMA / median_squared_distance(X)
        values, vectors = np.linalg.eigh(self._kernel(self.centres))
        kept = values > 1e-10 * values[-1]
        whitening = vectors[:, kept] / np.sqrt(values[kept])
        features = self._kernel(X) @ whitening
        self.mean = targets.mean(axis=0)
        normal = features.T @ features + _RIDGE * len(X) * np.eye(features.shape[1])
        self.coefficients = whitening @ np.linalg.solve(normal, features.T @ (targets - self.mean))
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return in_blocks(lambda rows: self._kernel(rows) @ self.coefficients + self.mean, X, _CENTRES)

    def _kernel(self, X: np.ndarray) -> np.ndarray:
        return np.exp(-self.gamma * squared_distances(X, self.centres))


def nearest_fractions(estimates: np.ndarray) -> np.ndarray:
    """The nearest rows that are non-negative and sum to 1."""
    falling = -np.sort(-estimates, axis=1)
    excess = (falling.cumsum(axis=1) - 1) / np.arange(1, estimates.shape[1] + 1)
    return np.maximum(estimates - excess.max(axis=1, keepdims=True), 0)
