"""The companion that carries all of an HDF5 or netCDF file but its cube."""

import math
import os
import shutil
import tempfile
import weakref
from pathlib import Path

import h5py

from stac_hsi_ae import storage
from stac_hsi_ae.scene.formats.hdf5.file import (
    DIMENSION_LINKS,
    Hdf5Source,
    as_text,
    datasets,
    dimension_scales,
    nodes,
    skipping_odd_content,
    stored_chunks,
)

ANCILLARY_KEY = "ancillary"
# The most bytes in a chunk of an array that had no chunks. It is the size of HDF5's usual cache of chunks.
_RUN_BYTES = 1 << 20


class Ancillary:
    """A temporary copy of a file without the arrays ``cubes``, which is removed with this object.

    Each process writes and removes its own copy, since any other may end first or run on another machine.
    """

    def __init__(self, source: Hdf5Source, *cubes: str) -> None:
        self._source = source
        self._cubes = cubes
        self._paths: dict[int, str] = {}  # by the id of the process

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Ancillary, (self._source, *self._cubes)

    def path(self) -> str:
        """Give the path of the copy, which is written on the first call."""
        process = os.getpid()
        if process not in self._paths:
            folder = tempfile.mkdtemp(prefix="stac-hsi-ae-")
            weakref.finalize(self, _remove_own_folder, folder, process)
            suffix = Path(storage.file_name(self._source.href)).suffix.lower()
            path = os.path.join(folder, f"ancillary{suffix}")
            with self._source.open() as file:
                _copy_without(file, self._cubes, path)
            self._paths.setdefault(process, path)  # Another thread may have finished first.
        return self._paths[process]


def _remove_own_folder(folder: str, process: int) -> None:
    if os.getpid() == process:  # A forked child inherits its parent's finalizers.
        shutil.rmtree(folder, ignore_errors=True)


def _copy_without(file: h5py.File, cubes: tuple[str, ...], path: str) -> None:
    """Write every group, attribute and array but the cubes, compressed, with the dimensions still attached.

    References mean nothing in another file, so they are left out, like links and what h5py cannot copy.
    """
    arrays = {name: node for name, node in datasets(file).items() if name not in cubes}
    groups = {name: node for name, node in nodes(file).items() if isinstance(node, h5py.Group)}
    with h5py.File(path, "w") as copy:
        for name in groups:
            copy.require_group(name)
        for name, array in arrays.items():
            with skipping_odd_content():
                _copy_array(array, copy, name)
        arrays = {name: array for name, array in arrays.items() if name in copy}
        for name, node in {"/": file, **groups, **arrays}.items():
            with skipping_odd_content():
                if name in arrays and node.is_scale:
                    copy[name].make_scale(as_text(node.attrs.get("NAME", "")))
            _copy_attributes(node, copy[name])
        for name, array in arrays.items():
            with skipping_odd_content():
                _attach_scales(array, copy[name])


def _copy_array(array: h5py.Dataset, copy: h5py.File, name: str) -> None:
    """Copy an array so that its stored bytes can be made from the copy's, which spares keeping them twice."""
    is_filtered = array.id.get_create_plist().get_nfilters() > 0
    if array.ndim and array.size and array.dtype.kind in "iuf" and not is_filtered:
        _compress_array(array, copy, name)
    elif not array.dtype.hasobject:
        copy.copy(array, name, without_attrs=True)
    elif not _holds_references(array.id):  # HDF5's own copy breaks the fill value of text.
        copy.create_dataset(name, data=array[()], dtype=array.dtype)


def _compress_array(array: h5py.Dataset, copy: h5py.File, name: str) -> None:
    """Compress the chunks that an array has, or else runs of it."""
    target = copy.create_dataset(
        None,
        array.shape,
        array.dtype,
        maxshape=array.maxshape if array.chunks else None,
        chunks=array.chunks or _run_shape(array.shape, array.dtype.itemsize),
        fillvalue=array.fillvalue,
        compression="gzip",
        shuffle=True,
    )
    if array.chunks:
        for chunk in stored_chunks(array):
            sides = zip(chunk.chunk_offset, array.chunks, strict=True)
            cut = tuple(slice(first, first + side) for first, side in sides)
            target[cut] = array[cut]
    elif array.id.get_storage_size():  # A bare netCDF dimension is an array that was never written.
        for cut in target.iter_chunks():
            target[cut] = array[cut]
    copy[name] = target  # Only a whole copy gets a name.


def _run_shape(shape: tuple[int, ...], item_bytes: int) -> tuple[int, ...]:
    """Choose chunks whose items follow each other in the array."""
    room = _RUN_BYTES // item_bytes
    sides = []
    for side in reversed(shape):
        # The runs along an axis are equally long, so that the last one has little padding.
        sides.append(math.ceil(side / math.ceil(side / room)))
        room = max(room // side, 1)
    return tuple(reversed(sides))


def _copy_attributes(node: h5py.Group | h5py.Dataset, target: h5py.Group | h5py.Dataset) -> None:
    """Copy the attributes that the target lacks."""
    for key in sorted(node.attrs.keys() - target.attrs.keys(), key=str):
        with skipping_odd_content():
            attribute = node.attrs.get_id(key)
            if key not in DIMENSION_LINKS and not _holds_references(attribute):
                target.attrs.create(key, node.attrs[key], dtype=attribute.dtype)


def _holds_references(values: h5py.h5d.DatasetID | h5py.h5a.AttrID) -> bool:
    return values.get_type().detect_class(h5py.h5t.REFERENCE)


def _attach_scales(array: h5py.Dataset, target: h5py.Dataset) -> None:
    for axis, scales in enumerate(dimension_scales(array)):
        for scale in scales:
            if scale.name in target.file:
                target.dims[axis].attach_scale(target.file[scale.name])
