"""Telling rasters of geolocation from scenes: lookup tables, positions, and the angles of sun and sensor."""

import itertools
import re

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.scene import missions
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import words_of
from stac_hsi_ae.scene.metadata import Band
from stac_hsi_ae.scene.subset import Subset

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
_GEOLOCATION_BAND = re.compile(
    r"(?<![a-z])(lat|lon|latitude|longitude|easting|northing|look.?up|glt|igm|[xy].(map|coord\w*)"
    r"|[sv][za]a)(?![a-z])|zenith|azimuth|path.length",
    re.IGNORECASE,
)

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
# The bands of JPL's OBS. Later files have the distance to the sun as the last.
_OBS_BANDS = (10, 11)
# The range of each band of JPL's OBS: the path's length in metres; in degrees the sensor's and the sun's
# azimuth and zenith, the phase, the slope and the aspect; the cosine of incidence; and the hour.
_OBS_RANGES = np.array([(10, np.inf), *[(-360, 360)] * 7, (-1, 1), (0, 48)])
# The index of that cosine.
_COSINE_BAND = 8
# The correlation of two bands, of either sign, above which they are taken to show one picture.
_MIN_PICTURE_CORRELATION = 0.5


def holds_geolocation(scene: Scene) -> bool:
    """Tell whether a raster is geolocation and no scene, by its values, its bands' names or its own name.

    A raster with wavelengths, or with many bands, never is. Nor is a picture whose name has a word like "obs".
    """
    if not _has_few_plain_bands(scene):
        return False
    n_named = _count_named_bands(scene)
    if 2 * n_named > scene.shape[0] or _has_values_of_geolocation(scene):
        return True
    return (n_named > 0 or _is_named_so(scene)) and not _is_picture(_lattice(scene))


def must_be_lossless(scene: Scene) -> bool:
    """Tell whether a raster may be geolocation or a mission's masks, or has geolocation among its bands.

    A scene that is taken for it only costs bytes, so this asks for less than `holds_geolocation` does.
    """
    if missions.is_companion(scene.name) and not has_spectra(scene.shape[0], scene.meta.dtype):
        return True
    whole = scene
    while isinstance(whole, Subset):
        whole = whole.whole
    if whole is not scene and holds_geolocation(whole):
        return True
    # Where many bands match, a tool has named them after their file.
    if 0 < _count_named_bands(scene) <= MAX_BANDS:
        return True
    if not _has_few_plain_bands(scene):
        return False
    return _is_named_so(scene) or _has_coordinates(scene) or _has_angles(scene) or _is_one_coordinate(scene)


def has_spectra(n_bands: int, dtype: np.dtype) -> bool:
    """Tell whether a raster is a scene under any name. A mask may have as many bands, but it has bytes."""
    return n_bands > MAX_BANDS and dtype.itemsize > 1


def _is_spectral(band: Band, index: int) -> bool:
    """Tell whether a band has a wavelength, and not just its own number in the place of one."""
    return band.wavelength not in (None, index, index + 1)


def _has_few_plain_bands(scene: Scene) -> bool:
    bands = scene.meta.bands
    return len(bands) <= MAX_BANDS and not any(_is_spectral(band, index) for index, band in enumerate(bands))


def _is_named_so(scene: Scene) -> bool:
    return any(scene.shape[0] <= _BANDS_BY_WORD.get(word, 0) for word in words_of(scene.name))


def _count_named_bands(scene: Scene) -> int:
    """Count the bands that have no wavelength, and a name such as "Latitude" or "To-sun zenith"."""
    names = [band.name or "" for index, band in enumerate(scene.meta.bands) if not _is_spectral(band, index)]
    return sum(bool(_GEOLOCATION_BAND.search(name)) for name in names)


def _has_values_of_geolocation(scene: Scene) -> bool:
    """Tell whether a raster has the bands, type and values of positions, of a lookup table or of JPL's OBS."""
    n_bands, dtype = scene.shape[0], scene.meta.dtype
    # Only a lookup table fits into 16 bits. This spares reading the pictures beside a cube.
    if (n_bands, dtype.itemsize) == (2, 2) or (n_bands <= _MAX_POSITION_BANDS and dtype.itemsize > 2):
        return _has_coordinates(scene)
    return _has_angles(scene)


def _has_coordinates(scene: Scene) -> bool:
    """Tell whether any two bands are coordinates."""
    if scene.shape[0] == 1:
        return False
    # The usual lattice of a small raster has too few cells if many are empty, or lie across 180°.
    is_small = min(scene.shape[1:]) < _MAX_LATTICE_SIDE * _LATTICE_STEP
    lattices = (_lattice(scene, step) for step in ((_LATTICE_STEP, 1) if is_small else (_LATTICE_STEP,)))
    pairs = (pair for lattice in lattices for pair in itertools.combinations(lattice, 2))
    return any(_are_coordinates(np.stack(pair), scene.shape[1:]) for pair in pairs)


