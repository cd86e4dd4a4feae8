"""What the coordinates and attributes of a DataArray say about it. Its dimensions are band, row and column."""

import datetime as dt
import math
import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.hdf5.file import as_text
from stac_hsi_ae.scene.formats.variables import WAVELENGTH_NAMES, bands_from_lists, is_band_list
from stac_hsi_ae.scene.metadata import WGS84_EPSG, Band, Metadata
from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES, interpret, is_scale_tag

# Where rioxarray keeps scales and offsets that differ by band, for each of CF's attributes.
_RIOXARRAY_LISTS = {"scale_factor": "scales", "add_offset": "offsets"}
# The attributes that may name a CRS: those of a grid mapping, of odc-geo and stackstac, and of GeoZarr.
_CRS_KEYS = ("crs_wkt", "spatial_ref", "crs", "proj:wkt2", "proj:code")
# The attributes that become fields of the metadata, or only say how the array is stored.
_NOT_TAGS = (*cf.NODATA_KEYS, *cf.SCALE_FIELDS, *_RIOXARRAY_LISTS.values(), *_CRS_KEYS, "units", "long_name")
_METRES_IN_KM = 1000
# The widest band in µm, beside wavelengths that have been turned into nm. A larger number is in nm too.
_WIDEST_BAND = 0.5
# The share of a pixel within which coordinates agree with a stated transform, which has no rounding errors.
_SAME_GRID = 1e-6


def read_metadata(array: xr.DataArray, dims: tuple[Hashable, ...], shared: Mapping[Any, Any]) -> Metadata:
    """Read an array's metadata. ``dims`` are its band, row and column, and ``shared`` its Dataset's attributes."""
    band, row, column = dims
    attrs = {str(key): value for key, value in {**shared, **array.attrs}.items()}
    meta = Metadata.plain([array.sizes[name] for name in dims], array.dtype)
    return interpret(
        replace(
            meta,
            bands=_bands(array, band, attrs),
            nodata=_nodata(array),
            tags=_tags(array, attrs),
            datetime=_time(array),
            **(_grid(array, row, column, attrs) or _swath(array, row, column)),
        )
    )


def _nodata(array: xr.DataArray) -> float | None:
    for key in cf.NODATA_KEYS:
        stated = np.ravel(array.attrs.get(key, ()))
        if stated.size and stated.dtype.kind in "iuf":
            return stated[0].item()
    # xarray moves the fill value to the encoding once it has replaced it with NaN.
    is_masked = array.dtype.kind == "f" and array.encoding.get("_FillValue") is not None
    return np.nan if is_masked else None


def _tags(array: xr.DataArray, attrs: dict[str, Any]) -> dict[str, str]:
    """Spell the attributes and the scalar coordinates that are numbers or text."""
    scalars = {str(name): value.values for name, value in array.coords.items() if not value.ndim}
    scalars.pop(str(_grid_mapping_name(array)), None)
    tags = {
        key: as_text(value)
        for key, value in (scalars | attrs).items()
        if _as_array(value).dtype.kind in "biufSU"
        and not (key in _NOT_TAGS or key.startswith("_") or is_band_list(key))
    }
    if array.encoding.get("scale_factor", 1) != 1:  # The values have been scaled already.
        return {key: text for key, text in tags.items() if not is_scale_tag(key)}
    return tags


def _as_array(value: object) -> np.ndarray:
    """Flatten an attribute. One that is no plain list gives an array of objects."""
    try:
        return np.ravel(value)  # type: ignore[call-overload]
    except ValueError:
        return np.empty(0, object)


def _time(array: xr.DataArray) -> dt.datetime | None:
    """Take the time from a coordinate that holds just one, by preference from that named ``time``."""
    for name in sorted(array.coords, key=lambda name: name != "time"):
        if array[name].size == 1:
            (time,) = np.ravel(xr.coders.CFDatetimeCoder().decode(array[name].variable))
            if isinstance(time, np.datetime64) and not np.isnat(time):
                return time.astype("datetime64[us]").item().replace(tzinfo=dt.UTC)
    return None


