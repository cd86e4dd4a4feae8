"""Publishing to APIs in memory, and as NDJSON."""

import base64
import json
import shutil

import jsonschema
import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, edit, encode, publish
from stac_hsi_ae.catalog.api import RETRIES
from stac_hsi_ae.catalog.extension import schema
from tests.support.commands import command
from tests.support.fake_api import KINDS, fake_api
from tests.support.managing import changed_json
from tests.support.many import item_name, many_items
from tests.support.scenes import small_cube, write_source
from tests.support.stac import read_json, source_item, write_json

TIME = "2024-06-30T08:20:45"
each_kind = pytest.mark.parametrize("api", KINDS, indirect=True)


@pytest.fixture
def api(request, monkeypatch):
    monkeypatch.setattr(RETRIES, "backoff_factor", 0)
    monkeypatch.setenv("STAC_API_TOKEN", "SECRET\n")
    with fake_api(getattr(request, "param", "pgstac")) as api:
        yield api


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    top = tmp_path_factory.mktemp("publish")
    sources = [
        write_source(top / f"{name}.tif", small_cube(n), start_time=TIME) for n, name in enumerate("ab")
    ]
    encode(sources, top / "my scenes", lossless=True)
    return top


@pytest.fixture
def folder(encoded, tmp_path):
    return shutil.copytree(encoded / "my scenes", tmp_path / "my scenes")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """An archive of 25 Items, which no test changes."""
    folder = tmp_path_factory.mktemp("publish") / "many"
    many_items(folder, 25)
    return folder


def set_property(folder, item_id, key, value):
    with changed_json(folder / item_id / f"{item_id}.json") as item:
        item["properties"][key] = value


def asked_for_items(api):
    return [route for route in api.routes if route.startswith("GET") and "/items/" in route]


def test_items_arrive_with_hrefs_under_the_base_url_and_no_local_path(folder, api, web, tmp_path):
    result = command("publish", folder, "--api", api.url, "--base-url", f"{web}/my%20scenes/")
    assert "2 created" in result.stdout
    assert {token for _, token in api.requests} == {"Bearer SECRET"}
    assert str(tmp_path.parent) not in str([api.items, api.collections])
    assert all(asset["href"].startswith(web) for asset in api.collections["my_scenes"]["assets"].values())
    np.testing.assert_array_equal(decode(api.items["b"]), small_cube(1))


def test_repeating_it_sends_only_what_changed(folder, api, encoded):
    publish(folder, api.url)
    encode(encoded / "a.tif", folder, max_error=5, overwrite=True)
    result = publish(folder, api.url)
    assert (result.created, result.updated, result.unchanged) == ([], ["a"], ["b"])
    assert 0 < np.abs(decode(api.items["a"]) - small_cube(0)).max() <= 5


@each_kind
def test_a_second_run_sends_nothing_and_a_third_what_was_changed_or_deleted(folder, api):
    assert publish(folder, api.url).created == ["a", "b"]
    api.routes.clear()
    result = publish(folder, api.url)
    assert (result.unchanged, result.collection_status, api.writes) == (["a", "b"], "unchanged", [])

    set_property(folder, "a", "title", "First")
    del api.items["b"]
    result = publish(folder, api.url)
    assert (result.created, result.updated, result.unchanged) == (["b"], ["a"], [])
    assert (api.items["a"]["properties"]["title"], "b" in api.items) == ("First", True)

    assert publish(folder, api.url, base_url="s3://scenes/moved").updated == ["a", "b"]
    assert all(
        item["assets"]["codes"]["href"].startswith("s3://scenes/moved/") for item in api.items.values()
    )


@pytest.mark.parametrize(
    ("api", "to_create", "to_update"),
    [("pgstac", 3, 3), ("elasticsearch", 3, 3), ("stac-server", 1 + 3, 1 + 25), ("plain", 1 + 25, 1 + 25)],
    indirect=["api"],
)
def test_items_go_in_bulk_where_the_api_has_it_and_none_is_asked_for(
    many, api, to_create, to_update, monkeypatch
):
    monkeypatch.setattr("stac_hsi_ae.catalog.transactions.BATCH_ITEMS", 10)
    ids = publish(many, api.url).created
    assert (len(ids), sorted(api.items), len(api.writes)) == (25, sorted(ids), 1 + to_create)

    api.max_limit = 10
    api.routes.clear()
    assert publish(many, api.url).unchanged == ids
    assert (len(api.routes), api.writes) == (2 + 3, [])

    del api.items[ids[12]]
    assert publish(many, api.url).created == [ids[12]]
    assert asked_for_items(api) == []

    api.routes.clear()
    assert publish(many, api.url, base_url="s3://scenes/moved").updated == ids
    assert len(api.writes) == 1 + to_update


