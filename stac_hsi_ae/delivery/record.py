"""The asset ``original``: the list of a source's files, and their bytes that are not samples.

docs/format-original.md is the specification.
"""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import zstandard

from stac_hsi_ae import storage
from stac_hsi_ae.codec import container, packing
from stac_hsi_ae.delivery.formats import FORMATS
from stac_hsi_ae.delivery.placement import Placement, Run, runs_between
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from stac_hsi_ae.scene.metadata import MAX_BANDS

ASSET_KEY = "original"

# The kept bytes are compressed in blocks of this size, which bounds the memory of writing and of reading.
BLOCK_BYTES = 8 << 20
# What a stranger's list of files may unpack to. It leaves room for about a million holes.
MAX_LIST_BYTES = 16 << 20
# Up to this many bytes, the slowest level of Zstandard takes less time than encoding a small scene.
_SMALL_BYTES = 256 << 10
_SMALL_LEVEL = 19
_LARGE_LEVEL = 3
# Bytes in a path, as on Linux.
_MAX_PATH_BYTES = 4096
# Seconds before or after 1970, which is some 30,000 years and well within what ``os.utime`` takes.
_MAX_SECONDS = 1e12


@dataclass(frozen=True)
class KeptCube:
    """The samples that were left out of a file.

    Attributes
    ----------
    format : str
        One of ``delivery.formats.FORMATS``.
    bands : list of int
        For each band of the file, its index in the product.
    placement : Placement
        Where they lay.
    """

    format: str
    bands: list[int]
    placement: Placement


@dataclass(frozen=True)
class KeptFile:
    """One file of a source. With none of ``cube``, ``asset`` and ``lost``, the record holds all of it.

    Attributes
    ----------
    path : str
        Its name, after any folders between it and the folder that was encoded, with forward slashes.
    size : int
        Its size in bytes.
    sha256 : str
        The hash of its content, in hexadecimal.
    modified : float or None
        When it was last changed, in seconds since 1970.
    cube : KeptCube or None
        The samples that the product holds. The record holds the rest of the file.
    asset : str or None
        The key of the companion asset that is a copy of the file.
    lost : str or None
        Why the file cannot be rebuilt.
    """

    path: str
    size: int
    sha256: str
    modified: float | None = None
    cube: KeptCube | None = None
    asset: str | None = None
    lost: str | None = None

    @property
    def kept_runs(self) -> list[Run]:
        """The runs of the file that the record holds."""
        if self.asset is not None or self.lost is not None:
            return []
        return runs_between(self.cube.placement.holes if self.cube else [], self.size)

    @property
    def kept_size(self) -> int:
        """The number of bytes in those runs."""
        return sum(length for _, length in self.kept_runs)


def write_record(path: Path, files: list[KeptFile], source_digest: str, kept: Iterable[bytes]) -> None:
    """Write the asset.

    Parameters
    ----------
    path : Path
        The file to write.
    files : list of KeptFile
        The source's files.
    source_digest : str
        That of the product, which ties the two together.
    kept : iterable of bytes
        The ``kept_runs`` of all files in their order, in pieces of any size.
    """
    entries = [_to_json(file) for file in files]
    listing = json.dumps({"source_digest": source_digest, "files": entries}, separators=(",", ":"))
    if len(listing) > MAX_LIST_BYTES:
        raise HsiAeError(
            f"the list of the source's files takes more than the limit of {MAX_LIST_BYTES:,} bytes"
        )
    total = sum(file.kept_size for file in files)
    compressor = zstandard.ZstdCompressor(_SMALL_LEVEL if total <= _SMALL_BYTES else _LARGE_LEVEL)
    with path.open("wb") as file:
        writer = container.ContainerWriter(file, container.ORIGINAL, 1 + math.ceil(total / BLOCK_BYTES))
        writer.add("files", packing.deflate(listing.encode()))
        for number, block in enumerate(_in_blocks(kept, total)):
            writer.add(f"b{number}", compressor.compress(block))
        writer.finish()


def _in_blocks(pieces: Iterable[bytes], total: int) -> Iterator[bytes]:
    pending = bytearray()
    received = 0
    for piece in pieces:
        pending += piece
        received += len(piece)
        while len(pending) >= BLOCK_BYTES:
            yield bytes(pending[:BLOCK_BYTES])
            del pending[:BLOCK_BYTES]
    if received != total:
        raise HsiAeError(f"the source changed while it was read: it gave {received:,} bytes of {total:,}")
    if pending:
        yield bytes(pending)


class Record:
    """Reads the asset, and raises ``DamagedError`` for anything that ``write_record`` would not write.

    Parameters
    ----------
    href : str
        The asset's path or URL.

    Attributes
    ----------
    files : list of KeptFile
        The source's files.
    source_digest : str
        That of the product to which it belongs.
    """

    def __init__(self, href: str) -> None:
        fetch = partial(storage.read_bytes, href)
        self._container = container.Container(fetch, storage.size(href), container.ORIGINAL)
        listing = packing.json_object(packing.inflate(self._container.read("files"), MAX_LIST_BYTES))
        try:
            self.source_digest = _typed(listing["source_digest"], str)
            self.files = _files_from_json(listing["files"])
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedError(f"its list of files is invalid: {error}") from None
        self._starts = {}
        self._total = 0
        for file in self.files:
            self._starts[file.path] = self._total
            self._total += file.kept_size
        if len(self._container) != 1 + math.ceil(self._total / BLOCK_BYTES):
            raise DamagedError("it does not hold the bytes that it lists")
        # Many small files share one block, so the last one is kept with its number.
        self._recent_block = (-1, b"")

    def kept_pieces(self, file: KeptFile) -> Iterator[tuple[int, bytes]]:
        """Give the kept bytes of one of the files in pieces, each after its position in that file."""
        place = self._starts[file.path]
        for position, length in file.kept_runs:
            end = position + length
            while position < end:
                number, offset = divmod(place, BLOCK_BYTES)
                piece = self._block(number)[offset : offset + end - position]
                yield position, piece
                position += len(piece)
                place += len(piece)

    def _block(self, number: int) -> bytes:
        recent_number, block = self._recent_block
        if recent_number != number:
            block = self._unpack_block(number)
            self._recent_block = (number, block)
        return block

    def _unpack_block(self, number: int) -> bytes:
        size = min(BLOCK_BYTES, self._total - number * BLOCK_BYTES)
        frame = self._container.read(f"b{number}")
        try:
            # The library unpacks to the size that the frame states, so that is checked first.
            if zstandard.frame_content_size(frame) != size:
                raise DamagedError(f"section b{number} is not of the size that the list states")
            return zstandard.decompress(frame)
        except zstandard.ZstdError as error:
            raise DamagedError(f"section b{number} cannot be unpacked: {error}") from None


