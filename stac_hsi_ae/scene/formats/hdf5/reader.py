"""A cube in an HDF5 or netCDF file, such as EMIT's and NEON's."""

from collections.abc import Sequence
from dataclasses import replace

import h5py
import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import CubeFile, Scene, stem
from stac_hsi_ae.scene.formats.axes import Axes, AxesOption, band_first, parse_axes, reorder
from stac_hsi_ae.scene.formats.hdf5.ancillary import ANCILLARY_KEY, Ancillary
from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, datasets, external_datasets
from stac_hsi_ae.scene.formats.hdf5.metadata import infer_axes, read_metadata
from stac_hsi_ae.scene.formats.spool import streamable
from stac_hsi_ae.scene.formats.variables import choose_variable, is_cube, leaf
from stac_hsi_ae.scene.metadata import BAND_FIRST, Metadata


def open_hdf5(
    href: str, variable: str | None = None, axes: AxesOption | None = None, *, is_classic: bool = False
) -> Scene:
    """Open the cube of an HDF5 or netCDF file, which ``is_classic`` if it is older than netCDF-4."""
    label = storage.redact(href)
    source = Hdf5Source.classic(href) if is_classic else Hdf5Source(href)
    with source.open() as file:
        arrays = datasets(file)
        shapes = {name: array.shape for name, array in arrays.items() if array.dtype.kind in "iuf"}
        cubes = [name for name, shape in shapes.items() if is_cube(shape)]
        name = choose_variable(shapes, cubes, variable, label)
        if name not in cubes:
            raise HsiAeError(f"{name} in {label} has the shape {shapes[name]}, but a scene has three axes")
        cube = arrays[name]
        # Arrays in the cube's own group come first, so that each of several cubes finds its own wavelengths.
        group = name.removesuffix(leaf(name))
        arrays = {path: array for path, array in arrays.items() if path.startswith(group)} | arrays
        if axes is None:
            order = infer_axes(arrays, cube, f"{name} in {label}")
        else:
            order, _ = parse_axes(axes, cube.shape[-3:])
        meta = read_metadata(arrays, cube, order)
        not_kept = [
            f"the variable {path}, which is stored in another file" for path in external_datasets(file)
        ]
        ancillary = Ancillary(source, name) if len(arrays) > 1 else None
        return _scene_of(source, cube, order, meta, not_kept, ancillary)


def open_cube(href: str, variable: str, order: Axes, meta: Metadata, not_kept: Sequence[str]) -> Scene:
    """Open an array of an HDF5 file whose axes and metadata, but for the type, are known already."""
    source = Hdf5Source(href)
    with source.open() as file:
        cube = datasets(file)[variable]
        return _scene_of(source, cube, order, replace(meta, dtype=cube.dtype), not_kept, None)


def _scene_of(
    source: Hdf5Source,
    cube: h5py.Dataset,
    order: Axes,
    meta: Metadata,
    not_kept: Sequence[str],
    ancillary: Ancillary | None,
) -> Scene:
    # An array that is not chunked is best read in whole lines.
    block = cube.chunks[-3:] if cube.chunks else (1, 1, cube.shape[-1])
    bands, rows, columns = reorder(block, order, BAND_FIRST)
    scene = _Hdf5Scene(source, cube.name, order, meta, ancillary, not_kept, (rows, columns))
    return scene if cube.compression is None else streamable(scene, cube.name, order, block_bands=bands)


class _Hdf5Scene(Scene):
    def __init__(
        self,
        source: Hdf5Source,
        variable: str,
        order: Axes,
        meta: Metadata,
        ancillary: Ancillary | None,
        not_kept: Sequence[str],
        block_shape: tuple[int, int],
    ) -> None:
        href = source.href
        format = "hdf5" if source.classic_key is None else "netcdf"
        cube_file = CubeFile(href, format, tuple(range(meta.shape[0])), order, variable)
        super().__init__(
            meta,
            stem(href),
            href,
            files=[href],
            cube_files=[cube_file],
            not_kept=not_kept,
            block_shape=block_shape,
        )
        self._source = source
        self._variable = variable
        self._order = order
        self._ancillary = ancillary

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        first, last = min(bands), max(bands)
        slices = reorder((slice(first, last + 1), *window.toslices()), BAND_FIRST, self._order)
        with self._source.open() as file:
            cube = file[self._variable]
            leading = (0,) * (cube.ndim - 3)
            view = cube[leading + slices].transpose(band_first(self._order))
        if bands != list(range(first, last + 1)):
            view = view[[band - first for band in bands]]
        if view.flags.c_contiguous:
            return view
        samples = np.empty(view.shape, self.meta.dtype)
        for row in range(window.height):  # Transposing a row at a time stays in the processor's cache.
            samples[:, row] = view[:, row]
        return samples

    def _extracted_companions(self) -> dict[str, str]:
        return {ANCILLARY_KEY: self._ancillary.path()} if self._ancillary else {}
