"""The kernel that predicts and quantises planes of integers, for both stages and in both directions.

See "Prediction" in docs/format.md. A sample is *predicted* from its base and from earlier planes at its pixel. The
*errors* of that prediction at its neighbours, weighted by the *taps*, then move it to its *centre*. Its index is its
distance from the centre in whole steps. Its error, scaled to 16 bits, is the *innovation* that later planes use.

The loop is closed: the encoder predicts from the levels that the decoder will have, not from the true ones.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import int32, int64

from stac_hsi_ae.codec.stages.gaps import FIRST_LEVEL, LEVELS_END, LEVELS_START, RANKS_END, RANKS_START
from stac_hsi_ae.codec.stages.pairs import BLOCK_PIXELS, sum_weighted_pairs
from stac_hsi_ae.codec.stages.parameters import (
    BASE_LIMIT,
    COLUMN_MEAN_BITS,
    GAIN,
    GAIN_BITS,
    INNOVATION_BITS,
    INT16_MAX,
    SHIFT,
    STEP,
    SUBLEVEL_BITS,
    TAPS,
)
from stac_hsi_ae.codec.stages.rows import (
    centres_from_above,
    choose_steps,
    row_by_full_rule,
    row_with_west_taps,
    row_without_west_taps,
)
from stac_hsi_ae.kernel import Int, inlined, kernel
from stac_hsi_ae.kernel.narrow import shift_left, shift_right
from stac_hsi_ae.kernel.prefetch import CACHE_LINE_BYTES, prefetch

# The innovations of this many pixels stay in cache while all planes are predicted.
_STRIP_PIXELS = 512


class ScanTables(NamedTuple):
    """A predictor as ``scan`` reads it.

    Attributes
    ----------
    parameters : ndarray of int32 of shape (n_planes, N_PARAMETERS)
    term_starts, term_pairs, term_weights : ndarray
        The weights of earlier planes, as in ``SpectralTerms``.
    gap_places, gap_ranks, gap_levels : ndarray
        As in ``GapTables``.
    step_thresholds, step_rises : ndarray of int32 of shape (n_planes, n_edges)
        As ``StepTable.for_scan`` gives them.
    """

    parameters: np.ndarray
    term_starts: np.ndarray
    term_pairs: np.ndarray
    term_weights: np.ndarray
    gap_places: np.ndarray
    gap_ranks: np.ndarray
    gap_levels: np.ndarray
    step_thresholds: np.ndarray
    step_rises: np.ndarray


class _Memory(NamedTuple):
    """What the kernel remembers. It takes a tile in strips of whole rows, and each strip through all planes."""

    innovations: np.ndarray  # of the strip, as (block of pixels, pair of planes, pixel)
    # Each plane's errors in its last three rows, in turn, and then its columns' means. Column x is at x + 1.
    errors: np.ndarray
    predictions: np.ndarray  # of one plane for the strip; each row is replaced by its errors once it is done
    above: np.ndarray  # what ``centres_from_above`` gives for one row
    steps: np.ndarray  # of one row
    guesses: np.ndarray  # the estimates of that row's levels, by which its steps are chosen


def scan(
    levels: np.ndarray,
    indices: np.ndarray,
    base: np.ndarray,
    skip: np.ndarray,
    repeats: np.ndarray,
    tables: ScanTables,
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
    tables : ScanTables
        The predictor, which may have further planes.
    encoding : bool
        Whether to choose the indices.
    """
    n_planes, _, width = base.shape
    strip_rows = max(1, _STRIP_PIXELS // width)
    n_blocks = math.ceil(strip_rows * width / BLOCK_PIXELS)
    memory = _Memory(
        innovations=_aligned_zeros((n_blocks, math.ceil(n_planes / 2), BLOCK_PIXELS)),
        errors=np.zeros((n_planes, 4, width + 2), np.int32),
        predictions=_aligned_zeros((n_blocks * BLOCK_PIXELS,)),
        above=np.empty(width, np.int64),
        steps=np.empty(width, np.int32),
        guesses=np.empty(width, np.int32),
    )
    _scan(levels, indices, base, skip, repeats, tables, memory, strip_rows, encoding)


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Make an int32 array that starts on a cache line, since otherwise every vector would straddle two."""
    size = math.prod(shape)
    words = np.zeros(size + CACHE_LINE_BYTES, np.int32)
    start = -words.ctypes.data % CACHE_LINE_BYTES // words.itemsize
    return words[start : start + size].reshape(shape)


@kernel(allocates=False)
def _scan(
    levels: np.ndarray,
    indices: np.ndarray,
    base: np.ndarray,
    skip: np.ndarray,
    repeats: np.ndarray,
    tables: ScanTables,
    memory: _Memory,
    strip_rows: Int,
    encoding: bool,
) -> None:
    n_planes, height, width = base.shape
    innovations, errors, predictions, above, steps, guesses = memory
    flat = base.reshape(n_planes, -1)
    for top in range(0, height, strip_rows):
        bottom = min(top + strip_rows, height)
        for plane in range(n_planes):
            own, out, places = tables.parameters[plane], flat[plane], tables.gap_places[plane]
            taps, rises = own[TAPS:], tables.step_rises[plane]
            ranks = tables.gap_ranks[places[RANKS_START] : places[RANKS_END]]
            gaps = places[FIRST_LEVEL], ranks, tables.gap_levels[places[LEVELS_START] : places[LEVELS_END]]
            terms = slice(tables.term_starts[plane], tables.term_starts[plane + 1])
            pairs, weights = tables.term_pairs[terms], tables.term_weights[terms]
            _predict_from_planes(
                innovations, pairs, weights, own[GAIN], out[top * width : bottom * width], predictions
            )
            for y in range(top, bottom):
                # Planes lie too far apart for the processor to foresee the next.
                following = min(plane + 1, n_planes - 1)
                prefetch(base[following, y])
                prefetch(indices[following, y])
                prefetch(skip[following, y])
                if encoding:
                    prefetch(levels[following, y])

                predicted = predictions[(y - top) * width :]
                now, column = errors[plane, y % 3], errors[plane, 3]
                up, two_up = errors[plane, (y + 2) % 3], errors[plane, (y + 1) % 3]
                centres_from_above(up, two_up, column, taps, predicted, above)
                if y == top or len(rises):
                    choose_steps(above, own[STEP], tables.step_thresholds[plane], rises, guesses, steps)
                wanted, index, skipped, row = (
                    levels[plane, y],
                    indices[plane, y],
                    skip[plane, y],
                    base[plane, y],
                )
                any_skipped = False
                for x in range(width):
                    any_skipped |= skipped[x]
                if any_skipped or len(ranks):
                    shared = wanted, index, above, predicted, taps, steps, encoding
                    row_by_full_rule(*shared, skipped, repeats[y], gaps, out, y * width)
                elif taps[0] or taps[1]:
                    row_with_west_taps(wanted, index, above, predicted, taps, steps, encoding, row)
                else:
                    row_without_west_taps(wanted, index, above, steps, encoding, row)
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
    factor = (int64(4 + (gain & 3)) << (gain >> 2)) / (1 << GAIN_BITS)
    # Most processors have no vector product of int64. A float64 holds exactly each sum that is not clipped.
    for i in range(len(base)):
        out[i] = int32(min(max(np.floor(out[i] * factor + 0.5 + base[i]), -BASE_LIMIT), BASE_LIMIT))


@inlined
def _keep_innovations(errors: np.ndarray, shift: Int, plane: Int, innovations: np.ndarray) -> None:
    """Scale a strip's errors (pixel) to int16, and store them in this plane's half of its pair's words."""
    own_half = int32(16 * (plane & 1))
    other_half_mask = int32(~(0xFFFF << own_half))
    # The shifts up and down cancel in part. A shift down by 31 bits leaves only the sign, as any longer one does.
    down, up = min(max(shift - INNOVATION_BITS, 0), 31), max(INNOVATION_BITS - shift, 0)
    for block in range(len(innovations)):
        words, of_block = innovations[block, plane >> 1], errors[block * BLOCK_PIXELS :]
        for i in range(len(words)):
            scaled = _clip_to_int16(shift_left(_clip_to_int16(shift_right(of_block[i], down)), up))
            words[i] = (words[i] & other_half_mask) | shift_left(scaled & 0xFFFF, own_half)


@inlined
def _clip_to_int16(value: Int) -> Int:
    return min(max(int32(value), int32(-INT16_MAX)), int32(INT16_MAX))
