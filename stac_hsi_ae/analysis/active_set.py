"""Non-negative least squares for many pixels against one library."""

import numpy as np

from stac_hsi_ae.kernel import kernel


@kernel
def solve_nonnegative(gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """For each row c of ``products`` (n, k), the f >= 0 that minimises f G f / 2 - c f, with G ``gram``.

    This is Lawson and Hanson's active-set method on the normal equations, which all pixels share.
    """
    size = len(gram)
    solutions = np.zeros(products.shape)
    members, factor, trial = np.empty(size, np.int64), np.empty((size, size)), np.empty(size)
    slope = np.empty(size)
    for pixel in range(len(products)):
        c, f = products[pixel], solutions[pixel]
        tolerance = 1e-12 * np.abs(c).max()
        count = factored = 0
        for _ in range(3 * size):
            slope[:] = c
            for member in members[:count]:
                for other in range(size):
                    slope[other] -= gram[member, other] * f[member]
            for member in members[:count]:
                slope[member] = 0
            entering = slope.argmax()
            if slope[entering] <= tolerance:
                break
            members[count] = entering
            count += 1
            while count:
                _solve_members(gram, c, members[:count], factor, factored, trial)
                factored = _step(f, members, count, trial)
                if factored == count:
                    break
                count -= 1
    return solutions


@kernel
def _solve_members(
    gram: np.ndarray, c: np.ndarray, members: np.ndarray, factor: np.ndarray, factored: int, out: np.ndarray
) -> None:
    """The unconstrained solution on ``members``, extending a Cholesky factor of the first ``factored``."""
    count = len(members)
    for i in range(factored, count):
        for j in range(i + 1):
            rest = gram[members[i], members[j]]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = rest / factor[j, j]
            else:  # the floor stands in for a spectrum that the others span
                factor[i, i] = np.sqrt(max(rest, 1e-14 * gram[members[i], members[i]], 1e-300))
    for i in range(count):
        rest = c[members[i]]
        for k in range(i):
            rest -= factor[i, k] * out[k]
        out[i] = rest / factor[i, i]
    for i in range(count - 1, -1, -1):
        rest = out[i]
        for k in range(i + 1, count):
            rest -= factor[k, i] * out[k]
        out[i] = rest / factor[i, i]


@kernel
def _step(f: np.ndarray, members: np.ndarray, count: int, trial: np.ndarray) -> int:
    """Move ``f`` towards ``trial`` until a member reaches zero, and drop that member.

    Returns the place that it had, or ``count`` if ``trial`` was reached.
    """
    length, leaving = 1.0, count
    for i in range(count):
        if trial[i] <= 0:
            reach = f[members[i]] / max(f[members[i]] - trial[i], 1e-300)
            if reach <= length:
                length, leaving = reach, i
    for i in range(count):
        f[members[i]] = max(f[members[i]] + length * (trial[i] - f[members[i]]), 0.0)
    if leaving < count:
        f[members[leaving]] = 0
    for i in range(leaving, count - 1):
        members[i] = members[i + 1]
    return leaving
