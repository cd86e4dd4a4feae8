"""CF netCDF and Zarr, as other programs and our own readers see them."""

from dataclasses import replace

import numpy as np
import pytest
import rioxarray
import xarray as xr
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from stac_hsi_ae import open_scene
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.formats.xarray.writer import write_cf
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.sources.arrays import as_scene
from tests.support.arrays import CUBE, NANOMETRES, assert_is_labelled, labelled
from tests.support.scenes import GRID, numbered_cube

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(params=["x.nc", "x.zarr"])
def path(request, tmp_path):
    return tmp_path / request.param


def opened(path, **options):
    return xr.load_dataset(path, **options)["data"]


def through_gdal(path):
    return rioxarray.open_rasterio(f'ZARR:"{path}":/data' if path.suffix == ".zarr" else path)


def test_stored_values_come_back_with_their_description(path):
    write_cf(as_scene(labelled()), path)
    with xr.open_dataset(path):  # It holds a netCDF file open, with HDF5's lock.
        assert_is_labelled(open_scene(path))
    data = opened(path)
    np.testing.assert_allclose(data, CUBE * 1e-4)
    np.testing.assert_array_equal(data.wavelength, NANOMETRES / 1000)
    assert data.time == labelled().time and data.spatial_ref.grid_mapping_name == "transverse_mercator"
    raster = through_gdal(path)
    np.testing.assert_array_equal(raster, CUBE)
    for array in (data, raster):
        assert (array.rio.crs, array.rio.transform()) == (GRID["crs"], GRID["transform"])


def test_scales_by_band_and_a_mask_give_physical_values_which_are_not_scaled_again(path):
    samples = numbered_cube(3, 140, 150, "int32")
    bands = [Band(f"é{n}", scale=0.5**n, good=n != 1) for n in range(3)]
    tags = {"reflectance scale factor": "10000", "a/b": "c\0", "CLASS": "x", "_NCProperties": ""}
    meta = Metadata(140, 150, "int32", bands, nodata=152, tags=tags, transform=GRID["transform"])
    mask = samples[0] % 7 > 0
    write_cf(ArrayScene(samples, meta, mask), path, window=Window(2, 1, 140, 135), bands=[1, 0])
    expected = np.where(mask & (samples != 152), samples * [[[1]], [[0.5]], [[0]]], np.nan)[
        [1, 0], 1:136, 2:142
    ]
    np.testing.assert_array_equal(opened(path), expected)
    scene = open_scene(path)
    np.testing.assert_array_equal(scene.read(), expected)
    assert [(band.name, band.scale, band.good) for band in scene.meta.bands] == [
        ("é1", 1, False),
        ("é0", 1, True),
    ]
    assert scene.meta.transform == GRID["transform"] @ Affine.translation(2, 1)


@pytest.mark.parametrize(
    "grid",
    [
        {},
        {"crs": CRS.from_epsg(32633), "transform": Affine(30, 4, 1000, 4, -30, 2000)},
        {"crs": CRS.from_epsg(4326), "transform": Affine(0.25, 0, 179, 0, -0.25, 3)},
        {"crs": CRS.from_epsg(2263), "transform": Affine(10, 0, 1000, 0, -10, 2000)},
    ],
)
def test_any_grid_comes_back_and_no_reader_turns_the_rows(path, grid):
    samples = numbered_cube()
    meta = replace(Metadata.plain(samples.shape, samples.dtype), **grid)
    write_cf(ArrayScene(samples, meta), path)
    scene = open_scene(path)
    assert (scene.meta.crs, scene.meta.transform, scene.meta.nodata) == (meta.crs, meta.transform, None)
    for values in (scene.read(), opened(path).values, through_gdal(path).values):
        np.testing.assert_array_equal(values, samples, strict=True)
    assert opened(path).rio.transform() == (meta.transform or Affine.identity())
