"""Taking products out of an archive."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError, copy, decode, edit, encode, remove
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.storage.stores import FolderStore
from tests.support.commands import command
from tests.support.interruptions import killed_copies, whole_items
from tests.support.managing import changed_json
from tests.support.scenes import small_cube
from tests.support.stac import contents, listed, read_json, write_json
from tests.support.validation import validate


def test_a_product_goes_with_the_model_that_only_it_uses(three):
    before = contents(three)
    summary = json.loads(command("remove", three, "b/", "c", "--json", status=0).stdout)
    after = contents(three)
    assert summary["freed_bytes"] == sum(len(before[name]) for name in before.keys() - after.keys())
    assert (list(summary["removed"]), len(summary["models"])) == (["b", "c"], 2)
    assert sorted(os.listdir(three)) == [".lock", "a", "collection.json", "models"]
    assert whole_items(three) == listed(three) == ["a"]
    collection = read_json(three / "collection.json")
    assert len(collection["assets"]) == len(contents(three / "models")) == 2
    assert collection["extent"] == {
        "spatial": {"bbox": [read_json(three / "a/a.json")["bbox"]]},
        "temporal": {"interval": [["2020-01-01T00:00:00Z"] * 2]},
    }


def test_an_emptied_archive_is_valid_and_can_be_filled_again(three, three_products, shared):
    assert "3 removed" in command("remove", three / "collection.json", "a", "b", "c", status=0).stdout
    assert list(contents(three)) == ["collection.json"]
    validate(three / "collection.json", shared)
    (item,) = encode(three_products / "sources/b.tif", three, lossless=True).items
    assert read_json(three / "collection.json")["extent"]["spatial"]["bbox"] == [read_json(item)["bbox"]]
    np.testing.assert_array_equal(decode(three), small_cube(1))


@pytest.mark.parametrize("unknown", ["d", "models", "..", ".", "", "../archive/b", "mine", "collection.json"])
def test_an_unknown_id_removes_nothing(three, unknown):
    write_json(three / "mine/mine.json", {"my": "notes"})
    before = contents(three)
    assert "its ids are a, b, c" in command("remove", three, "a", unknown, status=1).stderr
    assert contents(three) == before


def test_what_is_no_archive_is_refused_untouched(three, tmp_path):
    for folder in (tmp_path / "absent", three / "a"):
        with pytest.raises(HsiAeError, match="is not an archive"):
            remove(folder, "a")
        assert not (folder / ".lock").exists()
    with pytest.raises(HsiAeError, match="at least one"):
        remove(three, [])
    command("remove", three, status=2)


def test_only_the_products_own_files_are_deleted(three, tmp_path):
    companions, codes = next(three.glob("c/companions*")).name, next(three.glob("c/codes*")).name
    mine = [
        "c/notes.txt",
        "c/listed.txt",
        f"c/{codes}.aux.xml",
        f"c/{companions}/mine",
        "c/photo-202401011200.jpg",
    ]
    for path in (*mine, "models/mine.npz", "../precious"):
        write_json(three / path, "mine")
    hrefs = [
        "./listed.txt",
        "../../precious",
        str(tmp_path / "precious"),
        f"../a/{next(three.glob('a/codes*')).name}",
    ]
    with changed_json(three / "c/c.json") as item:
        item["assets"] |= {f"extra{number}": {"href": href} for number, href in enumerate(hrefs)}
    assert (
        sorted(remove(three, "c").kept)
        == sorted(mine)
        == sorted(f"c/{name}" for name in contents(three / "c"))
    )
    assert (tmp_path / "precious").exists() and (three / "models/mine.npz").exists()
    assert whole_items(three) == ["a", "b"]
    assert len(remove(three, ["a", "b"]).models) == 2


@pytest.mark.parametrize("linked", ["c", "c/companions*", "c/residual*", "models"])
def test_nothing_is_deleted_through_a_link(three, tmp_path, linked):
    path = next(three.glob(linked))
    (tmp_path / "elsewhere").mkdir()
    path.symlink_to(path.rename(tmp_path / "elsewhere" / path.name))
    before = contents(tmp_path / "elsewhere")
    remove(three, "c")
    assert contents(tmp_path / "elsewhere") == before
    assert whole_items(three) == listed(three) == ["a", "b"]


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 0), os.unlink], ids=["empty", "gone"])
def test_a_damaged_item_keeps_all_models_until_it_is_removed_itself(three, damage):
    damage(three / "c/c.json")
    extent = read_json(three / "collection.json")["extent"]
    result = remove(three, ["a", "b"])
    assert (result.unreadable, result.models, len(contents(three / "models"))) == (["c"], {}, 4)
    assert read_json(three / "collection.json")["extent"] == extent
    remove(three, "c")
    assert list(contents(three)) == ["collection.json"] and listed(three) == []


def test_a_model_stays_for_an_unlisted_a_renamed_or_a_respelled_item(three):
    (three / "collection.json").unlink()
    with changed_json(three / "b/b.json") as item:
        for key in ("model", "encoder"):
            item["assets"][key]["href"] = os.path.normpath(three / "b" / item["assets"][key]["href"])
    assert remove(three, "a").models == {}
    shutil.copytree(three / "c", three / "c copy")
    assert remove(three, "c").unreadable == ["c copy"]
    np.testing.assert_array_equal(decode(three / "c copy/c.json"), small_cube(2, bands=7))


def test_a_simultaneous_encode_keeps_its_model_and_lists_no_removed_item(three, monkeypatch):
    """The run has chosen the model of a and b, and has stored products with it, when all its users go."""
    add, added = ArchiveWriter.add, []

    def interleaved(writer, *arguments):
        if len(added) == 2:
            write_json(three / added[1] / "mine.txt", "It keeps the folder in being.")
            assert len(remove(three, ["a", "b", *added]).models) == 2
        status, item = add(writer, *arguments)
        added.append(item["id"])
        return status, item

    monkeypatch.setattr(ArchiveWriter, "add", interleaved)
    monkeypatch.setattr("stac_hsi_ae.catalog.writer.SECONDS_BETWEEN_LISTINGS", 3600)
    encode([small_cube(seed) for seed in (3, 4, 5)], three, lossless=True)
    assert whole_items(three) == listed(three) == ["c", added[2]]
    assert len(read_json(three / "collection.json")["assets"]) == 4


def test_a_kill_at_any_step_is_finished_by_the_same_command_or_the_next_run(three, three_products):
    copies = killed_copies(three, lambda: remove(three, ["b", "c"]))
    assert len(copies) >= 16
    for number, killed in enumerate(copies):
        assert "a" in whole_items(killed)
        other = shutil.copytree(killed, killed.with_name(f"other-{number}"))
        remove(killed, ["b", "c"])
        assert contents(killed) == contents(three) and not (killed / "c").exists()
        if number > 0:
            encode(three_products / "sources/a.tif", other, lossless=True)
            assert contents(other) == contents(three)


def test_a_half_removed_source_is_encoded_again(three, three_products):
    killed = killed_copies(three, lambda: remove(three, "b"))[1]
    assert encode(three_products / "sources/b.tif", killed, lossless=True).scenes[0].status == "encoded"
    assert whole_items(killed) == listed(killed) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "plan",
    [{"..": {"item": None, "files": []}}, {"d": {"item": None, "files": ["../../precious"]}}, [], {"a": 1}],
)
def test_a_strangers_plan_deletes_nothing(three, tmp_path, plan):
    write_json(tmp_path / "precious", "mine")
    write_json(three / ".removing", plan)
    before = contents(tmp_path)
    with pytest.raises(HsiAeError, match=r"\.removing is damaged"):
        edit(three, {"title": "x"})
    assert contents(tmp_path) == before


def test_a_plan_spares_a_product_that_has_changed_since(three):
    write_json(three / ".removing", {"a": {"item": "0" * 64, "files": [next(three.glob("a/codes*")).name]}})
    remove(three, "c")
    assert whole_items(three) == listed(three) == ["a", "b"]


def test_the_reads_of_each_command_are_linear_in_the_items(three, tmp_path, monkeypatch):
    reads, read = [], FolderStore.read
    monkeypatch.setattr(FolderStore, "read", lambda *given: reads.append(given[1]) or read(*given))
    monkeypatch.setattr("stac_hsi_ae.catalog.writer.SECONDS_BETWEEN_LISTINGS", 3600)
    ids = [f"a{number}" for number in range(30)]
    for item_id in ids:
        folder = shutil.copytree(three / "a", three / item_id)
        with changed_json((folder / "a.json").rename(folder / f"{item_id}.json")) as item:
            item["id"] = item_id
    out = tmp_path / "out"
    for run in (lambda: copy(three, out), lambda: edit(out, {"title": "x"}), lambda: remove(out, ids[:15])):
        reads.clear()
        run()
        assert len(reads) < 10 * len(ids) and reads.count("collection.json") <= 5


@settings(max_examples=10)
@given(st.lists(st.tuples(st.booleans(), st.sets(st.sampled_from("abc"), min_size=1)), max_size=5))
def test_any_copies_and_removals_leave_what_one_copy_would(three_products, steps):
    source, held = three_products / "archive", {"a"}
    with tempfile.TemporaryDirectory() as folder:
        out, fresh = Path(folder, "1/out"), Path(folder, "2/out")
        copy(source, out, "a")
        for is_copy, ids in [*steps, (True, {"b"})]:
            if is_copy:
                copy(source, out, sorted(ids))
                held |= ids
            elif ids & held:
                remove(out, sorted(ids & held))
                held -= ids
        copy(source, fresh, sorted(held))
        found, expected = contents(out), contents(fresh)
        collections = [
            json.loads(files.pop("collection.json")) | {"links": None} for files in (found, expected)
        ]
        assert found == expected and collections[0] == collections[1] and listed(out) == sorted(held)
