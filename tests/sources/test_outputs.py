"""The guard on outputs, held against every command that writes a file."""

import os
import shutil
from pathlib import Path

import click
import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, encode
from stac_hsi_ae.cli import COMMANDS, main
from stac_hsi_ae.scene.writers import write_scene
from stac_hsi_ae.sources.outputs import Output
from tests.support import fields
from tests.support.commands import command
from tests.support.stac import contents, read_json, write_json

ITEM = "archive/first/first.json"
# Each way to make a command write a file, up to that file's name.
WRITERS = {
    "decode": ["decode", ITEM, "-o"],
    "evaluate": ["evaluate", ITEM, "--report"],
    "train": ["train", ITEM, "--max-iter", 1, "-o"],
    "checkpoint": ["train", ITEM, "--max-iter", 1, "-o", "model.npz", "--checkpoint"],
    "cluster": ["cluster", ITEM, "--clusters", 2, "-o"],
    "classify": ["classify", ITEM, "--labels", "labels.tif", "-o"],
    "unmix": ["unmix", ITEM, "--library", "library.csv", "-o"],
    "similar": ["similar", ITEM, "--pixel", "first", 0, 0, "-o"],
    "detect": ["detect", ITEM, "--method", "rx", "-o"],
    "extract": ["extract", ITEM, "--points", "points.csv", "-o"],
}
MAPS = ("cluster", "classify", "unmix", "detect")
SUFFIXES = dict.fromkeys(("decode", *MAPS), ".tif") | {"extract": ".csv"}


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    """An archive of a GeoTIFF and of an ENVI file with a companion, beside labels and a library."""
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "flights").mkdir()
    write_scene(fields.scene(), folder / "flights/first.tif")
    write_scene(fields.scene(fields.cube(seed=1)), folder / "flights/ang20200101t120000_rdn.img")
    fields.write_raster(folder / "flights/ang20200101t120000_loc.tif", fields.cube()[:3])
    fields.write_raster(folder / "labels.tif", fields.truth().astype(np.uint8), nodata=255)
    fields.write_library(folder / "library.csv")
    (folder / "points.csv").write_text("plot,lon,lat\nA,13.24,52.51\n")
    encode(folder / "flights", folder / "archive", max_error=5)
    return folder


@pytest.fixture
def folder(encoded, monkeypatch):
    """That folder as the working directory. No test may change what it holds."""
    monkeypatch.chdir(encoded)
    before = contents(encoded)
    yield encoded
    assert contents(encoded) == before


def test_every_command_that_writes_a_file_is_tried():
    context = click.Context(main)
    options = {name: {each.name for each in main.get_command(context, name).params} for name in COMMANDS}
    writing = {name for name in COMMANDS if options[name] & {"output", "report"}}
    # Three write folders, and are tried below. `estimate` takes an output and ignores it.
    assert writing - {"encode", "copy", "restore", "estimate"} == {words[0] for words in WRITERS.values()}


@pytest.mark.parametrize("writer", WRITERS)
def test_no_file_of_the_archive_or_of_its_sources_is_replaced(folder, writer):
    targets = [name for name in contents(folder) if name.startswith(("archive/", "flights/"))]
    assert len(targets) == 19
    for target in targets:
        result = command(*WRITERS[writer], target, "--overwrite", status=1)
        # Some commands insist on a suffix before they come to the guard.
        if target.endswith(SUFFIXES.get(writer, "")):
            assert "never replaced" in result.stderr, target


@pytest.mark.parametrize("writer", MAPS)
@pytest.mark.parametrize("target", ["archive/collection.tif", "archive/first/first.tif"])
def test_the_item_of_a_map_replaces_no_document_of_the_archive(folder, writer, target):
    result = command(*WRITERS[writer], target, "--overwrite", status=1)
    assert f"{Path(target).stem}.json is a file of an archive" in result.stderr


