"""The geometry behind `footprint`: small valid polygons around places, on the map from -180° to 180°.

Each place stands for a circle that holds its pixel. A circle's box in degrees is known exactly, also where it
holds a pole. The boxes are joined block by block, cut at 180°, and simplified outward.
"""

import json
import math
from typing import Any

import numpy as np
import shapely
from numpy.lib.stride_tricks import sliding_window_view
from shapely.affinity import translate

from stac_hsi_ae.scene.geolocation import longitudes_near
from stac_hsi_ae.scene.metadata import DEGREE_DIGITS

Outline = tuple[dict[str, Any], list[float]]

# The share of its diagonal that a pixel reaches. It is a little over half, so that rounding leaves no holes.
_REACH = 0.51
# How many times the usual reach a pixel's may be, so that a stray position does not spread one over the map.
_MAX_REACH_FACTOR = 8
# Toward the Earth's limb, a grid's last step may be followed by one that is 2.4 times as long. This many
# times the reach holds that.
_LIMB_FACTOR = 5
# The blocks along each side. Each is taken to be convex.
_BLOCKS_A_SIDE = 16
# The share of its area that simplifying may add to an outline, unless that leaves too many points.
_EXCESS_AREA = 0.01
# The most points of an outline.
_MAX_POINTS = 48
# The degrees of the longest edge. Some servers take one of 180° or more to run the other way round.
_LONGEST_EDGE = 120
# The smallest step of a coordinate, in degrees.
_PRECISION = 10.0**-DEGREE_DIGITS


def of_ring(ring: np.ndarray) -> Outline:
    """Make the outline of a ring of shape (n_points, 2), whose longitudes may run past 180°."""
    return _as_geojson(_on_the_map(shapely.Polygon(ring)))


def around_mesh(longitude: np.ndarray, latitude: np.ndarray, margin: float) -> Outline:
    """Outline a grid from a mesh of its places, with NaN off the Earth, and ``margin`` degrees around it."""
    around = sliding_window_view(np.pad(latitude, 1), (3, 3))
    reach = _reach(longitude, latitude) * np.where(np.isnan(around).any(axis=(2, 3)), _LIMB_FACTOR, 1)
    return _around_boxes(longitude, latitude, longitude, latitude, reach + margin)


def around_swath(longitude: np.ndarray, latitude: np.ndarray, n_cells: int) -> Outline:
    """Outline all pixels of a swath, by way of the boxes of about ``n_cells`` squares of them."""
    side = math.ceil(math.sqrt(latitude.size / n_cells))

    def extremes(values: np.ndarray) -> list[np.ndarray]:
        rows, columns = (np.arange(0, length, side) for length in values.shape)
        return [
            extreme.reduceat(extreme.reduceat(values, columns, axis=1), rows, axis=0).astype(float)
            for extreme in (np.fmin, np.fmax)
        ]

    south, north = extremes(latitude)
    # A square across 180° is narrow only in longitudes from 0° to 360°, and one across 0° only in the others.
    usual, eastward = extremes(longitudes_near(longitude, 0)), extremes(longitude.astype(float) % 360)
    west, east = np.where(usual[1] - usual[0] <= eastward[1] - eastward[0], usual, eastward)
    reach = _reach(longitude[::side, ::side], latitude[::side, ::side]) / side
    if (reach > 0).any():
        usual_reach = np.median(reach[reach > 0])
        reach = np.where(reach > 0, reach, usual_reach).clip(max=_MAX_REACH_FACTOR * usual_reach)
    return _around_boxes(west, south, east, north, reach)


