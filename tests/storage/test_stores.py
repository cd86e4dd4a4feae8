import hashlib
import itertools
import threading

import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, copy, decode, edit, encode, publish, remove, storage
from stac_hsi_ae.catalog.documents import read_document
from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage import lease
from stac_hsi_ae.storage.backends import bucket_object
from stac_hsi_ae.storage.lease import Lease
from stac_hsi_ae.storage.stores import BucketStore, open_store
from tests.support.fake_api import fake_api
from tests.support.interruptions import whole_items
from tests.support.managing import flip_a_bit
from tests.support.scenes import small_cube, write_source
from tests.support.stac import contents


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(lease, "POLL_SECONDS", 0.02)


@pytest.fixture
def held_up(monkeypatch):
    """Leases are short and not renewed, as those of a run that is killed or suspended."""
    monkeypatch.setattr(lease, "SECONDS", 0.3)
    monkeypatch.setattr(Lease, "_keep_renewing", lambda self: None)


def test_a_collection_in_a_bucket_is_written_extended_replaced_and_published(prefix, tmp_path):
    sources, out = [write_source(tmp_path / f"{n}.tif", small_cube(n)) for n in range(2)], f"{prefix}/"
    encode(sources[0], out, lossless=True)
    first, second = encode(sources, out, lossless=True).scenes
    assert (first.status, second.status) == ("skipped", "encoded")
    assert first.fields["model"] == second.fields["model"]
    np.testing.assert_array_equal(decode(f"{prefix}/1/1.json"), small_cube(1))
    assert open_store(out).folders() == ["0", "1", "models"]
    encode(sources[0], out, max_error=5, overwrite=True)
    with fake_api() as api:
        assert publish(out, api.url, allow_guessed_times=True).created == ["0", "1"]
        assert 0 < np.abs(decode(api.items["0"]) - small_cube(0)).max() <= 5


def test_the_files_of_a_replaced_item_are_removed(s3, tmp_path):
    source = write_source(tmp_path / "x.tif")
    encode(source, "s3://scenes/replaced", lossless=True)
    encode(source, "s3://scenes/replaced", max_error=5, overwrite=True)
    assert len(bucket_object("s3://scenes").filesystem.ls("scenes/replaced/x")) == 5


@pytest.mark.parametrize("contested", ["scene/scene.json", "collection.json"])
def test_a_run_that_another_overtakes_loses_nothing(s3, monkeypatch, contested):
    """Conditional writes alone keep Items and the Collection whole, even if the lease should fail."""
    out, swap, overtaking = f"s3://scenes/{len(contested)}", BucketStore.swap, []
    for name in ("_acquire", "confirm"):
        monkeypatch.setattr(Lease, name, lambda self: None)

    def overtaken(store, key, *rest):
        if key == contested:
            monkeypatch.setattr(BucketStore, "swap", swap)
            overtaking.extend(encode(small_cube(1), out, lossless=True).items)
        return swap(store, key, *rest)

    monkeypatch.setattr(BucketStore, "swap", overtaken)
    result = encode(small_cube(0), out, lossless=True)
    assert sorted(read_document(result.collection).links("item")) == sorted(result.items + overtaking)
    for seed, item in enumerate(result.items + overtaking):
        np.testing.assert_array_equal(decode(item), small_cube(seed))
    assert len(overtaking) == 1


def test_a_run_removes_no_file_that_a_simultaneous_run_has_stored(prefix, tmp_path, monkeypatch):
    """One run is about to remove the lossless files when another comes to store the very same ones."""
    source = write_source(tmp_path / "x.tif")
    item = encode(source, prefix, lossless=True).items[0]
    delete, look = BucketStore.remove, Lease._look
    waiting_or_done = threading.Event()

    def run_second():
        encode(source, prefix, lossless=True, overwrite=True)
        waiting_or_done.set()

    def watched_look(self):
        version, held = look(self)
        if held and threading.current_thread() is second:
            waiting_or_done.set()
        return version, held

    def interleaved_remove(store, key):
        monkeypatch.setattr(BucketStore, "remove", delete)
        second.start()
        assert waiting_or_done.wait(60)
        delete(store, key)

    second = threading.Thread(target=run_second)
    monkeypatch.setattr(Lease, "_look", watched_look)
    monkeypatch.setattr(BucketStore, "remove", interleaved_remove)
    encode(source, prefix, max_error=5, overwrite=True)
    second.join()
    np.testing.assert_array_equal(decode(item), small_cube())


def test_a_lease_runs_out_and_its_loss_stops_removals_and_swaps(prefix, put, held_up):
    kept = put(f"{prefix}/kept", b"data")
    first, second = open_store(prefix), open_store(prefix)
    with first.locked():
        with second.locked():
            assert second.swap("theirs.json", b"{}", None)
        with pytest.raises(RemoteError, match="another run took over"):
            first.remove("kept")
        with pytest.raises(RemoteError, match="another run took over"):
            first.swap("ours.json", b"{}", None)
    assert storage.exists(kept)
    assert not storage.exists(f"{prefix}/ours.json")


def test_a_run_that_lost_its_lease_does_not_release_the_new_holder_s(gs, held_up):
    first = Lease(bucket_object("gs://scenes/.lease")).__enter__()
    with Lease(bucket_object("gs://scenes/.lease")) as second:
        first.__exit__()
        second.confirm()


