"""The cube of an HDF5 file, which may be netCDF-4 or a .mat file of version 7.3."""

import errno
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats import _hdf5_resize
from stac_hsi_ae.delivery.formats._arrays import arrays_to_fill, joined_details, samples_by_array
from stac_hsi_ae.delivery.formats._details import Details, binary_text, read_count, read_value
from stac_hsi_ae.delivery.formats._hdf5_chunks import BATCH_BYTES, ChunkGrid, Slot, slots_text
from stac_hsi_ae.delivery.formats._hdf5_filters import describe_filters
from stac_hsi_ae.delivery.formats._hdf5_index import ChunkIndex, find_leaves, write_index
from stac_hsi_ae.delivery.formats._loans import Records, array_place, find_loans, write_loans
from stac_hsi_ae.delivery.formats._writing import (
    folder_beside,
    order_details,
    spooled_samples,
    tail_set_aside,
    write_in_place,
)
from stac_hsi_ae.delivery.placement import Placement, Run, UnknownLayoutError, merge_runs, runs_between
from stac_hsi_ae.engine.cores import ThreadPool, thread_count
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, datasets, stored_chunks

# The bytes of the chunks that all threads work on at once, which bounds memory.
_WORKING_BYTES = 64 << 20
# A chunk that outgrows its slot may leave it empty. Where the slot is this share of the file, it is worth
# compressing the chunk again in other ways.
_LARGE_SLOT_SHARE = 0.05
# HDF5 gets a minute, and a second more for each of these amounts, before it is taken to hang.
_MIN_SECONDS = 60
_BYTES_PER_SECOND = 1 << 20
_CHUNKS_PER_SECOND = 100
# By the superblock's version, where it states the size of an address, and where its addresses start.
_SUPERBLOCK_FIELDS = {0: (13, 24), 1: (13, 28), 2: (9, 12), 3: (9, 12)}
_SUPERBLOCK_VERSION = 8
_SUPERBLOCK_BYTES = 128


