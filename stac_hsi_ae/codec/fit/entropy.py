"""Fits an entropy model to a sample's indices.

Throughout, ``indices`` is int32 (plane, row, column), and ``skip`` flags those that are not coded.
"""

import numpy as np

from stac_hsi_ae.codec.entropy.contexts import (
    BIAS,
    FLOAT32_EXPONENT_BIAS,
    MIX,
    MIX_TOTAL,
    N_FEATURES,
    N_PARAMETERS,
    SCALE,
    SLOPE,
    TYPICAL_ACTIVITY,
    TYPICAL_MIX_BITS,
    contexts_of,
    features_of_planes,
)
from stac_hsi_ae.codec.entropy.model import MAX_BIAS, MAX_SCALE, EntropyModel
from stac_hsi_ae.codec.entropy.tables import (
    CLASS_BITS,
    MAX_ROOT,
    N_CLASSES,
    N_CONTEXTS,
    TABLES_PER_QUANTISER,
    UNIT_CONTEXT,
)
from stac_hsi_ae.codec.entropy.tokens import magnitude_class
from stac_hsi_ae.kernel import kernel

# Slopes and biases count quarters of a context, and an octave of magnitudes has three contexts.
_QUARTERS_PER_OCTAVE = 12
# The weights of a plane that is not fitted, and where a fit starts. They are tuned, and sum to MIX_TOTAL.
_USUAL_MIX = np.array([2, 1, 3, 0, 2, 6, 2])
# The steepest slope of a plane that is not fitted, in octaves of magnitude for each octave of the mix.
_STEEPEST_USUAL_SLOPE = 2.5
# Added to a mean magnitude before its logarithm is taken. It is just below what the lowest context expects.
_LOWEST_MEAN = 2.0**-12
# A plane with fewer indices than this that are not zero cannot pay for parameters of its own.
_FEWEST_NONZERO = 100
# Keeps a divisor above zero.
_TINY = 1e-9

# The mix is fitted on rows that hold about this many indices, which is plenty for seven weights.
_MIX_SAMPLES = 8192
# The regression runs once from the usual weights, and once more from its own result.
_MIX_REWEIGHTINGS = 2
_MIX_SWEEPS = 200  # of coordinate descent; the features are so alike that it converges slowly

# The line is fitted on bins that are a quarter of an octave of the mix wide. These cover any 32-bit mix.
_LINE_BINS = 128
# Iterations on the bins cost almost nothing, so there is no test for convergence.
_LINE_ITERATIONS = 12
# Limits on one iteration, since a full step from a poor start can overshoot.
_LARGEST_SLOPE_CHANGE = 0.7
_LARGEST_INTERCEPT_CHANGE = 1.5
# In quarters this is 96, so it can be stored.
_STEEPEST_SLOPE = 8.0


