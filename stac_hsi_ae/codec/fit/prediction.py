"""Least squares for a Predictor, in the closed loop: each plane is fitted on what the decoder will really have.

The words are those of ``stages.scan``. Samples are masked by multiplying with their flags, which takes no branch.
"""

from dataclasses import replace

import numpy as np

from stac_hsi_ae.codec.fit.rounding import STEP_SQUARED_PER_VARIANCE
from stac_hsi_ae.codec.lattice import LEVEL_LIMIT
from stac_hsi_ae.codec.stages.gaps import Gaps
from stac_hsi_ae.codec.stages.parameters import (
    BASE_LIMIT,
    COLUMN_MEAN_BITS,
    GAIN,
    GAIN_BITS,
    INNOVATION_BITS,
    INT16_MAX,
    N_PARAMETERS,
    N_TAPS,
    N_WEST_TAPS,
    SHIFT,
    STEP,
    SUBLEVEL_BITS,
    TAP_BITS,
    TAPS,
)
from stac_hsi_ae.codec.stages.prediction import MAX_GAIN, MAX_SHIFT, MAX_TAP, Predictor, SpectralTerms
from stac_hsi_ae.codec.stages.scan import ScanTables, scan
from stac_hsi_ae.codec.stages.steps import StepTable
from stac_hsi_ae.kernel import WarmUp, kernel

# Each plane's innovations are scaled to about this RMS, which is fine enough to round and far below INT16_MAX.
_INNOVATION_RMS = 45.0
# They are scaled as if their RMS were at least the plane's spread over this, since a coarse step can zero them all.
_MOST_SPREAD_PER_RMS = 8
# A weight is stored in steps of about this many of its standard errors. At the square root of 12, rounding adds as
# much variance as the estimate has.
_WEIGHT_STEP = 3.5
# A weight of fewer standard errors than this does not repay its bits and its time, and stays zero. It is tuned.
_LEAST_WEIGHT = 3.3
# Added to each innovation's energy, as a share of it, so that a plane which copies an earlier one can be solved for.
_INNOVATION_RIDGE = 1e-4

# A step rises only where the prediction is this many spreads above the edge. Nearer to it, the samples that fall
# below the edge and must be patched cost more than the finer step does. It is tuned.
_MARGIN_SPREADS = 1.3

# Taps are fitted on rows that hold about this many samples, which is plenty for seven.
_TAP_SAMPLES = 4096
# Their ridge, as a share of the energy that they predict.
_TAP_RIDGE = 1e-3
# It is at least this share of their own energy, in whose rounding it would otherwise be lost.
_LEAST_TAP_RIDGE = 1e-12
# A band gets the taps above it, and then those to the west, if they take away these shares of its variance. The latter
# must do more, since they make the loop over a row serial. Both are tuned.
_LEAST_TAP_GAINS = (0.008, 0.02)
# Taps and gains are rounded to even numbers: their last bit is not worth storing.
_EVEN = 2
# With less than this share of its indices nonzero, a plane's step is so coarse that its taps are fitted again.
_COARSE_BELOW = 3 / 4

# Added to the diagonal of the bands' covariance, as a share of it, since its float32 sums are no more precise.
_WHITENING_RIDGE = 1e-5
# Added at least to each pixel's energy, of which 1 is usual, so that no quiet pixel outweighs all others.
_LEAST_ENERGY = 0.15
# Keeps a divisor above zero.
_TINY = 1e-30

_NO_TERMS = SpectralTerms(np.zeros(2, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.int32))


