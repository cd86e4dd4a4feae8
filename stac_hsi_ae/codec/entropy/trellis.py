"""The state machine of trellis-coded quantisation. See the end of "Contexts" in docs/format.md.

The parities of the indices along a row drive it, and its state picks one of two quantisers for each index. Even
states have the even multiples of half a step, and odd states have zero and the odd multiples. The best path through
the states leaves less error than any single quantiser that costs as many bits.
"""

import numpy as np
from numpy import int32, uint64

from stac_hsi_ae.kernel import Int, inlined, kernel

N_STATES = 8
N_QUANTISERS = 2


def _next_state(state: int, parity: int) -> int:
    """Step a shift register with feedback, as the encoder of a convolutional code does."""
    return (state >> 1) ^ (0b101 * (state & 1)) ^ (0b010 * parity)


# By state, and by the parity of the index.
NEXT_STATE = np.array([[_next_state(state, 0), _next_state(state, 1)] for state in range(N_STATES)])
# For each state, the two branches that lead to it. A branch is numbered ``2 * state + parity`` by where it starts.
BRANCHES_INTO = np.argsort(NEXT_STATE.ravel(), kind="stable").reshape(N_STATES, 2)


@inlined
def multiple_of(magnitude: Int, odd: Int) -> Int:
    """Count the half steps that an index of this magnitude stands for, in an even (0) or odd (1) state."""
    return max(int32(2 * magnitude - odd), int32(0))


@kernel
def multiples(indices: np.ndarray) -> np.ndarray:
    """Count the half steps, with their sign, that each int32 index (axis, row, column) stands for."""
    out = np.empty_like(indices)
    for axis in range(len(indices)):
        for y in range(indices.shape[1]):
            row, target = indices[axis, y], out[axis, y]
            state = 0
            for x in range(len(row)):
                multiple = multiple_of(abs(row[x]), state & 1)
                target[x] = -multiple if row[x] < 0 else multiple
                state = NEXT_STATE[uint64(state), uint64(row[x] & 1)]
    return out
