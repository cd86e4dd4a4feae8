"""The search for the cheapest path of indices through the trellis, by Viterbi's algorithm.

Only the encoder searches. It must predict exactly as ``scan`` does (see "Prediction" in docs/format.md), but any
path that it chooses decodes. Every array has the axes last, so that they are searched side by side in vectors.

Each state has one surviving *path*, of which the search keeps the cost and the last two levels, since the next
prediction needs them. At each pixel a path has two *branches*: its best even and its best odd index. Branch number
``2 * state + parity`` leads to ``NEXT_STATE[state, parity]``.
"""

import math

import numpy as np
from numpy import float32, int32, uint64

from stac_hsi_ae.codec.entropy.trellis import BRANCHES_INTO, N_STATES, multiple_of
from stac_hsi_ae.codec.stages.parameters import CENTRE_BITS, HALF_LEVEL, N_TAPS, SUBLEVEL_BITS
from stac_hsi_ae.codec.stages.scan import column_mean_change
from stac_hsi_ae.kernel import Int, inlined, kernel

# The transform stage's step is 32 of a score's levels.
_STEP_BITS = 5
STEP_LEVELS = 1 << _STEP_BITS
HALF_STEP = STEP_LEVELS // 2

# A path's cost is its squared error plus a price that stands in for the bits of its indices. A magnitude costs
# about as many bits as its ratio to the mean magnitude of its axis. This is the price of a ratio of one, in
# squared half steps.
_PRICE_OF_BITS = 0.2
# Added to that mean, in half steps, so that an axis of nearly all zeros has a finite price.
_LEAST_MEAN = 0.3
# The mean is estimated on every fourth row.
_ROW_STRIDE = 4
# The odd quantiser's zero has half the usual cell, so it costs a bit more: this much squared error.
_PRICE_OF_ODD_ZERO = 0.3 * HALF_STEP**2

# The axes are padded to whole vectors of this many int32.
_LANES = 16
# The first subscript of a path's levels.
_WEST = 0
_TWO_WEST = 1
# The first subscript of the branches.
_INDEX = 0
_LEVEL = 1


