"""Writing a scene as CF netCDF or as Zarr.

xarray writes the coordinates. The cube is added a chunk at a time, so that memory does not grow with it.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from rasterio.windows import Window

from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import ZARR_SUFFIX
from stac_hsi_ae.scene.formats.xarray.coordinates import GRID_MAPPING, packing
from stac_hsi_ae.scene.formats.xarray.dataset import CUBE, to_dataset
from stac_hsi_ae.scene.geolocation import Geolocation
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.scene.writers import ProgressCallback

# The rows and columns of a stored chunk: whole tiles of a product, and few enough for a quick spectrum.
_CHUNK_SHAPE = (128, 128)
# The bytes that a thread reads at once. Several windows wait for the one thread that writes.
_WINDOW_BYTES = 8 << 20
# The bands of a Zarr chunk. Each chunk is a file, which this brings to about a megabyte.
_ZARR_BANDS = 32
# The attributes that HDF5 keeps for itself, and the one by which GDAL would take the last row for the first.
_RESERVED = ("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "GDAL")
# GDAL takes the rows of a netCDF file to run upward, unless a y coordinate or both of these attributes exist.
_ROWS_RUN_DOWN = {"spatial_ref": 'LOCAL_CS["unknown"]', "GeoTransform": "0 1 0 0 0 1"}


def write_cf(
    scene: Scene,
    path: Path,
    *,
    located: Geolocation | None = None,
    window: Window | None = None,
    bands: Sequence[int] | None = None,
    on_progress: ProgressCallback | None = None,
) -> None:
    """Write a Zarr store if the path ends in .zarr, and otherwise a netCDF-4 file.

    Values stay as stored where CF can describe them. It has no mask band, and no scale or valid range for each
    band, so a scene with any of those is written in physical units.
    The parameters are those of ``to_dataset`` and ``write_scene``.
    """
    part = Subset(scene, window, bands)
    _, scales_by_band = packing(part.meta)
    differ_by_band = bool(scales_by_band) or len({band.valid for band in part.meta.bands}) > 1
    dataset = to_dataset(scene, differ_by_band or part.meta.has_mask, located, window, bands)
    cube = dataset[CUBE].variable
    others = _described(dataset.drop_vars(CUBE), part.meta)
    attrs = dict(cube.attrs)
    fill_value = attrs.pop("_FillValue", None)
    create = _zarr_array if path.suffix.lower() == ZARR_SUFFIX else _netcdf_variable
    windows = part.chunks(tile=_CHUNK_SHAPE, max_bytes=_WINDOW_BYTES)
    with (
        create(path, others, cube, attrs, fill_value) as target,
        closing(map_threads(lambda chunk: cube[:, *chunk.toslices()].values, windows)) as blocks,
    ):
        for chunk, block in zip(windows, blocks, strict=True):
            target[:, *chunk.toslices()] = block
            if on_progress:
                on_progress(chunk.height * chunk.width)


def _described(dataset: xr.Dataset, meta: Metadata) -> xr.Dataset:
    """Add what a file needs to stand alone, and spell the attributes as netCDF allows."""
    attrs = {
        re.sub(r"^[\W_]+|[^\w .#-]", "", key).strip(): text.replace("\0", "")
        for key, text in dataset.attrs.items()
    }
    dataset.attrs = {key: text for key, text in attrs.items() if key and key not in _RESERVED}
    dataset.attrs["Conventions"] = "CF-1.10"
    if meta.datetime:
        dataset.attrs["time_coverage_start"] = meta.datetime.isoformat()
    if meta.crs:
        mapping = dataset[GRID_MAPPING].variable
        mapping.attrs = pyproj.CRS.from_wkt(meta.crs.to_wkt()).to_cf() | mapping.attrs
    for name in dataset.dims:
        if name in dataset.coords:
            dataset[name].encoding["_FillValue"] = None  # CF allows none on a coordinate variable.
    return dataset


@contextmanager
def _netcdf_variable(
    path: Path, others: xr.Dataset, cube: xr.Variable, attrs: dict[str, Any], fill_value: Any
) -> Iterator[Any]:
    """Write the other variables, and yield the cube's, which is uncompressed and has one band in a chunk."""
    import h5netcdf

    if "y" not in others.coords:
        stated = others[GRID_MAPPING].attrs if GRID_MAPPING in others else {}
        others = others.assign({GRID_MAPPING: ((), 0, _ROWS_RUN_DOWN | stated)})
        attrs = attrs | {"grid_mapping": GRID_MAPPING}
    others.to_netcdf(path, engine="h5netcdf")
    with h5netcdf.File(path, "a") as file:
        for name, length in cube.sizes.items():
            if name not in file.dimensions:
                file.dimensions[name] = length
        chunks = tuple(map(min, cube.shape, (1, *_CHUNK_SHAPE)))
        variable = file.create_variable(CUBE, cube.dims, cube.dtype, fillvalue=fill_value, chunks=chunks)
        variable.attrs.update(attrs)
        yield variable


@contextmanager
def _zarr_array(
    path: Path, others: xr.Dataset, cube: xr.Variable, attrs: dict[str, Any], fill_value: Any
) -> Iterator[Any]:
    """Write the other variables, and yield the cube's array. Format 2 is the one that GDAL 3.10 reads fully."""
    import zarr

    others.to_zarr(path, zarr_format=2, consolidated=False, write_empty_chunks=True)
    attrs = {key: np.asarray(value).tolist() for key, value in attrs.items()}  # They become JSON.
    attrs["_ARRAY_DIMENSIONS"] = cube.dims
    if GRID_MAPPING in others and "crs_wkt" in others[GRID_MAPPING].attrs:
        attrs["_CRS"] = {"wkt": others[GRID_MAPPING].attrs["crs_wkt"]}  # GDAL's form
    yield zarr.open_group(path, mode="r+").create_array(
        CUBE,
        shape=cube.shape,
        dtype=cube.dtype,
        chunks=tuple(map(min, cube.shape, (_ZARR_BANDS, *_CHUNK_SHAPE))),
        fill_value=fill_value,
        attributes=attrs,
        # A bucket may answer for a missing chunk as for a forbidden one.
        config={"write_empty_chunks": True},
    )
    zarr.consolidate_metadata(path)
