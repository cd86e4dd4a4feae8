import os

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, cluster, decode, encode, load_model, open_scene, storage, train
from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage import writing
from stac_hsi_ae.storage.backends import base, bucket_object
from tests.support.scenes import small_cube, write_source


def write_pair(href, text, overwrite=False):
    with storage.staged(href, overwrite) as main:
        assert os.listdir(main.parent) == []
        main.write_text(text)
        main.with_suffix(".hdr").write_text(f"of {text}")


def test_an_output_in_a_bucket_is_replaced_only_when_asked(prefix):
    href, header = f"{prefix}/a #1.img", f"{prefix}/a #1.hdr"
    storage.check_writable(href)
    write_pair(href, "first")
    with pytest.raises(HsiAeError, match=r"1\.img exists; pass `overwrite=True`"):
        write_pair(href, "second")
    write_pair(href, "third", overwrite=True)
    assert (storage.read_bytes(href), storage.read_bytes(header)) == (b"third", b"of third")
    for _ in range(2):
        storage.remove(href)
    assert not storage.exists(href)
    with pytest.raises(HsiAeError, match=r"1\.hdr exists"):
        write_pair(href, "fourth")
    assert not storage.exists(href)


def test_a_block_that_fails_stores_nothing(gs):
    storage.check_writable("gs://scenes/x.img")
    with pytest.raises(KeyError), storage.staged("gs://scenes/x.img") as main:
        main.write_text("half")
        raise KeyError
    assert not gs.blobs
    assert not main.parent.exists()


def test_the_main_file_comes_last(gs):
    write_pair("gs://scenes/a.bsq", "text")
    assert list(gs.blobs) == ["a.hdr", "a.bsq"]


@pytest.mark.parametrize("size", [10, 11 << 20], ids=["one part", "several parts"])
def test_a_file_that_appears_after_the_last_check_is_not_replaced(prefix, put, monkeypatch, size):
    monkeypatch.setattr(base, "UPLOAD_PART_BYTES", 5 << 20)
    theirs = np.random.default_rng(0).bytes(size)
    href = put(f"{prefix}/x.img", theirs)
    monkeypatch.setattr(writing, "refuse_existing", lambda href, overwrite: None)
    with pytest.raises(HsiAeError, match=r"x\.img exists"):
        write_pair(href, "o" * size)
    assert storage.read_bytes(href) == theirs
    assert not storage.exists(f"{prefix}/x.hdr")


def test_a_conditional_write_holds_only_for_the_version_that_it_names(prefix):
    place = bucket_object(f"{prefix}/x.json")
    first = place.swap(b"1", None)
    assert place.swap(b"2", None) is None
    second = place.swap(b"3", first)
    assert place.swap(b"4", first) is None
    found = place.get()
    assert (found.data, found.stat.version) == (b"3", second)
    place.delete()
    assert place.swap(b"5", second) is None


def test_a_conditional_write_whose_answer_is_lost_counts_as_done(az):
    az.faults = ["lose the answer"]
    assert bucket_object("az://scenes/x.json").swap(b"1", None) == f'"{az.blobs["x.json"].version}"'


def test_an_output_that_cannot_be_written_is_refused_at_once(prefix):
    scheme = storage.scheme_of(prefix)
    with pytest.raises(HsiAeError, match=rf"cannot write {scheme}://none/x\.tif: .* does not exist"):
        storage.check_writable(f"{scheme}://none/x.tif")
    for folder in (f"{prefix}/", f"{scheme}://scenes"):
        with pytest.raises(HsiAeError, match="is a folder"):
            storage.check_writable(folder)


def test_a_bucket_that_is_read_only_is_refused_at_once(gs):
    gs.faults = [(403, {})]
    with pytest.raises(RemoteError, match=r"cannot write gs://scenes/x\.tif: the server answered 403"):
        storage.check_writable("gs://scenes/x.tif")


@pytest.mark.parametrize(
    "action", [storage.check_writable, storage.remove, lambda href: write_pair(href, "")]
)
def test_a_web_url_is_no_output(server, action):
    with pytest.raises(HsiAeError, match=r"cannot write to http://\S+/x\.tif; an output is a local path, or"):
        action(f"{server.url}/x.tif?sig=1")
    assert not server.requests


def test_commands_write_into_a_bucket(prefix, tmp_path):
    source = write_source(tmp_path / "x.tif", small_cube())
    item = encode(source, f"{prefix}/archive", lossless=True).items[0]
    for name in ("x.tif", "x.img"):
        decode(item, f"{prefix}/{name}")
        np.testing.assert_array_equal(open_scene(f"{prefix}/{name}").read(), small_cube())
    cluster(item, f"{prefix}/map.tif", clusters=2)
    assert open_scene(f"{prefix}/map.tif").shape == (1, *small_cube().shape[1:])
    train(source, f"{prefix}/model.npz", components=2)
    assert load_model(f"{prefix}/model.npz").n_components == 2
    with pytest.raises(HsiAeError, match="a file of an archive"):
        train(source, item, components=2, overwrite=True)
