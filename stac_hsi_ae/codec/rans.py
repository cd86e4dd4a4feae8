"""The kernels of the entropy coder: contexts from coded neighbours, and interleaved rANS.

Planes of signed integers are coded one after another, row by row. A sample's context never depends on its own
row, so that a row's contexts are computed in vector registers and four rANS states advance side by side.
"""

from typing import Any

import numpy as np
from numpy import float32, int32, int64, uint32, uint64

from stac_hsi_ae.codec.tables import (
    CLASS_BITS,
    CLASS_FLOOR,
    CONTEXTS,
    DIRECT,
    ESCAPE,
    NEXT_STATE,
    ODD_CONTEXTS,
    PRECISION,
    SKIPPED,
    TOTAL,
)
from stac_hsi_ae.kernel import inlined, kernel

Array = np.ndarray
Int = Any  # a machine integer, whose width Numba infers

# A plane's parameters: the scale of its magnitudes, a line from log(mix) to context, the features' weights.
SCALE, SLOPE, OFFSET, WEIGHTS = range(4)
FEATURES = 7
TYPICAL = 256  # the activity of a sample of its plane's mean magnitude
PAD = 2
_NOW, _BEFORE, _COLUMN, _FAST, _SLOW = range(5)
_LOW = 1 << 31


def new_activity(height: int, width: int) -> Array:
    return np.full((5, height + 2 * PAD, width + 2 * PAD), TYPICAL, np.int32)


@inlined
def _gather(activity: Array, y: Int, features: Array) -> None:
    """Row y's features: how active the rows above are in this plane, and the same place in earlier planes."""
    up, here, down = activity[_NOW, y + 1], activity[_NOW, y + 2], activity[_NOW, y + 3]
    column, before = activity[_COLUMN, y + 1], activity[_BEFORE, y + 2]
    near, wide, last, fast, slow, around = (
        features[1], features[2], features[3], features[4], features[5], features[6]
    )  # fmt: skip
    width = features.shape[1]
    for x in range(width):
        near[x] = int32(up[x + 1] + 2 * up[x + 2] + up[x + 3]) >> 2
    for x in range(width):
        wide[x] = int32(column[x] + column[x + 4] + 2 * (column[x + 1] + column[x + 2] + column[x + 3])) >> 3
    up, here, down = activity[_FAST, y + 1], activity[_FAST, y + 2], activity[_FAST, y + 3]
    for x in range(width):
        corners = up[x + 1] + up[x + 3] + down[x + 1] + down[x + 3]
        around[x] = int32(corners + 3 * (up[x + 2] + down[x + 2] + here[x + 1] + here[x + 3])) >> 4
    history = activity[_SLOW, y + 2]
    for x in range(width):
        last[x] = before[x + 2]
        fast[x] = here[x + 2]
        slow[x] = history[x + 2]


@inlined
def _contexts(features: Array, parameters: Array, skip: Array, out: Array) -> None:
    w = parameters[WEIGHTS:]
    w0, w1, w2, w3, w4, w5, w6 = w[0] * TYPICAL, w[1], w[2], w[3], w[4], w[5], w[6]
    slope, offset = parameters[SLOPE], parameters[OFFSET] << 8
    f1, f2, f3, f4, f5, f6 = features[1], features[2], features[3], features[4], features[5], features[6]
    for x in range(len(out)):
        mix = int32(1 + w0 + w1 * f1[x] + w2 * f2[x] + w3 * f3[x] + w4 * f4[x] + w5 * f5[x] + w6 * f6[x])
        # A float's bits are a piecewise-linear logarithm, exact below 2 ** 24. Zero is at 16 * TYPICAL.
        log = int32((float32(mix).view(int32) >> 15) - ((127 + 12) << 8))
        context = min(max(int32(int32(log * slope + offset) >> 10), int32(0)), int32(CONTEXTS - 1))
        out[x] = SKIPPED if skip[x] else context


