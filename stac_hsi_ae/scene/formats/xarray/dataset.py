"""A Scene as a lazy xarray Dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from rasterio.windows import Window
from xarray.backends import BackendArray
from xarray.core import indexing

from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.xarray import coordinates
from stac_hsi_ae.scene.geolocation import Geolocation
from stac_hsi_ae.scene.ortho import orthorectified
from stac_hsi_ae.scene.physical import physical_values
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.scene.writers import read_scene

DIMENSIONS = ("band", "y", "x")
CUBE = "data"
MASK = "valid"


def to_dataset(
    scene: Scene,
    mask_and_scale: bool,
    located: Geolocation | None = None,
    window: Window | None = None,
    bands: Sequence[int] | None = None,
) -> xr.Dataset:
    """Wrap a scene, or a part of it, without reading it.

    Parameters
    ----------
    scene : Scene
        The scene.
    mask_and_scale : bool
        Whether to give physical values with NaN for gaps, and not those that are stored.
    located : Geolocation, optional
        That of the swath which the scene is, or which it shows on the map. Its arrays become coordinates.
    window : Window, optional
        The part to take, by default all of the scene.
    bands : sequence of int, optional
        The bands to take, counted from 0.

    Returns
    -------
    xarray.Dataset
        The variable ``data``, of shape (n_bands, n_rows, n_columns). The time and the coordinates
        are as in a file, for `xarray.decode_cf` to decode.
    """
    part = Subset(scene, window, bands)
    meta = part.meta
    coords = coordinates.band_coordinates(meta) | coordinates.time_coordinate(meta)
    coords |= coordinates.grid_coordinates(meta)
    if located is not None:
        coords |= _swath_coordinates(located, window, is_on_map=meta.transform is not None)
    encoding = {"preferred_chunks": dict(zip(DIMENSIONS, (meta.shape[0], *scene.block_shape), strict=True))}
    placed = {"grid_mapping": coordinates.GRID_MAPPING} if coordinates.GRID_MAPPING in coords else {}

    attrs: dict[str, Any] = dict(placed)
    units = {band.unit for band in meta.bands}
    if len(units) == 1 and None not in units:
        attrs["units"] = units.pop()
    if not mask_and_scale:
        packing_attrs, packing_coords = coordinates.packing(meta)
        attrs |= packing_attrs
        coords |= packing_coords

    samples = indexing.LazilyIndexedArray(_Samples(part, mask_and_scale))
    variables = {CUBE: xr.Variable(DIMENSIONS, samples, attrs, encoding)}
    if meta.has_mask and not mask_and_scale:
        mask = indexing.LazilyIndexedArray(_Mask(part))
        variables[MASK] = xr.Variable(DIMENSIONS[1:], mask, placed, encoding)
    further = " ".join(name for name in coords if name not in DIMENSIONS)
    if further:
        variables[CUBE].attrs["coordinates"] = further
    return xr.Dataset(variables | coords, attrs=coordinates.global_attributes(meta))


def _swath_coordinates(
    located: Geolocation, window: Window | None, is_on_map: bool
) -> dict[str, xr.Variable]:
    """Give a swath's masks and, in the sensor's geometry, its positions. Integer flags stay integers."""
    layers: dict[str, tuple[_Samples, dict[str, Any]]] = {}
    if not is_on_map:
        for name, layer, limit, units in (
            ("latitude", located.latitude, 90, "degrees_north"),
            ("longitude", located.longitude, 360, "degrees_east"),
        ):
            layers[name] = _Degrees(Subset(layer, window), limit), {"standard_name": name, "units": units}
    for name, mask in located.masks.items():
        placed = Subset(orthorectified(mask, located) if is_on_map else mask, window)
        layers[name] = _Samples(placed, mask_and_scale=mask.meta.dtype.kind == "f"), mask.attributes
    return {
        name: xr.Variable(DIMENSIONS, indexing.LazilyIndexedArray(values), attrs)[0]
        for name, (values, attrs) in layers.items()
    }


class _Windowed(BackendArray):
    """An array whose last two axes are rows and columns, read by the window that holds the wanted ones."""

    def __init__(self, scene: Scene, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.scene, self.shape, self.dtype = scene, shape, dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._index_outer
        )

    def _index_outer(self, key: tuple[Any, ...]) -> np.ndarray:
        """Index each axis on its own. An integer index leaves a pick without dimensions, and drops its axis."""
        picks = [np.arange(side)[index] for side, index in zip(self.shape, key, strict=True)]
        shape = [pick.size for pick in picks if pick.ndim]
        *bands, rows, columns = map(np.atleast_1d, picks)
        if 0 in shape:
            return np.empty(shape, self.dtype)
        top, left = int(rows.min()), int(columns.min())
        window = Window(left, top, int(columns.max()) + 1 - left, int(rows.max()) + 1 - top)
        block = self._read_window(window, *bands)
        for axis, wanted in ((-2, rows - top), (-1, columns - left)):
            if not np.array_equal(wanted, np.arange(block.shape[axis])):
                block = block.take(wanted, axis)
        return block.reshape(shape)

    def _read_window(self, window: Window, *bands: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class _Samples(_Windowed):
    """The scene's samples. Those that need neither scaling nor masking keep their type."""

    def __init__(self, scene: Scene, mask_and_scale: bool) -> None:
        meta = scene.meta
        is_scaled = any((band.scale, band.offset) != (1, 0) for band in meta.bands)
        has_gaps = meta.nodata is not None or meta.has_mask or any(band.valid for band in meta.bands)
        self._physical = mask_and_scale and (has_gaps or is_scaled)
        super().__init__(
            scene, meta.shape, np.result_type(meta.dtype, np.float32) if self._physical else meta.dtype
        )

    def _read_window(self, window: Window, *bands: np.ndarray) -> np.ndarray:
        (chosen,) = bands
        stored = read_scene(self.scene, window=window, bands=chosen.tolist())
        if not self._physical:
            return stored
        return physical_values(self.scene.meta, chosen, stored, self.scene.read_mask(window), self.dtype)


class _Degrees(_Samples):
    """A swath's longitudes or latitudes, of which any beyond ``limit`` is a fill value."""

    def __init__(self, scene: Scene, limit: float) -> None:
        super().__init__(scene, mask_and_scale=True)
        self._limit = limit

    def _read_window(self, window: Window, *bands: np.ndarray) -> np.ndarray:
        degrees = super()._read_window(window, *bands)
        return np.where(np.abs(degrees) <= self._limit, degrees, np.nan)


class _Mask(_Windowed):
    """The scene's mask band, True where valid."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene, scene.shape[1:], np.dtype(bool))

    def _read_window(self, window: Window, *bands: np.ndarray) -> np.ndarray:
        return np.asarray(self.scene.read_mask(window))
