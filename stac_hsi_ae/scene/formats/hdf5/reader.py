"""A cube in an HDF5 or netCDF file."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats import cf
from stac_hsi_ae.scene.formats.axes import Axes, AxesOption
from stac_hsi_ae.scene.formats.hdf5.ancillary import ANCILLARY_KEY, Ancillary
from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, Hdf5Variable, datasets, external_datasets
from stac_hsi_ae.scene.formats.hdf5.metadata import read_cube
from stac_hsi_ae.scene.formats.spool import streamable
from stac_hsi_ae.scene.metadata import Metadata


def open_hdf5(
    href: str, variable: str | None = None, axes: AxesOption | None = None, *, is_classic: bool = False
) -> Scene:
    """Open the cube of an HDF5 or netCDF file, which ``is_classic`` if it is older than netCDF-4."""
    label = storage.redact(href)
    source = Hdf5Source.classic(href) if is_classic else Hdf5Source(href)
    with source.open() as file:
        arrays = datasets(file)
        cube, meta = read_cube(arrays, variable, axes, label, is_classic)
        not_kept = [
            f"the variable {path}, which is stored in another file" for path in external_datasets(file)
        ]
        names = [member.name for member in cube.members]
        ancillary = Ancillary(source, *names) if len(arrays) > len(names) else None
        return _scene_of(source, cube, meta, not_kept, ancillary)


def open_cube(href: str, variable: str, order: Axes, meta: Metadata, not_kept: Sequence[str]) -> Scene:
    """Open an array of an HDF5 file whose last three axes and metadata, but for the type, are known already."""
    source = Hdf5Source(href)
    with source.open() as file:
        array = datasets(file)[variable]
        cube = cf.Cube(variable, [Hdf5Variable(array)], (*[None] * (array.ndim - len(order)), *order))
        return _scene_of(source, cube, replace(meta, dtype=array.dtype), not_kept, None)


def _scene_of(
    source: Hdf5Source, cube: cf.Cube, meta: Metadata, not_kept: Sequence[str], ancillary: Ancillary | None
) -> Scene:
    array = cube.first.data
    # An array that is not chunked is best read in whole lines.
    lines = [side if axis == cube.order[-1] else 1 for axis, side in zip(cube.axes, array.shape, strict=True)]
    block = dict(zip(cube.axes, array.chunks or lines, strict=True))
    scene = _Hdf5Scene(source, cube, meta, ancillary, not_kept, (block["row"], block["column"]))
    if not array.id.get_create_plist().get_nfilters():
        return scene
    return streamable(scene, cube.name, cube.order, block_bands=block.get("band", 1))


class _Hdf5Scene(Scene):
    def __init__(
        self,
        source: Hdf5Source,
        cube: cf.Cube,
        meta: Metadata,
        ancillary: Ancillary | None,
        not_kept: Sequence[str],
        block_shape: tuple[int, int],
    ) -> None:
        href = source.href
        self._source = source
        self._paths = [f"/{member.name}" for member in cube.members]
        self._axes = cube.axes
        self._ancillary = ancillary
        format = "hdf5" if source.classic_key is None else "netcdf"
        arrays = tuple((path, 1) for path in self._paths) if len(self._paths) > 1 else ()
        bands = tuple(range(meta.shape[0]))
        super().__init__(
            meta,
            stem(href),
            href,
            files=[href],
            cube_files=[CubeFile(href, format, bands, cube.order, f"/{cube.name}", arrays=arrays)],
            not_kept=not_kept,
            block_shape=block_shape,
        )

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        with self._source.open() as file:
            return cf.read_samples(
                lambda member: file[self._paths[member]], self._axes, self.meta.dtype, window, bands
            )

    def _extracted_companions(self) -> dict[str, str]:
        return {ANCILLARY_KEY: self._ancillary.path()} if self._ancillary else {}
