"""Where on Earth a scene lies, as GeoJSON."""

from itertools import pairwise
from typing import Any

import numpy as np
import rasterio
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.errors import RasterioError
from rasterio.rpc import RPC
from rasterio.transform import AffineTransformer, GCPTransformer, RPCTransformer

from stac_hsi_ae.scene.metadata import DOMAIN_MARK, Metadata

_STEPS = 8  # points a side, since straight edges bend in longitude and latitude
_DIGITS = 7  # about a centimetre


def footprint(meta: Metadata) -> tuple[dict[str, Any] | None, list[float] | None]:
    """The outline and its box, or two Nones for a scene that is not placed on Earth.

    Across 180° the outline is a MultiPolygon, and the box's west is greater than its east.
    """
    try:
        with rasterio.Env():
            ring = _outline(meta)
    except (CPLE_BaseError, RasterioError, ValueError, KeyError):
        return None, None
    if ring is None or not np.isfinite(ring).all() or np.abs(ring[:, 1]).max() > 90.5:
        return None, None
    ring[:, 0] = np.unwrap(ring[:, 0], period=360)
    if abs(ring[-1, 0] - ring[0, 0]) > 180:
        pole = np.copysign(90, ring[:, 1].mean())
        ring = np.vstack([ring, [ring[-1, 0], pole], [ring[0, 0], pole], ring[0]])
    ring[:, 1] = ring[:, 1].clip(-90, 90)
    ring[:, 0] -= 360 * np.floor((ring[:, 0].min().round(_DIGITS) + 180) / 360)
    ring = ring.round(_DIGITS)
    x, y = (ring - ring[0]).T
    if np.dot(x[:-1], y[1:]) < np.dot(x[1:], y[:-1]):
        ring = ring[::-1]  # GeoJSON goes anticlockwise
    (west, south), (east, north) = ring.min(axis=0).tolist(), ring.max(axis=0).tolist()
    if east <= 180:
        return {"type": "Polygon", "coordinates": [ring.tolist()]}, [west, south, east, north]
    parts = [_side_of_180(ring, -1), _side_of_180(ring, 1) - (360, 0)]
    geometry = {"type": "MultiPolygon", "coordinates": [[part.round(_DIGITS).tolist()] for part in parts]}
    if east - west >= 360:
        return geometry, [-180.0, south, 180.0, north]
    return geometry, [west, south, round(east - 360, _DIGITS), north]


def _outline(meta: Metadata) -> np.ndarray | None:
    """A closed ring of (longitude, latitude) along the scene's edges."""
    corners = np.array([(0, 0), (meta.height, 0), (meta.height, meta.width), (0, meta.width), (0, 0)])
    edges = [np.linspace(start, end, _STEPS, endpoint=False) for start, end in pairwise(corners)]
    rows, columns = np.vstack([*edges, corners[:1]]).T
    prefix = f"RPC{DOMAIN_MARK}"
    rpc = {key.removeprefix(prefix): text for key, text in meta.tags.items() if key.startswith(prefix)}
    if meta.crs and meta.transform is not None:
        crs, transformer = meta.crs, AffineTransformer(meta.transform)
    elif meta.gcp_crs and len(meta.gcps) >= 3:
        points = np.array(meta.gcps)
        if meta.gcp_crs.is_geographic:
            points[:, 2] -= 360 * np.rint((points[:, 2] - points[0, 2]) / 360)
        crs, transformer = meta.gcp_crs, GCPTransformer([GroundControlPoint(*point) for point in points])
    elif rpc:
        crs, transformer = CRS.from_epsg(4326), RPCTransformer(RPC.from_gdal(rpc))
    else:
        return None
    with transformer:
        x, y = transformer.xy(rows, columns, offset="ul")
    return np.column_stack(warp.transform(crs, CRS.from_epsg(4326), x, y))


def _side_of_180(ring: np.ndarray, side: int) -> np.ndarray:
    """The closed part of a ring that lies west (side -1) or east (side 1) of 180°."""
    kept = []
    for start, end in pairwise(ring):
        before, after = side * (start[0] - 180), side * (end[0] - 180)
        if before >= 0:
            kept.append(start)
        if before * after < 0:
            kept.append(start + (end - start) * before / (before - after))
    return np.array([*kept, kept[0]])
