import gzip
import json
import os
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, encode, open_scene, restore, storage
from stac_hsi_ae.archive.restoring import sources
from stac_hsi_ae.archive.restoring.results import RestoreError
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from stac_hsi_ae.sources import guard
from tests.delivery.forgery import edited_item, edited_listing, file_fields, files_in
from tests.support.commands import command, run_python
from tests.support.products import asset, product_of
from tests.support.scenes import small_cube, write_envi, write_source, write_tif

LINE = "ang20200101t120000_rdn"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def envi(path, seed=0, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_envi(Path(path), small_cube(seed), **options)
    return Path(path)


def flight_line(folder="source"):
    envi(f"{folder}/{LINE}_loc", 9)
    return envi(f"{folder}/{LINE}_img", interleave="bil")


def statuses(result):
    return {file.path: file.status for file in result.files}


def failed(*arguments, **options):
    with pytest.raises(RestoreError) as caught:
        restore(*arguments, **options)
    return caught.value


def held(folder):
    return files_in(Path(folder))


def recorded(folder):
    return json.loads(Path(folder, RESTORE_RECORD).read_text())["files"]


def without_record(item):
    """Make an Item like those of version 1, which have no asset ``original``."""
    with edited_item(item) as data:
        del data["assets"]["original"], data["properties"]["hsi_ae:source_bytes"]
    return item


def test_names_folders_companions_and_times_come_back():
    (
        flight_line("source/2020/é #1"),
        envi("source/b.bip", 1, interleave="bip", big=True),
        envi("source/x/b.img", 2),
    )
    for number, path in enumerate(held("source")):
        os.utime(f"source/{path}", (0, 1e9 + number / 4))
    encode("source", "archive", lossless=True)
    result = restore("archive", "out")
    assert held("out") == held("source")
    assert statuses(result) == dict.fromkeys(held("source"), "identical")
    assert all(
        Path("out", path).stat().st_mtime == Path("source", path).stat().st_mtime for path in held("out")
    )
    assert sorted(os.listdir("out")) == sorted(os.listdir("source"))


@pytest.mark.parametrize("name", ["aviris-ng", "emit-envi", "emit-raw"])
def test_real_envi_files_come_back(shared, name):
    header = next((shared / "data" / name).glob("*.hdr"))
    restore(product_of(header, "archive", lossless=True), "out")
    assert held("out") == {path.name: path.read_bytes() for path in (header, header.with_suffix(""))}


def test_a_lossy_file_differs_only_in_its_samples_and_is_recorded():
    encode(envi("source/s.img", offset=7), "archive", max_error=3)
    printed = command("restore", "archive", "-o", "out", status=0).output.splitlines()
    assert printed == [
        "s.hdr: identical",
        "s.img: lossy (the cube's values are within 3)",
        "Files in out: 1 identical, 1 lossy",
    ]
    assert held("out")["s.img"][:7] == held("source")["s.img"][:7]
    assert np.abs(open_scene("out/s.img").read() - small_cube()).max() == 3
    ((name, entry),) = recorded("out").items()
    assert (name, entry["sha256"], entry["max_error"]) == ("s.img", storage.sha256("out/s.img"), 3)


@pytest.mark.parametrize("mode", [{"lossless": True}, {"max_error": 0}])
def test_a_file_that_was_compressed_again_is_listed_and_inherits_no_error(mode):
    cube = envi("source/s.img", more="file compression = 1")
    samples = cube.read_bytes()
    cube.write_bytes(gzip.compress(samples, compresslevel=0))
    encode(cube, "archive", **mode)
    assert (
        statuses(restore("archive", "out"))["s.img"] == recorded("out")["s.img"]["status"] == "recompressed"
    )
    assert gzip.decompress(held("out")["s.img"]) == samples
    assert open_scene("out/s.img").inherited_error() is None


def test_a_lossless_product_of_a_lossy_one_gives_a_lossy_file_and_spares_the_original():
    encode(envi("source/s.img"), "first", max_error=3)
    encode("first", "second", lossless=True)
    _, file = restore("second", "out").files
    assert (file.status, file.max_error) == ("lossy", 3) and "within 3 of the first source" in file.difference
    assert {(file.status, file.max_error) for file in restore("second", "source", overwrite=True).files} == {
        ("identical", 0)
    }


def test_band_files_come_back_with_companions_of_any_kind():
    for number, band in enumerate(small_cube(), 1):
        write_source(f"source/LC08_B{number}.TIF", band)
    for name in ("LC08_MTL.txt", "LC08_report.html", "LC08_thumbnail", "LC08_empty é.json"):
        Path("source", name).write_text("" if "empty" in name else name)
    encode("source", "archive", lossless=True)
    restore("archive", "out")
    assert held("out") == held("source")


def test_the_record_is_merged_and_loses_a_file_that_becomes_identical():
    envi("source/a.img"), envi("source/b.img", 1)
    encode("source", "lossy", max_error=3), encode("source", "exact", lossless=True)
    restore("lossy", "out", ids="a"), restore("lossy", "out", ids=["b"])
    assert list(recorded("out")) == ["a.img", "b.img"]
    restore("exact", "out", ids="a", overwrite=True)
    assert list(recorded("out")) == ["b.img"]
    restore("exact", "out", overwrite=True)
    assert held("out") == held("source")


def test_codes_alone_give_a_file_that_is_marked_as_approximate():
    encode(envi("source/s.img"), "archive", codes_only=True)
    summary = json.loads(command("restore", "archive", "-o", "out", "--json", status=0).stdout)
    assert (summary["approximate"], summary["identical"], summary["failed"]) == (1, 1, 0)
    file = summary["items"][0]["files"][1]
    assert "codes alone" in file["difference"] and recorded("out")["s.img"]["status"] == "approximate"
    assert file["max_error"] == np.abs(open_scene("out/s.img").read() - small_cube()).max()


def test_an_unknown_id_is_refused():
    encode(envi("source/s.img"), "archive")
    assert "has no Item t" in command("restore", "archive", "t", "-o", "out", status=1).output
    assert not Path("out").exists()


@pytest.mark.parametrize("taken", ["a.img", "a.hdr"])
def test_without_overwrite_nothing_of_that_item_is_written(taken):
    envi("source/a.img"), envi("source/b.img", 1)
    encode("source", "archive", lossless=True)
    Path("out").mkdir()
    Path("out", taken).write_text("mine")
    assert "pass --overwrite" in command("restore", "archive", "-o", "out", status=1).stderr
    assert set(held("out")) == {taken, "b.img", "b.hdr"} and held("out")[taken] == b"mine"
    restore("archive", "out", overwrite=True)
    assert held("out") == held("source")
    assert len(failed("archive", "out").result.failures) == 2


def test_a_shared_companion_is_written_once():
    flight_line(), envi(f"source/{LINE}_corr_img", 1)
    encode("source", "archive", lossless=True)
    first, second = restore("archive", "out").items
    assert held("out") == held("source") and len(first.files) == len(second.files) == 4
    restore("archive", "again", ids=first.id), restore("archive", "again", ids=second.id)
    assert held("again") == held("source")


@pytest.mark.parametrize("other", ["s.img", "S.IMG"])
def test_other_content_under_one_path_goes_into_the_folder_of_its_item(other):
    encode([envi("one/s.img"), envi(f"two/{other}", 1)], "archive", lossless=True)
    first, second = restore("archive", "out", overwrite=True).items
    at_top = {path: content for path, content in held("out").items() if "/" not in path}
    assert {tuple(at_top.items()), tuple(held(f"out/{second.id}").items())} == {
        tuple(held(folder).items()) for folder in ("one", "two")
    }
    assert len(first.files) == 2 and all(file.path.startswith(f"{second.id}/") for file in second.files)


def test_files_of_one_item_that_differ_only_in_case_both_come_back():
    item = product_of(envi("source/s.img"), "archive", lossless=True)
    with edited_listing(item) as listing:
        listing["files"][1]["path"] = "S.img"
    restore(item, "out", overwrite=True)
    assert held("out") == {"s.img": held("source")["s.img"], "s/S.img": held("source")["s.hdr"]}


def test_one_bad_item_or_file_does_not_stop_the_rest():
    flight_line(), envi("source/b.img", 1), envi("source/c.img", 2), envi("source/d.img", 3)
    line, b, c, _ = map(Path, encode("source", "archive", lossless=True).items)
    next(line.parent.glob(f"companions-*/{LINE}_loc")).write_bytes(bytes(small_cube().nbytes))
    b.write_text("{")
    asset(c, "residual").unlink()
    error = failed("archive", "out")
    assert [item.id for item in error.result.failures] == [f"{LINE}_img", "b", "c"]
    assert f"{LINE}_loc cannot be rebuilt" in str(error)
    absent = (f"{LINE}_loc", "b.img", "b.hdr", "c.img", "c.hdr")
    assert held("out") == {path: content for path, content in held("source").items() if path not in absent}


def test_the_source_folder_is_filled_again_once_the_cubes_are_deleted():
    cube = flight_line()
    encode("source", "archive", max_error=3), encode("source", "finer", max_error=1)
    cube.unlink()
    for archive, options in [
        ("archive", {}),
        ("archive", {"overwrite": True}),
        ("finer", {"overwrite": True}),
    ]:
        restore(archive, "source", **options)
        assert np.array_equal(open_scene(cube).read(), decode(archive))


@pytest.mark.parametrize("folder", ["source", "moved"])
def test_a_source_that_still_exists_is_never_replaced_by_a_lossy_copy(folder):
    encode(envi("source/s.img"), "archive", max_error=3)
    before = held(shutil.move("source", folder) if folder == "moved" else folder)
    assert set(statuses(restore("archive", folder, overwrite=True)).values()) == {"identical"}
    assert held(folder) == before


@pytest.mark.parametrize(
    "case", ["edited", "header edited", "of another Item", "no record", "bands left out"]
)
def test_other_forms_of_a_source_are_refused_even_with_overwrite(case):
    item = product_of(envi("source/s.img"), "archive", max_error=3, bands="1-5" if "bands" in case else None)
    folder = "source"
    if case == "edited":
        envi("source/s.img", 1)
    elif case == "header edited":
        envi("source/s.img", more="description = {mended}")
    elif case == "of another Item":
        encode(envi("other/s.img", 1), "archive", max_error=3)
        folder = shutil.move("other", "moved")
    elif case == "no record":
        without_record(item)
        folder = shutil.move("source", "moved")
    before = held(folder)
    error = failed(item, folder, overwrite=True)
    assert "bands" in case or "is a file of a source" in str(error)
    assert held(folder).items() >= before.items()


def test_an_archive_is_never_replaced():
    item = product_of(envi("source/s.img"), "archive", lossless=True)
    with edited_listing(item) as listing:
        listing["files"][1]["path"] = "collection.json"
    before = held("archive")
    assert "is a file of an archive" in str(failed(item, "archive", overwrite=True))
    assert held("archive") == before


def test_the_guard_reads_the_archive_once_however_many_files_are_replaced(monkeypatch):
    for seed in range(6):
        envi(f"source/{seed}.img", seed), envi(f"out/{seed}.img", seed + 10)
    encode("source", "archive", max_error=3)
    calls = []
    for module, name in [(sources, "open_original"), (sources, "open_product"), (guard, "read_document")]:
        function = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *given, f=function, **more: calls.append(given[0]) or f(*given, **more)
        )
    restore("archive", "out", overwrite=True)
    assert len([each for each in calls if not str(each).endswith("collection.json")]) == 2 * 6


