"""A product's codes as Scenes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.product.codes_asset import codes_metadata
from stac_hsi_ae.product.format import Tiling
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.windows import overlap


class CodesInTiles(Scene):
    """The stored codes that a code stage has put into the residual. ``decode`` gives those of one tile."""

    def __init__(
        self,
        source: Metadata,
        grid: CodeGrid,
        tiling: Tiling,
        decode: Callable[[int, Window], np.ndarray],
        files: Sequence[str],
    ) -> None:
        super().__init__(codes_metadata(source, grid), "codes")
        self._tiling = tiling
        self._decode = decode
        self.files = files
        self.block_shape = tiling.rows, tiling.columns

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        codes = np.empty((len(bands), window.height, window.width), self.meta.dtype)
        for number, tile_window in self._tiling.within(window):
            in_window, in_tile = overlap(window, tile_window)
            codes[:, *in_window] = self._decode(number, tile_window)[bands, *in_tile]
        return codes


class FloatCodes(Scene):
    """Stored codes with their integers turned back into the model's units."""

    def __init__(self, file: Scene, grid: CodeGrid, source: Metadata, name: str, href: str | None) -> None:
        meta = codes_metadata(source, grid)
        bands = tuple(Band(band.name) for band in meta.bands)
        meta = replace(meta, dtype=np.dtype("float32"), bands=bands, nodata=np.nan, datetime=source.datetime)
        super().__init__(meta, name, href)
        self._file = file
        self._grid = grid
        self.files = file.files
        self.block_shape = file.block_shape

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        stored = self._file.read(window, bands)
        origins = self._grid.origins[bands, None, None].astype(np.float32)
        steps = self._grid.steps[bands, None, None].astype(np.float32)
        codes = (stored.astype(np.float32) + origins) * steps
        codes[stored == self._grid.nodata] = np.nan
        return codes
