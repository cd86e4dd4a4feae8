"""What free-text tags mean: wavelengths, bad bands, scales and the time of acquisition."""

import datetime as dt
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

from stac_hsi_ae.scene.metadata import DOMAIN_MARK, Band, Metadata

_NUMBER = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?)"
_UNIT = r"(nanomet\w*|nm|microm\w*|microns?|[uµμ]m)"
_IN_NAME = re.compile(rf"(?<![\d.,]){_NUMBER}[\s_]*{_UNIT}(?![a-z])", re.IGNORECASE)
_IN_TAG = re.compile(rf"\s*\+?{_NUMBER}\s*{_UNIT}?\s*", re.IGNORECASE)
_EXPONENTS = {
    r"nano|nm\b": -3,
    r"micro|[uµμ]m\b": 0,
    r"milli|mm\b": 3,
    r"centi|cm$": 4,
    r"met(er|re)|m$": 6,
    r"angstr|å": -4,
}
_NO_LENGTH = re.compile(r"wavenumber|index|[gm]hz|cm\W*1|1/cm")
# Imaging spectrometers end near 15 µm and start near 350 nm, so a bare number above this is in nanometres.
LARGEST_MICROMETRES = 100
_MANY_BANDS = 16  # "wavelengths" that count 1, 2, 3 and so on this far only number the bands
_TIME_KEYS = (
    *("starttime", "acquisitiontime", "timecoveragestart", "acquisitiondatetime", "acquisitionstarttime"),
    *("startdatetime", "sensingtime", "sensingstart", "productstarttime", "acquisitiondate", "dateacquired"),
    *("datetime", "startdate"),
)
_CLOCK_KEYS = ("scenecentertime", "acquisitiontime", "starttime")


def interpret(meta: Metadata) -> Metadata:
    """Fill in whatever the tags and band names say and the fields do not yet."""
    return replace(
        meta,
        bands=interpret_bands(meta.bands, meta.tags),
        datetime=meta.datetime or acquisition_time(meta.tags),
    )


def interpret_bands(bands: Sequence[Band], scene_tags: Mapping[str, str]) -> tuple[Band, ...]:
    shared = simple_keys(scene_tags)
    factor = reflectance_factor(scene_tags)
    if factor and all((band.scale, band.offset) == (1, 0) for band in bands):
        bands = [replace(band, scale=1 / factor) for band in bands]
    if [band.tags.get("wavelength", "").partition(".")[0] for band in bands] in (
        [str(index + first) for index in range(max(len(bands), _MANY_BANDS))] for first in (0, 1)
    ):
        shared["wavelengthunits"] = "index"
    return tuple(_interpret_band(band, shared) for band in bands)


def spelled_out(meta: Metadata) -> tuple[Band, ...]:
    """The bands with tags added for whatever their own tags and names do not already say."""
    bands = []
    shared = simple_keys(meta.tags)
    for band in meta.bands:
        told = _interpret_band(Band(band.name, tags=band.tags), shared)
        added = {} if told.good == band.good else {"bbl": str(int(band.good))}
        if band.wavelength is not None and (told.wavelength, told.fwhm) != (band.wavelength, band.fwhm):
            added |= {"wavelength": str(band.wavelength), "wavelength_units": "Micrometers"}
            added |= {} if band.fwhm is None else {"fwhm": str(band.fwhm)}
        bands.append(replace(band, tags=band.tags | added))
    return tuple(bands)


def reflectance_factor(tags: Mapping[str, str]) -> float | None:
    try:
        factor = float(simple_keys(tags).get("reflectancescalefactor", ""))
    except ValueError:
        return None
    return factor if 1e-30 < factor < math.inf else None


def acquisition_time(tags: Mapping[str, str]) -> dt.datetime | None:
    """The first time that a known tag gives, in UTC. Forms such as 01/02/2024 are ignored."""
    found = simple_keys(tags)
    clock = next((found[key] for key in _CLOCK_KEYS if re.match(r"\d\d:\d\d", found.get(key, ""))), None)
    for key in _TIME_KEYS:
        text = re.sub(r"\s*(UTC|GMT|Z)$", "", found.get(key, ""), flags=re.IGNORECASE)
        text = re.sub(r"^(\d{4})[:/](\d\d)[:/](\d\d)", r"\1-\2-\3", text)
        if clock and len(text) <= len("2000-01-01"):
            text = f"{text}T{clock}"
        try:
            time = dt.datetime.fromisoformat(text)
            return time.astimezone(dt.UTC) if time.tzinfo else time.replace(tzinfo=dt.UTC)
        except (ValueError, OverflowError):
            continue
    return None


def simple_keys(tags: Mapping[str, str]) -> dict[str, str]:
    """Tags by their key's lower-case letters and digits, without its domain."""
    return {
        re.sub(r"[^a-z0-9]", "", key.rpartition(DOMAIN_MARK)[2].rpartition("#")[2].lower()): text.strip(
            ' {}"\n'
        )
        for key, text in reversed(list(tags.items()))
    }


def _interpret_band(band: Band, shared: Mapping[str, str]) -> Band:
    own = simple_keys(band.tags)
    band = replace(band, good=band.good and not re.fullmatch(r"0+\.?0*(e.*)?", own.get("bbl", "1")))
    if band.wavelength is not None:
        return band
    units = own.get("wavelengthunits") or own.get("wavelengthunit") or shared.get("wavelengthunits", "")
    width = _IN_TAG.fullmatch(own.get("fwhm", ""))
    if centre := _IN_TAG.fullmatch(own.get("wavelength", "")):
        exponent = _exponent(centre[2] or units, float(centre[1]))
    elif centre := _IN_TAG.fullmatch(own.get("centralwavelengthum", "")):
        exponent, width = 0, _IN_TAG.fullmatch(own.get("fwhmum", ""))
    elif centre := _IN_NAME.search(band.name or ""):
        exponent = _exponent(centre[2], float(centre[1]))
    elif centre := re.fullmatch(r"(\d+\.\d+)", band.name or ""):
        exponent = _exponent(units, float(centre[1]))
    else:
        return band
    if exponent is None:
        return band
    return replace(band, wavelength=_scaled(centre, exponent), fwhm=width and _scaled(width, exponent))


def _exponent(units: str, value: float) -> int | None:
    """The power of ten that turns the units into µm, or None where they are not a length."""
    units = units.lower().strip(" ()[]")
    if _NO_LENGTH.match(units):
        return None
    guess = -3 if value > LARGEST_MICROMETRES else 0
    stated = next((exponent for pattern, exponent in _EXPONENTS.items() if re.match(pattern, units)), guess)
    # Headers often say nm over a list in µm, or the reverse.
    return guess if stated in (-3, 0) else stated


def _scaled(number: re.Match[str], exponent: int) -> float | None:
    # Decimal, so that 418.24 nm is 0.41824 µm and not 0.41824000000000006.
    return float(Decimal(number[1]).scaleb(exponent)) if 0 < float(number[1]) < 1e30 else None