def test_a_product_without_a_record_gives_its_cube_and_companions():
    item = without_record(product_of(flight_line(), "archive", max_error=2))
    result = restore(item, "out")
    assert set(held("out")) - {f"{LINE}_img.aux.xml"} == {*held("source"), RESTORE_RECORD}
    assert statuses(result)[f"{LINE}_img"] == "decoded" and "no record" in result.items[0].missing[0]
    assert held("out")[f"{LINE}_loc"] == held("source")[f"{LINE}_loc"]
    restored = open_scene(f"out/{LINE}_img")
    assert np.array_equal(restored.read(), decode(item)) and set(restored.inherited_error()) == {2}
    restore(item, "out", overwrite=True)


def test_a_decoded_cube_takes_the_nearest_name_and_format():
    with h5py.File("granule.h5", "w") as file:
        file["cube"], file["quality"] = small_cube(1), small_cube()[0]
    without_record(product_of("granule.h5", "archive", lossless=True, axes="band,row,column"))
    without_record(product_of(write_source("tile.TIFF", small_cube(2)), "archive", lossless=True))
    encode(small_cube(3), "archive", lossless=True)
    assert "scene: missing: the source's files" in command("restore", "archive", "-o", "out", status=0).output
    assert recorded("out")["ancillary.h5"]["status"] == "decoded"
    assert {"granule.tif", "tile.TIFF", "scene.npy"} <= set(held("out"))
    assert np.array_equal(open_scene("out/granule.tif").read(), small_cube(1))
    assert np.array_equal(np.load("out/scene.npy"), small_cube(3))


