"""Work on many pixels in batches that fit the processor's cache."""

from collections.abc import Callable

import numpy as np

# An intermediate result of this many float64 values, 512 kB, stays in the processor's cache.
_VALUES_PER_BATCH = 1 << 16
# With fewer rows than this, Python's cost for each call would outweigh what the cache saves.
_MIN_ROWS = 64


def map_batches(function: Callable[[np.ndarray], np.ndarray], X: np.ndarray, width: int) -> np.ndarray:
    """Compute ``function(X)`` by batches of rows.

    Parameters
    ----------
    function : callable
        Takes some rows of ``X`` and returns one row for each.
    X : ndarray of shape (n_rows, ...)
        The input.
    width : int
        The number of values for each row in the function's largest intermediate array.
    """
    size = max(_VALUES_PER_BATCH // max(width, 1), _MIN_ROWS)
    return np.concatenate([function(X[start : start + size]) for start in range(0, len(X), size)])
