"""Telling STAC from rasters, reading it, and resolving its hrefs."""

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, encode, open_scene
from stac_hsi_ae.catalog.documents import Document, is_document
from tests.support.scenes import small_cube, write_envi
from tests.support.servers import serve
from tests.support.stac import source_item


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", "[" * 100_000, '{"type": "Feature", "assets": []}'], ids=len
)
def test_json_that_is_not_stac_is_refused_by_name(tmp_path, text):
    (tmp_path / "x.json").write_text(text)
    with pytest.raises(HsiAeError, match=r"x\.json"):
        open_scene(tmp_path / "x.json")


@pytest.mark.parametrize(
    "flaw", [{"id": None}, {"links": [{"rel": [], "href": "x"}]}, {"assets": {"data": {"href": "a%00.tif"}}}]
)
def test_an_item_with_a_malformed_field_is_refused(flaw):
    with pytest.raises(HsiAeError, match="not valid STAC"):
        open_scene({"type": "Feature", "id": "x", "properties": {}, "assets": {}} | flaw, asset="data")


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", True),
        ("stac/", True),
        ("stac/search", True),
        ("a.JSON?sig=1", True),
        ("items/L2A_05.00_b", True),
        ("collections/enmap/items", True),
        ("a.tif?b=c.json", False),
        ("a.h5", False),
    ],
)
def test_a_name_that_tells_stac_from_a_raster_costs_no_request(tmp_path, path, expected):
    with serve(tmp_path) as server:
        assert is_document(f"{server.url}/{path}") == expected
        assert server.requests == []


@pytest.mark.parametrize("href", ["s3://bucket/flight_img", "flight_img"])
def test_only_a_web_url_can_be_stac_without_a_suffix(href, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.storage.read_bytes", lambda *_: pytest.fail("it was read"))
    assert not is_document(href)


@pytest.mark.parametrize(
    "path", ["stac/v1.0", "flight_img", "collections/a.b/items/x.v2.SAFE", "items/a.tif"]
)
@pytest.mark.parametrize(
    ("start", "expected"), [(b'\xef\xbb\xbf\n{\n  "type" : "Catalog"', True), (b'{"\x80\x22', False)]
)
def test_any_other_name_is_decided_by_one_small_request(tmp_path, path, start, expected):
    (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / path).write_bytes(start + b" " * 1_000_000)
    with serve(tmp_path) as server:
        assert is_document(f"{server.url}/{path}") == expected
        assert len(server.requests) == 1 and server.sent <= 1000


def test_a_remote_envi_file_without_a_suffix_is_a_raster_also_when_it_needs_signing(tmp_path, web):
    (tmp_path / "private").mkdir()
    for folder in (tmp_path, tmp_path / "private"):
        write_envi(folder / "ang20160910t185702_rdn_img", small_cube())
    np.testing.assert_array_equal(open_scene(f"{web}/ang20160910t185702_rdn_img").read(), small_cube())
    private = f"{web}/private/ang20160910t185702_rdn_img"
    (item,) = encode(private, tmp_path / "out", lossless=True, sign="{}?sig=SECRET".format).items
    np.testing.assert_array_equal(decode(item), small_cube())


@pytest.mark.parametrize(
    ("base", "expected"),
    [
        *(
            (f"{scheme}://bucket/a/b/x.json", f"{scheme}://bucket/a/cube.tif")
            for scheme in ("s3", "gs", "az")
        ),
        ("https://example.org/a/b/x.json?sig=1", "https://example.org/a/cube.tif"),
        ("/a/b/x.json", "/a/cube.tif"),
    ],
)
def test_relative_hrefs_are_resolved_under_every_scheme(base, expected):
    asset = {"href": "../cube.tif", "alternate": {"same": {"href": "../cube.tif"}, "broken": 5}}
    item = Document(source_item("x", {"image": asset}), base)
    assert (item.asset_href("image"), item.alternate_hrefs("image")) == (expected, {"same": expected})
