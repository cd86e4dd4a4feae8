"""Swaths in xarray, on the map and by box."""

import numpy as np
import pytest
import rioxarray  # noqa: F401 (adds the accessor)
import xarray as xr
from rasterio import Affine
from rasterio.warp import transform_bounds

from stac_hsi_ae import HsiAeError, decode, open_scene
from stac_hsi_ae.scene.geolocation import geolocation
from tests.support import swaths
from tests.support.commands import command
from tests.support.products import product_of

SAMPLES = swaths.numbered_swath()
ROWS, COLUMNS = swaths.emit_cells(20, 24)
# The map's columns 6 to 9 and rows 10 to 14.
BOX = (20 + 6.1 * swaths.CELL, 30 - 14.9 * swaths.CELL, 20 + 9.9 * swaths.CELL, 30 - 10.1 * swaths.CELL)


@pytest.fixture(scope="module")
def emit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emit")
    return product_of(swaths.write_emit(folder / "source", SAMPLES), folder / "archive", lossless=True)


def test_a_swath_opens_with_its_positions_and_masks_and_on_the_map(emit):
    data = xr.open_dataarray(emit)
    np.testing.assert_allclose(data.longitude, 20 + swaths.CELL * (COLUMNS + 0.5))
    np.testing.assert_allclose(data.latitude, 30 - swaths.CELL * (ROWS + 0.5))
    assert data.where(data.cloud_flag == 0).count() == 6 * 15 * 24

    on_map = xr.open_dataarray(emit, ortho=True, chunks={})
    np.testing.assert_array_equal(on_map.values[:, ROWS, COLUMNS], SAMPLES)
    np.testing.assert_array_equal(on_map.cloud_flag.values[ROWS, COLUMNS], data.cloud_flag)
    assert on_map.count() == SAMPLES.size and on_map.rio.crs == "EPSG:4326"
    assert on_map.rio.transform().almost_equals(Affine.from_gdal(*swaths.EMIT_TRANSFORM))


def test_a_box_takes_the_pixels_of_a_swath_or_the_cells_of_its_map(emit, tmp_path):
    rows, columns = np.nonzero((ROWS >= 10) & (ROWS <= 14) & (COLUMNS >= 6) & (COLUMNS <= 9))
    part = decode(emit, bbox=BOX)
    assert set(SAMPLES[0, rows, columns]) <= set(part[0].ravel())
    assert part.shape[1] <= np.ptp(rows) + 3 and part.shape[2] <= np.ptp(columns) + 3
    metres = transform_bounds("EPSG:4326", "EPSG:3857", *BOX)
    np.testing.assert_array_equal(decode(emit, bbox=metres, bbox_crs="EPSG:3857"), part)
    x, y = 20 + swaths.CELL * (COLUMNS[7, 9] + 0.3), 30 - swaths.CELL * (ROWS[7, 9] + 0.3)
    assert decode(emit, bbox=(x, y, x + 1e-6, y + 1e-6), bands=1).item() == SAMPLES[0, 7, 9]
    with pytest.raises(HsiAeError, match="does not overlap the swath"):
        decode(emit, bbox=(0, 0, 1, 1))

    command("decode", emit, "-o", tmp_path / "x.tif", "--ortho", "--bbox", *BOX)
    scene = open_scene(tmp_path / "x.tif")
    np.testing.assert_array_equal(scene.read(), decode(emit, ortho=True)[:, 10:15, 6:10])
    assert scene.meta.transform.c == pytest.approx(20 + 6 * swaths.CELL)
    with pytest.raises(HsiAeError, match="cannot be combined with `ortho=True`"):
        decode(emit, tmp_path / "x.vrt", ortho=True)


@pytest.mark.parametrize("name", ["x.nc", "x.zarr"])
def test_a_part_of_a_swath_is_written_with_its_positions_and_masks(emit, tmp_path, name):
    path = decode(emit, tmp_path / name, window=(2, 3, 10, 12))
    expected = xr.open_dataarray(emit)[:, 3:15, 2:12]
    xr.testing.assert_equal(xr.load_dataset(path)["data"], expected)
    np.testing.assert_array_equal(geolocation(open_scene(path)).positions()[1], expected.latitude)


def test_a_swath_across_180_degrees_keeps_its_flags_whole(tmp_path):
    longitude, latitude = swaths.pace_positions(west=179.8)
    latitude[0] = np.nan
    source = swaths.write_pace(tmp_path / "pace.nc", SAMPLES, longitude, latitude)
    item = product_of(source, tmp_path / "archive", lossless=True)
    np.testing.assert_array_equal(xr.open_dataset(item).latitude, latitude)
    flags = xr.open_dataset(item, ortho=True).l2_flags
    assert (flags & 2).any() and flags.flag_meanings == "ATMFAIL LAND"
    box = (179.97, 39.9, -179.97, 39.95)
    inside = (np.abs(longitude) > 179.97) & (np.abs(latitude - 39.925) < 0.025)
    for ortho in (False, True):
        part = decode(item, bbox=box, ortho=ortho)[0]
        assert set(SAMPLES[0, inside]) <= set(part.ravel()) and part.size < 120
