"""A DataArray, or the cube of a Dataset, as a Scene."""

import io
import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
import xarray as xr
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.axes import (
    Axes,
    AxesOption,
    axis_named,
    guess_axes,
    named_axes,
    parse_axes,
    reorder,
)
from stac_hsi_ae.scene.formats.hdf5.ancillary import ANCILLARY_KEY
from stac_hsi_ae.scene.formats.spool import ComputedScene
from stac_hsi_ae.scene.formats.variables import WAVELENGTH_NAMES, choose_variable, is_band_list
from stac_hsi_ae.scene.formats.xarray.dataset import MASK
from stac_hsi_ae.scene.formats.xarray.metadata import read_metadata
from stac_hsi_ae.scene.metadata import BAND_FIRST, Metadata

# The rows and columns that are computed together, at least, since each computation has a fixed cost.
_LEAST_BLOCK_SIDE = 256
# The names of our axes for the values of CF's attribute ``axis``.
_CF_AXES = {"X": "column", "Y": "row"}
# The attributes of a coordinate that say what its values mean.
_KEPT_ATTRIBUTES = ("_FillValue", "long_name", "units", "flag_meanings", "flag_masks", "flag_values")


def open_xarray(
    source: xr.DataArray | xr.Dataset,
    variable: str | None = None,
    axes: AxesOption | None = None,
    label: str = "the array",
) -> Scene:
    """Open an array without reading its samples. ``label`` is what messages call it."""
    shared: Mapping[Any, Any] = {}
    not_kept = []
    if isinstance(source, xr.Dataset):
        array = _cube_of(source, variable, label)
        shared = source.attrs
        others = [name for name in source.variables if name != array.name and name not in array.coords]
        not_kept = [f"the variable {name}" for name in others]
    elif variable in (None, source.name):
        array = source
    else:
        raise HsiAeError(f"{label} is a DataArray, which has no variable {variable!r}")
    array = _with_signs(_three_dimensional(array, label))
    order = _infer_axes(array, label) if axes is None else parse_axes(axes, array.shape)[0]
    dims = reorder(array.dims, order, BAND_FIRST)

    mask = None
    if MASK in array.coords and array[MASK].dtype == bool and set(array[MASK].dims) == set(dims[1:]):
        mask = array[MASK].transpose(*dims[1:]).values
        array = array.drop_vars(MASK)
    meta = replace(read_metadata(array, dims, shared), has_mask=mask is not None)
    further = _further_coordinates(array, dims, meta)
    numeric = {name: value for name, value in further.items() if value.dtype.kind in "biuf"}
    scene: Scene = _XarrayScene(array.variable, dims, mask, meta).replace(
        name="scene" if array.name is None else str(array.name),
        companion_files={ANCILLARY_KEY: _ancillary(numeric)} if numeric else {},
        not_kept=not_kept + [f"the coordinate {name}" for name in further if name not in numeric],
    )
    chunks = array.variable.chunksizes or array.encoding.get("preferred_chunks")
    if not chunks:
        return scene
    bands, *sides = (int(np.max(chunks.get(name, 1))) for name in dims)
    rows, columns = (side * math.ceil(_LEAST_BLOCK_SIDE / side) for side in sides)
    return ComputedScene(scene.replace(block_shape=(rows, columns)), bands)


def _cube_of(dataset: xr.Dataset, variable: str | None, label: str) -> xr.DataArray:
    """Choose the cube. The smaller variables, such as its wavelengths and its CRS, become its coordinates."""
    arrays = {str(name): array for name, array in dataset.data_vars.items() if array.dtype.kind in "iuf"}
    cubes = [name for name, array in arrays.items() if array.ndim >= len(BAND_FIRST)]
    shapes = {name: array.shape for name, array in arrays.items()}
    cube = arrays[choose_variable(shapes, cubes, variable, label)]
    smaller = [name for name, array in dataset.data_vars.items() if set(array.dims) < set(cube.dims)]
    return dataset.set_coords(smaller)[cube.name]


