"""Trellis-coded quantisation of the transform stage's scores.

A state machine, driven by the parity of the indices along a row, picks one of two quantisers for each score: the
even multiples of half a step, or zero and the odd ones. The best path through it packs better than any one
quantiser does.
"""

from typing import Any

import numpy as np
from numpy import float32, int32

from stac_hsi_ae.codec.prediction import FRACTION
from stac_hsi_ae.codec.tables import NEXT_STATE, STATES
from stac_hsi_ae.kernel import inlined, kernel

Array = np.ndarray
Int = Any  # a machine integer, whose width Numba infers

HALF_STEP = 16  # in a score's levels
# The odd quantiser's zero has half the usual cell, so it costs a bit more: this much squared error.
_NARROW_ZERO = 0.3 * HALF_STEP**2
_SOURCES = np.argsort(NEXT_STATE.ravel(), kind="stable").reshape(STATES, 2)  # each as 2 * state + parity


@inlined
def _multiple(size: Int, odd: Int) -> Int:
    return max(int32(2 * size - odd), int32(0))


@kernel
def multiples(indices: Array) -> Array:
    """How many half steps each index (axis, row, column) stands for."""
    out = np.empty_like(indices)
    for axis in range(len(indices)):
        for y in range(indices.shape[1]):
            state, row, target = 0, indices[axis, y], out[axis, y]
            for x in range(len(row)):
                size = _multiple(abs(row[x]), state & 1)
                target[x] = -size if row[x] < 0 else size
                state = NEXT_STATE[np.uint64(state), np.uint64(row[x] & 1)]
    return out


@inlined
def _centre(above: Int, west: Int, last: Int, west2: Int, before: Int) -> Int:
    """As ``prediction.scan`` has it, with the errors still to be shifted up."""
    spatial = int32(above + ((west * last + west2 * before) << FRACTION))
    return spatial >> 10


@inlined
def _branch(wanted: Array, above: Array, taps: Array, state: Int, path: Array, cost: Array, prices: Array,
            offers: Array, offer_costs: Array) -> None:  # fmt: skip
    """The best index of each parity from one state, with its level and the cost of the longer path."""
    odd = int32(state & 1)
    last, before, own, west, west2 = path[0, state], path[1, state], cost[state], taps[0], taps[1]
    zero_price = float32(odd * _NARROW_ZERO)
    for parity in range(2):
        index, level, total = (
            offers[0, 2 * state + parity],
            offers[1, 2 * state + parity],
            offer_costs[2 * state + parity],
        )
        for axis in range(len(wanted)):
            centre = _centre(above[axis], west[axis], last[axis], west2[axis], before[axis])
            miss = int32(wanted[axis] - centre)
            below = int32(abs(miss) + odd * HALF_STEP) >> 5
            size = int32(below + ((below ^ parity) & 1))
            reach = int32(_multiple(size, odd) * HALF_STEP)
            error = float32(int32(abs(miss) - reach))
            price = prices[axis] * float32(reach) if size else zero_price
            total[axis] = own[axis] + error * error + price
            index[axis] = int32(-size) if miss < 0 else size
            level[axis] = centre + (int32(-reach) if miss < 0 else reach)


@inlined
def _pass_over(
    known: Array, offset: Int, path: Array, cost: Array, offers: Array, offer_costs: Array
) -> None:
    """A skipped pixel has index zero, and the level of the pixel that it repeats."""
    for state in range(STATES):
        source = path[offset - 1, state] if 0 < offset <= 2 else known
        for axis in range(len(known)):
            offers[0, 2 * state, axis], offers[1, 2 * state, axis] = 0, source[axis]
            offer_costs[2 * state, axis], offer_costs[2 * state + 1, axis] = cost[state, axis], np.inf


@inlined
def _merge(
    offers: Array, offer_costs: Array, path: Array, new_path: Array, cost: Array, history: Array
) -> None:
    for state in range(STATES):
        a, b = _SOURCES[state]
        cost_a, cost_b, own, kept = offer_costs[a], offer_costs[b], cost[state], history[state]
        index_a, index_b, level_a, level_b = offers[0, a], offers[0, b], offers[1, a], offers[1, b]
        last_a, last_b, last, before = (
            path[0, a >> 1],
            path[0, b >> 1],
            new_path[0, state],
            new_path[1, state],
        )
        for axis in range(len(own)):
            second = int32(-int32(cost_b[axis] < cost_a[axis]))
            own[axis] = min(cost_a[axis], cost_b[axis])
            kept[axis] = (index_a[axis] & ~second | index_b[axis] & second) * 2 - second
        for axis in range(len(own)):
            second = int32(-(kept[axis] & 1))
            last[axis] = level_a[axis] & ~second | level_b[axis] & second
            before[axis] = last_a[axis] & ~second | last_b[axis] & second


