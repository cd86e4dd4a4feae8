"""What CF's coordinates and attributes mean, for arrays from HDF5, netCDF and xarray alike."""

from typing import Any, NamedTuple

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae.scene.metadata import DEGREE_DIGITS, MIN_CONTROL_POINTS, WGS84_EPSG, ControlPoint

# The attributes that may give nodata. The first that the cube has counts.
NODATA_KEYS = ("_FillValue", "missing_value", "Data_Ignore_Value", "data_ignore_value", "nodata")
# CF's attributes, and the fields of a Band that they fill.
SCALE_FIELDS = {"scale_factor": "scale", "add_offset": "offset"}
# The usual names of coordinates in degrees, as patterns.
LONGITUDES = "lon|longitude"
LATITUDES = "lat|latitude"

# The control points along each side of a swath.
_CONTROL_POINTS = 5
# The share of a pixel by which coordinates may stray from even spacing.
_SPACING_TOLERANCE = 0.01


class RegularAxis(NamedTuple):
    """Evenly spaced pixels along the rows or the columns."""

    step: float
    first_edge: float


# Coordinates that are 0, 1, 2 and so on only number the pixels.
PIXEL_NUMBERS = RegularAxis(1, -0.5)


def regular_axis(centres: np.ndarray) -> RegularAxis | None:
    """Describe the coordinates of pixel centres, if they are evenly spaced."""
    if len(centres) < 2 or centres.dtype.kind not in "iuf":
        return None
    values = centres.astype(float)
    step = (values[-1] - values[0]) / (len(values) - 1)
    tolerance = _SPACING_TOLERANCE * abs(step)
    if centres.dtype.kind == "f":
        # A coordinate and the ends that it is held against are each rounded, and float32 rounds coarsely.
        tolerance += 2 * np.abs(np.spacing(centres)).max()
    deviation = np.abs(values - np.linspace(values[0], values[-1], len(values))).max()
    if step and deviation <= tolerance:
        return RegularAxis(float(step), float(values[0] - step / 2))
    return None


def stated_transform(text: str) -> Affine | None:
    """Parse a grid mapping's ``GeoTransform``. As in GDAL, the identity stands for no grid."""
    numbers = text.replace(",", " ").split()
    if len(numbers) != 6:
        return None
    transform = Affine.from_gdal(*map(float, numbers))
    return None if transform.is_identity else transform


def swath_control_points(longitudes: Any, latitudes: Any) -> dict[str, Any]:
    """Give the fields of Metadata that place a swath, from arrays of NumPy or h5py with each pixel's degrees."""
    rows, columns = (
        np.unique(np.linspace(0, side - 1, _CONTROL_POINTS).round().astype(int)) for side in latitudes.shape
    )
    x, y = (array[rows][:, columns].astype(float) for array in (longitudes, latitudes))
    known = np.argwhere((np.abs(x) <= 360) & (np.abs(y) <= 90))  # Anything else is a fill value.
    if len(known) < MIN_CONTROL_POINTS:
        return {}
    x -= 360 * np.rint((x - x[tuple(known[0])]) / 360)  # Longitudes run on across 180°, without a jump.
    x, y = x.round(DEGREE_DIGITS), y.round(DEGREE_DIGITS)
    points = [(rows[i] + 0.5, columns[j] + 0.5, x[i, j], y[i, j]) for i, j in known]
    return {
        "gcps": tuple(ControlPoint(*map(float, point)) for point in points),
        "gcp_crs": CRS.from_epsg(WGS84_EPSG),
    }
