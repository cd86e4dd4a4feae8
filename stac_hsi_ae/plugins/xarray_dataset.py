"""A Scene as a lazy xarray Dataset."""

from typing import Any

import numpy as np
import xarray as xr
from rasterio.windows import Window
from xarray.backends import BackendArray
from xarray.core import indexing

from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import DOMAIN_MARK, Metadata
from stac_hsi_ae.scene.writers import read_scene

_DIMENSIONS = ("band", "y", "x")
# A source's tags of these names would be taken for instructions when the Dataset is saved or decoded.
_RESERVED = ("coordinates", "grid_mapping", "scale_factor", "add_offset", "_FillValue", "missing_value")


def to_dataset(scene: Scene, mask_and_scale: bool) -> xr.Dataset:
    """Wrap a scene without reading it, in physical units if ``mask_and_scale`` and otherwise as stored."""
    meta = scene.meta
    coords = _band_coordinates(meta) | _grid_coordinates(meta)
    tile = dict(zip(_DIMENSIONS, (meta.shape[0], *scene.block_shape), strict=True))
    encoding: dict[str, Any] = {"preferred_chunks": tile}
    if "spatial_ref" in coords:
        encoding["grid_mapping"] = "spatial_ref"

    attrs: dict[str, Any] = {}
    units = {band.unit for band in meta.bands}
    if len(units) == 1 and None not in units:
        attrs["units"] = units.pop()
    if not mask_and_scale:
        packing_attrs, packing_coords = _packing(meta)
        attrs |= packing_attrs
        coords |= packing_coords

    samples = indexing.LazilyIndexedArray(_Samples(scene, mask_and_scale))
    variables = {"data": xr.Variable(_DIMENSIONS, samples, attrs, encoding)}
    if meta.has_mask and not mask_and_scale:
        mask = indexing.LazilyIndexedArray(_Mask(scene))
        variables["valid"] = xr.Variable(_DIMENSIONS[1:], mask, {}, encoding)
    tags = {key: text for key, text in meta.tags.items() if DOMAIN_MARK not in key and key not in _RESERVED}
    return xr.Dataset(variables, coords, tags)


def _packing(meta: Metadata) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give CF's fill value, scale and offset as attributes or, where they differ by band, as coordinates."""
    attrs: dict[str, Any] = {}
    coords: dict[str, Any] = {}
    if meta.stored_nodata is not None:
        attrs["_FillValue"] = meta.stored_nodata
    scales = [band.scale for band in meta.bands]
    offsets = [band.offset for band in meta.bands]
    for name, values, neutral in (("scale_factor", scales, 1), ("add_offset", offsets, 0)):
        if len(set(values)) > 1:
            coords[name] = ("band", values)
        elif values[0] != neutral:
            attrs[name] = values[0]
    return attrs, coords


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
        self._scales, self._offsets = np.array([(band.scale, band.offset) for band in meta.bands]).T
        changes = meta.nodata is not None or meta.has_mask or (self._scales != 1).any() or self._offsets.any()
        self._physical = mask_and_scale and changes
        super().__init__(
            scene, meta.shape, np.result_type(meta.dtype, np.float32) if self._physical else meta.dtype
        )

    def _read_window(self, window: Window, *bands: np.ndarray) -> np.ndarray:
        (chosen,) = bands
        stored = read_scene(self.scene, window=window, bands=chosen.tolist())
        if not self._physical:
            return stored
        values = np.empty(stored.shape, self.dtype)
        mask, nodata = self.scene.read_mask(window), self.scene.meta.stored_nodata
        for plane, samples, band in zip(values, stored, chosen, strict=True):
            with np.errstate(over="ignore", invalid="ignore"):
                plane[:] = samples * self._scales[band] + self._offsets[band]
            if nodata is not None:
                plane[samples == nodata] = np.nan
            if mask is not None:
                plane[~mask] = np.nan
        return values


class _Mask(_Windowed):
    """The scene's mask band, True where valid."""

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene, scene.shape[1:], np.dtype(bool))

    def _read_window(self, window: Window, *bands: np.ndarray) -> np.ndarray:
        return np.asarray(self.scene.read_mask(window))


def _band_coordinates(meta: Metadata) -> dict[str, Any]:
    coords: dict[str, Any] = {"band": np.arange(1, len(meta.bands) + 1)}
    for field in ("wavelength", "fwhm"):
        values = [getattr(band, field) for band in meta.bands]
        if any(values):
            coords[field] = ("band", np.array(values, float), {"units": "micrometer"})
    if any(band.name for band in meta.bands):
        coords["band_name"] = ("band", [band.name or "" for band in meta.bands])
    if not all(band.good for band in meta.bands):
        coords["good"] = ("band", [band.good for band in meta.bands])
    if meta.datetime:
        coords["time"] = np.datetime64(meta.datetime.replace(tzinfo=None), "us")
    return coords


def _grid_coordinates(meta: Metadata) -> dict[str, Any]:
    """Give the pixel centres and a grid mapping, in the form that rioxarray and odc-geo read."""
    coords: dict[str, Any] = {}
    mapping = dict.fromkeys(("crs_wkt", "spatial_ref"), meta.crs.to_wkt()) if meta.crs else {}
    if (grid := meta.transform) is not None:
        mapping["GeoTransform"] = " ".join(map(str, grid.to_gdal()))
        if grid.b == grid.d == 0:
            coords["y"] = grid.f + grid.e * (np.arange(meta.height) + 0.5)
            coords["x"] = grid.c + grid.a * (np.arange(meta.width) + 0.5)
    if mapping:
        coords["spatial_ref"] = ((), 0, mapping)
    return coords
