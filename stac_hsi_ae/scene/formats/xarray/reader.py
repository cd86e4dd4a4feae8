"""A DataArray, or the cube of a Dataset, as a Scene."""

import io
import math
from collections.abc import Sequence
from dataclasses import replace

import h5py
import numpy as np
import xarray as xr
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.axes import AxesOption
from stac_hsi_ae.scene.formats.cf.grid import PIXEL_NUMBERS, RegularAxis, regular_axis
from stac_hsi_ae.scene.formats.cf.marks import is_latitude, is_longitude
from stac_hsi_ae.scene.formats.cf.variable import SCALE_FIELDS
from stac_hsi_ae.scene.formats.hdf5.ancillary import ANCILLARY_KEY
from stac_hsi_ae.scene.formats.spool import ComputedScene
from stac_hsi_ae.scene.formats.variables import is_band_list
from stac_hsi_ae.scene.formats.xarray.dataset import MASK
from stac_hsi_ae.scene.formats.xarray.metadata import as_variable, read_metadata
from stac_hsi_ae.scene.metadata import BAND_FIRST, Metadata

# The rows and columns that are computed together, at least, since each computation has a fixed cost.
_LEAST_BLOCK_SIDE = 256
# The attributes of a coordinate that say what its values mean.
_KEPT_ATTRIBUTES = (
    "_FillValue",
    "long_name",
    "standard_name",
    "units",
    "flag_meanings",
    "flag_masks",
    "flag_values",
    "calendar",
    "_Unsigned",
    *SCALE_FIELDS,
)


def open_xarray(
    source: xr.DataArray | xr.Dataset,
    variable: str | None = None,
    axes: AxesOption | None = None,
    label: str = "the array",
) -> Scene:
    """Open an array without reading its samples. ``label`` is what messages call it."""
    shared = {}
    not_kept = []
    if isinstance(source, xr.Dataset):
        shared = {str(key): value for key, value in source.attrs.items()}
        name, members, array = _cube_of(source, variable, label)
        held = {*map(str, array.coords), *(member.name for member in members)}
        not_kept = [f"the variable {other}" for other in source.variables if str(other) not in held]
    elif variable in (None, source.name):
        array, name = source, "scene" if source.name is None else str(source.name)
        members = [as_variable(name, array.variable)]
    else:
        raise HsiAeError(f"{label} is a DataArray, which has no variable {variable!r}")
    coordinates = {str(key): as_variable(key, value) for key, value in array.coords.variables.items()}
    cube = cf.arrange(name, members, coordinates, shared, axes, label)
    dims = list(map(cube.dimension, BAND_FIRST))
    array = array.squeeze([dim for dim, axis in zip(array.dims, cube.axes, strict=True) if axis is None])

    mask = None
    if MASK in array.coords and array[MASK].dtype == bool and set(array[MASK].dims) == set(dims[1:]):
        mask = array[MASK].transpose(*dims[1:]).values
        array = array.drop_vars(MASK)
    meta = replace(read_metadata(cube, array, shared), has_mask=mask is not None)
    further = _further_coordinates(array, dims, meta)
    numeric = {key: value for key, value in further.items() if value.dtype.kind in "biuf"}
    scene: Scene = _XarrayScene(cube, mask, meta).replace(
        name=name.replace("*", "").strip("_") if len(members) > 1 else name,
        companion_files={ANCILLARY_KEY: _ancillary(numeric)} if numeric else {},
        not_kept=not_kept + [f"the coordinate {key}" for key in further if key not in numeric],
    )
    chunks = array.variable.chunksizes or array.encoding.get("preferred_chunks")
    if not chunks:
        return scene
    bands, *sides = (int(np.max(chunks.get(dim, 1))) for dim in dims)
    rows, columns = (side * math.ceil(_LEAST_BLOCK_SIDE / side) for side in sides)
    return ComputedScene(scene.replace(block_shape=(rows, columns)), bands)


def _cube_of(
    dataset: xr.Dataset, variable: str | None, label: str
) -> tuple[str, list[cf.Variable], xr.DataArray]:
    """Choose the cube, and give its name, its members, and the first of those with its coordinates.

    Smaller variables, such as its wavelengths and its CRS, become coordinates, and so do its pixels' positions.
    """
    variables = {str(key): as_variable(key, array.variable) for key, array in dataset.data_vars.items()}
    name, members = cf.choose_variables(variables, variable, label)
    dims = set(members[0].dims)
    around = [
        key
        for key, other in variables.items()
        if set(other.dims) < dims or (set(other.dims) == dims and (is_longitude(other) or is_latitude(other)))
    ]
    return name, members, dataset.set_coords(around)[members[0].name]


def _further_coordinates(array: xr.DataArray, dims: Sequence[str], meta: Metadata) -> dict[str, xr.Variable]:
    """Find the coordinates that the metadata does not hold, such as a swath's positions and masks."""
    held = {dims[0], "band_name", *SCALE_FIELDS}
    # Coordinates that only count the pixels, or their centres, say nothing.
    counting = (PIXEL_NUMBERS, RegularAxis(1, 0))
    for name in array.coords.keys() & dims[1:]:
        if regular_axis(as_variable(name, array[name].variable)[()]) in counting:
            held.add(str(name))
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
    def __init__(self, cube: cf.Cube, mask: np.ndarray | None, meta: Metadata) -> None:
        super().__init__(meta)
        self._arrays = [member.data for member in cube.members]
        self._axes = cube.axes
        self._mask = mask

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        samples = cf.read_samples(self._arrays.__getitem__, self._axes, self.meta.dtype, window, bands)
        return np.require(samples, requirements="O")  # A view would let a reader change the user's array.

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return None if self._mask is None else self._mask[window.toslices()].copy()
