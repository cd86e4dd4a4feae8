"""What an Item says about the bands of its cube, in any of the spellings that publishers use."""

import math
from typing import Any

from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES

# For each field of a band: its name in STAC 1.1, in STAC 1.0, and in DLR's Items of EnMAP.
_SPELLINGS = {
    "wavelength": ("eo:center_wavelength", "center_wavelength"),
    "fwhm": ("eo:full_width_half_max", "full_width_half_max"),
    "scale": ("raster:scale", "scale", "enmap:gain_of_band"),
    "offset": ("raster:offset", "offset", "enmap:offset_of_band"),
    "nodata": ("nodata", "enmap:nodata"),
}
# Decimals kept of a value in micrometres: enough for any instrument, and free of the division's last bit.
_DECIMALS = 12


def band_descriptions(item: Document, keys: list[str], count: int) -> list[Json]:
    """Describe each band of the cube, in the order of the file.

    Parameters
    ----------
    item : Document
        The Item.
    keys : list of str
        The key of the cube's asset, or those of its assets of one band each.
    count : int
        The number of bands in the cube. A list of another length describes something else, and is not used.

    Returns
    -------
    list of dict
        For each band, whichever are stated of ``name``, ``wavelength`` and ``fwhm`` (in micrometres),
        ``scale``, ``offset`` and ``nodata``.
    """
    first_asset = item.assets[keys[0]]
    bands = [band for key in keys for band in listed_bands(item.assets[key], item.properties)]
    bands = bands or listed_bands(item.properties, first_asset)
    if len(bands) != count:
        # Tanager lists its masks and angles among the spectral bands.
        bands = [band for band in bands if "wavelength" in band]
    if len(bands) != count:
        return [_describe_band({}, first_asset, item.properties)] * count
    names = [band.get("name", "") for band in bands]
    if len(keys) == 1 and all(name.isdecimal() for name in names) and names == sorted(names):
        # Some publishers sort the bands' numbers as text: 1, 10, 100, 101.
        bands.sort(key=lambda band: int(band["name"]))
    return bands


def listed_bands(owner: Json, *defaults: Json) -> list[Json]:
    """Describe the bands that an asset or an Item's properties list.

    What a band leaves unsaid is taken from ``owner``, and then from each of ``defaults``.
    """
    bands = _objects(owner.get("bands")) or _objects(owner.get("eo:bands"))
    raster_bands = _objects(owner.get("raster:bands"))
    if not bands:
        bands = raster_bands
    elif len(raster_bands) == len(bands):
        bands = [raster_band | band for band, raster_band in zip(bands, raster_bands, strict=True)]
    return [_describe_band(band, owner, *defaults) for band in bands]


def _describe_band(band: Json, *defaults: Json) -> Json:
    described: Json = {}
    for field, spellings in _SPELLINGS.items():
        value = _first_number([owner.get(name) for owner in (band, *defaults) for name in spellings])
        if value is not None and (field == "nodata" or math.isfinite(value)):
            described[field] = value
    if described.get("wavelength", 0) > LARGEST_MICROMETRES:
        for field in described.keys() & {"wavelength", "fwhm"}:
            described[field] = round(described[field] / 1000, _DECIMALS)
    if band.get("name") is not None:
        described["name"] = str(band["name"])
    return described


def _first_number(values: list[Any]) -> float | None:
    """Give the first value that is a number, or the text of one."""
    for value in values:
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            continue
    return None


def _objects(value: object) -> list[Json]:
    """Give the JSON objects in a value that ought to be a list of them."""
    return [member for member in value if isinstance(member, dict)] if isinstance(value, list) else []
