"""Closed-loop predictive quantisation of planes of integers, which both stages use in both directions.

A sample is predicted from a base, from the innovations of earlier planes at its pixel, and from the errors of
that prediction at its neighbours. Its *index* is the difference in whole steps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import int32, int64, uint64

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.gaps import Gaps
from stac_hsi_ae.codec.kernel import inlined, kernel

Array = np.ndarray

FRACTION = 4  # bases, predictions and errors carry this many bits below a level
LEVEL_LIMIT = 1 << 24
BASE_LIMIT = LEVEL_LIMIT << FRACTION

# A plane's parameters. SHIFT brings its innovations to a common size, and GAIN brings the weighted sum of earlier
# innovations back to its own. The taps, in 64ths: W, WW, N, NW, NE, NN, and the running mean down the column.
STEP, SHIFT, GAIN, TAPS = range(4)
N_TAPS = 7
_STRIP_PIXELS = 1024  # the innovations of this many pixels stay in the second-level cache


@dataclass(frozen=True)
class Predictor:
    parameters: Array  # (plane, TAPS + N_TAPS) int32
    weights: Array  # (plane, plane) int32, strictly lower triangular
    gaps: Gaps

    @cached_property
    def _sparse(self) -> tuple[Array, Array, Array]:
        """The nonzero weights row by row, each row filled up to a multiple of four."""
        counts = (np.count_nonzero(self.weights, axis=1) + 3) & ~3
        order = np.argsort(self.weights == 0, axis=1, kind="stable")
        order = np.pad(order, ((0, 0), (0, 3)), mode="edge")
        taken = np.arange(order.shape[1]) < counts[:, None]
        values = np.take_along_axis(self.weights, order, axis=1)[taken]
        return np.append(0, np.cumsum(counts)), order[taken].astype(np.uint32), values.astype(np.int32)

    def quantise(self, levels: Array, base: Array, skip: Array, repeats: Array, rounding: float) -> Array:
        """The indices of ``levels``; ``base`` becomes what ``restore`` will give. Rounding 0.5 is to nearest."""
        indices = np.empty(base.shape, np.int32)
        scan(
            levels, indices, base, skip, repeats, self.parameters, *self._sparse, *self.gaps.tables, rounding
        )
        return indices

    def restore(self, indices: Array, base: Array, skip: Array, repeats: Array) -> None:
        """Replace ``base`` by the levels."""
        scan(indices, indices, base, skip, repeats, self.parameters, *self._sparse, *self.gaps.tables, -1.0)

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
    innovations: Array, sources: Array, weights: Array, gain: int, base: Array, total: Array
) -> None:
    count = len(base)
    for i in range(count):
        total[i] = 0
    for k in range(0, len(sources), 4):
        e0, e1 = innovations[sources[k]], innovations[sources[k + 1]]
        e2, e3 = innovations[sources[k + 2]], innovations[sources[k + 3]]
        w0, w1, w2, w3 = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for i in range(count):
            total[i] += w0 * e0[i] + w1 * e1[i] + w2 * e2[i] + w3 * e3[i]
    factor = int64(4 + (gain & 3)) << (gain >> 2)
    for i in range(count):
        total[i] = min(max(base[i] + ((total[i] * factor + 32768) >> 16), -BASE_LIMIT), BASE_LIMIT)


@inlined
def _from_above(up: Array, further: Array, column: Array, taps: Array, out: Array) -> None:
    n, nw, ne, nn, mean = taps[2], taps[3], taps[4], taps[5], taps[6]
    for x in range(len(out)):
        out[x] = 32 + n * up[x + 1] + nw * up[x] + ne * up[x + 2] + nn * further[x + 1] + mean * column[x + 1]


@inlined
def _centre(prediction: int, spatial: int) -> int:
    return int32(prediction + (int32(spatial) >> 6) + (1 << FRACTION - 1)) >> FRACTION


@inlined
def _index(difference: int, offset: float, inverse: float) -> int:
    steps = int32(abs(difference) * inverse + offset)
    return int32(-steps) if difference < 0 else steps


@inlined
def _lookup(table: Array, first: int, position: int) -> int:
    """A table that goes on with slope one beyond both of its ends."""
    inside = min(max(position - first, 0), len(table) - 1)
    return table[inside] + position - first - inside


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
    rounding: float,
) -> None:
    """Turn ``base`` into levels, reading ``indices`` or, unless ``rounding`` is negative, choosing them."""
    planes, height, width = base.shape
    rows = max(1, _STRIP_PIXELS // width)
    innovations = np.zeros((planes, rows * width + 32), np.int16)
    errors = np.zeros((planes, 4, width + 2), np.int32)  # three rows in turn, and the column means
    predictions, above = np.empty(rows * width, np.int32), np.empty(width, np.int32)
    choosing = rounding >= 0
    flat = base.reshape(planes, -1)
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        for plane in range(planes):
            own, out = parameters[plane], flat[plane]
            step, shift, taps = own[STEP], own[SHIFT], own[TAPS:]
            west, west2 = taps[0], taps[1]
            inverse = 1 / step
            offset = (np.floor(rounding * step) + 0.5) * inverse
            terms = slice(starts[plane], starts[plane + 1])
            strip = out[top * width : bottom * width]
            _add_spectral(innovations, sources[terms], weights[terms], own[GAIN], strip, predictions)
            first = gap_places[plane, 0]
            ranks = gap_ranks[gap_places[plane, 1] : gap_places[plane, 2]]
            present = gap_levels[gap_places[plane, 3] : gap_places[plane, 4]]
            for y in range(top, bottom):
                now, column = errors[plane, y % 3], errors[plane, 3]
                _from_above(errors[plane, (y + 2) % 3], errors[plane, (y + 1) % 3], column, taps, above)
                predicted = predictions[(y - top) * width :]
                wanted, index, skipped, row = (
                    levels[plane, y],
                    indices[plane, y],
                    skip[plane, y],
                    base[plane, y],
                )
                any_skipped = False
                for x in range(width):
                    any_skipped |= skipped[x]
                if west or west2 or any_skipped or len(ranks):
                    error = earlier = int32(0)
                    for x in range(width):
                        centre = _centre(predicted[x], above[x] + west2 * earlier + west * error)
                        if skipped[x]:
                            source = uint64(y * width + x - repeats[y, x])
                            level = out[source] if repeats[y, x] else _centre(predicted[x], 0)
                            if choosing:
                                index[x] = 0
                        elif len(ranks):
                            rank = _lookup(ranks, first, centre)
                            if choosing:
                                index[x] = _lookup(ranks, first, wanted[x]) - rank
                            level = _lookup(present, 0, rank + index[x])
                        elif choosing:
                            difference = int32(wanted[x] - centre)
                            chosen = difference if step == 1 else _index(difference, offset, inverse)
                            index[x] = chosen
                            level = wanted[x] if step == 1 else centre + chosen * step
                        else:
                            level = centre + index[x] * step
                        row[x] = level
                        earlier, error = error, int32((level << FRACTION) - predicted[x])
                else:
                    # The same arithmetic when no sample waits for its neighbour, so that it runs in vectors.
                    for x in range(width):
                        above[x] = _centre(predicted[x], above[x])
                    if choosing:
                        for x in range(width):
                            index[x] = _index(int32(wanted[x] - above[x]), offset, inverse)
                    for x in range(width):
                        row[x] = above[x] + index[x] * step
                for x in range(width):
                    now[x + 1] = (row[x] << FRACTION) - predicted[x]
                for x in range(width):
                    column[x + 1] += int32(now[x + 1] - column[x + 1] + 4) >> 3
                kept = innovations[plane, (y - top) * width :]
                for x in range(width):
                    kept[x] = min(max((int64(now[x + 1]) << 8) >> shift, -32767), 32767)
