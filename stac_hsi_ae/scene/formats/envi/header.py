"""The text of ENVI headers."""

import re
from collections.abc import Mapping

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError

# NumPy's type for each of ENVI's codes.
DATA_TYPES = {
    1: "u1",
    2: "i2",
    3: "i4",
    4: "f4",
    5: "f8",
    6: "c8",
    9: "c16",
    12: "u2",
    13: "u4",
    14: "i8",
    15: "u8",
}
GRID_KEYS = ("map_info", "projection_info", "coordinate_system_string", "geo_points", "rpc_info")
LAYOUT_KEYS = (
    "samples",
    "lines",
    "bands",
    "data_type",
    "interleave",
    "byte_order",
    "header_offset",
    "file_type",
    "file_compression",
)
# The bytes of the longest header that is read, so that a large file with the wrong name cannot fill memory.
MAX_HEADER_BYTES = 16 << 20
# Headers are UTF-8 or Latin-1. Python decodes a byte that is not part of UTF-8 as the surrogate 0xDC00 plus
# that byte, which this table turns into the byte's Latin-1 character.
_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}
# A key, an equals sign, and either a list in braces, which may span lines and hold further braces, or the rest
# of the line.
_ENTRY = re.compile(
    r"^[ \t]*([^\s;=][^=\n]*)=[ \t]*(?:(\s*\{(?:[^{}]++|\{[^{}]*+\})*+\})|(\s*\{[^}]*\}?|.*))", re.MULTILINE
)
# A semicolon starts a comment: in a list at the start of a line, and elsewhere after a space or a number.
_COMMENT_IN_LIST = re.compile(r"^\s*;.*", re.MULTILINE)
_COMMENT_AFTER_VALUE = re.compile(r"(^|\s|(?<=\d));.*")
# The characters of a member of a list. Even in UTF-8, they fit the longest line that GDAL reads.
_MAX_MEMBER_CHARACTERS = 2000
# Two different values for one of these would leave it open which samples are meant.
_UNIQUE_KEYS = ("samples", "lines", "bands", "data_type", "byte_order")


def read_header(href: str) -> dict[str, str]:
    """Read a header's values, as ``parse_header`` gives them."""
    return parse_header(read_header_text(href), storage.redact(href))


def read_header_text(href: str) -> str:
    """Read a .hdr file of any encoding and line ending."""
    data = storage.read_bytes(href, 0, MAX_HEADER_BYTES + 1)
    if len(data) > MAX_HEADER_BYTES:
        raise HsiAeError(f"{storage.redact(href)} is longer than the limit of {MAX_HEADER_BYTES:,} bytes")
    return re.sub(r"\r\n?", "\n", decode_text(data))


def parse_header(text: str, label: str) -> dict[str, str]:
    """Give the values of the header ``label`` by lower-case key, with underscores for spaces.

    Lists keep their braces. Comments and blank values are left out.
    """
    entries: dict[str, str] = {}
    for match in _ENTRY.finditer(text):
        name, closed, other = match.groups("")
        key = "_".join(name.lower().split())
        value = (closed or other).strip()
        is_list = value.startswith("{")
        if is_list and not closed and (not value.endswith("}") or re.search(r"=\s*\{", value)):
            raise HsiAeError(f"{label}: the list of {name.strip()} has no closing brace")
        if key != "description":  # It is free text, where a semicolon is only punctuation.
            value = (_COMMENT_IN_LIST if is_list else _COMMENT_AFTER_VALUE).sub("", value).strip()
        if not value.strip("{} \t\n"):
            continue
        if key in _UNIQUE_KEYS and entries.get(key, value) != value:
            raise HsiAeError(f"{label} gives {name.strip()} twice, as {entries[key]} and as {value}")
        entries[key] = value
    return entries


def format_header(entries: Mapping[str, object]) -> str:
    """Write values, whose keys have underscores for spaces, as the text of a header."""
    lines = [f"{key.replace('_', ' ')} = {value}\n" for key, value in entries.items()]
    return "".join(["ENVI\n", *lines])


def unbraced(value: str) -> str:
    """Strip the braces from a value, if it has them."""
    return value.removeprefix("{").removesuffix("}").strip()


def split_list(value: str) -> list[str]:
    """Split a list at its commas, and put each member on one line."""
    return [" ".join(member.split()) for member in unbraced(value).removesuffix(",").split(",")]


def as_list_member(text: str) -> str:
    """Replace the characters that a member of a list cannot hold."""
    return " ".join(text.translate(str.maketrans("{},;=\0", "()__: ")).split())[
        :_MAX_MEMBER_CHARACTERS
    ].strip()


def decode_text(data: bytes) -> str:
    """Decode UTF-8, and take any byte that is not part of it as Latin-1."""
    return data.decode("utf-8-sig", "surrogateescape").translate(_LATIN_1)
