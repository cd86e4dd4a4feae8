"""Where a cube lies on Earth: its regular grid, or else control points from its pixels' positions."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae.scene.formats.cf.crs import grid_mapping, read_crs, unit_factor
from stac_hsi_ae.scene.formats.cf.cube import Cube
from stac_hsi_ae.scene.formats.cf.marks import LONGITUDE_UNITS, is_latitude, is_longitude, marked_axis
from stac_hsi_ae.scene.formats.cf.variable import Variable, Variables, find, referred_to, rounded
from stac_hsi_ae.scene.formats.variables import leaf
from stac_hsi_ae.scene.metadata import DEGREE_DIGITS, MIN_CONTROL_POINTS, WGS84_EPSG, ControlPoint

# The control points along each side of a swath.
_CONTROL_POINTS = 5
# The share of a pixel by which coordinates may stray from even spacing.
_SPACING_TOLERANCE = 0.01
# The share of a pixel that packing may add to that. With more, a missing row would pass for rounding.
_PACKING_TOLERANCE = 0.2
# The share of a pixel within which coordinates agree with a stated transform, which has no rounding errors.
_SAME_GRID = 1e-6


class RegularAxis(NamedTuple):
    """Evenly spaced pixels along the rows or the columns."""

    step: float
    first_edge: float


# Coordinates that are 0, 1, 2 and so on only number the pixels.
PIXEL_NUMBERS = RegularAxis(1, -0.5)


def place(cube: Cube, variables: Variables, attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Give the fields of Metadata that place a cube. ``attrs`` are its own attributes and its file's."""
    named = referred_to(cube.first, "coordinates")
    variables = dict(sorted(variables.items(), key=lambda item: leaf(item[0]) not in named))
    mapping = grid_mapping(cube.first, [cube.dimension("row"), cube.dimension("column")], variables)
    stated = None if mapping is None else _stated_transform(mapping.numbers("GeoTransform"))
    x, y = (_coordinate(cube, axis, variables) for axis in ("column", "row"))
    units = x.text("units") if x else ""
    crs = read_crs(mapping, attrs, units) if stated or (x and y) else None
    longitude = _along(cube, "column", variables, is_longitude)
    latitude = _along(cube, "row", variables, is_latitude)
    is_mapped = crs and (stated or not LONGITUDE_UNITS.fullmatch(units) or not crs.is_projected)
    if longitude and latitude and not is_mapped:
        x, y, crs = longitude, latitude, CRS.from_epsg(WGS84_EPSG)

    # Coordinates come first: the stated transform is not updated when a cube is cropped or flipped.
    transform = (
        _transform_of_axes(x, y, stated, crs) if x and y else _transform_of_tables(cube, variables, stated)
    )
    if transform is not None and crs:
        return {"transform": transform, "crs": crs}
    if longitude and latitude:
        return swath_control_points(*np.broadcast_arrays(longitude[()], latitude[()][:, None]))
    tables = [_table(cube, variables, is_wanted) for is_wanted in (is_longitude, is_latitude)]
    points = {} if any(table is None for table in tables) else swath_control_points(*tables)
    return points or {"transform": transform}


def regular_axis(centres: np.ndarray, packing_step: float = 0) -> RegularAxis | None:
    """Describe the coordinates of pixel centres, if they are evenly spaced but for rounding."""
    if len(centres) < 2 or centres.dtype.kind not in "iuf" or not np.isfinite(centres).all():
        return None
    values = centres.astype(float)
    # The shortest decimals undo the rounding of a grid with round numbers. Any other is fitted.
    ends = float(str(centres[0])), float(str(centres[-1]))
    is_rounded = centres.dtype.name == "float32" or packing_step
    if is_rounded and not np.array_equal(np.linspace(*ends, len(values)).astype(centres.dtype), centres):
        line = np.polynomial.Polynomial.fit(np.arange(len(values)), values, 1)
        ends = line(0), line(len(values) - 1)
    step = (ends[1] - ends[0]) / (len(values) - 1)
    tolerance = _SPACING_TOLERANCE * abs(step) + min(packing_step, _PACKING_TOLERANCE * abs(step))
    if centres.dtype.kind == "f":
        # A coordinate and the ends that it is held against are each rounded, and float32 rounds coarsely.
        tolerance += 2 * np.abs(np.spacing(centres)).max()
    if values[0] != values[-1] and np.abs(values - np.linspace(*ends, len(values))).max() <= tolerance:
        return RegularAxis(float(step), float(ends[0] - step / 2))
    return None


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


def _along(
    cube: Cube, axis: str, variables: Variables, is_wanted: Callable[[Variable], bool]
) -> Variable | None:
    """Find a wanted variable with one value for each row, or for each column."""
    dimension, length = cube.dimension(axis), cube.first.shape[cube.axes.index(axis)]
    lists = (each for each in variables.values() if each.shape == (length,) and each.is_numeric)
    found = (each for each in lists if dimension and dimension in (*each.dims, leaf(each.name)))
    return next(filter(is_wanted, found), None)


