"""Integer matrix products at the speed of BLAS, with the same bits on every machine."""

import numpy as np

from stac_hsi_ae.kernel import kernel

# A float64 holds every integer up to twice this. The factor of two covers rounding in the test against it.
_EXACT_BELOW = 2.0**52
# Pixels in one product, so that its float64 result is still in cache when it is scaled down. With fewer outputs and
# features than this, a product takes more pixels in proportion.
_PIXELS_AT_ONCE = 256


def whole(values: np.ndarray) -> np.ndarray:
    """Round floats to integers that a float64 holds exactly: ``whole(v)`` of docs/format.md."""
    return np.clip(np.rint(values), -_EXACT_BELOW, _EXACT_BELOW)


def product(
    weights: np.ndarray, features: np.ndarray, shift: int, low: int, high: int, out: np.ndarray | None = None
) -> np.ndarray:
    """Compute ``clip(weights @ features >> shift, low, high)`` as 64-bit integer arithmetic would.

    Parameters
    ----------
    weights : ndarray of float64 of shape (n_outputs, n_features)
        Integers, as ``whole`` gives them.
    features : ndarray of int32 of shape (n_features, n_pixels)
        What the weights multiply.
    shift : int
        The number of low bits to drop from each sum.
    low, high : int
        The range of the result.
    out : ndarray, optional
        A contiguous array for the result.

    Returns
    -------
    ndarray of int32 of shape (n_outputs, n_pixels)
    """
    if out is None:
        out = np.empty((len(weights), features.shape[1]), np.int32)
    largest = np.maximum(features.max(axis=1), -features.min(axis=1).astype(np.float64))
    if (np.abs(weights) @ largest).max(initial=0) >= _EXACT_BELOW:
        sums = weights.astype(np.int64) @ features.astype(np.int64)
        out[:] = np.clip(sums >> shift, low, high)
        return out
    # No partial sum can round, so neither the order of the additions nor fused multiplies matter.
    n_pixels = _PIXELS_AT_ONCE * max(1, _PIXELS_AT_ONCE // max(*weights.shape, 1))
    for start in range(0, features.shape[1], n_pixels):
        block = features[:, start : start + n_pixels].astype(np.float64)
        _scale_down(weights @ block, 2.0**-shift, low, high, out, start)
    return out


@kernel(allocates=False)
def _scale_down(sums: np.ndarray, factor: float, low: int, high: int, out: np.ndarray, start: int) -> None:
    """Write ``clip(floor(sums * factor), low, high)`` into the columns of ``out`` from ``start`` on."""
    for i in range(len(sums)):
        source, target = sums[i], out[i, start:]
        for j in range(len(source)):
            target[j] = np.int32(min(max(np.floor(source[j] * factor), low), high))
