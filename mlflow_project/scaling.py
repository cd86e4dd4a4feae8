"""The paper's experiments: recipes x worker counts x training shares x repeats, as nested runs."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import product
from typing import Any

import mlflow

import stac_hsi_ae
from mlflow_project.jobs import source_or_demo
from mlflow_project.scaling_report import Trial, report, speed_up_figure
from stac_hsi_ae import tracking
from stac_hsi_ae.engine.session import spark_session
from stac_hsi_ae.engine.standalone import standalone_cluster
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.options import TrainingOptions
from stac_hsi_ae.model.training import TrainResult
from stac_hsi_ae.sources.finding import find_sources
from stac_hsi_ae.training.scenes import open_scenes


def run(
    *,
    workers: Sequence[int],
    shares: Sequence[float],
    recipes: Sequence[str],
    repeats: int,
    components: int,
    max_iter: int,
    master: str,
    worker_cores: int,
    source: str | None = None,
    warmup_steps: int | None = None,
) -> None:
    """Time training under every combination of the settings, and log a table and a plot of the speed-ups.

    Parameters
    ----------
    workers : sequence of int
        The numbers of workers to compare.
    shares : sequence of float
        The shares of the pixels to train on.
    recipes : sequence of str
        ``"default"``, ``"paper"`` or both.
    repeats : int
        How often each combination is run, each time with another seed.
    components, max_iter : int
        As for ``train``.
    master : str
        ``"standalone"`` for a cluster on this machine, ``"local"`` for Spark's local mode, or a spark:// URL.
    worker_cores : int
        The cores of each worker.
    source : str, optional
        The scenes, by default the demo scene.
    warmup_steps : int, optional
        As for ``train``, for the default recipe only.
    """
    if min(*workers, repeats, worker_cores, max_iter) < 1:
        raise HsiAeError("workers, worker_cores, repeats and max_iter are at least 1")
    for recipe, share in product(recipes, shares):
        TrainingOptions(recipe=recipe, train_share=share, n_components=components)  # refuses bad values early
    scenes = open_scenes(find_sources(source_or_demo(source)))
    tracking.log_inputs(scenes, "training")

    def train(recipe: str, **options: Any) -> TrainResult:
        steps = warmup_steps if recipe == "default" else None
        # With tol=0 no run stops early, so that all do the same work.
        return stac_hsi_ae.train(
            scenes, recipe=recipe, components=components, warmup_steps=steps, tol=0, **options
        )

    trials = []
    with _cluster(master, max(workers) * worker_cores) as url:
        for n_workers in sorted(set(workers)):
            cores = n_workers * worker_cores
            with _session(url, cores):
                train(
                    recipes[0], max_iter=1, train_share=min(shares)
                )  # starts the executors' Python, untimed
                for repeat, recipe, share in product(range(repeats), recipes, shares):
                    result = train(recipe, max_iter=max_iter, train_share=share, random_state=repeat)
                    trial = Trial.of(result, n_workers, cores)
                    _log_trial(trial, result, repeat)
                    trials.append(trial)
    text = report(trials)
    mlflow.log_text(text, "scaling.md")
    mlflow.log_figure(speed_up_figure(trials), "speed-up.png")
    print(text)


def _log_trial(trial: Trial, result: TrainResult, repeat: int) -> None:
    name = f"{trial.recipe}, {trial.workers} workers, {trial.share:.0%}, #{repeat + 1}"
    with mlflow.start_run(run_name=name, nested=True):
        tracking.log_values({"workers": trial.workers}, {"iteration_seconds": trial.iteration_seconds})
        tracking.log_fit(result)


@contextmanager
def _cluster(master: str, cores: int) -> Iterator[str]:
    """Yield the master's URL, or "local", starting a cluster on this machine if that is asked for."""
    if master == "standalone":
        pinned = sys.platform == "linux" and cores <= len(os.sched_getaffinity(0))
        with standalone_cluster(cores, pinned=pinned) as cluster:
            yield cluster.url
    elif master == "local" or master.startswith("spark://"):
        yield master
    else:
        raise HsiAeError("master is standalone, local or spark://HOST:PORT")


def _session(url: str, cores: int) -> AbstractContextManager[object]:
    if url == "local":
        return spark_session(f"local[{cores}]")
    settings = {
        "spark.cores.max": str(cores),
        # Start no job until all the cores are there.
        "spark.scheduler.minRegisteredResourcesRatio": "1.0",
    }
    if cores == 1:  # a cluster's default is never below 2
        settings["spark.default.parallelism"] = "1"
    return spark_session(url, settings)
