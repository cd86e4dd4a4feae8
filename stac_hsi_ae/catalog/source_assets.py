"""Finding the cube, its bands and its companions among the assets of someone else's Item."""

import math
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import RASTER_SUFFIXES, Document, Json
from stac_hsi_ae.errors import HsiAeError

_PICTURE_ROLES = {"thumbnail", "overview", "visual", "tiles"}
_RASTER_TYPES = ("tiff", "jp2", "hdf", "netcdf", "envi", "matlab")
# No optical band lies beyond 100 µm or below 100 nm, so larger figures are nanometres.
_LONGEST_MICROMETRES = 100
_BAND_FIELDS = {
    "wavelength": ("eo:center_wavelength", "center_wavelength"),
    "fwhm": ("eo:full_width_half_max", "full_width_half_max"),
    "scale": ("raster:scale", "scale", "enmap:gain_of_band"),
    "offset": ("raster:offset", "offset", "enmap:offset_of_band"),
    "nodata": ("nodata", "enmap:nodata"),
}


def cube_keys(item: Document, asset: str | Sequence[str] | None = None) -> list[str]:
    """The key of the asset that holds the cube, or of the assets that hold one band each."""
    if asset is not None:
        return _named(item, asset)
    rasters = [key for key, value in item.assets.items() if _is_measurement(value)]
    counts = {key: sum("wavelength" in band for band in _listed_bands(item.assets[key])) for key in rasters}
    cubes = [key for key in rasters if counts[key] > 3]
    singles = [key for key in rasters if counts[key] == 1]
    if not cubes and singles:
        return _one_grid(item, singles)
    candidates = cubes or rasters
    if len(candidates) == 1:
        return candidates
    found = "several assets that may be the cube" if candidates else "no asset that is a raster cube among"
    listed = ", ".join(candidates or item.assets) or "(none)"
    raise HsiAeError(f"Item {item.id} has {found}: {listed}; choose one with `asset`")


def _named(item: Document, asset: str | Sequence[str]) -> list[str]:
    if isinstance(asset, str):
        asset = [asset] if asset in item.assets else [key.strip() for key in asset.split(",")]
    for key in asset:
        if key not in item.assets:
            raise HsiAeError(f"Item {item.id} has no asset {key!r}; `asset` takes {', '.join(item.assets)}")
    return list(asset)


def _one_grid(item: Document, keys: list[str]) -> list[str]:
    keys = sorted(keys, key=lambda key: _listed_bands(item.assets[key])[0].get("wavelength", 0))
    grids: dict[str, list[str]] = {}
    for key in keys:
        grids.setdefault(str(item.assets[key].get("proj:shape")), []).append(key)
    if len(grids) > 1:
        choices = " or ".join(f"`asset={','.join(group)!r}`" for group in grids.values())
        raise HsiAeError(f"Item {item.id} has bands on {len(grids)} grids; choose one grid with {choices}")
    return keys


def roles(asset: Json) -> set[str]:
    listed = asset.get("roles")
    return {str(role) for role in listed} if isinstance(listed, list) else set()


def _is_measurement(asset: Json) -> bool:
    if roles(asset) & _PICTURE_ROLES or (roles(asset) and not roles(asset) & {"data", "reflectance"}):
        return False
    media_type = str(asset.get("type") or "application/octet-stream").lower()
    if media_type == "application/octet-stream":
        return posixpath.splitext(urlsplit(asset["href"]).path)[1].lower() in {*RASTER_SUFFIXES, ""}
    return any(word in media_type for word in _RASTER_TYPES)


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _band(*layers: Json) -> Json:
    """One band in our words, from the STAC objects that describe it, the most specific first."""
    band: Json = {}
    for field, spellings in _BAND_FIELDS.items():
        values = (_number(layer.get(spelling)) for layer in layers for spelling in spellings)
        value = next((value for value in values if value is not None), None)
        if value is not None and (field == "nodata" or math.isfinite(value)):
            band[field] = value
    if band.get("wavelength", 0) > _LONGEST_MICROMETRES:
        band |= {field: round(band[field] / 1000, 12) for field in ("wavelength", "fwhm") if field in band}
    if layers[0].get("name") is not None:
        band["name"] = str(layers[0]["name"])
    return band


def _objects(value: Any) -> list[Json]:
    return [member for member in value if isinstance(member, dict)] if isinstance(value, list) else []


def _listed_bands(holder: Json, *defaults: Json) -> list[Json]:
    spectral = _objects(holder.get("bands")) or _objects(holder.get("eo:bands"))
    stored = _objects(holder.get("raster:bands"))
    if not spectral:
        spectral = stored
    elif len(stored) == len(spectral):
        spectral = [second | first for first, second in zip(spectral, stored, strict=True)]
    return [_band(band, holder, *defaults) for band in spectral]


def band_descriptions(item: Document, keys: list[str], count: int) -> list[Json]:
    """What the Item says of each of ``count`` bands, in the file's order, with wavelengths in micrometres.

    A list of another length than the file's describes something else, and is left out.
    """
    shared = _band({}, item.assets[keys[0]], item.properties)
    bands = [band for key in keys for band in _listed_bands(item.assets[key], item.properties)]
    bands = bands or _listed_bands(item.properties, item.assets[keys[0]])
    if len(bands) != count:
        bands = [band for band in bands if "wavelength" in band]
    if len(bands) != count:
        return [shared] * count
    names = [band.get("name", "") for band in bands]
    if len(keys) == 1 and all(name.isdecimal() for name in names) and names == sorted(names):
        bands.sort(key=lambda band: int(band["name"]))
    return bands


def companions(item: Document, keys: list[str]) -> tuple[dict[str, str], list[str]]:
    """The hrefs of the masks and metadata that belong with the cube, and the keys of the other assets."""
    cube = item.asset_href(keys[0])
    kept, left = {}, []
    for key, asset in item.assets.items():
        if key in keys or roles(asset) & _PICTURE_ROLES:
            continue
        href = item.asset_href(key)
        wanted = roles(asset) and "data" not in roles(asset) and asset.get("type") != "text/html"
        if wanted and _may_copy(item, href, cube):
            kept[key] = href
        else:
            left.append(key)
    return kept, left


def _may_copy(item: Document, href: str, cube: str) -> bool:
    """Only plain files in or under the cube's folder, so that an Item cannot have a private one copied out."""
    if not storage.is_remote(href):
        if storage.is_remote(item.href or ""):
            return False
        href, cube = (Path(file).resolve().as_posix() for file in (href, cube))
    folder = posixpath.dirname(cube.split("?")[0]) + "/"
    return href.startswith(folder) and "/." not in href[len(folder) - 1 :].split("?")[0]
