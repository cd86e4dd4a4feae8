"""Least squares for a Predictor, in the closed loop: each plane is fitted on what the decoder will really have."""

import numpy as np

from stac_hsi_ae.codec.gaps import Gaps
from stac_hsi_ae.codec.prediction import (
    BASE_LIMIT,
    FRACTION,
    GAIN,
    N_TAPS,
    SHIFT,
    STEP,
    TAPS,
    Predictor,
    gain_of,
    scan,
)
from stac_hsi_ae.kernel import kernel

Array = np.ndarray

_INNOVATION_SIZE = 45.0
_NO_WEIGHTS = np.zeros(2, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.int32)


def _quantise_plane(
    levels: Array, base: Array, skip: Array, repeats: Array, own: Array, gaps: tuple
) -> tuple[Array, Array]:
    """The indices and restored levels of one (row, column) plane, whose base holds any spectral prediction."""
    indices, restored = np.empty_like(levels), base.copy()
    scan(
        levels[None],
        indices[None],
        restored[None],
        skip[None],
        repeats,
        own[None],
        *_NO_WEIGHTS,
        *gaps,
        True,
    )
    return indices, restored


@kernel
def _tap_moments(restored: Array, wanted: Array, trust: Array) -> Array:
    """Weighted products of the neighbours' errors and, last, of the error to predict."""
    height, width = wanted.shape
    moments, row = np.zeros((N_TAPS + 1, N_TAPS + 1)), np.empty(N_TAPS + 1)
    column = np.zeros(width)
    stride = max(1, height * width // 4096) | 1
    for y in range(height):
        if y >= 2 and y % stride == 0:
            for x in range(2, width - 1):
                row[0], row[1], row[2] = restored[y, x - 1], restored[y, x - 2], restored[y - 1, x]
                row[3], row[4], row[5] = restored[y - 1, x - 1], restored[y - 1, x + 1], restored[y - 2, x]
                row[6], row[7] = column[x], wanted[y, x]
                for i in range(N_TAPS + 1):
                    for j in range(N_TAPS + 1):
                        moments[i, j] += trust[y, x] * row[i] * row[j]
        for x in range(width):
            column[x] += (restored[y, x] - column[x]) / 8
    return moments


def fit_taps(restored: Array, wanted: Array, trust: Array, least_gain: float) -> Array:
    """Spatial taps in 64ths. Those to the west make the loop serial, so they must earn ``least_gain``."""
    moments = _tap_moments(restored, wanted, trust)
    total = moments[-1, -1]
    taps = np.zeros(N_TAPS)
    if total > 0:
        gram = moments[:-1, :-1] + np.eye(N_TAPS) * (1e-3 * total)
        explained = 0.0
        for first in (2, 0):
            solution = np.linalg.solve(gram[first:, first:], moments[first:-1, -1])
            gain = solution @ moments[first:-1, -1]
            if gain - explained > least_gain * (total - explained):
                taps[first:], explained = solution, gain
    return 2 * np.clip(np.rint(32 * taps), -63, 63)


def _fit_spatial(
    levels: Array,
    base: Array,
    skip: Array,
    repeats: Array,
    own: Array,
    gaps: tuple,
    trust: Array,
) -> tuple[Array, Array]:
    """Set the taps in ``own``, and quantise the plane with them."""
    wanted = ((levels << FRACTION) - base).astype(np.float32) * (~skip | (repeats > 0))
    own[TAPS:] = fit_taps(wanted, wanted, trust, 0.008)
    indices, restored = _quantise_plane(levels, base, skip, repeats, own, gaps)
    # Under a coarse step the neighbours that the decoder has are not the true ones.
    if own[TAPS:].any() and 4 * np.count_nonzero(indices) < 3 * indices.size:
        own[TAPS:] = fit_taps(((restored << FRACTION) - base).astype(np.float32), wanted, trust, 0.008)
        indices, restored = _quantise_plane(levels, base, skip, repeats, own, gaps)
    return indices, restored


@kernel
def _solve_lower(factor: Array, right: Array) -> Array:
    solution = np.empty(len(right))
    for i in range(len(right)):
        rest = np.float64(right[i])
        for j in range(i):
            rest -= factor[i, j] * solution[j]
        solution[i] = rest / factor[i, i]
    return solution


@kernel
def _round_weights(factor: Array, projected: Array, gain: float, threshold: float) -> Array:
    """Back-substitution that rounds each weight and lets those still open make up for it."""
    weights, rest = np.zeros(len(projected), np.int32), projected.copy()
    for i in range(len(projected) - 1, -1, -1):
        if abs(rest[i]) > threshold:
            weights[i] = min(max(np.rint(rest[i] / (factor[i, i] * gain)), -32767), 32767)
            for j in range(i):
                rest[j] -= factor[i, j] * weights[i] * gain
    return weights


def _pixel_trust(remainders: Array, used: Array, steps: Array) -> Array:
    """Less weight for pixels that predict badly in every band, since bits grow only as the error's logarithm."""
    scaled = remainders / (steps[:, None] << FRACTION).astype(np.float32)
    gram = (scaled @ scaled.T).astype(np.float64) / max(used.sum(), 1)
    gram += np.diag(1 / 12 + 1e-5 * np.diag(gram))
    white = np.linalg.inv(np.linalg.cholesky(gram)).astype(np.float32) @ scaled
    energy = np.einsum("bp,bp->p", white, white) / len(white)
    trust = used / (energy + max(0.15, 1 - energy.sum() / max(used.sum(), 1)))
    return (trust * (used.sum() / max(trust.sum(), 1e-30))).astype(np.float32)


def fit_predictor(
    levels: Array, base: Array, skip: Array, repeats: Array, steps: Array, gaps: Gaps
) -> tuple[Predictor, Array]:
    """The predictor for the correction stage, and the indices that it gives on this sample."""
    planes, height, width = levels.shape
    remainders = (((levels << FRACTION) - base) * ~skip).reshape(planes, -1).astype(np.float32)
    used = ~skip.all(axis=0).ravel()
    count = max(int(used.sum()), 1)
    trust = _pixel_trust(remainders, used, steps)
    parameters = np.zeros((planes, TAPS + N_TAPS), np.int32)
    parameters[:, STEP] = steps
    weights = np.zeros((planes, planes), np.int32)
    innovations = np.zeros_like(remainders)
    # The Cholesky factor of the innovations' Gram matrix, grown a row a plane.
    factor = np.zeros((planes, planes))
    indices = np.empty_like(levels)
    places, ranks, present = gaps.tables
    for plane, own in enumerate(parameters):
        earlier, weighted = innovations[:plane], remainders[plane] * trust
        projected = _solve_lower(factor, earlier @ weighted)
        unexplained = float(weighted @ remainders[plane]) - projected @ projected
        spread = np.sqrt(max(unexplained, 0) / count + (int(steps[plane]) << FRACTION) ** 2 / 24)
        # A weight deserves a step of about 3.5 standard errors, and a place only from about 2.3 up.
        gain = 3.5 * spread / (_INNOVATION_SIZE * np.sqrt(count))
        own[GAIN] = 2 * np.clip(round(2 * np.log2(gain * 16384)), 0, 59)
        weights[plane, :plane] = _round_weights(factor, projected, gain_of(int(own[GAIN])), 2.3 * spread)
        spectral = (weights[plane, :plane] * gain_of(int(own[GAIN]))).astype(np.float32) @ earlier
        predicted = base[plane] + np.rint(spectral).reshape(height, width)
        predicted = np.clip(predicted, -BASE_LIMIT, BASE_LIMIT).astype(np.int32)
        tables = places[plane : plane + 1], ranks, present
        own_trust = trust.reshape(height, width) * ~skip[plane]
        indices[plane], restored = _fit_spatial(
            levels[plane], predicted, skip[plane], repeats, own, tables, own_trust
        )
        error = ((restored << FRACTION) - predicted).ravel().astype(np.float32)
        size = max(np.sqrt(float((error * trust) @ error) / count), spread / 8)
        own[SHIFT] = np.clip(round(np.log2(256 * size / _INNOVATION_SIZE)), 0, 40)
        innovations[plane] = np.clip(
            np.floor(error * np.float32(2.0 ** (8 - int(own[SHIFT])))), -32767, 32767
        )
        weighted = innovations[plane] * trust
        row = factor[plane, :plane] = _solve_lower(factor, earlier @ weighted)
        energy = float(weighted @ innovations[plane])
        factor[plane, plane] = np.sqrt(max(energy - row @ row, 0) + 1e-4 * energy + count)
    return Predictor(parameters, weights, gaps), indices
