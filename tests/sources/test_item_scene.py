"""Items as sources."""

import numpy as np
import pystac
import pytest

from stac_hsi_ae import HsiAeError, decode, encode, open_scene
from tests.support.commands import command
from tests.support.scenes import small_cube, write_source
from tests.support.stac import contents, data_asset, listed, read_json, source_item, write_json
from tests.support.validation import validate


def sign(href):
    return f"{href}?sig=SECRET"


def test_an_item_opens_as_a_path_a_url_a_dictionary_and_a_pystac_object(tmp_path, web):
    write_source(tmp_path / "my cube.tif")
    path = write_json(tmp_path / "items/x.json", source_item("x", {"image": data_asset("../my%20cube.tif")}))
    linked = read_json(path) | {"links": [{"rel": "self", "href": f"{web}/items/x.json"}]}
    for source in (path, f"{web}/items/x.json", linked, pystac.Item.from_file(path)):
        scene = open_scene(source)
        assert (scene.name, scene.meta.datetime.year) == ("x", 2024)
        np.testing.assert_array_equal(scene.read(), small_cube())


def test_the_item_supplies_what_the_file_does_not_say(tmp_path):
    np.save(tmp_path / "cube.npy", small_cube())
    bands = [{"name": n, "center_wavelength": 400 + 10 * n, "enmap:gain_of_band": 1e-4} for n in range(1, 13)]
    properties = {"eo:bands": sorted(bands, key=lambda band: str(band["name"])), "enmap:nodata": "-32768"}
    properties |= {"proj:epsg": 32633, "proj:shape": [20, 24], "proj:transform": [30, 0, 5e5, 0, -30, 58e5]}
    item = source_item("x", {"cube": {"href": str(tmp_path / "cube.npy")}}, **properties)
    meta = open_scene(item, axes="band,row,column", bands="2-3,12").meta
    assert meta.wavelengths.tolist() == [0.42, 0.43, 0.52]
    assert (meta.nodata, meta.bands[0].scale, meta.crs.to_epsg(), meta.transform.a) == (
        -32768,
        1e-4,
        32633,
        30,
    )


def test_several_cubes_are_listed_with_the_option_that_picks_one(tmp_path):
    assets = {
        key: data_asset(write_source(tmp_path / f"{n}.tif", small_cube(n)))
        for n, key in enumerate(["a b", "c"])
    }
    item = source_item("x", assets | {"rgb": data_asset("rgb.tif", roles=["data", "visual"])})
    with pytest.raises(HsiAeError, match="a b, c; choose one with `asset`"):
        open_scene(item)
    with pytest.raises(HsiAeError, match="no asset 'd'"):
        open_scene(item, asset="d")
    np.testing.assert_array_equal(open_scene(item, asset="a b").read(), small_cube(0))
    (product,) = encode(item, tmp_path / "out", asset="c").scenes
    assert product.fields["not_kept"] == ["the asset a b"]


def test_assets_of_one_band_are_stacked_by_wavelength(tmp_path):
    assets = {
        f"b{n}": data_asset(
            write_source(tmp_path / f"{n}.tif", small_cube()[n : n + 1]),
            bands=[{"eo:center_wavelength": n + 1}],
        )
        for n in (2, 0, 1)
    }
    np.testing.assert_array_equal(open_scene(source_item("x", assets)).read(), small_cube()[:3])


def test_a_strangers_item_neither_writes_outside_the_folder_nor_copies_other_files_in(tmp_path):
    (tmp_path / "secret.txt").write_text("PRIVATE")
    write_source(tmp_path / "in/cube.tif")
    (tmp_path / "in/meta.xml").write_text("<a/>")
    hrefs = {"../../key": "meta.xml", "codes": "meta.xml", "up": "../secret.txt", "gone": "gone.xml"}
    hrefs |= {"url": f"file://{tmp_path}/in/../secret.txt"}
    assets = {key: {"href": href, "roles": ["metadata"]} for key, href in hrefs.items()}
    item = write_json(
        tmp_path / "in/x.json", source_item("../../up", assets | {"image": data_asset("cube.tif")})
    )
    before = contents(tmp_path)
    (scene,) = encode(item, tmp_path / "deep/out", lossless=True).scenes
    written = {name: data for name, data in contents(tmp_path).items() if name not in before}
    assert all(name.startswith("deep/out/") and data != b"PRIVATE" for name, data in written.items())
    assert {"../../key", "source_codes"} < set(read_json(scene.item)["assets"])
    assert len(scene.fields["not_kept"]) == 3
    np.testing.assert_array_equal(decode(scene.item), small_cube())


