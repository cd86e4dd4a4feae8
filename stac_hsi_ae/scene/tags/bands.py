"""The wavelengths, widths and flags that tags and band names state."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.tag_parts import keys_by_band
from stac_hsi_ae.scene.tag_text import DOMAIN_MARK, NUMBER, TagList, by_simple_key, numbers_in, simple_key
from stac_hsi_ae.scene.tags.scales import with_reflectance_scales
from stac_hsi_ae.scene.tags.units import (
    LARGEST_MICROMETRES,
    MICROMETRES,
    NANOMETRES,
    exponent_of,
    is_stated,
    micrometres,
    width_in_micrometres,
)

Tags = Mapping[str, str]

# The simple keys of each quantity, which may end in its unit. GDAL's domain IMAGERY has two of them.
_KEY_UNIT = r"(?:in)?(?P<unit>nm|um|nanomet\w+|micro\w+)?"
_KEYS = {
    "wavelength": re.compile(
        r"(?:(?:eo|band|spectral|radiation)?(?:cent(?:er|re|ral))?"
        r"(?:wavelengths?|wl|wvl|wave|lambda|wavenumbers?(?:cm1)?)(?:cent(?:er|re)s?|list)?"
        rf"|bandcent(?:er|re)s?){_KEY_UNIT}"
    ),
    "fwhm": re.compile(
        rf"(?:eo|wavelength|band)?(?:fwhms?|fullwidth(?:at)?halfmax(?:imum)?|bandwidths?){_KEY_UNIT}"
    ),
    "bbl": re.compile(r"bbl|badbandlist|badbandmultiplier|goodwavelengths"),
}
_LENGTH_IN_TAG = re.compile(rf"(?P<number>{NUMBER})\s*(?P<unit>[^\d\s.,].*)?")
_LENGTH_IN_NAME = re.compile(
    r"(?<![\d.,])(?:(?P<start>\d+(?:\.\d*)?) ?[-\N{EN DASH}] ?)?(?P<number>\d+(?:\.\d*)?(?:e[+-]?\d+)?)[\s_]*"
    r"(?P<unit>nanomet\w*|nm|microm\w*|microns?|[uµμ]m|å(?:ngstr\w*)?|angstr\w*|wavenumbers?|cm\^?-1)(?![a-z])",
    re.IGNORECASE,
)
# A name that is a number, perhaps after the X that R adds, or after a word for a band or for what it measures.
_NUMBER_AS_NAME = re.compile(
    r"(?:(?:x|b|band|wl|wvl|wavelength|r|rrs|rho[a-z]{0,2}|lt|refl[a-z]*|rad[a-z]*)[ _]?)?([0-9]{3,5}(?:\.[0-9]+)?)",
    re.IGNORECASE,
)
# The keys under which ArcGIS states where a band starts and ends.
_EDGE_KEYS = ("WavelengthMin", "WavelengthMax")
# GDAL gives each band of a netCDF variable its place along a dimension in a tag that starts like this.
_DIMENSION_PREFIX = "NETCDF_DIM_"
# The fewest bands whose "wavelengths", if they count 1, 2, 3 and so on, only number them.
_MIN_COUNTED_BANDS = 16
# Names that are such numbers are nanometres if the largest lies above the band numbers of most sensors,
_MAX_BAND_NUMBER = 500
# and the least where a spectrometer starts, which is below all years.
_FIRST_NAMED_NANOMETRES = range(330, 1800)
# Bare numbers that differ by less than this factor are all in one unit. nm and µm differ by 1,000.
_ONE_UNIT_RATIO = 100
# The share by which two statements of a wavelength may differ, since one is often rounded.
_SAME_LENGTH = 0.01


class _Length(NamedTuple):
    """The text of a number, and its units, which are empty unless they are stated."""

    number: str
    units: str


def interpret_bands(bands: Sequence[Band], scene_tags: Tags) -> tuple[Band, ...]:
    """Fill in each band's scale, wavelength, width and flag from its name, its tags and the scene's."""
    bands = with_reflectance_scales(bands, scene_tags)
    bands = _with_edges(_with_dimension(_with_lists(bands, scene_tags), scene_tags))
    if _wavelengths_only_count(bands) and not any(band.wavelength for band in bands):
        bands = [replace(band, tags=band.tags | {"wavelength_units": "Index"}) for band in bands]
    names = keys_by_band(scene_tags, len(bands)).get(("Band_", ""))  # GDAL's copy of an ENVI file's names
    return _described(bands, by_simple_key(scene_tags), names and [scene_tags[key] for key in names])


def bands_with_tags(meta: Metadata) -> tuple[Band, ...]:
    """Add to each band the tags without which a written file would lose its wavelength, width or flag."""
    shared = by_simple_key(meta.tags)
    read_back = _described([Band(band.name, tags=band.tags) for band in meta.bands], shared)
    bands = []
    for band, read in zip(meta.bands, read_back, strict=True):
        if (read.wavelength, read.fwhm) != (band.wavelength, band.fwhm):
            band = with_micrometre_tags(band, shared)
        if read.good != band.good:
            band = replace(band, tags=band.tags | {"bbl": "1" if band.good else "0"})
        bands.append(band)
    return tuple(bands)


def with_micrometre_tags(band: Band, shared: Tags) -> Band:
    """State a band's wavelength and width in ENVI's tags. ``shared`` has the scene's tags by simple key."""
    if band.wavelength is None:
        return band
    stated = {"wavelength": str(band.wavelength), "wavelength_units": "Micrometers"}
    if band.fwhm is not None:
        stated["fwhm"] = str(band.fwhm)
        if _units("fwhm", by_simple_key(band.tags), shared):
            stated["fwhm_units"] = "Micrometers"
    # GDAL takes keys that differ only in case for one.
    replaced = {*map(simple_key, stated)}
    others = {key: text for key, text in band.tags.items() if simple_key(key) not in replaced}
    return replace(band, tags=others | stated)


