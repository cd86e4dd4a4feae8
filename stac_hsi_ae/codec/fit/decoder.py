"""Rounding the decoder's weights as far as is harmless."""

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder, check_size, float_features
from stac_hsi_ae.codec.matrix import Matrix

# Added to the diagonal of the features' Gram matrix for each pixel, so that equal features can be solved for.
_RIDGE = 1e-9
# No step is below this share of its row's largest weight, which keeps the integers well inside their range.
_FINEST_STEP = 2.0**-30
# A code that stays below this counts as zero, since dividing by its size could overflow.
_SMALLEST_INPUT = 1e-200


def round_decoder(
    hidden: np.ndarray,
    output: np.ndarray,
    codes: np.ndarray,
    step: float,
    bits: int,
    errors: np.ndarray | None = None,
) -> Decoder:
    """Round a decoder's float weights, each as coarsely as its effect on some pixels allows.

    Parameters
    ----------
    hidden, output : ndarray
        The float weights, laid out as in ``Decoder``.
    codes : ndarray of shape (n_pixels, n_components)
        The codes of the pixels.
    step : float
        The resolution of an output weight whose feature has unit norm over the pixels.
    bits : int
        The resolution of the hidden weights: one step of a weight moves its unit by at most about
        ``2 ** -bits`` of the unit's largest value.
    errors : ndarray of shape (n_pixels, n_bands), optional
        What the float decoder misses of the pixels. If given, the output layer is also refitted to them.

    Returns
    -------
    Decoder
    """
    check_size(*output.shape)
    features = float_features(codes, hidden)
    n_inputs = len(hidden)
    inputs = features[:, :n_inputs]

    # Each hidden unit is scaled to a peak of 1. One that never fires is scaled by its input instead.
    peaks = features[:, n_inputs:].max(axis=0)
    peaks = np.where(peaks > 0, peaks, np.abs(inputs @ hidden).max(axis=0))
    peaks = np.where(peaks > 0, peaks, 1)
    input_sizes = np.abs(inputs).max(axis=0)
    input_sizes = np.where(input_sizes > _SMALLEST_INPUT, input_sizes, 1)
    rounded_hidden = Matrix.rounded(hidden / peaks, 2.0**-bits / input_sizes)

    # Least squares lets the output layer make up for that rounding. The features are scaled to about one, so
    # that their Gram matrix does not overflow and one ridge suits them all.
    scales = np.append(input_sizes, np.ones(len(peaks)))
    scaled = float_features(codes, rounded_hidden.values) / scales
    start = output * np.append(input_sizes, peaks)[:, None]
    gram = scaled.T @ scaled + np.eye(len(scales)) * (_RIDGE * len(codes))
    missed = (scaled.T @ features) @ output - (scaled.T @ scaled) @ start
    if errors is not None:
        missed += scaled.T @ errors
    ideal = start + np.linalg.solve(gram, missed)

    # The rows are rounded from the last to the first. Each takes up as much as its feature can of the rounding
    # errors so far, which is Babai's nearest-plane algorithm.
    factor = np.linalg.cholesky(gram).T
    steps = np.maximum(step / np.diag(factor), np.abs(ideal).max(axis=1) * _FINEST_STEP) / scales
    integers = np.zeros(ideal.shape, np.int64)
    exponents = np.zeros(len(ideal), np.int64)
    rounding_errors = np.zeros_like(ideal)
    for i in reversed(range(len(ideal))):
        best = ideal[i] - factor[i, i + 1 :] @ rounding_errors[i + 1 :] / factor[i, i]
        row = Matrix.rounded(best[None] / scales[i], steps[i : i + 1])
        integers[i], exponents[i] = row.integers[0], row.exponents[0]
        rounding_errors[i] = row.values[0] * scales[i] - ideal[i]
    return Decoder(rounded_hidden, Matrix(integers, exponents))
