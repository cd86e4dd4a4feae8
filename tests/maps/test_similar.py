import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from rasterio.warp import transform

from stac_hsi_ae import HsiAeError, encode, open_scene, similar
from stac_hsi_ae.cli import main
from stac_hsi_ae.product.reader import Product
from tests.support import fields, swaths
from tests.support.commands import command


def mixed(seed):
    cube = fields.mixtures(70 * 140, seed)[0].T.reshape(24, 70, 140).astype(np.int16)
    cube[:, :5] = fields.NODATA
    return cube


CUBES = {"a": mixed(1), "b": mixed(2), "c": mixed(3)}
CUBES["b"][:, 66, 135] = CUBES["c"][:, 9, 8] = QUERY = np.rint([0.3, 0.3, 0.2, 0.2] @ fields.SPECTRA)
CUBES["a"][:, 20, 30] = QUERY


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    """One Collection of two scenes, one with its own model and scale, and one of a thermal sensor."""
    folder = tmp_path_factory.mktemp("search")
    encode([fields.scene(CUBES[name], name, scale=1e-4) for name in "ab"], folder / "first")
    doubled = np.where(CUBES["c"] < 0, fields.NODATA, 2 * CUBES["c"]).astype(np.int16)
    encode(fields.scene(doubled, "c", scale=5e-5), folder / "second")
    encode(fields.scene(fields.cube(), "thermal", fields.WAVELENGTHS + 8), folder / "third")
    return [folder / name for name in ("first", "second", "third")]


def places(result):
    return [
        tuple(each["properties"][key] for key in ("item", "row", "column")) for each in result["features"]
    ]


@pytest.mark.parametrize("on", ["spectra", "codes"])
def test_a_pixel_is_found_under_every_model_and_other_sensors_are_listed(archives, on):
    result = similar(archives, pixel=("a", 20, 30), count=3, on=on)
    assert places(result)[0] == ("a", 20, 30) and set(places(result)[1:]) == {("b", 66, 135), ("c", 9, 8)}
    assert [each["item"] for each in result["left_out"]] == ["thermal"]
    assert "none of the scene's bands" in result["left_out"][0]["reason"]
    x, y = fields.GRID.c + 30 * 30.5, fields.GRID.f - 30 * 20.5
    expected = np.ravel(transform(fields.UTM, "EPSG:4326", [x], [y]))
    assert result["features"][0]["geometry"]["coordinates"] == pytest.approx(expected, abs=2e-6)


def test_the_pixel_asked_for_goes_before_its_equals_and_only_where_it_is_searched(archives):
    found = places(similar(archives[0], pixel=("b", 66, 135), count=3))
    assert found[:2] == [("b", 66, 135), ("a", 20, 30)] and len(set(found)) == 3
    assert places(similar(archives[1], pixel=(archives[0] / "b/b.json", 66, 135), count=1)) == [("c", 9, 8)]


def test_the_search_on_codes_is_that_of_all_decoded_codes_and_recalls_the_full_spectras(
    archives, monkeypatch
):
    for method in ("_read", "_read_mask"):  # no tile of any residual may be read
        monkeypatch.setattr(Product, method, None)
    item = archives[0] / "a/a.json"
    product = open_scene(item)
    result = similar(item, spectrum=QUERY, count=50, on="codes")
    decoded = product.decoder(product.codes.read().reshape(-1, 70 * 140).T.astype(float))
    expected = np.sort(np.sqrt(((decoded - QUERY) ** 2).mean(axis=1)))[:50] * 1e-4
    assert [each["properties"]["distance"] for each in result["features"]] == pytest.approx(
        expected, rel=1e-6
    )
    true = np.linalg.norm(CUBES["a"].reshape(24, -1).T - QUERY, axis=1).argsort()[:50]
    assert np.isin([row * 140 + column for _, row, column in places(result)], true).mean() >= 0.9


def test_the_true_nearest_are_found_in_the_few_tiles_that_can_hold_them(tmp_path, monkeypatch):
    """Of 12 tiles, three are soil, whose pixels differ mostly in what the codes cannot see."""
    classes = np.repeat([0, 2, 1, 3, 0, 1, 2, 3, 3, 0, 2, 1], 256)[None].repeat(8, axis=0)
    cube = fields.cube(classes)
    cube[5, 2, 300] = cube[:13, 3, 300] = fields.NODATA
    encode(fields.scene(cube), tmp_path)
    decoded = np.ma.masked_equal(open_scene(tmp_path).read().reshape(24, -1), fields.NODATA)
    target = np.where(cube[:, 2, 300] < 0, fields.SPECTRA[2], cube[:, 2, 300])
    distances = np.sqrt(((decoded.T - target) ** 2).mean(axis=1))
    distances[3 * 3072 + 300] = np.inf  # It lacks more than half of its bands.
    tiles = swaths.count_decodes(monkeypatch)
    result = similar(tmp_path, spectrum=target)
    assert [row * 3072 + column for _, row, column in places(result)] == distances.argsort()[:20].tolist()
    found = [each["properties"]["distance"] for each in result["features"]]
    assert found == pytest.approx(np.sort(distances)[:20].tolist(), rel=1e-4)
    assert len(tiles) <= 5  # a first round of four, and one to check the codes


