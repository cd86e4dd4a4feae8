"""The two ways to set the network up: started as PCA, or as in the paper."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stac_hsi_ae.model.blocks import split_pixels
from stac_hsi_ae.model.moments import Centring, PrincipalAxes
from stac_hsi_ae.model.network import Network
from stac_hsi_ae.model.portable import Model, Perceptron
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels

_EXTRA_INPUTS = 48  # the fewest principal scores that the network sees beyond those that become codes
_DECODER_UNITS_PER_ENCODER_UNIT = 4  # the ratio of the two hidden layers' widths
_ROUNDING_VARIANCE = 1e-13  # relative to the largest variance; less is only the rounding error of float64
_BIAS_SPREAD = 0.1  # the standard deviation of the hidden units' first biases; their inputs have 1
# The steps of the two output layers are sized to the largest axis that PCA leaves. Where it leaves only flat
# noise, larger steps would scramble the last codes.
_ENCODER_GAIN = 5.0  # times that axis's variance
_DECODER_GAIN = 1.8  # times its standard deviation
# Codes are in the units of the scaled bands where their range lies between these; beyond, they would strain float32.
_PLAIN_UNIT_RANGE = (2.0**-40, 2.0**40)


@dataclass(frozen=True, eq=False)
class Architecture:
    """A network with the fixed linear maps that lead from the bands to its inputs, and back from its outputs.

    Attributes
    ----------
    network : Network
        The sizes of the layers.
    centring : Centring
        The first step from pixels as stored.
    into : ndarray of shape (n_live, n_inputs)
        The network's inputs are ``centring(pixels) @ into + offset``.
    back : ndarray of shape (n_inputs, n_live)
        The centred reconstruction is ``(outputs - offset) @ back``.
    offset : ndarray of shape (n_inputs,)
        See ``into`` and ``back``.
    scale : ndarray of shape (n_parameters,)
        The weights are ``parameters * scale``, so that the optimisers move numbers that are of like size.
    code_unit : float
        Turns the network's codes into those that users get.
    omitted_error : float
        A pixel's squared error on the principal axes that the network does not see, in the network's units.
    loss_unit : float
        Turns a pixel's squared error in the network's units into the loss that is reported.
    """

    network: Network
    centring: Centring
    into: np.ndarray
    back: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    code_unit: float
    omitted_error: float
    loss_unit: float

    def inputs(self, pixels: Pixels) -> np.ndarray:
        """Compute the network's inputs, as float32 of shape (n_inputs, n_pixels)."""
        inputs = np.empty((self.network.n_inputs, len(pixels)), np.float32)
        start = 0
        for block in split_pixels(pixels):
            stop = start + len(block)
            inputs[:, start:stop] = self.into.T @ self.centring(block).T + self.offset[:, None]
            start = stop
        return inputs

    def decay_mask(self) -> np.ndarray:
        """Mark with a one the parameters that weight decay shrinks: those into and out of the hidden units."""
        mask = np.zeros(self.network.size, np.float32)
        layers = self.network.layers(mask)
        for hidden, output in (layers[:2], layers[2:4]):
            hidden[:, 1:] = 1
            output[:, : len(hidden)] = 1
        return mask

    def reported_losses(self, losses: list[float]) -> list[float]:
        """Turn the network's losses into those that users see."""
        return [(loss + self.omitted_error) * self.loss_unit for loss in losses]

    def to_model(self, parameters: np.ndarray, statistics: BandStatistics, nodata: float | None) -> Model:
        """Fold the parameters and all the fixed maps into a model of pixels as stored."""
        network, centring = self.network, self.centring
        layers = network.layers(parameters.astype(np.float64) * self.scale)
        encoder = _perceptron(layers[0], layers[1], network.residual)
        decoder = _perceptron(layers[2], layers[3], network.residual)
        if network.residual:
            identity, zeros = np.eye(network.n_components), np.zeros(network.n_components)
            encoder = encoder.append_affine(identity * self.code_unit, zeros)
            decoder = decoder.prepend_affine(identity / self.code_unit, zeros)
        else:
            encoder = replace(encoder, rectified=True)
        # Rounding comes before the centre is folded in, so that the float64 biases cancel it exactly.
        encoder = encoder.prepend_affine(self.into / centring.unit, self.offset).to_float32()
        encoder = encoder.prepend_affine(None, -centring.centre)
        back = self.back * centring.unit
        decoder = decoder.append_affine(back, centring.centre - self.offset @ back).to_float32()
        return assemble_model(encoder, decoder, centring, statistics, nodata)


def assemble_model(
    encoder: Perceptron,
    decoder: Perceptron,
    centring: Centring,
    statistics: BandStatistics,
    nodata: float | None,
) -> Model:
    """Make a model in which constant bands decode to their value, and dead ones to ``nodata`` or else zero."""
    fill = np.where(statistics.counts > 0, statistics.low, 0 if nodata is None else nodata)
    fill[centring.live] = centring.centre
    return Model(encoder, decoder, len(fill), centring.live, fill, centring.loadings, nodata=nodata)


