"""The choices that shape a training run, checked once for every interface."""

from dataclasses import asdict, dataclass
from numbers import Integral, Real

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.portable import MAX_HIDDEN

_PAPER = {"hidden": 140, "max_iter": 400, "warmup_steps": 0, "weight_decay": 0.0, "tol": 0.0}
_PAPER_COMPONENTS = 60
_SHARES = {"default": 0.9, "paper": 0.8}
# With more codes than this, little but noise is left for a wide network to learn.
_FEW_CODES = 16
# By default the iterations visit about this many pixels in all, so that time grows with the data only slowly.
_PIXEL_VISITS = 10_000_000
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 8, 100
_STEPS_AN_ITERATION = 20


@dataclass(frozen=True)
class Settings:
    """``Options`` with nothing left open."""

    recipe: str
    n_components: int
    hidden: int
    max_iter: int
    warmup_steps: int
    train_share: float
    weight_decay: float
    tol: float
    random_state: int


@dataclass(frozen=True)
class Options:
    """See ``SparkAutoencoder`` for the meaning of each. None leaves a choice to the recipe and the data."""

    recipe: str = "default"
    n_components: int | float | None = None
    hidden: int | None = None
    max_iter: int | None = None
    warmup_steps: int | None = None
    train_share: float | None = None
    weight_decay: float | None = None
    tol: float | None = None
    random_state: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.recipe, str) or self.recipe not in _SHARES:
            raise HsiAeError(f"recipe must be 'default' or 'paper', not {self.recipe!r}")
        paper = self.recipe == "paper"
        checked = {
            "n_components": check_components(self.n_components) or (_PAPER_COMPONENTS if paper else None),
            "hidden": _count("hidden", self.hidden, int(paper), MAX_HIDDEN),
            "max_iter": _count("max_iter", self.max_iter, 0, 10**9),
            "warmup_steps": _count("warmup_steps", self.warmup_steps, 0, 10**9),
            "train_share": _number("train_share", self.train_share),
            "weight_decay": _number("weight_decay", self.weight_decay),
            "tol": _number("tol", self.tol),
            "random_state": _count("random_state", self.random_state, 0, 2**32 - 1) or 0,
        }
        if self.train_share is not None and not 0 < self.train_share <= 1:
            raise HsiAeError(f"train_share must be above 0 and at most 1, not {self.train_share!r}")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def share(self) -> float:
        return self.train_share or _SHARES[self.recipe]

    def settle(self, n_components: int, n_train: int) -> Settings:
        iterations = min(max(_PIXEL_VISITS // n_train, _FEWEST_ITERATIONS), _MOST_ITERATIONS)
        steps = min(max(n_train // 16, 2000), 4000)
        defaults = {
            "hidden": 256 if n_components <= _FEW_CODES else 128,
            "max_iter": iterations,
            "warmup_steps": steps if self.max_iter is None else _STEPS_AN_ITERATION * self.max_iter,
            "weight_decay": 2.0,
            "tol": 1e-3,
        }
        stated = {name: value for name, value in asdict(self).items() if value is not None}
        stated |= {"n_components": n_components, "train_share": self.share}
        return Settings(**((_PAPER if self.recipe == "paper" else defaults) | stated))


def check_components(value: object) -> int | float | None:
    if value is None:
        return None
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return int(value)
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise HsiAeError(f"components must be a count from 1 or a share of variance below 1, not {value!r}")


def _count(name: str, value: object, low: int, high: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise HsiAeError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)


def _number(name: str, value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real) or not 0 <= float(value) < float("inf"):
        raise HsiAeError(f"{name} must be a number from 0, not {value!r}")
    return float(value)
