"""Euclidean distances between pixels."""

import numpy as np

from stac_hsi_ae.analysis.scaling import safe_divisor, squared_lengths
from stac_hsi_ae.pixels.sampling import subsample

# The median distance is taken among at most this many pixels, since its cost is quadratic in them.
_MEDIAN_PIXELS = 500


def squared_distances(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Compute the squared distance from each row of ``X`` to each row of ``Y``.

    This is scikit-learn's ``euclidean_distances`` without the checks of its input, which cost more than
    the matrix product on a small batch.
    """
    distances = X @ (-2 * Y.T)
    distances += squared_lengths(X)[:, None]
    distances += squared_lengths(Y)
    return np.maximum(distances, 0, out=distances)


def median_squared_distance(X: np.ndarray) -> float:
    """Estimate the median squared distance between rows, which sets a kernel's width. It is never 0."""
    # The seed is fixed, so that the width depends on the pixels alone.
    sample = X[subsample(len(X), _MEDIAN_PIXELS, np.random.default_rng(0))]
    return float(safe_divisor(np.median(squared_distances(sample, sample))))