def wavelength_counts(scene_tags: Tags) -> list[int]:
    """Give the length of each list of wavelengths among a scene's tags."""
    return [
        len(numbers_in(text))
        for key, text in scene_tags.items()
        if _KEYS["wavelength"].fullmatch(simple_key(key))
    ]


def _with_lists(bands: Sequence[Band], scene_tags: Tags) -> Sequence[Band]:
    """Hand the members of the scene's lists to the bands, for each quantity that they have no exact tag of."""
    stated = {simple_key(key) for band in bands for key in band.tags if not key.startswith("IMAGERY")}
    for quantity, keys in _KEYS.items():
        if any(map(keys.fullmatch, stated)):
            continue
        for key, members in _lists(keys, scene_tags, len(bands)):
            if quantity == "bbl" and not set(numbers_in(",".join(members)) or [math.nan]) <= {0, 1}:
                continue
            units = {} if quantity == "bbl" else _list_units(quantity, key, scene_tags)
            bands = [
                replace(band, tags=band.tags | {quantity: member} | units)
                for band, member in zip(bands, members, strict=True)
            ]
            break
    return bands


def _lists(keys: re.Pattern[str], scene_tags: Tags, count: int) -> Iterator[tuple[str, list[str]]]:
    """Find the lists of one number a band under such keys, whether in one tag or in a numbered series."""
    lists = {
        key: TagList.parse(text).members
        for key, text in scene_tags.items()
        if keys.fullmatch(simple_key(key))
    }
    for (before, after), series in keys_by_band(scene_tags, count).items():
        if keys.fullmatch(simple_key(before + after)):
            lists[before + after] = [scene_tags[key] for key in series]
    for key, members in lists.items():
        members = [member.strip(" \"'") for member in members]
        if len(members) == count and all(map(_LENGTH_IN_TAG.fullmatch, members)):
            yield key, members


