import json
import subprocess
import sys

import numpy as np
import pytest
import shapely
from pyproj import Transformer
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.transform import GCPTransformer

from stac_hsi_ae.scene.footprint import footprint, locate, swath_footprint
from stac_hsi_ae.scene.metadata import ControlPoint, Metadata
from tests.support.swaths import orbit_positions, pace_positions

WGS84 = CRS.from_epsg(4326)
GEOSTATIONARY = "+proj=geos +h=35786023 +lon_0=140 +datum=WGS84"


def grid(crs, transform, height=100, width=200):
    return Metadata.plain((1, height, width), "u1", crs=CRS.from_user_input(crs), transform=transform)


def controlled(points, height, width):
    gcps = tuple(ControlPoint(*point) for point in points)
    return Metadata.plain((1, height, width), "u1", gcps=gcps, gcp_crs=WGS84)


def places_in(meta, seed=0):
    """The corners, and random places on the edges and inside, by another PROJ than the footprint's."""
    shares = np.random.default_rng(seed).uniform(-0.5, 1.5, (2, 4000)).clip(0, 1)
    x, y = meta.transform @ (shares[0] * meta.width, shares[1] * meta.height)
    return Transformer.from_crs(meta.crs.to_wkt(), 4326, always_xy=True).transform(x, y)


def checked(found, longitude, latitude):
    """Assert that a footprint is one that servers take and that it holds some places, and give its shape."""
    geometry, (west, south, east, north) = json.loads(json.dumps(found, allow_nan=False))
    outline = shapely.geometry.shape(geometry)
    assert outline.is_valid and shapely.box(-180, -90, 180, 90).covers(outline)
    assert shapely.get_num_coordinates(outline) <= 60
    for part in shapely.get_parts(outline):
        points = shapely.get_coordinates(part.exterior)
        assert part.exterior.is_ccw and not any(hole.is_ccw for hole in part.interiors)
        assert len(np.unique(points, axis=0)) == len(points) - 1
        assert np.abs(np.diff(points[:, 0])).max() < 180 and (points == points.round(7)).all()

    x, y = shapely.get_coordinates(outline).T
    assert (south, north) == (y.min(), y.max()) and west in x and east in x
    assert ((west <= x) & (x <= east) if west < east else (west <= x) | (x <= east)).all()

    known = np.isfinite(longitude) & np.isfinite(latitude)
    points = shapely.points((longitude[known] + 180) % 360 - 180, latitude[known].clip(-90, 90))
    shapely.prepare(outline)
    outside = points[~outline.intersects(points)]
    # 180° and -180° are one meridian.
    assert all(outline.dwithin(shapely.Point(180, each.y), 1e-9) and each.x == -180 for each in outside)
    return outline


def test_an_ordinary_tile_gets_four_close_edges_without_shapely():
    meta = grid(32633, Affine(30, 0, 380_000, 0, -30, 5_820_000), 1000, 1000)
    longitude, latitude = places_in(meta)
    found = footprint(meta)
    assert shapely.get_num_coordinates(checked(found, longitude, latitude)) == 5
    assert found[1] == pytest.approx(
        [longitude.min(), latitude.min(), longitude.max(), latitude.max()], abs=3e-4
    )
    program = (
        "import sys, rasterio; from stac_hsi_ae.scene.footprint import footprint, Metadata, CRS;"
        "footprint(Metadata.plain((1, 9, 9), 'u1', crs=CRS.from_epsg(32633), transform=rasterio.Affine.scale(9)));"
        "sys.exit(bool({'shapely', 'pyproj'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("transform", "shape", "box", "area"),
    [
        (Affine(1, 0, 0, 0, -1, 90), (180, 360), [-180, -90, 180, 90], 64_800),
        (Affine(2.5, 0, -1.25, 0, -2.5, 91.25), (73, 144), [-180, -90, 180, 90], 64_800),
        (Affine(0.1, 0, -180, 0, 0.1, -60), (1200, 3600), [-180, -60, 180, 60], 43_200),
        (Affine(1, 0, 100, 0, -1, 10), (10, 250), [100, 0, -10, 10], 2500),
        (Affine(0.1, 0, 170, 0, -0.1, 10), (100, 100), [170, 0, 180, 10], 100),
        (Affine(0.1, 0, 180, 0, -0.1, 90), (100, 100), [-180, 80, -170, 90], 100),
        (Affine(0.1, 0, 355, 0, -0.1, 10), (100, 100), [-5, 0, 5, 10], 100),
    ],
)
def test_a_grid_in_degrees_gets_its_own_box(transform, shape, box, area):
    meta = grid(4326, transform, *shape)
    found = footprint(meta)
    assert found[1] == box and checked(found, *places_in(meta)).area == pytest.approx(area)