def test_a_lost_cube_is_decoded_beside_the_header_that_describes_the_original():
    encode(envi("source/s.img"), "archive", lossless=True, bands="2-4")
    assert (
        "s.img cannot be rebuilt: 9 of its bands"
        in command("restore", "archive", "-o", "out", status=1).stderr
    )
    assert held("out")["s.hdr"] == held("source")["s.hdr"] and "s.img" not in held("out")
    assert np.array_equal(open_scene("out/s_decoded.img").read(), small_cube()[1:4])


def test_a_damaged_record_still_gives_the_cube():
    item = product_of(envi("source/s.img"), "archive", lossless=True)
    asset(item, "original").write_bytes(b"damaged")
    assert "the original asset" in str(failed(item, "out"))
    assert np.array_equal(open_scene("out/s.img").read(), small_cube())


@pytest.mark.parametrize("link", ["sub", "sub/s.img", f"sub/{RESTORE_RECORD}"])
def test_no_link_in_the_output_is_followed(link):
    envi("source/sub/s.img")
    encode("source", "archive", max_error=3)
    Path("private").mkdir()
    Path("out", link).parent.mkdir(parents=True)
    Path("out", link).symlink_to(Path("private", Path(link).relative_to("sub")).absolute())
    assert "symbolic link" in str(failed("archive", "out", overwrite=True))
    assert not held("private")