def fit_predictor(
    levels: np.ndarray,
    base: np.ndarray,
    skip: np.ndarray,
    repeats: np.ndarray,
    steps: np.ndarray,
    gaps: Gaps,
    rising_steps: tuple[np.ndarray, StepTable] | None = None,
) -> tuple[Predictor, np.ndarray]:
    """Fit the correction stage's predictor to a sample, one plane after another.

    Parameters
    ----------
    levels, base : ndarray of int32 of shape (n_planes, n_rows, n_columns)
        The true levels, and their estimate in sixteenths.
    skip : ndarray of bool in the same shape
    repeats : ndarray of int32 of shape (n_rows, n_columns)
    steps : ndarray of int of shape (n_planes,)
        Each plane's typical step, in levels.
    gaps : Gaps
    rising_steps : tuple of ndarray and StepTable, optional
        Each plane's lowest step and the table of its rises, whose margins are fitted here. By default each plane
        has one step.

    Returns
    -------
    predictor : Predictor
    indices : ndarray of int32 of shape (n_planes, n_rows, n_columns)
        About what it stores of the sample. They are computed in floats, so a few may differ.
    """
    n_planes, height, width = levels.shape
    remainders = (((levels << SUBLEVEL_BITS) - base) * ~skip).reshape(n_planes, -1).astype(np.float32)
    coded = ~skip.all(axis=0).ravel()
    n_pixels = max(int(coded.sum()), 1)
    pixel_weights = _pixel_weights(remainders, coded, steps)
    parameters = np.zeros((n_planes, N_PARAMETERS), np.int32)
    parameters[:, STEP], table = rising_steps or (steps, StepTable.none(n_planes))
    table = replace(table, margins=np.zeros(n_planes, np.int64))
    weights = np.zeros((n_planes, n_planes), np.int32)
    indices = np.empty_like(levels)
    innovations = np.zeros_like(remainders)
    # The lower Cholesky factor of the innovations' Gram matrix, which grows by a row for each plane.
    cholesky = np.zeros((n_planes, n_planes))

    for plane, own in enumerate(parameters):
        # Regress the plane on the earlier innovations. Its spread is what they leave, and half the variance
        # that the quantiser adds.
        earlier = innovations[:plane]
        weighted = remainders[plane] * pixel_weights
        projected = solve_lower(cholesky, earlier @ weighted)
        unexplained = float(weighted @ remainders[plane]) - projected @ projected
        step = int(steps[plane]) << SUBLEVEL_BITS
        spread = np.sqrt(max(unexplained, 0) / n_pixels + step**2 / (2 * STEP_SQUARED_PER_VARIANCE))
        own[GAIN] = _gain_for(_WEIGHT_STEP * spread / (_INNOVATION_RMS * np.sqrt(n_pixels)))
        factor = _factor_of(int(own[GAIN]))
        weights[plane, :plane] = round_weights(cholesky, projected, factor, _LEAST_WEIGHT * spread)
        spectral = (weights[plane, :plane] * factor).astype(np.float32) @ earlier
        predicted = base[plane] + np.rint(spectral).reshape(height, width)
        predicted = np.clip(predicted, -BASE_LIMIT, BASE_LIMIT).astype(np.int32)

        margin = (_MARGIN_SPREADS * spread + step / 2) / 2**SUBLEVEL_BITS
        table.margins[plane] = min(round(margin), LEVEL_LIMIT)
        own_gaps = gaps.tables._replace(places=gaps.tables.places[plane : plane + 1])
        tables = ScanTables(own[None], *_NO_TERMS, *own_gaps, *table.for_scan(slice(plane, plane + 1)))
        sample_weights = pixel_weights.reshape(height, width) * ~skip[plane]
        indices[plane], restored = _fit_taps_and_quantise(
            levels[plane], predicted, skip[plane], repeats, tables, sample_weights
        )

        # Scale the errors that the decoder will have into this plane's innovations.
        errors = ((restored << SUBLEVEL_BITS) - predicted).ravel().astype(np.float32)
        rms = max(np.sqrt(float((errors * pixel_weights) @ errors) / n_pixels), spread / _MOST_SPREAD_PER_RMS)
        own[SHIFT] = np.clip(round(np.log2(2**INNOVATION_BITS * rms / _INNOVATION_RMS)), 0, MAX_SHIFT)
        scaled = errors * np.float32(2.0 ** (INNOVATION_BITS - int(own[SHIFT])))
        innovations[plane] = np.clip(np.floor(scaled), -INT16_MAX, INT16_MAX)

        # One more for each pixel keeps the diagonal above zero for a plane that has no innovations.
        weighted = innovations[plane] * pixel_weights
        row = solve_lower(cholesky, earlier @ weighted)
        energy = float(weighted @ innovations[plane])
        cholesky[plane, :plane] = row
        cholesky[plane, plane] = np.sqrt(max(energy - row @ row, 0) + _INNOVATION_RIDGE * energy + n_pixels)
    return Predictor(parameters, weights, gaps, table), indices