def _reach(longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    """Give the degrees of arc from each place to its cell's corners, or 0 for one without a neighbour."""
    east, north = np.radians([longitude, latitude], dtype=float)
    on_sphere = np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    spacings = []
    for axis in (0, 1):
        chords = np.linalg.norm(np.diff(on_sphere, axis=axis + 1, prepend=np.nan), axis=0)
        spacings.append(np.fmax(chords, np.roll(chords, -1, axis)))
    # A cell with neighbours in only one direction is taken to be square.
    chords = np.nan_to_num(np.where(np.isnan(spacings), spacings[::-1], spacings))
    return _REACH * np.hypot(*np.degrees(2 * np.arcsin((chords / 2).clip(max=1))))


def _around_boxes(
    west: np.ndarray, south: np.ndarray, east: np.ndarray, north: np.ndarray, reach: np.ndarray
) -> Outline:
    """Outline all within ``reach`` degrees of a mesh of boxes. Those of NaN are left out."""
    reach = reach + _PRECISION
    farthest = np.fmax(np.abs(south), np.abs(north))
    sines = np.sin(np.radians(reach)) / np.cos(np.radians(farthest))
    holds_pole = farthest + reach >= 90
    half_width = (east - west) / 2 + np.where(holds_pole, 180, np.degrees(np.arcsin(sines.clip(-1, 1))))
    boxes = np.dstack([(west + east) / 2, half_width, south - reach, north + reach])

    hulls = []
    for rows in _overlapping_blocks(boxes.shape[0]):
        for columns in _overlapping_blocks(boxes.shape[1]):
            block = boxes[rows, columns].reshape(-1, 4)
            middles, halves, bottoms, tops = block[~np.isnan(block[:, 2])].T
            if len(middles):
                middles = longitudes_near(middles, middles[0])
                x, y = np.tile([middles - halves, middles + halves], 2), np.r_[bottoms, tops, bottoms, tops]
                hulls.append(shapely.linestrings(x.ravel(), y).convex_hull)
    return _as_geojson(_simplified(_on_the_map(shapely.union_all(hulls))))


def _overlapping_blocks(length: int) -> list[slice]:
    step = math.ceil(length / _BLOCKS_A_SIDE)
    return [slice(start, start + step + 1) for start in range(0, length, step)]


def _on_the_map(area: shapely.Geometry) -> shapely.Geometry:
    """Cut an area at 180°, and move the parts beyond by whole turns."""
    west, _, east, _ = area.bounds
    turns = range(math.floor((west + 180) / 360), math.ceil((east + 180) / 360))
    return _within_the_world([translate(area, -360 * turn) for turn in turns])


def _within_the_world(areas: list[shapely.Geometry]) -> shapely.Geometry:
    """Join and round what some areas hold of the map."""
    inside = shapely.intersection(areas, shapely.box(-180, -90, 180, 90), grid_size=_PRECISION)
    parts = shapely.get_parts(inside)
    parts = parts[shapely.area(parts) > 0]  # An area that only touches the map leaves a point or a line.
    return shapely.union_all(parts, grid_size=_PRECISION)


def _simplified(area: shapely.Geometry) -> shapely.Geometry:
    """Find a polygon of few points that covers an area."""
    tolerance = max(_EXCESS_AREA * area.area / area.length, 2 * _PRECISION)
    while True:
        wider = area.simplify(tolerance).buffer(tolerance + 2 * _PRECISION, join_style="mitre", mitre_limit=2)
        wider = _within_the_world([wider]).simplify(0)
        if shapely.get_num_coordinates(wider) <= _MAX_POINTS and wider.covers(area):
            return wider
        tolerance *= math.sqrt(2)


def _as_geojson(area: shapely.Geometry) -> Outline:
    area = shapely.segmentize(area.simplify(0), _LONGEST_EDGE)
    area = shapely.orient_polygons(shapely.set_precision(area, _PRECISION))
    # The box leaves out the widest gap between the parts, which need not be the one at 180°.
    wests, souths, easts, norths = np.array(sorted(part.bounds for part in shapely.get_parts(area))).T
    easts = np.maximum.accumulate(easts)
    after_gap = np.argmax(wests - np.r_[easts[-1] - 360, easts[:-1]])
    box = [wests[after_gap], souths.min(), easts[after_gap - 1], norths.max()]
    return json.loads(shapely.to_geojson(area)), [float(side) for side in box]
