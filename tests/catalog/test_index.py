"""The index saves reading Items, is kept up by every change, and never alters an answer."""

import json
import os
import shutil
import threading
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import shapely

from stac_hsi_ae import copy, edit, encode, index, info, open_archive, remove, storage, verify
from stac_hsi_ae.catalog import index as reading
from stac_hsi_ae.catalog import index_update
from stac_hsi_ae.catalog.index_part import read_rows
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.sources.archives import iter_items
from stac_hsi_ae.sources.finding import find_sources
from stac_hsi_ae.storage.stores import FolderStore
from tests.support.commands import command, run_python
from tests.support.interruptions import killed_copies
from tests.support.managing import changed_json
from tests.support.many import OPTIONS, item_name, many_items
from tests.support.servers import serve
from tests.support.stac import read_json

COUNT = 7
FIRST, LAST = item_name(0), item_name(COUNT - 1)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("indexed")
    many_items(folder / "archive", COUNT, sources=folder / "sources")
    return folder


@pytest.fixture
def plain(made, tmp_path, monkeypatch):
    """An archive without an index. Any that it gets has parts of three rows."""
    monkeypatch.setattr(index_update, "PART_ROWS", 3)
    return shutil.copytree(made / "archive", tmp_path / "archive")


@pytest.fixture
def archive(plain):
    index(plain)
    return plain


@pytest.fixture
def reads(monkeypatch):
    """How often the file of each Item is read, by its id."""
    counted = Counter()

    def count(href):
        name = storage.file_name(href)
        if name.startswith("scene-") and name.endswith(".json"):
            counted[name.removesuffix(".json")] += 1

    read_bytes, read = storage.read_bytes, FolderStore.read
    monkeypatch.setattr(storage, "read_bytes", lambda href, *rest: count(href) or read_bytes(href, *rest))
    monkeypatch.setattr(FolderStore, "read", lambda store, key: count(key) or read(store, key))
    return counted


def path_of(archive, name):
    return archive / name / f"{name}.json"


def parts(archive):
    return sorted((archive / "items.parquet").iterdir())


def found(archive, **terms):
    return [item.id for item in find_sources(archive, **terms)]


def answers(archive, use_index):
    return [getattr(item, "data", item.href) for item in iter_items(archive, use_index)]


def assert_current(archive):
    """Check that the Collection lists all parts, and that they hold each Item once and as it is."""
    assets = read_json(archive / "collection.json")["assets"].values()
    listed = [archive / asset["href"] for asset in assets if asset["roles"] == ["collection-mirror"]]
    assert listed == parts(archive)
    rows = [row for part in listed for row in read_rows(str(part)).values()]
    items = {item.id: item.data for item in iter_items(archive)}
    assert sorted(row.id for row in rows) == sorted(items)
    for row in rows:
        assert row == row.of(items[row.id], FolderStore(archive).version(f"{row.id}/{row.id}.json"))


def test_a_part_is_stac_geoparquet(archive):
    table = pq.read_table(parts(archive)[0])
    assert json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]["encoding"] == "WKB"
    assert json.loads(table.schema.metadata[b"stac-geoparquet"]) == {"version": "1.1.0"}
    assert str(table.schema.field("datetime").type) == "timestamp[us, tz=UTC]"
    row, item = table.to_pylist()[2], read_json(path_of(archive, item_name(2)))
    assert shapely.from_wkb(row["geometry"]) == shapely.geometry.shape(item["geometry"])
    assert row["bbox"] == dict(zip(("xmin", "ymin", "xmax", "ymax"), item["bbox"], strict=True))
    for name in item["properties"].keys() - {"datetime", "created", "hsi_ae:not_kept"}:
        assert row[name] == item["properties"][name]
    assert all((archive / "items.parquet" / asset["href"]).is_file() for asset in row["assets"].values())


def test_searches_info_and_open_archive_read_no_item(archive, reads):
    assert found(archive, filter="eo:cloud_cover < 2") == [FIRST, item_name(1)]
    assert info(archive)["scenes"] == COUNT
    assert open_archive(archive).compute().shape == (1, 8, 16, 16 * COUNT)
    assert not reads


