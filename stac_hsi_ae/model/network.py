"""The network, its loss and its gradient. Both engines and both recipes run this one implementation.

Pixels are columns here, so that the rows of a layer are contiguous.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

WORKSPACE_PIXELS = 1024  # the activations of this many pixels stay in the processor's cache


@dataclass(frozen=True)
class Network:
    """The sizes of four layers: the encoder's hidden layer, the codes, the decoder's hidden layer and the output.

    A ``residual`` network takes principal scores. Its codes are the leading scores plus the second layer's
    output, and its own output is the codes, in place of the leading scores, plus the fourth layer's output.
    Those two layers also see the input of the layer before them, through a skip connection. With both at
    zero the network is PCA.

    Any other network is the paper's plain stack, with a ReLU on the codes too.
    """

    n_inputs: int
    encoder_hidden: int
    n_components: int
    decoder_hidden: int
    residual: bool

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """The (outputs, inputs) of each layer.

        A hidden layer's inputs are a one, for the bias, and then its data. Those of the layer after it are
        the hidden units, a one, and then the skipped data.
        """
        skipped_inputs, skipped_codes = (self.n_inputs, self.n_components) if self.residual else (0, 0)
        return [
            (self.encoder_hidden, 1 + self.n_inputs),
            (self.n_components, self.encoder_hidden + 1 + skipped_inputs),
            (self.decoder_hidden, 1 + self.n_components),
            (self.n_inputs, self.decoder_hidden + 1 + skipped_codes),
        ]

    @cached_property
    def size(self) -> int:
        """The number of weights, biases included."""
        return sum(rows * columns for rows, columns in self.shapes)

    def layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """View a flat vector as the four matrices."""
        layers, start = [], 0
        for rows, columns in self.shapes:
            layers.append(weights[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return layers


class Workspace:
    """The buffers for passing a fixed number of pixels forwards and backwards through a network.

    Parameters
    ----------
    network : Network
        The sizes of the layers.
    n_pixels : int
        The number of columns of every buffer.
    allocate : callable, optional
        Gives a flat array of a number of elements, in the type to compute in. By default it is new float32.

    Attributes
    ----------
    inputs : list of 4 ndarrays
        What each layer is multiplied with.
    deltas : list of 4 ndarrays
        The gradient of the loss with respect to each layer's output.
    """

    def __init__(
        self, network: Network, n_pixels: int, allocate: Callable[[int], np.ndarray] | None = None
    ) -> None:
        self.network, self.n_pixels = network, n_pixels
        encoder_hidden, decoder_hidden = network.encoder_hidden, network.decoder_hidden
        n_layer_inputs = [columns for _, columns in network.shapes]
        widest = max(encoder_hidden, network.n_components, decoder_hidden)
        rows = {
            # Each half stacks its hidden units, a row of ones and its data, so both its layers read a slice.
            "encoder": encoder_hidden + n_layer_inputs[0],
            "decoder": decoder_hidden + n_layer_inputs[2],
            "encoder deltas": encoder_hidden,
            "code deltas": network.n_components,
            "output layer's input deltas": n_layer_inputs[3],
            "errors": network.n_inputs,
            "signs": widest,
            "zeros": widest,
        }
        ends = list(itertools.accumulate(rows.values()))
        memory = allocate(ends[-1] * n_pixels) if allocate else np.empty(ends[-1] * n_pixels, np.float32)
        buffers = dict(zip(rows, np.split(memory.reshape(-1, n_pixels), ends[:-1]), strict=True))

        encoder, decoder = buffers["encoder"], buffers["decoder"]
        encoder[encoder_hidden] = decoder[decoder_hidden] = 1
        self._encoder_hidden, self._pixels = encoder[:encoder_hidden], encoder[encoder_hidden + 1 :]
        self._decoder_hidden, self._codes = decoder[:decoder_hidden], decoder[decoder_hidden + 1 :]
        self.inputs = [
            encoder[encoder_hidden:],
            encoder[: n_layer_inputs[1]],
            decoder[decoder_hidden:],
            decoder[: n_layer_inputs[3]],
        ]
        # One product carries the errors back to both the decoder's hidden units and the skipped codes.
        self._carried_back = buffers["output layer's input deltas"]
        self.deltas = [
            buffers["encoder deltas"],
            buffers["code deltas"],
            self._carried_back[:decoder_hidden],
            buffers["errors"],
        ]
        self._signs = buffers["signs"].view(f"u{memory.itemsize}")
        # NumPy's maximum is several times faster against an array than against a scalar.
        self._zeros = buffers["zeros"]
        self._zeros[:] = 0

    def forward(self, layers: list[np.ndarray], pixels: np.ndarray) -> np.ndarray:
        """Give the reconstruction of ``pixels`` (n_inputs, n_pixels) minus those pixels, in ``deltas[3]``."""
        n_codes, errors = self.network.n_components, self.deltas[3]
        self._pixels[:] = pixels
        self._relu_layer(layers[0], self.inputs[0], self._encoder_hidden)
        # The buffer of the codes' deltas is free until the backward pass.
        correction = np.matmul(layers[1], self.inputs[1], out=self.deltas[1])
        if self.network.residual:
            np.add(correction, self._pixels[:n_codes], out=self._codes)
        else:
            np.maximum(correction, 0, out=self._codes)
        self._relu_layer(layers[2], self.inputs[2], self._decoder_hidden)
        np.matmul(layers[3], self.inputs[3], out=errors)
        if self.network.residual:
            # The leading scores cancel exactly. Left in, their rounding would swamp the small errors.
            errors[:n_codes] += correction
            errors[n_codes:] -= self._pixels[n_codes:]
        else:
            errors -= self._pixels
        return errors

    def backward(self, layers: list[np.ndarray]) -> None:
        """Carry ``deltas[3]`` back to the other three."""
        network, deltas = self.network, self.deltas
        np.matmul(layers[3].T, deltas[3], out=self._carried_back)
        self._zero_inactive(deltas[2], self._decoder_hidden)
        np.matmul(layers[2][:, 1:].T, deltas[2], out=deltas[1])
        if network.residual:
            deltas[1] += self._carried_back[network.decoder_hidden + 1 :]
            deltas[1] += deltas[3][: network.n_components]
        else:
            self._zero_inactive(deltas[1], self._codes)
        np.matmul(layers[1][:, : network.encoder_hidden].T, deltas[1], out=deltas[0])
        self._zero_inactive(deltas[0], self._encoder_hidden)

    def gradient(self, layers: list[np.ndarray], out: list[np.ndarray]) -> None:
        """Write the gradient of half the sum of squared errors into ``out``. Call ``forward`` first."""
        self.backward(layers)
        for delta, inputs, gradient in zip(self.deltas, self.inputs, out, strict=True):
            np.matmul(delta, inputs.T, out=gradient)

    def _zero_inactive(self, deltas: np.ndarray, activations: np.ndarray) -> None:
        """Zero the deltas of inactive units. On the floats' bits this needs no cast and half the time."""
        bits = deltas.view(self._signs.dtype)
        bits *= np.sign(activations.view(bits.dtype), out=self._signs[: len(bits)])

    def _relu_layer(self, layer: np.ndarray, inputs: np.ndarray, out: np.ndarray) -> None:
        np.matmul(layer, inputs, out=out)
        np.maximum(out, self._zeros[: len(out)], out=out)


