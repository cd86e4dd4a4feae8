"""The codes asset: a COG of a scene's codes or, where the residual holds those, a reduced copy of them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.windows import Window

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.scene.metadata import Band, Metadata

# A reduced copy has one pixel for this many in each direction.
REDUCTION = 8
_COARSENING = 8  # Its steps are this many of the model's, which the eye cannot tell apart.
_REDUCED_CODES = 3  # the first codes, which a GIS shows as red, green and blue

_COG_BLOCK = 512  # pixels a side; GDAL's default
_COG_BLOCK_MULTIPLE = 16  # TIFF requires the sides of a block to be multiples of this.
_FIRST_OVERVIEW = 4  # The overview of half the size would alone add over a quarter to the file.
_LARGE_CODES_BYTES = 16 << 20  # From this size on, the codes are deflated at a faster level.
_HORIZONTAL_DIFFERENCING = 2  # TIFF's number for this predictor


@dataclass(frozen=True)
class CodesAsset:
    """What the codes asset of one product holds.

    Attributes
    ----------
    meta : Metadata
        That of the file. Its bands' scales and offsets turn the stored integers into codes.
    grid : CodeGrid
        The model's quantiser, for as many codes as the file has.
    is_reduced : bool
    """

    meta: Metadata
    grid: CodeGrid
    is_reduced: bool

    @classmethod
    def of(cls, source: Metadata, grid: CodeGrid, is_reduced: bool) -> "CodesAsset":
        """Describe the asset of a scene whose model has this grid."""
        if not is_reduced:
            return cls(codes_metadata(source, grid), grid, is_reduced)
        grid = replace(
            grid, steps=_COARSENING * grid.steps[:_REDUCED_CODES], origins=grid.origins[:_REDUCED_CODES]
        )
        meta = replace(
            codes_metadata(source, grid),
            height=math.ceil(source.height / REDUCTION),
            width=math.ceil(source.width / REDUCTION),
            transform=None if source.transform is None else source.transform @ Affine.scale(REDUCTION),
            gcps=tuple(
                point._replace(row=point.row / REDUCTION, col=point.col / REDUCTION) for point in source.gcps
            ),
        )
        return cls(meta, grid, is_reduced)

    @property
    def file_meta(self) -> Metadata:
        """What is written into the file. A reduced copy leaves its bands to the Item, as they would outweigh it."""
        return replace(self.meta, bands=(Band(),) * len(self.meta.bands)) if self.is_reduced else self.meta

    def part_of(self, stored: np.ndarray, grid: CodeGrid) -> np.ndarray:
        """Give the asset's samples for whole tiles, from their codes (code, row, column) on the plan's grid."""
        if not self.is_reduced:
            return stored
        # Each pixel of the copy takes the codes at its middle, or those at the scene's edge.
        rows, columns = (
            np.minimum(np.arange(0, size, REDUCTION) + REDUCTION // 2, size - 1) for size in stored.shape[1:]
        )
        middles = stored[:, rows[:, None], columns]
        n_codes = len(self.grid.steps)
        codes = (grid.integers(middles).T * grid.steps)[:, :n_codes]
        reduced = self.grid.store(codes).reshape(n_codes, len(rows), len(columns))
        reduced[:, middles[0] == grid.nodata] = self.grid.nodata
        return reduced

    def window_of(self, chunk: Window) -> Window:
        """Find where the part of a chunk of whole tiles lies in the asset."""
        if not self.is_reduced:
            return chunk
        return Window(*(math.ceil(length / REDUCTION) for length in chunk.flatten()))


def codes_metadata(source: Metadata, grid: CodeGrid) -> Metadata:
    """Describe the codes asset: the source's place, and bands whose scale and offset undo the rounding."""
    bands = tuple(
        Band(f"code_{number}", scale=float(step), offset=float(step * origin))
        for number, (step, origin) in enumerate(zip(grid.steps, grid.origins, strict=True), 1)
    )
    return Metadata(
        source.height,
        source.width,
        grid.dtype,
        bands,
        nodata=grid.nodata,
        crs=source.crs,
        transform=source.transform,
        gcps=source.gcps,
        gcp_crs=source.gcp_crs,
    )


def deflated_bytes(stored: np.ndarray) -> int:
    """Estimate what stored codes (code, row, column) take in a COG, which deflates the differences along its rows."""
    return len(packing.deflate(np.diff(stored, prepend=stored.dtype.type(0)).tobytes()))


def codes_cog_options(meta: Metadata) -> dict[str, Any]:
    """Choose the blocks, overviews and deflate level of the codes file."""
    side = max(meta.height, meta.width)
    if side <= _COG_BLOCK:
        one_block = math.ceil(side / _COG_BLOCK_MULTIPLE) * _COG_BLOCK_MULTIPLE
        return {
            "blocksize": one_block,
            "overviews": False,
            "predictor": _HORIZONTAL_DIFFERENCING,
            "level": 9,
        }
    factors = [_FIRST_OVERVIEW]
    while side > factors[-1] * _COG_BLOCK:
        factors.append(2 * factors[-1])
    return {
        "blocksize": _COG_BLOCK,
        "overviews": factors,
        "predictor": _HORIZONTAL_DIFFERENCING,
        # The top levels of deflate would take longer than the whole residual does.
        "level": 6 if meta.nbytes < _LARGE_CODES_BYTES else 4,
        "num_threads": "all_cpus",
    }
