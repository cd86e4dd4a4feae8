"""Training at the paper's size: python -m benchmarks.paper_size command | workers | memory | threads

``command`` times the whole command beside the paper's recipe in scikit-learn, and ``workers`` an iteration on
one standalone worker and on two. At ten times the size, ``memory`` watches a cluster's driver and ``threads``
a run without Spark.
"""

import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import rasterio
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import minmax_scale

from benchmarks import scenes
from stac_hsi_ae import train
from stac_hsi_ae.engine.session import spark_session
from stac_hsi_ae.engine.standalone import standalone_cluster

PAPER_ITERATIONS, PAPER_SHARE = 400, 0.8
SAMPLE_ROWS, SAMPLE_ITERATIONS = 64, 20
SHORT = ("--components", "8", "--max-iter", "2", "--warmup-steps", "500")


def train_command(source: Path, folder: str, *options: str) -> list[str]:
    return [sys.executable, "-m", "stac_hsi_ae", "train", str(source), "-o", f"{folder}/model.npz", *options]


def papers_recipe(source: Path) -> float:
    """Seconds for MLPRegressor on all cores, given float32, scaled up from a sample and a few iterations."""
    with rasterio.open(source) as scene:
        sample = scene.read(window=((0, SAMPLE_ROWS), (0, scene.width))).reshape(scene.count, -1).T
        n_train = PAPER_SHARE * scene.height * scene.width
    sample = minmax_scale(np.ascontiguousarray(sample, np.float32))
    network = MLPRegressor(
        hidden_layer_sizes=(140, 60, 140), solver="lbfgs", max_iter=SAMPLE_ITERATIONS, tol=0, random_state=0
    )
    warnings.simplefilter("ignore", ConvergenceWarning)
    started = time.perf_counter()
    network.fit(sample, sample)
    return (time.perf_counter() - started) * PAPER_ITERATIONS / network.n_iter_ * n_train / len(sample)


def command() -> None:
    source = scenes.paper_size()
    theirs = papers_recipe(source)
    print(f"The paper's recipe in scikit-learn: {theirs:,.0f} s")
    for master in (["--master", "local[2]"], []):
        with tempfile.TemporaryDirectory() as folder:
            started = time.perf_counter()
            subprocess.run(train_command(source, folder, "--components", "60", *master), check=True)
            ours = time.perf_counter() - started
        print(
            f"train {' '.join(master)}: {ours:.1f} s, {theirs / ours:.0f} times faster (target 50 on Spark)"
        )


def workers() -> None:
    seconds = {}
    with standalone_cluster(2, pinned=True) as cluster:
        for count in (1, 2):
            cores = {"spark.cores.max": str(count), "spark.scheduler.minRegisteredResourcesRatio": "1"}
            with spark_session(cluster.url, cores):
                fit = train(scenes.paper_size(), components=60, max_iter=7, warmup_steps=200, tol=0)
            seconds[count] = statistics.median(fit.iteration_seconds)
            print(f"{count} workers: {seconds[count]:.2f} s an iteration, {fit.timings['fit']:.1f} s in all")
    print(f"Speed-up of an iteration: {seconds[1] / seconds[2]:.2f} (target 1.8)")


def peak_megabytes(arguments: list[str]) -> float:
    """The most that a command and its children, such as the driver's JVM, hold at once."""
    process, peak = psutil.Popen(arguments), 0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(
                peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)])
            )
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit("training failed")
    return peak / 1e6


def memory() -> None:
    with standalone_cluster(2, memory="1g") as cluster, tempfile.TemporaryDirectory() as folder:
        peak = peak_megabytes(train_command(scenes.paper_size(10), folder, *SHORT, "--master", cluster.url))
    print(f"The driver's Python and JVM together: at most {peak:,.0f} MB (target 1,000)")


def threads() -> None:
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            peak = peak_megabytes(train_command(scenes.paper_size(times), folder, *SHORT))
        print(f"{times} times the size: at most {peak:,.0f} MB")


if __name__ == "__main__":
    {"command": command, "workers": workers, "memory": memory, "threads": threads}[sys.argv[1]]()
