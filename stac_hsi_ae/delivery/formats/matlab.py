"""An array in a .mat file of version 5 or 7, compressed or not. Version 7.3 is HDF5."""

import io
import math
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats._deflate import deflate_stream, inflate_stream, surrounding_bytes
from stac_hsi_ae.delivery.formats._details import binary_text
from stac_hsi_ae.delivery.formats._writing import (
    only_hole,
    order_details,
    spooled_samples,
    tail_set_aside,
    unpacked_pieces,
    write_in_place,
)
from stac_hsi_ae.delivery.placement import Placement, UnknownLayoutError
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile

_HEADER_BYTES = 128
# Where the header points to the element that holds the data of objects, such as strings and tables.
_SUBSYSTEM_POINTER = 116
# Each element starts with a tag of its type and its length, and is padded to a multiple of the tag's size.
_TAG_BYTES = 8
_MAX_ELEMENT_BYTES = 2**32 - 1
_MATRIX = 14
_COMPRESSED = 15
# The types in which an array's values may be stored, whatever its class.
_STORED_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
# The classes from double to uint64, and the bits of an array's flags that give its class and mark it complex.
_NUMERIC_CLASSES = range(6, 16)
_CLASS_BITS = 0xFF
_IS_COMPLEX = 0x800
# The bytes of a variable that are looked at. They hold its flags, shape and name, even if compressed.
_START_BYTES = 4096


class _Array(NamedTuple):
    """A real, numeric variable. ``offset`` counts the bytes from its tag to its first value."""

    name: str
    dtype: np.dtype
    size: int
    offset: int


class _Element(NamedTuple):
    """The type of an element, and where its content lies."""

    type: int
    start: int
    length: int


def locate(cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
    """Leave out the array's values, or its whole stream if it is compressed."""
    with storage.reading_whole([cube.href]), storage.open_binary(cube.href) as file:
        byte_order = "<" if file.read(_HEADER_BYTES).endswith(b"IM") else ">"
        found = [pair for pair in _arrays(file, byte_order) if pair[1].name == cube.variable]
        if len(found) != 1:
            raise UnknownLayoutError(f"it does not hold exactly one full, real array {cube.variable}")
        element, array = found[0]
        details = order_details(cube, samples, array.dtype, array.size)
        details["big_endian"] = byte_order == ">"  # The tags have a byte order even if the samples have none.
        if element.type == _MATRIX:
            offset = element.start - _TAG_BYTES + array.offset
            details["offset"] = offset
            return Placement([(offset, samples.meta.nbytes)], is_exact=True, details=details)
        file.seek(element.start)
        pieces = inflate_stream(file, zlib.MAX_WBITS)
        before, after = surrounding_bytes(pieces, array.offset, samples.meta.nbytes)
    details |= {"before": binary_text(before), "after": binary_text(after)}
    return Placement([(element.start, element.length)], is_exact=False, details=details)


def fill(path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
    """Write the array's values, and move the later variables if its stream has another length."""
    details = placement.details
    if "offset" in details:
        write_in_place(path, details, samples)
        return
    start, length = only_hole(path, placement)
    if start < _HEADER_BYTES + _TAG_BYTES:
        raise DamagedError("the samples lie in the header of their file")
    later_bytes = range(start + length, path.stat().st_size)
    with (
        spooled_samples(path, details, samples) as spool,
        tail_set_aside(path, start + length),
        path.open("r+b") as file,
    ):
        file.seek(start)
        deflate_stream(unpacked_pieces(spool, details), file, zlib.Z_DEFAULT_COMPRESSION, zlib.MAX_WBITS)
        new_length = file.truncate() - start
        if new_length > _MAX_ELEMENT_BYTES:
            raise HsiAeError("the compressed samples are too large for a .mat file of version 7")
        byte_order = ">" if details.get("big_endian") else "<"
        file.seek(start - _TAG_BYTES)
        file.write(struct.pack(f"{byte_order}II", _COMPRESSED, new_length))
        _move_subsystem_pointer(file, byte_order, later_bytes, new_length - length)


def _move_subsystem_pointer(file: BinaryIO, byte_order: str, moved: range, distance: int) -> None:
    """Correct the header's one pointer, if it points into the bytes that move."""
    pointer = struct.Struct(f"{byte_order}Q")
    file.seek(_SUBSYSTEM_POINTER)
    (position,) = pointer.unpack(file.read(pointer.size))
    if position in moved:
        file.seek(_SUBSYSTEM_POINTER)
        file.write(pointer.pack(position + distance))


def _arrays(file: BinaryIO, byte_order: str) -> Iterator[tuple[_Element, _Array]]:
    """Find the real, numeric variables, from the file's position on."""
    while len(tag := file.read(_TAG_BYTES)) == _TAG_BYTES:
        kind, length = struct.unpack(f"{byte_order}II", tag)
        element = _Element(kind, file.tell(), length)
        start = file.read(min(length, _START_BYTES))
        try:
            if kind == _COMPRESSED:
                array = _parse_array(zlib.decompressobj().decompress(start, _START_BYTES), byte_order)
            else:
                array = _parse_array(tag + start, byte_order)
        except (struct.error, zlib.error):
            array = None  # Whatever this element is, it is kept as it is.
        if array:
            yield element, array
        file.seek(element.start + length)


def _parse_array(start: bytes, byte_order: str) -> _Array | None:
    """Parse the first bytes of a variable, or give None if it is not a real, numeric array."""
    stream = io.BytesIO(start)
    kind, _ = struct.unpack(f"{byte_order}II", stream.read(_TAG_BYTES))
    (flags,) = struct.unpack_from(f"{byte_order}I", start, _next_element(stream, byte_order).start)
    if kind != _MATRIX or flags & _CLASS_BITS not in _NUMERIC_CLASSES or flags & _IS_COMPLEX:
        return None
    _next_element(stream, byte_order)  # The shape.
    name = _next_element(stream, byte_order)
    values = _next_element(stream, byte_order)
    if values.type not in _STORED_TYPES:
        return None
    dtype = np.dtype(byte_order + _STORED_TYPES[values.type])
    text = start[name.start : name.start + name.length].decode("latin-1")
    return _Array(text, dtype, values.length // dtype.itemsize, values.start)


def _next_element(stream: BinaryIO, byte_order: str) -> _Element:
    """Read the tag of an element inside a variable, and skip its content."""
    position = stream.tell()
    kind, length = struct.unpack(f"{byte_order}II", stream.read(_TAG_BYTES))
    # A small element has its length beside its type, and its content in the tag's second half.
    small_length, small_kind = divmod(kind, 1 << 16)
    if small_length:
        return _Element(small_kind, position + _TAG_BYTES // 2, small_length)
    stream.seek(math.ceil(length / _TAG_BYTES) * _TAG_BYTES, io.SEEK_CUR)
    return _Element(kind, position + _TAG_BYTES, length)
