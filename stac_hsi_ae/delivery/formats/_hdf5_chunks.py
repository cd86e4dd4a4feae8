"""The chunks of a cube in an HDF5 file: their grid, their slots in the file, and cutting samples into them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stac_hsi_ae.delivery.formats._details import (
    Details,
    read_binary,
    read_counts,
    read_table,
    read_value,
    table_text,
)
from stac_hsi_ae.delivery.formats._hdf5_filters import Filters
from stac_hsi_ae.delivery.formats.raw import raw_layout
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene

Index = tuple[int, ...]

# A chunk is held in memory about five times over while it is filtered, which has to stay well under 1 GB.
MAX_CHUNK_BYTES = 128 << 20
# Beyond that size, the chunks with their padding may be this many times the cube. It bounds a stranger's work.
_MAX_PADDING_FACTOR = 64
# The most axes that HDF5 allows.
_MAX_AXES = 32
# The bytes of the neighbouring chunks that are read together, so that small chunks take few reads.
BATCH_BYTES = 4 << 20


class Slot(NamedTuple):
    """Where a chunk lies in the file.

    Attributes
    ----------
    start, length : int
        Its run of bytes.
    number : int
        Its place in the grid of chunks, counted with the last axis fastest.
    mask : int
        HDF5's mask of the filters that it skipped.
    is_kept : bool
        Whether the record holds the slot, since there is more in its padding than one value.
    """

    start: int
    length: int
    number: int
    mask: int
    is_kept: bool = False


def slots_text(slots: Sequence[Slot]) -> str:
    """Write slots that are in the file's order as a table, with differences where those repeat."""
    table = np.array(slots, np.int64).reshape(-1, len(Slot._fields))
    table[1:, 0] -= table[:-1, 0] + table[:-1, 1]
    table[:, 2] = np.diff(table[:, 2], prepend=0)
    return table_text(table)


