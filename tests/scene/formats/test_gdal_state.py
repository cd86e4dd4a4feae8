"""Reading and writing through GDAL bound what they hold, and leave the process's settings as they were."""

import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import rasterio
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.io import DatasetReader
from rasterio.windows import Window

from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.formats.gdal import dataset, handles, reader
from stac_hsi_ae.scene.formats.gdal.cog import cog_writer
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.readers import open_file
from tests.support.scenes import numbered_cube, open_raster, write_tif

CUBE = numbered_cube(8, 100, 120, "int32")
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}
TILE_BYTES = 16 * 16 * 4
USERS_LIMIT = 200 << 20
SMALL_CACHE = 40 * TILE_BYTES


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    """Our limits are lowered until ``CUBE`` is a large scene."""
    monkeypatch.delenv("GDAL_CACHEMAX", raising=False)
    monkeypatch.setattr(dataset, "CACHE_BYTES", SMALL_CACHE)
    monkeypatch.setattr(handles, "CACHE_BYTES", SMALL_CACHE)
    monkeypatch.setattr(reader, "CHUNK_BYTES", SMALL_CACHE // 2)
    before = get_gdal_config("GDAL_CACHEMAX")
    set_gdal_config("GDAL_CACHEMAX", USERS_LIMIT)
    yield
    set_gdal_config("GDAL_CACHEMAX", before)


@pytest.fixture
def reads(monkeypatch):
    """For each read: the tiles that all open datasets have read so far, and what another thread sees."""
    tiles_by_dataset, seen, read = {}, [], DatasetReader.read

    def settings():
        return get_gdal_config("GDAL_CACHEMAX"), get_gdal_config("GTIFF_DIRECT_IO")

    def watched_read(self, indexes, window, out=None):
        rows, columns = (range(start // 16, (stop + 15) // 16) for start, stop in window.toranges())
        tiles_by_dataset.setdefault(self, set()).update(product(indexes, rows, columns))
        held = sum(len(tiles) for opened, tiles in tiles_by_dataset.items() if not opened.closed)
        seen.append((held, len(tiles_by_dataset), other_thread.submit(settings).result()))
        return read(self, indexes, window=window, out=out)

    monkeypatch.setattr(DatasetReader, "read", watched_read)
    with ThreadPoolExecutor(1) as other_thread:
        yield seen


@pytest.mark.parametrize("interleave", ["band", "pixel"])
def test_large_scenes_hold_few_blocks_together(tmp_path, reads, interleave):
    mask = CUBE[0] % 3 > 0
    path = write_tif(tmp_path / "x.tif", CUBE, mask=mask, interleave=interleave, compress="deflate", **TILES)
    scenes = [open_file(path) for _ in range(3)]
    for scene in scenes:
        np.testing.assert_array_equal(scene.read(), CUBE)
        np.testing.assert_array_equal(scene.read(Window(5, 9, 99, 70), [7, 2]), CUBE[[7, 2], 9:79, 5:104])
        np.testing.assert_array_equal(scene.read_mask(Window(5, 9, 99, 70)), mask[9:79, 5:104])
    assert max(held for held, _, _ in reads) * TILE_BYTES <= SMALL_CACHE


def test_reading_the_same_blocks_again_keeps_the_dataset_open(tmp_path, reads):
    scene = open_file(write_tif(tmp_path / "x.tif", CUBE, compress="deflate", **TILES))
    for column in range(32):
        scene.read(Window(column, 3, 1, 1))
    assert {datasets for _, datasets, _ in reads} == {1}


@pytest.mark.parametrize("options", [{"compress": "deflate", **TILES}, TILES, {"endianness": "big"}])
def test_reading_a_large_scene_changes_no_setting(tmp_path, reads, options):
    scene = open_file(write_tif(tmp_path / "x.tif", CUBE, interleave="band", **options))
    np.testing.assert_array_equal(scene.read(Window(5, 9, 99, 70), [7, 2]), CUBE[[7, 2], 9:79, 5:104])
    assert {settings for _, _, settings in reads} == {(USERS_LIMIT, None)}
    assert get_gdal_config("GDAL_CACHEMAX") == USERS_LIMIT


@pytest.mark.parametrize("fails", [False, True])
def test_a_large_cog_limits_the_cache_only_while_gdal_converts_it(tmp_path, monkeypatch, fails):
    limits, copy = [], rasterio.shutil.copy

    def watched_copy(*arguments, **options):
        limits.append(get_gdal_config("GDAL_CACHEMAX"))
        if fails:
            raise rasterio.RasterioIOError("no room")
        copy(*arguments, **options)

    monkeypatch.setattr(rasterio.shutil, "copy", watched_copy)
    try:
        with cog_writer(tmp_path / "x.tif", Metadata.plain(CUBE.shape, CUBE.dtype)) as cog:
            cog.write(CUBE, Window(0, 0, 120, 100))
            limits.append(get_gdal_config("GDAL_CACHEMAX"))
    except OSError:
        assert fails
    else:
        with open_raster(tmp_path / "x.tif") as written:
            np.testing.assert_array_equal(written.read(), CUBE)
    assert [*limits, get_gdal_config("GDAL_CACHEMAX")] == [USERS_LIMIT, SMALL_CACHE, USERS_LIMIT]


def test_opening_leaves_the_warning_filters_to_other_threads(tmp_path, monkeypatch):
    path = write_tif(tmp_path / "x.tif", CUBE)
    opening, resume, open_now = threading.Event(), threading.Event(), rasterio.open

    def slow_open(*arguments, **options):
        opening.set()
        resume.wait(60)
        return open_now(*arguments, **options)

    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(1) as pool:
        open_file(path)  # A scene without a grid opens without a warning.
        before = list(warnings.filters)
        monkeypatch.setattr(rasterio, "open", slow_open)
        scene = pool.submit(open_file, path)
        opening.wait(60)
        warnings.simplefilter("ignore", BytesWarning)
        with warnings.catch_warnings():
            resume.set()
            scene.result()
        assert warnings.filters == [("ignore", None, BytesWarning, None, 0), *before]


@pytest.mark.parametrize("options", [{}, TILES, {"endianness": "big"}, TILES | {"sparse_ok": True}])
def test_a_small_file_of_pixels_is_read_past_the_cache(tmp_path, options):
    cube = CUBE.copy()
    cube[:, :32] = 0
    scene = open_file(write_tif(tmp_path / "a.tif", cube, interleave="pixel", **options))
    assert scene._is_direct
    np.testing.assert_array_equal(scene.read(), cube)
    np.testing.assert_array_equal(scene.read(Window(7, 20, 50, 31), [5, 0]), cube[[5, 0], 20:51, 7:57])


@pytest.mark.parametrize("options", [{}, TILES])
def test_a_small_file_of_pixels_that_is_cut_short_is_refused(tmp_path, options):
    path = write_tif(tmp_path / "a.tif", CUBE, interleave="pixel", **options)
    scene = open_file(path)
    os.truncate(path, os.path.getsize(path) // 2)
    with pytest.raises(DamagedError, match="cannot read"):
        scene.read()
