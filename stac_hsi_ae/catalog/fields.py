"""An Item's ``hsi_ae:`` fields and bands, between the form in which they are used and that in which they are stored.

A stored field has one type in all Items, so that it can be a column of a table. An Item of format version 1
stores the form that is used, and the readers here take both.
"""

import math
import re

from stac_hsi_ae.catalog.documents import PREFIX, Json

# The asset that holds the scene. It states what all bands share. In the properties, that would pass on to
# every other asset too, and odc-stac would give the scene's type, nodata and unit to masks and codes.
SCENE_KEY = "residual"

# A bound is one number or one for each band. The first field stores the largest, and the second any list.
_BOUNDS = {"max_error": "band_max_errors", "combined_max_error": "band_combined_max_errors"}
# The fields of a band that are stored once if all bands agree in them.
_SHARED = ("data_type", "nodata", "unit", "raster:scale", "raster:offset")
# The options in ``hsi_ae:source`` that users may give as text or as a list. Text is what is stored.
_SELECTIONS = ("asset", "variable", "axes", "bands")
_WAVELENGTH = "eo:center_wavelength"
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
# Nanometres: a name may round its band's wavelength to a whole one.
_NAME_TOLERANCE = 0.5


def fields_of(item: Json) -> Json:
    """Give an Item's ``hsi_ae:`` fields without the prefix, with each bound as one number or one for each band."""
    properties = item.get("properties", {})
    fields = {key.removeprefix(PREFIX): value for key, value in properties.items() if key.startswith(PREFIX)}
    if isinstance(fields.get("options"), dict):
        fields["options"] = _join_bounds(fields["options"])
    return _join_bounds(fields)


def stored_fields(fields: Json) -> Json:
    """Give the properties that store what ``fields_of`` gives."""
    stored = _split_bounds(fields)
    if isinstance(stored.get("options"), dict):
        stored["options"] = _split_bounds(stored["options"])
    if isinstance(source := stored.get("source"), dict):
        stored["source"] = source | {name: _as_text(source[name]) for name in _SELECTIONS if name in source}
    return {PREFIX + name: value for name, value in stored.items()}


def stored_properties(item: Json) -> Json:
    """Give an Item's properties with the types that they are stored with, also if it is of format version 1."""
    return item.get("properties", {}) | stored_fields(fields_of(item))


def bands_of(item: Json) -> list[Json]:
    """List the Band objects of an Item's scene, each with all the fields that hold for it."""
    shared = shared_band_fields(item)
    return [shared | band for band in item["properties"]["bands"]]


def shared_band_fields(item: Json) -> Json:
    """Give the fields that an Item states once for all its bands."""
    asset = item["assets"].get(SCENE_KEY, {})
    return {key: asset[key] for key in _SHARED if key in asset}


def stored_bands(bands: list[Json]) -> tuple[Json, list[Json]]:
    """Split Band objects into the fields of the asset ``SCENE_KEY`` and the Item's ``bands``.

    Names that add nothing to the bands' order and wavelengths are left out. The product keeps them.
    """
    first = bands[0]
    shared = {key: first[key] for key in _SHARED if key in first}
    shared = {key: value for key, value in shared.items() if all(band.get(key) == value for band in bands)}
    left_out = {*shared, "name"} if _are_names_needless(bands) else set(shared)
    return shared, [{key: value for key, value in band.items() if key not in left_out} for band in bands]


def _split_bounds(fields: Json) -> Json:
    stored = {}
    for name, value in fields.items():
        if name in _BOUNDS and (largest := _largest(value)) is not None:
            stored[name], stored[_BOUNDS[name]] = largest, value
        else:
            stored[name] = value
    return stored


def _join_bounds(fields: Json) -> Json:
    joined = dict(fields)
    for name, list_name in _BOUNDS.items():
        bounds = joined.pop(list_name, None)
        # If the two disagree the number stands, which the product then refutes.
        if bounds and _largest(bounds) == joined.get(name):
            joined[name] = bounds
    return joined


def _largest(bounds: object) -> float | None:
    """Give the largest in a list of numbers, or None for anything else."""
    is_numbers = isinstance(bounds, list) and set(map(type, bounds)) <= {int, float}
    return max(bounds, default=None) if is_numbers else None  # type: ignore[call-overload]


def _as_text(selection: object) -> str:
    return ",".join(map(str, selection)) if isinstance(selection, list) else str(selection)


def _are_names_needless(bands: list[Json]) -> bool:
    """Tell whether all bands have wavelengths, and names like "band 1 (418.24 nm)" that differ in no more."""
    if not all(_WAVELENGTH in band for band in bands):
        return False
    if len({_NUMBER.sub("", band["name"]) for band in bands}) > 1:
        return False
    # The bands may be counted from 0 or from 1.
    return any(
        all(
            _says_nothing(band["name"], number, band[_WAVELENGTH]) for number, band in enumerate(bands, first)
        )
        for first in (0, 1)
    )


def _says_nothing(name: str, number: int, wavelength: float) -> bool:
    """Tell whether a name has numbers, and each is its band's own number or its wavelength in nm or µm."""

    def is_known(value: float) -> bool:
        as_nanometres = (value, value * 1000)
        return value == number or any(
            math.isclose(each, wavelength * 1000, abs_tol=_NAME_TOLERANCE) for each in as_nanometres
        )

    values = [float(text) for text in _NUMBER.findall(name)]
    return bool(values) and all(map(is_known, values))
