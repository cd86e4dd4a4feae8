"""HDF5 and netCDF files as h5py sees them."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial

import h5py
import hdf5plugin
import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.cf import Variable
from stac_hsi_ae.scene.formats.hdf5.classic import convert_classic
from stac_hsi_ae.scene.formats.spool import spool_key, spooled
from stac_hsi_ae.scene.formats.variables import as_text as as_text
from stac_hsi_ae.scene.formats.variables import leaf

# The attributes that tie an array to its dimension scales. They hold references into their own file.
DIMENSION_LINKS = ("DIMENSION_LIST", "REFERENCE_LIST")
# The attributes that HDF5 keeps for itself.
_HDF5_ATTRIBUTES = (*DIMENSION_LINKS, "CLASS", "NAME", "DIMENSION_LABELS")
# How those start that netCDF keeps for itself, such as _NCProperties and _Netcdf4Dimid.
_NETCDF_PREFIXES = ("_N", "_nc")
# What netCDF puts where nothing was written, by type. Bytes are left out, since each of their values may be data.
_DEFAULT_FILLS = {
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
# How classic netCDF with 64-bit data starts, which neither SciPy nor h5py reads.
_CDF5_SIGNATURE = b"CDF\x05"

# Importing hdf5plugin only adds the filters that HDF5 does not find. Those that the package netCDF4 makes it
# find are built for another copy of HDF5, and fail to write.
hdf5plugin.register(force=True)


@dataclass(frozen=True)
class Hdf5Source:
    """A file that is opened for each use, so that no thread or forked process shares it.

    ``classic_key`` identifies the spool that holds a classic netCDF file as HDF5.
    """

    href: str
    classic_key: Hashable = None

    @classmethod
    def classic(cls, href: str) -> "Hdf5Source":
        """Make the source for a classic netCDF file."""
        return cls(href, spool_key([href]))

    @contextmanager
    def open(self) -> Iterator[h5py.File]:
        """Open the file to read, and report what h5py finds wrong with it under the file's name."""
        try:
            with ExitStack() as stack:
                if self.classic_key is not None:
                    spool = spooled(self.classic_key, partial(convert_classic, self.href))
                    file = h5py.File(stack.enter_context(spool), "r")
                elif storage.is_remote(self.href):
                    file = h5py.File(stack.enter_context(storage.open_binary(self.href)), "r")
                else:
                    file = _open_local(self.href)
                stack.enter_context(file)
                try:
                    yield file
                except OSError as error:
                    if error.errno or not (missing := _missing_filter(file)):
                        raise
                    raise OSError(missing) from None
        except (OSError, KeyError, RuntimeError) as error:
            if getattr(error, "errno", None):  # The system's own errors, such as a full disk, pass unchanged.
                raise
            if "signature" in str(error) and _is_cdf5(self.href):
                error = OSError("it is netCDF's CDF-5; convert it with nccopy -k nc4")
            raise HsiAeError(storage.redact(f"cannot read {self.href}: {error}")) from None


class Hdf5Variable(Variable):
    """An array of an open file. Its attributes and dimensions are read when they are first needed."""

    def __init__(self, array: h5py.Dataset, name: str = "", is_classic: bool = False) -> None:
        self.name = name or array.name.removeprefix("/")
        self.data = array
        self._is_classic = is_classic

    @cached_property
    def attrs(self) -> dict[str, np.ndarray]:  # type: ignore[override]
        """The attributes that are numbers or text."""
        return attributes(self.data)

    @cached_property
    def dims(self) -> tuple[str, ...]:  # type: ignore[override]
        """The name of each axis, after its dimension scale or else its label."""
        stated = self.data.attrs
        if self.data.ndim == 1 and "CLASS" in stated:  # A scale is its own dimension.
            return (leaf(self.name),)
        labels = [""] * self.data.ndim
        with skipping_odd_content():
            if np.shape(stated["DIMENSION_LABELS"]) == (self.data.ndim,):
                labels = list(map(as_text, stated["DIMENSION_LABELS"]))
        axes = zip(dimension_scales(self.data), labels, strict=True)
        return tuple(leaf(as_text(scales[0].name)) if scales else label for scales, label in axes)

    @cached_property
    def default_fill(self) -> float | None:  # type: ignore[override]
        """The fill value of netCDF for the type, if the array is one that netCDF fills."""
        fill = _DEFAULT_FILLS.get(self.data.dtype.name)
        return fill if self._is_classic or self.data.fillvalue == fill else None