def test_a_named_spectrum_is_found_in_items_of_any_units(archives, tmp_path):
    plain = CUBES["c"][:, 5:25, :20]
    encode(
        [fields.scene(plain, "integers"), fields.scene((plain / 1e4).astype("f4"), "floats")],
        tmp_path / "more",
    )
    rows = [["name", *1000 * fields.WAVELENGTHS], ["grass", *fields.SPECTRA[0]], ["mixture", *QUERY]]
    (tmp_path / "library.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    arguments = ("similar", tmp_path / "more", archives[0], "--spectrum", tmp_path / "library.csv", "-n", 5)
    for scale in ((), ("--library-scale", 0.0001)):
        printed = command(*arguments, "--name", "mixture", *scale, status=0)
        result = json.loads(printed.stdout)
        assert set(places(result)[:4]) == {
            ("a", 20, 30),
            ("b", 66, 135),
            ("integers", 4, 8),
            ("floats", 4, 8),
        }
        distances = [each["properties"]["distance"] for each in result["features"]]
        assert distances == sorted(distances) and distances[3] < 0.001 < distances[4] < 0.01
        assert f"No scale is stated by {'integers' if scale else 'floats'}" in printed.stderr


def test_an_item_with_a_damaged_tile_is_listed_and_displaces_no_hit(archives, tmp_path):
    folder = shutil.copytree(archives[0], tmp_path / "copy")
    residual = next((folder / "b").glob("residual*"))
    data = bytearray(residual.read_bytes())
    data[len(data) // 2] ^= 1
    residual.write_bytes(data)
    result = similar(folder, spectrum=QUERY)
    assert [each["item"] for each in result["left_out"]] == ["b"]
    assert places(result) == places(similar(archives[0] / "a", spectrum=QUERY))


def test_the_command_takes_a_spectrum_on_other_wavelengths(archives, tmp_path):
    fine = np.arange(0.4, 2.4, 0.002)
    rows = zip(1000 * fine, np.interp(fine, fields.WAVELENGTHS, QUERY / 1e4), strict=True)
    (tmp_path / "query.csv").write_text(
        "wavelength,it\n" + "".join(f"{at:.0f},{value:.5f}\n" for at, value in rows)
    )
    arguments = [
        "similar",
        *archives,
        "--spectrum",
        tmp_path / "query.csv",
        "-n",
        3,
        "-o",
        tmp_path / "hits.geojson",
    ]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0 and "Left out thermal" in result.stderr
    found = json.loads((tmp_path / "hits.geojson").read_text())
    assert set(places(found)) == {("a", 20, 30), ("b", 66, 135), ("c", 9, 8)}


def test_a_damaged_item_is_listed_and_nodata_is_never_found(archives, tmp_path):
    folder = shutil.copytree(archives[0], tmp_path / "copy")
    next((folder / "b").glob("codes*")).write_bytes(b"lost")
    result = similar(folder, pixel=("a", 20, 30), count=10_000)
    assert [each["item"] for each in result["left_out"]] == ["b"]
    assert len(result["features"]) == 65 * 140


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either `pixel` or `spectrum`"),
        ({"pixel": ("a", 0, 0)}, "is nodata"),
        ({"pixel": ("a", 70, 0)}, "rows 0 to 69"),
        ({"pixel": ("z", 9, 9)}, "one of: a, b"),
        ({"spectrum": [1, 2, 3]}, "no Item can be searched.*3 bands"),
        ({"pixel": ("a", 9, 9), "name": "soil"}, "belong to `spectrum`"),
        ({"pixel": ("a", 9, 9), "count": 0}, "`count`"),
    ],
)
def test_a_bad_query_is_refused(archives, options, message):
    with pytest.raises(HsiAeError, match=message):
        similar(archives[0], **options)


def test_the_collection_is_never_replaced_by_the_result(archives):
    with pytest.raises(HsiAeError, match="never replaced"):
        similar(archives[0], archives[0] / "collection.json", pixel=("a", 9, 9), overwrite=True)


def test_the_result_replaces_no_file_of_the_query(archives, tmp_path):
    source = fields.write_raster(tmp_path / "query.tif", CUBES["a"], nodata=fields.NODATA)
    encode(source, tmp_path / "archive")
    with pytest.raises(HsiAeError, match="a source, which is never replaced"):
        similar(archives[0], source, pixel=(tmp_path / "archive/query/query.json", 9, 9), overwrite=True)
    library = fields.write_library(tmp_path / "library.csv")
    with pytest.raises(HsiAeError, match="a source, which is never replaced"):
        similar(archives[0], library, spectrum=library, overwrite=True)
