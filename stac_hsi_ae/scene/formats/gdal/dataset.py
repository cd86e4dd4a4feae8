"""Opening a rasterio dataset, and its metadata in both directions."""

import json
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader, DatasetWriter, MemoryFile

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.envi.header import GRID_KEYS, LAYOUT_KEYS, decode_text
from stac_hsi_ae.scene.metadata import Band, ControlPoint, Metadata, check_limits
from stac_hsi_ae.scene.tag_parts import DESCRIPTION_KEY, TIFFFILE_DESCRIPTION
from stac_hsi_ae.scene.tag_text import DOMAIN_MARK
from stac_hsi_ae.scene.tags import bands_with_tags, tags_with_time

# The bytes of GDAL's cache that our datasets may fill. Most blocks are used once, so more would not help.
CACHE_BYTES = 64 << 20
# These domains describe the file, not the scene, or repeat a companion.
_FILE_DOMAINS = ("IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "SUBDATASETS", "JPEG2000", "IMD")
# So do these tags, in GDAL's copy of an ENVI header.
_FILE_TAGS = {f"ENVI{DOMAIN_MARK}{key}" for key in (*LAYOUT_KEYS, *GRID_KEYS)}
# A domain with such a prefix holds one whole document in place of keys and values.
_DOCUMENT_PREFIXES = ("xml:", "json:")
# These say nothing about the light that a band measures.
_PLAIN_COLORS = (ColorInterp.undefined, ColorInterp.gray, ColorInterp.palette)
# A nodata value of this size may lie just outside float32, where rasterio refuses it unless it is rounded.
_NEAR_FLOAT32_MAX = 1e38
# An entry of warnings.filters. Its pattern matches any message, and keeps it from equalling a user's entry.
_IGNORE_MISSING_GRID = ("ignore", re.compile(""), NotGeoreferencedWarning, None, 0)


def open_dataset(path: storage.Href, mode: str = "r", **options: Any) -> DatasetReader | DatasetWriter:
    """Call ``rasterio.open`` without its warning about scenes that have no grid, which are ordinary here."""
    # warnings.catch_warnings swaps the whole list of filters. Beside another thread, it could lose a filter
    # that the thread adds, or leave ours behind. Adding and removing one entry does neither.
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_MISSING_GRID)
    try:
        return rasterio.open(path, mode, **options)
    finally:
        with suppress(ValueError):  # Another thread may have reset the filters.
            filters.remove(_IGNORE_MISSING_GRID)


@contextmanager
def limited_cache(nbytes: int) -> Iterator[None]:
    """Lower GDAL's cache to ``CACHE_BYTES`` while GDAL writes ``nbytes``, if they are more, and restore it.

    The limit belongs to the whole process, so this is only for work that cannot close its dataset on the way.
    """
    before = get_gdal_config("GDAL_CACHEMAX")
    if min(nbytes, before) <= CACHE_BYTES:
        yield
        return
    set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
    try:
        yield
    finally:
        if get_gdal_config("GDAL_CACHEMAX") == CACHE_BYTES:  # Otherwise the user has set another meanwhile.
            set_gdal_config("GDAL_CACHEMAX", before)


def read_metadata(dataset: DatasetReader) -> Metadata:
    """Read the dataset's metadata as it is written, with no tag interpreted."""
    try:
        return _read_utf8_metadata(dataset)
    except UnicodeDecodeError:
        # GDAL copies an ENVI header's Latin-1 into other formats, and rasterio takes only UTF-8.
        with MemoryFile(ext=".vrt") as copy:
            rasterio.shutil.copy(dataset, copy.name, driver="VRT")
            text = decode_text(copy.read())
        with MemoryFile(text.encode(), ext=".vrt") as vrt, open_dataset(vrt.name, driver="VRT") as recoded:
            return _read_utf8_metadata(recoded)


def _read_utf8_metadata(dataset: DatasetReader) -> Metadata:
    if len(set(dataset.dtypes)) > 1 or len(set(map(str, dataset.nodatavals))) > 1:
        raise HsiAeError("its bands differ in type or in nodata value")
    # NumPy has no complex integers. They are refused under the name of the type that rasterio reads them as.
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
            tags=_read_tags(dataset, number),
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
        tags=_read_tags(dataset, 0),
        has_mask=dataset.mask_flag_enums[0] == [MaskFlags.per_dataset],
    )


def not_kept(dataset: DatasetReader) -> list[str]:
    """List what the dataset holds and ``read_metadata`` leaves out."""
    documents = [name for name in dataset.tag_namespaces() if name.startswith(_DOCUMENT_PREFIXES)]
    left = [f"the metadata document {name}" for name in documents]
    if ColorInterp.palette in dataset.colorinterp:
        left.append("the colour table")
    if dataset.mask_flag_enums[0] == []:
        left.append("the masks of single bands")
    return left


def profile(meta: Metadata) -> dict[str, Any]:
    """Give the options with which ``rasterio.open`` creates a dataset for ``annotate``."""
    count, height, width = meta.shape
    grid = {"crs": meta.crs, "transform": meta.transform}
    return {"count": count, "height": height, "width": width, "dtype": meta.dtype.name, **grid}


def annotate(dataset: DatasetWriter, meta: Metadata) -> None:
    """Write nodata, control points, tags and the bands' descriptions."""
    if meta.stored_nodata is not None:
        needs_rounding = not abs(meta.nodata or 0) < _NEAR_FLOAT32_MAX
        dataset.nodata = float(meta.stored_nodata) if needs_rounding else meta.nodata
    if meta.gcps and meta.transform is None:
        points = [GroundControlPoint(*point, id=str(number)) for number, point in enumerate(meta.gcps, 1)]
        dataset.gcps = (points, meta.gcp_crs or CRS())
    _write_tags(dataset, 0, tags_with_time(meta))
    bands = bands_with_tags(meta)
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


def _read_tags(dataset: DatasetReader, number: int) -> dict[str, str]:
    """Read the tags of a band, counted from 1, or for 0 those of the whole dataset."""
    tags = dataset.tags(number)
    for domain in dataset.tag_namespaces(number):
        if domain and domain not in _FILE_DOMAINS and not domain.startswith(_DOCUMENT_PREFIXES):
            tags |= {
                f"{domain}{DOMAIN_MARK}{key}": text for key, text in dataset.tags(number, domain).items()
            }
    tags = {key: text for key, text in tags.items() if key not in _FILE_TAGS}
    return _array_tags(tags.get(DESCRIPTION_KEY, "")) | tags


def _array_tags(description: str) -> dict[str, str]:
    """Give as tags the metadata that tifffile saves with an array, as JSON in the file's description."""
    if TIFFFILE_DESCRIPTION.match(description):
        with suppress(ValueError, RecursionError):
            return {
                key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                for key, value in json.loads(description).items()
                if key not in ("shape", "axes", "truncated")
            }
    return {}


def _write_tags(dataset: DatasetWriter, number: int, tags: dict[str, str]) -> None:
    domains: dict[str, dict[str, str]] = defaultdict(dict)
    for name, text in tags.items():
        domain, _, key = name.rpartition(DOMAIN_MARK)
        key = re.sub("[=:]", "_", key)  # GDAL would end the key there.
        # rasterio takes tags as keyword arguments beside these two; GDAL ignores the case of a key.
        if (
            domain not in _FILE_DOMAINS
            and not domain.startswith(_DOCUMENT_PREFIXES)
            and name not in _FILE_TAGS
        ):
            domains[domain][key.upper() if key in ("bidx", "ns") else key] = text
    for domain, entries in domains.items():
        dataset.update_tags(number, domain or None, **entries)
