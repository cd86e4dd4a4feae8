"""The tags of a part of a scene, in which all that goes by band or by position is cut or renumbered."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from rasterio.windows import Window

from stac_hsi_ae.scene.tag_text import DOMAIN_MARK, NUMBER, TagList, numbers_in, simple_key

Tags = Mapping[str, str]

# The tag in which ImageJ, OME and tifffile describe a file's layout, and how each such description starts.
DESCRIPTION_KEY = "TIFFTAG_IMAGEDESCRIPTION"
# Some versions of tifffile put the shape after the user's own keys.
TIFFFILE_DESCRIPTION = re.compile(r'\{(".*, )?"shape": ?\[')
LAYOUT_DESCRIPTION = re.compile(
    rf"ImageJ=|{TIFFFILE_DESCRIPTION.pattern}|(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<OME\b", re.DOTALL
)

# The patterns below are searched for in simple keys.
# A list with as many members as there are bands goes by band if its key says so,
BAND_LIST_KEYS = re.compile(
    r"band|wave|^wl$|fwhm|bbl|gains|(gain|offset)values|irradiance|scales|factors|^netcdfdim.*values$"
)
# or if it has at least this many. Shorter lists, such as a pixel's size, often have that length by chance.
_MIN_UNNAMED_LIST = 5
# These hold prose, or lists of something else.
_OTHER_LIST_KEYS = re.compile(
    r"description|history|comment|summary|title|keywords|^class|^zplot|^mapinfo|^projectioninfo|^geopoints|"
    r"^rpcinfo|coeff$|geotransform|^colortable|^coordinatesystem|wkt|^spatialref|^netcdfdim.*def$"
)
_BAD_BAND_KEYS = re.compile(r"^badbands?(list)?$")
_SHOWN_BAND_KEYS = re.compile(r"^(default|rgb)bands?$")
_BAND_COUNT_KEYS = re.compile(r"^(n|num|numberof)?bands$|^bandcount$")
_ROW_LIST_KEYS = re.compile(r"line|row|frame|scan")
_COLUMN_LIST_KEYS = re.compile(r"column|sample|detector")
# These state where the whole scene lies, or what it holds.
_WHOLE_SCENE_KEYS = re.compile(r"^geospatial(bounds$|l..m(in|ax))|ernmostl|^statistics")

# A key that holds a number, as in Band_7, BAND_007_GAIN or wavelength7.
_NUMBERED_KEY = re.compile(r"(.*?band[ _]?|.*\D(?=\d+$))(\d{1,4})(\D*)", re.IGNORECASE)
# The values of ENVI's "class lookup" for each class: red, green and blue.
_COLOR_VALUES = 3


def tags_of_bands(tags: Tags, count: int, bands: Sequence[int]) -> dict[str, str]:
    """Give a scene's tags for some of its ``count`` bands, which are counted from 0."""
    part = {}
    for key, text in without_layout(tags).items():
        if (cut := _cut(simple_key(key), text, count, bands)) is not None:
            part[key] = cut
    for key in tags:
        # GDAL states the length of a netCDF dimension beside its values.
        definition = key.removesuffix("_VALUES") + "_DEF"
        if key.startswith("NETCDF_DIM_") and definition in tags and part.get(key) != tags[key]:
            part[definition] = re.sub(r"\d+", str(len(bands)), tags[definition], count=1)
    for (before, after), keys in keys_by_band(tags, count).items():
        for key in keys:
            part.pop(key, None)
        first = keys[0].removeprefix(before).removesuffix(after)
        for number, band in enumerate(bands, int(first)):
            part[f"{before}{number:0{len(first)}}{after}"] = tags[keys[band]]
    return part | _classes_of_bands(tags, count, bands)


def keys_by_band(tags: Tags, count: int) -> dict[tuple[str, str], list[str]]:
    """Find the series of keys that number all bands from 0 or from 1, by the text around the number."""
    series: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for key in tags:
        if match := _NUMBERED_KEY.fullmatch(key):
            series[match[1], match[3]][int(match[2])] = key
    return {
        around: [keys[number] for number in sorted(keys)]
        for around, keys in series.items()
        if len(keys) == count and min(keys) <= 1 and max(keys) - min(keys) == count - 1
        if _goes_by_band(simple_key(around[0]), count)
    }


