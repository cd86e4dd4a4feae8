"""Reading a part of an archive that is opened as one array."""

import logging
import math

import numpy as np
from rasterio.windows import Window, intersect

from stac_hsi_ae.archive.mosaic_grid import Placed, usual_grid
from stac_hsi_ae.product.format import Tiling
from stac_hsi_ae.scene.gather import NO_PIXEL, gather, tile_cache
from stac_hsi_ae.scene.geolocation import MapGrid, transformed
from stac_hsi_ae.scene.physical import physical_values
from stac_hsi_ae.scene.windows import relative_window
from stac_hsi_ae.sources.products import ListedProduct

# The rows and columns of a chunk that cannot follow the tiles. Most tiles lie inside one of these.
_LARGE_CHUNK = (256, 256)
# The most times with tiles at different offsets that get chunks of one tile. With more, a tile that several
# chunks share leaves the cache before all have read it.
_MAX_SHIFTS = 4

_log = logging.getLogger(__name__)


class Mosaic:
    """An array of (time, band, y, x) that Dask reads by slices. Each cell takes the pixel under its centre.

    Parameters
    ----------
    steps : list of list of Placed
        The scenes of each time. Where they overlap, the first that has a pixel gives it.
    grid : MapGrid
        The north-up grid to which their windows refer.
    n_bands : int
        The number of bands that are chosen of each scene.
    dtype : numpy.dtype
        The type of the physical values.
    """

    ndim = 4

    def __init__(self, steps: list[list[Placed]], grid: MapGrid, n_bands: int, dtype: np.dtype) -> None:
        for step in steps:
            _warn_of_hidden_scenes(step)
        self.shape = (len(steps), n_bands, grid.height, grid.width)
        self.dtype = dtype
        self._steps = steps
        self._grid = grid
        first = steps[0][0].product
        self._tiles = tile_cache(math.prod(_tile_shape(first)) * n_bands * first.meta.dtype.itemsize)

    def chunks(self) -> tuple[object, ...]:
        """Cut the array where the tiles of a usual scene end, if that lies on this grid."""
        by_grid = {each.grid: each for step in self._steps for each in step}
        usual = by_grid[usual_grid([each.grid for step in self._steps for each in step])]
        own, window = usual.grid.transform, usual.window
        cells = ~self._grid.transform @ own
        is_on_grid = usual.grid.crs == self._grid.crs and usual.product.meta.transform is not None
        if not (is_on_grid and np.allclose(np.abs([cells.a, cells.b, cells.d, cells.e]), [1, 0, 0, 1])):
            return 1, -1, *_LARGE_CHUNK
        # Tiles start at the scene's first row, which on a south-up grid is the bottom one.
        starts = (
            window.row_off + window.height * (cells.e < 0),
            window.col_off + window.width * (cells.a < 0),
        )
        size = _tile_shape(usual.product)
        shifts = {
            (step[0].window.row_off % size[0], step[0].window.col_off % size[1]) for step in self._steps
        }
        if len(shifts) > _MAX_SHIFTS:
            size = max(size, _LARGE_CHUNK)
        sides = []
        for start, side, length in zip(starts, size, self.shape[2:], strict=True):
            cuts = np.unique([0, *range(start % side, length, side), length])
            sides.append(tuple(np.diff(cuts).tolist()))
        return 1, -1, *sides

    def __getitem__(self, key: tuple[slice, slice, slice, slice]) -> np.ndarray:
        times, bands, rows, columns = key
        window = Window.from_slices(rows, columns, self._grid.height, self._grid.width)
        return np.stack([self._read(step, window) for step in self._steps[times]])[:, bands]

    def _read(self, step: list[Placed], window: Window) -> np.ndarray:
        values = np.full((self.shape[1], window.height, window.width), np.nan, self.dtype)
        is_empty = np.ones((window.height, window.width), bool)
        for product, grid, covered in step:
            if not intersect(window, covered):
                continue
            part = window.intersection(covered)
            inside = relative_window(part, window).toslices()
            x, y = transformed(self._grid.crs, grid.crs, *self._grid.centres(part))
            scene, located = product.open()
            rows, columns = located.lookup(x, y) if located else grid.cells_at(x, y)
            rows[~is_empty[inside].ravel()] = NO_PIXEL
            bands = product.chosen_bands()
            samples, mask = gather(scene, rows, columns, bands, self._tiles)
            found = physical_values(scene.meta, bands, samples, mask, self.dtype)
            found = found.reshape(-1, part.height, part.width)
            has_data = ~np.isnan(found).all(axis=0)
            np.copyto(values[:, *inside], found, where=has_data)
            is_empty[inside] &= ~has_data
        return values


def _tile_shape(product: ListedProduct) -> tuple[int, int]:
    tiling = Tiling.for_shape(*product.shape)
    return tiling.rows, tiling.columns


def _warn_of_hidden_scenes(step: list[Placed]) -> None:
    firsts: dict[MapGrid, ListedProduct] = {}
    for product, grid, _ in step:
        if (first := firsts.setdefault(grid, product)) is not product:
            _log.warning(
                "%s has the place and the time of %s, and only fills its gaps; choose one with `ids`, or set "
                "their times with edit",
                product.name,
                first.name,
            )
