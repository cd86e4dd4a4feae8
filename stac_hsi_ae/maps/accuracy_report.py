"""The table of accuracies that ``classify`` prints."""

from collections.abc import Mapping, Sequence

import numpy as np

from stac_hsi_ae.analysis import Accuracy
from stac_hsi_ae.maps.reference.labels import Labels
from stac_hsi_ae.maps.training_set import FOLD_NAMES


def accuracy_report(
    trained_classes: np.ndarray, names: Sequence[str], scores: Mapping[str, Accuracy], labels: Labels
) -> str:
    """Tabulate each class's recall and precision, and say what could not be scored or was assumed.

    Parameters
    ----------
    trained_classes : ndarray of shape (n_pixels,)
        The class of each training pixel.
    names : sequence of str
        The name of each of those classes, in rising order of the classes.
    scores : dict of str to Accuracy
        The cross-validations that were possible, under the keys of ``FOLD_NAMES``.
    labels : Labels
        All labels, also those that no training pixel has.
    """
    classes, counts = np.unique(trained_classes, return_counts=True)
    lines = _table(names, counts, scores)
    if not scores:
        lines.append("Too few pixels are labelled to score the map.")
    elif "spatial" not in scores:
        lines.append("The labels lie too close together for a score on spatial blocks.")
    left_out = np.setdiff1d(labels.classes, classes)
    if len(left_out):
        lines.append(f"Left out, since they label nodata only: {', '.join(map(str, left_out))}.")
    if labels.unlabelled is not None:
        lines.append(
            f"The labels state no nodata, so {labels.unlabelled} was taken as unlabelled; "
            "`unlabelled` names another value."
        )
    return "\n".join(lines)


def _table(names: Sequence[str], counts: np.ndarray, scores: Mapping[str, Accuracy]) -> list[str]:
    """Lay out a row for each class, with a column for each kind of fold."""
    width = max(len("overall accuracy"), *map(len, names))
    accuracies = list(scores.values())

    def line(name: str, pixels: str, cells: Sequence[str]) -> str:
        columns = "".join(f"{cell:>19}" for cell in cells)
        return f"{name:<{width}} {pixels:>7}{columns}".rstrip()

    body = [line("class", "pixels", ["recall precision"] * len(accuracies))]
    for index, (name, count) in enumerate(zip(names, counts, strict=True)):
        cells = [f"{score.recall[index]:.1%} {score.precision[index]:9.1%}" for score in accuracies]
        body.append(line(name, f"{count:,}", cells))
    if not scores:
        return body
    return [
        line("", "", [FOLD_NAMES[kind] for kind in scores]),
        *body,
        line("overall accuracy", f"{counts.sum():,}", [f"{score.overall:.1%}" for score in accuracies]),
        line("kappa", "", [f"{score.kappa:.3f}" for score in accuracies]),
    ]
