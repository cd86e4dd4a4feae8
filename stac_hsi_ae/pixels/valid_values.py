"""The values that a band's samples may have, where one nodata value does not say it all."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# The most values besides nodata that may mark a missing sample. Each takes a pass over the samples.
MAX_MISSING_VALUES = 256


class ValidValues(NamedTuple):
    """The stored values of a band that are measurements, as CF's ``valid_range`` and ``missing_value`` give them.

    Attributes
    ----------
    low, high : float
        The lowest and the highest of them.
    missing : tuple of float
        Values between those that mark a missing sample, as nodata does.
    """

    low: float
    high: float
    missing: tuple[float, ...] = ()

    @classmethod
    def of(
        cls, dtype: np.dtype, nodata: float | None, low: float, high: float, missing: Sequence[float]
    ) -> "ValidValues | None":
        """Fit a rule to a type, or give None if it excludes no finite value but ``nodata``."""
        if dtype.kind == "f":
            highest = float(np.finfo(dtype).max)
            lowest = -highest
        else:
            lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
            lowest, highest = lowest + (nodata == lowest), highest - (nodata == highest)
        low, high = max(low, lowest), min(high, highest)
        if not low < high:  # Such a range was written for another type.
            low, high = lowest, highest
        with np.errstate(over="ignore"):
            rounded = dtype.type if dtype.kind == "f" else float
            marker = math.nan if nodata is None else rounded(nodata)
            others = {value for value in missing if low <= value <= high and rounded(value) != marker}
        others = {value for value in others if dtype.kind == "f" or value == int(value)}
        return cls(low, high, tuple(sorted(others))) if others or (low, high) != (lowest, highest) else None

    def holds(self, samples: np.ndarray) -> np.ndarray:
        """Tell for each sample whether it has one of these values."""
        with np.errstate(over="ignore"):
            is_valid = (samples >= self.low) & (samples <= self.high)
            for value in self.missing:
                is_valid &= samples != value
        return is_valid


def keep_valid(
    valid: np.ndarray | None, samples: np.ndarray, rules: Sequence[ValidValues | None]
) -> np.ndarray | None:
    """Narrow the validity of samples (band, ...) by each band's rule. None stands for "all are valid"."""
    for band, rule in enumerate(rules):
        if rule and not (is_valid := rule.holds(samples[band])).all():
            valid = np.ones(samples.shape, bool) if valid is None else valid
            valid[band] &= is_valid
    return valid
