"""The steps by which samples get into a container: in place, or by way of a temporary file beside it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from stac_hsi_ae.delivery.formats._deflate import PIECE_BYTES
from stac_hsi_ae.delivery.formats._details import Details, read_binary, read_count
from stac_hsi_ae.delivery.formats.raw import raw_layout
from stac_hsi_ae.delivery.placement import Placement, Run, UnknownLayoutError
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.writers import write_samples


def order_details(cube: CubeFile, samples: Scene, stored_type: np.dtype, count: int) -> dict[str, Any]:
    """State the order of the axes and of the bytes, for an array of ``count`` items that holds the samples."""
    # netCDF may store the bits of unsigned integers as signed ones.
    is_same_type = stored_type.name.removeprefix("u") == samples.meta.dtype.name.removeprefix("u")
    if not is_same_type or count * stored_type.itemsize != samples.meta.nbytes:
        raise UnknownLayoutError("its array does not have the type and the size of the scene")
    return {"order": list(cube.order), "big_endian": stored_type.str[0] == ">"}


def write_in_place(path: Path, details: Details, samples: Scene, gap: int = 0) -> None:
    """Write the samples from the details' ``offset`` on, with ``gap`` bytes between the planes."""
    layout = replace(raw_layout(samples, dict(details), read_count(details, "offset")), gap=gap)
    if layout.end > path.stat().st_size:
        raise DamagedError("samples lie beyond the end of their file")
    write_samples(samples, path, layout)


@contextmanager
def folder_beside(path: Path) -> Iterator[Path]:
    """Make a temporary folder on the disk that has to have room for a file."""
    with tempfile.TemporaryDirectory(prefix=".stac-hsi-ae-", dir=path.parent) as folder:
        yield Path(folder)


@contextmanager
def spooled_samples(path: Path, details: Details, samples: Scene) -> Iterator[Path]:
    """Write the samples in their stored order to a temporary file beside ``path``.

    A product's tile holds all bands, so to read it in any other order would decode it many times.
    """
    layout = raw_layout(samples, dict(details), offset=0)
    with folder_beside(path) as folder:
        spool = folder / "samples"
        spool.touch()
        write_samples(samples, spool, layout)
        yield spool


def unpacked_pieces(spool: Path, details: Details) -> Iterator[bytes]:
    """Give what a compressed stream holds: the details' ``before``, the spooled samples, and their ``after``."""
    before, after = read_binary(details, "before"), read_binary(details, "after")
    yield before
    with spool.open("rb") as file:
        while piece := file.read(PIECE_BYTES):
            yield piece
    yield after


def only_hole(path: Path, placement: Placement) -> Run:
    """Give the one hole that a compressed stream leaves."""
    if len(placement.holes) != 1 or sum(placement.holes[0]) > path.stat().st_size:
        raise DamagedError("the room for the samples is not one run of their file")
    return placement.holes[0]


@contextmanager
def tail_set_aside(path: Path, start: int) -> Iterator[None]:
    """Cut a file off at ``start``, and afterwards append that tail to whatever the file has become."""
    with tempfile.TemporaryFile(dir=path.parent) as tail:
        with path.open("r+b") as file:
            file.seek(start)
            shutil.copyfileobj(file, tail, PIECE_BYTES)
            file.truncate(start)
        yield
        tail.seek(0)
        with path.open("ab") as file:
            shutil.copyfileobj(tail, file, PIECE_BYTES)
