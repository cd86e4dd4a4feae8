import json
import pickle
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pyproj
import pystac
import pystac_client
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray as xr
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.warp import transform_bounds

from stac_hsi_ae import HsiAeError, encode, open_archive, open_scene, storage
from stac_hsi_ae.scene.ortho import orthorectified
from tests.support import swaths
from tests.support.fake_api import fake_api
from tests.support.placed import CENTRES, JUNE, UTM, physical, placed_scene
from tests.support.servers import serve
from tests.support.stac import read_json

WHOLE = swaths.numbered_swath(33, 70, 150).astype("int16")
WHOLE[:, 3, 4] = WHOLE[7, 5, 6] = -9999
GRID = Affine(30, 0, 400_015, 0, -30, 5_800_005)
JULY = JUNE + timedelta(days=30)


@pytest.fixture(scope="module")
def tiles(tmp_path_factory):
    """Two tiles that adjoin in June, and in July a shifted scene of four tiles with another scale."""
    folder = tmp_path_factory.mktemp("tiles")
    scenes = [
        placed_scene("a_west", WHOLE[:, :, :140], GRID),
        placed_scene("b_east", WHOLE[:, :40, 140:], GRID @ Affine.translation(140, 0)),
        placed_scene("july", WHOLE[:, 2:, 9:], GRID @ Affine.translation(9, 2), time=JULY, scale=2),
    ]
    encode(scenes, folder, lossless=True)
    return folder


def expected_tiles():
    expected = np.stack([physical(WHOLE), physical(WHOLE, scale=2)])
    expected[0, :, 40:, 140:] = expected[1, :, :2] = expected[1, :, :, :9] = np.nan
    return expected


def archive_of(folder, *scenes):
    encode(list(scenes), folder, lossless=True)
    return folder


