"""HDF5 and netCDF files as h5py sees them, and a copy of one without its cube."""

import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

import h5py
import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.spool import spool_key, spooled

_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
_BOOKKEEPING = (*_LINKS, "CLASS", "NAME", "DIMENSION_LABELS")
_MAX_TAG_VALUES = 4096


@contextmanager
def open_hdf5_file(href: str) -> Iterator[h5py.File]:
    """The file, read-only. Classic netCDF is first turned into HDF5."""
    classic = storage.read_bytes(href, 0, 3) == b"CDF"
    try:
        with ExitStack() as stack:
            source: Any = href
            if classic:
                source = stack.enter_context(spooled(spool_key(href), partial(_convert_classic, href)))
            elif storage.is_remote(href):
                source = stack.enter_context(storage.open_binary(href))
            yield stack.enter_context(h5py.File(source, "r", locking=False if source is href else None))
    except (OSError, KeyError, RuntimeError) as error:
        if getattr(error, "errno", None):
            raise
        raise HsiAeError(storage.redact(f"cannot read {href}: {error}")) from None


def datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """The arrays by path, without those whose samples lie in other files, which could be anyone's."""
    return {
        name: node
        for name, node in _nodes(file).items()
        if isinstance(node, h5py.Dataset) and _is_inside(node)
    }


def left_out(file: h5py.File) -> list[str]:
    outside = [
        name for name, node in _nodes(file).items() if isinstance(node, h5py.Dataset) and not _is_inside(node)
    ]
    return [f"the variable {name}, which is stored in another file" for name in outside]


def attributes(node: Any) -> dict[str, np.ndarray]:
    """The attributes that are numbers or text, as flat arrays."""
    found = {}
    for key in node.attrs:
        if key not in _BOOKKEEPING and not key.startswith(("_N", "_nc")):
            values = np.ravel(node.attrs[key])
            if values.dtype.kind in "biufSU" or all(isinstance(value, str | bytes) for value in values):
                found[key] = values
    return found


def as_text(values: Any) -> str:
    members = np.ravel(values)[:_MAX_TAG_VALUES]
    raw = (m if isinstance(m, bytes) else str(m).encode("utf-8", "surrogateescape") for m in members)
    return b", ".join(raw).decode("utf-8", "replace").strip("\0")


def copy_without(file: h5py.File, cube: str, path: str) -> None:
    """Write every group, attribute and array but the cube, compressed, with the dimensions still attached."""
    kept = {name: node for name, node in datasets(file).items() if name != cube}
    groups = {name: node for name, node in _nodes(file).items() if isinstance(node, h5py.Group)}
    with h5py.File(path, "w") as copy:
        for name in groups:
            copy.require_group(name)
        for name, node in kept.items():
            if node.ndim and node.size and node.dtype.kind in "iuf" and node.compression is None:
                target = copy.create_dataset(name, node.shape, node.dtype, compression="gzip", shuffle=True)
                for part in target.iter_chunks() if node.id.get_storage_size() else ():
                    target[part] = node[part]
            elif h5py.check_string_dtype(node.dtype):  # HDF5's own copy breaks the fill value of text
                copy.create_dataset(name, data=node[()], dtype=node.dtype)
            else:
                copy.copy(node, name, without_attrs=True)
        for name, node in {"/": file, **groups, **kept}.items():
            if name in kept and node.is_scale:
                copy[name].make_scale(as_text(node.attrs.get("NAME", "")))
            for key in sorted(node.attrs.keys() - copy[name].attrs.keys()):
                dtype = node.attrs.get_id(key).dtype
                if key not in _LINKS and not h5py.check_ref_dtype(dtype):
                    copy[name].attrs.create(key, node.attrs[key], dtype=dtype)
        for name, node in kept.items():
            for axis, dimension in enumerate(node.dims):
                for scale in dimension.values():
                    if scale.name in copy:
                        copy[name].dims[axis].attach_scale(copy[scale.name])


def _nodes(file: h5py.File) -> dict[str, Any]:
    nodes: dict[str, Any] = {}
    file.visititems(nodes.__setitem__)
    return nodes


def _is_inside(dataset: h5py.Dataset) -> bool:
    return not dataset.external and not dataset.is_virtual and dataset.shape is not None


def _convert_classic(href: str, target: IO[bytes]) -> None:
    with ExitStack() as stack:
        source = stack.enter_context(storage.open_binary(href))
        if storage.is_remote(href):  # SciPy maps the file into memory, so it must be local
            remote, source = source, stack.enter_context(tempfile.TemporaryFile())  # type: ignore[assignment]
            shutil.copyfileobj(remote, source, io.DEFAULT_BUFFER_SIZE << 10)
            source.seek(0)
        from scipy.io import netcdf_file

        try:
            classic = stack.enter_context(netcdf_file(source, mmap=True))
        except (ValueError, TypeError, LookupError) as error:
            raise OSError(f"it is damaged or incomplete ({error})") from None
        _copy_classic(classic, stack.enter_context(h5py.File(target, "w")))


def _copy_classic(classic: Any, copy: h5py.File) -> None:
    copy.attrs.update({key: np.array(value) for key, value in classic._attributes.items()})
    for name, variable in classic.variables.items():
        dataset = copy.create_dataset(name, data=variable.data)
        dataset.attrs.update({key: np.array(value) for key, value in variable._attributes.items()})
        for dimension, label in zip(dataset.dims, variable.dimensions, strict=True):
            dimension.label = label
