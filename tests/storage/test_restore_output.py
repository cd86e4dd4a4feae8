import uuid
from contextlib import nullcontext

import pytest

from stac_hsi_ae import HsiAeError, encode, open_scene, restore, storage
from stac_hsi_ae.storage.stores import open_store
from tests.storage.buckets import BUCKET
from tests.support.clusters import Cluster
from tests.support.scenes import small_cube, write_envi


def test_files_and_their_record_are_restored_to_a_bucket(prefix, tmp_path):
    (tmp_path / "source/a b").mkdir(parents=True)
    header = write_envi(tmp_path / "source/a b/s.img", small_cube())
    encode(tmp_path / "source", tmp_path / "lossy", max_error=3)
    encode(tmp_path / "source", tmp_path / "exact", lossless=True)
    restore(tmp_path / "lossy", prefix)
    assert storage.read_bytes(f"{prefix}/a b/s.hdr") == header.read_bytes()
    assert set(open_scene(f"{prefix}/a b/s.img").inherited_error()) == {3}
    with pytest.raises(HsiAeError, match="`overwrite=True`"):
        restore(tmp_path / "exact", prefix)
    restore(tmp_path / "exact", prefix, overwrite=True)
    assert storage.read_bytes(f"{prefix}/a b/s.img") == header.with_suffix(".img").read_bytes()
    assert open_scene(f"{prefix}/a b/s.img").inherited_error() is None


def test_executors_restore_to_a_bucket_what_threads_do_to_a_folder(s3, tmp_path, monkeypatch):
    monkeypatch.setattr("stac_hsi_ae.engine.workers.open_engine", lambda master: nullcontext(Cluster()))
    write_envi(tmp_path / "s.img", small_cube())
    encode(tmp_path / "s.img", tmp_path / "archive", max_error=3)
    parent = f"s3://{BUCKET}/{uuid.uuid4().hex}"
    prefix = f"{parent}/out"
    result = restore(tmp_path / "archive", prefix, master="spark://cluster:7077")
    assert result.items == restore(tmp_path / "archive", tmp_path / "out").items
    stored = {name: storage.read_bytes(f"{prefix}/{name}") for name in open_store(parent).files("out")}
    assert stored == {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
