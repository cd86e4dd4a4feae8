"""Which files of a source are cleared, and why the others are not."""

import errno
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from stac_hsi_ae import VerifyError, encode, open_scene, restore, storage, verify
from stac_hsi_ae.delivery.formats import raw
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.quality.verifying import proof
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from tests.delivery.forgery import edited_item
from tests.support import PROJECT
from tests.support.commands import command
from tests.support.containers import write_hdf5
from tests.support.products import asset
from tests.support.scenes import GRID, small_cube, write_envi, write_tif
from tests.support.servers import serve
from tests.support.stac import catalogue, data_asset, source_item, write_json
from tests.support.tiffs import add_overviews

LINE = "ang20200101t120000_rdn"
CUBE = {f"{LINE}_img", f"{LINE}_img.hdr"}
LOCATION = {f"{LINE}_loc", f"{LINE}_loc.hdr"}
ALL = {"a.img", "a.hdr", "day/b.tif", *CUBE, *LOCATION}


def write_flights(folder):
    (folder / "day").mkdir(parents=True)
    write_envi(folder / "a.img", small_cube(), interleave="bil")
    write_tif(folder / "day/b.tif", small_cube(1))
    write_envi(folder / f"{LINE}_img", small_cube(2))
    write_envi(folder / f"{LINE}_loc", np.ones((3, 20, 24)))


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoded")
    write_flights(folder / "f")
    encode(folder / "f", folder / "archive", max_error=2)
    return folder


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def f(encoded, tmp_path):
    """The folder of ``write_flights``, which is encoded into ``archive``."""
    shutil.copytree(encoded, tmp_path, dirs_exist_ok=True)
    return tmp_path / "f"


def outcome(archive="archive", source="f", root="f"):
    """Give the removable files, and the problem of each failure, by their paths from ``root`` or their ids."""
    try:
        verdicts = verify(archive, source=source)
    except VerifyError as error:
        verdicts = error.verdicts
    prefix = f"{root if '://' in str(root) else os.path.abspath(root)}/"
    removable = [path.removeprefix(prefix) for verdict in verdicts for path in verdict.removable]
    assert len(set(removable)) == len(removable)
    failed = {each.item.removeprefix(prefix): " ".join(each.problems) for each in verdicts if each.problems}
    return set(removable), failed


def spoil(path, position=-1):
    """Change one byte, and neither the size nor the time."""
    before, content = os.stat(path), bytearray(Path(path).read_bytes())
    content[position] ^= 1
    Path(path).write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_untouched_folder_is_cleared_and_may_then_be_empty(f):
    assert outcome() == (ALL, {})
    for name in ALL:
        (f / name).unlink()
    assert outcome() == (set(), {})


def test_every_other_file_is_named(f):
    strays = {"scene.zip", ".hidden", ".git/config", "2021/catalog.json", "2021/c.tif"}
    write_tif(f / "2021/c.tif", small_cube(5))
    for name in strays - {"2021/c.tif"}:
        write_json(f / name, catalogue())
    (f / "empty").touch()
    (f / "dangling").symlink_to("nowhere")
    os.mkfifo(f / "pipe")
    removable, failed = outcome()
    assert (removable, failed.keys()) == (ALL, strays | {"empty", "dangling", "pipe"})


def test_litter_is_no_failure_and_not_removable(f):
    for name in (".DS_Store", "day/Thumbs.db", "desktop.ini", "._a.img", RESTORE_RECORD):
        (f / name).write_text("x")
    assert outcome() == (ALL, {})


def test_what_cannot_be_read_is_named(f, monkeypatch):
    def refusing(function, refused):
        def call(path):
            if str(path) == str(refused):
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path)

        return call

    monkeypatch.setattr(os, "scandir", refusing(os.scandir, f / "day"))
    monkeypatch.setattr(storage, "open_binary", refusing(storage.open_binary, f / "a.img"))
    removable, failed = outcome()
    assert removable == CUBE | LOCATION
    assert failed["day"] == failed["a.img"] == "it cannot be read: Permission denied"


