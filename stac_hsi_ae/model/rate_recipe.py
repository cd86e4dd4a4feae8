"""Setting the network up to be trained for rate and distortion together."""

from dataclasses import replace

import numpy as np

from stac_hsi_ae.codec.fit.water_filling import water_level
from stac_hsi_ae.model.moments import PrincipalAxes
from stac_hsi_ae.model.network import Network
from stac_hsi_ae.model.rate import start_rate
from stac_hsi_ae.model.recipes import Architecture, initialize_hidden_layers, principal_architecture

# These are tuned. Variances are in units of the water level, which is the error that a coded axis keeps.
_LEAST_CODE_VARIANCE = 1.8  # An axis becomes a code from this variance on.
_COMPONENT_RANGE = (3, 20)  # Three codes make a picture, and the time to train and to decode grows with each.
_EXTRA_INPUTS = 16  # the principal scores that the network sees beyond those that become codes
_ENCODER_UNITS_PER_DECODER_UNIT = 2  # Only the decoder's weights count in a product's size.
_LARGEST_OUTPUT_STEP = 10  # An output layer's steps are sized to each axis's spread, up to this.


def count_codes(principal: PrincipalAxes, rmse: float) -> int:
    """Choose the number of codes for a target RMSE."""
    count = np.count_nonzero(principal.variances > _LEAST_CODE_VARIANCE * _water_level(principal, rmse))
    return min(int(np.clip(count, *_COMPONENT_RANGE)), len(principal.variances))


def rate_recipe(
    principal: PrincipalAxes, rmse: float, n_components: int, hidden: int, rng: np.random.Generator
) -> tuple[Architecture, np.ndarray]:
    """Set up the residual network with a rate term, as PCA. ``start_rate_term`` must follow."""
    level = _water_level(principal, rmse)
    variances = principal.variances / level
    n_inputs = min(n_components + _EXTRA_INPUTS, len(variances))
    encoder_hidden = _ENCODER_UNITS_PER_DECODER_UNIT * hidden
    network = Network(n_inputs, encoder_hidden, n_components, hidden, residual=True, has_rate=True)
    # The transform stage codes any further axis that lies above the water level. Its error then costs bits in
    # proportion to its logarithm, and so weighs the inverse of its variance.
    divisors = np.sqrt(np.maximum(variances[:n_inputs], 1))
    divisors[:n_components] = 1
    input_variances = variances[:n_inputs] / divisors**2
    scale, parameters = initialize_hidden_layers(network, input_variances, 1.0, rng)
    output_steps = np.minimum(np.sqrt(input_variances), _LARGEST_OUTPUT_STEP)[:, None]
    network.layers(scale)[1] *= output_steps[:n_components]
    network.layers(scale)[3] *= output_steps
    architecture = principal_architecture(principal, network, scale, float(np.sqrt(level)))
    return replace(
        architecture,
        into=architecture.into / divisors,
        back=architecture.back * divisors[:, None],
        omitted_error=float(np.minimum(variances[n_inputs:], 1).sum()),
    ), parameters


def start_rate_term(
    architecture: Architecture, parameters: np.ndarray, inputs: np.ndarray
) -> tuple[Architecture, np.ndarray]:
    """Fit the rate term's first weights to the codes that PCA gives of some patches' ``inputs``."""
    network = architecture.network
    scores, noise, counted = network.split_inputs(inputs)
    weights, scales = start_rate(scores[: network.n_components] + noise, counted)
    scale, parameters = architecture.scale.copy(), parameters.copy()
    for index, (weight, weight_scale) in enumerate(zip(weights, scales, strict=True), -len(weights)):
        network.layers(scale)[index][:] = weight_scale
        network.layers(parameters)[index][:] = weight / weight_scale
    return replace(architecture, scale=scale), parameters


def _water_level(principal: PrincipalAxes, rmse: float) -> float:
    return water_level(principal.variances, rmse / principal.unit)
