"""The description of a Collection's models."""

import pystac
import pytest

from stac_hsi_ae import copy, edit, encode, publish, remove
from stac_hsi_ae.catalog.mlm import SCHEMA_URL, SHAPE
from tests.support.fake_api import fake_api
from tests.support.managing import changed_json
from tests.support.scenes import small_cube
from tests.support.stac import read_json
from tests.support.validation import validate


def described(collection):
    """Give the architecture of each asset that has the role of a model, in order."""
    assets = [asset for asset in collection["assets"].values() if "mlm:model" in asset.get("roles", ())]
    return sorted(asset["mlm:architecture"] for asset in assets)


def test_each_model_is_described_after_every_change(three, tmp_path):
    path, one_model = three / "collection.json", ["autoencoder", "decoder"]
    assets = read_json(path)["assets"]
    assert described(read_json(path)) == sorted(2 * one_model)
    edit(three, {"platform": "desis"})
    copy(three, tmp_path / "backup")
    assert read_json(path)["assets"] == read_json(tmp_path / "backup/collection.json")["assets"] == assets
    with fake_api() as api:
        publish(three, api.url)
    assert described(api.collections["archive"]) == sorted(2 * one_model)
    assert SCHEMA_URL in api.collections["archive"]["stac_extensions"]
    remove(three, "c")
    assert described(read_json(path)) == one_model
    assert read_json(path)["stac_extensions"].count(SCHEMA_URL) == 1
    artifacts = {asset.ext.mlm.artifact_type for asset in pystac.read_file(path).assets.values()}
    assert artifacts == {"stac_hsi_ae.npz", "stac_hsi_ae.hsm"}


def test_the_description_is_valid(three, shared):
    assert SCHEMA_URL in read_json(three / "collection.json")["stac_extensions"]
    validate(three / "collection.json", shared)


@pytest.mark.parametrize(("summary", "is_declared"), [([30], False), ({"minimum": 1, "maximum": 30}, True)])
def test_a_users_summaries_leave_the_collection_valid(three, shared, summary, is_declared):
    with changed_json(three / "collection.json") as collection:
        collection["summaries"] = {"gsd": summary}
    edit(three, {"gsd": 30})
    collection = read_json(three / "collection.json")
    assert (SCHEMA_URL in collection["stac_extensions"], len(described(collection))) == (is_declared, 4)
    validate(three / "collection.json", shared)


def test_the_models_of_an_older_collection_are_described_once_it_gains_a_scene(three):
    with changed_json(three / "collection.json") as collection:
        collection["stac_extensions"].remove(SCHEMA_URL)
        for key, asset in collection["assets"].items():
            kept = {name: value for name, value in asset.items() if not name.startswith(("mlm:", SHAPE))}
            collection["assets"][key] = kept | {"roles": ["metadata", "model"], "title": "Mine"}
        collection["assets"]["model-card"] = {"href": "./card.md"}
    encode(small_cube(bands=5), three)
    collection = read_json(three / "collection.json")
    assert len(described(collection)) == 6 and SCHEMA_URL in collection["stac_extensions"]
    assert [asset.get("title") for asset in collection["assets"].values()].count("Mine") == 4
    assert collection["assets"]["model-card"] == {"href": "./card.md"}
