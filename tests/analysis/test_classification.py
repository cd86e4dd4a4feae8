import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_blobs
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from benchmarks import labelled, scenes
from stac_hsi_ae.analysis import MultipleKernelSVC, cross_validated_accuracy
from stac_hsi_ae.analysis.accuracy import Accuracy, block_splits
from stac_hsi_ae.analysis.metric import band_noise


@pytest.fixture(scope="module")
def pines():
    truth = labelled.labels("indian-pines").ravel()
    pixels, classes = scenes.pixels("indian-pines")[truth > 0], truth[truth > 0]
    return train_test_split(pixels, classes, train_size=0.1, test_size=1500, stratify=classes, random_state=1)


@pytest.mark.parametrize(
    "options", [{}, {"kernel": "polynomial"}, {"weights": "alignment"}, {"quasiconformal": True}], ids=str
)
def test_each_variant_reaches_85_percent_on_indian_pines(pines, options):
    train, test, known, unknown = pines
    assert MultipleKernelSVC(probability=False, **options).fit(train, known).score(test, unknown) > 0.85


def test_probabilities_are_calibrated_and_agree_with_the_classes(pines):
    train, test, known, unknown = pines
    fitted = MultipleKernelSVC().fit(train, known)
    probabilities = fitted.predict_proba(test)
    assert np.array_equal(fitted.classes_[probabilities.argmax(axis=1)], fitted.predict(test))
    assert probabilities.max(axis=1).mean() == pytest.approx(fitted.score(test, unknown), abs=0.05)


@pytest.mark.parametrize("classes", [2, 4])
def test_predictions_are_libsvms_on_the_same_kernel(classes):
    points, y = make_blobs(300, centers=classes, cluster_std=1.5, random_state=0)
    fitted = MultipleKernelSVC(quasiconformal=True, probability=False).fit(points[:200], y[:200])
    mapped = fitted.metric_.transform(points)
    kernel = fitted.kernel_(mapped, mapped) * np.outer(fitted.factor_(mapped), fitted.factor_(mapped))
    machine = SVC(C=100, kernel="precomputed").fit(kernel[:200, :200], y[:200])
    assert np.mean(machine.predict(kernel[200:, :200]) == fitted.predict(points[200:])) >= 0.99
    assert fitted.factor_.ratios[1] > fitted.factor_.ratios[0]
    assert np.linalg.eigvalsh(kernel).min() > -1e-8


def test_alignment_prefers_narrow_kernels_for_fine_structure():
    points = np.linspace(0, 1, 300)[:, None]
    widths = [
        MultipleKernelSVC(weights="alignment", probability=False)
        .fit(points, (points[:, 0] * stripes).astype(int) % 2)
        .kernel_.weights
        @ np.arange(8)
        for stripes in (1.999, 7.999)
    ]
    assert widths[1] > widths[0] + 1


def test_noise_is_found_under_a_strong_smooth_signal():
    rng = np.random.default_rng(0)
    noise = np.where(np.arange(20) == 10, 50.0, 5.0)
    found = band_noise(rng.normal(0, 1000, (2000, 1)) + rng.normal(0, noise, (2000, 20)))
    assert found == pytest.approx(noise, rel=0.25)


def test_a_class_of_one_pixel_and_a_constant_band_are_learned():
    points, y = make_blobs(41, centers=2, random_state=0)
    points[-1], y[-1] = 30, 2
    points = np.column_stack([points, np.full(41, 0.1)])
    assert MultipleKernelSVC().fit(points, y).predict_proba(points[-1:]).argmax() == 2


def test_spatial_blocks_expose_a_classifier_that_only_knows_where_it_is():
    positions = np.indices((40, 40)).reshape(2, -1).T
    classes = np.random.default_rng(0).integers(4, size=(5, 5))[*(positions // 8).T]
    scores = [
        cross_validated_accuracy(KNeighborsClassifier(1), positions, classes, at) for at in (None, positions)
    ]
    assert scores[0].overall > 0.85 and scores[1].overall < 0.45
    assert scores[1].confusion.sum() == 1600


@given(st.integers(0, 1000), st.integers(0, 3), st.integers(1, 12))
def test_blocks_test_each_pixel_once_and_keep_the_buffer(seed, buffer, block):
    rng = np.random.default_rng(seed)
    positions = rng.integers(30, size=(80, 2))
    splits = list(block_splits(positions, 5, rng, block, buffer))
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(80))
    for train, test in splits:
        assert (np.abs(positions[train, None] - positions[test]).max(axis=2) > buffer).all()


def test_the_report_has_the_usual_definitions():
    found = Accuracy(np.arange(2), np.array([[3, 1], [2, 4]]))
    assert found.kappa == pytest.approx(cohen_kappa_score([0] * 4 + [1] * 6, [0, 0, 0, 1, 0, 0, 1, 1, 1, 1]))
    assert (found.overall, found.recall[0], found.precision[0]) == (0.7, 0.75, 0.6)
