"""The arrays beside a swath's cube: its pixels' positions, its masks and its lookup table."""

import re
from dataclasses import replace
from typing import NamedTuple

import h5py
import numpy as np
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.hdf5.ancillary import ANCILLARY_KEY
from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, as_text, attributes, datasets
from stac_hsi_ae.scene.formats.hdf5.grid import Arrays, find_array
from stac_hsi_ae.scene.gather import Cache
from stac_hsi_ae.scene.metadata import WGS84_EPSG, Metadata

# The file of EMIT's masks, which has one in each band.
_EMIT_MASKS = re.compile(r"EMIT_L\w\w_MASK_.*\.nc", re.IGNORECASE)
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


class Swath(NamedTuple):
    """What a swath's files hold besides its cube. ``table`` is the rows and columns of a lookup table."""

    longitude: Layer
    latitude: Layer
    masks: dict[str, Layer]
    table: tuple[Layer, Layer] | None


def read_swath(scene: Scene) -> Swath | None:
    """Describe the arrays beside a scene's cube, or give None unless they hold each pixel's position."""
    source = _file_of(scene)
    if source is None:
        return None
    shape = scene.shape[1:]
    with source.open() as file:
        arrays = datasets(file)
        floats = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
        longitude = find_array(floats, "lon|longitude", shape)
        latitude = find_array(floats, "lat|latitude", shape)
        if longitude is None or latitude is None:
            return None
        masks = _emit_masks(scene)
        if (flags := find_array(arrays, "l2_flags", shape)) is not None:
            masks["l2_flags"] = Layer(source, flags, "l2_flags")
        positions = Layer(source, longitude, "longitude"), Layer(source, latitude, "latitude")
        return Swath(*positions, masks, _emit_table(source, file, arrays))


def _file_of(scene: Scene) -> Hdf5Source | None:
    """Find a source's own HDF5 or netCDF file, or a product's copy of it without the cube."""
    for cube in scene.cube_files:
        if cube.format in ("hdf5", "netcdf"):
            return Hdf5Source(cube.href) if cube.format == "hdf5" else Hdf5Source.classic(cube.href)
    href = scene.companion_files.get(ANCILLARY_KEY)
    if href and storage.file_name(href).startswith(ANCILLARY_KEY) and storage.exists(href):
        return Hdf5Source(href)
    return None


def _emit_table(source: Hdf5Source, file: h5py.File, arrays: Arrays) -> tuple[Layer, Layer] | None:
    """Describe EMIT's geometry lookup table, whose grid is in degrees."""
    rows, columns = find_array(arrays, "glt_y"), find_array(arrays, "glt_x")
    numbers = attributes(file).get("geotransform", ())
    if rows is None or columns is None or rows.ndim != 2 or rows.shape != columns.shape or len(numbers) != 6:
        return None
    transform = Affine.from_gdal(*map(float, numbers))
    layer = Layer(source, rows, "glt_y")
    meta = replace(layer.meta, crs=CRS.from_epsg(WGS84_EPSG), transform=transform)
    return layer.replace(meta=meta), Layer(source, columns, "glt_x").replace(meta=meta)


def _emit_masks(scene: Scene) -> dict[str, Layer]:
    """Describe each band of EMIT's file of masks, under a name such as ``cloud_flag``."""
    hrefs = [href for href in scene.companion_files.values() if _EMIT_MASKS.match(storage.file_name(href))]
    hrefs = sorted(filter(storage.exists, hrefs), key=storage.file_name)
    if not hrefs:
        return {}
    source = Hdf5Source(hrefs[-1])  # The newest version sorts last.
    with source.open() as file:
        arrays = datasets(file)
        cube = find_array(arrays, "mask")
        if cube is None or cube.shape[:-1] != scene.shape[1:]:
            return {}
        named = find_array(arrays, "mask_bands", cube.shape[-1:])
        masks = {}
        for band in range(cube.shape[-1]):
            title = f"mask {band + 1}" if named is None else as_text(named[band])
            name = "_".join(re.findall(r"[a-z0-9]+", title.partition("(")[0].lower()))
            masks[name] = Layer(source, cube, name, band)
            masks[name].attributes = {"long_name": title}
        return masks
