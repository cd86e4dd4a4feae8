import json

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stac_hsi_ae import HsiAeError, apply, classify, cluster
from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.maps.features import bridged
from stac_hsi_ae.maps.sampling import adjacent_pairs, random_pixels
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
    assert set(range(24)) - set(result.estimator.inputs_.bands) == {5, 6}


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


def test_a_sample_depends_on_position_only_and_comes_in_touching_pairs():
    with open_engine() as engine:
        narrow, wide = (random_pixels(fields.scene(CUBE.astype(kind)), 1000, engine) for kind in ("i2", "f8"))
        other = random_pixels(fields.scene(CUBE), 1000, engine, seed=1)
    assert np.array_equal(narrow.pixels, wide.pixels) and np.array_equal(
        narrow.samples, PIXELS[narrow.pixels]
    )
    assert 1000 <= len(narrow.pixels) <= 1001 and np.isin(other.pixels, narrow.pixels).mean() < 0.2
    assert np.bincount(TRUTH.ravel()[narrow.pixels]).min() > 190
    first, second = (
        np.array(np.divmod(narrow.pixels[side], 140)) for side in adjacent_pairs(narrow.pixels, 140).T
    )
    steps = second - first
    assert (steps.sum(axis=0) == 1).all() and steps.sum(axis=1).min() > 200


@given(st.lists(st.booleans(), min_size=1, max_size=12).filter(any))
def test_gaps_are_bridged_as_numpy_interpolates(valid):
    valid = np.array(valid)
    bands, values = np.arange(len(valid)), np.random.default_rng(0).random(len(valid))
    found = bridged(np.where(valid, values, np.nan)[None], valid[None])[0]
    assert found == pytest.approx(np.interp(bands, bands[valid], values[valid]))
