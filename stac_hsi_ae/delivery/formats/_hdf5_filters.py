"""HDF5's filters, applied to one chunk outside the file that will hold it."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from h5py import h5d, h5p, h5s, h5t, h5z

from stac_hsi_ae.delivery.formats._deflate import shuffle
from stac_hsi_ae.delivery.placement import UnknownLayoutError
from stac_hsi_ae.errors import DamagedError

_NAMES = {
    h5z.FILTER_DEFLATE: "gzip",
    h5z.FILTER_SHUFFLE: "shuffle",
    h5z.FILTER_FLETCHER32: "fletcher32",
    h5z.FILTER_SZIP: "szip",
    h5z.FILTER_SCALEOFFSET: "scaleoffset",
    h5z.FILTER_LZF: "lzf",
}
# The plug-in filters that keep every value. The details state each by its name and HDF5's parameters.
_PLUGINS = {name: hdf5plugin.FILTERS[name] for name in ("blosc", "blosc2", "bshuf", "bzip2", "lz4", "zstd")}
_NAMES |= {code: name for name, code in _PLUGINS.items()}
_SZIP_CODINGS = (h5z.SZIP_EC_OPTION_MASK, h5z.SZIP_NN_OPTION_MASK)
# Each filter with its settings, as the details may state it. Szip takes blocks of up to 32 samples.
_KNOWN = [
    ["shuffle"],
    ["fletcher32"],
    ["scaleoffset"],
    ["lzf"],
    *(["gzip", level] for level in range(zlib.Z_BEST_COMPRESSION + 1)),
    *(["szip", coding, block] for coding in _SZIP_CODINGS for block in range(2, 33, 2)),
]
# The parameters of a filter that its output depends on. The last two of scale-offset hold the fill value.
_PARAMETERS = 10


def describe_filters(array: h5py.Dataset) -> list[list[Any]]:
    """List an array's filters in their order, each as its name and its settings."""
    filters = []
    for code, values in _pipeline(array.id):
        if code not in _NAMES:
            raise UnknownLayoutError(f"its cube has the HDF5 filter {code}, which cannot be applied again")
        if code == h5z.FILTER_SCALEOFFSET and values[:2] != (h5z.SO_INT, h5z.SO_INT_MINBITS_DEFAULT):
            raise UnknownLayoutError("its cube has a scale-offset filter that does not keep every value")
        settings = []
        if code == h5z.FILTER_DEFLATE:
            settings = [values[0]]
        elif code == h5z.FILTER_SZIP:
            settings = [values[0] & sum(_SZIP_CODINGS), values[1]]
        elif code in _PLUGINS.values():
            settings = list(values)
        filters.append([_NAMES[code], *settings])
    return filters


