"""Fits the context model to a sample's indices."""

import numpy as np

from stac_hsi_ae.codec import rans, tables
from stac_hsi_ae.codec.entropy import EntropyModel, contexts_of
from stac_hsi_ae.codec.rans import FEATURES, OFFSET, SCALE, SLOPE, TYPICAL, WEIGHTS
from stac_hsi_ae.kernel import kernel

_FIT_ROWS_SAMPLES = 8192
_USUAL_WEIGHTS = np.array([2, 1, 3, 0, 2, 6, 2])


def _counts(parameters: np.ndarray, values: np.ndarray, skip: np.ndarray, quantisers: int) -> np.ndarray:
    counts = np.zeros((quantisers * tables.ODD_CONTEXTS, tables.CLASSES), np.int64)
    rans.count_classes(values.ravel(), contexts_of(parameters, values, skip, quantisers).ravel(), counts)
    return counts.reshape(quantisers, -1, tables.CLASSES)[:, : tables.CONTEXTS]


def _usual_parameters(values: np.ndarray, skip: np.ndarray) -> np.ndarray:
    coded = np.maximum(skip[0].size - np.count_nonzero(skip, axis=(1, 2)), 1)
    mean = np.abs(values).sum(axis=(1, 2), dtype=np.float64) / coded
    parameters = np.empty((len(values), WEIGHTS + FEATURES), np.int32)
    parameters[:, SCALE] = np.minimum(np.rint(4 * np.log2(4 * mean + 1)), 123)
    parameters[:, SLOPE] = np.rint(12 * np.minimum(1 + 0.25 / (mean + 1e-9), 2.5))
    parameters[:, OFFSET] = _offset(np.log2(mean + 2.0**-12))
    parameters[:, WEIGHTS:] = _USUAL_WEIGHTS
    return parameters


def _offset(log_mean: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(12 * log_mean) + 4 * tables.UNIT_CONTEXT + 2, -1024, 1024)


def estimate_bits(values: np.ndarray, skip: np.ndarray, quantisers: int) -> float:
    """The size under a model that is not fitted: quick, and near enough to compare plans."""
    return tables.cost(_counts(_usual_parameters(values, skip), values, skip, quantisers))


def fit_entropy_model(values: np.ndarray, skip: np.ndarray, quantisers: int) -> EntropyModel:
    parameters = _usual_parameters(values, skip)
    planes, height, width = values.shape
    activity = rans.new_activity(height, width)
    features = np.empty((height, FEATURES, width), np.int32)
    stride = max(1, height * width // _FIT_ROWS_SAMPLES)
    for plane in range(planes):
        rans.plane_features(activity, plane, values[plane], skip[plane], parameters[plane, SCALE], features)
        # Too few nonzero samples cannot pay for parameters of their own.
        if np.count_nonzero(values[plane]) >= 100:
            weights, slope, log_mean = _fit_plane(
                features, values[plane], skip[plane], stride, _USUAL_WEIGHTS
            )
            parameters[plane, WEIGHTS:] = weights
            parameters[plane, SLOPE] = round(12 * slope)
            parameters[plane, OFFSET] = _offset(log_mean)
    return EntropyModel(
        parameters, np.minimum(tables.summarise(_counts(parameters, values, skip, quantisers)), 2047)
    )


@kernel
def _fit_plane(
    features: np.ndarray, values: np.ndarray, skip: np.ndarray, stride: int, usual: np.ndarray
) -> tuple[np.ndarray, float, float]:
    """Weights by non-negative gamma regression, then a line from log(mix) to log(mean magnitude)."""
    height, _, width = features.shape
    weights = np.empty(FEATURES)
    gram, moment, row = np.empty((FEATURES, FEATURES)), np.empty(FEATURES), np.empty(FEATURES)
    rounded = np.empty(FEATURES, np.int64)
    for i in range(FEATURES):
        weights[i] = usual[i] / 16
    row[0] = TYPICAL
    for _ in range(2):
        gram[:], moment[:] = 0.0, 0.0
        for y in range(0, height, stride):
            for x in range(width):
                if skip[y, x]:
                    continue
                mix = 1 + weights[0] * TYPICAL
                for i in range(1, FEATURES):
                    row[i] = features[y, i, x]
                    mix += weights[i] * row[i]
                trust = 1 / (mix * mix)
                for i in range(FEATURES):
                    moment[i] += trust * row[i] * features[y, 0, x]
                    for j in range(FEATURES):
                        gram[i, j] += trust * row[i] * row[j]
        for _ in range(200):
            for i in range(FEATURES):
                slack = moment[i]
                for j in range(FEATURES):
                    slack -= gram[i, j] * weights[j]
                weights[i] = max(0.0, weights[i] + slack / (gram[i, i] + 1e-9))
    # Plain loops, because the array methods would make every encode import SciPy.
    total = 0.0
    for weight in weights:
        total += weight
    for i in range(FEATURES):
        rounded[i] = int(16 * weights[i] / total + 0.5) if total > 0 else usual[i]

    bins, count, size = 128, 0, 0.0
    samples, magnitudes = np.zeros(bins), np.zeros(bins)
    for y in range(height):
        for x in range(width):
            if not skip[y, x]:
                whole = 1 + rounded[0] * TYPICAL
                for i in range(1, FEATURES):
                    whole += rounded[i] * features[y, i, x]
                where = min(int(np.float32(whole).view(np.int32) >> 21) - 4 * 127, bins - 1)
                samples[where] += 1
                magnitudes[where] += abs(values[y, x])
                count, size = count + 1, size + abs(values[y, x])
    # Fisher scoring for a geometric law, whose variance is mean * (1 + mean).
    slope, level = 1.0, np.log(size / count)
    for _ in range(12):
        g0 = g1 = h00 = h01 = h11 = 0.0
        for where in range(bins):
            if samples[where]:
                u = ((where + 0.5) / 4 - 12) * np.log(2.0)
                mean = np.exp(level + slope * u)
                score = (magnitudes[where] - samples[where] * mean) / (1 + mean)
                information = samples[where] * mean / (1 + mean)
                g0, g1 = g0 + score, g1 + score * u
                h00, h01, h11 = h00 + information, h01 + information * u, h11 + information * u * u
        # A weak pull towards slope 1 keeps the system regular when every sample shares one bin.
        g1, h11, h00 = g1 + 1 - slope, h11 + 1, h00 + 1e-9
        turn = min(max((h00 * g1 - h01 * g0) / (h00 * h11 - h01 * h01), -0.7), 0.7)
        turn = min(max(slope + turn, 0.0), 8.0) - slope
        slope, level = slope + turn, level + min(max((g0 - h01 * turn) / h00, -1.5), 1.5)
    return rounded, slope, level / np.log(2.0)
