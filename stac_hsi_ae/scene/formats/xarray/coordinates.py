"""A scene's metadata as CF's coordinates and attributes."""

import math
from typing import Any

import numpy as np
from rasterio.crs import CRS

from stac_hsi_ae.scene.formats.cf.variable import RANGE_KEYS
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.tag_text import DOMAIN_MARK
from stac_hsi_ae.scene.tags import is_scale_tag

GRID_MAPPING = "spatial_ref"
# A source's tags of these names would be taken for instructions when the Dataset is saved or decoded.
_RESERVED = (
    "coordinates",
    "grid_mapping",
    "scale_factor",
    "add_offset",
    "_FillValue",
    "missing_value",
    "_Unsigned",
    *RANGE_KEYS,
)
_TIME_ATTRIBUTES = {"standard_name": "time", "units": "microseconds since 1970-01-01", "calendar": "standard"}


def band_coordinates(meta: Metadata) -> dict[str, Any]:
    """Give the bands' numbers, and those of their wavelengths, widths, names and flags that are known."""
    coords: dict[str, Any] = {"band": np.arange(1, len(meta.bands) + 1)}
    for field in ("wavelength", "fwhm"):
        values = [getattr(band, field) for band in meta.bands]
        if any(values):
            coords[field] = ("band", np.array(values, float), {"units": "micrometer"})
    if any(band.name for band in meta.bands):
        coords["band_name"] = ("band", [band.name or "" for band in meta.bands])
    if not all(band.good for band in meta.bands):
        coords["good"] = ("band", [band.good for band in meta.bands])
    return coords


def time_coordinate(meta: Metadata) -> dict[str, Any]:
    """Give the time of acquisition, if it is known, as a number that xarray can decode."""
    if meta.datetime is None:
        return {}
    time = np.datetime64(meta.datetime.replace(tzinfo=None), "us")
    return {"time": ((), time.astype(np.int64), _TIME_ATTRIBUTES)}


def grid_coordinates(meta: Metadata) -> dict[str, Any]:
    """Give the pixel centres and a grid mapping, in the form that rioxarray and odc-geo read."""
    coords: dict[str, Any] = {}
    mapping = dict.fromkeys(("crs_wkt", "spatial_ref"), meta.crs.to_wkt()) if meta.crs else {}
    if (grid := meta.transform) is not None:
        mapping["GeoTransform"] = " ".join(map(str, grid.to_gdal()))
        if grid.b == grid.d == 0:
            x, y = _axis_attributes(meta.crs)
            coords["y"] = ("y", grid.f + grid.e * (np.arange(meta.height) + 0.5), y | {"axis": "Y"})
            coords["x"] = ("x", grid.c + grid.a * (np.arange(meta.width) + 0.5), x | {"axis": "X"})
    if mapping:
        coords[GRID_MAPPING] = ((), 0, mapping)
    return coords


def packing(meta: Metadata) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give CF's missing values, scale and offset as attributes. Those two are coordinates if they differ by band."""
    attrs: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    if meta.stored_nodata is not None:
        attrs["_FillValue"] = meta.stored_nodata
    if (valid := meta.bands[0].valid) and all(band.valid == valid for band in meta.bands):
        low, high = valid.low, valid.high
        limits = (low, high) if meta.dtype.kind == "f" else (math.ceil(low), math.floor(high))
        attrs["valid_range"] = np.array(limits, meta.dtype)
        if valid.missing:
            attrs["missing_value"] = np.array(valid.missing, meta.dtype)
    scales = [band.scale for band in meta.bands]
    offsets = [band.offset for band in meta.bands]
    for name, values, neutral in (("scale_factor", scales, 1), ("add_offset", offsets, 0)):
        if len(set(values)) > 1:
            coords[name] = ("band", values)
        elif values[0] != neutral:
            attrs[name] = values[0]
    return attrs, coords


def global_attributes(meta: Metadata) -> dict[str, str]:
    """Give the scene's tags, without those by which a reader would scale or mask the values a second time."""
    return {
        key: text
        for key, text in meta.tags.items()
        if DOMAIN_MARK not in key and key not in _RESERVED and not is_scale_tag(key)
    }


def _axis_attributes(crs: CRS | None) -> tuple[dict[str, str], dict[str, str]]:
    """Describe x and y as CF does."""
    if crs and crs.is_geographic:
        return (
            {"standard_name": "longitude", "units": "degrees_east"},
            {"standard_name": "latitude", "units": "degrees_north"},
        )
    if crs and crs.is_projected:
        _, metres = crs.linear_units_factor
        units = {"units": "m" if metres == 1 else f"{metres} m"}
        return (
            {"standard_name": "projection_x_coordinate"} | units,
            {"standard_name": "projection_y_coordinate"} | units,
        )
    return {}, {}
