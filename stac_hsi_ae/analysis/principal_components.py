"""Principal axes, and how many of them to keep."""

import numpy as np


def principal_axes(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the eigenvalues and eigenvectors of the covariance of ``X`` (n_pixels, n_bands).

    Returns
    -------
    variances : ndarray of shape (n_bands,)
        In falling order.
    axes : ndarray of shape (n_bands, n_bands)
        One axis in each column.
    """
    centred = X - X.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(X))
    return np.maximum(variances[::-1], 0), axes[:, ::-1]


def count_components(n_components: float, eigenvalues: np.ndarray) -> int:
    """Turn ``n_components`` into a count that is at most the number of the falling ``eigenvalues``.

    A value below 1 is a share of their sum, and gives the fewest components that hold that share.
    """
    if n_components < 1:
        n_components = int(np.searchsorted(np.cumsum(eigenvalues), n_components * eigenvalues.sum())) + 1
    return min(int(n_components), len(eigenvalues))
