"""Metadata as the JSON that every product stores.

Bands are stored by column. A column is absent when every band has the default, one value when all agree, and
otherwise a list. A column that only repeats a band tag is a rule: ``{"tag": key, "exponent": e}`` is that
tag's number times 10**e, and ``{"pattern": text}`` is a name in which ``{n}`` stands for the band's number,
``{i}`` for its index and ``{w}`` for its ``wavelength`` tag.
"""

import datetime as dt
import math
import re
from decimal import Decimal
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp

from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.metadata import BAND_FIRST, DTYPES, Band, ControlPoint, Metadata, check_limits

_MAX_BAND_TAGS = 1 << 20
_MAX_PATTERN = 200
_NONE = type(None)
_COLUMNS: dict[str, tuple[type, ...]] = {
    "name": (str, _NONE),
    "wavelength": (float, int, _NONE),
    "fwhm": (float, int, _NONE),
    "scale": (float, int),
    "offset": (float, int),
    "unit": (str, _NONE),
    "good": (bool,),
    "color": (str, _NONE),
}
_Tags = list[dict[str, str]]


def to_dict(meta: Metadata) -> dict[str, Any]:
    tags = [band.tags for band in meta.bands]
    keys = dict.fromkeys(key for band in tags for key in band)
    columns = {name: [_plain(getattr(band, name)) for band in meta.bands] for name in _COLUMNS}
    nodata = _plain(meta.nodata)
    stored = {
        "shape": list(map(int, meta.shape)),
        "dtype": meta.dtype.name,
        "nodata": nodata if nodata is None or math.isfinite(nodata) else str(nodata),
        "crs": _crs_text(meta.crs),
        "transform": None if meta.transform is None else list(map(float, tuple(meta.transform)[:6])),
        "gcps": [list(map(float, point)) for point in meta.gcps] or None,
        "gcp_crs": _crs_text(meta.gcp_crs),
        "tags": meta.tags or None,
        "datetime": meta.datetime and meta.datetime.isoformat(),
        "has_mask": bool(meta.has_mask) or None,
        "axes": None if meta.axes == BAND_FIRST else list(meta.axes),
        "band_tags": {key: _pack([band.get(key) for band in tags]) for key in keys} or None,
        **{
            name: _rule(name, values, tags) or _pack(values)
            for name, values in columns.items()
            if set(values) != {getattr(Band, name)}
        },
    }
    return {key: value for key, value in stored.items() if value is not None}


def from_dict(stored: Any) -> Metadata:
    try:
        return _from_dict(_typed(stored, dict))
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise DamagedError(f"the scene's metadata is not valid: {error}") from error


def _from_dict(stored: dict[str, Any]) -> Metadata:
    count, height, width = (_typed(side, int) for side in stored["shape"])
    dtype = np.dtype(DTYPES[DTYPES.index(stored["dtype"])])
    check_limits((count, height, width), dtype)
    nodata = _typed(stored.get("nodata"), int, float, str, _NONE)
    axes = tuple(stored.get("axes", BAND_FIRST))
    if sorted(axes) != sorted(BAND_FIRST):
        raise ValueError("unknown axes")
    grid = stored.get("transform")
    return Metadata(
        height,
        width,
        dtype,
        _bands(stored, count),
        nodata=float(nodata) if isinstance(nodata, str) else nodata,
        crs=_crs(stored.get("crs")),
        transform=None if grid is None else Affine(*_numbers(grid, 6)),
        gcps=tuple(ControlPoint(*_numbers(point, 5)) for point in stored.get("gcps", ())),
        gcp_crs=_crs(stored.get("gcp_crs")),
        tags={key: _typed(text, str) for key, text in _typed(stored.get("tags", {}), dict).items()},
        datetime=dt.datetime.fromisoformat(stored["datetime"]) if "datetime" in stored else None,
        has_mask=_typed(stored.get("has_mask", False), bool),
        axes=axes,
    )


def _bands(stored: dict[str, Any], count: int) -> tuple[Band, ...]:
    tag_columns = _typed(stored.get("band_tags", {}), dict)
    if len(tag_columns) * count > _MAX_BAND_TAGS:
        raise ValueError("too many band tags")
    tags: _Tags = [{} for _ in range(count)]
    for key, column in tag_columns.items():
        for band, text in zip(tags, _unpack(column, count), strict=True):
            if text is not None:
                band[key] = _typed(text, str)
    columns = {}
    for name in _COLUMNS.keys() & stored.keys():
        column = stored[name]
        values = _follow(column, tags) if isinstance(column, dict) else _unpack(column, count)
        columns[name] = [_typed(value, *_COLUMNS[name]) for value in values]
    if not set(columns.get("color", ())) <= {None, *ColorInterp.__members__}:
        raise ValueError("unknown colour")
    return tuple(
        Band(tags=tags[index], **{name: values[index] for name, values in columns.items()})
        for index in range(count)
    )


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _pack(values: list[Any]) -> Any:
    return values[0] if len(set(values)) == 1 else values


def _unpack(column: Any, count: int) -> list[Any]:
    return column if isinstance(column, list) and len(column) == count else [column] * count


def _rule(name: str, values: list[Any], tags: _Tags) -> dict[str, Any] | None:
    """A rule that gives exactly these values, if there is one."""
    rules: list[dict[str, Any]] = []
    if name in ("wavelength", "fwhm"):
        rules = [{"tag": name, "exponent": exponent} for exponent in (-3, 0)]
    elif name == "name" and values[-1]:
        last = values[-1].replace(tags[-1].get("wavelength") or "{w}", "{w}")
        numbers = {"{n}": len(values), "{i}": len(values) - 1}
        rules = [{"pattern": last.replace(str(number), mark, 1)} for mark, number in numbers.items()]
    for rule in rules:
        try:
            if _follow(rule, tags) == values:
                return rule
        except (ArithmeticError, KeyError, ValueError):
            continue
    return None


def _follow(rule: dict[str, Any], tags: _Tags) -> list[Any]:
    if "pattern" not in rule:
        return [float(Decimal(band[rule["tag"]]).scaleb(rule["exponent"])) for band in tags]
    pattern, centres = _typed(rule["pattern"], str), [band.get("wavelength", "") for band in tags]
    if max(map(len, [pattern, *centres])) > _MAX_PATTERN:
        raise ValueError("the pattern of band names is too long")
    return [
        pattern.replace("{n}", str(index + 1)).replace("{i}", str(index)).replace("{w}", centre)
        for index, centre in enumerate(centres)
    ]


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types or (isinstance(value, float) and not math.isfinite(value)):
        raise TypeError(f"expected {types[0].__name__}, found {type(value).__name__}")
    return value


def _numbers(values: Any, count: int) -> list[float]:
    if len(values) != count:
        raise ValueError(f"expected {count} numbers")
    return [float(_typed(value, float, int)) for value in values]


def _crs_text(crs: CRS | None) -> str | None:
    if not crs:
        return None
    text = crs.to_wkt()
    code = re.search(r'(?:AUTHORITY|ID)\["EPSG","?(\d+)"?\]\]$', text)
    return f"EPSG:{code[1]}" if code and crs.to_epsg(100) == int(code[1]) else text


def _crs(text: Any) -> CRS | None:
    # Never CRS.from_user_input, which would open a file or a URL that the text names.
    if _typed(text, str, _NONE) is None:
        return None
    return CRS.from_epsg(int(text[len("EPSG:") :])) if text.startswith("EPSG:") else CRS.from_wkt(text)