def test_copies_and_moved_files_are_cleared_by_their_content(f):
    shutil.copytree(f, "backup")
    shutil.move("backup", f)
    (f / "a.img").rename(f / "day/z.bil")
    (f / "a.hdr").rename(f / "day/z.bil.hdr")
    moved = {"day/z.bil", "day/z.bil.hdr"}
    assert outcome() == (ALL - {"a.img", "a.hdr"} | moved | {f"backup/{name}" for name in ALL}, {})


def test_links_are_followed_once(f):
    shutil.move(f / "day", "elsewhere")
    (f / "day").symlink_to("../elsewhere")
    (f / "again").symlink_to(".")
    (f / "link.tif").symlink_to("day/b.tif")
    assert outcome() == (ALL | {"link.tif"}, {})
    total = sum(verdict.removable_bytes for verdict in verify("archive", source="f"))
    assert total == sum((f / name).stat().st_size for name in ALL)


@pytest.mark.parametrize(
    ("changed", "held"),
    [
        ("a.img", {"a.img", "a.hdr"}),
        ("a.hdr", {"a.img", "a.hdr"}),
        ("day/b.tif", {"day/b.tif"}),
        (f"{LINE}_loc", LOCATION),
        (f"{LINE}_loc.hdr", LOCATION),
        (f"{LINE}_img", CUBE | LOCATION),
    ],
)
def test_a_change_of_one_byte_holds_back_the_file_and_what_goes_with_it(f, changed, held):
    spoil(f / changed)
    removable, failed = outcome()
    assert (removable, failed.keys()) == (ALL - held, held)
    assert "it differs from" in failed[changed]


@pytest.mark.parametrize("sidecar", ["b.tif.aux.xml", "b.tfw", "b.tif.ovr"])
def test_a_new_sidecar_holds_back_its_cube(f, sidecar):
    (f / "day" / sidecar).write_text("new")
    removable, failed = outcome()
    assert (removable, failed.keys()) == (ALL - {"day/b.tif"}, {"day/b.tif", f"day/{sidecar}"})


def test_a_cube_is_not_cleared_with_another_scenes_header(f):
    shutil.copy(f / f"{LINE}_img.hdr", f / "a.hdr")
    removable, failed = outcome()
    assert (removable, failed.keys()) == (ALL - {"a.img", "a.hdr"}, {"a.img", "a.hdr"})


def test_a_scene_without_a_product_keeps_files_that_equal_another_scenes(f):
    other = LINE.replace("2020", "2021")
    write_envi(f / f"{other}_img", small_cube(7))
    write_envi(f / f"{other}_loc", np.ones((3, 20, 24)))
    removable, failed = outcome()
    assert (removable, failed.keys()) == (ALL, {name.replace(LINE, other) for name in CUBE | LOCATION})


@pytest.mark.parametrize("gone", ["a.img", "a.hdr"])
def test_a_deletion_that_was_interrupted_can_go_on(f, gone):
    (f / gone).unlink()
    assert outcome() == (ALL - {gone}, {})


def test_an_empty_file_is_cleared_only_under_its_own_name():
    write_flights(Path("f"))
    Path(f"f/{LINE}_obs.txt").touch()
    encode("f", "archive", lossless=True)
    Path("f/CLOUDY").touch()
    removable, failed = outcome()
    assert (removable, list(failed)) == (ALL | {f"{LINE}_obs.txt"}, ["CLOUDY"])


def test_a_change_beside_the_samples_of_an_hdf5_file_is_noticed():
    Path("f").mkdir()
    path = write_hdf5(Path("f"), small_cube())
    encode("f", "archive", max_error=2)
    assert outcome() == ({"scene.h5"}, {})
    with h5py.File(path, "r+") as file:
        file["extra/plain"][0, 0] += 1
    assert outcome()[0] == set()


@pytest.mark.parametrize("options", [{"lossless": True}, {"max_error": 2}])
def test_external_overviews_go_with_their_cube(options):
    add_overviews(write_tif("f/a.tif", small_cube(), **GRID), [2], "average", external=True)
    encode("f", "archive", **options)
    assert outcome() == ({"a.tif", "a.tif.ovr"}, {})


