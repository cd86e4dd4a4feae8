"""The whole loop on stac-fastapi-pgstac, which ``make test-catalog`` starts."""

import json
import os
import subprocess

import numpy as np
import pytest
import requests
from pystac_client import Client

from stac_hsi_ae import HsiAeError, decode, edit, encode, publish
from stac_hsi_ae.catalog.collection import new_collection
from tests.support.commands import command
from tests.support.managing import changed_json
from tests.support.many import item_name, many_items
from tests.support.scenes import small_cube, write_source
from tests.support.stac import data_asset, listed, source_item

pytestmark = pytest.mark.catalog


@pytest.fixture
def api():
    if "STAC_TEST_API" not in os.environ:
        pytest.skip("run `make test-catalog`, which starts a STAC API")
    return os.environ["STAC_TEST_API"]


@pytest.fixture
def routes(monkeypatch):
    """The method and the path's last part of each request that is made."""
    sent, send = [], requests.Session.send

    def record(session, request, **options):
        sent.append(f"{request.method} {request.path_url.partition('?')[0].rpartition('/')[2]}")
        return send(session, request, **options)

    monkeypatch.setattr(requests.Session, "send", record)
    return sent


def test_search_encode_publish_find_and_decode(api, tmp_path, web, monkeypatch):
    requests.post(f"{api}/collections", json=new_collection("flights"), timeout=30).raise_for_status()
    for n in range(7):
        write_source(tmp_path / f"{n}.tif", small_cube(n))
        properties = {
            "eo:cloud_cover": 50 if n == 5 else n,
            "datetime": f"{2020 if n == 6 else 2024}-06-01T00:00:00Z",
        }
        item = source_item(f"line.{n}", {"image": data_asset(f"{web}/{n}.tif")}, **properties)
        requests.post(f"{api}/collections/flights/items", json=item, timeout=30).raise_for_status()

    monkeypatch.setattr("stac_hsi_ae.catalog.search.PAGE", 2)
    out = tmp_path / "compressed"
    search = [
        "--collection",
        "flights",
        "--bbox",
        14,
        52,
        16,
        53,
        "--time",
        "2024",
        "--filter",
        "eo:cloud_cover < 10",
    ]
    assert command("encode", api, *search, "-o", out, "--max-error", 5).exit_code == 0
    assert listed(out) == [f"line.{n}" for n in range(5)]
    again = encode(f"{api}/collections/flights", out, time="2024", filter="eo:cloud_cover < 2", max_error=5)
    assert [scene.status for scene in again.scenes] == ["skipped"] * 2

    sent = command("publish", out, "--api", api, "--base-url", f"{web}/compressed", "--json")
    assert len(json.loads(sent.stdout)["created"]) == 5
    encode(f"{api}/collections/flights/items/line.3", out, lossless=True, overwrite=True)
    result = publish(out, api, base_url=f"{web}/compressed")
    assert (result.updated, len(result.unchanged)) == (["line.3"], 4)

    client = Client.open(api)
    (exact,) = client.search(collections="compressed", filter="hsi_ae:measured_max_error < 1").items()
    np.testing.assert_array_equal(decode(exact), small_cube(3))
    assert len(list(client.search(collections="compressed", filter="hsi_ae:mode = 'max-error'").items())) == 4
    assert (
        command("decode", f"{api}/collections/compressed/items/line.1", "-o", tmp_path / "1.npy").exit_code
        == 0
    )
    assert np.abs(np.load(tmp_path / "1.npy") - small_cube(1)).max() <= 5


def test_items_go_in_bulk_and_a_second_run_reads_only_pages(api, tmp_path, routes, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.catalog.transactions.DIGEST_PAGE", 100)
    archive = many_items(tmp_path / "bulk", 250)
    assert len(publish(archive, api).created) == 250
    assert [route for route in routes if "GET" not in route] == ["POST collections", *3 * ["POST bulk_items"]]
    routes.clear()
    assert len(publish(archive, api).unchanged) == 250
    assert routes == ["GET bulk", "GET ", *3 * ["GET items"]]

    deleted, changed = item_name(7), [item_name(8), item_name(200)]
    requests.delete(f"{api}/collections/bulk/items/{deleted}", timeout=30).raise_for_status()
    edit(archive, {"datetime": "2030-01-01"}, changed)
    routes.clear()
    result = publish(archive, api)
    assert (result.created, result.updated, result.collection_status) == ([deleted], changed, "updated")
    assert [route for route in routes if "GET" not in route] == ["PUT bulk", "POST items", "POST bulk_items"]
    found = Client.open(api).search(collections="bulk", datetime="2030").items()
    assert sorted(item.id for item in found) == changed
    assert len(publish(archive, api).unchanged) == 250


def test_an_item_that_is_refused_within_a_successful_answer_is_named(api, tmp_path, monkeypatch):
    archive = many_items(tmp_path / "refused", 3)
    monkeypatch.setattr("stac_hsi_ae.catalog.published.id_problems", lambda _: [])
    with changed_json(archive / item_name(1) / f"{item_name(1)}.json") as item:
        item["id"] = "a;b"
    with pytest.raises(HsiAeError, match=r"has all others:\n  Item a;b: POST .* 400 .*cannot contain"):
        publish(archive, api)
    assert len(list(Client.open(api).search(collections="refused").items())) == 2


def test_pypgstac_loads_the_ndjson_and_publish_then_has_nothing_to_send(api, tmp_path):
    archive, title = many_items(tmp_path / "loaded", 5, enmap=True), 'D:\\new\\\\"µ"\t.'
    edit(archive, {"title": title}, item_name(0))
    command("publish", archive, "--ndjson", tmp_path / "load", status=0)
    for table, method in (("collections", "insert_ignore"), ("items", "upsert")):
        file = tmp_path / f"load/{table}.ndjson"
        subprocess.run(
            [os.environ["STAC_TEST_PYPGSTAC"], "load", table, file, "--method", method], check=True
        )
    item = Client.open(api).get_collection("loaded").get_item(item_name(0))
    assert item.properties["title"] == title
    np.testing.assert_array_equal(decode(item), decode(archive / item_name(0)))
    result = publish(archive, api)
    assert (len(result.unchanged), result.collection_status) == (5, "unchanged")
