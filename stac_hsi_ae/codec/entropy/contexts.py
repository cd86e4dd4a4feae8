"""Each index's context, which is the magnitude that its coded neighbours lead one to expect.

See "Contexts" in docs/format.md, whose formulas these functions follow term by term. An index's *activity* is its
magnitude relative to the mean of its plane. Seven *features* average the activity around an index, and the logarithm
of their weighted sum, the *mix*, gives its context.

No context depends on its own row, so a whole row is computed in vector registers. Numba widens every sum to 64 bits,
so each cast names the narrowest type that holds its value, and more values fit into a register.
"""

from collections.abc import Iterator

import numpy as np
from numpy import float32, int32, uint16, uint32, uint64

from stac_hsi_ae.codec.entropy.tables import N_CONTEXTS, SKIPPED, TABLES_PER_QUANTISER
from stac_hsi_ae.codec.entropy.trellis import NEXT_STATE
from stac_hsi_ae.kernel import Int, inlined, kernel
from stac_hsi_ae.kernel.narrow import multiply, shift_right

# The columns of a plane's parameters.
SCALE = 0  # the plane's mean magnitude m, as about 4 * log2(4 * m + 1)
SLOPE = 1  # quarters of a context for each octave of the mix
BIAS = 2  # the context of a typical mix, in quarters
MIX = 3  # from here on, the weight of each feature in sixteenths
N_FEATURES = 7
N_PARAMETERS = MIX + N_FEATURES

# The activity of an index that has its plane's mean magnitude. Feature 0 is this constant.
TYPICAL_ACTIVITY = 256
# The weights of a mix sum to about this, so a typical mix is 2 ** 12.
MIX_TOTAL = 16
TYPICAL_MIX_BITS = 12
# What a float32 adds to its exponent.
FLOAT32_EXPONENT_BIAS = 127

# The layers of an activity array.
NOW = 0  # this plane
_BEFORE = 1  # the plane before
_COLUMN = 2  # a running mean down each column of this plane
_FAST = 3  # a running mean over the last few planes
_SLOW = 4  # a running mean over many planes
_N_LAYERS = 5
# Each layer has a margin this wide, so the pixel (y, x) lies at [y + 2, x + 2].
MARGIN = 2

# These limits keep the product in ``note_row`` within 32 bits, the sum of four activities within 16, and a mix
# exact as a float32.
_MAX_MAGNITUDE = 8191
_MAX_ACTIVITY = 16383


def new_activity(height: int, width: int) -> np.ndarray:
    """Make the int16 array (layer, row, column) that tracks a tile's activity from plane to plane."""
    return np.full((_N_LAYERS, height + 2 * MARGIN, width + 2 * MARGIN), TYPICAL_ACTIVITY, np.int16)


def contexts_of(
    parameters: np.ndarray, indices: np.ndarray, skip: np.ndarray, n_quantisers: int
) -> np.ndarray:
    """Compute the contexts of indices that are all known, as the encoder's are.

    Parameters
    ----------
    parameters : ndarray of int32 of shape (n_planes, N_PARAMETERS)
    indices : ndarray of int32 of shape (n_planes, n_rows, n_columns)
    skip : ndarray of bool in the same shape
    n_quantisers : int
        2 for indices from the trellis, and otherwise 1.

    Returns
    -------
    ndarray of uint8
        For each index, the number of its table in ``Tables``.
    """
    _, height, width = indices.shape
    contexts = np.empty(indices.shape, np.uint8)
    features = np.empty((1, N_FEATURES, width), np.int16)
    _fill_contexts(features, new_activity(height, width), indices, skip, parameters, 0, contexts)
    if n_quantisers > 1:
        _follow_trellis(indices.reshape(-1, width), contexts.reshape(-1, width))
    return contexts


