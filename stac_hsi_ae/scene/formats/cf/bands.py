"""The bands' wavelengths, widths, names, scales and valid values."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stac_hsi_ae.scene.formats.cf.choice import family_wavelengths
from stac_hsi_ae.scene.formats.cf.cube import Cube
from stac_hsi_ae.scene.formats.cf.variable import SCALE_FIELDS, Variable, Variables, find, flat, rounded
from stac_hsi_ae.scene.formats.variables import (
    WAVELENGTH_NAMES,
    as_text,
    bands_from_lists,
    is_band_list,
    leaf,
)
from stac_hsi_ae.scene.metadata import Band
from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES

# Further names and standard names of the bands' centres.
_CENTRES = re.compile(r"(\w*radiation_|band_)?wave_?(length|number)s?", re.I)
_SPECTRAL_UNITS = re.compile(r"nm|nano|[uµμ]m|micro|angstr|å|c?m\W*-1|1/c?m", re.I)
# A wavelength in metres or millimetres is below this, and a height or a depth is not.
_LARGEST_IN_METRES = 0.1
# The attributes by which a band's own variable gives its width.
_WIDTH_KEYS = ("fwhm", "bandwidth", "width")


def read_bands(
    cube: Cube, variables: Variables, shared: Mapping[str, Any], nodata: float | None
) -> tuple[Band, ...]:
    """Describe the bands. ``shared`` has the attributes of the file."""
    if len(cube.members) > 1:
        centres = family_wavelengths(cube.name, cube.members)
        return tuple(_own_band(*each, nodata) for each in zip(cube.members, centres, strict=True))
    count = cube.shape[0]
    lists = _band_lists(cube, variables, shared)
    units = {name: values.text("units") or values.text("unit") for name, values in lists.items()}
    centre_units = [units[name] for name in lists if WAVELENGTH_NAMES.fullmatch(leaf(name))]
    values = {name: _listed(variable) for name, variable in lists.items()}
    bands = bands_from_lists(count, values, centre_units[0] if centre_units else None, units)

    fields: dict[str, list[Any]] = {"valid": [cube.first.valid_values(nodata)] * count}
    fields["unit"] = [cube.first.text("units") or None] * count
    if names := _band_names(cube, variables):
        fields["name"] = [as_text(name) or None for name in np.ravel(names[()])]
    for key, field in SCALE_FIELDS.items():
        numbers = cube.first.numbers(key)
        if len(numbers) in (1, count) and np.isfinite(numbers).all():
            fields[field] = np.broadcast_to(numbers, count).astype(float).tolist()
    return tuple(
        replace(band, **{field: values[index] for field, values in fields.items()})
        for index, band in enumerate(bands)
    )


def _own_band(member: Variable, centre: tuple[float, str] | None, nodata: float | None) -> Band:
    """Describe a band that is a variable of its own."""
    tags = {}
    if centre:
        tags = {"wavelength": str(centre[0]), "wavelength_units": centre[1]}
        widths = [width for key in _WIDTH_KEYS for width in member.numbers(key)]
        tags["fwhm"] = str(widths[0]) if widths else ""
    scale, offset = member.packing()
    return Band(
        leaf(member.name),
        scale=float(scale),
        offset=float(offset),
        unit=member.text("units") or None,
        tags={key: text for key, text in tags.items() if text},
        valid=member.valid_values(nodata),
    )


def _band_lists(cube: Cube, variables: Variables, shared: Mapping[str, Any]) -> dict[str, Variable]:
    """Collect the lists of wavelengths, widths and flags that have the bands' length, the nearest first."""
    count, dimension = cube.shape[0], cube.dimension("band")
    sized = {name: each for name, each in variables.items() if each.size == count}
    along = {name: each for name, each in sized.items() if dimension and each.dims == (dimension,)}
    described = Variable("", None, (), {**shared, **cube.first.attrs})
    lists: dict[str, Variable] = {}
    for source in (along, _attribute_lists(cube.first), sized, _attribute_lists(described)):
        for name, each in source.items():
            if is_band_list(name) and each.size == count and each.data.dtype.kind in "biuf":
                lists.setdefault(name, each)
    if not any(WAVELENGTH_NAMES.fullmatch(leaf(name)) for name in lists):
        found = [each for each in along.values() if _is_called_centres(each)]
        found += filter(_are_centres, filter(None, [find(sized, dimension)]))
        if found:
            lists["wavelength"] = found[0]
    return lists


def _attribute_lists(holder: Variable) -> dict[str, Variable]:
    """Give attributes as variables. The units of such a list are a further attribute."""
    return {
        key: Variable(key, flat(value), [""], {"units": holder.text(f"{key}_units")})
        for key, value in holder.attrs.items()
        if is_band_list(key)
    }


def _is_called_centres(variable: Variable) -> bool:
    names = leaf(variable.name), variable.text("standard_name")
    return variable.is_numeric and any(map(_CENTRES.fullmatch, names))


def _are_centres(labels: Variable) -> bool:
    """Tell whether the bands' labels have a spectral unit, or have none and cannot be band numbers."""
    if not labels.is_numeric:
        return False
    values = labels[()]
    if units := labels.text("units"):
        return bool(_SPECTRAL_UNITS.match(units) or 0 < values.max() < _LARGEST_IN_METRES)
    return values.dtype.kind == "f" and bool(values.min() > LARGEST_MICROMETRES or (values % 1 > 0).any())


def _listed(variable: Variable) -> np.ndarray:
    values = np.ravel(variable[()])
    if variable.packing() == (1, 0):
        return values
    return np.array(list(map(rounded, values)))


def _band_names(cube: Cube, variables: Variables) -> Variable | None:
    """Find a text for each band, in a variable with "band" in its name or with the dimension's."""
    for name, variable in variables.items():
        is_named = "band" in leaf(name).lower() or leaf(name) == cube.dimension("band")
        is_text = is_named and variable.size == cube.shape[0] and variable.data.dtype.kind in "OSU"
        if is_text and all(isinstance(text, str | bytes) for text in np.ravel(variable[()])):
            return variable
    return None
