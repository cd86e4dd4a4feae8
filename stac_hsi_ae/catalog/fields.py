"""An Item's ``hsi_ae:`` fields and bands, between the form in which they are used and that in which they are stored.

A stored field has one type in all Items, so that it can be a column of a table. An Item of format version 1
stores the form that is used, and the readers here take both.
"""

from stac_hsi_ae.catalog.documents import PREFIX, Json

# A bound is one number or one for each band. The first field stores the largest, and the second any list.
_BOUNDS = {"max_error": "band_max_errors", "combined_max_error": "band_combined_max_errors"}
# The fields of a band that are stored once, beside ``bands``, if all bands agree in them.
_SHARED = ("data_type", "nodata", "unit", "raster:scale", "raster:offset")


def fields_of(item: Json) -> Json:
    """Give an Item's ``hsi_ae:`` fields without the prefix, with each bound as one number or one for each band."""
    properties = item.get("properties", {})
    fields = {key.removeprefix(PREFIX): value for key, value in properties.items() if key.startswith(PREFIX)}
    if isinstance(fields.get("options"), dict):
        fields["options"] = _join_bounds(fields["options"])
    return _join_bounds(fields)


def bands_of(item: Json) -> list[Json]:
    """List the Band objects of an Item's scene, each with all the fields that hold for it."""
    properties = item["properties"]
    shared = {key: properties[key] for key in _SHARED if key in properties}
    return [shared | band for band in properties["bands"]]


def _join_bounds(fields: Json) -> Json:
    joined = dict(fields)
    for name, list_name in _BOUNDS.items():
        if list_name in joined:
            joined[name] = joined.pop(list_name)
    return joined
