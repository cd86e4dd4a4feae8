"""The same analysis on a source and on its product, to show whether compression changed the answer."""

from typing import Any, NamedTuple

import numpy as np

from stac_hsi_ae.analysis import MultipleKernelSVC, RegressionUnmixer
from stac_hsi_ae.engine import Engine, open_engine
from stac_hsi_ae.maps.classify import labelled_pixels
from stac_hsi_ae.maps.reference.labels import read_labels
from stac_hsi_ae.maps.reference.library import Library, read_library
from stac_hsi_ae.maps.sampling import Sample, random_pixels
from stac_hsi_ae.maps.unmix import SAMPLED_PIXELS, fit_unmixer
from stac_hsi_ae.scene.base import Scene


class Row(NamedTuple):
    task: str
    measure: str
    source: float
    product: float


def compare_tasks(
    source: Scene,
    product: Scene,
    *,
    labels: Any = None,
    library: Any = None,
    field: str | None = None,
    unlabelled: int | None = None,
    library_scale: float | None = None,
) -> list[Row]:
    """Classify both scenes with ``labels`` and unmix both with ``library``, by the default methods.

    Each is fitted anew on each scene, with the same pixels, folds and seeds. The last row of a task compares
    the two answers pixel by pixel, so its value for the source is that of complete agreement.
    """
    rows = []
    with open_engine() as engine:
        if labels is not None:
            labels = read_labels(labels, source.meta, field=field, unlabelled=unlabelled)
        if library is not None and not isinstance(library, Library):
            library = read_library(library, field)
        samples = [(scene, random_pixels(scene, SAMPLED_PIXELS, engine)) for scene in (source, product)]
        if labels is not None:
            rows += _classification(samples, labels, engine)
        if library is not None:
            rows += _unmixing(samples, library, library_scale)
    return rows


def _classification(samples: list[tuple[Scene, Sample]], labels: Any, engine: Engine) -> list[Row]:
    scores, maps = [], []
    for scene, sample in samples:
        training = labelled_pixels(scene, labels, engine)
        classifier = MultipleKernelSVC(probability=False)
        scores.append(training.accuracies(classifier, engine))
        features, usable = training.inputs.prepare(scene, sample.samples, sample.valid)
        classifier.fit(training.features, training.classes)
        maps.append((sample.pixels[usable], classifier.predict(features)))
    before, after = _at_shared_pixels(maps)
    folds = {"random": "random folds", "spatial": "spatial blocks"}
    return [
        *(
            Row("classification", f"accuracy on {folds[name]}", score.overall, scores[1][name].overall)
            for name, score in scores[0].items()
            if name in scores[1]
        ),
        Row("classification", "share of pixels in the source's class", 1.0, float(np.mean(before == after))),
    ]


def _unmixing(samples: list[tuple[Scene, Sample]], library: Library, scale: float | None) -> list[Row]:
    maps = []
    for scene, sample in samples:
        unmixer = RegressionUnmixer()
        fit_unmixer(unmixer, library, scene, sample, scale=scale)
        features, usable = unmixer.inputs_.prepare(scene, sample.samples, sample.valid)
        maps.append((sample.pixels[usable], unmixer.transform(features)))
    before, after = _at_shared_pixels(maps)
    means = zip(unmixer.classes_, before.mean(axis=0), after.mean(axis=0), strict=True)
    return [
        *(
            Row("unmixing", f"mean fraction of {name}", float(one), float(other))
            for name, one, other in means
        ),
        Row(
            "unmixing",
            "mean difference from the source's fractions",
            0.0,
            float(np.abs(before - after).mean()),
        ),
    ]


def _at_shared_pixels(maps: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    (pixels, answers), (other_pixels, other_answers) = maps
    _, here, there = np.intersect1d(pixels, other_pixels, return_indices=True)
    return answers[here], other_answers[there]
