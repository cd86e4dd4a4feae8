"""The kernel that predicts and quantises planes of integers, for both stages and in both directions.

See "Prediction" in docs/format.md. A sample is *predicted* from its base and from earlier planes at its pixel. The
*errors* of that prediction at its neighbours, weighted by the *taps*, then move it to its *centre*. Its index is its
distance from the centre in whole steps. Its error, scaled to 16 bits, is the *innovation* that later planes use.

The loop is closed: the encoder predicts from the levels that the decoder will have, not from the true ones.
"""

import numpy as np
from numpy import int32, int64, uint64

from stac_hsi_ae.codec.lattice import LEVEL_LIMIT
from stac_hsi_ae.codec.stages.gaps import FIRST_LEVEL, LEVELS_END, LEVELS_START, RANKS_END, RANKS_START
from stac_hsi_ae.codec.stages.pairs import BLOCK_PIXELS, sum_weighted_pairs
from stac_hsi_ae.kernel import Int, inlined, kernel

# Bases, predictions and errors count sixteenths of a level.
SUBLEVEL_BITS = 4
BASE_LIMIT = LEVEL_LIMIT << SUBLEVEL_BITS
# Taps count 64ths, so a sum of errors times taps counts 1024ths of a level.
TAP_BITS = 6
CENTRE_BITS = SUBLEVEL_BITS + TAP_BITS
HALF_LEVEL = 1 << (CENTRE_BITS - 1)  # in those 1024ths; it is added so that the shift rounds to nearest
# The factor that a gain stands for counts 2 ** -16.
GAIN_BITS = 16
# An error is shifted up by this, and then down by its plane's shift, so that small errors can grow too.
INNOVATION_BITS = 8
# Innovations and their weights are multiplied as int16.
INT16_MAX = 32767
# The running mean of a column's errors moves an eighth of the way to each new row.
COLUMN_MEAN_BITS = 3

# The columns of a plane's parameters.
STEP = 0  # the quantiser's step in levels, before any rise
SHIFT = 1  # brings the plane's innovations to a size that all planes share
GAIN = (
    2  # brings the weighted sum of earlier innovations to the plane's own size; see ``_predict_from_planes``
)
TAPS = 3  # from here on: west, two west, north, north-west, north-east, two north, and the column's mean
N_TAPS = 7
N_WEST_TAPS = 2
N_PARAMETERS = TAPS + N_TAPS

# The innovations of this many pixels stay in cache while all planes are predicted.
_STRIP_PIXELS = 512
_CACHE_LINE_BYTES = 64
_CACHE_LINE_WORDS = 16
# ``_divider`` is exact on dividends of this many bits, which leaves room for any difference of two levels.
_DIVIDEND_BITS = 30


