from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
from rasterio import Affine
from rasterio.windows import Window

from stac_hsi_ae import HsiAeError, open_scene
from stac_hsi_ae.scene.geolocation import geolocation
from tests.support.missions import positions, write_prisma

# The bands of both detectors, one after the other, by rising wavelength and with the unused ones last.
ORDER = [5, 4, 3, 9, 2, 8, 7, 6, 0, 1, 10]


@pytest.mark.parametrize("level", ["L1", "L2B", "L2C", "L2D"])
def test_both_detectors_are_one_cube(tmp_path, level):
    cubes = write_prisma(tmp_path / "x.he5", level)
    scene = open_scene(tmp_path / "x.he5")
    expected = np.concatenate(list(cubes.values()))[ORDER]
    np.testing.assert_array_equal(scene.read(), expected, strict=True)
    np.testing.assert_array_equal(scene.read(Window(3, 2, 5, 4), [7, 0, 3]), expected[[7, 0, 3], 2:6, 3:8])

    bands = scene.meta.bands
    assert [band.wavelength for band in bands] == [0.41, 0.6, 0.8, 0.945, 0.975, 1.5, 2, 2.49, *[None] * 3]
    assert [band.good for band in bands] == [True] * 8 + [False] * 3
    assert [(band.name, band.fwhm) for band in bands[3:5]] == [("SWIR 4", 0.00945), ("VNIR 3", 0.00975)]
    scales = [(0.005, -0.5), (0.01, -0.5)] if level == "L1" else [(2 / 65535, 0.25), (1 / 65535, 0.25)]
    assert [(band.scale, band.offset) for band in bands[3:5]] == scales
    assert scene.meta.datetime == datetime(2020, 5, 24, 10, 37, 4, 500_000, UTC)
    if level == "L2D":
        assert scene.meta.crs.to_epsg() == 32642
        assert scene.meta.transform == Affine(30, 0, 545007.75, 0, -30, 2501437.5)
    else:
        np.testing.assert_allclose(geolocation(scene).positions(), positions(), atol=1e-5)
        assert scene.meta.gcps[0][:4] == (0.5, 0.5, 20, 30)


def test_one_detector_keeps_its_stored_order_and_its_own_positions(tmp_path):
    cubes = write_prisma(tmp_path / "x.he5", "L1")
    scene = open_scene(tmp_path / "x.he5", variable="SWIR_Cube", axes="row,band,column")
    np.testing.assert_array_equal(scene.read(), cubes["Swir"])
    assert [band.wavelength for band in scene.meta.bands] == [2.49, 2, 1.5, 0.945, None]

    recorded = open_scene(tmp_path / "x.he5", variable="HDFEOS/SWATHS/PRS_L1_HRC/Data Fields/SWIR_Cube")
    np.testing.assert_array_equal(recorded.read(), cubes["Swir"] + 1)
    assert geolocation(recorded).positions()[0][0, 0] == 22
    assert open_scene(tmp_path / "x.he5", variable="VNIR_PIXEL_ERR_MATRIX").shape == (6, 20, 24)


@pytest.mark.parametrize("variable", [None, "VNIR_Cube"])
@pytest.mark.parametrize("axes", ["row,column,band", "band,row,column"])
def test_axes_that_would_scramble_the_cube_are_refused(tmp_path, variable, axes):
    write_prisma(tmp_path / "x.he5", "L2D")
    with pytest.raises(HsiAeError, match="whose axes are row,band,column; leave out `axes`"):
        open_scene(tmp_path / "x.he5", variable=variable, axes=axes)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [("L2ScaleSwirMax", None, "lacks PRISMA's attribute L2ScaleSwirMax"), ("List_Cw_Vnir", [1, 2], "list 2")],
)
def test_attributes_that_do_not_fit_are_named(tmp_path, key, value, message):
    write_prisma(tmp_path / "x.he5", "L2C")
    with h5py.File(tmp_path / "x.he5", "r+") as file:
        del file.attrs[key]
        if value:
            file.attrs[key] = value
    with pytest.raises(HsiAeError, match=message):
        open_scene(tmp_path / "x.he5")
