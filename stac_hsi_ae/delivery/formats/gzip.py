"""Raw samples in a gzip file, as in compressed ENVI."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats._deflate import deflate_stream, inflate_stream, surrounding_bytes
from stac_hsi_ae.delivery.formats._details import binary_text, read_count
from stac_hsi_ae.delivery.formats._writing import only_hole, spooled_samples, tail_set_aside, unpacked_pieces
from stac_hsi_ae.delivery.placement import Placement, UnknownLayoutError
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile

_SIGNATURE = b"\x1f\x8b"
# The start of a header, of which only the flags and the hint at the level matter here (RFC 1952).
_HEADER = struct.Struct("<3xB4xBx")
_HAS_CHECKSUM = 2
_HAS_EXTRA = 4
_HAS_NAME = 8
_HAS_COMMENT = 16
_LEVEL_BY_HINT = {2: zlib.Z_BEST_COMPRESSION, 4: zlib.Z_BEST_SPEED}
_DEFAULT_LEVEL = 6
# zlib's ``wbits`` for a stream with gzip's header and trailer, and for one with neither.
_GZIP_WBITS = 16 + zlib.MAX_WBITS
_BARE_WBITS = -zlib.MAX_WBITS


def locate(cube: CubeFile, samples: Scene, companions: Mapping[str, str]) -> Placement:
    """Leave out the compressed stream, and note what it holds beside the samples."""
    with storage.reading_whole([cube.href]), storage.open_binary(cube.href) as file:
        flags, hint = _HEADER.unpack(file.read(_HEADER.size))
        _skip_header_fields(file, flags)
        start = file.tell()
        file.seek(0)
        pieces = _members(file, may_be_several=not flags & _HAS_EXTRA)
        before, after = surrounding_bytes(pieces, cube.offset, samples.meta.nbytes)
        end = file.tell()
    details = {
        "order": list(cube.order),
        "big_endian": cube.is_big_endian,
        "level": _LEVEL_BY_HINT.get(hint, _DEFAULT_LEVEL),
        "before": binary_text(before),
        "after": binary_text(after),
    }
    return Placement([(start, end - start)], is_exact=False, details=details)


def fill(path: Path, placement: Placement, samples: Scene, companions: Mapping[str, str]) -> None:
    """Compress the samples into one member, behind the kept header."""
    start, length = only_hole(path, placement)
    level = read_count(placement.details, "level")
    if level > zlib.Z_BEST_COMPRESSION:
        raise DamagedError(f"gzip has no level {level}")
    with (
        spooled_samples(path, placement.details, samples) as spool,
        tail_set_aside(path, start + length),
        path.open("r+b") as file,
    ):
        file.seek(start)
        deflate_stream(unpacked_pieces(spool, placement.details), file, level, _BARE_WBITS)
        checksum = size = 0
        for piece in unpacked_pieces(spool, placement.details):
            checksum = zlib.crc32(piece, checksum)
            size += len(piece)
        file.write(struct.pack("<II", checksum, size % 2**32))
        file.truncate()


def _skip_header_fields(file: BinaryIO, flags: int) -> None:
    if flags & _HAS_EXTRA:
        file.read(int.from_bytes(file.read(2), "little"))
    for has_text in (_HAS_NAME, _HAS_COMMENT):
        if flags & has_text:
            _skip_text(file)
    if flags & _HAS_CHECKSUM:
        file.read(2)


def _skip_text(file: BinaryIO) -> None:
    while file.read(1) not in (b"\0", b""):
        pass


def _members(file: BinaryIO, may_be_several: bool) -> Iterator[bytes]:
    """Unpack the members that follow each other, and leave the file at the end of the last."""
    while True:
        yield from inflate_stream(file, _GZIP_WBITS)
        end = file.tell()
        while (byte := file.read(1)) == b"\0":  # Zeros may pad a member.
            pass
        if byte + file.read(1) != _SIGNATURE:
            file.seek(end)
            return
        if not may_be_several:
            # bgzip states each member's length there, which would be wrong for the one member of ``fill``.
            raise UnknownLayoutError("it is gzipped in blocks that its headers describe")
        file.seek(file.tell() - len(_SIGNATURE))
