"""A map of classes, learned from labelled pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from stac_hsi_ae import storage
from stac_hsi_ae.analysis import Accuracy, MultipleKernelSVC, Reduction, cross_validated_accuracy
from stac_hsi_ae.engine import Engine, open_engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.apply import outputs_of
from stac_hsi_ae.maps.cluster import check_reduction
from stac_hsi_ae.maps.features import Inputs, view
from stac_hsi_ae.maps.reference.labels import Labels, read_labels
from stac_hsi_ae.maps.sampling import pixels_at
from stac_hsi_ae.maps.writer import Job, MapResult
from stac_hsi_ae.scene.base import Scene

MAX_SAMPLES = 4000
_MOST_SAMPLES = 20_000  # whose kernel takes 3.2 GB
_CANDIDATES = 50_000


@dataclass(frozen=True, eq=False)
class Training:
    """Labelled pixels: ``features`` (n, n_features), ``classes`` (n,) and (row, column) ``positions``."""

    inputs: Inputs
    features: np.ndarray
    classes: np.ndarray
    positions: np.ndarray

    def accuracies(self, classifier: Any, engine: Engine, **options: Any) -> dict[str, Accuracy]:
        """Under the keys ``random`` and ``spatial``, where the labels allow such folds."""
        found = {
            name: cross_validated_accuracy(
                classifier, self.features, self.classes, where, map=engine.map, **options
            )
            for name, where in (("random", None), ("spatial", self.positions))
        }
        return {name: accuracy for name, accuracy in found.items() if accuracy}


def classify(
    source: Any,
    output: storage.Href,
    *,
    labels: Any,
    field: str | None = None,
    unlabelled: int | None = None,
    on: str = "spectra",
    metric: str = "mahalanobis",
    kernel: str = "rbf",
    weights: str = "average",
    quasiconformal: bool = False,
    reduction: str = "none",
    components: float = 30,
    classifier: Any = None,
    probabilities: bool = False,
    max_samples: int = MAX_SAMPLES,
    block: int | None = None,
    random_state: int = 0,
    master: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **opening: Any,
) -> MapResult:
    """Train on the labelled pixels, score on random folds and on spatial blocks, and map the scene as a COG.

    ``labels`` is a raster, a vector file or an array; see ``read_labels``. ``classifier`` takes the place of
    the ``MultipleKernelSVC`` that ``metric`` to ``quasiconformal`` describe. ``block`` is the side of a
    spatial block in pixels. ``opening`` holds the options of ``open_scene``.
    """
    check_reduction(reduction, components)
    if not 2 <= max_samples <= _MOST_SAMPLES:
        raise HsiAeError(f"`max_samples` must be from 2 to {_MOST_SAMPLES:,}, not {max_samples}")
    job = Job("classify", source, output, overwrite, progress, **opening)
    labels = read_labels(labels, job.scene.meta, field=field, unlabelled=unlabelled)
    job.also_reads(labels.files)

    def build(probability: bool) -> Any:
        last = (
            clone(classifier)
            if classifier is not None
            else MultipleKernelSVC(
                metric=metric,
                kernel=kernel,
                weights=weights,
                quasiconformal=quasiconformal,
                probability=probability,
                random_state=random_state,
            )
        )
        return (
            last
            if reduction == "none"
            else make_pipeline(Reduction(reduction, components, random_state=random_state), last)
        )

    with open_engine(master) as engine:
        training = labelled_pixels(job.scene, labels, engine, on, max_samples, random_state, progress)
        fitted = build(probabilities).fit(training.features, training.classes)
        fitted.inputs_, fitted.legend_ = training.inputs, (labels.names, labels.colors)
        function, layers = outputs_of(fitted, training.features[:1], probabilities)
        scores = training.accuracies(build(False), engine, block=block, random_state=random_state)
        metrics = {f"{name}_accuracy": score.overall for name, score in scores.items()}
        metrics |= {f"{name}_kappa": score.kappa for name, score in scores.items()}
        report = _report(training, labels, [each.name for each in layers[0].classes], scores)
        return job.write(fitted, training.inputs, function, layers, engine, metrics, report)


def labelled_pixels(
    scene: Scene,
    labels: Labels,
    engine: Engine,
    on: str = "spectra",
    max_samples: int = MAX_SAMPLES,
    seed: int = 0,
    progress: bool | None = None,
) -> Training:
    viewed, rng = view(scene, on), np.random.default_rng(seed)
    # More are read than are kept, since many may lie on nodata.
    chosen = _thinned(labels.classes, _CANDIDATES, rng)
    sample = pixels_at(viewed, labels.pixels[chosen], engine, progress)
    if not sample.valid.any():
        raise HsiAeError(f"every labelled pixel of {scene.name} is nodata")
    inputs = Inputs.of(scene, on, sample.live_bands(viewed))
    features, usable = inputs.prepare(viewed, sample.samples, sample.valid)
    classes = labels.classes[chosen][usable]
    if len(np.unique(classes)) < 2:
        raise HsiAeError(f"the labels give the valid pixels of {scene.name} one class, and it takes two")
    kept = _thinned(classes, max_samples, rng)
    positions = np.column_stack(np.divmod(sample.pixels[usable][kept], scene.shape[2]))
    return Training(inputs, features[kept], classes[kept], positions)


def _thinned(classes: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """About ``limit`` places, in order. Classes shrink in proportion, but small ones are spared."""
    _, index, counts = np.unique(classes, return_inverse=True, return_counts=True)
    quotas = np.maximum(counts * limit // len(classes), max(limit // (10 * len(counts)), 1))
    kept = [rng.permutation(np.flatnonzero(index == each))[:quota] for each, quota in enumerate(quotas)]
    return np.sort(np.concatenate(kept))


def _report(training: Training, labels: Labels, names: list[str], scores: dict[str, Accuracy]) -> str:
    classes, counts = np.unique(training.classes, return_counts=True)
    width = max(len("overall accuracy"), *map(len, names))
    heads = {"random": "random folds", "spatial": "spatial blocks"}

    def row(name: str, pixels: str, cells: list[str]) -> str:
        return f"{name:<{width}} {pixels:>7}" + "".join(f"{cell:>19}" for cell in cells)

    lines = [
        row("", "", [heads[name] for name in scores]),
        row("class", "pixels", ["recall precision"] * len(scores)),
    ]
    for at, (name, count) in enumerate(zip(names, counts, strict=True)):
        cells = [f"{score.recall[at]:.1%} {score.precision[at]:9.1%}" for score in scores.values()]
        lines.append(row(name, f"{count:,}", cells))
    lines.append(
        row("overall accuracy", f"{counts.sum():,}", [f"{score.overall:.1%}" for score in scores.values()])
    )
    lines.append(row("kappa", "", [f"{score.kappa:.3f}" for score in scores.values()]))
    if not scores:
        lines = [*lines[1:-2], "Too few pixels are labelled to score the map."]
    elif "spatial" not in scores:
        lines.append("The labels lie too close together for a score on spatial blocks.")
    if len(lost := np.setdiff1d(labels.classes, classes)):
        lines.append(f"Left out, since they label nodata only: {', '.join(map(str, lost))}.")
    if labels.unlabelled is not None:
        lines.append(
            f"The labels state no nodata, so {labels.unlabelled} was taken as unlabelled; "
            "`unlabelled` names another value."
        )
    return "\n".join(line.rstrip() for line in lines)