def _has_angles(scene: Scene) -> bool:
    """Tell whether the bands are those of JPL's OBS."""
    dtype = scene.meta.dtype
    if dtype.kind != "f" or scene.shape[0] not in _OBS_BANDS:
        return False
    values = _lattice(scene)
    return _are_angles(values) or (dtype == np.float64 and _are_unrelated_degrees(values))


def _lattice(scene: Scene, step: int = _LATTICE_STEP) -> np.ndarray:
    """Read evenly spread pixels as floats of shape (n_bands, n_rows, n_columns), with NaN for any fill."""
    _, height, width = scene.shape
    rows, columns = _spread(height, step), _spread(width, step)
    samples = np.stack([scene.read(Window(0, row, width, 1))[:, 0, columns] for row in rows], axis=1)
    valid = scene.block_of(samples).valid
    values = (samples if valid is None else np.where(valid, samples, np.nan)).astype(float)
    return _without_empty_cells(values) if len(values) > 1 else values


def _without_empty_cells(values: np.ndarray) -> np.ndarray:
    """Put NaN into the cells that are empty although the file does not say so: all bands are 0, or -9999."""
    return np.where((values[0] <= 0) & (values == values[0]).all(axis=0), np.nan, values)


def _spread(side: int, step: int) -> np.ndarray:
    """Choose the lattice's rows or columns."""
    count = np.clip(side // step, _MIN_LATTICE_SIDE, _MAX_LATTICE_SIDE)
    return np.unique(np.linspace(0, side - 1, count, dtype=int))


def _are_coordinates(pair: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Tell whether two bands of the lattice map the pixels onto a plane without folding it, as no picture does.

    ``shape`` is the rows and columns over which the lattice is spread.
    """
    pair = _without_marks(_without_empty_cells(pair))
    row_step, column_step = np.divide(shape, pair.shape[1:])
    with np.errstate(all="ignore"):
        down = np.diff(pair, axis=1)[:, :, :-1] / row_step
        across = np.diff(pair, axis=2)[:, :-1] / column_step
        areas = down[0] * across[1] - down[1] * across[0]
        sines = (areas / np.hypot(down, across).prod(axis=0))[np.isfinite(areas)]
    return _have_one_sign(sines, _MIN_SINE)


def _without_marks(values: np.ndarray) -> np.ndarray:
    """Drop the minus with which a lookup table marks the cells that it fills from a neighbour."""
    return np.abs(values) if np.array_equal(values, values.round(), equal_nan=True) else values


def _is_one_coordinate(scene: Scene) -> bool:
    """Tell whether a raster is one band whose values only rise, or only fall, along one of its axes."""
    if scene.shape[0] > 1:
        return False
    (values,) = _without_marks(_lattice(scene))
    values[values == 0] = np.nan  # A lookup table counts from 1, and has 0 in its empty cells.
    for axis in (0, 1):
        steps = np.diff(values, axis=axis)
        if _have_one_sign(steps[np.isfinite(steps)], margin=0):
            return True
    return False


def _have_one_sign(values: np.ndarray, margin: float) -> bool:
    """Tell whether there are enough values, and nearly all lie beyond ``margin`` on one side of zero."""
    agreeing = max(np.count_nonzero(values > margin), np.count_nonzero(values < -margin))
    return len(values) >= _MIN_CELLS and bool(agreeing >= _MIN_AGREEMENT * len(values))


def _is_picture(values: np.ndarray) -> bool:
    """Tell whether most bands of the lattice that vary are like another one, as those of a spectrum are."""
    pixels = values[:, np.isfinite(values).all(axis=0)]
    if pixels.shape[1] < _MIN_CELLS:
        return False
    pixels = pixels[np.ptp(pixels, axis=1) > 0]
    if len(pixels) < 2:
        return False
    with np.errstate(all="ignore"):  # The squares of a float's largest values overflow.
        correlations = np.abs(np.corrcoef(pixels)) - np.eye(len(pixels))
    return np.median(correlations.max(axis=1)) > _MIN_PICTURE_CORRELATION


def _are_angles(values: np.ndarray) -> bool:
    """Tell whether the bands have the ranges of JPL's OBS."""
    pixels = values[: len(_OBS_RANGES), np.isfinite(values).all(axis=0)].T
    fits = ((pixels >= _OBS_RANGES[:, 0]) & (pixels <= _OBS_RANGES[:, 1])).all(axis=1)
    fits &= (pixels != 0)[:, _COSINE_BAND]  # A picture's dead band would fit the cosine's range.
    return len(fits) >= _MIN_CELLS and fits.mean() >= _MIN_AGREEMENT


def _are_unrelated_degrees(values: np.ndarray) -> bool:
    """Tell whether the bands are of the size of angles in degrees, in any order, and show no picture."""
    sizes = np.abs(values[:, np.isfinite(values).all(axis=0)])
    return sizes.shape[1] >= _MIN_CELLS and 1 < np.median(sizes) < 360 and not _is_picture(values)