def fit_taps(
    neighbours: np.ndarray, errors: np.ndarray, weights: np.ndarray, least_gains: tuple[float, float]
) -> np.ndarray:
    """Fit the taps that predict a plane's errors from those of its neighbours.

    Parameters
    ----------
    neighbours, errors : ndarray of float32 of shape (n_rows, n_columns)
        The errors as the decoder will have them, and the true ones.
    weights : ndarray of float32 in the same shape
        How much each sample counts.
    least_gains : tuple of float
        The share of the remaining variance that the taps above must take away, and then that for those to the west.

    Returns
    -------
    ndarray of shape (N_TAPS,)
        The taps in 64ths, as floats.
    """
    moments = _tap_moments(neighbours, errors, weights)
    energy = moments[-1, -1]
    taps = np.zeros(N_TAPS)
    if energy > 0:
        ridge = max(_TAP_RIDGE * energy, _LEAST_TAP_RIDGE * moments.max())
        gram = moments[:-1, :-1] + np.eye(N_TAPS) * ridge
        explained = 0.0
        for first, least_gain in zip((N_WEST_TAPS, 0), least_gains, strict=True):
            solution = np.linalg.solve(gram[first:, first:], moments[first:-1, -1])
            now_explained = solution @ moments[first:-1, -1]
            if now_explained - explained > least_gain * (energy - explained):
                taps[first:] = solution
                explained = now_explained
    limit = MAX_TAP // _EVEN
    return _EVEN * np.clip(np.rint(2**TAP_BITS / _EVEN * taps), -limit, limit)


def _factor_of(gain: int) -> float:
    """Compute the factor that a gain stands for, as ``scan`` does."""
    return ((4 + (gain & 3)) << (gain >> 2)) / 2**GAIN_BITS