@kernel
def scan(
    levels: np.ndarray,
    indices: np.ndarray,
    base: np.ndarray,
    skip: np.ndarray,
    repeats: np.ndarray,
    parameters: np.ndarray,
    term_starts: np.ndarray,
    term_pairs: np.ndarray,
    term_weights: np.ndarray,
    gap_places: np.ndarray,
    gap_ranks: np.ndarray,
    gap_levels: np.ndarray,
    step_thresholds: np.ndarray,
    step_rises: np.ndarray,
    encoding: bool,
) -> None:
    """Replace a tile's base by its decoded levels.

    Parameters
    ----------
    levels : ndarray of int32 of shape (n_planes, n_rows, n_columns)
        The true levels, which are read only when encoding.
    indices : ndarray of int32 in the same shape
        Written when encoding, and read when decoding.
    base : ndarray of int32 in the same shape
        The base in sixteenths of a level, which becomes the levels.
    skip : ndarray of bool in the same shape
    repeats : ndarray of int32 of shape (n_rows, n_columns)
    parameters : ndarray of int32 of shape (n_planes, N_PARAMETERS)
    term_starts, term_pairs, term_weights : ndarray
        The weights of earlier planes, as in ``SpectralTerms``.
    gap_places, gap_ranks, gap_levels : ndarray
        As in ``GapTables``.
    step_thresholds, step_rises : ndarray of int32 of shape (n_planes, n_edges)
        As ``StepTable.for_scan`` gives them.
    encoding : bool
        Whether to choose the indices.
    """
    n_planes, height, width = base.shape
    strip_rows = max(1, _STRIP_PIXELS // width)
    n_blocks = (strip_rows * width + BLOCK_PIXELS - 1) // BLOCK_PIXELS
    # The innovations are (block, pair of planes, pixel). They start on a cache line, or every vector would
    # straddle two.
    size = n_blocks * ((n_planes + 1) // 2) * BLOCK_PIXELS
    memory = np.zeros(size + _CACHE_LINE_WORDS, np.int32)
    start = -int64(memory.ctypes.data) % _CACHE_LINE_BYTES // memory.itemsize
    innovations = memory[start : start + size].reshape(n_blocks, -1, BLOCK_PIXELS)
    # Each plane keeps the errors of its last three rows, in turn, and then its columns' means. Column x is at x + 1.
    errors = np.zeros((n_planes, 4, width + 2), np.int32)
    # One plane's predictions for the strip. Each row is replaced by its errors once it is done.
    predictions = np.zeros(n_blocks * BLOCK_PIXELS, np.int32)
    above = np.empty(width, np.int64)
    # The steps of one row, and the estimates of its levels by which they are chosen.
    steps, guesses = np.empty(width, np.int32), np.empty(width, np.int32)
    flat = base.reshape(n_planes, -1)

    for top in range(0, height, strip_rows):
        bottom = min(top + strip_rows, height)
        for plane in range(n_planes):
            own, out, places = parameters[plane], flat[plane], gap_places[plane]
            step, taps = own[STEP], own[TAPS:]
            thresholds, rises = step_thresholds[plane], step_rises[plane]
            steps_vary = len(rises) > 0 and rises[0] > 0
            for x in range(width):
                steps[x] = step
            ranks = gap_ranks[places[RANKS_START] : places[RANKS_END]]
            present = gap_levels[places[LEVELS_START] : places[LEVELS_END]]
            terms = slice(term_starts[plane], term_starts[plane + 1])
            strip = out[top * width : bottom * width]
            _predict_from_planes(
                innovations, term_pairs[terms], term_weights[terms], own[GAIN], strip, predictions
            )
            for y in range(top, bottom):
                predicted = predictions[(y - top) * width :]
                now, column = errors[plane, y % 3], errors[plane, 3]
                up, two_up = errors[plane, (y + 2) % 3], errors[plane, (y + 1) % 3]
                _centres_from_above(up, two_up, column, taps, predicted, above)
                if steps_vary:
                    _choose_steps(above, step, thresholds, rises, guesses, steps)
                wanted, index = levels[plane, y], indices[plane, y]
                skipped, row = skip[plane, y], base[plane, y]
                any_skipped = False
                for x in range(width):
                    any_skipped |= skipped[x]
                if any_skipped or len(ranks):
                    # This is the rule in full. The two branches below are faster forms of it for ordinary rows.
                    west_error = two_west_error = 0
                    divider = _divider(step)
                    for x in range(width):
                        centre = (above[x] + taps[1] * two_west_error + taps[0] * west_error) >> CENTRE_BITS
                        if skipped[x]:
                            if repeats[y, x]:
                                level = out[uint64(y * width + x - repeats[y, x])]
                            else:
                                level = (predicted[x] + (1 << (SUBLEVEL_BITS - 1))) >> SUBLEVEL_BITS
                            index[x] = 0
                        elif len(ranks):
                            rank = _look_up(ranks, places[FIRST_LEVEL], centre)
                            if encoding:
                                index[x] = _look_up(ranks, places[FIRST_LEVEL], wanted[x]) - rank
                            level = _look_up(present, 0, rank + index[x])
                        else:
                            if encoding and steps_vary:
                                index[x] = _nearest_multiple(wanted[x] - centre, steps[x])
                            elif encoding:
                                index[x] = _nearest_index(wanted[x] - centre, divider)
                            level = centre + index[x] * steps[x]
                        row[x] = level
                        two_west_error = west_error
                        west_error = (level << SUBLEVEL_BITS) - predicted[x]
                elif taps[0] or taps[1]:
                    _row_with_west_taps(
                        wanted, index, above, predicted, taps, steps, steps_vary, encoding, row
                    )
                else:
                    _row_without_west_taps(wanted, index, above, steps, steps_vary, encoding, row)
                for x in range(width):
                    now[x + 1] = predicted[x] = (row[x] << SUBLEVEL_BITS) - predicted[x]
                for x in range(width):
                    column[x + 1] += column_mean_change(now[x + 1], column[x + 1])
            _keep_innovations(predictions, own[SHIFT], plane, innovations)


@inlined
def column_mean_change(error: Int, mean: Int) -> Int:
    """Compute what a new error adds to the running mean of its column."""
    return int32(error - mean + (1 << (COLUMN_MEAN_BITS - 1))) >> COLUMN_MEAN_BITS


@inlined
def _predict_from_planes(
    innovations: np.ndarray,
    pairs: np.ndarray,
    weights: np.ndarray,
    gain: Int,
    base: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out`` (pixel) with a strip's base plus the weighted innovations of earlier planes."""
    for block in range((len(base) + BLOCK_PIXELS - 1) // BLOCK_PIXELS):
        sum_weighted_pairs(innovations[block], pairs, weights, out[block * BLOCK_PIXELS :])
    # A gain is a tiny float: its two low bits are the fraction, and the others are the exponent.
    factor = int64(4 + (gain & 3)) << (gain >> 2)
    for i in range(len(base)):
        spectral = (out[i] * factor + (1 << (GAIN_BITS - 1))) >> GAIN_BITS
        out[i] = min(max(base[i] + spectral, -BASE_LIMIT), BASE_LIMIT)


@inlined
def _keep_innovations(errors: np.ndarray, shift: Int, plane: Int, innovations: np.ndarray) -> None:
    """Scale a strip's errors (pixel) to int16, and store them in this plane's half of its pair's words."""
    own_half = int32(16 * (plane & 1))
    other_half_mask = int32(~(0xFFFF << own_half))
    for block in range(len(innovations)):
        words, of_block = innovations[block, plane >> 1], errors[block * BLOCK_PIXELS :]
        for i in range(len(words)):
            scaled: Int = min(max((int64(of_block[i]) << INNOVATION_BITS) >> shift, -INT16_MAX), INT16_MAX)
            words[i] = (words[i] & other_half_mask) | (scaled & 0xFFFF) << own_half


@inlined
def _centres_from_above(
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
        spatial = n * up[x + 1] + nw * up[x] + ne * up[x + 2] + nn * two_up[x + 1] + mean * column[x + 1]
        out[x] = (int64(predicted[x]) << TAP_BITS) + int32(spatial) + HALF_LEVEL


@inlined
def _choose_steps(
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
def _nearest_multiple(difference: Int, step: Int) -> Int:
    """Divide a difference in levels by a step that changes from sample to sample, rounding to nearest.

    Only the encoder divides. Steps are odd, so no quotient is near enough to a half for floats to misjudge it.
    """
    return int32(np.rint(int32(difference) * (1.0 / step)))


@inlined
def _divider(step: Int) -> tuple[Int, Int, Int, Int]:
    """Prepare a multiplication and a shift that divide by ``step`` exactly, and faster than a division does.

    They work on positive numbers only, so ``lift`` steps are added first and taken off the quotient.
    """
    # The exponent field of a float64, less 1022, is the bit length of the integer that it holds.
    shift = _DIVIDEND_BITS + (np.float64(step).view(int64) >> 52) - 1022
    lift = (1 << (_DIVIDEND_BITS - 1)) // step
    offset = lift * step + step // 2
    factor = (1 << shift) // step + 1
    return offset, factor, shift, lift


@inlined
def _nearest_index(difference: Int, divider: tuple[Int, Int, Int, Int]) -> Int:
    """Divide a difference in levels by the step of a ``_divider``, rounding to nearest."""
    offset, factor, shift, lift = divider
    return (((difference + offset) * factor) >> shift) - lift


@inlined
def _look_up(table: np.ndarray, first: Int, position: Int) -> Int:
    """Read a table that starts at position ``first``, and that goes on with slope one beyond both of its ends."""
    inside = min(max(position - first, 0), len(table) - 1)
    return table[uint64(inside)] + position - first - inside


@inlined
def _row_without_west_taps(
    wanted: np.ndarray,
    index: np.ndarray,
    above: np.ndarray,
    steps: np.ndarray,
    steps_vary: bool,
    encoding: bool,
    row: np.ndarray,
) -> None:
    """Fill a row whose samples do not depend on each other, so that it runs in vector registers."""
    if encoding and steps_vary:
        for x in range(len(row)):
            index[x] = _nearest_multiple(wanted[x] - (above[x] >> CENTRE_BITS), steps[x])
    elif encoding:
        divider = _divider(steps[0])
        for x in range(len(row)):
            index[x] = _nearest_index(wanted[x] - (above[x] >> CENTRE_BITS), divider)
    for x in range(len(row)):
        row[x] = (above[x] >> CENTRE_BITS) + index[x] * steps[x]


@inlined
def _row_with_west_taps(
    wanted: np.ndarray,
    index: np.ndarray,
    above: np.ndarray,
    predicted: np.ndarray,
    taps: np.ndarray,
    steps: np.ndarray,
    steps_vary: bool,
    encoding: bool,
    row: np.ndarray,
) -> None:
    """Fill a row in which each sample depends on the two before it.

    That chain sets the speed, so the part of each error that is known in advance is first added to ``above`` in
    vector registers. The encoder knows the prediction, and the decoder also knows the index.
    """
    west, two_west, width = int64(taps[0]), int64(taps[1]), len(row)
    for x in range(width):
        row[x] = 0 if encoding else index[x] * steps[x]
    for x in range(width - 1):
        above[x + 1] += west * ((row[x] << SUBLEVEL_BITS) - predicted[x])
    for x in range(width - 2):
        above[x + 2] += two_west * ((row[x] << SUBLEVEL_BITS) - predicted[x])

    west, two_west = west << SUBLEVEL_BITS, two_west << SUBLEVEL_BITS
    last: Int = 0  # the part of the last level that was not known in advance
    from_two_west: Int = 0
    if encoding:
        divider = _divider(steps[0])
        for x in range(width):
            centre = (above[x] + from_two_west + west * last) >> CENTRE_BITS
            if steps_vary:
                chosen = _nearest_multiple(wanted[x] - centre, steps[x])
            else:
                chosen = _nearest_index(wanted[x] - centre, divider)
            index[x] = chosen
            from_two_west = two_west * last
            last = centre + chosen * steps[x]
            row[x] = last
    else:
        for x in range(width):
            centre = (above[x] + from_two_west + west * last) >> CENTRE_BITS
            from_two_west = two_west * last
            last = centre
            row[x] += centre
