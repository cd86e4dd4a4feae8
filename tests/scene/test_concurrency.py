"""Every kind of scene gives the right samples in threads, in forked and spawned processes, and under Dask."""

import gzip
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import dask
import h5py
import numpy as np
import pytest
from rasterio.windows import Window
from scipy.io import netcdf_file, savemat

from stac_hsi_ae import encode, open_scene
from stac_hsi_ae.scene.formats import spool
from stac_hsi_ae.scene.formats.gdal import dataset, handles
from stac_hsi_ae.scene.formats.gdal.cog import cog_writer
from stac_hsi_ae.scene.metadata import Metadata
from tests.support.commands import run_python
from tests.support.scenes import counts, write_envi, write_tif
from tests.support.servers import serve

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")

CUBE = counts(6, 192, 192)
PATIENCE = 60  # seconds, after which a process or a thread counts as stuck
SOURCES = [
    *("plain.tif", "direct.tif", "deflate.tif", "spooled.tif", "stack", "raw.img", "zipped.img.gz"),
    *("cube.npy", "cube.mat", "cube.h5", "classic.nc", "product"),
    *("remote/deflate.tif", "remote/raw.img", "remote/cube.h5"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    tiles = {"tiled": True, "blockxsize": 32, "blockysize": 32}
    write_tif(folder / "plain.tif", CUBE, interleave="band", blockysize=2)
    write_tif(folder / "direct.tif", CUBE, interleave="band", **tiles)
    write_tif(folder / "deflate.tif", CUBE, compress="deflate", blockysize=2)
    write_tif(folder / "spooled.tif", CUBE, compress="deflate", **tiles)
    for number, plane in enumerate(CUBE, 1):
        write_tif(folder / f"stack/B{number}.tif", plane, blockysize=2)
    write_envi(folder / "raw.img", CUBE, interleave="bil")
    write_envi(folder / "zipped.img", CUBE)
    (folder / "zipped.img").unlink()
    (folder / "zipped.img.gz").write_bytes(gzip.compress(CUBE.tobytes(), 1))
    np.save(folder / "cube.npy", CUBE)
    savemat(folder / "cube.mat", {"cube": CUBE.transpose(1, 2, 0)})
    with h5py.File(folder / "cube.h5", "w") as file:
        file.create_dataset("radiance", data=CUBE, chunks=(6, 32, 192), compression="gzip")
        file["gain"] = [7]
    with netcdf_file(folder / "classic.nc", "w") as file:
        for name, length in {"band": 6, "y": 192, "x": 192, "one": 1}.items():
            file.createDimension(name, length)
        file.createVariable("radiance", "h", ("band", "y", "x"))[:] = CUBE
        file.createVariable("gain", "h", ("one",))[:] = 7
    encode(folder / "plain.tif", folder / "product", lossless=True)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serve(folder) as server:
        yield server


@pytest.fixture(scope="module")
def spawned():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(params=SOURCES)
def scene(request, folder, server, monkeypatch):
    name = request.param
    if name == "spooled.tif":
        monkeypatch.setattr(spool, "_LARGEST_BLOCK", 1000)
    if name == "direct.tif":
        monkeypatch.setattr(dataset, "CACHE_BYTES", 1000)
    if name.startswith("remote/"):
        return open_scene(f"{server.url}/{name.removeprefix('remote/')}")
    if name != "product":
        os.utime(folder / name)  # An earlier test's spool does not count for a file that has changed.
    return open_scene(folder / name)


# Other processes import what they run, which they cannot do from a test file. So they get this as a value.
def make_check():
    def check(scene, expected, seed):
        """Read all of a scene in a shuffled order, and its companion."""
        windows = scene.chunks(tile=(32, 192), max_bytes=0)
        for index in np.random.default_rng(seed).permutation(len(windows)):
            np.testing.assert_array_equal(scene.read(windows[index]), expected[:, *windows[index].toslices()])
        if "ancillary" in scene.companions:
            with h5py.File(scene.companions["ancillary"]) as rest:
                assert rest["gain"][0] == 7

    return check


check = make_check()


@contextmanager
def forked(action, count=1):
    """Run ``action(number)`` in children that inherit it, while the ``with`` block runs in the parent."""
    context = multiprocessing.get_context("fork")
    children = [context.Process(target=action, args=(number,)) for number in range(count)]
    try:
        for child in children:
            child.start()
        yield
        for child in children:
            child.join(PATIENCE)
        assert [child.exitcode for child in children] == [0] * count
    finally:
        for child in children:
            if child.is_alive():
                child.kill()


def in_threads(scene, request):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(check, scene, CUBE), range(4)))


def forked_before_reading(scene, request):
    with forked(partial(check, scene, CUBE), 2):
        check(scene, CUBE, 2)


def forked_after_reading(scene, request):
    scene.read(scene.chunks(max_bytes=0)[0])
    companions = scene.companions
    forked_before_reading(scene, request)
    assert scene.companions == companions