def test_tiles_of_one_time_are_one_step_with_unchanged_values(tiles, tmp_path):
    data = pickle.loads(pickle.dumps(open_archive(tiles)))
    assert (data.dims, data.dtype) == (("time", "band", "y", "x"), "float32")
    assert data.time.values.astype("datetime64[D]").astype(str).tolist() == ["2024-06-01", "2024-07-01"]
    np.testing.assert_array_equal(data, expected_tiles())
    data[0, :3].rio.to_raster(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as file:
        assert (file.crs, file.transform) == (UTM, GRID) and np.isnan(file.nodata)
    assert (data[:, 1] / data[:, 2]).mean("time").rio.crs == UTM


def test_opening_reads_only_items_and_each_tile_is_decoded_once(tiles, monkeypatch):
    decoded, read, read_bytes = swaths.count_decodes(monkeypatch), [], storage.read_bytes
    monkeypatch.setattr(
        storage, "read_bytes", lambda href, *rest: read.append(href) or read_bytes(href, *rest)
    )
    data = open_archive(tiles)
    assert read and all(str(href).endswith(".json") for href in read)
    assert data.chunks[2:] == ((64, 6), (128, 22))
    data[0, :, 66, 3].compute()
    assert decoded == [("a_west", 2)]
    data.mean("time").compute()
    assert len(decoded) == len(set(decoded)) == 9


def test_many_times_with_shifted_tiles_get_larger_chunks(tiles):
    items = [pystac.Item.from_file(tiles / "july/july.json") for _ in range(5)]
    for day, item in enumerate(items):
        item.id, item.datetime = f"day{day}", JULY + timedelta(day)
        item.properties["proj:transform"][2] += 30 * day
    assert open_archive(items[:4]).chunks[2:] == ((64, 4), (128, 16))
    data = open_archive(items)
    assert data.chunks[2:] == ((68,), (145,))
    np.testing.assert_array_equal(data[4, :, :, 4:], physical(WHOLE[:, 2:, 9:], scale=2))


def test_a_box_and_a_time_choose_cells_and_scenes(tiles):
    box = (*(GRID @ (130.5, 20)), *(GRID @ (145, 10)))
    data = open_archive(tiles, bbox=box, bbox_crs=UTM, time="2024-06", bands="3,1")
    np.testing.assert_array_equal(data, expected_tiles()[:1, [2, 0], 10:20, 130:145])
    assert data.band.values.tolist() == [3, 1]
    wider = open_archive(
        tiles, bbox=transform_bounds(UTM, "EPSG:4326", *box), time=(None, datetime(2024, 6, 2))
    )
    assert wider.shape[0] == 1 and wider.shape[2] < 14 and wider.shape[3] < 19
    xr.testing.assert_equal(wider.sel(x=data.x, y=data.y, band=[3, 1]).variable, data.variable)
    assert open_archive(tiles, bbox=(-180, -90, 180, 90)).shape == (2, *WHOLE.shape)
    beside_july = (*(GRID @ (0, 9)), *(GRID @ (9, 5)))
    assert open_archive(tiles, bbox=beside_july, bbox_crs=UTM).shape == (1, 33, 4, 9)


def test_bands_are_selected_by_wavelength_where_detectors_overlap(tiles):
    data = open_archive(tiles)
    assert (np.diff(CENTRES) < 0).any()
    for centre in (0.41, 0.893, 0.92, 1.3):
        nearest = np.abs(CENTRES - centre).argmin() + 1
        assert data.sel(wavelength=centre, method="nearest").band == nearest
        assert data.sel(wavelength=[centre], method="nearest", tolerance=0.03).band == [nearest]
    inside = np.flatnonzero((CENTRES >= 0.85) & (CENTRES <= 0.95))
    part = (data - data.mean("time") * 0).sel(wavelength=slice(0.85, 0.95))
    assert part.band.values.tolist() == (inside + 1).tolist()
    assert part.sel(wavelength=CENTRES[inside[-1]]).band == inside[-1] + 1
    asked = xr.DataArray([0.4, 0.9], dims="colour")
    assert data.sel(wavelength=asked, method="nearest").dims == ("time", "colour", "y", "x")
    with pytest.raises(KeyError):
        data.sel(wavelength=3, method="nearest", tolerance=0.03)
    for label in (860, [0.66, 860], slice(850, 950)):
        with pytest.raises(HsiAeError, match="in µm"):
            data.sel(wavelength=label, method=None if isinstance(label, slice) else "nearest")


def test_a_resolution_in_metres_is_refused_on_a_grid_in_degrees(tiles):
    with pytest.raises(HsiAeError, match="`resolution` is in the degrees of EPSG:4326"):
        open_archive(tiles, crs="EPSG:4326", resolution=30)


def test_a_url_a_search_and_lists_of_items_give_the_same(tiles):
    items = [pystac.Item.from_file(path) for path in sorted(tiles.glob("*/*.json"))]
    with serve(tiles) as server, fake_api() as api:
        for item in items:
            listed = read_json(tiles / item.id / f"{item.id}.json")
            for asset in listed["assets"].values():
                asset["href"] = storage.join(f"{server.url}/{item.id}/item.json", asset["href"])
            api.items[item.id] = listed | {"links": []}
        del api.items["july"]["properties"]["bands"]  # as an API may leave them out
        (tiles.parent / "list.json").write_text(
            json.dumps({"type": "FeatureCollection", "features": [*api.items.values()]})
        )
        search = pystac_client.Client.open(api.url).search()
        lists = [tiles.parent / "list.json", pystac.ItemCollection(items), items + items]
        for archive in (server.url, api.url, search, *lists):
            np.testing.assert_array_equal(open_archive(archive, bands=1), expected_tiles()[:, :1])
        assert len(open_archive(api.url, time="2024-07", bbox=(13, 52, 14, 53), collection="c")) == 1
        asked = next(search for search in api.searches if "bbox" in search)
    assert (
        asked["bbox"] == [13, 52, 14, 53] and asked["collections"] == ["c"] and "07-31" in asked["datetime"]
    )


SMALL = swaths.numbered_swath(3, 14, 18).astype("int16")
ODD_GRIDS = {
    "south_up": (Affine(30, 0, 400_015, 0, 30, 5_799_705), UTM),
    "rotated": (GRID @ Affine.rotation(-25), UTM),
    "finer": (GRID @ Affine.scale(0.7), UTM),
    "next_zone": (Affine(30, 0, 808_600, 0, -30, 5_808_800), CRS.from_epsg(32632)),
    "degrees": (Affine(4e-4, 0, 13.53, 0, -3e-4, 52.34), CRS.from_epsg(4326)),
}


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    grids = [(GRID, UTM), *ODD_GRIDS.values()]
    scenes = [placed_scene(f"s{day}", SMALL, *grid, JUNE + timedelta(day)) for day, grid in enumerate(grids)]
    return archive_of(tmp_path_factory.mktemp("odd"), *scenes), grids


@pytest.mark.parametrize(
    "options", [{}, {"resolution": 13}, {"crs": "EPSG:4326"}, {"crs": 3035, "resolution": 41}]
)
def test_each_cell_has_the_pixel_under_its_centre_on_any_grid(odd, options):
    folder, grids = odd
    data = open_archive(folder, **options).compute()
    cells = data.rio.transform()
    assert cells.a > 0 > cells.e and data.rio.crs == CRS.from_user_input(options.get("crs", UTM))
    if "crs" not in options:
        assert cells.a == options.get("resolution", 30)
    # One more cell on each side shows that nothing was cut off.
    rows, columns = np.mgrid[-1 : data.shape[2] + 1, -1 : data.shape[3] + 1] + 0.5
    for step, (transform, crs) in zip(data.values, grids, strict=True):
        to_scene = pyproj.Transformer.from_crs(data.rio.crs, crs, always_xy=True)
        x, y = np.floor(np.add(~transform @ to_scene.transform(*(cells @ (columns, rows))), 1e-6)).astype(int)
        is_inside = (x >= 0) & (x < 18) & (y >= 0) & (y < 14)
        expected = np.where(is_inside, physical(SMALL)[0, y % 14, x % 18], np.nan)
        assert is_inside.sum() > 40
        np.testing.assert_array_equal(np.pad(step[0], 1, constant_values=np.nan), expected)


def test_scenes_on_both_sides_of_180_degrees_adjoin(tmp_path):
    degrees = CRS.from_epsg(4326)
    west = placed_scene("a", SMALL, Affine(0.01, 0, 179.82, 0, -0.01, 10), degrees)
    east = placed_scene("b", SMALL + 1, Affine(0.01, 0, -180, 0, -0.01, 10), degrees)
    both = physical(np.dstack([SMALL, SMALL + 1]))
    np.testing.assert_array_equal(open_archive(archive_of(tmp_path, west, east))[0], both)
    np.testing.assert_array_equal(open_archive(tmp_path, bbox=(179.9, 9, -179.95, 11))[0], both[..., 8:23])


def test_swaths_go_through_their_geolocation(tmp_path, monkeypatch):
    samples = swaths.numbered_swath()
    emit = swaths.write_emit(tmp_path / "emit", samples)
    pace = swaths.write_pace(tmp_path / "pace.nc", samples, *swaths.pace_positions(west=179.8))
    archive = archive_of(tmp_path / "archive", emit, pace)
    decoded = swaths.count_decodes(monkeypatch)
    arrays = [open_archive(archive, bbox=(19, 29, 21, 31)), open_archive(archive, ids="pace")]
    assert decoded == []
    for data, source, (scale, offset) in zip(arrays, (emit, pace), ((1, 0), (0.5, 1)), strict=True):
        ortho = orthorectified(open_scene(source))
        block = ortho.read_block()
        assert data.rio.transform().almost_equals(ortho.meta.transform, 1e-9)
        np.testing.assert_array_equal(data[0], np.where(block.valid, block.samples * scale + offset, np.nan))


def test_overlaps_fill_gaps_and_a_day_joins_the_scenes_of_a_pass(tmp_path, caplog):
    holed = SMALL.copy()
    holed[:, 2, 2] = holed[0, 3, 3] = -9999
    midnight = datetime(2024, 6, 1, 23, 59, 58, tzinfo=UTC)  # It is morning in New Zealand.
    zone = CRS.from_epsg(32760)
    archive_of(
        tmp_path,
        placed_scene("a", holed, GRID, zone, midnight),
        placed_scene("b", SMALL + 1, GRID, zone, midnight + timedelta(seconds=4)),
    )
    assert len(open_archive(tmp_path)) == 2 and not caplog.text
    holed[:, 2, 2] = SMALL[:, 2, 2] + 1
    np.testing.assert_array_equal(open_archive(tmp_path, group_by="day"), [physical(holed)])
    assert "b has the place and the time of a" in caplog.text


def test_other_bands_or_units_are_refused_with_the_way_to_choose(tiles, tmp_path):
    fewer = placed_scene("fewer", SMALL, GRID)
    in_units = [
        fewer.replace(
            name=unit, meta=replace(fewer.meta, bands=[replace(band, unit=unit) for band in fewer.meta.bands])
        )
        for unit in ("percent", "watt")
    ]
    lost = fewer.replace(name="lost", meta=replace(fewer.meta, crs=None, transform=None))
    both = [tiles, archive_of(tmp_path, fewer, *in_units, lost)]
    with pytest.raises(
        HsiAeError, match=r"a_west has 33 bands but fewer has 3; choose .*`ids`.*`wavelengths`"
    ):
        open_archive(both, ids=["a_west", "fewer"])
    assert open_archive(both, ids=["july", "fewer"], wavelengths="400-440").shape[:2] == (2, 2)
    with pytest.raises(HsiAeError, match="percent is in percent but watt in watt"):
        open_archive(both, ids=["percent", "watt"])
    with pytest.raises(HsiAeError, match="Item lost has no map grid"):
        open_archive(both)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "2019"}, "no Items at that `time`"),
        ({"time": "June"}, "`time` takes"),
        ({"bbox": (0, 0, 1, 1)}, "no scene touches"),
        ({"bbox": (400_000, 5_799_000, 401_000, 5_800_000)}, "`bbox_crs`"),
        ({"bbox": (13, 53, 14, 52)}, "west, south, east and north"),
        ({"crs": "nonsense"}, "`crs` takes"),
        ({"resolution": 0}, "`resolution`"),
        ({"resolution": 3e-4}, "larger pixels"),
        ({"ids": "nothing"}, "has no Item nothing"),
        ({"collection": "c"}, "not a STAC API"),
    ],
)
def test_a_wrong_choice_is_refused(tiles, options, message):
    with pytest.raises(HsiAeError, match=message):
        open_archive(tiles, **options)
