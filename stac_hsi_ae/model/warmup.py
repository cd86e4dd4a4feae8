"""Cheap steps on batches of the driver's sample, which spare most of the passes over every pixel.

The method is Adam in the eigenbasis of each layer's two gradient covariances (SOAP; Vyas et al., 2024).
"""

import math
from collections.abc import Iterator

import numpy as np

from stac_hsi_ae.model.network import Network, Workspace
from stac_hsi_ae.model.patches import PATCH_PIXELS
from stac_hsi_ae.model.recipes import Architecture

_BATCH_PIXELS = 256  # in each step
_BATCH_PATCHES = 4  # in each step of a network with a rate term
_MAX_EPOCHS = 200  # cuts the warm-up short on a small sample
_PEAK_RATE = 0.03  # the highest learning rate, for parameters that are all of like size
_PEAK_RATE_ON_PATCHES = 0.02  # the same for a network with a rate term, whose gradient is noisier
_RISING_SHARE = 0.05  # the rate rises over this share of the steps, and then falls to zero
_MEAN_MEMORY = 0.85  # Adam's beta 1
_SQUARES_MEMORY = 0.99  # Adam's beta 2
_SQUARES_FLOOR = 1e-16  # added in each step, so that nothing is divided by zero
_COVARIANCE_MEMORY = 0.97  # the share of the covariances that each update of them keeps
_COVARIANCE_EVERY = 4  # steps between two updates of the covariances
_COVARIANCE_START = 16  # before this step they are updated in every step, since they start from nothing
_BASIS_EVERY = 128  # steps between two eigendecompositions
_EARLY_BASIS_STEPS = (1, 4, 16, 64)  # further ones at the start, where the basis changes fastest
_CLIP = 1.2  # the longest gradient, as a multiple of the usual length
_USUAL_LENGTH_STEPS = 20  # the usual length is a running mean over about this many steps