@inlined
def _note_row(activity: Array, y: Int, values: Array, skip: Array, scale: Int) -> None:
    """Record a coded row's magnitudes, relative to its plane's mean so that planes of any scale compare."""
    now, history = activity[_NOW, y + 2], activity[_SLOW, y + 2]
    shift, gain = int32(scale >> 2), int32(131072 // (4 + (scale & 3)))
    coarse = max(int32(shift - 8), int32(0))
    fine = int32(7 + shift - coarse)
    for x in range(len(values)):
        magnitude = min(int32(abs(values[x]) >> coarse), int32(8191))
        level = min(int32(int32((4 * magnitude + 1) * gain) >> fine), int32(16383))
        now[x + 2] = history[x + 2] if skip[x] else level
    above, column = activity[_COLUMN, y + 1], activity[_COLUMN, y + 2]
    for x in range(len(values)):
        column[x + 2] = int32(5 * above[x + 2] + 3 * now[x + 2] + 4) >> 3


@inlined
def _note_plane(activity: Array, plane: Int) -> None:
    rate = int32(max(256 // (plane + 2), 8))
    flat = activity.reshape(5, -1)
    now, before, fast, slow = flat[_NOW], flat[_BEFORE], flat[_FAST], flat[_SLOW]
    for i in range(len(now)):
        before[i] = now[i]
        fast[i] += int32(3 * (now[i] - fast[i]) + 8) >> 4
        slow[i] += int32(rate * (now[i] - slow[i]) + 128) >> 8


@kernel
def plane_features(activity: Array, plane: Int, values: Array, skip: Array, scale: Int, out: Array) -> None:
    """For fitting: fill ``out`` (row, feature, column), with each sample's own activity as feature 0."""
    for y in range(len(values)):
        _gather(activity, y, out[y])
        _note_row(activity, y, values[y], skip[y], scale)
        for x in range(values.shape[1]):
            out[y, 0, x] = activity[_NOW, y + 2, x + 2]
    _note_plane(activity, plane)


@kernel
def all_contexts(activity: Array, values: Array, skip: Array, parameters: Array, out: Array) -> None:
    features = np.empty((FEATURES, values.shape[2]), np.int32)
    for plane in range(len(values)):
        for y in range(values.shape[1]):
            _gather(activity, y, features)
            _contexts(features, parameters[plane], skip[plane, y], out[plane, y])
            _note_row(activity, y, values[plane, y], skip[plane, y], parameters[plane, SCALE])
        _note_plane(activity, plane)


@kernel
def follow_trellis(values: Array, contexts: Array) -> None:
    """Move the contexts (row, column) of indices in odd states to their own tables."""
    for y in range(len(values)):
        state = uint64(0)
        for x in range(values.shape[1]):
            contexts[y, x] += (state & uint64(1)) * uint64(ODD_CONTEXTS)
            state = uint64(NEXT_STATE[state, uint64(values[y, x] & 1)])


@inlined
def _magnitude_class(magnitude: Int) -> Int:
    if magnitude < DIRECT:
        return int64(magnitude)
    return (np.float64(magnitude).view(int64) >> 50) - 4 * (1023 + 4) + DIRECT


@kernel
def count_classes(values: Array, contexts: Array, counts: Array) -> None:
    for i in range(len(values)):
        counts[contexts[i], _magnitude_class(abs(values[i]))] += 1


@inlined
def _put_bits(raw: Array, at: Int, value: Int, count: Int) -> Int:
    shifted = value << (at & 31)
    raw[at >> 5] |= uint32(shifted)
    raw[(at >> 5) + 1] |= uint32(shifted >> 32)
    return at + count


@inlined
def _get_bits(raw: Array, at: Int, count: Int) -> Int:
    word = min(at >> 5, len(raw) - 2)
    return ((int64(raw[word]) | int64(raw[word + 1]) << 32) >> (at & 31)) & ((1 << count) - 1)


@kernel
def put_fields(values: Array, widths: Array, raw: Array) -> Int:
    """Write each value in its width of up to 60 bits. Returns the number of bits."""
    at = 0
    for i in range(len(values)):
        low = min(widths[i], 30)
        at = _put_bits(raw, at, values[i] & ((1 << low) - 1), low)
        at = _put_bits(raw, at, values[i] >> low, widths[i] - low)
    return at


@kernel
def get_fields(raw: Array, widths: Array, values: Array) -> None:
    at = 0
    for i in range(len(values)):
        low = min(widths[i], 30)
        values[i] = _get_bits(raw, at, low) | _get_bits(raw, at + low, widths[i] - low) << low
        at += widths[i]


@inlined
def _prepend_bits(raw: Array, at: Int, value: Int, count: Int) -> Int:
    _put_bits(raw, at - count, value, count)
    return at - count


@kernel
def encode(values: Array, contexts: Array, ranges: Array, words: Array, raw: Array) -> tuple[Int, Int]:
    """Code flat ``values`` backwards into the ends of ``words`` and of the zeros in ``raw``.

    Returns the first word and the first raw bit that are used.
    """
    a = b = c = d = uint64(_LOW)
    first, at = uint64(len(words)), 32 * (len(raw) - 1)
    for back in range(len(values)):
        i = uint64(len(values) - 1 - back)
        value = int64(values[i])
        token = 2 * abs(value) + (value >> 63)
        if token >= 2 * DIRECT - 1:
            size = _magnitude_class(abs(value))
            at = _prepend_bits(raw, at, abs(value) - CLASS_FLOOR[size], CLASS_BITS[size])
            token = 2 * size + (value >> 63)
        entry = uint64(ranges[uint64(contexts[i]) << uint64(8) | uint64(token)])
        if not entry & uint64(0xFFFF):
            at = _prepend_bits(raw, at, token, 8)
            entry = uint64(ranges[uint64(contexts[i]) << uint64(8) | uint64(ESCAPE)])
        start, frequency = entry >> uint64(16), entry & uint64(0xFFFF)
        full = uint64(d >> uint64(63 - PRECISION) >= frequency)
        words[first - uint64(1)] = uint32(d)
        first -= full
        state = d >> (full << uint64(5))
        a, b, c, d = state + start + state // frequency * (uint64(TOTAL) - frequency), a, b, c
    for state in (d, c, b, a):
        first -= uint64(2)
        words[first], words[first + uint64(1)] = uint32(state), uint32(state >> uint64(32))
    # A one in front of the raw bits marks where they start.
    return int64(first), _prepend_bits(raw, at, 1, 1)


@kernel
def decode(
    words: Array,
    raw: Array,
    ranges: Array,
    slots: Array,
    activity: Array,
    skip: Array,
    parameters: Array,
    out: Array,
) -> None:
    """Fill ``out`` (plane, row, column). ``words`` ends in a row's worth of padding, so no read strays."""
    planes, height, width = out.shape
    features = np.empty((FEATURES, width), np.int32)
    contexts = np.empty(width, np.uint8)
    a, b = (
        uint64(words[0]) | uint64(words[1]) << uint64(32),
        uint64(words[2]) | uint64(words[3]) << uint64(32),
    )
    c, d = (
        uint64(words[4]) | uint64(words[5]) << uint64(32),
        uint64(words[6]) | uint64(words[7]) << uint64(32),
    )
    word, at = uint64(8), 1
    while at < 8 and not _get_bits(raw, at - 1, 1):
        at += 1
    for plane in range(planes):
        for y in range(height):
            _gather(activity, y, features)
            _contexts(features, parameters[plane], skip[plane, y], contexts)
            row = out[plane, y]
            word = min(word, uint64(len(words) - width))
            if len(ranges) > 256 * ODD_CONTEXTS:
                state = uint64(0)
                for x in range(width):
                    context = contexts[x] + (state & uint64(1)) * uint64(ODD_CONTEXTS)
                    token, after, word = _take(a, context, ranges, slots, words, word)
                    a, b, c, d = b, c, d, after
                    if token < 2 * DIRECT - 1:
                        value = _direct(token)
                    else:
                        value, at = _with_raw_bits(token, raw, at)
                    row[x], state = value, uint64(NEXT_STATE[state, uint64(value & 1)])
            else:
                for x in range(width):
                    row[x], after, word = _take(a, contexts[x], ranges, slots, words, word)
                    a, b, c, d = b, c, d, after
                largest = int32(0)
                for x in range(width):
                    largest = max(largest, row[x])
                if largest < 2 * DIRECT - 1:
                    for x in range(width):
                        row[x] = _direct(row[x])
                else:
                    for x in range(width):
                        row[x], at = _with_raw_bits(int64(row[x]), raw, at)
            _note_row(activity, y, row, skip[plane, y], parameters[plane, SCALE])
        _note_plane(activity, plane)


@inlined
def _take(
    state: Int, context: Int, ranges: Array, slots: Array, words: Array, word: Int
) -> tuple[Int, Int, Int]:
    """The next token, the state after it, and the next unread word."""
    slot = state & uint64(TOTAL - 1)
    token = slots[uint64(context) << uint64(PRECISION) | slot]
    entry = uint64(ranges[uint64(context) << uint64(8) | token])
    state = (entry & uint64(0xFFFF)) * (state >> uint64(PRECISION)) + slot - (entry >> uint64(16))
    # Without a branch, which would be mispredicted once a word.
    empty = (state - uint64(_LOW)) >> uint64(63)
    refill = words[word] & (uint64(0) - empty)
    return int64(token), state << (empty << uint64(5)) | refill, word + empty


@inlined
def _direct(token: Int) -> Int:
    return int64(-(token & 1) ^ (token >> 1))


@inlined
def _with_raw_bits(token: Int, raw: Array, at: Int) -> tuple[Int, Int]:
    if token == ESCAPE:
        token = min(_get_bits(raw, at, 8), 2 * len(CLASS_BITS) - 2)
        at += 8
    size = uint64((token + 1) >> 1)
    magnitude = CLASS_FLOOR[size] + _get_bits(raw, at, CLASS_BITS[size])
    return (magnitude ^ -(token & 1)) + (token & 1), at + CLASS_BITS[size]