@pytest.mark.parametrize("path", ["C:evil", "a\\b"])
def test_a_drive_or_a_backslash_is_refused_on_windows(path, monkeypatch):
    item = product_of(envi("source/s.img"), "archive", lossless=True)
    with edited_listing(item) as listing:
        listing["files"][1]["path"] = path
    monkeypatch.setattr("stac_hsi_ae.storage.paths.is_windows", lambda: True)
    assert "no name for a file on Windows" in str(failed(item, "out"))
    assert not held("out")


@pytest.mark.parametrize("has_record", [True, False])
def test_an_href_cannot_lead_to_a_private_file(has_record):
    item = product_of(flight_line(), "archive", lossless=True)
    secret = Path("secret").absolute()
    secret.write_bytes(b"x" * small_cube().nbytes)
    # Companions may lie anywhere in the folder of the codes, so those move beside the secret.
    shutil.copy(asset(item, "codes"), "codes.tif")
    with edited_item(item if has_record else without_record(item)) as data:
        data["assets"]["codes"]["href"] = "../../codes.tif"
        data["assets"]["loc"] |= {"href": str(secret), "file:size": file_fields(secret)["file:size"]}
    assert "no whole companion loc" in str(failed(item, "out"))
    assert secret.read_bytes() not in held("out").values()


