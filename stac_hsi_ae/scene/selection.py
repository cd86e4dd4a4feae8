"""From the options that pick a part of a scene to band indices and a window."""

import math
import re
from collections.abc import Sequence
from numbers import Real

import numpy as np
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.transform import rowcol
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import MAX_BANDS, Metadata
from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES

Bands = str | int | Sequence[int]
Wavelengths = str | float | Sequence[float]

_TRUE_COLOR = (0.64, 0.55, 0.46)  # µm
_SLACK = 1e-6  # of a pixel, so that a box on a pixel's edge does not take its neighbour


def band_numbers(bands: Bands) -> list[int]:
    """The numbers in text such as ``1-5,7``, or in a sequence."""
    numbers: list[int] = []
    for first, last in _ranges(bands, r"\d{1,6}", "`bands` takes numbers counted from 1, such as 1-5,7"):
        numbers += range(int(first), int(last or first) + 1)
        if len(numbers) > MAX_BANDS:
            raise HsiAeError(f"`bands` names more than the limit of {MAX_BANDS:,} bands")
    return numbers


def band_indices(
    meta: Metadata, bands: Bands | None = None, wavelengths: Wavelengths | None = None
) -> list[int] | None:
    """Zero-based indices for bands counted from 1, or for wavelengths; None when neither is given."""
    if bands is not None and wavelengths is not None:
        raise HsiAeError("pass `bands` or `wavelengths`, not both")
    if wavelengths is not None:
        return _by_wavelength(meta, wavelengths)
    if bands is None:
        return None
    numbers = band_numbers(bands)
    for number in numbers:
        if not 1 <= number <= len(meta.bands):
            raise HsiAeError(f"there is no band {number}; the scene's bands run from 1 to {len(meta.bands)}")
    return [number - 1 for number in numbers]


def picture_bands(meta: Metadata, live: np.ndarray) -> list[int]:
    """Red, green and blue among the bands where ``live`` is True, in true colour if wavelengths allow."""
    usable = np.flatnonzero(live) if live.any() else np.arange(len(meta.bands))
    if meta.wavelengths is not None and meta.wavelengths[usable].min() < _TRUE_COLOR[1]:
        return usable[
            np.abs(meta.wavelengths[usable] - np.array(_TRUE_COLOR)[:, None]).argmin(axis=1)
        ].tolist()
    return [int(usable[int(share * len(usable))]) for share in (0.4, 0.2, 0.1)]


def pixel_window(
    meta: Metadata,
    window: Window | Sequence[int] | None = None,
    bbox: Sequence[float] | None = None,
    bbox_crs: str | CRS | None = None,
) -> Window | None:
    """The window for (column, row, width, height) or for (west, south, east, north); None for neither."""
    if window is not None and bbox is not None:
        raise HsiAeError("pass `window` or `bbox`, not both")
    if bbox is not None:
        return _covering(meta, bbox, bbox_crs)
    if window is None or isinstance(window, Window):
        return window
    if len(window) != 4 or not all(side >= 0 for side in window):
        raise HsiAeError(f"`window` takes a column, a row, a width and a height in pixels; got {window}")
    return Window(*window)


def _ranges(option: Wavelengths, number: str, usage: str) -> list[tuple[str, str | None]]:
    text = str(option) if isinstance(option, str | Real) else ",".join(map(str, option))  # type: ignore[arg-type]
    parts = re.split(r"[,\s]+", re.sub(r"\s*-\s*", "-", text.strip(" ,")))
    found = [re.fullmatch(rf"({number})(?:-({number}))?", part) for part in parts]
    ranges = [(match[1], match[2]) for match in found if match]
    if len(ranges) < len(parts) or any(last and float(last) < float(first) for first, last in ranges):
        raise HsiAeError(f"{usage}; got {text!r}")
    return ranges


def _by_wavelength(meta: Metadata, wavelengths: Wavelengths) -> list[int]:
    """Every band inside a range, and the nearest band to a single value."""
    if meta.wavelengths is None:
        raise HsiAeError("the scene has no wavelengths; pick bands by number with `bands`")
    centres = (meta.wavelengths * 1000).round(6)
    spacing = np.median(np.diff(np.sort(centres))) if len(centres) > 1 else 0
    chosen: list[int] = []
    usage = "`wavelengths` takes values and ranges in nm or µm, such as 450-900,2200"
    for first, last in _ranges(wavelengths, r"\d*\.?\d+", usage):
        factor = 1 if float(last or first) > LARGEST_MICROMETRES else 1000
        low, high = (round(float(text) * factor, 6) for text in (first, last or first))
        nearest = int(np.abs(centres - low).argmin())
        if last:
            found = np.flatnonzero((low <= centres) & (centres <= high)).tolist()
        else:
            reach = max(2 * spacing, 1000 * (meta.bands[nearest].fwhm or 0))
            found = [nearest] if abs(centres[nearest] - low) <= reach else []
        if not found:
            raise HsiAeError(
                f"no band lies at {low:g}{f' to {high:g}' if last else ''} nm; the nearest is at "
                f"{centres[nearest]:g} nm, and the scene covers {centres.min():g} to {centres.max():g} nm"
            )
        chosen += found
    return chosen


def _covering(meta: Metadata, bbox: Sequence[float], bbox_crs: str | CRS | None) -> Window:
    """The smallest window that holds the part of the box inside the scene."""
    if meta.transform is None or meta.transform.is_degenerate or (bbox_crs and not meta.crs):
        raise HsiAeError("the scene is not on a map grid, so `bbox` cannot place a box on it; use `window`")
    if len(bbox) != 4 or not all(map(math.isfinite, bbox)) or bbox[1] >= bbox[3]:
        raise HsiAeError(f"`bbox` takes west, south, east and north; got {' '.join(map(str, bbox))}")
    west, south, east, north = bbox
    if bbox_crs:
        try:
            west, south, east, north = warp.transform_bounds(CRS.from_user_input(bbox_crs), meta.crs, *bbox)
        except (CPLE_BaseError, ValueError) as error:
            raise HsiAeError(f"cannot use `bbox_crs={str(bbox_crs)!r}`: {error}") from None
    if meta.crs and meta.crs.is_geographic:
        east += 360 * (east < west)
        turn = 360 * round((meta.transform.c + meta.transform.a * meta.width / 2 - (west + east) / 2) / 360)
        west, east = west + turn, east + turn
    corners = rowcol(meta.transform, [west, west, east, east], [south, north, south, north], op=float)
    (top, bottom), (left, right) = (
        np.clip([np.floor(min(along) + _SLACK), np.ceil(max(along) - _SLACK)], 0, side)
        for along, side in zip(corners, (meta.height, meta.width), strict=True)
    )
    if not (west < east and top < bottom and left < right):
        hint = "" if bbox_crs else "; it is in the scene's CRS unless you pass, say, `bbox_crs='EPSG:4326'`"
        raise HsiAeError(f"the box {' '.join(map(str, bbox))} does not overlap the scene{hint}")
    return Window(int(left), int(top), int(right - left), int(bottom - top))
