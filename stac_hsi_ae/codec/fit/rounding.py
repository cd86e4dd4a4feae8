"""What rounding to multiples of a step does, which most of the encoder's choices rest on."""

from collections.abc import Callable

import numpy as np

# Its errors spread evenly over one step, so their variance is the squared step divided by this.
STEP_SQUARED_PER_VARIANCE = 12


def shortened(values: np.ndarray, digits: int, rounding: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Round floats to so many significant bits, with ``np.floor``, ``np.ceil`` or ``np.rint``."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(rounding(mantissas * 2**digits), exponents - digits)
