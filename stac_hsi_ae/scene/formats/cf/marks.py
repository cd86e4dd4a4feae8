"""What a variable's name and attributes mark it as: an axis of the cube, a longitude or a latitude."""

import re

from stac_hsi_ae.scene.formats.cf.variable import Variable
from stac_hsi_ae.scene.formats.variables import leaf

LONGITUDE_UNITS = re.compile(r"degrees?_?e(ast)?", re.I)
_LATITUDE_UNITS = re.compile(r"degrees?_?n(orth)?", re.I)
# What a coordinate's ``axis``, ``standard_name`` or ``units`` may be, for each of our axes and for time.
_MARKS = {
    "column": re.compile(r"x|(grid_)?longitude|projection_x_\w*coordinate|degrees?_?e(ast)?", re.I),
    "row": re.compile(r"y|(grid_)?latitude|projection_y_\w*coordinate|degrees?_?n(orth)?", re.I),
    "band": re.compile(r"\w*radiation_wave(length|number)|sensor_band_identifier", re.I),
    "time": re.compile(r"time|\w+ since .*", re.I),
}


def marked_axis(coordinate: Variable) -> str | None:
    """Give "band", "row", "column" or "time" if a coordinate's attributes say that it runs along that."""
    for key in ("standard_name", "axis", "units"):
        for axis, marks in _MARKS.items():
            if marks.fullmatch(coordinate.text(key)):
                return axis
    return None


def is_longitude(variable: Variable) -> bool:
    """Tell whether a variable holds longitudes, by its name, its standard name or its units."""
    return _is_position(variable, "longitude", LONGITUDE_UNITS)


def is_latitude(variable: Variable) -> bool:
    """Tell whether a variable holds latitudes, by its name, its standard name or its units."""
    return _is_position(variable, "latitude", _LATITUDE_UNITS)


def _is_position(variable: Variable, word: str, units: re.Pattern[str]) -> bool:
    if not variable.is_numeric:
        return False
    if leaf(variable.name).lower() in (word, word[:3]):
        return True
    # The axes of a grid with a rotated pole have other standard names, and at times these units.
    standard_name = variable.text("standard_name")
    return standard_name == word if standard_name else bool(units.fullmatch(variable.text("units")))
