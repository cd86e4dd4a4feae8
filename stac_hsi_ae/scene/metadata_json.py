"""Metadata as the JSON that every product stores.

Bands are stored by column. A column is absent when every band has the default, one value when all agree, and
otherwise a list. A column that only repeats a band tag is a rule: ``{"tag": key, "exponent": e}`` is that
tag's number times 10**e, and ``{"pattern": text}`` is a name in which ``{n}`` stands for the band's number,
``{i}`` for its index and ``{w}`` for its ``wavelength`` tag.

Items record digests of this JSON, so the same metadata must always give the same JSON.
"""

import datetime as dt
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp

from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.pixels.valid_values import MAX_MISSING_VALUES, ValidValues
from stac_hsi_ae.scene.metadata import BAND_FIRST, DTYPES, Band, ControlPoint, Metadata, check_limits

# The tags of all bands together. One stored value can stand for a tag on every band, so without this limit a
# small file could fill memory.
_MAX_BAND_TAGS = 1 << 20
# Different keys times bands. A key that only one band has still takes a null for each of the others.
_MAX_TAG_CELLS = 1 << 22
# The characters of a name pattern, and of each tag put into it, which bound the names that a rule expands to.
_MAX_PATTERN = 200
# The powers of ten that turn a tag in nm, or in µm, into µm.
_RULE_EXPONENTS = (-3, 0)
# The fields of a Band that are columns, and the types that JSON may give for each.
_COLUMNS: dict[str, tuple[type, ...]] = {
    "name": (str, NoneType),
    "wavelength": (float, int, NoneType),
    "fwhm": (float, int, NoneType),
    "scale": (float, int),
    "offset": (float, int),
    "unit": (str, NoneType),
    "good": (bool,),
    "color": (str, NoneType),
}
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)
_BandTags = list[dict[str, str]]


def to_dict(meta: Metadata) -> dict[str, Any]:
    """Turn metadata into strict JSON values, and refuse any that ``from_dict`` would not read back."""
    try:
        _check_tag_cells(len(_band_tag_keys(meta)), len(meta.bands))
        stored = to_unchecked_dict(meta)
        _parse(json.loads(json.dumps(stored)))
    except _MALFORMED as error:
        raise HsiAeError(f"the scene's metadata cannot be stored: {error}") from None
    return stored


def to_unchecked_dict(meta: Metadata) -> dict[str, Any]:
    """Give the values of ``to_dict`` for any metadata, for a digest and not for storing."""
    tags = [band.tags for band in meta.bands]
    nodata = _python_value(meta.nodata)
    band_tags = {key: _pack([band.get(key) for band in tags]) for key in _band_tag_keys(meta)}
    stored = {
        "shape": list(map(int, meta.shape)),
        "dtype": meta.dtype.name,
        "nodata": nodata if nodata is None or math.isfinite(nodata) else str(nodata),
        "crs": _crs_text(meta.crs),
        "transform": None if meta.transform is None else list(map(float, tuple(meta.transform)[:6])),
        "gcps": [list(map(float, point)) for point in meta.gcps] or None,
        "gcp_crs": _crs_text(meta.gcp_crs),
        "tags": meta.tags or None,
        "datetime": meta.datetime.isoformat() if meta.datetime else None,
        "has_mask": True if meta.has_mask else None,
        "axes": None if meta.axes == BAND_FIRST else list(meta.axes),
        "band_tags": band_tags or None,
        "valid": _valid_column([band.valid for band in meta.bands]),
    }
    for name in _COLUMNS:
        values = [_python_value(getattr(band, name)) for band in meta.bands]
        default = getattr(Band, name)
        if set(values) != {default}:
            stored[name] = _find_rule(name, values, tags) or _pack(values)
    return {key: value for key, value in stored.items() if value is not None}


def from_dict(stored: object) -> Metadata:
    """Read what ``to_dict`` wrote. Any other JSON value gives valid metadata or a ``DamagedError``."""
    try:
        return _parse(_typed(stored, dict))
    except _MALFORMED as error:
        raise DamagedError(f"the scene's metadata is not valid: {error}") from error


def _parse(stored: dict[str, Any]) -> Metadata:
    count, height, width = (_typed(side, int) for side in stored["shape"])
    if stored["dtype"] not in DTYPES:
        raise ValueError("unknown type")
    dtype = np.dtype(stored["dtype"])
    check_limits((count, height, width), dtype)
    nodata = _typed(stored.get("nodata"), int, float, str, NoneType)
    axes = tuple(stored.get("axes", BAND_FIRST))
    if sorted(axes) != sorted(BAND_FIRST):
        raise ValueError("unknown axes")
    with _naming("transform"):
        transform = None if stored.get("transform") is None else Affine(*_numbers(stored["transform"], 6))
    with _naming("gcps"):
        gcps = tuple(ControlPoint(*_numbers(point, 5)) for point in stored.get("gcps", ()))
    with _naming("tags"):
        tags = {key: _typed(text, str) for key, text in _typed(stored.get("tags", {}), dict).items()}
    return Metadata(
        height,
        width,
        dtype,
        _parse_bands(stored, count),
        nodata=float(nodata) if isinstance(nodata, str) else nodata,
        crs=_parse_crs(stored.get("crs")),
        transform=transform,
        gcps=gcps,
        gcp_crs=_parse_crs(stored.get("gcp_crs")),
        tags=tags,
        datetime=dt.datetime.fromisoformat(stored["datetime"]) if "datetime" in stored else None,
        has_mask=_typed(stored.get("has_mask", False), bool),
        axes=axes,
    )