def features_of_planes(parameters: np.ndarray, indices: np.ndarray, skip: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each plane's features (row, feature, column), in one array that the next plane overwrites.

    Feature 0 is a constant, so its place holds each index's own activity, which the others should predict.
    """
    n_planes, height, width = indices.shape
    activity = new_activity(height, width)
    features = np.empty((height, N_FEATURES, width), np.int16)
    contexts = np.empty((1, height, width), np.uint8)
    for plane in range(n_planes):
        own = slice(plane, plane + 1)
        _fill_contexts(features, activity, indices[own], skip[own], parameters[own], plane, contexts)
        features[:, 0] = activity[NOW, MARGIN:-MARGIN, MARGIN:-MARGIN]
        yield features


@inlined
def row_features(activity: np.ndarray, y: Int, features: np.ndarray) -> None:
    """Fill features 1 to 6 (feature, column) of row y, from the rows above it and from earlier planes."""
    up, column, before = activity[NOW, y + 1], activity[_COLUMN, y + 1], activity[_BEFORE, y + 2]
    near, wide, previous = features[1], features[2], features[3]
    fast, slow, around = features[4], features[5], features[6]
    width = features.shape[1]
    for x in range(width):
        near[x] = uint16(up[x + 1] + 2 * up[x + 2] + up[x + 3]) >> 2
    for x in range(width):
        outer = uint16(column[x] + column[x + 4]) >> 1
        wide[x] = uint16(outer + column[x + 1] + column[x + 2] + column[x + 3]) >> 2
    up, here, down = activity[_FAST, y + 1], activity[_FAST, y + 2], activity[_FAST, y + 3]
    for x in range(width):
        corners = uint16(up[x + 1] + up[x + 3] + down[x + 1] + down[x + 3])
        sides = uint16(up[x + 2] + down[x + 2] + here[x + 1] + here[x + 3])
        around[x] = int32(corners + 3 * sides) >> 4
    history = activity[_SLOW, y + 2]
    for x in range(width):
        previous[x] = before[x + 2]
        fast[x] = here[x + 2]
        slow[x] = history[x + 2]


@inlined
def row_contexts(features: np.ndarray, parameters: np.ndarray, skip: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` (column) with a row's contexts, from its features (feature, column) and its plane's parameters."""
    w = parameters[MIX:]
    w0, w1, w2, w3, w4, w5, w6 = w[0] * TYPICAL_ACTIVITY, w[1], w[2], w[3], w[4], w[5], w[6]
    f1, f2, f3, f4, f5, f6 = features[1], features[2], features[3], features[4], features[5], features[6]
    slope, bias = parameters[SLOPE], parameters[BIAS] << 8
    for x in range(len(out)):
        mix = int32(1 + w0 + w1 * f1[x] + w2 * f2[x] + w3 * f3[x] + w4 * f4[x] + w5 * f5[x] + w6 * f6[x])
        # A float's bits are a piecewise-linear logarithm. This one counts 256ths of an octave from a typical mix.
        log = int32((float32(mix).view(int32) >> 15) - ((FLOAT32_EXPONENT_BIAS + TYPICAL_MIX_BITS) << 8))
        # The shift drops those 256ths, and the quarters of the slope and the bias.
        context = min(max(int32(int32(log * slope + bias) >> 10), int32(0)), int32(N_CONTEXTS - 1))
        out[x] = SKIPPED if skip[x] else context


@inlined
def note_row(activity: np.ndarray, y: Int, indices: np.ndarray, skip: np.ndarray, scale: Int) -> None:
    """Record the activity of row y, once its indices (column) are known."""
    # The activity is 256 * (4 * magnitude + 1) / 2 ** (scale / 4). The scale's quarters become a factor with
    # 15 bits, and its octaves become shifts: one before the product, to keep that small, and one after.
    octaves, factor = int32(scale >> 2), int32((4 << 15) // (4 + (scale & 3)))
    # The masks change nothing. They tell the compiler that the shifts suit 32-bit lanes.
    shift_before = max(octaves - 8, 0) & 31  # type: ignore[operator]
    shift_after = (7 + octaves - shift_before) & 31
    now, history = activity[NOW, y + 2], activity[_SLOW, y + 2]
    for x in range(len(indices)):
        magnitude = min(int32(uint32(abs(indices[x])) >> uint32(shift_before)), int32(_MAX_MAGNITUDE))
        relative = min(
            int32(uint32((4 * magnitude + 1) * factor) >> uint32(shift_after)), int32(_MAX_ACTIVITY)
        )
        # A load under a condition would keep the loop out of vector registers.
        usual = history[x + 2]
        now[x + 2] = usual if skip[x] else relative
    # The mean down a column moves 3/8 of the way to each new row.
    above, column = activity[_COLUMN, y + 1], activity[_COLUMN, y + 2]
    for x in range(len(indices)):
        column[x + 2] = int32(5 * above[x + 2] + 3 * now[x + 2] + 4) >> 3


@inlined
def note_plane(activity: np.ndarray, plane: Int) -> None:
    """Fold a finished plane into the running means over planes."""
    # The fast mean moves 3/16 of the way. The slow one is the plain mean at first, and later moves 8/256.
    slow_rate = max(256 // (plane + 2), 8)
    flat = activity.reshape(_N_LAYERS, -1)
    now, before, fast, slow = flat[NOW], flat[_BEFORE], flat[_FAST], flat[_SLOW]
    for i in range(len(now)):
        before[i] = now[i]
        fast[i] += shift_right(multiply(3, now[i] - fast[i]) + 8, 4)
        slow[i] += shift_right(multiply(slow_rate, now[i] - slow[i]) + 128, 8)


@kernel(allocates=False)
def _fill_contexts(
    features: np.ndarray,
    activity: np.ndarray,
    indices: np.ndarray,
    skip: np.ndarray,
    parameters: np.ndarray,
    first_plane: Int,
    out: np.ndarray,
) -> None:
    """Fill ``out`` with the context of each index (plane, row, column), in the order that the decoder takes.

    ``features`` (row, feature, column) has either room for all rows of a plane, or one row that all use.
    """
    for plane in range(len(indices)):
        for y in range(indices.shape[1]):
            of_row = features[y if len(features) > 1 else 0]
            row_features(activity, y, of_row)
            row_contexts(of_row, parameters[plane], skip[plane, y], out[plane, y])
            note_row(activity, y, indices[plane, y], skip[plane, y], parameters[plane, SCALE])
        note_plane(activity, first_plane + plane)


@kernel
def _follow_trellis(indices: np.ndarray, contexts: np.ndarray) -> None:
    """Move the contexts (row, column) of the indices in odd states to the second quantiser's tables."""
    for y in range(len(indices)):
        state = uint64(0)
        for x in range(indices.shape[1]):
            contexts[y, x] += (state & uint64(1)) * uint64(TABLES_PER_QUANTISER)
            state = uint64(NEXT_STATE[state, uint64(indices[y, x] & 1)])
