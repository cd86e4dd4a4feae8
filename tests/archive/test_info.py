"""``info`` on whole archives and on single products."""

import json
import shutil
from pathlib import Path

import pytest

from stac_hsi_ae import HsiAeError, encode, info
from stac_hsi_ae.archive.summary import ArchiveSummary
from tests.support.commands import command
from tests.support.scenes import small_cube, write_envi, write_source
from tests.support.servers import serve


def on_disk(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def change_fields(item, **fields):
    document = json.loads(item.read_text())
    document["properties"] |= {f"hsi_ae:{name}": value for name, value in fields.items()}
    item.write_text(json.dumps(document))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A folder with ``sources`` and their ``archive``, whose four products have something to say each."""
    folder = tmp_path_factory.mktemp("mixed")
    sources, archive = folder / "sources", folder / "archive"
    time = "2020-01-01T00:00:00Z"
    encode(write_source(sources / "coarse.tif", start_time=time), archive, max_error=9)
    encode(write_envi(sources / "exact.img", small_cube(1)), archive, lossless=True)
    encode(
        write_source(sources / "part.tif", small_cube(2)), archive, max_error=2, bands="1-10", datetime=time
    )
    encode(write_source(sources / "codes.tif", small_cube(3), start_time=time), archive, codes_only=True)
    return folder


def test_an_archive_is_summed_up(mixed):
    found = info(mixed / "archive")
    assert set(found) == ArchiveSummary.__required_keys__
    sizes = on_disk(mixed / "sources"), on_disk(mixed / "archive")
    assert (found["scenes"], found["source_bytes"], found["archive_bytes"]) == (4, *sizes)
    assert found["saving"] == sizes[0] / sizes[1]
    assert found["modes"] == {"max-error": 2, "lossless": 1, "codes-only": 1}
    assert found["format_versions"] == {"2": 4}
    assert [errors["id"] for errors in found["worst_errors"]] == ["codes", "coarse", "part"]
    assert [errors["max_error"] for errors in found["worst_errors"][1:]] == [9, 2]
    assert found["worst_rmse"]["rmse"] == info(mixed / "archive/codes")["measured_rmse"]
    assert found["guessed_times"] == ["exact"]
    assert "2 bands that were not chosen" in found["not_kept"]["part"]
    assert "only codes" in found["not_restorable"]["codes"]
    assert not found["not_restorable"].keys() & {"coarse", "exact"}


def test_a_served_archive_is_summed_up_from_one_read_of_each_item(mixed):
    with serve(mixed) as server:
        assert info(f"{server.url}/archive") == info(mixed / "archive")
    items = [path for path in server.requests if not path.endswith("collection.json")]
    assert sorted(items) == [f"/archive/{name}/{name}.json" for name in ("coarse", "codes", "exact", "part")]


def test_the_command_prints_text_or_json(mixed):
    text = command("info", mixed / "archive", status=0).stdout
    assert f"On disk:        {on_disk(mixed / 'archive'):,} bytes" in text
    for line in ("Guessed time:   exact", "coarse: at most 9,", "part: 2 bands that were not chosen"):
        assert line in text
    assert json.loads(command("info", mixed / "archive", "--json").stdout) == info(mixed / "archive")


def test_an_archive_of_one_has_the_keys_of_both(tmp_path):
    encode(write_source(tmp_path / "x.tif"), tmp_path / "out", max_error=3)
    found = info(tmp_path / "out")
    assert (found["id"], found["bands"], found["max_error"], found["scenes"]) == ("x", 12, 3, 1)
    assert found["archive_bytes"] == on_disk(tmp_path / "out")
    assert found["source_bytes"] == (tmp_path / "x.tif").stat().st_size
    collection = (tmp_path / "out/collection.json").stat().st_size
    assert info(tmp_path / "out/x/x.json")["archive_bytes"] == found["archive_bytes"] - collection


@pytest.mark.parametrize(
    "fields", [{"measured_rmse": "low"}, {"measured_max_error": float("nan")}, {"source_bytes": None}]
)
def test_unreadable_items_are_named_and_the_rest_is_counted(mixed, tmp_path, fields):
    archive = shutil.copytree(mixed / "archive", tmp_path / "archive")
    (archive / "exact/exact.json").write_text("{")
    (archive / "codes/codes.json").unlink()
    change_fields(archive / "part/part.json", **fields)
    found = info(archive)
    assert sorted(Path(href).stem for href in found["unreadable"]) == ["codes", "exact", "part"]
    assert (found["scenes"], found["modes"]) == (1, {"max-error": 1})
    assert "exact.json is not STAC JSON" in command("info", archive).stdout


def test_products_of_version_1_are_named(mixed, tmp_path):
    archive = shutil.copytree(mixed / "archive", tmp_path / "archive")
    change_fields(archive / "exact/exact.json", format_version=1)
    found = info(archive)
    assert found["format_versions"] == {"1": 1, "2": 3}
    assert "version 1" in found["not_restorable"]["exact"]


def test_what_is_no_archive_is_refused(mixed):
    with pytest.raises(HsiAeError, match="is not an Item; name the"):
        info(mixed / "sources/coarse.tif")
    with pytest.raises(HsiAeError, match="holds no product"):
        info(mixed / "sources")
    with pytest.raises(HsiAeError, match="does not exist"):
        info(mixed / "absent")
