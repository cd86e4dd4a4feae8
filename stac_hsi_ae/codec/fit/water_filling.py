"""Reverse water-filling: each axis of a Gaussian source keeps one level of error, or its own variance if less."""

import numpy as np

# The level is kept in this range of multiples of the largest variance. Below it, float32 could not hold the
# axes in its units, and above it nothing is coded.
_LEVEL_RANGE = (1e-9, 1.0)
_TINY = 1e-290  # stands in for the largest variance of a constant source


def water_level(variances: np.ndarray, rmse: float) -> float:
    """Find the level at which axes with these falling variances have an RMSE."""
    variances = np.maximum(variances, 0)
    largest = max(float(variances[0]), _TINY)
    # With the first n axes at the level, the others keep their variance. The right n gives the highest level.
    kept = np.cumsum(variances[::-1])[::-1] - variances
    total = len(variances) * min(rmse, np.sqrt(largest)) ** 2
    levels = (total - kept) / np.arange(1, len(variances) + 1)
    return float(np.clip(levels.max() / largest, *_LEVEL_RANGE)) * largest


def rmse_at(variances: np.ndarray, level: float) -> float:
    """Give the RMSE of axes with these variances at a water level."""
    return float(np.sqrt(np.clip(variances, 0, level).mean()))


def cost_in_bits(variances: np.ndarray) -> float:
    """Price axes whose variances count water levels: their bits, plus the bits that their error is worth."""
    nats = np.where(variances > 1, 1 + np.log(np.maximum(variances, 1)), variances) / 2
    return float(nats.sum() / np.log(2))
