"""Executors store their own products, in a folder and in a bucket, and the driver only commits the Items."""

import logging
import os
import shutil
import uuid
from contextlib import nullcontext

import numpy as np
import pytest

from stac_hsi_ae import EncodeError, RemoteError, decode, encode, storage
from stac_hsi_ae.archive import batch, jobs
from stac_hsi_ae.catalog import listing, staging
from stac_hsi_ae.catalog.documents import read_document
from stac_hsi_ae.catalog.layout import own_files
from stac_hsi_ae.catalog.uploads import Uploader
from stac_hsi_ae.delivery.file_state import FileState
from stac_hsi_ae.engine.shared_folder import SharedFolder
from stac_hsi_ae.storage.stores import open_store
from tests.storage.buckets import BUCKET
from tests.support.clusters import Cluster
from tests.support.interruptions import whole_items
from tests.support.scenes import small_cube, write_source
from tests.support.stac import write_json


@pytest.fixture
def cluster(monkeypatch):
    engine = Cluster()
    monkeypatch.setattr("stac_hsi_ae.archive.encode.open_engine", lambda master: nullcontext(engine))
    monkeypatch.setattr(batch, "SMALL_BYTES", small_cube().nbytes)
    return engine


@pytest.fixture(params=["folder", "bucket"])
def out(request, tmp_path):
    if request.param == "folder":
        return str(tmp_path / "out")
    request.getfixturevalue("s3")
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


CUBES = [small_cube(0, height=30), small_cube(1)]  # The first counts as large.


@pytest.fixture
def sources(tmp_path):
    """Two scenes of one name."""
    return [write_source(tmp_path / f"{number}/scene.tif", cube) for number, cube in enumerate(CUBES)]


@pytest.fixture
def by_driver(monkeypatch):
    """The keys of the products' files that the driver stores."""
    keys, put = [], Uploader._put

    def noting(uploader, path, key, sha256):
        if not key.startswith("models/"):
            keys.append(key)
        put(uploader, path, key, sha256)

    monkeypatch.setattr(Uploader, "_put", noting)
    return keys


def assert_complete_and_clean(out, result):
    for item, cube in zip(result.items, CUBES, strict=True):
        np.testing.assert_array_equal(decode(item), cube)
    store, ids = open_store(out), whole_items(out)
    assert store.folders() == sorted([*ids, "models"]) and len(ids) == len(CUBES)
    for item_id in ids:
        item = read_document(store.href(f"{item_id}/{item_id}.json"))
        assert store.files(item_id) == sorted([f"{item_id}.json", *own_files(item.data)])


def test_the_driver_neither_hashes_nor_stores_even_where_every_task_runs_twice(
    cluster, sources, out, by_driver, monkeypatch
):
    hashed_in_task, state_of = [], FileState.of
    monkeypatch.setattr(
        FileState, "of", lambda href: hashed_in_task.append(cluster.is_in_task) or state_of(href)
    )
    cluster.attempt = lambda function, item: [function(item), function(item)][1]
    assert_complete_and_clean(out, encode(sources, out, lossless=True))
    again = encode(sources, out, max_error=0.1, overwrite=True)
    assert [scene.status for scene in again.scenes] == ["replaced"] * 2
    assert_complete_and_clean(out, again)
    assert by_driver == [] and set(hashed_in_task) == {True}


