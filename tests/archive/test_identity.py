"""A rerun skips a source only if all its bytes are those that the archive holds."""

import os
import shutil

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, encode, restore
from stac_hsi_ae.archive import identity, jobs
from stac_hsi_ae.sources.opening import open_scene
from tests.support.commands import command
from tests.support.scenes import numbered_cube, small_cube, write_envi, write_source
from tests.support.servers import serve
from tests.support.stac import contents, listed, read_json, write_json

CUBE = "ang20200101t120000_rdn_img"
LOCATION = "ang20200101t120000_rdn_loc"


def write_flight(folder, samples=None, location=1.0, more=""):
    """An ENVI scene with a companion, all with one time."""
    folder.mkdir(exist_ok=True)
    write_envi(folder / CUBE, small_cube() if samples is None else samples, more)
    write_envi(folder / LOCATION, np.full((3, 20, 24), location, "f4"))
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))
    return folder


def status(*arguments, **options):
    return encode(*arguments, lossless=True, **options).scenes[0].status


@pytest.fixture
def files_are_large(monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.scene.base.HASHED_WHOLE", 1000)
    monkeypatch.setattr(identity, "HASHED_WHOLE", 1000)


def forbid_coding(monkeypatch):
    monkeypatch.setattr(jobs, "write_assets", lambda *given: pytest.fail("the source was coded again"))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"location": 2.0}, "other companion files"), ({"more": "; b"}, "other bytes in its files")],
    ids=["companion", "comment"],
)
def test_other_bytes_of_the_same_size_and_time_need_overwrite(tmp_path, change, message):
    out = tmp_path / "out"
    status(write_flight(tmp_path / "in", more="; a"), out)
    before = contents(out)
    source = write_flight(tmp_path / "in", **{"more": "; a"} | change)
    with pytest.raises(HsiAeError, match=f"{message}; pass `overwrite=True`"):
        status(source, out)
    assert contents(out) == before
    assert status(source, out, overwrite=True) == "replaced"
    restore(out, output=tmp_path / "back")
    assert contents(source).items() <= contents(tmp_path / "back").items()


def test_other_samples_of_the_same_size_and_time_are_a_new_source(tmp_path, files_are_large):
    results = [
        encode(write_flight(tmp_path / "in", small_cube(n)), tmp_path / "out", lossless=True) for n in (0, 1)
    ]
    for seed, result in enumerate(results):
        np.testing.assert_array_equal(decode(result.items[0]), small_cube(seed))


def test_an_identical_copy_is_skipped_without_coding(tmp_path, files_are_large, monkeypatch):
    status(write_flight(tmp_path / "in"), tmp_path / "out")
    shutil.copytree(tmp_path / "in", tmp_path / "copy", copy_function=shutil.copyfile)
    forbid_coding(monkeypatch)
    assert status(tmp_path / "copy", tmp_path / "out") == "skipped"


def test_files_elsewhere_with_the_same_samples_and_other_bytes_never_replace_an_item(tmp_path):
    sources = [write_source(tmp_path / f"in/{number}/scene.tif") for number in range(3)]
    for number, source in enumerate(sources):
        source.write_bytes(source.read_bytes() + b"%d" % number)
    encode(tmp_path / "in", tmp_path / "out", lossless=True, overwrite=True)
    restore(tmp_path / "out", output=tmp_path / "back")
    assert contents(tmp_path / "in").items() <= contents(tmp_path / "back").items()


def test_a_source_that_has_lost_a_companion_is_skipped_and_the_archive_keeps_it(tmp_path):
    status(write_flight(tmp_path / "in"), tmp_path / "out")
    before = contents(tmp_path / "out")
    for path in (tmp_path / "in").glob("*_loc*"):
        path.unlink()
    assert status(tmp_path / "in", tmp_path / "out") == "skipped"
    assert contents(tmp_path / "out") == before


def test_a_remote_source_is_skipped_by_its_version_and_refused_once_its_header_changes(tmp_path):
    write_envi(tmp_path / "scene.img", small_cube(), "; a")
    with serve(tmp_path) as server:
        url = f"{server.url}/scene.img"
        assert [status(url, tmp_path / "out") for _ in range(2)] == ["encoded", "skipped"]
        write_envi(tmp_path / "scene.img", small_cube(), "; b")
        with pytest.raises(HsiAeError, match="other bytes in its files"):
            status(url, tmp_path / "out")


def write_version_1(source, out, state=None):
    """Encode a source, and leave of its Item what format version 1 had."""
    (path,) = encode(source, out, lossless=True).items
    item = read_json(path)
    fields = item["properties"]
    del item["assets"]["original"], fields["hsi_ae:source_bytes"], fields["hsi_ae:source"]["files"]
    fields["hsi_ae:format_version"] = 1
    fields["hsi_ae:source"]["state"] = state or identity._version_1_state(open_scene(source), {})
    write_json(path, item)


def test_version_1_is_skipped_with_a_note_and_upgraded_by_overwrite(tmp_path, monkeypatch):
    source, out = write_flight(tmp_path / "in", numbered_cube()), tmp_path / "out"
    write_version_1(
        source, out, "808aa5d602befd9e78e0d6f1d24407e6"
    )  # as the release of that version wrote it
    with monkeypatch.context() as patch:
        forbid_coding(patch)
        for quiet in ([], ["--quiet"]):
            printed = command("encode", source, "-o", out, "--lossless", *quiet, status=0).stdout
            assert "1 skipped" in printed
            assert "version 1, which lacks what restore needs (--overwrite upgrades it)" in printed
        assert encode(source, out, lossless=True).source_bytes == sum(map(len, contents(source).values()))
    (outcome,) = encode(source, out, lossless=True, overwrite=True).scenes
    assert (outcome.status, outcome.needs_upgrade, listed(out)) == ("replaced", False, [CUBE])
    restore(out, output=tmp_path / "back")
    assert contents(source).items() <= contents(tmp_path / "back").items()


@pytest.mark.parametrize(
    ("change", "message"), [({"location": 2.0}, "other companion"), ({"more": "; b"}, "other bytes")], ids=str
)
def test_version_1_does_not_hide_other_bytes(tmp_path, change, message):
    write_version_1(write_flight(tmp_path / "in"), tmp_path / "out")
    with pytest.raises(HsiAeError, match=message):
        status(write_flight(tmp_path / "in", **change), tmp_path / "out")


def test_version_1_of_a_large_source_is_held_to_its_samples(tmp_path, files_are_large, monkeypatch):
    write_version_1(write_flight(tmp_path / "in"), tmp_path / "out")
    with monkeypatch.context() as patch:
        forbid_coding(patch)
        assert status(tmp_path / "in", tmp_path / "out") == "skipped"
    assert status(write_flight(tmp_path / "in", small_cube(1)), tmp_path / "out") == "encoded"
    assert len(listed(tmp_path / "out")) == 2


def test_version_1_is_recognised_beside_a_projection_that_it_did_not_count(tmp_path, monkeypatch):
    source = write_source(tmp_path / "scene.tif")
    write_version_1(source, tmp_path / "out")
    source.with_suffix(".prj").write_text("unused")
    forbid_coding(monkeypatch)
    assert status(source, tmp_path / "out") == "skipped"
