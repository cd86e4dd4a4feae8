"""What a local file holds, as far as a quick look can tell."""

from enum import Enum, auto
from pathlib import Path

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery import names
from stac_hsi_ae.scene.discovery.geolocation import MAX_BANDS, has_spectra, holds_geolocation
from stac_hsi_ae.scene.formats.envi.header import read_header
from stac_hsi_ae.scene.formats.envi.reader import EnviScene
from stac_hsi_ae.scene.formats.gdal.handles import DatasetPool
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.formats.matlab import holds_cube
from stac_hsi_ae.scene.formats.npy import open_npy, read_npy_header
from stac_hsi_ae.scene.plugins import plugin_suffixes

# A .mat file of version 7.3 is an HDF5 file too.
_HDF5_SUFFIXES = set(names.ARRAY_SUFFIXES) - {".npy"}


class Content(Enum):
    """The kinds of files in a folder."""

    NO_RASTER = auto()
    ONE_BAND = auto()
    CUBE = auto()


def content_of(path: Path) -> Content:
    """Tell what a file holds. One that cannot be read counts as a cube, so that opening it reports why."""
    href = str(path)
    suffix = path.suffix.lower()
    try:
        if suffix in plugin_suffixes():
            return Content.CUBE
        if suffix in names.RASTER_SUFFIXES:
            # Counting the bands takes a tenth of the time of reading their metadata.
            if DatasetPool(href, None, georeferenced=False).run(lambda dataset: dataset.count) > 1:
                return Content.CUBE
            raster = RasterScene(href)
            return Content.ONE_BAND if (raster.pages() or raster).shape[0] == 1 else Content.CUBE
        if suffix == ".npy":
            return Content.CUBE if len(read_npy_header(href).shape) == 3 else Content.NO_RASTER
        if suffix == ".mat":
            return Content.CUBE if holds_cube(href) else Content.NO_RASTER
        if suffix in names.ARRAY_SUFFIXES:
            return Content.CUBE
        if suffix == ".hdr":
            names.samples_of(href)  # It raises for a header whose samples are missing.
        elif names.may_hold_samples(path.name) and (header_href := names.header_of(href)):
            header = read_header(header_href)
            if "library" not in header.get("file_type", "").lower():
                return Content.ONE_BAND if header.get("bands") == "1" else Content.CUBE
    except (HsiAeError, OSError):
        return Content.CUBE
    return Content.NO_RASTER


def is_geolocation(path: Path) -> bool:
    """Tell whether a file is geolocation and no scene. One that cannot be read is not."""
    try:
        if path.suffix.lower() in _HDF5_SUFFIXES:
            return _is_hdf5_geolocation(str(path))
        raster = _open_raster(path)
        return raster is not None and holds_geolocation(raster)
    except (HsiAeError, OSError):
        return False


def holds_spectra(path: Path) -> bool:
    """Tell whether a file is a scene, whatever its name says. One that cannot be read is not."""
    try:
        if path.suffix.lower() in _HDF5_SUFFIXES:
            return any(has_spectra(*cube) for cube in _hdf5_cubes(str(path)))
        raster = _open_raster(path)
        return raster is not None and has_spectra(raster.shape[0], raster.meta.dtype)
    except (HsiAeError, OSError):
        return False


def holds_no_raster(path: Path) -> bool:
    """Tell whether a file is a table, a text, or an HDF5 file without a cube. An ENVI header is none of these."""
    suffix = path.suffix.lower()
    if suffix not in _HDF5_SUFFIXES:
        return suffix != ".hdr" and content_of(path) == Content.NO_RASTER
    try:
        return not _hdf5_cubes(str(path))
    except (HsiAeError, OSError):
        return False


def _open_raster(path: Path) -> Scene | None:
    """Open a TIFF, JPEG 2000, .npy or ENVI file without its companions, and give None for any other."""
    href = str(path)
    suffix = path.suffix.lower()
    if suffix in names.RASTER_SUFFIXES:
        raster = RasterScene(href)
        return raster.pages() or raster
    if suffix == ".npy":
        return open_npy(href)
    if names.may_hold_samples(path.name) and (header_href := names.header_of(href)):
        return EnviScene(href, header_href, read_header(header_href))
    return None


def _hdf5_cubes(href: str) -> list[tuple[int, np.dtype]]:
    """Give the shortest side and the type of each array that has three axes or more."""
    from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, datasets  # h5py is slow to import.

    with Hdf5Source(href).open() as file:
        return [(min(array.shape[-3:]), array.dtype) for array in datasets(file).values() if array.ndim >= 3]


def _is_hdf5_geolocation(href: str) -> bool:
    """Judge an HDF5 file by its cube or, if it has none, by whether it has each pixel's position."""
    from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, datasets  # h5py is slow to import.
    from stac_hsi_ae.scene.formats.hdf5.reader import open_hdf5
    from stac_hsi_ae.scene.formats.hdf5.swath import find_positions

    cubes = _hdf5_cubes(href)
    if any(side > MAX_BANDS for side, _ in cubes):
        return False
    try:
        return holds_geolocation(open_hdf5(href))
    except HsiAeError:
        with Hdf5Source(href).open() as file:
            return not cubes and find_positions(datasets(file)) is not None
