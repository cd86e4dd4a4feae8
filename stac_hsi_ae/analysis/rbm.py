"""A stack of restricted Boltzmann machines, trained by contrastive divergence."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from stac_hsi_ae.analysis.principal_components import principal_axes
from stac_hsi_ae.analysis.scaling import band_scales, safe_divisor
from stac_hsi_ae.analysis.validation import (
    BOOLEAN,
    COUNT,
    COUNTS,
    POSITIVE,
    RANDOM_STATE,
    RandomStateLike,
    Rules,
    check_parameters,
    check_pixels,
)

# The length of a hidden unit's random initial weights. It is small, so that no unit starts saturated.
_INITIAL_WEIGHT_LENGTH = 0.1
# Gaussian units are unbounded and diverge at the rate that suits binary ones, so theirs is divided by this.
_GAUSSIAN_SLOWDOWN = 10
# The variance of the first balanced axis. Gaussian units have a noise of 1, and much more saturates the hidden ones.
_FIRST_AXIS_VARIANCE = 4.0
# An axis with less than this share of the first one's variance holds only rounding error, and is not raised further.
_ROUNDING_VARIANCE = 1e-12


class RBMStack(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Restricted Boltzmann machines (RBMs), each trained on the activations of the one below.

    The first has Gaussian visible units on standardised bands, which scikit-learn's ``BernoulliRBM`` lacks.
    Training is by contrastive divergence with one Gibbs step.

    Parameters
    ----------
    layers : sequence of int, default=(14, 12)
        The number of hidden units in each RBM.
    balance : bool, default=True
        Train the first RBM on as many leading principal axes as it has units, each with the square root of
        its relative variance. Bands are so correlated that otherwise nearly every unit saturates on
        brightness. Turn it off for inputs that are whitened already.
    epochs : int, default=20
        The passes over the pixels for each RBM.
    batch_size : int, default=50
        The pixels in each step.
    learning_rate : float, default=0.1
        The learning rate. The first RBM uses a tenth of it.
    random_state : int, RandomState or None, default=0
        Seeds the initial weights, the order of the pixels and the Gibbs sampling.

    Attributes
    ----------
    mean_ : ndarray of shape (n_bands,)
        The mean of each band.
    scale_ : ndarray of shape (n_bands,)
        The standard deviation of each band.
    weights_ : list of ndarray of shape (n_inputs, n_units)
        The weights of each RBM. Those of the first apply to the standardised bands.
    biases_ : list of ndarray of shape (n_units,)
        The biases of each RBM's hidden units.
    n_features_in_ : int
        The number of bands.
    """

    _parameter_rules: ClassVar[Rules] = {
        "layers": COUNTS,
        "balance": BOOLEAN,
        "epochs": COUNT,
        "batch_size": COUNT,
        "learning_rate": POSITIVE,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        layers: Sequence[int] = (14, 12),
        *,
        balance: bool = True,
        epochs: int = 20,
        batch_size: int = 50,
        learning_rate: float = 0.1,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.layers = layers
        self.balance = balance
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Train the RBMs, one after the other.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.
        y : None
            Ignored.

        Returns
        -------
        self : RBMStack
            The fitted estimator.
        """
        check_parameters(self, self._parameter_rules)
        pixels = validate_data(self, X, dtype=np.float64)
        rng = check_random_state(self.random_state)
        self.mean_ = pixels.mean(axis=0)
        self.scale_ = band_scales(pixels)
        self.weights_: list[np.ndarray] = []
        self.biases_: list[np.ndarray] = []
        activations = (pixels - self.mean_) / self.scale_
        for depth, n_units in enumerate(self.layers):
            if depth == 0 and self.balance:
                axes = _balanced_axes(activations, n_units)
                weights, biases = self._train_layer(activations @ axes, n_units, rng, gaussian=True)
                weights = axes @ weights
            else:
                weights, biases = self._train_layer(activations, n_units, rng, gaussian=depth == 0)
            self.weights_.append(weights)
            self.biases_.append(biases)
            activations = expit(activations @ weights + biases)
        self._n_features_out = activations.shape[1]
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the activations of the top layer.

        Parameters
        ----------
        X : array-like of shape (n_pixels, n_bands)
            The pixels.

        Returns
        -------
        ndarray of shape (n_pixels, layers[-1])
            The probability that each top unit is on.
        """
        activations = (check_pixels(self, X) - self.mean_) / self.scale_
        for weights, biases in zip(self.weights_, self.biases_, strict=True):
            activations = expit(activations @ weights + biases)
        return activations

    def _train_layer(
        self, inputs: np.ndarray, n_units: int, rng: np.random.RandomState, gaussian: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Train one RBM, and return its weights and the biases of its hidden units."""
        n_pixels, n_inputs = inputs.shape
        weights = rng.normal(0, _INITIAL_WEIGHT_LENGTH / np.sqrt(n_inputs), (n_inputs, n_units))
        visible_biases = np.zeros(n_inputs)
        hidden_biases = np.zeros(n_units)
        learning_rate = self.learning_rate / _GAUSSIAN_SLOWDOWN if gaussian else self.learning_rate
        rate = learning_rate / self.batch_size
        for _ in range(self.epochs):
            shuffled = inputs[rng.permutation(n_pixels)]
            for start in range(0, n_pixels, self.batch_size):
                visible = shuffled[start : start + self.batch_size]
                hidden = expit(visible @ weights + hidden_biases)
                hidden_states = rng.random_sample(hidden.shape) < hidden
                reconstruction = hidden_states @ weights.T + visible_biases
                if not gaussian:
                    reconstruction = expit(reconstruction)
                hidden_again = expit(reconstruction @ weights + hidden_biases)
                weights += rate * (visible.T @ hidden - reconstruction.T @ hidden_again)
                visible_biases += rate * (visible - reconstruction).sum(axis=0)
                hidden_biases += rate * (hidden - hidden_again).sum(axis=0)
        return weights, hidden_biases


def _balanced_axes(pixels: np.ndarray, count: int) -> np.ndarray:
    """Give the leading principal axes (n_bands, count), scaled halfway to whitening, which would raise the noise."""
    variances, axes = principal_axes(pixels)
    largest = safe_divisor(variances[0])
    shares = np.maximum(variances[:count] / largest, _ROUNDING_VARIANCE)
    wanted_variances = _FIRST_AXIS_VARIANCE * np.sqrt(shares)
    return axes[:, :count] * np.sqrt(wanted_variances / (shares * largest))
