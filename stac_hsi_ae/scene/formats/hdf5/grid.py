"""Where the cube of an HDF5 or netCDF file lies on Earth."""

import re
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.envi.metadata import georeference
from stac_hsi_ae.scene.formats.hdf5.file import as_text, attributes
from stac_hsi_ae.scene.formats.variables import leaf
from stac_hsi_ae.scene.metadata import WGS84_EPSG

Arrays = Mapping[str, h5py.Dataset]
Shape = tuple[int, int]

# The EPSG code of a UTM zone on WGS 84 is one of these plus the zone's number.
_UTM_NORTH_EPSG = 32600
_UTM_SOUTH_EPSG = 32700


def locate(arrays: Arrays, cube: h5py.Dataset, dimensions: Mapping[str, str], shape: Shape) -> dict[str, Any]:
    """Find the fields of Metadata that place the cube, by the first convention that the file follows.

    ``dimensions`` has the names of the cube's "row" and "column" axes, and ``shape`` their lengths.
    """
    return (
        _neon_grid(arrays)
        or _hdf_eos_grid(arrays, shape)
        or _cf_grid(arrays, cube, dimensions, shape)
        or _swath_control_points(arrays, shape)
    )


def find_array(arrays: Arrays, pattern: str, shape: tuple[int, ...] | None = None) -> h5py.Dataset | None:
    """Find the first array whose name matches in any case and, if a shape is given, that has it."""
    for name, array in arrays.items():
        if re.fullmatch(pattern, leaf(name), re.I) and (shape is None or array.shape == shape):
            return array
    return None


def swath_shape(arrays: Arrays) -> tuple[int, ...] | None:
    """Give the rows and columns of a table with each pixel's longitude, if the file has one."""
    longitudes = find_array(arrays, cf.LONGITUDES)
    return longitudes.shape if longitudes is not None and longitudes.ndim == 2 else None


def _text_of(arrays: Arrays, pattern: str) -> str | None:
    array = find_array(arrays, pattern)
    return None if array is None else as_text(array[()])


def _neon_grid(arrays: Arrays) -> dict[str, Any]:
    """Read NEON's grid, which is ENVI's ``map info`` beside an EPSG code."""
    map_info = _text_of(arrays, "map_info")
    if map_info is None:
        return {}
    grid = georeference({"map_info": "{" + map_info.strip("{}") + "}"})
    code = (_text_of(arrays, "epsg.code") or "").strip()
    return {"transform": grid.transform, "crs": CRS.from_epsg(int(code)) if code.isdigit() else grid.crs}


def _hdf_eos_grid(arrays: Arrays, shape: Shape) -> dict[str, Any]:
    """Read a UTM grid from HDF-EOS's structural metadata, where southern zones are negative."""
    text = _text_of(arrays, r"StructMetadata\.0") or ""
    corners = re.findall(r"(?:UpperLeftPointMtrs|LowerRightMtrs)=\(([-\d.]+), ?([-\d.]+)\)", text)
    zone_code = re.search(r"ZoneCode=(-?\d+)", text)
    if len(corners) != 2 or not zone_code or "GCTP_UTM" not in text:
        return {}
    (left, top), (right, bottom) = np.array(corners, float).tolist()
    zone = int(zone_code[1])
    return {
        "transform": Affine((right - left) / shape[1], 0, left, 0, (bottom - top) / shape[0], top),
        "crs": CRS.from_epsg((_UTM_NORTH_EPSG if zone > 0 else _UTM_SOUTH_EPSG) + abs(zone)),
    }


def _cf_grid(
    arrays: Arrays, cube: h5py.Dataset, dimensions: Mapping[str, str], shape: Shape
) -> dict[str, Any]:
    """Read a regular grid from CF's coordinate variables and grid mapping."""
    mapping = _grid_mapping(arrays, cube)
    crs = None
    if wkt := mapping.get("crs_wkt") or mapping.get("spatial_ref"):
        crs = CRS.from_wkt(wkt)
    elif re.fullmatch(cf.LONGITUDES, dimensions["column"], re.I):
        crs = CRS.from_epsg(WGS84_EPSG)
    y = _regular_axis(find_array(arrays, re.escape(dimensions["row"]), (shape[0],)))
    x = _regular_axis(find_array(arrays, re.escape(dimensions["column"]), (shape[1],)))
    # Coordinates come first: the GeoTransform attribute is not updated when a cube is cropped or flipped.
    if x and y and (crs or not x == y == cf.PIXEL_NUMBERS):
        return {"transform": Affine(x.step, 0, x.first_edge, 0, y.step, y.first_edge), "crs": crs}
    if (transform := cf.stated_transform(mapping.get("GeoTransform", ""))) is not None:
        return {"transform": transform, "crs": crs}
    return {}


def _grid_mapping(arrays: Arrays, cube: h5py.Dataset) -> dict[str, str]:
    """Read the attributes of the grid mapping that the cube names, or else of one with a usual name."""
    named = attributes(cube).get("grid_mapping")
    mapping = find_array(arrays, "spatial_ref|crs" if named is None else re.escape(as_text(named)))
    return {} if mapping is None else {key: as_text(value) for key, value in attributes(mapping).items()}


def _regular_axis(centres: h5py.Dataset | None) -> cf.RegularAxis | None:
    return None if centres is None else cf.regular_axis(centres[()])


def _swath_control_points(arrays: Arrays, shape: Shape) -> dict[str, Any]:
    """Take control points from each pixel's longitude and latitude. The scene keeps the sensor's geometry."""
    longitudes = find_array(arrays, cf.LONGITUDES, shape)
    latitudes = find_array(arrays, cf.LATITUDES, shape)
    if longitudes is None or latitudes is None:
        return {}
    return cf.swath_control_points(longitudes, latitudes)
