"""The rasters that make up a map: their grids, legends and STAC assets."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from xml.etree import ElementTree

import numpy as np

from stac_hsi_ae.catalog import items
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import Band, Metadata

# The keys are classes, which may be numbers or text.
ClassNames: TypeAlias = Mapping[Any, str]
ClassColors: TypeAlias = Mapping[Any, Sequence[int]]

# The key of the layer that is the output itself, and of its asset.
MAIN_KEY = "data"

# A class map has the smaller of the two types that can have a colour table. The highest value is nodata.
_UINT8_NODATA = 255
_UINT16_NODATA = 65_535
_OPAQUE = 255

# Steps of the golden ratio around the colour wheel keep any number of hues apart.
_HUE_STEP = (5**0.5 - 1) / 2
# Successive classes take these by turns, so that they differ in more than hue.
_SATURATIONS = (0.75, 0.5)
_BRIGHTNESSES = (0.9, 0.7, 0.8)


class LegendEntry(NamedTuple):
    """One class of a map: its value in the raster, its name, and its red, green and blue."""

    value: int
    name: str
    color: tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """One COG of a map.

    Attributes
    ----------
    key : str
        The key of its asset, which also gives its file's name; see ``layer_file_name``.
    band_names : sequence of str
        One name for each band.
    dtype : str
        The type of its samples.
    nodata : float
        The value of the pixels that could not be mapped.
    legend : sequence of LegendEntry
        The classes, if it is a class map.
    """

    key: str
    band_names: Sequence[str]
    dtype: str = "float32"
    nodata: float = np.nan
    legend: Sequence[LegendEntry] = ()

    def metadata(self, grid: Metadata) -> Metadata:
        """Describe the layer as a raster on the grid of a scene."""
        class_tags = {f"CLASS_{entry.value}": entry.name for entry in self.legend}
        bands = tuple(Band(name, tags=class_tags) for name in self.band_names)
        # Of the scene's tags, only the rational polynomials that place it hold for its map too.
        rpc_tags = {key: text for key, text in grid.tags.items() if key.startswith("RPC::")}
        return replace(
            grid, dtype=np.dtype(self.dtype), bands=bands, nodata=self.nodata, tags=rpc_tags, has_mask=False
        )

    @property
    def colormap(self) -> dict[int, Sequence[int]]:
        """The colour table in rasterio's form, which is empty unless this is a class map."""
        return {entry.value: (*entry.color, _OPAQUE) for entry in self.legend}

    def aux_xml(self) -> bytes:
        """Build the .aux.xml file, which is where GDAL and QGIS look for the names of a GeoTIFF's classes."""
        root = ElementTree.Element("PAMDataset")
        band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
        categories = ElementTree.SubElement(band, "CategoryNames")
        names = {entry.value: entry.name for entry in self.legend}
        for value in range(max(names) + 1):
            ElementTree.SubElement(categories, "Category").text = names.get(value, "")
        return ElementTree.tostring(root, encoding="utf-8")

    def asset(self, path: Path) -> Json:
        """Build the STAC asset for the layer's finished file, which lies beside the Item."""
        shared_fields: Json = {"data_type": self.dtype, **items.nodata_field(self.nodata)}
        bands = [{"name": name, **shared_fields} for name in self.band_names]
        asset = items.file_asset(path, items.COG, ["data"], bands=bands)
        if self.legend:
            asset["classification:classes"] = [
                {
                    "value": entry.value,
                    "name": items.safe_id(entry.name, str(entry.value)).replace(".", "_"),
                    "title": entry.name,
                    "color_hint": bytes(entry.color).hex().upper(),
                }
                for entry in self.legend
            ]
        return asset


def layer_file_name(main_name: str, key: str) -> str:
    """Name a layer's file: NAME.tif for the main layer, and NAME_KEY.tif for any other."""
    main = Path(main_name)
    return main_name if key == MAIN_KEY else f"{main.stem}_{key}{main.suffix}"


def class_layer(classes: np.ndarray, names: ClassNames, colors: ClassColors) -> Layer:
    """Make the layer of a class map, whose legend follows the order of ``classes``.

    Classes are their own values in the raster if all are whole numbers that a colour table can hold.
    Otherwise they are numbered from 1. ``names`` and ``colors`` need not cover all of them.
    """
    if len(classes) >= _UINT16_NODATA:
        raise HsiAeError(f"the estimator has {len(classes):,} classes; the limit is {_UINT16_NODATA - 1:,}")
    is_numeric = classes.dtype.kind in "biuf"
    keep_values = is_numeric and all(0 <= label < _UINT16_NODATA and label % 1 == 0 for label in classes)
    legend = []
    for number, label in enumerate(classes.tolist(), start=1):
        value = int(label) if keep_values else number
        name = names.get(label, str(value if keep_values else label))
        color = colors.get(label, _default_color(value))
        legend.append(LegendEntry(value, name, tuple(color[:3])))
    if max(entry.value for entry in legend) < _UINT8_NODATA:
        return Layer(MAIN_KEY, ["class"], "uint8", _UINT8_NODATA, legend)
    return Layer(MAIN_KEY, ["class"], "uint16", _UINT16_NODATA, legend)


def _default_color(value: int) -> tuple[int, ...]:
    hue = value * _HUE_STEP % 1
    saturation = _SATURATIONS[value % len(_SATURATIONS)]
    brightness = _BRIGHTNESSES[value % len(_BRIGHTNESSES)]
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, saturation, brightness))