def tags_of_window(tags: Tags, height: int, width: int, window: Window) -> dict[str, str]:
    """Give the tags of a scene of this height and width for a window of it."""
    (top, bottom), (left, right) = ((int(start), int(stop)) for start, stop in window.toranges())
    # ENVI's keys count from an earlier image's corner, and the others from this one's.
    shifts = {"xstart": left, "ystart": top}
    shifts |= {f"RPC{DOMAIN_MARK}SAMP_OFF": -left, f"RPC{DOMAIN_MARK}LINE_OFF": -top}
    shifts |= {f"GEOLOCATION{DOMAIN_MARK}PIXEL_OFFSET": -left, f"GEOLOCATION{DOMAIN_MARK}LINE_OFFSET": -top}
    axes = ((_ROW_LIST_KEYS, height, slice(top, bottom)), (_COLUMN_LIST_KEYS, width, slice(left, right)))
    part = {}
    for key, text in without_layout(tags).items():
        simple = simple_key(key)
        if _WHOLE_SCENE_KEYS.search(simple) or key.endswith("#GeoTransform"):
            continue
        shift = shifts.get(key, shifts.get(simple))
        if shift is not None and (number := re.match(NUMBER, text.strip())):  # A unit may follow.
            moved = repr(float(number[0]) + shift)
            text = moved.removesuffix(".0") if simple in shifts else moved
        for keys, length, kept in axes:
            is_named = keys.search(simple) and not _OTHER_LIST_KEYS.search(simple)
            if is_named and len(numbers_in(text)) == length >= _MIN_UNNAMED_LIST:
                listed = TagList.parse(text)
                text = listed.spell(listed.members[kept])
        part[key] = text
    return part


def without_layout(tags: Tags) -> dict[str, str]:
    """Drop a description of the source's layout, by which other programs would misread a part."""
    return {
        key: text
        for key, text in tags.items()
        if key != DESCRIPTION_KEY or not LAYOUT_DESCRIPTION.match(text)
    }


def _goes_by_band(simple: str, count: int) -> bool:
    """Tell whether a list that has a member for each of ``count`` bands is about them."""
    is_likely = count >= _MIN_UNNAMED_LIST or BAND_LIST_KEYS.search(simple)
    return bool(is_likely) and not _OTHER_LIST_KEYS.search(simple)


def _cut(simple: str, text: str, count: int, bands: Sequence[int]) -> str | None:
    """Give a tag's value for these bands, or None if it names only bands that are gone."""
    listed = TagList.parse(text)
    new_numbers = {float(band + 1): number for number, band in enumerate(bands, 1)}
    if _BAND_COUNT_KEYS.search(simple) and numbers_in(text) == [count]:
        return str(len(bands))
    if _SHOWN_BAND_KEYS.search(simple):
        shown = [new_numbers.get(number) for number in numbers_in(text)]
        return listed.spell(shown) if shown and all(shown) else None
    if _BAD_BAND_KEYS.search(simple) and len(listed.members) != count and (bad := numbers_in(text)):
        kept = [new_numbers[number] for number in bad if number in new_numbers]
        return listed.spell(kept) if kept else None
    if len(listed.members) == count > 1 and _goes_by_band(simple, count):
        return listed.spell(listed.members[band] for band in bands)
    return text


def _classes_of_bands(tags: Tags, count: int, bands: Sequence[int]) -> dict[str, str]:
    """Cut ENVI's keys of classes where each band is a class, perhaps after a first one for "Unclassified"."""
    keys = {simple_key(key): key for key in tags}
    if "classnames" not in keys or count == 1:
        return {}
    n_classes = len(TagList.parse(tags[keys["classnames"]]).members)
    if n_classes - count not in (0, 1):
        return {}
    classes = [*range(n_classes - count), *(band + n_classes - count for band in bands)]
    cut = {keys["classes"]: str(len(classes))} if "classes" in keys else {}
    for simple, size in (("classnames", 1), ("classlookup", _COLOR_VALUES)):
        listed = TagList.parse(tags.get(keys.get(simple, ""), ""))
        if len(listed.members) == size * n_classes:
            members = [listed.members[size * number + at] for number in classes for at in range(size)]
            cut[keys[simple]] = listed.spell(members)
    return cut
