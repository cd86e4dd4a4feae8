"""Rasters of classes brought onto a scene's grid."""

import numpy as np
import rasterio
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.enums import Resampling
from rasterio.warp import reproject

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import Metadata

# GDAL's warper needs a CRS. Any will do where there is none, as long as it is the same on both sides.
_STAND_IN_CRS = CRS.from_epsg(3857)
# It also needs a transform, and takes the identity and its mirror image for none.
_STAND_IN_TRANSFORM = Affine.scale(2, -2)


def cells_per_pixel(shape: tuple[int, ...], meta: Metadata) -> int | None:
    """Count the cells along a pixel's side, or give None if ``shape`` is no whole multiple of the scene's."""
    factor = shape[0] // meta.height
    return factor if factor and shape == (factor * meta.height, factor * meta.width) else None


def align_by_shape(values: np.ndarray, meta: Metadata, name: str) -> np.ndarray:
    """Bring classes that cover the same ground as the scene onto its grid. NaN stands for no class."""
    factor = cells_per_pixel(values.shape, meta)
    if factor is None:
        raise HsiAeError(
            f"{name} has {values.shape[0]} rows and {values.shape[1]} columns but the scene {meta.height} "
            f"and {meta.width}, and only georeferenced grids can be aligned"
        )
    if factor == 1:
        return values
    grid = np.full((meta.height, meta.width), np.nan)
    reproject(
        values,
        grid,
        src_transform=_STAND_IN_TRANSFORM,
        src_crs=_STAND_IN_CRS,
        src_nodata=np.nan,
        dst_transform=_with_larger_cells(_STAND_IN_TRANSFORM, factor, factor),
        dst_crs=_STAND_IN_CRS,
        dst_nodata=np.nan,
        resampling=Resampling.mode,
    )
    return grid


def align_by_map(
    source: np.ndarray | rasterio.Band, transform: Affine, crs: CRS | None, meta: Metadata
) -> np.ndarray:
    """Warp georeferenced classes onto the scene's grid, by majority. NaN stands for no class.

    ``source`` is an array with NaN, or a dataset's band, of which only the part under the scene is read.
    Where one side has no CRS, it is taken to have the other's.
    """
    crs = crs or meta.crs or _STAND_IN_CRS
    grids = {"src_crs": crs, "dst_transform": meta.transform, "dst_crs": meta.crs or crs}
    grid = np.full((meta.height, meta.width), np.nan)
    nodata = np.nan if isinstance(source, np.ndarray) else None
    reproject(
        source,
        grid,
        src_transform=transform,
        src_nodata=nodata,
        dst_nodata=np.nan,
        resampling=Resampling.mode,
        **grids,
    )
    # GDAL's vote reaches one pixel past the edge of the labels. One cell as large as all of them shows
    # which pixels they really cover.
    height, width = source.shape
    covered = np.zeros(grid.shape, np.uint8)
    one_cell = _with_larger_cells(transform, width, height)
    reproject(np.ones((1, 1), np.uint8), covered, src_transform=one_cell, **grids)
    grid[covered == 0] = np.nan
    return grid


def _with_larger_cells(transform: Affine, columns: int, rows: int) -> Affine:
    """Make the transform whose every cell spans this many columns and rows of another, from its origin."""
    a, b, c, d, e, f = tuple(transform)[:6]
    return Affine(a * columns, b * rows, c, d * columns, e * rows, f)
