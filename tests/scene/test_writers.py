import errno
import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from stac_hsi_ae import HsiAeError, storage
from stac_hsi_ae.scene import windows
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.formats.gdal.cog import cog_writer
from stac_hsi_ae.scene.formats.spool import spooled
from stac_hsi_ae.scene.metadata import DTYPES, Band, ControlPoint, Metadata
from stac_hsi_ae.scene.readers import open_file
from stac_hsi_ae.scene.writers import read_scene, write_scene
from tests.support.scenes import GRID, numbered_cube, open_raster, write_envi

CUBE = numbered_cube(3, 150, 300, "int32")
META = Metadata.plain(CUBE.shape, CUBE.dtype, crs=CRS.from_epsg(32633), transform=GRID["transform"])
RPC = {
    **dict.fromkeys(("LINE_OFF", "SAMP_OFF", "LAT_OFF", "LONG_OFF", "HEIGHT_OFF"), "10"),
    **dict.fromkeys(("LINE_SCALE", "SAMP_SCALE", "LAT_SCALE", "LONG_SCALE", "HEIGHT_SCALE"), "2"),
    **{f"{axis}_{part}_COEFF": "1" + " 0" * 19 for axis in ("LINE", "SAMP") for part in ("NUM", "DEN")},
}


def read_back(path):
    if path.suffix == ".npy":
        return np.load(path)
    with open_raster(path) as dataset:
        return dataset.read()


