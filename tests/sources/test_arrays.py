"""Describing an array, and refusing one whose bands do not seem to come first."""

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, encode, open_scene, verify
from stac_hsi_ae.sources.arrays import as_scene
from tests.support.arrays import CUBE, NANOMETRES, assert_is_labelled, labelled
from tests.support.scenes import GRID


def three_materials(bands, rows, columns, noise=0.0):
    rng = np.random.default_rng(0)
    cube = np.tensordot(rng.random((bands, 3)), rng.random((3, rows, columns)), 1)
    return cube + noise * rng.standard_normal(cube.shape)


def test_an_array_takes_a_description_and_its_wavelengths_find_the_bands():
    described = {"wavelengths": NANOMETRES, "fwhm": [10] * 12, "nodata": np.int16(-1), **GRID}
    scene = as_scene(CUBE.transpose(1, 2, 0), name="north", **described)
    np.testing.assert_array_equal(scene.read(), CUBE)
    meta = scene.meta
    assert (scene.name, meta.nodata, meta.crs, meta.transform) == ("north", -1, *GRID.values())
    assert (meta.bands[1].wavelength, meta.bands[1].fwhm) == (0.5, 0.01)


def test_what_is_given_replaces_what_an_array_says():
    meta = as_scene(labelled().chunk(), wavelengths=NANOMETRES / 500, crs=32634, nodata=0).meta
    assert (meta.bands[1].wavelength, meta.bands[1].scale, meta.nodata) == (1, 1e-4, 0)
    assert (meta.crs, meta.transform) == ("EPSG:32634", GRID["transform"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wavelengths": [400, 500]}, "each of the array's 12 bands"),
        ({"fwhm": [10] * 12}, "needs `wavelengths`"),
        ({"crs": 32633}, "pass `transform` too"),
        (GRID | {"crs": "nowhere"}, "cannot use `crs="),
        ({"transform": GRID["transform"].to_gdal()}, "Affine.from_gdal"),
        ({"nodata": 0.5}, "no sample of the type int16"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(options, message):
    with pytest.raises(HsiAeError, match=message):
        as_scene(CUBE, **options)


@pytest.mark.parametrize(
    ("array", "axes"),
    [
        (three_materials(40, 30, 20).transpose(1, 2, 0), "row,column,band"),
        (three_materials(40, 30, 20).transpose(1, 0, 2), "row,band,column"),
        (three_materials(40, 30, 20, noise=0.17).transpose(1, 2, 0), "row,column,band"),
        (np.zeros((64, 64, 40)), "row,column,band"),
        (np.zeros((70, 90, 4)), "row,column,band"),
    ],
)
def test_bands_that_do_not_seem_to_come_first_need_axes(array, axes):
    with pytest.raises(HsiAeError, match=f"pass `axes='{axes}'`"):
        as_scene(array)
    assert as_scene(array, axes="band,row,column").shape == array.shape


def test_samples_that_show_their_bands_first_outweigh_the_shape():
    assert as_scene(three_materials(64, 64, 40)).shape == (64, 64, 40)


def test_commands_take_xarray_as_it_is(tmp_path):
    dataset = labelled().chunk(y=7).to_dataset().assign(other=lambda known: known["plot"] + 1)
    first, second = encode(
        [labelled(), dataset.rename(plot="b")], tmp_path, lossless=True, variable="b"
    ).items
    assert_is_labelled(open_scene(first))
    assert_is_labelled(open_scene(second))
    assert verify(first, source=labelled())[0].source == "plot"
