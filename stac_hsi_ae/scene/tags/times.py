"""The time of acquisition that tags state."""

import datetime as dt
import re
from collections.abc import Mapping
from contextlib import suppress

from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.tag_text import DOMAIN_MARK, by_simple_key

# The simple keys that may give the time, or only the date, of acquisition. The first that parses counts.
_TIME_KEYS = (
    "starttime",
    "acquisitiontime",
    "timecoveragestart",
    "acquisitiondatetime",
    "acquisitionstarttime",
    "startdatetime",
    "sensingtime",
    "sensingstart",
    "productstarttime",
    "acquisitiondate",
    "dateacquired",
    "datetime",
    "startdate",
    "acquired",
    "capturetime",
    "capturedate",
    "sensingdate",
    "rangebeginningdate",
    "exifdatetimeoriginal",
    "isodate",
    "timestamp",
)
# The simple keys that may give the time of day for such a date.
_CLOCK_KEYS = (
    "scenecentertime",
    "acquisitiontime",
    "starttime",
    "acquisitionstarttime",
    "capturetime",
    "rangebeginningtime",
    "gpsstarttime",
)
# A maker's name may stand before these keys, as in "emit acquisition start time". Other words there
# mean another time.
_MAKERS_KEY = re.compile(
    r"(?!.*(?:end|stop|last|dark|white|ref|cal))[a-z0-9]+?(acquisition(?:start)?time|acquisitiondate)"
)
# Specim labels its values, as in "DATE(yyyy-mm-dd): 2021-05-04" and "UTC TIME: 09:15:30".
_LABEL = re.compile(r"[a-z ]*(?:date|time) ?(?:\((?P<form>[^)]*)\))?:\s*", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:T|(?<![\d:]))(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(?P<half>[AP]M)?"
    r"\s*(?:UTC|GMT|Z)?\s*(?P<offset>[+-]\d\d?(?::?\d\d)?)?",
    re.IGNORECASE,
)
# A date and a time of day without colons, as in 20220724T104526Z.
_COMPACT = re.compile(r"(\d{4}-?\d\d-?\d\d)(?:[T_ -]|(?=\d{6}Z?$))(\d\d(?!\d?:).*?)\s*(?:UTC|GMT)?", re.I)
# Forms of ISO 8601 that only Python's own parser knows: a date by its week, and an offset with seconds.
_RARE_ISO = re.compile(r"\d{4}-?W\d|.*[T ][\d:.]+[+-]\d\d:\d\d:\d\d")
# The forms of a date, once all that separates its fields is a space. Only one may give a valid date.
_DATE_FORMS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %b %d %Y", "%a %d %b %Y")
_DAY_FIRST = "%d %m %Y"
_MONTH_FIRST = "%m %d %Y"
# What a clock that was never set gives.
_UNSET = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
# No picture is older than this year, so an earlier date is a placeholder or another number.
_FIRST_YEAR = 1900
_CF_UNITS = re.compile(r"(day|hour|minute|second|millisecond|microsecond)s? since (.*)")
# Before this year, the standard calendar of CF is not that of Python.
_FIRST_GREGORIAN_YEAR = 1583
_CF_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")


def scene_time(meta: Metadata) -> dt.datetime | None:
    """Find the time in the scene's tags, or else the earliest in those of its bands."""
    if time := acquisition_time(meta.tags):
        return time
    keys = {key for band in meta.bands for key in band.tags}
    if not any(re.search("time|date|start|acquired", key, re.IGNORECASE) for key in keys):
        return None  # This spares looking through hundreds of bands.
    times = (
        acquisition_time(band.tags)
        or _parse(band.tags.get(f"FORCE{DOMAIN_MARK}Date", ""))
        or _netcdf_time(band.tags, meta.tags)
        for band in meta.bands
    )
    return min(filter(None, times), default=None)


