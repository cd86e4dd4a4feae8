"""From the options that pick a part of a scene to band indices and a window."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from rasterio import Affine, warp
from rasterio.crs import CRS
from rasterio.transform import rowcol
from rasterio.windows import Window, get_data_window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.gather import NO_PIXEL
from stac_hsi_ae.scene.geolocation import Geolocation
from stac_hsi_ae.scene.metadata import MAX_BANDS, WGS84_EPSG, Metadata
from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES

# What users pass as ``bands`` and as ``wavelengths``: one value, several, or text such as "1-5,7".
Bands = str | int | Sequence[int]
Wavelengths = str | float | Sequence[float]

# The colours of a picture, as GDAL names them.
COLORS = ("red", "green", "blue")
# The wavelengths of red, green and blue, in µm.
_TRUE_COLOR = (0.64, 0.55, 0.46)
# The µm by which a band may miss its colour: half the distance to the next colour.
_COLOR_REACH = 0.045
# Where red, green and blue lie in the list of bands, as shares of it, if wavelengths cannot tell.
_FALSE_COLOR = (0.4, 0.2, 0.1)
# The decimals of a nanometre that are compared, so that rounding cannot move a band out of a range.
_NANOMETRE_DIGITS = 6
# How many usual distances between bands a wavelength may lie from its nearest band, unless that is wider.
_REACH_IN_SPACINGS = 2
# The share of a pixel that a box may overlap without taking it, so that rounding adds no row or column.
_PIXEL_SLACK = 1e-6
# The places along each side of a box whose pixels are taken from a swath, also if their centres lie outside.
_BOX_POINTS = 64


def band_numbers(bands: Bands) -> list[int]:
    """List the numbers in text such as ``1-5,7``, or in a sequence."""
    numbers: list[int] = []
    usage = "`bands` takes numbers counted from 1, such as 1-5,7"
    # Six digits are far more than any band has, and few enough that a range cannot fill memory.
    for first, last in _ranges(bands, r"\d{1,6}", usage):
        numbers += range(int(first), int(last or first) + 1)
        if len(numbers) > MAX_BANDS:
            raise HsiAeError(f"`bands` names more than the limit of {MAX_BANDS:,} bands")
    return numbers


def band_indices(
    meta: Metadata, bands: Bands | None = None, wavelengths: Wavelengths | None = None
) -> list[int] | None:
    """Turn bands counted from 1, or wavelengths, into indices from 0. Give None when neither is given."""
    if bands is not None and wavelengths is not None:
        raise HsiAeError("pass `bands` or `wavelengths`, not both")
    if wavelengths is not None:
        return _bands_at(meta, wavelengths)
    if bands is None:
        return None
    numbers = band_numbers(bands)
    for number in numbers:
        if not 1 <= number <= len(meta.bands):
            raise HsiAeError(f"there is no band {number}; the scene's bands run from 1 to {len(meta.bands)}")
    return [number - 1 for number in numbers]


def picture_bands(meta: Metadata, live: np.ndarray) -> list[int]:
    """Pick red, green and blue among the bands where ``live`` is True, in true colour if wavelengths allow."""
    colors = [band.color for band in meta.bands]
    if set(COLORS) <= set(colors):
        return [colors.index(color) for color in COLORS]
    good = live & [band.good for band in meta.bands]
    usable = next(np.flatnonzero(bands) for bands in (good, live, np.ones_like(live)) if bands.any())
    centres = meta.wavelengths
    _, green, _ = _TRUE_COLOR
    if centres is not None and centres[usable].min() < green:
        return [int(usable[np.abs(centres[usable] - color).argmin()]) for color in _TRUE_COLOR]
    # Of a few bands the first three are taken, where the shares would take one of them twice.
    places = np.maximum(np.multiply(_FALSE_COLOR, len(usable)).astype(int), [2, 1, 0])
    return usable[places.clip(max=len(usable) - 1)].tolist()


def is_true_color(meta: Metadata, bands: Sequence[int]) -> bool:
    """Tell whether these bands lie in red, green and blue light, in this order."""
    centres = [meta.bands[band].wavelength or 0 for band in bands]
    return len(bands) == len(_TRUE_COLOR) and np.allclose(centres, _TRUE_COLOR, rtol=0, atol=_COLOR_REACH)


def pixel_window(
    meta: Metadata,
    window: Window | Sequence[int] | None = None,
    bbox: Sequence[float] | None = None,
    bbox_crs: str | CRS | None = None,
    located: Geolocation | None = None,
) -> Window | None:
    """Turn (column, row, width, height) or (west, south, east, north) into a window. Give None for neither.

    ``located`` is given for a swath, in the sensor's geometry or on the map. Its box is in degrees by default.
    """
    if window is not None and bbox is not None:
        raise HsiAeError("pass `window` or `bbox`, not both")
    if bbox is not None and located is not None:
        degrees = CRS.from_epsg(WGS84_EPSG)
        if meta.transform is None:
            return _window_of_swath(located, _box_in(degrees, bbox, bbox_crs), bbox)
        bbox_crs = bbox_crs or degrees
    if bbox is not None:
        return _window_of_box(meta, bbox, bbox_crs)
    if window is None or isinstance(window, Window):
        return window
    if len(window) != 4 or not all(side >= 0 for side in window):
        raise HsiAeError(f"`window` takes a column, a row, a width and a height in pixels; got {window}")
    return Window(*window)


def _ranges(option: Wavelengths, number: str, usage: str) -> list[tuple[str, str | None]]:
    """Split an option into (first, last), where last is None for a single value. ``number`` matches each."""
    is_list = isinstance(option, Iterable) and not isinstance(option, str)
    text = ",".join(map(str, option)) if is_list else str(option)  # type: ignore[arg-type]
    ranges = []
    for part in re.split(r"[,\s]+", re.sub(r"\s*-\s*", "-", text.strip(" ,"))):
        match = re.fullmatch(rf"({number})(?:-({number}))?", part)
        if match is None or float(match[2] or match[1]) < float(match[1]):
            raise HsiAeError(f"{usage}; got {text!r}")
        ranges.append((match[1], match[2]))
    return ranges


def _bands_at(meta: Metadata, wavelengths: Wavelengths) -> list[int]:
    """Find every band inside a range, and the nearest band to a single value."""
    if meta.wavelengths is None:
        raise HsiAeError("the scene has no wavelengths; pick bands by number with `bands`")
    centres = (meta.wavelengths * 1000).round(_NANOMETRE_DIGITS)
    spacing = np.median(np.diff(np.sort(centres))) if len(centres) > 1 else 0
    chosen: list[int] = []
    usage = "`wavelengths` takes values and ranges in nm or µm, such as 450-900,2200"
    for first, last in _ranges(wavelengths, r"\d*\.?\d+", usage):
        to_nanometres = 1 if float(last or first) > LARGEST_MICROMETRES else 1000
        low, high = (round(float(text) * to_nanometres, _NANOMETRE_DIGITS) for text in (first, last or first))
        nearest = int(np.abs(centres - low).argmin())
        if last:
            found = np.flatnonzero((low <= centres) & (centres <= high)).tolist()
        else:
            reach = max(_REACH_IN_SPACINGS * spacing, 1000 * (meta.bands[nearest].fwhm or 0))
            found = [nearest] if abs(centres[nearest] - low) <= reach else []
        if not found:
            asked = f"{low:g} to {high:g}" if last else f"{low:g}"
            raise HsiAeError(
                f"no band lies at {asked} nm; the nearest is at {centres[nearest]:g} nm, "
                f"and the scene covers {centres.min():g} to {centres.max():g} nm"
            )
        chosen += found
    return chosen


def _window_of_box(meta: Metadata, bbox: Sequence[float], bbox_crs: str | CRS | None) -> Window:
    """Find the smallest window that holds the part of the box inside the scene."""
    if meta.transform is None or meta.transform.is_degenerate or (bbox_crs and not meta.crs):
        raise HsiAeError("the scene is not on a map grid, so `bbox` cannot place a box on it; use `window`")
    west, south, east, north = _box_in(meta.crs, bbox, bbox_crs)
    if meta.crs and meta.crs.is_geographic:
        west, east = _longitudes_near(west, east, meta.transform, meta.width)
    rows, columns = rowcol(meta.transform, [west, west, east, east], [south, north, south, north], op=float)
    top, bottom = _pixels_spanned(rows, meta.height)
    left, right = _pixels_spanned(columns, meta.width)
    if not (west < east and top < bottom and left < right):
        hint = "" if bbox_crs else "; it is in the scene's CRS unless you pass, say, `bbox_crs='EPSG:4326'`"
        raise HsiAeError(f"the box {' '.join(map(str, bbox))} does not overlap the scene{hint}")
    return Window(int(left), int(top), int(right - left), int(bottom - top))


def _box_in(crs: CRS | None, bbox: Sequence[float], bbox_crs: str | CRS | None) -> Sequence[float]:
    """Check a box and, if it names a CRS, give its bounds in ``crs``."""
    if len(bbox) != 4 or not all(map(math.isfinite, bbox)) or bbox[1] >= bbox[3]:
        raise HsiAeError(f"`bbox` takes west, south, east and north; got {' '.join(map(str, bbox))}")
    if not bbox_crs:
        return bbox
    try:
        return warp.transform_bounds(CRS.from_user_input(bbox_crs), crs, *bbox)
    except (*GDAL_ERRORS, ValueError) as error:
        raise HsiAeError(f"cannot use `bbox_crs={str(bbox_crs)!r}`: {error}") from None


def _window_of_swath(located: Geolocation, degrees: Sequence[float], bbox: Sequence[float]) -> Window:
    """Find the smallest window that holds the pixels in a box, and those on its edges."""
    west, south, east, north = degrees
    if east < west:
        east += 360
    longitude, latitude = located.positions()
    is_inside = ((longitude - west) % 360 <= east - west) & (south <= latitude) & (latitude <= north)
    x, y = np.meshgrid(np.linspace(west, east, _BOX_POINTS), np.linspace(south, north, _BOX_POINTS))
    rows, columns = located.nearest(x.ravel(), y.ravel())
    is_inside[rows[rows != NO_PIXEL], columns[rows != NO_PIXEL]] = True
    if not is_inside.any():
        raise HsiAeError(
            f"the box {' '.join(map(str, bbox))} does not overlap the swath; "
            "it is in degrees unless you pass `bbox_crs`"
        )
    return get_data_window(is_inside, nodata=False)


def _longitudes_near(west: float, east: float, transform: Affine, width: int) -> tuple[float, float]:
    """Move a box by whole turns to a grid in degrees, which may run past 180°, as the box may."""
    if east < west:
        east += 360
    scene_centre = transform.c + transform.a * width / 2
    shift = 360 * round((scene_centre - (west + east) / 2) / 360)
    return west + shift, east + shift


def _pixels_spanned(positions: Sequence[float], length: int) -> np.ndarray:
    """Give the start and the end of the pixels that these positions along an axis span, inside the scene."""
    start = np.floor(min(positions) + _PIXEL_SLACK)
    end = np.ceil(max(positions) - _PIXEL_SLACK)
    return np.clip([start, end], 0, length)
