"""Writing the blocks of a TIFF again, and the tables that say where they lie."""

import math
import os
import struct
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import numpy as np

from stac_hsi_ae.delivery.formats._rasters import is_kept_whole, scratch_folder
from stac_hsi_ae.delivery.formats.tiff.compression import check_compression, compress_blocks
from stac_hsi_ae.delivery.formats.tiff.overviews import MAX_BAND_BYTES, METHODS, Pyramid
from stac_hsi_ae.delivery.formats.tiff.plain import write_blocks
from stac_hsi_ae.delivery.formats.tiff.plan import FRAME_BYTES, MAX_MASK_BYTES, Page, Plan, Table, page_slices
from stac_hsi_ae.delivery.formats.tiff.structure import read_at
from stac_hsi_ae.delivery.placement import Placement
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.subset import Subset

# The codes of the TIFF types LONG and LONG8, whose values take 4 and 8 bytes.
_LONG = 4
_LONG8 = 16
# The bytes of the code that starts a directory's entry. Its type, length and values' position follow.
_TAG_CODE_BYTES = 2


def fill(path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
    """Write the cube and its overviews into their blocks, compressed as they were."""
    if is_kept_whole(placement):
        return
    plan = Plan.from_details(placement.details, samples.meta, path.stat().st_size)
    for page in plan.pages:
        _check_methods(page)
    with path.open("r+b") as file, scratch_folder(path) as folder, (folder / "blocks").open("w+b") as pending:
        _Filler(file, plan).fill(_images(plan, samples, folder), pending)


def _check_methods(page: Page) -> None:
    """Raise ``DamagedError`` unless a page's compression and resampling are ones that ``locate`` gives."""
    if page.grid is None:
        return
    try:
        if page.compression:
            check_compression(page.compression, page.grid)
    except ValueError as error:
        raise DamagedError(f"the layout of a TIFF is invalid: {error}") from None
    band_bytes = math.prod(page.grid.shape[1:]) * page.grid.dtype.itemsize
    if page.resampling and (page.resampling.method not in METHODS or band_bytes > MAX_BAND_BYTES):
        raise DamagedError("the layout of a TIFF is invalid: an overview cannot be computed")


def _images(plan: Plan, samples: Scene, folder: Path) -> list[Scene]:
    """Decode the cube once, and give for each page the image that it holds or, for a mask, lies beside."""
    if len(plan.pages) == 1 and not (plan.is_compressed or plan.pages[0].resampling):
        return [samples]
    pyramid = Pyramid(samples, folder)
    images: list[Scene] = []
    for page in plan.pages:
        if page.grid is not None and page.resampling:
            pyramid.add(page.grid, page.resampling)
        image = pyramid.levels[-1]
        images.append(image if page.band is None else Subset(image, bands=[page.band]))
    return images


class _Filler:
    """Follows a plan. It first learns each block's size, then chooses its place, and then writes it."""

    def __init__(self, file: BinaryIO, plan: Plan) -> None:
        self._file = file
        self._plan = plan
        self._file_size = file.seek(0, os.SEEK_END)
        self._slices = page_slices(plan.pages)
        n_blocks = self._slices[-1].stop
        self._is_written = np.zeros(n_blocks, bool)
        self._is_written[plan.order] = True
        self._sizes = np.zeros(n_blocks, np.int64)
        self._offsets = np.zeros(n_blocks, np.int64)
        # Where each compressed or moved block waits in the pending file, and -1 for the others.
        self._waiting_at = np.full(n_blocks, -1, np.int64)

    def fill(self, images: list[Scene], pending: BinaryIO) -> None:
        """Write each page's image. ``pending`` is an empty file for the blocks whose place is not yet known."""
        pages = list(zip(self._plan.pages, self._slices, images, strict=True))
        for page, blocks, image in pages:
            if page.grid is None:
                self._set_mask_aside(page, blocks, pending)
            elif page.compression:
                with closing(compress_blocks(image, page.grid, page.compression)) as batches:
                    for batch in batches:
                        for number, data in batch:
                            self._set_aside(blocks.start + number, data, pending)
            else:
                self._sizes[blocks] = page.grid.sizes()
        self._choose_offsets()
        self._write_pending(pending)
        self._write_padding()
        for page, blocks, image in pages:
            if page.grid is not None and not page.compression:
                write_blocks(self._file, page.grid, self._offsets[blocks], image)
        if self._plan.frame_bytes:
            self._write_frames()
        for page, blocks, _ in pages:
            self._update_tables(page, blocks)

    def _set_aside(self, number: int, data: bytes | memoryview, pending: BinaryIO) -> None:
        if self._is_written[number]:
            self._waiting_at[number] = pending.tell()
            self._sizes[number] = pending.write(data)

    def _set_mask_aside(self, page: Page, blocks: slice, pending: BinaryIO) -> None:
        numbers = np.flatnonzero(self._is_written[blocks])
        offsets = self._read_table(page.offsets)[numbers].tolist()
        counts = self._read_table(page.counts)[numbers].tolist()
        if sum(counts) > min(MAX_MASK_BYTES, self._file_size):
            raise DamagedError("the mask of a TIFF is too large")
        for number, offset, count in zip(numbers.tolist(), offsets, counts, strict=True):
            if not count or offset + count > self._file_size:
                raise DamagedError("the mask of a TIFF does not lie in the file")
            self._set_aside(blocks.start + number, read_at(self._file, offset, count), pending)

    def _choose_offsets(self) -> None:
        """Fill the room's runs in order, so that blocks of their old sizes get their old places.

        A block that does not fit the rest of a run tries the next, and failing that goes to the end of the
        file. If the room ends the file, the file grows or shrinks with its last run.
        """
        plan = self._plan
        lengths = self._sizes[plan.order] + 2 * plan.frame_bytes
        room_bytes = np.diff(plan.room).sum()
        plain_bytes = lengths[self._waiting_at[plan.order] < 0].sum()
        if plain_bytes > room_bytes or (not plan.is_compressed and lengths.sum() != room_bytes):
            raise DamagedError("the room for the blocks of a TIFF is not of their size")
        runs = plan.room.tolist()
        end_of_file = (
            runs.pop()[0] if plan.is_compressed and runs[-1][1] == self._file_size else self._file_size
        )
        remaining = iter(runs)
        position = end = 0
        starts = []
        for length in lengths.tolist():
            if position + length > end:
                position, end = next(remaining, (0, 0))
            if position + length <= end:
                starts.append(position)
                position += length
            else:
                starts.append(end_of_file)
                end_of_file += length
        if not plan.is_compressed and end_of_file != self._file_size:
            raise DamagedError("the room for the blocks of a TIFF is not of their size")
        self._offsets[plan.order] = np.array(starts) + plan.frame_bytes
        self._file.truncate(end_of_file)

    def _write_pending(self, pending: BinaryIO) -> None:
        order = self._plan.order[self._waiting_at[self._plan.order] >= 0]
        places = np.column_stack([self._waiting_at[order], self._sizes[order], self._offsets[order]])
        for position, size, offset in places:
            self._file.seek(offset)
            self._file.write(read_at(pending, position, size))

    def _write_padding(self) -> None:
        """Fill the tiles that are padded with nodata. Their samples are then written over that."""
        padding = self._plan.padding
        for number in self._plan.padded.tolist():
            self._file.seek(self._offsets[number])
            self._file.write(padding * (self._sizes[number] // len(padding)))

    def _write_frames(self) -> None:
        for offset, size in np.column_stack([self._offsets, self._sizes])[self._plan.order].tolist():
            self._file.seek(offset - FRAME_BYTES)
            self._file.write(size.to_bytes(FRAME_BYTES, "little"))
            self._file.write(read_at(self._file, offset + size - FRAME_BYTES, FRAME_BYTES))

    def _update_tables(self, page: Page, blocks: slice) -> None:
        is_written = self._is_written[blocks]
        offsets, counts = self._read_table(page.offsets), self._read_table(page.counts)
        offsets[is_written] = self._offsets[blocks][is_written]
        # An uncompressed block keeps a count that was larger than its samples.
        is_counted = is_written if self._plan.is_compressed else is_written & (counts == 0)
        counts[is_counted] = self._sizes[blocks][is_counted]
        self._write_table(page.offsets, offsets)
        self._write_table(page.counts, counts)

    def _read_table(self, table: Table) -> np.ndarray:
        data = read_at(self._file, table.position, table.nbytes)
        if len(data) < table.nbytes:
            raise DamagedError("a table of a TIFF lies among its blocks")
        return np.frombuffer(data, f"{self._plan.byte_order}u{table.width}").astype(np.uint64)

    def _write_table(self, table: Table, values: np.ndarray) -> None:
        """Write a table in its place or, if a value has outgrown its type, a wider one at the end of the file."""
        order = self._plan.byte_order
        if values.max() < 1 << 8 * table.width:
            self._file.seek(table.position)
            self._file.write(values.astype(f"{order}u{table.width}").tobytes())
            return
        code, kind = (_LONG8, "Q") if self._plan.is_bigtiff else (_LONG, "I")
        end = self._file.seek(0, os.SEEK_END)
        position = end + end % 2  # Values start on a word boundary.
        if max(int(values.max()), position) > np.iinfo(kind).max:
            raise DamagedError("the blocks of a TIFF outgrow the 4 GiB that it can hold")
        if table.length > 1:
            self._file.seek(position)
            self._file.write(values.astype(order + kind).tobytes())
        # A single value lies in the entry itself.
        field = position if table.length > 1 else int(values[0])
        self._file.seek(table.entry + _TAG_CODE_BYTES)
        self._file.write(struct.pack(f"{order}H2{kind}", code, table.length, field))