@pytest.mark.parametrize("target", ["archive", "archive/first", "archive/models", "flights"])
@pytest.mark.parametrize(
    "words", [("restore", "archive"), ("copy", "archive"), ("encode", ITEM)], ids=" ".join
)
def test_a_command_that_writes_a_folder_changes_no_file_that_was_there(
    encoded, tmp_path, monkeypatch, words, target
):
    monkeypatch.chdir(shutil.copytree(encoded, tmp_path / "copy"))
    before = contents(".")
    command(*words, "-o", target, "--overwrite")
    assert contents(".").items() >= before.items()


def test_a_header_replaces_no_header_of_a_source(folder):
    result = command(*WRITERS["decode"], "flights/ang20200101t120000_rdn.bil", "--overwrite", status=1)
    assert "rdn.hdr is a file of a source" in result.stderr


@pytest.mark.parametrize(
    ("writer", "target"),
    [("classify", "labels.tif"), ("extract", "points.csv"), ("train", "flights/first.tif")],
)
def test_other_inputs_are_not_replaced(folder, writer, target):
    assert "file of a source" in command(*WRITERS[writer], target, "--overwrite", status=1).stderr


def test_an_archive_is_protected_from_a_command_that_does_not_read_it(folder):
    for target in [name for name in contents(folder) if name.startswith("archive/")]:
        result = command("train", "flights/first.tif", "-o", target, "--overwrite", status=1)
        assert "file of an archive" in result.stderr


def test_an_asset_that_a_user_added_is_not_replaced(encoded, tmp_path):
    item = shutil.copytree(encoded / "archive", tmp_path / "archive") / "first/first.json"
    write_json(
        item, read_json(item) | {"assets": read_json(item)["assets"] | {"notes": {"href": "./notes.html"}}}
    )
    item.with_name("notes.html").write_text("mine")
    with pytest.raises(HsiAeError, match="file of an archive"):
        Output(item.with_name("notes.html"), True, [])


def test_no_sidecar_is_put_beside_the_codes(folder):
    with pytest.raises(HsiAeError, match="file of an archive"):
        Output(f"{next(Path('archive/first').glob('codes*'))}.aux.xml", True, [])


def test_a_link_to_a_source_is_not_replaced(folder, tmp_path):
    (tmp_path / "soft.tif").symlink_to(folder / "flights/first.tif")
    os.link("flights/first.tif", tmp_path / "hard.tif")
    for name in ("soft.tif", "hard.tif"):
        with pytest.raises(HsiAeError, match="file of a source"):
            decode(ITEM, tmp_path / name, overwrite=True)


def test_a_source_that_has_moved_is_not_replaced(folder, tmp_path):
    with pytest.raises(HsiAeError, match="file of a source"):
        decode(ITEM, shutil.copy("flights/first.tif", tmp_path), overwrite=True)


def test_a_damaged_item_is_not_replaced(folder, tmp_path):
    (tmp_path / "first.json").write_bytes(Path(ITEM).read_bytes()[:-10])
    with pytest.raises(HsiAeError, match="file of an archive"):
        Output(tmp_path / "first.json", True, [])


def test_a_file_that_turns_up_during_the_work_is_not_replaced(folder, tmp_path):
    with (
        pytest.raises(HsiAeError, match="file of an archive"),
        Output(tmp_path / "x", True, []).staged() as path,
    ):
        path.write_text("new")
        path.with_name("first.json").write_text("new")
        shutil.copy(ITEM, tmp_path)
    assert contents(tmp_path) == {"first.json": Path(ITEM).read_bytes()}


@pytest.mark.parametrize("writer", [name for name in WRITERS if name != "checkpoint"])
def test_a_command_replaces_its_own_earlier_output(folder, tmp_path, writer):
    output = tmp_path / f"out{SUFFIXES.get(writer, '.tif')}"
    output.write_text("earlier")
    command(*WRITERS[writer], output, "--overwrite", status=0)
    assert output.read_bytes() != b"earlier"
