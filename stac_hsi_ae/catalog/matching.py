"""The terms of a search, and applying them to Items where there is no API to do it."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime

from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.catalog.fields import stored_properties
from stac_hsi_ae.catalog.items import in_utc
from stac_hsi_ae.errors import HsiAeError

Test = Callable[[Document], bool]

# The fields outside an Item's properties that a filter may name.
_QUERYABLE = ("id", "collection", "geometry", "bbox", "assets")


def matcher(bbox: Sequence[float] | None, time: str | None, expression: str | Json | None) -> Test:
    """Give the test of whether an Item has all of these terms that are set, as ``SearchOptions`` describes them."""
    tests = []
    if time:
        tests.append(_time_test(time))
    if expression:
        tests.append(_filter_test(expression))
    if bbox is not None and len(bbox):
        tests.append(_box_test(bbox))
    return lambda item: all(test(item) for test in tests)


def time_range(time: str) -> tuple[datetime, datetime]:
    """Give the first and the last moment, in UTC, of a time or a range as an API's search reads it."""
    from pystac_client import ItemSearch

    try:
        first, *rest = ItemSearch("", datetime=time).get_parameters()["datetime"].split("/")
        ends = zip((first, *(rest or [first])), (datetime.min, datetime.max), strict=True)
        start, end = (in_utc(limit if text == ".." else datetime.fromisoformat(text)) for text, limit in ends)
    except Exception:  # The library has no narrower class for bad text.
        raise HsiAeError(
            f"`time` takes a time or a range, such as 2024-06 or 2024-01-01/.., not {time!r}"
        ) from None
    return start, end


def cql2_json(expression: str | Json | None) -> Json | None:
    """Convert a CQL2 expression to JSON, the form that a search by POST takes."""
    if not isinstance(expression, str):
        return expression
    import cql2

    try:
        return cql2.Expr(expression).to_json()
    except Exception as error:  # The library has no narrower class for bad text.
        raise HsiAeError(f'`filter` is not CQL2 such as "eo:cloud_cover < 10":\n{error}') from None


def _time_test(time: str) -> Test:
    """Take the Items whose time, or whose span from start to end, touches a range."""
    first, last = time_range(time)

    def test(item: Document) -> bool:
        span = inherit.time_span(item)
        # A range that is given in whole seconds holds all of its last one.
        return span is not None and first <= span[1] and span[0].replace(microsecond=0) <= last

    return test


def _filter_test(expression: str | Json) -> Test:
    """Take the Items of which a filter is true. As in SQL, a comparison with a missing field is not."""
    import cql2

    text = json.dumps(cql2_json(expression), ensure_ascii=False)
    try:
        parsed = cql2.parse_json(text)
    except Exception as error:  # The library has no narrower class for bad text.
        raise HsiAeError(f"`filter` is not CQL2 JSON:\n{error}") from None

    def test(item: Document) -> bool:
        # Only the fields that it may name are handed over. Converting the bands would take most of the time.
        properties = {name: value for name, value in stored_properties(item.data).items() if name in text}
        fields = {name: item.data[name] for name in _QUERYABLE if name in text and name in item.data}
        try:
            return parsed.matches(fields | {"properties": properties})
        except Exception:  # Nor has it one for a field that is missing, or of another type.
            return False

    return test


def _box_test(bbox: Sequence[float]) -> Test:
    """Take the Items whose geometry touches a box, whose west is beyond its east if it crosses 180°."""
    import shapely

    if len(bbox) != 4 or not (
        -90 <= bbox[1] <= bbox[3] <= 90 and abs(bbox[0]) <= 180 and abs(bbox[2]) <= 180
    ):
        raise HsiAeError(
            f"`bbox` takes west, south, east and north in degrees; got {' '.join(map(str, bbox))}"
        )
    west, south, east, north = bbox
    spans = [(west, east)] if west <= east else [(west, 180), (-180, east)]
    # The hull of a box without an area is a line or a point, which unlike such a polygon is valid.
    areas = [shapely.box(left, south, right, north).convex_hull for left, right in spans]

    def test(item: Document) -> bool:
        shape = shapely.from_geojson(json.dumps(item.data.get("geometry")), on_invalid="ignore")
        return bool(shapely.intersects(areas, shape).any())

    return test
