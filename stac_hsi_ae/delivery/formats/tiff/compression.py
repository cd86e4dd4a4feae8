"""Compressed blocks: how a source's were made, and having GDAL make them again."""

import math
import struct
import zlib
from collections.abc import Generator
from functools import cache
from io import BytesIO
from itertools import product
from typing import Any, BinaryIO

import numpy as np
import zstandard
from rasterio.io import MemoryFile
from rasterio.windows import Window
from tifffile import COMPRESSION, EXTRASAMPLE, PREDICTOR

from stac_hsi_ae.delivery.formats._rasters import gdal_environment
from stac_hsi_ae.delivery.formats.tiff.grid import Grid
from stac_hsi_ae.delivery.formats.tiff.plan import Compression
from stac_hsi_ae.delivery.formats.tiff.structure import Directory, read_at, read_directories
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.gdal.dataset import open_dataset
from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.windows import CHUNK_BYTES, split_window

# GDAL's names for the lossless methods.
_METHODS = {
    COMPRESSION.LZW: "LZW",
    COMPRESSION.ADOBE_DEFLATE: "DEFLATE",
    COMPRESSION.DEFLATE: "DEFLATE",
    COMPRESSION.PACKBITS: "PACKBITS",
    COMPRESSION.LZMA: "LZMA",
    COMPRESSION.ZSTD: "ZSTD",
}
# Its names for LERC, by the second value of the tag LercParameters.
_LERC_METHODS = ("LERC", "LERC_DEFLATE", "LERC_ZSTD")
_LERC_PARAMETERS_TAG = 50674
# The start of a block in version 4 of LERC, which libtiff writes: a key, the version, and the largest error.
_LERC_HEADER = struct.Struct("<6si32xd")
_LERC_VERSION = 4
# Zstandard unpacks nothing before it has a whole block of its own, of up to 128 KiB.
_LERC_PROBE_BYTES = 256 << 10
# The usual DEFLATE level for each value of the top two bits of a zlib stream's second byte.
_DEFLATE_LEVELS = (1, 5, 6, 9)
# TIFF asks for the sides of a tile to be multiples of this, and GDAL writes no others.
_TILE_STEP = 16
# GDAL holds about four copies of what it compresses, so each thread takes a quarter of the usual bytes.
_BATCH_BYTES = CHUNK_BYTES // 4


def read_compression(file: BinaryIO, directory: Directory, grid: Grid) -> Compression | None:
    """Find how a page was compressed, if it was. Raise ``ValueError`` unless GDAL can do that without loss."""
    page = directory.page
    if page.compression == COMPRESSION.NONE:
        return None
    largest = int(directory.counts.argmax())
    offset, count = int(directory.offsets[largest]), int(directory.counts[largest])
    if page.compression == COMPRESSION.LERC:
        method = _lerc_method(directory, read_at(file, offset, min(count, _LERC_PROBE_BYTES)))
    elif page.compression in _METHODS:
        method = _METHODS[COMPRESSION(page.compression)]
    else:
        name = getattr(page.compression, "name", page.compression)
        raise ValueError(f"compressing its samples again as {name} might change them")
    level = _DEFLATE_LEVELS[read_at(file, offset, 2)[-1] >> 6] if method == "DEFLATE" else 0
    compression = Compression(method, int(page.predictor), level)
    check_compression(compression, grid)
    return compression


def _lerc_method(directory: Directory, block: bytes) -> str:
    """Name a page's kind of LERC from the start of one block, or raise ``ValueError`` if that is lossy."""
    if EXTRASAMPLE.UNASSALPHA in directory.page.extrasamples:
        raise ValueError("LERC holds its alpha band as a mask")
    try:
        method = _LERC_METHODS[directory.page.tags[_LERC_PARAMETERS_TAG].value[1]]
        if method == "LERC_DEFLATE":
            block = zlib.decompressobj().decompress(block, _LERC_HEADER.size)
        elif method == "LERC_ZSTD":
            block = zstandard.ZstdDecompressor().stream_reader(block).read(_LERC_HEADER.size)
        _, version, max_error = _LERC_HEADER.unpack_from(block)
    except (LookupError, TypeError, struct.error, zlib.error, zstandard.ZstdError):
        raise ValueError("its kind of LERC is unknown") from None
    # An error of half a count changes no whole number.
    lossless_error = 0 if np.issubdtype(directory.page.dtype, np.floating) else 0.5
    if version != _LERC_VERSION or max_error > lossless_error:
        raise ValueError("its LERC compression is lossy")
    return method


