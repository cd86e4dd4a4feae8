"""The choices that shape a training run, checked once for every interface."""

from dataclasses import dataclass
from numbers import Integral, Real

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.portable import MAX_HIDDEN

# What None stands for in each recipe.
_DEFAULTS: dict[str, dict[str, float]] = {
    "default": {"hidden": 128, "max_iter": 100, "train_share": 0.9},
    "paper": {"n_components": 60, "hidden": 140, "max_iter": 400, "train_share": 0.8},
}
_WARMUP_STEPS_AN_ITERATION = 20


@dataclass(frozen=True)
class Settings:
    """See ``SparkAutoencoder`` for the meaning of each. Build one with ``resolve``."""

    recipe: str
    n_components: int | float | None
    hidden: int
    max_iter: int
    warmup_steps: int
    train_share: float
    weight_decay: float
    tol: float
    random_state: int

    @classmethod
    def resolve(
        cls,
        *,
        recipe: str = "default",
        n_components: int | float | None = None,
        hidden: int | None = None,
        max_iter: int | None = None,
        warmup_steps: int | None = None,
        train_share: float | None = None,
        weight_decay: float | None = None,
        tol: float | None = None,
        random_state: int = 0,
    ) -> "Settings":
        """Fill in the recipe's defaults and refuse what is out of range."""
        if not isinstance(recipe, str) or recipe not in _DEFAULTS:
            raise HsiAeError(f"recipe must be 'default' or 'paper', not {recipe!r}")
        defaults, paper = _DEFAULTS[recipe], recipe == "paper"
        max_iter = _count("max_iter", max_iter, defaults["max_iter"], low=0)
        usual_steps = 0 if paper else _WARMUP_STEPS_AN_ITERATION * max_iter
        train_share = _number("train_share", train_share, defaults["train_share"])
        if not 0 < train_share <= 1:
            raise HsiAeError(f"train_share must be above 0 and at most 1, not {train_share!r}")
        return cls(
            recipe=recipe,
            n_components=check_components(
                defaults.get("n_components") if n_components is None else n_components
            ),
            hidden=_count("hidden", hidden, defaults["hidden"], low=int(paper), high=MAX_HIDDEN),
            max_iter=max_iter,
            warmup_steps=_count("warmup_steps", warmup_steps, usual_steps, low=0),
            train_share=train_share,
            weight_decay=_number("weight_decay", weight_decay, 0 if paper else 2),
            tol=_number("tol", tol, 0 if paper else 1e-3),
            random_state=_count("random_state", random_state, 0, low=0, high=2**32 - 1),
        )


def check_components(value: object) -> int | float | None:
    if value is None:
        return None
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return int(value)
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise HsiAeError(
        f"the number of components must be a count from 1 or a share of variance between 0 and 1, not {value!r}"
    )


def _count(name: str, value: object, default: float, low: int, high: int = 10**9) -> int:
    if value is None:
        return int(default)
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise HsiAeError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}")
    return int(value)


def _number(name: str, value: object, default: float) -> float:
    if value is None:
        return float(default)
    if not isinstance(value, Real) or not 0 <= float(value) < float("inf"):
        raise HsiAeError(f"{name} must be a number from 0, not {value!r}")
    return float(value)
