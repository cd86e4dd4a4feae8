"""The transform stage: what the codes miss, on its own principal axes, under a trellis-coded quantiser.

Each axis is an image of scores that is predicted from its coded neighbours, and smoothed once it is decoded. See
part 4 of "The plan" and step 2 of "Decoding a tile" in docs/format.md.

Throughout, ``skip`` and ``repeats`` are (row, column), and scores and indices are int32 (axis, row, column).
"""

from dataclasses import dataclass, replace

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.caching import cached_property
from stac_hsi_ae.codec.entropy import trellis
from stac_hsi_ae.codec.entropy.model import EntropyModel
from stac_hsi_ae.codec.matrix import Matrix
from stac_hsi_ae.codec.stages.gaps import Gaps
from stac_hsi_ae.codec.stages.parameters import N_PARAMETERS, N_TAPS, STEP, TAP_BITS, TAPS
from stac_hsi_ae.codec.stages.prediction import MAX_STEP, MAX_TAP, Predictor
from stac_hsi_ae.codec.stages.steps import StepTable
from stac_hsi_ae.codec.stages.viterbi import HALF_STEP, STEP_LEVELS, choose_indices
from stac_hsi_ae.kernel import kernel

# The number of weights of an axis's smoothing filter. Like taps, they count 64ths.
N_SMOOTHING = 5

# Scores are clipped to this many levels, so that the sums of the trellis search fit 32 bits.
_SCORE_LIMIT = 1 << 18
# The step of the axes lies between the inverse of this and this, far beyond any that is useful.
_MAX_AXIS_STEP = 2.0**40
# Keeps the projection solvable if rounding has made two axes alike.
_RIDGE = 1e-6


@dataclass(frozen=True)
class Axes:
    """The principal axes of what the codes miss.

    Attributes
    ----------
    basis : Matrix of shape (n_axes, n_bands)
        The axes, of about unit length.
    sizes : ndarray of int64 of shape (n_bands,)
        The number of levels that count as one in each band, so that a band with a wider bound weighs less.
    step : float
        The quantiser's step along an axis.
    """

    basis: Matrix
    sizes: np.ndarray
    step: float

    @property
    def weights(self) -> np.ndarray:
        """The levels that a score of 1 adds to each band, as (band, axis)."""
        return self.basis.values.T * self.sizes[:, None] * (self.step / STEP_LEVELS)

    @cached_property
    def _projection(self) -> np.ndarray:
        # The rounded axes are not quite orthonormal, so this projects by least squares.
        axes = self.basis.values
        inverse = np.linalg.solve(axes @ axes.T + _RIDGE * np.eye(len(axes)), axes)
        return (inverse / self.sizes * (STEP_LEVELS / self.step)).astype(np.float32)

    def project(self, remainders: np.ndarray) -> np.ndarray:
        """Compute the scores of float32 remainders (band, row, column), which count levels."""
        scores = self._projection @ remainders.reshape(len(remainders), -1)
        np.clip(np.rint(scores, out=scores), -_SCORE_LIMIT, _SCORE_LIMIT, out=scores)
        return scores.astype(np.int32).reshape(-1, *remainders.shape[1:])


