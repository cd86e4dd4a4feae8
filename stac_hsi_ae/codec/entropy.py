"""The context model that both stages share: fitted on a sample, stored once a scene, applied to each tile."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec import packing, rans, tables
from stac_hsi_ae.codec.kernel import kernel
from stac_hsi_ae.codec.rans import FEATURES, OFFSET, SCALE, SLOPE, TYPICAL, WEIGHTS
from stac_hsi_ae.errors import DamagedError

_FIT_ROWS_SAMPLES = 8192
_USUAL_WEIGHTS = np.array([2, 1, 3, 0, 2, 6, 2])


@dataclass(frozen=True)
class EntropyModel:
    parameters: np.ndarray  # (plane, WEIGHTS + FEATURES) int32
    roots: np.ndarray  # (quantiser, context, class): two quantisers under the trellis, and otherwise one

    @classmethod
    def unfitted(cls, planes: int, quantisers: int) -> "EntropyModel":
        roots = np.zeros((quantisers, tables.CONTEXTS, tables.CLASSES), np.int64)
        return cls(np.zeros((planes, WEIGHTS + FEATURES), np.int32), roots)

    @cached_property
    def _tables(self) -> tables.Tables:
        return tables.build(self.roots)

    def __reduce__(self) -> tuple:
        return EntropyModel, (self.parameters, self.roots)

    def encode(self, values: np.ndarray, skip: np.ndarray) -> bytes:
        """``values`` is (plane, row, column) int32, zero wherever ``skip`` is set."""
        if not values.any():
            return b""
        contexts = _contexts(self.parameters, values, skip, len(self.roots))
        words = np.empty(values.size // 2 + 16, np.uint32)
        raw = np.zeros(values.size * 9 // 8 + 4, np.uint32)
        first, bit = rans.encode(values.ravel(), contexts.ravel(), self._tables.ranges, words, raw)
        stored_raw = raw[bit // 32 : -1].astype("<u4").tobytes()[bit % 32 // 8 :]
        return packing.join([words[first:].astype("<u4").tobytes(), stored_raw])

    def decode(self, data: bytes, skip: np.ndarray) -> np.ndarray:
        if not data:
            return np.zeros(skip.shape, np.int32)
        words, raw = packing.split(data, 2)
        if len(words) < 32:
            raise DamagedError("an entropy-coded stream ends early")
        values = np.empty(skip.shape, np.int32)
        activity = rans.new_activity(*skip.shape[1:])
        rans.decode(
            raw_words(words, skip.shape[2]),
            raw_words(raw),
            *self._tables,
            activity,
            skip,
            self.parameters,
            values,
        )
        return values

    def to_bytes(self) -> bytes:
        columns = self.parameters.T.copy()
        columns[[SCALE, OFFSET]] = np.diff(columns[[SCALE, OFFSET]], prepend=0)
        return packing.pack_integers(columns, self.roots)

    @classmethod
    def from_bytes(cls, data: bytes, planes: int, quantisers: int) -> "EntropyModel":
        shapes = (WEIGHTS + FEATURES, planes), (quantisers, tables.CONTEXTS, tables.CLASSES)
        columns, roots = packing.unpack_integers(data, *shapes)
        columns[[SCALE, OFFSET]] = np.cumsum(columns[[SCALE, OFFSET]], axis=1)
        packing.within(columns[[SCALE, SLOPE]], 0, 123, "a context scale")
        packing.within(columns[OFFSET], -1024, 1024, "a context offset")
        packing.within(columns[WEIGHTS:], 0, 16, "a context weight")
        return cls(np.ascontiguousarray(columns.T, np.int32), packing.within(roots, 0, 2047, "a token count"))


def raw_words(data: bytes, padding: int = 2) -> np.ndarray:
    """Words with zeros behind them, which the kernels may read."""
    return np.frombuffer(data + bytes(4 * padding + -len(data) % 4), "<u4").astype(np.uint32)


def _contexts(parameters: np.ndarray, values: np.ndarray, skip: np.ndarray, quantisers: int) -> np.ndarray:
    contexts = np.empty(values.shape, np.uint8)
    rans.all_contexts(rans.new_activity(*values.shape[1:]), values, skip, parameters, contexts)
    if quantisers == 2:
        rans.follow_trellis(values.reshape(-1, values.shape[2]), contexts.reshape(-1, values.shape[2]))
    return contexts


def _counts(parameters: np.ndarray, values: np.ndarray, skip: np.ndarray, quantisers: int) -> np.ndarray:
    counts = np.zeros((quantisers * tables.ODD_CONTEXTS, tables.CLASSES), np.int64)
    rans.count_classes(values.ravel(), _contexts(parameters, values, skip, quantisers).ravel(), counts)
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
    total = weights.sum()
    for i in range(FEATURES):
        rounded[i] = int(16 * weights[i] / total + 0.5)

    bins = 128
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
    # Fisher scoring for a geometric law, whose variance is mean * (1 + mean).
    slope, level = 1.0, np.log(magnitudes.sum() / samples.sum())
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
