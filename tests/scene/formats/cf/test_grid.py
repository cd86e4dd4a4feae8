"""Coordinates, their units and grid mappings."""

import numpy as np
import pyproj
import pytest
from rasterio import Affine

from stac_hsi_ae import open_scene
from stac_hsi_ae.scene.formats.hdf5.swath import read_swath
from tests.support.netcdf import (
    EASTINGS,
    NORTHINGS,
    SAMPLES,
    UTM_33N,
    mapped,
    open_each_way,
    stored,
    write_netcdf,
)

GRID = Affine(30, 0, 380_000, 0, -30, 5_820_000)
EAST, NORTH = {"units": "degrees_east"}, {"units": "degrees_north"}
GOES_EAST = {
    "grid_mapping_name": "geostationary",
    "perspective_point_height": 35786023.0,
    "semi_major_axis": 6378137.0,
    "semi_minor_axis": 6356752.31414,
    "longitude_of_projection_origin": -75.0,
    "latitude_of_projection_origin": 0.0,
    "sweep_angle_axis": "x",
}


def degrees_of(scene, row=0, column=0):
    """The longitude and the latitude of a pixel's centre."""
    to_degrees = pyproj.Transformer.from_crs(scene.meta.crs.to_wkt(), 4326, always_xy=True)
    return to_degrees.transform(*scene.meta.transform @ (column + 0.5, row + 0.5))


@pytest.mark.parametrize(
    "dataset",
    [
        mapped(units="m"),
        mapped(UTM_33N | {"false_easting": 500.0}, EASTINGS / 1000, NORTHINGS / 1000, units="km"),
        mapped({"crs_wkt": pyproj.CRS(32633).to_wkt()}, EASTINGS / 1000, NORTHINGS / 1000, units="km"),
        mapped(
            {"epsg_code": "EPSG:32633"}, np.int32(EASTINGS / 5), np.int32(NORTHINGS / 5), scale_factor=5.0
        ),
        mapped().transpose("x", "band", "y"),
    ],
    ids=["parameters", "km", "km with WKT", "packed", "transposed"],
)
def test_a_grid_is_the_same_however_it_is_stated(tmp_path, dataset):
    for scene in open_each_way(tmp_path, dataset):
        assert scene.meta.crs.to_epsg() == 32633
        assert scene.meta.transform == GRID
        np.testing.assert_array_equal(scene.read(), SAMPLES)


@pytest.mark.parametrize("axis", ["x", "y"])
def test_each_sample_keeps_its_place_on_a_reversed_axis(tmp_path, axis):
    stale = UTM_33N | {"GeoTransform": " ".join(map(str, GRID.to_gdal()))}
    for scene in open_each_way(tmp_path, mapped(stale).isel({axis: slice(None, None, -1)})):
        column, row = map(int, ~scene.meta.transform @ (EASTINGS[1], NORTHINGS[3]))
        np.testing.assert_array_equal(scene.read()[:, row, column], SAMPLES[:, 3, 1])


def test_packed_scanning_angles_lie_where_the_manual_of_goes_says(tmp_path):
    dataset = mapped(GOES_EAST, np.arange(6, dtype="i2"), np.arange(5, dtype="i2"), units="rad")
    dataset["x"].attrs.update(scale_factor=np.float32(5.6e-5), add_offset=np.float32(-0.024052))
    dataset["y"].attrs.update(scale_factor=np.float32(-5.6e-5), add_offset=np.float32(0.095340))
    for scene in open_each_way(tmp_path, dataset):
        assert degrees_of(scene) == pytest.approx((-84.690932, 33.846162), abs=1e-5)
        assert scene.meta.transform.a == pytest.approx(2004.017, abs=0.1)