@dataclass(frozen=True)
class Filters:
    """The filters of an array, which may be a stranger's.

    Attributes
    ----------
    steps : list
        What ``describe_filters`` gave.
    chunk_shape : tuple of int
        The shape of a chunk.
    padding : ndarray of shape ()
        The value beyond the array's edge, in the type and the byte order of the file.
    """

    steps: list[list[Any]]
    chunk_shape: tuple[int, ...]
    padding: np.ndarray

    def __post_init__(self) -> None:
        if not all(map(_is_known, self.steps)) or len(set(self._names)) < len(self.steps):
            raise DamagedError("the filters of the cube are unknown")

    @property
    def _names(self) -> list[str]:
        return [step[0] for step in self.steps]

    def apply(self, chunk: np.ndarray, room: int | None = None) -> tuple[int, bytes]:
        """Filter a chunk, and give the mask of the filters that were skipped and the bytes to store.

        If gzip leaves more bytes than ``room``, its other strategies are tried.
        """
        names = self._names
        if names in ([], ["shuffle"]):
            return 0, shuffle(chunk.data, chunk.itemsize if names else 1)
        if names[-1] != "gzip" and names[-2:] != ["gzip", "fletcher32"]:
            return self._apply_with_hdf5(chunk)
        # Gzip takes most of the time. Threads can run it at once, but only outside HDF5.
        position = names.index("gzip")
        mask, data = replace(self, steps=self.steps[:position]).apply(chunk)
        stored = _gzip(data, int(self.steps[position][1]), room)
        del data  # A chunk may be large.
        if names[-1] == "fletcher32":
            checksum = Filters([["fletcher32"]], (len(stored),), np.zeros((), np.uint8))
            _, stored = checksum.apply(np.frombuffer(stored, np.uint8))
        return mask, stored

    def match(self, array: h5py.Dataset) -> bool:
        """Tell whether HDF5 derives the same parameters for these filters as an array has."""
        with self._scratch_array() as scratch:
            pairs = zip(_pipeline(scratch.id), _pipeline(array.id), strict=True)
            return all(_needed_to_read(*ours) == _needed_to_read(*theirs) for ours, theirs in pairs)

    def _apply_with_hdf5(self, chunk: np.ndarray) -> tuple[int, bytes]:
        with self._scratch_array() as scratch:
            scratch[...] = chunk
            if np.array_equal(scratch[...].view(np.uint8), chunk.view(np.uint8)):
                return scratch.id.read_direct_chunk((0,) * chunk.ndim)
        # A filter that would change these values is no use. The mask tells readers that all were skipped.
        return 2 ** len(self.steps) - 1, chunk.tobytes()

    @contextmanager
    def _scratch_array(self) -> Iterator[h5py.Dataset]:
        """Make an array of one chunk in memory. It has no cache, so each read passes through the filters."""
        try:
            with h5py.File(io.BytesIO(), "w", rdcc_nbytes=0) as file:
                settings = h5p.create(h5p.DATASET_CREATE)
                settings.set_chunk(self.chunk_shape)
                settings.set_fill_value(self.padding)
                for name, *values in self.steps:
                    _add_filter(settings, name, [int(value) for value in values])
                space = h5s.create_simple(self.chunk_shape)
                yield h5py.Dataset(
                    h5d.create(file.id, b"chunk", h5t.py_create(self.padding.dtype), space, settings)
                )
        except (OSError, ValueError, RuntimeError) as error:
            raise DamagedError(f"the filters of the cube cannot be applied: {error}") from None


def _is_known(step: Any) -> bool:
    if not (isinstance(step, list) and step and str(step[0]) in _PLUGINS):
        return step in _KNOWN
    # They are unsigned integers of 32 bits, which hdf5plugin checks further.
    return len(step) <= 1 + _PARAMETERS and all(
        type(value) is int and 0 <= value < 2**32 for value in step[1:]
    )


def _needed_to_read(code: int, values: tuple[int, ...]) -> tuple[int, ...]:
    """Give those of a filter's parameters that a reader does not find in the chunk itself."""
    if code == _PLUGINS["bshuf"]:
        # After two versions come the sizes of an item and of a block, and the codec.
        return (*values, 0, 0)[2:5]
    return () if code == h5z.FILTER_LZF or code in _PLUGINS.values() else values


def _gzip(data: bytes, level: int, room: int | None) -> bytes:
    stored = zlib.compress(data, level)
    for strategy in (zlib.Z_RLE, zlib.Z_FILTERED):
        if room is not None and len(stored) > room:
            stream = zlib.compressobj(strategy=strategy)
            stored = min(stored, stream.compress(data) + stream.flush(), key=len)
    return stored


def _pipeline(array: h5d.DatasetID) -> list[tuple[int, tuple[int, ...]]]:
    settings = array.get_create_plist()
    filters = map(settings.get_filter, range(settings.get_nfilters()))
    return [(code, values[:_PARAMETERS]) for code, _, values, _ in filters]


def _add_filter(settings: h5p.PropDCID, name: str, values: list[int]) -> None:
    match name:
        case "gzip":
            settings.set_deflate(*values)
        case "shuffle":
            settings.set_shuffle()
        case "fletcher32":
            settings.set_fletcher32()
        case "szip":
            settings.set_szip(*values)
        case "scaleoffset":
            settings.set_scaleoffset(h5z.SO_INT, h5z.SO_INT_MINBITS_DEFAULT)
        case "lzf":
            settings.set_filter(h5z.FILTER_LZF, h5z.FLAG_OPTIONAL)
        case _:
            plugin = hdf5plugin.from_filter_options(name, tuple(values))
            settings.set_filter(plugin.filter_id, h5z.FLAG_OPTIONAL, plugin.filter_options)
