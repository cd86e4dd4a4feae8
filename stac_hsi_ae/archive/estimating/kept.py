"""The room that an archive gives to what a source holds beside its samples, in every mode alike."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.archive.estimating.survey import golden_fractions
from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.catalog.items import to_bytes
from stac_hsi_ae.codec import packing
from stac_hsi_ae.delivery.formats import FORMATS, cube_format
from stac_hsi_ae.delivery.placement import Placement, UnknownLayoutError, merge_runs, runs_between
from stac_hsi_ae.delivery.record import KeptFile, write_record
from stac_hsi_ae.scene.base import CubeFile, Scene, Subset

# Bytes: an asset's entry in an Item, with its href and checksum.
_ASSET_ENTRY_BYTES = 300
# Bytes: a file's deflated entry in the record, most of which is its hash.
_FILE_ENTRY_BYTES = 80
# Of more kept bytes than these pieces hold, only the pieces are compressed.
_PIECES = 16
_PIECE_BYTES = 128 << 10


class Kept(NamedTuple):
    """What is kept of one source beside its samples and its companion files.

    Attributes
    ----------
    size : int
        The bytes of the asset ``original``, of companions that are taken out of the source's own file, and
        of what the Item says of all these.
    lost : list of str
        A phrase for each file that could not be rebuilt.
    """

    size: int
    lost: list[str]


def measure_kept(scene: Scene, source: object, scratch: Path) -> Kept:
    """Find the bytes of a scene's files that are not samples, and compress a sample of them as ``encode`` does."""
    size = len(to_bytes(inherit.properties(source))) if isinstance(source, Document) else 0
    if not scene.files:
        return Kept(size, [])
    companions = scene.companions
    size += sum(storage.size(href) for key, href in companions.items() if key not in scene.companion_files)
    size += _ASSET_ENTRY_BYTES * (1 + len(companions))
    size += _FILE_ENTRY_BYTES * (len(scene.files) + len(scene.companion_files))

    cubes = {cube.href: cube for cube in scene.cube_files}
    lost = [] if cubes else ["its files, since their reader does not say where the samples lie"]
    runs: list[tuple[str, int, int]] = []
    placements = []
    for href in scene.files if cubes else ():
        if href in companions.values():
            continue
        holes = []
        if href in cubes:
            try:
                placement = _locate(cubes[href], scene, companions)
            except UnknownLayoutError as error:
                lost.append(f"the file {storage.file_name(href)}, since {error}")
                continue
            holes = merge_runs(placement.holes)
            placements.append([np.diff(np.cumsum(holes, axis=-1).ravel()).tolist(), placement.details])
        runs += [(href, start, length) for start, length in runs_between(holes, storage.size(href))]
    size += len(packing.deflate(json.dumps(placements).encode()))
    return Kept(size + _compressed_size(runs, scratch / "original.hso"), lost)


def _locate(cube: CubeFile, scene: Scene, companions: dict[str, str]) -> Placement:
    bands = [band for band in cube.bands if band is not None]
    if len(bands) < len(cube.bands):
        raise UnknownLayoutError(f"{len(cube.bands) - len(bands)} of its bands were left out")
    if cube.format not in FORMATS:
        raise UnknownLayoutError(f"files of the format {cube.format} cannot be rebuilt")
    return cube_format(cube.format).locate(cube, Subset(scene, bands=bands), companions)


def _compressed_size(runs: list[tuple[str, int, int]], path: Path) -> int:
    """Give the size of a record of these (href, start, length) runs, from a record of pieces of them."""
    ends = np.cumsum([length for _, _, length in runs], dtype=np.int64)
    total = int(ends[-1]) if runs else 0
    spans = [(0, total)]
    if total > _PIECES * _PIECE_BYTES:
        starts = np.sort(golden_fractions(_PIECES) * (total - _PIECE_BYTES)).astype(np.int64)
        spans = [(start, start + _PIECE_BYTES) for start in starts.tolist()]
    sample = b"".join(piece for start, end in spans for piece in _read_span(runs, ends, start, end))
    write_record(path, [KeptFile("sample", len(sample), "", None)], "", [sample])
    return round(path.stat().st_size * max(total, 1) / max(len(sample), 1))


def _read_span(runs: list[tuple[str, int, int]], ends: np.ndarray, start: int, end: int) -> Iterator[bytes]:
    """Read from ``start`` to ``end`` of runs that are laid end to end, given where each then ends."""
    number = int(np.searchsorted(ends, start, side="right"))
    while start < end:
        href, position, length = runs[number]
        run_end = int(ends[number])
        stop = min(end, run_end)
        yield storage.read_bytes(href, position + length - (run_end - start), stop - start)
        start = stop
        number += 1
