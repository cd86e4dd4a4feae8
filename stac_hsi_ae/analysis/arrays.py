"""Operations on (pixel, band) arrays that several estimators need."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted, validate_data

COUNT = Interval(Integral, 1, None, closed="left")
COUNT_OR_SHARE = [COUNT, Interval(Real, 0, 1, closed="neither")]
# Intermediate results of this many values stay in the processor's cache.
_VALUES_AT_ONCE = 1 << 16


def checked_pixels(estimator: Any, X: Any) -> np.ndarray:
    """``X`` as float64, once it is known to suit the fitted estimator."""
    check_is_fitted(estimator)
    return validate_data(estimator, X, dtype=np.float64, reset=False)


def in_blocks(function: Callable[[np.ndarray], np.ndarray], X: np.ndarray, width: int) -> np.ndarray:
    """``function(X)`` by blocks of rows, for a function that holds ``width`` values a row on the way."""
    rows = max(_VALUES_AT_ONCE // max(width, 1), 64)
    return np.concatenate([function(X[start : start + rows]) for start in range(0, len(X), rows)])


def nonzero(divisor: Any) -> np.ndarray:
    """``divisor`` with 1 in the place of 0, so that a constant band or a black pixel stays as it is."""
    return np.where(divisor > 0, divisor, 1.0)


def spread(X: np.ndarray) -> np.ndarray:
    """Each band's standard deviation, or 1 for a constant band, whose computed one is rounding error."""
    return np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)


def unit_rows(X: np.ndarray) -> np.ndarray:
    return X / nonzero(np.sqrt(np.einsum("ij,ij->i", X, X)))[:, None]


def squared_distances(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """As scikit-learn's, without the input checks that cost more than the product on a small block."""
    distances = X @ (-2 * Y.T)
    distances += np.einsum("ij,ij->i", X, X)[:, None]
    distances += np.einsum("ij,ij->i", Y, Y)
    return np.maximum(distances, 0, out=distances)


def median_squared_distance(X: np.ndarray) -> float:
    some = X[:: -(-len(X) // 500)]
    return float(nonzero(np.median(squared_distances(some, some))))


def principal_axes(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Variances (n_bands,) in falling order, and the axes (n_bands, n_bands) as columns."""
    centred = X - X.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(X))
    return np.maximum(variances[::-1], 0), axes[:, ::-1]


def dimension(n_components: float, eigenvalues: np.ndarray) -> int:
    """A count as far as there are eigenvalues, or the fewest that hold a share below 1 of their sum."""
    if n_components < 1:
        n_components = int(np.searchsorted(np.cumsum(eigenvalues), n_components * eigenvalues.sum())) + 1
    return min(int(n_components), len(eigenvalues))


def draw(count: int, limit: int, rng: np.random.RandomState) -> np.ndarray:
    """At most ``limit`` of the indices below ``count``, in rising order."""
    return np.sort(rng.permutation(count)[:limit])