def _three_dimensional(array: xr.DataArray, label: str) -> xr.DataArray:
    """Drop further dimensions of length one, such as a time, and give a single picture a band."""
    if array.ndim == 2 and {axis_named(str(name)) for name in array.dims} == {"row", "column"}:
        return array.expand_dims("band")
    single = [name for name, length in array.sizes.items() if length == 1]
    single.sort(key=lambda name: axis_named(str(name)) is not None)
    array = array.squeeze(single[: max(array.ndim - len(BAND_FIRST), 0)])
    if array.ndim != len(BAND_FIRST):
        raise HsiAeError(
            f"{label} has the dimensions {dict(array.sizes)}, but a scene has a band, a row and a column; "
            "pass one scene at a time, such as array.isel(time=0)"
        )
    return array


def _with_signs(array: xr.DataArray) -> xr.DataArray:
    """Apply netCDF's attribute ``_Unsigned``, and nothing else of the packing."""
    if "_Unsigned" not in array.attrs:
        return array
    signed = array.drop_attrs(deep=False).assign_attrs(_Unsigned=array.attrs["_Unsigned"])
    decoded = xr.decode_cf(xr.Dataset({"cube": signed.variable}))["cube"].variable
    stated = {key: array.attrs[key] for key in cf.NODATA_KEYS if key in array.attrs}
    fills = {key: np.asarray(value).astype(decoded.dtype) for key, value in stated.items()}
    decoded.attrs, decoded.encoding = array.attrs | fills, array.encoding
    return array.to_dataset(name="cube").assign(cube=decoded)["cube"].rename(array.name)


def _infer_axes(array: xr.DataArray, label: str) -> Axes:
    """Infer the order of the dimensions from their names and coordinates, or else from their lengths."""
    names = {name: _CF_AXES.get(array[name].attrs.get("axis", ""), str(name)) for name in array.dims}
    for name, coordinate in array.coords.items():
        if WAVELENGTH_NAMES.fullmatch(str(name)) and coordinate.ndim == 1:
            names[coordinate.dims[0]] = "band"
    listed = [np.size(value) for key, value in array.attrs.items() if WAVELENGTH_NAMES.fullmatch(str(key))]
    return named_axes(list(names.values())) or guess_axes(array.shape, label, listed)


def _further_coordinates(
    array: xr.DataArray, dims: tuple[Hashable, ...], meta: Metadata
) -> dict[str, xr.Variable]:
    """Find the coordinates that the metadata does not hold, such as a swath's positions and masks."""
    held = {dims[0], "band_name", *cf.SCALE_FIELDS}
    # Coordinates that only count the pixels, or their centres, say nothing.
    counting = (cf.PIXEL_NUMBERS, cf.RegularAxis(1, 0))
    held |= {name for name in dims[1:] if cf.regular_axis(array[name].values) in counting}
    if meta.transform is not None:
        held |= {*dims[1:], "xc", "yc"}  # The last two are rioxarray's for a rotated grid.
    return {
        str(name): value.variable.transpose(*dims, missing_dims="ignore")
        for name, value in array.coords.items()
        if value.ndim and name not in held and not is_band_list(str(name))
    }


def _ancillary(coordinates: dict[str, xr.Variable]) -> str:
    """Put coordinates into an HDF5 file in memory, which a product carries as it does a file's other arrays."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        for name, value in coordinates.items():
            stored = file.create_dataset(name, data=value.values, compression="gzip", shuffle=True)
            stored.attrs.update({key: value.attrs[key] for key in _KEPT_ATTRIBUTES if key in value.attrs})
    buffer.name = f"{ANCILLARY_KEY}.h5"
    return storage.href_of(buffer)


class _XarrayScene(Scene):
    def __init__(
        self, cube: xr.Variable, dims: tuple[Hashable, ...], mask: np.ndarray | None, meta: Metadata
    ) -> None:
        super().__init__(meta)
        self._cube = cube
        self._dims = dims
        self._mask = mask

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        first = min(bands)
        slices = slice(first, max(bands) + 1), *window.toslices()
        # Transposing a lazy array would make xarray index each of its samples.
        stored = self._cube.isel(dict(zip(self._dims, slices, strict=True))).values
        return stored.transpose(self._cube.get_axis_num(self._dims))[np.subtract(bands, first)]

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return None if self._mask is None else self._mask[window.toslices()].copy()
