"""Where on Earth a scene lies, as GeoJSON."""

from itertools import pairwise
from typing import Any

import numpy as np
import rasterio
from rasterio import warp
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC
from rasterio.transform import AffineTransformer, GCPTransformer, RPCTransformer, TransformerBase

from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.metadata import DEGREE_DIGITS, MIN_CONTROL_POINTS, RPC_PREFIX, WGS84_EPSG, Metadata

# The points along each side, since straight edges bend in longitude and latitude.
_POINTS_A_SIDE = 8
# The degrees of latitude beyond which a grid is not on Earth. One whose outer pixels are centred on a pole
# reaches half a pixel past it.
_MAX_LATITUDE = 90.5


def footprint(meta: Metadata) -> tuple[dict[str, Any] | None, list[float] | None]:
    """Compute a scene's outline and its box, or give two Nones for a scene that is not placed on Earth.

    Across 180° the outline is a MultiPolygon, and the box's west is greater than its east.
    """
    try:
        with rasterio.Env():  # It sends GDAL's messages to the log, and not to stderr.
            ring = _outline(meta)
    except (*GDAL_ERRORS, ValueError, KeyError):
        return None, None
    if ring is None or not np.isfinite(ring).all() or np.abs(ring[:, 1]).max() > _MAX_LATITUDE:
        return None, None
    ring = _anticlockwise(_continuous(ring).round(DEGREE_DIGITS))
    west, south = ring.min(axis=0).tolist()
    east, north = ring.max(axis=0).tolist()
    if east <= 180:
        return {"type": "Polygon", "coordinates": [ring.tolist()]}, [west, south, east, north]
    if east - west >= 360:
        return _split_at_180(ring), [-180.0, south, 180.0, north]
    return _split_at_180(ring), [west, south, round(east - 360, DEGREE_DIGITS), north]


def _outline(meta: Metadata) -> np.ndarray | None:
    """Trace the scene's edges as a closed ring of (longitude, latitude)."""
    georeference = _georeference(meta)
    if georeference is None:
        return None
    crs, transformer = georeference
    corners = np.array([(0, 0), (meta.height, 0), (meta.height, meta.width), (0, meta.width), (0, 0)])
    edges = [np.linspace(start, end, _POINTS_A_SIDE, endpoint=False) for start, end in pairwise(corners)]
    rows, columns = np.vstack([*edges, corners[:1]]).T
    with transformer:
        x, y = transformer.xy(rows, columns, offset="ul")
    return np.column_stack(warp.transform(crs, CRS.from_epsg(WGS84_EPSG), x, y))


def _georeference(meta: Metadata) -> tuple[CRS, TransformerBase] | None:
    """Give a CRS and the way from pixels into it, by the grid, the control points or the RPCs."""
    if meta.crs and meta.transform is not None:
        return meta.crs, AffineTransformer(meta.transform)
    if meta.gcp_crs and len(meta.gcps) >= MIN_CONTROL_POINTS:
        points = np.array(meta.gcps)
        if meta.gcp_crs.is_geographic:  # Longitudes run on across 180°, without a jump.
            points[:, 2] -= 360 * np.rint((points[:, 2] - points[0, 2]) / 360)
        return meta.gcp_crs, GCPTransformer([GroundControlPoint(*point) for point in points])
    rpc = {
        key.removeprefix(RPC_PREFIX): text for key, text in meta.tags.items() if key.startswith(RPC_PREFIX)
    }
    if rpc:
        return CRS.from_epsg(WGS84_EPSG), RPCTransformer(RPC.from_gdal(rpc))
    return None


def _continuous(ring: np.ndarray) -> np.ndarray:
    """Make a ring's longitudes run without a jump, eastward from somewhere between -180° and 180°."""
    ring = np.column_stack([np.unwrap(ring[:, 0], period=360), ring[:, 1].clip(-90, 90)])
    if abs(ring[-1, 0] - ring[0, 0]) > 180:  # It has gone around a pole, and is closed by way of that.
        pole = np.copysign(90, ring[:, 1].mean())
        ring = np.vstack([ring, [ring[-1, 0], pole], [ring[0, 0], pole], ring[0]])
    ring[:, 0] -= 360 * np.floor((ring[:, 0].min().round(DEGREE_DIGITS) + 180) / 360)
    return ring


def _anticlockwise(ring: np.ndarray) -> np.ndarray:
    """Turn a ring the way that GeoJSON asks for, by the sign of its area."""
    x, y = (ring - ring[0]).T
    is_clockwise = np.dot(x[:-1], y[1:]) < np.dot(x[1:], y[:-1])
    return ring[::-1] if is_clockwise else ring


def _split_at_180(ring: np.ndarray) -> dict[str, Any]:
    """Cut a ring that reaches past 180°, and move what lies beyond to the western hemisphere."""
    import shapely  # Few scenes cross 180°, and the others need not wait for this import.

    outline = shapely.make_valid(shapely.Polygon(ring))
    polygons = []
    for shift in (0, 360):
        side = outline.intersection(shapely.box(shift - 180, -90, shift + 180, 90))
        for part in shapely.get_parts(side):
            if part.area:  # An outline that only touches the cut leaves a point or a line.
                points = _anticlockwise(shapely.get_coordinates(part.exterior) - (shift, 0))
                polygons.append([points.round(DEGREE_DIGITS).tolist()])
    return {"type": "MultiPolygon", "coordinates": polygons}
