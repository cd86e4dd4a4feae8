"""Where on Earth a scene lies, as GeoJSON that holds all of its pixels.

GeoJSON's edges are straight in longitude and latitude, and a scene's are not. Most scenes still fit closely
into four such edges. Swaths, and grids that are very large or near a pole, are outlined from a mesh of places.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio import warp
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import GCPTransformer, RPCTransformer, TransformerBase

from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.geolocation import longitudes_near, transformed
from stac_hsi_ae.scene.metadata import DEGREE_DIGITS, MIN_CONTROL_POINTS, RPC_PREFIX, WGS84_EPSG, Metadata

# A GeoJSON geometry and its (west, south, east, north), or two Nones for a scene that is not placed on Earth.
Footprint = tuple[dict[str, Any] | None, list[float] | None]
# Two coordinates of some places, as arrays of one shape.
Places = tuple[np.ndarray, np.ndarray]

# The points along each side that four edges are fitted around. One is in the middle, where a side bends most.
_POINTS_A_SIDE = 9
# The share by which the area within four edges may exceed the scene's.
_MAX_EXCESS_AREA = 0.01
# The share of a side's bend that is added to it, for what lies between the points.
_BEND_MARGIN = 0.1
# The degrees of longitude between neighbouring points from which on a pole may lie among them.
_POLAR_STEP = 60
# The cells of the mesh from which any other grid is outlined. The outline is wider by about one of them.
_MESH_CELLS = 128**2
# The degrees of latitude beyond which a pixel's centre is not on Earth. It allows for a rounded grid.
_MAX_LATITUDE = 90.5
# The degrees of longitude over which control points must spread for a polar map to be tried on them.
_WIDE_CONTROL_POINTS = 20
# The smallest step of a coordinate, in degrees.
_PRECISION = 10.0**-DEGREE_DIGITS


class _Placement(NamedTuple):
    """The way from (rows, columns) to (x, y) in a CRS, and the degrees by which it misses a control point."""

    crs: CRS
    to_xy: Callable[[np.ndarray, np.ndarray], Places]
    misfit: float = 0.0

    def locate(self, rows: np.ndarray, columns: np.ndarray) -> Places:
        """Give the longitudes and latitudes of positions, with NaN for those that are not on Earth."""
        x, y = self.to_xy(rows.ravel(), columns.ravel())
        if self.crs.is_geographic:  # Pixels that are centred on a pole reach past it.
            y = np.clip(y, -90, 90)
        places = np.reshape(_in_degrees(self.crs, x, y), (2, *rows.shape))
        longitude, latitude = np.where(np.isfinite(places).all(axis=0), places, np.nan)
        return longitude, latitude


def footprint(meta: Metadata) -> Footprint:
    """Outline a scene by its grid, its control points or its RPCs.

    The geometry is valid and anticlockwise, and repeats no point. Across 180° it is a MultiPolygon, and the
    box's west is greater than its east. Around a pole it runs from -180° to 180°.
    """
    try:
        with rasterio.Env():  # It sends GDAL's messages to the log, and not to stderr.
            placement = _placement(meta)
            return (None, None) if placement is None else _outline(placement, meta.height, meta.width)
    except (*GDAL_ERRORS, ValueError, KeyError):
        return None, None


def swath_footprint(longitude: np.ndarray, latitude: np.ndarray) -> Footprint:
    """Outline a swath as `footprint` does a grid, from its pixels' centres, with NaN for those not known."""
    from stac_hsi_ae.scene import outlines

    # Some files have zeros for an unknown place. That is a true one only if the swath passes by it.
    is_zero = (longitude == 0) & (latitude == 0)
    if is_zero.any() and not (np.hypot(longitudes_near(longitude, 0), latitude)[~is_zero] < 1).any():
        longitude, latitude = np.where(is_zero, np.nan, [longitude, latitude])
    if np.isnan(latitude).all():
        return None, None
    return outlines.around_swath(longitude, latitude, _MESH_CELLS)