def locate(cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
    """Leave out the cube, and the other arrays that the companion ``ancillary`` holds."""
    # An index of chunks is spread over the whole file.
    with (
        storage.reading_whole([cube.href]),
        Hdf5Source(cube.href).open() as file,
        storage.open_binary(cube.href) as source,
    ):
        others = datasets(file)
        found = [
            _locate_array(others.pop(name, None), source, cube, bands)
            for name, bands in samples_by_array(cube, samples).items()
        ]
        holes = merge_runs(hole for each in found for hole in each.holes)
        if any(each.chunk_index for each in found):
            leaves = find_leaves(source, runs_between(holes, source.seek(0, os.SEEK_END)))
            for _, details, index in found:
                if index:
                    leaf_details, leaf_holes = index.locate(source, leaves)
                    details.update(leaf_details)
                    holes += leaf_holes
        places = {name: array_place(other) for name, other in others.items()}
        loans, lent_runs = find_loans(cube.href, places, companions)
    by_array = [each.details for each in found]
    return Placement(
        merge_runs(holes + lent_runs),
        is_exact=not any(details.get("filters") for details in by_array),
        details=joined_details(cube, by_array) | loans,
    )


def fill(path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
    """Write the other arrays and the cube in their places. HDF5 is asked only for chunks of another size."""
    write_loans(path, placement.details, companions)
    resized = []
    with arrays_to_fill(path, placement.details, samples) as arrays, folder_beside(path) as folder:
        with (folder / "resized").open("wb") as spool:
            for details, bands in arrays:
                if "slots" in details:
                    if array := _fill_chunks(path, details, bands, spool):
                        resized.append(array)
                        end = read_count(details, "end")
                elif "order" in details:
                    write_in_place(path, details, bands)
        if resized:
            _store_resized(path, end, resized, folder / "resized")


class _Located(NamedTuple):
    """Where an array's samples lie, and the index of its chunks if it has any."""

    holes: list[Run]
    details: dict[str, Any]
    chunk_index: ChunkIndex | None = None


def _locate_array(array: h5py.Dataset | None, source: BinaryIO, cube: CubeFile, samples: Scene) -> _Located:
    if array is None:
        raise UnknownLayoutError("its cube is a link, or lies in another file")
    _require_plain_type(array)
    details = order_details(cube, samples, array.dtype, array.size)
    if array.chunks:
        return _locate_chunks(array, source, details, samples)
    if isinstance(place := array_place(array), Records):
        return _Located(list(place.runs()), details | {"offset": place.start})
    return _Located([], {})  # It was never written, or is so small that it lies in its header and is kept.


def _require_plain_type(array: h5py.Dataset) -> None:
    """Refuse a type that HDF5 converts as it reads, such as 12 bits in the middle of 16."""
    stored = array.id.get_type()
    plain = h5py.h5t.py_create(np.dtype(array.dtype.str)).copy()
    if stored.get_class() == plain.get_class():
        plain.set_order(stored.get_order())  # NumPy gives a single byte no order.
    if stored != plain:
        raise UnknownLayoutError("its cube is not stored as plain numbers")


def _locate_chunks(array: h5py.Dataset, source: BinaryIO, order: dict[str, Any], samples: Scene) -> _Located:
    filters = describe_filters(array)
    is_filled = array.id.get_create_plist().get_fill_time() != h5py.h5d.FILL_TIME_NEVER
    padding = array.fillvalue if is_filled or ["scaleoffset"] in filters else 0
    details = order | {
        "shape": list(array.shape),
        "chunks": list(array.chunks),
        "filters": filters,
        "padding": binary_text(np.array(padding, array.dtype).tobytes()),
    }
    size, user_block = source.seek(0, os.SEEK_END), array.file.userblock_size
    try:
        grid = ChunkGrid.of(details, samples)
        if not grid.filters.match(array):
            raise UnknownLayoutError("the filters of its cube have settings that cannot be made again")
        slots = _find_slots(array, source, grid)
        details["slots"] = slots_text(slots)
        grid.read_slots(details, size)
    except DamagedError as error:  # What ``fill`` would refuse must not be promised.
        raise UnknownLayoutError(str(error)) from None
    if filters:
        details |= {"variable": array.name, "end": _hdf5_end(source, user_block)}
    holes = merge_runs((slot.start, slot.length) for slot in slots if not slot.is_kept)
    return _Located(holes, details, ChunkIndex(grid, slots, user_block))


def _find_slots(array: h5py.Dataset, source: BinaryIO, grid: ChunkGrid) -> list[Slot]:
    """List the slots of the chunks that were written, in the file's order."""
    chunks = sorted(stored_chunks(array), key=lambda chunk: chunk.byte_offset)
    corners = [chunk.chunk_offset for chunk in chunks]
    if corners and np.any(np.max(corners, axis=0) >= grid.shape):
        raise UnknownLayoutError("its cube has chunks beyond its edge")
    slots = [
        Slot(chunk.byte_offset, chunk.size, number, chunk.filter_mask)
        for chunk, number in zip(chunks, grid.numbers(corners), strict=True)
    ]
    # Some versions of HDF5 leave the user block out of a chunk's position.
    if slots and _read_slot(source, slots[0]) != array.id.read_direct_chunk(corners[0])[1]:
        raise UnknownLayoutError("its chunks do not lie where HDF5 says")

    def comes_back(index: int) -> bool:
        _, stored = grid.filters.apply(grid.padded(array[grid.cut(corners[index])].astype(grid.dtype)))
        return stored == _read_slot(source, slots[index])

    at_edge = np.flatnonzero((grid.corners(slots) + grid.chunk_shape > grid.shape).any(axis=1)).tolist()
    if not grid.filters.steps:
        for index in at_edge:
            slots[index] = slots[index]._replace(is_kept=not comes_back(index))
        return slots
    # A file may ask that the chunks at the edges are not filtered, which h5py does not tell.
    look_unfiltered = all(
        (slots[index].length, slots[index].mask) == (grid.chunk_bytes, 0) for index in at_edge
    )
    if look_unfiltered and not all(map(comes_back, at_edge)):
        raise UnknownLayoutError("the chunks at the edges of its cube are not filtered like the others")
    return slots


def _read_slot(file: BinaryIO, slot: Slot) -> bytes:
    file.seek(slot.start)
    return file.read(slot.length)


def _hdf5_end(source: BinaryIO, user_block: int) -> int:
    """Read from the superblock where HDF5's part of the file ends. When it writes, it cuts off the rest."""
    source.seek(user_block)
    superblock = source.read(_SUPERBLOCK_BYTES)
    if not superblock.startswith(b"\x89HDF") or superblock[_SUPERBLOCK_VERSION] not in _SUPERBLOCK_FIELDS:
        raise UnknownLayoutError("its superblock is of an unknown kind")
    size_field, first = _SUPERBLOCK_FIELDS[superblock[_SUPERBLOCK_VERSION]]
    size = superblock[size_field]
    base, _, end = (int.from_bytes(superblock[first + n * size :][:size], "little") for n in range(3))
    return user_block + end - base


def _fill_chunks(
    path: Path, details: Details, samples: Scene, resized_spool: BinaryIO
) -> dict[str, Any] | None:
    """Write an array's chunks. Any of another size go to the spool, and are described for ``_store_resized``."""
    grid = ChunkGrid.of(details, samples)
    slots = grid.read_slots(details, path.stat().st_size)
    write_index(path, details, grid, slots)
    threads = min(thread_count(), max(_WORKING_BYTES // max(grid.chunk_bytes, BATCH_BYTES), 1))
    resized: list[Slot] = []
    with (
        spooled_samples(path, details, samples) as spool,
        ThreadPool(threads) as pool,
        closing(pool.map(partial(_fill_batch, path, spool, grid), grid.batches(slots))) as results,
    ):
        for misfits in results:
            for slot, mask, stored in misfits:
                resized.append(slot._replace(length=len(stored), mask=mask))
                resized_spool.write(stored)
    if not resized:
        return None
    corners = grid.corners(resized).tolist()
    return {
        "variable": read_value(details, "variable", str),
        "layout": [grid.shape, grid.chunk_shape],
        "chunks": [(corner, slot.mask, slot.length) for corner, slot in zip(corners, resized, strict=True)],
    }


def _fill_batch(path: Path, spool: Path, grid: ChunkGrid, batch: list[Slot]) -> list[tuple[Slot, int, bytes]]:
    """Write the chunks that fill their slots exactly, and return the others with their masks and bytes."""
    misfits = []
    large_slot = _LARGE_SLOT_SHARE * path.stat().st_size
    with path.open("r+b") as file:
        for slot, values in grid.read_batch(spool, batch):
            chunk = grid.padded(values, _read_slot(file, slot) if slot.is_kept else None)
            mask, stored = grid.filters.apply(chunk, slot.length if slot.length > large_slot else None)
            if len(stored) == slot.length and (mask == slot.mask or not grid.filters.steps):
                file.seek(slot.start)
                file.write(stored)
            else:
                misfits.append((slot, mask, stored))
    return misfits


def _store_resized(path: Path, end: int, arrays: list[dict[str, Any]], spool: Path) -> None:
    """Run the program that stores chunks of another size, in a file in which HDF5's bytes stop at ``end``."""
    if end > path.stat().st_size:
        raise DamagedError("the HDF5 file is shorter than stated")
    arguments = {"path": str(path), "spool": str(spool), "arrays": arrays}
    n_chunks = sum(len(array["chunks"]) for array in arrays)
    seconds = _MIN_SECONDS + spool.stat().st_size / _BYTES_PER_SECOND + n_chunks / _CHUNKS_PER_SECOND
    # The first turns HDF5's plug-ins off, and the second keeps NumPy from reserving memory for each core.
    environment = os.environ | {"HDF5_PLUGIN_PRELOAD": "::", "OPENBLAS_NUM_THREADS": "1"}
    with tail_set_aside(path, end):
        try:
            result = subprocess.run(
                [sys.executable, "-P", _hdf5_resize.__file__],
                input=json.dumps(arguments).encode(),
                capture_output=True,
                env=environment,
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise DamagedError("HDF5 does not finish storing the cube in the kept file") from None
        if result.returncode == errno.ENOSPC:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
        if result.returncode:
            reason = (result.stdout or result.stderr).decode(errors="replace").strip() or "it crashed"
            raise DamagedError(f"HDF5 cannot store the cube in the kept file: {reason.splitlines()[-1]}")
