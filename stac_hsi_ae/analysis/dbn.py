"""Unmixing by a deep belief network."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from stac_hsi_ae.analysis.principal_components import principal_axes
from stac_hsi_ae.analysis.rbm import RBMStack
from stac_hsi_ae.analysis.scaling import safe_divisor
from stac_hsi_ae.analysis.synthetic import Features, SyntheticUnmixer
from stac_hsi_ae.analysis.validation import COUNT, COUNTS, RANDOM_STATE, RandomStateLike, Rules

# The weight of the L2 penalty on all weights, against the mean cross-entropy.
_WEIGHT_DECAY = 1e-3
# Directions with less than this share of the variance are not raised to full strength: they are mostly noise.
_WHITENING_FLOOR = 1e-2


class DeepBeliefUnmixer(SyntheticUnmixer):
    """Unmixing by a stack of RBMs under a softmax, whose probabilities are the fractions.

    The network learns from synthetic mixtures of the library. Its RBMs are pretrained by contrastive
    divergence, and L-BFGS then fine-tunes all layers together.

    Parameters
    ----------
    layers : sequence of int, default=(14, 12)
        The number of hidden units in each RBM.
    epochs : int, default=20
        The passes over the mixtures that pretrain each RBM.
    batch_size : int, default=50
        The mixtures in each step of pretraining.
    max_iter : int, default=300
        The most iterations of fine-tuning.
    n_mixtures : int, default=12000
        The number of synthetic mixtures.
    max_endmembers : int, default=5
        The most spectra in one mixture. With 1, the network learns from pure spectra only.
    random_state : int, RandomState or None, default=0
        Seeds the mixtures and the pretraining.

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
    mean_ : ndarray of shape (2 * n_axes,)
        The mean of the network's features: the projection, and the same scaled to length 1.
    whitening_ : ndarray of shape (2 * n_axes, 2 * n_axes)
        Turns the centred features into the network's input.
    layers_ : list of ndarray of shape (n_inputs + 1, n_units)
        The weights of each layer, with its biases as the last row. The softmax layer is the last.
    n_iter_ : int
        The iterations that fine-tuning took.
    n_features_in_ : int
        The number of bands.

    See Also
    --------
    RegressionUnmixer : Learns from the same kind of mixtures, and has an example.
    """

    _parameter_rules: ClassVar[Rules] = {
        "layers": COUNTS,
        "epochs": COUNT,
        "batch_size": COUNT,
        "max_iter": COUNT,
        "n_mixtures": COUNT,
        "max_endmembers": COUNT,
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        layers: Sequence[int] = (14, 12),
        *,
        epochs: int = 20,
        batch_size: int = 50,
        max_iter: int = 300,
        n_mixtures: int = 12_000,
        max_endmembers: int = 5,
        random_state: RandomStateLike = 0,
    ) -> None:
        self.layers = layers
        self.epochs = epochs
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.n_mixtures = n_mixtures
        self.max_endmembers = max_endmembers
        self.random_state = random_state

    def _fit_mixtures(self, features: Features, fractions: np.ndarray, rng: np.random.RandomState) -> None:
        self._fit_whitening(features)
        inputs = self._whiten(features)
        stack = RBMStack(
            self.layers, balance=False, epochs=self.epochs, batch_size=self.batch_size, random_state=rng
        )
        stack.fit(inputs)
        hidden_layers = [np.vstack(layer) for layer in zip(stack.weights_, stack.biases_, strict=True)]
        softmax_layer = np.zeros((self.layers[-1] + 1, fractions.shape[1]))
        self._fine_tune([*hidden_layers, softmax_layer], inputs, fractions)

    def _predict_fractions(self, features: Features) -> np.ndarray:
        logits = _forward(self.layers_, self._whiten(features))[-1]
        return softmax(logits, axis=0).T

    def _fit_whitening(self, features: Features) -> None:
        joined = np.hstack(features)
        # Each kind of feature gets a total variance of 1, so that the floor treats both alike.
        deviations = [np.sqrt(kind.var(axis=0).sum()) for kind in features]
        scales = safe_divisor(np.repeat(deviations, features.scores.shape[1]))
        variances, axes = principal_axes(joined / scales)
        whitening = axes / np.sqrt(safe_divisor(variances + _WHITENING_FLOOR * variances.sum()))
        self.mean_ = joined.mean(axis=0)
        self.whitening_ = whitening / scales[:, None]

    def _whiten(self, features: Features) -> np.ndarray:
        return (np.hstack(features) - self.mean_) @ self.whitening_

    def _fine_tune(self, layers: list[np.ndarray], inputs: np.ndarray, fractions: np.ndarray) -> None:
        ends = np.cumsum([layer.size for layer in layers])[:-1]
        inputs, fractions = inputs.astype(np.float32), fractions.astype(np.float32)

        def unflatten(weights: np.ndarray) -> list[np.ndarray]:
            parts = np.split(weights, ends)
            return [part.reshape(layer.shape) for part, layer in zip(parts, layers, strict=True)]

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = cross_entropy(unflatten(weights.astype(np.float32)), inputs, fractions)
            return loss + _WEIGHT_DECAY / 2 * weights @ weights, gradient + _WEIGHT_DECAY * weights

        start = np.concatenate([layer.ravel() for layer in layers])
        result = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": self.max_iter})
        self.layers_ = unflatten(result.x)
        self.n_iter_ = max(result.nit, 1)  # scikit-learn expects at least 1


def cross_entropy(
    layers: list[np.ndarray], inputs: np.ndarray, fractions: np.ndarray
) -> tuple[float, np.ndarray]:
    """Compute the network's mean cross-entropy, and its gradient by backpropagation.

    Parameters
    ----------
    layers : list of ndarray of shape (n_inputs + 1, n_units)
        The weights of each layer, with its biases as the last row.
    inputs : ndarray of shape (n_mixtures, n_features)
        The input of the first layer.
    fractions : ndarray of shape (n_mixtures, n_classes)
        The true fractions.

    Returns
    -------
    loss : float
    gradient : ndarray of shape (n_weights,)
        The gradients of all layers, flattened and joined in their order.
    """
    *activations, logits = _forward(layers, inputs)
    log_probabilities = log_softmax(logits, axis=0)
    error = (np.exp(log_probabilities) - fractions.T) / len(inputs)
    gradients = []
    for depth in reversed(range(len(layers))):
        below = activations[depth]
        gradients.append(np.vstack([below @ error.T, error.sum(axis=1)]).ravel())
        if depth > 0:
            error = layers[depth][:-1] @ error * below * (1 - below)
    loss = -(fractions.T * log_probabilities).sum(dtype=np.float64) / len(inputs)
    return float(loss), np.concatenate(gradients[::-1])


def _forward(layers: list[np.ndarray], inputs: np.ndarray) -> list[np.ndarray]:
    """Return the inputs, the activations of each hidden layer, and the logits.

    Each is (n_units, n_mixtures), because NumPy is fastest along long rows.
    """
    activations = [inputs.T]
    for layer in layers:
        weights, biases = layer[:-1], layer[-1]
        total = weights.T @ activations[-1] + biases[:, None]
        activations.append(total if layer is layers[-1] else _sigmoid(total))
    return activations


def _sigmoid(x: np.ndarray) -> np.ndarray:
    """Compute the logistic function in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(x / 2)
