"""Metadata to and from a rasterio dataset."""

import math
import os
import threading
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import MemoryFile

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.envi.header import decode_text
from stac_hsi_ae.scene.metadata import DOMAIN_MARK, Band, ControlPoint, Metadata, check_limits
from stac_hsi_ae.scene.tags import spelled_out

CACHE_BYTES = 64 << 20
# These domains describe the file, not the scene, or repeat a companion.
_FILE_DOMAINS = ("IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "SUBDATASETS", "ENVI", "JPEG2000", "IMD")
_DOCUMENTS = ("xml:", "json:")
_PLAIN_COLORS = (ColorInterp.undefined, ColorInterp.gray, ColorInterp.palette)
_warnings_lock = threading.RLock()


def open_dataset(path: Any, mode: str = "r", **options: Any) -> Any:
    """``rasterio.open`` without the warning about scenes that have no grid, which are ordinary here."""
    with _warnings_lock, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, mode, **options)


def cap_cache(nbytes: int) -> None:
    """Keep a large scene, each block of which is used once, from filling GDAL's cache: 5% of all memory."""
    if nbytes > CACHE_BYTES and "GDAL_CACHEMAX" not in os.environ:
        set_gdal_config("GDAL_CACHEMAX", min(get_gdal_config("GDAL_CACHEMAX"), CACHE_BYTES))


def describe(dataset: Any) -> Metadata:
    """The dataset's metadata as it is written, with no tag interpreted."""
    try:
        return _describe(dataset)
    except UnicodeDecodeError:
        # GDAL copies an ENVI header's Latin-1 into other formats, and rasterio takes only UTF-8.
        with MemoryFile(ext=".vrt") as copy:
            rasterio.shutil.copy(dataset, copy.name, driver="VRT")
            text = decode_text(copy.read())
        with MemoryFile(text.encode(), ext=".vrt") as mended, open_dataset(mended.name, driver="VRT") as twin:
            return _describe(twin)


def _describe(dataset: Any) -> Metadata:
    if len(set(dataset.dtypes)) > 1 or len(set(map(str, dataset.nodatavals))) > 1:
        raise HsiAeError("its bands differ in type or in nodata value")
    dtype = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
    check_limits((dataset.count, *dataset.shape), dtype)
    columns = (dataset.descriptions, dataset.scales, dataset.offsets, dataset.units, dataset.colorinterp)
    bands = tuple(
        Band(
            name=name or None,
            scale=scale if math.isfinite(scale) else 1.0,
            offset=offset if math.isfinite(offset) else 0.0,
            unit=unit or None,
            color=None if color in _PLAIN_COLORS else color.name,
            tags=_tags(dataset, number),
        )
        for number, (name, scale, offset, unit, color) in enumerate(zip(*columns, strict=True), 1)
    )
    points, gcp_crs = dataset.gcps
    return Metadata(
        dataset.height,
        dataset.width,
        dtype=dtype,
        bands=bands,
        nodata=dataset.nodata,
        crs=dataset.crs or None,
        transform=None if dataset.transform.is_identity else dataset.transform,
        gcps=tuple(ControlPoint(point.row, point.col, point.x, point.y, point.z or 0.0) for point in points),
        gcp_crs=gcp_crs if points and gcp_crs else None,
        tags=_tags(dataset, 0),
        has_mask=dataset.mask_flag_enums[0] == [MaskFlags.per_dataset],
    )


def undescribed(dataset: Any) -> list[str]:
    """What the dataset holds that ``describe`` leaves out."""
    left = [
        f"the metadata document {name}" for name in dataset.tag_namespaces() if name.startswith(_DOCUMENTS)
    ]
    if ColorInterp.palette in dataset.colorinterp:
        left.append("the colour table")
    if dataset.mask_flag_enums[0] == []:
        left.append("the masks of single bands")
    return left


def profile(meta: Metadata) -> dict[str, Any]:
    """What ``rasterio.open`` needs to create a dataset for ``annotate``."""
    count, height, width = meta.shape
    grid = {"crs": meta.crs, "transform": meta.transform}
    return {"count": count, "height": height, "width": width, "dtype": meta.dtype.name, **grid}


def annotate(dataset: Any, meta: Metadata) -> None:
    """Write nodata, control points, tags and the bands' descriptions."""
    if meta.stored_nodata is not None:
        dataset.nodata = meta.nodata if abs(meta.nodata or 0) < 1e38 else float(meta.stored_nodata)
    if meta.gcps and meta.transform is None:
        points = [GroundControlPoint(*point, id=str(number)) for number, point in enumerate(meta.gcps, 1)]
        dataset.gcps = (points, meta.gcp_crs or CRS())
    _write_tags(dataset, 0, meta.tags)
    bands = spelled_out(meta)
    for number, band in enumerate(bands, 1):
        _write_tags(dataset, number, band.tags)
        if band.name:
            dataset.set_band_description(number, band.name)
        if band.unit:
            dataset.set_band_unit(number, band.unit)
    if any((band.scale, band.offset) != (1, 0) for band in bands):
        dataset.scales = [band.scale for band in bands]
        dataset.offsets = [band.offset for band in bands]
    if any(band.color for band in bands):
        dataset.colorinterp = [ColorInterp[band.color or "undefined"] for band in bands]


def _tags(dataset: Any, number: int) -> dict[str, str]:
    tags = dataset.tags(number)
    for domain in dataset.tag_namespaces(number):
        if domain and domain not in _FILE_DOMAINS and not domain.startswith(_DOCUMENTS):
            tags |= {
                f"{domain}{DOMAIN_MARK}{key}": text for key, text in dataset.tags(number, domain).items()
            }
    return tags


def _write_tags(dataset: Any, number: int, tags: dict[str, str]) -> None:
    domains: dict[str, dict[str, str]] = defaultdict(dict)
    for name, text in tags.items():
        domain, _, key = name.rpartition(DOMAIN_MARK)
        # rasterio takes tags as keyword arguments beside these two; GDAL ignores the case of a key.
        domains[domain][key.upper() if key in ("bidx", "ns") else key] = text
    for domain, entries in domains.items():
        dataset.update_tags(number, domain or None, **entries)
