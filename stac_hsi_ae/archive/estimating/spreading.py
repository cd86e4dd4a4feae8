"""Choosing a few of many things so that they are spread over all, and the same in every run."""

import math

import numpy as np

from stac_hsi_ae.product.sampling import GOLDEN_RATIO_FRACTION


def golden_fractions(count: int) -> np.ndarray:
    """Give numbers in [0, 1), from the middle on, of which any first few lie at nearly even distances.

    Unlike equal steps, they do not fall in with a pattern that repeats.
    """
    return (0.5 + np.arange(count) * GOLDEN_RATIO_FRACTION) % 1


def spread_order(count: int) -> list[int]:
    """Order the indices below ``count`` so that any first few are spread evenly over all."""
    return np.argsort(np.argsort(golden_fractions(count))).tolist()


def spread_cells(down: int, across: int, count: int) -> list[int]:
    """Choose about ``count`` cells that cover a grid evenly, by their numbers. Any first few are spread too."""
    # Another golden order would put the first few on one line. Multiples of this root have no tie to it.
    order = np.argsort(np.arange(min(count, down * across)) * math.sqrt(2) % 1)
    if count >= down * across:
        return order.tolist()
    # This is a Fibonacci lattice: equal steps along the longer side, and golden ones along the other.
    along = ((np.arange(count) + 0.5) / count * max(down, across)).astype(int)
    sideways = (golden_fractions(count) * min(down, across)).astype(int)
    numbers = along * across + sideways if down >= across else sideways * across + along
    return list(dict.fromkeys(numbers[order].tolist()))