@kernel
def search(wanted: Array, taps: Array, prices: Array, skip: Array, repeats: Array) -> Array:
    """Indices for scores (row, column, axis), by Viterbi's algorithm on all axes side by side.

    Each path carries its own prediction from the west. ``prices`` stand in for the bits of an index: for each
    axis, the squared error that one level of its size is worth.
    """
    height, width, axes = wanted.shape
    indices = np.empty_like(wanted)
    levels = np.zeros((height + 2, width + 3, axes), np.int32)
    column, above = np.zeros((width, axes), np.int32), np.empty((width, axes), np.int32)
    history, zero = np.empty((width, STATES, axes), np.int32), np.zeros(axes, np.int32)
    paths, cost = np.empty((2, 2, STATES, axes), np.int32), np.empty((STATES, axes), np.float32)
    offers, offer_costs = np.zeros((2, 2 * STATES, axes), np.int32), np.empty((2 * STATES, axes), np.float32)
    states = np.empty(axes, np.int64)
    for y in range(height):
        paths[0], cost[0], cost[1:] = 0, 0, np.inf
        _from_above(levels[y + 1], levels[y], column, taps, above)
        for x in range(width):
            path = paths[x & 1]
            if skip[y, x]:
                row, place = divmod(y * width + x - repeats[y, x], width)
                known = levels[row + 2, place + 2] if row < y else wanted[y, x] if repeats[y, x] else zero
                _pass_over(known, repeats[y, x] if row == y else 0, path, cost, offers, offer_costs)
            else:
                for state in range(STATES):
                    _branch(wanted[y, x], above[x], taps, state, path, cost, prices, offers, offer_costs)
            _merge(offers, offer_costs, path, paths[~x & 1], cost, history[x])
        for axis in range(axes):
            states[axis] = 0
            for state in range(STATES):
                if cost[state, axis] < cost[states[axis], axis]:
                    states[axis] = state
        for x in range(width - 1, -1, -1):
            for axis in range(axes):
                kept = history[x, np.uint64(states[axis]), axis]
                states[axis] = _SOURCES[np.uint64(states[axis]), np.uint64(kept & 1)] >> 1
                indices[y, x, axis] = index = kept >> 1
                size = _multiple(abs(index), states[axis] & 1) * HALF_STEP
                levels[y + 2, x + 2, axis] = -size if index < 0 else size
        _add_predictions(levels, y, above, taps, skip[y], repeats[y], column)
    return indices


@inlined
def _from_above(up: Array, further: Array, column: Array, taps: Array, out: Array) -> None:
    n, nw, ne, nn, mean = taps[2], taps[3], taps[4], taps[5], taps[6]
    for x in range(len(out)):
        a, b, c, d, e, target = up[x + 2], up[x + 1], up[x + 3], further[x + 2], column[x], out[x]
        for axis in range(len(target)):
            near = n[axis] * a[axis] + nw[axis] * b[axis] + ne[axis] * c[axis] + nn[axis] * d[axis]
            target[axis] = 512 + (near << FRACTION) + mean[axis] * e[axis]


@inlined
def _add_predictions(
    levels: Array, y: Int, above: Array, taps: Array, skip: Array, repeats: Array, column: Array
) -> None:
    """Turn row y's differences into the levels that the decoder will have."""
    width, west, west2 = len(skip), taps[0], taps[1]
    for x in range(width):
        own, last, before, start, mean = (
            levels[y + 2, x + 2],
            levels[y + 2, x + 1],
            levels[y + 2, x],
            above[x],
            column[x],
        )
        if skip[x]:
            row, place = divmod(y * width + x - repeats[x], width)
            for axis in range(len(own)):
                own[axis] = levels[row + 2, place + 2, axis]
        else:
            for axis in range(len(own)):
                own[axis] += _centre(start[axis], west[axis], last[axis], west2[axis], before[axis])
        for axis in range(len(own)):
            mean[axis] += int32((own[axis] << FRACTION) - mean[axis] + 4) >> 3
