"""Lossless JPEG 2000 files. The codestream is left out and written again by GDAL, and all other boxes are kept."""

import math
import os
import shutil
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import rasterio.shutil
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats._rasters import is_kept_whole, kept_whole, plain_copy, scratch_folder
from stac_hsi_ae.delivery.placement import Placement, Run
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats.gdal.dataset import limited_cache
from stac_hsi_ae.scene.subset import Subset

# The markers of ISO 15444-1 that start the codestream, give its size, coding style and comments, and start a tile.
_SOC = b"\xff\x4f"
_SIZ = b"\xff\x51"
_COD = b"\xff\x52"
_COM = b"\xff\x64"
_SOT = b"\xff\x90"
# SIZ: the far corner and the offset of the image, the size and the offset of the tiles, and the bands.
_SIZE = struct.Struct(">2x8IH")
# COD: the progression, the transform between bands, the decompositions, the code blocks, and the wavelet.
_STYLE = struct.Struct(">xB2x4BxB")
_REVERSIBLE_WAVELET = 1
_PROGRESSIONS = ("LRCP", "RLCP", "RPCL", "PCRL", "CPRL")
# A box starts with its length and its type. The length 1 says that one of 64 bits follows, and 0 "to the end".
_BOX = struct.Struct(">I4s")
_LONG_BOX = struct.Struct(">I4sQ")
# These boxes hold positions in the codestream or in the file, which would no longer be true.
_INDEX_BOXES = (b"ftbl", b"iptr", b"cidx", b"fidx")
# The bits of a sample that GDAL writes for each type. With more, OpenJPEG's integers may overflow.
_BITS = {"uint8": range(1, 9), "uint16": range(9, 17), "int16": range(9, 17)}
# OpenJPEG takes about 10 bytes for each sample of a tile, so larger tiles than this are divided.
_MAX_TILE_SAMPLES = 1 << 25
# The least side of a tile that GDAL writes, and the most tiles that a codestream can number.
_MIN_TILE_SIDE = 32
_MAX_TILES = 65535
# The most resolutions that GDAL writes, and the sides of a code block that the standard allows.
_RESOLUTIONS = range(1, 30)
_CODE_BLOCK_SIDES = (4, 8, 16, 32, 64, 128, 256, 512, 1024)


