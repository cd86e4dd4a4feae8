import json

import numpy as np
import pytest
import rasterio
from sklearn.cluster import DBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stac_hsi_ae import HsiAeError, apply, classify, cluster
from tests.support import fields

TRUTH = fields.truth(130, 140)
CUBE = fields.cube(TRUTH)
PIXELS = CUBE.reshape(24, -1).T.astype(float)
SOME, CLASSES = PIXELS[::29], TRUTH.ravel()[::29]


def logistic(classes=CLASSES):
    return make_pipeline(StandardScaler(), LogisticRegression()).fit(SOME, classes)


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (logistic(), "predict"),
        (KMeans(5, random_state=0).fit(SOME), "predict"),
        (GaussianMixture(3, random_state=0).fit(SOME), "predict"),
        (LinearRegression().fit(SOME, SOME[:, :2] / 7), "predict"),
        (make_pipeline(StandardScaler(), PCA(3)).fit(SOME), "transform"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_tile_by_tile_equals_all_at_once(tmp_path, estimator, method):
    found = fields.read(apply(estimator, fields.scene(CUBE), tmp_path / "out.tif").path)
    expected = getattr(estimator, method)(PIXELS).reshape(len(PIXELS), -1)
    np.testing.assert_allclose(found.reshape(len(found), -1).T, expected, rtol=1e-5, atol=1e-5)
    assert (found.dtype == np.uint8) == (expected.dtype.kind == "i")


def test_a_class_map_is_a_cog_with_names_colours_and_an_item(tmp_path):
    names = np.array(["<b>grass & co", "roof", "soil", "water"])
    result = apply(
        logistic(names[CLASSES]),
        fields.scene(CUBE),
        tmp_path / "my map.tif",
        probabilities=True,
        colors={"roof": (1, 2, 3)},
    )
    with rasterio.open(result.path) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (file.crs, file.transform, file.nodata) == (fields.UTM, fields.GRID, 255)
        assert np.array_equal(file.read(1), TRUTH + 1)
        assert file.tags(1)["CLASS_1"] == names[0] and file.colormap(1)[2] == (1, 2, 3, 255)
    assert "<Category>&lt;b&gt;grass &amp; co</Category>" in (tmp_path / "my map.tif.aux.xml").read_text()
    assets = json.loads(result.item.read_text())["assets"]
    assert [each["title"] for each in assets["data"]["classification:classes"]] == list(names)
    assert np.array_equal(fields.read(tmp_path / assets["probabilities"]["href"]).argmax(axis=0), TRUTH)


def test_nodata_stays_and_gaps_and_dead_bands_do_no_harm(tmp_path):
    cube = CUBE.copy()
    cube[5], cube[6], cube[:, :70, :130] = fields.NODATA, -1, fields.NODATA
    cube[np.random.default_rng(0).integers(24, size=TRUTH.shape), *np.indices(TRUTH.shape)] = fields.NODATA
    result = classify(fields.scene(cube), tmp_path / "out.tif", labels=TRUTH + 1, max_samples=200)
    assert np.array_equal(fields.read(result.path)[0], np.where((cube < 0).all(axis=0), 255, TRUTH + 1))
    assert set(range(24)) - set(result.estimator.extractor.bands) == {5, 6}


@pytest.mark.parametrize("fill", [0, -9999])
def test_an_undeclared_border_is_no_cluster(tmp_path, fill):
    cube = np.where(TRUTH == 0, fill, CUBE.astype(np.int32))
    result = cluster(cube, tmp_path / "out.tif", clusters=3, labels=TRUTH + 1)
    assert np.array_equal(fields.read(result.path)[0] == 255, TRUTH == 0) and result.metrics["kappa"] == 1


def test_a_fitted_result_carries_to_a_scene_on_another_scale_but_not_to_other_bands(tmp_path):
    first = cluster(fields.scene(scale=1e-4), tmp_path / "a.tif", clusters=4)
    other = fields.scene(fields.cube(seed=5) * 2 + 1000, scale=5e-5, offset=-0.05)
    assert np.array_equal(
        fields.read(apply(first.estimator, other, tmp_path / "b.tif").path), fields.read(first.path)
    )
    with pytest.raises(HsiAeError, match="differ in wavelength"):
        apply(first.estimator, fields.scene(wavelengths=fields.WAVELENGTHS + 0.2), tmp_path / "c.tif")


class Failing(LinearRegression):
    def predict(self, X):
        if len(X) > 100:
            raise KeyboardInterrupt
        return super().predict(X)


def test_a_failure_keeps_the_earlier_result_and_leaves_nothing(tmp_path):
    scene, output = fields.scene(CUBE), tmp_path / "out.tif"
    apply(logistic(), scene, output)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(HsiAeError, match="`overwrite=True`"):
        apply(logistic(), scene, output)
    with pytest.raises(KeyboardInterrupt):
        apply(Failing().fit(SOME, CLASSES), scene, output, overwrite=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    apply(PCA(2).fit(SOME), scene, output, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.json", "out.tif"]


def test_neither_the_source_nor_the_labels_are_ever_replaced(tmp_path):
    source = fields.write_raster(tmp_path / "scene.tif", fields.cube())
    labels = fields.write_raster(tmp_path / "labels.tif", fields.truth().astype(np.uint8))
    for output in (source, labels):
        with pytest.raises(HsiAeError, match="never replaced"):
            classify(source, output, labels=labels, overwrite=True)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (LogisticRegression(), {}, "not fitted"),
        (DBSCAN(500).fit(SOME), {}, "neither predict nor transform"),
        (PCA(2).fit(SOME[:, :5]), {}, "takes 5 features but fields has 24"),
        (PCA(2).fit(SOME), {"on": "codes"}, "has no codes"),
        (PCA(2).fit(SOME), {"probabilities": True}, "no class probabilities"),
    ],
)
def test_an_unsuitable_estimator_is_refused(tmp_path, estimator, options, message):
    with pytest.raises(HsiAeError, match=message):
        apply(estimator, fields.scene(), tmp_path / "out.tif", **options)
    assert not list(tmp_path.iterdir())


def test_no_class_names_overviews_or_mask_outlive_the_file_that_they_describe(tmp_path):
    scene, output = fields.scene(), tmp_path / "out.tif"
    apply(logistic(), scene, output, probabilities=True)
    written = {path.name for path in tmp_path.iterdir()}
    for name in ("out.tif.ovr", "out.tif.msk", "out_probabilities.tif.aux.xml", "out_probabilities.tif.ovr"):
        (tmp_path / name).write_text("of the earlier map")
    apply(logistic(), scene, output, probabilities=True, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == written


@pytest.mark.parametrize("name", ["out.json", "out.tif.aux.xml", "out.tif.ovr", "out_probabilities.tif"])
def test_a_side_file_in_the_way_is_refused_before_any_pixel_is_read(tmp_path, monkeypatch, name):
    (tmp_path / name).write_text("mine")
    scene = fields.scene()
    monkeypatch.setattr(type(scene), "_read", None)
    with pytest.raises(HsiAeError, match=f"{name} exists"):
        apply(logistic(), scene, tmp_path / "out.tif", probabilities=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