class _LayerState:
    """One layer's gradient and running sums, as views of the flat vectors, and its two eigenbases.

    The running sums of the gradient and of its square are kept in the rotated basis.
    """

    def __init__(self, gradient: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> None:
        self.gradient, self.mean, self.squares = gradient, mean, squares
        self.covariances = [np.zeros((size, size), np.float32) for size in gradient.shape]
        self.left, self.right = (np.eye(size, dtype=np.float32) for size in gradient.shape)

    def update_covariances(self) -> None:
        for covariance, side in zip(self.covariances, (self.gradient, self.gradient.T), strict=True):
            covariance *= _COVARIANCE_MEMORY
            covariance += side @ side.T

    def update_bases(self) -> None:
        """Take the covariances' eigenvectors as the bases, and carry the running sums over to them."""
        left, right = (np.linalg.eigh(covariance).eigenvectors for covariance in self.covariances)
        turn_left, turn_right = left.T @ self.left, self.right.T @ right
        self.mean[:] = turn_left @ self.mean @ turn_right
        self.squares[:] = turn_left**2 @ self.squares @ turn_right**2
        self.left, self.right = left, right


def count_steps(wanted: int, n_pixels: int) -> int:
    """Limit the number of warm-up steps to what a sample of ``n_pixels`` bears."""
    return min(wanted, _MAX_EPOCHS * math.ceil(n_pixels / _BATCH_PIXELS))


def warm_up(
    architecture: Architecture,
    parameters: np.ndarray,
    inputs: np.ndarray,
    weight_decay: float,
    n_steps: int,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Take steps on random batches, and yield the parameters after each.

    Parameters
    ----------
    architecture : Architecture
        The network and the scale of its parameters.
    parameters : ndarray of float32 of shape (n_parameters,)
        Where to start.
    inputs : ndarray of shape (n_inputs, n_pixels)
        The network's inputs for the driver's training pixels.
    weight_decay : float
        The penalty, weighed against the sum of squared errors over ``inputs``.
    n_steps : int
        The number of steps.
    rng : Generator
        Decides the batches.

    Yields
    ------
    ndarray of float32 of shape (n_parameters,)
        The same array each time, changed in place.
    """
    network, n_pixels = architecture.network, inputs.shape[1]
    parameters = parameters.copy()
    weights, gradient, rotated, mean, squares, update = np.zeros((6, network.size), np.float32)
    weight_layers, gradient_layers = network.layers(weights), network.layers(gradient)
    rotated_layers, update_layers = network.layers(rotated), network.layers(update)
    states = list(map(_LayerState, gradient_layers, network.layers(mean), network.layers(squares)))
    if network.has_rate:
        batch_pixels = min(_BATCH_PATCHES * PATCH_PIXELS, n_pixels)
        peak_rate = _PEAK_RATE_ON_PATCHES
        batches = _patch_batches(network, inputs, batch_pixels, rng)
    else:
        batch_pixels = min(_BATCH_PIXELS, n_pixels)
        peak_rate = _PEAK_RATE
        batches = _batches(inputs, batch_pixels, rng)
    workspace = Workspace(network, batch_pixels)
    gradient_scale = architecture.scale / batch_pixels
    decays = architecture.decay_mask() * np.float32(weight_decay / n_pixels)
    usual_length = 0.0

    for step in range(1, n_steps + 1):
        np.multiply(parameters, architecture.scale, out=weights)
        workspace.forward(weight_layers, next(batches))
        workspace.gradient(weight_layers, gradient_layers)
        gradient *= gradient_scale
        # One extreme pixel, such as a detector's spike, would otherwise throw the weights far off.
        length = float(np.linalg.norm(gradient))
        if step > 1 and length > _CLIP * usual_length:
            gradient *= _CLIP * usual_length / length
            length = _CLIP * usual_length
        usual_length += (length - usual_length) / min(step, _USUAL_LENGTH_STEPS)
        gradient += decays * parameters

        # Rotate the gradient into the eigenbases.
        for state, out in zip(states, rotated_layers, strict=True):
            if step % _COVARIANCE_EVERY == 0 or step < _COVARIANCE_START:
                state.update_covariances()
            if step % _BASIS_EVERY == 0 or step in _EARLY_BASIS_STEPS:
                state.update_bases()
            np.matmul(state.left.T @ state.gradient, state.right, out=out)
        # Turn it into Adam's direction, in the same buffer.
        mean *= _MEAN_MEMORY
        mean += rotated
        squares *= _SQUARES_MEMORY
        squares += np.square(rotated, out=rotated)
        squares += _SQUARES_FLOOR
        np.divide(mean, np.sqrt(squares, out=rotated), out=rotated)
        # Rotate that back.
        for state, direction, out in zip(states, rotated_layers, update_layers, strict=True):
            np.matmul(state.left @ direction, state.right.T, out=out)
        update *= peak_rate * _learning_rate(step, n_steps)
        parameters -= update
        yield parameters


def _learning_rate(step: int, n_steps: int) -> float:
    """Give a share that rises and falls linearly, times the factors that turn Adam's two sums into means."""
    done = (step - 0.5) / n_steps
    triangle = min(done / _RISING_SHARE, (1 - done) / (1 - _RISING_SHARE))
    mean_terms = (1 - _MEAN_MEMORY**step) / (1 - _MEAN_MEMORY)
    square_terms = (1 - _SQUARES_MEMORY**step) / (1 - _SQUARES_MEMORY)
    return triangle * square_terms**0.5 / mean_terms


def _batches(inputs: np.ndarray, batch_pixels: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield full batches of shape (n_inputs, batch_pixels) without end, shuffling before each epoch."""
    rows = np.ascontiguousarray(inputs.T)
    while True:
        order = rng.permutation(len(rows))
        for start in range(0, len(rows) - batch_pixels + 1, batch_pixels):
            yield rows.take(order[start : start + batch_pixels], axis=0).T


def _patch_batches(
    network: Network, inputs: np.ndarray, batch_pixels: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Do as ``_batches`` does with whole patches. Each gets the noise of another, so that none is learned."""
    patches = inputs.reshape(len(inputs), -1, PATCH_PIXELS)
    _, noise, _ = network.split_inputs(patches)
    numbers = np.arange(patches.shape[1])[None]
    for (chosen,) in _batches(numbers, batch_pixels // PATCH_PIXELS, rng):
        batch = patches.take(chosen, axis=1)
        _, batch_noise, _ = network.split_inputs(batch)
        batch_noise[:] = noise[rng.permutation(len(noise))[:, None], rng.choice(numbers[0], len(chosen))]
        yield batch.reshape(len(inputs), -1)
