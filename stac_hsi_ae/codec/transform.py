"""The transform stage: what the codes miss, on its own principal axes, under a dead-zone quantiser.

Each axis is an image that is predicted from its coded neighbours, and smoothed once it is decoded.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.decoder import Rows
from stac_hsi_ae.codec.entropy import EntropyModel
from stac_hsi_ae.codec.gaps import Gaps
from stac_hsi_ae.codec.kernel import kernel
from stac_hsi_ae.codec.prediction import LEVEL_LIMIT, N_TAPS, STEP, TAPS, Predictor
from stac_hsi_ae.codec.prediction_fit import fit_spatial

Array = np.ndarray

STEP_LEVELS = 32  # a score's levels in one quantiser step
ROUNDING = 0.39
N_SMOOTHING = 5


@kernel
def smooth(scores: Array, indices: Array, weights: Array) -> Array:
    """Add, in 64ths: the score, its two neighbours across, two down, four diagonal, and its index's sign."""
    planes, height, width = scores.shape
    out, padded = np.empty_like(scores), np.zeros((height + 2, width + 2), np.int32)
    for plane in range(planes):
        own, across, down, diagonal, sign = weights[plane]
        for y in range(height):
            for x in range(width):
                padded[y + 1, x + 1] = scores[plane, y, x]
        for y in range(height):
            up, here, below, index, row = (
                padded[y],
                padded[y + 1],
                padded[y + 2],
                indices[plane, y],
                out[plane, y],
            )
            for x in range(width):
                change = (
                    own * here[x + 1] + across * (here[x] + here[x + 2]) + down * (up[x + 1] + below[x + 1])
                )
                change += diagonal * (up[x] + up[x + 2] + below[x] + below[x + 2])
                change += sign * STEP_LEVELS * min(max(index[x], -1), 1)
                row[x] = here[x + 1] + (np.int32(change + 32) >> 6)
    return out


@dataclass(frozen=True)
class Axes:
    """Scores times ``weights`` give levels. Band b is measured in units of ``sizes[b]`` levels."""

    basis: Rows  # (axis, band)
    sizes: Array
    step: float

    @property
    def weights(self) -> Array:
        return self.basis.values.T * self.sizes[:, None] * (self.step / STEP_LEVELS)

    @cached_property
    def _projection(self) -> Array:
        # The rounded axes are not quite orthonormal, so project by least squares.
        axes = self.basis.values
        inverse = np.linalg.solve(axes @ axes.T + 1e-6 * np.eye(len(axes)), axes)
        return (inverse / self.sizes * (STEP_LEVELS / self.step)).astype(np.float32)

    def project(self, remainders: Array) -> Array:
        """Integer scores (axis, row, column) of float32 remainders (band, row, column) in levels."""
        scores = self._projection @ remainders.reshape(len(remainders), -1)
        np.clip(np.rint(scores, out=scores), -LEVEL_LIMIT // 8, LEVEL_LIMIT // 8, out=scores)
        return scores.astype(np.int32).reshape(-1, *remainders.shape[1:])


@dataclass(frozen=True)
class Transform:
    axes: Axes
    predictor: Predictor
    smoothing: Array  # (axis, N_SMOOTHING) int32
    entropy: EntropyModel

    def _skip(self, skip: Array) -> Array:
        return np.broadcast_to(skip.all(axis=0), (len(self.smoothing), *skip.shape[1:])).copy()

    def encode(self, remainders: Array, skip: Array, repeats: Array) -> tuple[bytes, Array]:
        """The coded bytes, and the scores that ``decode`` gives for them."""
        skip, wanted = self._skip(skip), self.axes.project(remainders)
        scores = np.zeros_like(wanted)
        indices = self.predictor.quantise(wanted, scores, skip, repeats, ROUNDING)
        return self.entropy.encode(indices, skip), smooth(scores, indices, self.smoothing)

    def decode(self, data: bytes, skip: Array, repeats: Array) -> Array:
        skip = self._skip(skip)
        indices = self.entropy.decode(data, skip)
        scores = np.zeros_like(indices)
        self.predictor.restore(indices, scores, skip, repeats)
        return smooth(scores, indices, self.smoothing)

    def to_bytes(self) -> bytes:
        axes = self.axes
        head = packing.pack_integers(
            np.array(len(self.smoothing)), np.array(axes.step).view(np.int64), axes.sizes
        )
        filters = packing.pack_integers(self.predictor.parameters[:, TAPS:].T, self.smoothing.T)
        return packing.join([head, axes.basis.to_bytes(), filters, self.entropy.to_bytes()])

    @classmethod
    def from_bytes(cls, data: bytes, bands: int) -> "Transform":
        head, basis, filters, entropy = packing.split(data, 4)
        stored_count, stored_step, sizes = packing.unpack_integers(head, (), (), (bands,))
        count = int(packing.within(stored_count, 1, bands, "the count of axes"))
        step = float(packing.within(stored_step.view(np.float64), 2.0**-40, 2.0**40, "the transform's step"))
        taps, smoothing = packing.unpack_integers(filters, (N_TAPS, count), (N_SMOOTHING, count))
        packing.within(np.vstack([taps, smoothing]), -127, 127, "a filter's weight")
        packing.within(sizes, 1, 2 * LEVEL_LIMIT + 1, "a band's size")
        return cls(
            Axes(Rows.from_bytes(basis, count, bands), sizes, step),
            spatial_predictor(taps.T),
            np.ascontiguousarray(smoothing.T, np.int32),
            EntropyModel.from_bytes(entropy, count),
        )


def spatial_predictor(taps: Array) -> Predictor:
    parameters = np.zeros((len(taps), TAPS + N_TAPS), np.int32)
    parameters[:, STEP], parameters[:, TAPS:] = STEP_LEVELS, taps
    return Predictor(parameters, np.zeros((len(taps), len(taps)), np.int32), Gaps.none(len(taps)))


def fit_filters(wanted: Array, skip: Array, repeats: Array) -> tuple[Predictor, Array, Array, Array]:
    """The predictor and smoothing for a sample's scores, with the indices and decoded scores that they give."""
    predictor = spatial_predictor(np.zeros((len(wanted), N_TAPS)))
    smoothing = np.zeros((len(wanted), N_SMOOTHING), np.int32)
    indices, scores = np.empty_like(wanted), np.empty_like(wanted)
    zero, gaps = np.zeros(skip.shape, np.int32), Gaps.none(1).tables
    coded, each = (~skip).astype(np.float32), 64 * np.eye(N_SMOOTHING, dtype=np.int32)
    for axis, plane in enumerate(wanted):
        own = predictor.parameters[axis]
        # Busy pixels would rule a plain fit, though their bits grow only as the logarithm of their error.
        trust = coded / (1 + np.abs(plane) / (2 * np.abs(plane).mean() + STEP_LEVELS)).astype(np.float32) ** 0
        indices[axis], scores[axis] = fit_spatial(plane, zero, skip, repeats, own, gaps, ROUNDING, trust)
        copies = [np.repeat(array[axis : axis + 1], N_SMOOTHING, axis=0) for array in (scores, indices)]
        terms = ((smooth(*copies, each) - copies[0]).astype(np.float32) * coded).reshape(N_SMOOTHING, -1)
        gram = (terms @ terms.T).astype(np.float64)
        gram += np.diag(1e-4 * np.diag(gram) + 20 * STEP_LEVELS**2)
        best = np.linalg.solve(gram, terms @ (plane - scores[axis]).ravel().astype(np.float32))
        smoothing[axis] = np.clip(np.rint(64 * best), -127, 127)
    return predictor, smoothing, indices, smooth(scores, indices, smoothing)
