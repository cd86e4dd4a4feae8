"""Viterbi's search for the indices of one row that cost least in error and bits together. Only the encoder searches.

Each state of the trellis has one surviving path. At each pixel a path has two branches: its best even and its best
odd index.
"""

import numpy as np
from numpy import uint64

from stac_hsi_ae.codec.entropy.tables import TABLES_PER_QUANTISER
from stac_hsi_ae.codec.entropy.tokens import magnitude_class
from stac_hsi_ae.codec.entropy.trellis import BRANCHES_INTO, N_STATES
from stac_hsi_ae.codec.stages.codes.context import VALUE_LIMIT, centre_of, clipped
from stac_hsi_ae.kernel import Int, inlined, kernel

# The cost of a state that no path has reached. It is finite, so that sums of it compare.
_UNREACHED = 1e30


@kernel
def search_row(
    targets: np.ndarray,
    prediction: np.ndarray,
    contexts: np.ndarray,
    prices: np.ndarray,
    sources: np.ndarray,
    known: np.ndarray,
    first_west: float,
    out: np.ndarray,
) -> None:
    """Choose the indices of a row.

    Parameters
    ----------
    targets : ndarray of shape (n_columns,)
        The values to come near.
    prediction, contexts : ndarray
        As ``predict_row`` gives them.
    prices : ndarray of shape (n_tables, N_CLASSES)
        The squared error that is worth as much as the bits of an index.
    sources : ndarray of int of shape (n_columns,)
        0 for a pixel that is coded. Otherwise how many columns back it repeats a pixel of this row, or -1.
    known : ndarray of shape (n_columns,)
        Where ``sources`` is -1, the value that is repeated from an earlier row, or NaN for an empty pixel.
    first_west : float
        The value west of the first pixel.
    out : ndarray of int32 of shape (n_columns,)
        Receives the indices.
    """
    width = len(targets)
    # For each column and state, the branch that led there with its index and value. Two columns come before the row.
    taken = np.zeros((width + 2, N_STATES), np.int64)
    indices = np.empty((width + 2, N_STATES), np.int32)
    values = np.empty((width + 2, N_STATES))
    values[:2] = first_west
    costs = np.full(N_STATES, _UNREACHED)
    costs[0] = 0
    branch_indices = np.zeros(2 * N_STATES, np.int32)
    branch_values, branch_costs = np.zeros(2 * N_STATES), np.empty(2 * N_STATES)

    for x in range(width):
        for state in range(N_STATES):
            west, two_west = values[x + 1, state], values[x, taken[x + 1, state] >> 1]
            centre, even = centre_of(prediction, x, west, two_west), 2 * state
            if sources[x]:
                value = known[x] if sources[x] < 0 else _value_back(values, taken, x + 2, state, sources[x])
                branch_indices[even], branch_values[even] = 0, clipped(centre) if np.isnan(value) else value
                branch_costs[even], branch_costs[even + 1] = costs[state], _UNREACHED
                continue
            odd = state & 1
            table = uint64(contexts[x] + odd * TABLES_PER_QUANTISER)
            difference = targets[x] - centre
            distance, sign = min(abs(difference), 4 * VALUE_LIMIT), 1 if difference > 0 else -1
            # These two magnitudes enclose the distance, and one of them has each parity.
            below = int(distance + odd) >> 1
            for magnitude in (below, below + 1):
                multiple = max(2 * magnitude - odd, 0)
                branch = uint64(even + (magnitude & 1))
                price = prices[table, uint64(magnitude_class(magnitude))]
                branch_costs[branch] = costs[state] + (distance - multiple) ** 2 + price
                branch_indices[branch], branch_values[branch] = sign * magnitude, centre + sign * multiple
        for state in range(N_STATES):
            a, b = BRANCHES_INTO[state]
            best = uint64(a + (b - a) * (branch_costs[b] < branch_costs[a]))
            costs[state], taken[x + 2, state] = branch_costs[best], best
            indices[x + 2, state], values[x + 2, state] = branch_indices[best], clipped(branch_values[best])

    state = 0
    for other in range(N_STATES):
        if costs[other] < costs[state]:
            state = other
    for x in range(width - 1, -1, -1):
        out[x] = indices[x + 2, state]
        state = taken[x + 2, state] >> 1


@inlined
def _value_back(values: np.ndarray, taken: np.ndarray, column: Int, state: Int, distance: Int) -> float:
    """Follow the path that is in ``state`` before ``column`` back to its value ``distance`` columns earlier."""
    for back in range(1, distance):
        state = taken[column - back, state] >> 1
    return values[column - distance, state]
