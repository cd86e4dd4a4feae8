"""The arrays beside a swath's cube: its pixels' positions, its masks and its lookup table."""

from collections.abc import Sequence
from typing import NamedTuple

import h5py
import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.cf.marks import is_latitude, is_longitude
from stac_hsi_ae.scene.formats.hdf5.ancillary import ANCILLARY_KEY
from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, Hdf5Variable, as_text, attributes, datasets
from stac_hsi_ae.scene.formats.hdf5.grid import Arrays, find_array
from stac_hsi_ae.scene.gather import Cache
from stac_hsi_ae.scene.metadata import Metadata

# The tags that give the paths of a scene's own positions, in a file that has those of several swaths.
POSITION_TAGS = ("longitude_variable", "latitude_variable")
# CF's attributes that say what an array's values mean, as text and as numbers.
_TEXT_ATTRIBUTES = ("long_name", "units", "flag_meanings")
_NUMBER_ATTRIBUTES = ("flag_masks", "flag_values")


class Layer(Scene):
    """A value for each pixel of a swath, as a scene of one band. It is read whole when it is first needed.

    Attributes
    ----------
    attributes : dict
        Those of CF's ``long_name``, ``units``, ``flag_meanings``, ``flag_masks`` and ``flag_values`` that the
        file states.
    """

    def __init__(self, source: Hdf5Source, array: h5py.Dataset, name: str, band: int | None = None) -> None:
        found = attributes(array)
        nodata = found["_FillValue"][0].item() if "_FillValue" in found else None
        meta = Metadata.plain((1, *array.shape[:2]), array.dtype, nodata=nodata)
        super().__init__(meta, name, source.href, files=[source.href])
        texts = {key: as_text(found[key]) for key in _TEXT_ATTRIBUTES if key in found}
        self.attributes = texts | {key: found[key] for key in _NUMBER_ATTRIBUTES if key in found}
        self._source = source
        self._variable = array.name
        self._index = () if band is None else (..., band)
        self._cache = Cache(1)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        return self._cache.get("values", self._read_whole)[None][bands, *window.toslices()]

    def _read_whole(self) -> np.ndarray:
        with self._source.open() as file:
            return file[self._variable][self._index]


class _Positions(Layer):
    """Longitudes or latitudes in degrees, however they are packed, with NaN for those that are missing."""

    def __init__(self, source: Hdf5Source, array: h5py.Dataset, name: str) -> None:
        super().__init__(source, array, name)
        self.meta = Metadata.plain(self.shape, array.dtype if array.dtype.kind == "f" else np.dtype(float))

    def _read_whole(self) -> np.ndarray:
        with self._source.open() as file:
            return Hdf5Variable(file[self._variable])[()].astype(self.meta.dtype, copy=False)


class Swath(NamedTuple):
    """What a swath's files hold besides its cube. ``table`` is the rows and columns of a lookup table."""

    source: Hdf5Source
    longitude: Layer
    latitude: Layer
    masks: dict[str, Layer]
    table: tuple[Layer, Layer] | None = None


def read_swath(scene: Scene, mask_names: Sequence[str]) -> Swath | None:
    """Describe the positions beside a scene's cube and any masks of these names, or give None without positions."""
    source = _file_of(scene)
    if source is None:
        return None
    shape = scene.shape[1:]
    with source.open() as file:
        arrays = datasets(file)
        named = [scene.meta.tags.get(key, "") for key in POSITION_TAGS]
        if all(path in arrays and arrays[path].shape == shape for path in named):
            positions = arrays[named[0]], arrays[named[1]]
        elif found := find_positions(arrays, shape):
            positions = found
        else:
            return None
        masks = {}
        for name in mask_names:
            if (array := find_array(arrays, name, shape)) is not None:
                masks[name.lower()] = Layer(source, array, name.lower())
        longitude = _Positions(source, positions[0], "longitude")
        return Swath(source, longitude, _Positions(source, positions[1], "latitude"), masks)


def find_positions(
    arrays: Arrays, shape: tuple[int, ...] | None = None
) -> tuple[h5py.Dataset, h5py.Dataset] | None:
    """Find each pixel's longitude and latitude by their names or units and, if it is given, by their shape."""
    tables = [
        Hdf5Variable(array) for array in arrays.values() if array.ndim == 2 and shape in (None, array.shape)
    ]
    degrees = [table for table in tables if table.dtype.kind == "f" or table.packing() != (1, 0)]
    longitude = next((table.data for table in degrees if is_longitude(table)), None)
    latitude = next((table.data for table in degrees if is_latitude(table)), None)
    return None if longitude is None or latitude is None else (longitude, latitude)


def _file_of(scene: Scene) -> Hdf5Source | None:
    """Find a source's own HDF5 or netCDF file, or a product's copy of it without the cube."""
    for cube in scene.cube_files:
        if cube.format in ("hdf5", "netcdf"):
            return Hdf5Source.classic(cube.href) if cube.format == "netcdf" else Hdf5Source(cube.href)
    href = scene.companion_files.get(ANCILLARY_KEY)
    if href and storage.file_name(href).startswith(ANCILLARY_KEY) and storage.exists(href):
        return Hdf5Source(href)
    return None
