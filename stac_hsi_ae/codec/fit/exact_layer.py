"""Fits the plan of an exact layer to a part of a scene."""

from dataclasses import replace

import numpy as np

from stac_hsi_ae.codec.exact_layer import LayerPlan, LayerTile
from stac_hsi_ae.codec.fit.entropy import fit_entropy_model
from stac_hsi_ae.codec.fit.gaps import find_gaps
from stac_hsi_ae.codec.fit.lattice import fit_lattice
from stac_hsi_ae.codec.fit.prediction import fit_predictor
from stac_hsi_ae.codec.lattice import MAX_FLOAT
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.stages import intervals
from stac_hsi_ae.codec.stages.gaps import Gaps
from stac_hsi_ae.codec.stages.intervals import GAIN, GAIN_BITS, OFFSET, STRENGTH, TILT_BITS, Intervals
from stac_hsi_ae.codec.stages.parameters import SUBLEVEL_BITS
from stac_hsi_ae.codec.stages.prediction import Correction
from stac_hsi_ae.codec.verbatim import bits_of

# The largest weight of a band's neighbours is scaled to this, so that each is stored in one byte.
_LARGEST_WEIGHT = 31
# Tilts of this strength are measured to fit the true one. They reach MAX_TILT seven bounds away, so that no
# outlier counts for more.
_TRIAL_STRENGTH = 32
# A band gets tilts if they save more bits than this, which is about what their parameters take.
_PARAMETER_BITS = 80


def fit_layer(
    samples: np.ndarray, decoded: np.ndarray, plan: Plan, bounds: np.ndarray, share: float
) -> LayerPlan:
    """Plan a scene's exact layer with the stage that makes it smallest.

    Parameters
    ----------
    samples, decoded : ndarray of shape (n_bands, n_rows, n_columns)
        A part of the source, and what the residual gives of it.
    plan : Plan
        The residual's plan.
    bounds : ndarray of float64 of shape (n_bands,)
        The largest error that the residual leaves in each band, or infinity.
    share : float
        About what share of the scene that part is. It is 1 only if no other part needs the layer.
    """
    n_bands = len(samples)
    flat = samples.reshape(n_bands, -1)
    changed = bits_of(flat) != bits_of(decoded).reshape(flat.shape)
    if flat.dtype.kind == "f":
        changed &= np.abs(flat) < MAX_FLOAT
    lattice, steps = fit_lattice(flat, changed, plan.lattice.nodata, np.zeros(n_bands))
    tile = LayerTile.comparing(lattice, samples, decoded)
    wanted, _ = lattice.levels(samples)
    gaps = Gaps.none(n_bands)
    for band in np.flatnonzero(lattice.depths == 0):
        gaps.firsts[band], gaps.present[band] = find_gaps(wanted[band][~tile.skip[band]], share == 1)

    base = tile.levels << SUBLEVEL_BITS
    predictor, indices = fit_predictor(wanted, base, tile.skip, tile.repeats, steps, gaps)
    entropy = fit_entropy_model(indices, tile.skip, Correction.N_QUANTISERS)
    corrected = LayerPlan(lattice, Correction(predictor, entropy))
    if not np.isfinite(bounds).all():
        return corrected

    parameters = np.zeros((n_bands, intervals.N_PARAMETERS), np.int64)
    level = Intervals(lattice, plan.local_bounds, bounds.astype(np.float64), gaps, parameters)
    tilted = LayerPlan(lattice, _with_tilts(level, wanted, decoded, tile, share))

    def n_bytes(candidate: LayerPlan) -> float:
        return len(candidate.to_bytes()) + len(candidate.encode(samples, decoded)) / share

    return min(tilted, corrected, key=n_bytes)


def _with_tilts(
    stage: Intervals, wanted: np.ndarray, decoded: np.ndarray, tile: LayerTile, share: float
) -> Intervals:
    """Fit each band's estimate and the strength of its tilts, and keep those that repay their parameters."""
    n_bands = len(wanted)
    levels, coded = tile.levels.reshape(n_bands, -1), ~tile.skip.reshape(n_bands, -1)
    parameters = stage.parameters.copy()
    for band, own in enumerate(parameters):
        own[:STRENGTH] = _fit_estimate(levels, band, wanted[band].ravel(), coded[band])
    parameters[:, STRENGTH] = _TRIAL_STRENGTH
    choices = replace(stage, parameters=parameters).choices(decoded, tile.levels, tile.skip)
    for own, places, counts, tilts in zip(
        parameters, stage.places(wanted, choices), choices.counts, choices.tilts, strict=True
    ):
        # A place's position u runs from -1 to 1. Under a slope t it has the probability (1 + t u) / count, so
        # least squares gives the factor on the trial's slopes, and half its sum of squares the nats saved.
        positions = (2 * places + 1 - counts) / counts
        slopes = tilts / 2**TILT_BITS
        covariance, energy = slopes @ positions, slopes**2 @ (1 - (1 / counts) ** 2) / 3
        if covariance > 0 and covariance**2 / (2 * np.log(2)) > _PARAMETER_BITS * share * energy:
            own[STRENGTH] = min(round(_TRIAL_STRENGTH * covariance / energy), intervals.MAX_PARAMETER)
        else:
            own[:] = 0
    return replace(stage, parameters=parameters)


def _fit_estimate(levels: np.ndarray, band: int, wanted: np.ndarray, coded: np.ndarray) -> np.ndarray:
    """Regress a band's true levels (pixel) on its neighbours' decoded ones: give the weights, gain and offset."""
    fitted = np.zeros(STRENGTH, np.int64)
    others = band + np.array(intervals.NEIGHBOURS)
    columns = np.flatnonzero((others >= 0) & (others < len(levels)))
    if not len(columns) or not coded.any():
        return fitted
    features = levels[others[columns]][:, coded].astype(np.float64)
    means = features.mean(axis=1)
    features -= means[:, None]
    target = wanted[coded].astype(np.float64)
    weights = np.linalg.lstsq(features @ features.T, features @ target, rcond=None)[0]
    if not weights.any():
        return fitted
    fitted[columns] = np.rint(_LARGEST_WEIGHT * weights / np.abs(weights).max())
    # The gain and the offset make up for most of that rounding.
    total = fitted[columns] @ features
    gain = 2**GAIN_BITS * (total @ target) / max(total @ total, 1)
    fitted[GAIN] = np.clip(np.rint(gain), -intervals.MAX_PARAMETER, intervals.MAX_PARAMETER)
    # The stage's shift rounds down, by half a level on average.
    offset = target.mean() - fitted[GAIN] * (fitted[columns] @ means) / 2**GAIN_BITS + 0.5
    fitted[OFFSET] = np.clip(np.rint(offset), -intervals.MAX_PARAMETER, intervals.MAX_PARAMETER)
    return fitted
