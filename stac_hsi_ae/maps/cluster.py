"""A scene's pixels in clusters."""

from typing import Any

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.analysis import MixtureClusterer, compare_reductions, external_measures
from stac_hsi_ae.analysis.reductions import REDUCTIONS
from stac_hsi_ae.engine import Engine, open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.apply import outputs_of
from stac_hsi_ae.maps.features import Inputs, view
from stac_hsi_ae.maps.reference.labels import MAX_CLASSES, Labels, read_labels
from stac_hsi_ae.maps.sampling import adjacent_pairs, pixels_at, random_pixels
from stac_hsi_ae.maps.writer import Job, MapResult
from stac_hsi_ae.scene.base import Scene

_FITTED_PIXELS = 8000
_SCORED_PIXELS = 50_000
_BLOCKS, _BLOCK_PIXELS = 8, 1500


def cluster(
    source: Any,
    output: storage.Href,
    *,
    clusters: int,
    reduction: str = "pca",
    components: float = 10,
    spatial: bool = True,
    on: str = "spectra",
    labels: Any = None,
    field: str | None = None,
    unlabelled: int | None = None,
    compare: bool = False,
    probabilities: bool = False,
    random_state: int = 0,
    master: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **opening: Any,
) -> MapResult:
    """Fit a ``MixtureClusterer`` on a sample of the scene, and write each pixel's cluster as a COG.

    ``spatial`` lets the fit use which pixels touch. ``labels`` only score the result; with ``compare`` they
    also rank the reductions on disjoint samples. ``opening`` holds the options of ``open_scene``.
    """
    if not 1 <= clusters <= MAX_CLASSES:
        raise HsiAeError(f"`clusters` must be from 1 to {MAX_CLASSES}, not {clusters}")
    if compare and labels is None:
        raise HsiAeError("`compare` needs `labels` to score the reductions with")
    check_reduction(reduction, components)
    job = Job("cluster", source, output, overwrite, progress, **opening)
    viewed = view(job.scene, on)
    if labels is not None:
        labels = read_labels(labels, job.scene.meta, field=field, unlabelled=unlabelled)
        job.also_reads(labels.files)
    # Codes are centred, so their length is not brightness.
    settings: dict[str, Any] = {
        "n_components": components,
        "normalise": on == "spectra",
        "random_state": random_state,
    }
    with open_engine(master) as engine:
        sample = random_pixels(viewed, _FITTED_PIXELS, engine, random_state, progress)
        inputs = Inputs.of(job.scene, on, sample.live_bands(viewed))
        features, usable = inputs.prepare(viewed, sample.samples, sample.valid)
        if (distinct := len(np.unique(features, axis=0))) < max(clusters, 2):
            raise HsiAeError(
                f"{job.scene.name} has {distinct} different pixels, too few for {clusters} clusters"
            )
        adjacent = adjacent_pairs(sample.pixels[usable], viewed.shape[2]) if spatial else None
        clusterer = MixtureClusterer(clusters, reduction=reduction, **settings).fit(
            features, adjacent=adjacent
        )
        clusterer.inputs_ = inputs
        clusterer.legend_ = {number: f"cluster {number}" for number in range(clusters)}, {}

        shares = ", ".join(
            f"{share:.1%}" for share in np.bincount(clusterer.labels_, minlength=clusters) / len(features)
        )
        lines = [
            f"{clusters} clusters in {clusterer.reduction_.n_components_} dimensions: {shares} of the sample"
        ]
        metrics = {}
        if labels is not None:
            scored, classes = _scored(viewed, inputs, labels, engine, random_state)
            metrics = external_measures(classes, clusterer.predict(scored))
            measures = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
            lines.append(f"Against {len(classes):,} labelled pixels: {measures}")
            if compare:
                lines.append(_comparison(scored, classes, settings))
        function, layers = outputs_of(clusterer, features[:1], probabilities)
        return job.write(clusterer, inputs, function, layers, engine, metrics, "\n".join(lines))


def check_reduction(reduction: str, components: float) -> None:
    if reduction not in REDUCTIONS:
        raise HsiAeError(f"`reduction` is one of {', '.join(REDUCTIONS)}, not {reduction!r}")
    if not (0 < components < 1 or (isinstance(components, int) and 1 <= components <= 4096)):
        raise HsiAeError(f"`components` is a count up to 4096 or a share such as 0.95, not {components}")


def _scored(
    viewed: Scene, inputs: Inputs, labels: Labels, engine: Engine, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    some = np.sort(np.random.default_rng(seed).permutation(len(labels.pixels))[:_SCORED_PIXELS])
    sample = pixels_at(viewed, labels.pixels[some], engine)
    features, usable = inputs.prepare(viewed, sample.samples, sample.valid)
    if not usable.any():
        raise HsiAeError(f"every labelled pixel of {viewed.name} is nodata")
    return features, labels.classes[some][usable]


def _comparison(features: np.ndarray, classes: np.ndarray, settings: dict[str, Any]) -> str:
    if len(classes) < 50 * _BLOCKS:
        raise HsiAeError(f"`compare` needs {50 * _BLOCKS} labelled pixels, and there are {len(classes)}")
    order = np.random.default_rng(settings["random_state"]).permutation(len(classes))
    blocks = [
        (features[rows], classes[rows]) for rows in np.array_split(order[: _BLOCKS * _BLOCK_PIXELS], _BLOCKS)
    ]
    comparison = compare_reductions(blocks, ("none", "pca", "isomap", "lle", "autoencoder"), **settings)
    return f"Kappa of each reduction, without adjacency, on disjoint samples of this scene:\n{comparison}"
