"""What our Items take over from a source's Item.

Published Items are often invalid, so only a few fields are taken, and each is checked first.
"""

import math
from datetime import datetime
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.items import in_utc, timestamp

_TEXT_FIELDS = ("platform", "constellation", "mission", "processing:level")
_PERCENT_FIELDS = ("eo:cloud_cover", "eo:snow_cover")


def time(item: Document) -> tuple[datetime | None, str]:
    """Give the Item's time in UTC, and where it came from as a value of ``hsi_ae:datetime_from``."""
    given = item.properties
    moment = _parse_time(given.get("datetime")) or _parse_time(given.get("start_datetime"))
    return moment, str(given.get(f"{PREFIX}datetime_from", "source"))


def time_span(item: Document) -> tuple[datetime, datetime] | None:
    """Give the Item's start and end in UTC, or its time as both, or None if it has no time."""
    start, end = (_parse_time(item.properties.get(key)) for key in ("start_datetime", "end_datetime"))
    if not (start and end):
        start = end = time(item)[0]
    return (start, end) if start and end else None


def properties(item: Document) -> Json:
    """Give those of the Item's properties that also hold for a product of it, and are valid."""
    given = item.properties
    taken: Json = {key: given[key] for key in _TEXT_FIELDS if isinstance(given.get(key), str)}
    for key in _PERCENT_FIELDS:
        if _is_number(given.get(key)) and 0 <= given[key] <= 100:
            taken[key] = given[key]
    if _is_number(given.get("gsd")) and 0 < given["gsd"] < math.inf:
        taken["gsd"] = given["gsd"]
    if isinstance(given.get("instruments"), list):
        taken["instruments"] = [str(name) for name in given["instruments"]]
    start, end = _parse_time(given.get("start_datetime")), _parse_time(given.get("end_datetime"))
    if start and end:
        taken |= {"start_datetime": timestamp(start), "end_datetime": timestamp(end)}
    return taken


def grid(item: Document, key: str, height: int, width: int) -> tuple[CRS | None, Affine | None]:
    """Give the CRS and the transform that the Item states for an asset, if it also states this shape."""
    given = item.properties | item.assets[key]
    if given.get("proj:shape") != [height, width]:
        return None, None
    code = str(given.get("proj:code") or given.get("proj:epsg") or "").removeprefix("EPSG:")
    try:
        crs = CRS.from_epsg(int(code)) if code.isdecimal() else CRS.from_wkt(str(given["proj:wkt2"]))
        return crs, Affine(*map(float, given["proj:transform"][:6]))
    except (KeyError, TypeError, ValueError):
        return None, None


def footprint(item: Document) -> tuple[Json | None, list[float] | None]:
    """Give the Item's geometry and its box without elevations, or two Nones unless it has both."""
    try:
        geometry = {key: item.data["geometry"][key] for key in ("type", "coordinates")}
        corners = np.array(item.data["bbox"], float).reshape(2, -1)[:, :2]
    except (KeyError, TypeError, ValueError):
        return None, None
    if corners.shape != (2, 2) or not np.isfinite(corners).all():
        return None, None
    return geometry, corners.ravel().tolist()


def _parse_time(value: Any) -> datetime | None:
    try:
        return in_utc(datetime.fromisoformat(value))
    except (TypeError, ValueError, OverflowError):
        return None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
