"""ESRI's headers of .bil, .bip and .bsq files, which some cameras write too, in the words of ENVI's."""

import re
from codecs import BOM_UTF8
from pathlib import PurePath

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.envi.header import DATA_TYPES
from stac_hsi_ae.scene.tag_text import NUMBER, numbers_in

# A list is a block of lines between NAME and NAME_END.
_BLOCK = re.compile(r"^[ \t]*(\w+)[ \t]*\n([^a-df-z]*?)^[ \t]*\1_END\b", re.MULTILINE | re.IGNORECASE)
_ENTRY = re.compile(r"^[ \t]*([a-z]\w*)[ \t]+(\S.*?)[ \t]*$", re.MULTILINE | re.IGNORECASE)
# ENVI's key for each of ESRI's that means the same.
_ENVI_KEYS = {
    "ncols": "samples",
    "nrows": "lines",
    "nbands": "bands",
    "layout": "interleave",
    "skipbytes": "header_offset",
    "nodata": "data_ignore_value",
    "nodata_value": "data_ignore_value",
}
_PADDING_KEYS = ("bandrowbytes", "totalrowbytes", "bandgapbytes")
_GRID_KEYS = ("ulxmap", "ulymap", "xdim", "ydim")
_OTHER_GRID_KEYS = ("xllcorner", "yllcorner", "xllcenter", "yllcenter", "cellsize")
_FORMAT_KEYS = (
    *_ENVI_KEYS,
    *_PADDING_KEYS,
    *_GRID_KEYS,
    *_OTHER_GRID_KEYS,
    "byteorder",
    "nbits",
    "pixeltype",
)
_BIG_ENDIAN = ("M", "MSBFIRST")
# NumPy's kind for the first letter of UNSIGNEDINT, SIGNEDINT and FLOAT.
_KINDS = {"U": "u", "S": "i", "F": "f"}
# Cameras state the bits of their sensor, and store each sample in 16.
_SENSOR_BITS = tuple(map(str, range(9, 16)))
# GDAL reads no further lines of a header.
_GDAL_LINES = 50


def is_esri_header(text: str) -> bool:
    """Tell whether the text of a .hdr file is in ESRI's format."""
    has_columns = re.search(r"^[ \t]*ncols[ \t]+\d", text, re.IGNORECASE | re.MULTILINE)
    return bool(has_columns) and not re.match(r"\s*ENVI\b", text)


def esri_tags(text: str) -> dict[str, str]:
    """Give the keys that are no part of ESRI's format, such as a camera's wavelengths, as ENVI would have them."""
    tags = {key: value for key, value in _entries(text).items() if key not in _FORMAT_KEYS}
    if "wavelengths" in tags:
        tags["wavelength"] = tags.pop("wavelengths")
    return tags


def gdal_reads(text: str, href: str, header_href: str) -> bool:
    """Tell whether GDAL finds the header of the samples at ``href``, and all that it says of their layout."""
    entries, seen = _entries(text), _entries("\n".join(text.split("\n")[:_GDAL_LINES]))
    return (
        PurePath(storage.file_name(header_href)).stem == PurePath(storage.file_name(href)).stem
        and storage.read_bytes(header_href, 0, len(BOM_UTF8)) != BOM_UTF8  # It would hide the first key.
        and entries.get("nbits") not in _SENSOR_BITS
        and all(entries.get(key) == seen.get(key) for key in _FORMAT_KEYS)
    )


def as_envi_header(text: str, label: str) -> dict[str, str]:
    """Translate the header ``label`` into the values of an ENVI header."""
    entries = _entries(text)
    header = {"bands": "1", "interleave": "bil"}
    header |= {name: entries[key] for key, name in _ENVI_KEYS.items() if key in entries}
    header["byte_order"] = "1" if entries.get("byteorder", "").upper() in _BIG_ENDIAN else "0"
    bits, kind = entries.get("nbits", "8"), entries.get("pixeltype", "UNSIGNEDINT")
    size = {"8": 1, "16": 2, "32": 4, "64": 8}.get("16" if bits in _SENSOR_BITS else bits, 0)
    codes = {name: code for code, name in DATA_TYPES.items()}
    if (code := codes.get(f"{_KINDS.get(kind[0].upper())}{size}")) is None:
        raise HsiAeError(f"{label}: samples of NBITS {bits} and PIXELTYPE {kind} are not supported")
    header["data_type"] = str(code)
    row_bytes = size * np.prod(numbers_in(header["samples"]))
    unpadded = ([row_bytes], [row_bytes, row_bytes * np.prod(numbers_in(header["bands"]))], [0])
    is_padded = any(
        not set(numbers_in(entries.get(key, ""))) <= set(plain)
        for key, plain in zip(_PADDING_KEYS, unpadded, strict=True)
    )
    if is_padded or any(key in entries for key in _OTHER_GRID_KEYS):
        raise HsiAeError(
            f"{label}: padded rows and a grid by its lower left corner are read only from a header named "
            f"like x.hdr, with NBITS of 8, 16 or 32 and all its keys in the first {_GDAL_LINES} lines"
        )
    if "ulxmap" in entries and "ulymap" in entries:
        # ESRI places the centre of the first pixel, and ENVI counts from 1 at its corner.
        header["map_info"] = (
            f"{{Arbitrary, 1.5, 1.5, {', '.join(entries.get(key, '1') for key in _GRID_KEYS)}}}"
        )
    return esri_tags(text) | header


def _entries(text: str) -> dict[str, str]:
    """Give a header's values by lower-case key."""
    lists = {
        name.lower(): "{" + ", ".join(re.findall(NUMBER, lines)) + "}" for name, lines in _BLOCK.findall(text)
    }
    return {key.lower(): value for key, value in _ENTRY.findall(_BLOCK.sub("", text))} | lists