def fit_entropy_model(indices: np.ndarray, skip: np.ndarray, n_quantisers: int) -> EntropyModel:
    """Fit each plane's contexts, and then count the classes of magnitudes in each context."""
    parameters = _usual_parameters(indices, skip)
    row_stride = max(1, indices[0].size // _MIX_SAMPLES)
    for plane, features in enumerate(features_of_planes(parameters, indices, skip)):
        if np.count_nonzero(indices[plane]) >= _FEWEST_NONZERO:
            mix = _fit_mix(features, skip[plane], row_stride)
            slope, log_mean = _fit_line(features, indices[plane], skip[plane], mix)
            parameters[plane, MIX:] = mix
            parameters[plane, SLOPE] = round(_QUARTERS_PER_OCTAVE * slope)
            parameters[plane, BIAS] = _bias(log_mean)
    contexts = contexts_of(parameters, indices, skip, n_quantisers)
    return EntropyModel(parameters, fit_roots(contexts, indices, n_quantisers))


def fit_roots(contexts: np.ndarray, indices: np.ndarray, n_quantisers: int) -> np.ndarray:
    """Fit an entropy model's ``roots`` to indices, each of which uses the table that ``contexts`` names."""
    # A count is uncertain by its square root, so its root is as precise as is worth storing.
    roots = np.ceil(np.sqrt(_class_counts(contexts, indices, n_quantisers)) / 2 - 0.5)
    return np.minimum(roots.astype(np.int64), MAX_ROOT)


def coded_bits(indices: np.ndarray, skip: np.ndarray, n_quantisers: int) -> float:
    """Estimate the size of the indices without fitting their contexts, which is near enough to compare plans."""
    contexts = contexts_of(_usual_parameters(indices, skip), indices, skip, n_quantisers)
    return bits_in(contexts, indices, n_quantisers)


def bits_in(contexts: np.ndarray, indices: np.ndarray, n_quantisers: int) -> float:
    """Add up the entropy of indices, each of which uses the table that ``contexts`` names."""
    return _bits_of(_class_counts(contexts, indices, n_quantisers))


def expected_bits(model: EntropyModel) -> float:
    """Estimate the mean bits of the indices that a model was fitted on."""
    counts = (2 * model.roots) ** 2
    return _bits_of(counts) / max(int(counts.sum()), 1)


def _bits_of(counts: np.ndarray) -> float:
    """Add up the entropy of indices that are counted by (quantiser, context, class)."""
    totals = np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    sign_bits = np.minimum(np.arange(N_CLASSES), 1)
    bits_each = CLASS_BITS + sign_bits - np.log2(np.maximum(counts, 1) / totals)
    return float((counts * bits_each).sum())


def _usual_parameters(indices: np.ndarray, skip: np.ndarray) -> np.ndarray:
    """Derive each plane's parameters from its mean magnitude alone."""
    n_coded = np.maximum(skip[0].size - np.count_nonzero(skip, axis=(1, 2)), 1)
    mean = np.abs(indices).sum(axis=(1, 2), dtype=np.float64) / n_coded
    parameters = np.empty((len(indices), N_PARAMETERS), np.int32)
    parameters[:, SCALE] = np.minimum(np.rint(4 * np.log2(4 * mean + 1)), MAX_SCALE)
    # Activity follows the magnitude plus a quarter, so small magnitudes change faster than their activity.
    slope = np.minimum(1 + 0.25 / (mean + _TINY), _STEEPEST_USUAL_SLOPE)
    parameters[:, SLOPE] = np.rint(_QUARTERS_PER_OCTAVE * slope)
    parameters[:, BIAS] = _bias(np.log2(mean + _LOWEST_MEAN))
    parameters[:, MIX:] = _USUAL_MIX
    return parameters


def _bias(log_mean: np.ndarray) -> np.ndarray:
    """Find the bias at which a typical mix gets the context of the mean magnitude ``2 ** log_mean``."""
    # Two more quarters make the kernel's shift round to the nearest context.
    return np.clip(np.rint(_QUARTERS_PER_OCTAVE * log_mean) + 4 * UNIT_CONTEXT + 2, -MAX_BIAS, MAX_BIAS)


def _class_counts(contexts: np.ndarray, indices: np.ndarray, n_quantisers: int) -> np.ndarray:
    """Count the coded indices by (quantiser, context, class)."""
    counts = np.zeros((n_quantisers * TABLES_PER_QUANTISER, N_CLASSES), np.int64)
    _count_classes(indices.ravel(), contexts.ravel(), counts)
    return counts.reshape(n_quantisers, -1, N_CLASSES)[:, :N_CONTEXTS]


@kernel
def _count_classes(indices: np.ndarray, contexts: np.ndarray, counts: np.ndarray) -> None:
    """Add flat indices to ``counts`` (table, class)."""
    for i in range(len(indices)):
        counts[contexts[i], magnitude_class(abs(indices[i]))] += 1


@kernel
def _fit_mix(features: np.ndarray, skip: np.ndarray, row_stride: int) -> np.ndarray:
    """Fit a plane's integer weights by gamma regression of its activity on its features, with none negative.

    It is written in plain loops, because Numba's array methods would make every encode import SciPy.
    """
    height, _, width = features.shape
    weights, row = np.empty(N_FEATURES), np.empty(N_FEATURES)
    gram, moments = np.empty((N_FEATURES, N_FEATURES)), np.empty(N_FEATURES)
    for i in range(N_FEATURES):
        weights[i] = _USUAL_MIX[i] / MIX_TOTAL
    row[0] = TYPICAL_ACTIVITY
    for _ in range(_MIX_REWEIGHTINGS):
        # Under a gamma law the variance is the square of the mean, so each index weighs the inverse of that.
        gram[:] = 0.0
        moments[:] = 0.0
        for y in range(0, height, row_stride):
            for x in range(width):
                if skip[y, x]:
                    continue
                expected = 1 + weights[0] * TYPICAL_ACTIVITY
                for i in range(1, N_FEATURES):
                    row[i] = features[y, i, x]
                    expected += weights[i] * row[i]
                precision = 1 / (expected * expected)
                for i in range(N_FEATURES):
                    moments[i] += precision * row[i] * features[y, 0, x]
                    for j in range(N_FEATURES):
                        gram[i, j] += precision * row[i] * row[j]
        for _ in range(_MIX_SWEEPS):
            for i in range(N_FEATURES):
                unexplained = moments[i]
                for j in range(N_FEATURES):
                    unexplained -= gram[i, j] * weights[j]
                weights[i] = max(0.0, weights[i] + unexplained / (gram[i, i] + _TINY))
    total = 0.0
    for weight in weights:
        total += weight
    mix = np.empty(N_FEATURES, np.int64)
    for i in range(N_FEATURES):
        mix[i] = int(MIX_TOTAL * weights[i] / total + 0.5) if total > 0 else _USUAL_MIX[i]
    return mix


@kernel
def _fit_line(
    features: np.ndarray, indices: np.ndarray, skip: np.ndarray, mix: np.ndarray
) -> tuple[float, float]:
    """Fit the logarithm of a plane's mean magnitude as a line in the logarithm of its mix.

    Returns the slope, and log2 of the mean magnitude at a typical mix.
    """
    height, _, width = features.shape
    counts, magnitudes = np.zeros(_LINE_BINS), np.zeros(_LINE_BINS)
    total_count, total_magnitude = 0, 0.0
    for y in range(height):
        for x in range(width):
            if not skip[y, x]:
                mixed = 1 + mix[0] * TYPICAL_ACTIVITY
                for i in range(1, N_FEATURES):
                    mixed += mix[i] * features[y, i, x]
                # A float32's exponent and the first two bits of its fraction count quarters of octaves.
                quarters = int(np.float32(mixed).view(np.int32) >> 21) - 4 * FLOAT32_EXPONENT_BIAS
                bin_ = min(quarters, _LINE_BINS - 1)
                counts[bin_] += 1
                magnitudes[bin_] += abs(indices[y, x])
                total_count += 1
                total_magnitude += abs(indices[y, x])

    # Fisher scoring for a geometric law, whose variance is mean * (1 + mean). The gradient is g and the
    # information is h, where 0 stands for the intercept and 1 for the slope.
    slope, intercept = 1.0, np.log(total_magnitude / total_count)
    for _ in range(_LINE_ITERATIONS):
        g0 = g1 = h00 = h01 = h11 = 0.0
        for bin_ in range(_LINE_BINS):
            if counts[bin_]:
                log_mix = ((bin_ + 0.5) / 4 - TYPICAL_MIX_BITS) * np.log(2.0)
                mean = np.exp(intercept + slope * log_mix)
                gradient = (magnitudes[bin_] - counts[bin_] * mean) / (1 + mean)
                information = counts[bin_] * mean / (1 + mean)
                g0 += gradient
                g1 += gradient * log_mix
                h00 += information
                h01 += information * log_mix
                h11 += information * log_mix * log_mix
        # A weak pull towards slope 1 keeps the system regular when every index shares one bin.
        g1 = g1 + 1 - slope
        h11 += 1
        h00 += _TINY
        change = (h00 * g1 - h01 * g0) / (h00 * h11 - h01 * h01)
        change = min(max(change, -_LARGEST_SLOPE_CHANGE), _LARGEST_SLOPE_CHANGE)
        change = min(max(slope + change, 0.0), _STEEPEST_SLOPE) - slope
        slope += change
        intercept += min(
            max((g0 - h01 * change) / h00, -_LARGEST_INTERCEPT_CHANGE), _LARGEST_INTERCEPT_CHANGE
        )
    return slope, intercept / np.log(2.0)