@pytest.mark.parametrize("field", ["source_bytes", "source_size"])
def test_nothing_unpacks_to_more_than_the_item_states(field):
    item = product_of(envi("source/s.img", offset=100_000), "archive", lossless=True)
    with edited_item(item) as data:
        data["properties"][f"hsi_ae:{field}"] = 1000
    assert f"hsi_ae:{field} is 1000" in str(failed(item, "out"))
    assert sum(map(len, held("out").values())) < 100_000


def test_files_that_the_disk_has_no_room_for_are_not_begun(monkeypatch):
    encode(envi("source/s.img"), "archive")
    usage = shutil.disk_usage(".")._replace(free=5000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "has 5,000" in str(failed("archive", "out"))
    assert not os.listdir("out")


def test_names_cannot_steer_the_terminal():
    item = product_of(envi("source/s.img"), "archive", lossless=True)
    with edited_listing(item) as listing:
        listing["files"][1]["path"] = "a\n\x1b[2J"
    assert "a\\n\\x1b[2J: identical" in command("restore", item, "-o", "out", status=0).output


KILLED_AT_A_RENAME = """
import itertools, os, sys
from stac_hsi_ae import restore
renames = itertools.count()
def die(event, arguments):
    if event == "os.rename" and ".unfinished" not in str(arguments[1]) and next(renames) == int(sys.argv[1]):
        os._exit(9)
sys.addaudithook(die)
restore("archive", "out")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a dead process may hold its lock for a while")
@pytest.mark.parametrize("renames", range(3))
def test_a_kill_leaves_whole_files_and_no_lossy_one_without_its_entry(renames):
    encode(envi("source/s.img"), "archive", max_error=3)
    restore("archive", "expected")
    run_python("-c", KILLED_AT_A_RENAME, renames, status=9)
    visible = {path: content for path, content in held("out").items() if not path.startswith(".")}
    assert visible == {path: held("expected")[path] for path in [RESTORE_RECORD, "s.hdr"][:renames]}
    restore("archive", "out")
    assert held("out") == held("expected")


def test_an_archive_on_a_server_is_restored(web):
    encode(flight_line(), "archive", lossless=True)
    restore(f"{web}/archive/collection.json", "out")
    assert held("out") == held("source")


def test_an_output_that_is_a_file_is_refused():
    encode(envi("source/s.img"), "archive")
    with pytest.raises(HsiAeError, match="not a writable folder"):
        restore("archive", "source/s.img")


@pytest.mark.parametrize("name", ["original-202401011200.tif", "codes-202401011200.tif"])
def test_a_source_named_like_an_asset_comes_back(tmp_path, name):
    source = write_tif(tmp_path / name, small_cube())
    encode(source, tmp_path / "archive", lossless=True)
    restore(tmp_path / "archive", tmp_path / "out")
    assert (tmp_path / "out" / name).read_bytes() == source.read_bytes()


def test_overwriting_does_not_lose_a_companion_that_was_deleted(tmp_path):
    for band in (1, 2):
        write_tif(tmp_path / f"in/LC08_B{band}.tif", small_cube(band, bands=1))
    (tmp_path / "in/LC08_MTL.txt").write_text("notes")
    encode(tmp_path / "in", tmp_path / "archive", lossless=True)
    (tmp_path / "in/LC08_MTL.txt").unlink()
    with pytest.raises(HsiAeError, match=r"keeps LC08_MTL\.txt, which the source no longer has"):
        encode(tmp_path / "in", tmp_path / "archive", lossless=True, overwrite=True)
    restore(tmp_path / "archive", tmp_path / "out")
    assert (tmp_path / "out/LC08_MTL.txt").read_text() == "notes"
