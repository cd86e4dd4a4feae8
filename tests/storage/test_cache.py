import hashlib
import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import numpy as np
import pytest
from rasterio.windows import Window

from stac_hsi_ae import decode, encode, open_scene, storage
from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage import cache
from tests.storage.layouts import LAYOUTS
from tests.support.scenes import counts
from tests.support.servers import Handler

OLD, NEW = (np.random.default_rng(seed).bytes(1 << 20) for seed in range(2))
PAGE = cache.PAGE_BYTES


@pytest.fixture(autouse=True)
def empty_cache():
    cache.CACHE.reset()


@pytest.fixture
def small_requests(monkeypatch):
    monkeypatch.setattr(cache, "REQUEST_BYTES", 4 * PAGE)


@pytest.fixture
def url(server, tmp_path, put):
    put(tmp_path / "x", OLD)
    return f"{server.url}/x"


def read(href, start=0, length=-1):
    with storage.open_binary(href) as file:
        file.seek(start)
        return file.read(length)


@pytest.fixture(scope="module")
def cube():
    """Large enough that encoding samples it in patches before it reads it in chunks."""
    return np.tile(counts(24, 128, 128), (1, 4, 4))


@pytest.mark.parametrize("name", LAYOUTS)
def test_encoding_takes_few_requests_and_fetches_little_twice(server, tmp_path, cube, name):
    LAYOUTS[name](tmp_path / name, cube)
    item = encode(f"{server.url}/{name}", tmp_path / "out", lossless=True, components=2).items[0]
    assert len(server.requests) <= 40
    assert server.sent < 1.25 * (tmp_path / name).stat().st_size
    np.testing.assert_array_equal(decode(item), cube)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_small_window_fetches_little_and_a_whole_scene_takes_few_requests(server, tmp_path, cube, name):
    LAYOUTS[name](tmp_path / name, cube)
    scene = open_scene(f"{server.url}/{name}")
    server.sent = 0  # Opening an HDF5 file reads rows of its geolocation.
    np.testing.assert_array_equal(scene.read(Window(200, 200, 8, 8)), cube[:, 200:208, 200:208])
    assert server.sent < cube.nbytes / 8
    server.requests.clear()
    np.testing.assert_array_equal(scene.read(), cube)
    assert len(server.requests) <= 25


def test_hashing_and_copying_take_few_requests(server, url):
    assert storage.sha256(url) == hashlib.sha256(OLD).hexdigest()
    with storage.local_copy(f"{url}?other", ["absent"]) as path:
        assert (path.read_bytes(), os.listdir(path.parent)) == (OLD, ["x"])
    assert len(server.requests) == 5


def test_large_ranges_are_fetched_at_once(url, small_requests, monkeypatch):
    together, get = threading.Barrier(cache.REQUESTS_AT_ONCE, timeout=20), Handler.do_GET
    with storage.open_binary(url) as file:
        monkeypatch.setattr(Handler, "do_GET", lambda self: (together.wait(), get(self)))
        assert file.read() == OLD


@pytest.mark.parametrize("disk_bytes", [10 * PAGE, 1 << 30])
def test_threads_read_the_right_bytes_within_the_bound_on_disk(url, small_requests, monkeypatch, disk_bytes):
    monkeypatch.setattr(cache, "MAX_DISK_BYTES", disk_bytes)

    def check(span):
        start, length = span
        assert read(url, start, length) == OLD[start : start + length]
        with cache.CACHE._changed:
            assert cache.CACHE._file.seek(0, os.SEEK_END) <= disk_bytes

    spans = np.random.default_rng(0).integers(1, [len(OLD), 5 * PAGE], (100, 2)).tolist()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, spans))


def test_reading_goes_on_when_the_disk_is_full(url, monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, data):
            return super().write(data[:5])

    monkeypatch.setattr(cache.tempfile, "TemporaryFile", lambda buffering: FullFile())
    assert [read(url, 100, 3 * PAGE) for _ in range(2)] == [OLD[100:][: 3 * PAGE]] * 2


def test_a_file_that_is_unchanged_is_not_fetched_again(server, url):
    assert read(url) == read(url) == OLD
    assert server.sent < len(OLD) + PAGE


@pytest.mark.parametrize(
    "validators",
    [None, {}, {"ETag": 'W/"same"'}, {"Last-Modified": formatdate(2**32, usegmt=True)}],
    ids=["ETag", "nothing", "weak ETag", "date that is not past"],
)
def test_a_file_that_changed_between_calls_is_read_anew(server, url, tmp_path, put, validators):
    server.validators = validators
    assert read(url) == OLD
    put(tmp_path / "x", NEW)
    assert read(url) == storage.read_bytes(url) == NEW


def assert_a_change_is_an_error(href, change):
    with storage.open_binary(href) as file:
        assert file.read(10) == OLD[:10]
        change()
        assert read(href) == NEW
        with pytest.raises(RemoteError, match="x changed on the server"):
            file.read()


def test_a_file_that_changes_during_a_read_is_an_error(url, tmp_path, put):
    assert_a_change_is_an_error(url, lambda: put(tmp_path / "x", NEW))


def test_an_object_that_changes_during_a_read_is_an_error(prefix, put):
    href = put(f"{prefix}/x", OLD)
    assert_a_change_is_an_error(href, lambda: put(href, NEW))


def test_a_block_that_reads_a_file_whole_sees_one_version(server, url, tmp_path, put, small_requests):
    with storage.reading_whole([url, tmp_path / "x"]):
        assert read(url, 0, 10) == OLD[:10]
        put(tmp_path / "x", NEW)
        assert storage.read_bytes(url, 10, 10) == OLD[10:20]
        with pytest.raises(RemoteError, match="changed on the server"):
            read(url)
    assert cache.CACHE._file is None
    assert read(url) == NEW


@pytest.mark.parametrize("ranges", [True, False])
def test_a_file_is_fetched_whole_also_from_the_plainest_server(server, url, ranges):
    server.validators, server.ranges = {}, ranges
    with storage.open_binary(url) as earlier, storage.reading_whole([url]):
        for start in reversed(range(0, len(OLD), 3 * PAGE)):
            earlier.seek(start)
            assert read(url, start, 5) == earlier.read(5) == OLD[start : start + 5]
    assert len(server.requests) == 3
