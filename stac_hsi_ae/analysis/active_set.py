"""Non-negative least squares for many pixels against one library."""

import numpy as np

from stac_hsi_ae.kernel import kernel

# A slope below this share of the pixel's largest product is rounding error, and ends the search.
_SLOPE_TOLERANCE = 1e-12
# Rounding could make the search cycle, so it ends after this many steps for each spectrum, as SciPy's does.
_MAX_STEPS_PER_SPECTRUM = 3
# A spectrum that the others span has no pivot. It gets this share of its squared length as one.
_MIN_RELATIVE_PIVOT = 1e-14
# Stands in for zero in a divisor.
_TINY = 1e-300


@kernel
def solve_nonnegative(gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Find for each pixel the non-negative abundances of a library's spectra that fit it best.

    This is Lawson and Hanson's active-set method on the normal equations, whose matrix all pixels share.
    The "members" are the spectra whose abundances are free to be positive.

    Parameters
    ----------
    gram : ndarray of shape (n_spectra, n_spectra)
        The dot products G of the spectra with each other.
    products : ndarray of shape (n_pixels, n_spectra)
        The dot products c of each pixel with the spectra.

    Returns
    -------
    ndarray of shape (n_pixels, n_spectra)
        For each pixel, the f >= 0 that minimises f G f / 2 - c f.
    """
    n_spectra = len(gram)
    solutions = np.zeros(products.shape)
    members = np.empty(n_spectra, np.int64)
    cholesky = np.empty((n_spectra, n_spectra))
    trial = np.empty(n_spectra)
    slope = np.empty(n_spectra)
    for pixel in range(len(products)):
        target, abundances = products[pixel], solutions[pixel]
        tolerance = _SLOPE_TOLERANCE * np.abs(target).max()
        n_members = n_factored = 0
        for _ in range(_MAX_STEPS_PER_SPECTRUM * n_spectra):
            # The spectrum along which the error falls fastest becomes a member.
            slope[:] = target
            for member in members[:n_members]:
                for other in range(n_spectra):
                    slope[other] -= gram[member, other] * abundances[member]
            for member in members[:n_members]:
                slope[member] = 0
            entering = slope.argmax()
            if slope[entering] <= tolerance:
                break
            members[n_members] = entering
            n_members += 1
            # Members leave until the unconstrained solution on the rest is positive.
            while n_members:
                _solve_members(gram, target, members[:n_members], cholesky, n_factored, trial)
                n_factored = _step_towards(trial, abundances, members, n_members)
                if n_factored == n_members:
                    break
                n_members -= 1
    return solutions


@kernel
def _solve_members(
    gram: np.ndarray,
    target: np.ndarray,
    members: np.ndarray,
    cholesky: np.ndarray,
    n_factored: int,
    out: np.ndarray,
) -> None:
    """Write the unconstrained solution on ``members`` to ``out``.

    ``cholesky`` holds the factor for the first ``n_factored`` members, and is extended to all of them.
    """
    count = len(members)
    for i in range(n_factored, count):
        for j in range(i + 1):
            rest = gram[members[i], members[j]]
            for k in range(j):
                rest -= cholesky[i, k] * cholesky[j, k]
            if j < i:
                cholesky[i, j] = rest / cholesky[j, j]
            else:
                cholesky[i, i] = np.sqrt(max(rest, _MIN_RELATIVE_PIVOT * gram[members[i], members[i]], _TINY))
    # Forward substitution.
    for i in range(count):
        rest = target[members[i]]
        for k in range(i):
            rest -= cholesky[i, k] * out[k]
        out[i] = rest / cholesky[i, i]
    # Back substitution.
    for i in range(count - 1, -1, -1):
        rest = out[i]
        for k in range(i + 1, count):
            rest -= cholesky[k, i] * out[k]
        out[i] = rest / cholesky[i, i]


@kernel
def _step_towards(trial: np.ndarray, abundances: np.ndarray, members: np.ndarray, n_members: int) -> int:
    """Move the abundances towards ``trial`` until one reaches zero, and drop that member.

    Return the position that it had in ``members``, or ``n_members`` if ``trial`` was reached. The Cholesky
    factor stays valid for the members before that position.
    """
    step, leaving = 1.0, n_members
    for i in range(n_members):
        if trial[i] <= 0:
            step_to_zero = abundances[members[i]] / max(abundances[members[i]] - trial[i], _TINY)
            if step_to_zero <= step:
                step, leaving = step_to_zero, i
    for i in range(n_members):
        current = abundances[members[i]]
        abundances[members[i]] = max(current + step * (trial[i] - current), 0.0)
    if leaving < n_members:
        abundances[members[leaving]] = 0
    for i in range(leaving, n_members - 1):
        members[i] = members[i + 1]
    return leaving
