"""``detect`` on San Diego's aircraft, and beside Spectral Python.

python -m benchmarks.detect            accuracy, and agreement with Spectral Python
python -m benchmarks.detect --large    time and memory
"""

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import spectral
from rasterio.windows import Window
from scipy.io import loadmat
from sklearn.metrics import roc_auc_score

from benchmarks import scenes
from benchmarks.labelled import row, verdict
from stac_hsi_ae import detect, encode, open_scene

# Each takes an array of shape (rows, columns, bands) and a target.
PEERS = {
    "ace": spectral.ace,
    "mf": spectral.matched_filter,
    "sam": lambda image, target: spectral.spectral_angles(image, target[None])[..., 0],
    "rx": lambda image, _: spectral.rx(image),
}
# The rows of the paper-size scene that are timed. The peer needs several copies of them in float64.
TIMED_ROWS = 768


def scores(source: np.ndarray | Path, method: str, target: np.ndarray, folder: Path) -> np.ndarray:
    library = None if method == "rx" else target
    detect(source, folder / "scores.tif", method=method, library=library, overwrite=True)
    return open_scene(folder / "scores.tif").read()[0]


def difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    """The largest difference between two maps, as a share of the largest score."""
    return f"{np.abs(ours - theirs).max() / np.abs(theirs).max():.0e}"


def accuracy(folder: Path) -> bool:
    cube = scenes.load("sandiego")
    is_aircraft = loadmat(scenes.path("sandiego/sandiego_plane.mat"))["map"] > 0
    target, truth = cube[:, is_aircraft].mean(axis=1), is_aircraft.ravel()
    encode(cube, folder / "archive")
    row(
        "Method",
        "Source: AUC; aircraft in the top 134",
        "Default product",
        "Largest difference from the peer",
    )
    aucs, found = {}, {}
    for method, peer in PEERS.items():
        maps = [scores(source, method, target, folder) for source in (cube, folder / "archive")]
        ranks = [(-each if method == "sam" else each).ravel() for each in maps]
        aucs[method] = [roc_auc_score(truth, each) for each in ranks]
        found[method] = [truth[np.argsort(-each)[: truth.sum()]].sum() for each in ranks]
        expected = peer(cube.transpose(1, 2, 0).astype(float), target)
        cells = [f"{auc:.4f}; {count}" for auc, count in zip(aucs[method], found[method], strict=True)]
        row(f"`{method}`", *cells, difference(maps[0], expected))
    largest_loss = max(source - product for source, product in aucs.values())
    met = verdict("ACE finds 110 aircraft pixels in the product", found["ace"][1] >= 110)
    return verdict("no AUC falls by more than 0.01", largest_loss <= 0.01) and met


def seconds(run: Callable[[], object], repeats: int = 2) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def megabytes(run: Callable[[], object]) -> int:
    """The peak of the arrays that a call allocates."""
    tracemalloc.start()
    run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak >> 20


def speed(folder: Path) -> bool:
    scene = open_scene(scenes.paper_size())
    cube = scene.read(Window(0, 0, scene.meta.width, TIMED_ROWS)).astype(np.float32)
    image = np.ascontiguousarray(cube.transpose(1, 2, 0))
    target = image[500, 300]
    row("Seconds; peak MB", "`detect`", "Spectral Python", "Times faster", "Largest difference")
    ratios = []
    for method, peer in PEERS.items():
        ours, theirs = partial(scores, cube, method, target, folder), partial(peer, image, target)
        times = [seconds(ours), seconds(theirs)]
        ratios.append(times[1] / times[0])
        cells = [f"{each:.2f}; {megabytes(run)}" for each, run in zip(times, (ours, theirs), strict=True)]
        expected = peer(image.astype(float), target.astype(float))
        row(f"`{method}`", *cells, f"{ratios[-1]:.1f}", difference(ours(), expected))
    return verdict("at least twice as fast as Spectral Python", min(ratios) >= 2)


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return (speed if "--large" in sys.argv else accuracy)(Path(folder))


if __name__ == "__main__":
    sys.exit(not main())
