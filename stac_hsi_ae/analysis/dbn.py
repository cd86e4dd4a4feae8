"""Unmixing by a deep belief network."""

from typing import Any, ClassVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from stac_hsi_ae.analysis.arrays import COUNT, nonzero, principal_axes
from stac_hsi_ae.analysis.rbm import RBMStack
from stac_hsi_ae.analysis.synthetic import SyntheticUnmixer

_DECAY = 1e-3
# Directions with less than this share of the variance are not raised to full strength: they are mostly noise.
_WHITENING_FLOOR = 1e-2


class DeepBeliefUnmixer(SyntheticUnmixer):
    """An ``RBMStack`` under a softmax whose probabilities are the fractions.

    The RBMs are pretrained by contrastive divergence for ``epochs``; then at most ``max_iter`` steps of
    L-BFGS fine-tune all layers together. ``max_endmembers=1`` trains on pure spectra only.
    """

    _parameter_constraints: ClassVar[dict] = {
        **SyntheticUnmixer._parameter_constraints,
        "layers": ["array-like"],
        "epochs": [COUNT],
        "batch_size": [COUNT],
        "max_iter": [COUNT],
    }

    def __init__(
        self,
        layers: tuple[int, ...] = (14, 12),
        *,
        epochs: int = 20,
        batch_size: int = 50,
        max_iter: int = 300,
        n_mixtures: int = 12_000,
        max_endmembers: int = 5,
        random_state: Any = 0,
    ) -> None:
        self.layers = layers
        self.epochs = epochs
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.n_mixtures = n_mixtures
        self.max_endmembers = max_endmembers
        self.random_state = random_state

    def _learn(
        self, views: tuple[np.ndarray, ...], fractions: np.ndarray, rng: np.random.RandomState
    ) -> None:
        joined = np.hstack(views)
        scales = nonzero(np.repeat([np.sqrt(view.var(axis=0).sum()) for view in views], views[0].shape[1]))
        variances, axes = principal_axes(joined / scales)
        whitening = axes / np.sqrt(nonzero(variances + _WHITENING_FLOOR * variances.sum()))
        self.mean_, self.whitening_ = joined.mean(axis=0), whitening / scales[:, None]
        inputs = self._inputs(views)

        stack = RBMStack(self.layers, epochs=self.epochs, batch_size=self.batch_size, random_state=rng)
        stack.fit(inputs)
        self.layers_ = [np.vstack(layer) for layer in zip(stack.weights_, stack.biases_, strict=True)]
        self.layers_.append(np.zeros((self.layers[-1] + 1, fractions.shape[1])))
        self._fine_tune(inputs, fractions)

    def _fine_tune(self, inputs: np.ndarray, fractions: np.ndarray) -> None:
        shapes = [layer.shape for layer in self.layers_]
        ends = np.cumsum([layer.size for layer in self.layers_])[:-1]
        single = inputs.astype(np.float32), fractions.astype(np.float32)

        def unpack(weights: np.ndarray) -> list[np.ndarray]:
            return [part.reshape(shape) for part, shape in zip(np.split(weights, ends), shapes, strict=True)]

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = cross_entropy(unpack(weights.astype(np.float32)), *single)
            return loss + _DECAY / 2 * weights @ weights, gradient + _DECAY * weights

        start = np.concatenate([layer.ravel() for layer in self.layers_])
        result = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": self.max_iter})
        self.layers_, self.n_iter_ = unpack(result.x), max(result.nit, 1)

    def _inputs(self, views: tuple[np.ndarray, ...]) -> np.ndarray:
        return (np.hstack(views) - self.mean_) @ self.whitening_

    def _estimate(self, views: tuple[np.ndarray, ...]) -> np.ndarray:
        return softmax(_forward(self.layers_, self._inputs(views))[-1], axis=0).T


def cross_entropy(
    layers: list[np.ndarray], inputs: np.ndarray, fractions: np.ndarray
) -> tuple[float, np.ndarray]:
    """The mean loss and its flattened gradient. A layer is its weights with the bias as a last row."""
    *activations, logits = _forward(layers, inputs)
    logarithms = log_softmax(logits, axis=0)
    error = (np.exp(logarithms) - fractions.T) / len(inputs)
    gradients = []
    for layer, below in zip(layers[::-1], activations[::-1], strict=True):
        gradients.append(np.vstack([below @ error.T, error.sum(axis=1)]).ravel())
        if below is not activations[0]:
            error = layer[:-1] @ error * below * (1 - below)
    loss = -(fractions.T * logarithms).sum(dtype=np.float64) / len(inputs)
    return float(loss), np.concatenate(gradients[::-1])


def _forward(layers: list[np.ndarray], inputs: np.ndarray) -> list[np.ndarray]:
    """The inputs, each hidden layer and the logits, as (units, n): NumPy is fastest along long rows."""
    activations = [inputs.T]
    for layer in layers:
        total = layer[:-1].T @ activations[-1] + layer[-1][:, None]
        activations.append(total if layer is layers[-1] else 0.5 + 0.5 * np.tanh(total / 2))
    return activations