@dataclass(frozen=True)
class Transform:
    """The transform stage of a scene.

    Attributes
    ----------
    axes : Axes
    taps : ndarray of int32 of shape (n_axes, N_TAPS)
        The weights that predict a score from its neighbours.
    smoothing : ndarray of int32 of shape (n_axes, N_SMOOTHING)
        The weights of ``smooth``.
    entropy : EntropyModel
    """

    axes: Axes
    taps: np.ndarray
    smoothing: np.ndarray
    entropy: EntropyModel

    def coarser(self, factor: float) -> "Transform":
        """Copy the stage with its step multiplied by ``factor``."""
        step = min(self.axes.step * factor, _MAX_AXIS_STEP)
        return replace(self, axes=replace(self.axes, step=step))

    def encode(
        self, remainders: np.ndarray, skip: np.ndarray, repeats: np.ndarray
    ) -> tuple[bytes, np.ndarray]:
        """Code a tile's remainders (band, row, column), and return the bytes and the scores that they decode to."""
        indices = choose_indices(self.axes.project(remainders), self.taps, skip, repeats)
        (data,) = self.entropy.encode(indices, on_every_axis(skip, len(self.taps)))
        return data, smooth(self.unsmoothed_scores(indices, skip, repeats), indices, self.smoothing)

    def decode(self, data: bytes, skip: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        """Decode a tile's scores."""
        indices = self.entropy.decode([data], on_every_axis(skip, len(self.taps)))
        return smooth(self.unsmoothed_scores(indices, skip, repeats), indices, self.smoothing)

    def unsmoothed_scores(self, indices: np.ndarray, skip: np.ndarray, repeats: np.ndarray) -> np.ndarray:
        """Turn indices into scores as they are before smoothing: z of docs/format.md."""
        scores = np.zeros_like(indices)
        self._predictor.restore(
            trellis.multiples(indices), scores, on_every_axis(skip, len(indices)), repeats
        )
        return scores

    @cached_property
    def _predictor(self) -> Predictor:
        """A predictor that has only taps, since principal axes do not predict each other."""
        n_axes = len(self.taps)
        parameters = np.zeros((n_axes, N_PARAMETERS), np.int32)
        parameters[:, STEP] = HALF_STEP
        parameters[:, TAPS:] = self.taps
        return Predictor(
            parameters, np.zeros((n_axes, n_axes), np.int32), Gaps.none(n_axes), StepTable.none(n_axes)
        )

    def to_bytes(self) -> bytes:
        """Serialise the stage."""
        step_bits = np.array(self.axes.step).view(np.int64)
        head = packing.pack_integers(np.array(len(self.taps)), step_bits, self.axes.sizes)
        filters = packing.pack_integers(self.taps.T, self.smoothing.T)
        return packing.join([head, self.axes.basis.to_bytes(), filters, self.entropy.to_bytes()])

    @classmethod
    def from_bytes(cls, data: bytes, n_bands: int) -> "Transform":
        """Read what ``to_bytes`` wrote."""
        head, basis, filters, entropy = packing.split(data, 4)
        stored_count, step_bits, sizes = packing.unpack_integers(head, (), (), (n_bands,))
        n_axes = int(packing.within(stored_count, 1, n_bands, "the count of axes"))
        step = step_bits.view(np.float64)
        packing.within(step, 1 / _MAX_AXIS_STEP, _MAX_AXIS_STEP, "the transform's step")
        taps, smoothing = packing.unpack_integers(filters, (N_TAPS, n_axes), (N_SMOOTHING, n_axes))
        packing.within(np.vstack([taps, smoothing]), -MAX_TAP, MAX_TAP, "a filter's weight")
        packing.within(sizes, 1, MAX_STEP, "a band's size")
        return cls(
            Axes(Matrix.from_bytes(basis, n_axes, n_bands), sizes, float(step)),
            np.ascontiguousarray(taps.T, np.int32),
            np.ascontiguousarray(smoothing.T, np.int32),
            EntropyModel.from_bytes(entropy, n_axes, trellis.N_QUANTISERS),
        )


def on_every_axis(skip: np.ndarray, n_axes: int) -> np.ndarray:
    """Repeat the flags of the pixels as (axis, row, column)."""
    return np.broadcast_to(skip, (n_axes, *skip.shape)).copy()


@kernel
def smooth(scores: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Filter decoded scores, which takes away some of the quantiser's error.

    Each score gains five terms, under its axis's ``weights`` (axis, N_SMOOTHING): itself, its two neighbours
    across, its two neighbours down, its four diagonal neighbours, and one step in the direction of its index.
    """
    n_axes, height, width = scores.shape
    out = np.empty_like(scores)
    padded = np.zeros((height + 2, width + 2), np.int32)
    for axis in range(n_axes):
        own, across, down, diagonal, sign = weights[axis]
        for y in range(height):
            for x in range(width):
                padded[y + 1, x + 1] = scores[axis, y, x]
        for y in range(height):
            up, here, below = padded[y], padded[y + 1], padded[y + 2]
            index, row = indices[axis, y], out[axis, y]
            for x in range(width):
                change = own * here[x + 1]
                change += across * (here[x] + here[x + 2])
                change += down * (up[x + 1] + below[x + 1])
                change += diagonal * (up[x] + up[x + 2] + below[x] + below[x + 2])
                change += sign * STEP_LEVELS * min(max(index[x], -1), 1)
                row[x] = here[x + 1] + (np.int32(change + (1 << (TAP_BITS - 1))) >> TAP_BITS)
    return out
