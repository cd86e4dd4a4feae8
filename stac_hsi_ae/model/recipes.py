"""The two ways to set the network up: started as PCA, or as in the paper."""

from dataclasses import dataclass, replace

import numpy as np

from stac_hsi_ae.model.blocks import split
from stac_hsi_ae.model.moments import Centring, Principal
from stac_hsi_ae.model.network import Network
from stac_hsi_ae.model.portable import Model, Perceptron
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels

_EXTRA_INPUTS = 48
_ENCODER_GAIN, _DECODER_GAIN = 5.0, 1.8
# Codes are in the source's units unless those would strain float32.
_PLAIN_UNITS = (2.0**-40, 2.0**40)


@dataclass(frozen=True, eq=False)
class Design:
    """A network and its place between the bands.

    Its inputs are ``centring(pixels) @ into + offset``, and ``(outputs - offset) @ back`` undoes that.
    The optimisers move parameters that are all of like size; the weights are ``parameters * scale``.
    ``unseen`` is the squared error of a pixel on the axes that the network leaves out, and ``loss_unit``
    turns a pixel's squared error into the reported loss.
    """

    network: Network
    centring: Centring
    into: np.ndarray
    back: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    code_unit: float
    unseen: float
    loss_unit: float

    def inputs(self, block: Pixels) -> np.ndarray:
        """The network's float32 inputs (input, pixel)."""
        inputs = np.empty((self.network.n_inputs, len(block)), np.float32)
        start = 0
        for part in split(block):
            inputs[:, start : start + len(part)] = self.into.T @ self.centring(part).T + self.offset[:, None]
            start += len(part)
        return inputs

    def decayed(self) -> np.ndarray:
        """One for the parameters that weight decay shrinks: those into and out of the hidden units."""
        flags = np.zeros(self.network.size, np.float32)
        first, second, third, fourth = self.network.layers(flags)
        first[:, 1:] = third[:, 1:] = 1
        second[:, : len(first)] = fourth[:, : len(third)] = 1
        return flags

    def mappings(self, parameters: np.ndarray) -> tuple[Perceptron, Perceptron]:
        """The encoder and decoder for the live bands as stored."""
        network, centring = self.network, self.centring
        layers = network.layers(parameters.astype(np.float64) * self.scale)
        encoder, decoder = (_mapping(layers[at], layers[at + 1], network.residual) for at in (0, 2))
        if network.residual:
            codes, zeros = np.eye(network.n_components), np.zeros(network.n_components)
            encoder = encoder.before(codes * self.code_unit, zeros)
            decoder = decoder.after(codes / self.code_unit, zeros)
        else:
            encoder = replace(encoder, rectified=True)
        # Rounding comes before the centre is folded in, so that the float64 biases cancel it exactly.
        encoder = encoder.after(self.into / centring.unit, self.offset).single().after(None, -centring.centre)
        back = self.back * centring.unit
        return encoder, decoder.before(back, centring.centre - self.offset @ back).single()


def assemble(
    encoder: Perceptron, decoder: Perceptron, centring: Centring, survey: BandStatistics, nodata: float | None
) -> Model:
    """Constant bands decode to their value, and dead ones to ``nodata`` or, without one, to zero."""
    fill = np.where(survey.counts > 0, survey.low, 0 if nodata is None else nodata)
    fill[centring.live] = centring.centre
    return Model(encoder, decoder, len(fill), centring.live, fill, centring.loadings, nodata=nodata)


def _mapping(hidden: np.ndarray, output: np.ndarray, residual: bool) -> Perceptron:
    width, n_inputs = len(hidden), hidden.shape[1] - 1
    linear = np.zeros((n_inputs, len(output)))
    if residual:
        linear = np.eye(n_inputs, len(output)) + output[:, width + 1 :].T
    return Perceptron(linear, output[:, width], hidden[:, 1:].T, hidden[:, 0], output[:, :width].T)


def from_pca(
    principal: Principal, n_components: int, hidden: int, rng: np.random.Generator
) -> tuple[Design, np.ndarray]:
    """The default design and its first parameters, which give exactly PCA."""
    k, unit = n_components, principal.centring.unit
    n_inputs = min(k + max(k, _EXTRA_INPUTS), len(principal.variances))
    left = principal.variances[k:n_inputs].sum()
    if left <= 1e-13 * principal.variances[0]:
        hidden = 0  # PCA leaves only rounding error.
    # The inputs are in units of the error that PCA leaves, so the loss starts near one.
    size = float(np.sqrt(left)) if hidden else 1.0
    variances = principal.variances[:n_inputs] / size**2
    network = Network(n_inputs, -(-hidden // 4), k, hidden, residual=True)

    scale = np.ones(network.size, np.float32)
    parameters = np.zeros(network.size, np.float32)
    if hidden:
        # The floor keeps axes that hold only noise from being blown up to the size of the signal.
        whitening = 1 / np.sqrt(variances + variances[k])
        scales, layers = network.layers(scale), network.layers(parameters)
        for index, width in ((0, n_inputs), (2, k)):
            scales[index][:, 1:] = scales[index + 1][:, -width:] = whitening[:width]
            spread = np.sqrt(variances[:width] @ whitening[:width] ** 2)
            layers[index][:] = rng.standard_normal(layers[index].shape) / spread
            layers[index][:, 0] = 0.1 * rng.standard_normal(len(layers[index]))
        # Steps in the output layers are sized to the largest axis that PCA leaves. Where it leaves only flat
        # noise, larger ones would scramble the last codes.
        scales[1] *= _ENCODER_GAIN * variances[k]
        scales[3] *= _DECODER_GAIN * np.sqrt(variances[k])

    axes = principal.axes[:, :n_inputs]
    design = Design(
        network,
        principal.centring,
        into=axes / size,
        back=axes.T * size,
        offset=np.zeros(n_inputs),
        scale=scale,
        code_unit=size * unit if _PLAIN_UNITS[0] < unit < _PLAIN_UNITS[1] else size,
        unseen=float(principal.variances[n_inputs:].sum()) / size**2,
        loss_unit=(size * unit) * (size * unit) / len(axes),
    )
    return design, parameters


def from_paper(
    principal: Principal, survey: BandStatistics, n_components: int, hidden: int, rng: np.random.Generator
) -> tuple[Design, np.ndarray]:
    """Bands-hidden-codes-hidden-bands on bands scaled to [0, 1], from Glorot's random weights."""
    centring = principal.centring
    low, high = (
        (bound[centring.live] - centring.centre) / centring.unit for bound in (survey.low, survey.high)
    )
    ranges = np.where(high > low, high - low, 1)
    network = Network(len(ranges), hidden, n_components, hidden, residual=False)
    parameters = np.empty(network.size, np.float32)
    for layer in network.layers(parameters):
        layer[:] = rng.uniform(-1, 1, layer.shape) * np.sqrt(6 / (sum(layer.shape) - 1))
    design = Design(
        network,
        centring,
        into=np.diag(1 / ranges),
        back=np.diag(high - low),
        offset=-low / ranges,
        scale=np.ones(network.size, np.float32),
        code_unit=1.0,
        unseen=0.0,
        loss_unit=1 / len(ranges),
    )
    return design, parameters