def _is_cdf5(href: str) -> bool:
    return storage.read_bytes(href, 0, len(_CDF5_SIGNATURE)) == _CDF5_SIGNATURE


def _missing_filter(file: h5py.File) -> str | None:
    """Say which filter of an array is not installed, if any is not, and what to do."""
    for path, array in datasets(file).items():
        settings = array.id.get_create_plist()
        for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                called = f" ({as_text(name)})" if name else ""
                return (
                    f"{path} is compressed with the HDF5 filter {code}{called}, which hdf5plugin does not have; "
                    "install that plug-in and set HDF5_PLUGIN_PATH to its folder, on each machine that reads"
                )
    return None


def _open_local(path: str) -> h5py.File:
    """Open a file without a lock, unless this process has it open with one, as xarray leaves it."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "file locking" not in str(error):
            raise
        return h5py.File(path, "r")


@contextmanager
def skipping_odd_content() -> Iterator[None]:
    """Give up on an array or an attribute that h5py cannot handle, but not on a failing disk or server."""
    try:
        yield
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        if isinstance(error, HsiAeError) or getattr(error, "errno", None):
            raise


def nodes(file: h5py.File) -> dict[str, h5py.Group | h5py.Dataset]:
    """Find every group and array whose path is UTF-8, by that path."""
    paths = {file["/"]: "/"}  # A node with several paths counts under its first.

    def note(path: bytes, link: h5py.h5l.LinkInfo) -> None:
        if link.type == h5py.h5l.TYPE_HARD:
            with suppress(UnicodeDecodeError):
                paths.setdefault(file[path], path.decode())

    # Unlike this, ``visititems`` reads each array's whole index of chunks, which is spread over the file.
    file.id.links.visit(note, info=True)
    return {path: node for node, path in paths.items() if path != "/"}


def datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Find the arrays of a type that NumPy has, by path.

    Those whose samples lie in other files, which could be anyone's, are left out.
    """
    found = {}
    for name, node in _all_datasets(file).items():
        with skipping_odd_content():
            if _is_inside(node) and node.shape is not None and node.dtype is not None:
                found[name] = node
    return found


def external_datasets(file: h5py.File) -> list[str]:
    """List the paths of the arrays whose samples lie in other files."""
    return [name for name, node in _all_datasets(file).items() if not _is_inside(node)]


def stored_chunks(array: h5py.Dataset) -> list[h5py.h5d.StoreInfo]:
    """List the chunks that were written of an array that has chunks."""
    chunks: list[h5py.h5d.StoreInfo] = []
    array.id.chunk_iter(chunks.append)
    return chunks


def dimension_scales(array: h5py.Dataset) -> list[list[h5py.Dataset]]:
    """List the scales that are attached to each axis.

    HDF5's own functions for this crash on an attribute that only has the name of such a list.
    """
    scales: list[list[h5py.Dataset]] = [[] for _ in array.shape]
    with skipping_odd_content():
        for attached, references in zip(scales, array.attrs["DIMENSION_LIST"], strict=True):
            attached += [array.file[reference] for reference in references]
    return scales


def attributes(node: h5py.Group | h5py.Dataset) -> dict[str, np.ndarray]:
    """Read the attributes that are numbers or text, as flat arrays."""
    found = {}
    for key in node.attrs:
        # A key that is not UTF-8 comes as bytes.
        if isinstance(key, str) and key not in _HDF5_ATTRIBUTES and not key.startswith(_NETCDF_PREFIXES):
            with skipping_odd_content():
                values = np.ravel(node.attrs[key])
                if values.dtype.kind in "biufSU" or all(isinstance(value, str | bytes) for value in values):
                    found[key] = values
    return found


def _all_datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    return {name: node for name, node in nodes(file).items() if isinstance(node, h5py.Dataset)}


def _is_inside(dataset: h5py.Dataset) -> bool:
    return not dataset.external and not dataset.is_virtual
