"""Detectors of targets and of anomalies. Pixels have the shape (n_bands, n_pixels) here, as scenes are read.

See Manolakis, Truslow, Pieper, Cooley and Brueggeman (2014), "Detection algorithms in hyperspectral imaging
systems", IEEE Signal Processing Magazine 31(1).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

# The pixels that are worked on at once, which then stay in the processor's cache.
_BATCH_PIXELS = 1024
# Pixels with gaps are sorted by their missing bands in batches this large, so that many share each solution.
_GAP_BATCH_PIXELS = 16_384
# A band is constant if its standard deviation is below this share of its mean, which is only rounding.
_CONSTANT_SHARE = 1e-12
# A direction is empty if its eigenvalue is below this share of the largest, which is only rounding too.
_EMPTY_SHARE = 1e-12
# The least eigenvalue of a correlation matrix that may be measured in float32. It is some 80 times that
# type's precision, and the rounding of many batches averages out.
_FLOAT32_LEAST_EIGENVALUE = 1e-5
# The standard deviations whose sums of squares neither overflow nor vanish in float32.
_FLOAT32_RANGE = (1e-12, 1e12)
# With fewer pixels than this for each band, a sample covariance loses over half of the signal-to-noise ratio
# (Reed, Mallett and Brennan, 1974), and with fewer than one it is singular.
_FEW_PIXELS_A_BAND = 2
# A direction among whitened bands counts if its singular value is above this share of the largest. It allows
# for a whitener in float32.
_INDEPENDENT_SHARE = 1e-6


@dataclass(frozen=True, eq=False)
class Moments:
    """The number, the mean and the scatter matrix of some pixels. Adding two gives those of all their pixels."""

    count: int
    mean: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray, dtype: DTypeLike = np.float64) -> "Moments | None":
        """Measure pixels without missing samples, with the products of each batch in ``dtype``.

        None stands for no pixels.
        """
        if not pixels.shape[1]:
            return None
        # About a point near the mean, the sums of squares do not cancel.
        origin = pixels[:, :_BATCH_PIXELS].mean(axis=1, dtype=np.float64).astype(dtype)
        sums, products = np.zeros(len(pixels)), np.zeros((len(pixels), len(pixels)))
        for batch in _batches(pixels.shape[1], _BATCH_PIXELS):
            centred = pixels[:, batch].astype(dtype)
            centred -= origin[:, None]
            sums += centred @ np.ones(centred.shape[1], dtype)
            products += centred @ centred.T
        shift = sums / pixels.shape[1]
        return cls(pixels.shape[1], origin + shift, products - np.outer(sums, shift))

    def __add__(self, other: "Moments") -> "Moments":
        count, step = self.count + other.count, other.mean - self.mean
        between = np.outer(step, step * (self.count * other.count / count))
        return Moments(
            count, self.mean + step * (other.count / count), self.scatter + other.scatter + between
        )

    @property
    def suits_float32(self) -> bool:
        """Whether every direction varies so much that products in float32 measure it well."""
        deviations = np.sqrt(np.diag(self.scatter).clip(min=0) / self.count)
        if not ((deviations > _FLOAT32_RANGE[0]) & (deviations < _FLOAT32_RANGE[1])).all():
            return False
        correlation = self.scatter / self.count / np.outer(deviations, deviations)
        return bool(np.linalg.eigvalsh(correlation)[0] > _FLOAT32_LEAST_EIGENVALUE)

    def whitener(self) -> np.ndarray:
        """Give the matrix of shape (rank, n_bands) that turns centred pixels into uncorrelated unit variables.

        Directions in which the pixels do not vary, such as constant or repeated bands, are left out.
        """
        covariance = self.scatter / max(self.count - 1, 1)
        deviations = np.sqrt(np.diag(covariance).clip(min=0))
        varies = deviations > _CONSTANT_SHARE * np.abs(self.mean)
        if not varies.any():
            return np.zeros((0, len(varies)))
        # In the correlation matrix, a band's units do not decide whether its direction counts as empty.
        deviations = deviations[varies]
        variances, axes = np.linalg.eigh(
            covariance[np.ix_(varies, varies)] / np.outer(deviations, deviations)
        )
        if self.count < _FEW_PIXELS_A_BAND * len(variances):
            variances = _shrunk(variances, self.count)
        is_filled = variances > _EMPTY_SHARE * variances[-1]
        whitener = np.zeros((is_filled.sum(), len(varies)))
        whitener[:, varies] = axes[:, is_filled].T / deviations / np.sqrt(variances[is_filled])[:, None]
        return whitener


def _shrunk(variances: np.ndarray, n_pixels: int) -> np.ndarray:
    """Draw the eigenvalues of a correlation matrix toward 1, by the oracle approximation of Chen et al. (2010)."""
    mean_square = np.mean(variances**2)
    spread = (n_pixels + 1) * (mean_square - 1)
    weight = min((mean_square + len(variances)) / spread, 1.0) if spread > 0 else 1.0
    return (1 - weight) * variances + weight


class Detector:
    """Scores pixels against a Gaussian background.

    Parameters
    ----------
    method : {"ace", "mf", "rx"}
        The squared cosine between the whitened pixel and signature, the amount of the signature in the pixel,
        or the pixel's squared Mahalanobis distance.
    background : Moments
        The background's statistics.
    signature : ndarray of shape (n_bands,)
        What the target adds to the background's mean. RX does not use it.
    dtype : numpy.dtype
        The type of the pixels. Those that float32 holds exactly are scored in that type.
    """

    def __init__(
        self, method: Literal["ace", "mf", "rx"], background: Moments, signature: np.ndarray, dtype: np.dtype
    ) -> None:
        self._method = method
        self._dtype = np.result_type(dtype, np.float32)
        self._mean = background.mean.astype(self._dtype)[:, None]
        whitener = background.whitener()
        self._whitener = whitener.astype(self._dtype)
        self._signature = whitener @ signature
        self._filter = _ratio(self._signature @ whitener, self._signature @ self._signature).astype(
            self._dtype
        )

    def __call__(self, pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """Score each pixel. One with gaps is scored on its valid bands, under their part of the covariance."""
        scores = np.empty(pixels.shape[1])
        if valid is None:
            for batch in _batches(len(scores), _BATCH_PIXELS):
                centred = pixels[:, batch].astype(self._dtype)
                centred -= self._mean
                if self._method == "mf":
                    scores[batch] = self._filter @ centred
                else:
                    scores[batch] = self._score(self._whitener @ centred, self._signature.astype(self._dtype))
            return scores
        is_complete = valid.all(axis=0)
        scores[is_complete] = self(pixels.compress(is_complete, axis=1))
        incomplete = np.flatnonzero(~is_complete)
        for batch in _batches(len(incomplete), _GAP_BATCH_PIXELS):
            chosen = incomplete[batch]
            scores[chosen] = self._score_with_gaps(pixels[:, chosen], valid[:, chosen])
        return scores

    def _score_with_gaps(self, pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Leave out of pixel and signature all that the missing bands could explain, which marginalises them."""
        whitener = self._whitener.astype(np.float64)
        whitened = whitener @ (np.where(valid, pixels, self._mean) - self._mean)
        groups: dict[bytes, list[int]] = {}
        for index, pattern in enumerate(np.packbits(valid, axis=0).T):
            groups.setdefault(pattern.tobytes(), []).append(index)
        scores = np.empty(pixels.shape[1])
        for members in groups.values():
            missing = _orthonormal_basis(whitener[:, ~valid[:, members[0]]])
            known = whitened[:, members] - missing @ (missing.T @ whitened[:, members])
            scores[members] = self._score(known, self._signature - missing @ (missing.T @ self._signature))
        return scores

    def _score(self, whitened: np.ndarray, signature: np.ndarray) -> np.ndarray:
        length = float(np.linalg.norm(signature))
        # A signature that lies wholly in missing bands leaves only rounding, which must not be scaled up.
        if length <= _INDEPENDENT_SHARE * np.linalg.norm(self._signature):
            length = np.inf
        along = signature / length @ whitened
        if self._method == "mf":
            return along / length
        squares = np.einsum("ij,ij->j", whitened, whitened)
        return squares if self._method == "rx" else _ratio(along**2, squares).clip(max=1)


