"""Clustering on Salinas-A: Kappa with each ingredient, and the cost of the embeddings.

python -m benchmarks.cluster [--peers]    (--peers adds scikit-learn's Isomap and LLE: slow, and gigabytes)
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn import manifold

from benchmarks import scenes
from benchmarks.labelled import as_pixels, labels, row, verdict
from stac_hsi_ae import analysis, cluster

SEEDS = range(3)
VARIANTS = {
    "Default": {},
    "`--no-spatial`": {"spatial": False},
    "`--no-spatial --reduction isomap`": {"spatial": False, "reduction": "isomap"},
    "`--components 0.95`": {"components": 0.95},
    **{
        f"`--reduction {name}`": {"reduction": name}
        for name in ("isomap", "lle", "autoencoder", "rbm", "sparse")
    },
}


def kappa(cube: np.ndarray, truth: np.ndarray, clusters: int = 6, **options: object) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"clusters": clusters, "labels": truth, "overwrite": True, **options}
        return [
            cluster(cube, Path(folder, "map.tif"), random_state=seed, **settings).metrics["kappa"]
            for seed in SEEDS
        ]


def cost(embedding: object, pixels: np.ndarray) -> tuple[float, float]:
    """Seconds, and the most megabytes that arrays held at once."""
    tracemalloc.start()
    start = time.perf_counter()
    embedding.fit_transform(pixels)
    seconds = time.perf_counter() - start
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def main() -> bool:
    cube, truth = scenes.load("salinas-a"), labels("salinas-a")
    pixels = as_pixels(cube)
    embeddings = {"LandmarkIsomap": analysis.LandmarkIsomap(10), "LandmarkLLE": analysis.LandmarkLLE(10)}
    if "--peers" in sys.argv:
        embeddings["scikit-learn's Isomap"] = manifold.Isomap(n_neighbors=10, n_components=10)
        embeddings["scikit-learn's LLE, sparse solver"] = manifold.LocallyLinearEmbedding(
            n_neighbors=15, n_components=10, eigen_solver="arpack", random_state=0
        )
    costs = [cost(embedding, pixels) for embedding in embeddings.values()]
    row(f"Embedding {len(pixels):,} pixels", "Seconds", "MB")
    for name, (seconds, megabytes) in zip(embeddings, costs, strict=True):
        row(name, f"{seconds:.2f}", f"{megabytes:.0f}")

    masked = np.where(truth > 0, cube, np.nan).astype(np.float32)
    row("Kappa: mean (range)", "Labelled pixels only", "Whole scene")
    found = {}
    for name, options in VARIANTS.items():
        found[name] = [kappa(each, truth, **options) for each in (masked, cube)]
        row(name, *(f"{np.mean(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in found[name]))
    paper = analysis.MixtureClusterer(6, normalise=False, covariance_type="full")
    scored = truth.ravel() > 0
    plain = [paper.fit(each).predict(pixels[scored]) for each in (pixels[scored], pixels)]
    kappas = [analysis.external_measures(truth.ravel()[scored], each)["kappa"] for each in plain]
    row("Plain PCA and full covariances, one seed", *(f"{each:.2f}" for each in kappas))
    return all(
        [
            verdict("Kappa of at least 0.85 on the labelled pixels", np.mean(found["Default"][0]) >= 0.85),
            verdict("embeddings in under 2 s and 300 MB", all(s < 2 and mb < 300 for s, mb in costs[:2])),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
