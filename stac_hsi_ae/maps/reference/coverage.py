"""Which pixels of a scene belong to each point or polygon."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyproj
import shapely
from rasterio.crs import CRS
from rasterio.windows import Window

from stac_hsi_ae.scene.gather import NO_PIXEL
from stac_hsi_ae.scene.geolocation import EARTH_RADIUS, Geolocation, MapGrid, longitudes_near, transformed
from stac_hsi_ae.scene.metadata import WGS84_EPSG

METRES_PER_DEGREE = math.radians(EARTH_RADIUS)
# The pieces into which an outline is cut before it changes its CRS, since straight edges bend there.
_PIECES = 64
# The straight pieces in a quarter of a buffer's circle, which then lies within 0.03% of its radius.
_PIECES_OF_A_QUARTER = 32
# A buffer grows by this share, so that rounding does not drop a centre that lies exactly on its edge.
_BUFFER_SLACK = 1e-6
# A map whose scale is within this share of 1, as UTM's is, counts as true, so a buffer can be whole pixels.
_TRUE_SCALE = 0.01


class Coverage(NamedTuple):
    """Pixels, and for each the index of the feature to which it belongs. All are of shape (n_pixels,)."""

    features: np.ndarray
    rows: np.ndarray
    columns: np.ndarray


def in_crs(shapes: np.ndarray, source: CRS, target: CRS, middle: float = 0, buffer: float = 0) -> np.ndarray:
    """Give shapes in another CRS, grown by a buffer in metres, or None for those that it cannot show.

    In degrees each shape stays in one piece across 180°, and lies within half a turn of the longitude ``middle``.
    """
    anchors = shapely.point_on_surface(shapes)
    x, y = transformed(source, target, shapely.get_x(anchors), shapely.get_y(anchors))
    if source != target:
        shapes = shapely.segmentize(
            shapes, np.where(shapely.length(shapes) > 0, shapely.length(shapes) / _PIECES, 1)
        )
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    points = np.column_stack(transformed(source, target, *points.T))
    metres = np.ones((len(shapes), 2))  # in a unit of x and of y
    with np.errstate(invalid="ignore"):
        if target.is_geographic:
            points[:, 0] = longitudes_near(points[:, 0], longitudes_near(x, middle)[owners])
            metres[:, 0] = np.cos(np.radians(y))
    metres *= METRES_PER_DEGREE if target.is_geographic else target.linear_units_factor[1]
    if buffer and target.is_projected:
        metres /= _map_scale(target, x, y)[:, None]
    is_lost = np.bincount(owners, ~np.isfinite(points).all(axis=1), len(shapes)) > 0
    points[is_lost[owners]] = 0
    if buffer:
        shapes = shapely.set_coordinates(shapes.copy(), points * np.nan_to_num(metres[owners]))
        shapes = shapely.buffer(shapes, buffer + abs(buffer) * _BUFFER_SLACK, quad_segs=_PIECES_OF_A_QUARTER)
        points, owners = shapely.get_coordinates(shapes, return_index=True)
        points /= np.nan_to_num(metres[owners], nan=1)
    shapes = shapely.set_coordinates(shapes.copy(), points)
    shapes[is_lost] = None
    return shapes


def covered_pixels(shapes: np.ndarray, crs: CRS, buffer: float, ground: MapGrid | Geolocation) -> Coverage:
    """Find the pixels of each shape on a scene's grid, or among a swath's own pixels.

    An area has those whose centres it holds. A point has the pixel in which it lies, and so has an area that
    holds no centre, unless a negative buffer shrank it.
    """
    pixels_at: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    if isinstance(ground, MapGrid):
        shapes = in_crs(shapes, crs, ground.crs, ground.middle[0], buffer)
        pixels_at, pixels_in = ground.cells_at, partial(_cells_in, ground)
    else:
        shapes = in_crs(shapes, crs, CRS.from_epsg(WGS84_EPSG), buffer=buffer)
        pixels_at, pixels_in = ground.nearest, partial(_swath_pixels_in, *ground.positions())
    found = []
    needs_point = np.full(len(shapes), buffer >= 0)
    for feature in np.flatnonzero(shapely.area(shapes) > 0):
        rows, columns = pixels_in(shapes[feature])
        needs_point[feature] &= len(rows) == 0
        found.append(np.stack([np.full(len(rows), feature), rows, columns]))
    parts, owners = shapely.get_parts(shapes[needs_point], return_index=True)
    points, indices = shapely.get_coordinates(shapely.point_on_surface(parts), return_index=True)
    if len(points):
        pixels = np.stack([np.flatnonzero(needs_point)[owners[indices]], *pixels_at(*points.T)])
        found.append(np.unique(pixels[:, pixels[1] != NO_PIXEL], axis=1))
    return Coverage(*np.hstack([np.empty((3, 0), int), *found]))


def _map_scale(crs: CRS, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Give the metres on a map for one on the ground at each place, such as 2 in Web Mercator at 60°."""
    degrees = transformed(crs, CRS.from_epsg(WGS84_EPSG), x, y)
    scale = np.sqrt(pyproj.Proj(crs.to_wkt()).get_factors(*degrees).areal_scale)
    return np.where(np.isfinite(scale) & (np.abs(scale - 1) > _TRUE_SCALE), scale, 1)


def _cells_in(grid: MapGrid, area: shapely.Geometry) -> tuple[np.ndarray, np.ndarray]:
    columns, rows = ~grid.transform @ tuple(shapely.get_coordinates(area).T)
    top, bottom = np.clip([math.floor(rows.min()), math.ceil(rows.max())], 0, grid.height)
    left, right = np.clip([math.floor(columns.min()), math.ceil(columns.max())], 0, grid.width)
    window = Window(left, top, right - left, bottom - top)
    inside = np.flatnonzero(shapely.intersects_xy(area, *grid.centres(window)))
    rows, columns = np.divmod(inside, max(window.width, 1))
    return top + rows, left + columns


def _swath_pixels_in(
    longitude: np.ndarray, latitude: np.ndarray, area: shapely.Geometry
) -> tuple[np.ndarray, np.ndarray]:
    west, south, east, north = area.bounds
    rows, columns = np.nonzero((latitude >= south) & (latitude <= north))
    x = longitudes_near(longitude[rows, columns], (west + east) / 2)
    is_inside = shapely.intersects_xy(area, x, latitude[rows, columns])
    return rows[is_inside], columns[is_inside]
