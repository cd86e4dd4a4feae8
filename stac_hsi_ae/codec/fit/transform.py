"""Fits the transform stage's two filters to a sample."""

from dataclasses import replace

import numpy as np

from stac_hsi_ae.codec.entropy.model import EntropyModel
from stac_hsi_ae.codec.entropy.trellis import N_QUANTISERS
from stac_hsi_ae.codec.fit.prediction import fit_taps
from stac_hsi_ae.codec.stages.parameters import TAP_BITS
from stac_hsi_ae.codec.stages.prediction import MAX_TAP
from stac_hsi_ae.codec.stages.transform import N_SMOOTHING, Axes, Transform, smooth
from stac_hsi_ae.codec.stages.viterbi import STEP_LEVELS, choose_indices

# An axis gets taps above it, and then to the west, if they take away these shares of its variance. Both are tuned.
_LEAST_TAP_GAINS = (0.002, 0.002)
# The smoothing filter's ridge has this share of each term's own energy, since the terms are much alike.
_RELATIVE_RIDGE = 1e-4
# It also has the energy of this many scores of one step, so that an axis of nearly all zeros gets no filter.
_RIDGE_SCORES = 20
# A weight of 1, in 64ths.
_ONE = 1 << TAP_BITS


def fit_transform(
    axes: Axes, remainders: np.ndarray, skip: np.ndarray, repeats: np.ndarray
) -> tuple[Transform, np.ndarray, np.ndarray]:
    """Fit the taps and the smoothing filter of each axis.

    Parameters
    ----------
    axes : Axes
    remainders : ndarray of float32 of shape (n_bands, n_rows, n_columns)
        What the codes miss of the sample, in levels.
    skip : ndarray of bool of shape (n_rows, n_columns)
    repeats : ndarray of int32 of shape (n_rows, n_columns)

    Returns
    -------
    transform : Transform
        The stage, with an entropy model that is still to be fitted.
    indices, scores : ndarray of int32 of shape (n_axes, n_rows, n_columns)
        What it stores of the sample, and what that decodes to.
    """
    true_scores = axes.project(remainders)
    n_axes = len(true_scores)
    pixel_weights = (~skip).astype(np.float32)
    taps = [
        fit_taps(plane, plane, pixel_weights, _LEAST_TAP_GAINS) for plane in true_scores.astype(np.float32)
    ]
    no_smoothing = np.zeros((n_axes, N_SMOOTHING), np.int32)
    transform = Transform(
        axes, np.array(taps, np.int32), no_smoothing, EntropyModel.unfitted(n_axes, N_QUANTISERS)
    )
    indices = choose_indices(true_scores, transform.taps, skip, repeats)
    scores = transform.unsmoothed_scores(indices, skip, repeats)
    smoothing = _fit_smoothing(true_scores, scores, indices, pixel_weights)
    return replace(transform, smoothing=smoothing), indices, smooth(scores, indices, smoothing)


def _fit_smoothing(
    true_scores: np.ndarray, scores: np.ndarray, indices: np.ndarray, pixel_weights: np.ndarray
) -> np.ndarray:
    """Regress the quantiser's errors on the terms of ``smooth``, and return int32 weights (axis, term)."""
    n_axes = len(scores)
    terms = np.empty((n_axes, N_SMOOTHING, pixel_weights.size), np.float32)
    for term in range(N_SMOOTHING):
        only_this = np.zeros((n_axes, N_SMOOTHING), np.int32)
        only_this[:, term] = _ONE
        terms[:, term] = (smooth(scores, indices, only_this) - scores).reshape(n_axes, -1)
    terms *= pixel_weights.ravel()
    gram = (terms @ terms.transpose(0, 2, 1)).astype(np.float64)
    gram += np.eye(N_SMOOTHING) * (_RELATIVE_RIDGE * gram + _RIDGE_SCORES * STEP_LEVELS**2)
    errors = (true_scores - scores).astype(np.float32).reshape(n_axes, -1, 1)
    weights = np.linalg.solve(gram, terms @ errors)[..., 0]
    return np.clip(np.rint(_ONE * weights), -MAX_TAP, MAX_TAP).astype(np.int32)