@pytest.mark.parametrize(
    ("name", "parameters", "proj"),
    [
        (
            "lambert_conformal_conic",
            {"standard_parallel": 25.0, "longitude_of_central_meridian": 265.0, "earth_radius": 6371229.0},
            "lcc +lat_1=25 +lat_0=40 +lon_0=-95 +R=6371229",
        ),
        (
            "albers_conical_equal_area",
            {"standard_parallel": [29.5, 45.5], "longitude_of_central_meridian": -96.0},
            "aea +lat_1=29.5 +lat_2=45.5 +lat_0=40 +lon_0=-96",
        ),
        (
            "polar_stereographic",
            {"standard_parallel": -71.0, "longitude_of_projection_origin": 10.0},
            "stere +lat_0=-90 +lat_ts=-71 +lon_0=10",
        ),
        (
            "sinusoidal",
            {"longitude_of_central_meridian": 20.0, "semi_major_axis": 6371007.181},
            "sinu +lon_0=20 +R=6371007.181",
        ),
    ],
)
def test_parameters_give_the_projection(tmp_path, name, parameters, proj):
    origin = -90.0 if name == "polar_stereographic" else 40.0
    mapping = {"grid_mapping_name": name, "latitude_of_projection_origin": origin} | parameters
    scene = open_scene(write_netcdf(tmp_path, mapped(mapping, y=NORTHINGS - 5e6)))
    expected = pyproj.Proj(f"+proj={proj}")(EASTINGS[0], NORTHINGS[0] - 5e6, inverse=True)
    assert degrees_of(scene) == pytest.approx(expected, abs=1e-7)


def test_the_mapping_of_the_cubes_own_coordinates_is_taken(tmp_path):
    dataset = mapped().assign(wgs84=((), np.int32(0), {"grid_mapping_name": "latitude_longitude"}))
    dataset["radiance"].attrs["grid_mapping"] = "wgs84: lat lon projection: x y"
    for scene in open_each_way(tmp_path, dataset):
        assert scene.meta.crs.to_epsg() == 32633


def test_a_mapping_that_is_not_understood_is_reported(tmp_path, caplog):
    scene = open_scene(write_netcdf(tmp_path, mapped({"grid_mapping_name": "dymaxion"})))
    assert (scene.meta.crs, scene.meta.transform) == (None, GRID)
    assert "dymaxion" in caplog.text


@pytest.mark.parametrize(("first", "west"), [(10.25, 10), (280.25, -80), (179.25, 179)])
def test_degrees_are_known_by_their_units(tmp_path, first, west):
    longitudes = first + 0.5 * np.arange(6)
    longitudes[(longitudes > 180) & (first < 180)] -= 360
    axes = {"i": ("i", longitudes, EAST), "j": ("j", 40.25 + 0.5 * np.arange(5), NORTH)}
    for scene in open_each_way(tmp_path, stored(SAMPLES.transpose(2, 1, 0), dims=("i", "j", "k"), **axes)):
        assert (scene.meta.crs.to_epsg(), scene.meta.transform) == (4326, Affine(0.5, 0, west, 0, 0.5, 40))
        np.testing.assert_array_equal(scene.read(), SAMPLES)


def test_uneven_degrees_give_control_points(tmp_path):
    axes = {"x": ("x", np.arange(6.0), EAST), "y": ("y", [50.0, 49, 47, 44, 40], NORTH)}
    for scene in open_each_way(tmp_path, stored(**axes)):
        assert scene.meta.transform is None
        assert (2.5, 5.5, 5, 47) in [point[:4] for point in scene.meta.gcps]


def test_packed_positions_place_a_swath_and_tell_its_axes(tmp_path):
    rows, columns = np.mgrid[:5, :6].astype("i4")
    packing = {"scale_factor": 0.01, "add_offset": 10.0, "_FillValue": np.int32(0)}
    tables = {
        "nav_x": (("a", "b"), columns + rows, EAST | packing),
        "nav_y": (("a", "b"), rows + 1, NORTH | packing),
    }
    dataset = stored(attrs={"coordinates": "nav_y nav_x"}, dims=("c", "a", "b"), **tables)
    scenes = open_each_way(tmp_path, dataset)
    for scene in scenes:
        np.testing.assert_array_equal(scene.read(), SAMPLES)
        points = {point[:2]: point[2:4] for point in scene.meta.gcps}
        assert points[4.5, 5.5] == pytest.approx((10.09, 10.05))
        assert (0.5, 0.5) not in points
        longitudes = read_swath(scene, []).longitude.read()[0]
        np.testing.assert_allclose(longitudes[0, :3], [np.nan, 10.01, 10.02])
