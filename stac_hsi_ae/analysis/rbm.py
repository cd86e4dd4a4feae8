"""A stack of restricted Boltzmann machines, trained by contrastive divergence."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.arrays import COUNT, checked_pixels, spread


class RBMStack(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """RBMs with ``layers`` hidden units, each trained on the activations of the one below.

    The first has Gaussian visible units on standardised bands, which scikit-learn's binary RBM lacks.
    ``weights_`` and ``biases_`` hold an (inputs, units) and a (units,) array for each layer.
    """

    _parameter_constraints: ClassVar[dict] = {
        "layers": ["array-like"],
        "epochs": [COUNT],
        "batch_size": [COUNT],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        layers: tuple[int, ...] = (14, 12),
        *,
        epochs: int = 20,
        batch_size: int = 50,
        learning_rate: float = 0.1,
        random_state: Any = 0,
    ) -> None:
        self.layers = layers
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on ``X`` (n_pixels, n_bands)."""
        self._validate_params()
        X = validate_data(self, X, dtype=np.float64)
        rng = check_random_state(self.random_state)
        self.mean_, self.scale_ = X.mean(axis=0), spread(X)
        self.weights_: list[np.ndarray] = []
        self.biases_: list[np.ndarray] = []
        visible = (X - self.mean_) / self.scale_
        for units in self.layers:
            weights, bias = self._train(visible, units, rng, gaussian=not self.weights_)
            self.weights_.append(weights)
            self.biases_.append(bias)
            visible = expit(visible @ weights + bias)
        self._n_features_out = visible.shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """The probabilities (n_pixels, layers[-1]) that the top units are on."""
        active = (checked_pixels(self, X) - self.mean_) / self.scale_
        for weights, bias in zip(self.weights_, self.biases_, strict=True):
            active = expit(active @ weights + bias)
        return active

    def _train(
        self, data: np.ndarray, units: int, rng: np.random.RandomState, gaussian: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        weights = rng.normal(0, 0.1 / np.sqrt(data.shape[1]), (data.shape[1], units))
        visible_bias, hidden_bias = np.zeros(data.shape[1]), np.zeros(units)
        # Gaussian units are unbounded, and diverge at the rate that suits binary ones.
        rate = self.learning_rate / (10 if gaussian else 1) / self.batch_size
        for _ in range(self.epochs):
            shuffled = data[rng.permutation(len(data))]
            for start in range(0, len(data), self.batch_size):
                seen = shuffled[start : start + self.batch_size]
                hidden = expit(seen @ weights + hidden_bias)
                dreamt = (rng.random_sample(hidden.shape) < hidden) @ weights.T + visible_bias
                dreamt = dreamt if gaussian else expit(dreamt)
                dreamt_hidden = expit(dreamt @ weights + hidden_bias)
                weights += rate * (seen.T @ hidden - dreamt.T @ dreamt_hidden)
                visible_bias += rate * (seen - dreamt).sum(axis=0)
                hidden_bias += rate * (hidden - dreamt_hidden).sum(axis=0)
        return weights, hidden_bias