def _bands(array: xr.DataArray, dimension: Hashable, attrs: dict[str, Any]) -> tuple[Band, ...]:
    count = array.sizes[dimension]
    attrs = _of_remaining_bands(array, dimension, attrs)
    coords = {
        str(name): value
        for name, value in array.coords.items()
        if value.dims == (dimension,) or (count == 1 and not value.ndim)
    }
    if not any(map(WAVELENGTH_NAMES.fullmatch, coords)) and _are_wavelengths(array[dimension]):
        coords["wavelength"] = array[dimension]
    lists = {name: np.ravel(value.values) for name, value in coords.items()}
    lists |= {key: _as_array(value) for key, value in attrs.items() if key not in lists}
    lists = {name: values for name, values in lists.items() if values.size == count}
    units = _units(coords)
    wavelength_units = next((units[name] for name in units if WAVELENGTH_NAMES.fullmatch(name)), None)

    fields: dict[str, list[Any]] = {}
    for name in ("band_name", str(dimension), "long_name"):
        if name in lists and all(isinstance(text, str | bytes) for text in lists[name]):
            fields.setdefault("name", [as_text(text) or None for text in lists[name]])
    if isinstance(unit := array.attrs.get("units"), str):
        fields["unit"] = [unit] * count
    for key, field in cf.SCALE_FIELDS.items():
        stated = (
            coords[key].values if key in coords else attrs.get(_RIOXARRAY_LISTS[key], array.attrs.get(key))
        )
        if stated is None:
            continue
        if np.size(stated) not in (1, count):
            raise HsiAeError(
                f"the array has {count} bands, but its attributes give {np.size(stated)} {field}s"
            )
        # Through text, so that a float32 0.1 is 0.1 and not 0.10000000149.
        fields[field] = [float(str(value)) for value in np.broadcast_to(np.ravel(stated), count)]
    return tuple(
        replace(band, **{field: values[index] for field, values in fields.items()})
        for index, band in enumerate(bands_from_lists(count, lists, wavelength_units, units))
    )


def _of_remaining_bands(array: xr.DataArray, dimension: Hashable, attrs: dict[str, Any]) -> dict[str, Any]:
    """Bring rioxarray's attributes in step with a choice of bands, which leaves them as they were in the file."""
    numbers = array[dimension].values
    if numbers.dtype.kind not in "iu" or numbers.min() < 1:
        return attrs
    lists = {key: _as_array(attrs.get(key, ())) for key in ("long_name", *_RIOXARRAY_LISTS.values())}
    chosen = {key: values[numbers - 1] for key, values in lists.items() if values.size >= numbers.max()}
    if numbers[0] != 1 and (chosen or "rasterio_dtype" in array.encoding):
        # It gives the tags of the file's first band as attributes.
        attrs = {key: value for key, value in attrs.items() if not is_band_list(key) or np.ndim(value)}
    return attrs | chosen


def _are_wavelengths(labels: xr.DataArray) -> bool:
    """Tell whether the labels of the bands have a unit, or are floats that cannot be band numbers."""
    values = labels.values
    is_length = values.dtype.kind == "f" and (values.min() > LARGEST_MICROMETRES or (values % 1).any())
    return "units" in labels.attrs or bool(is_length)


def _units(coords: dict[str, xr.DataArray]) -> dict[str, str]:
    """Give the coordinates' units. xarray keeps that of wavelengths in µm when they are multiplied by 1000."""
    units = {name: str(value.attrs.get("units", "")) for name, value in coords.items()}
    in_um = {
        name: value.max()
        for name, value in coords.items()
        if is_band_list(name) and value.dtype.kind in "iuf" and re.match("micro|[uµμ]m", units[name], re.I)
    }
    if any(largest > LARGEST_MICROMETRES for largest in in_um.values()):
        units |= {name: "nm" for name, largest in in_um.items() if largest > _WIDEST_BAND}
    return units


def _grid_mapping_name(array: xr.DataArray) -> Hashable | None:
    """Name the coordinate that the array gives as its grid mapping, or else one that looks like one."""
    named = array.encoding.get("grid_mapping") or array.attrs.get("grid_mapping")
    if named in array.coords:
        return named
    marks = {"crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform"}
    return next((name for name, value in array.coords.items() if marks & value.attrs.keys()), None)


