"""Closed-loop predictive quantisation of planes of integers, which both stages use in both directions.

A sample is predicted from a base, from the innovations of earlier planes at its pixel, and from the errors of
that prediction at its neighbours. Its *index* is the difference in whole steps.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy import int32, int64, uint64

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.gaps import Gaps
from stac_hsi_ae.codec.pairs import PIXELS, add_weighted_pairs
from stac_hsi_ae.kernel import inlined, kernel

Array = np.ndarray
Int = Any  # a machine integer, whose width Numba infers

FRACTION = 4  # bases, predictions and errors carry this many bits below a level
LEVEL_LIMIT = 1 << 24
BASE_LIMIT = LEVEL_LIMIT << FRACTION

# A plane's parameters. SHIFT brings its innovations to a common size, and GAIN brings the weighted sum of earlier
# innovations back to its own. The taps, in 64ths: W, WW, N, NW, NE, NN, and the running mean down the column.
STEP, SHIFT, GAIN, TAPS = range(4)
N_TAPS = 7
_STRIP_PIXELS = 512  # the innovations of this many pixels stay in cache while all planes are predicted
_DIVIDEND_BITS = 30


@dataclass(frozen=True)
class Predictor:
    parameters: Array  # (plane, TAPS + N_TAPS) int32
    weights: Array  # (plane, plane) int32, strictly lower triangular
    gaps: Gaps

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array]:
        """Each plane's weights two at a time, as int16 halves of a word, without the pairs that are zero."""
        planes = len(self.weights)
        words = np.pad(self.weights, ((0, 0), (0, planes % 2))).astype(np.int16).view(np.int32)
        rows, pairs = np.nonzero(words)
        return np.searchsorted(rows, np.arange(planes + 1)), pairs.astype(np.uint32), words[rows, pairs]

    def quantise(self, levels: Array, base: Array, skip: Array, repeats: Array) -> Array:
        """The indices of ``levels``; ``base`` becomes what ``restore`` will give."""
        indices = np.empty(base.shape, np.int32)
        scan(levels, indices, base, skip, repeats, self.parameters, *self._pairs, *self.gaps.tables, True)
        return indices

    def restore(self, indices: Array, base: Array, skip: Array, repeats: Array) -> None:
        """Replace ``base`` by the levels."""
        scan(indices, indices, base, skip, repeats, self.parameters, *self._pairs, *self.gaps.tables, False)

    def to_bytes(self) -> bytes:
        columns = self.parameters.T.copy()
        columns[:TAPS] = np.diff(columns[:TAPS], prepend=0)
        lower = self.weights.T[np.triu_indices(len(self.weights), 1)]
        return packing.join([packing.pack_integers(columns, lower), self.gaps.to_bytes()])

    @classmethod
    def from_bytes(cls, data: bytes, planes: int) -> "Predictor":
        numbers, gaps = packing.split(data, 2)
        columns, lower = packing.unpack_integers(
            numbers, (TAPS + N_TAPS, planes), (planes * (planes - 1) // 2,)
        )
        columns[:TAPS] = np.cumsum(columns[:TAPS], axis=1)
        packing.within(columns[STEP], 1, 2 * LEVEL_LIMIT + 1, "a quantiser step")
        packing.within(columns[SHIFT], 0, 40, "an innovation shift")
        packing.within(columns[GAIN], 0, 119, "a prediction gain")
        packing.within(columns[TAPS:], -127, 127, "a spatial tap")
        weights = np.zeros((planes, planes), np.int32)
        weights.T[np.triu_indices(planes, 1)] = packing.within(lower, -32767, 32767, "a spectral weight")
        return cls(np.ascontiguousarray(columns.T, np.int32), weights, Gaps.from_bytes(gaps, planes))


def gain_of(code: int) -> float:
    """The factor that a GAIN code stands for."""
    return ((4 + (code & 3)) << (code >> 2)) / 65536


@inlined
def _add_spectral(
    innovations: Array, sources: Array, weights: Array, gain: Int, base: Array, total: Array
) -> None:
    for block in range(-(-len(base) // PIXELS)):
        add_weighted_pairs(innovations[block], sources, weights, total[block * PIXELS :])
    factor = int64(4 + (gain & 3)) << (gain >> 2)
    for i in range(len(base)):
        total[i] = min(max(base[i] + ((total[i] * factor + 32768) >> 16), -BASE_LIMIT), BASE_LIMIT)


@inlined
def _keep_innovations(errors: Array, shift: Int, plane: Int, innovations: Array) -> None:
    half = int32(16 * (plane & 1))
    other = int32(~(0xFFFF << half))
    for block in range(len(innovations)):
        words, own = innovations[block, plane >> 1], errors[block * PIXELS :]
        for i in range(len(words)):
            scaled: Int = min(max((int64(own[i]) << 8) >> shift, -32767), 32767)
            words[i] = words[i] & other | (scaled & 0xFFFF) << half


@inlined
def _from_above(up: Array, further: Array, column: Array, taps: Array, predicted: Array, out: Array) -> None:
    """All of the prediction but the taps to the west, in 1024ths of a level and ready to be rounded down."""
    n, nw, ne, nn, mean = taps[2], taps[3], taps[4], taps[5], taps[6]
    for x in range(len(out)):
        spatial = int32(
            n * up[x + 1] + nw * up[x] + ne * up[x + 2] + nn * further[x + 1] + mean * column[x + 1]
        )
        out[x] = (int64(predicted[x]) << 6) + spatial + 512


@inlined
def _divider(step: Int) -> tuple[Int, Int, Int, Int]:
    """For ``_nearest``: a multiplication and a shift that divide exactly, on dividends made positive."""
    shift = _DIVIDEND_BITS + (np.float64(step).view(int64) >> 52) - 1022
    lift = (1 << _DIVIDEND_BITS - 1) // step
    return lift * step + step // 2, (1 << shift) // step + 1, shift, lift


@inlined
def _nearest(difference: Int, divider: tuple[Int, Int, Int, Int]) -> Int:
    offset, factor, shift, lift = divider
    return (((difference + offset) * factor) >> shift) - lift


@inlined
def _lookup(table: Array, first: Int, position: Int) -> Int:
    """A table that goes on with slope one beyond both of its ends."""
    inside = min(max(position - first, 0), len(table) - 1)
    return table[uint64(inside)] + position - first - inside


@inlined
def _row_in_vectors(wanted: Array, index: Array, above: Array, step: Int, choosing: bool, row: Array) -> None:
    if choosing:
        divider = _divider(step)
        for x in range(len(row)):
            index[x] = _nearest(wanted[x] - (above[x] >> 10), divider)
    for x in range(len(row)):
        row[x] = (above[x] >> 10) + index[x] * step


@inlined
def _row_in_turn(
    wanted: Array,
    index: Array,
    above: Array,
    predicted: Array,
    taps: Array,
    step: Int,
    choosing: bool,
    row: Array,
) -> None:
    """With taps to the west. All that is known in advance moves out of the chain from sample to sample."""
    west, west2, width = int64(taps[0]), int64(taps[1]), len(row)
    for x in range(width):
        row[x] = 0 if choosing else index[x] * step
    for x in range(width - 1):
        above[x + 1] += west * ((row[x] << FRACTION) - predicted[x])
    for x in range(width - 2):
        above[x + 2] += west2 * ((row[x] << FRACTION) - predicted[x])
    west, west2 = west << FRACTION, west2 << FRACTION
    last: Int = 0
    pending: Int = 0
    if choosing:
        divider = _divider(step)
        for x in range(width):
            centre = (above[x] + pending + west * last) >> 10
            index[x] = chosen = _nearest(wanted[x] - centre, divider)
            pending, last = west2 * last, centre + chosen * step
            row[x] = last
    else:
        for x in range(width):
            pending, last = west2 * last, (above[x] + pending + west * last) >> 10
            row[x] += last


@kernel
def scan(
    levels: Array,
    indices: Array,
    base: Array,
    skip: Array,
    repeats: Array,
    parameters: Array,
    starts: Array,
    sources: Array,
    weights: Array,
    gap_places: Array,
    gap_ranks: Array,
    gap_levels: Array,
    choosing: bool,
) -> None:
    """Turn ``base`` into levels, reading ``indices`` or, if ``choosing``, writing them."""
    planes, height, width = base.shape
    rows = max(1, _STRIP_PIXELS // width)
    blocks = -(-rows * width // PIXELS)
    # Started on a cache line, or every vector would straddle two.
    spare = np.zeros(blocks * ((planes + 1) // 2) * PIXELS + 16, np.int32)
    start = -int64(spare.ctypes.data) % 64 // 4
    innovations = spare[start : start + len(spare) - 16].reshape(blocks, -1, PIXELS)
    errors = np.zeros((planes, 4, width + 2), np.int32)  # three rows in turn, and the column means
    predictions, above = np.zeros(blocks * PIXELS, np.int32), np.empty(width, np.int64)
    flat = base.reshape(planes, -1)
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        for plane in range(planes):
            own, out, places = parameters[plane], flat[plane], gap_places[plane]
            step, taps, terms = own[STEP], own[TAPS:], slice(starts[plane], starts[plane + 1])
            ranks, present = gap_ranks[places[1] : places[2]], gap_levels[places[3] : places[4]]
            strip = out[top * width : bottom * width]
            _add_spectral(innovations, sources[terms], weights[terms], own[GAIN], strip, predictions)
            for y in range(top, bottom):
                now, column, predicted = (
                    errors[plane, y % 3],
                    errors[plane, 3],
                    predictions[(y - top) * width :],
                )
                _from_above(
                    errors[plane, (y + 2) % 3], errors[plane, (y + 1) % 3], column, taps, predicted, above
                )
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
                    # The whole rule. The two branches below are faster forms of it for ordinary rows.
                    error, earlier, divider = 0, 0, _divider(step)
                    for x in range(width):
                        centre = (above[x] + taps[1] * earlier + taps[0] * error) >> 10
                        if skipped[x]:
                            source = uint64(y * width + x - repeats[y, x])
                            level = out[source] if repeats[y, x] else (predicted[x] + 8) >> FRACTION
                            index[x] = 0
                        elif len(ranks):
                            rank = _lookup(ranks, places[0], centre)
                            if choosing:
                                index[x] = _lookup(ranks, places[0], wanted[x]) - rank
                            level = _lookup(present, 0, rank + index[x])
                        else:
                            if choosing:
                                index[x] = _nearest(wanted[x] - centre, divider)
                            level = centre + index[x] * step
                        row[x] = level
                        earlier, error = error, (level << FRACTION) - predicted[x]
                elif taps[0] or taps[1]:
                    _row_in_turn(wanted, index, above, predicted, taps, step, choosing, row)
                else:
                    _row_in_vectors(wanted, index, above, step, choosing, row)
                for x in range(width):
                    now[x + 1] = predicted[x] = (row[x] << FRACTION) - predicted[x]
                for x in range(width):
                    column[x + 1] += int32(now[x + 1] - column[x + 1] + 4) >> 3
            _keep_innovations(predictions, own[SHIFT], plane, innovations)