def test_hidden_linked_and_remotely_named_files_are_not_copied(tmp_path, web):
    write_source(tmp_path / "home/cube.tif")
    for name in ("home/notes.txt", "home/.key", "secret.txt"):
        (tmp_path / name).write_text("text")
    (tmp_path / "home/link").symlink_to(tmp_path / "secret.txt")
    home = (tmp_path / "home").as_uri()
    assets = {
        name: {"href": f"{home}/{name}", "roles": ["metadata"]} for name in ("notes.txt", ".key", "link")
    }
    item = source_item("x", assets | {"image": data_asset(f"{home}/cube.tif")})
    assert list(open_scene(write_json(tmp_path / "x.json", item)).companion_files) == ["notes.txt"]
    posing = item | {"links": [{"rel": "self", "href": f"{home}/x.json"}]}
    write_json(tmp_path / "list.json", {"type": "FeatureCollection", "features": [posing]})
    for name in ("x.json", "list.json"):
        scene = open_scene(f"{web}/{name}")
        assert (scene.companion_files, len(scene.not_kept)) == ({}, 3)


def test_signatures_and_passwords_are_used_and_never_shown(tmp_path, web):
    write_source(tmp_path / "private/cube.tif")
    (tmp_path / "private/meta.xml").write_text("<a/>")
    assets = {
        "image": data_asset("private/cube.tif"),
        "meta": {"href": "private/meta.xml", "roles": ["metadata"]},
    }
    write_json(tmp_path / "x.json", source_item("x", assets))
    login, out = web.replace("//", "//user:SECRET@"), tmp_path / "out"
    refused = command("encode", f"{login}/x.json", "-o", out)
    assert "403" in refused.stderr
    hooked = command("encode", f"{login}/x.json", "-o", out, "--sign", f"{__name__}:sign")
    direct = command(
        "encode", *(sign(f"{login}/private/{name}.tif") for name in ("cube", "no")), "-o", out, "--json"
    )
    assert listed(out) == ["cube", "x"]
    assert "meta" in read_json(out / "x/x.json")["assets"]
    assert "SECRET" not in refused.output + hooked.output + direct.output
    assert not any(b"SECRET" in data for data in contents(out).values())


def stand_ins(item, folder):
    """Point every asset at a small local file, with as many bands as the Item says."""
    for number, asset in enumerate(item["assets"].values()):
        name = asset["href"].rpartition("/")[2].lower()
        path = folder / f"{number}-file.{'gz' if name.endswith('.gz') else 'tif'}"
        described = asset.get("bands") or asset.get("eo:bands") or item["properties"].get("eo:bands", [None])
        asset["href"] = str(write_source(path, small_cube(number, len(described), 8, 8)))
    return item | {"links": []}


@pytest.mark.parametrize(
    ("name", "refusal", "asset", "bands", "second_wavelength"),
    [
        ("enmap_l2a_2024", None, None, 224, 0.424),
        ("enmap_l2a_2025", None, None, 224, 0.424),
        ("aviris_l1_cog_azavea", None, None, 224, 0.376),
        ("landsat8_c2_l2_usgs", None, None, 7, 0.48),
        ("prisma_l2d_azavea", "SWIR_Cube, VNIR_Cube", "SWIR_Cube", 171, 2.49),
        ("sentinel2_l2a_cdse_stac11", "--asset B02_10m,B03_10m,B04_10m,B08_10m", "B02_10m,B03_10m", 2, 0.56),
        ("sentinel2_l2a_planetary_computer", "--asset B02,B03,B04,B08", "B02,B03,B04,B08", 4, 0.56),
        ("aviris_archive_azavea", "https_refl", None, None, None),
    ],
)
def test_published_items_give_a_valid_product_or_name_the_candidates(
    tmp_path, shared, name, refusal, asset, bands, second_wavelength
):
    item = stand_ins(read_json(shared / f"stac/items/{name}.json"), tmp_path)
    path = write_json(tmp_path / "item.json", item)
    if refusal:
        result = command("encode", path, "-o", tmp_path / "out")
        assert (result.exit_code, refusal in result.stderr, "--asset" in result.stderr) == (1, True, True)
    if bands:
        result = encode(path, tmp_path / "out", asset=asset, max_error=2)
        validate(result.items[0], shared)
        product = read_json(result.items[0])
        assert (product["id"], len(product["properties"]["bands"])) == (item["id"], bands)
        assert product["properties"]["bands"][1]["eo:center_wavelength"] == pytest.approx(
            second_wavelength, abs=2e-3
        )
        assert product["properties"]["datetime"][:19] == item["properties"]["datetime"][:19]
