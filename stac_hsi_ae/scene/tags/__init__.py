"""What free-text tags mean: wavelengths, bad bands, scales and the time of acquisition."""

import datetime as dt
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from stac_hsi_ae.scene.metadata import DOMAIN_MARK, Band, Metadata
from stac_hsi_ae.scene.tags.names import time_in_name

__all__ = [
    "LARGEST_MICROMETRES",
    "acquisition_time",
    "bands_with_tags",
    "interpret",
    "interpret_bands",
    "reflectance_factor",
    "time_in_name",
]

# Imaging spectrometers end near 15 µm and start near 350 nm, so a bare number above this is in nanometres.
LARGEST_MICROMETRES = 100

_NUMBER = r"(?P<number>\d+(?:\.\d*)?(?:e[+-]?\d+)?)"
_UNIT = r"(?P<unit>nanomet\w*|nm|microm\w*|microns?|[uµμ]m)"
_LENGTH_IN_NAME = re.compile(rf"(?<![\d.,]){_NUMBER}[\s_]*{_UNIT}(?![a-z])", re.IGNORECASE)
_LENGTH_IN_TAG = re.compile(rf"\s*\+?{_NUMBER}\s*{_UNIT}?\s*", re.IGNORECASE)
# Units are held as the power of ten that turns them into µm.
_NANOMETRES = -3
_MICROMETRES = 0
_EXPONENTS = {
    r"nano|nm\b": _NANOMETRES,
    r"micro|[uµμ]m\b": _MICROMETRES,
    r"milli|mm\b": 3,
    r"centi|cm$": 4,
    r"met(er|re)|m$": 6,
    r"angstr|å": -4,
}
_NOT_A_LENGTH = re.compile(r"wavenumber|index|[gm]hz|cm\W*1|1/cm")
# A length or a divisor beyond this, or below its inverse, is a fill value and no measurement.
_LARGEST_NUMBER = 1e30
# The fewest bands whose "wavelengths", if they count 1, 2, 3 and so on, only number them.
_MIN_COUNTED_BANDS = 16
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
)
# The simple keys that may give the time of day for such a date.
_CLOCK_KEYS = ("scenecentertime", "acquisitiontime", "starttime")


def interpret(meta: Metadata) -> Metadata:
    """Fill in whatever the tags and band names say and the fields do not yet."""
    return replace(
        meta,
        bands=interpret_bands(meta.bands, meta.tags),
        datetime=meta.datetime or acquisition_time(meta.tags),
    )


def interpret_bands(bands: Sequence[Band], scene_tags: Mapping[str, str]) -> tuple[Band, ...]:
    """Fill in each band's scale, wavelength, width and flag from its name, its tags and the scene's."""
    shared = _by_simple_key(scene_tags)
    factor = reflectance_factor(scene_tags)
    if factor and all((band.scale, band.offset) == (1, 0) for band in bands):
        bands = [replace(band, scale=1 / factor) for band in bands]
    if _wavelengths_only_count(bands):
        shared["wavelengthunits"] = "index"
    return tuple(_interpret_band(band, shared) for band in bands)


def bands_with_tags(meta: Metadata) -> tuple[Band, ...]:
    """Add to each band the tags without which a written file would lose its wavelength, width or flag."""
    bands = []
    shared = _by_simple_key(meta.tags)
    for band in meta.bands:
        read_back = _interpret_band(Band(band.name, tags=band.tags), shared)
        tags = dict(band.tags)
        if read_back.good != band.good:
            tags["bbl"] = "1" if band.good else "0"
        is_lost = (read_back.wavelength, read_back.fwhm) != (band.wavelength, band.fwhm)
        if band.wavelength is not None and is_lost:
            tags |= {"wavelength": str(band.wavelength), "wavelength_units": "Micrometers"}
            if band.fwhm is not None:
                tags["fwhm"] = str(band.fwhm)
                if _units("fwhm", _by_simple_key(band.tags), shared):
                    tags["fwhm_units"] = "Micrometers"
        bands.append(replace(band, tags=tags))
    return tuple(bands)


def reflectance_factor(tags: Mapping[str, str]) -> float | None:
    """Find the number by which stored samples are divided to give reflectance, if a tag has a usable one."""
    try:
        factor = float(_by_simple_key(tags).get("reflectancescalefactor", ""))
    except ValueError:
        return None
    return factor if 1 / _LARGEST_NUMBER < factor < math.inf else None


