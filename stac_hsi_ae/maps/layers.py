"""The rasters that an analysis writes: their grids, class names, colours and STAC assets."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from stac_hsi_ae.catalog import items
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import Band, Metadata

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Class(NamedTuple):
    value: int
    name: str
    color: tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """One COG. The layer ``data`` is the output itself; any other lies beside it as NAME_KEY.tif."""

    key: str
    names: Sequence[str]
    dtype: str = "float32"
    nodata: float = np.nan
    classes: Sequence[Class] = ()

    def path(self, output: Path) -> Path:
        return output if self.key == "data" else output.with_stem(f"{output.stem}_{self.key}")

    def on_grid(self, grid: Metadata) -> Metadata:
        tags = {f"CLASS_{each.value}": each.name for each in self.classes}
        bands = tuple(Band(name, tags=tags) for name in self.names)
        # Of the scene's tags, only the rational polynomials that place it hold for its results too.
        placing = {key: text for key, text in grid.tags.items() if key.startswith("RPC::")}
        return replace(
            grid, dtype=np.dtype(self.dtype), bands=bands, nodata=self.nodata, tags=placing, has_mask=False
        )

    @property
    def colormap(self) -> dict[int, Sequence[int]]:
        return {each.value: (*each.color, 255) for each in self.classes}

    def sidecar(self) -> bytes:
        """An .aux.xml file, which is where GDAL and QGIS look for the names of a GeoTIFF's classes."""
        root = ElementTree.Element("PAMDataset")
        listed = ElementTree.SubElement(
            ElementTree.SubElement(root, "PAMRasterBand", band="1"), "CategoryNames"
        )
        names = {each.value: each.name for each in self.classes}
        for value in range(max(names) + 1):
            ElementTree.SubElement(listed, "Category").text = names.get(value, "")
        return ElementTree.tostring(root, encoding="utf-8")

    def asset(self, path: Path) -> Json:
        band: Json = {"data_type": self.dtype, **items.nodata_field(self.nodata)}
        asset = items.file_asset(
            path, items.COG, ["data"], bands=[{"name": name, **band} for name in self.names]
        )
        if self.classes:
            asset["classification:classes"] = [
                {
                    "value": each.value,
                    "name": items.safe_id(each.name, str(each.value)).replace(".", "_"),
                    "title": each.name,
                    "color_hint": bytes(each.color).hex().upper(),
                }
                for each in self.classes
            ]
        return asset


def class_layer(
    classes: np.ndarray,
    names: Mapping[Any, str] | None = None,
    colors: Mapping[Any, Sequence[int]] | None = None,
) -> Layer:
    """A map of ``classes``. Whole numbers that a colour table can hold are kept; others count from 1."""
    if len(classes) >= 2**16 - 1:
        raise HsiAeError(f"the estimator has {len(classes):,} classes; the limit is {2**16 - 2:,}")
    kept = classes.dtype.kind in "biuf" and all(0 <= each < 2**16 - 1 and each % 1 == 0 for each in classes)
    values = [int(each) for each in classes] if kept else list(range(1, len(classes) + 1))
    listed = [
        Class(
            value,
            (names or {}).get(each, str(value if kept else each)),
            tuple((colors or {}).get(each, _color(value))[:3]),
        )
        for value, each in zip(values, classes.tolist(), strict=True)
    ]
    dtype = "uint8" if max(values) < 255 else "uint16"
    return Layer("data", ["class"], dtype, np.iinfo(dtype).max, listed)


def _color(value: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep any number of hues apart."""
    shades = colorsys.hsv_to_rgb(
        value * _GOLDEN_RATIO % 1, (0.75, 0.5)[value % 2], (0.9, 0.7, 0.8)[value % 3]
    )
    return tuple(round(255 * shade) for shade in shades)
