"""Estimating missing samples from the other bands of their pixel, by probabilistic PCA."""

import numpy as np

MAX_RANK = 16  # the most principal axes that an estimate uses; saved models are held to it
_PIXELS_AT_ONCE = 1024  # bounds the memory of the inverses, of which each pixel may need its own
_LEAST_RELATIVE_NOISE = 1e-9  # of the largest variance, which keeps the inverses well conditioned
_LEAST_NOISE = 1e-200  # avoids a division by zero where every band is constant


def imputation_loadings(axes: np.ndarray, variances: np.ndarray, other_variance: float = 0.0) -> np.ndarray:
    """Describe how the bands vary together, for ``impute``.

    Parameters
    ----------
    axes : ndarray of shape (n_bands, n_axes)
        The principal axes.
    variances : ndarray of shape (n_axes,)
        Their variances, falling.
    other_variance : float, default=0.0
        The variance along each axis that is not given.

    Returns
    -------
    ndarray of float32 of shape (n_bands, rank)
        The leading axes, each scaled to its signal in standard deviations of the noise. The noise is the
        mean variance of all the other axes.
    """
    n_bands = len(axes)
    rank = min(MAX_RANK, n_bands // 2, len(variances))
    trailing = np.concatenate([variances[rank:], np.full(n_bands - len(variances), other_variance)])
    noise = max(trailing.mean(), _LEAST_RELATIVE_NOISE * variances[0], _LEAST_NOISE)
    signal = np.sqrt(np.maximum(variances[:rank] / noise - 1, 0))
    return (axes[:, :rank] * signal).astype(np.float32)


def impute(centred: np.ndarray, valid: np.ndarray, loadings: np.ndarray) -> None:
    """Replace invalid samples, in place, by their expectation given the valid samples of their pixel.

    The pixels are taken to be Gaussian with a covariance proportional to ``loadings @ loadings.T + I``.
    A pixel with no valid sample becomes the mean, which is zero.

    Parameters
    ----------
    centred : ndarray of shape (n_pixels, n_bands)
        Pixels minus their mean.
    valid : ndarray of bool in the same shape
        Which samples are valid.
    loadings : ndarray of shape (n_bands, rank)
        The result of ``imputation_loadings``.
    """
    np.copyto(centred, 0, where=~valid)
    incomplete = np.flatnonzero(valid.any(axis=1) & ~valid.all(axis=1))
    rank = loadings.shape[1]
    if not len(incomplete) or not rank:
        return
    loadings = loadings.astype(np.float64)
    outer_products = (loadings[:, :, None] * loadings[:, None, :]).reshape(len(loadings), -1)
    for start in range(0, len(incomplete), _PIXELS_AT_ONCE):
        rows = incomplete[start : start + _PIXELS_AT_ONCE]
        known, values = valid[rows], centred[rows]
        # Gaps come in few patterns, such as a dead detector column, and each pattern needs one inverse.
        patterns, pattern_of_row = _distinct_rows(known)
        precisions = (patterns @ outer_products).reshape(-1, rank, rank) + np.eye(rank)
        factors = np.einsum("nij,nj->ni", np.linalg.inv(precisions)[pattern_of_row], values @ loadings)
        centred[rows] = np.where(known, values, factors @ loadings.T)


def _distinct_rows(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the distinct rows of a boolean matrix and each row's index among them, comparing packed bits."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    return flags[first], index
