"""What the arrays and attributes around the cube of an HDF5 or netCDF file say about it."""

from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np

from stac_hsi_ae.scene.formats.axes import BAND_LAST, Axes, guess_axes, named_axes, reorder
from stac_hsi_ae.scene.formats.cf import NODATA_KEYS, SCALE_FIELDS
from stac_hsi_ae.scene.formats.hdf5.file import as_text, attributes, dimension_scales
from stac_hsi_ae.scene.formats.hdf5.grid import Arrays, find_array, locate, swath_shape
from stac_hsi_ae.scene.formats.variables import WAVELENGTH_NAMES, bands_from_lists, is_band_list, leaf
from stac_hsi_ae.scene.metadata import BAND_FIRST, MAX_BANDS, Band, Metadata
from stac_hsi_ae.scene.tags import interpret

# NEON's cube is (row, column, band), although its dimensions have no names.
_NEON_CUBE = "Reflectance_Data"


def infer_axes(arrays: Arrays, cube: h5py.Dataset, label: str) -> Axes:
    """Infer the order of the cube's last three axes from their names, or else from the arrays beside it."""
    if order := named_axes(_dimension_names(cube)):
        return order
    if leaf(cube.name) == _NEON_CUBE:
        return BAND_LAST
    shape = cube.shape[-3:]
    lists = _band_lists(arrays, cube)
    band_counts = [values.size for name, values in lists.items() if WAVELENGTH_NAMES.fullmatch(leaf(name))]
    for axis, length in enumerate(shape):
        other_axes = shape[:axis] + shape[axis + 1 :]
        if other_axes == swath_shape(arrays):
            band_counts.append(length)
    return guess_axes(shape, label, band_counts)


def read_metadata(arrays: Arrays, cube: h5py.Dataset, order: Axes) -> Metadata:
    """Read the metadata of a cube whose last three axes have this order."""
    meta = Metadata.plain(reorder(cube.shape[-3:], order, BAND_FIRST), cube.dtype, axes=order)
    numbers = {
        key: values[0].item()
        for key, values in attributes(cube).items()
        if values.dtype.kind in "iuf" and values.size == 1
    }
    tags = _tags(cube)
    if "Scale_Factor" in numbers:  # This is NEON's, which divides where CF's multiplies.
        tags["reflectance_scale_factor"] = tags.pop("Scale_Factor")
    dimensions = dict(zip(order, _dimension_names(cube), strict=True))
    return interpret(
        replace(
            meta,
            bands=_bands(arrays, cube, dimensions["band"], meta.shape[0]),
            nodata=next((numbers[key] for key in NODATA_KEYS if key in numbers), None),
            tags=tags,
            **locate(arrays, cube, dimensions, meta.shape[1:]),
        )
    )


def _dimension_names(cube: h5py.Dataset) -> list[str]:
    """Name the last three axes, each after its dimension scale or else by its label."""
    axes = zip(dimension_scales(cube), cube.dims, strict=True)
    return [leaf(scales[0].name) if scales else axis.label for scales, axis in axes][-3:]


def _tags(cube: h5py.Dataset) -> dict[str, str]:
    """Collect the attributes of the cube and of the groups above it, where the nearest to the cube wins."""
    found: dict[str, np.ndarray] = {}
    for group in reversed(PurePosixPath(cube.name).parents):
        found |= attributes(cube.file[str(group)])
    become_fields = (*NODATA_KEYS, *SCALE_FIELDS, "units")
    found |= {key: values for key, values in attributes(cube).items() if key not in become_fields}
    return {key: as_text(values) for key, values in found.items() if not is_band_list(key)}


def _band_lists(arrays: Arrays, cube: h5py.Dataset) -> dict[str, Any]:
    """Collect what may list a value for each band: the cube's attributes, arrays, and the file's attributes."""
    lists = {name: array for name, array in arrays.items() if is_band_list(name) and array.size <= MAX_BANDS}
    file_attributes = {key: values for key, values in attributes(cube.file).items() if key not in lists}
    return attributes(cube) | lists | file_attributes


def _bands(arrays: Arrays, cube: h5py.Dataset, dimension: str, count: int) -> tuple[Band, ...]:
    """Describe the bands, whose axis has the name ``dimension``."""
    lists = _band_lists(arrays, cube)
    centres = find_array(arrays, WAVELENGTH_NAMES.pattern, (count,))
    if centres is None and dimension in arrays and "units" in arrays[dimension].attrs:
        centres = lists["wavelength"] = arrays[dimension]
    lists = {name: values for name, values in lists.items() if values.size == count}
    # An array states its own units. Those of a list in an attribute are a further attribute of the cube.
    list_units = {
        name: _text_attribute(values, "units")
        if isinstance(values, h5py.Dataset)
        else _text_attribute(cube, f"{name.lower()}_units")
        for name, values in lists.items()
    }
    bands = bands_from_lists(
        count,
        {name: np.asarray(values[()]) for name, values in lists.items()},
        _text_attribute(cube, "wavelengths_units") if centres is None else _text_attribute(centres, "units"),
        list_units,
    )
    fields = _band_fields(arrays, cube, count)
    return tuple(
        replace(band, **{field: values[index] for field, values in fields.items()})
        for index, band in enumerate(bands)
    )


def _band_fields(arrays: Arrays, cube: h5py.Dataset, count: int) -> dict[str, list[Any]]:
    """Find the bands' names, unit, scales and offsets, each as a list under the name of a Band's field."""
    own = attributes(cube)
    fields: dict[str, list[Any]] = {}
    texts = {name: array for name, array in arrays.items() if array.dtype.kind in "OS"}
    if (names := find_array(texts, r"\w*band\w*", (count,))) is not None:
        fields["name"] = [as_text(name) for name in names[()]]
    if (unit := own.get("units", own.get("Units"))) is not None:
        fields["unit"] = [as_text(unit)] * count
    for key, field in SCALE_FIELDS.items():
        values = own.get(key, np.empty(0))
        if values.dtype.kind in "iuf" and values.size in (1, count) and np.isfinite(values).all():
            # Through text, so that a float32 0.1 is 0.1 and not 0.10000000149.
            fields[field] = [float(str(value)) for value in np.broadcast_to(values, count)]
    return fields


def _text_attribute(node: h5py.Dataset, lower_case_key: str) -> str:
    """Read an attribute whose key may have any case, or give the empty string."""
    found = {key.lower(): values for key, values in attributes(node).items()}
    return as_text(found.get(lower_case_key, ""))
