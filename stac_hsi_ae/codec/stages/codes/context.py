"""The learned context: the centre and the table of each value in a row, from all that was decoded before the row.

The fixed part of a prediction is linear. The learned part is one matrix, from *features* of the pixel's
surroundings to a gain for each of seven *terms*, and to the logarithm of the spread. So the prediction turns with
an edge that the earlier codes have shown. Only the two western neighbours lie in the row itself. They get a tap
for each pixel, and so everything else is computed for the whole row in vector registers.

Each line here is one of "The context" in docs/format-codes.md, and must round as written there.
"""

from typing import NamedTuple

import numpy as np

from stac_hsi_ae.codec.entropy.tables import N_CONTEXTS, SKIPPED, UNIT_CONTEXT
from stac_hsi_ae.kernel import Int, inlined, kernel

# The neighbours that have a tap, as rows down and columns across. A last tap multiplies the code's size.
NEIGHBOURS = ((0, -1), (0, -2), (-1, 0), (-1, -1), (-1, 1), (-2, 0))
N_TAPS = len(NEIGHBOURS) + 1
N_TERMS = 7
N_FEATURES = 12 + N_TERMS
# The features that say how busy the code was in the rows above, and how busy the earlier codes are at the pixel.
COLUMN_FEATURE = 4
FAST_FEATURE = 5
# Values are clipped to this, so that they fit a stored code.
VALUE_LIMIT = 2.0**17

# The planes of the state. Each covers the tile and this many pixels around it.
MARGIN = 2
VALUE = 0  # of the present code
_ACTIVITY = 1  # the size of its last step from the centre, over the code's size
_COLUMN = 2  # a running mean of that down each column
_FAST = 3  # a running mean of it over the latest codes
_SLOW = 4  # its mean over all earlier codes
_LEVELS = 5  # two planes: the first two codes over their ranges, which tell bright from dark
_REST_ENERGY = 7  # a running sum over the codes of the square of what the fixed prediction missed
_PRODUCTS = 8  # for each term, the same of its product with that
_ENERGIES = _PRODUCTS + N_TERMS  # for each term, the same of its square
_N_PLANES = _ENERGIES + N_TERMS

# The rows of a prediction.
CENTRE = 0  # but for the western neighbours
WEST_TAP = 1
TWO_WEST_TAP = 2
_FROM_ABOVE = 3  # the fixed taps' part of the centre
_FROM_EARLIER = 4  # the earlier codes' part
_GAINS = 5  # one for each term, and then the logarithm of the spread
N_PREDICTION_ROWS = _GAINS + N_TERMS + 1


class Weights(NamedTuple):
    """The stage's parameters as float64, for K codes.

    Attributes
    ----------
    sizes : ndarray of shape (K,)
        The usual distance of a value from its centre.
    ranges : ndarray of shape (K,)
        The usual distance of a value from zero.
    taps : ndarray of shape (K, N_TAPS)
    earlier : ndarray of shape (K, K)
        Below the diagonal, the weights of what the taps missed of the earlier codes, all over their sizes.
    spreads : ndarray of shape (K,)
        What is added to the base 2 logarithm of each code's spread.
    gains : ndarray of shape (N_TERMS + 1, N_FEATURES)
    """

    sizes: np.ndarray
    ranges: np.ndarray
    taps: np.ndarray
    earlier: np.ndarray
    spreads: np.ndarray
    gains: np.ndarray


@kernel
def new_state(height: Int, width: Int) -> np.ndarray:
    """Make the state for the first code of a tile."""
    state = np.zeros((_N_PLANES, height + 2 * MARGIN, width + 2 * MARGIN))
    state[_ACTIVITY : _SLOW + 1] = 1
    return state


@inlined
def rough_log(value: float) -> float:
    """Approximate the base 2 logarithm by straight lines between the powers of two, from the float's high bits."""
    return np.float64(np.int32(np.float64(value).view(np.int64) >> 32)) * 2.0**-20 - 1023


@inlined
def centre_of(prediction: np.ndarray, x: Int, west: float, two_west: float) -> float:
    """Complete the centre of a pixel with the values to its west."""
    return prediction[CENTRE, x] + prediction[TWO_WEST_TAP, x] * two_west + prediction[WEST_TAP, x] * west


@inlined
def clipped(value: float) -> float:
    """Clip a value to its range."""
    return min(max(value, -VALUE_LIMIT), VALUE_LIMIT)


