"""Codes as features: an RBF SVM on Indian Pines, for PCA and the autoencoder, as stored and scaled by noise.

python -m benchmarks.features
"""

import sys

import numpy as np
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from tensorly.datasets import load_indian_pines

from benchmarks.labelled import row, verdict
from stac_hsi_ae import SparkAutoencoder, SparkPCA

COUNTS = (4, 8, 16)


def accuracy(features: np.ndarray, classes: np.ndarray) -> float:
    """Give the mean overall accuracy of five splits that train on 10% of the labelled pixels."""
    splits = StratifiedShuffleSplit(5, train_size=0.1, random_state=0)
    classifier = make_pipeline(StandardScaler(), SVC(C=100))
    labelled = classes > 0
    return cross_val_score(classifier, features[labelled], classes[labelled], cv=splits).mean()


def main() -> bool:
    scene = load_indian_pines()
    pixels, classes = scene.tensor.reshape(-1, 200), scene.ticks[0].ravel()
    row("Codes", *COUNTS)
    found = {}
    for scaling in (None, "noise"):
        for estimator in (SparkPCA, SparkAutoencoder):
            name = f"`{estimator.__name__}(scaling={scaling!r})`"
            codes = (estimator(count, scaling=scaling).fit_transform(pixels) for count in COUNTS)
            found[estimator, scaling] = [accuracy(each, classes) for each in codes]
            row(name, *(f"{value:.3f}" for value in found[estimator, scaling]))
    print(f"All 200 bands: {accuracy(pixels, classes):.3f}")
    return verdict("0.84 with 16 codes in units of noise", found[SparkAutoencoder, "noise"][-1] >= 0.84)


if __name__ == "__main__":
    sys.exit(not main())
