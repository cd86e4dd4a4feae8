"""The rules for Windows, with ``ntpath`` in the place of ``os.path``, and with its refusal to touch open files."""

import ntpath
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stac_hsi_ae import HsiAeError, copy, decode, edit, encode, remove, restore, storage, verify
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.catalog.items import safe_id, safe_name
from stac_hsi_ae.catalog.published import PublicForm
from stac_hsi_ae.storage import paths
from stac_hsi_ae.storage.stores import open_store
from tests.support.scenes import small_cube, write_source
from tests.support.stac import listed, source_item

NT = SimpleNamespace(path=ntpath, fspath=os.fspath, fsencode=os.fsencode)


@pytest.fixture
def windows(monkeypatch):
    for module in ("storage.paths", "storage.hrefs", "catalog.published"):
        monkeypatch.setattr(f"stac_hsi_ae.{module}.os", NT)


@pytest.mark.parametrize(
    "path", [r"C:\data\a.tif", "C:/data/a.tif", "c://data/a.tif", r"\\server\share\a.tif"]
)
def test_a_drive_is_no_scheme(path):
    assert (storage.scheme_of(path), storage.is_remote(path), storage.gdal_name(path)) == ("", False, path)


@pytest.mark.parametrize(
    ("path", "url"),
    [
        (r"C:\my data\50% #1\é.tif", "file:///C:/my%20data/50%25%20%231/%C3%A9.tif"),
        (r"\\server\share\my data", "file://server/share/my%20data"),
    ],
)
def test_file_urls_hold_drives_and_servers(windows, path, url):
    assert storage.file_url(path) == url
    assert storage.path_of_file_url(url) == Document({}).resolve(url) == path


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("file://C:/data/a.tif", r"C:\data\a.tif"),
        (r"file://C:\data\a.tif", r"C:\data\a.tif"),
        ("file:///c%3A/data/a.tif", r"c:\data\a.tif"),
        ("file://localhost/C:/data/a.tif", r"C:\data\a.tif"),
        ("file:////server/share/a.tif", r"\\server\share\a.tif"),
    ],
)
def test_other_programs_file_urls_are_read(windows, url, path):
    assert storage.path_of_file_url(url) == path


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.text("aB é%#?&+;'\\", min_size=1), min_size=1, max_size=3))
def test_a_path_comes_back_from_its_file_url(names):
    path = os.path.abspath("/".join(names))
    assert storage.path_of_file_url(storage.file_url(path)) == path


def test_paths_between_folders_have_slashes_and_survive_another_drive(windows):
    assert storage.path_below(r"c:\Archive\a\a.json", PureWindowsPath("C:/archive")) == "a/a.json"
    assert storage.path_below(r"C:\a\a.json", "C:\\") == "a/a.json"
    for elsewhere in (r"C:\archive2\a", r"D:\archive\a", r"C:\archive", "s3://archive/a"):
        assert storage.path_below(elsewhere, r"C:\archive") is None
    assert storage.relative_path(r"C:\archive\a\codes.tif", r"C:\views") == "../archive/a/codes.tif"
    assert storage.relative_path(r"D:\archive\codes.tif", r"C:\views") == "D:/archive/codes.tif"
    assert storage.shared_folder([r"C:\a\b", r"C:\a\c"]) == r"C:\a"
    assert storage.shared_folder([r"C:\a", r"D:\a"]) is None


def test_a_published_item_has_no_backslash_or_local_path(windows):
    collection = Document({"id": "c"}, r"C:\my archive\collection.json")
    assets = {"codes": {"href": "./codes.tif"}, "model": {"href": "../models/m.hsm"}}
    item = Document(source_item("a", assets), r"C:\my archive\a\a.json")
    for base_url, start in (("s3://scenes", "s3://scenes"), (None, "file:///C:/my%20archive")):
        published = PublicForm(collection, base_url, None).item(item)["assets"]
        assert [asset["href"] for asset in published.values()] == [
            f"{start}/a/codes.tif",
            f"{start}/models/m.hsm",
        ]


def test_an_href_with_backslashes_is_found_on_every_system(tmp_path):
    source = write_source(tmp_path / "data/a.tif")
    assert Document({}, str(tmp_path / "item.json")).resolve(r".\data\a.tif") == str(source)


def test_no_id_or_asset_is_named_like_a_device():
    ids = {"CON": "CON_", "aux.2024": "aux_.2024", "Com1.": "Com1_", "nul:": "nul_", "console": "console"}
    assert {name: safe_id(name) for name in ids} == ids
    assert [safe_name(name) for name in ("aux.xml", "scene.aux", "com10.txt")] == [
        "aux_.xml",
        "scene.aux",
        "com10.txt",
    ]


@pytest.mark.parametrize(
    "name", ["NUL", "con .tif", "a.tif:stream", "a.tif.", "a.tif ", "a?.tif", "..\\a.tif"]
)
def test_a_name_that_windows_would_misread_is_refused_there_only(name, tmp_path, monkeypatch):
    storage.check_writable(tmp_path / name)
    monkeypatch.setattr(paths, "os", NT)
    with pytest.raises(HsiAeError, match="no name for a file on Windows"):
        storage.check_writable(tmp_path / name)
    with pytest.raises(HsiAeError, match="no name for a file on Windows"):
        open_store(tmp_path).put(tmp_path / "file", f"{name}/file")


def test_ids_differ_by_more_than_their_case(tmp_path):
    sources = [write_source(tmp_path / f"{n}/{name}.tif", small_cube(n)) for n, name in enumerate("aA")]
    for _ in range(2):
        encode(sources, tmp_path / "out", lossless=True)
        assert len({name.lower() for name in listed(tmp_path / "out")}) == len(listed(tmp_path / "out")) == 2


def test_windows_is_given_a_moment_to_close_a_file(windows, monkeypatch):
    pauses = []
    monkeypatch.setattr(paths, "time", SimpleNamespace(sleep=pauses.append))

    def refuse(times):
        if len(pauses) < times:
            raise PermissionError

    paths.once_closed(lambda: refuse(2))
    assert len(pauses) == 2
    with pytest.raises(PermissionError):
        paths.once_closed(lambda: refuse(100))


@pytest.mark.skipif(sys.platform != "linux", reason="the open files are listed in /proc")
def test_no_command_renames_or_deletes_a_file_that_it_has_open(tmp_path, monkeypatch):
    offences = []

    def watch(module, name):
        function = getattr(module, name)

        def call(*arguments, **options):
            for link in Path("/proc/self/fd").iterdir():
                with suppress(OSError):
                    file = link.readlink()
                    # How a lock is released is its library's matter.
                    if (
                        file.is_file()
                        and file.name != ".lock"
                        and any(map(file.is_relative_to, arguments[:2]))
                    ):
                        offences.append((name, file))
            return function(*arguments, **options)

        monkeypatch.setattr(module, name, call)

    for module, name in ((os, "replace"), (os, "rename"), (os, "unlink"), (shutil, "rmtree")):
        watch(module, name)
    source, archive = write_source(tmp_path / "sources/a.tif"), tmp_path / "archive"
    encode(source, archive, lossless=True)
    decode(archive / "a", tmp_path / "decoded.tif")
    encode(source, archive, max_error=5, keep_exact=True, overwrite=True)
    decode(archive / "a", tmp_path / "decoded.tif", overwrite=True)
    verify(archive, source=source.parent)
    restore(archive, output=tmp_path / "restored")
    edit(archive, {"title": "A"})
    copy(archive, output=tmp_path / "copy")
    remove(archive, "a")
    assert offences == []
    with source.open("rb"):
        source.unlink()
    assert offences == [("unlink", source)]
