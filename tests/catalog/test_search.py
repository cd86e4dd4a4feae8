"""Static catalogues and API searches as sources."""

import pystac
import pytest
from pystac_client import Client

from stac_hsi_ae import HsiAeError, encode
from stac_hsi_ae.archive.outcomes import EncodeError
from stac_hsi_ae.sources.finding import find_sources
from tests.support.fake_api import fake_api
from tests.support.scenes import small_cube, write_source
from tests.support.servers import serve
from tests.support.stac import catalogue, data_asset, listed, read_json, source_item, write_json


def test_a_static_catalogue_is_walked_once_and_past_a_broken_link(tmp_path):
    for seed, name in enumerate("ab"):
        write_source(tmp_path / f"in/sub/{name}.tif", small_cube(seed))
        write_json(
            tmp_path / f"in/sub/{name}.json", source_item(name, {"image": data_asset(f"./{name}.tif")})
        )
    write_json(tmp_path / "in/catalog.json", catalogue(("item", "sub/a.json"), ("child", "sub/catalog.json")))
    items = [("item", f"{name}.json") for name in ("a", "gone", "b")]
    write_json(tmp_path / "in/sub/catalog.json", catalogue(("child", "../catalog.json"), *items))
    with pytest.raises(EncodeError, match=r"1 of 3 scenes failed:\n.*gone\.json"):
        encode(tmp_path / "in", tmp_path / "out")
    assert listed(tmp_path / "out") == ["a", "b"]


def test_a_pystac_catalogue_that_was_never_saved_is_a_source(tmp_path):
    catalogue = pystac.Catalog("c", "c")
    catalogue.add_item(
        pystac.Item.from_dict(
            source_item("x", {"image": data_asset(write_source(tmp_path / "x.tif"))}, platform="enmap")
        )
    )
    (item,) = encode(catalogue, tmp_path / "out").items
    assert read_json(item)["properties"]["platform"] == "enmap"


def test_a_search_sends_its_terms_and_follows_every_page():
    with fake_api() as api:
        api.items = {str(n): source_item(str(n), {}) for n in range(5)}
        api.failures = [503]
        terms = {"bbox": (14, 52, 16, 53), "time": "2024-06", "filter": "eo:cloud_cover < 10"}
        found = find_sources(api.url, collection="enmap", **terms)
        assert [item.id for item in found] == list("01234")
        assert api.searches[0] == {
            "collections": ["enmap"],
            "bbox": [14, 52, 16, 53],
            "limit": 100,
            "datetime": "2024-06-01T00:00:00Z/2024-06-30T23:59:59Z",
            "filter": {"op": "<", "args": [{"property": "eo:cloud_cover"}, 10]},
            "filter-lang": "cql2-json",
        }
        assert len(find_sources(api.url, max_items=3)) == 3
        with pytest.raises(HsiAeError, match="`filter` is not CQL2"):
            find_sources(api.url, filter="eo:cloud_cover <")
        api.conformance.pop()
        with pytest.raises(HsiAeError, match="does not support filters"):
            find_sources(api.url, **terms)
        api.items = {}
        with pytest.raises(HsiAeError, match="no Items that match"):
            find_sources(api.url, collection="enmap")


def test_a_walk_fetches_neither_the_root_nor_more_than_max_items_needs(tmp_path):
    write_json(
        tmp_path / "top.json", catalogue(("root", "root.json"), ("child", "a.json"), ("child", "b.json"))
    )
    write_json(tmp_path / "a.json", catalogue(("item", "x.json")))
    # It has neither a version nor a time, so it is not valid STAC.
    write_json(
        tmp_path / "x.json", {"type": "Feature", "id": "x", "links": [{"rel": "root", "href": "root.json"}]}
    )
    with serve(tmp_path) as server:
        assert [item.id for item in find_sources(f"{server.url}/top.json", max_items=1)] == ["x"]
        assert server.requests == ["/top.json", "/a.json", "/x.json"]


def test_a_pystac_client_search_is_one_source_whose_items_cannot_pose_as_local(tmp_path):
    posing = {"links": [{"rel": "self", "href": str(tmp_path / "x.json")}]}
    with fake_api() as api:
        api.items = {str(n): source_item(str(n), {}) | posing for n in range(5)}
        found = find_sources(Client.open(api.url).search(), max_items=2)
        assert [(item.id, item.href) for item in found] == [(n, f"{api.url}/search") for n in "01"]
        assert len(api.searches) == 1


def test_a_collection_of_an_api_searches_only_itself():
    with fake_api() as api:
        links = [{"rel": "root", "href": api.url}, {"rel": "items", "href": "./enmap/items"}]
        api.collections["enmap"] = {"type": "Collection", "id": "enmap", "links": links}
        api.items["x"] = source_item("x", {})
        find_sources(f"{api.url}/collections/enmap")
        assert api.searches[0]["collections"] == ["enmap"]
        with pytest.raises(HsiAeError, match="is one Collection"):
            find_sources(f"{api.url}/collections/enmap", collection="desis")
