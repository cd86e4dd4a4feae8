import csv
import json
import re
from datetime import timedelta

import numpy as np
import pandas as pd
import pyogrio.raw
import pyproj
import pytest
import shapely
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae import HsiAeError, classify, encode, extract, open_archive, open_scene
from stac_hsi_ae.maps.reference.labels import read_labels
from stac_hsi_ae.scene.geolocation import geolocation
from tests.support import fields, swaths
from tests.support.commands import command
from tests.support.placed import CENTRES, JUNE, UTM, physical, placed_scene

SAMPLES = swaths.numbered_swath(33, 70, 140).astype("int16")
SAMPLES[:, 3, 4] = SAMPLES[7, 11, 11] = fields.NODATA
VALUES = physical(SAMPLES)
GRID = Affine(30, 0, 400_000, 0, -30, 5_800_000)
TO_DEGREES = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform


@pytest.fixture(scope="module")
def two_dates(tmp_path_factory):
    """A scene of four tiles, and its corner a day later with another scale."""
    folder = tmp_path_factory.mktemp("two_dates")
    later = placed_scene("later", SAMPLES[:, :20, :20], GRID, time=JUNE + timedelta(1), scale=-2)
    encode([placed_scene("whole", SAMPLES, GRID), later], folder, lossless=True)
    return folder


def centre(row, column):
    return GRID @ (column + 0.5, row + 0.5)


def plots(*pixels):
    return pd.DataFrame([TO_DEGREES(*centre(*pixel)) for pixel in pixels], columns=["lon", "lat"])


def cells(top, left, bottom, right):
    return shapely.box(*(GRID @ (left, bottom)), *(GRID @ (right, top)))


def bands_of(spectra):
    return spectra[spectra.attrs["bands"]].to_numpy()


def write_layer(path, shapes, crs="EPSG:32633", **options):
    names = np.array([f"p{number}" for number in range(len(shapes))], object)
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), [names], ["name"], geometry_type="Unknown", crs=crs, **options
    )
    return path


def test_a_row_for_each_point_and_scene_and_each_needed_tile_decoded_once(two_dates, monkeypatch, caplog):
    pixels = [(66, 130), (1, 2), (500, 5), (30, 60), (3, 4), (69, 139), (11, 11)]
    points = plots(*pixels).assign(plot=list("ABCDEFG"), time="noon").set_index("plot")
    decoded = swaths.count_decodes(monkeypatch)
    spectra = extract(two_dates, points=points)
    assert sorted(decoded) == [("later", 0), ("whole", 0), ("whole", 3)]
    keys = ["plot", "lon", "lat", "time", "feature", "item", "time_2", "pixels"]
    names = [f"{1000 * each:g}" for each in CENTRES]
    names[17] = "890_2"  # Both detectors have this wavelength.
    assert list(spectra) == keys + names
    assert "".join(spectra["plot"]) == "ABBDFGG" and spectra["feature"].tolist() == [1, 2, 2, 4, 6, 7, 7]
    assert spectra["time_2"][:3].tolist() == [JUNE, JUNE, JUNE + timedelta(1)]
    for feature, item, found in zip(spectra["feature"], spectra["item"], bands_of(spectra), strict=True):
        expected = physical(SAMPLES[:, *pixels[feature - 1]], 1e-4 if item == "whole" else -2)
        np.testing.assert_array_equal(found, expected)
    assert spectra.attrs["uncovered"] == [3, 5] and "2 of 7 features: 3 (plot C), 5 (plot E)" in caplog.text


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
def test_a_polygon_gets_the_mean_of_its_valid_pixels(two_dates, tmp_path, monkeypatch, suffix):
    shapes = np.array(
        [cells(60, 125, 68, 131), cells(2, 3, 13, 12), cells(30.1, 40.1, 30.3, 40.3), cells(68, -5, 80, 2)]
    )
    crs = "EPSG:32633"
    if suffix == ".geojson":
        shapes, crs = shapely.transform(shapes, TO_DEGREES, interleaved=False), "EPSG:4326"
    decoded = swaths.count_decodes(monkeypatch)
    spectra = extract(two_dates, points=write_layer(tmp_path / f"plots{suffix}", shapes, crs), ids="whole")
    assert len(decoded) == 4
    parts = VALUES[:, 60:68, 125:131], VALUES[:, 2:13, 3:12], VALUES[:, 30:31, 40:41], VALUES[:, 68:, :2]
    np.testing.assert_allclose(bands_of(spectra), [np.nanmean(part, (1, 2), float) for part in parts], 1e-6)
    assert spectra["pixels"].tolist() == [48, 98, 1, 4] and spectra["name"].tolist() == [
        "p0",
        "p1",
        "p2",
        "p3",
    ]


