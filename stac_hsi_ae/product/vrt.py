"""The decoder as a GDAL VRT over the codes, which shows the approximate cube without this package."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.portable import Perceptron
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.product.stretch import Stretch
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.selection import COLORS, picture_bands

NOTE = "approximate: decoded from the codes alone; the residual is not applied, so no error bound holds"

# A ReLU as one of GDAL's look-up tables, which hold their first value for all inputs below their range.
_RELU = "0:0,1e300:1e300"
# GDAL's processing steps take no NaN, so this value, which no code comes near, marks empty pixels.
_EMPTY = -(2.0**100)
# The side of a block in pixels. GDAL holds every band of a block as float64, so it must be small.
_BLOCK_SIDE = 128
# QGIS stretches along a line. With white at this multiple of the grey, it keeps near the thumbnails' curve.
_WHITE_IN_GREYS = 2.5


def write_vrt(
    product: Product, path: Path, final_href: storage.Href, area: Window, bands: list[int] | None
) -> None:
    """Write a VRT that runs the decoder on the product's codes, and beside it a style for QGIS.

    Parameters
    ----------
    product : Product
        The product to show.
    path : Path
        The local file to write.
    final_href : str or path-like
        Where that file will lie, so that it can name local codes by a relative path.
    area : Window
        The part of the scene to show.
    bands : list of int or None
        The bands to show, counted from 0. Three of them are red, green and blue.
    """
    if product.plan.code_stage:
        raise HsiAeError(
            f"a VRT needs the full codes as a COG, and {product.name} keeps them in its residual; decode to a .tif"
        )
    is_chosen = bands is not None and len(bands) == len(COLORS)
    bands = product.checked_bands(bands)
    meta = product.meta.window(area, bands)
    has_finite_nodata = meta.stored_nodata is not None and math.isfinite(meta.stored_nodata)
    nodata = float(meta.stored_nodata or 0) if has_finite_nodata else _EMPTY
    dtype = np.result_type(meta.dtype, np.float32)
    shown = list(range(len(bands))) if is_chosen else picture_bands(meta, product.live_bands[bands])
    colors = dict(zip(shown, COLORS, strict=True)) if len(set(shown)) == len(COLORS) else {}
    colored = tuple(
        replace(band, color=colors.get(index, None if band.color in COLORS else band.color))
        for index, band in enumerate(meta.bands)
    )
    meta = replace(meta, dtype=dtype, nodata=nodata, bands=colored, tags=meta.tags | {"NOTE": NOTE})
    with gdal.open_dataset(path, "w", driver="VRT", **gdal.profile(meta)) as dataset:
        gdal.annotate(dataset, meta)

    codes_href = product.hrefs["codes"]
    codes = _codes_dataset(RasterScene(codes_href, "GTiff").meta, _source_file(codes_href, final_href), area)
    tree = ElementTree.parse(path)
    _add_decoder(tree.getroot(), codes, product.decoder, bands, nodata)
    ElementTree.indent(tree)
    tree.write(path, encoding="utf-8")

    # Codes are centred, so zeros decode to about the mean spectrum.
    means = product.decoder(np.zeros((1, len(product.decoder.linear))))[0, bands]
    if colors and (stretch := Stretch.of(meta, shown, means[shown])):
        _write_style(path.with_name(style_name(path.name)), shown, stretch)


def style_name(name: str) -> str:
    """Give the name of the style that QGIS loads with the layer in a file."""
    return f"{Path(name).stem}.qml"


def _write_style(path: Path, bands: list[int], stretch: Stretch) -> None:
    """Name the bands and their limits for QGIS, which would show the first three whatever their colours."""
    numbers = {f"{color}Band": str(band + 1) for color, band in zip(COLORS, bands, strict=True)}
    root = Element("qgis", version="3.0.0")
    renderer = SubElement(
        SubElement(root, "pipe"),
        "rasterrenderer",
        numbers,
        type="multibandcolor",
        opacity="1",
        alphaBand="-1",
    )
    for color, grey in zip(COLORS, stretch.greys.ravel(), strict=True):
        limits = SubElement(renderer, f"{color}ContrastEnhancement")
        SubElement(limits, "minValue").text = "0"
        SubElement(limits, "maxValue").text = f"{_WHITE_IN_GREYS * grey:.6g}"
        SubElement(limits, "algorithm").text = "StretchToMinimumMaximum"
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8")


def _source_file(codes_href: str, vrt_href: storage.Href) -> Element:
    """Name the codes for GDAL. Local ones are relative to a local VRT, so that the two can move together."""
    is_relative = not storage.is_remote(codes_href) and not storage.is_remote(vrt_href)
    element = Element("SourceFilename", relativeToVRT="1" if is_relative else "0")
    if is_relative:
        element.text = storage.relative_path(os.path.realpath(codes_href), Path(vrt_href).parent.resolve())
    else:
        element.text = storage.gdal_name(codes_href)
    return element


def _codes_dataset(stored: Metadata, file: Element, area: Window) -> Element:
    """Describe a window of the codes, in the model's units."""
    size = {"xSize": str(area.width), "ySize": str(area.height)}
    dataset = Element("VRTDataset", rasterXSize=size["xSize"], rasterYSize=size["ySize"])
    blocks = {"blockXSize": str(_BLOCK_SIDE), "blockYSize": str(_BLOCK_SIDE)}
    for number, code in enumerate(stored.bands, 1):
        band = SubElement(dataset, "VRTRasterBand", blocks, dataType="Float64", band=str(number))
        SubElement(band, "NoDataValue").text = str(_EMPTY)
        source = SubElement(band, "ComplexSource")
        source.append(file)
        values = {
            "SourceBand": number,
            "ScaleOffset": code.offset,
            "ScaleRatio": code.scale,
            "NODATA": stored.nodata,
        }
        for tag, value in values.items():
            if value is not None:
                SubElement(source, tag).text = str(value)
        SubElement(source, "SrcRect", size, xOff=str(area.col_off), yOff=str(area.row_off))
        SubElement(source, "DstRect", size, xOff="0", yOff="0")
    return dataset


