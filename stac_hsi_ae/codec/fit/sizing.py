"""Quick estimates by which the encoder sizes its network, since the network's own bytes count."""

import numpy as np

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.grid import decoder_errors
from stac_hsi_ae.codec.fit.rounding import STEP_SQUARED_PER_VARIANCE
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.grid import CodeGrid

# Each hidden unit adds a weight for every band to the product, which only enough pixels repay. These are tuned.
_SMALL_SCENE_PIXELS = 4000
_SMALL_WIDTH = 8
_MEDIUM_SCENE_PIXELS = 15_000
_MEDIUM_WIDTH = 16
# Wider networks explain little more, and slow every decode.
_LARGE_WIDTH = 32
# A bound of up to this many times the noise leaves the predictors to find nearly all that the further units would.
_NARROW_BOUND_NOISES = 2
# Without a residual, nothing else makes up for what the network misses.
_CODES_ONLY_WIDENING = 2

# Errors are measured on at most this many pixels.
_MOST_PIXELS = 4096
# Keeps a decoder that misses nothing from dividing by zero.
_TINY = 1e-300
# The base counts sixteenths of a level, so no finer error matters.
_FINEST_ERROR = 1 / 16
# A rounded Gaussian has about log2(2 pi e variance) / 2 bits, and 2 pi e is about this.
_TWO_PI_E = 17
# What a COG takes for each code beyond its entropy under a spatial predictor.
_COG_EXTRA_BITS = 2


def hidden_width(sample: SceneSample) -> int:
    """Choose the number of hidden units for the scene's size."""
    n_pixels = len(sample.coded) / sample.share
    if n_pixels < _SMALL_SCENE_PIXELS:
        width = _SMALL_WIDTH
    elif n_pixels < _MEDIUM_SCENE_PIXELS or (not sample.is_whole_scene and _has_narrow_bound(sample)):
        width = _MEDIUM_WIDTH
    else:
        width = _LARGE_WIDTH
    return _CODES_ONLY_WIDENING * width if sample.request.mode == "codes-only" else width


def _has_narrow_bound(sample: SceneSample) -> bool:
    bounds = sample.resolution / 2
    return sample.is_bounded and np.median(bounds) <= _NARROW_BOUND_NOISES * np.median(sample.noise)


def decoder_resolution(sample: SceneSample, errors: np.ndarray) -> float:
    """Choose the ``step`` of ``round_decoder``, given what the float decoder misses as (pixel, band).

    Rounding a weight to it adds, over the whole scene, the squared error of one sample. The weight's last bit then
    saves about one bit of the residual.
    """
    some = errors[:: len(errors) // _MOST_PIXELS + 1].astype(np.float64)
    scale = np.abs(some).max() + _TINY  # so that no square overflows
    error = float(np.sqrt(np.mean((some / scale) ** 2)) * scale)
    # The stages predict all of that error but the noise, and keep nothing finer than their quantiser.
    quantiser_error = sample.resolution / np.sqrt(STEP_SQUARED_PER_VARIANCE)
    error_after_stages = float(np.median(np.maximum(sample.noise, quantiser_error)))
    if error_after_stages and sample.request.mode != "codes-only":
        error = min(error, error_after_stages)
    error = max(error, float(sample.lattice.units.min()) * _FINEST_ERROR)
    return error * np.sqrt(STEP_SQUARED_PER_VARIANCE * sample.share)


def estimate_bits(sample: SceneSample, decoder: Decoder, grid: CodeGrid, codes: np.ndarray) -> float:
    """Estimate the scene's size under a decoder, as if its codes (pixel, code) and their errors were Gaussian.

    The estimate is good only for comparing decoders.
    """
    steps = grid.steps
    stored = np.rint(codes / steps)
    stride = len(codes) // _MOST_PIXELS + 1
    errors = decoder_errors(sample, decoder, stored * steps, stride)
    errors = errors / np.maximum(sample.resolution, sample.lattice.units)
    # Each principal axis costs half the logarithm of its variance over the quantiser's. Adding 1 keeps that positive.
    variances = np.maximum(np.linalg.eigvalsh(errors.T @ errors / len(errors)), 0)
    residual_bits = np.log2(1 + STEP_SQUARED_PER_VARIANCE * variances).sum() / 2
    code_bits = np.log2(1 + _TWO_PI_E * stored.var(axis=0)).sum() / 2 + _COG_EXTRA_BITS * len(steps)
    return float(residual_bits + code_bits) * len(codes) / sample.share + 8 * len(decoder.data)
