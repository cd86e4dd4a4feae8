"""An SVM on the codes of Indian Pines, beside PCA and the bands: python -m benchmarks.features"""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import scenes
from benchmarks.labelled import as_pixels, row
from stac_hsi_ae import SparkPCA, encode, open_scene

COMPONENTS = (4, 8, 16)  # The first is the default.
TRAIN_SHARE = 0.1
N_SPLITS = 5
PENALTIES = (3, 10, 30, 100, 1000)
# As multiples of one over the number of features.
GAMMAS = (0.1, 0.25, 0.5, 1, 2)


def accuracy(features: np.ndarray, labels: np.ndarray) -> str:
    """The mean and the standard deviation of the overall accuracy. C and gamma are chosen on the training pixels."""
    features, labels = features[labels > 0], labels[labels > 0]
    grid = {"svc__C": PENALTIES, "svc__gamma": np.divide(GAMMAS, features.shape[1])}
    scores = []
    for seed in range(N_SPLITS):
        train, test, train_labels, test_labels = train_test_split(
            features, labels, train_size=TRAIN_SHARE, stratify=labels, random_state=seed
        )
        # The folds are not stratified, since the smallest class has two training pixels.
        search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), grid, cv=KFold(5))
        scores.append(search.fit(train, train_labels).score(test, test_labels))
    return f"{np.mean(scores):.3f} ± {np.std(scores):.3f}"


def codes(cube: np.ndarray, components: int) -> np.ndarray:
    """The codes (pixel, code) that the COG of a product in the default mode holds."""
    with tempfile.TemporaryDirectory() as folder:
        encode(cube, folder, components=components)
        return as_pixels(open_scene(folder).codes.read())


def main() -> None:
    cube = scenes.load("indian-pines")
    pixels = as_pixels(cube)
    labels = np.load(Path(find_spec("tensorly").origin).parent / "datasets/data/Indian_pines_gt.npy").ravel()
    row("Features", *COMPONENTS)
    print("|---" * (1 + len(COMPONENTS)) + "|")
    row("The product's COG", *(accuracy(codes(cube, count), labels) for count in COMPONENTS))
    for name, scaling in (("PCA in units of the noise", "noise"), ("PCA of the bands as stored", None)):
        scores = (SparkPCA(count, scaling=scaling).fit_transform(pixels) for count in COMPONENTS)
        row(name, *(accuracy(each, labels) for each in scores))
    print(f"\nAll {len(cube)} bands: {accuracy(pixels, labels)}")


if __name__ == "__main__":
    main()
