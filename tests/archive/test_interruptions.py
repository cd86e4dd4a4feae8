"""A run that is cut short, at any step, harms nothing, and the next one finishes the job."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from stac_hsi_ae import decode, encode
from tests.support.scenes import small_cube, write_source
from tests.support.stac import contents, listed

KILLED_AT_THE_ITEM = """
import os, signal, sys
from stac_hsi_ae import encode
from stac_hsi_ae.storage.stores import FolderStore
from stac_hsi_ae.engine import threads
assert threads.TASKS_WORTH_PROCESSES > 4
threads.TASKS_WORTH_PROCESSES = 4
FolderStore.swap = lambda *given: os.kill(os.getpid(), signal.SIGKILL)
encode([sys.argv[1]] * 8, sys.argv[2], max_error=5, overwrite=True)
"""


@pytest.fixture
def sources(tmp_path):
    """The first is in tmp_path/earlier already, without loss."""
    found = [write_source(tmp_path / f"{seed}.tif", small_cube(seed)) for seed in range(2)]
    encode(found[0], tmp_path / "earlier", lossless=True)
    return found


def assert_sound(folder):
    assert "0" in listed(folder)
    for seed in range(2):
        item = folder / f"{seed}/{seed}.json"
        if item.exists() or str(seed) in listed(folder):
            assert np.abs(decode(item) - small_cube(seed)).max() <= 5


def assert_finished_by_running_again(sources, folder):
    encode(sources, folder, max_error=5, overwrite=True)
    assert listed(folder) == ["0", "1"]
    assert not list(folder.glob(".unfinished-*/"))
    assert_sound(folder)


def test_the_folder_is_sound_before_every_change_to_it(tmp_path, sources, monkeypatch):
    """Each copy is what a kill at that moment would leave."""
    out, copies = tmp_path / "earlier", []

    def after_a_copy(change):
        def changed(path, *rest, **options):
            if str(out) in str(rest[-1] if rest else path) and ".unfinished" not in str(
                rest[-1] if rest else path
            ):
                copies.append(shutil.copytree(out, tmp_path / f"killed-{len(copies)}"))
            return change(path, *rest, **options)

        return changed

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", after_a_copy(os.replace))
        patch.setattr(os, "unlink", after_a_copy(os.unlink))
        encode(sources, out, max_error=5, overwrite=True)
    assert len(copies) >= 10
    for copy in copies:
        assert_sound(copy)
        assert_finished_by_running_again(sources, copy)


@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr
)
def test_a_full_disk_or_ctrl_c_stops_the_run_and_leaves_the_folder_sound(
    tmp_path, sources, monkeypatch, failure
):
    fsync = os.fsync
    for step in range(0, 20, 3):
        out, calls = shutil.copytree(tmp_path / "earlier", tmp_path / str(step)), itertools.count()

        def failing(descriptor, step=step, calls=calls):
            if next(calls) >= step:
                raise failure
            fsync(descriptor)

        with monkeypatch.context() as patch, pytest.raises(type(failure)):
            patch.setattr(os, "fsync", failing)
            encode(sources, out, max_error=5, overwrite=True)
        assert not list(out.glob(".unfinished*"))
        assert_sound(out)


def test_a_killed_overwrite_leaves_the_earlier_product_and_no_process(tmp_path, sources):
    out = tmp_path / "earlier"
    before = contents(out)
    # The output ends only when the worker processes have ended too.
    process = subprocess.run(
        [sys.executable, "-c", KILLED_AT_THE_ITEM, sources[0], out], capture_output=True, timeout=120
    )
    assert process.returncode == -signal.SIGKILL
    assert before.items() < contents(out).items()
    np.testing.assert_array_equal(decode(out), small_cube(0))
    assert_finished_by_running_again(sources, out)


def test_items_that_a_killed_run_did_not_list_are_taken_in_with_their_model(tmp_path, sources):
    out = tmp_path / "earlier"
    (out / "collection.json").unlink()
    assert encode(sources[0], out, lossless=True).scenes[0].status == "skipped"
    assert listed(out) == ["0"]
    (out / "collection.json").unlink()
    encode(sources[1], out)
    assert (listed(out), len(contents(out / "models"))) == (["0", "1"], 2)