@each_kind
def test_no_request_is_larger_than_servers_allow(folder, api):
    for name in "ab":
        set_property(folder, name, "description", "x" * 600_000)
    assert publish(folder, api.url).created == ["a", "b"]
    assert api.writes == ["POST /collections", *2 * ["POST /collections/my_scenes/items"]]


@pytest.mark.parametrize(
    ("api", "twist"),
    [
        *((kind, None) for kind in KINDS),
        *(("elasticsearch", twist) for twist in ("older", "no bulk route", "validates")),
    ],
    indirect=["api"],
)
def test_an_item_that_is_refused_within_a_bulk_request_is_named_and_the_others_arrive(folder, api, twist):
    api.refused, api.counts_in_words = {"a"}, twist == "older"
    api.validates |= twist == "validates"
    api.failures = [None, 400] if twist == "no bulk route" else []
    result = command("publish", folder, "--api", api.url, status=1)
    assert "Item a: POST" in result.stderr and "Self-intersection" in result.stderr
    assert "Item b" not in result.stderr and list(api.items) == ["b"]
    api.refused = set()
    assert publish(folder, api.url).created == ["a"]


@each_kind
def test_a_refused_item_does_not_hold_back_later_requests(many, api, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.catalog.transactions.BATCH_ITEMS", 10)
    api.refused = {item_name(1)}
    with pytest.raises(HsiAeError, match=f"has all others:\n  Item {item_name(1)}: [^\n]*$"):
        publish(many, api.url)
    assert len(api.items) == 24


def test_a_run_ends_once_many_items_are_refused(many, api, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.catalog.transactions.BATCH_ITEMS", 10)
    api.refused = {path.stem for path in many.glob("*/*.json")}
    with pytest.raises(HsiAeError, match="publishing was stopped"):
        publish(many, api.url)
    assert api.writes.count("POST /collections/many/items") == 20


@each_kind
def test_a_bulk_request_does_not_replace_an_item_that_another_writer_has_just_stored(folder, api):
    theirs = api.items["a"] = source_item("a", {})
    with pytest.raises(HsiAeError, match="Item a: the API has one of that id from another source"):
        publish(folder, api.url)
    assert (api.items["a"], sorted(api.items)) == (theirs, ["a", "b"])


def test_a_large_shared_collection_is_not_read_to_its_end(folder, api):
    api.collections["theirs"], api.max_limit = {"id": "theirs"}, 2
    api.items = {str(n): source_item(str(n), {}) for n in range(100)}
    publish(folder, api.url, collection_id="theirs")
    api.routes.clear()
    assert publish(folder, api.url, collection_id="theirs").unchanged == ["a", "b"]
    assert (len(api.routes), api.writes) == (2 + 3 + 2, [])


def test_items_that_were_published_without_a_digest_are_updated_once(folder, api):
    publish(folder, api.url)
    jsonschema.validate(api.items["a"], schema())
    del api.items["a"]["properties"]["hsi_ae:published_digest"]
    assert [publish(folder, api.url).updated for _ in range(2)] == [["a"], []]


@pytest.mark.parametrize("api", ["stac-server"], indirect=True)
def test_items_wait_until_the_api_shows_their_new_collection(folder, api):
    api.lag = 3
    assert publish(folder, api.url).created == ["a", "b"]


@each_kind
def test_a_changed_collection_is_updated_or_else_reported_while_its_items_arrive(folder, api):
    publish(folder, api.url)
    edit(folder, {"datetime": "2025-01-01"}, "a")
    result = command("publish", folder, "--api", api.url, status=0)
    assert api.items["a"]["properties"]["datetime"] == "2025-01-01T00:00:00Z"
    _, end = api.collections["my_scenes"]["extent"]["temporal"]["interval"][0]
    is_fixed = api.kind == "stac-server"
    assert (end[:4], "cannot update a Collection" in result.stderr) == (
        "2024" if is_fixed else "2025",
        is_fixed,
    )
    api.routes.clear()
    assert publish(folder, api.url).collection_status == ("outdated" if is_fixed else "unchanged")
    assert api.writes == []


@pytest.mark.parametrize("entry", ["default", "machine 127.0.0.1"])
def test_netrc_does_not_replace_the_token_which_stays_with_its_api(folder, api, entry, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(f"{entry} login me password word")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    password = "Basic " + base64.b64encode(b"me:word").decode()
    with fake_api() as other:
        api.redirects = {"/collections/my_scenes": f"{api.url}/collections/my_scenes/", "/": other.url}
        api.link_url, api.max_limit = other.url, 1
        publish(folder, api.url)
        assert publish(folder, api.url).unchanged == ["a", "b"]
    assert ({token for _, token in api.requests}, api.redirects) == ({"Bearer SECRET"}, {})
    assert other.requests == [("GET", password)]

    monkeypatch.delenv("STAC_API_TOKEN")
    publish(folder, api.url)
    assert api.requests[-1] == ("GET", password)


@pytest.mark.parametrize("origin", ["file", "clock"])
def test_an_item_with_a_guessed_time_is_sent_only_on_request(folder, api, origin, tmp_path):
    set_property(folder, "b", "hsi_ae:datetime_from", origin)
    for target in (["--api", api.url], ["--ndjson", tmp_path / "load"]):
        message = command("publish", folder, *target, status=1).stderr
        assert "Item b: the time is only" in message and "`edit`, or pass --allow-guessed-times" in message
    assert (api.requests, list(tmp_path.glob("load/*"))) == ([], [])
    command("publish", folder, "--api", api.url, "--allow-guessed-times", status=0)
    edit(folder, {"datetime": "2020-01-01"}, "b")
    assert publish(folder, api.url).updated == ["b"]


def test_ndjson_holds_what_an_api_would_get(folder, api, tmp_path):
    title = 'D:\\new\\"µ"\n\u2028'
    set_property(folder, "a", "title", title)
    options = ["--base-url", "s3://scenes/archive", "--collection-id", "other"]
    result = command("publish", folder, "--ndjson", tmp_path / "load", *options, status=0)
    assert "2 Items written" in result.stdout
    lines = {path.stem: path.read_text("ascii").splitlines() for path in (tmp_path / "load").iterdir()}
    command("publish", folder, "--api", api.url, *options, status=0)
    assert [json.loads(line) for line in lines["collections"]] == [api.collections["other"]]
    assert [json.loads(line) for line in lines["items"]] == [api.items["a"], api.items["b"]]
    assert api.items["a"]["properties"]["title"] == title and "\\\\" not in lines["items"][0]

    assert "--overwrite" in command("publish", folder, "--ndjson", tmp_path / "load", status=1).stderr
    assert publish(folder, ndjson=tmp_path / "load", overwrite=True).created == ["a", "b"]


def test_it_takes_either_an_api_or_a_folder(folder, api, tmp_path):
    command("publish", folder, status=2)
    with pytest.raises(HsiAeError, match="either `api` or `ndjson`"):
        publish(folder, api.url, ndjson=tmp_path / "load")


def test_a_busy_server_and_dropped_connections_are_retried(folder, api):
    api.failures = [503, "drop", None, 429, "drop", None, "drop", "drop"]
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


def test_an_answer_that_repeats_the_request_shows_no_signature(folder, api):
    api.failures = [400]
    with pytest.raises(HsiAeError, match=r"/collections\?v=1&sig=\*\*\*") as error:
        publish(folder, f"{api.url}?v=1&sig=SIGNED%2B")
    assert "SIGNED" not in str(error.value)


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
        write_source(tmp_path / "other/a.tif", small_cube(7), east=600_000, start_time=TIME),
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


def test_the_keys_of_a_collections_assets_are_few_however_many_models_there_are(folder, api):
    def publish_models(*model_ids):
        with changed_json(folder / "collection.json") as collection:
            asset = {"href": "s3://scenes/model"}
            collection["assets"] = {"thumbnail": asset} | {
                f"{key}-{model_id}": asset | {"hsi_ae:model": model_id}
                for model_id in model_ids
                for key in ("model", "encoder")
            }
        publish(folder, api.url)
        assets = api.collections["my_scenes"]["assets"]
        assert assets["thumbnail"] == asset
        return {key: asset["hsi_ae:model"] for key, asset in assets.items() if key != "thumbnail"}

    assert publish_models("a") == {"model-1": "a", "encoder-1": "a"}
    assert publish_models("b", "a") == {"model-1": "a", "encoder-1": "a", "model-2": "b", "encoder-2": "b"}
    listed = publish_models(*"cdefghijklmn")
    assert (len(listed), listed["model-1"], listed["encoder-10"]) == (20, "a", "j")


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