def test_a_rerun_clears_what_a_killed_driver_left(cluster, sources, out, monkeypatch):
    def killed(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(listing, "write_item", killed)
        patch.setattr(batch, "clear_notes", lambda *given: None)
        patch.setattr(storage, "remove", lambda href: None)
        encode(sources, out, max_error=9)
    assert len(open_store(out).files("scene")) == 4 and whole_items(out) == []
    assert_complete_and_clean(out, encode(sources, out, lossless=True))


def test_a_second_writer_that_takes_the_name_or_the_files_costs_only_time(cluster, sources, out):
    def interfering(function, item):
        result = function(item)
        if isinstance(item, jobs.Job) and isinstance(result[0], jobs.Encoded):
            cluster.attempt = lambda function, item: function(item)
            encode(sources[1], out, lossless=True)
            staging.clear_notes(open_store(out), map(str, sources))
        return result

    cluster.attempt = interfering
    result = encode(sources, out, lossless=True)
    assert [scene.id == "scene" for scene in result.scenes] == [False, True]
    assert_complete_and_clean(out, result)


@pytest.mark.parametrize("n_seeing", [0, 1], ids=["no executor", "only the first"])
def test_executors_that_see_another_folder_send_the_bytes_back(
    cluster, sources, tmp_path, by_driver, monkeypatch, caplog, n_seeing
):
    confirm, seen = SharedFolder.confirm, iter(range(n_seeing))
    elsewhere = SharedFolder(str(tmp_path), str(tmp_path / "missing"))
    monkeypatch.setattr(SharedFolder, "confirm", lambda ours: confirm(elsewhere if next(seen, 1) else ours))
    assert_complete_and_clean(tmp_path / "out", encode(sources, tmp_path / "out", lossless=True))
    assert len(by_driver) == 8 and caplog.text.count("pass through the driver") == 1


def test_files_that_the_driver_does_not_find_are_written_again(cluster, sources, tmp_path, by_driver):
    def losing(function, item):
        result = function(item)
        for folder in (tmp_path / "out").glob(".unfinished-*/files/" + "?" * 32):
            shutil.rmtree(folder)
        return result

    cluster.attempt = losing
    assert_complete_and_clean(tmp_path / "out", encode(sources, tmp_path / "out", lossless=True))
    assert len(by_driver) == 8


def test_executors_that_may_not_write_to_the_bucket_send_the_bytes_back(cluster, sources, s3, monkeypatch):
    def forbidden(href):
        raise RemoteError("the server answered 403")

    monkeypatch.setattr(staging, "bucket_object", forbidden)
    out = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    assert_complete_and_clean(out, encode(sources, out, lossless=True))


@pytest.mark.parametrize("is_same", [True, False], ids=["a copy", "another file"])
def test_an_executors_own_file_at_the_sources_path_must_be_the_drivers(cluster, sources, tmp_path, is_same):
    ours = sources[1].rename(tmp_path / "ours")
    theirs = write_source(tmp_path / "theirs.tif", small_cube(1 if is_same else 2))
    os.utime(theirs, (0, 0))
    os.link(ours, sources[1])

    def on_a_node(function, item):
        try:
            os.replace(shutil.copy2(theirs, tmp_path / "next"), sources[1])
            return function(item)
        finally:
            os.replace(shutil.copy2(ours, tmp_path / "next"), sources[1])

    cluster.attempt = on_a_node
    with nullcontext() if is_same else pytest.raises(EncodeError, match=r"1 of 2 scenes failed:\n.*changed"):
        encode(sources, tmp_path / "out", lossless=True)
    assert len(whole_items(tmp_path / "out")) == 1 + is_same


def test_a_note_deletes_only_the_product_files_that_it_added(sources, tmp_path):
    out = tmp_path / "out"
    encode(sources[1], out, lossless=True)
    stray, added = "codes-0123456789ab.tif", "codes-ba9876543210.tif"
    for path in (tmp_path / stray, out / "lost" / stray, out / "lost" / added, out / "lost/mine.txt"):
        write_json(path, "It may be the only copy.")
    listed = open_store(out).files("scene")
    notes = [
        {"id": "lost", "added": [added, "mine.txt", f"../../{stray}"], "replaced": [stray]},
        {"id": "..", "added": [stray], "replaced": []},
        {"id": "scene", "added": listed, "replaced": listed},
        [],
    ]
    for number, note in enumerate(notes):
        write_json(out / staging.NOTES / str(number), note)
    encode(sources[1], out, lossless=True)
    assert (tmp_path / stray).exists() and not (out / staging.NOTES).exists()
    assert [open_store(out).files(name) for name in ("lost", "scene")] == [[stray, "mine.txt"], listed]


def test_a_workers_warning_reaches_the_drivers_log(cluster, sources, tmp_path, monkeypatch, caplog):
    write_assets, logger = jobs.write_assets, logging.getLogger("stac_hsi_ae")

    def elsewhere(function, item):
        with monkeypatch.context() as patch:
            patch.setattr(logger, "propagate", False)
            patch.setattr(jobs, "THIS_PROCESS", "another")
            return function(item)

    monkeypatch.setattr(
        jobs, "write_assets", lambda *given: logger.warning("Mind %s", "it") or write_assets(*given)
    )
    cluster.attempt = elsewhere
    encode(sources, tmp_path / "out", lossless=True)
    assert caplog.messages == ["Mind it"] * 2