def _list_units(quantity: str, key: str, scene_tags: Tags) -> dict[str, str]:
    """Give the tag for the units of a list: those in its key, or else those beside it in its own domain."""
    domain = key.rpartition(DOMAIN_MARK)[0]
    beside = by_simple_key(
        {other: text for other, text in scene_tags.items() if other.rpartition(DOMAIN_MARK)[0] == domain}
    )
    match = _KEYS[quantity].fullmatch(simple_key(key))
    units = (match and match["unit"]) or _units(simple_key(key), beside) or _units(quantity, beside)
    units = units or _implied_units(key) or _units("wavelength", beside)
    return {f"{quantity}_units": units} if units else {}


def _with_dimension(bands: Sequence[Band], scene_tags: Tags) -> Sequence[Band]:
    """Take as wavelengths the places of the bands along a spectral dimension of a netCDF variable."""
    for key in bands[0].tags:
        name = key.removeprefix(_DIMENSION_PREFIX)
        if name == key or any(key not in band.tags or "wavelength" in band.tags for band in bands):
            continue
        match = _KEYS["wavelength"].fullmatch(simple_key(name))
        units = scene_tags.get(f"{name}#units") or (match and match["unit"]) or _implied_units(name)
        # Other lengths, such as metres, may be depths.
        if match or exponent_of(units) in (NANOMETRES, MICROMETRES):
            stated = {"wavelength_units": units} if units else {}
            return [replace(band, tags=band.tags | {"wavelength": band.tags[key]} | stated) for band in bands]
    return bands


def _with_edges(bands: Sequence[Band]) -> Sequence[Band]:
    """Give bands that state only where they start and end the wavelength and the width that follow."""
    tagged = []
    for band in bands:
        edges = numbers_in(" ".join(band.tags.get(key, "") for key in _EDGE_KEYS))
        if len(edges) == 2 and not any(_lengths("wavelength", by_simple_key(band.tags), {})):
            middle, width = sum(edges) / 2, edges[1] - edges[0]
            band = replace(band, tags={"wavelength": f"{middle:.9g}", "fwhm": f"{width:.9g}"} | band.tags)
        tagged.append(band)
    return tagged


def _wavelengths_only_count(bands: Sequence[Band]) -> bool:
    """Tell whether the wavelength tags are the bands' numbers, from 0 or from 1."""
    values = numbers_in(",".join(band.tags.get("wavelength", "") for band in bands))
    numbers = list(range(len(bands) + 1))
    return len(bands) >= _MIN_COUNTED_BANDS and values in (numbers[:-1], numbers[1:])


def _described(
    bands: Sequence[Band], shared: Tags, other_names: Sequence[str] | None = None
) -> tuple[Band, ...]:
    """Interpret each band's own tags and name. ``shared`` has the scene's tags by simple key."""
    owns = [by_simple_key(band.tags) for band in bands]
    named = _named_lengths([band.name or "" for band in bands], shared)
    if other_names and not any(named):
        named = _named_lengths(other_names, shared)
    centres = [_centre(own, shared, in_name) for own, in_name in zip(owns, named, strict=True)]
    bare = sorted(float(centre.number) for centre in centres if centre and not centre.units)
    described = []
    for band, own, centre in zip(bands, owns, centres, strict=True):
        flags = [text for key, text in own.items() if _KEYS["bbl"].fullmatch(key)]
        if flags and numbers_in(flags[0]) == [0]:
            band = replace(band, good=False)
        if centre is not None:
            units = centre.units or _guess(float(centre.number), bare)
            band = _with_lengths(band, _Length(centre.number, units), own, shared)
        described.append(band)
    return tuple(described)