@pytest.mark.parametrize(
    ("shape", "buffer", "count"),
    [
        (shapely.Point(centre(30, 60)), 5, 1),
        (shapely.Point(centre(30, 60)), 30, 5),
        (shapely.Point(centre(30, 60)), 45, 9),
        (shapely.MultiPoint([centre(30, 59), centre(30, 61), centre(30, 61.2)]), 0, 2),
        (shapely.LineString([centre(30, 58), centre(30, 62)]), 10, 5),
        (cells(28, 58, 33, 63), -30, 9),
    ],
)
def test_a_buffer_is_in_metres(two_dates, tmp_path, shape, buffer, count):
    points = write_layer(tmp_path / "plots.gpkg", np.array([shape]))
    spectra = extract(two_dates, points=points, buffer=buffer, each_pixel=True, wavelengths=[435, 400])
    assert len(spectra) == count and (spectra["row"].mean(), spectra["column"].mean()) == (30, 60)
    np.testing.assert_array_equal(spectra[["400", "435"]].T, VALUES[:2, spectra["row"], spectra["column"]])


def test_a_buffer_in_degrees_is_round_on_the_ground_and_crosses_180(tmp_path):
    grid = Affine(0.001, 0, 179.99, 0, -0.001, 60.01)  # 56 m by 111 m
    encode(placed_scene("north", SAMPLES[:3, 20:40, :20], grid, CRS.from_epsg(4326)), tmp_path, lossless=True)
    spectra = extract(
        tmp_path, points=pd.DataFrame({"lon": [-179.9995], "lat": [59.9995]}), buffer=115, each_pixel=True
    )
    expected = {(9, 10), (11, 10)} | {(10, column) for column in range(8, 13)}
    assert set(zip(spectra["row"], spectra["column"], strict=True)) == expected


