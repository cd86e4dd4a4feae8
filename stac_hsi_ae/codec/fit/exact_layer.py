"""Fits the plan of an exact layer to some tiles and what they decode to."""

import numpy as np

from stac_hsi_ae.codec.exact_layer import Difference, LayerPlan
from stac_hsi_ae.codec.fit.entropy import fit_entropy_model
from stac_hsi_ae.codec.fit.gaps import find_gaps
from stac_hsi_ae.codec.fit.lattice import fit_lattice
from stac_hsi_ae.codec.fit.prediction import fit_predictor
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.stages.gaps import Gaps
from stac_hsi_ae.codec.stages.prediction import Correction
from stac_hsi_ae.codec.stages.scan import SUBLEVEL_BITS
from stac_hsi_ae.codec.verbatim import bits_of


def fit_layer(
    samples: np.ndarray, decoded: np.ndarray, plan: Plan, bounds: np.ndarray, is_whole_scene: bool
) -> LayerPlan:
    """Plan the exact layer of a scene from a part of it."""
    n_bands = len(samples)
    changed = (bits_of(samples) != bits_of(decoded)).reshape(n_bands, -1)
    lattice, steps = fit_lattice(
        samples.reshape(n_bands, -1), changed, plan.lattice.nodata, np.zeros(n_bands)
    )
    tile = Difference.between(lattice, samples, decoded)
    levels, _ = lattice.levels(samples)
    gaps = Gaps.none(n_bands)
    for band in np.flatnonzero(lattice.depths == 0):
        gaps.firsts[band], gaps.present[band] = find_gaps(levels[band][~tile.skip[band]], is_whole_scene)
    base = tile.decoded_levels << SUBLEVEL_BITS
    predictor, indices = fit_predictor(levels, base, tile.skip, tile.repeats, steps, gaps)
    return LayerPlan(lattice, Correction(predictor, fit_entropy_model(indices, tile.skip, 1)))
