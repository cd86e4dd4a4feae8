"""The whole loop on stac-fastapi-pgstac, which ``make test-catalog`` starts."""

import json
import os

import numpy as np
import pytest
import requests
from pystac_client import Client

from stac_hsi_ae import decode, encode, publish
from stac_hsi_ae.catalog.collection import new_collection
from tests.support.commands import command
from tests.support.scenes import small_cube, write_source
from tests.support.stac import data_asset, listed, source_item

pytestmark = pytest.mark.catalog


@pytest.fixture
def api():
    if "STAC_TEST_API" not in os.environ:
        pytest.skip("run `make test-catalog`, which starts a STAC API")
    return os.environ["STAC_TEST_API"]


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
    assert len(list(client.search(filter="hsi_ae:mode = 'max-error'").items())) == 4
    assert (
        command("decode", f"{api}/collections/compressed/items/line.1", "-o", tmp_path / "1.npy").exit_code
        == 0
    )
    assert np.abs(np.load(tmp_path / "1.npy") - small_cube(1)).max() <= 5
