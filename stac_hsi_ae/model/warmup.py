"""Cheap steps on the driver's sample, which spare most of the passes over every pixel.

The method is Adam in the eigenbasis of each layer's two gradient covariances (SOAP; Vyas et al., 2024).
"""

from collections.abc import Iterator

import numpy as np

from stac_hsi_ae.model.network import Tile
from stac_hsi_ae.model.recipes import Design

BATCH_PIXELS = 256
_MOST_EPOCHS = 200
_PEAK_RATE = 0.03
_RISING_SHARE = 0.05
_MOMENTUM, _SQUARES_MEMORY, _COVARIANCE_MEMORY = 0.85, 0.99, 0.97
_CLIP = 1.2  # times the usual length of the gradient
_COVARIANCE_EVERY, _BASIS_EVERY = 4, 128


class _Layer:
    """One layer's running means. Those of the gradient and of its square are kept in the rotated basis."""

    def __init__(self, gradient: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> None:
        self.gradient, self.mean, self.squares = gradient, mean, squares
        self.covariances = [np.zeros((size, size), np.float32) for size in gradient.shape]
        self.left, self.right = (np.eye(size, dtype=np.float32) for size in gradient.shape)

    def observe(self) -> None:
        for covariance, side in zip(self.covariances, (self.gradient, self.gradient.T), strict=True):
            covariance *= _COVARIANCE_MEMORY
            covariance += side @ side.T

    def rebase(self) -> None:
        left, right = (np.linalg.eigh(covariance)[1] for covariance in self.covariances)
        turn_left, turn_right = left.T @ self.left, self.right.T @ right
        self.mean[:] = turn_left @ self.mean @ turn_right
        self.squares[:] = turn_left**2 @ self.squares @ turn_right**2
        self.left, self.right = left, right


def planned_steps(wanted: int, n_pixels: int) -> int:
    return min(wanted, _MOST_EPOCHS * -(-n_pixels // BATCH_PIXELS))


def warm_up(
    design: Design,
    parameters: np.ndarray,
    inputs: np.ndarray,
    decay: float,
    steps: int,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Yield the parameters after each of ``steps`` batches of ``inputs`` (input, pixel), in one array."""
    network = design.network
    parameters = parameters.copy()
    weights, gradient, rotated, mean, squares, move = np.zeros((6, network.size), np.float32)
    weight_layers, gradient_layers, rotated_layers, move_layers = map(
        network.layers, (weights, gradient, rotated, move)
    )
    layers = list(map(_Layer, gradient_layers, network.layers(mean), network.layers(squares)))
    width = min(BATCH_PIXELS, inputs.shape[1])
    tile = Tile(network, width)
    gradient_scale, decays = design.scale / width, design.decayed() * np.float32(decay / inputs.shape[1])
    usual_length = 0.0

    for step, batch in zip(range(1, steps + 1), _batches(inputs, width, rng), strict=False):
        np.multiply(parameters, design.scale, out=weights)
        tile.forward(weight_layers, batch)
        tile.gradient(weight_layers, gradient_layers)
        gradient *= gradient_scale
        # One extreme pixel, such as a detector's spike, would otherwise throw the weights far off.
        length = float(np.linalg.norm(gradient))
        if step > 1 and length > _CLIP * usual_length:
            gradient *= _CLIP * usual_length / length
            length = _CLIP * usual_length
        usual_length += (length - usual_length) / min(step, 20)
        gradient += decays * parameters

        for layer, out in zip(layers, rotated_layers, strict=True):
            if step % _COVARIANCE_EVERY == 0 or step < 16:
                layer.observe()
            # The basis changes fastest at the start, so it is also renewed at steps 1, 4, 16 and 64.
            if step % _BASIS_EVERY == 0 or step in (1, 4, 16, 64):
                layer.rebase()
            np.matmul(layer.left.T @ layer.gradient, layer.right, out=out)
        mean *= _MOMENTUM
        mean += rotated
        squares *= _SQUARES_MEMORY
        squares += np.square(rotated, out=rotated)
        squares += 1e-16
        np.divide(mean, np.sqrt(squares, out=rotated), out=rotated)
        for layer, direction, out in zip(layers, rotated_layers, move_layers, strict=True):
            np.matmul(layer.left @ direction, layer.right.T, out=out)
        move *= _rate(step, steps)
        parameters -= move
        yield parameters


def _rate(step: int, steps: int) -> float:
    """A triangle, times the factors that turn the two running sums into unbiased means."""
    done = (step - 0.5) / steps
    triangle = min(done / _RISING_SHARE, (1 - done) / (1 - _RISING_SHARE))
    mean_terms = (1 - _MOMENTUM**step) / (1 - _MOMENTUM)
    square_terms = (1 - _SQUARES_MEMORY**step) / (1 - _SQUARES_MEMORY)
    return _PEAK_RATE * triangle * square_terms**0.5 / mean_terms


def _batches(inputs: np.ndarray, width: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    rows = np.ascontiguousarray(inputs.T)
    while True:
        order = rng.permutation(len(rows))
        for start in range(0, len(rows) - width + 1, width):
            yield rows.take(order[start : start + width], axis=0).T