def _to_json(file: KeptFile) -> dict[str, Any]:
    entry = {name: value for name, value in vars(file).items() if value is not None}
    if file.cube:
        bands, placement = file.cube.bands, file.cube.placement
        is_in_order = bands == list(range(bands[0], bands[0] + len(bands)))
        # Lengths repeat where positions do not, so holes are stored as bytes kept, bytes left out, and so on.
        lengths, end = [], 0
        for start, length in placement.holes:
            lengths += [start - end, length]
            end = start + length
        entry["cube"] = {
            "format": file.cube.format,
            "bands": {"first": bands[0], "count": len(bands)} if is_in_order else bands,
            "lengths": lengths,
            "exact": placement.is_exact,
            "details": placement.details,
        }
    return entry


def _files_from_json(entries: Any) -> list[KeptFile]:
    files: dict[str, KeptFile] = {}
    bands: list[int] = []
    # An .ovr file holds the overviews of bands that another file holds too.
    overview_bands: list[int] = []
    for entry in _typed(entries, list):
        file = _from_json(entry)
        if files.setdefault(file.path, file) is not file:
            raise ValueError(f"{file.path!r} is listed twice")
        if file.cube and file.path.lower().endswith(".ovr"):
            overview_bands += file.cube.bands
        elif file.cube:
            bands += file.cube.bands
        if max(len(bands), len(overview_bands)) > MAX_BANDS:
            raise ValueError(f"there are more than {MAX_BANDS:,} bands")
    if len(set(bands)) < len(bands) or len(set(overview_bands)) < len(overview_bands):
        raise ValueError("a band is listed twice")
    if not files:
        raise ValueError("it is empty")
    return list(files.values())


def _from_json(entry: Any) -> KeptFile:
    entry = _typed(entry, dict)
    size = _count(entry["size"])
    if not re.fullmatch(r"[0-9a-f]{64}", entry["sha256"]):
        raise ValueError("a hash is no SHA-256")
    if len(entry.keys() & {"cube", "asset", "lost"}) > 1:
        raise ValueError("a file is kept in two ways")
    modified = _typed(entry.get("modified"), int, float, type(None))
    if modified is not None and not abs(modified) <= _MAX_SECONDS:
        raise ValueError("a time is out of range")
    return KeptFile(
        checked_path(entry["path"]),
        size,
        entry["sha256"],
        modified,
        _cube_from_json(entry["cube"], size) if "cube" in entry else None,
        _typed(entry["asset"], str) if "asset" in entry else None,
        _typed(entry["lost"], str) if "lost" in entry else None,
    )


def _cube_from_json(entry: Any, size: int) -> KeptCube:
    if entry["format"] not in FORMATS:
        raise ValueError(f"the format {entry['format']!r} is unknown; upgrade stac-hsi-ae")
    bands = entry["bands"]
    if isinstance(bands, dict):
        bands = range(_count(bands["first"]), bands["first"] + _count(bands["count"]))[: MAX_BANDS + 1]
    if not _typed(bands, list, range):
        raise ValueError("a cube has no bands")
    lengths = [_count(length) for length in _typed(entry["lengths"], list)]
    if 0 in lengths[1:]:
        raise ValueError("a hole is empty, or touches another")
    holes, end = [], 0
    for kept, left_out in zip(lengths[::2], lengths[1::2], strict=True):
        holes.append((end + kept, left_out))
        end += kept + left_out
    if end > size:
        raise ValueError("samples lie beyond the end of their file")
    placement = Placement(holes, _typed(entry["exact"], bool), _typed(entry["details"], dict))
    return KeptCube(entry["format"], [_count(band) for band in bands], placement)


def checked_path(path: Any) -> str:
    """Raise ``ValueError`` unless a path stays inside its folder, and off the record that ``restore`` leaves.

    A backslash is part of a name, but some stores take it for a slash, so it must be harmless as one too.
    """
    if len(os.fsencode(_typed(path, str))) > _MAX_PATH_BYTES:
        raise ValueError("a path is too long")
    names = set(re.split(r"[/\\]", path.casefold()))
    if "\0" in path or names & {"", ".", ".."}:
        raise ValueError(f"{path!r} is no relative path")
    if RESTORE_RECORD in names:
        raise ValueError(f"the name {RESTORE_RECORD} is reserved")
    return path


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(f"expected {types[0].__name__}, found {type(value).__name__}")
    return value


def _count(value: Any) -> int:
    if not 0 <= _typed(value, int) < 2**63:
        raise ValueError(f"{value} is no count")
    return value
