"""The passes over a tile, code by code and row by row. The encoder's and the decoder's differ in one step.

``skip`` (row, column) flags the pixels that are not coded, and ``repeats`` is as in ``verbatim``. Values and indices
are (code, row, column).
"""

import numpy as np
from numpy import uint64

from stac_hsi_ae.codec.entropy.rans import decode_trellis_row, new_cursor
from stac_hsi_ae.codec.entropy.tables import TABLES_PER_QUANTISER
from stac_hsi_ae.codec.entropy.trellis import NEXT_STATE, multiple_of
from stac_hsi_ae.codec.stages.codes.context import (
    MARGIN,
    N_FEATURES,
    N_PREDICTION_ROWS,
    N_TERMS,
    VALUE,
    Weights,
    centre_of,
    clipped,
    new_state,
    note_code,
    note_row,
    predict_row,
)
from stac_hsi_ae.codec.stages.codes.search import search_row
from stac_hsi_ae.kernel import Int, inlined, kernel


@kernel
def quantise(
    weights: Weights,
    prices: np.ndarray,
    targets: np.ndarray,
    skip: np.ndarray,
    repeats: np.ndarray,
    recorded: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Quantise values, and give what they decode to, their indices, the table of each, and a record of some.

    ``prices`` is as for ``search_row``. ``recorded`` lists flat positions among the values, in rising order. For
    each, the record has a row of its features, its terms, and what the fixed prediction missed.
    """
    n_codes, height, width = targets.shape
    state, innovations, values = (
        new_state(height, width),
        np.empty((height, n_codes, width)),
        np.empty(targets.shape),
    )
    indices, tables = np.empty(targets.shape, np.int32), np.empty(targets.shape, np.uint8)
    rows, prediction = np.empty((N_FEATURES + N_TERMS + 1, width)), np.empty((N_PREDICTION_ROWS, width))
    multiples, known, sources = np.empty(width), np.empty(width), np.empty(width, np.int64)
    record, n_recorded = np.empty((len(recorded), len(rows)), np.float32), 0
    for code in range(n_codes):
        for y in range(height):
            contexts, row = tables[code, y], indices[code, y]
            predict_row(
                weights, code, y, state, innovations, skip[y], rows[:N_FEATURES], prediction, contexts
            )
            for x in range(width):
                back = repeats[y, x]
                sources[x] = back if 0 < back <= x else -int(skip[y, x])
                known[x] = _repeated(state, y, x, back) if back > x else np.nan
            first_west = state[VALUE, y + MARGIN, 0]
            search_row(targets[code, y], prediction, contexts, prices, sources, known, first_west, row)
            _restore_row(state, y, prediction, row, repeats[y], multiples, contexts)
            note_row(weights, code, y, state, innovations, skip[y], prediction, multiples, rows[N_FEATURES:])
            row_start = (code * height + y) * width
            while n_recorded < len(recorded) and recorded[n_recorded] < row_start + width:
                for i in range(len(rows)):
                    record[n_recorded, i] = rows[i, recorded[n_recorded] - row_start]
                n_recorded += 1
        note_code(weights, code, state, values[code])
    return values, indices, tables, record


@kernel
def decode(
    weights: Weights,
    words: np.ndarray,
    raw: np.ndarray,
    ranges: np.ndarray,
    tokens: np.ndarray,
    skip: np.ndarray,
    repeats: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Decode a stream, which ``open_stream`` has split, to values and indices."""
    height, width = skip.shape
    n_codes = len(weights.sizes)
    shape = n_codes, height, width
    state, innovations, values = new_state(height, width), np.empty((height, n_codes, width)), np.empty(shape)
    indices, contexts = np.empty(shape, np.int32), np.empty(width, np.uint8)
    rows, prediction = np.empty((N_FEATURES + N_TERMS + 1, width)), np.empty((N_PREDICTION_ROWS, width))
    multiples, cursor = np.empty(width), new_cursor(words, raw)
    for code in range(n_codes):
        for y in range(height):
            row = indices[code, y]
            predict_row(
                weights, code, y, state, innovations, skip[y], rows[:N_FEATURES], prediction, contexts
            )
            decode_trellis_row(cursor, words, raw, ranges, tokens, contexts, row)
            _restore_row(state, y, prediction, row, repeats[y], multiples, contexts)
            note_row(weights, code, y, state, innovations, skip[y], prediction, multiples, rows[N_FEATURES:])
        note_code(weights, code, state, values[code])
    return values, indices


@inlined
def _repeated(state: np.ndarray, y: Int, x: Int, back: Int) -> float:
    """Look up the value of the pixel that lies ``back`` pixels before another."""
    width = state.shape[2] - 2 * MARGIN
    source_y, source_x = divmod(y * width + x - back, width)
    return state[VALUE, source_y + MARGIN, source_x + MARGIN]


@inlined
def _restore_row(
    state: np.ndarray,
    y: Int,
    prediction: np.ndarray,
    indices: np.ndarray,
    repeats: np.ndarray,
    multiples: np.ndarray,
    contexts: np.ndarray,
) -> None:
    """Put a row's values into the state, fill ``multiples``, and turn ``contexts`` into the tables that were used."""
    here = state[VALUE, y + MARGIN]
    two_west, west = here[0], here[1]
    trellis_state = 0
    for x in range(len(indices)):
        index, odd = indices[x], trellis_state & 1
        multiples[x] = multiple_of(abs(index), odd) * np.sign(index)
        contexts[x] += odd * TABLES_PER_QUANTISER
        if repeats[x]:
            value = _repeated(state, y, x, repeats[x])
        else:
            value = clipped(centre_of(prediction, x, west, two_west) + multiples[x])
        here[x + MARGIN], two_west, west = value, west, value
        trellis_state = NEXT_STATE[uint64(trellis_state), uint64(index & 1)]
