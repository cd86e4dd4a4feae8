"""Loans: bytes of a file's other arrays that the companion ``ancillary`` holds, so that the record need not.

A loan names bytes of the companion by their position. So ``write_loans`` never has HDF5 parse that file.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import h5py
import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats._deflate import inflate_chunk
from stac_hsi_ae.delivery.formats._details import Details, read_table, table_text
from stac_hsi_ae.delivery.placement import Run
from stac_hsi_ae.errors import DamagedError, HsiAeError, RemoteError
from stac_hsi_ae.scene.formats.hdf5.ancillary import ANCILLARY_KEY
from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, datasets, stored_chunks

# A shorter run takes less room in the record than its loan and its hole would.
_MIN_RUN_BYTES = 128
# The most bytes of one loan, as stored and as unpacked. A few such are all the memory that loans take.
_MAX_LOAN_BYTES = 64 << 20
# The bytes up to which neighbouring copies are joined, and at which long ones are cut.
_COPY_BYTES = 8 << 20


class Records(NamedTuple):
    """``n_runs`` runs of ``length`` bytes that start ``stride`` bytes apart."""

    start: int
    length: int
    n_runs: int = 1
    stride: int = 0

    def runs(self) -> Iterator[Run]:
        """Give each run."""
        return ((self.start + number * self.stride, self.length) for number in range(self.n_runs))

    def part(self, offset: int, length: int) -> "Records":
        """Find some of the runs' bytes, which are either whole runs or lie within one."""
        number, within = divmod(offset, self.length)
        start = self.start + number * self.stride + within
        if length <= self.length:
            return Records(start, length)
        return Records(start, self.length, length // self.length, self.stride)


# Where an array lies: in its own order, or else as chunks, each under the index of its first item.
Place = Records | dict[tuple[int, ...], Run]


class _Loan(NamedTuple):
    """The ``stored`` bytes at ``start`` in the companion, and the runs of the file that they fill.

    With ``item_bytes`` they are shuffled and deflated, and may unpack to more than the runs take.
    """

    start: int
    stored: int
    item_bytes: int
    unpacked: int
    target: Records

    def read(self, companion: BinaryIO) -> Iterator[tuple[int, bytes]]:
        """Give the bytes of each run, after its position."""
        companion.seek(self.start)
        data = companion.read(self.stored)
        if self.item_bytes:
            data = inflate_chunk(data, self.item_bytes, self.unpacked)
        if len(data) != self.unpacked:
            raise DamagedError(f"the companion {ANCILLARY_KEY} lacks bytes that the record takes from it")
        for number, (position, length) in enumerate(self.target.runs()):
            yield position, data[number * length : (number + 1) * length]

    def fits(self, file_size: int) -> bool:
        """Tell whether the loan is of a bounded size and stays within the file."""
        start, length, n_runs, stride = self.target
        return (
            min(self.start, self.stored, self.item_bytes, start, stride) >= 0
            and length >= _MIN_RUN_BYTES
            and 0 < n_runs * length <= self.unpacked
            and max(self.stored, self.unpacked) <= _MAX_LOAN_BYTES
            and start + (n_runs - 1) * stride + length <= file_size
        )


def find_loans(
    href: str, places: Mapping[str, Place], companions: Mapping[str, str]
) -> tuple[dict[str, str], list[Run]]:
    """Find the bytes of a file that its companion gives back, by comparing them.

    Parameters
    ----------
    href : str
        The source's file.
    places : mapping
        Where its arrays other than the cube lie, by path.
    companions : mapping of str to str
        The hrefs of the product's companions by key.

    Returns
    -------
    details : dict
        What ``write_loans`` needs.
    holes : list of (int, int)
        The runs that it writes.
    """
    if ANCILLARY_KEY not in companions:
        return {}, []
    try:
        with Hdf5Source(companions[ANCILLARY_KEY]).open() as copy:
            arrays = datasets(copy)
            offered = [
                loan for name in places.keys() & arrays.keys() for loan in _offer(arrays[name], places[name])
            ]
    except RemoteError:
        raise
    except HsiAeError:
        return {}, []  # A source's Item may have an asset of its own under that key.
    size = storage.size(href)
    offered.sort(key=lambda loan: loan.target)
    with storage.open_binary(href) as file, storage.open_binary(companions[ANCILLARY_KEY]) as companion:
        loans = [loan for loan in _joined(offered) if loan.fits(size) and _is_true(loan, companion, file)]
    if not loans or not _are_bounded(loans, size):
        return {}, []
    table = np.array([(*loan[:-1], *loan.target) for loan in loans])
    return {"loans": table_text(table)}, [run for loan in loans for run in loan.target.runs()]


def write_loans(path: Path, details: Details, companions: Mapping[str, str]) -> None:
    """Copy the bytes that ``find_loans`` left out from the companion into the file."""
    if "loans" not in details:
        return
    rows = read_table(details, "loans", n_columns=8).tolist()
    loans = [_Loan(row[0], row[1], row[2], row[3], Records(*row[4:])) for row in rows]
    size = path.stat().st_size
    if not all(loan.fits(size) for loan in loans) or not _are_bounded(loans, size):
        raise DamagedError("the other arrays do not fit their file")
    href = companions.get(ANCILLARY_KEY)
    if href is None or not storage.exists(href):
        raise DamagedError(f"the companion {ANCILLARY_KEY}, which holds the file's other arrays, is missing")
    with storage.reading_whole([href]), storage.open_binary(href) as companion, path.open("r+b") as file:
        for loan in loans:
            for position, data in loan.read(companion):
                file.seek(position)
                file.write(data)


def array_place(array: h5py.Dataset) -> Place:
    """Find where an array of an HDF5 file lies. One that is compact or was never written has no chunks."""
    if array.chunks:
        return {chunk.chunk_offset: (chunk.byte_offset, chunk.size) for chunk in stored_chunks(array)}
    length = array.id.get_storage_size()
    start = array.id.get_offset() if length else None
    return {} if start is None else Records(start, length)


def _offer(copy: h5py.Dataset, place: Place) -> Iterator[_Loan]:
    """Pair the pieces of an array's copy with the bytes that they should equal."""
    copy_place = array_place(copy)
    if isinstance(copy_place, Records):
        if isinstance(place, Records) and place.n_runs == 1:
            yield from _copies(copy_place.start, place.start, place.length)
        return
    for corner, (start, stored) in copy_place.items():
        item_bytes = copy.dtype.itemsize
        unpacked = math.prod(copy.chunks) * item_bytes
        if isinstance(place, Records):
            # The companion cuts such an array into chunks that are runs of it.
            offset = int(np.ravel_multi_index(corner, copy.shape)) * item_bytes
            sides = np.minimum(copy.chunks, np.subtract(copy.shape, corner)).tolist()
            yield _Loan(
                start, stored, item_bytes, unpacked, place.part(offset, math.prod(sides) * item_bytes)
            )
        elif corner in place:
            position, length = place[corner]
            if length == stored:
                yield from _copies(start, position, length)
            else:
                yield _Loan(start, stored, item_bytes, unpacked, Records(position, length))


def _copies(start: int, position: int, length: int) -> Iterator[_Loan]:
    for done in range(0, length, _COPY_BYTES):
        piece = min(_COPY_BYTES, length - done)
        yield _Loan(start + done, piece, 0, piece, Records(position + done, piece))


def _joined(loans: Iterable[_Loan]) -> list[_Loan]:
    """Join plain copies that follow each other in both files."""
    joined: list[_Loan] = []
    for loan in loans:
        if joined and not loan.item_bytes and not joined[-1].item_bytes:
            last = joined[-1]
            length = last.stored + loan.stored
            follows = loan.start - last.start == loan.target.start - last.target.start == last.stored
            if follows and length <= _COPY_BYTES:
                joined[-1] = _Loan(last.start, length, 0, length, Records(last.target.start, length))
                continue
        joined.append(loan)
    return joined


def _is_true(loan: _Loan, companion: BinaryIO, file: BinaryIO) -> bool:
    try:
        for position, data in loan.read(companion):
            file.seek(position)
            if file.read(len(data)) != data:
                return False
    except DamagedError:
        return False
    return True


def _are_bounded(loans: list[_Loan], file_size: int) -> bool:
    """Tell whether the work is in proportion to the file. Padding and deflating each less than double a chunk."""
    return sum(max(loan.stored, loan.unpacked) for loan in loans) <= 4 * file_size
