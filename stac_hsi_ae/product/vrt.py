"""The decoder as a GDAL VRT over the codes, which shows the approximate cube without this package."""

import logging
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
from stac_hsi_ae.model.portable import Perceptron
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.metadata import Metadata

NOTE = "approximate: decoded from the codes alone; the residual is not applied, so no error bound holds"
_RELU = "0:0,1e300:1e300"  # a look-up table holds its first value below its range
_EMPTY = -(2.0**100)  # marks empty pixels, since the steps take no NaN
_BLOCK = 128
_log = logging.getLogger(__name__)


def write_vrt(
    product: Product, codes_href: str, path: Path, area: Window, bands: list[int] | None, overwrite: bool
) -> Path:
    bands, stored = product.checked_bands(bands), RasterScene(codes_href, "GTiff").meta
    meta = product.meta.window(area, bands)
    dtype = np.result_type(meta.dtype, np.float32)
    own = meta.stored_nodata
    nodata = float(own) if own is not None and math.isfinite(own) else _EMPTY
    meta = replace(meta, dtype=dtype, nodata=nodata, tags=meta.tags | {"NOTE": NOTE})
    with storage.staged(path, overwrite) as temporary:
        with gdal.open_dataset(temporary, "w", driver="VRT", **gdal.profile(meta)) as dataset:
            gdal.annotate(dataset, meta)
        tree = ElementTree.parse(temporary)
        codes = _codes(stored, _locate(codes_href, path), area)
        _add_decoder(tree.getroot(), codes, product.decoder, bands, nodata)
        ElementTree.indent(tree)
        tree.write(temporary, encoding="utf-8")
    _log.warning("%s is %s", path, NOTE)
    return path


def _locate(href: str, vrt: Path) -> Element:
    """The codes as GDAL names them: a local file relative to the VRT, so that the two can move together."""
    element = Element("SourceFilename", relativeToVRT=str(int(not storage.is_remote(href))))
    if href.lower().startswith("s3://"):
        element.text = f"/vsis3/{href[len('s3://') :]}"
    elif storage.is_remote(href):
        element.text = f"/vsicurl/{storage.redact(href)}"
    else:
        element.text = os.path.relpath(os.path.realpath(href), os.path.realpath(vrt.parent))
    return element


def _codes(stored: Metadata, file: Element, area: Window) -> Element:
    """The window of the codes, in the model's units."""
    size = {"xSize": str(area.width), "ySize": str(area.height)}
    dataset = Element("VRTDataset", rasterXSize=size["xSize"], rasterYSize=size["ySize"])
    blocks = {"blockXSize": str(_BLOCK), "blockYSize": str(_BLOCK)}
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
    """One layer of ReLUs, through which the linear part passes as relu(x) - relu(-x), and then the output.

    The layer is a dataset of its own, since GDAL 3.10 overruns its lists of nodata values when a step gives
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
    _process(layer, codes, {"BandAffineCombination": _coefficients(weights, bias), "LUT": relus})
    weights = np.vstack([decoder.linear, -decoder.linear, decoder.output_weights])[:, bands]
    # A dead band decodes to nodata, which GDAL would otherwise nudge to a valid value.
    keep = {"replacement_nodata": nodata}
    bias = np.where(np.isfinite(decoder.bias), decoder.bias, nodata)[bands]
    _process(root, layer, {"BandAffineCombination": _coefficients(weights, bias) | keep})


def _coefficients(weights: np.ndarray, bias: np.ndarray) -> dict[str, Any]:
    rows = np.vstack([bias, weights]).T.tolist()
    return {
        f"coefficients_{number}": ",".join(f"{value:.17g}" for value in row)
        for number, row in enumerate(rows, 1)
    }


def _process(dataset: Element, source: Element, steps: dict[str, dict[str, Any]]) -> None:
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
