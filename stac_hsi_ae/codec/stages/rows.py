"""Predicting and quantising one row of a plane, for ``scan``, whose words these are.

``row_by_full_rule`` is the rule of docs/format.md. The other two are faster forms of it for ordinary rows. Throughout,
``wanted`` holds the true levels, which are read only when encoding, and ``row`` receives the decoded ones.
"""

import numpy as np
from numpy import int32, int64, uint64

from stac_hsi_ae.codec.stages.parameters import (
    CENTRE_BITS,
    HALF_LEVEL,
    SUBLEVEL_BITS,
    TAP_BITS,
)
from stac_hsi_ae.kernel import Int, inlined


@inlined
def centres_from_above(
    up: np.ndarray,
    two_up: np.ndarray,
    column: np.ndarray,
    taps: np.ndarray,
    predicted: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out`` with a row's centres but for the taps to the west, in 1024ths and ready to be rounded down."""
    n, nw, ne, nn, mean = taps[2], taps[3], taps[4], taps[5], taps[6]
    for x in range(len(out)):
        out[x] = (int64(predicted[x]) << TAP_BITS) + HALF_LEVEL
    if not (n | nw | ne | nn | mean):
        return
    for x in range(len(out)):
        spatial = n * up[x + 1] + nw * up[x] + ne * up[x + 2] + nn * two_up[x + 1] + mean * column[x + 1]
        out[x] += int32(spatial)


@inlined
def choose_steps(
    above: np.ndarray,
    lowest: Int,
    thresholds: np.ndarray,
    rises: np.ndarray,
    guesses: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out`` with a row's steps. They do not wait for the taps to the west, so they use vector registers."""
    for x in range(len(out)):
        guesses[x] = above[x] >> CENTRE_BITS
        out[x] = lowest
    for edge in range(len(rises)):
        threshold, rise = thresholds[edge], rises[edge]
        if not rise:
            break
        for x in range(len(out)):
            out[x] += rise if guesses[x] >= threshold else int32(0)


@inlined
def row_by_full_rule(
    wanted: np.ndarray,
    index: np.ndarray,
    above: np.ndarray,
    predicted: np.ndarray,
    taps: np.ndarray,
    steps: np.ndarray,
    encoding: bool,
    skipped: np.ndarray,
    repeats: np.ndarray,
    gaps: tuple[Int, np.ndarray, np.ndarray],
    plane: np.ndarray,
    start: Int,
) -> None:
    """Fill the row that begins at pixel ``start`` of a flat plane of levels.

    ``gaps`` has the plane's first listed level, and its parts of ``GapTables.ranks`` and ``GapTables.levels``.
    """
    first_level, ranks, present = gaps
    west_error = two_west_error = 0
    for x in range(len(index)):
        centre = (above[x] + taps[1] * two_west_error + taps[0] * west_error) >> CENTRE_BITS
        if skipped[x]:
            if repeats[x]:
                level = plane[uint64(start + x - repeats[x])]
            else:
                level = (predicted[x] + (1 << (SUBLEVEL_BITS - 1))) >> SUBLEVEL_BITS
            index[x] = 0
        elif len(ranks):
            rank = _look_up(ranks, first_level, centre)
            if encoding:
                index[x] = _look_up(ranks, first_level, wanted[x]) - rank
            level = _look_up(present, 0, rank + index[x])
        else:
            if encoding:
                index[x] = _nearest_index(wanted[x] - centre, steps[x])
            level = centre + index[x] * steps[x]
        plane[uint64(start + x)] = level
        two_west_error = west_error
        west_error = (level << SUBLEVEL_BITS) - predicted[x]


@inlined
def row_without_west_taps(
    wanted: np.ndarray,
    index: np.ndarray,
    above: np.ndarray,
    steps: np.ndarray,
    encoding: bool,
    row: np.ndarray,
) -> None:
    """Fill a row whose samples do not depend on each other, so that it runs in vector registers."""
    if encoding:
        for x in range(len(row)):
            index[x] = _nearest_index(wanted[x] - (above[x] >> CENTRE_BITS), steps[x])
    for x in range(len(row)):
        row[x] = (above[x] >> CENTRE_BITS) + index[x] * steps[x]


@inlined
def row_with_west_taps(
    wanted: np.ndarray,
    index: np.ndarray,
    above: np.ndarray,
    predicted: np.ndarray,
    taps: np.ndarray,
    steps: np.ndarray,
    encoding: bool,
    row: np.ndarray,
) -> None:
    """Fill a row in which each sample depends on the two before it.

    That chain sets the speed, so the part of each level that is known in advance is first dealt with in vector
    registers. The encoder knows the true level, and the decoder knows the index times the step.
    """
    west, two_west, width = int64(taps[0]), int64(taps[1]), len(row)
    for x in range(width):
        row[x] = wanted[x] if encoding else index[x] * steps[x]
    for x in range(width - 1):
        above[x + 1] += west * ((row[x] << SUBLEVEL_BITS) - predicted[x])
    for x in range(width - 2):
        above[x + 2] += two_west * ((row[x] << SUBLEVEL_BITS) - predicted[x])

    west, two_west = west << SUBLEVEL_BITS, two_west << SUBLEVEL_BITS
    if encoding:
        _add_quantiser_errors(above, west, two_west, steps, index, row)
        return
    centre: Int = 0
    from_two_west: Int = 0
    for x in range(width):
        last, centre = centre, (above[x] + from_two_west + west * centre) >> CENTRE_BITS
        from_two_west = two_west * last
        row[x] += centre


@inlined
def _add_quantiser_errors(
    above: np.ndarray, west: Int, two_west: Int, steps: np.ndarray, index: np.ndarray, row: np.ndarray
) -> None:
    """Choose a row's indices, and turn its true levels into the decoded ones.

    Each index is first chosen as if the two samples before it had no error. Their errors seldom move it by more
    than one, so the chain needs no division.
    """
    for x in range(len(row)):
        index[x] = _nearest_index(row[x] - (above[x] >> CENTRE_BITS), steps[x])
        above[x] += (index[x] * steps[x] - row[x]) << CENTRE_BITS
    error: Int = 0
    from_two_west: Int = 0
    for x in range(len(row)):
        step = int64(steps[x])
        last, error = error, (above[x] + from_two_west + west * error) >> CENTRE_BITS
        from_two_west = two_west * last
        # These are -1 where the error is above or below half a step, and otherwise 0. A branch would be mispredicted.
        too_high, too_low = ((step >> 1) - error) >> 63, ((step >> 1) + error) >> 63
        error = (error - (step & too_high)) + (step & too_low)
        chosen = index[x] + too_high - too_low
        if uint64(error + (step >> 1)) > uint64(step):
            further = -((error + (step >> 1)) // step)
            chosen, error = chosen + further, error + further * step
        index[x] = chosen
        row[x] += error


@inlined
def _nearest_index(difference: Int, step: Int) -> Int:
    """Divide a difference in levels by a step, rounding to nearest.

    Only the encoder divides. Steps are odd, so no quotient is near enough to a half for floats to misjudge it.
    """
    return int32(np.rint(int32(difference) * (1.0 / step)))


@inlined
def _look_up(table: np.ndarray, first: Int, position: Int) -> Int:
    """Read a table that starts at position ``first``, and that goes on with slope one beyond both of its ends."""
    inside = min(max(position - first, 0), len(table) - 1)
    return table[uint64(inside)] + position - first - inside
