"""Finds missing samples, and estimates them from the other bands of their pixel."""

import numpy as np

RANK = 16
_PIXELS_AT_ONCE = 1024


def loadings_of(axes: np.ndarray, variances: np.ndarray, beyond: float = 0.0) -> np.ndarray:
    """The ``loadings`` for principal ``axes`` (band, axis); ``beyond`` is the variance on any further axis."""
    rank = min(RANK, len(axes) // 2, len(variances))
    left = np.concatenate([variances[rank:], np.full(len(axes) - len(variances), beyond)])
    noise = max(left.mean(), 1e-9 * variances[0], 1e-200)
    return (axes[:, :rank] * np.sqrt(np.maximum(variances[:rank] / noise - 1, 0))).astype(np.float32)


def impute(centred: np.ndarray, valid: np.ndarray, loadings: np.ndarray) -> None:
    """Replace the invalid samples of ``centred`` (pixel, band) by their expectation given the valid ones.

    The pixels are taken to be Gaussian with a covariance proportional to ``loadings @ loadings.T + I``.
    A pixel with no valid sample becomes the mean, zero.
    """
    np.copyto(centred, 0, where=~valid)
    partial = np.flatnonzero(valid.any(axis=1) & ~valid.all(axis=1))
    rank = loadings.shape[1]
    if not len(partial) or not rank:
        return
    loadings = loadings.astype(np.float64)
    outer = (loadings[:, :, None] * loadings[:, None, :]).reshape(len(loadings), -1)
    for start in range(0, len(partial), _PIXELS_AT_ONCE):
        rows = partial[start : start + _PIXELS_AT_ONCE]
        known, values = valid[rows], centred[rows]
        # Gaps come in few patterns, such as a dead detector column, and each needs one inverse.
        packed = np.ascontiguousarray(np.packbits(known, axis=1))
        _, first, pattern = np.unique(
            packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        inverses = np.linalg.inv((known[first] @ outer).reshape(-1, rank, rank) + np.eye(rank))
        factors = np.einsum("nij,nj->ni", inverses[pattern], values @ loadings)
        centred[rows] = np.where(known, values, factors @ loadings.T)
