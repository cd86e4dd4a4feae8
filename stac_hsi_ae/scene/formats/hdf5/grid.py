"""Where the cube of an HDF5 or netCDF file lies on Earth."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae.scene.formats.envi.reader import georeference
from stac_hsi_ae.scene.formats.hdf5.file import as_text, attributes
from stac_hsi_ae.scene.formats.variables import leaf
from stac_hsi_ae.scene.metadata import ControlPoint

Arrays = Mapping[str, Any]

_CONTROL_POINTS = 5  # a side
_LONGITUDES = "lon|longitude"
_LATITUDES = "lat|latitude"


def locate(
    arrays: Arrays, cube: Any, dimensions: Mapping[str, str], shape: tuple[int, int]
) -> dict[str, Any]:
    """The fields of Metadata that place the cube. ``dimensions`` names its row and column axes."""
    return (
        _neon(arrays)
        or _hdf_eos(arrays, shape)
        or _cf(arrays, cube, dimensions, shape)
        or _swath(arrays, shape)
    )


def find(arrays: Arrays, pattern: str, shape: tuple[int, ...] | None = None) -> Any:
    """The first array with such a name and, if one is given, that shape."""
    named = (array for name, array in arrays.items() if re.fullmatch(pattern, leaf(name), re.I))
    return next((array for array in named if shape is None or array.shape == shape), None)


def swath_shape(arrays: Arrays) -> tuple[int, ...] | None:
    longitudes = find(arrays, _LONGITUDES)
    return longitudes.shape if longitudes is not None and longitudes.ndim == 2 else None


def _neon(arrays: Arrays) -> dict[str, Any]:
    if (info := find(arrays, "map_info")) is None:
        return {}
    grid = georeference({"map_info": f"{{{as_text(info[()]).strip('{}')}}}"})
    code = "" if (found := find(arrays, "epsg.code")) is None else as_text(found[()]).strip()
    return {"transform": grid.transform, "crs": CRS.from_epsg(int(code)) if code.isdigit() else grid.crs}


def _hdf_eos(arrays: Arrays, shape: tuple[int, int]) -> dict[str, Any]:
    text = "" if (found := find(arrays, r"StructMetadata\.0")) is None else as_text(found[()])
    corners = re.findall(r"(?:UpperLeftPointMtrs|LowerRightMtrs)=\(([-\d.]+), ?([-\d.]+)\)", text)
    zone = re.search(r"ZoneCode=(-?\d+)", text)
    if len(corners) != 2 or not zone or "GCTP_UTM" not in text:
        return {}
    (left, top), (right, bottom) = np.array(corners, float).tolist()
    return {
        "transform": Affine((right - left) / shape[1], 0, left, 0, (bottom - top) / shape[0], top),
        "crs": CRS.from_epsg((32600 if int(zone[1]) > 0 else 32700) + abs(int(zone[1]))),
    }


def _cf(arrays: Arrays, cube: Any, dimensions: Mapping[str, str], shape: tuple[int, int]) -> dict[str, Any]:
    """A regular grid from coordinate variables and a grid mapping."""
    named = as_text(attributes(cube).get("grid_mapping", "spatial_ref|crs"))
    mapping = find(arrays, "|".join(map(re.escape, named.split("|"))))
    about = {} if mapping is None else {key: as_text(value) for key, value in attributes(mapping).items()}
    wkt = about.get("crs_wkt") or about.get("spatial_ref")
    in_degrees = re.fullmatch(_LONGITUDES, dimensions["column"], re.I)
    crs = CRS.from_wkt(wkt) if wkt else CRS.from_epsg(4326) if in_degrees else None
    y, x = (
        _regular(find(arrays, re.escape(dimensions[axis]), (side,)))
        for axis, side in zip(("row", "column"), shape, strict=True)
    )
    # Coordinates come first: the GeoTransform attribute is not updated when a cube is cropped or flipped.
    if x and y and (crs or (x, y) != ((1, -0.5),) * 2):
        return {"transform": Affine(x[0], 0, x[1], 0, y[0], y[1]), "crs": crs}
    if len(numbers := about.get("GeoTransform", "").replace(",", " ").split()) == 6:
        return {"transform": Affine.from_gdal(*map(float, numbers)), "crs": crs}
    return {}


def _regular(centres: Any) -> tuple[float, float] | None:
    """The step and the first edge of evenly spaced pixel centres."""
    if centres is None or len(centres) < 2 or centres.dtype.kind not in "iuf":
        return None
    stored = centres[()]
    values = stored.astype(float)
    step = (values[-1] - values[0]) / (len(values) - 1)
    slack = abs(step) / 100 + 2 * np.abs(np.spacing(stored)).max() * (stored.dtype.kind == "f")
    even = step and np.abs(values - np.linspace(values[0], values[-1], len(values))).max() <= slack
    return (float(step), float(values[0] - step / 2)) if even else None


def _swath(arrays: Arrays, shape: tuple[int, int]) -> dict[str, Any]:
    """Control points from each pixel's longitude and latitude. The scene stays in the sensor's geometry."""
    longitudes, latitudes = find(arrays, _LONGITUDES, shape), find(arrays, _LATITUDES, shape)
    if longitudes is None or latitudes is None:
        return {}
    rows, columns = (
        np.unique(np.linspace(0, side - 1, _CONTROL_POINTS).round().astype(int)) for side in shape
    )
    x, y = (array[rows][:, columns].astype(float) for array in (longitudes, latitudes))
    known = np.argwhere((np.abs(x) <= 360) & (np.abs(y) <= 90))
    if len(known) < 3:
        return {}
    x -= 360 * np.rint((x - x[tuple(known[0])]) / 360)
    points = [(rows[i] + 0.5, columns[j] + 0.5, x[i, j].round(7), y[i, j].round(7)) for i, j in known]
    return {
        "gcps": tuple(ControlPoint(*map(float, point)) for point in points),
        "gcp_crs": CRS.from_epsg(4326),
    }
