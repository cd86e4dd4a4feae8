"""The cube of a classic netCDF file (CDF-1 or CDF-2). NetCDF-4 is HDF5."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats._arrays import arrays_to_fill, joined_details, samples_by_array
from stac_hsi_ae.delivery.formats._details import read_count
from stac_hsi_ae.delivery.formats._loans import Records, find_loans, write_loans
from stac_hsi_ae.delivery.formats._writing import order_details, write_in_place
from stac_hsi_ae.delivery.placement import Placement, Run, UnknownLayoutError, merge_runs
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile

# The bytes of a number in the header. Names, attributes and variables are padded to a multiple of it.
_WORD_BYTES = 4
_POSITION_BYTES = {b"CDF\x01": 4, b"CDF\x02": 8}
_TYPES = {1: "i1", 2: "S1", 3: ">i2", 4: ">i4", 5: ">f4", 6: ">f8"}
# The length that the header gives the unlimited dimension, along which the records lie.
_UNLIMITED = 0


class _Variable(NamedTuple):
    """A variable's type, shape and first byte. That of a record variable has ``_UNLIMITED`` as its first side."""

    dtype: np.dtype
    shape: tuple[int, ...]
    start: int

    @property
    def has_records(self) -> bool:
        return self.shape[:1] == (_UNLIMITED,)

    @property
    def run_bytes(self) -> int:
        """The bytes of one record, or of the whole variable if it has none."""
        sides = self.shape[1:] if self.has_records else self.shape
        return math.prod(sides) * self.dtype.itemsize


def locate(cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
    """Leave out the cube, and the other variables that the companion ``ancillary`` holds."""
    with storage.reading_whole([cube.href]):
        with storage.open_binary(cube.href) as file:
            n_records, variables = _Header(file).read()
        places = _places(variables, n_records)
        holes: list[Run] = []
        by_array = []
        for name, bands in samples_by_array(cube, samples).items():
            place = places.pop(name)
            holes += place.runs()
            by_array.append(_array_details(cube, bands, variables[name].dtype, place))
        loans, lent_runs = find_loans(cube.href, places, companions)
    return Placement(
        merge_runs(holes + lent_runs), is_exact=True, details=joined_details(cube, by_array) | loans
    )


def fill(path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
    """Write the cube and the other variables in their places."""
    write_loans(path, placement.details, companions)
    with arrays_to_fill(path, placement.details, samples) as arrays:
        for details, bands in arrays:
            write_in_place(path, details, bands, read_count(details, "gap"))


def _array_details(cube: CubeFile, samples: Scene, dtype: np.dtype, place: Records) -> dict[str, Any]:
    """Say where a variable's samples lie. With several records, each is a plane: a step along the first axis."""
    details = order_details(cube, samples, dtype, place.n_runs * place.length // dtype.itemsize)
    if place.n_runs <= 1:
        return details | {"offset": place.start, "gap": 0}
    if cube.arrays:  # The first axis of a single band is its row or its column.
        band, first, last = cube.order
        details["order"] = [first, band, last]
    return details | {"offset": place.start, "gap": place.stride - place.length}


def _places(variables: Mapping[str, _Variable], n_records: int) -> dict[str, Records]:
    """Find where each variable's values lie. A record holds a part of each record variable, in their order."""
    recorded = [variable for variable in variables.values() if variable.has_records]
    stride = 0
    for variable in recorded:
        if variable.start != recorded[0].start + stride:
            raise UnknownLayoutError("its record variables do not follow each other")
        # The records of a single variable are not padded.
        stride += _padded(variable.run_bytes) if len(recorded) > 1 else variable.run_bytes
    return {
        name: Records(variable.start, variable.run_bytes, n_records, stride)
        if variable.has_records
        else Records(variable.start, variable.run_bytes)
        for name, variable in variables.items()
    }


def _padded(length: int) -> int:
    return math.ceil(length / _WORD_BYTES) * _WORD_BYTES


class _Header:
    """A parser for the header of a file that SciPy has read, which does not tell where the variables lie."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read(self) -> tuple[int, dict[str, _Variable]]:
        """Read the number of records, and the variables by name."""
        position_bytes = _POSITION_BYTES[self._file.read(_WORD_BYTES)]
        n_records = self._number()
        sides = [self._number() for _ in self._names()]
        self._skip_attributes()
        variables = {}
        for name in self._names():
            shape = tuple(sides[self._number()] for _ in range(self._number()))
            self._skip_attributes()
            dtype = self._type()
            self._number()  # The variable's size, which is wrong for large ones.
            variables[name] = _Variable(dtype, shape, self._number(position_bytes))
        if n_records < 0:
            raise UnknownLayoutError("it does not state its number of records")
        return n_records, variables

    def _number(self, length: int = _WORD_BYTES) -> int:
        return int.from_bytes(self._file.read(length), "big", signed=True)

    def _type(self) -> np.dtype:
        return np.dtype(_TYPES[self._number()])

    def _names(self) -> Iterator[str]:
        """Give the name of each entry of a list. The caller reads the rest of the entry."""
        self._number()  # The kind of list.
        for _ in range(self._number()):
            length = self._number()
            yield self._file.read(_padded(length))[:length].rstrip(b"\0").decode("latin-1")

    def _skip_attributes(self) -> None:
        for _ in self._names():
            item_bytes = self._type().itemsize
            self._file.read(_padded(self._number() * item_bytes))
