"""Publishing to an API in memory."""

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, encode, publish
from stac_hsi_ae.catalog.api import RETRIES
from tests.support.commands import command
from tests.support.fake_api import fake_api
from tests.support.scenes import small_cube, write_source
from tests.support.stac import read_json, write_json


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(RETRIES, "backoff_factor", 0)
    monkeypatch.setenv("STAC_API_TOKEN", "SECRET\n")
    with fake_api() as api:
        yield api


@pytest.fixture
def folder(tmp_path):
    sources = [write_source(tmp_path / f"{name}.tif", small_cube(seed)) for seed, name in enumerate("ab")]
    encode(sources, tmp_path / "my scenes", lossless=True)
    return tmp_path / "my scenes"


def test_items_arrive_with_hrefs_under_the_base_url_and_no_local_path(folder, api, web, tmp_path):
    result = command("publish", folder, "--api", api.url, "--base-url", f"{web}/my%20scenes/")
    assert "2 created" in result.stdout
    assert {token for _, token in api.requests} == {"Bearer SECRET"}
    assert str(tmp_path) not in str([api.items, api.collections])
    assert all(asset["href"].startswith(web) for asset in api.collections["my_scenes"]["assets"].values())
    np.testing.assert_array_equal(decode(api.items["b"]), small_cube(1))


def test_repeating_it_sends_only_what_changed(folder, api, tmp_path):
    publish(folder, api.url)
    encode(tmp_path / "a.tif", folder, max_error=5, overwrite=True)
    result = publish(folder, api.url)
    assert (result.created, result.updated, result.unchanged) == ([], ["a"], ["b"])
    assert 0 < np.abs(decode(api.items["a"]) - small_cube(0)).max() <= 5


def test_a_busy_server_and_dropped_connections_are_retried(folder, api):
    api.failures = [503, "drop", None, None, 429, "drop", "drop"]
    publish(folder, api.url)
    assert (sorted(api.items), api.failures) == (["a", "b"], [])


@pytest.mark.parametrize(
    ("status", "attempts", "message"),
    [(500, 5, "500"), (401, 1, "STAC_API_TOKEN"), (405, 1, "Transactions"), (302, 1, "302")],
)
def test_a_failure_is_explained_after_bounded_attempts_and_running_again_finishes(
    folder, api, status, attempts, message
):
    api.failures = [status] * 20
    result = command("publish", folder, "--api", api.url)
    assert (result.exit_code, 20 - len(api.failures)) == (1, attempts)
    assert message in result.stderr and "SECRET" not in result.output
    api.failures = []
    assert publish(folder, api.url).created == ["a", "b"]


def test_what_cannot_be_accepted_is_listed_before_anything_is_sent(folder, api):
    encode(small_cube(5), folder)
    next(folder.glob("a/residual*")).unlink()
    with pytest.raises(
        HsiAeError, match=r"Item a: its asset residual is missing\n  Item scene: it has no geometry"
    ):
        publish(folder, api.url)
    with pytest.raises(HsiAeError, match="Collection a:b: its id holds :"):
        publish(folder, api.url, collection_id="a:b")
    with pytest.raises(HsiAeError, match="cannot hold a password"):
        publish(folder, api.url, base_url=f"{api.url}/files?sig=SECRET")
    assert api.requests == []


def test_the_apis_item_from_another_source_is_replaced_only_on_request(folder, api, tmp_path):
    publish(folder, api.url)
    encode(
        write_source(tmp_path / "other/a.tif", small_cube(7), east=600_000),
        tmp_path / "second",
        lossless=True,
    )
    api.requests.clear()
    with pytest.raises(HsiAeError, match="Item a: the API has one of that id from another source"):
        publish(tmp_path / "second", api.url, collection_id="my_scenes")
    assert {method for method, _ in api.requests} == {"GET"}
    assert publish(tmp_path / "second", api.url, collection_id="my_scenes", overwrite=True).updated == ["a"]
    west, _, east, _ = api.collections["my_scenes"]["extent"]["spatial"]["bbox"][0]
    assert (west, east) == (api.items["b"]["bbox"][0], api.items["a"]["bbox"][2])


def test_someone_elses_collection_gains_the_items_and_keeps_its_description(folder, api):
    api.collections["theirs"] = {"id": "theirs", "description": "Theirs"}
    publish(folder, api.url, collection_id="theirs")
    assert api.collections == {"theirs": {"id": "theirs", "description": "Theirs"}}
    assert api.items["a"]["collection"] == "theirs"


def test_alternate_hrefs_are_published_without_signatures_or_local_paths(folder, api, web, tmp_path):
    item = read_json(folder / "a/a.json")
    hrefs = {"mirror": f"{web}/codes.tif?sig=SECRET", "inside": "./copy.tif", "disk": str(tmp_path / "x.tif")}
    item["assets"]["codes"]["alternate"] = {name: {"href": href} for name, href in hrefs.items()}
    write_json(folder / "a/a.json", item)
    publish(folder, api.url, base_url=f"{web}/files")
    assert api.items["a"]["assets"]["codes"]["alternate"] == {
        "mirror": {"href": f"{web}/codes.tif"},
        "inside": {"href": f"{web}/files/a/copy.tif"},
    }
