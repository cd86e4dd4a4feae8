"""DataArrays as CF's variables, in step with what xarray and rioxarray have done to them since they were read."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.cf.crs import CRS_KEYS
from stac_hsi_ae.scene.formats.cf.metadata import FIELD_KEYS, own_attributes
from stac_hsi_ae.scene.formats.cf.variable import RANGE_KEYS, SCALE_FIELDS, flat
from stac_hsi_ae.scene.formats.variables import as_text, is_band_list
from stac_hsi_ae.scene.metadata import BAND_FIRST, Metadata
from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES, is_scale_tag

# Where rioxarray keeps scales and offsets that differ by band, for each of CF's attributes.
_RIOXARRAY_LISTS = {"scale_factor": "scales", "add_offset": "offsets"}
# The attributes that become fields of the metadata, or only say how the array is stored.
_NOT_TAGS = (*FIELD_KEYS, *_RIOXARRAY_LISTS.values(), *CRS_KEYS, "long_name", "coordinates", "grid_mapping")
# The attributes by which a coordinate is known for a grid mapping.
_MAPPING_MARKS = {"crs_wkt", "spatial_ref", "grid_mapping_name", "GeoTransform"}
# The widest band in µm, beside wavelengths that have been turned into nm. A larger number is in nm too.
_WIDEST_BAND = 0.5


def as_variable(name: Hashable, array: xr.Variable) -> cf.Variable:
    """Wrap an array without reading it. Its attributes are a copy, which describes the values as they are now."""
    attrs = {str(key): value for key, value in array.attrs.items()}
    encoding = array.encoding
    if "grid_mapping" in encoding:
        attrs["grid_mapping"] = encoding["grid_mapping"]
    # xarray moves the fill value to the encoding once it has replaced it with NaN.
    is_masked = any(encoding.get(key) is not None for key in ("_FillValue", "missing_value"))
    if is_masked and array.dtype.kind == "f":
        attrs.setdefault("nodata", np.nan)
    stated_range = {key: attrs.pop(key) for key in RANGE_KEYS if key in attrs}
    # Arithmetic drops the encoding and keeps the attributes, whose range then says nothing.
    if stated_range and array.dtype.kind in "iuf" and "dtype" in encoding:
        stored = cf.Variable("", np.empty(0, encoding["dtype"]), (), attrs | encoding | stated_range)
        if encoding.keys() & SCALE_FIELDS:
            stated_range = {"valid_range": _decoded_range(stored)}
        elif "_Unsigned" in encoding:
            stated_range = {"valid_range": stored.valid_range()}
        attrs |= stated_range
    return cf.Variable(str(name), array, list(map(str, array.dims)), attrs)


def read_metadata(cube: cf.Cube, array: xr.DataArray, shared: Mapping[str, Any]) -> Metadata:
    """Read the metadata of a cube whose first member is ``array``. ``shared`` has its Dataset's attributes."""
    variables = {str(name): as_variable(name, value) for name, value in array.coords.variables.items()}
    _follow_conversion_to_nm(variables)
    attrs = {"coordinates": " ".join(variables), "grid_mapping": _mapping_name(variables)}
    attrs |= {key: value for key, value in cube.first.attrs.items() if key != "coordinates"}
    if isinstance(in_zarr := attrs.get("_CRS"), dict):  # This is GDAL's form.
        attrs.setdefault("crs_wkt", in_zarr.get("wkt"))
    if len(cube.members) == 1:
        attrs = _with_band_lists(attrs, variables, cube)
    first = cf.Variable(cube.first.name, cube.first.data, cube.first.dims, attrs)
    cube = replace(cube, members=[first, *cube.members[1:]])
    meta = cf.describe(cube, variables, shared, _tags(cube, array, shared))
    return replace(meta, axes=BAND_FIRST)


