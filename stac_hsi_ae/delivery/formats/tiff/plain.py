"""Uncompressed blocks: what pads those at the edges, and writing samples into them."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import product
from typing import BinaryIO

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.delivery.formats.tiff.grid import Grid
from stac_hsi_ae.delivery.placement import Run
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.windows import relative_window

# Tiles are examined this many bytes at a time, which stay in the processor's cache.
_BATCH_BYTES = 1 << 20
# Padding that is kept row by row takes a hole for each row. Beyond so many, whole tiles are kept instead.
_MAX_ROW_HOLES = 200_000


@dataclass
class Padding:
    """The edge tiles of an image that are not padded with zeros.

    Attributes
    ----------
    with_nodata : list of int
        The numbers of the tiles that are padded with the nodata value.
    with_junk : list of int
        Those that are padded with anything else, which must be kept.
    holes : list of (int, int)
        The runs of samples in the latter.
    """

    with_nodata: list[int] = field(default_factory=list)
    with_junk: list[int] = field(default_factory=list)
    holes: list[Run] = field(default_factory=list)


def read_padding(file: BinaryIO, grid: Grid, offsets: np.ndarray, nodata: bytes) -> Padding:
    """Examine the edge tiles of an image. ``offsets`` is 0 for each block that is to be passed over."""
    padding = Padding()
    unsigned = np.dtype(f"u{grid.dtype.itemsize}")
    nodata_bits = np.frombuffer(nodata, unsigned)[0]
    for numbers, rows, columns in _edge_tiles(grid, offsets):
        tiles = np.empty((len(numbers), *grid.block, grid.depth), unsigned)
        for tile, offset in zip(tiles, offsets[numbers].tolist(), strict=True):
            file.seek(offset)
            file.readinto(tile)  # type: ignore[attr-defined]
        is_other = ~_is_padded_with(tiles, rows, columns, unsigned.type(0))
        if not is_other.any():
            continue
        is_nodata = is_other & _is_padded_with(tiles, rows, columns, nodata_bits)
        padding.with_nodata += numbers[is_nodata].tolist()
        for number in numbers[is_other & ~is_nodata].tolist():
            padding.with_junk.append(number)
            if len(padding.holes) < _MAX_ROW_HOLES:
                start, length = int(offsets[number]), columns * grid.depth * grid.dtype.itemsize
                padding.holes += [(start + row * grid.row_bytes, length) for row in range(rows)]
    return padding


def _edge_tiles(grid: Grid, offsets: np.ndarray) -> Iterator[tuple[np.ndarray, int, int]]:
    """Give the padded tiles in batches, each with the rows and columns of samples that its tiles hold."""
    if not grid.is_tiled:
        return
    numbers = np.arange(len(grid)).reshape(grid.counts)
    corner = grid.window(grid.counts[1] - 1, grid.counts[2] - 1)
    batch = max(_BATCH_BYTES // grid.block_bytes, 1)
    for edge, rows, columns in (
        (numbers[:, :-1, -1], grid.block[0], corner.width),
        (numbers[:, -1, :-1], corner.height, grid.block[1]),
        (numbers[:, -1, -1], corner.height, corner.width),
    ):
        if (rows, columns) != grid.block:
            present = edge[offsets[edge] > 0]
            present = present[np.argsort(offsets[present])]
            for first in range(0, len(present), batch):
                yield present[first : first + batch], rows, columns


def _is_padded_with(tiles: np.ndarray, rows: int, columns: int, value: np.generic) -> np.ndarray:
    below = (tiles[:, rows:] == value).all(axis=(1, 2, 3))
    return below & (tiles[:, :rows, columns:] == value).all(axis=(1, 2, 3))


def write_blocks(file: BinaryIO, grid: Grid, offsets: np.ndarray, image: Scene) -> None:
    """Write an image into its blocks and leave their padding. ``offsets`` is 0 for each block to pass over."""
    planes = grid.counts[0]
    offsets = offsets.reshape(grid.counts)

    def read(chunk: Window) -> tuple[Window, np.ndarray]:
        samples = image.read(chunk).reshape(planes, grid.depth, chunk.height, chunk.width)
        return chunk, np.ascontiguousarray(samples.transpose(0, 2, 3, 1), grid.dtype)

    # Chunks may share a row of a block, so only this thread writes.
    with closing(map_threads(read, image.chunks())) as chunks:
        for chunk, samples in chunks:
            for down, across in product(*grid.spanned(chunk)):
                block = grid.window(down, across)
                part = block.intersection(chunk)
                parts = samples[:, *relative_window(part, chunk).toslices()]
                _write_parts(file, grid, offsets[:, down, across], relative_window(part, block), parts)


def _write_parts(file: BinaryIO, grid: Grid, offsets: np.ndarray, place: Window, parts: np.ndarray) -> None:
    """Write (plane, row, column, band) samples to the same place in one block of each plane."""
    rows = np.empty((place.height, grid.block[1], grid.depth), grid.dtype)
    for offset, part in zip(offsets.tolist(), parts, strict=True):
        if not offset:
            continue
        start = offset + place.row_off * grid.row_bytes
        if place.width < grid.block[1]:
            file.seek(start)
            file.readinto(rows)  # type: ignore[attr-defined]
        rows[:, place.col_off : place.col_off + place.width] = part
        file.seek(start)
        file.write(rows.data)