def choose_indices(scores: np.ndarray, taps: np.ndarray, skip: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """Quantise a tile's scores through the trellis.

    Parameters
    ----------
    scores : ndarray of int32 of shape (n_axes, n_rows, n_columns)
    taps : ndarray of int32 of shape (n_axes, N_TAPS)
    skip : ndarray of bool of shape (n_rows, n_columns)
    repeats : ndarray of int32 of shape (n_rows, n_columns)

    Returns
    -------
    ndarray of int32
        The indices, in the shape of ``scores``.
    """
    n_axes = len(scores)
    n_lanes = math.ceil(n_axes / _LANES) * _LANES
    lane_scores = np.zeros((*skip.shape, n_lanes), np.int32)
    lane_scores[..., :n_axes] = scores.transpose(1, 2, 0)
    lane_taps = np.zeros((N_TAPS, n_lanes), np.int32)
    lane_taps[:, :n_axes] = taps.T
    means = np.abs(lane_scores[::_ROW_STRIDE]).mean(axis=(0, 1)) / HALF_STEP
    prices = (_PRICE_OF_BITS * HALF_STEP / (_LEAST_MEAN + means)).astype(np.float32)
    indices = _search(lane_scores, lane_taps, prices, skip, repeats)
    return np.ascontiguousarray(indices[..., :n_axes].transpose(2, 0, 1))


@kernel
def _search(
    scores: np.ndarray, taps: np.ndarray, prices: np.ndarray, skip: np.ndarray, repeats: np.ndarray
) -> np.ndarray:
    """Find the indices for scores (row, column, axis), one row at a time.

    ``taps`` is (tap, axis). ``prices`` (axis) is the cost of each level by which an index moves its score.
    """
    height, width, n_axes = scores.shape
    indices = np.empty_like(scores)
    # The levels that the decoder will have. The pixel (y, x) lies at [y + 2, x + 2], in a margin of zeros.
    levels = np.zeros((height + 2, width + 3, n_axes), np.int32)
    column_means = np.zeros((width, n_axes), np.int32)
    above = np.empty((width, n_axes), np.int32)
    # For each column and state: twice the index that led there, plus which of the two branches it was on.
    history = np.empty((width, N_STATES, n_axes), np.int32)
    zeros = np.zeros(n_axes, np.int32)
    # The paths' levels before and after a pixel. The two change places from one column to the next.
    paths = np.empty((2, 2, N_STATES, n_axes), np.int32)
    costs = np.empty((N_STATES, n_axes), np.float32)
    branches = np.zeros((2, 2 * N_STATES, n_axes), np.int32)
    branch_costs = np.empty((2 * N_STATES, n_axes), np.float32)
    states = np.empty(n_axes, np.int64)

    for y in range(height):
        # Every row starts in state 0.
        paths[0] = 0
        costs[0] = 0
        costs[1:] = np.inf
        _centres_from_above(levels[y + 1], levels[y], column_means, taps, above)
        for x in range(width):
            path, next_path = paths[x & 1], paths[~x & 1]
            if skip[y, x]:
                source_y, source_x = divmod(y * width + x - repeats[y, x], width)
                if source_y < y:
                    known = levels[source_y + 2, source_x + 2]
                elif repeats[y, x]:
                    known = scores[y, x]  # the source's level is not settled yet, but it will be near this
                else:
                    known = zeros
                columns_back = repeats[y, x] if source_y == y else 0
                _branch_at_skipped(known, columns_back, path, costs, branches, branch_costs)
            else:
                for state in range(N_STATES):
                    _branch(scores[y, x], above[x], taps, state, path, costs, prices, branches, branch_costs)
            _keep_cheaper_branches(branches, branch_costs, path, next_path, costs, history[x])

        # Trace each axis back from its cheapest last state.
        for axis in range(n_axes):
            states[axis] = 0
            for state in range(N_STATES):
                if costs[state, axis] < costs[states[axis], axis]:
                    states[axis] = state
        for x in range(width - 1, -1, -1):
            for axis in range(n_axes):
                entry = history[x, uint64(states[axis]), axis]
                states[axis] = BRANCHES_INTO[uint64(states[axis]), uint64(entry & 1)] >> 1
                index = entry >> 1
                indices[y, x, axis] = index
                distance = multiple_of(abs(index), states[axis] & 1) * HALF_STEP
                levels[y + 2, x + 2, axis] = -distance if index < 0 else distance
        _add_centres(levels, y, above, taps, skip[y], repeats[y], column_means)
    return indices


@inlined
def _centres_from_above(
    up: np.ndarray, two_up: np.ndarray, column_means: np.ndarray, taps: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out`` (column, axis) with a row's centres but for the taps to the west, in 1024ths of a level."""
    n, nw, ne, nn, mean = taps[2], taps[3], taps[4], taps[5], taps[6]
    for x in range(len(out)):
        north, north_west, north_east, two_north = up[x + 2], up[x + 1], up[x + 3], two_up[x + 2]
        column, target = column_means[x], out[x]
        for i in range(len(target)):
            near = n[i] * north[i] + nw[i] * north_west[i] + ne[i] * north_east[i] + nn[i] * two_north[i]
            target[i] = HALF_LEVEL + (near << SUBLEVEL_BITS) + mean[i] * column[i]


@inlined
def _centre(above: Int, west_tap: Int, west: Int, two_west_tap: Int, two_west: Int) -> Int:
    """Complete a centre from the two levels to its west. A score has no base, so its level is also its error."""
    return int32(above + ((west_tap * west + two_west_tap * two_west) << SUBLEVEL_BITS)) >> CENTRE_BITS


@inlined
def _branch(
    scores: np.ndarray,
    above: np.ndarray,
    taps: np.ndarray,
    state: Int,
    path: np.ndarray,
    costs: np.ndarray,
    prices: np.ndarray,
    branches: np.ndarray,
    branch_costs: np.ndarray,
) -> None:
    """Fill in the index, level and cost of the two branches from one state, for one pixel's scores (axis)."""
    odd = int32(state & 1)
    west, two_west, path_cost = path[_WEST, state], path[_TWO_WEST, state], costs[state]
    west_tap, two_west_tap = taps[0], taps[1]
    price_of_zero = float32(odd * _PRICE_OF_ODD_ZERO)
    for parity in range(2):
        branch = 2 * state + parity
        index, level, cost = branches[_INDEX, branch], branches[_LEVEL, branch], branch_costs[branch]
        for axis in range(len(scores)):
            centre = _centre(above[axis], west_tap[axis], west[axis], two_west_tap[axis], two_west[axis])
            difference = int32(scores[axis] - centre)
            # Of the two magnitudes that enclose the difference, take the one with this parity.
            below = int32(abs(difference) + odd * HALF_STEP) >> _STEP_BITS
            magnitude = int32(below + ((below ^ parity) & 1))
            distance = int32(multiple_of(magnitude, odd) * HALF_STEP)
            error = float32(int32(abs(difference) - distance))
            price = prices[axis] * float32(distance) if magnitude else price_of_zero
            cost[axis] = path_cost[axis] + error * error + price
            index[axis] = int32(-magnitude) if difference < 0 else magnitude
            level[axis] = centre + (int32(-distance) if difference < 0 else distance)


@inlined
def _branch_at_skipped(
    known: np.ndarray,
    columns_back: Int,
    path: np.ndarray,
    costs: np.ndarray,
    branches: np.ndarray,
    branch_costs: np.ndarray,
) -> None:
    """Fill in the branches at a skipped pixel, whose index is zero and whose level is that of its source.

    A source one or two ``columns_back`` has its level in each path. For any other, ``known`` (axis) is used.
    """
    for state in range(N_STATES):
        source = path[columns_back - 1, state] if 0 < columns_back <= 2 else known
        for axis in range(len(known)):
            branches[_INDEX, 2 * state, axis] = 0
            branches[_LEVEL, 2 * state, axis] = source[axis]
            branch_costs[2 * state, axis] = costs[state, axis]
            branch_costs[2 * state + 1, axis] = np.inf


@inlined
def _keep_cheaper_branches(
    branches: np.ndarray,
    branch_costs: np.ndarray,
    path: np.ndarray,
    next_path: np.ndarray,
    costs: np.ndarray,
    history: np.ndarray,
) -> None:
    """Extend the path into each state by the cheaper of its branches, a and b, and note which in ``history``."""
    for state in range(N_STATES):
        a, b = BRANCHES_INTO[state]
        cost_a, cost_b = branch_costs[a], branch_costs[b]
        index_a, index_b = branches[_INDEX, a], branches[_INDEX, b]
        level_a, level_b = branches[_LEVEL, a], branches[_LEVEL, b]
        west_a, west_b = path[_WEST, a >> 1], path[_WEST, b >> 1]
        cost, entry = costs[state], history[state]
        west, two_west = next_path[_WEST, state], next_path[_TWO_WEST, state]
        # ``take_b`` is 0 or -1, which has all bits set, so that it chooses without a branch.
        for axis in range(len(cost)):
            take_b = int32(-int32(cost_b[axis] < cost_a[axis]))
            cost[axis] = min(cost_a[axis], cost_b[axis])
            entry[axis] = ((index_a[axis] & ~take_b) | (index_b[axis] & take_b)) * 2 - take_b
        for axis in range(len(cost)):
            take_b = int32(-(entry[axis] & 1))
            west[axis] = (level_a[axis] & ~take_b) | (level_b[axis] & take_b)
            two_west[axis] = (west_a[axis] & ~take_b) | (west_b[axis] & take_b)


@inlined
def _add_centres(
    levels: np.ndarray,
    y: Int,
    above: np.ndarray,
    taps: np.ndarray,
    skip: np.ndarray,
    repeats: np.ndarray,
    column_means: np.ndarray,
) -> None:
    """Turn row y of ``levels`` from distances to the centres into the levels that the decoder will have."""
    width, west_tap, two_west_tap = len(skip), taps[0], taps[1]
    for x in range(width):
        here, west, two_west = levels[y + 2, x + 2], levels[y + 2, x + 1], levels[y + 2, x]
        start, mean = above[x], column_means[x]
        if skip[x]:
            source_y, source_x = divmod(y * width + x - repeats[x], width)
            for axis in range(len(here)):
                here[axis] = levels[source_y + 2, source_x + 2, axis]
        else:
            for axis in range(len(here)):
                here[axis] += _centre(
                    start[axis], west_tap[axis], west[axis], two_west_tap[axis], two_west[axis]
                )
        for axis in range(len(here)):
            mean[axis] += column_mean_change(here[axis] << SUBLEVEL_BITS, mean[axis])
