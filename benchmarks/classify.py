"""Classification: overall accuracy with each ingredient and on the product, beside a cross-validated SVM.

python -m benchmarks.classify
"""

import sys
import time
import warnings

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import scenes
from benchmarks.labelled import as_pixels, compressed, labels, row, verdict
from stac_hsi_ae.analysis import MultipleKernelSVC, Reduction, cross_validated_accuracy

SHARES = {"indian-pines": 0.10, "salinas-a": 0.01}
PEER = "RBF SVM, 3-fold search over 16 settings"
GRID = {"svc__C": [1, 10, 100, 1000], "svc__gamma": [1e-4, 1e-3, 1e-2, 1e-1]}


def ours(**options: object) -> MultipleKernelSVC:
    return MultipleKernelSVC(probability=False, **options)


CLASSIFIERS = {
    PEER: GridSearchCV(make_pipeline(StandardScaler(), SVC()), GRID, cv=3),
    "Default": ours(),
    "`--probabilities`": MultipleKernelSVC(),
    "`--metric euclidean`": ours(metric="euclidean"),
    "`--kernel polynomial`": ours(kernel="polynomial"),
    "`--weights alignment`": ours(weights="alignment"),
    "`--quasiconformal`": ours(quasiconformal=True),
    **{
        f"`--reduction {name}`": make_pipeline(Reduction(name, 30), ours())
        for name in ("pca", "rbm", "sparse")
    },
}


def splits(name: str) -> list[tuple[np.ndarray, np.ndarray]]:
    """Five splits of flat pixel indices. The pixels that defaults were chosen on are never scored."""
    truth = labels(name).ravel()
    labelled = np.flatnonzero(truth)
    tuning, *scoring = (
        train_test_split(labelled, train_size=SHARES[name], stratify=truth[labelled], random_state=seed)
        for seed in range(6)
    )
    return [
        (train, np.setdiff1d(test, tuning[0]) if name == "indian-pines" else test) for train, test in scoring
    ]


def score(classifier: object, pixels: np.ndarray, name: str) -> tuple[float, float]:
    """The mean accuracy in percent, and the median seconds to fit."""
    truth, accuracies, seconds = labels(name).ravel(), [], []
    for train, test in splits(name):
        start = time.perf_counter()
        fitted = clone(classifier).fit(pixels[train], truth[train])
        seconds.append(time.perf_counter() - start)
        accuracies.append(100 * fitted.score(pixels[test], truth[test]))
    return float(np.mean(accuracies)), float(np.median(seconds))


def on_blocks(pixels: np.ndarray, name: str) -> str:
    """Cross-validation within the first split's training pixels, on random folds and on spatial blocks."""
    truth, (train, _) = labels(name), splits(name)[0]
    positions = np.column_stack(np.divmod(train, truth.shape[1]))
    found = (
        cross_validated_accuracy(ours(), pixels[train], truth.ravel()[train], at) for at in (None, positions)
    )
    return "; ".join(f"{100 * each.overall:.1f}" for each in found)


def main() -> bool:
    warnings.simplefilter("ignore")
    cubes = {name: scenes.load(name) for name in SHARES}
    products = {name: compressed(cube) for name, cube in cubes.items()}
    runs = {name: (classifier, cubes) for name, classifier in CLASSIFIERS.items()}
    runs["Default, on the product"] = ours(), {name: product[0] for name, product in products.items()}
    runs["Default, `--on codes`"] = ours(), {name: product[1] for name, product in products.items()}
    row("Accuracy (seconds to fit)", *SHARES)
    found = {}
    for title, (classifier, inputs) in runs.items():
        found[title] = np.array([score(classifier, as_pixels(inputs[name]), name) for name in SHARES])
        row(title, *(f"{accuracy:.1f} ({seconds:.2f} s)" for accuracy, seconds in found[title]))
    row("Random folds; spatial blocks", *(on_blocks(as_pixels(cube), name) for name, cube in cubes.items()))
    accuracy, loss = found["Default"][:, 0], found["Default"][:, 0] - found["Default, on the product"][:, 0]
    return all(
        [
            verdict("85% on Indian Pines", accuracy[0] >= 85),
            verdict("97% on Salinas-A", accuracy[1] >= 97),
            verdict(
                "fits faster than the peer", (found["`--probabilities`"][:, 1] < found[PEER][:, 1]).all()
            ),
            verdict(f"loses at most one point on the product: {loss.round(2)}", (loss <= 1).all()),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
