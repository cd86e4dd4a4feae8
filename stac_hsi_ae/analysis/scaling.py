"""Scaling of bands and pixels that leaves a constant band or a black pixel as it is."""

import numpy as np


def safe_divisor(divisor: np.ndarray | float) -> np.ndarray:
    """Replace every value that is not positive by 1."""
    return np.where(divisor > 0, divisor, 1.0)


def band_scales(pixels: np.ndarray) -> np.ndarray:
    """Compute each band's standard deviation, or 1 for a constant band.

    The computed deviation of a constant band is rounding error, which need not be zero.
    """
    return np.where(np.ptp(pixels, axis=0) > 0, pixels.std(axis=0), 1.0)


def squared_lengths(X: np.ndarray) -> np.ndarray:
    """Compute the sum of squares of each row, without a temporary copy of ``X``."""
    return np.einsum("ij,ij->i", X, X)


def unit_rows(X: np.ndarray) -> np.ndarray:
    """Scale each row to a Euclidean length of 1."""
    return X / safe_divisor(np.sqrt(squared_lengths(X)))[:, None]