@kernel
def predict_row(
    weights: Weights,
    code: Int,
    y: Int,
    state: np.ndarray,
    innovations: np.ndarray,
    skip: np.ndarray,
    features: np.ndarray,
    prediction: np.ndarray,
    contexts: np.ndarray,
) -> None:
    """Fill ``features`` (feature, column), ``prediction`` and ``contexts`` (column) for a row of one code.

    ``innovations`` (row, code, column) is what the taps missed so far, over each code's size, and ``skip`` flags the
    row's pixels that are not coded.
    """
    width, size, taps = len(skip), weights.sizes[code], weights.taps[code]
    up, two_up = state[VALUE, y + 1], state[VALUE, y]
    from_above, from_earlier, gains = prediction[_FROM_ABOVE], prediction[_FROM_EARLIER], prediction[_GAINS:]
    centres, west_taps, two_west_taps = prediction[CENTRE], prediction[WEST_TAP], prediction[TWO_WEST_TAP]
    _row_features(state, y, size, features)
    for output in range(N_TERMS + 1):
        _weighted_sum(weights.gains[output], features, gains[output])
    _weighted_sum(weights.earlier[code, :code], innovations[y], from_earlier)
    for x in range(width):
        from_earlier[x] *= size

    if y == 0:
        total = min(max(taps[0] + taps[1] + taps[2] + taps[3] + taps[4] + taps[5], 0.0), 1.0)
        for x in range(width):
            from_above[x], centres[x], west_taps[x], two_west_taps[x] = 0, from_earlier[x], total, 0
    else:
        north_innovations = innovations[y - 1, code]
        for x in range(width):
            from_above[x] = (
                taps[2] * up[x + 2] + taps[3] * up[x + 1] + taps[4] * up[x + 3] + taps[5] * two_up[x + 2]
            ) + taps[6] * size
        for x in range(width):
            north, north_west = up[x + 2], up[x + 1]
            centre = from_above[x] + from_earlier[x] - gains[0, x] * north_west
            centre += gains[2, x] * (north - north_west)
            centre += gains[3, x] * (up[x + 3] - north)
            centre += gains[4, x] * (north - two_up[x + 2])
            centre += gains[5, x] * from_earlier[x]
            centres[x] = centre + gains[6, x] * (north_innovations[x] * size)
        for x in range(width):
            west_taps[x] = taps[0] + gains[0, x] + gains[1, x]
            two_west_taps[x] = taps[1] - gains[1, x]

    # An index is about half of a value's distance from its centre, and an octave has three contexts.
    log_size = rough_log(size) + weights.spreads[code]
    for x in range(width):
        context = min(max(3 * (gains[N_TERMS, x] + log_size) + (UNIT_CONTEXT - 2.5), 0.0), N_CONTEXTS - 1.0)
        contexts[x] = SKIPPED if skip[x] else np.int32(context)


