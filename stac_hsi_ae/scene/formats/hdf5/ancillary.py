"""The companion that carries all of an HDF5 or netCDF file but its cube."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path

import h5py

from stac_hsi_ae import storage
from stac_hsi_ae.scene.formats.hdf5.file import DIMENSION_LINKS, Hdf5Source, as_text, datasets, nodes


class Ancillary:
    """A temporary copy of a file without the array ``cube``, which is removed with this object.

    Each process writes and removes its own copy, since any other may end first or run on another machine.
    """

    def __init__(self, source: Hdf5Source, cube: str) -> None:
        self._source = source
        self._cube = cube
        self._paths: dict[int, str] = {}  # by the id of the process

    def __reduce__(self) -> tuple[type, tuple[Hdf5Source, str]]:
        return Ancillary, (self._source, self._cube)

    def path(self) -> str:
        """Give the path of the copy, which is written on the first call."""
        process = os.getpid()
        if process not in self._paths:
            folder = tempfile.mkdtemp(prefix="stac-hsi-ae-")
            weakref.finalize(self, _remove_own_folder, folder, process)
            suffix = Path(storage.file_name(self._source.href)).suffix.lower()
            path = os.path.join(folder, f"ancillary{suffix}")
            with self._source.open() as file:
                _copy_without(file, self._cube, path)
            self._paths.setdefault(process, path)  # Another thread may have finished first.
        return self._paths[process]


def _remove_own_folder(folder: str, process: int) -> None:
    if os.getpid() == process:  # A forked child inherits its parent's finalizers.
        shutil.rmtree(folder, ignore_errors=True)


def _copy_without(file: h5py.File, cube: str, path: str) -> None:
    """Write every group, attribute and array but the cube, compressed, with the dimensions still attached."""
    arrays = {name: node for name, node in datasets(file).items() if name != cube}
    groups = {name: node for name, node in nodes(file).items() if isinstance(node, h5py.Group)}
    with h5py.File(path, "w") as copy:
        for name in groups:
            copy.require_group(name)
        for name, array in arrays.items():
            _copy_array(array, copy, name)
        for name, node in {"/": file, **groups, **arrays}.items():
            if name in arrays and node.is_scale:
                copy[name].make_scale(as_text(node.attrs.get("NAME", "")))
            _copy_attributes(node, copy[name])
        for name, array in arrays.items():
            for axis, dimension in enumerate(array.dims):
                for scale in dimension.values():
                    if scale.name in copy:
                        copy[name].dims[axis].attach_scale(copy[scale.name])


def _copy_array(array: h5py.Dataset, copy: h5py.File, name: str) -> None:
    if array.ndim and array.size and array.dtype.kind in "iuf" and array.compression is None:
        target = copy.create_dataset(name, array.shape, array.dtype, compression="gzip", shuffle=True)
        if array.id.get_storage_size():  # A bare netCDF dimension is an array that was never written.
            for chunk in target.iter_chunks():
                target[chunk] = array[chunk]
    elif h5py.check_string_dtype(array.dtype):  # HDF5's own copy breaks the fill value of text.
        copy.create_dataset(name, data=array[()], dtype=array.dtype)
    else:
        copy.copy(array, name, without_attrs=True)


def _copy_attributes(node: h5py.Group | h5py.Dataset, target: h5py.Group | h5py.Dataset) -> None:
    """Copy the attributes that the target lacks, except references, which mean nothing in another file."""
    for key in sorted(node.attrs.keys() - target.attrs.keys()):
        dtype = node.attrs.get_id(key).dtype
        if key not in DIMENSION_LINKS and not h5py.check_ref_dtype(dtype):
            target.attrs.create(key, node.attrs[key], dtype=dtype)
