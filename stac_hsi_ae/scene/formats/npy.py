"""NumPy's .npy files."""

import math
import os
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.formats.axes import (
    AxesOption,
    fortran_order,
    guess_axes,
    parse_axes,
    reorder,
    shown_axes,
)
from stac_hsi_ae.scene.formats.raw import Layout, RawScene
from stac_hsi_ae.scene.metadata import BAND_FIRST, Metadata


class NpyHeader(NamedTuple):
    """What the start of a .npy file says, the bytes before its samples, and those of the whole file."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    offset: int
    file_size: int


def read_npy_header(href: str) -> NpyHeader:
    """Read the header of a .npy file."""
    with storage.open_binary(href) as file:
        try:
            read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, is_fortran, dtype = read(file)
        except HsiAeError:
            raise
        except (ValueError, TokenError) as error:
            raise HsiAeError(f"cannot read {storage.redact(href)}: {error}") from None
        offset = file.tell()
        return NpyHeader(shape, is_fortran, dtype, offset, file.seek(0, os.SEEK_END))


def open_npy(href: str, axes: AxesOption | None = None) -> Scene:
    """Open a .npy file. Without ``axes``, their order is inferred from the samples or the shape."""
    label = storage.redact(href)
    header = read_npy_header(href)
    shape = header.shape
    end = header.offset + math.prod(shape) * header.dtype.itemsize
    if header.file_size < end and not header.dtype.hasobject:  # Objects are refused for their type.
        raise HsiAeError(
            f"{label} holds {header.file_size:,} bytes but its header describes {end:,}; the file is incomplete"
        )
    if axes is not None:
        order, shape = parse_axes(axes, shape)
    elif len(shape) == 3:
        can_map = not storage.is_remote(href) and not header.dtype.hasobject and min(shape) > 0
        shown = shown_axes(np.load(href, mmap_mode="r")) if can_map else None
        order = shown or guess_axes(shape, label)
    else:
        raise HsiAeError(
            f"{label} has the shape {shape}, but a scene has three axes; "
            "unfold a matrix with its lengths, as in `axes='row=95,column=95,band'`"
        )
    stored = fortran_order(order, len(header.shape)) if header.is_fortran else order
    layout = Layout(stored, reorder(shape, order, stored), header.dtype, header.offset)
    meta = Metadata.plain(reorder(shape, order, BAND_FIRST), header.dtype, axes=order)
    return RawScene(href, layout, meta, stem(href), cube_files=[layout.cube_file(href)])


def create_npy(path: Path, meta: Metadata) -> Layout:
    """Write the header of a .npy file, and return where the samples go.

    If the source was a bare array, the axes are in its order.
    """
    shape = reorder(meta.shape, BAND_FIRST, meta.axes)
    with open(path, "wb") as file:
        npy.write_array_header_1_0(file, {"descr": meta.dtype.str, "fortran_order": False, "shape": shape})
        return Layout.of(meta, meta.axes, file.tell())
