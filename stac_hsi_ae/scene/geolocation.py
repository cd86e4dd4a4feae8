"""Where the pixels of a swath lie: a scene in the sensor's geometry, such as EMIT's or PACE OCI's."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import rasterio
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene import missions
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.gather import NO_PIXEL, Cache
from stac_hsi_ae.scene.metadata import WGS84_EPSG

if TYPE_CHECKING:
    from pyproj import Transformer
    from scipy.spatial import KDTree

    from stac_hsi_ae.scene.formats.hdf5.swath import Layer, Swath

# The Earth's mean radius in metres.
EARTH_RADIUS = 6_371_000
# The degrees of latitude beyond which a swath gets a polar grid, since one in degrees would be mostly empty.
_POLAR_LATITUDE = 80
# The polar stereographic projections on WGS 84.
_ARCTIC_EPSG = 3413
_ANTARCTIC_EPSG = 3031
# The share of its diagonal that a pixel reaches. It is a little over half, so that rounding leaves no holes.
_REACH = 0.51
# How many times the usual reach a pixel's may be. A scanner's pixels grow toward the swath's edge, PACE's
# about fivefold, but a stray position or a gap between scans must not spread one over the map.
_MAX_REACH_FACTOR = 8
# The share of a cell that is added to a position, so that rounding does not decide for a place on an edge.
_EDGE_SLACK = 1e-6


class MapGrid(NamedTuple):
    """The cells of a map: their CRS, the transform from (column, row) to (x, y), and their numbers."""

    crs: CRS
    transform: Affine
    height: int
    width: int

    @property
    def middle(self) -> tuple[float, float]:
        """The x and the y of the grid's middle."""
        return self.transform @ (self.width / 2, self.height / 2)

    def centres(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Give the x and the y of a window's cells, row by row, each of shape (n_cells,)."""
        rows, columns = np.mgrid[window.toslices()].reshape(2, -1) + 0.5
        return self.transform @ (columns, rows)

    def cells_at(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the row and the column of the cell that holds each place, or ``NO_PIXEL``."""
        with np.errstate(invalid="ignore"):  # A place that a projection cannot show is at infinity.
            if self.crs.is_geographic:
                x = longitudes_near(x, self.middle[0])
            columns, rows = np.floor(np.add(~self.transform @ (x, y), _EDGE_SLACK))
        is_inside = (rows >= 0) & (rows < self.height) & (columns >= 0) & (columns < self.width)
        rows, columns = np.where(is_inside, [rows, columns], NO_PIXEL).astype(int)
        return rows, columns


class Geolocation:
    """A swath's latitudes, longitudes, masks and lookup table, each of which is read when it is first needed.

    Attributes
    ----------
    longitude, latitude : Scene
        Each pixel's centre in degrees, as a scene of one band. `positions` gives them as arrays.
    masks : dict of str to Scene
        By name, scenes of one band, such as EMIT's ``cloud_flag`` and PACE's ``l2_flags``. The ``attributes``
        of each say what its values mean.
    """

    def __init__(self, swath: "Swath") -> None:
        self.longitude: Layer = swath.longitude
        self.latitude: Layer = swath.latitude
        self.masks: dict[str, Layer] = swath.masks
        self._table = swath.table
        self._cache = Cache(2)  # It holds the grid and the tree.

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Read the longitudes and the latitudes, each of shape (n_rows, n_columns), with NaN where unknown."""
        longitude, latitude = self.longitude.read()[0], self.latitude.read()[0]
        is_known = (np.abs(longitude) <= 360) & (np.abs(latitude) <= 90)  # Anything else is a fill value.
        return np.where(is_known, longitude, np.nan), np.where(is_known, latitude, np.nan)

    @property
    def grid(self) -> MapGrid:
        """The grid of the swath's own lookup table, or else one that holds it at its usual pixel size.

        That one is in degrees, and runs on past 180° where the swath does. Near a pole it is stereographic.
        """
        if self._table is None:
            return self._cache.get("grid", self._fit_grid)
        meta = self._table[0].meta
        return MapGrid(meta.crs, meta.transform, meta.height, meta.width)

    def lookup(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the pixels that the map shows at these places in the CRS of `grid`, as `nearest` does.

        They come from the swath's own lookup table if it has one.
        """
        if self._table is None:
            return self.nearest(*transformed(self.grid.crs, CRS.from_epsg(WGS84_EPSG), x, y))
        cells = self.grid.cells_at(x, y)
        pixels = np.full((2, len(x)), NO_PIXEL)
        is_inside = cells[0] != NO_PIXEL
        if is_inside.any():
            rows, columns = cells[0][is_inside], cells[1][is_inside]
            window = Window.from_slices((rows.min(), rows.max() + 1), (columns.min(), columns.max() + 1))
            for found, layer in zip(pixels, self._table, strict=True):
                # The table counts from 1, and has 0 for an empty cell.
                found[is_inside] = layer.read(window)[0, rows - window.row_off, columns - window.col_off] - 1
        is_pixel = ((pixels >= 0) & (pixels < np.c_[list(self.latitude.shape[1:])])).all(axis=0)
        rows, columns = np.where(is_pixel, pixels, NO_PIXEL)
        return rows, columns

    def nearest(self, longitude: np.ndarray, latitude: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the pixel whose centre is nearest to each place.

        Parameters
        ----------
        longitude, latitude : ndarray of shape (n_places,)
            The places in degrees.

        Returns
        -------
        rows, columns : ndarray of int of shape (n_places,)
            The pixels, or ``NO_PIXEL`` for a place farther from that centre than the pixel's corners are.
        """
        tree, numbers, reach = self._cache.get("tree", self._build_tree)
        places = np.nan_to_num(_on_sphere(longitude, latitude))
        distances, found = tree.query(places, distance_upper_bound=reach.max())
        found = found.clip(max=tree.n - 1)  # The tree's size stands for no neighbour.
        pixels = np.divmod(numbers[found], self.latitude.meta.width)
        rows, columns = np.where(distances <= reach[found], pixels, NO_PIXEL)
        return rows, columns

    def _build_tree(self) -> tuple["KDTree", np.ndarray, np.ndarray]:
        """Index the known centres, and give each one's number in the swath and its reach in metres."""
        from scipy.spatial import KDTree  # It is slow to import, and a swath with a table may not need it.

        centres = _on_sphere(*self.positions())
        reach = np.hypot(*self._spacings(centres)).ravel() * _REACH
        numbers = np.flatnonzero(np.isfinite(reach))
        reach = reach[numbers].clip(max=_MAX_REACH_FACTOR * np.median(reach[numbers]))
        tree = KDTree(centres.reshape(-1, 3)[numbers], balanced_tree=False, compact_nodes=False)
        return tree, numbers, reach

    def _spacings(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Measure the metres from each centre to its farther neighbour, along the track and across it."""
        spacings = []
        for axis in (0, 1):
            steps = np.linalg.norm(np.diff(centres, axis=axis, prepend=np.nan), axis=-1)
            spacings.append(np.fmax(steps, np.roll(steps, -1, axis)))
        # A pixel with neighbours in only one direction is taken to be square.
        along, across = np.where(np.isnan(spacings), spacings[::-1], spacings)
        if not (along > 0).any():
            raise HsiAeError("the swath's latitudes and longitudes are missing or all alike")
        return along, across

    def _fit_grid(self) -> MapGrid:
        longitude, latitude = self.positions()
        centres = _on_sphere(longitude, latitude)
        spacings = np.minimum(*self._spacings(centres))
        size = float(np.median(spacings[spacings > 0]))
        is_known = np.isfinite(latitude)
        x, y = longitude[is_known].astype(float), latitude[is_known].astype(float)
        crs = CRS.from_epsg(WGS84_EPSG)
        if np.abs(y).max() > _POLAR_LATITUDE:
            crs = CRS.from_epsg(_ARCTIC_EPSG if y.mean() > 0 else _ANTARCTIC_EPSG)
            x, y = transformed(CRS.from_epsg(WGS84_EPSG), crs, x, y)
        else:
            size = math.degrees(size / EARTH_RADIUS)
            x = longitudes_near(x, x[len(x) // 2])
            x -= 360 * math.floor((x.min() + 180) / 360)
        height, width = (round(np.ptp(values) / size) + 1 for values in (y, x))
        return MapGrid(crs, Affine(size, 0, x.min() - size / 2, 0, -size, y.max() + size / 2), height, width)


def geolocation(scene: Scene) -> Geolocation | None:
    """Find where a swath's pixels lie, from a source's own file or from a product's companions.

    Parameters
    ----------
    scene : Scene
        A source or a product, with any of its bands but all of its rows and columns.

    Returns
    -------
    Geolocation or None
        None for a scene on a map grid, and for one without a latitude and a longitude for each pixel.
    """
    if scene.meta.transform is not None:
        return None
    swath = missions.read_swath(scene)
    return None if swath is None else Geolocation(swath)


def parse_crs(crs: str | CRS, argument: str) -> CRS:
    """Read the CRS that a user gave as this argument."""
    try:
        with rasterio.Env():  # It sends GDAL's messages to the log, and not to stderr.
            return CRS.from_user_input(crs)
    except ValueError:
        raise HsiAeError(f"`{argument}` takes a CRS such as EPSG:32633, not {crs!r}") from None


def transformed(source: CRS, target: CRS, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give places in another CRS. One that it cannot show is at infinity, where rasterio would refuse all."""
    if source == target:
        return x, y
    return _transformer(source.to_wkt(), target.to_wkt()).transform(x, y)


@lru_cache
def _transformer(source: str, target: str) -> "Transformer":
    from pyproj import Transformer  # It loads a second PROJ, which one CRS does not need.

    return Transformer.from_crs(source, target, always_xy=True)


def longitudes_near(longitudes: np.ndarray, centre: float | np.ndarray) -> np.ndarray:
    """Move longitudes by whole turns to within half a turn of ``centre``."""
    return longitudes - 360 * np.rint((longitudes - centre) / 360)


def _on_sphere(longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    """Give places in metres from the Earth's centre, along a last axis. There 180° and the poles are no edges."""
    east, north = np.radians(longitude, dtype=float), np.radians(latitude, dtype=float)
    with np.errstate(invalid="ignore"):
        axes = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    return EARTH_RADIUS * np.stack(axes, axis=-1)
