import json
import shutil

import numpy as np
import pytest
import rasterio
from rasterio.warp import transform
from scipy.io import loadmat

from benchmarks import scenes
from stac_hsi_ae import HsiAeError, detect, encode
from stac_hsi_ae.maps import detection_run, scores
from tests.support import fields, swaths
from tests.support.commands import command, run_python

PAINT = 3000 + 1500 * np.sin(9 * fields.WAVELENGTHS)
GAS = np.exp(-(((fields.WAVELENGTHS - 1.9) / 0.1) ** 2)) * 1e-4


def painted(row, column, seed=0, shape=(70, 140)):
    cube = fields.cube(fields.truth(*shape), seed)
    cube[:, row, column] = PAINT
    return cube


def score_map(source, folder, **options):
    result = detect(source, folder / "scores.tif", overwrite=True, **options)
    return fields.read(*result.maps.values())[0]


def places(result):
    return [
        tuple(hit["properties"][key] for key in ("item", "row", "column")) for hit in result.hits["features"]
    ]


def expected_scores(method, pixels, background, target):
    centred, signature = pixels - background.mean(axis=1)[:, None], target - background.mean(axis=1)
    solved = np.linalg.solve(np.cov(background), np.column_stack([signature, centred]))
    along, squares = solved[:, 0] @ centred, (solved[:, 1:] * centred).sum(axis=0)
    length = solved[:, 0] @ signature
    cosines = target @ pixels / np.linalg.norm(target) / np.linalg.norm(pixels, axis=0)
    angles = np.arccos(cosines.clip(max=1))
    return {"ace": along**2 / length / squares, "mf": along / length, "rx": squares, "sam": angles}[method]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A scaled Item, one without a scale, and one of a thermal sensor."""
    folder = tmp_path_factory.mktemp("detect")
    sources = [
        fields.scene(painted(5, 6, 1, (40, 48)), "scaled", scale=1e-4),
        fields.scene(painted(30, 40, 2, (40, 48)), "plain"),
        fields.scene(fields.cube(), "thermal", fields.WAVELENGTHS + 8),
    ]
    encode(sources, folder / "archive")
    rows = [["name", *1000 * fields.WAVELENGTHS], ["paint", *PAINT / 1e4], ["soil", *fields.SPECTRA[2] / 1e4]]
    (folder / "library.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return folder / "archive"


@pytest.mark.parametrize("method", ["ace", "mf", "sam", "rx"])
def test_scores_are_the_textbooks_despite_a_border_nodata_and_a_dead_band(method, tmp_path):
    cube = painted(66, 130)
    cube[:, :3], cube[:, 3, :9], cube[7, 4:], cube[:20, 3, 9] = 0, fields.NODATA, 0, fields.NODATA
    cube[7, 3, 10:] = 0
    cube[2, 50, 50] = fields.NODATA
    found = score_map(fields.scene(cube), tmp_path, method=method, library=None if method == "rx" else PAINT)
    is_empty = np.arange(70 * 140) < 3 * 140 + 10
    assert np.array_equal(np.isnan(found).ravel(), is_empty)
    pixels, target = np.delete(cube, 7, axis=0).reshape(23, -1).astype(float), np.delete(PAINT, 7)
    is_complete = ~is_empty & (pixels[2] != fields.NODATA)
    complete = pixels[:, is_complete]
    expected = expected_scores(method, complete, complete, target)
    np.testing.assert_allclose(found.ravel()[is_complete], expected, rtol=1e-4, atol=1e-5)
    without_gap = [np.delete(each, 2, axis=0) for each in (pixels[:, [50 * 140 + 50]], complete, target)]
    assert found[50, 50] == pytest.approx(expected_scores(method, *without_gap)[0], rel=1e-3)


@pytest.mark.parametrize("is_singular", [False, True])
def test_a_large_scene_gives_the_same_scores_in_less_precision(is_singular, tmp_path, monkeypatch):
    cube = painted(66, 130)
    if is_singular:
        cube[5] = cube[6]
    expected = score_map(fields.scene(cube), tmp_path, method="rx")
    monkeypatch.setattr(scores, "_MANY_PIXELS", 0)
    found = score_map(fields.scene(cube), tmp_path, method="rx")
    np.testing.assert_allclose(found, expected, rtol=2e-3)
    assert np.array_equal(found, expected) == is_singular


def test_a_target_is_found_where_no_pixel_is_complete():
    cube = painted(66, 130).astype("float32")
    cube[np.random.default_rng(0).integers(24, size=(70, 140)), *np.indices((70, 140))] = np.nan
    first, second = detect(cube, method="mf", library=PAINT, count=2).hits["features"]
    assert first["properties"]["score"] == pytest.approx(1, abs=0.01) and second["properties"]["score"] < 0.2


def test_a_plume_is_measured_through_stripes_and_dead_detectors(tmp_path):
    rng = np.random.default_rng(0)
    amount = np.zeros((300, 130))
    amount[100, 120:] = 100
    ground = fields.mixtures(amount.size)[0].T.reshape(24, 300, 130) * 0.05 + 3000
    cube = ground * np.exp(-GAS[:, None, None] * amount) * rng.normal(1, 0.01, (24, 1, 130))
    cube[:, :, 3], cube[18, :, 4], cube[18, :, 5], cube[:, :, 6] = 1500.1, 77.7, np.nan, np.nan
    scene = fields.scene(cube - 1000, offset=1000)
    found = score_map(scene, tmp_path, method="mf", absorption=GAS, by_column=True)
    # A plume is part of its own column's background, which takes about bands / rows of it away.
    assert found[100, 120:] == pytest.approx(np.full(10, 100 * (1 - 24 / 300)), abs=10)
    assert np.abs(found[:, [*range(6), *range(7, 120)]]).max() < 40
    assert not found[:, 3].any() and np.isnan(found[:, 6]).all()
    column = cube[:, :, 129]
    expected = expected_scores("mf", column, column, column.mean(axis=1) * (1 - GAS))
    np.testing.assert_allclose(found[:, 129], expected, atol=1e-2)
    np.testing.assert_array_equal(
        found, score_map(scene, tmp_path, method="mf", absorption=-GAS, by_column=True)
    )
    assert np.nanstd(score_map(scene, tmp_path, method="mf", absorption=GAS)[:99, 7:]) > 50


def test_the_command_writes_a_cog_its_item_and_hits_on_earth(archive, tmp_path):
    arguments = ("detect", archive / "scaled", "--library", archive.parent / "library.csv", "--name", "paint")
    printed = command(*arguments, "-o", tmp_path / "paint.tif", "-n", 3, status=0).output
    assert "in scaled at row 5, column 6" in printed and "paint.json and paint.geojson" in printed
    with rasterio.open(tmp_path / "paint.tif") as cog:
        assert (cog.crs, cog.transform, cog.descriptions) == (fields.UTM, fields.GRID, ("ace",))
        assert cog.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        best = np.sort(cog.read(1).ravel())[::-1][:3]
    item = json.loads((tmp_path / "paint.json").read_text())
    assert item["assets"]["data"]["href"] == "./paint.tif"
    assert "target=paint of library.csv" in item["properties"]["processing:lineage"]
    hits = json.loads((tmp_path / "paint.geojson").read_text())["features"]
    assert [hit["properties"]["score"] for hit in hits] == best.tolist()
    x, y = fields.GRID @ (6.5, 5.5)
    assert hits[0]["geometry"]["coordinates"] == pytest.approx(
        np.ravel(transform(fields.UTM, "EPSG:4326", [x], [y])), abs=2e-7
    )
    assert "--overwrite" in command(*arguments, "-o", tmp_path / "paint.tif", status=1).output


@pytest.mark.parametrize(
    ("output", "small_bytes", "written"),
    [
        ("hits.geojson", 1 << 20, "hits.geojson"),
        ("a.tif", 0, "a.geojson a_plain.json a_plain.tif a_scaled.json a_scaled.tif"),
        ("", 1 << 20, "hits.geojson plain.json plain.tif scaled.json scaled.tif"),
    ],
)
def test_an_archive_in_mixed_units_is_searched(archive, tmp_path, monkeypatch, output, small_bytes, written):
    monkeypatch.setattr(detection_run, "_SMALL_SCENE_BYTES", small_bytes)
    library = archive.parent / "library.csv"
    result = detect(archive, tmp_path / output, method="mf", library=library, name="paint", count=3)
    assert set(places(result)[:2]) == {("scaled", 5, 6), ("plain", 30, 40)}
    found = [hit["properties"]["score"] for hit in result.hits["features"]]
    assert found[:2] == pytest.approx([1, 1], abs=0.02) and found[2] < 0.2
    assert [each["item"] for each in result.hits["left_out"]] == ["thermal"]
    assert result.hits["assumed"] == [{"item": "plain", "scale": 1e-4}]
    assert sorted(path.name for path in tmp_path.iterdir()) == written.split()


def test_a_pixel_is_the_target_and_a_damaged_item_is_listed(archive, tmp_path):
    assert places(detect(archive, method="sam", pixel=("plain", 30, 40), count=2)) == [
        ("plain", 30, 40),
        ("scaled", 5, 6),
    ]
    copy = shutil.copytree(archive, tmp_path / "copy")
    next((copy / "plain").glob("residual*")).write_bytes(b"lost")
    result = command(
        "detect", copy, "--pixel", archive / "plain", 30, 40, "-o", tmp_path / "a.geojson", status=0
    )
    assert "Left out plain" in result.stderr and "in scaled at row 5, column 6" in result.stdout


def test_scenes_of_one_name_keep_their_own_maps_and_have_no_place_without_a_crs(tmp_path):
    result = detect(
        [painted(1, 2, shape=(20, 20)), painted(3, 4, shape=(20, 20))], tmp_path, method="rx", count=2
    )
    assert set(places(result)) == {("scene", 1, 2), ("scene-2", 3, 4)} and len(set(result.maps.values())) == 2
    assert result.hits["features"][0]["geometry"] is None and "not georeferenced" in str(result)


def test_hits_in_a_swath_are_placed_by_its_geolocation(tmp_path):
    longitude, latitude = swaths.pace_positions(columns=30, west=179.9)
    path = swaths.write_pace(tmp_path / "PACE_OCI.L2.nc", painted(9, 20, shape=(20, 30)), longitude, latitude)
    (hit,) = detect(path, method="rx", count=1).hits["features"]
    assert hit["geometry"]["coordinates"] == pytest.approx([longitude[9, 20], latitude[9, 20]], abs=1e-5)


def test_no_map_replaces_any_of_the_sources(tmp_path):
    sources = [fields.write_raster(tmp_path / name, fields.cube()) for name in ("b.tif", "a_b.tif")]
    with pytest.raises(HsiAeError, match=r"a_b\.tif is a file of a source"):
        detect(sources, tmp_path / "a.tif", method="rx", overwrite=True)
    assert sorted(tmp_path.iterdir()) == sorted(sources)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs one target"),
        ({"library": PAINT, "absorption": GAS}, "needs one target"),
        ({"method": "cem"}, "one of ace, mf, sam, rx"),
        ({"method": "rx", "library": PAINT}, "takes no `library`"),
        ({"method": "sam", "absorption": GAS}, "need a background"),
        ({"method": "rx", "name": "paint"}, "choose from `library`"),
        ({"absorption": GAS, "library_scale": 2}, "belongs to `library`"),
        ({"absorption": 0 * GAS}, "is 0 in all usable bands"),
        ({"library": PAINT[:5]}, "has 5 bands and the scene 24"),
        ({"library": PAINT * 1000}, "their units differ"),
        ({"pixel": ("elsewhere", 0, 0)}, "one of: scene"),
        ({"method": "rx", "output": "scores.png"}, "must end in .tif"),
    ],
)
def test_a_bad_request_is_refused(options, message):
    with pytest.raises(HsiAeError, match=message):
        detect(fields.cube(), **options)


def test_ace_finds_110_aircraft_pixels_in_san_diegos_product(shared, tmp_path):
    cube = scenes.load("sandiego")
    is_aircraft = loadmat(shared / "data/sandiego/sandiego_plane.mat")["map"] > 0
    encode(cube, tmp_path)
    result = detect(tmp_path, library=cube[:, is_aircraft].mean(axis=1), count=134)
    assert sum(is_aircraft[row, column] for _, row, column in places(result)) >= 110


@pytest.mark.spark
def test_spark_and_threads_give_one_answer(archive):
    script = f"""
from pyspark.sql import SparkSession
from stac_hsi_ae import detect
def best():
    cases = [({str(archive)!r}, False), ({str(archive / "plain")!r}, False), ({str(archive / "plain")!r}, True)]
    return [detect(source, pixel=("plain", 30, 40), by_column=by_column).hits for source, by_column in cases]
on_threads = best()
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
print(best() == on_threads, len(spark.sparkContext.statusTracker().getJobIdsForGroup()) > 0)
"""
    assert run_python("-c", script).stdout.split() == ["True", "True"]
