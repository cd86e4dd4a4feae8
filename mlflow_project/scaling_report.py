"""The table, the plot and the cost model of the scaling experiments."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import nnls

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.training import TrainResult

# The training pixels of the paper's scene, and the worker counts of its table.
PAPER_PIXELS = round(2678 * 614 * 0.8)
PAPER_WORKERS = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class Trial:
    """``iteration_seconds`` is the median time of an L-BFGS iteration."""

    recipe: str
    share: float
    workers: int
    pixels: int
    mse: float
    seconds: float
    iteration_seconds: float

    @classmethod
    def of(cls, fit: TrainResult, workers: int, cores: int) -> Self:
        given = fit.parameters
        if given["parallelism"] != cores:
            raise HsiAeError(f"{workers} workers need {cores} cores, but Spark gave {given['parallelism']}")
        # The first iteration also fills the cache.
        typical = float(np.median(fit.iteration_seconds[1:] or fit.iteration_seconds or [np.nan]))
        return cls(
            given["recipe"],
            given["train_share"],
            workers,
            fit.n_train,
            fit.test_mse,
            fit.timings["fit"],
            typical,
        )


def cost_model(trials: Sequence[Trial]) -> tuple[float, float]:
    """The least-squares a and b of: seconds an iteration = a + b x millions of training pixels / workers."""
    terms = np.array([(1, trial.pixels / 1e6 / trial.workers) for trial in trials])
    (fixed, per_million), _ = nnls(terms, np.array([trial.iteration_seconds for trial in trials]))
    return fixed, per_million


def report(trials: Sequence[Trial]) -> str:
    """Markdown. Each figure is a mean and a standard deviation over the repeats."""
    rows = [
        (
            *(recipe, f"{share:.0%}", str(workers)),
            _spread([trial.mse for trial in group], ".4g"),
            _spread([trial.seconds for trial in group]),
            _spread(_speed_ups(trials, group, _seconds)),
            _spread([trial.iteration_seconds for trial in group], ".3f"),
            _spread(_speed_ups(trials, group, _iteration_seconds)),
        )
        for (recipe, share, workers), group in _grouped(trials).items()
    ]
    heads = (
        "Recipe",
        "Share",
        "Workers",
        "Held-out MSE",
        "Fit (s)",
        "Speed-up",
        "Iteration (s)",
        "Speed-up",
    )
    text = _table(heads, rows)
    if len({(trial.share, trial.workers) for trial in trials}) > 1:
        text += "\nSeconds an iteration = a + b x millions of training pixels / workers:\n\n" + _costs(trials)
    return text


def speed_up_figure(trials: Sequence[Trial]) -> Figure:
    recipes, counts = sorted({trial.recipe for trial in trials}), sorted({trial.workers for trial in trials})
    figure = Figure(figsize=(4.5 * len(recipes), 7), layout="constrained")
    panels = figure.subplots(2, len(recipes), sharex=True, sharey=True, squeeze=False)
    groups = _grouped(trials)
    for row, (title, seconds) in enumerate((("whole fit", _seconds), ("one iteration", _iteration_seconds))):
        for axes, recipe in zip(panels[row], recipes, strict=True):
            axes.plot(counts, np.divide(counts, counts[0]), "k--", label="ideal")
            for share in sorted({trial.share for trial in trials}):
                ratios = np.array([_speed_ups(trials, groups[recipe, share, n], seconds) for n in counts])
                deviations = [_deviation(values) for values in ratios]
                axes.errorbar(
                    counts, ratios.mean(1), deviations, marker="o", capsize=3, label=f"{share:.0%} to train"
                )
            axes.set(title=f"{recipe} recipe, {title}", xlabel="workers", ylabel="speed-up", xticks=counts)
    panels[0, 0].legend()
    return figure


def _costs(trials: Sequence[Trial]) -> str:
    rows = []
    for recipe in sorted({trial.recipe for trial in trials}):
        own = [trial for trial in trials if trial.recipe == recipe and np.isfinite(trial.iteration_seconds)]
        fixed, per_million = cost_model(own) if own else (np.nan, np.nan)
        misses = [(fixed + per_million * t.pixels / 1e6 / t.workers) / t.iteration_seconds - 1 for t in own]
        projected = (f"{fixed + per_million * PAPER_PIXELS / 1e6 / n:.2f}" for n in PAPER_WORKERS)
        miss = np.sqrt(np.mean(np.square(misses)))
        rows.append((recipe, f"{fixed:.3f}", f"{per_million:.2f}", f"{miss:.0%}", *projected))
    heads = ("Recipe", "a (s)", "b (s)", "RMS misfit", *(f"Projected, {n}" for n in PAPER_WORKERS))
    note = f"\nThe projections are seconds an iteration over {PAPER_PIXELS:,} pixels on that many workers.\n"
    return _table(heads, rows) + note


def _seconds(trial: Trial) -> float:
    return trial.seconds


def _iteration_seconds(trial: Trial) -> float:
    return trial.iteration_seconds


def _grouped(trials: Sequence[Trial]) -> dict[tuple[str, float, int], list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.recipe, trial.share, trial.workers].append(trial)
    return dict(sorted(groups.items()))


def _speed_ups(trials: Sequence[Trial], group: list[Trial], seconds: Callable[[Trial], float]) -> list[float]:
    """Against the mean time of the same work on the fewest workers."""
    slowest = _grouped(trials)[group[0].recipe, group[0].share, min(trial.workers for trial in trials)]
    return [float(np.mean(list(map(seconds, slowest)))) / seconds(trial) for trial in group]


def _deviation(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def _spread(values: Sequence[float], form: str = ".2f") -> str:
    return f"{np.mean(values):{form}}" + (f" ± {_deviation(values):{form}}" if len(values) > 1 else "")


def _table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (heads, ["---"] * len(heads), *rows))
