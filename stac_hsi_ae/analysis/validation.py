"""Checks of an estimator's parameters and of the pixels that it is given."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from stac_hsi_ae.errors import HsiAeError

RandomStateLike = int | np.random.RandomState | None

_SEED_LIMIT = 2**32  # NumPy's RandomState takes seeds below this


class Rule(NamedTuple):
    """The values that a parameter may take: in words that follow "must be", and as a test."""

    description: str
    accepts: Callable[[Any], bool]


Rules = Mapping[str, Rule]


def check_parameters(estimator: BaseEstimator, rules: Rules) -> None:
    """Refuse the first parameter of an estimator that breaks its rule."""
    for name, value in estimator.get_params(deep=False).items():
        if name in rules and not rules[name].accepts(value):
            owner = type(estimator).__name__
            raise HsiAeError(f"`{name}` of {owner} must be {rules[name].description}, not {value!r}")


def check_pixels(estimator: BaseEstimator, X: ArrayLike) -> np.ndarray:
    """Convert pixels to float64, after checking that the estimator is fitted and on as many bands."""
    check_is_fitted(estimator)
    return validate_data(estimator, X, dtype=np.float64, reset=False)


def one_of(*choices: str) -> Rule:
    """Make the rule that a parameter is one of these strings."""
    listed = ", ".join(map(repr, choices))
    return Rule(f"one of {listed}", lambda value: isinstance(value, str) and value in choices)


def estimator_with(method: str) -> Rule:
    """Make the rule that a parameter is an estimator with this method."""
    return Rule(
        f"an estimator with fit and {method}", lambda value: hasattr(value, "fit") and hasattr(value, method)
    )


def optional(rule: Rule) -> Rule:
    """Make a rule that also accepts None."""
    return Rule(f"None or {rule.description}", lambda value: value is None or rule.accepts(value))


def _in_range(value: Any, kind: type, low: float, high: float = math.inf, closed: str = "left") -> bool:
    try:
        check_scalar(value, "value", kind, min_val=low, max_val=high, include_boundaries=closed)
    except (TypeError, ValueError):
        return False
    return not math.isnan(value)  # which check_scalar lets through


def _is_count(value: Any) -> bool:
    return _in_range(value, Integral, 1)


def _is_counts(value: Any) -> bool:
    return isinstance(value, tuple | list | np.ndarray) and len(value) > 0 and all(map(_is_count, value))


def _is_interval(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2
    return is_pair and all(isinstance(end, Real) for end in value) and value[0] <= value[1]


BOOLEAN = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
COUNT = Rule("an integer of 1 or more", _is_count)
COUNTS = Rule("a sequence of integers of 1 or more", _is_counts)
COUNT_OR_SHARE = Rule(
    "an integer of 1 or more, or a share between 0 and 1",
    lambda value: _is_count(value) or _in_range(value, Real, 0, 1, closed="neither"),
)
POSITIVE = Rule("a number above 0", lambda value: _in_range(value, Real, 0, closed="neither"))
NON_NEGATIVE = Rule("a number of 0 or more", lambda value: _in_range(value, Real, 0))
BELOW_ONE = Rule("a number of 0 or more and below 1", lambda value: _in_range(value, Real, 0, 1))
INTERVAL = Rule("a tuple of two numbers, the lower one first", _is_interval)
RANDOM_STATE = optional(
    Rule(
        "a RandomState or an integer from 0 to 2**32 - 1",
        lambda value: isinstance(value, np.random.RandomState) or _in_range(value, Integral, 0, _SEED_LIMIT),
    )
)
