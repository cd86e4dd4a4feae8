import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rasterio.windows import Window

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.scene import plugins
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.formats import spool
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.readers import list_scenes, open_file
from tests.support.scenes import GRID, numbered_cube, write_tif

CUBE = numbered_cube(6, 70, 150, "int32")


@pytest.mark.parametrize(
    "options",
    [
        {"interleave": "band"},
        {"interleave": "pixel", "compress": "lzw", "blockysize": 5},
        {"tiled": True, "blockxsize": 32, "blockysize": 16, "compress": "zstd", "endianness": "big"},
    ],
)
def test_threads_read_any_layout_by_chunk(tmp_path, options):
    scene = pickle.loads(pickle.dumps(open_file(write_tif(tmp_path / "é #1!.TIF", CUBE, **options))))
    windows = scene.chunks(tile=(8, 16), max_bytes=4000)
    with ThreadPoolExecutor(4) as pool:
        for window, block in zip(windows, pool.map(scene.read, windows), strict=True):
            np.testing.assert_array_equal(block, CUBE[:, *window.toslices()])
    assert scene.name == "é #1!"


@given(
    shape=st.tuples(st.integers(1, 300), st.integers(1, 300)),
    block=st.tuples(st.integers(1, 400), st.integers(1, 400)),
    tile=st.tuples(st.integers(8, 64), st.integers(8, 64)),
    max_bytes=st.integers(0, 200_000),
)
def test_chunks_cover_the_scene_once_in_whole_tiles(shape, block, tile, max_bytes):
    scene = ArrayScene(np.zeros((2, *shape), np.uint8))
    scene.block_shape = block
    covered = np.zeros(shape, int)
    for window in scene.chunks(tile=tile, max_bytes=max_bytes):
        covered[scene.checked_window(window).toslices()] += 1
        assert window.row_off % tile[0] == window.col_off % tile[1] == 0
        assert 2 * window.height * window.width <= max(max_bytes, 2 * tile[0] * tile[1])
    assert (covered == 1).all()


def test_a_file_of_one_strip_a_band_is_unpacked_once(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_LARGEST_BLOCK", 1000)
    monkeypatch.setattr(spool, "CHUNK_BYTES", 100_000)
    scene = open_file(
        write_tif(tmp_path / "x.tif", CUBE, interleave="band", compress="deflate", blockysize=70)
    )
    reads, read = [], RasterScene._read
    monkeypatch.setattr(RasterScene, "_read", lambda *given: reads.append(given[2]) or read(*given))
    for window in scene.chunks(tile=(8, 16), max_bytes=20_000):
        np.testing.assert_array_equal(
            pickle.loads(pickle.dumps(scene)).read(window), CUBE[:, *window.toslices()]
        )
    assert reads == [[0, 1], [2, 3], [4, 5]]


def test_hdf5_of_one_chunk_a_band_is_unpacked_and_keeps_its_companion(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_LARGEST_BLOCK", 1000)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("radiance", data=CUBE, chunks=(1, 70, 150), compression="gzip")
        file["wavelength"] = np.arange(400, 406)
    scene = open_file(tmp_path / "x.h5")
    assert scene.block_shape == (1, 150)
    np.testing.assert_array_equal(scene.read(), CUBE)
    assert list(scene.companions) == ["ancillary"]


@pytest.mark.parametrize("options", [{}, {"compress": "deflate"}, {"tiled": True, "interleave": "band"}])
def test_a_cut_geotiff_is_refused_by_name(tmp_path, options):
    path = write_tif(tmp_path / "x.tif", CUBE, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(HsiAeError, match=r"cannot read .*x\.tif"):
        open_file(path).read()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("x.tif", b"", "is empty"), ("x.tif", b"<html>", "cannot read"), ("x.zip", b"PK", "unpack it")],
)
def test_what_is_no_scene_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HsiAeError, match=message):
        open_file(tmp_path / name)
    with pytest.raises(HsiAeError, match="does not exist"):
        open_file(tmp_path / "other.tif")


def test_validity_is_by_sample(tmp_path):
    samples = numbered_cube(2, 2, 3, "float32")
    samples[0, 0] = np.nan, np.inf, -0.01
    mask = np.array([[1, 1, 1], [0, 1, 1]], bool)
    scene = open_file(write_tif(tmp_path / "x.tif", samples, nodata=-0.01, mask=mask))
    valid = scene.block_of(scene.read(), scene.read_mask()).valid
    assert valid.astype(int).tolist() == [[[0, 0, 0], [0, 1, 1]], [[1, 1, 1], [0, 1, 1]]]
    clean = Window(1, 1, 2, 1)
    assert scene.block_of(scene.read(clean), scene.read_mask(clean)).valid is None


