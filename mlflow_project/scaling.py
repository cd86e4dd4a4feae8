"""The paper's experiments: recipes x worker counts x training shares x repeats, as nested runs."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
from stac_hsi_ae.model.settings import Options
from stac_hsi_ae.training.partitions import open_scenes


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
    """``master`` is standalone (a cluster on this machine), local (Spark's local mode) or a spark:// URL."""
    if min(*workers, repeats, worker_cores, max_iter) < 1:
        raise HsiAeError("workers, worker_cores, repeats and max_iter are at least 1")
    for recipe, share in product(recipes, shares):
        Options(recipe=recipe, train_share=share, n_components=components)
    scenes = open_scenes(source_or_demo(source))
    tracking.log_inputs(scenes, "training")

    def fit(recipe: str, **settings: Any) -> Any:
        steps = warmup_steps if recipe == "default" else None
        # With tol=0 no run stops early, so that all do the same work.
        return stac_hsi_ae.train(
            scenes, recipe=recipe, components=components, warmup_steps=steps, tol=0, **settings
        )

    trials = []
    with _cluster(master, max(workers) * worker_cores) as url:
        for count in sorted(set(workers)):
            with _session(url, count * worker_cores):
                fit(recipes[0], max_iter=1, train_share=min(shares))  # starts the executors' Python, untimed
                for repeat, recipe, share in product(range(repeats), recipes, shares):
                    result = fit(recipe, max_iter=max_iter, train_share=share, random_state=repeat)
                    trials.append(trial := Trial.of(result, count, count * worker_cores))
                    with mlflow.start_run(
                        run_name=f"{recipe}, {count} workers, {share:.0%}, #{repeat + 1}", nested=True
                    ):
                        tracking.log_values(
                            {"workers": count}, {"iteration_seconds": trial.iteration_seconds}
                        )
                        tracking.log_fit(result)
    text = report(trials)
    mlflow.log_text(text, "scaling.md")
    mlflow.log_figure(speed_up_figure(trials), "speed-up.png")
    print(text)


@contextmanager
def _cluster(master: str, cores: int) -> Iterator[str]:
    if master == "standalone":
        pinned = sys.platform == "linux" and cores <= len(os.sched_getaffinity(0))
        with standalone_cluster(cores, pinned=pinned) as cluster:
            yield cluster.url
    elif master == "local" or master.startswith("spark://"):
        yield master
    else:
        raise HsiAeError("master is standalone, local or spark://HOST:PORT")


def _session(url: str, cores: int) -> Any:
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
