"""Grids of HDF5 files that follow other conventions than CF: NEON's and HDF-EOS's."""

import re
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae.scene.formats.envi.metadata import georeference
from stac_hsi_ae.scene.formats.variables import as_text, leaf

Arrays = Mapping[str, h5py.Dataset]
Shape = tuple[int, ...]

# The EPSG code of a UTM zone on WGS 84 is one of these plus the zone's number.
_UTM_NORTH_EPSG = 32600
_UTM_SOUTH_EPSG = 32700


def stated_grid(arrays: Arrays, shape: Shape) -> dict[str, Any]:
    """Find the fields of Metadata that place a cube of these rows and columns, if the file has such a grid."""
    return _neon_grid(arrays) or _hdf_eos_grid(arrays, shape)


def find_array(arrays: Arrays, pattern: str, shape: tuple[int, ...] | None = None) -> h5py.Dataset | None:
    """Find the first array whose name matches in any case and, if a shape is given, that has it."""
    for name, array in arrays.items():
        if re.fullmatch(pattern, leaf(name), re.I) and (shape is None or array.shape == shape):
            return array
    return None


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