def test_swaths_give_their_own_pixels(tmp_path):
    samples = swaths.numbered_swath()
    longitude, latitude = swaths.pace_positions(west=179.8)
    sources = [
        swaths.write_emit(tmp_path / "emit", samples),
        swaths.write_pace(tmp_path / "pace.nc", samples, longitude, latitude),
    ]
    encode(sources, tmp_path / "archive", lossless=True)
    rows, columns = swaths.emit_cells(20, 24)
    in_emit = np.column_stack(Affine.from_gdal(*swaths.EMIT_TRANSFORM) @ (columns[7] + 0.4, rows[7] + 0.6))
    around = shapely.MultiPoint(np.c_[longitude[4:7, 8:14].ravel() % 360, latitude[4:7, 8:14].ravel()])
    shapes = [
        *shapely.points([in_emit[9], (longitude[15, 22], latitude[15, 22]), (20.0001, 29.9999)]),
        around.convex_hull.buffer(1e-4),
    ]
    spectra = extract(
        tmp_path / "archive", points=write_layer(tmp_path / "p.gpkg", np.array(shapes), "EPSG:4326")
    )
    expected = [samples[:, 7, 9], samples[:, 15, 22] / 2 + 1, samples[:, 4:7, 8:14].mean(axis=(1, 2)) / 2 + 1]
    np.testing.assert_allclose(bands_of(spectra), expected)
    assert spectra.attrs["uncovered"] == [3]


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers(two_dates, tmp_path):
    lon, lat = TO_DEGREES(*centre(1, 2))
    texts = ["=1+1", "+a", "@SUM(A1)", "-x", 'a "b", c\nd', "5 m²"]
    with open(tmp_path / "plots.csv", "w", newline="", encoding="utf-8") as file:
        rows = [[lon, lat, text, "007", -1.5, -3, ["1.1", "1.10"][text == "-x"]] for text in texts]
        csv.writer(file).writerows([["lon", "lat", "=note", "code", "depth", "level", "plot"], *rows])
    for name in ("out.csv", "out.parquet"):
        command(
            "extract",
            two_dates,
            "--points",
            tmp_path / "plots.csv",
            "-o",
            tmp_path / name,
            "--time",
            "2024-06-02",
            status=0,
        )
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["'=note"] for row in rows] == [f"'{text}" for text in texts[:4]] + texts[4:]
    found = [rows[3][name] for name in ("code", "depth", "level", "plot", "time", "400")]
    assert found == ["007", "-1.5", "-3", "1.10", "2024-06-02T10:30:00Z", "-283.5"]
    table = pd.read_parquet(tmp_path / "out.parquet")
    assert (
        table["=note"].tolist() == texts and table["level"].tolist() == [-3] * 6 and table["400"][0] == -283.5
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            "\ufeffPlots of 2024;;\r\n\r\nName;Latitude (deg);LONGITUDE\r\nA;{lat_comma};{lon_comma}\r\nB;;\r\n;;\r\n",
            {},
        ),
        ("Name\tx\ty\tlon\tlat\nA\t1\t2\t{lon}\t{lat}\nB\t\t\tNA\tNA\n", {}),
        ("Name,Easting,Northing,lon,lat\nA,{x},{y},0,0\nB,0,0,0,0\n", {"points_crs": "EPSG:32633"}),
        ("Name,Hoch,Rechts\nA,{y},{x}\nB,0,0\n", {"points_crs": 32633, "xy": "rechts,hoch"}),
    ],
)
def test_a_table_is_read_as_spreadsheets_save_it(two_dates, tmp_path, text, options):
    x, y = centre(30, 60)
    lon, lat = TO_DEGREES(x, y)
    commas = {"lon_comma": str(lon).replace(".", ","), "lat_comma": str(lat).replace(".", ",")}
    (tmp_path / "plots.CSV").write_bytes(text.format(x=x, y=y, lon=lon, lat=lat, **commas).encode())
    spectra = extract(two_dates, points=tmp_path / "plots.CSV", **options)
    np.testing.assert_array_equal(bands_of(spectra), [VALUES[:, 30, 60]])
    assert spectra["Name"].tolist() == ["A"] and spectra.attrs["uncovered"] == [2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x,y\n1,400100,5799900\n", "which CRS.*--points-crs"),
        ("id,a,b\n1,13.5,52.3\n", "--xy X,Y with two of: id, a, b"),
        ("lon,lat,longitude\n13.5,52.3,14\n", "which columns"),
        ("lon,lat\n400100,5799900\n", "feature 1 of plots.csv is at 400100, 5799900"),
        ("lon,lat\n13.5,52°20'\n", "line 2, column 'lat'"),
        ("lon,lat\n52.34,13.535\n", "no scene has data at any feature"),
    ],
)
def test_a_table_that_is_unclear_gets_a_message(two_dates, tmp_path, text, message):
    (tmp_path / "plots.csv").write_text(text, "utf-8")
    result = command(
        "extract", two_dates, "--points", tmp_path / "plots.csv", "-o", tmp_path / "out.csv", status=1
    )
    assert re.search(message, result.output) and not (tmp_path / "out.csv").exists()


def test_layers_are_chosen_and_fields_keep_their_types(two_dates, tmp_path):
    path = write_layer(tmp_path / "plots.gpkg", shapely.points([centre(0, 0)]), layer="old")
    write_layer(path, shapely.points([centre(30, 60)]), layer="new")
    with pytest.raises(HsiAeError, match="`layer` with one of the file's layers: old, new"):
        extract(two_dates, points=path)
    assert extract(two_dates, points=path, layer="new")[["fid", "name"]].values.tolist() == [[1, "p0"]]
    geometry = {"type": "Point", "coordinates": TO_DEGREES(*centre(30, 60))}
    features = [
        {"type": "Feature", "geometry": each, "properties": {"n": n, "day": "2024-06-01"}}
        for each, n in ((geometry, 3), (None, None))
    ]
    (tmp_path / "p.json").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    spectra = extract(two_dates, tmp_path / "out.csv", points=tmp_path / "p.json")
    assert spectra.attrs["uncovered"] == [2]
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith('3,"2024-06-01",1,"whole"')


