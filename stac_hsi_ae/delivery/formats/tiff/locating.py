"""Deciding which bytes of a source's TIFF can be left out."""

import os
import struct
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats._rasters import kept_whole
from stac_hsi_ae.delivery.formats.tiff.pages import Chosen, choose_pages
from stac_hsi_ae.delivery.formats.tiff.plain import read_padding
from stac_hsi_ae.delivery.formats.tiff.plan import FRAME_BYTES, Plan, page_slices
from stac_hsi_ae.delivery.formats.tiff.structure import (
    Directory,
    declares_frames,
    overlapping,
    read_at,
    read_directories,
)
from stac_hsi_ae.delivery.placement import Placement, Run, UnknownLayoutError
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile

# The bytes of a TIFF's header.
_HEADER_BYTES = 8
# Some writers start each block at a multiple of up to this many bytes, after a gap of zeros.
_MAX_ALIGNMENT = 16
# The holes and the numbers in a plan that fit into a record's list of files, with room to spare for others.
_MAX_LISTED = 1_000_000
# A compressed TIFF cannot outgrow 4 GiB unless it is a BigTIFF. This leaves its blocks a seventh to grow by.
_MAX_CLASSIC_BYTES = 7 << 29


def locate(cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
    """Find the blocks of the cube and of its overviews, or keep the file whole if they cannot be rebuilt."""
    with storage.open_binary(cube.href) as file:
        try:
            directories = read_directories(file)
            return _Survey(file, directories, choose_pages(file, directories, cube, samples)).placement(
                samples
            )
        except HsiAeError:
            raise
        except (ValueError, LookupError, TypeError, OverflowError, struct.error) as error:
            # Beside our own reasons, these are what tifffile raises for a page that GDAL never looked at.
            return kept_whole(cube.href, error)


class _Survey:
    """The blocks of the chosen pages, numbered as in a plan, and which of them are to be written."""

    def __init__(self, file: BinaryIO, directories: list[Directory], chosen: list[Chosen]) -> None:
        self._file = file
        self._file_size = file.seek(0, os.SEEK_END)
        self._tiff = directories[0].page.parent
        self._pages = [page for page, _ in chosen]
        self._is_compressed = any(page.compression for page in self._pages)
        self._offsets = np.concatenate([directory.offsets for _, directory in chosen])
        self._counts = np.concatenate([directory.counts for _, directory in chosen])
        self._others = _other_runs(directories, [directory for _, directory in chosen])
        # An uncompressed block may have more bytes than its samples take. Those are kept.
        self._sizes = self._counts.copy()
        for page, blocks in zip(self._pages, page_slices(self._pages), strict=True):
            if page.grid is not None and not page.compression:
                self._sizes[blocks] = page.grid.sizes()
        self._sizes[(self._counts == 0) | (self._offsets == 0)] = 0
        self._order = self._free_blocks(frame_bytes=0)
        self._frame_bytes = FRAME_BYTES if self._has_frames() else 0

    def placement(self, samples: Scene) -> Placement:
        """Make the plan and list the holes, or raise ``ValueError``."""
        if not self._sizes.any():  # All blocks are sparse.
            return Placement([], is_exact=True)
        kept_offsets = np.unique(self._offsets[(self._sizes > 0) & ~self._is_written()])
        if len(kept_offsets) > len(self._order):
            raise ValueError("most of its blocks are cut short or share their bytes")
        if self._is_compressed and not self._tiff.is_bigtiff and self._file_size > _MAX_CLASSIC_BYTES:
            raise UnknownLayoutError("compressed again, it might outgrow the 4 GiB that a TIFF can hold")
        if self._is_compressed and self._shares_a_table():
            raise ValueError("two of its pages share a table of blocks")
        dtype = samples.meta.dtype.newbyteorder(self._tiff.byteorder)
        nodata = np.array(samples.meta.stored_nodata or 0, dtype).tobytes()
        holes, padded = self._block_holes(nodata)
        plan = Plan(
            self._pages,
            self._order,
            self._runs(self._order, spans_alignment=self._is_compressed),
            padded,
            nodata,
            self._tiff.byteorder,
            self._tiff.is_bigtiff,
            self._frame_bytes,
        )
        plan.check(samples.meta, self._file_size)
        details = plan.to_details()
        if 2 * len(holes) + len(details["order"]) + len(details["room"]) > _MAX_LISTED:
            raise ValueError("it has too many blocks in no regular order")
        # Another version of GDAL may compress or resample a little differently.
        is_exact = not any(page.compression or page.resampling for page in self._pages)
        return Placement(holes + self._table_holes(), is_exact, details)

    def _free_blocks(self, frame_bytes: int) -> np.ndarray:
        """List the whole blocks that share no byte with anything else, in the order in which they lie."""
        is_present = self._sizes > 0
        frames = np.where(is_present, frame_bytes, 0)
        starts, ends = self._offsets - frames, self._offsets + self._sizes + frames
        is_shared = overlapping(np.r_[starts, self._others[:, 0]], np.r_[ends, self._others[:, 1]])
        is_whole = is_present & (self._sizes <= self._counts) & (ends <= self._file_size)
        free = np.flatnonzero(is_whole & ~is_shared[: len(starts)])
        return free[np.argsort(self._offsets[free])]

    def _shares_a_table(self) -> bool:
        """Tell whether changing a table would change more than the one tag, or directory, that holds it."""
        starts, ends = self._others.T
        return any(
            np.count_nonzero((starts < table.position + table.nbytes) & (ends > table.position)) > 1
            for page in self._pages
            for table in (page.offsets, page.counts)
        )

    def _has_frames(self) -> bool:
        """Tell whether each block to write follows its size and is followed by its last bytes, as in a COG."""
        if not declares_frames(self._file) or not np.array_equal(self._order, self._free_blocks(FRAME_BYTES)):
            return False
        for offset, size in np.column_stack([self._offsets, self._sizes])[self._order].tolist():
            leader = read_at(self._file, offset - FRAME_BYTES, FRAME_BYTES)
            end = read_at(self._file, offset + size - FRAME_BYTES, 2 * FRAME_BYTES)
            if int.from_bytes(leader, "little") != size or end[:FRAME_BYTES] != end[FRAME_BYTES:]:
                return False
        return True

    def _runs(self, blocks: np.ndarray, spans_alignment: bool) -> np.ndarray:
        """Give the start and the end of each run that sorted blocks fill, if asked with the zeros that align them."""
        starts = self._offsets[blocks] - self._frame_bytes
        ends = self._offsets[blocks] + self._sizes[blocks] + self._frame_bytes
        gaps = starts[1:] - ends[:-1]
        is_apart = gaps > 0
        if spans_alignment:
            short = np.flatnonzero(is_apart & (gaps < _MAX_ALIGNMENT))
            unwritten = np.setdiff1d(np.flatnonzero(self._sizes), blocks)
            used = np.r_[
                self._others, np.column_stack([self._offsets, self._offsets + self._counts])[unwritten]
            ]
            is_used = overlapping(np.r_[ends[short], used[:, 0]], np.r_[starts[short + 1], used[:, 1]])
            for index in short[~is_used[: len(short)]].tolist():
                is_apart[index] = any(read_at(self._file, int(ends[index]), int(gaps[index])))
        return np.column_stack([starts[np.r_[True, is_apart]], ends[np.r_[is_apart, True]]])

    def _block_holes(self, nodata: bytes) -> tuple[list[Run], np.ndarray]:
        """List the holes that the blocks leave, and the tiles that are padded with nodata."""
        holes: list[Run] = []
        padded: list[int] = []
        is_hole = self._is_written()
        for page, blocks in zip(self._pages, page_slices(self._pages), strict=True):
            if page.grid is None:
                is_hole[blocks] = False
            elif not page.compression:
                offsets = np.where(is_hole[blocks], self._offsets[blocks], 0)
                padding = read_padding(self._file, page.grid, offsets, nodata)
                padded += [blocks.start + number for number in padding.with_nodata]
                is_hole[blocks][padding.with_junk] = False
                holes += padding.holes
        left_out = self._order[is_hole[self._order]]
        if len(left_out):
            runs = self._runs(left_out, spans_alignment=self._is_compressed)
            holes += [(start, end - start) for start, end in runs.tolist()]
        return holes, np.array(sorted(padded), np.int64)

    def _table_holes(self) -> list[Run]:
        """List the tables that hold nothing but zeros and what writing the blocks gives."""
        holes = []
        is_written = self._is_written()
        for page, blocks in zip(self._pages, page_slices(self._pages), strict=True):
            for table, stored, written in (
                (page.offsets, self._offsets, self._offsets),
                (page.counts, self._counts, self._sizes),
            ):
                is_implied = np.array_equal(stored[blocks], np.where(is_written[blocks], written[blocks], 0))
                if page.grid is not None and is_implied:
                    holes.append((table.position, table.nbytes))
        return holes

    def _is_written(self) -> np.ndarray:
        is_written = np.zeros(len(self._offsets), bool)
        is_written[self._order] = True
        return is_written


def _other_runs(directories: list[Directory], chosen: list[Directory]) -> np.ndarray:
    """List the start and the end of the header, of all tags, and of the blocks of the pages not chosen."""
    runs = [np.array([(0, _HEADER_BYTES)])]
    for directory in directories:
        runs.append(np.array(directory.tag_runs(), np.int64))
        if not any(directory is other for other in chosen):
            runs.append(np.column_stack([directory.offsets, directory.counts]))
    return np.concatenate(runs).cumsum(axis=1)
