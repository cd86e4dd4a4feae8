"""Tokens for signed integers, and the frequency of each token in each context."""

from typing import NamedTuple

import numpy as np

PRECISION = 15
TOTAL = 1 << PRECISION

# Magnitudes below DIRECT are their own class. Larger ones have four classes an octave, and raw bits.
DIRECT = 16
CLASSES = DIRECT + 4 * 26
_octave, _quarter = np.divmod(np.arange(CLASSES - DIRECT), 4)
CLASS_BITS = np.concatenate([np.zeros(DIRECT, np.int64), _octave + 2])
CLASS_FLOOR = np.concatenate([np.arange(DIRECT), (4 + _quarter) << (_octave + 2)])

# Token 2c is class c, positive; 2c - 1 is class c, negative. ESCAPE stands for any token too rare for a table.
TOKENS = 2 * CLASSES - 1
ESCAPE = 255

# Context c expects a mean magnitude near 2 ** ((c - UNIT_CONTEXT) / 3). In SKIPPED, zero is certain and free.
CONTEXTS = 96
UNIT_CONTEXT = 33
SKIPPED = CONTEXTS

# The transform stage's trellis, by state and parity of the index. Odd states have contexts of their own.
STATES = 8
NEXT_STATE = np.array([[s >> 1 ^ (s & 1) * 5 ^ parity * 2 for parity in (0, 1)] for s in range(STATES)])
ODD_CONTEXTS = CONTEXTS + 1


class Tables(NamedTuple):
    ranges: np.ndarray  # flat (context, token) uint32: start << 16 | frequency
    tokens: np.ndarray  # flat (context, slot) uint8


def _prior() -> np.ndarray:
    """Heavy-tailed counts, about 8 << 16 a context, which carry the contexts that the sample lacked."""
    octave, third = np.divmod(np.arange(CONTEXTS), 3)
    scale = (np.array([5, 6, 8])[third] << octave)[:, None]
    # The share of magnitudes from v up falls as (scale / (scale + v)) ** 4.
    edges = np.append(CLASS_FLOOR, 1 << 30) << 12
    ratio = (scale << 15) // (scale + edges)
    return -np.diff(ratio**4 >> 41, axis=1)


def summarise(counts: np.ndarray) -> np.ndarray:
    """What is stored of (context, class) counts. Square roots keep each to the precision that it deserves."""
    return np.ceil(np.sqrt(counts) / 2 - 0.5).astype(np.int64)


def frequencies(roots: np.ndarray) -> np.ndarray:
    """(context, token) frequencies that sum to TOTAL in each context."""
    weights = (roots**2 << 18) + _prior()
    weights[:, 0] *= 2
    weights = np.repeat(weights, 2, axis=1)[:, 1:]
    share = (weights << (PRECISION + 1)) // weights.sum(axis=1, keepdims=True)
    table = np.zeros((CONTEXTS + 1, 256), np.int64)
    table[:CONTEXTS, :TOKENS] = (share + 1) >> 1
    table[:CONTEXTS, ESCAPE] = 1
    table[np.arange(CONTEXTS + 1), table.argmax(axis=1)] += TOTAL - table.sum(axis=1)
    return table


def build(roots: np.ndarray) -> Tables:
    """From the (quantiser, context, class) roots of one or two quantisers."""
    table = np.vstack([frequencies(each) for each in roots])
    starts = np.cumsum(table, axis=1) - table
    tokens = np.repeat(np.tile(np.arange(256, dtype=np.uint8), len(table)), table.ravel())
    return Tables((starts << 16 | table).astype(np.uint32).ravel(), tokens)


def cost(counts: np.ndarray) -> float:
    """Bits for samples with these (context, class) counts under ideal tables."""
    totals = np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    raw = CLASS_BITS + (np.arange(CLASSES) > 0)
    return float((counts * (raw - np.log2(np.maximum(counts, 1) / totals))).sum())
