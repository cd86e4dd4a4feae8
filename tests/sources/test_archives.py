"""Listing an archive's Items and measuring it."""

import json
import shutil

import pytest

from stac_hsi_ae import HsiAeError, encode, verify
from stac_hsi_ae.catalog.documents import Unreadable
from stac_hsi_ae.sources.archives import archive_bytes, choose_items, item_bytes, item_id, iter_items
from tests.support.many import OPTIONS, many_items
from tests.support.scenes import counts, write_tif
from tests.support.servers import serve


def on_disk(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    for number, name in enumerate("abc"):
        write_tif(folder / f"{name}.tif", counts(8, 20, 30) + number)
    encode(sorted(folder.glob("*.tif")), folder / "out", max_error=2)
    return folder / "out"


@pytest.mark.parametrize("ending", ["", "/", "/collection.json"])
def test_a_served_archive_has_the_items_and_the_size_of_its_folder(three, ending):
    assert archive_bytes(f"{three}{ending}") == on_disk(three)
    with serve(three.parent) as server:
        url = f"{server.url}/out{ending}"
        assert [item_id(item) for item in choose_items(url)] == ["a", "b", "c"]
        assert archive_bytes(url) == on_disk(three)
        assert [item_id(item) for item in choose_items(f"{server.url}/out/b")] == ["b"]


def test_an_item_counts_its_model_only_when_it_is_the_whole_archive(three):
    item = choose_items(three / "a")[0]
    models = sum(item.assets[key]["file:size"] for key in ("model", "encoder"))
    assert item_bytes(item) == on_disk(three / "a")
    assert archive_bytes(three / "a") == archive_bytes(three / "a/a.json") == on_disk(three / "a") + models


def test_items_are_read_in_their_turn_and_unlisted_ones_are_found(three, tmp_path):
    folder = shutil.copytree(three, tmp_path / "out")
    collection = json.loads((folder / "collection.json").read_text())
    collection["links"] = [link for link in collection["links"] if "c.json" not in link["href"]]
    (folder / "collection.json").write_text(json.dumps(collection))
    items = iter_items(folder)
    assert item_id(next(items)) == "a"
    (folder / "b/b.json").write_text("{")
    assert [(item_id(item), isinstance(item, Unreadable)) for item in items] == [("b", True), ("c", False)]


def test_a_folder_without_items_is_refused(tmp_path):
    with pytest.raises(HsiAeError, match="holds no product"):
        choose_items(tmp_path)


def test_items_are_chosen_by_id_and_an_unknown_id_is_refused(tmp_path):
    folder = many_items(tmp_path / "archive", 4)
    items = choose_items(folder, ["scene-000003", "scene-000001"])
    assert [item.id for item in items] == ["scene-000001", "scene-000003"]
    with pytest.raises(HsiAeError, match=r"has no Item x; its ids are scene-000000, scene-000001, "):
        choose_items(folder, "x")


def test_many_items_are_sound_and_their_sources_are_known(tmp_path):
    folder = many_items(tmp_path / "archive", 3, sources=tmp_path / "sources")
    assert [scene.status for scene in encode(tmp_path / "sources", folder, **OPTIONS).scenes] == [
        "skipped"
    ] * 3
    assert len(verify(folder)) == 3