def acquisition_time(tags: Mapping[str, str]) -> dt.datetime | None:
    """Find the first time that a known tag gives, in UTC. Ambiguous forms such as 01/02/2024 are ignored."""
    found = _by_simple_key(tags)
    clocks = [found[key] for key in _CLOCK_KEYS if re.match(r"\d\d:\d\d", found.get(key, ""))]
    for key in _TIME_KEYS:
        text = re.sub(r"\s*(UTC|GMT|Z)$", "", found.get(key, ""), flags=re.IGNORECASE)
        text = re.sub(r"^(\d{4})[:/](\d\d)[:/](\d\d)", r"\1-\2-\3", text)
        if clocks and len(text) <= len("2000-01-01"):
            text = f"{text}T{clocks[0]}"
        try:
            time = dt.datetime.fromisoformat(text)
            return time.astimezone(dt.UTC) if time.tzinfo else time.replace(tzinfo=dt.UTC)
        except (ValueError, OverflowError):
            continue
    return None


def _by_simple_key(tags: Mapping[str, str]) -> dict[str, str]:
    """Key tags by the lower-case letters and digits after any domain or netCDF variable. The first one wins."""
    simple: dict[str, str] = {}
    for key, text in tags.items():
        bare_key = key.rpartition(DOMAIN_MARK)[2].rpartition("#")[2]
        simple.setdefault(re.sub(r"[^a-z0-9]", "", bare_key.lower()), text.strip(' {}"\n'))
    return simple


def _wavelengths_only_count(bands: Sequence[Band]) -> bool:
    """Tell whether the wavelength tags are the bands' numbers, from 0 or from 1."""
    whole_parts = [band.tags.get("wavelength", "").partition(".")[0] for band in bands]
    numbers = [str(number) for number in range(len(bands) + 1)]
    return len(bands) >= _MIN_COUNTED_BANDS and whole_parts in (numbers[:-1], numbers[1:])


def _interpret_band(band: Band, shared: Mapping[str, str]) -> Band:
    """Interpret one band. ``shared`` has the scene's tags by simple key."""
    own = _by_simple_key(band.tags)
    is_listed_bad = re.fullmatch(r"0+\.?0*(e.*)?", own.get("bbl", "1"))
    band = replace(band, good=band.good and not is_listed_bad)
    if band.wavelength is not None:
        return band

    units = _units("wavelength", own, shared)
    width = _LENGTH_IN_TAG.fullmatch(own.get("fwhm", ""))
    width_units = _units("fwhm", own, shared)
    if centre := _LENGTH_IN_TAG.fullmatch(own.get("wavelength", "")):
        units = centre["unit"] or units
        exponent = _centre_exponent(units, centre)
    elif centre := _LENGTH_IN_TAG.fullmatch(own.get("centralwavelengthum", "")):  # GDAL's IMAGERY domain
        width = _LENGTH_IN_TAG.fullmatch(own.get("fwhmum", ""))
        units = width_units = "µm"
        exponent = _MICROMETRES
    elif centre := _LENGTH_IN_NAME.search(band.name or ""):
        units = centre["unit"]
        exponent = _centre_exponent(units, centre)
    elif centre := re.fullmatch(r"(?P<number>\d+\.\d+)", band.name or ""):
        exponent = _centre_exponent(units, centre)
    else:
        return band
    if exponent is None:
        return band

    fwhm = None
    if width:
        width_exponent = _stated_exponent(width["unit"] or width_units)
        # A unit that is stated for both may be wrong for both, as in "0.45 nm" and "0.01 nm".
        is_smaller = float(width["number"]) < float(centre["number"])
        if width_exponent is None or (width_exponent == _stated_exponent(units) and is_smaller):
            width_exponent = exponent
        fwhm = _micrometres(width, width_exponent)
    return replace(band, wavelength=_micrometres(centre, exponent), fwhm=fwhm)


def _units(quantity: str, own: Mapping[str, str], shared: Mapping[str, str]) -> str:
    """Find the units of "wavelength" or "fwhm" among a band's own tags, or else among the scene's."""
    return own.get(f"{quantity}units") or own.get(f"{quantity}unit") or shared.get(f"{quantity}units", "")


def _stated_exponent(units: str) -> int | None:
    """Give the power of ten that turns the units into µm, or None if they are no known length."""
    for pattern, exponent in _EXPONENTS.items():
        if re.match(pattern, _tidied(units)):
            return exponent
    return None


def _centre_exponent(units: str, centre: re.Match[str]) -> int | None:
    """Give the power of ten that turns a band's centre into µm, or None if it is not a length."""
    if _NOT_A_LENGTH.match(_tidied(units)):
        return None
    stated = _stated_exponent(units)
    if stated not in (None, _NANOMETRES, _MICROMETRES):
        return stated
    # Headers often say nm over a list in µm, or the reverse, so between these two the value decides.
    return _NANOMETRES if float(centre["number"]) > LARGEST_MICROMETRES else _MICROMETRES


def _tidied(units: str) -> str:
    return units.lower().strip(" ()[]")


def _micrometres(length: re.Match[str], exponent: int) -> float | None:
    if not 0 < float(length["number"]) < _LARGEST_NUMBER:
        return None
    # Decimal, so that 418.24 nm is 0.41824 µm and not 0.41824000000000006.
    return float(Decimal(length["number"]).scaleb(exponent))
