"""STAC 1.1 Items from plain values."""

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

STAC_VERSION = "1.1.0"
COG = "image/tiff; application=geotiff; profile=cloud-optimized"
GEOJSON = "application/geo+json"
LONGEST_ID = 160

_EXTENSIONS = {
    "classification": "classification/v2.0.0",
    "eo": "eo/v2.0.0",
    "file": "file/v2.1.0",
    "processing": "processing/v1.2.0",
    "proj": "projection/v2.0.0",
    "raster": "raster/v2.0.0",
}
SHA256_MULTIHASH = "1220"


def safe_id(name: str, fallback: str = "scene") -> str:
    """``name`` in the characters that every file system, URL and STAC API accepts."""
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.sub(r"[^A-Za-z0-9._-]+", "_", unaccented)[:LONGEST_ID].strip("._-") or fallback


def safe_name(file_name: str) -> str:
    stem, suffix = posixpath.splitext(file_name)
    return f"{safe_id(stem, 'file')}.{safe_id(suffix[:20], '')}".rstrip(".")


def timestamp(moment: datetime) -> str:
    """RFC 3339 in UTC, which is also the zone of a time that states none."""
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return zoned.astimezone(UTC).isoformat().replace("+00:00", "Z")


def file_asset(path: Path, media_type: str | None, roles: Sequence[str], **fields: Any) -> Json:
    """The asset for a file that lies beside its Item."""
    return {
        "href": f"./{path.name}",
        **({"type": media_type} if media_type else {}),
        "roles": list(roles),
        **file_fields(path.stat().st_size, storage.sha256(path)),
        **fields,
    }


def file_fields(size: int, sha256: str) -> Json:
    return {"file:size": size, "file:checksum": SHA256_MULTIHASH + sha256}


def projection_fields(crs: Any, transform: Sequence[float] | None, height: int, width: int) -> Json:
    fields: Json = {"proj:code": None, "proj:shape": [height, width]}
    if crs:
        crs = CRS.from_user_input(crs)
        # Only an exact match: a near one may have another datum.
        code = crs.to_epsg(confidence_threshold=90)
        fields |= {"proj:code": f"EPSG:{code}"} if code else {"proj:wkt2": crs.to_wkt(version="WKT2_2019")}
    if transform is not None:
        fields["proj:transform"] = [float(value) for value in tuple(transform)[:6]]
    return fields


def nodata_field(nodata: float | None) -> Json:
    if nodata is None:
        return {}
    return {"nodata": nodata if math.isfinite(nodata) else str(float(nodata))}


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
    """An Item that declares exactly the extensions whose fields it uses."""
    properties = {
        "datetime": timestamp(time),
        "processing:software": {"stac-hsi-ae": __version__},
        **(properties or {}),
    }
    used = set(_prefixes([properties, assets]))
    return {
        "type": "Feature",
        "stac_version": STAC_VERSION,
        "stac_extensions": [extension_url(prefix) for prefix in _EXTENSIONS if prefix in used],
        "id": item_id,
        "geometry": geometry,
        **({"bbox": list(bbox)} if geometry and bbox else {}),
        "properties": properties,
        "links": [{"rel": "derived_from", "href": storage.redact(derived_from)}] if derived_from else [],
        "assets": assets,
    }


def extension_url(prefix: str) -> str:
    return f"https://stac-extensions.github.io/{_EXTENSIONS[prefix]}/schema.json"


def to_bytes(document: Json) -> bytes:
    return json.dumps(document, indent=1, allow_nan=False).encode() + b"\n"


def _prefixes(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (key.partition(":")[0] for key in value if ":" in key)
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            if isinstance(member, dict | list):
                yield from _prefixes(member)
