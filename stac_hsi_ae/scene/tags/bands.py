"""The wavelengths, widths and flags that tags and band names state."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.tag_parts import keys_by_band
from stac_hsi_ae.scene.tag_text import DOMAIN_MARK, NUMBER, TagList, by_simple_key, numbers_in, simple_key
from stac_hsi_ae.scene.tags.band_names import named_lengths
from stac_hsi_ae.scene.tags.scales import with_reflectance_scales
from stac_hsi_ae.scene.tags.units import (
    LARGEST_MICROMETRES,
    MICROMETRES,
    NANOMETRES,
    Length,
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
# NumPy spells the members of a Python list like np.float64(450.0).
_NUMPY_SCALAR = re.compile(r"np\.\w+\((.*)\)")
# The keys under which ArcGIS states where a band starts and ends.
_EDGE_KEYS = ("WavelengthMin", "WavelengthMax")
# GDAL gives each band of a netCDF variable its place along a dimension in a tag that starts like this.
_DIMENSION_PREFIX = "NETCDF_DIM_"
# The fewest bands whose "wavelengths", if they count 1, 2, 3 and so on, only number them.
_MIN_COUNTED_BANDS = 16
# Bare numbers that differ by less than this factor are all in one unit. nm and µm differ by 1,000.
_ONE_UNIT_RATIO = 100
# The share by which two statements of a wavelength may differ, since one is often rounded.
_SAME_LENGTH = 0.01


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


def stated_units(meta: Metadata) -> str:
    """Give the units that tags state for the first band's wavelength, or the empty string."""
    lengths = _lengths("wavelength", by_simple_key(meta.bands[0].tags), by_simple_key(meta.tags))
    return next((length.units for length in lengths), "")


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
        members = [_NUMPY_SCALAR.sub(r"\1", member).strip(" \"'") for member in members]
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
    scene_units = _units("wavelength", shared)
    named = named_lengths([band.name or "" for band in bands], scene_units)
    if other_names and not any(named):
        named = named_lengths(other_names, scene_units)
    centres = [_centre(own, shared, in_name) for own, in_name in zip(owns, named, strict=True)]
    bare = sorted(float(centre.number) for centre in centres if centre and not centre.units)
    described = []
    for band, own, centre in zip(bands, owns, centres, strict=True):
        flags = [text for key, text in own.items() if _KEYS["bbl"].fullmatch(key)]
        if flags and numbers_in(flags[0]) == [0]:
            band = replace(band, good=False)
        if centre is not None:
            units = centre.units or _guess(float(centre.number), bare)
            band = _with_lengths(band, Length(centre.number, units), own, shared)
        described.append(band)
    return tuple(described)


def _with_lengths(band: Band, centre: Length, own: Tags, shared: Tags) -> Band:
    """Fill in the wavelength and the width, which is in the wavelength's unit unless it states its own."""
    wavelength = micrometres(*centre)
    if wavelength is None or band.wavelength not in (None, wavelength):
        return band
    fwhm = band.fwhm
    if fwhm is None and (width := next(_lengths("fwhm", own, shared), None)):
        fwhm = width_in_micrometres(width.number, width.units or centre.units, wavelength)
    return replace(band, wavelength=wavelength, fwhm=fwhm)


def _centre(own: Tags, shared: Tags, in_name: Length | None) -> Length | None:
    """Choose among the statements of a band's wavelength. A bare number takes the unit that another implies."""
    first, *others = [*_lengths("wavelength", own, shared), in_name]
    if first is None or first.units:
        return first
    stated = filter(None, (micrometres(*other) for other in others if other))
    for wavelength, units in product(stated, ("nm", "um")):
        if math.isclose(micrometres(first.number, units) or 0, wavelength, rel_tol=_SAME_LENGTH):
            return Length(first.number, units)
    return first


def _lengths(quantity: str, own: Tags, shared: Tags) -> Iterator[Length]:
    """List what a band's tags say of "wavelength" or "fwhm", with ENVI's key before the others."""
    for key in sorted(own, key=lambda key: key != quantity):
        if (match := _KEYS[quantity].fullmatch(key)) and (length := _LENGTH_IN_TAG.fullmatch(own[key])):
            units = length["unit"] or match["unit"] or _units(key, own)
            units = units or _implied_units(key) or _units(quantity, own, shared)
            yield Length(length["number"], units if is_stated(units) else "")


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
