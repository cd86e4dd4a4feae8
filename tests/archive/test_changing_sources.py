"""A source that changes while it is read gets no product."""

import os
from contextlib import contextmanager

import numpy as np
import pytest

from stac_hsi_ae import EncodeError, decode, encode
from stac_hsi_ae.archive import batch, jobs, opened, product_assets
from stac_hsi_ae.delivery.file_state import FileState
from tests.support.scenes import small_cube, write_envi, write_source
from tests.support.servers import serve
from tests.support.stac import listed

CUBE = "ang20200101t120000_rdn_img"
FILES = [CUBE, f"{CUBE}.hdr", "ang20200101t120000_rdn_loc"]
CHANGED = "changed while it was being read"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    write_envi(tmp_path / "in" / CUBE, small_cube(), "; a comment")
    write_envi(tmp_path / "in" / FILES[2], np.ones((3, 20, 24), "f4"))
    return tmp_path / "in"


@pytest.fixture
def times_stay(monkeypatch):
    """No change shows in a file's time, as with writes through a memory map."""
    monkeypatch.setattr(FileState, "check_stat", lambda state: None)


def flip(path):
    """Change one bit, which in a header lies in its comment. A second call changes it back."""
    data = bytearray(path.read_bytes())
    data[-2] ^= 1
    with path.open("r+b") as file:
        file.write(data)


def around(monkeypatch, owner, name, before=None, after=None):
    function = getattr(owner, name)

    def wrapped(*arguments, **options):
        if before:
            before()
        result = function(*arguments, **options)
        if after:
            after()
        return result

    monkeypatch.setattr(owner, name, wrapped)


def change_while_waiting(monkeypatch, path):
    """Change a file between the taking of its state and the job that encodes it."""
    find_unchanged = batch.find_unchanged

    def changing(archive, scene, *others):
        if any(file.endswith(path.name) for file in scene.files):
            flip(path)
        return find_unchanged(archive, scene, *others)

    monkeypatch.setattr(batch, "find_unchanged", changing)


def assert_refused(source, out):
    with pytest.raises(EncodeError, match=CHANGED):
        encode(source, out, lossless=True)
    assert not out.exists()


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_change_that_leaves_the_time_alone_is_found(
    folder, tmp_path, monkeypatch, times_stay, name, moment
):
    around(monkeypatch, product_assets, "write_product", **{moment: lambda: flip(folder / name)})
    assert_refused(folder, tmp_path / "out")


@pytest.mark.parametrize("read_once_bytes", [0, 1 << 20], ids=["large", "small"])
def test_samples_that_change_and_change_back_are_found(
    folder, tmp_path, monkeypatch, times_stay, read_once_bytes
):
    monkeypatch.setattr(product_assets, "_READ_ONCE_BYTES", read_once_bytes)
    hashing = product_assets.hashing

    @contextmanager
    def changing_once_hashed(states):
        with hashing(states) as hashes:
            hashes.result()
            flip(folder / CUBE)
            yield hashes

    monkeypatch.setattr(product_assets, "hashing", changing_once_hashed)
    around(monkeypatch, product_assets, "write_product", after=lambda: flip(folder / CUBE))
    assert_refused(folder, tmp_path / "out")


@pytest.mark.parametrize("change", [flip, os.unlink, lambda path: os.truncate(path, 100)])
def test_a_change_up_to_the_last_moment_is_found(folder, tmp_path, monkeypatch, change):
    around(monkeypatch, jobs, "write_assets", after=lambda: change(folder / CUBE))
    assert_refused(folder, tmp_path / "out")


def test_a_header_that_changes_just_after_it_was_read_is_found(folder, tmp_path, monkeypatch):
    around(
        monkeypatch,
        opened,
        "take_states",
        before=lambda: write_envi(folder / CUBE, small_cube(), interleave="bil"),
    )
    assert_refused(folder, tmp_path / "out")


def test_a_file_that_is_replaced_just_after_it_was_opened_is_coded_as_it_is_then(tmp_path, monkeypatch):
    source, later = write_source(tmp_path / "a.tif"), write_source(tmp_path / "b.tif", small_cube(1))
    around(monkeypatch, opened, "take_states", before=lambda: later.replace(source))
    np.testing.assert_array_equal(
        decode(encode(source, tmp_path / "out", lossless=True).items[0]), small_cube(1)
    )


@pytest.mark.parametrize("master", [None, pytest.param("local[2]", marks=pytest.mark.spark)])
def test_a_scene_that_changes_in_the_queue_fails_alone(folder, tmp_path, monkeypatch, times_stay, master):
    other = write_source(tmp_path / "other.tif", small_cube(1))
    change_while_waiting(monkeypatch, folder / CUBE)
    with pytest.raises(EncodeError, match=f"1 of 2 scenes failed:\n.*{CHANGED}"):
        encode([folder, other], tmp_path / "out", lossless=True, master=master)
    assert listed(tmp_path / "out") == ["other"]


@pytest.mark.parametrize("name", FILES[:2])
def test_a_remote_file_that_changes_is_found(folder, tmp_path, monkeypatch, name):
    around(monkeypatch, product_assets, "write_product", after=lambda: flip(folder / name))
    with serve(folder) as server, pytest.raises(EncodeError, match="changed"):
        encode(f"{server.url}/{CUBE}", tmp_path / "out", lossless=True)
    assert not (tmp_path / "out").exists()


def test_a_queued_file_of_a_server_without_versions_is_held_to_its_content(folder, tmp_path, monkeypatch):
    change_while_waiting(monkeypatch, folder / CUBE)
    with serve(folder) as server, pytest.raises(EncodeError, match=f"1 of 2 scenes failed:\n.*{CHANGED}"):
        server.validators = {}
        encode([f"{server.url}/{CUBE}", small_cube(1)], tmp_path / "out", lossless=True, sign=str)