def test_the_points_are_never_replaced_and_other_bands_are_refused(two_dates, tmp_path):
    path = tmp_path / "plots.csv"
    plots((1, 2)).to_csv(path, index=False)
    with pytest.raises(HsiAeError, match="never replaced"):
        extract(two_dates, path, points=path, overwrite=True)
    encode(placed_scene("fewer", SAMPLES[:3, :20, :20], GRID), tmp_path / "other", lossless=True)
    with pytest.raises(HsiAeError, match="different bands"):
        extract([two_dates, tmp_path / "other"], points=path)
    assert len(extract([two_dates, tmp_path / "other"], points=plots((30, 60)))) == 1


def test_an_exact_layer_is_read_unless_it_is_declined(tmp_path):
    samples = fields.cube()
    encode(placed_scene("lossy", samples, GRID), tmp_path, max_error=50, keep_exact=True)
    points, expected = plots((5, 6)), physical(samples[:, 5, 6])
    np.testing.assert_array_equal(bands_of(extract(tmp_path, points=points))[0], expected)
    lossy = bands_of(extract(tmp_path, points=points, exact=False))[0]
    assert 0 < np.abs(lossy - expected).max() < 51e-4
    np.testing.assert_array_equal(open_archive(tmp_path)[0, :, 5, 6], expected)
    np.testing.assert_array_equal(open_archive(tmp_path, exact=False)[0, :, 5, 6], lossy)


def test_classify_takes_the_same_csv_points(tmp_path):
    rows, columns = np.mgrid[2:40:6, 2:48:6].reshape(2, -1)
    x, y = fields.GRID @ (columns + 0.5, rows + 0.5)
    table = pd.DataFrame({"x": x, "y": y, "crop": fields.NAMES[fields.truth()[rows, columns]]})
    table.to_csv(tmp_path / "plots.csv", sep=";", decimal=",", index=False)
    table.assign(x=x + 1e4).to_csv(tmp_path / "elsewhere.csv", index=False)
    with pytest.raises(HsiAeError, match="`points_crs`"):
        classify(fields.scene(), tmp_path / "map.tif", labels=tmp_path / "elsewhere.csv")
    classify(fields.scene(), tmp_path / "unstated.tif", labels=tmp_path / "plots.csv")
    classify(fields.scene(), tmp_path / "map.tif", labels=tmp_path / "plots.csv", points_crs=UTM)
    classes = fields.read(tmp_path / "map.tif")[0]
    np.testing.assert_array_equal(classes - classes.min(), fields.truth())
    np.testing.assert_array_equal(fields.read(tmp_path / "unstated.tif")[0], classes)


def test_classify_takes_points_on_a_swath_and_drops_a_pixel_that_two_classes_claim(tmp_path):
    longitude, latitude = swaths.pace_positions(west=179.8)
    is_east = np.indices(latitude.shape)[1] >= 12
    samples = np.random.default_rng(0).integers(20, size=(6, *is_east.shape)) + 500 * is_east
    source = swaths.write_pace(tmp_path / "pace.nc", samples, longitude, latitude)
    rows, columns = np.mgrid[1:20:4, 1:24:4].reshape(2, -1)
    table = pd.DataFrame({"lon": longitude[rows, columns], "lat": latitude[rows, columns]})
    table["class"] = 1 + is_east[rows, columns]
    pd.concat([table, table[:1].assign(**{"class": 2}), table[1:2]]).to_csv(
        tmp_path / "plots.csv", index=False
    )

    scene = open_scene(source)
    labels = read_labels(tmp_path / "plots.csv", scene.meta, located=geolocation(scene))
    assert labels.pixels.tolist() == (rows * 24 + columns)[1:].tolist()
    assert labels.classes.tolist() == table["class"][1:].tolist()
    classify(source, tmp_path / "map.tif", labels=tmp_path / "plots.csv")
    np.testing.assert_array_equal(fields.read(tmp_path / "map.tif")[0], 1 + is_east)


def test_a_buffer_is_in_metres_on_the_ground_where_the_map_is_stretched(tmp_path):
    grid = Affine(20, 0, 1e6, 0, -20, 8.4e6)  # At 60° north these pixels are 10 m wide.
    encode(placed_scene("north", SAMPLES[:4, 20:60, :40], grid, CRS.from_epsg(3857)), tmp_path, lossless=True)
    points = pd.DataFrame({"x": [1e6 + 400], "y": [8.4e6 - 400]})
    spectra = extract(tmp_path, points=points, points_crs="EPSG:3857", buffer=100)
    assert spectra["pixels"].item() == pytest.approx(np.pi * 10**2, rel=0.02)
