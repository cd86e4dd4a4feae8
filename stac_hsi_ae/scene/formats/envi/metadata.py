"""What the values of an ENVI header mean."""

import math
import re
import uuid
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from rasterio.crs import CRS
from rasterio.io import MemoryFile

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.axes import INTERLEAVES
from stac_hsi_ae.scene.formats.envi.header import (
    DATA_TYPES,
    GRID_KEYS,
    LAYOUT_KEYS,
    as_list_member,
    format_header,
    split_list,
    unbraced,
)
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.metadata import WGS84_EPSG, Band, Metadata, check_limits
from stac_hsi_ae.scene.tag_text import DOMAIN_MARK, NUMBER, TagList, numbers_in
from stac_hsi_ae.scene.tags import interpret, with_envi_values

Header = Mapping[str, str]

# What the tags start with that GDAL keeps for the keys of a header.
ENVI_PREFIX = f"ENVI{DOMAIN_MARK}"
# NumPy's byte order for each of ENVI's codes.
_BYTE_ORDERS = {0: "<", 1: ">"}
_NUMBER_WITH_UNIT = re.compile(rf"{NUMBER} ?[nuµμ]m")
# The lists that give each band a tag of the same name.
TAG_LISTS = ("wavelength", "fwhm", "bbl")
# The lists that fill a field of each band, and that field.
FIELD_LISTS = {"data_gain_values": "scale", "data_offset_values": "offset"}
# The keys that have a meaning of their own. Any other is a tag of the scene.
RESERVED_KEYS = (*LAYOUT_KEYS, *GRID_KEYS, *TAG_LISTS, *FIELD_LISTS, "data_ignore_value")


def layout_and_metadata(header: Header, aux_xml: bytes) -> tuple[Layout, Metadata]:
    """Interpret the header of a scene, together with its .aux.xml file, which may be empty."""
    if "spectral library" in header.get("file_type", "").lower():
        raise HsiAeError("this is a spectral library, not a scene")
    if any(key.endswith("frame_offsets") and text.strip("{}0, ") for key, text in header.items()):
        raise HsiAeError("frame offsets are not supported")
    header = {"interleave": "bsq", "byte_order": "0", "header_offset": "0", **header}
    count, height, width, data_type, byte_order, offset = (
        _whole_number(header, key)
        for key in ("bands", "lines", "samples", "data_type", "byte_order", "header_offset")
    )
    interleave = unbraced(header["interleave"]).strip("\"'").lower()
    _check_choice("data type", data_type, DATA_TYPES)
    _check_choice("byte order", byte_order, _BYTE_ORDERS)
    _check_choice("interleave", interleave, INTERLEAVES)
    dtype = np.dtype(_BYTE_ORDERS[byte_order] + DATA_TYPES[data_type])
    check_limits((count, height, width), dtype)
    meta = replace(georeference(header, count, aux_xml), height=height, width=width, dtype=dtype)
    layout = replace(Layout.of(meta, INTERLEAVES[interleave], offset), dtype=dtype)
    return layout, with_header(meta, header)


def with_header(meta: Metadata, header: Header) -> Metadata:
    """Add what a header says of the bands, of nodata and of the scene as a whole."""
    # A sidecar may hold keys that the header lacks. Of those that both have, it holds an older copy.
    copies = {f"{ENVI_PREFIX}{key}".lower() for key in header}
    others = {key: text for key, text in meta.tags.items() if key.lower() not in copies}
    meta = with_envi_values(replace(meta, tags=others))
    bands = list(meta.bands)
    not_tags = {*RESERVED_KEYS, *(key.lower() for key in meta.tags)}
    names = split_list(header.get("band_names", ""))
    if len(names) == len(bands):
        not_tags.add("band_names")
        bands = [_with_name(band, name) for band, name in zip(bands, names, strict=True)]
    for key in (*TAG_LISTS, *FIELD_LISTS):
        if key in header:
            values = _band_list(header, key, len(bands))
            bands = [_with_value(band, key, text, header) for band, text in zip(bands, values, strict=True)]
    nodata = meta.nodata
    if "data_ignore_value" in header:
        listed = set(numbers_in(header["data_ignore_value"]))  # Some writers repeat it for each band.
        nodata = (
            listed.pop() if len(listed) == 1 else _number("data_ignore_value", header["data_ignore_value"])
        )
    tags = {key: unbraced(value) for key, value in header.items() if key not in not_tags}
    return interpret(replace(meta, bands=tuple(bands), nodata=nodata, tags=meta.tags | tags))


