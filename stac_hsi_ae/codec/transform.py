"""The transform stage: what the codes miss, on its own principal axes, under a trellis-coded quantiser.

Each axis is an image that is predicted from its coded neighbours, and smoothed once it is decoded.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stac_hsi_ae.codec import packing, trellis
from stac_hsi_ae.codec.decoder import Rows
from stac_hsi_ae.codec.entropy import EntropyModel
from stac_hsi_ae.codec.fit.prediction import fit_taps
from stac_hsi_ae.codec.gaps import Gaps
from stac_hsi_ae.codec.prediction import LEVEL_LIMIT, N_TAPS, STEP, TAPS, Predictor
from stac_hsi_ae.kernel import kernel

Array = np.ndarray

STEP_LEVELS = 2 * trellis.HALF_STEP
N_SMOOTHING = 5
_SCORE_LIMIT = 1 << 18  # so that the sums of the trellis search fit 32 bits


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
        np.clip(np.rint(scores, out=scores), -_SCORE_LIMIT, _SCORE_LIMIT, out=scores)
        return scores.astype(np.int32).reshape(-1, *remainders.shape[1:])


@dataclass(frozen=True)
class Transform:
    axes: Axes
    predictor: Predictor
    smoothing: Array  # (axis, N_SMOOTHING) int32
    entropy: EntropyModel

    def coarser(self, factor: float) -> "Transform":
        return replace(self, axes=replace(self.axes, step=min(self.axes.step * factor, 2.0**40)))

    def encode(self, remainders: Array, skip: Array, repeats: Array) -> tuple[bytes, Array]:
        """The coded bytes, and the scores that ``decode`` gives for them. ``skip`` is (row, column)."""
        indices = _quantise(self.predictor, self.axes.project(remainders), skip, repeats)
        return self.entropy.encode(indices, every_axis(skip, len(indices))), self._scores(
            indices, skip, repeats
        )

    def decode(self, data: bytes, skip: Array, repeats: Array) -> Array:
        return self._scores(self.entropy.decode(data, every_axis(skip, len(self.smoothing))), skip, repeats)

    def _scores(self, indices: Array, skip: Array, repeats: Array) -> Array:
        return smooth(_restore(self.predictor, indices, skip, repeats), indices, self.smoothing)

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
            _spatial_predictor(taps.T),
            np.ascontiguousarray(smoothing.T, np.int32),
            EntropyModel.from_bytes(entropy, count, 2),
        )


def _spatial_predictor(taps: Array) -> Predictor:
    parameters = np.zeros((len(taps), TAPS + N_TAPS), np.int32)
    parameters[:, STEP], parameters[:, TAPS:] = trellis.HALF_STEP, taps
    return Predictor(parameters, np.zeros((len(taps), len(taps)), np.int32), Gaps.none(len(taps)))


def every_axis(skip: Array, count: int) -> Array:
    return np.broadcast_to(skip, (count, *skip.shape)).copy()


def _quantise(predictor: Predictor, wanted: Array, skip: Array, repeats: Array) -> Array:
    count = len(wanted)
    lanes = -(-count // 16) * 16  # whole vectors
    side_by_side, taps = np.zeros((*skip.shape, lanes), np.int32), np.zeros((N_TAPS, lanes), np.int32)
    side_by_side[..., :count], taps[:, :count] = wanted.transpose(1, 2, 0), predictor.parameters[:, TAPS:].T
    # A bit of the index costs less, level for level, on an axis whose scores are spread wider.
    spreads = np.abs(side_by_side[::4]).mean(axis=(0, 1)) / trellis.HALF_STEP
    prices = (0.2 * trellis.HALF_STEP / (0.3 + spreads)).astype(np.float32)
    indices = trellis.search(side_by_side, taps, prices, skip, repeats)
    return np.ascontiguousarray(indices[..., :count].transpose(2, 0, 1))


def _restore(predictor: Predictor, indices: Array, skip: Array, repeats: Array) -> Array:
    scores = np.zeros_like(indices)
    predictor.restore(trellis.multiples(indices), scores, every_axis(skip, len(indices)), repeats)
    return scores


def fit_transform(
    axes: Axes, remainders: Array, skip: Array, repeats: Array
) -> tuple[Transform, Array, Array]:
    """The stage for a sample, with an entropy model still unfitted, and the indices and scores that it gives."""
    wanted = axes.project(remainders)
    coded = (~skip).astype(np.float32)
    predictor = _spatial_predictor(
        np.array([fit_taps(own, own, coded, 0.002) for own in wanted.astype(np.float32)])
    )
    indices = _quantise(predictor, wanted, skip, repeats)
    scores = _restore(predictor, indices, skip, repeats)
    terms = np.empty((len(wanted), N_SMOOTHING, skip.size), np.float32)
    for term, alone in enumerate(64 * np.eye(N_SMOOTHING, dtype=np.int32)):
        terms[:, term] = (smooth(scores, indices, np.tile(alone, (len(wanted), 1))) - scores).reshape(
            len(wanted), -1
        )
    terms *= coded.ravel()
    gram = (terms @ terms.transpose(0, 2, 1)).astype(np.float64)
    gram += np.eye(N_SMOOTHING) * (1e-4 * gram + 20 * STEP_LEVELS**2)
    best = np.linalg.solve(gram, terms @ (wanted - scores).astype(np.float32).reshape(len(wanted), -1, 1))
    smoothing = np.clip(np.rint(64 * best[..., 0]), -127, 127).astype(np.int32)
    return (
        Transform(axes, predictor, smoothing, EntropyModel.unfitted(len(wanted), 2)),
        indices,
        smooth(scores, indices, smoothing),
    )