def acquisition_time(tags: Mapping[str, str]) -> dt.datetime | None:
    """Find the first time that a known tag gives, in UTC. Ambiguous forms such as 01/02/2024 are ignored."""
    found = by_simple_key(tags)
    for key, text in list(found.items()):
        if match := _MAKERS_KEY.fullmatch(key):
            found.setdefault(match[1], text)
    clocks = (_CLOCK.fullmatch(_LABEL.sub("", found[key])) for key in _CLOCK_KEYS if key in found)
    clock = next(filter(None, clocks), None)
    return next(filter(None, (_parse(found[key], clock) for key in _TIME_KEYS if key in found)), None)


def tags_with_time(meta: Metadata) -> dict[str, str]:
    """Give the scene's tags, with one for its time if a written file would otherwise have none."""
    if meta.datetime is None or scene_time(meta):
        return meta.tags
    return meta.tags | {"acquisition_time": meta.datetime.isoformat().replace("+00:00", "Z")}


def _parse(text: str, other_clock: re.Match[str] | None = None) -> dt.datetime | None:
    """Read a time of acquisition, or give None for a placeholder or any other text."""
    with suppress(ValueError, OverflowError):
        time = _moment(text, other_clock)
        if time != _UNSET and time.year >= _FIRST_YEAR:
            return time
    return None


def _moment(text: str, other_clock: re.Match[str] | None = None) -> dt.datetime:
    """Read a time in UTC, or a date that takes its time of day from another tag, or raise ``ValueError``."""
    label = _LABEL.match(text)
    text = re.sub(r"^(\d{4}):(\d\d):(\d\d)", r"\1-\2-\3", text[label.end() :] if label else text)
    if _RARE_ISO.match(text):
        time = dt.datetime.fromisoformat(text)
    elif compact := _COMPACT.fullmatch(text):
        time = dt.datetime.fromisoformat(f"{compact[1]}T{compact[2].upper()}")
    else:
        clock = _CLOCK.search(text)
        date = _date(text.replace(clock[0], " ", 1) if clock else text, label["form"] if label else None)
        time = dt.datetime.combine(date, _time_of_day(clock or other_clock))
    return time.astimezone(dt.UTC) if time.tzinfo else time.replace(tzinfo=dt.UTC)


def _date(text: str, stated_form: str | None) -> dt.date:
    """Read a date, or raise ``ValueError`` if it is none or its day and month could be swapped."""
    text = re.sub(r"(Z|UTC|GMT)$", "", text.strip())
    if re.fullmatch(r"\d{8}", text):
        return dt.date.fromisoformat(text)
    forms = [_DAY_FIRST, _MONTH_FIRST]
    if stated_form:
        forms = [_DAY_FIRST if stated_form.lower().startswith("d") else _MONTH_FIRST]
    elif re.match(r"\d\d?\.\d", text):  # Dates with dots have the day first everywhere.
        forms = [_DAY_FIRST]
    dates = set()
    for form in (*_DATE_FORMS, *forms):
        with suppress(ValueError):
            dates.add(dt.datetime.strptime(" ".join(re.findall(r"[^\W_]+", text)), form).date())
    (date,) = dates
    return date


def _time_of_day(clock: re.Match[str] | None) -> dt.time:
    if clock is None:
        return dt.time()
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"].upper() == "PM" else 0)
    offset = re.sub(r"^([+-])(\d)(?=:|$)", r"\g<1>0\2", clock["offset"] or "")
    return dt.time.fromisoformat(f"{hour:02}{clock['rest']}{offset}")


def _netcdf_time(band_tags: Mapping[str, str], scene_tags: Mapping[str, str]) -> dt.datetime | None:
    """Read a band's place along the dimension "time", as GDAL copies it from a netCDF file."""
    units = _CF_UNITS.fullmatch(scene_tags.get("time#units", ""))
    if units and scene_tags.get("time#calendar", "standard").lower() in _CF_CALENDARS:
        with suppress(KeyError, ValueError, OverflowError):
            start = _moment(re.sub(r":(\d)\b", r":0\1", units[2]))  # CF allows 0:0:0.
            if start.year >= _FIRST_GREGORIAN_YEAR:
                return start + dt.timedelta(**{f"{units[1]}s": float(band_tags["NETCDF_DIM_time"])})
    return None
