"""Building STAC 1.1 Items.

pystac is imported by the functions that use it, since decoding needs this module's constants only.
"""

import json
import math
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rasterio.crs import CRS

from stac_hsi_ae import __version__, storage
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.storage.paths import without_device

# The version whose `bands` the Items use, whichever version pystac is set to write.
STAC_VERSION = "1.1.0"
COG = "image/tiff; application=geotiff; profile=cloud-optimized"
GEOJSON = "application/geo+json"
# The start of a multihash in hexadecimal: 0x12 for SHA-256, and 0x20 for its 32 bytes.
SHA256_MULTIHASH = "1220"
# Characters: with what is appended to it, an id stays within the 255 bytes of a file's name.
LONGEST_ID = 160
# Characters, with the dot: the same limit leaves room for a suffix this long.
_LONGEST_SUFFIX = 20
# Percent: PROJ gives 90 to an equivalent CRS of another name. A lesser match may have another datum.
_EPSG_CONFIDENCE = 90
# Indenting further, through hundreds of bands, would make an Item half as large again.
_DEPTH_IN_LINES = 2
_COMPACT = json.JSONEncoder(separators=(",", ":"), allow_nan=False)

# By the prefix of their fields. pystac's own classes declare eo and raster 1.1, which lack `bands`.
_EXTENSIONS = {
    "classification": "classification/v2.0.0",
    "eo": "eo/v2.0.0",
    "file": "file/v2.1.0",
    "processing": "processing/v1.2.0",
    "proj": "projection/v2.0.0",
    "raster": "raster/v2.0.0",
}


def build_item(
    item_id: str,
    *,
    geometry: Json | None,
    bbox: Sequence[float] | None,
    time: datetime,
    assets: dict[str, Json],
    properties: Json | None = None,
    derived_from: str | None = None,
) -> Json:
    """Build the JSON of an Item that declares exactly the extensions whose fields it uses.

    Parameters
    ----------
    item_id : str
        An id as ``safe_id`` gives it.
    geometry, bbox : dict and sequence of 4 floats, or None
        The footprint in longitude and latitude. Both are None for a scene with no place on Earth.
    time : datetime
        The Item's ``datetime``, taken to be in UTC if it has no zone.
    assets : dict
        The JSON of each asset, by key.
    properties : dict, optional
        Properties besides ``datetime`` and ``processing:software``.
    derived_from : str, optional
        The source's href. It is linked to without any credential.
    """
    import pystac

    properties = {"processing:software": {"stac-hsi-ae": __version__}, **(properties or {})}
    used = set(_field_prefixes([properties, assets]))
    item = pystac.Item(
        item_id,
        geometry,
        list(bbox) if bbox else None,
        in_utc(time),
        properties,
        stac_extensions=[extension_url(prefix) for prefix in _EXTENSIONS if prefix in used],
        assets={key: pystac.Asset.from_dict(asset) for key, asset in assets.items()},
    )
    if derived_from and not storage.is_in_memory(derived_from):
        link = pystac.Link(pystac.RelType.DERIVED_FROM, "")
        # The constructor would turn the backslashes in a file's name into slashes.
        link.target = storage.redact(storage.with_slashes(derived_from))
        item.add_link(link)
    return item.to_dict(transform_hrefs=False) | {"stac_version": STAC_VERSION}


def file_asset(path: Path, media_type: str | None, roles: Sequence[str], **fields: Any) -> Json:
    """Build the JSON of the asset for a file beside its Item, with its size, its checksum and ``fields``."""
    import pystac

    fields = file_fields(path.stat().st_size, storage.sha256(path)) | fields
    asset = pystac.Asset(f"./{path.name}", media_type=media_type, roles=list(roles), extra_fields=fields)
    return asset.to_dict()


def file_fields(size: int, sha256: str) -> Json:
    """Give the file extension's fields for a size in bytes and a hexadecimal SHA-256."""
    return {"file:size": size, "file:checksum": SHA256_MULTIHASH + sha256}


def projection_fields(crs: CRS | None, transform: Sequence[float] | None, height: int, width: int) -> Json:
    """Give the projection extension's fields for a grid. A CRS without an EPSG code is written as WKT2."""
    fields: Json = {"proj:code": None, "proj:shape": [height, width]}
    if crs:
        crs = CRS.from_user_input(crs)
        code = crs.to_epsg(confidence_threshold=_EPSG_CONFIDENCE)
        if code:
            fields["proj:code"] = f"EPSG:{code}"
        else:
            fields["proj:wkt2"] = crs.to_wkt(version="WKT2_2019")
    if transform is not None:
        fields["proj:transform"] = [float(value) for value in tuple(transform)[:6]]
    return fields


def nodata_field(nodata: float | None) -> Json:
    """Give a band's ``nodata`` field, if it has one. JSON has no NaN or infinity, so these are text."""
    if nodata is None:
        return {}
    return {"nodata": nodata if math.isfinite(nodata) else str(float(nodata))}


def extension_url(prefix: str) -> str:
    """Give the schema URL of the extension whose fields have this prefix."""
    return f"https://stac-extensions.github.io/{_EXTENSIONS[prefix]}/schema.json"


def safe_id(name: str, fallback: str = "scene") -> str:
    """Spell a name in the characters that every file system, URL and STAC API accepts.

    ``fallback`` is given for a name that has none of them.
    """
    return without_device(_safe_characters(name) or fallback)


def _safe_characters(name: str) -> str:
    decomposed = unicodedata.normalize("NFKD", name)
    unaccented = "".join(character for character in decomposed if not unicodedata.combining(character))
    return re.sub(r"[^A-Za-z0-9._-]+", "_", unaccented)[:LONGEST_ID].strip("._-")


def safe_name(file_name: str) -> str:
    """Spell a file's name as ``safe_id`` does, and keep its suffix."""
    stem, suffix = posixpath.splitext(file_name)
    return f"{safe_id(stem, 'file')}.{_safe_characters(suffix[:_LONGEST_SUFFIX])}".rstrip(".")


def in_utc(moment: datetime) -> datetime:
    """Convert a time to UTC. One without a zone is taken to be in UTC."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def timestamp(moment: datetime) -> str:
    """Format a time as STAC does: RFC 3339, in UTC."""
    return in_utc(moment).isoformat().replace("+00:00", "Z")


def to_bytes(document: Json) -> bytes:
    """Serialise a document as strict JSON, with a line for each property, asset and link."""
    return _in_lines(document, depth=0).encode() + b"\n"


def _in_lines(value: object, depth: int) -> str:
    """Write JSON whose members each have a line, down to ``_DEPTH_IN_LINES``, and no white space below it."""
    if depth == _DEPTH_IN_LINES or not value or not isinstance(value, dict | list):
        return _COMPACT.encode(value)
    if isinstance(value, dict):
        members = [f"{json.dumps(str(key))}: {_in_lines(each, depth + 1)}" for key, each in value.items()]
        opening, closing = "{}"
    else:
        members = [_in_lines(each, depth + 1) for each in value]
        opening, closing = "[]"
    indent = "\n" + " " * depth
    return opening + ",".join(f"{indent} {member}" for member in members) + indent + closing


def _field_prefixes(value: object) -> Iterator[str]:
    """Yield the prefix of each key, at any depth, that has one."""
    if isinstance(value, dict):
        yield from (key.partition(":")[0] for key in value if ":" in key)
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            if isinstance(member, dict | list):
                yield from _field_prefixes(member)
