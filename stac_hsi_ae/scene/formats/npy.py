"""NumPy's .npy files."""

import math
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.formats.axes import fortran_order, guess_axes, parse_axes, shown_axes
from stac_hsi_ae.scene.formats.raw import Layout, RawScene, scene_shape
from stac_hsi_ae.scene.metadata import Metadata


def read_npy_header(href: str) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The shape, whether the order is Fortran's, the type, and where the samples start."""
    with storage.open_binary(href) as file:
        try:
            read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            return *read(file), file.tell()
        except (ValueError, TokenError) as error:
            raise HsiAeError(f"cannot read {storage.redact(href)}: {error}") from None


def open_npy(href: str, axes: str | Sequence[str] | None = None) -> Scene:
    label = storage.redact(href)
    shape, fortran, dtype, offset = read_npy_header(href)
    ndim = len(shape)
    if not dtype.hasobject and (size := storage.size(href)) < (
        end := offset + math.prod(shape) * dtype.itemsize
    ):
        raise HsiAeError(
            f"{label} holds {size:,} bytes but its header describes {end:,}; the file is incomplete"
        )
    if axes is not None:
        order, shape = parse_axes(axes, shape)
    elif ndim == 3:
        mappable = not (storage.is_remote(href) or dtype.hasobject) and min(shape) > 0
        order = (mappable and shown_axes(np.load(href, mmap_mode="r"))) or guess_axes(shape, label)
    else:
        raise HsiAeError(
            f"{label} has the shape {shape}, but a scene has three axes; "
            "unfold a matrix with its lengths, as in `axes='row=95,column=95,band'`"
        )
    stored = fortran_order(order, ndim) if fortran else order
    layout = Layout(stored, tuple(shape[order.index(axis)] for axis in stored), dtype, offset)
    meta = Metadata.plain(scene_shape(layout), dtype, axes=order)
    return RawScene(href, layout, meta, stem(href))


def create_npy(path: Path, meta: Metadata) -> Layout:
    """Write the header of a file whose axes are in the order of the source's, if that was an array."""
    layout = Layout.of(meta, meta.axes)
    with open(path, "wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": meta.dtype.str, "fortran_order": False, "shape": layout.shape}
        )
        return Layout.of(meta, meta.axes, file.tell())