def _with_lengths(band: Band, centre: _Length, own: Tags, shared: Tags) -> Band:
    """Fill in the wavelength and the width, which is in the wavelength's unit unless it states its own."""
    wavelength = micrometres(*centre)
    if wavelength is None or band.wavelength not in (None, wavelength):
        return band
    fwhm = band.fwhm
    if fwhm is None and (width := next(_lengths("fwhm", own, shared), None)):
        fwhm = width_in_micrometres(width.number, width.units or centre.units, wavelength)
    return replace(band, wavelength=wavelength, fwhm=fwhm)


def _centre(own: Tags, shared: Tags, in_name: _Length | None) -> _Length | None:
    """Choose among the statements of a band's wavelength. A bare number takes the unit that another implies."""
    first, *others = [*_lengths("wavelength", own, shared), in_name]
    if first is None or first.units:
        return first
    stated = filter(None, (micrometres(*other) for other in others if other))
    for wavelength, units in product(stated, ("nm", "um")):
        if math.isclose(micrometres(first.number, units) or 0, wavelength, rel_tol=_SAME_LENGTH):
            return _Length(first.number, units)
    return first


def _lengths(quantity: str, own: Tags, shared: Tags) -> Iterator[_Length]:
    """List what a band's tags say of "wavelength" or "fwhm", with ENVI's key before the others."""
    for key in sorted(own, key=lambda key: key != quantity):
        if (match := _KEYS[quantity].fullmatch(key)) and (length := _LENGTH_IN_TAG.fullmatch(own[key])):
            units = length["unit"] or match["unit"] or _units(key, own)
            units = units or _implied_units(key) or _units(quantity, own, shared)
            yield _Length(length["number"], units if is_stated(units) else "")


def _named_lengths(names: Sequence[str], shared: Tags) -> list[_Length | None]:
    """Find each band's wavelength in its name, as in "376.44 Nanometers", "R_700_nm", "376.44" or "Rrs_443"."""
    texts = [match[1] for match in map(_NUMBER_AS_NAME.fullmatch, names) if match]
    numbers = [int(float(text)) for text in texts]
    are_nanometres = (
        len(numbers) == len(names)
        and min(numbers) in _FIRST_NAMED_NANOMETRES
        and max(numbers) > max(_MAX_BAND_NUMBER, min(numbers) + len(numbers))  # Band numbers leave no gaps.
    )
    lengths: list[_Length | None] = []
    for index, name in enumerate(names):
        if match := _LENGTH_IN_NAME.search(name):
            lengths.append(_Length(_middle(match), match["unit"]))
        elif are_nanometres or re.fullmatch(r"\d+\.\d+", name):
            lengths.append(_Length(texts[index] if are_nanometres else name, _units("wavelength", shared)))
        else:
            lengths.append(None)
    # A length that all names share is something else, such as a resolution in the name of an earlier file.
    return [None] * len(names) if len(names) > 1 and len(set(lengths)) == 1 else lengths


def _middle(length: re.Match[str]) -> str:
    """Give the middle of a range such as "450-520 nm". In "Band 3-520 nm", the first number is the band's."""
    start, end = float(length["start"] or 0), float(length["number"])
    return f"{(start + end) / 2:.9g}" if end / 2 < start < end else length["number"]


def _implied_units(key: str) -> str:
    return "cm-1" if "wavenumber" in simple_key(key) else ""


def _units(key: str, *owners: Tags) -> str:
    """Find the units that are stated for a simple key, among the first of these tags that has any."""
    keys = (f"{key}units", f"{key}unit", f"{key}sunits", f"{key}sunit")
    return next((tags[name] for tags in owners for name in keys if is_stated(tags.get(name, ""))), "")


def _guess(number: float, bare: Sequence[float]) -> str:
    """Guess the unit of one of the bare numbers, which are sorted. A list that runs across the limit has one."""
    largest = bare[max(bisect_left(bare, number * _ONE_UNIT_RATIO) - 1, 0)]
    return "nm" if largest > LARGEST_MICROMETRES else "um"