def _add_decoder(root: Element, codes: Element, decoder: Perceptron, bands: list[int], nodata: float) -> None:
    """Make ``root`` the output of the decoder on ``codes``.

    The linear part passes through the layer of ReLUs as relu(x) - relu(-x).
    That layer is a dataset of its own, since GDAL 3.10 overruns its lists of nodata values when a step gives
    another number of bands than the dataset has.
    """
    identity = np.eye(len(decoder.linear))
    weights = np.hstack([identity, -identity, decoder.hidden_weights])
    bias = np.concatenate([np.zeros(2 * len(identity)), decoder.hidden_bias])
    units = range(1, len(bias) + 1)
    layer = Element("VRTDataset")
    for number in units:
        band = SubElement(layer, "VRTRasterBand", dataType="Float64", band=str(number))
        SubElement(band, "NoDataValue").text = str(_EMPTY)
    relus = {f"lut_{number}": _RELU for number in units}
    _add_steps(layer, codes, {"BandAffineCombination": _coefficients(weights, bias), "LUT": relus})
    weights = np.vstack([decoder.linear, -decoder.linear, decoder.output_weights])[:, bands]
    # A dead band decodes to nodata, which GDAL would otherwise nudge to a valid value.
    keep = {"replacement_nodata": nodata}
    bias = np.where(np.isfinite(decoder.bias), decoder.bias, nodata)[bands]
    _add_steps(root, layer, {"BandAffineCombination": _coefficients(weights, bias) | keep})


def _coefficients(weights: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    """Spell an affine map as the arguments of BandAffineCombination: for each output, its bias and weights."""
    rows = np.vstack([bias, weights]).T.tolist()
    return {
        f"coefficients_{number}": ",".join(f"{value:.17g}" for value in row)
        for number, row in enumerate(rows, 1)
    }


def _add_steps(dataset: Element, source: Element, steps: dict[str, dict[str, Any]]) -> None:
    """Make the dataset's bands the result of these algorithms, with their arguments, on the source."""
    dataset.set("subClass", "VRTProcessedDataset")
    for band in dataset.findall("VRTRasterBand"):
        band.set("subClass", "VRTProcessedRasterBand")
    SubElement(dataset, "Input").append(source)
    chain = SubElement(dataset, "ProcessingSteps")
    for algorithm, arguments in steps.items():
        step = SubElement(chain, "Step")
        SubElement(step, "Algorithm").text = algorithm
        for name, value in ({"src_nodata": _EMPTY} | arguments).items():
            SubElement(step, "Argument", name=name).text = str(value)
