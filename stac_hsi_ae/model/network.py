"""The network, its loss and its gradient. Both engines and both recipes run this one implementation.

Pixels are columns here, so that the rows of a layer are contiguous.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from stac_hsi_ae.model.rate import Rate, rate_shapes

WORKSPACE_PIXELS = (
    1024  # the activations of this many pixels stay in the processor's cache; it is whole patches
)
_N_LAYERS = 4  # The matrices of a rate term follow them.


@dataclass(frozen=True)
class Network:
    """The sizes of four layers: the encoder's hidden layer, the codes, the decoder's hidden layer and the output.

    A ``residual`` network takes principal scores. Its codes are the leading scores plus the second layer's
    output, and its own output is the codes, in place of the leading scores, plus the fourth layer's output.
    Those two layers also see the input of the layer before them, through a skip connection. With both at
    zero the network is PCA.

    Any other network is the paper's plain stack, with a ReLU on the codes too.

    A residual network that ``has_rate`` takes patches, as ``patches.lay_out`` gives them. Its loss includes
    the rate of its codes.
    """

    n_inputs: int
    encoder_hidden: int
    n_components: int
    decoder_hidden: int
    residual: bool
    has_rate: bool = False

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
            *(rate_shapes(self.n_components) if self.has_rate else []),
        ]

    @cached_property
    def size(self) -> int:
        """The number of weights, biases included."""
        return sum(rows * columns for rows, columns in self.shapes)

    def layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """View a flat vector as the matrices."""
        layers, start = [], 0
        for rows, columns in self.shapes:
            layers.append(weights[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return layers

    def split_inputs(self, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """View patches as their scores, the noise of their codes, and the row that says which pixels count."""
        return patches[: self.n_inputs], patches[self.n_inputs : -1], patches[-1]

    def count_pixels(self, pixels: np.ndarray) -> int:
        """Count the pixels among some inputs over which the loss is summed."""
        return int(np.count_nonzero(pixels[-1])) if self.has_rate else pixels.shape[1]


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
    rate : Rate or None
        That of the latest forward pass, if the network has a rate term.
    """

    def __init__(
        self, network: Network, n_pixels: int, allocate: Callable[[int], np.ndarray] | None = None
    ) -> None:
        self.network, self.n_pixels = network, n_pixels
        self.rate: Rate | None = None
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
        self._pixels[:] = pixels[: self.network.n_inputs]
        self._relu_layer(layers[0], self.inputs[0], self._encoder_hidden)
        # The buffer of the codes' deltas is free until the backward pass.
        correction = np.matmul(layers[1], self.inputs[1], out=self.deltas[1])
        if self.network.has_rate:
            _, noise, counted = self.network.split_inputs(pixels)
            correction += noise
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
        if self.network.has_rate:
            errors *= counted
            self.rate = Rate(layers[_N_LAYERS:], self._codes, noise, counted)
        return errors

    def backward(self, layers: list[np.ndarray], rate_gradient: list[np.ndarray] | None = None) -> None:
        """Carry ``deltas[3]`` back to the other three, with the rate's part if there is a place for its gradient."""
        network, deltas = self.network, self.deltas
        np.matmul(layers[3].T, deltas[3], out=self._carried_back)
        self._zero_inactive(deltas[2], self._decoder_hidden)
        np.matmul(layers[2][:, 1:].T, deltas[2], out=deltas[1])
        if network.residual:
            deltas[1] += self._carried_back[network.decoder_hidden + 1 :]
            deltas[1] += deltas[3][: network.n_components]
        else:
            self._zero_inactive(deltas[1], self._codes)
        if self.rate and rate_gradient:
            self.rate.backward(deltas[1], rate_gradient)
        np.matmul(layers[1][:, : network.encoder_hidden].T, deltas[1], out=deltas[0])
        self._zero_inactive(deltas[0], self._encoder_hidden)

    def gradient(self, layers: list[np.ndarray], out: list[np.ndarray]) -> None:
        """Write the gradient of the loss into ``out``. Call ``forward`` first."""
        self.backward(layers, out[_N_LAYERS:])
        for delta, inputs, gradient in zip(self.deltas, self.inputs, out[:_N_LAYERS], strict=True):
            np.matmul(delta, inputs.T, out=gradient)

    @property
    def losses(self) -> np.ndarray:
        """Half the sum of squared errors of the latest forward pass, and its rate in nats. The loss is their sum."""
        errors = self.deltas[3]
        return np.array([np.vdot(errors, errors) / 2, self.rate.nats if self.rate else 0], np.float64)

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
    """Compute the loss over ``pixels`` (n_inputs, n_pixels), and its gradient.

    The result is one float64 vector, the loss first, so that the results of blocks can be added.
    """
    layers = network.layers(weights.astype(pixels.dtype, copy=False))
    gradient = np.empty(network.size, pixels.dtype)
    gradient_layers = network.layers(gradient)
    total = np.zeros(1 + network.size)
    for workspace in _forward_in_parts(network, layers, pixels):
        total[0] += workspace.losses.sum()
        workspace.gradient(layers, gradient_layers)
        total[1:] += gradient
    return total


def losses(network: Network, weights: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Compute ``Workspace.losses`` over ``pixels`` (n_inputs, n_pixels)."""
    layers = network.layers(weights.astype(pixels.dtype, copy=False))
    return sum((workspace.losses for workspace in _forward_in_parts(network, layers, pixels)), np.zeros(2))


def _forward_in_parts(network: Network, layers: list[np.ndarray], pixels: np.ndarray) -> Iterator[Workspace]:
    """Pass each cache-sized part of the pixels forwards, and yield the workspace. The next part overwrites it."""
    workspace = None
    for start in range(0, pixels.shape[1], WORKSPACE_PIXELS):
        part = pixels[:, start : start + WORKSPACE_PIXELS]
        if workspace is None or workspace.n_pixels != part.shape[1]:
            workspace = Workspace(network, part.shape[1], partial(_scratch.take, pixels.dtype))
        workspace.forward(layers, part)
        yield workspace
