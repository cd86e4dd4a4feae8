"""Reading an asset at its ``alternate`` href."""

from urllib.parse import urljoin

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, encode, open_scene, verify
from tests.support.scenes import small_cube, write_source
from tests.support.servers import serve
from tests.support.stac import data_asset, read_json, source_item, write_json


def alternates(*hrefs):
    return {f"copy{number}": {"href": str(href)} for number, href in enumerate(hrefs)}


@pytest.mark.parametrize(
    "main", ["gone.tif", "tape://shelf/cube.tif", "{web}/gone.tif", "{web}/private/x.tif"]
)
def test_the_first_alternate_that_works_replaces_a_main_href_that_does_not(tmp_path, web, main):
    write_source(tmp_path / "mirror/cube.tif")
    write_source(tmp_path / "other.tif", small_cube(1))
    asset = data_asset(main.format(web=web), alternate=alternates("no.tif", "mirror/cube.tif", "other.tif"))
    path = write_json(tmp_path / "x.json", source_item("x", {"image": asset}))
    np.testing.assert_array_equal(open_scene(path).read(), small_cube())


def test_no_alternate_is_requested_while_the_main_href_works(tmp_path):
    with serve(tmp_path) as server:
        asset = data_asset(write_source(tmp_path / "x.tif"), alternate=alternates(f"{server.url}/x.tif"))
        assert open_scene(source_item("x", {"image": asset})).files == [str(tmp_path / "x.tif")]
        assert server.requests == []


def test_an_alternate_is_signed_and_its_failure_is_told_without_the_signature(tmp_path, web, caplog):
    write_source(tmp_path / "private/cube.tif")
    asset = data_asset(tmp_path / "gone.tif", alternate=alternates(f"{web}/private/cube.tif"))
    item = source_item("x", {"image": asset})
    np.testing.assert_array_equal(open_scene(item, sign=sign_urls("SECRET")).read(), small_cube())
    with pytest.raises(HsiAeError, match=r"gone\.tif does not exist"):
        open_scene(item, sign=sign_urls("EXPIRED"))
    assert "403" in caplog.text and "EXPIRED" not in caplog.text


def sign_urls(signature):
    return lambda href: f"{href}?sig={signature}" if href.startswith("http") else href


def test_a_server_that_refused_one_band_is_not_asked_for_the_others(tmp_path):
    with serve(tmp_path) as server:
        assets = {
            f"b{n}": data_asset(
                f"{server.url}/private/{n}.tif",
                alternate=alternates(write_source(tmp_path / f"{n}.tif", small_cube()[n])),
                bands=[{"eo:center_wavelength": n + 1}],
            )
            for n in range(3)
        }
        np.testing.assert_array_equal(open_scene(source_item("x", assets)).read(), small_cube()[:3])
        assert set(server.requests) == {"/private/0.tif"}


def test_a_companions_alternate_must_lie_by_the_cube_that_is_read(tmp_path, web):
    write_source(tmp_path / "in/cube.tif")
    for name in ("in/meta.xml", "in/.key", "secret.txt"):
        (tmp_path / name).write_text("text")
    hrefs = {"meta": "in/meta.xml", "hidden": "in/.key", "outside": "secret.txt"}
    assets = {
        key: {
            "href": f"gone/{key}",
            "roles": ["metadata"],
            "alternate": alternates((tmp_path / href).as_uri()),
        }
        for key, href in hrefs.items()
    }
    # The folder of the cube's unused main href holds the secret.
    cube = data_asset(
        (tmp_path / "gone.tif").as_uri(), alternate=alternates((tmp_path / "in/cube.tif").as_uri())
    )
    write_json(tmp_path / "x.json", source_item("x", assets | {"image": cube}))
    scene = open_scene(tmp_path / "x.json")
    assert scene.companion_files == {"meta": str(tmp_path / "in/meta.xml")}
    assert scene.not_kept == ["the asset hidden", "the asset outside"]
    assert open_scene(f"{web}/x.json").companion_files == {}


def test_a_product_is_decoded_and_verified_at_its_alternates(tmp_path, web):
    (path,) = encode(small_cube(), tmp_path / "out", lossless=True).items
    item = read_json(path)
    for asset in item["assets"].values():
        asset["alternate"] = alternates(urljoin(f"{web}/out/scene/", asset["href"]))
    moved = write_json(tmp_path / "elsewhere/scene/scene.json", item)
    np.testing.assert_array_equal(decode(moved), small_cube())
    assert verify(moved)[0].problems == []