@pytest.mark.parametrize("change", [lambda: spoil("f/a.img"), lambda: Path("f/a.img.aux.xml").touch()])
def test_a_file_that_changes_while_it_is_verified_is_not_cleared(f, monkeypatch, change):
    def rebuild_file(product, record, file, *arguments):
        if file.path == "day/b.tif":
            change()
        return real(product, record, file, *arguments)

    real = proof.rebuild_file
    monkeypatch.setattr(proof, "rebuild_file", rebuild_file)
    removable, failed = outcome()
    assert removable == ALL - {"a.img", "a.hdr"}
    assert "it changed while it was being verified" in failed.values()


def test_a_damaged_product_clears_nothing(f):
    spoil(asset(Path("archive/a/a.json"), "residual"), 300)
    removable, failed = outcome()
    assert (removable, failed.keys()) == (ALL - {"a.img", "a.hdr"}, {"a", "a.img", "a.hdr"})


def test_a_file_that_is_rebuilt_wrongly_is_not_cleared(f, monkeypatch):
    def fill(path, *arguments):
        real(path, *arguments)
        spoil(path, 100)

    real = raw.fill
    monkeypatch.setattr(raw, "fill", fill)
    removable, failed = outcome()
    assert removable == {"day/b.tif"}
    assert failed["a"] == "a.img does not come back with the product's samples"


def test_a_product_that_breaks_its_bound_clears_nothing(f, monkeypatch):
    monkeypatch.setattr(Product, "error_bounds", lambda *_: np.ones((1, 1, 1)))
    removable, failed = outcome()
    assert not removable
    assert "breaks the promised bound" in failed["a"]