def locate(cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
    """Find the codestream and how it was coded, or keep the file whole if it is lossy or unusual."""
    with storage.open_binary(cube.href) as file:
        try:
            hole, start = _find_codestream(file)
            file.seek(start)
            details = _read_coding(list(_main_header(file)), samples) | {"boxed": start > 0}
            _creation_options(details, samples)
        except HsiAeError:
            raise
        except (ValueError, LookupError, struct.error) as error:
            return kept_whole(cube.href, error)
    return Placement([hole], is_exact=False, details=details)


def _find_codestream(file: BinaryIO) -> tuple[Run, int]:
    """Give the run of the codestream's box, or of a file that is a bare codestream, and where that starts."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if file.read(len(_SOC)) == _SOC:
        return (0, size), 0
    found = []
    position = 0
    while position + _BOX.size <= size:
        file.seek(position)
        head = file.read(_LONG_BOX.size)
        length, kind = _BOX.unpack_from(head)
        head_size = _LONG_BOX.size if length == 1 else _BOX.size
        length = _LONG_BOX.unpack(head)[2] if length == 1 else length or size - position
        if not head_size <= length <= size - position:
            break  # What follows is no box, and is kept as it is.
        if kind in _INDEX_BOXES:
            raise ValueError("it has an index of its codestream")
        if kind == b"jp2c":
            found.append(((position, length), position + head_size))
        position += length
    if len(found) != 1:
        raise ValueError("it does not have one whole codestream")
    return found[0]


def _main_header(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Give the markers of a codestream's header with their content, and stop after that of the first tile."""
    if file.read(len(_SOC)) != _SOC:
        raise ValueError("its codestream has no start")
    while (marker := file.read(len(_SOT))) != _SOT:
        (length,) = struct.unpack(">H", file.read(2))
        if length < 2:
            raise ValueError("its codestream is malformed")
        yield marker, file.read(length - 2)


def _read_coding(header: list[tuple[bytes, bytes]], samples: Scene) -> dict[str, Any]:
    """Take the details from a main header, or raise ``ValueError`` if GDAL cannot write its like."""
    segments = dict(header)
    width, height, left, top, tile_columns, tile_rows, *_, count = _SIZE.unpack_from(segments[_SIZ])
    progression, mixes_bands, levels, block_width, block_height, wavelet = _STYLE.unpack_from(segments[_COD])
    comments = [content.decode("latin-1") for marker, content in header if marker == _COM]
    # GDAL notes in a comment when it has cut a reversible codestream short.
    if wavelet != _REVERSIBLE_WAVELET or any("LOSSY settings" in comment for comment in comments):
        raise ValueError("it is lossy, and compressing its samples again would change them")
    # Each band has its sign and its bits less one in a byte, and then its steps across and down.
    bands = set(struct.iter_unpack("3B", segments[_SIZ][_SIZE.size :]))
    (depth, *steps), is_signed = min(bands), samples.meta.dtype.kind == "i"
    if len(bands) > 1 or steps != [1, 1] or left or top or (count, height, width) != samples.shape:
        raise ValueError("its bands differ in depth or do not fill one grid")
    if depth >> 7 != is_signed:
        raise ValueError("its samples are converted as they are read")
    return {
        "bits": (depth & 0x7F) + 1,
        "tile": [tile_rows, tile_columns],
        "resolutions": levels + 1,
        "code_block": [4 << block_height, 4 << block_width],
        "progression": _PROGRESSIONS[progression],
        "ycc": bool(mixes_bands),
        "comments": comments,
    }


def _creation_options(details: dict[str, Any], samples: Scene) -> dict[str, Any]:
    """Turn details into GDAL's options, or raise ``ValueError`` if they do not fit the samples."""
    count, height, width = samples.shape
    (rows, columns), (block_rows, block_columns) = details["tile"], details["code_block"]
    numbers = (rows, columns, block_rows, block_columns, details["bits"], details["resolutions"])
    if not all(type(number) is int and number > 0 for number in numbers):
        raise ValueError("a size is no count")
    if details["bits"] not in _BITS.get(samples.meta.dtype.name, ()):
        raise ValueError(f"GDAL does not write {details['bits']} bits of {samples.meta.dtype} without loss")
    if details["progression"] not in _PROGRESSIONS or details["resolutions"] not in _RESOLUTIONS:
        raise ValueError("its coding style is unknown")
    if block_rows not in _CODE_BLOCK_SIDES or block_columns not in _CODE_BLOCK_SIDES:
        raise ValueError("the size of its code blocks is unknown")
    rows, columns = max(min(rows, height), _MIN_TILE_SIDE), max(min(columns, width), _MIN_TILE_SIDE)
    while count * rows * columns > _MAX_TILE_SAMPLES and max(rows, columns) >= 2 * _MIN_TILE_SIDE:
        rows, columns = (math.ceil(rows / 2), columns) if rows >= columns else (rows, math.ceil(columns / 2))
    if math.ceil(height / rows) * math.ceil(width / columns) > _MAX_TILES:
        raise ValueError("it would have too many tiles")
    return {
        "codec": "J2K",
        "reversible": True,
        "quality": 100,
        "nbits": details["bits"],
        "blockysize": rows,
        "blockxsize": columns,
        # Each resolution halves a tile, which must keep a pixel.
        "resolutions": min(details["resolutions"], min(rows, columns).bit_length()),
        "codeblock_height": block_rows,
        "codeblock_width": block_columns,
        "progression": details["progression"],
        "ycc": bool(details["ycc"]),
    }


def fill(path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
    """Write a new codestream in the place of the old one, and move what follows it."""
    if is_kept_whole(placement):
        return
    details = placement.details
    try:
        ((start, length),) = placement.holes
        options = _creation_options(details, samples)
        comments = b"".join(_segment(_COM, text.encode("latin-1")) for text in details["comments"])
        is_boxed = details["boxed"]
    except (AttributeError, KeyError, TypeError, ValueError, struct.error) as error:
        raise DamagedError(f"the layout of a JPEG 2000 file is invalid: {error}") from None
    with scratch_folder(path) as folder, path.open("r+b") as file, (folder / "rest").open("w+b") as rest:
        plain = plain_copy(_Clipped(samples, details["bits"]), folder / "cube.tif")
        with limited_cache(samples.meta.nbytes):
            rasterio.shutil.copy(plain.href, folder / "cube.j2k", driver="JP2OpenJPEG", **options)
        file.seek(start + length)
        shutil.copyfileobj(file, rest)
        file.seek(start)
        _copy_codestream(folder / "cube.j2k", file, comments, is_boxed)
        rest.seek(0)
        shutil.copyfileobj(rest, file)
        file.truncate()


def _copy_codestream(path: Path, target: BinaryIO, comments: bytes, is_boxed: bool) -> None:
    """Copy a codestream with the original's comments in place of its own."""
    with path.open("rb") as source:
        segments = [_segment(marker, content) for marker, content in _main_header(source) if marker != _COM]
        header = b"".join([_SOC, *segments, comments, _SOT])
        size = len(header) + path.stat().st_size - source.tell()
        if is_boxed and size + _BOX.size < 2**32:
            target.write(_BOX.pack(size + _BOX.size, b"jp2c"))
        elif is_boxed:
            target.write(_LONG_BOX.pack(1, b"jp2c", size + _LONG_BOX.size))
        target.write(header)
        shutil.copyfileobj(source, target)


def _segment(marker: bytes, content: bytes) -> bytes:
    """Give a marker, then a length that counts its own two bytes, then the content."""
    return marker + struct.pack(">H", len(content) + 2) + content


class _Clipped(Subset):
    """A scene whose samples are held to a number of bits, which those of a lossy product may overstep."""

    def __init__(self, scene: Scene, bits: int) -> None:
        super().__init__(scene)
        self._lowest = -(2 ** (bits - 1)) if scene.meta.dtype.kind == "i" else 0
        self._highest = self._lowest + 2**bits - 1

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        return super()._read(window, bands).clip(self._lowest, self._highest)