@pytest.mark.parametrize(
    ("crs", "left", "top", "side", "outside"),
    [
        (3413, -1e6, 1e6, 2e6, (45, 79)),  # The pole is inside,
        (3031, 0, 1e6, 2e6, (-90, -85)),  # on an edge,
        (3031, 0, 0, 1e6, (45, -85)),  # at a corner,
        (3031, 5e4, 5e5, 1e6, (-90, -89)),  # or near.
        (3035, 2e6, 5.5e6, 4e6, (-25, 35)),
        (GEOSTATIONARY, -5.5e6, 5.5e6, 11e6, (-40, 0)),
        ("ESRI:54009", -18e6, 9e6, 18e6, (90, 0)),
    ],
)
def test_a_large_or_polar_grid_is_held_and_followed(crs, left, top, side, outside):
    meta = grid(crs, Affine(side / 500, 0, left, 0, -side / 500, top), 500, 500)
    assert not checked(footprint(meta), *places_in(meta)).intersects(shapely.Point(outside))


@pytest.mark.parametrize("seed", range(30))
def test_every_pixel_of_a_random_grid_is_held(seed):
    rng = np.random.default_rng(seed)
    height, width = (10 ** rng.uniform(0, 3.3, 2)).astype(int)
    size = 10 ** rng.uniform(-1, 3)
    crs, x, y = [
        (rng.choice([32601, 32633, 32660]), rng.uniform(1e5, 9e5), rng.uniform(0, 9e6)),
        (rng.choice([3413, 3031, 6931]), *rng.normal(0, size * max(height, width) / 2, 2)),
        (3857, rng.uniform(-2e7, 2e7), rng.uniform(-1.5e7, 1.5e7)),
        (4326, rng.choice([180, 360, rng.uniform(-180, 360)]), rng.uniform(-60, 60)),
    ][seed % 4]
    size /= 1e5 if crs == 4326 else 1
    turned = Affine.rotation(rng.choice([0, rng.uniform(0, 360)])) @ Affine.scale(
        size, rng.choice([-size, size])
    )
    transform = Affine.translation(x, y) @ turned @ Affine.translation(-width / 2, -height / 2)
    meta = grid(int(crs), transform, height, width)
    checked(footprint(meta), *places_in(meta, seed))


@pytest.mark.parametrize("seed", range(12))
def test_every_pixel_of_a_random_swath_is_held_and_little_else(seed):
    rng = np.random.default_rng(seed)
    middle, node = rng.choice([90, 270, 75, rng.uniform(0, 360)]), rng.choice([180, rng.uniform(0, 360)])
    length, rows, columns = [(18, 57, 43), (18, 400, 300), (360, 700, 43)][seed % 3]
    longitude, latitude = orbit_positions(middle, node, length, rows, columns)
    if seed % 2:
        longitude %= 360
        is_fill = rng.random(latitude.shape) < 0.1
        is_fill[:3] = is_fill[20:24] = True
        longitude[is_fill] = latitude[is_fill] = np.nan
    outline = checked(swath_footprint(longitude, latitude), longitude, latitude)

    anywhere = rng.uniform(-180, 180, 20_000), np.degrees(np.arcsin(rng.uniform(-1, 1, 20_000)))
    share_of_the_earth = length / 360 * np.sin(np.radians(9.8))
    assert shapely.contains_xy(outline, *anywhere).mean() < 1.7 * share_of_the_earth


def test_a_swath_is_held_to_its_pixels_edges_and_zeros_far_from_it_are_no_place():
    longitude, latitude = pace_positions()
    beyond = [1.5 * values[0] - 0.5 * values[1] for values in (longitude, latitude)]
    longitude[10, :5] = latitude[10, :5] = 0
    found = swath_footprint(longitude, latitude)
    checked(found, *beyond)
    assert found[1] == pytest.approx([10, 39.81, 10.53, 40.07], abs=0.03)

    from_zero = np.indices((4, 5)) / 10
    checked(swath_footprint(*from_zero), *from_zero)
    checked(swath_footprint(*np.ones((2, 1, 1))), *np.ones((2, 1)))
    assert swath_footprint(*np.full((2, 3, 3), np.nan)) == (None, None)


@pytest.mark.parametrize("middle", [0, 55, 90, 270])
def test_control_points_hold_the_swath_that_they_come_from(middle):
    longitude, latitude = orbit_positions(middle, node=175)
    points = [
        (row + 0.5, column + 0.5, longitude[row, column], latitude[row, column])
        for row in (0, 14, 28, 42, 56)
        for column in (0, 10, 21, 32, 42)
    ]
    outline = checked(footprint(controlled(points, 57, 43)), longitude, latitude)
    assert not outline.intersects(shapely.Point(90, -np.sign(latitude[0, 0]) * 45))


def test_control_points_hold_the_scene_as_gdal_places_it():
    points = [(r, c, 10 + c / 100 + (r / 200) ** 2, 50 - r / 100) for r in (5, 40, 90) for c in (9, 99, 180)]
    rows, columns = np.indices((101, 201)).reshape(2, -1)
    with GCPTransformer([GroundControlPoint(*point) for point in points]) as transformer:
        expected = transformer.xy(rows, columns, offset="ul")
    meta = controlled(points, 100, 200)
    assert checked(footprint(meta), *expected).area == pytest.approx(2, rel=0.05)
    np.testing.assert_allclose(locate(meta, rows, columns), expected)

    corners = [(0, 0, -180, 90), (0, 360, 180, 90), (180, 0, -180, -90), (180, 360, 180, -90)]
    assert footprint(controlled(corners, 180, 360))[1] == [-180, -90, 180, 90]
