"""The same analysis on a source and on its product, to show whether compression changed the answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stac_hsi_ae.analysis import MultipleKernelSVC, RegressionUnmixer
from stac_hsi_ae.engine import Engine, open_engine
from stac_hsi_ae.maps.reference.labels import Labels, LabelSource, read_labels
from stac_hsi_ae.maps.reference.library import Library, LibrarySource
from stac_hsi_ae.maps.sampling import sample_pixels
from stac_hsi_ae.maps.training_set import FOLD_NAMES, read_training_set
from stac_hsi_ae.maps.unmix import SAMPLED_PIXELS, fit_unmixer, read_endmembers
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.quality.results import TaskComparison, finite_or_none
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.geolocation import geolocation


@dataclass(frozen=True)
class References:
    """The labels to classify with and the library to unmix with. A task that has none is skipped."""

    labels: Labels | None
    library: Library | None

    @property
    def files(self) -> list[str]:
        """The files that they were read from."""
        return [file for part in (self.labels, self.library) if part is not None for file in part.files]


class _Answers(NamedTuple):
    """What an estimator gives for some pixels of one scene, with those pixels' numbers."""

    numbers: np.ndarray
    values: np.ndarray


def read_references(
    source: Scene,
    labels: LabelSource | None,
    library: LibrarySource | None,
    field: str | None = None,
    library_field: str | None = None,
    unlabelled: int | None = None,
) -> References:
    """Read the labels onto the pixels of ``source``, and the library. The arguments are those of ``evaluate``."""
    argument = "library_field"
    if labels is None and library_field is None and field is not None:
        library_field, argument = field, "field"
    known = None
    if labels is not None:
        known = read_labels(
            labels, source.meta, field=field, unlabelled=unlabelled, located=geolocation(source)
        )
    return References(
        known,
        None if library is None else read_endmembers(library, library_field, argument),
    )


def compare_tasks(
    source: Scene, product: Scene, references: References, library_scale: float | None = None
) -> list[TaskComparison]:
    """Classify and unmix both scenes by the default methods, and set the results side by side.

    Each method is fitted anew on each scene, with the same pixels, folds and seeds. The last row of a task
    compares the two answers pixel by pixel, so its value for the source is that of complete agreement.
    """
    rows = []
    with open_engine() as engine:
        samples = [(scene, sample_pixels(scene, SAMPLED_PIXELS, engine)) for scene in (source, product)]
        if references.labels is not None:
            rows += _compare_classification(samples, references.labels, engine)
        if references.library is not None:
            rows += _compare_unmixing(samples, references.library, library_scale)
    return rows


def _compare_classification(
    samples: Sequence[tuple[Scene, Pixels]], labels: Labels, engine: Engine
) -> list[TaskComparison]:
    scores = []
    answers = []
    for scene, sample in samples:
        training = read_training_set(scene, labels, engine)
        classifier = MultipleKernelSVC(probability=False)
        scores.append(training.cross_validate(classifier, engine))
        classifier.fit(training.features, training.classes)
        features, usable = training.extractor.extract(scene, sample)
        answers.append(_Answers(sample.numbers[usable], classifier.predict(features)))

    on_source, on_product = scores
    rows = [
        _row("classification", f"accuracy on {name}", on_source[kind].overall, on_product[kind].overall)
        for kind, name in FOLD_NAMES.items()
        if kind in on_source and kind in on_product
    ]
    before, after = _at_shared_pixels(*answers)
    rows.append(
        _row("classification", "share of pixels in the source's class", 1.0, np.mean(before == after))
    )
    return rows


def _compare_unmixing(
    samples: Sequence[tuple[Scene, Pixels]], library: Library, scale: float | None
) -> list[TaskComparison]:
    answers = []
    for scene, sample in samples:
        unmixer, _ = fit_unmixer(RegressionUnmixer(), library, scene, sample, scale=scale)
        features, usable = unmixer.extractor.extract(scene, sample)
        answers.append(_Answers(sample.numbers[usable], unmixer.transform(features)))

    before, after = _at_shared_pixels(*answers)
    rows = [
        _row("unmixing", f"mean fraction of {name}", before[:, index].mean(), after[:, index].mean())
        for index, name in enumerate(unmixer.classes_)
    ]
    difference = np.abs(before - after).mean()
    rows.append(_row("unmixing", "mean difference from the source's fractions", 0.0, difference))
    return rows


def _at_shared_pixels(first: _Answers, second: _Answers) -> tuple[np.ndarray, np.ndarray]:
    """Keep the answers for the pixels that could be used in both scenes."""
    _, in_first, in_second = np.intersect1d(first.numbers, second.numbers, return_indices=True)
    return first.values[in_first], second.values[in_second]


def _row(task: str, measure: str, source: float, product: float) -> TaskComparison:
    return {
        "task": task,
        "measure": measure,
        "source": finite_or_none(source),
        "product": finite_or_none(product),
    }
