"""Every analysis sees only the spectra of a scene that has a border with gains, and bands of other things."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from stac_hsi_ae import classify, cluster, detect, encode, open_scene, similar, train, unmix
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band
from tests.support import fields

BORDER = 6  # columns
FILL = np.rint(np.linspace(-200, 300, 24))


def cluttered():
    """The fields, then an alpha band, and an elevation in two units whose stripes would outweigh them."""
    cube = fields.cube()
    cube[:, :, :BORDER] = FILL[:, None, None]
    stripes = np.indices((40, 48))[0] % 3 * 4000 + np.random.default_rng(0).integers(0, 20, (40, 48))
    others = np.array([255 - stripes // 4000, stripes, 3 * stripes + stripes % 2], "i2")
    meta = fields.scene().meta
    bands = (*meta.bands, Band(color="alpha"), Band("metres"), Band("feet"))
    return ArrayScene(np.vstack([cube, others]), replace(meta, bands=bands), name="fields")


@pytest.fixture(scope="module")
def product(tmp_path_factory):
    return encode(cluttered(), tmp_path_factory.mktemp("archive")).items[0]


@pytest.fixture(params=["source", "product", "codes"])
def case(request, product):
    """The source to analyse, and what to work on."""
    return (
        cluttered() if request.param == "source" else product,
        "codes" if request.param == "codes" else "spectra",
    )


def assert_shows_the_fields(classes, is_empty):
    assert is_empty[:, :BORDER].all() and not is_empty[:, BORDER:].any()
    pairs = np.unique([classes[:, BORDER:].ravel(), fields.truth()[:, BORDER:].ravel()], axis=1)
    assert pairs.shape[1] == len(set(pairs[0])) == 4


def test_the_border_comes_back_exactly_and_has_no_codes(product):
    opened = open_scene(product)
    np.testing.assert_array_equal(opened.read()[:, :, :BORDER], cluttered().read()[:, :, :BORDER])
    assert np.isnan(opened.codes.read()).all(axis=(0, 1)).tolist() == [True] * BORDER + [False] * (
        48 - BORDER
    )


def test_clusters_and_classes(case, tmp_path):
    source, on = case
    clustered = cluster(source, tmp_path / "a.tif", clusters=4, components=3, spatial=False, on=on)
    labels = np.where(np.indices((40, 48))[0] % 9, 0, fields.truth() + 1)
    for result in (clustered, classify(source, tmp_path / "b.tif", labels=labels, on=on)):
        classes = fields.read(result.path)[0]
        assert_shows_the_fields(classes, classes == 255)
        assert result.estimator.extractor.bands.max() < 24


def test_fractions(case, tmp_path):
    source, on = case
    library = fields.write_library(tmp_path / "library.csv")
    result = unmix(source, tmp_path / "map.tif", library=library, method="least-squares", on=on)
    fractions = fields.read(result.path)
    assert_shows_the_fields(fractions.argmax(axis=0), np.isnan(fractions[0]))
    assert "on 24 of the scene's 27 bands" in result.report


@pytest.mark.parametrize(
    "target", [{"method": "rx"}, {"pixel": ("fields", 3, 30)}, {"library": fields.SPECTRA[1]}]
)
def test_scores_are_those_of_the_spectra_alone(target, tmp_path):
    plain = fields.cube()
    plain[:, :, :BORDER] = fields.NODATA
    found, expected = (
        fields.read(detect(scene, tmp_path / name, **target).maps["fields"])
        for scene, name in ((cluttered(), "a.tif"), (fields.scene(plain), "b.tif"))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("on", ["spectra", "codes"])
def test_no_similar_pixel_is_in_the_border(product, on):
    def found(**target):
        return [hit["properties"] for hit in similar(product, count=50, on=on, **target)["features"]]

    assert min(hit["column"] for hit in found(spectrum=np.abs(FILL) + 200)) >= BORDER
    like = found(pixel=("fields", 3, 30))
    assert {fields.truth()[hit["row"], hit["column"]] for hit in like} == {1}
    assert {hit["row"] % 3 for hit in like} == {0, 1, 2}
    with pytest.raises(HsiAeError, match="is nodata"):
        found(pixel=("fields", 3, 0))


def test_the_codes_leave_out_hidden_pixels_and_a_border_that_reaches_no_corner(tmp_path):
    cube, alpha, is_empty = fields.cube(), np.full((1, 40, 48), 255, "i2"), np.zeros((40, 48), bool)
    cube[:, 10:30, :4] = np.linspace(-900, -700, 24)[:, None, None]
    alpha[:, 10:30, 20:30] = 0
    is_empty[10:30, :4] = is_empty[10:30, 20:30] = True
    meta = fields.scene().meta
    meta = replace(meta, bands=(*meta.bands, Band(color="alpha")))
    item = encode(ArrayScene(np.vstack([cube, alpha]), meta, name="fields"), tmp_path / "archive").items[0]

    clustered = cluster(item, tmp_path / "map.tif", clusters=4, on="codes")
    np.testing.assert_array_equal(fields.read(clustered.path)[0] == 255, is_empty)
    for on in ("spectra", "codes"):
        hits = similar(item, spectrum=fields.SPECTRA[1], count=is_empty.size, on=on)["features"]
        found = {(hit["properties"]["row"], hit["properties"]["column"]) for hit in hits}
        assert found == set(zip(*np.nonzero(~is_empty), strict=True))


def test_a_model_is_that_of_the_spectra_alone():
    found = train(cluttered(), components=3, hidden=0, train_share=1.0).model
    assert found.live.tolist() == list(range(24))
    np.testing.assert_allclose(found.fill[:24], fields.cube()[:, :, BORDER:].mean(axis=(1, 2)), rtol=1e-5)


def test_detect_does_not_load_scikit_learn(tmp_path):
    program = (
        "import sys, numpy; from stac_hsi_ae import detect;"
        "detect(numpy.random.default_rng(0).random((5, 9, 9)), 'scores.tif', method='rx');"
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