def spectral_angles(
    pixels: np.ndarray, valid: np.ndarray | None, target: np.ndarray, scales: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Give the angle in radians between a physical target and each stored pixel, over the pixel's valid bands.

    A pixel of zeros has no direction, and gets NaN.
    """
    angles = np.empty(pixels.shape[1])
    is_calibrated = (scales != 1).any() or offsets.any()
    for batch in _batches(len(angles), _BATCH_PIXELS):
        physical = pixels[:, batch].astype(np.float64)
        if is_calibrated:
            physical *= scales[:, None]
            physical += offsets[:, None]
        target_squares = target @ target
        if valid is not None:
            physical[~valid[:, batch]] = 0
            target_squares = target**2 @ valid[:, batch]
        lengths = np.sqrt(np.einsum("ij,ij->j", physical, physical) * target_squares)
        cosines = target @ physical / np.where(lengths > 0, lengths, np.nan)
        angles[batch] = np.arccos(cosines.clip(-1, 1))
    return angles


def _orthonormal_basis(columns: np.ndarray) -> np.ndarray:
    """Give orthonormal columns that span what these do."""
    unit_columns = _ratio(columns, np.linalg.norm(columns, axis=0))
    basis, singular_values, _ = np.linalg.svd(unit_columns, full_matrices=False)
    return basis[:, singular_values > _INDEPENDENT_SHARE * singular_values.max(initial=0)]


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, and give 0 where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _batches(length: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, length, size))
