"""The units of wavelengths."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

# Imaging spectrometers end near 15 µm and start near 350 nm, so a bare number above this is in nanometres.
LARGEST_MICROMETRES = 100
# Units are held as the power of ten that turns them into µm.
NANOMETRES = -3
MICROMETRES = 0

_METRE = r"-?m[eè]t\w*"
_TEN_TO_MINUS = r"(1(\.0*)?e|10(\^|\*\*)?)-0?"
_EXPONENTS = {
    rf"n\w*{_METRE}|nanom?|nms?|纳米|{_TEN_TO_MINUS}9m": NANOMETRES,
    # A micro sign may have been read in the wrong encoding, or lost.
    rf"(mi[ck]ro|[uµμ]){_METRE}|mi[ck]ro(ns?)?|(â?µ|î¼|[uμ?\ufffd]|mu)m|[µμ]|微米|{_TEN_TO_MINUS}6m": MICROMETRES,
    rf"milli{_METRE}|mm": 3,
    rf"centi{_METRE}|cm": 4,
    rf"{_METRE}|m": 6,
    r"[aå]ngstr\w*|å|aa?": -4,
}
# The µm of a wave of one such unit. The wavelength is this, divided by the number.
_RECIPROCALS = {
    r"wavenumbers?|cm\W*[1¹]|1/cm": 1e4,
    r"m\W*[1¹]|1/m": 1e6,
    "mhz": 299_792_458.0,
    "ghz": 299_792.458,
    "thz": 299.792458,
}
# The significant digits of a wavelength that is a quotient, which drop the division's rounding error.
_QUOTIENT_DIGITS = 12
# What writers put where they know no unit.
_UNSTATED = re.compile(
    r"|(un|not)(known|defined|specified|set|available)|none|null|n/?a|-|\?+|[01]|(unit|dimension)less"
)
# What writers put where the numbers count the bands.
_COUNTS = re.compile(r"ind(ex|ices)|(band|channel)s?(numbers?|index)?|numbers?")
# A number beyond this, or below its inverse, is a fill value and no measurement.
_LARGEST_LENGTH = 1e30


class Length(NamedTuple):
    """The text of a number, and its units, which are empty unless they are stated."""

    number: str
    units: str


@lru_cache
def is_stated(units: str) -> bool:
    """Tell whether text names a unit of any kind."""
    return not _UNSTATED.fullmatch(_tidied(units))


@lru_cache
def exponent_of(units: str) -> int | None:
    """Give the power of ten that turns the units into µm, or None if they are no known length."""
    text = _tidied(units)
    return next((power for pattern, power in _EXPONENTS.items() if re.fullmatch(pattern, text)), None)


def is_understood(units: str) -> bool:
    """Tell whether units can be turned into µm, or say that the numbers only count the bands."""
    return exponent_of(units) is not None or bool(_unit_wave(units) or _COUNTS.fullmatch(_tidied(units)))


def micrometres(number: str, units: str) -> float | None:
    """Convert the text of a length, a wavenumber or a frequency. Other units, and fill values, give None."""
    if not 1 / _LARGEST_LENGTH < float(number) < _LARGEST_LENGTH:
        return None
    if (exponent := exponent_of(units)) is not None:
        # Decimal, so that 418.24 nm is 0.41824 µm and not 0.41824000000000006.
        return float(Decimal(number).scaleb(exponent))
    unit_wave = _unit_wave(units)
    return None if unit_wave is None else _rounded(unit_wave / float(number))


def width_in_micrometres(number: str, units: str, wavelength: float) -> float | None:
    """Convert the text of the width of a band that lies at ``wavelength`` µm."""
    width = micrometres(number, units)
    # A width of w in wavenumbers or hertz spans wavelength² * w / unit_wave, and `width` is unit_wave / w.
    return _rounded(wavelength**2 / width) if width and _unit_wave(units) else width


@lru_cache
def _unit_wave(units: str) -> float | None:
    text = _tidied(units)
    return next((length for pattern, length in _RECIPROCALS.items() if re.fullmatch(pattern, text)), None)


def _rounded(quotient: float) -> float:
    return float(f"{quotient:.{_QUOTIENT_DIGITS}g}")


def _tidied(units: str) -> str:
    """Reduce text such as "Wavelength [nm]" or "Nanometers (nm)" to its first word for a unit."""
    text = re.sub(r"^\s*wavelengths?( in\b)?", "", units.lower()).strip(" \t\n.,;:'\"()[]{}<>")
    return re.sub(r"[\s_]", "", re.split(r"[(\[]", text)[0])
