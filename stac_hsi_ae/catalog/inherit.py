"""What a product's Item takes over from its source's Item: a few checked fields, since many are invalid."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.items import timestamp

_WORDS = ("platform", "constellation", "mission", "processing:level")
_PERCENTAGES = ("eo:cloud_cover", "eo:snow_cover")


def _moment(value: Any) -> datetime | None:
    try:
        moment = datetime.fromisoformat(value)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (TypeError, ValueError, OverflowError):
        return None


def time(item: Document) -> tuple[datetime | None, str]:
    """The Item's time, and where that came from."""
    given = item.properties
    moment = _moment(given.get("datetime")) or _moment(given.get("start_datetime"))
    return moment, str(given.get(f"{PREFIX}datetime_from", "source"))


def properties(item: Document) -> Json:
    given = item.properties
    taken = {key: given[key] for key in _WORDS if isinstance(given.get(key), str)}
    numbers = {key: value for key, value in given.items() if type(value) in (int, float)}
    taken |= {key: numbers[key] for key in _PERCENTAGES if 0 <= numbers.get(key, -1) <= 100}
    if 0 < numbers.get("gsd", 0) < np.inf:
        taken["gsd"] = numbers["gsd"]
    if isinstance(given.get("instruments"), list):
        taken["instruments"] = [str(name) for name in given["instruments"]]
    start, end = _moment(given.get("start_datetime")), _moment(given.get("end_datetime"))
    if start and end:
        taken |= {"start_datetime": timestamp(start), "end_datetime": timestamp(end)}
    return taken


def grid(item: Document, key: str, height: int, width: int) -> tuple[CRS | None, Affine | None]:
    """The grid that the Item gives for an asset, if it is of that shape."""
    given = item.properties | item.assets[key]
    try:
        code = str(given.get("proj:code") or given.get("proj:epsg") or "").removeprefix("EPSG:")
        crs = CRS.from_epsg(int(code)) if code.isdecimal() else CRS.from_wkt(str(given["proj:wkt2"]))
        transform = Affine(*map(float, given["proj:transform"][:6]))
    except (KeyError, TypeError, ValueError):
        return None, None
    return (crs, transform) if given.get("proj:shape") == [height, width] else (None, None)


def footprint(item: Document) -> tuple[Json | None, list[float] | None]:
    """The Item's outline and flat box, for a cube that has no place of its own."""
    try:
        geometry = {key: item.data["geometry"][key] for key in ("type", "coordinates")}
        corners = np.array(item.data["bbox"], float).reshape(2, -1)[:, :2]
    except (KeyError, TypeError, ValueError):
        return None, None
    if corners.shape != (2, 2) or not np.isfinite(corners).all():
        return None, None
    return geometry, corners.ravel().tolist()
