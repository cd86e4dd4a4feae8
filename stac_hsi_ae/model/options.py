"""The options of a training run, checked once for every interface, and their defaults."""

import math
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.portable import MAX_HIDDEN
from stac_hsi_ae.model.scaling import ScalingLike, check_scaling

# The paper is Haut et al. (2019).
_PAPER_COMPONENTS = 60
_PAPER_DEFAULTS = {"hidden": 140, "max_iter": 400, "warmup_steps": 0, "weight_decay": 0.0, "tol": 0.0}
_TRAIN_SHARES = {"default": 0.9, "paper": 0.8}

# With more codes than this, little but noise is left for a wide network to learn.
_FEW_CODES = 16
_WIDE_HIDDEN = 256  # units, for up to _FEW_CODES codes
_NARROW_HIDDEN = 128  # units, for more codes
# By default the iterations visit about this many pixels in all, so that time grows with the data only slowly.
_PIXEL_VISITS = 10_000_000
_ITERATION_RANGE = (8, 100)  # the fewest and the most iterations that this may lead to
_PIXELS_PER_WARMUP_STEP = 16  # by default the warm-up grows with the training pixels at this rate
_WARMUP_RANGE = (2000, 4000)  # the fewest and the most steps that this may lead to
_WARMUP_STEPS_PER_ITERATION = 20  # with a given max_iter, so that it alone sets the time of a run
_WEIGHT_DECAY = 2.0  # weighed against the sum of squared errors
_TOLERANCE = 1e-3  # a share of the held-out error
# With a rate term. The decoder is narrow because its weights count in a product's size. These are tuned.
_RATE_DEFAULTS = {"hidden": 32, "max_iter": 10, "warmup_steps": 2000, "weight_decay": 20.0}
_MAX_COUNT = 10**9  # of iterations or steps; more can only be a mistake
_MAX_SEED = 2**32 - 1  # as in scikit-learn


@dataclass(frozen=True)
class Hyperparameters:
    """The values that a run uses: its ``TrainingOptions`` with every default filled in.

    ``scaling`` is "none", "noise", or "given" for an array.
    """

    recipe: str
    scaling: str
    rmse: float | None
    n_components: int
    hidden: int
    max_iter: int
    warmup_steps: int
    train_share: float
    weight_decay: float
    tol: float
    random_state: int


@dataclass(frozen=True)
class TrainingOptions:
    """What the user asked for. None leaves a choice to the recipe and the data.

    ``SparkAutoencoder`` documents each option.
    """

    recipe: str = "default"
    scaling: ScalingLike = None
    rmse: float | None = None
    n_components: int | float | None = None
    hidden: int | None = None
    max_iter: int | None = None
    warmup_steps: int | None = None
    train_share: float | None = None
    weight_decay: float | None = None
    tol: float | None = None
    random_state: int = 0

    def __post_init__(self) -> None:
        """Check the values, and turn NumPy's numbers into Python's."""
        if not isinstance(self.recipe, str) or self.recipe not in _TRAIN_SHARES:
            raise HsiAeError(f"`recipe` must be 'default' or 'paper', not {self.recipe!r}")
        n_components = check_components(self.n_components)
        least_hidden = 0
        if self.recipe == "paper":
            if self.scaling is not None:
                raise HsiAeError("the paper's `recipe` scales each band to [0, 1], so leave out `scaling`")
            n_components = n_components or _PAPER_COMPONENTS
            least_hidden = 1  # its network has no linear path around the hidden units
        values = {
            "n_components": n_components,
            "scaling": check_scaling(self.scaling),
            "rmse": _check_number("rmse", self.rmse),
            "hidden": _check_count("hidden", self.hidden, least_hidden, MAX_HIDDEN),
            "max_iter": _check_count("max_iter", self.max_iter, 0, _MAX_COUNT),
            "warmup_steps": _check_count("warmup_steps", self.warmup_steps, 0, _MAX_COUNT),
            "train_share": _check_number("train_share", self.train_share),
            "weight_decay": _check_number("weight_decay", self.weight_decay),
            "tol": _check_number("tol", self.tol),
            "random_state": _check_count("random_state", self.random_state, 0, _MAX_SEED) or 0,
        }
        if self.train_share is not None and not 0 < self.train_share <= 1:
            raise HsiAeError(f"`train_share` must be above 0 and at most 1, not {self.train_share!r}")
        if self.rmse is not None and (
            not self.rmse or self.recipe == "paper" or self.train_share is not None
        ):
            raise HsiAeError(
                "`rmse` must be above 0, and trains the default `recipe` on all pixels, so leave out `train_share`"
            )
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @property
    def resolved_train_share(self) -> float:
        """The share of pixels to train on, which is needed before the other defaults can be known."""
        if self.rmse:
            return 1.0
        return self.train_share or _TRAIN_SHARES[self.recipe]

    def resolve(self, n_components: int, n_train: int) -> Hyperparameters:
        """Fill in the defaults for this many codes and training pixels."""
        values: dict[str, Any]
        if self.recipe == "paper":
            values = dict(_PAPER_DEFAULTS)
        else:
            values = {
                "hidden": _WIDE_HIDDEN if n_components <= _FEW_CODES else _NARROW_HIDDEN,
                "max_iter": _clamp(_PIXEL_VISITS // n_train, *_ITERATION_RANGE),
                "warmup_steps": _clamp(n_train // _PIXELS_PER_WARMUP_STEP, *_WARMUP_RANGE),
                "weight_decay": _WEIGHT_DECAY,
                "tol": _TOLERANCE,
            }
            if self.rmse:
                values |= _RATE_DEFAULTS
            if self.max_iter is not None:
                values["warmup_steps"] = _WARMUP_STEPS_PER_ITERATION * self.max_iter
        values |= {name: value for name, value in asdict(self).items() if value is not None}
        values |= {"rmse": self.rmse, "n_components": n_components, "train_share": self.resolved_train_share}
        values["scaling"] = "given" if isinstance(self.scaling, tuple) else self.scaling or "none"
        return Hyperparameters(**values)


def check_components(value: object) -> int | float | None:
    """Give a count of components as an int and a share of variance as a float, and refuse anything else."""
    if value is None:
        return None
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return int(value)
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise HsiAeError(f"components must be a count from 1 or a share of variance below 1, not {value!r}")


def _check_count(name: str, value: object, low: int, high: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise HsiAeError(f"`{name}` must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)


def _check_number(name: str, value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise HsiAeError(f"`{name}` must be a number from 0, not {value!r}")
    return float(value)


def _clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)
