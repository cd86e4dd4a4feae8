"""Scenes in every format on servers."""

import multiprocessing
import pickle
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rasterio.windows import Window
from scipy.io import savemat

from stac_hsi_ae import HsiAeError, storage
from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.storage import remote
from tests.storage.layouts import write_hdf5
from tests.support.scenes import numbered_cube, write_envi, write_tif
from tests.support.servers import serve

CUBE = numbered_cube(5, 192, 192, "float32")
NAMES = ["x y.tif", "x.hdr", "x.img", "x.npy", "x.mat", "x.nc"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write_tif(folder / "x y.tif", CUBE, tiled=True, blockxsize=32, blockysize=32, mask=CUBE[0] > 9)
    write_envi(folder / "x.img", CUBE, interleave="bil")
    np.save(folder / "x.npy", CUBE)
    savemat(folder / "x.mat", {"cube": CUBE.transpose(1, 2, 0)})
    write_hdf5(folder / "x.nc", CUBE)
    return folder


@pytest.fixture
def server(folder):
    with serve(folder) as server:
        yield server


def assert_reads(href):
    scene = pickle.loads(pickle.dumps(open_file(href)))
    windows = scene.chunks(max_bytes=0)
    with ThreadPoolExecutor(3) as pool:
        for window, block in zip(windows, pool.map(scene.read, windows), strict=True):
            np.testing.assert_array_equal(block, CUBE[:, *window.toslices()])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("ranges", [True, False])
def test_every_format_is_read_over_http(server, name, ranges):
    server.ranges = ranges
    assert_reads(f"{server.url}/{name.replace(' ', '%20')}?token=secret")
    assert all(path.endswith("?token=secret") for path in server.requests)


def test_every_format_is_read_from_a_bucket(folder, prefix, put):
    for name in NAMES:
        put(f"{prefix}/a #1/{name}", (folder / name).read_bytes())
    for name in NAMES:
        assert_reads(f"{prefix}/a #1/{name}")
    assert not storage.exists(f"{prefix}/other")
    assert storage.read_bytes(f"{prefix}/a #1/x.hdr", 10_000, 5) == b""


@pytest.mark.parametrize("name", ["x%20y.tif", "x.img", "x.nc"])
def test_a_window_fetches_little_else(server, name):
    scene, server.sent = open_file(f"{server.url}/{name}"), 0
    np.testing.assert_array_equal(scene.read(Window(40, 40, 8, 8)), CUBE[:, 40:48, 40:48])
    assert server.sent < CUBE.nbytes / 3


def test_a_header_is_found_on_a_server_that_forbids_what_is_missing(server):
    server.faults = [None, 403]
    assert open_file(f"{server.url}/x.img").shape == CUBE.shape
    assert server.requests[1] == "/x.img.hdr"


def test_a_remote_mask_is_read(server):
    np.testing.assert_array_equal(open_file(f"{server.url}/x%20y.tif").read_mask(), CUBE[0] > 9)


def test_failures_that_pass_are_retried(server, folder, monkeypatch):
    monkeypatch.setattr(remote, "TIMEOUT", 0.5)
    server.faults = [503, "drop", "silence"]
    assert storage.read_bytes(f"{server.url}/x.img", 5, 1000) == (folder / "x.img").read_bytes()[5:1005]
    assert len(server.requests) == 4


@pytest.mark.parametrize("name", ["x%20y.tif", "x.img", "x.nc"])
@pytest.mark.parametrize(("fault", "attempts"), [("drop", 5), (500, 5), (403, 1)])
def test_failures_that_last_end_in_an_error_without_secrets(server, name, fault, attempts, capfd):
    scene = open_file(f"{server.url.replace('//', '//user:hunter2@')}/{name}?sig=hunter2")
    server.faults = [fault] * 100
    with pytest.raises(RemoteError, match=name) as caught:
        scene.read()
    assert 100 - len(server.faults) == attempts
    told = "".join(traceback.format_exception(caught.value)) + "".join(capfd.readouterr())
    assert "hunter2" not in told
    server.faults = []
    np.testing.assert_array_equal(scene.read(), CUBE)


@pytest.mark.parametrize("answered", range(4))
def test_a_server_that_fails_while_a_geotiff_opens_is_not_taken_for_damage(server, answered):
    server.faults = [None] * answered + ["drop"] * 100
    with pytest.raises(RemoteError, match="connection failed"):
        open_file(f"{server.url}/x%20y.tif").read()


def test_a_remote_file_cannot_point_to_local_ones(server, folder):
    (folder / "trick.tif").write_text(
        '<VRTDataset rasterXSize="2" rasterYSize="2"><VRTRasterBand '
        'dataType="Byte" subClass="VRTRawRasterBand">'
        f"<SourceFilename>{folder / 'x.img'}</SourceFilename></VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(HsiAeError, match="cannot read"):
        open_file(f"{server.url}/trick.tif")


def test_a_missing_file_is_named(server):
    with pytest.raises(FileNotFoundError, match=r"none\.tif'"):
        open_file(f"{server.url}/none.tif?sig=1")


def assert_child_reads(href, method):
    scene = open_file(href)
    corner = Window(0, 0, 8, 8)
    scene.read(corner)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(scene.read).get(60), CUBE)
    np.testing.assert_array_equal(scene.read(), CUBE)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_and_its_parent_both_read_over_http(server, method):
    assert_child_reads(f"{server.url}/x.img", method)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_read_from_a_bucket(folder, prefix, put):
    assert_child_reads(put(f"{prefix}/x.tif", (folder / "x y.tif").read_bytes()), "fork")