def _decoded_range(stored: cf.Variable) -> list[float]:
    """Unpack a valid range. That of integers is widened by half a step, for the rounding of unpacked values."""
    scale, offset = stored.packing()
    low, high = stored.valid_range()
    margin = 0.5 if stored.dtype.kind in "iu" else 0
    return sorted([(low - margin) * scale + offset, (high + margin) * scale + offset])


def _mapping_name(variables: cf.Variables) -> str:
    """Name a coordinate that looks like a grid mapping, since many operations drop the reference to it."""
    return next((name for name, variable in variables.items() if _MAPPING_MARKS & variable.attrs.keys()), "")


def _tags(cube: cf.Cube, array: xr.DataArray, shared: Mapping[str, Any]) -> dict[str, str]:
    """Spell the attributes and the scalar coordinates that are numbers or text."""
    scalars = {
        str(name): value.values
        for name, value in array.coords.items()
        if not value.ndim and not _MAPPING_MARKS & value.attrs.keys()
    }
    own = {key: value for key, value in own_attributes(cube).items() if key not in RANGE_KEYS}
    tags = {
        key: as_text(value)
        for key, value in (scalars | dict(shared) | own).items()
        if flat(value).dtype.kind in "biufSU"
        and not (key in _NOT_TAGS or key.startswith("_") or is_band_list(key))
    }
    if array.encoding.get("scale_factor", 1) != 1:  # The values have been scaled already.
        return {key: text for key, text in tags.items() if not is_scale_tag(key)}
    return tags


def _with_band_lists(
    attrs: dict[str, Any], variables: dict[str, cf.Variable], cube: cf.Cube
) -> dict[str, Any]:
    """Put the scales that differ by band into CF's attributes, and add any names of bands to ``variables``."""
    count, dimension = cube.shape[0], cube.dimension("band")
    labels = variables.get(dimension or "band")
    if labels and labels.dtype.kind in "iu" and (numbers := np.ravel(labels.data)).min() >= 1:
        attrs = _of_remaining_bands(attrs, numbers, cube.first.data.encoding)
    if (names := flat(attrs.get("long_name", ()))).size == count:
        variables.setdefault("band_name", cf.Variable("band_name", names, [dimension], {}))
    for key, field in SCALE_FIELDS.items():
        stated = variables[key][()] if key in variables else attrs.get(_RIOXARRAY_LISTS[key], attrs.get(key))
        if stated is None:
            continue
        if np.size(stated) not in (1, count):
            raise HsiAeError(
                f"the array has {count} bands, but its attributes give {np.size(stated)} {field}s"
            )
        attrs = attrs | {key: stated}
    return attrs


def _of_remaining_bands(
    attrs: dict[str, Any], numbers: np.ndarray, encoding: Mapping[Any, Any]
) -> dict[str, Any]:
    """Bring rioxarray's attributes in step with a choice of bands, which leaves them as they were in the file."""
    lists = {key: flat(attrs.get(key, ())) for key in ("long_name", *_RIOXARRAY_LISTS.values())}
    chosen = {key: values[numbers - 1] for key, values in lists.items() if values.size >= numbers.max()}
    if numbers[0] != 1 and (chosen or "rasterio_dtype" in encoding):
        # It gives the tags of the file's first band as attributes.
        attrs = {key: value for key, value in attrs.items() if not is_band_list(key) or np.ndim(value)}
    return attrs | chosen


def _follow_conversion_to_nm(variables: cf.Variables) -> None:
    """Mend the units of wavelengths and widths, which xarray keeps in µm when they are multiplied by 1000."""
    in_um = {
        name: np.max(each[()])
        for name, each in variables.items()
        if is_band_list(name) and each.is_numeric and re.match("micro|[uµμ]m", each.text("units"), re.I)
    }
    if any(largest > LARGEST_MICROMETRES for largest in in_um.values()):
        for name, largest in in_um.items():
            if largest > _WIDEST_BAND:
                variables[name].attrs = {**variables[name].attrs, "units": "nm"}
