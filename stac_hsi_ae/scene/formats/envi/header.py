"""The text of ENVI headers."""

import re
from collections.abc import Mapping

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError

MAX_HEADER_BYTES = 16 << 20
# Headers are UTF-8 or Latin-1: a byte that is not part of UTF-8 stands for its Latin-1 character.
_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}
_ENTRY = re.compile(r"^[ \t]*([^\s;=][^=\n]*)=[ \t]*(\s*\{[^}]*\}?|.*)", re.MULTILINE)
_FREE_TEXT = ("description",)


def is_esri_header(href: str) -> bool:
    """Whether a .hdr file is of ESRI's format, which GDAL reads."""
    return bool(re.search(r"^\s*ncols\s+\d", _text(href), re.IGNORECASE | re.MULTILINE))


def read_header(href: str) -> dict[str, str]:
    """Values by lower-case key with underscores. Lists keep their braces, and blank values are left out."""
    label = storage.redact(href)
    entries: dict[str, str] = {}
    for name, value in _ENTRY.findall(_text(href)):
        key, value = "_".join(name.lower().split()), value.strip()
        if value.startswith("{") and (not value.endswith("}") or re.search(r"=\s*\{", value)):
            raise HsiAeError(f"{label}: the list of {name.strip()} has no closing brace")
        if key not in _FREE_TEXT:
            value = re.sub(
                r"(?m)^\s*;.*" if value.startswith("{") else r"(^|\s|(?<=\d));.*", "", value
            ).strip()
        if not value.strip("{} \t\n"):
            continue
        if (
            key in ("samples", "lines", "bands", "data_type", "byte_order")
            and entries.get(key, value) != value
        ):
            raise HsiAeError(f"{label} gives {name.strip()} twice, as {entries[key]} and as {value}")
        entries[key] = value
    return entries


def unbraced(value: str) -> str:
    return value.removeprefix("{").removesuffix("}").strip()


def split_list(value: str) -> list[str]:
    return [" ".join(member.split()) for member in unbraced(value).removesuffix(",").split(",")]


def format_header(entries: Mapping[str, str]) -> str:
    return "".join(["ENVI\n", *(f"{key} = {value}\n" for key, value in entries.items())])


def decode_text(data: bytes) -> str:
    return data.decode("utf-8-sig", "surrogateescape").translate(_LATIN_1)


def _text(href: str) -> str:
    data = storage.read_bytes(href, 0, MAX_HEADER_BYTES + 1)
    if len(data) > MAX_HEADER_BYTES:
        raise HsiAeError(f"{storage.redact(href)} is longer than the limit of {MAX_HEADER_BYTES:,} bytes")
    return re.sub(r"\r\n?", "\n", decode_text(data))
