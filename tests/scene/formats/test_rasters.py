import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import h5py
import numpy as np
import pytest
from rasterio.windows import Window

from stac_hsi_ae import HsiAeError
from stac_hsi_ae.scene import plugins
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.formats import spool
from stac_hsi_ae.scene.formats.gdal import dataset
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.readers import list_scenes, open_file
from tests.support.scenes import GRID, numbered_cube, write_envi, write_tif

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


def test_a_spool_of_several_blocks_follows_each_of_its_band_files(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_LARGEST_BLOCK", 1000)
    tiles = {"tiled": True, "blockxsize": 64, "blockysize": 32}
    samples = CUBE.copy()
    for number, plane in enumerate(samples, 1):
        write_tif(tmp_path / f"x_B{number}.tif", plane, **tiles)
    np.testing.assert_array_equal(open_file(tmp_path).read(), samples)
    samples[3] += 1
    write_tif(tmp_path / "x_B4.tif", samples[3], compress="deflate", **tiles)
    window = Window(50, 20, 90, 45)
    np.testing.assert_array_equal(open_file(tmp_path).read(window, [3, 1]), samples[[3, 1], 20:65, 50:140])


def test_a_spool_is_not_shared_by_two_orders_of_one_array(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_LARGEST_BLOCK", 1000)
    samples = numbered_cube(20, 20, 20)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("radiance", data=samples, chunks=samples.shape, compression="gzip")
    np.testing.assert_array_equal(open_file(tmp_path / "x.h5", axes="bsq").read(), samples)
    np.testing.assert_array_equal(open_file(tmp_path / "x.h5", axes="bip").read(), samples.transpose(2, 0, 1))


@pytest.mark.parametrize("cache_bytes", [dataset.CACHE_BYTES, 1000])
@pytest.mark.parametrize(
    "options", [{}, {"compress": "deflate"}, {"interleave": "band"}, {"tiled": True, "interleave": "band"}]
)
def test_a_cut_geotiff_is_refused_by_name(tmp_path, monkeypatch, options, cache_bytes):
    monkeypatch.setattr(dataset, "CACHE_BYTES", cache_bytes)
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
    (tmp_path / "stack").mkdir()
    for number in range(1, 243):
        write_tif(tmp_path / f"stack/x_B{number:03}.tif", numbered_cube(1))
    scenes.append(open_file(tmp_path / "stack"))
    assert all(scene.read().any() for scene in scenes)
    assert len(os.listdir("/dev/fd")) - before < 20
    del scenes
    assert len(os.listdir("/dev/fd")) <= before


def test_an_open_file_is_a_source(tmp_path):
    with open(write_tif(tmp_path / "x.tif", CUBE), "rb") as file:
        scene = open_file(file)
        np.testing.assert_array_equal(scene.read(), CUBE)
    assert scene.name == "x"


@pytest.mark.parametrize(
    ("source", "option", "message"),
    [
        ("x.tif", {"variable": "cube"}, "x.tif is a GeoTIFF, which has no variables; `variable` is only"),
        ("x.tif", {"axes": "bip"}, "x.tif is a GeoTIFF, which states the order of its axes; `axes` is only"),
        ("x.img", {"variable": "cube"}, "x.img is an ENVI file.*`variable`"),
        ("x.hdr", {"axes": "bip"}, "x.img is an ENVI file.*`axes`"),
        ("stack", {"variable": "cube"}, "stack is a scene of one file a band.*`variable`"),
        ("stack", {"axes": "bip"}, "stack is a scene of one file a band.*`axes`"),
        ("x.npy", {"variable": "cube", "axes": "bsq"}, "x.npy is a .npy file.*`variable`"),
    ],
)
def test_an_option_without_a_use_is_refused_unless_it_was_given_for_many(tmp_path, source, option, message):
    write_tif(tmp_path / "x.tif", CUBE)
    write_envi(tmp_path / "x.img", CUBE)
    np.save(tmp_path / "x.npy", CUBE)
    for number, plane in enumerate(CUBE, 1):
        write_tif(tmp_path / f"stack/B{number}.tif", plane)
    with pytest.raises(HsiAeError, match=message):
        open_file(tmp_path / source, **option)
    np.testing.assert_array_equal(open_file(tmp_path / source, **option, ignore_unused=True).read(), CUBE)


@pytest.mark.parametrize(
    "tags",
    [
        {"wavelength": "0.45 um", "fwhm": "10 nm"},
        {"wavelength": "450", "fwhm": "0.01 µm"},
        {"wavelength": "0.45", "fwhm": "10", "fwhm_units": "Nanometers"},
        {"wavelength": "0.45", "wavelength_units": "um", "fwhm": "10 nm"},
        {"wavelength": "0.45 µm", "fwhm": "0.01"},
        {"wavelength": "450 nm", "fwhm": "10"},
    ],
)
def test_a_width_is_in_its_own_unit_or_else_in_the_wavelengths(tmp_path, tags):
    (band,) = open_file(write_tif(tmp_path / "x.tif", CUBE[0], band_tags=[tags])).meta.bands
    assert (band.wavelength, band.fwhm) == (0.45, 0.01)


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
