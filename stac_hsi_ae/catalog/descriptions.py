"""The fields of an Item that describe its scene, which a user may correct without the source."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime

from stac_hsi_ae.catalog.collection import LICENSE, TIME_FIELDS
from stac_hsi_ae.catalog.documents import PREFIX, Json
from stac_hsi_ae.catalog.items import in_utc, timestamp
from stac_hsi_ae.errors import HsiAeError

DATETIME_FROM = f"{PREFIX}datetime_from"

_SPELLINGS = {"licence": "license"}
# The values of ``hsi_ae:datetime_from`` that are not times of acquisition.
GUESSED_TIMES = ("file", "clock")
# Only this order of year, month and day means the same to everyone.
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")


def _time(value: object) -> str:
    # RFC 3339 allows a lower-case "t" and "z", but Python does not take the latter.
    text = value.isoformat() if isinstance(value, date) else str(value).strip().upper()
    with suppress(ValueError, OverflowError):
        if _TIME.fullmatch(text):
            return timestamp(datetime.fromisoformat(text))
    raise ValueError("a time such as 2024-06-30T08:20:45Z or 2024-06-30, with the year first")


def _text(value: object) -> str:
    # Databases refuse a NUL, and a surrogate stands for a byte that was not text.
    if not isinstance(value, str) or not value.strip() or re.search("[\0\ud800-\udfff]", value):
        raise ValueError("text")
    return value


def _names(value: object) -> list[str]:
    names = value.split(",") if isinstance(value, str) else value
    with suppress(ValueError):
        # "[" would be the start of a list in JSON, which would be stored with its brackets and quotes.
        if isinstance(names, list | tuple) and not _text(names[0]).lstrip().startswith("["):
            return [_text(name).strip() for name in names]
    raise ValueError("names separated by commas")


def _license(value: object) -> str:
    if not isinstance(value, str) or not LICENSE.fullmatch(value.strip()):
        raise ValueError("one SPDX identifier such as CC-BY-4.0, or other")
    return value.strip()


def _metres(value: object) -> float:
    with suppress(ValueError):
        if 0 < float(str(value)) < math.inf:
            return float(str(value))
    raise ValueError("a positive number of metres")


# By each field, the function that gives its value in JSON or says in a ValueError what it takes.
_PARSERS: dict[str, Callable[[object], object]] = {
    "datetime": _time,
    "start_datetime": _time,
    "end_datetime": _time,
    "license": _license,
    "title": _text,
    "description": _text,
    "keywords": _names,
    "platform": _text,
    "instruments": _names,
    "constellation": _text,
    "mission": _text,
    "gsd": _metres,
    "processing:level": _text,
}


def parse_changes(changes: Mapping[str, object]) -> Json:
    """Check a user's changes, and give each field's value in JSON, or None where it is to be unset."""
    parsed: Json = {}
    for given, value in changes.items():
        key = _SPELLINGS.get(given, given)
        if key not in _PARSERS:
            raise HsiAeError(f"{given} cannot be edited; the keys that can are {', '.join(_PARSERS)}")
        if key in parsed:
            raise HsiAeError(f"{key} is set twice")
        is_empty = value is None or (isinstance(value, str | list | tuple) and not value)
        if is_empty and key == "datetime":
            raise HsiAeError("datetime cannot be unset, since every Item needs a time")
        try:
            parsed[key] = None if is_empty else _PARSERS[key](value)
        except ValueError as error:
            raise HsiAeError(f"{given} takes {error}, not {value!r}") from None
    if not parsed:
        raise HsiAeError(f"there is nothing to set; the keys are {', '.join(_PARSERS)}")
    return parsed


def with_changes(item: Json, changes: Json) -> Json:
    """Copy an Item with changes from ``parse_changes``, and refuse times that would contradict each other."""
    properties = item["properties"]
    if any(changes.get(key) for key in TIME_FIELDS):
        if "datetime" not in changes and properties.get(DATETIME_FROM) in GUESSED_TIMES:
            # The guess would otherwise pass for the user's own time.
            start = changes.get("start_datetime") or properties.get("start_datetime")
            changes = changes | {"datetime": start or properties.get("datetime")}
        changes = changes | {DATETIME_FROM: "option"}
    unset = {key for key, value in changes.items() if value is None}
    properties = {key: value for key, value in (properties | changes).items() if key not in unset}
    if changes.keys() & set(TIME_FIELDS):
        _check_times(item["id"], properties)
    return item | {"properties": properties}


def with_descriptions_of(old: Json, new: Json) -> Json:
    """Copy a new Item with what a user has corrected or added in the earlier one of the same source."""
    before, after = old["properties"], new["properties"]
    kept = {
        key: value
        for key, value in before.items()
        if (key in _PARSERS or key not in after) and not key.startswith((PREFIX, "proj:", *TIME_FIELDS))
    }
    is_time_given_anew = _has_users_time(new) and _time_option(new) not in (None, _time_option(old))
    # A time that was only the fallback for a source without one gives way to the source's own.
    is_fallback = before.get("datetime") == _time_option(old) and after.get(DATETIME_FROM) == "source"
    if _has_users_time(old) and not is_time_given_anew and not is_fallback:
        after = {key: value for key, value in after.items() if key not in TIME_FIELDS}
        kept |= {key: before[key] for key in (*TIME_FIELDS, DATETIME_FROM) if key in before}
    return new | {"properties": after | kept}


def differing_fields(first: Json, second: Json) -> list[str]:
    """List the properties, besides those of the product, in which two Items differ."""
    ours, theirs = first["properties"], second["properties"]
    keys = [
        key for key in ours | theirs if not key.startswith((PREFIX, "processing:software", "bands", "proj:"))
    ]
    return [key for key in keys if ours.get(key) != theirs.get(key)]


def _time_option(item: Json) -> str | None:
    """Give the ``datetime`` that was passed to ``encode``, if one was."""
    return item["properties"].get(f"{PREFIX}options", {}).get("datetime")


def _has_users_time(item: Json) -> bool:
    return item["properties"].get(DATETIME_FROM) == "option"


def _check_times(item_id: str, properties: Json) -> None:
    moment, start, end = (properties.get(key) for key in TIME_FIELDS)
    if bool(start) != bool(end):
        raise HsiAeError(f"Item {item_id}: start_datetime and end_datetime go together; set or unset both")
    times = [in_utc(datetime.fromisoformat(time)) for time in (start, moment, end) if time]
    if not times:
        raise HsiAeError(f"Item {item_id} would have no time; set datetime too")
    if times != sorted(times):
        raise HsiAeError(
            f"Item {item_id}: start_datetime {start}, datetime {moment} and end_datetime {end} would not be "
            "in order; set all three, or unset the start and the end"
        )