@contextmanager
def full_disk(room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", [".tif", ".img", ".bil", ".bip", ".npy"])
@given(data=st.data())
def test_other_programs_read_any_part_of_any_scene(tmp_path_factory, suffix, data):
    dtype = data.draw(st.sampled_from([name for name in DTYPES if name != "int8" or suffix == ".tif"]))
    samples = numbered_cube(
        *data.draw(st.tuples(st.integers(1, 4), st.integers(1, 200), st.integers(1, 300))), dtype
    )
    count, height, width = samples.shape
    top, left = data.draw(st.integers(0, height - 1)), data.draw(st.integers(0, width - 1))
    window = Window(left, top, data.draw(st.integers(1, width - left)), height - top)
    bands = data.draw(st.lists(st.integers(0, count - 1), min_size=1, max_size=4))
    path = write_scene(
        ArrayScene(samples), tmp_path_factory.mktemp("w") / f"x{suffix}", window=window, bands=bands
    )
    np.testing.assert_array_equal(read_back(path), samples[bands, *window.toslices()], strict=True)


@pytest.mark.parametrize("name", ["x.tif", "x.bil", "x.bip"])
def test_a_scene_too_wide_for_whole_rows_is_written_in_parts(tmp_path, monkeypatch, name):
    monkeypatch.setattr(windows, "_ALL_CHUNKS_BYTES", 0)
    monkeypatch.setattr(windows, "_USUAL_CHUNK_BYTES", 0)
    np.testing.assert_array_equal(read_back(write_scene(ArrayScene(CUBE), tmp_path / name)), CUBE)
    np.testing.assert_array_equal(read_scene(ArrayScene(CUBE)), CUBE)


@pytest.mark.parametrize("name", ["x.tif", "x.img"])
@pytest.mark.parametrize(
    "place",
    [
        {},
        {"transform": Affine(30, 0, 400_000, 0, 30, 5_800_000)},
        {"transform": Affine(24, 18, 400_000, 18, -24, 5_800_000)},
        {"crs": None},
        {"crs": None, "transform": None, "gcp_crs": META.crs, "gcps": (ControlPoint(1, 2, 3, 4, 5),) * 3},
    ],
)
def test_all_that_describes_a_scene_is_kept(tmp_path, name, place):
    tags = {"wavelength_units": "nm", "own": "a <b> & c"}
    bands = [
        Band(f"é, {{{n}}}", 0.4 + n, None, 0.5 + n, -1.0, "W", n != 1, tags={"wavelength": f"{n}400", **tags})
        for n in range(3)
    ]
    scene_tags = {"Mixed Case": "x", "description": "two\nlines", "lines": "7", "OWN::key": "1"}
    meta = replace(META, bands=bands, nodata=-9999, tags=scene_tags, **place)
    mask = CUBE[0] % 7 > 0
    again = open_file(write_scene(ArrayScene(CUBE, meta, mask), tmp_path / name))
    assert again.meta.tags.items() >= scene_tags.items()
    assert [replace(band, tags=band.tags | {"bbl": ""}) for band in again.meta.bands] == [
        replace(band, tags=band.tags | {"bbl": ""}) for band in bands
    ]
    assert (again.meta.nodata, again.meta.gcps, again.meta.gcp_crs) == (-9999, meta.gcps, meta.gcp_crs)
    assert again.meta.crs == meta.crs or not (meta.crs or again.meta.crs.is_projected)
    assert again.meta.transform == meta.transform or again.meta.transform.almost_equals(meta.transform, 1e-9)
    np.testing.assert_array_equal(again.read_mask(), mask)
    np.testing.assert_array_equal(again.read(), CUBE)


def test_rational_polynomials_are_kept(tmp_path):
    meta = Metadata.plain(CUBE.shape, CUBE.dtype, tags={f"RPC::{key}": text for key, text in RPC.items()})
    with open_raster(
        write_scene(ArrayScene(CUBE, meta), tmp_path / "x.tif", window=Window(3, 1, 5, 5))
    ) as dataset:
        assert (dataset.rpcs.line_off, dataset.rpcs.samp_off) == (9, 7)


def test_wavelengths_and_scales_keep_the_form_of_the_source(tmp_path):
    text = "wavelength = {400.50, 500, 6e2}\nwavelength units = Nanometers\nreflectance scale factor = 10000"
    source = open_file(write_envi(tmp_path / "source.img", CUBE, text))
    write_scene(source, tmp_path / "x.hdr", bands=[2, 0])
    header = (tmp_path / "x.hdr").read_text()
    assert "wavelength = {\n6e2,\n400.50}" in header
    assert "reflectance scale factor = 10000" in header
    assert "gain" not in header
    with open_raster(write_scene(source, tmp_path / "x.tif")) as dataset:
        assert dataset.tags(1) == {"wavelength": "400.50", "wavelength_units": "Nanometers"}
        assert dataset.scales == (1e-4,) * 3


def test_wavelengths_that_no_tag_gives_are_written_as_tags(tmp_path):
    meta = replace(META, bands=[Band(wavelength=0.5, fwhm=0.01)] * 3)
    band = open_file(write_scene(ArrayScene(CUBE, meta), tmp_path / "x.tif")).meta.bands[0]
    assert (band.wavelength, band.fwhm) == (0.5, 0.01)


def test_an_array_comes_back_in_its_own_order(tmp_path):
    np.save(tmp_path / "source.npy", CUBE.transpose(1, 2, 0))
    path = write_scene(open_file(tmp_path / "source.npy", axes="bip"), tmp_path / "x.npy")
    np.testing.assert_array_equal(np.load(path), CUBE.transpose(1, 2, 0))


@pytest.mark.parametrize(
    ("scene", "name", "message"),
    [
        (ArrayScene(CUBE), "x.png", "cannot tell a format"),
        (ArrayScene(CUBE.astype("int8")), "x.img", "no type for int8"),
        (ArrayScene(CUBE, replace(META, transform=Affine(30, 9, 0, 0, -30, 0))), "x.img", "skewed"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, scene, name, message):
    with pytest.raises(HsiAeError, match=message), storage.staged(tmp_path / name) as path:
        write_scene(scene, path)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["x.tif", "x.img", "x.npy"])
@pytest.mark.parametrize("short_by", [1, 300, 100_000])
def test_a_full_disk_leaves_nothing(tmp_path, name, short_by):
    scene = ArrayScene(CUBE, replace(META, tags={"a": "b"}), CUBE[0] % 7 > 0)
    (tmp_path / "whole").mkdir()
    size = write_scene(scene, tmp_path / "whole" / name).stat().st_size
    with full_disk(size - short_by), pytest.raises(OSError), storage.staged(tmp_path / name) as path:
        write_scene(scene, path)
    assert os.listdir(tmp_path) == ["whole"]


def test_what_a_killed_run_staged_is_removed_but_not_what_a_live_one_has(tmp_path):
    script = (
        "import os, sys; from stac_hsi_ae.storage import staged\n"
        "with staged(sys.argv[1]) as path: path.write_text('half'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "x"], check=False)
    assert len(os.listdir(tmp_path)) == 1
    with storage.staged(tmp_path / "x", overwrite=True) as outer:
        outer.write_text("outer")
        with storage.staged(tmp_path / "x") as inner:
            inner.write_text("inner")
    assert os.listdir(tmp_path) == ["x"]
    assert (tmp_path / "x").read_text() == "outer"


def write_cog(path, samples, **options):
    scene = ArrayScene(samples, replace(META, dtype=samples.dtype, bands=[Band()] * len(samples), nodata=0))
    with cog_writer(path, scene.meta, blocksize=128, **options) as cog:
        for window in scene.chunks(max_bytes=0)[::-1]:
            cog.write(scene.read(window), window)
    return path


def test_a_cog_is_written_from_blocks_in_any_order(tmp_path):
    classes = (CUBE[:1] % 3).astype("uint8")
    with open_raster(write_cog(tmp_path / "x.tif", classes, colormap={1: (9, 8, 7, 255)})) as dataset:
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (dataset.overviews(1), dataset.colormap(1)[1], dataset.nodata) == ([2, 4], (9, 8, 7, 255), 0)
        np.testing.assert_array_equal(dataset.read(), classes)
    assert os.listdir(tmp_path) == ["x.tif"]


def test_a_cog_that_cannot_be_started_asks_about_the_disk(tmp_path):
    with full_disk(200), pytest.raises(OSError, match="is the disk full"):
        write_cog(tmp_path / "x.tif", CUBE)


@pytest.mark.parametrize("short_by", [10, 5000, 100_000])
def test_a_cog_cut_short_by_a_full_disk_is_an_error(tmp_path, short_by):
    size = write_cog(tmp_path / "whole.tif", CUBE, compress="none").stat().st_size
    with full_disk(size - short_by), pytest.raises(OSError):
        write_cog(tmp_path / "x.tif", CUBE, compress="none")


def test_a_full_temporary_folder_is_named():
    def fill(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="TMPDIR"), spooled("full", fill):
        pass


def test_a_cog_of_one_small_tile_keeps_its_fourth_band_of_bytes_as_data(tmp_path, caplog):
    samples = (np.arange(4 * 20 * 30) % 251).astype("uint8").reshape(4, 20, 30)
    bands = tuple(Band(f"code_{number}", scale=0.5, offset=number) for number in range(4))
    meta = replace(META, height=20, width=30, dtype=samples.dtype, bands=bands, nodata=255)
    with cog_writer(tmp_path / "x.tif", meta, blocksize=32, overviews=False, predictor=2) as cog:
        cog.write(samples[:, 10:], Window(0, 10, 30, 10))
        cog.write(samples[:, :10], Window(0, 0, 30, 10))
    with open_raster(tmp_path / "x.tif") as dataset:
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
        assert [structure[key] for key in ("LAYOUT", "COMPRESSION", "PREDICTOR")] == ["COG", "DEFLATE", "2"]
        assert [color.name for color in dataset.colorinterp] == ["gray", *["undefined"] * 3]
        assert (dataset.crs, dataset.transform, dataset.nodata) == (meta.crs, meta.transform, 255)
        assert (dataset.block_shapes[0], dataset.offsets) == ((32, 32), (0, 1, 2, 3))
        np.testing.assert_array_equal(dataset.read(), samples)
    assert os.listdir(tmp_path) == ["x.tif"] and not caplog.records
