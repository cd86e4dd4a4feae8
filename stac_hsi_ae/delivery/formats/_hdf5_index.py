"""The leaves of HDF5's usual index of chunks, a B-tree of version 1.

They list each chunk's length and position, as the slots do, and would be most of what a record holds.
"""

import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from stac_hsi_ae.delivery.formats._deflate import PIECE_BYTES
from stac_hsi_ae.delivery.formats._details import Details, read_count, read_table, table_text
from stac_hsi_ae.delivery.formats._hdf5_chunks import ChunkGrid, Slot
from stac_hsi_ae.delivery.placement import Run
from stac_hsi_ae.errors import DamagedError

# The signature of a node, its type for chunks and its level for a leaf.
_LEAF_START = re.compile(b"TREE\x01\x00")
# After those a leaf has its number of entries and the addresses of its two neighbours.
_LEAF_HEADER = struct.Struct("<6xH16x")
_MAX_ENTRIES = 2**16 - 1
# The bytes of a chunk's address, with which its entry ends.
_ADDRESS_BYTES = 8
# The bytes of the longest entry, which is that of an array with HDF5's 32 axes.
_MAX_ENTRY_BYTES = 280

# The position of a leaf's entries, their number, and bytes that begin with the first.
Leaf = tuple[int, int, bytes]


class ChunkIndex:
    """The entries that the leaves have for these slots. Their addresses count from the end of the user block."""

    def __init__(self, grid: ChunkGrid, slots: Sequence[Slot], user_block: int) -> None:
        self._grid = grid
        self._slots = sorted(slots, key=lambda slot: slot.number)
        self._user_block = user_block
        corner = ("corner", "<u8", (len(grid.shape),))
        self._entry = np.dtype(
            [("length", "<u4"), ("mask", "<u4"), corner, ("zero", "<u8"), ("address", "<u8")]
        )

    def locate(self, file: BinaryIO, found: Sequence[Leaf]) -> tuple[dict[str, str | int], list[Run]]:
        """Pick out of a file's leaves those that hold just these entries, and give details and holes."""
        leaves = []
        ranks = {slot.start - self._user_block: rank for rank, slot in enumerate(self._slots)}
        address = slice(self._entry.itemsize - _ADDRESS_BYTES, self._entry.itemsize)
        for position, count, start in found:
            first = ranks.pop(int.from_bytes(start[address], "little"), None) if count else None
            if first is not None:
                file.seek(position)
                stored = file.read(count * self._entry.itemsize)
                if len(stored) == count * self._entry.itemsize and stored == self._entries(first, count):
                    leaves.append((position, first, count))
        if not leaves or sum(count for _, _, count in leaves) > len(self._slots):
            return {}, []
        holes = [(position, count * self._entry.itemsize) for position, _, count in leaves]
        return {"leaves": table_text(np.array(leaves)), "user_block": self._user_block}, holes

    def fill(self, path: Path, leaves: np.ndarray) -> None:
        """Write the entries of leaves, each given as a position, a first slot and a number of slots."""
        positions, _, counts = leaves.T
        is_bounded = (
            np.all(leaves >= 0) and np.all(counts <= _MAX_ENTRIES) and counts.sum() <= len(self._slots)
        )
        if not is_bounded or np.any(positions + counts * self._entry.itemsize > path.stat().st_size):
            raise DamagedError("the index of the chunks does not fit its file")
        with path.open("r+b") as file:
            for position, first, count in leaves.tolist():
                file.seek(position)
                file.write(self._entries(first, count))

    def _entries(self, first: int, count: int) -> bytes:
        slots = self._slots[first : first + count]
        entries = np.zeros(len(slots), self._entry)
        entries["length"] = np.array([slot.length for slot in slots])
        entries["mask"] = np.array([slot.mask for slot in slots])
        entries["corner"] = self._grid.corners(slots)
        entries["address"] = np.array([slot.start - self._user_block for slot in slots])
        return entries.tobytes()


def write_index(path: Path, details: Details, grid: ChunkGrid, slots: Sequence[Slot]) -> None:
    """Write the entries that ``ChunkIndex.locate`` left out, if it found any."""
    if "leaves" in details:
        index = ChunkIndex(grid, slots, read_count(details, "user_block"))
        index.fill(path, read_table(details, "leaves", n_columns=3))


def find_leaves(file: BinaryIO, runs: Sequence[Run]) -> list[Leaf]:
    """Find what looks like a leaf in some runs of a file. One may be missed."""
    leaves = []
    for start, length in runs:
        for position in range(start, start + length, PIECE_BYTES):
            file.seek(position)
            piece = file.read(min(PIECE_BYTES, start + length - position))
            for found in _LEAF_START.finditer(piece):
                end = found.start() + _LEAF_HEADER.size
                if end <= len(piece):
                    (count,) = _LEAF_HEADER.unpack_from(piece, found.start())
                    leaves.append((position + end, count, piece[end : end + _MAX_ENTRY_BYTES]))
    return leaves
