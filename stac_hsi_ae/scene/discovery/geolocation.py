"""Telling rasters of geolocation from scenes: lookup tables, positions, and the angles of sun and sensor."""

import itertools
import re

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.scene import missions
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import words_of
from stac_hsi_ae.scene.metadata import Band

# The bands of such a raster at most. The richest known, JPL's OBS, has 11.
MAX_BANDS = 16
# The bands of a raster of positions at most: two coordinates, a height, and one to spare.
_MAX_POSITION_BANDS = 4
# The words that name such a raster, and the most bands that each may then have.
_BANDS_BY_WORD = {
    **dict.fromkeys(("lat", "lon", "latitude", "longitude", "easting", "northing"), _MAX_POSITION_BANDS),
    **dict.fromkeys(("glt", "lookup", "igm", "loc", "latlon", "lonlat", "coords"), _MAX_POSITION_BANDS),
    **dict.fromkeys(("obs", "angles", "geometry", "geolocation", "geoloc"), MAX_BANDS),
}
_POSITION_BAND = re.compile(
    r"(?<![a-z])(lat|lon|latitude|longitude|easting|northing|look.?up|glt|igm|[xy].(map|coord\w*))(?![a-z])",
    re.IGNORECASE,
)
_ANGLE_BAND = re.compile(r"zenith|azimuth|path.length|(?<![a-z])[sv][za]a(?![a-z])", re.IGNORECASE)

# The pixels between the values that are looked at, since a lookup table repeats some next to each other.
_LATTICE_STEP = 4
# The rows and columns of that lattice: enough to judge a small raster by, and few reads of a large one.
_MIN_LATTICE_SIDE = 6
_MAX_LATTICE_SIDE = 64
# The fewest cells of that lattice from which values are judged.
_MIN_CELLS = 16
# The share of the cells that must agree. The others may lie where an aircraft rolled, or across 180°.
_MIN_AGREEMENT = 0.9
# The sine of the least angle between the gradients of two coordinates. Two bands of one ramp have none.
_MIN_SINE = 0.1
# The range of each band of JPL's OBS: the path's length in metres; in degrees the sensor's and the sun's
# azimuth and zenith, the phase, the slope and the aspect; the cosine of incidence; and the hour.
_OBS_RANGES = np.array([(10, np.inf), *[(-360, 360)] * 7, (-1, 1), (0, 48)])


def holds_geolocation(scene: Scene) -> bool:
    """Tell whether a raster is geolocation and no scene, by its name, its bands' names or its values.

    A raster with wavelengths, or with many bands, never is.
    """
    bands, dtype = scene.meta.bands, scene.meta.dtype
    if len(bands) > MAX_BANDS or any(_is_spectral(band, index) for index, band in enumerate(bands)):
        return False
    if any(len(bands) <= _BANDS_BY_WORD.get(word, 0) for word in words_of(scene.name)):
        return True
    if _has_position_bands(scene) or any(_ANGLE_BAND.search(band.name or "") for band in bands):
        return True
    # Only a lookup table fits into 16 bits. This spares reading the pictures beside a cube.
    if (len(bands), dtype.itemsize) == (2, 2) or (
        1 < len(bands) <= _MAX_POSITION_BANDS and dtype.itemsize > 2
    ):
        pairs = itertools.combinations(_lattice(scene), 2)
        return any(_are_coordinates(np.stack(pair), scene.shape[1:]) for pair in pairs)
    # Later files of angles have the distance to the sun as one more band.
    return dtype.kind == "f" and len(bands) - len(_OBS_RANGES) in (0, 1) and _are_angles(_lattice(scene))


def must_be_lossless(scene: Scene) -> bool:
    """Tell whether a raster is geolocation or a mission's masks, or has positions among its bands."""
    return missions.is_companion(scene.name) or _has_position_bands(scene) or holds_geolocation(scene)


def _is_spectral(band: Band, index: int) -> bool:
    """Tell whether a band has a wavelength, and not just its own number in the place of one."""
    return band.wavelength not in (None, index, index + 1)


def _has_position_bands(scene: Scene) -> bool:
    """Look for a few bands such as "Latitude". Where many match, a tool has named them after their file."""
    names = [band.name or "" for index, band in enumerate(scene.meta.bands) if not _is_spectral(band, index)]
    return 0 < sum(bool(_POSITION_BAND.search(name)) for name in names) <= MAX_BANDS


def _lattice(scene: Scene) -> np.ndarray:
    """Read evenly spread pixels as floats of shape (n_bands, n_rows, n_columns), with NaN for any fill."""
    _, height, width = scene.shape
    rows, columns = _spread(height), _spread(width)
    samples = np.stack([scene.read(Window(0, row, width, 1))[:, 0, columns] for row in rows], axis=1)
    valid = scene.block_of(samples).valid
    values = (samples if valid is None else np.where(valid, samples, np.nan)).astype(float)
    # An empty cell that the file does not declare has one value, such as 0 or -9999, in all bands.
    values[:, (samples[0] <= 0) & (samples == samples[0]).all(axis=0)] = np.nan
    return values


def _spread(side: int) -> np.ndarray:
    """Choose the lattice's rows or columns."""
    count = np.clip(side // _LATTICE_STEP, _MIN_LATTICE_SIDE, _MAX_LATTICE_SIDE)
    return np.unique(np.linspace(0, side - 1, count, dtype=int))


def _are_coordinates(pair: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Tell whether two bands of the lattice map the pixels onto a plane without folding it, as no picture does.

    ``shape`` is the rows and columns over which the lattice is spread.
    """
    if np.array_equal(pair, pair.round(), equal_nan=True):
        pair = np.abs(pair)  # A lookup table marks with a minus the cells that it fills from a neighbour.
    row_step, column_step = np.divide(shape, pair.shape[1:])
    with np.errstate(all="ignore"):
        down = np.diff(pair, axis=1)[:, :, :-1] / row_step
        across = np.diff(pair, axis=2)[:, :-1] / column_step
        areas = down[0] * across[1] - down[1] * across[0]
        sines = (areas / np.hypot(down, across).prod(axis=0))[np.isfinite(areas)]
    agreeing = max(np.count_nonzero(sines > _MIN_SINE), np.count_nonzero(sines < -_MIN_SINE))
    return len(sines) >= _MIN_CELLS and agreeing >= _MIN_AGREEMENT * len(sines)


def _are_angles(values: np.ndarray) -> bool:
    """Tell whether the bands have the ranges of JPL's OBS."""
    pixels = values[: len(_OBS_RANGES), np.isfinite(values).all(axis=0)].T
    fits = ((pixels >= _OBS_RANGES[:, 0]) & (pixels <= _OBS_RANGES[:, 1])).all(axis=1)
    return len(fits) >= _MIN_CELLS and fits.mean() >= _MIN_AGREEMENT