def _parse_bands(stored: dict[str, Any], count: int) -> tuple[Band, ...]:
    with _naming("the bands' tags"):
        tags = _parse_band_tags(_typed(stored.get("band_tags", {}), dict), count)
    columns = {}
    for name in _COLUMNS.keys() & stored.keys():
        with _naming(f"a band's {name}"):
            column = stored[name]
            values = _follow_rule(column, tags) if isinstance(column, dict) else _unpack(column, count)
            columns[name] = [_typed(value, *_COLUMNS[name]) for value in values]
    with _naming("a band's valid values"):
        columns["valid"] = list(map(_parse_valid, _unpack(stored.get("valid"), count)))
    if not set(columns.get("color", ())) <= {None, *ColorInterp.__members__}:
        raise ValueError("unknown colour")
    return tuple(
        Band(tags=tags[index], **{name: values[index] for name, values in columns.items()})
        for index in range(count)
    )


def _valid_column(rules: list[ValidValues | None]) -> Any:
    column = [rule and {"range": [rule.low, rule.high], "missing": list(rule.missing)} for rule in rules]
    return column[0] if len(set(rules)) == 1 else column


def _parse_valid(stored: Any) -> ValidValues | None:
    if stored is None:
        return None
    if len(stored["missing"]) > MAX_MISSING_VALUES:
        raise ValueError(f"more than {MAX_MISSING_VALUES} values are missing")
    low, high = (_typed(limit, int, float) for limit in stored["range"])
    return ValidValues(low, high, tuple(_typed(value, int, float) for value in stored["missing"]))


def _parse_band_tags(columns: dict[str, Any], count: int) -> _BandTags:
    _check_tag_cells(len(columns), count)
    tags: _BandTags = [{} for _ in range(count)]
    total = 0
    for key, column in columns.items():
        for band, text in zip(tags, _unpack(column, count), strict=True):
            if text is not None:
                band[key] = _typed(text, str)
                total += 1
        if total > _MAX_BAND_TAGS:
            raise ValueError(f"there are more than the limit of {_MAX_BAND_TAGS:,}")
    return tags


def _band_tag_keys(meta: Metadata) -> list[str]:
    """List the keys of all the bands' tags, in the order in which they first occur."""
    return list(dict.fromkeys(key for band in meta.bands for key in band.tags))


def _check_tag_cells(n_keys: int, n_bands: int) -> None:
    if n_keys * n_bands > _MAX_TAG_CELLS:
        raise ValueError(
            f"{n_bands:,} bands have {n_keys:,} different tag keys; the limit is {_MAX_TAG_CELLS // n_bands:,}"
        )


def _python_value(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _pack(values: list[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else values


def _unpack(column: Any, count: int) -> list[Any]:
    return column if isinstance(column, list) and len(column) == count else [column] * count


def _find_rule(name: str, values: list[Any], tags: _BandTags) -> dict[str, Any] | None:
    """Find a rule that gives exactly these values of a column, if there is one."""
    rules: list[dict[str, Any]] = []
    if name in ("wavelength", "fwhm"):
        rules = [{"tag": name, "exponent": exponent} for exponent in _RULE_EXPONENTS]
    elif name == "name" and isinstance(values[-1], str) and values[-1]:
        # The last band has the longest number, which is the least likely to occur in its name by chance.
        pattern = values[-1].replace(str(tags[-1].get("wavelength") or "{w}"), "{w}")
        numbers = {"{n}": len(values), "{i}": len(values) - 1}
        rules = [{"pattern": pattern.replace(str(number), mark, 1)} for mark, number in numbers.items()]
    for rule in rules:
        try:
            if _follow_rule(rule, tags) == values:
                return rule
        except _MALFORMED:
            continue
    return None


def _follow_rule(rule: dict[str, Any], tags: _BandTags) -> list[Any]:
    if "pattern" not in rule:
        return [float(Decimal(band[rule["tag"]]).scaleb(rule["exponent"])) for band in tags]
    pattern = _typed(rule["pattern"], str)
    centres = [band.get("wavelength", "") for band in tags]
    if max(map(len, [pattern, *centres])) > _MAX_PATTERN:
        raise ValueError("the pattern of band names is too long")
    return [
        pattern.replace("{n}", str(index + 1)).replace("{i}", str(index)).replace("{w}", centre)
        for index, centre in enumerate(centres)
    ]


@contextmanager
def _naming(field: str) -> Iterator[None]:
    """Put the name of the field before the message of any error about its value."""
    try:
        yield
    except _MALFORMED as error:
        raise ValueError(f"{field}: {error}") from error


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(f"expected {types[0].__name__}, found {type(value).__name__}")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"expected a finite number, found {value}")
    return value


def _numbers(values: Any, count: int) -> list[float]:
    if len(values) != count:
        raise ValueError(f"expected {count} numbers")
    return [float(_typed(value, float, int)) for value in values]


def _crs_text(crs: CRS | None) -> str | None:
    """Spell a CRS by its EPSG code if it names that code and matches it fully, and otherwise as WKT."""
    if not crs:
        return None
    text = crs.to_wkt()
    code = re.search(r'(?:AUTHORITY|ID)\["EPSG","?(\d+)"?\]\]$', text)
    if code and crs.to_epsg(confidence_threshold=100) == int(code[1]):
        return f"EPSG:{code[1]}"
    return text


def _parse_crs(text: Any) -> CRS | None:
    # Never CRS.from_user_input, which would open a file or a URL that the text names.
    if _typed(text, str, NoneType) is None:
        return None
    return CRS.from_epsg(int(text.removeprefix("EPSG:"))) if text.startswith("EPSG:") else CRS.from_wkt(text)