@dataclass(frozen=True)
class ChunkGrid:
    """An array's shape, and how it is cut into chunks and filtered."""

    shape: Index
    filters: Filters

    @classmethod
    def of(cls, details: Details, samples: Scene) -> "ChunkGrid":
        """Read the grid from a placement's details, and check it against the samples."""
        dtype = raw_layout(samples, dict(details), offset=0).dtype
        shape, chunk_shape = read_counts(details, "shape"), read_counts(details, "chunks")
        padding = read_binary(details, "padding")
        if not 0 < len(shape) == len(chunk_shape) <= _MAX_AXES or len(padding) != dtype.itemsize:
            raise DamagedError("the chunks are not those of a cube")
        if math.prod(shape) != math.prod(samples.shape) or 0 in chunk_shape:
            raise DamagedError("the chunks do not have the shape of the samples")
        value = np.frombuffer(padding, dtype).reshape(())
        grid = cls(shape, Filters(read_value(details, "filters", list), chunk_shape, value))
        if grid.chunk_bytes > MAX_CHUNK_BYTES:
            raise DamagedError(f"the cube's chunks are larger than {MAX_CHUNK_BYTES:,} bytes")
        padded_bytes = math.prod(grid.counts) * grid.chunk_bytes
        if padded_bytes > MAX_CHUNK_BYTES + _MAX_PADDING_FACTOR * samples.meta.nbytes:
            raise DamagedError("the cube's chunks are nearly all padding")
        return grid

    @property
    def chunk_shape(self) -> Index:
        """The shape of a chunk."""
        return self.filters.chunk_shape

    @property
    def dtype(self) -> np.dtype:
        """The type of the samples, with the file's byte order."""
        return self.filters.padding.dtype

    @property
    def chunk_bytes(self) -> int:
        """The size of a chunk before it is filtered."""
        return math.prod(self.chunk_shape) * self.dtype.itemsize

    @property
    def counts(self) -> Index:
        """The number of chunks along each axis."""
        return tuple(math.ceil(side / step) for side, step in zip(self.shape, self.chunk_shape, strict=True))

    def numbers(self, corners: Sequence[Index]) -> list[int]:
        """Number chunks by the indices of their first samples."""
        places = np.array(corners, np.int64).reshape(-1, len(self.shape)) // self.chunk_shape
        return np.ravel_multi_index(tuple(places.T), self.counts).tolist()

    def corners(self, slots: Sequence[Slot]) -> np.ndarray:
        """Give the index of each slot's first sample, in the shape (n_slots, n_axes)."""
        numbers = np.array([slot.number for slot in slots], np.int64)
        return np.transpose(np.unravel_index(numbers, self.counts)) * self.chunk_shape

    def cut(self, corner: Sequence[int]) -> tuple[slice, ...]:
        """Give the slices of the chunk that starts at an index."""
        return tuple(slice(first, first + side) for first, side in zip(corner, self.chunk_shape, strict=True))

    def padded(self, values: np.ndarray, kept: bytes | None = None) -> np.ndarray:
        """Fill values up to a whole chunk, with the padding value or with what a ``kept`` chunk has there."""
        if values.shape == self.chunk_shape:
            return np.ascontiguousarray(values)
        if kept is None:
            chunk = np.full(self.chunk_shape, self.filters.padding)
        else:
            chunk = np.frombuffer(kept, self.dtype).reshape(self.chunk_shape).copy()
        chunk[tuple(map(slice, values.shape))] = values
        return chunk

    def read_slots(self, details: Details, file_size: int) -> list[Slot]:
        """Read what ``slots_text`` wrote, and check that each chunk has one slot of its own in the file."""
        gaps, lengths, steps, masks, are_kept = read_table(details, "slots", len(Slot._fields)).T
        if np.any(gaps < 0) or np.any(lengths < 1) or sum(gaps.tolist()) + sum(lengths.tolist()) > file_size:
            raise DamagedError("chunks lie outside their file")
        numbers = np.cumsum(steps)
        is_in_grid = np.all((numbers >= 0) & (numbers < math.prod(self.counts)))
        if not is_in_grid or len(np.unique(numbers)) < len(numbers):
            raise DamagedError("chunks lie outside their cube")
        is_misfit = np.any(are_kept) if self.filters.steps else np.any(lengths != self.chunk_bytes)
        if is_misfit:
            raise DamagedError("the room for a chunk is not of its size")
        starts = np.cumsum(gaps + lengths) - lengths
        columns = (starts, lengths, numbers, masks, are_kept != 0)
        return list(map(Slot, *(column.tolist() for column in columns)))

    def batches(self, slots: Sequence[Slot]) -> list[list[Slot]]:
        """Group slots by boxes of neighbouring chunks, which grow along the fastest axis first."""
        box = list(self.chunk_shape)
        for axis in reversed(range(len(box))):
            that_fit = max(BATCH_BYTES // (math.prod(box) * self.dtype.itemsize), 1)
            box[axis] *= min(that_fit, self.counts[axis])
        batches = defaultdict(list)
        for slot, place in zip(slots, (self.corners(slots) // box).tolist(), strict=True):
            batches[tuple(place)].append(slot)
        return list(batches.values())

    def read_batch(self, spool: Path, batch: Sequence[Slot]) -> Iterator[tuple[Slot, np.ndarray]]:
        """Give each slot's values, without padding, from a file that holds the array in its own order."""
        corners = self.corners(batch)
        first = corners.min(axis=0)
        end = np.minimum(corners.max(axis=0) + self.chunk_shape, self.shape)
        box = self._read_box(spool, first.tolist(), (end - first).tolist())
        for slot, corner in zip(batch, (corners - first).tolist(), strict=True):
            yield slot, box[self.cut(corner)]

    def _read_box(self, spool: Path, corner: list[int], sides: list[int]) -> np.ndarray:
        # The box lies in runs, each of which spans the last axis that the box cuts and all after it.
        cut_axis = max((axis for axis, side in enumerate(sides) if side < self.shape[axis]), default=0)
        strides = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(sides))]
        start = sum(index * stride for index, stride in zip(corner, strides, strict=True))
        steps = [range(0, sides[axis] * strides[axis], strides[axis]) for axis in range(cut_axis)]
        box = np.empty(sides, self.dtype)
        runs = box.reshape(math.prod(sides[:cut_axis]), -1).view(np.uint8)
        with spool.open("rb") as file:
            for offsets, run in zip(itertools.product(*steps), runs, strict=True):
                file.seek(start + sum(offsets))
                file.readinto(run.data)
        return box
