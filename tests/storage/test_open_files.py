import gzip
import io
import multiprocessing
import os
import pickle
import tempfile

import fsspec
import numpy as np
import pytest

from stac_hsi_ae import HsiAeError, decode, encode, open_scene, storage
from stac_hsi_ae.errors import RemoteError
from tests.support.scenes import small_cube, write_envi, write_source


class Wrapper:
    """A file as earthaccess gives it, which passes everything on to an fsspec file."""

    def __init__(self, file):
        self.f = file

    def __getattr__(self, name):
        return getattr(self.f, name)


@pytest.fixture
def tif(tmp_path):
    return write_source(tmp_path / "x.tif", small_cube())


def open_on_web(url):
    """Open a file on a filesystem that holds a token. Its size is given, since the server takes no HEAD."""
    client = {"headers": {"Authorization": "Bearer hunter2"}}
    filesystem = fsspec.filesystem("http", client_kwargs=client, skip_instance_cache=True)
    return Wrapper(filesystem.open(url, size=storage.size(url)))


def temporary_file(data):
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    return file


def open_in_memory_filesystem(data):
    fsspec.filesystem("memory").pipe_file("/scenes/x.tif", data)
    return fsspec.filesystem("memory").open("/scenes/x.tif")


@pytest.fixture(params=["path", "fsspec path", "BytesIO", "unnamed", "gzip", "fsspec memory", "fsspec web"])
def file(request, tif, server):
    data = tif.read_bytes()
    tif.with_name("x.tif.gz").write_bytes(gzip.compress(data))
    openers = {
        "path": lambda: open(tif, "rb"),  # noqa: SIM115
        "fsspec path": lambda: fsspec.filesystem("file").open(tif),
        "BytesIO": lambda: io.BytesIO(data),
        "unnamed": lambda: temporary_file(data),
        "gzip": lambda: gzip.open(f"{tif}.gz"),  # noqa: SIM115
        "fsspec memory": lambda: open_in_memory_filesystem(data),
        "fsspec web": lambda: open_on_web(f"{server.url}/x.tif?sig=hunter2"),
    }
    file = openers[request.param]()
    file.seek(7)
    yield file
    file.close()


def test_an_open_file_is_a_source_and_is_left_as_it_was(file, tmp_path):
    scene = pickle.loads(pickle.dumps(open_scene(file)))
    np.testing.assert_array_equal(scene.read(), small_cube())
    item = encode(file, tmp_path / "out", lossless=True).items[0]
    np.testing.assert_array_equal(decode(item), small_cube())
    assert (file.tell(), file.closed) == (7, False)
    written = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(b"hunter2" in data for data in written)
    if storage.is_in_memory(storage.href_of(file)):
        assert not any(b"memory://" in data for data in written)


def test_the_href_of_an_open_file_survives_conversions(file, tif):
    href = storage.href_of(file)
    assert storage.is_remote(href) == (href != str(tif))
    assert "hunter2" not in href + repr(href)
    assert type(storage.redact(href)) is str
    for converted in (str(href), os.fspath(href), storage.href_of(href), pickle.loads(pickle.dumps(href))):
        assert storage.read_bytes(converted, 3) == tif.read_bytes()[3:]
    assert not storage.exists(storage.sibling(href, "none"))


def test_a_header_is_found_with_the_credentials_of_the_file(server, tmp_path):
    write_envi(tmp_path / "x.img", small_cube())
    file = open_on_web(f"{server.url}/x.img")
    server.authorizations.clear()
    np.testing.assert_array_equal(open_scene(file).read(), small_cube())
    assert storage.exists(storage.join(storage.href_of(file), "./x.hdr"))
    assert set(server.authorizations) == {"Bearer hunter2"}


def test_a_file_in_a_bucket_is_read_through_its_own_filesystem(moto_url, tif):
    filesystem = fsspec.filesystem("s3", endpoint_url=moto_url, key="dummy", secret="hunter2")
    filesystem.put_file(str(tif), "scenes/opened/x.tif")
    scene = open_scene(Wrapper(filesystem.open("scenes/opened/x.tif")))
    assert scene.href == "s3://scenes/opened/x.tif"
    np.testing.assert_array_equal(scene.read(), small_cube())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_a_file_that_its_parent_opened(server, tif):
    href = storage.href_of(open_on_web(f"{server.url}/x.tif"))
    expected = storage.sha256(href)
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(storage.sha256(href)))
    child.start()
    assert results.get(timeout=60) == expected
    child.join()


def test_files_that_differ_only_in_their_query_are_told_apart(server, tif):
    first, second = (storage.href_of(open_on_web(f"{server.url}/x.tif?id={n}")) for n in (1, 2))
    with storage.reading_whole([first, second]):
        storage.sha256(first)
        storage.sha256(second)
    assert server.requests[-1] == "/x.tif?id=2"


def test_a_change_on_any_filesystem_is_noticed():
    href = storage.href_of(open_in_memory_filesystem(b"1" * 100_000))
    with storage.open_binary(href) as reading:
        reading.read(1)
        open_in_memory_filesystem(b"2" * 100_000)
        with pytest.raises(RemoteError, match="changed"):
            reading.read()


def test_files_in_memory_differ_by_their_content():
    first, same, other = (storage.href_of(io.BytesIO(data)) for data in (b"1", b"1", b"2"))
    assert first == same != other
    assert storage.stat(first) == storage.stat(same) != storage.stat(other)


def test_a_path_that_names_another_file_by_now_is_not_read(tmp_path, put):
    with open(put(tmp_path / "x", b"opened"), "rb") as file:
        put(tmp_path / "x", b"later")
        assert storage.read_bytes(storage.href_of(file)) == b"opened"


def test_files_that_cannot_be_read_are_refused():
    closed = io.BytesIO()
    closed.close()
    reading, writing = os.pipe()
    os.close(writing)
    with open(reading, "rb") as pipe:
        for file, reason in [
            (io.StringIO("text"), "binary mode"),
            (closed, "closed"),
            (pipe, "able to seek"),
        ]:
            with pytest.raises(HsiAeError, match=reason):
                storage.href_of(file)
