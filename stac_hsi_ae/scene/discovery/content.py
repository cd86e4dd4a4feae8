"""What a local file holds, as far as a quick look can tell."""

from enum import Enum, auto
from pathlib import Path

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery import names
from stac_hsi_ae.scene.discovery.geolocation import MAX_BANDS, holds_geolocation
from stac_hsi_ae.scene.formats.envi.header import read_header
from stac_hsi_ae.scene.formats.envi.reader import EnviScene
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.formats.matlab import holds_cube
from stac_hsi_ae.scene.formats.npy import open_npy, read_npy_header
from stac_hsi_ae.scene.plugins import plugin_suffixes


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
    href = str(path)
    suffix = path.suffix.lower()
    try:
        scene: Scene
        if suffix in names.RASTER_SUFFIXES:
            scene = RasterScene(href)
        elif suffix == ".npy":
            scene = open_npy(href)
        elif suffix in names.ARRAY_SUFFIXES:
            return _is_hdf5_geolocation(href)
        elif names.may_hold_samples(path.name) and (header_href := names.header_of(href)):
            scene = EnviScene(href, header_href, read_header(header_href))
        else:
            return False
        return holds_geolocation(scene)
    except (HsiAeError, OSError):
        return False


def _is_hdf5_geolocation(href: str) -> bool:
    """Judge an HDF5 file by its cube or, if it has none, by whether it has each pixel's position."""
    from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, datasets  # h5py is slow to import.
    from stac_hsi_ae.scene.formats.hdf5.reader import open_hdf5
    from stac_hsi_ae.scene.formats.hdf5.swath import find_positions

    with Hdf5Source(href).open() as file:
        arrays = datasets(file)
        cubes = [array.shape[-3:] for array in arrays.values() if array.ndim >= 3]
        has_positions = find_positions(arrays) is not None
    if any(min(shape) > MAX_BANDS for shape in cubes):
        return False
    try:
        return holds_geolocation(open_hdf5(href))
    except HsiAeError:
        return has_positions and not cubes
