"""Odd TIFFs, putting a file's samples back, and comparing two TIFFs."""

import json
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
import tifffile
from hypothesis import strategies as st
from rasterio.enums import Resampling

from stac_hsi_ae.delivery.formats import cube_format
from stac_hsi_ae.delivery.placement import merge_runs
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from tests.support.scenes import GRID, open_raster, write_tif

# These tags say where the blocks lie, which may change when they are compressed again.
TABLES = ("StripOffsets", "StripByteCounts", "TileOffsets", "TileByteCounts")


def locate_file(path, index=0):
    """Give the placement of one of a raster's cube files as a record would hold it, with that file and scene."""
    scene = RasterScene(path)
    cube = scene.cube_files[index]
    placement = cube_format(cube.format).locate(cube, scene, {})
    details = json.loads(json.dumps(placement.details))
    return replace(placement, holes=merge_runs(placement.holes), details=details), cube, scene


def punch(source, target, placement):
    """Copy a file, with zeros in its holes."""
    data = bytearray(Path(source).read_bytes())
    for start, length in placement.holes:
        data[start : start + length] = bytes(length)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(data)
    return target


def refill(path, target, samples=None, index=0):
    """Leave the samples out of a file and put them, or another scene's, into a copy. Give the placement."""
    placement, cube, scene = locate_file(path, index)
    cube_format(cube.format).fill(punch(cube.href, target, placement), placement, samples or scene, {})
    return placement


def set_table(path, name, values):
    """Overwrite the offsets or the byte counts of the first page, whether it has strips or tiles."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[0]
        tag = page.tags[("Tile" if page.is_tiled else "Strip") + name]
        data = struct.pack(f"{tiff.byteorder}{tag.count}{tag.dataformat[-1]}", *values)
    with open(path, "r+b") as file:
        file.seek(tag.valueoffset)
        file.write(data)


def shuffle_blocks(path, seed=0, gap=b""):
    """Store the first page's blocks in a random order. With a ``gap`` after each, they move to the end."""
    with tifffile.TiffFile(path) as tiff:
        offsets, counts = list(tiff.pages[0].dataoffsets), tiff.pages[0].databytecounts
    data = bytearray(Path(path).read_bytes())
    blocks = [data[offset : offset + count] for offset, count in zip(offsets, counts, strict=True)]
    is_one_run = max(np.add(offsets, counts)) - min(offsets) == sum(counts)
    position = min(offsets) if is_one_run and not gap else len(data)
    for number in np.random.default_rng(seed).permutation(len(blocks)):
        block = blocks[number] + gap
        data[position : position + len(block)] = block
        offsets[number] = position
        position += len(block)
    Path(path).write_bytes(data)
    set_table(path, "Offsets", offsets)


def spoil_padding(path, seed=0):
    """Put random bytes in the padding of an uncompressed first page's edge tiles."""
    data = np.fromfile(path, np.uint8)
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[0]
    rng = np.random.default_rng(seed)
    rows, columns = page.tilelength, page.tilewidth
    corners = [
        (top, left) for top in range(0, page.imagelength, rows) for left in range(0, page.imagewidth, columns)
    ]
    for number, (offset, count) in enumerate(zip(page.dataoffsets, page.databytecounts, strict=True)):
        top, left = corners[number % len(corners)]
        tile = data[offset : offset + count].reshape(rows, columns, -1)
        for padding in (tile[page.imagelength - top :], tile[:, page.imagewidth - left :]):
            padding[:] = rng.integers(1, 256, padding.shape)
    data.tofile(path)


@st.composite
def tiff_deliveries(draw):
    """Draw a function ``write(folder, samples)`` that writes an odd TIFF, perhaps with sidecars, and gives its path."""
    write_file = draw(st.one_of(_tifffile_writers(), _gdal_writers(), _cog_writers()))
    trailing = draw(st.sampled_from([b"", b"", b"trailing bytes\0\xff"]))
    has_world_file = draw(st.booleans())

    def write(folder, samples):
        path = Path(folder) / "scene.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, samples)
        with path.open("ab") as file:
            file.write(trailing)
        if has_world_file:
            path.with_suffix(".tfw").write_text("30\n0\n0\n-30\n400015\n5799985\n")
        return path

    return write


