import pickle
import shutil

import h5py
import numpy as np
import pyproj
import pytest
from rasterio import Affine
from rasterio.windows import Window

from stac_hsi_ae import HsiAeError, open_scene
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.gather import NO_PIXEL
from stac_hsi_ae.scene.geolocation import geolocation
from stac_hsi_ae.scene.ortho import orthorectified
from stac_hsi_ae.scene.writers import read_scene
from tests.support import fields, swaths
from tests.support.products import product_of

SAMPLES = swaths.numbered_swath(33, 70, 132)  # four tiles


@pytest.fixture(scope="module")
def emit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emit")
    item = product_of(swaths.write_emit(folder / "source", SAMPLES), folder / "archive", lossless=True)
    shutil.rmtree(folder / "source")
    return item


def on_emit_map(values, fill):
    rows, columns = swaths.emit_cells(*values.shape[1:])
    expected = np.full((len(values), rows.max() + 3, columns.max() + 2), fill, float)
    expected[:, rows, columns] = values
    return expected


def pace(tmp_path, longitude, latitude):
    samples = swaths.numbered_swath(6, *latitude.shape)
    return open_scene(swaths.write_pace(tmp_path / "pace.nc", samples, longitude, latitude))


def test_an_emit_product_goes_on_the_map_without_its_source(emit):
    ortho = pickle.loads(pickle.dumps(orthorectified(open_scene(emit))))
    assert (ortho.meta.crs, ortho.meta.gcps, ortho.meta.nodata) == ("EPSG:4326", (), -9999)
    assert ortho.meta.transform == Affine.from_gdal(*swaths.EMIT_TRANSFORM)
    np.testing.assert_array_equal(ortho.read(), on_emit_map(SAMPLES, -9999))


def test_a_window_decodes_only_its_tiles_and_the_whole_map_each_once(emit, monkeypatch):
    decoded = swaths.count_decodes(monkeypatch)
    ortho = orthorectified(open_scene(emit))
    assert decoded == []
    window = Window(5, 40, 20, 30)
    expected = on_emit_map(SAMPLES, -9999)[[4, 1], *window.toslices()]
    np.testing.assert_array_equal(ortho.read(window, [4, 1]), expected)
    assert [number for _, number in decoded] == [0]
    decoded.clear()
    read_scene(orthorectified(open_scene(emit)))
    assert sorted(number for _, number in decoded) == [0, 1, 2, 3]


def test_emit_masks_come_along(emit):
    located = geolocation(open_scene(emit))
    assert list(located.masks) == ["cloud_flag", "h2o"]
    assert located.masks["h2o"].attributes == {"long_name": "H2O (g cm-2)"}
    cloud = (np.indices(SAMPLES.shape[1:])[:1] < 5).astype(float)
    np.testing.assert_array_equal(located.masks["cloud_flag"].read(), cloud)
    on_map = orthorectified(located.masks["cloud_flag"], located)
    np.testing.assert_array_equal(on_map.read(), on_emit_map(cloud, np.nan))


def test_a_real_emit_table_is_followed(shared):
    path = next((shared / "data/emit-format").glob("*OBS*"))
    with h5py.File(path) as file:
        rows, columns = file["location/glt_y"][()], file["location/glt_x"][()]
        expected = np.where(rows > 0, file["obs"][..., 3][rows - 1, columns - 1], -9999)
    np.testing.assert_array_equal(orthorectified(open_scene(path, bands="4")).read()[0], expected)


@pytest.mark.parametrize(
    ("west", "north", "crs"), [(10, 40, "EPSG:4326"), (179.8, -20, "EPSG:4326"), (100, -81, "EPSG:3031")]
)
def test_without_a_table_each_cell_gets_the_nearest_pixel(tmp_path, west, north, crs):
    longitude, latitude = swaths.pace_positions(10, 14, west, north)
    ortho = orthorectified(pace(tmp_path, longitude, latitude))
    assert ortho.meta.crs == crs and max(ortho.shape) < 100
    block = ortho.read_block()
    rows, columns = np.nonzero(block.valid[0])
    x, y = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(
        *(ortho.meta.transform @ (columns + 0.5, rows + 0.5))
    )
    pairs = np.broadcast_arrays(x[:, None], y[:, None], longitude.ravel(), latitude.ravel())
    _, _, metres = pyproj.Geod(a=6_371_000, f=0).inv(*pairs)
    np.testing.assert_array_equal(block.samples[0, rows, columns], metres.argmin(axis=1))
    assert len(set(metres.argmin(axis=1))) > 0.95 * latitude.size
    assert not block.valid.all() and metres.min(axis=1).max() < 1500


def test_a_swath_over_the_pole_has_no_hole(tmp_path):
    y, x = 1000 * (np.indices((21, 21)) - 10.0)
    positions = pyproj.Transformer.from_crs(3413, 4326, always_xy=True).transform(x, y)
    assert orthorectified(pace(tmp_path, *positions)).read_block(Window(1, 1, 18, 18)).valid is None


def test_missing_scans_stay_empty_and_flags_come_along(tmp_path):
    longitude, latitude = swaths.pace_positions()
    known = latitude.copy()
    known[8:13] = np.nan
    located = geolocation(pace(tmp_path, longitude, known))
    np.testing.assert_array_equal(located.positions()[1], known)
    rows, columns = located.nearest(longitude[:, 3], latitude[:, 3])
    assert rows.tolist() == [*range(8), *[NO_PIXEL] * 5, *range(13, 20)] and columns[0] == 3
    flags = located.masks["l2_flags"]
    assert flags.attributes["flag_meanings"] == "ATMFAIL LAND"
    on_map = orthorectified(flags, located).read_block()
    pixels = orthorectified(pace(tmp_path, longitude, known)).read_block(bands=[0])
    np.testing.assert_array_equal(on_map.valid, pixels.valid)
    np.testing.assert_array_equal(on_map.samples[on_map.valid], 2 * (pixels.samples[pixels.valid] % 2))


def test_a_gridded_scene_stays_and_one_without_a_place_is_refused():
    scene = fields.scene()
    assert geolocation(scene) is None and orthorectified(scene) is scene
    with pytest.raises(HsiAeError, match="cannot be put on the map"):
        orthorectified(ArrayScene(SAMPLES))
