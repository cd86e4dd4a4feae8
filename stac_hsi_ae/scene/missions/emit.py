"""EMIT: a granule of reflectance or radiance with its lookup table, beside granules of masks and angles."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from rasterio import Affine
from rasterio.crs import CRS

from stac_hsi_ae import storage
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import WGS84_EPSG
from stac_hsi_ae.scene.missions.mission import ListFolder, Mission, Sensor

if TYPE_CHECKING:
    from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source
    from stac_hsi_ae.scene.formats.hdf5.swath import Layer, Swath

# Each product has a version of its own, so it is the time alone that ties the granules of a scene together.
_CUBE = re.compile(r"EMIT_L\w\w_(RFL|RAD)_\w+?_(?P<time>\d{8}T\d{6}).*\.nc", re.IGNORECASE)
_COMPANION = re.compile(r"EMIT_L\w\w_(?P<kind>MASK|OBS)_\w+?_(?P<time>\d{8}T\d{6})\w*(\.nc)?", re.IGNORECASE)


class Emit(Mission):
    """EMIT's granules in netCDF."""

    sensors: ClassVar[Mapping[str, Sensor]] = {r"EMIT(_L\d|\d{8}t)": Sensor("iss", "emit")}

    def companions_of(self, name: str, list_folder: ListFolder) -> list[str]:
        """Take the MASK and OBS granules of the cube's time, of any version."""
        cube = _CUBE.fullmatch(name)
        if cube is None:
            return []
        return [other for other in list_folder() if cube["time"] in other and _COMPANION.fullmatch(other)]

    def is_companion(self, name: str) -> bool:
        """Know the MASK and OBS granules."""
        return bool(_COMPANION.fullmatch(name))

    def completed(self, swath: "Swath", scene: Scene) -> "Swath":
        """Add the bands of the MASK granule, and the cube's own lookup table."""
        return swath._replace(masks=_masks(scene) | swath.masks, table=_table(swath.source) or swath.table)


def _table(source: "Hdf5Source") -> "tuple[Layer, Layer] | None":
    """Describe the geometry lookup table, whose grid is in degrees."""
    from stac_hsi_ae.scene.formats.hdf5.file import attributes, datasets
    from stac_hsi_ae.scene.formats.hdf5.grid import find_array
    from stac_hsi_ae.scene.formats.hdf5.swath import Layer

    with source.open() as file:
        numbers = attributes(file).get("geotransform", ())
        if len(numbers) != 6:
            return None
        arrays = datasets(file)
        rows, columns = find_array(arrays, "glt_y"), find_array(arrays, "glt_x")
        if rows is None or columns is None or rows.ndim != 2 or rows.shape != columns.shape:
            return None
        layer = Layer(source, rows, "glt_y")
        transform = Affine.from_gdal(*map(float, numbers))
        meta = replace(layer.meta, crs=CRS.from_epsg(WGS84_EPSG), transform=transform)
        return layer.replace(meta=meta), Layer(source, columns, "glt_x").replace(meta=meta)


def _masks(scene: Scene) -> "dict[str, Layer]":
    """Describe each band of the newest MASK granule, under a name such as ``cloud_flag``."""
    from stac_hsi_ae.scene.formats.hdf5.file import Hdf5Source, as_text, datasets
    from stac_hsi_ae.scene.formats.hdf5.grid import find_array
    from stac_hsi_ae.scene.formats.hdf5.swath import Layer

    hrefs = [href for href in scene.companion_files.values() if _is_mask(href) and storage.exists(href)]
    if not hrefs:
        return {}
    source = Hdf5Source(max(hrefs, key=storage.file_name))
    with source.open() as file:
        arrays = datasets(file)
        cube = find_array(arrays, "mask")
        if cube is None or cube.shape[:-1] != scene.shape[1:]:
            return {}
        named = find_array(arrays, "mask_bands", cube.shape[-1:])
        masks = {}
        for band in range(cube.shape[-1]):
            title = f"mask {band + 1}" if named is None else as_text(named[band])
            name = "_".join(re.findall(r"[a-z0-9]+", title.partition("(")[0].lower()))
            masks[name] = Layer(source, cube, name, band)
            masks[name].attributes = {"long_name": title}
        return masks


def _is_mask(href: str) -> bool:
    granule = _COMPANION.fullmatch(storage.file_name(href))
    return granule is not None and granule["kind"].upper() == "MASK"