def default_recipe(
    principal: PrincipalAxes, n_components: int, hidden: int, rng: np.random.Generator
) -> tuple[Architecture, np.ndarray]:
    """Set up the residual network on principal scores, with first parameters that give exactly PCA."""
    n_inputs = min(n_components + max(n_components, _EXTRA_INPUTS), len(principal.variances))
    pca_error = principal.variances[n_components:n_inputs].sum()
    if pca_error <= _ROUNDING_VARIANCE * principal.variances[0]:
        hidden = 0
    # The inputs are in units of the error that PCA leaves, so the loss starts near one.
    input_unit = float(np.sqrt(pca_error)) if hidden else 1.0
    encoder_hidden = math.ceil(hidden / _DECODER_UNITS_PER_ENCODER_UNIT)
    network = Network(n_inputs, encoder_hidden, n_components, hidden, residual=True)
    if hidden:
        scale, parameters = _initialize_residual(network, principal.variances[:n_inputs] / input_unit**2, rng)
    else:
        scale, parameters = np.ones(network.size, np.float32), np.zeros(network.size, np.float32)
    return principal_architecture(principal, network, scale, input_unit), parameters


def principal_architecture(
    principal: PrincipalAxes, network: Network, scale: np.ndarray, input_unit: float
) -> Architecture:
    """Lead the bands to a residual network, whose inputs are the leading principal scores over ``input_unit``."""
    n_inputs = network.n_inputs
    axes = principal.axes[:, :n_inputs]
    score_unit = input_unit * principal.unit
    divisors = principal.relative_scale
    smallest, largest = _PLAIN_UNIT_RANGE
    return Architecture(
        network,
        principal.centring,
        into=axes / divisors[:, None] / input_unit,
        back=axes.T * divisors * input_unit,
        offset=np.zeros(n_inputs),
        scale=scale,
        code_unit=score_unit if smallest < principal.unit < largest else input_unit,
        omitted_error=float(principal.variances[n_inputs:].sum()) / input_unit**2,
        loss_unit=score_unit * score_unit / len(axes),  # unlike `**`, a product may overflow to infinity
    )


def paper_recipe(
    principal: PrincipalAxes,
    statistics: BandStatistics,
    n_components: int,
    hidden: int,
    rng: np.random.Generator,
) -> tuple[Architecture, np.ndarray]:
    """Set up the paper's plain stack on bands scaled to [0, 1], with Glorot's uniform random weights."""
    centring = principal.centring
    low = (statistics.low[centring.live] - centring.centre) / centring.unit
    high = (statistics.high[centring.live] - centring.centre) / centring.unit
    ranges = np.where(high > low, high - low, 1)
    network = Network(len(ranges), hidden, n_components, hidden, residual=False)
    parameters = np.empty(network.size, np.float32)
    for layer in network.layers(parameters):
        fan_out, fan_in = layer.shape[0], layer.shape[1] - 1  # one column is the bias
        layer[:] = rng.uniform(-1, 1, layer.shape) * np.sqrt(6 / (fan_in + fan_out))
    architecture = Architecture(
        network,
        centring,
        into=np.diag(1 / ranges),
        back=np.diag(high - low),
        offset=-low / ranges,
        scale=np.ones(network.size, np.float32),
        code_unit=1.0,
        omitted_error=0.0,
        loss_unit=1 / len(ranges),
    )
    return architecture, parameters


def _initialize_residual(
    network: Network, variances: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Give the scale and the first parameters for inputs of these variances, to lower the squared error."""
    largest_left = variances[network.n_components]
    scale, parameters = initialize_hidden_layers(network, variances, largest_left, rng)
    scales = network.layers(scale)
    scales[1] *= _ENCODER_GAIN * largest_left
    scales[3] *= _DECODER_GAIN * np.sqrt(largest_left)
    return scale, parameters


def initialize_hidden_layers(
    network: Network, variances: np.ndarray, floor: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Give a scale that whitens inputs of these variances, and first parameters. The output layers start at zero."""
    scale = np.ones(network.size, np.float32)
    parameters = np.zeros(network.size, np.float32)
    scales, layers = network.layers(scale), network.layers(parameters)
    # The floor keeps axes that hold only noise from being blown up to the size of the signal.
    whitening = 1 / np.sqrt(variances + floor)
    for index, n_data in ((0, network.n_inputs), (2, network.n_components)):
        hidden = layers[index]
        # Both the hidden layer and the skip connection of the layer after it see the data whitened.
        scales[index][:, 1:] = whitening[:n_data]
        scales[index + 1][:, -n_data:] = whitening[:n_data]
        spread = np.sqrt(variances[:n_data] @ whitening[:n_data] ** 2) or 1.0
        hidden[:] = rng.standard_normal(hidden.shape) / spread
        hidden[:, 0] = _BIAS_SPREAD * rng.standard_normal(len(hidden))
    return scale, parameters


def _perceptron(hidden: np.ndarray, output: np.ndarray, residual: bool) -> Perceptron:
    """Turn a hidden layer of the network and the layer after it into a Perceptron."""
    n_hidden, n_inputs = len(hidden), hidden.shape[1] - 1
    if residual:
        linear = np.eye(n_inputs, len(output)) + output[:, n_hidden + 1 :].T
    else:
        linear = np.zeros((n_inputs, len(output)))
    return Perceptron(
        linear,
        bias=output[:, n_hidden],
        hidden_weights=hidden[:, 1:].T,
        hidden_bias=hidden[:, 0],
        output_weights=output[:, :n_hidden].T,
    )