def test_a_lease_that_is_renewed_outlasts_its_term(gs, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 1.0)
    entered = threading.Event()

    def enter():
        with open_store("gs://scenes").locked():
            entered.set()

    waiter = threading.Thread(target=enter)
    with open_store("gs://scenes").locked():
        waiter.start()
        assert not entered.wait(2 * lease.SECONDS)
    waiter.join()
    assert entered.is_set()


def test_a_missing_bucket_is_named(prefix):
    out = f"{storage.scheme_of(prefix)}://no-such-bucket"
    with pytest.raises(HsiAeError, match=f"{out}.* does not exist"):
        encode(small_cube(), f"{out}/out")


@pytest.mark.parametrize("out", ["http://127.0.0.1/out?sig=hunter2", "s3://me:hunter2@scenes/out"])
def test_other_urls_are_no_stores(out):
    with pytest.raises(HsiAeError, match="/out") as caught:
        open_store(out)
    assert "hunter2" not in str(caught.value)


def test_products_are_copied_into_edited_in_removed_from_and_copied_out_of_a_bucket(
    prefix, three, tmp_path, put
):
    out = f"{prefix}/archive"
    copy(three, out)
    assert [product.status for product in copy(three, out).products] == ["skipped"] * 3
    with pytest.raises(HsiAeError, match="archive that is copied"):
        copy(out, f"{out}/")
    put(f"{out}/c/c.json", b"damaged")
    put(f"{out}/c/mine.txt", b"mine")
    result = remove(out, "c")
    assert (result.kept, result.models) == (["c/mine.txt"], remove(three, "c").models)
    for archive in (out, three):
        edit(archive, {"license": "MIT", "datetime": "2010-01-01"})
    copy(out, tmp_path / "back/archive")
    found, expected = contents(tmp_path / "back/archive"), contents(three)
    assert found.pop("collection.json") and expected.pop("collection.json") and found == expected
    assert read_document(f"{out}/collection.json").data == read_document(three / "collection.json").data


@pytest.mark.parametrize("name", ["copy", "edit", "remove"])
def test_a_command_that_is_cut_off_from_a_bucket_is_finished_by_the_same(gs, three, name):
    out = "gs://scenes/archive"
    run = {
        "copy": lambda: copy(three, out, "b"),
        "edit": lambda: edit(out, {"datetime": "2010-01-01"}),
        "remove": lambda: remove(out, "c"),
    }[name]

    def stored():
        return {key: blob.data for key, blob in gs.blobs.items() if not key.endswith(".lease")}

    copy(three, out, ["a", "c"])
    start = dict(gs.blobs)
    run()
    finished = stored()
    for step in itertools.count():
        gs.blobs, changes = dict(start), itertools.count()

        def cut_off(change, step=step, changes=changes):
            def changed(*arguments):
                if next(changes) >= step:
                    raise KeyboardInterrupt
                return change(*arguments)

            return changed

        with pytest.MonkeyPatch.context() as patch:
            for method in ("put", "swap", "remove"):
                patch.setattr(BucketStore, method, cut_off(getattr(BucketStore, method)))
            try:
                run()
                break
            except KeyboardInterrupt:
                pass
        assert "a" in whole_items(out)
        run()
        assert stored() == finished
    assert step >= 3


def test_an_upload_that_does_not_read_back_leaves_the_earlier_product(prefix, tmp_path, monkeypatch):
    source, upload = write_source(tmp_path / "x.tif"), BucketStore.put
    item = encode(source, prefix, lossless=True).items[0]
    before = open_store(prefix).files("x")

    def faulty(store, path, key):
        if "residual" in key:
            flip_a_bit(path)
        upload(store, path, key)

    monkeypatch.setattr(BucketStore, "put", faulty)
    with pytest.raises(HsiAeError, match=r"residual.*does not read back"):
        encode(source, prefix, max_error=5, overwrite=True)
    assert len(before) == 5 and open_store(prefix).files("x") == before
    np.testing.assert_array_equal(decode(item), small_cube())


@pytest.mark.parametrize(("size", "requests"), [(0, 1), (100, 1), (250, 3)])
def test_a_checksum_takes_one_request_for_each_range(gs, put, monkeypatch, size, requests):
    monkeypatch.setattr("stac_hsi_ae.storage.stores.REQUEST_BYTES", 100)
    data, store = bytes(range(size)), open_store("gs://scenes")
    put(store.href("file"), data)
    gs.requests.clear()
    assert store.sha256("file") == hashlib.sha256(data).hexdigest()
    assert len(gs.requests) == requests
    assert store.sha256("absent") is None


def test_a_listing_tells_the_versions_that_single_requests_do(prefix, put):
    store, keys = open_store(f"{prefix}/out"), ["a/a.json", "b/b.json", "c/c.json"]
    for key in (*keys[:2], "a/codes.tif"):
        put(store.href(key), b"1")
    before = list(map(store.versions(".json"), keys))
    assert before == list(map(store.version, keys)) and list(map(bool, before)) == [True, True, False]
    storage.remove(store.href(keys[0]))
    put(store.href(keys[0]), b"2")
    after = list(map(store.versions(".json"), keys))
    assert after[0] != before[0] and after[1:] == before[1:]
