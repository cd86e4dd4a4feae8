"""Deflate streams, which HDF5's chunks, MATLAB's variables and gzip files all use."""

import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from stac_hsi_ae.delivery.placement import UnknownLayoutError
from stac_hsi_ae.errors import DamagedError

# The bytes that a stream is read and unpacked in. A few such pieces are all the memory that it takes.
PIECE_BYTES = 1 << 20
# The most bytes beside the samples in a stream. They go into the record's list, which is held in memory.
_MAX_SURROUNDING_BYTES = 8 << 20


def shuffle(data: bytes | memoryview, item_bytes: int) -> bytes:
    """Put the first bytes of all items first, then the second ones and so on, as HDF5's filter does."""
    return np.frombuffer(data, np.uint8).reshape(-1, item_bytes).T.tobytes()


def deflate_chunk(data: bytes, item_bytes: int, level: int) -> bytes:
    """Shuffle items and compress them."""
    return zlib.compress(shuffle(data, item_bytes), level)


def inflate_chunk(stored: bytes, item_bytes: int, max_bytes: int) -> bytes:
    """Undo ``deflate_chunk`` for a stranger's bytes, and never unpack more than ``max_bytes``."""
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(stored, max_bytes + 1)
    except zlib.error as error:
        raise DamagedError(f"a chunk cannot be unpacked: {error}") from None
    if not stream.eof or len(data) > max_bytes or len(data) % item_bytes:
        raise DamagedError("a chunk does not unpack to its stated size")
    return np.frombuffer(data, np.uint8).reshape(item_bytes, -1).T.tobytes()


def inflate_stream(file: BinaryIO, wbits: int) -> Iterator[bytes]:
    """Unpack the stream at a file's position in pieces, and leave the file at the stream's end.

    ``wbits`` names the stream's wrapper, as for ``zlib.decompressobj``.
    """
    stream = zlib.decompressobj(wbits)
    while not stream.eof:
        stored = stream.unconsumed_tail or file.read(PIECE_BYTES)
        try:
            piece = stream.decompress(stored, PIECE_BYTES)
        except zlib.error as error:
            raise UnknownLayoutError(f"its compressed bytes are damaged: {error}") from None
        if not stored and not piece and not stream.eof:
            raise UnknownLayoutError("its compressed bytes end early")
        yield piece
    file.seek(file.tell() - len(stream.unused_data))


def surrounding_bytes(pieces: Iterable[bytes], offset: int, length: int) -> tuple[bytes, bytes]:
    """Collect what an unpacked stream holds before and after the ``length`` bytes of samples at ``offset``."""
    before, after = bytearray(), bytearray()
    position = 0
    for piece in pieces:
        before += piece[: max(offset - position, 0)]
        after += piece[max(offset + length - position, 0) :]
        position += len(piece)
        if len(before) + len(after) > _MAX_SURROUNDING_BYTES:
            raise UnknownLayoutError(
                f"more than {_MAX_SURROUNDING_BYTES:,} other bytes are compressed together with its samples"
            )
    if position < offset + length:
        raise UnknownLayoutError("its compressed bytes end early")
    return bytes(before), bytes(after)


def deflate_stream(pieces: Iterable[bytes], file: BinaryIO, level: int, wbits: int) -> None:
    """Compress pieces as one stream, at a file's position."""
    stream = zlib.compressobj(level, wbits=wbits)
    for piece in pieces:
        file.write(stream.compress(piece))
    file.write(stream.flush())