def georeference(header: Header, count: int = 1, aux_xml: bytes = b"") -> Metadata:
    """Have GDAL read a header's grid, and an .aux.xml file, as the metadata of one pixel with ``count`` bands."""
    grid = {key: " ".join(header[key].split()) for key in GRID_KEYS if key in header}
    text = format_header({"samples": 1, "lines": 1, "bands": count, "data_type": 1, **grid})
    # GDAL takes no file of fewer than two bytes for a raster.
    files = {"pixel.hdr": text.encode(), "pixel.aux.xml": aux_xml, "pixel": bytes(count + 2)}
    folder = uuid.uuid4().hex
    with ExitStack() as stack:
        paths = {
            name: stack.enter_context(MemoryFile(content, dirname=folder, filename=name)).name
            for name, content in files.items()
            if content
        }
        meta = gdal.read_metadata(stack.enter_context(gdal.open_dataset(paths["pixel"], driver="ENVI")))
    if "map_info" in header and not (meta.transform or meta.crs):
        raise HsiAeError(f"map info = {header['map_info']} describes no grid")
    # GDAL repeats each band's name in a tag, and does not know that ENVI's control points are degrees.
    tags = {key: text for key, text in meta.tags.items() if not key.removeprefix("Band_").isdigit()}
    if meta.gcps and not meta.gcp_crs:
        meta = replace(meta, gcp_crs=CRS.from_epsg(WGS84_EPSG))
    return replace(meta, tags=tags)


def _with_name(band: Band, name: str) -> Band:
    """Name a band, unless it has that name from a sidecar, which can hold characters that a list cannot."""
    return band if as_list_member(band.name or "") == name else replace(band, name=name or None)


def _with_value(band: Band, key: str, text: str, header: Header) -> Band:
    if key in FIELD_LISTS:
        field: dict[str, Any] = {FIELD_LISTS[key]: float(text)}
        return replace(band, **field)
    tags = band.tags | {key: text}
    if key == "wavelength" and "wavelength_units" in header:
        tags["wavelength_units"] = unbraced(header["wavelength_units"])
    return replace(band, tags=tags)


def _band_list(header: Header, key: str, count: int) -> list[str]:
    """Check a list of one number a band, and give the numbers as they are spelled. One may stand for all."""
    members = [member.strip("\"'") for member in TagList.parse(header[key]).members]
    has_units = key in ("wavelength", "fwhm") and all(map(_NUMBER_WITH_UNIT.fullmatch, members))
    values = members if has_units else " ".join(members).split()
    for text in [] if has_units else values:
        number = _number(key, text)
        if key in FIELD_LISTS and not math.isfinite(number):
            raise HsiAeError(f"{_spelled(key)} holds {text}")
    if len(values) == 1 and key != "wavelength":
        return values * count
    if len(values) != count:
        raise HsiAeError(f"{_spelled(key)} lists {len(values)} values for {count} bands")
    return values


def _check_choice(name: str, value: object, allowed: Collection[object]) -> None:
    if value not in allowed:
        raise HsiAeError(f"{name} is {value}, but must be one of {', '.join(map(str, allowed))}")


def _whole_number(header: Header, key: str) -> int:
    if key not in header:
        raise HsiAeError(f"the header has no {_spelled(key)}")
    number = _number(key, header[key])
    if number < 0 or not number.is_integer():
        raise HsiAeError(f"{_spelled(key)} is {header[key]}, but must be a whole number")
    return int(number)


def _number(key: str, text: str) -> float:
    try:
        return float(unbraced(text))
    except ValueError:
        raise HsiAeError(f"{_spelled(key)} holds {text!r}, which is not a number") from None


def _spelled(key: str) -> str:
    """Spell a key as the header does."""
    return key.replace("_", " ")
