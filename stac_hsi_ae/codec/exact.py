"""Integer matrix products at the speed of BLAS, with the same bits on every machine."""

import numpy as np

from stac_hsi_ae.kernel import kernel

_EXACT_BELOW = 2.0**52
_COLUMNS_AT_ONCE = 256


def whole(values: np.ndarray) -> np.ndarray:
    """Rounded to integers that a float64 holds exactly."""
    return np.clip(np.rint(values), -_EXACT_BELOW, _EXACT_BELOW)


@kernel
def _scale_down(product: np.ndarray, factor: float, low: int, high: int, out: np.ndarray, start: int) -> None:
    for i in range(len(product)):
        source, target = product[i], out[i, start:]
        for j in range(len(source)):
            target[j] = np.int32(min(max(np.floor(source[j] * factor), low), high))


def product(weights: np.ndarray, features: np.ndarray, shift: int, low: int, high: int) -> np.ndarray:
    """``clip(weights @ features >> shift, low, high)`` as int32, for whole float64 weights and int32 features."""
    largest = np.maximum(features.max(axis=1), -features.min(axis=1).astype(np.float64))
    if (np.abs(weights) @ largest).max(initial=0) >= _EXACT_BELOW:
        wide = weights.astype(np.int64) @ features.astype(np.int64)
        return np.clip(wide >> shift, low, high).astype(np.int32)
    # No partial sum can round, so neither the order of the additions nor fused multiplies matter.
    out = np.empty((len(weights), features.shape[1]), np.int32)
    for start in range(0, features.shape[1], _COLUMNS_AT_ONCE):
        block = features[:, start : start + _COLUMNS_AT_ONCE].astype(np.float64)
        _scale_down(weights @ block, 2.0**-shift, low, high, out, start)
    return out