@st.composite
def _tifffile_writers(draw):
    is_by_pixel = draw(st.booleans())
    tile = draw(st.sampled_from([None, (16, 16), (32, 16)]))
    rows_per_strip = draw(st.sampled_from([1, 3, 1000]))
    compression = draw(st.sampled_from([None, None, None, "zlib", "lzw", "zstd", "packbits", "lzma"]))
    has_predictor = compression in ("zlib", "lzw", "zstd") and draw(st.booleans())
    file_options = {"bigtiff": draw(st.booleans()), "byteorder": draw(st.sampled_from("<>"))}
    further_pages = draw(st.integers(0, 2))
    has_junk = tile is not None and compression is None and draw(st.booleans())
    gap = draw(st.sampled_from([None, None, b"", b"gap"]))

    def write(path, samples):
        layout = {"planarconfig": "contig" if is_by_pixel else "separate"} if len(samples) > 1 else {}
        with tifffile.TiffWriter(path, **file_options) as tiff:
            tiff.write(
                np.moveaxis(samples, 0, -1) if is_by_pixel and layout else samples,
                photometric="minisblack",
                tile=tile,
                rowsperstrip=rows_per_strip,
                compression=compression,
                predictor=has_predictor and samples.itemsize < 8,
                metadata=None,
                extratags=[(65000, "s", 0, "a private tag", True), (65001, "d", 2, (0.5, -1.0), True)],
                **layout,
            )
            for number in range(further_pages):
                page = np.arange(35, dtype="uint8").reshape(5, 7) + number
                colors = np.arange(768, dtype="uint16").reshape(3, 256)
                tiff.write(page, colormap=colors, description=f"page {number}", metadata=None)
        if has_junk:
            spoil_padding(path)
        if gap is not None:
            shuffle_blocks(path, gap=gap)

    return write


@st.composite
def _gdal_writers(draw):
    options = {
        "interleave": draw(st.sampled_from(["band", "pixel"])),
        "compress": draw(st.sampled_from(["none", "none", "deflate", "lzw", "zstd"])),
        "endianness": draw(st.sampled_from(["little", "big"])),
        "bigtiff": draw(st.sampled_from(["yes", "no"])),
        "sparse_ok": draw(st.booleans()),
        "nodata": draw(st.sampled_from([None, 99])),
        **draw(st.sampled_from([{}, {"blockysize": 2}, {"tiled": True, "blockxsize": 16, "blockysize": 16}])),
    }
    has_mask = draw(st.booleans())
    resampling = draw(st.sampled_from([None, None, "nearest", "average"]))

    def write(path, samples):
        mask = _mask(samples) if has_mask else None
        write_tif(
            path, samples, mask=mask, tags={"note": "kept"}, photometric="minisblack", **GRID, **options
        )
        if resampling and min(samples.shape[1:]) > 4:
            add_overviews(path, [2, 4], resampling)

    return write


@st.composite
def _cog_writers(draw):
    options = {
        "compress": draw(st.sampled_from(["none", "deflate", "lzw"])),
        "overview_resampling": draw(st.sampled_from(["nearest", "average", "cubic"])),
    }
    has_mask = draw(st.booleans())

    def write(path, samples):
        write_cog(path, samples, mask=_mask(samples) if has_mask else None, **options)

    return write


def _mask(samples):
    rows, columns = np.indices(samples.shape[1:])
    return rows + columns != 3


def write_cog(path, samples, blocksize=16, **options):
    """Write a COG whose tiles are small enough for a small cube to have overviews."""
    return write_tif(path, samples, driver="COG", blocksize=blocksize, **GRID, **options)


def add_overviews(path, factors, resampling, *, external=False):
    """Have GDAL build overviews, in the file or in an .ovr file beside it."""
    with rasterio.Env(TIFF_USE_OVR=external), open_raster(path, "r+") as dataset:
        dataset.build_overviews(factors, Resampling[resampling])


def assert_same_tiff(original, restored, *, max_error=0):
    """Assert that two TIFFs have the same pages, tags and arrays, in tifffile and in GDAL.

    The cube may differ by ``max_error``, which is one number or one for each band. Its overviews are then
    not compared, since they are computed from it.
    """
    is_lossy = np.any(max_error)
    with tifffile.TiffFile(original) as first, tifffile.TiffFile(restored) as second:
        assert (first.byteorder, first.is_bigtiff) == (second.byteorder, second.is_bigtiff)
        for before, after in zip(first.pages, second.pages, strict=True):
            np.testing.assert_equal(_tags(after), _tags(before))
            is_of_cube = not before.is_mask and (before.index == 0 or before.is_reduced)
            if not (is_lossy and is_of_cube):
                assert after.asarray().tobytes() == before.asarray().tobytes(), f"page {before.index} differs"
    with open_raster(original) as first, open_raster(restored) as second:
        np.testing.assert_equal(dict(second.profile), dict(first.profile))
        assert (second.tags(), second.overviews(1)) == (first.tags(), first.overviews(1))
        np.testing.assert_array_equal(second.read_masks(), first.read_masks())
        before, after = first.read(), second.read()
    if is_lossy:
        np.testing.assert_array_equal(np.isnan(after), np.isnan(before))
        assert not (np.abs(after.astype(float) - before) > np.reshape(max_error, (-1, 1, 1))).any()
    else:
        assert after.tobytes() == before.tobytes()


def _tags(page):
    return [(tag.code, tag.count if tag.name in TABLES else tag.value) for tag in page.tags]
