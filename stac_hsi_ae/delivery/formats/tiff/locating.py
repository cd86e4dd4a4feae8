"""Deciding which bytes of a source's TIFF can be left out."""

import os
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats.tiff.plain import read_padding
from stac_hsi_ae.delivery.formats.tiff.plan import FRAME_BYTES, Page, Plan, page_slices
from stac_hsi_ae.delivery.formats.tiff.structure import (
    Directory,
    declares_frames,
    overlapping,
    read_at,
    read_directories,
)
from stac_hsi_ae.delivery.placement import Placement, Run, UnknownLayoutError
from stac_hsi_ae.scene.base import CubeFile, Scene

# The bytes of a TIFF's header. That of a BigTIFF has twice as many.
_HEADER_BYTES = 8


def locate(cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
    """Find the blocks."""
    with storage.open_binary(cube.href) as file:
        try:
            directories = read_directories(file)
            first = directories[0]
            if first.page.compression != 1:
                raise ValueError("it is compressed")
            page = Page(*first.tables(), first.grid(samples.meta.dtype))
            return _place(file, directories, [(page, first)], samples)
        except ValueError as error:
            raise UnknownLayoutError(str(error)) from None


def _place(
    file: BinaryIO, directories: list[Directory], chosen: list[tuple[Page, Directory]], samples: Scene
) -> Placement:
    """Make the plan for the chosen pages, or raise ``ValueError``."""
    size = file.seek(0, os.SEEK_END)
    pages = [page for page, _ in chosen]
    offsets = np.concatenate([directory.offsets for _, directory in chosen])
    counts = np.concatenate([directory.counts for _, directory in chosen])
    sizes = counts.copy()
    for page, blocks in zip(pages, page_slices(pages), strict=True):
        if page.grid is not None and not page.compression:
            sizes[blocks] = page.grid.sizes()
    sizes[(counts == 0) | (offsets == 0)] = 0
    others = _other_runs(directories, [directory for _, directory in chosen])

    def free_blocks(frame_bytes: int) -> np.ndarray:
        """List the whole blocks that share no byte with anything else, in the order in which they lie."""
        starts, ends = offsets - frame_bytes * (sizes > 0), offsets + sizes + frame_bytes * (sizes > 0)
        is_shared = overlapping(np.r_[starts, others[:, 0]], np.r_[ends, others[:, 1]])[: len(offsets)]
        free = np.flatnonzero(~is_shared & (sizes > 0) & (sizes <= counts) & (ends <= size))
        return free[np.argsort(offsets[free])]

    order, frame_bytes = free_blocks(0), 0
    if declares_frames(file) and np.array_equal(order, free_blocks(FRAME_BYTES)):
        frame_bytes = FRAME_BYTES if _has_frames(file, offsets[order], sizes[order]) else 0
    starts, ends = offsets - frame_bytes, offsets + sizes + frame_bytes
    is_written = np.zeros(len(offsets), bool)
    is_written[order] = True

    tiff = directories[0].page.parent
    nodata = np.array(samples.meta.stored_nodata or 0, samples.meta.dtype.newbyteorder(tiff.byteorder))
    holes: list[Run] = []
    padded: list[int] = []
    is_hole = is_written.copy()
    for page, blocks in zip(pages, page_slices(pages), strict=True):
        if page.grid is None:
            is_hole[blocks] = False
            continue
        if not page.compression:
            present = np.where(is_written[blocks], offsets[blocks], 0)
            padding = read_padding(file, page.grid, present, nodata.tobytes())
            padded += [blocks.start + number for number in padding.with_nodata]
            is_hole[blocks][padding.with_junk] = False
            holes += padding.holes
        for table, values, written in ((page.offsets, offsets, offsets), (page.counts, counts, sizes)):
            if np.array_equal(values[blocks], np.where(is_written[blocks], written[blocks], 0)):
                holes.append((table.position, table.nbytes))
    left_out = order[is_hole[order]]
    holes += [(start, end - start) for start, end in _joined(starts[left_out], ends[left_out]).tolist()]

    room = _joined(starts[order], ends[order])
    plan = Plan(
        pages,
        order,
        room,
        np.array(sorted(padded), np.int64),
        nodata.tobytes(),
        tiff.byteorder,
        tiff.is_bigtiff,
        frame_bytes,
    )
    plan.check(samples.meta, size)
    is_exact = not any(page.compression or page.resampling for page in pages)
    return Placement(holes, is_exact, plan.to_details())


def _other_runs(directories: list[Directory], chosen: list[Directory]) -> np.ndarray:
    """List the start and the end of the header, of all tags, and of the blocks of the pages not chosen."""
    runs = [np.array([(0, _HEADER_BYTES)])]
    for directory in directories:
        runs.append(np.array(directory.tag_runs(), np.int64))
        if not any(directory is other for other in chosen):
            runs.append(np.column_stack([directory.offsets, directory.counts]))
    return np.concatenate(runs).cumsum(axis=1)


def _has_frames(file: BinaryIO, offsets: np.ndarray, sizes: np.ndarray) -> bool:
    """Tell whether each block follows its size, and is followed by its last bytes."""
    for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
        leader = read_at(file, offset - FRAME_BYTES, FRAME_BYTES)
        end = read_at(file, offset + size - FRAME_BYTES, 2 * FRAME_BYTES)
        if int.from_bytes(leader, "little") != size or end[:FRAME_BYTES] != end[FRAME_BYTES:]:
            return False
    return True


def _joined(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Join the sorted runs that touch, and give the start and the end of each that remains."""
    if not len(starts):
        return np.empty((0, 2), np.int64)
    is_apart = starts[1:] > ends[:-1]
    return np.column_stack([starts[np.r_[True, is_apart]], ends[np.r_[is_apart, True]]])