def _gain_for(factor: float) -> int:
    """Find the even gain whose factor is nearest. Four gains make an octave."""
    octaves = np.log2(factor / _factor_of(0))
    return _EVEN * np.clip(round(4 / _EVEN * octaves), 0, MAX_GAIN // _EVEN)


def _pixel_weights(remainders: np.ndarray, coded: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Weigh each pixel of (band, pixel) by the inverse of its energy once the bands are whitened.

    Bits grow only as the logarithm of an error, so a pixel that predicts badly in every band should count for less
    than it does in plain least squares. The weights of the coded pixels average 1.
    """
    n_pixels = max(coded.sum(), 1)
    in_steps = remainders / (steps[:, None] << SUBLEVEL_BITS).astype(np.float32)
    covariance = (in_steps @ in_steps.T).astype(np.float64) / n_pixels
    covariance += np.diag(1 / STEP_SQUARED_PER_VARIANCE + _WHITENING_RIDGE * np.diag(covariance))
    whitened = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32) @ in_steps
    energy = np.einsum("bp,bp->p", whitened, whitened) / len(whitened)
    # What the mean energy lacks of 1 is the quantiser's part, which every pixel has alike.
    weights = coded / (energy + max(_LEAST_ENERGY, 1 - energy.sum() / n_pixels))
    return (weights * (coded.sum() / max(weights.sum(), _TINY))).astype(np.float32)


def _fit_taps_and_quantise(
    levels: np.ndarray,
    predicted: np.ndarray,
    skip: np.ndarray,
    repeats: np.ndarray,
    tables: ScanTables,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Set the taps in the ``tables`` of one plane, and return its indices and decoded levels (row, column)."""
    (parameters,) = tables.parameters

    def quantise() -> tuple[np.ndarray, np.ndarray]:
        indices, restored = np.empty_like(levels), predicted.copy()
        planes = levels[None], indices[None], restored[None], skip[None]
        scan(*planes, repeats, tables, True)
        return indices, restored

    # A held sample has no error, but a repeat has a level and so has one.
    errors = ((levels << SUBLEVEL_BITS) - predicted).astype(np.float32) * (~skip | (repeats > 0))
    parameters[TAPS:] = fit_taps(errors, errors, weights, _LEAST_TAP_GAINS)
    indices, restored = quantise()
    # Under a coarse step the neighbours that the decoder has are not the true ones.
    if parameters[TAPS:].any() and np.count_nonzero(indices) < _COARSE_BELOW * indices.size:
        neighbours = ((restored << SUBLEVEL_BITS) - predicted).astype(np.float32)
        parameters[TAPS:] = fit_taps(neighbours, errors, weights, _LEAST_TAP_GAINS)
        indices, restored = quantise()
    return indices, restored


@kernel
def _tap_moments(neighbours: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Sum the weighted products of what the taps multiply and, last, of the error that they should predict."""
    height, width = errors.shape
    moments, terms = np.zeros((N_TAPS + 1, N_TAPS + 1)), np.empty(N_TAPS + 1)
    column_means = np.zeros(width)
    # The stride is odd, so that even and odd rows count alike.
    stride = max(1, height * width // _TAP_SAMPLES) | 1
    for y in range(height):
        if y >= 2 and y % stride == 0:
            for x in range(2, width - 1):
                terms[0] = neighbours[y, x - 1]
                terms[1] = neighbours[y, x - 2]
                terms[2] = neighbours[y - 1, x]
                terms[3] = neighbours[y - 1, x - 1]
                terms[4] = neighbours[y - 1, x + 1]
                terms[5] = neighbours[y - 2, x]
                terms[6] = column_means[x]
                terms[7] = errors[y, x]
                for i in range(N_TAPS + 1):
                    for j in range(N_TAPS + 1):
                        moments[i, j] += weights[y, x] * terms[i] * terms[j]
        for x in range(width):
            column_means[x] += (neighbours[y, x] - column_means[x]) / (1 << COLUMN_MEAN_BITS)
    return moments


@kernel(warm_up=WarmUp("stac_hsi_ae.codec.entropy.warm_up"))  # It is the first kernel that a plan needs.
def solve_lower(lower: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve by forward substitution, with as many rows of a lower triangular matrix as ``right`` has."""
    solution = np.empty(len(right))
    for i in range(len(right)):
        rest = np.float64(right[i])
        for j in range(i):
            rest -= lower[i, j] * solution[j]
        solution[i] = rest / lower[i, i]
    return solution


@kernel
def round_weights(cholesky: np.ndarray, projected: np.ndarray, factor: float, threshold: float) -> np.ndarray:
    """Finish a regression by back substitution, rounding each weight to a multiple of ``factor`` on the way.

    The weights that are still open make up for each rounding, and for each weight that stays zero because what it
    would explain is below ``threshold``.
    """
    weights, rest = np.zeros(len(projected), np.int32), projected.copy()
    for i in range(len(projected) - 1, -1, -1):
        if abs(rest[i]) > threshold:
            weights[i] = min(max(np.rint(rest[i] / (cholesky[i, i] * factor)), -INT16_MAX), INT16_MAX)
            for j in range(i):
                rest[j] -= cholesky[i, j] * weights[i] * factor
    return weights