class _Scratch(threading.local):
    """Memory that a thread reuses from block to block. Fresh pages would cost a quarter of a pass.

    It holds no state between calls. It cannot be passed in, since Spark's workers keep nothing but modules.
    """

    _bytes = np.empty(0, np.uint8)

    def take(self, dtype: np.dtype, count: int) -> np.ndarray:
        if len(self._bytes) < count * dtype.itemsize:
            self._bytes = np.empty(count * dtype.itemsize, np.uint8)
        return self._bytes[: count * dtype.itemsize].view(dtype)


_scratch = _Scratch()


def loss_and_gradient(network: Network, weights: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Compute half the sum of squared errors over ``pixels`` (n_inputs, n_pixels), and its gradient.

    The result is one float64 vector, the loss first, so that the results of blocks can be added.
    """
    layers = network.layers(weights.astype(pixels.dtype, copy=False))
    gradient = np.empty(network.size, pixels.dtype)
    gradient_layers = network.layers(gradient)
    total = np.zeros(1 + network.size)
    for workspace, errors in _forward_in_parts(network, layers, pixels):
        total[0] += np.vdot(errors, errors) / 2
        workspace.gradient(layers, gradient_layers)
        total[1:] += gradient
    return total


def squared_error(network: Network, weights: np.ndarray, pixels: np.ndarray) -> float:
    """Compute the sum of squared errors over ``pixels`` (n_inputs, n_pixels)."""
    layers = network.layers(weights.astype(pixels.dtype, copy=False))
    return sum(float(np.vdot(errors, errors)) for _, errors in _forward_in_parts(network, layers, pixels))


def _forward_in_parts(
    network: Network, layers: list[np.ndarray], pixels: np.ndarray
) -> Iterator[tuple[Workspace, np.ndarray]]:
    """Yield the workspace and the errors for each cache-sized part of the pixels. The next part overwrites both."""
    workspace = None
    for start in range(0, pixels.shape[1], WORKSPACE_PIXELS):
        part = pixels[:, start : start + WORKSPACE_PIXELS]
        if workspace is None or workspace.n_pixels != part.shape[1]:
            workspace = Workspace(network, part.shape[1], partial(_scratch.take, pixels.dtype))
        yield workspace, workspace.forward(layers, part)
