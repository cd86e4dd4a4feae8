"""A swath on the map."""

import math
from dataclasses import replace

import numpy as np
import xxhash
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.gather import NO_PIXEL, gather, tile_cache, tile_shape
from stac_hsi_ae.scene.geolocation import Geolocation, geolocation

# The rows and columns of the map that are best read together. A swath's tiles lie aslant on it, and most of
# them lie inside one block of this size.
_BLOCK = (256, 256)


def orthorectified(scene: Scene, located: Geolocation | None = None) -> Scene:
    """Put a swath on the map through its lookup table, without reading it. Values stay as they are stored.

    Parameters
    ----------
    scene : Scene
        A swath, as a source or a product. A scene that is on a map grid already is given back as it is.
    located : Geolocation, optional
        Where its pixels lie, by default ``geolocation(scene)``. Pass a swath's to put one of its masks on
        the same map.

    Returns
    -------
    Scene
        The swath on the grid ``located.grid``. Empty cells have its nodata value. Without one they are NaN
        or, for integers, ruled out by a mask band.
    """
    if scene.meta.transform is not None:
        return scene
    located = located or geolocation(scene)
    if located is None:
        raise HsiAeError(
            f"{scene.name} cannot be put on the map: it has neither a grid nor, in its file or its "
            "companion 'ancillary', a latitude and a longitude for each pixel"
        )
    return _Orthorectified(scene, located)


class _Orthorectified(Scene):
    def __init__(self, swath: Scene, located: Geolocation) -> None:
        meta, grid = swath.meta, located.grid
        nodata = None if meta.stored_nodata is None else meta.nodata
        if nodata is None and meta.dtype.kind == "f":
            nodata = math.nan
        has_mask = meta.has_mask or nodata is None
        meta = replace(meta, **grid._asdict(), gcps=(), gcp_crs=None, nodata=nodata, has_mask=has_mask)
        files = list(dict.fromkeys([*swath.files, *located.latitude.files]))
        super().__init__(meta, swath.name, swath.href, files=files, block_shape=_BLOCK)
        self._swath = swath
        self._located = located
        self._grid = grid
        self._tiles = tile_cache(math.prod(tile_shape(swath)) * meta.shape[0] * meta.dtype.itemsize)

    def inherited_error(self) -> np.ndarray | None:
        return self._swath.inherited_error()

    def fingerprint(self) -> str:
        return xxhash.xxh3_128_hexdigest(f"{self._swath.fingerprint()} orthorectified".encode())

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        rows, columns = self._located.lookup(*self._grid.centres(window))
        fill = 0 if self.meta.stored_nodata is None else self.meta.stored_nodata
        samples, _ = gather(self._swath, rows, columns, bands, self._tiles, fill)
        return samples.reshape(len(bands), window.height, window.width)

    def _read_mask(self, window: Window) -> np.ndarray:
        rows, columns = self._located.lookup(*self._grid.centres(window))
        mask = rows != NO_PIXEL
        if self._swath.meta.has_mask and mask.any():
            rows, columns = rows[mask], columns[mask]
            part = Window.from_slices((rows.min(), rows.max() + 1), (columns.min(), columns.max() + 1))
            mask[mask] = np.asarray(self._swath.read_mask(part))[rows - part.row_off, columns - part.col_off]
        return mask.reshape(window.height, window.width)
