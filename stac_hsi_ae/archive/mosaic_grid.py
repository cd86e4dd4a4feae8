"""The one grid on which the scenes of an archive are laid out."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rasterio import Affine, warp
from rasterio.crs import CRS
from rasterio.windows import Window, intersect, union

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.geolocation import MapGrid
from stac_hsi_ae.scene.metadata import MAX_SIDE
from stac_hsi_ae.scene.windows import relative_window
from stac_hsi_ae.sources.products import ListedProduct

# The decimals of a cell that count, so that rounding adds no row or column and parts no equal grids.
_CELL_DIGITS = 3
# A resolution from this on is meant in metres, since a cell of a degree is larger than most scenes.
_LEAST_IN_METRES = 1
_NO_SCENE = "no scene touches `bbox`, which is west, south, east and north in `bbox_crs`"


class Placed(NamedTuple):
    """A product, its own grid, and the window that holds it on another."""

    product: ListedProduct
    grid: MapGrid
    window: Window


class Box(NamedTuple):
    """A rectangle in a CRS."""

    crs: CRS
    west: float
    south: float
    east: float
    north: float

    @classmethod
    def around(cls, grid: MapGrid) -> "Box":
        """Make the box that holds a grid, which may be rotated."""
        x, y = grid.transform @ (np.array([0, 0, grid.width, grid.width]), np.array([0, grid.height] * 2))
        return cls(grid.crs, x.min(), y.min(), x.max(), y.max())

    def to(self, crs: CRS, middle: float | None = None) -> "Box":
        """Make the box that holds this one in a CRS.

        In degrees it runs on past 180°, and is moved by whole turns to any longitude ``middle``.
        """
        west, south, east, north = (
            self[1:] if crs == self.crs else warp.transform_bounds(self.crs, crs, *self[1:])
        )
        if not np.isfinite([west, south, east, north]).all():
            raise HsiAeError(f"{crs} cannot show all of the area; choose a smaller `bbox` or another `crs`")
        if crs.is_geographic:
            east += 360 * (east < west)
            shift = 0 if middle is None else 360 * round((middle - (west + east) / 2) / 360)
            west, east = west + shift, east + shift
        return Box(crs, west, south, east, north)

    def overlap(self, other: "Box") -> "Box | None":
        """Give the part of this box that another covers, if there is one."""
        own = self.to(self.crs)
        other = other.to(own.crs, (own.west + own.east) / 2)
        sides = max(own.west, other.west), min(own.east, other.east)
        if own.crs.is_geographic and max(own.east - own.west, other.east - other.west) >= 360:
            sides = min((own.west, own.east), (other.west, other.east), key=np.ptp)
        part = Box(own.crs, sides[0], max(own.south, other.south), sides[1], min(own.north, other.north))
        # Sharing an edge is no overlap, unless this box is only a point or a line.
        sizes, own_sizes = np.subtract(part[3:], part[1:3]), np.subtract(own[3:], own[1:3])
        return part if ((sizes > 0) | (sizes == own_sizes)).all() else None

    def window_on(self, grid: MapGrid) -> Window:
        """Find the cells of a north-up grid that touch the box, also beyond the grid's edges."""
        _, west, south, east, north = self.to(grid.crs, grid.middle[0])
        left, top = map(math.floor, np.round(~grid.transform @ (west, north), _CELL_DIGITS))
        right, bottom = map(math.ceil, np.round(~grid.transform @ (east, south), _CELL_DIGITS))
        return Window(left, top, max(right - left, 1), max(bottom - top, 1))


def lay_out(
    grids: dict[ListedProduct, MapGrid], box: Box | None, crs: CRS | None, resolution: float | None
) -> tuple[MapGrid, list[Placed]]:
    """Choose the north-up grid that holds the scenes' parts inside a box, and place those scenes on it."""
    parts = {
        product: Box.around(grid) if box is None else box.overlap(Box.around(grid))
        for product, grid in grids.items()
    }
    touching = {product: part for product, part in parts.items() if part}
    if not touching:
        raise HsiAeError(_NO_SCENE)
    placed, wanted = [], []
    cells = _north_up(usual_grid([grids[product] for product in touching]), crs, resolution)
    for product, part in touching.items():
        whole = Box.around(grids[product])
        window, inside = whole.window_on(cells), part.window_on(cells)
        if whole.crs.is_geographic and cells.crs.is_geographic and whole.east - whole.west > 180:
            window = union(window, inside)  # The part may lie a whole turn away, as -10° does from 350°.
        if intersect(window, inside):
            placed.append(Placed(product, grids[product], window))
            wanted.append(window.intersection(inside))
    if not placed:
        raise HsiAeError(_NO_SCENE)
    area = union(*wanted)
    if max(area.height, area.width) > MAX_SIDE:
        raise HsiAeError(
            f"the scenes span {area.height:,} rows and {area.width:,} columns, and the limit is {MAX_SIDE:,} a "
            "side; choose an area with `bbox`, or larger pixels with `resolution`"
        )
    transform = cells.transform @ Affine.translation(area.col_off, area.row_off)
    return MapGrid(cells.crs, transform, area.height, area.width), [
        each._replace(window=relative_window(each.window, area)) for each in placed
    ]


def usual_grid(grids: Sequence[MapGrid]) -> MapGrid:
    """Choose the first grid among those that most scenes have: by CRS, then by cells, then by their edges."""

    def traits(grid: MapGrid) -> tuple[object, ...]:
        a, b, _, d, e, _ = grid.transform[:6]
        edges = np.round(np.mod(~grid.transform @ (0, 0), 1), _CELL_DIGITS) % 1
        return grid.crs, (grid.crs, a, b, d, e), (grid.crs, a, b, d, e, *edges)

    counts = Counter(trait for grid in grids for trait in traits(grid))
    return max(grids, key=lambda grid: [counts[trait] for trait in traits(grid)])


def _north_up(usual: MapGrid, crs: CRS | None, resolution: float | None) -> MapGrid:
    """Make a north-up grid at a scene. Its cells start at the corner of an upright scene in that CRS."""
    a, b, _, d, e, _ = usual.transform[:6]
    crs = crs or usual.crs
    box = Box.around(usual).to(crs)
    if resolution and crs.is_geographic and resolution >= _LEAST_IN_METRES:
        raise HsiAeError(
            f"`resolution` is in the degrees of {crs}, not in metres; pass a smaller one, or a `crs` in metres"
        )
    if resolution:
        width = height = resolution
    elif crs == usual.crs:
        width, height = math.hypot(a, d), math.hypot(b, e)
    else:
        from odc.geo.geobox import GeoBox  # It comes with an extra.
        from odc.geo.overlap import compute_output_geobox

        own = GeoBox((usual.height, usual.width), usual.transform, usual.crs.to_wkt())
        width, height = map(abs, compute_output_geobox(own, crs.to_wkt()).resolution.xy)
    left, top = box.west, box.north
    if crs != usual.crs or b or d:
        left, top = left - left % width, top - top % height
    return MapGrid(crs, Affine(width, 0, left, 0, -height, top), 1, 1)
