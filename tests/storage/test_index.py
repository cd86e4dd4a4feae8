"""An index in a bucket, where one listing tells which of its rows still hold."""

import json

import pytest

from stac_hsi_ae import copy, edit, index, similar, storage
from stac_hsi_ae.sources.finding import find_sources
from tests.support.many import item_name, many_items


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return many_items(tmp_path_factory.mktemp("for-buckets") / "archive", 2)


def test_only_an_item_that_was_changed_by_hand_is_fetched(local, prefix, put, monkeypatch):
    copy(local, prefix)
    index(prefix)
    edit(prefix, {"platform": "enmap"}, ids=item_name(0))
    href = f"{prefix}/{item_name(1)}/{item_name(1)}.json"
    item = json.loads(storage.read_bytes(href))
    item["properties"]["platform"] = "enmap"
    put(href, json.dumps(item).encode())

    fetched, read_bytes = [], storage.read_bytes
    monkeypatch.setattr(storage, "read_bytes", lambda at, *rest: fetched.append(at) or read_bytes(at, *rest))
    assert len(find_sources(f"{prefix}/collection.json", filter="platform = 'enmap'")) == 2
    assert [at for at in fetched if "scene-" in at] == [href]


def test_a_prefix_is_searched_as_its_collection_is(local, prefix):
    copy(local, prefix)
    assert [item.id for item in find_sources(prefix, filter="eo:cloud_cover = 1")] == [item_name(1)]
    query = {"pixel": (item_name(1), 2, 3), "count": 3}
    assert similar(prefix, **query) == similar(f"{prefix}/collection.json", **query)
