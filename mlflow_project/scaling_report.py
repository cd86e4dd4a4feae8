"""The table, the plot and the cost model of the scaling experiments."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Self

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import nnls

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.training import TrainResult

PAPER_PIXELS = round(2678 * 614 * 0.8)  # the rows and columns of the paper's scene, and its training share
PAPER_WORKERS = (1, 2, 4, 8, 16)  # the worker counts of its table


@dataclass(frozen=True)
class Trial:
    """One timed training.

    Attributes
    ----------
    recipe, share, workers
        Its recipe, training share and number of workers.
    pixels : int
        The number of training pixels.
    mse : float
        The held-out error.
    seconds : float
        The time of the whole fit.
    iteration_seconds : float
        The median time of an L-BFGS iteration, or NaN if there was none.
    """

    recipe: str
    share: float
    workers: int
    pixels: int
    mse: float
    seconds: float
    iteration_seconds: float

    @classmethod
    def of(cls, result: TrainResult, workers: int, cores: int) -> Self:
        """Summarise a training, and refuse one that did not get all the cores."""
        parallelism = result.parameters["parallelism"]
        if parallelism != cores:
            raise HsiAeError(f"{workers} workers need {cores} cores, but Spark gave {parallelism}")
        # The first iteration also fills the cache, so it counts only if it is the only one.
        times = result.iteration_seconds[1:] or result.iteration_seconds
        return cls(
            recipe=result.parameters["recipe"],
            share=result.parameters["train_share"],
            workers=workers,
            pixels=result.n_train,
            mse=result.test_mse,
            seconds=result.timings["fit"],
            iteration_seconds=float(np.median(times)) if times else np.nan,
        )

    @property
    def load(self) -> float:
        """The millions of training pixels for each worker."""
        return self.pixels / 1e6 / self.workers


def cost_model(trials: Sequence[Trial]) -> tuple[float, float]:
    """Fit a and b, neither negative, in: seconds an iteration = a + b x millions of training pixels / workers."""
    terms = np.array([(1, trial.load) for trial in trials])
    (fixed, per_million), _ = nnls(terms, np.array([trial.iteration_seconds for trial in trials]))
    return fixed, per_million


def report(trials: Sequence[Trial]) -> str:
    """Write the results as Markdown. Each figure is a mean and a standard deviation over the repeats."""
    header = (
        "Recipe",
        "Share",
        "Workers",
        "Held-out MSE",
        "Fit (s)",
        "Speed-up",
        "Iteration (s)",
        "Speed-up",
    )
    rows = [
        (
            recipe,
            f"{share:.0%}",
            str(workers),
            _mean_and_deviation([trial.mse for trial in group], ".4g"),
            _mean_and_deviation([trial.seconds for trial in group]),
            _mean_and_deviation(_speed_ups(trials, group, "seconds")),
            _mean_and_deviation([trial.iteration_seconds for trial in group], ".3f"),
            _mean_and_deviation(_speed_ups(trials, group, "iteration_seconds")),
        )
        for (recipe, share, workers), group in _group_repeats(trials).items()
    ]
    text = _table(header, rows)
    if len({(trial.share, trial.workers) for trial in trials}) > 1:
        text += "\nSeconds an iteration = a + b x millions of training pixels / workers:\n\n"
        text += _cost_table(trials)
    return text


def speed_up_figure(trials: Sequence[Trial]) -> Figure:
    """Draw the speed-up by workers, of the whole fit and of one iteration, with a column for each recipe."""
    recipes = sorted({trial.recipe for trial in trials})
    counts = sorted({trial.workers for trial in trials})
    shares = sorted({trial.share for trial in trials})
    groups = _group_repeats(trials)
    figure = Figure(figsize=(4.5 * len(recipes), 7), layout="constrained")
    panels = figure.subplots(2, len(recipes), sharex=True, sharey=True, squeeze=False)
    for row, (title, timing) in enumerate((("whole fit", "seconds"), ("one iteration", "iteration_seconds"))):
        for axes, recipe in zip(panels[row], recipes, strict=True):
            axes.plot(counts, np.divide(counts, counts[0]), "k--", label="ideal")
            for share in shares:
                speed_ups = [_speed_ups(trials, groups[recipe, share, count], timing) for count in counts]
                means, deviations = np.mean(speed_ups, axis=1), list(map(_deviation, speed_ups))
                axes.errorbar(counts, means, deviations, marker="o", capsize=3, label=f"{share:.0%} to train")
            axes.set(title=f"{recipe} recipe, {title}", xlabel="workers", ylabel="speed-up", xticks=counts)
    panels[0, 0].legend()
    return figure


def _cost_table(trials: Sequence[Trial]) -> str:
    """Tabulate each recipe's cost model, how well it fits, and what it predicts for the paper's scene."""
    rows = []
    for recipe in sorted({trial.recipe for trial in trials}):
        timed = [trial for trial in trials if trial.recipe == recipe and np.isfinite(trial.iteration_seconds)]
        fixed, per_million = cost_model(timed) if timed else (np.nan, np.nan)
        misfits = [(fixed + per_million * trial.load) / trial.iteration_seconds - 1 for trial in timed]
        rms_misfit = np.sqrt(np.mean(np.square(misfits)))
        projected = [f"{fixed + per_million * PAPER_PIXELS / 1e6 / count:.2f}" for count in PAPER_WORKERS]
        rows.append((recipe, f"{fixed:.3f}", f"{per_million:.2f}", f"{rms_misfit:.0%}", *projected))
    header = ("Recipe", "a (s)", "b (s)", "RMS misfit", *(f"Projected, {count}" for count in PAPER_WORKERS))
    note = f"\nThe projections are seconds an iteration over {PAPER_PIXELS:,} pixels on that many workers.\n"
    return _table(header, rows) + note


def _group_repeats(trials: Sequence[Trial]) -> dict[tuple[str, float, int], list[Trial]]:
    """Group the trials by recipe, share and workers, in that order."""
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.recipe, trial.share, trial.workers].append(trial)
    return dict(sorted(groups.items()))


def _speed_ups(trials: Sequence[Trial], group: list[Trial], timing: str) -> list[float]:
    """Compare the attribute ``timing`` of each repeat with its mean for the same work on the fewest workers."""
    seconds_of = attrgetter(timing)
    fewest_workers = min(trial.workers for trial in trials)
    baseline = _group_repeats(trials)[group[0].recipe, group[0].share, fewest_workers]
    baseline_seconds = float(np.mean([seconds_of(trial) for trial in baseline]))
    return [baseline_seconds / seconds_of(trial) for trial in group]


def _deviation(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def _mean_and_deviation(values: Sequence[float], spec: str = ".2f") -> str:
    mean = format(np.mean(values), spec)
    return f"{mean} ± {_deviation(values):{spec}}" if len(values) > 1 else mean


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