def test_a_full_temporary_folder_is_not_blamed_on_the_product(f, monkeypatch):
    def fill(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(raw, "fill", fill)
    result = command("verify", "archive", "--source", "f", "--removable", status=1)
    assert not result.stdout
    assert "set by TMPDIR" in result.stderr


@pytest.mark.parametrize("archive", ["archive", "archive/a"])
@pytest.mark.parametrize(
    ("options", "reason"), [({"codes_only": True}, "only codes"), ({"bands": "1-5"}, "bands were left out")]
)
def test_a_product_that_lacks_part_of_its_source_clears_nothing(archive, options, reason):
    Path("f").mkdir()
    write_envi(Path("f/a.img"), small_cube())
    encode("f", "archive", **options)
    removable, failed = outcome(archive)
    assert not removable
    assert reason in failed["a.img"]


def test_band_files_that_were_left_out_are_named():
    for number, band in enumerate(small_cube(bands=4), 1):
        write_tif(f"f/LC08_B{number}.TIF", band, **GRID)
    encode("f", "archive", bands="1-3", max_error=2)
    removable, failed = outcome()
    assert (removable, list(failed)) == ({f"LC08_B{number}.TIF" for number in (1, 2, 3)}, ["LC08_B4.TIF"])


@pytest.mark.parametrize("archive", ["old", "old/a"])
def test_a_product_of_version_1_clears_nothing(f, archive):
    golden = PROJECT / "tests/codec/golden/v1/lossless"
    product = Product({key: str(golden / key) for key in ("codes", "residual", "model")}, "a")
    fields = {f"hsi_ae:{name}": value for name, value in product.fields.items()}
    item = source_item("a", {key: {"href": href} for key, href in product.hrefs.items()}, **fields)
    write_json("old/a/a.json", item | {"links": [{"rel": "derived_from", "href": str(f / "a.img")}]})
    command("verify", archive, status=0)
    result = command("verify", archive, "--source", "f/a.img", "--removable", status=1)
    assert not result.stdout
    assert "version 1, which records no files; encode --overwrite mends that" in result.stderr


def test_a_restored_lossy_file_is_cleared_with_the_combined_bound(f):
    restore("archive", "restored")
    encode("restored", "second", max_error=3)
    assert outcome("second", "restored", "restored") == (ALL, {})
    output = command("verify", "second", "--source", "restored", status=0).stdout
    assert "(error at most 3; at most 5 from the first source)" in output


def test_a_product_that_was_encoded_again_stands_in_for_the_first_files(f):
    encode("archive", "second", max_error=3)
    assert outcome("second") == (ALL, {})


@pytest.mark.parametrize("archive", ["f/archive", "f"])
def test_the_archives_own_files_are_passed_over(archive):
    write_flights(Path("f"))
    encode("f", archive, lossless=True)
    assert outcome(archive) == (ALL, {})
    assert outcome(f"{archive}/a") == ({"a.img", "a.hdr"}, {})


def test_the_companions_of_another_archive_are_not_removable(f):
    shutil.copytree("archive", "f/second")
    removable, failed = outcome()
    assert removable == ALL
    assert any(name.endswith("_loc") for name in failed)


@pytest.mark.parametrize("way", ["symlink", "href"])
def test_a_file_that_an_asset_links_to_is_not_removable(f, way):
    item = Path(f"archive/{LINE}_img/{LINE}_img.json")
    if way == "symlink":
        (companion,) = item.parent.glob("companions*/*_loc")
        companion.unlink()
        companion.symlink_to(f / f"{LINE}_loc")
    else:
        with edited_item(Path("archive/a/a.json")) as data:
            data["assets"]["location"] = {"href": str(f / f"{LINE}_loc")}
    for archive in ("archive", item):
        removable, failed = outcome(archive)
        assert removable.isdisjoint(LOCATION)
        assert failed


def test_one_item_answers_for_its_own_files_alone(f):
    (f / "notes.txt").write_text("cloudy")
    spoil(f / "day/b.tif")
    assert outcome("archive/a") == ({"a.img", "a.hdr"}, {})
    assert outcome(f"archive/{LINE}_img") == (CUBE | LOCATION, {})
    assert list(outcome("archive/b")[1]) == ["day/b.tif"]
    write_envi(f / f"{LINE}_obs", np.zeros((3, 20, 24)))
    assert outcome(f"archive/{LINE}_img")[1].keys() == {f"{LINE}_obs", f"{LINE}_obs.hdr"}
    (f / "day/b.tif").unlink()
    assert outcome("archive/b") == (set(), {})


@pytest.mark.parametrize("as_source", [str, open_scene, lambda path: f"{path}.hdr"])
def test_a_named_file_counts_with_its_header_and_companions(f, as_source):
    assert outcome(source=as_source(f"f/{LINE}_img")) == (CUBE | LOCATION, {})
    spoil(f / f"{LINE}_loc")
    removable, failed = outcome(source=as_source(f"f/{LINE}_img"))
    assert (removable, failed.keys()) == (CUBE, LOCATION)


def test_an_open_file_is_compared(f):
    with open("f/day/b.tif", "rb") as file:
        assert verify("archive/b", source=file)[0].source


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_catalogue_counts_with_the_files_of_its_assets(tmp_path, is_remote):
    write_flights(Path("f"))
    Path("f/mask.txt").write_text("clear")
    assets = {
        "cube": {"href": "a.img", "roles": ["data"]},
        "mask": {"href": "mask.txt", "roles": ["metadata"]},
    }
    write_json("f/a.json", source_item("a", assets))
    write_json("f/b.json", source_item("b", {"cube": data_asset("day/b.tif")}))
    write_json("f/catalog.json", catalogue(("item", "a.json"), ("item", "b.json")))
    with serve(tmp_path) as server:
        root = f"{server.url}/f" if is_remote else "f"
        encode(f"{root}/catalog.json", "archive", max_error=2)
        # A local Item is kept too.
        files = {"a.img", "a.hdr", "mask.txt", "day/b.tif"} | (set() if is_remote else {"a.json", "b.json"})
        assert outcome(source=f"{root}/catalog.json", root=root) == (files, {})
        spoil("f/mask.txt")
        removable, failed = outcome(source=f"{root}/catalog.json", root=root)
    assert (removable, list(failed)) == (files - {"mask.txt"}, ["mask.txt"])


def test_signatures_are_used_and_never_reported(f, tmp_path):
    shutil.copytree(f, "private")
    with serve(tmp_path) as server:
        url = f"{server.url}/private/a.img"
        verdicts = verify("archive", source=url, sign=lambda href: href.replace(url, f"{url}?sig=SECRET"))
    assert sorted(path for verdict in verdicts for path in verdict.removable) == [f"{url[:-3]}hdr", url]
    assert "SECRET" not in repr(verdicts)