@inlined
def _weighted_sum(weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Add up the first rows under their weights, in their order. Rounding has made many of the weights zero."""
    out[:] = 0
    for i in range(len(weights)):
        weight, row = weights[i], rows[i]
        if weight:
            for x in range(len(out)):
                out[x] += weight * row[x]


@inlined
def _row_features(state: np.ndarray, y: Int, size: float, out: np.ndarray) -> None:
    """Describe the surroundings of each pixel in a row. What is added before a logarithm is tuned."""
    width, row = out.shape[1], y + MARGIN
    up, two_up, column = state[VALUE, row - 1], state[VALUE, row - 2], state[_COLUMN, row - 1]
    fast_up, fast, fast_down = state[_FAST, row - 1], state[_FAST, row], state[_FAST, row + 1]
    out[0], out[1], out[2] = 1, y == 0, (rough_log(size) - 1) / 2
    _logs(state[_ACTIVITY, row - 1], 0.3, out[3])
    _logs(fast, 0.1, out[FAST_FEATURE])
    _logs(state[_SLOW, row], 0.05, out[6])
    for x in range(width):
        near = column[x + 1] + column[x + 2] + column[x + 3]
        out[COLUMN_FEATURE, x] = rough_log((2 * near + column[x] + column[x + 4]) / 8 + 0.05)
    for x in range(width):
        out[7, x] = rough_log((fast[x + 1] + fast[x + 3] + fast_up[x + 2] + fast_down[x + 2]) / 4 + 0.05)
    for x in range(width):
        out[8, x] = rough_log((2 * fast_up[x + 2] + fast_up[x + 1] + fast_up[x + 3]) / 4 + 0.05)
    for x in range(width):
        north = up[x + 2]
        gradient = abs(north - up[x + 1]) + abs(north - up[x + 3]) + abs(north - two_up[x + 2])
        out[9, x] = rough_log(gradient / (3 * size) + 0.2)
    for level in range(2):
        levels, feature = state[_LEVELS + level, row], out[10 + level]
        for x in range(width):
            feature[x] = levels[x + 2]
    # About how well each term would have predicted the earlier codes of this pixel, and with which sign.
    rest_energy = state[_REST_ENERGY, row]
    for term in range(N_TERMS):
        product, energy, feature = state[_PRODUCTS + term, row], state[_ENERGIES + term, row], out[12 + term]
        for x in range(width):
            feature[x] = 4 * product[x + 2] / (energy[x + 2] + rest_energy[x + 2] + 4)


@inlined
def _logs(padded: np.ndarray, floor: float, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = rough_log(padded[x + MARGIN] + floor)


@kernel
def note_row(
    weights: Weights,
    code: Int,
    y: Int,
    state: np.ndarray,
    innovations: np.ndarray,
    skip: np.ndarray,
    prediction: np.ndarray,
    multiples: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Take in a row whose values are in the state, and whose ``multiples`` are their distances from their centres.

    ``terms`` (N_TERMS + 1, column) receives the terms and, last, what the fixed prediction missed.
    """
    width, row, taps = len(skip), y + MARGIN, weights.taps[code]
    size = weights.sizes[code]
    inverse = 1 / size
    here, up, two_up = state[VALUE, row], state[VALUE, row - 1], state[VALUE, row - 2]
    from_above, from_earlier, rests = prediction[_FROM_ABOVE], prediction[_FROM_EARLIER], terms[N_TERMS]
    west_tap, two_west_tap = (taps[0], taps[1]) if y else (prediction[WEST_TAP, 0], 0.0)
    row_innovations = innovations[y, code]
    for x in range(width):
        innovation = here[x + 2] - (from_above[x] + two_west_tap * here[x] + west_tap * here[x + 1])
        row_innovations[x], rests[x] = innovation * inverse, innovation - from_earlier[x]
    if y:
        _differences(here[1:], up[1:], terms[0])
        _differences(here[1:], here, terms[1])
        _differences(up[2:], up[1:], terms[2])
        _differences(up[3:], up[2:], terms[3])
        _differences(up[2:], two_up[2:], terms[4])
        north_innovations = innovations[y - 1, code]
        for x in range(width):
            terms[5, x], terms[6, x] = from_earlier[x], north_innovations[x] * size
    else:
        terms[:N_TERMS] = 0

    _add_products(rests, rests, inverse, state[_REST_ENERGY, row])
    for term in range(N_TERMS):
        _add_products(terms[term], rests, inverse, state[_PRODUCTS + term, row])
        _add_products(terms[term], terms[term], inverse, state[_ENERGIES + term, row])
    activity, column, column_up = state[_ACTIVITY, row], state[_COLUMN, row], state[_COLUMN, row - 1]
    for x in range(width):
        activity[x + 2] = column_up[x + 2] if skip[x] else abs(multiples[x]) * inverse
    for x in range(width):
        column[x + 2] = 0.625 * column_up[x + 2] + 0.375 * activity[x + 2]

    # The row reaches into the margin with its outermost values, and the next row starts from its northern value.
    here[1], here[width + 2] = here[2], here[width + 1]
    state[VALUE, row + 1, :MARGIN] = here[2]
    if y == 0:
        for x in range(len(here)):
            up[x] = here[x]


@inlined
def _differences(first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] = first[x] - second[x]


@inlined
def _add_products(first: np.ndarray, second: np.ndarray, inverse: float, padded: np.ndarray) -> None:
    for x in range(len(first)):
        padded[x + MARGIN] = 0.7 * padded[x + MARGIN] + first[x] * second[x] * inverse


@kernel
def note_code(weights: Weights, code: Int, state: np.ndarray, values: np.ndarray) -> None:
    """Take in a whole code, copy it to ``values`` (row, column), and clear the state for the next."""
    height, width = values.shape
    fast_rate, slow_rate = max(0.3, 1 / (code + 1.5)), 1 / (code + 2)
    for y in range(height):
        row = y + MARGIN
        here, activity = state[VALUE, row], state[_ACTIVITY, row]
        fast, slow = state[_FAST, row], state[_SLOW, row]
        for x in range(MARGIN, width + MARGIN):
            values[y, x - MARGIN] = here[x]
            fast[x] += fast_rate * (activity[x] - fast[x])
            slow[x] += slow_rate * (activity[x] - slow[x])
        if code < 2:
            for x in range(MARGIN, width + MARGIN):
                state[_LEVELS + code, row, x] = here[x] / weights.ranges[code]
    state[VALUE, : MARGIN + 1] = 0
