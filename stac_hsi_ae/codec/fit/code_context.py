"""Fits the code stage to a sample. Quantising and fitting take turns, since each depends on the other.

All regressions are weighted so that their loss is about the rate in nats, which gives each weight's worth.
"""

from dataclasses import dataclass, replace

import numpy as np

from stac_hsi_ae.codec.entropy.model import EntropyModel
from stac_hsi_ae.codec.entropy.tables import TABLES_PER_QUANTISER, UNIT_CONTEXT
from stac_hsi_ae.codec.entropy.trellis import N_QUANTISERS
from stac_hsi_ae.codec.fit.entropy import fit_roots
from stac_hsi_ae.codec.fit.prediction import round_weights, solve_lower
from stac_hsi_ae.codec.stages.codes.context import (
    COLUMN_FEATURE,
    FAST_FEATURE,
    MARGIN,
    N_FEATURES,
    N_TAPS,
    N_TERMS,
    NEIGHBOURS,
)
from stac_hsi_ae.codec.stages.codes.stage import (
    EIGHTHS_AT_ONE,
    GAIN_UNIT,
    MAX_EIGHTHS,
    MAX_WEIGHT,
    N_SMOOTHING,
    SPREAD_UNIT,
    TAP_UNIT,
    CodeContext,
    CodeStage,
    smooth,
)

# These are tuned. Variances are in squared half steps.
_QUANTISER_VARIANCE = 0.3  # what quantising adds to a value, and so the least that can remain unpredicted
_FREEDOM = 6  # the degrees of freedom of the Student's t that the rests are taken to follow
_VARIANCE_PER_SPREAD = 1.3  # its squared scale over the squared mean distance
_FIRST_SLOPE = 0.4  # of the spread on each of its two main features, before any fit
_SIGNIFICANCE = 2.2  # standard errors; a weight that is nearer to zero would not repay its bits
_RIDGE = 10.0  # nats for each squared weight, which keeps a small sample's weights small
_SMOOTHING_RIDGE = 20.0  # squared half steps, so that a code of nearly all zeros gets no filter

_MOST_SAMPLES = 60_000  # values that the gains are fitted on, which is plenty for 152 weights
_SPREAD_ITERATIONS = 3  # of Fisher scoring, which starts from the last fit