def _crs(mapping: dict[str, Any], attrs: dict[str, Any], column: Hashable) -> CRS | None:
    try:
        for stated in (source.get(key) for source in (mapping, attrs) for key in _CRS_KEYS):
            if stated:
                return CRS.from_user_input(stated)
        if "grid_mapping_name" in mapping:
            return CRS.from_wkt(pyproj.CRS.from_cf(mapping).to_wkt())
        if stated := attrs.get("_CRS", {}).get("wkt"):  # GDAL's form in Zarr
            return CRS.from_wkt(stated)
    except (ValueError, KeyError, pyproj.exceptions.CRSError) as error:
        raise HsiAeError(f"the array's CRS is not understood: {error}") from None
    return CRS.from_epsg(WGS84_EPSG) if re.fullmatch(cf.LONGITUDES, str(column), re.I) else None


def _grid(array: xr.DataArray, row: Hashable, column: Hashable, attrs: dict[str, Any]) -> dict[str, Any]:
    """Read the grid. Coordinates come first, since cropping or flipping leaves the stated transform as it was."""
    name = _grid_mapping_name(array)
    mapping = {} if name is None else array[name].attrs
    stated = cf.stated_transform(as_text(mapping.get("GeoTransform", "")))
    crs = _crs(mapping, attrs, column)
    if row in array.coords and column in array.coords:
        transform = _transform_of_axes(array[column], array[row], stated, crs)
    elif {"xc", "yc"} <= array.coords.keys() and min(array["xc"].shape) > 1:
        transform = _transform_of_tables(*(array[name].transpose(row, column) for name in ("xc", "yc")))
    else:
        transform = stated
    if transform is None or transform.is_identity:
        return {}
    tolerance = _SAME_GRID * math.hypot(transform.a, transform.d)
    is_stated = stated is not None and stated.almost_equals(transform, tolerance)
    return {"transform": stated if is_stated else transform, "crs": crs}


def _transform_of_axes(
    x: xr.DataArray, y: xr.DataArray, stated: Affine | None, crs: CRS | None
) -> Affine | None:
    """Find the grid of evenly spaced coordinates. On a rotated grid odc-geo's count pixels."""
    is_rotated = stated is not None and bool(stated.b or stated.d)
    steps = (None, None) if stated is None or is_rotated else (stated.a, stated.e)
    across, down = _axis(x, steps[0], crs), _axis(y, steps[1], crs)
    if not (across and down) or (crs is None and across == down == cf.PIXEL_NUMBERS):
        return None
    found = Affine(across.step, 0, across.first_edge, 0, down.step, down.first_edge)
    return stated @ found if is_rotated else found


def _transform_of_tables(x: xr.DataArray, y: xr.DataArray) -> Affine:
    """Find a rotated grid from each pixel's centre, as rioxarray gives them."""
    rows, columns = x.shape
    first, right, below = (np.array([x[at], y[at]]) for at in ((0, 0), (0, -1), (-1, 0)))
    across, down = (right - first) / (columns - 1), (below - first) / (rows - 1)
    return Affine(*np.column_stack([across, down, first - (across + down) / 2]).ravel().tolist())


def _axis(coordinate: xr.DataArray, stated_step: float | None, crs: CRS | None) -> cf.RegularAxis | None:
    """Describe evenly spaced centres in the CRS's units. A single one needs the stated step."""
    centres, units = coordinate.values, coordinate.attrs.get("units")
    if units in ("rad", "radian", "radians"):  # A geostationary sensor's angles are no positions.
        return None
    if units == "km" and crs and crs.linear_units == "metre":
        centres = centres * _METRES_IN_KM
    if len(centres) == 1 and stated_step:
        return cf.RegularAxis(stated_step, float(centres[0]) - stated_step / 2)
    return cf.regular_axis(centres)


def _swath(array: xr.DataArray, row: Hashable, column: Hashable) -> dict[str, Any]:
    """Take control points from each pixel's longitude and latitude, if the array has them."""
    tables = {str(name): value for name, value in array.coords.items() if set(value.dims) == {row, column}}
    positions = [
        next((table for name, table in tables.items() if re.fullmatch(pattern, name, re.I)), None)
        for pattern in (cf.LONGITUDES, cf.LATITUDES)
    ]
    found = [table.transpose(row, column).values for table in positions if table is not None]
    return cf.swath_control_points(*found) if len(found) == len(positions) else {}
