"""The room that an archive gives to what a source holds beside its samples, in every mode alike."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.archive.estimating.spreading import golden_fractions
from stac_hsi_ae.archive.product_item import not_restored
from stac_hsi_ae.archive.source_files import SourceFiles, find_files
from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.documents import Document
from stac_hsi_ae.catalog.items import to_bytes
from stac_hsi_ae.codec import packing
from stac_hsi_ae.delivery.formats import FORMATS, cube_format
from stac_hsi_ae.delivery.placement import UnknownLayoutError, merge_runs
from stac_hsi_ae.delivery.record import ASSET_KEY, KeptCube, KeptFile, write_record
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.sources.finding import FoundSource
from stac_hsi_ae.sources.options import SourceOptions

# Bytes: an asset's entry in an Item, with its href and checksum.
_ASSET_ENTRY_BYTES = 300
# Bytes: a file's deflated entry in the record, and its hash in the Item.
_FILE_ENTRY_BYTES = 100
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
    not_kept : list of str
        What the Item would list as not kept.
    """

    size: int
    not_kept: list[str]


def list_files(scene: Scene, found: SourceFiles) -> dict[str, KeptFile]:
    """Describe a source's files by href, as far as that takes no reading. They have no hash and no ``cube``."""
    asset_keys = {href: key for key, href in scene.companion_files.items()}
    cubes = {cube.href: cube for cube in scene.cube_files}
    can_rebuild = bool(found.product) or (
        bool(cubes) and all(cube.format in FORMATS for cube in cubes.values())
    )
    files = {}
    for href in found.read_whole:
        lost = None
        if href in cubes and None in cubes[href].bands:
            lost = "some of its bands are left out"
        elif href in scene.files and href not in asset_keys and not can_rebuild:
            lost = "files of its format cannot be rebuilt"
        with suppress(FileNotFoundError):  # ``encode`` notes a missing companion, and goes on.
            files[href] = KeptFile(
                storage.file_name(href), storage.size(href), "", asset=asset_keys.get(href), lost=lost
            )
    return files


def measure_kept(source: FoundSource, scene: Scene, options: SourceOptions, scratch: Path) -> Kept:
    """Find the bytes of a scene's files that are not samples, and compress a sample of them as ``encode`` does."""
    found = find_files(source, scene, options)
    files = list_files(scene, found)
    companions = scene.companions
    size = len(to_bytes(inherit.properties(source))) if isinstance(source, Document) else 0
    size += sum(storage.size(href) for key, href in companions.items() if key not in scene.companion_files)
    size += _ASSET_ENTRY_BYTES * (bool(files) + len(companions))
    if found.product:
        # Its record is carried over.
        record = found.product.product.hrefs.get(ASSET_KEY)
        size += storage.size(record) if record else 0
    elif files:
        for cube in scene.cube_files:
            if files[cube.href].lost is None:
                files[cube.href] = _without_samples(files[cube.href], cube, scene, companions)
        size += _record_size(files, scratch / "original.hso")
    return Kept(size, not_restored(found.not_kept, list(files.values())))


def _without_samples(file: KeptFile, cube: CubeFile, scene: Scene, companions: dict[str, str]) -> KeptFile:
    bands = [band for band in cube.bands if band is not None]
    try:
        placement = cube_format(cube.format).locate(cube, Subset(scene, bands=bands), companions)
    except UnknownLayoutError as error:
        return replace(file, lost=str(error))
    return replace(
        file, cube=KeptCube(cube.format, bands, replace(placement, holes=merge_runs(placement.holes)))
    )


def _record_size(files: dict[str, KeptFile], path: Path) -> int:
    placements = [file.cube.placement for file in files.values() if file.cube]
    # A record lists the lengths of the runs that are kept and left out.
    listing = [
        [np.diff(np.cumsum(each.holes, axis=-1).ravel()).tolist(), each.details] for each in placements
    ]
    listing_bytes = len(packing.deflate(json.dumps(listing).encode())) + _FILE_ENTRY_BYTES * len(files)
    runs = [(href, start, length) for href, file in files.items() for start, length in file.kept_runs]
    return listing_bytes + _compressed_size(runs, path)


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