@dataclass(frozen=True)
class Quantised:
    """What a stage made of a sample. ``targets``, ``values``, ``indices`` and ``tables`` are (code, row, column).

    ``scan.quantise`` explains the attributes.
    """

    stage: CodeStage
    targets: np.ndarray
    skip: np.ndarray
    recorded: np.ndarray
    values: np.ndarray
    indices: np.ndarray
    tables: np.ndarray
    record: np.ndarray

    @classmethod
    def of(cls, stage: CodeStage, targets: np.ndarray, skip: np.ndarray, repeats: np.ndarray) -> "Quantised":
        """Quantise ``targets``, which count half steps, and record what fitting needs."""
        coded = np.flatnonzero(np.broadcast_to(~skip, targets.shape))
        recorded = coded[:: len(coded) // _MOST_SAMPLES + 1].copy()
        return cls(stage, targets, skip, recorded, *stage.quantise(targets, skip, repeats, recorded))


def first_stage(targets: np.ndarray, skip: np.ndarray) -> CodeStage:
    """Fit the linear prediction to the targets (code, row, column) themselves, and guess the rest."""
    n_codes = len(targets)
    noise = np.random.default_rng(0).normal(0, np.sqrt(_QUANTISER_VARIANCE), targets.shape)
    gains = np.zeros((N_TERMS + 1, N_FEATURES), np.int64)
    gains[N_TERMS, [COLUMN_FEATURE, FAST_FEATURE]] = round(_FIRST_SLOPE / GAIN_UNIT)
    context = CodeContext(
        *_fit_linear(targets + noise, skip, np.ones(targets.shape)),
        spreads=np.zeros(n_codes, np.int64),
        gains=gains,
        smoothing=np.zeros((n_codes, N_SMOOTHING), np.int64),
    )
    return CodeStage(context, EntropyModel.unfitted(0, N_QUANTISERS))


def refit_linear(quantised: Quantised) -> CodeStage:
    """Fit the linear prediction anew to the quantised values, and the tables and the filter with it."""
    contexts = quantised.tables % TABLES_PER_QUANTISER
    variances = 4.0 ** (1 + (contexts - float(UNIT_CONTEXT)) / 3) + _QUANTISER_VARIANCE
    sizes, ranges, taps, earlier = _fit_linear(quantised.values, quantised.skip, 1 / variances)
    stage = refit_tables(quantised)
    return replace(
        stage, context=replace(stage.context, sizes=sizes, ranges=ranges, taps=taps, earlier=earlier)
    )


def refit_gains(quantised: Quantised) -> CodeStage:
    """Fit the gains and the spreads anew, and the tables and the filter with them."""
    stage = refit_tables(quantised)
    features, terms, (rests,) = np.split(quantised.record.T, [N_FEATURES, -1])
    codes = quantised.recorded // quantised.skip.size
    weights = stage.context.weights
    # Each code's own spread is fitted as the weight of one more feature, which is 1 for that code alone.
    spread_features = np.vstack([features, np.eye(len(weights.sizes), dtype=np.float32)[:, codes]])
    spread_weights = np.append(weights.gains[N_TERMS], weights.spreads)
    products = (terms[:, None] * features).reshape(N_TERMS * N_FEATURES, -1)

    def variances() -> np.ndarray:
        return _VARIANCE_PER_SPREAD * (weights.sizes[codes] * 2.0 ** (spread_weights @ spread_features)) ** 2

    def precisions(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squares = (rests - gains.ravel() @ products) ** 2 + _QUANTISER_VARIANCE
        return (_FREEDOM + 1) / (_FREEDOM * (variances() + _QUANTISER_VARIANCE) + squares), squares

    gains = _regress(products, rests, precisions(weights.gains[:N_TERMS])[0], GAIN_UNIT)
    for _ in range(_SPREAD_ITERATIONS):
        precision, squares = precisions(gains * GAIN_UNIT)
        slopes = np.log(2) * variances() / (variances() + _QUANTISER_VARIANCE)
        information = 2 * _FREEDOM / (_FREEDOM + 3) * slopes**2
        change = np.clip(slopes * (precision * squares - 1) / np.maximum(information, 1e-9), -4, 4)
        units = np.append(np.full(N_FEATURES, GAIN_UNIT), np.full(len(weights.sizes), SPREAD_UNIT))
        integers = _regress(spread_features, spread_weights @ spread_features + change, information, units)
        spread_weights = integers * units
    all_gains = np.append(gains, integers[:N_FEATURES]).reshape(N_TERMS + 1, N_FEATURES)
    return replace(stage, context=replace(stage.context, gains=all_gains, spreads=integers[N_FEATURES:]))


def refit_tables(quantised: Quantised) -> CodeStage:
    """Fit the tables and the smoothing filter anew, neither of which changes a prediction."""
    stage = quantised.stage
    smoothing = [_fit_smoothing(quantised, code) for code in range(len(quantised.values))]
    entropy = replace(stage.entropy, roots=fit_roots(quantised.tables, quantised.indices, N_QUANTISERS))
    return CodeStage(replace(stage.context, smoothing=np.array(smoothing)), entropy)


def _fit_smoothing(quantised: Quantised, code: int) -> np.ndarray:
    values, indices = quantised.values[code : code + 1], quantised.indices[code : code + 1]
    coded = ~quantised.skip
    terms = [
        (smooth(values, indices, only_this[None]) - values)[0, coded] for only_this in np.eye(N_SMOOTHING)
    ]
    errors = (quantised.targets[code] - values[0])[coded]
    # Near the slope that the quantiser works at, a squared error of two quantiser variances is worth a nat.
    worth = np.full(len(errors), 1 / _QUANTISER_VARIANCE)
    return _regress(np.array(terms), errors, worth, TAP_UNIT, _SMOOTHING_RIDGE / _QUANTISER_VARIANCE)


def _fit_linear(
    values: np.ndarray, skip: np.ndarray, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Fit each code's size, range, taps and weights of earlier codes, under relative ``precisions`` of its values."""
    n_codes, height, width = values.shape
    padded = np.pad(values, [(0, 0), (MARGIN, 0), (MARGIN, MARGIN)], "edge")
    # The first row and column have fewer neighbours, so they count only where there are no others.
    counts = ~skip
    counts[: min(1, height - 1)] = counts[:, : min(1, width - 1)] = False
    rows, columns = np.nonzero(counts)
    sizes, ranges = np.zeros((2, n_codes), np.int64)
    taps, earlier = np.zeros((n_codes, N_TAPS), np.int64), np.zeros((n_codes, n_codes), np.int64)
    innovations = np.empty((n_codes, len(rows)))
    for code in range(n_codes if len(rows) else 0):
        targets, weights = values[code, rows, columns], precisions[code, rows, columns]
        neighbours = [padded[code, rows + MARGIN + dy, columns + MARGIN + dx] for dy, dx in NEIGHBOURS]
        regressors = np.vstack([*neighbours, np.ones(len(rows)), innovations[:code]])
        unrounded = np.linalg.solve(*_normal_equations(regressors, targets, weights, _RIDGE * weights.mean()))
        rests = targets - unrounded @ regressors
        sizes[code], ranges[code] = _eighths(np.abs(rests).mean()), _eighths(targets.std() + 1)
        size = 2.0 ** ((sizes[code] - EIGHTHS_AT_ONE) / 8)
        regressors[N_TAPS - 1 :] *= size
        weights = weights / (np.mean(weights * rests**2) + weights.mean() * _QUANTISER_VARIANCE)
        units = np.append(np.full(N_TAPS, TAP_UNIT), np.full(code, GAIN_UNIT))
        taps[code], earlier[code, :code] = np.split(_regress(regressors, targets, weights, units), [N_TAPS])
        innovations[code] = (targets - taps[code] * TAP_UNIT @ regressors[:N_TAPS]) / size
    return sizes, ranges, taps, earlier


def _eighths(size: float) -> int:
    return int(np.clip(np.rint(8 * np.log2(size + 2.0**-3)) + EIGHTHS_AT_ONE, 0, MAX_EIGHTHS))


def _normal_equations(
    regressors: np.ndarray, targets: np.ndarray, weights: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Give the Gram matrix and the moments of a weighted ridge regression on (regressor, sample)."""
    roots = np.sqrt(weights).astype(regressors.dtype)
    weighted = regressors * roots
    gram = (weighted @ weighted.T).astype(np.float64)
    # The second term outweighs the rounding of the sums, which could leave the matrix indefinite.
    gram += np.diag(ridge + len(gram) * np.finfo(regressors.dtype).eps * np.diag(gram))
    return gram, (weighted @ (targets * roots).astype(regressors.dtype)).astype(np.float64)


def _regress(
    regressors: np.ndarray,
    targets: np.ndarray,
    precisions: np.ndarray,
    units: float | np.ndarray,
    ridge: float = _RIDGE,
) -> np.ndarray:
    """Regress on (regressor, sample), and give the weights as whole multiples of their ``units``."""
    gram, moments = _normal_equations(regressors, targets, precisions, ridge)
    units = np.broadcast_to(units, len(gram))
    cholesky = np.linalg.cholesky(gram) * units[:, None]
    integers = round_weights(cholesky, solve_lower(cholesky, moments * units), 1.0, _SIGNIFICANCE)
    return np.clip(integers, -MAX_WEIGHT, MAX_WEIGHT).astype(np.int64)
