"""The time that a coordinate gives, in its units and its calendar."""

import datetime as dt
import re
import warnings
from collections.abc import Iterable

import cftime
import numpy as np

from stac_hsi_ae.scene.formats.cf.variable import Variable
from stac_hsi_ae.scene.formats.variables import leaf

TIME_NAMES = re.compile(r"times?|t", re.I)
# The calendars whose dates are other names for real days. Those of a model's, such as 360_day, stay as they are.
_REAL_CALENDARS = ("standard", "julian")
_NANOSECONDS_IN_MICROSECOND = 1000


def is_time(variable: Variable) -> bool:
    """Tell whether a variable is called time, by its name or by its standard name."""
    return bool(TIME_NAMES.fullmatch(leaf(variable.name))) or variable.text("standard_name") == "time"


def first_time(candidates: Iterable[Variable]) -> dt.datetime | None:
    """Give the earliest time, in UTC, of the first variable that holds any."""
    for variable in candidates:
        try:
            if time := _earliest(variable):
                return time.replace(tzinfo=dt.UTC)
        except (ValueError, TypeError, OverflowError):
            continue  # Its units are no time's, or its date does not exist.
    return None


def _earliest(variable: Variable) -> dt.datetime | None:
    if variable.is_numeric and " since " not in variable.text("units").lower():
        return None
    values = np.ravel(variable[()])
    values = values[values == values]  # NaN and NaT differ from themselves.
    if not values.size:
        return None
    time = values.min()
    if isinstance(time, np.datetime64):
        return dt.datetime.fromisoformat(np.datetime_as_string(time, "us"))
    with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
        if variable.is_numeric:
            calendar = variable.text("calendar").lower() or "standard"
            time = cftime.num2date(*_restated(time.item(), variable.text("units")), calendar)
        if not isinstance(time, cftime.datetime):
            return None
        if time.calendar in _REAL_CALENDARS:
            time = time.change_calendar("proleptic_gregorian")
    return dt.datetime(time.year, time.month, time.day, time.hour, time.minute, time.second, time.microsecond)


def _restated(number: float, units: str) -> tuple[float, str]:
    """Restate a time that cftime would misread or refuse, although CF allows it."""
    # It overlooks a time of day that follows two spaces or has no minutes, and has no nanoseconds.
    units = re.sub(r"(-\d\d?[ T]\d\d?)(?![\d:])", r"\1:00", " ".join(units.split()))
    if units.startswith("nanosecond"):
        number, units = number // _NANOSECONDS_IN_MICROSECOND, units.replace("nano", "micro")
    return number, units