def test_a_rerun_takes_the_items_from_the_index_and_rewrites_no_part(made, archive, reads):
    before = [part.stat().st_ino for part in parts(archive)]
    result = encode(made / "sources", archive, **OPTIONS)
    assert [scene.status for scene in result.scenes] == ["skipped"] * COUNT
    assert len(reads) <= 2
    assert [part.stat().st_ino for part in parts(archive)] == before


def test_verify_never_opens_the_index(archive, monkeypatch):
    monkeypatch.setattr(reading.Index, "__init__", None)
    command("verify", archive, status=0)
    assert verify(archive / "items.parquet")


def test_an_edit_by_hand_counts_even_with_the_same_size_and_time(archive, reads):
    path = path_of(archive, LAST)
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b'"eo:cloud_cover": 6.0', b'"eo:cloud_cover": 0.0'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert found(archive, filter="eo:cloud_cover < 1") == [FIRST, LAST]
    assert list(reads) == [LAST]


DAMAGE = {
    "item deleted": lambda archive: path_of(archive, FIRST).unlink(),
    "item cut": lambda archive: path_of(archive, FIRST).write_text("{"),
    "part deleted": lambda archive: parts(archive)[1].unlink(),
    "part emptied": lambda archive: parts(archive)[1].write_bytes(b""),
    "part doubled": lambda archive: shutil.copy(*parts(archive)[:2]),
    "index deleted": lambda archive: shutil.rmtree(archive / "items.parquet"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_no_answer_and_the_next_change_mends_the_index(archive, damage):
    DAMAGE[damage](archive)
    assert answers(archive, use_index=True) == answers(archive, use_index=False)
    remove(archive, FIRST)
    assert_current(archive)


def test_no_flipped_bit_changes_an_answer(archive):
    part, expected = parts(archive)[0], answers(archive, use_index=False)
    sound = part.read_bytes()
    for position in np.random.default_rng(0).integers(len(sound), size=30):
        damaged = bytearray(sound)
        damaged[position] ^= 1 << position % 8
        part.write_bytes(damaged)
        assert answers(archive, use_index=True) == expected


def test_each_change_keeps_the_index_current_and_rewrites_only_its_parts(made, archive):
    untouched = parts(archive)[1].stat().st_ino
    edit(archive, {"platform": "enmap"}, ids=FIRST)
    assert_current(archive)
    remove(archive, [item_name(1), LAST])
    assert_current(archive)
    assert len(parts(archive)) == 2
    copy(made / "archive", archive, ids=LAST)
    assert_current(archive)
    source = made / "sources" / f"{item_name(1)}.tif"
    for options in ({}, {"keep_exact": True}):
        encode(source, archive, **OPTIONS, **options)
        assert_current(archive)
    remove(archive, item_name(1), exact=True)
    assert_current(archive)
    assert parts(archive)[1].stat().st_ino == untouched


def test_an_archive_gets_an_index_once_it_is_large(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "START_AT", 3)
    output = tmp_path / "output"
    copy(plain, output, ids=[FIRST, LAST])
    assert not (output / "items.parquet").exists()
    copy(plain, output, ids=item_name(1))
    assert_current(output)


def test_new_items_wait_in_a_small_part_and_then_join_the_one_before(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "START_AT", 1)
    monkeypatch.setattr(index_update, "PART_ROWS", 5)
    monkeypatch.setattr(index_update, "NEW_ROWS", 2)
    output, sizes = tmp_path / "output", []
    for number in range(COUNT):
        copy(plain, output, ids=item_name(number))
        assert_current(output)
        sizes.append([pq.read_metadata(part).num_rows for part in parts(output)])
    assert sizes == [[1], [2], [2, 1], [4], [4, 1], [5, 1], [5, 2]]


def test_writing_and_reading_an_index_does_not_import_pandas(plain):
    calls = f"index({str(plain)!r}); info({str(plain)!r})"
    run_python(
        "-c", f"import sys; from stac_hsi_ae import index, info; {calls}; assert 'pandas' not in sys.modules"
    )


def test_a_kill_leaves_true_answers_and_the_next_run_a_current_index(archive):
    for killed in killed_copies(archive, lambda: remove(archive, LAST))[::2]:
        assert answers(killed, use_index=True) == answers(killed, use_index=False)
        edit(killed, {"title": "first"}, ids=FIRST)
        assert_current(killed)


def test_two_writers_leave_one_current_index(archive):
    writers = [
        threading.Thread(target=edit, args=(archive, {"title": name}), kwargs={"ids": name})
        for name in (FIRST, item_name(1))
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert pq.read_table(parts(archive)[0])["title"].to_pylist() == [FIRST, item_name(1), None]
    assert_current(archive)


def test_a_field_of_several_types_gets_one_in_all_parts_and_comes_back_as_it_was(archive):
    odd = {
        "eo:cloud_cover": "few",
        "empty": {},
        "mixed": [1, "a", None],
        "ID": 5,
        "huge": 2**70,
        "deep": [[1.5, None], [], {}],
        "not text": "\udce9",
        "expires": "0001-01-01T00:00:00.5Z",
        "created": 3,
    }
    with changed_json(path_of(archive, LAST)) as item:
        item["properties"] |= odd
        item["geometry"] = item["bbox"] = None
    edit(archive, {"title": "first"}, ids=FIRST)
    assert_current(archive)
    covers = pq.read_table(archive / "items.parquet")["eo:cloud_cover"].to_pylist()
    assert pq.read_table(parts(archive)[-1])["bbox"].to_pylist() == [
        {"xmin": 180, "ymin": 90, "xmax": -180, "ymax": -90}
    ]
    assert covers == ["0.0", "1.0", "2.0", "3.0", "4.0", "5.0", "few"]
    assert answers(archive, use_index=True) == answers(archive, use_index=False)


def test_a_bound_of_format_version_1_is_a_number_in_its_column(plain):
    with changed_json(path_of(plain, FIRST)) as item:
        item["properties"] |= {"hsi_ae:format_version": 1, "hsi_ae:max_error": [1, 2.5]}
    table = pq.read_table(index(plain).index)
    assert table["hsi_ae:max_error"].to_pylist()[:2] == [2.5, 20]
    assert table["hsi_ae:band_max_errors"].to_pylist()[:2] == [[1, 2.5], None]
    assert answers(plain, use_index=True) == answers(plain, use_index=False)


def test_a_web_servers_index_is_used_only_when_it_is_named(archive, reads):
    with serve(archive) as server:
        assert found(f"{server.url}/items.parquet", filter="eo:cloud_cover < 1") == [FIRST]
        assert not reads
        assert info(f"{server.url}/collection.json")["scenes"] == len(reads) == COUNT


def test_an_archive_that_is_named_by_its_index_is_copied(archive, tmp_path):
    result = copy(archive / "items.parquet", tmp_path / "backup", ids=FIRST)
    assert [(product.id, product.status) for product in result.products] == [(FIRST, "copied")]


def test_another_programs_table_is_neither_replaced_nor_taken_for_the_index(plain):
    table = plain / "items.parquet"
    table.write_bytes(b"a user's own choice of Items")
    with pytest.raises(HsiAeError, match="is a file, but the index needs that name; move it away"):
        index(plain)
    with pytest.raises(HsiAeError, match="is not an index that stac-hsi-ae wrote"):
        find_sources(table)
    assert table.read_bytes() == b"a user's own choice of Items"


def test_an_item_with_a_boolean_in_its_box_is_left_out_and_stops_no_change(archive):
    path = path_of(archive, FIRST)
    path.write_text(json.dumps(read_json(path) | {"bbox": [True, 0, 1, 1]}))
    remove(archive, [item_name(1)])
    assert not (archive / item_name(1)).exists()
    assert index(archive).unreadable == [FIRST]


def test_the_command_reports_an_item_that_it_leaves_out(plain):
    path_of(plain, LAST).write_text("{")
    printed = json.loads(command("index", plain, "--json", status=1).stdout)
    assert (printed["items"], printed["unreadable"]) == (COUNT - 1, [LAST])
    assert printed["bytes"] == sum(part.stat().st_size for part in parts(plain))


def test_a_static_archive_is_searched_by_place_and_time(plain):
    west, south, east, north = read_json(path_of(plain, LAST))["bbox"]
    assert found(plain, bbox=[(west + east) / 2, south, east, north]) == [LAST]
    edit(plain, {"start_datetime": "2019-12-30", "end_datetime": "2020-01-02"}, ids=FIRST)
    assert found(plain, time="2019") == [FIRST]
    with pytest.raises(HsiAeError, match="no Items"):
        found(plain, time="2021/..")