def forked_while_threads_read(scene, request):
    done = threading.Event()

    def keep_reading():
        while not done.is_set():
            scene.read()

    check(scene, CUBE, 0)  # It does the imports, in the middle of which no Python program may fork.
    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(keep_reading) for _ in range(2)]
        try:
            with forked(partial(check, scene, CUBE), 2):
                done.set()
        finally:
            done.set()
        for reader in readers:
            reader.result()


def in_spawned_processes(scene, request):
    import cloudpickle

    class Check:
        """It unpickles as ``check``, while the scene goes through the standard pickle."""

        def __reduce__(self):
            return cloudpickle.loads, (cloudpickle.dumps(check),)

    check(scene, CUBE, 2)
    list(request.getfixturevalue("spawned").map(Check(), [scene] * 2, [CUBE] * 2, range(2), timeout=PATIENCE))


def in_dask_threads(scene, request):
    dask.compute(*(dask.delayed(check)(scene, CUBE, seed) for seed in range(3)), scheduler="threads")


def in_dask_processes(scene, request):
    tasks = [dask.delayed(check)(scene, CUBE, seed) for seed in range(2)]
    dask.compute(*tasks, scheduler="processes", pool=request.getfixturevalue("spawned"), chunksize=1)


@pytest.mark.parametrize(
    "read",
    [
        in_threads,
        pytest.param(forked_before_reading, marks=needs_fork),
        pytest.param(forked_after_reading, marks=needs_fork),
        pytest.param(forked_while_threads_read, marks=needs_fork),
        in_spawned_processes,
        in_dask_threads,
        in_dask_processes,
    ],
)
def test_every_reader_gets_the_right_samples(scene, read, request):
    read(scene, request)
    check(scene, CUBE, 9)


@contextmanager
def held_by_a_thread(call):
    """Keep another thread inside the callback that it passes to ``call``."""
    inside, leave = threading.Event(), threading.Event()

    def stay(*arguments):
        inside.set()
        leave.wait(PATIENCE)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call, stay)
        assert inside.wait(PATIENCE)
        try:
            yield
        finally:
            leave.set()
        future.result()


def read_spool(key, content):
    with spool.spooled(key, lambda file: file.write(content)) as file:
        assert file.read() == content


@needs_fork
def test_a_child_fills_its_own_spool_while_the_parent_is_filling_one(tmp_path):
    with held_by_a_thread(partial(spool.spooled, tmp_path)), forked(lambda _: read_spool(tmp_path, b"child")):
        pass
    with spool.spooled(tmp_path, pytest.fail) as file:
        assert file.read() == b""


def test_a_spool_that_is_open_or_being_filled_holds_up_no_other_reader(tmp_path):
    with (
        ThreadPoolExecutor(1) as pool,
        spool.spooled(tmp_path / "open", lambda file: file.write(b"first")) as file,
        held_by_a_thread(partial(spool.spooled, tmp_path / "slow")),
    ):
        assert file.read(2) == b"fi"
        pool.submit(read_spool, tmp_path / "open", b"first").result(PATIENCE)
        for other in range(5):  # More than are kept, so the open one is dropped meanwhile.
            pool.submit(read_spool, tmp_path / str(other), b"other").result(PATIENCE)
        assert file.read() == b"rst"


@needs_fork
def test_a_fork_does_not_wait_for_ever_for_a_read(folder, monkeypatch):
    monkeypatch.setattr(handles, "_FORK_PATIENCE", 0.01)
    scene = open_scene(folder / "deflate.tif")
    with held_by_a_thread(scene._datasets.run), forked(partial(check, scene, CUBE)):
        pass


@needs_fork
def test_a_child_writes_the_same_cog_after_its_parent_has_used_gdals_threads(tmp_path):
    def write(name):
        meta = Metadata.plain(CUBE.shape, CUBE.dtype)
        with cog_writer(tmp_path / f"{name}.tif", meta, blocksize=128, num_threads=2) as cog:
            cog.write(CUBE, Window(0, 0, 192, 192))

    write("parent")
    with forked(write):
        pass
    assert (tmp_path / "0.tif").read_bytes() == (tmp_path / "parent.tif").read_bytes()


@needs_fork
def test_a_child_that_exits_normally_takes_nothing_from_its_parent(folder):
    script = """
import os, sys
import numpy as np
from rasterio.windows import Window
from stac_hsi_ae.scene.readers import open_file

plain, hdf5 = open_file("plain.tif"), open_file("cube.h5")
expected, companion = np.load("cube.npy"), hdf5.companions["ancillary"]
plain.read(Window(0, 0, 192, 2), [0])
if os.fork() == 0:
    plain.read(Window(0, 100, 192, 2), [4])
    sys.exit()
os.wait()
assert np.array_equal(plain.read(), expected)
assert os.path.exists(companion)
print(companion)
"""
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    process = run_python("-c", script, cwd=folder, env=os.environ | {"PYTHONPATH": root})
    assert not os.path.exists(process.stdout.strip())
