"""Rounding a model's decoder for storage."""

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.decoder import round_decoder
from stac_hsi_ae.codec.fit.sizing import decoder_resolution
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.sampling import EncodedSample

_MAX_ADDED_MSE = 0.003  # the share that rounding may add to the MSE of a model that the user gave
_HIDDEN_BITS_REFITTED = 6  # the resolution of hidden weights, where the output layer is refitted to them
_HIDDEN_BITS_GIVEN = 10  # where it is not refitted
_HIDDEN_BITS_FOR_RATE = 5  # in a model with a rate term; it is tuned


def round_model(model: Model, encoded: EncodedSample, refit: bool, step: float | None = None) -> Decoder:
    """Round a model's decoder as coarsely as pays on the sample.

    With ``refit``, its output layer is also fitted to the sample anew. Without, it keeps its function.
    ``step`` is that of ``round_decoder``, for a model with a rate term, whose every byte counts.
    """
    codes, network = encoded.codes, model.decoder
    values, usable = encoded.sample.pixels
    if not len(codes):
        codes, values, usable = np.zeros((1, model.n_components)), model.fill[None], None
    # This is the layout that ``as_perceptron`` takes apart again.
    hidden = np.vstack([network.hidden_bias, network.hidden_weights]).astype(np.float64)
    output = np.zeros((1 + model.n_components + hidden.shape[1], model.n_bands))
    output[:, model.live] = np.vstack([network.bias, network.linear, network.output_weights])

    errors = np.zeros(values.shape, np.result_type(values, np.float32))
    with np.errstate(invalid="ignore", over="ignore"):
        errors[:, model.live] = values[:, model.live] - network(codes.astype(errors.dtype))
    if usable is not None:
        errors[~usable] = 0
    if step is not None:
        return round_decoder(hidden, output, codes, step, _HIDDEN_BITS_FOR_RATE, errors if refit else None)
    step = decoder_resolution(encoded.sample, errors)
    if refit:
        return round_decoder(hidden, output, codes, step, _HIDDEN_BITS_REFITTED, errors)
    # Each row of weights adds one pixel's worth of error, and a given model may have many rows.
    step *= min(1, np.sqrt(_MAX_ADDED_MSE * len(codes) / len(output)))
    return round_decoder(hidden, output, codes, step, _HIDDEN_BITS_GIVEN)