def check_compression(compression: Compression, grid: Grid) -> None:
    """Raise ``ValueError`` unless GDAL writes such blocks."""
    is_known = (
        compression.method in (*_METHODS.values(), *_LERC_METHODS)
        and compression.predictor in (PREDICTOR.NONE, PREDICTOR.HORIZONTAL, PREDICTOR.FLOATINGPOINT)
        and compression.level in (0, *_DEFLATE_LEVELS)
    )
    if not is_known or not _is_supported(compression, grid.dtype):
        raise ValueError(f"GDAL does not write {compression.method} with predictor {compression.predictor}")
    if grid.is_tiled and (grid.block[0] % _TILE_STEP or grid.block[1] % _TILE_STEP):
        raise ValueError(f"the sides of its tiles are no multiples of {_TILE_STEP}")


@cache
def _is_supported(compression: Compression, dtype: np.dtype) -> bool:
    """Try a compression on one pixel, since GDAL passes over a method or a predictor that it lacks."""
    grid = Grid((1, 1, 1), (1, 1), dtype, is_tiled=False, is_by_pixel=False)
    try:
        page = _compress(np.ones(grid.shape, dtype.name), grid, compression)[0].page
    except GDAL_ERRORS:
        return False
    return page.compression != COMPRESSION.NONE and page.predictor == compression.predictor


def compress_blocks(
    image: Scene, grid: Grid, compression: Compression
) -> Generator[list[tuple[int, memoryview]], None, None]:
    """Compress all blocks of an image on all cores, and give them in batches, each with its number."""
    bands, rows, columns = grid.shape
    numbers = np.arange(len(grid)).reshape(grid.counts)
    max_pixels = _BATCH_BYTES // (grid.depth * grid.dtype.itemsize)
    windows = list(split_window(Window(0, 0, columns, rows), grid.block, max_pixels))
    padded_plane = math.prod(grid.counts[1:]) * math.prod(grid.block)
    n_bands = grid.depth * max(max_pixels // padded_plane, 1)

    def compress(batch: tuple[int, Window]) -> list[tuple[int, memoryview]]:
        first, window = batch
        samples = image.read(window, range(first, min(first + n_bands, bands)))
        directory, data = _compress(samples, grid, compression)
        planes = range(first // grid.depth, (first + len(samples)) // grid.depth)
        chosen = numbers[np.ix_(planes, *grid.spanned(window))].ravel().tolist()
        blocks = zip(chosen, directory.offsets.tolist(), directory.counts.tolist(), strict=True)
        return [(number, data[offset : offset + count]) for number, offset, count in blocks]

    batches = list(product(range(0, bands, n_bands), windows))
    if grid.block_bytes > CHUNK_BYTES:  # Several such blocks at once would take too much memory.
        yield from map(compress, batches)
    else:
        yield from map_threads(compress, batches)


def _compress(samples: np.ndarray, grid: Grid, compression: Compression) -> tuple[Directory, memoryview]:
    """Write samples as a TIFF in memory that has the grid's kind of blocks, and give its page and bytes."""
    count, height, width = samples.shape
    options: dict[str, Any] = {
        "compress": compression.method,
        "predictor": int(compression.predictor),
        "interleave": "pixel" if grid.is_by_pixel else "band",
        "endianness": "big" if grid.dtype.str[0] == ">" else "little",
        "photometric": "minisblack",
        "blockysize": grid.block[0],
    }
    if grid.is_tiled:
        options |= {"tiled": True, "blockxsize": grid.block[1]}
    if compression.level:
        options["zlevel"] = int(compression.level)
    size = {"count": count, "height": height, "width": width, "dtype": samples.dtype.name}
    with gdal_environment(), MemoryFile() as memory:
        with open_dataset(memory.name, "w", driver="GTiff", **size, **options) as dataset:
            dataset.write(samples)
        data = bytes(memory.getbuffer())
    return read_directories(BytesIO(data))[0], memoryview(data)
