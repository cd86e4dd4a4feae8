"""The network, its loss and its gradient. Both engines and both recipes run this one implementation.

Pixels are columns here, so that the rows of a layer are contiguous.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

# The activations of this many pixels stay in the processor's cache.
TILE_PIXELS = 1024


@dataclass(frozen=True)
class Network:
    """Four layers: the encoder's hidden layer, the codes, the decoder's hidden layer and the output.

    A ``residual`` network takes principal scores. Its codes are the leading scores plus the second layer,
    and its output is the codes put back plus the fourth; these two layers also see the input of the layer
    before them. With both at zero it is PCA. Otherwise it is the paper's plain stack, with ReLU on the codes.
    """

    n_inputs: int
    encoder_hidden: int
    n_components: int
    decoder_hidden: int
    residual: bool

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """(outputs, inputs) of each layer. Its inputs are hidden units, then a one, then skipped inputs."""
        return [
            (self.encoder_hidden, 1 + self.n_inputs),
            (self.n_components, self.encoder_hidden + 1 + self.residual * self.n_inputs),
            (self.decoder_hidden, 1 + self.n_components),
            (self.n_inputs, self.decoder_hidden + 1 + self.residual * self.n_components),
        ]

    @cached_property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    def layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """Views of a flat vector as the four matrices."""
        layers, start = [], 0
        for rows, columns in self.shapes:
            layers.append(weights[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return layers


class Tile:
    """Buffers for one pass over ``width`` pixels. ``inputs`` and ``deltas`` are those of the four layers."""

    def __init__(
        self, network: Network, width: int, allocate: Callable[[int], np.ndarray] | None = None
    ) -> None:
        self.network, self.width = network, width
        first, codes, second = network.encoder_hidden, network.n_components, network.decoder_hidden
        widths, tallest = [columns for _, columns in network.shapes], max(first, codes, second)
        heights = [first + widths[0], second + widths[2], first, codes, widths[3], network.n_inputs]
        ends = list(itertools.accumulate([*heights, tallest, tallest]))
        memory = allocate(ends[-1] * width) if allocate else np.empty(ends[-1] * width, np.float32)
        encoder, decoder, *self.deltas, active, self._zeros = np.split(memory.reshape(-1, width), ends[:-1])

        encoder[first] = decoder[second] = 1
        self._pixels, self.codes = encoder[first + 1 :], decoder[second + 1 :]
        self._encoder_hidden, self._decoder_hidden = encoder[:first], decoder[:second]
        self.inputs = [encoder[first:], encoder[: widths[1]], decoder[second:], decoder[: widths[3]]]
        # One product carries the errors back to both the hidden units and the codes.
        self._returned, self.deltas[2] = self.deltas[2], self.deltas[2][:second]
        self._active = active.view(f"u{memory.itemsize}")
        # NumPy's maximum is several times faster against an array than against a scalar.
        self._zeros[:] = 0

    def forward(self, layers: list[np.ndarray], pixels: np.ndarray) -> np.ndarray:
        """The reconstruction of ``pixels`` (input, width) minus those pixels. This is also ``deltas[3]``."""
        k, codes, errors = self.network.n_components, self.codes, self.deltas[3]
        self._pixels[:] = pixels
        self._rectified(layers[0], self.inputs[0], self._encoder_hidden)
        correction = np.matmul(layers[1], self.inputs[1], out=self.deltas[1])
        if self.network.residual:
            np.add(correction, self._pixels[:k], out=codes)
        else:
            np.maximum(correction, 0, out=codes)
        self._rectified(layers[2], self.inputs[2], self._decoder_hidden)
        np.matmul(layers[3], self.inputs[3], out=errors)
        if self.network.residual:
            # The leading scores cancel exactly. Left in, their rounding would swamp the small errors.
            errors[:k] += correction
            errors[k:] -= self._pixels[k:]
        else:
            errors -= self._pixels
        return errors

    def backward(self, layers: list[np.ndarray]) -> None:
        """Carry ``deltas[3]`` back to the other three."""
        network, deltas = self.network, self.deltas
        first, second = network.encoder_hidden, network.decoder_hidden
        np.matmul(layers[3].T, deltas[3], out=self._returned)
        self._mask(deltas[2], self._decoder_hidden)
        np.matmul(layers[2][:, 1:].T, deltas[2], out=deltas[1])
        if network.residual:
            deltas[1] += self._returned[second + 1 :]
            deltas[1] += deltas[3][: network.n_components]
        else:
            self._mask(deltas[1], self.codes)
        np.matmul(layers[1][:, :first].T, deltas[1], out=deltas[0])
        self._mask(deltas[0], self._encoder_hidden)

    def gradient(self, layers: list[np.ndarray], out: list[np.ndarray]) -> None:
        """After ``forward``: the gradient of half the sum of squared errors."""
        self.backward(layers)
        for delta, inputs, gradient in zip(self.deltas, self.inputs, out, strict=True):
            np.matmul(delta, inputs.T, out=gradient)

    def _mask(self, deltas: np.ndarray, activations: np.ndarray) -> None:
        """Zero the deltas of inactive units. On the floats' bits this needs no cast and half the time."""
        bits = deltas.view(self._active.dtype)
        bits *= np.sign(activations.view(bits.dtype), out=self._active[: len(bits)])

    def _rectified(self, layer: np.ndarray, inputs: np.ndarray, out: np.ndarray) -> None:
        np.maximum(np.matmul(layer, inputs, out=out), self._zeros[: len(out)], out=out)


class _Scratch(threading.local):
    """Memory that a thread reuses from block to block. Fresh pages would cost a quarter of a pass."""

    _bytes = np.empty(0, np.uint8)

    def take(self, dtype: np.dtype, count: int) -> np.ndarray:
        if len(self._bytes) < count * dtype.itemsize:
            self._bytes = np.empty(count * dtype.itemsize, np.uint8)
        return self._bytes[: count * dtype.itemsize].view(dtype)


_scratch = _Scratch()


def _tiles(network: Network, pixels: np.ndarray) -> Iterator[tuple[Tile, np.ndarray]]:
    """The columns of ``pixels`` in cache-sized parts, each with buffers that last until the next."""
    tile = None
    for start in range(0, pixels.shape[1], TILE_PIXELS):
        part = pixels[:, start : start + TILE_PIXELS]
        if tile is None or tile.width != part.shape[1]:
            tile = Tile(network, part.shape[1], partial(_scratch.take, pixels.dtype))
        yield tile, part


def loss_and_gradient(network: Network, weights: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Half the sum of squared errors over ``pixels`` (input, pixel), then its gradient, as one vector."""
    layers = network.layers(weights.astype(pixels.dtype, copy=False))
    term = np.empty(network.size, pixels.dtype)
    term_layers = network.layers(term)
    total = np.zeros(1 + network.size)
    for tile, part in _tiles(network, pixels):
        errors = tile.forward(layers, part)
        total[0] += np.vdot(errors, errors) / 2
        tile.gradient(layers, term_layers)
        total[1:] += term
    return total


def squared_error(network: Network, weights: np.ndarray, pixels: np.ndarray) -> float:
    """The sum of squared errors over ``pixels`` (input, pixel)."""
    layers = network.layers(weights.astype(pixels.dtype, copy=False))
    errors = (tile.forward(layers, part) for tile, part in _tiles(network, pixels))
    return sum(float(np.vdot(error, error)) for error in errors)