def locate(meta: Metadata, rows: np.ndarray, columns: np.ndarray) -> Places:
    """Give the longitudes and latitudes of positions in a scene, or NaN where they have none.

    Rows and columns count from the scene's upper left corner, so the first pixel's centre is at 0.5, 0.5.
    """
    try:
        with rasterio.Env():
            if (placement := _placement(meta)) is not None:
                return placement.locate(rows, columns)
    except (*GDAL_ERRORS, ValueError, KeyError):
        pass
    return np.full(rows.shape, np.nan), np.full(rows.shape, np.nan)


def _outline(placement: _Placement, height: int, width: int) -> Footprint:
    def mesh(n_rows: int, n_columns: int) -> Places:
        rows, columns = np.linspace(0, height, n_rows), np.linspace(0, width, n_columns)
        return placement.locate(*np.meshgrid(rows, columns, indexing="ij"))

    ring = _four_edges(*mesh(_POINTS_A_SIDE, _POINTS_A_SIDE), placement.misfit)
    if ring is not None:
        (west, south), (east, north) = ring.min(axis=0).tolist(), ring.max(axis=0).tolist()
        if -180 <= west < east <= 180 and east - west < 180 and -90 <= south < north <= 90:
            return {"type": "Polygon", "coordinates": [ring.tolist()]}, [west, south, east, north]

    from stac_hsi_ae.scene import outlines  # Most scenes need not wait for shapely's import.

    if ring is not None:
        return outlines.of_ring(ring)
    n_rows = np.clip(round(math.sqrt(_MESH_CELLS * height / width)), 1, _MESH_CELLS)
    longitude, latitude = mesh(n_rows + 1, _MESH_CELLS // n_rows + 1)
    if np.isnan(latitude).all():
        return None, None
    return outlines.around_mesh(longitude, latitude, placement.misfit)


def _four_edges(longitude: np.ndarray, latitude: np.ndarray, margin: float) -> np.ndarray | None:
    """Fit a closed anticlockwise ring of four edges around a mesh, or give None if that is no close fit.

    Each edge is parallel to the line between two corners, and lies ``margin`` degrees of arc beyond the mesh.
    """
    longitude = np.unwrap(np.unwrap(longitude, period=360, axis=0), period=360, axis=1)
    if not all((np.abs(np.diff(longitude, axis=axis)) < _POLAR_STEP).all() for axis in (0, 1)):
        return None
    longitude = longitude - 360 * np.floor((longitude.min().round(DEGREE_DIGITS) + 180) / 360)
    mesh = np.dstack([longitude, latitude])
    sides = np.vstack([np.rot90(mesh, turns)[0, :-1] for turns in range(4)])
    area, corners = _signed_area(sides), sides[:: _POINTS_A_SIDE - 1]
    if area < 0:
        area, corners = -area, corners[::-1]
    along = np.roll(corners, -1, axis=0) - corners
    outward = along[:, ::-1] * (1, -1)
    if not ((outward * np.roll(along, -1, axis=0)).sum(axis=1) < 0).all():  # It is not convex.
        return None
    outward /= np.hypot(*outward.T)[:, None]

    distances = (mesh.reshape(-1, 2) @ outward.T).max(axis=0)
    distances += _BEND_MARGIN * (distances - (corners * outward).sum(axis=1))
    distances += margin / np.cos(np.radians(np.abs(latitude).max()))
    # Rounding must move no edge inward. One along a meridian or a parallel is rounded outward, and keeps a
    # value such as 180 in spite of any float's error. Any other moves out by more than its corners are rounded.
    distances = np.ceil((distances / _PRECISION).round(3)) * _PRECISION + _PRECISION * outward.all(axis=1)
    meeting = [[3, 0], [0, 1], [1, 2], [2, 3], [3, 0]]
    ring = np.linalg.solve(outward[meeting], distances[meeting, None])[..., 0]
    is_close = _signed_area(ring) <= (1 + _MAX_EXCESS_AREA) * area + 4 * _PRECISION * np.abs(along).sum()
    return ring.round(DEGREE_DIGITS) + 0.0 if is_close else None  # Adding zero turns -0.0 into 0.0.


def _signed_area(ring: np.ndarray) -> float:
    """Give the area within points of shape (n_points, 2), which is negative if they run clockwise."""
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _placement(meta: Metadata) -> _Placement | None:
    """Place a scene by its grid, its control points or its RPCs, whichever it has first."""
    grid = meta.transform
    if meta.crs and grid is not None:
        if not (meta.crs.is_geographic or meta.crs.is_projected) or grid.is_degenerate:
            return None
        _, y = grid @ np.meshgrid([0.5, meta.width - 0.5], [0.5, meta.height - 0.5])
        if meta.crs.is_geographic and np.abs(y).max() > _MAX_LATITUDE:
            return None
        return _Placement(meta.crs, lambda rows, columns: grid @ (columns, rows))
    if meta.gcp_crs and len(meta.gcps) >= MIN_CONTROL_POINTS:
        return _by_control_points(np.array(meta.gcps, float), meta.gcp_crs)
    rpc = {
        key.removeprefix(RPC_PREFIX): text for key, text in meta.tags.items() if key.startswith(RPC_PREFIX)
    }
    if rpc:
        return _Placement(CRS.from_epsg(WGS84_EPSG), partial(_to_xy, RPCTransformer, RPC.from_gdal(rpc)))
    return None


def _by_control_points(points: np.ndarray, crs: CRS) -> _Placement | None:
    """Fit GDAL's polynomial to control points (row, column, x, y, z), on a polar map if it fits better there."""
    rows, columns, x, y, _ = points.T
    if not (crs.is_projected or (crs.is_geographic and np.abs(y).max() <= _MAX_LATITUDE)):
        return None
    longitude, latitude = _in_degrees(crs, x, y)
    maps = [(crs, x, y)]
    if crs.is_geographic and np.ptp(x) < 360:  # Points all around the world are taken as they are stated.
        near = longitudes_near(x, x[0])  # These run on across 180°, without a jump.
        if np.ptp(x) > 180:
            maps.insert(0, (crs, near, y))
        if np.ptp(near) > _WIDE_CONTROL_POINTS:
            polar = CRS.from_dict(proj="aeqd", lat_0=math.copysign(90, y.mean()), datum="WGS84")
            maps.append((polar, *warp.transform(crs, polar, x, y)))
    placements = []
    for map_crs, *places in maps:
        mapped = [GroundControlPoint(*point) for point in zip(rows, columns, *places, strict=True)]
        placement = _Placement(map_crs, partial(_to_xy, GCPTransformer, mapped))
        fitted_longitude, fitted_latitude = placement.locate(rows, columns)
        east = longitudes_near(fitted_longitude - longitude, 0) * np.cos(np.radians(latitude))
        misfit = np.nan_to_num(np.hypot(east, fitted_latitude - latitude), nan=180).max()
        placements.append(placement._replace(misfit=round(float(misfit), DEGREE_DIGITS)))
    return min(placements, key=lambda placement: placement.misfit)


def _to_xy(
    kind: Callable[[Any], TransformerBase], model: object, rows: np.ndarray, columns: np.ndarray
) -> Places:
    with kind(model) as transformer:
        return transformer.xy(rows, columns, offset="ul")


def _in_degrees(crs: CRS, x: np.ndarray, y: np.ndarray) -> Places:
    degrees = CRS.from_epsg(WGS84_EPSG)
    try:
        longitude, latitude = np.array(warp.transform(crs, degrees, x, y))
    except GDAL_ERRORS:  # rasterio refuses all places if one is off the Earth. pyproj is slower to load.
        return transformed(crs, degrees, np.asarray(x), np.asarray(y))
    return longitude, latitude