def _coordinate(cube: Cube, axis: str, variables: Variables) -> Variable | None:
    """Find the variable that is named after a dimension, or else one that says it is that axis."""
    own = _along(cube, axis, variables, lambda each: leaf(each.name) == cube.dimension(axis))
    return own or _along(cube, axis, variables, lambda each: marked_axis(each) == axis)


def _table(cube: Cube, variables: Variables, is_wanted: Callable[[Variable], bool]) -> Any:
    """Find a wanted variable with a value for each pixel, and give it as an array of (row, column), or None."""
    shape, dims = cube.shape[1:], (cube.dimension("row"), cube.dimension("column"))
    for table in variables.values():
        if len(table.shape) >= 2 and table.size == math.prod(shape) and is_wanted(table):
            if all(dims) and table.dims[-2:] == dims[::-1]:
                return table[()].reshape(shape[::-1]).T
            if table.shape[-2:] == shape:
                return table if len(table.shape) == 2 else table[()].reshape(shape)
    return None


def _stated_transform(numbers: list[float]) -> Affine | None:
    """Read a grid mapping's ``GeoTransform``. As in GDAL, the identity stands for no grid."""
    if len(numbers) != 6 or not np.isfinite(numbers).all():
        return None
    transform = Affine.from_gdal(*numbers)
    return None if transform.is_identity else transform


def _transform_of_axes(x: Variable, y: Variable, stated: Affine | None, crs: CRS | None) -> Affine | None:
    """Find the grid of evenly spaced coordinates, in the units of the CRS."""
    upright = None if stated is None or stated.b or stated.d else stated
    across = _axis(x, RegularAxis(upright.a, upright.c) if upright else None, crs)
    down = _axis(y, RegularAxis(upright.e, upright.f) if upright else None, crs)
    if not (across and down):
        are_unset = any(each.size > 1 and not np.ptp(each[()]) > 0 for each in (x, y))
        return stated if are_unset else None
    if across == down == PIXEL_NUMBERS and not is_longitude(x):
        return stated
    found = Affine(across.step, 0, across.first_edge, 0, down.step, down.first_edge)
    if stated and x.text("units") == "pixel":  # These are odc-geo's on a rotated grid.
        return _stated_if_same(stated @ found, stated)
    return None if found.is_identity else found


def _axis(coordinate: Variable, stated: RegularAxis | None, crs: CRS | None) -> RegularAxis | None:
    """Describe evenly spaced centres. A single one needs the stated step."""
    centres = coordinate[()]
    factor = unit_factor(coordinate.text("units"), crs)
    are_longitudes = factor == 1 and is_longitude(coordinate) and not (crs and crs.is_projected)
    if are_longitudes and np.any(np.abs(np.diff(centres.astype(float))) > 180):
        centres = np.unwrap(centres, period=360)
    if len(centres) == 1 and stated and np.isfinite(centres[0]):
        return RegularAxis(stated.step, float(centres[0]) * factor - stated.step / 2)
    scale, _ = coordinate.packing()
    axis = regular_axis(centres, abs(scale) if scale != 1 and coordinate.dtype.kind in "iu" else 0)
    if axis is None:
        return None
    if factor != 1:
        axis = RegularAxis(*(rounded(number * factor) for number in axis))
    if stated:
        rounding = np.abs(np.spacing(centres)).max() * factor if centres.dtype.kind == "f" else 0
        at_ends = (np.array(axis) - stated) @ [[0, len(centres)], [1, 1]]
        if np.abs(at_ends).max() <= _SAME_GRID * abs(axis.step) + rounding:
            axis = stated
    # Longitudes from 0 to 360 that all lie in the west are given as other programs expect them there.
    is_west = are_longitudes and centres.min() > 180
    return axis._replace(first_edge=axis.first_edge - 360) if is_west else axis


def _transform_of_tables(cube: Cube, variables: Variables, stated: Affine | None) -> Affine | None:
    """Give the stated grid, or a rotated one from each pixel's centre if rioxarray has written those."""
    if stated is None or not (stated.b or stated.d) or min(cube.shape[1:]) < 2 or not find(variables, "xc"):
        return stated
    x = _table(cube, variables, lambda each: leaf(each.name) == "xc")
    y = _table(cube, variables, lambda each: leaf(each.name) == "yc")
    if x is None or y is None:
        return stated
    rows, columns = x.shape
    first, right, below = (np.array([x[at], y[at]]) for at in ((0, 0), (0, columns - 1), (rows - 1, 0)))
    across, down = (right - first) / (columns - 1), (below - first) / (rows - 1)
    found = Affine(*np.column_stack([across, down, first - (across + down) / 2]).ravel().tolist())
    return _stated_if_same(found, stated)


def _stated_if_same(found: Affine, stated: Affine) -> Affine:
    return stated if stated.almost_equals(found, _SAME_GRID * math.hypot(found.a, found.d)) else found
