import json

import numpy as np
import pytest
import rasterio
from rasterio import Affine
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform
from scipy.io import savemat

from stac_hsi_ae import HsiAeError, open_scene
from stac_hsi_ae.maps.reference.labels import read_labels
from tests.support import fields

META, TRUTH = fields.scene().meta, fields.truth().astype(np.uint8)


def grid(source, **options):
    labels = read_labels(source, META, **options)
    found = np.full(TRUTH.size, None)
    found[labels.pixels] = labels.classes.tolist()
    return found.reshape(TRUTH.shape)


def test_class_0_is_kept_beside_nodata(tmp_path):
    values = np.where(np.eye(40, 48), 255, TRUTH).astype(np.uint8)
    expected = np.where(values == 255, None, TRUTH)
    assert np.array_equal(grid(fields.write_raster(tmp_path / "a.tif", values, nodata=255)), expected)
    for array in (np.ma.masked_equal(values, 255), np.where(values == 255, np.nan, TRUTH)):
        assert np.array_equal(grid(array), expected)
    assert np.array_equal(grid(np.where(values == 255, -1, TRUTH.astype(int))), expected)
    assert np.array_equal(grid(values, unlabelled=255), expected)


def test_without_nodata_0_is_unlabelled_unless_it_is_one_of_two_classes():
    assert np.array_equal(grid(TRUTH), np.where(TRUTH == 0, None, TRUTH))
    assert read_labels(TRUTH, META).unlabelled == 0
    assert np.array_equal(grid(TRUTH > 1), TRUTH > 1)


def test_a_finer_shifted_grid_votes_by_majority(tmp_path):
    fine = np.kron(TRUTH, np.ones((3, 3), np.uint8))
    fine[1::3, 1::3] = 9
    path = fields.write_raster(
        tmp_path / "a.tif",
        fine[6:, 3:],
        Affine(10, 0, fields.GRID.c + 30, 0, -10, fields.GRID.f - 60),
        nodata=255,
    )
    found = grid(path)
    assert np.array_equal(found[2:, 1:], TRUTH[2:, 1:]) and set(found[:2].ravel()) == {None}
    assert np.array_equal(grid(fine, unlabelled=9), TRUTH)


def test_labels_in_another_crs_are_aligned(tmp_path):
    path = fields.write_raster(tmp_path / "a.tif", TRUTH, nodata=255)
    with rasterio.open(path) as file, WarpedVRT(file, crs="EPSG:4326") as warped:
        fields.write_raster(tmp_path / "b.tif", warped.read(), warped.transform, warped.crs, nodata=255)
    assert np.mean(grid(tmp_path / "b.tif") == TRUTH) > 0.95


def test_envi_class_names_and_matlab_and_numpy_files_are_read(tmp_path):
    fields.write_raster(tmp_path / "a.img", TRUTH, driver="ENVI")
    with (tmp_path / "a.hdr").open("a") as header:
        header.write("class names = {Unclassified, roof, soil, water}\n")
    labels = read_labels(tmp_path / "a.hdr", META)
    assert [labels.names[each] for each in np.unique(labels.classes)] == ["roof", "soil", "water"]
    savemat(tmp_path / "a.mat", {"cube": np.ones((40, 48, 3)), "gt": TRUTH + 1.0, "bands": np.ones((1, 3))})
    np.save(tmp_path / "a.npy", TRUTH + 1)
    assert np.array_equal(grid(tmp_path / "a.mat"), TRUTH + 1) and np.array_equal(
        grid(tmp_path / "a.npy"), TRUTH + 1
    )


def geojson(path, *features):
    """Features as (properties, corners in pixels); one corner is a point."""
    listed = []
    for properties, corners in features:
        x, y = (np.array(corners) * (30, -30) + (fields.GRID.c, fields.GRID.f)).T
        ring = np.column_stack(transform(fields.UTM, "EPSG:4326", x, y)).tolist()
        geometry = ("Point", ring[0]) if len(ring) == 1 else ("Polygon", [[*ring, ring[0]]])
        shape = dict(zip(("type", "coordinates"), geometry, strict=True))
        listed.append({"type": "Feature", "properties": properties, "geometry": shape})
    path.write_text(json.dumps({"type": "FeatureCollection", "features": listed}))
    return path


def box(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def test_polygons_points_and_specks_are_burnt_and_disputed_pixels_dropped(tmp_path):
    path = geojson(
        tmp_path / "a.geojson",
        ({"class": "soil", "note": "x"}, box(0, 0, 4, 3)),
        ({"class": "roof"}, box(3, 0, 6, 3)),
        ({"class": "Soil "}, [(10.5, 20.5)]),
        ({"class": "pond"}, box(30.1, 30.1, 30.3, 30.3)),
        ({"class": None}, box(20, 0, 24, 3)),
    )
    expected = np.full(TRUTH.shape, None)
    expected[:3, :3], expected[:3, 4:6], expected[20, 10], expected[30, 30] = "soil", "roof", "soil", "pond"
    assert np.array_equal(grid(path), expected)


def test_an_unclear_field_is_asked_for_and_class_0_of_a_vector_is_a_class(tmp_path):
    path = geojson(
        tmp_path / "a.geojson", ({"a": 0, "b": 0.5}, [(0.5, 0.5)]), ({"a": 7, "b": 1}, [(1.5, 0.5)])
    )
    assert list(grid(path, field="a")[0, :3]) == [0, 7, None]
    with pytest.raises(HsiAeError, match="`field` with one of: a, b"):
        grid(path)
    with pytest.raises(HsiAeError, match="fractions, not classes"):
        grid(path, field="b")


def test_labels_that_cannot_be_used_are_refused(tmp_path):
    (tmp_path / "text.tif").write_text("no raster")
    (tmp_path / "text.gpkg").write_text("no vectors")
    elsewhere = fields.write_raster(tmp_path / "a.tif", TRUTH, Affine(30, 0, 500_000, 0, -30, 5_000_000))
    for source, message in [
        (elsewhere, "do the two overlap"),
        (TRUTH.T, "48 rows and 40 columns"),
        (TRUTH / 2, "whole numbers"),
        (np.arange(40 * 48).reshape(40, 48), "the limit is 255"),
        (fields.write_raster(tmp_path / "b.tif", fields.cube()), "24 bands"),
        (tmp_path / "text.tif", "cannot read labels"),
        (tmp_path / "text.gpkg", "cannot read labels"),
        (tmp_path / "none.tif", "does not exist"),
    ]:
        with pytest.raises(HsiAeError, match=message):
            read_labels(source, META)


def test_a_real_geopackage_and_raster_are_aligned(shared):
    folder = shared / "data/enmap-potsdam"
    whole = open_scene(folder / "enmap_landcover_unstyled.tif").meta
    points = read_labels(folder / "landcover_potsdam_point.gpkg", whole)
    assert len(points.pixels) == 120 and "impervious" in points.classes
    tile = open_scene(folder / "enmap_potsdam_tile_160_128.tif").meta
    found = read_labels(folder / "enmap_landcover_unstyled.tif", tile)
    expected = fields.read(folder / "enmap_landcover_unstyled.tif")[0, 128:160, 160:192]
    assert np.array_equal(found.pixels, np.flatnonzero(expected))


def test_a_logical_matrix_beside_the_cube_is_two_classes(tmp_path):
    savemat(tmp_path / "x.mat", {"data": np.zeros((40, 48, 5)), "map": TRUTH > 1})
    assert np.array_equal(grid(tmp_path / "x.mat"), TRUTH > 1)
