import json
import pickle

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from stac_hsi_ae import HsiAeError, apply, classify, cluster, unmix
from stac_hsi_ae.maps.reference.library import Library
from tests.support import fields

TRUTH = fields.truth()
CUBE = fields.cube()
CUBE[0] = 7  # a constant band, which is no feature
SCENE = fields.scene(CUBE, scale=1e-4)
FEATURES = CUBE[1:].reshape(23, -1).T * 1e-4
LIBRARY = Library(*fields.library(), fields.WAVELENGTHS)


def legend(result):
    classes = json.loads(result.item.read_text())["assets"]["data"]["classification:classes"]
    return [each["title"] for each in classes]


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    return cluster(SCENE, tmp_path_factory.mktemp("clusters") / "first.tif", clusters=4)


def test_it_predicts_and_shows_what_was_fitted(clusters):
    estimator = clusters.estimator
    assert np.array_equal(estimator.predict(FEATURES), fields.read(clusters.path).ravel())
    assert (estimator.n_clusters, estimator.n_features_in_, estimator.reduction_.n_components_) == (4, 23, 10)
    assert not hasattr(estimator, "transform") and not hasattr(estimator, "fit_predict")


def test_it_maps_the_same_after_pickling(clusters, tmp_path):
    again = apply(pickle.loads(pickle.dumps(clusters.estimator)), SCENE, tmp_path / "again.tif")
    assert np.array_equal(fields.read(again.path), fields.read(clusters.path))
    assert legend(again) == [f"cluster {number}" for number in range(4)]


def test_a_clone_keeps_the_bands_the_units_and_the_legend(clusters, tmp_path):
    twin = clone(clusters.estimator).set_params(estimator__n_clusters=2)
    with pytest.raises(HsiAeError, match="MixtureClusterer is not fitted"):
        apply(twin, SCENE, tmp_path / "again.tif")
    again = apply(twin.fit(FEATURES), SCENE, tmp_path / "again.tif")
    assert np.array_equal(fields.read(again.path).ravel(), twin.predict(FEATURES))
    assert legend(again) == ["cluster 0", "cluster 1"] and clusters.estimator.n_clusters == 4


def test_a_given_classifier_is_left_alone_and_the_result_is_a_classifier(tmp_path):
    given = LogisticRegression()
    fitted = classify(
        SCENE, tmp_path / "map.tif", labels=TRUTH + 1, classifier=given, max_samples=200
    ).estimator
    assert vars(given) == vars(LogisticRegression())
    assert is_classifier(fitted) and fitted.coef_.shape == (4, 23)
    assert cross_val_score(fitted, FEATURES, TRUTH.ravel(), cv=2).min() == 1


def test_mesma_keeps_its_layers_when_it_is_applied_or_fitted_again(tmp_path):
    fitted = unmix(SCENE, tmp_path / "first.tif", library=LIBRARY, method="mesma").estimator
    apply(fitted, SCENE, tmp_path / "applied.tif")
    unmix(SCENE, tmp_path / "refitted.tif", library=LIBRARY, method=fitted)
    for name in ("applied", "refitted"):
        assert np.array_equal(
            fields.read(tmp_path / f"{name}_models.tif"), fields.read(tmp_path / "first_models.tif")
        )