@pytest.mark.parametrize("nodata", [-9999, 0.5, float("nan")])
def test_nodata_that_the_type_cannot_hold_matches_nothing(nodata):
    samples = np.arange(256, dtype=np.uint8).reshape(1, 16, 16)
    assert (
        ArrayScene(samples, Metadata.plain(samples.shape, "uint8", nodata=nodata)).block_of(samples).valid
        is None
    )


@pytest.mark.parametrize(
    ("tags", "hour"),
    [
        ({"start_time": "2022-07-24T10:45:26"}, 10),
        ({"ACQUISITION_TIME": "2022-07-24 10:45:26 UTC"}, 10),
        ({"NC_GLOBAL#time_coverage_start": "2022-07-24T10:45:26-0300"}, 13),
        ({"SENSING_TIME": "20220724T104526Z", "TIFFTAG_DATETIME": "2024:01:01 00:00:00"}, 10),
        ({"DATE_ACQUIRED": "2022/07/24", "SCENE_CENTER_TIME": "10:45:26Z"}, 10),
        ({"start_time": "01/02/2024"}, None),
        ({"TIFFTAG_DATETIME": "2024:01:01 00:00:00"}, None),
    ],
)
def test_the_time_comes_from_the_tags_in_utc(tmp_path, tags, hour):
    found = open_file(write_tif(tmp_path / "x.tif", numbered_cube(), tags=tags)).meta.datetime
    assert found == (hour and datetime(2022, 7, 24, hour, 45, 26, tzinfo=UTC))


def test_a_latin_1_micro_sign_in_a_band_name_is_read(tmp_path):
    path = write_tif(tmp_path / "x.tif", numbered_cube(1), names=["0.4 Qm"], nodata=3, **GRID)
    path.write_bytes(path.read_bytes().replace(b"Qm", b"\xb5m"))
    meta = open_file(path).meta
    assert (meta.bands[0].name, meta.bands[0].wavelength) == ("0.4 µm", 0.4)
    assert (meta.nodata, meta.transform, meta.has_mask) == (3, GRID["transform"], False)


def test_bands_are_picked_by_number(tmp_path):
    path = write_tif(tmp_path / "x.tif", CUBE, names=list("abcdef"))
    scene = open_file(path, bands="5-6, 1")
    np.testing.assert_array_equal(scene.read(), CUBE[[4, 5, 0]])
    assert [band.name for band in scene.meta.bands] == ["e", "f", "a"]
    assert scene.not_kept == ["3 bands that were not chosen"]
    for bands in ("0", [7], "3-1", "red", "", "1-999999"):
        with pytest.raises(HsiAeError, match="band"):
            open_file(path, bands=bands)


def test_the_fingerprint_follows_the_content(tmp_path):
    first = open_file(write_tif(tmp_path / "a.tif", CUBE, **GRID)).fingerprint()
    assert open_file(write_tif(tmp_path / "b.tif", CUBE, **GRID)).fingerprint() == first
    assert open_file(write_tif(tmp_path / "a.tif", CUBE + (CUBE == 99), **GRID)).fingerprint() != first


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="counts file descriptors")
def test_many_open_scenes_hold_few_files(tmp_path):
    path = write_tif(tmp_path / "x.tif", numbered_cube())
    before = len(os.listdir("/dev/fd"))
    scenes = [open_file(path) for _ in range(100)]
    assert all(scene.read().any() for scene in scenes)
    assert len(os.listdir("/dev/fd")) - before < 20


def test_another_package_adds_a_reader(tmp_path, monkeypatch):
    (tmp_path / "ramp_reader.py").write_text(
        "import numpy as np\nfrom stac_hsi_ae.scene.base import ArrayScene\n"
        "def read(href, *, variable, axes):\n"
        "    return ArrayScene(np.loadtxt(href).reshape(2, 1, -1), name=variable)\n"
    )
    (tmp_path / "ramp-1.dist-info").mkdir()
    (tmp_path / "ramp-1.dist-info/METADATA").write_text("Name: ramp\nVersion: 1\n")
    (tmp_path / "ramp-1.dist-info/entry_points.txt").write_text(
        "[stac_hsi_ae.readers]\nramp = ramp_reader:read\n"
    )
    (tmp_path / "data").mkdir()
    (tmp_path / "data/x.RAMP").write_text("1 2 3 4")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_entry_points", plugins._entry_points.__wrapped__)
    (found,) = list_scenes(tmp_path / "data")
    scene = open_file(found, variable="mine")
    assert (scene.name, scene.read().tolist()) == ("mine", [[[1, 2]], [[3, 4]]])
