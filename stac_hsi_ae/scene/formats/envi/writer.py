"""The header and the sidecar of a new ENVI file."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from rasterio import Affine

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.axes import INTERLEAVES
from stac_hsi_ae.scene.formats.envi.header import as_list_member, format_header, read_header
from stac_hsi_ae.scene.formats.envi.metadata import (
    DATA_TYPES,
    FIELD_LISTS,
    GRID_KEYS,
    RESERVED_KEYS,
    TAG_LISTS,
    Header,
    georeference,
)
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.tags import bands_with_tags, reflectance_factor

# A header spells the grid in decimals. Its terms may change by this share of their size,
_GRID_RTOL = 1e-12
# and, as those near zero do, by this share of a pixel.
_GRID_PIXEL_TOLERANCE = 1e-9


def create_envi(path: Path, meta: Metadata) -> Layout:
    """Write all of an ENVI file but the samples, and return where they go.

    The suffix picks the interleave: .bil, .bip, or else BSQ. GDAL spells the grid, and keeps in an .aux.xml
    file what no header key can hold.
    """
    codes = {np.dtype(name): code for code, name in DATA_TYPES.items()}
    if meta.dtype not in codes:
        raise HsiAeError(f"ENVI has no type for {meta.dtype} samples; write a .tif or .npy file instead")
    suffix = path.suffix.lower().removeprefix(".")
    interleave = suffix if suffix in INTERLEAVES else "bsq"
    header = path.with_suffix(".hdr")
    with gdal.open_dataset(path, "w", driver="ENVI", **gdal.profile(meta)) as dataset:
        gdal.annotate(dataset, meta)
    grid = {key: value for key, value in read_header(str(header)).items() if key in GRID_KEYS}
    if meta.transform is not None:
        _check_grid(grid, meta.transform)
    entries = {
        "samples": meta.width,
        "lines": meta.height,
        "bands": len(meta.bands),
        "header_offset": 0,
        "file_type": "ENVI Standard",
        "data_type": codes[meta.dtype],
        "interleave": interleave,
        "byte_order": 0 if np.little_endian else 1,
        **grid,
        **_scene_entries(meta),
        **_band_entries(meta),
    }
    header.write_text(format_header(entries), encoding="utf-8")
    _drop_file_domains(Path(f"{path}.aux.xml"))
    return Layout.of(meta, INTERLEAVES[interleave])


def _check_grid(grid: Header, transform: Affine) -> None:
    """Refuse a transform that does not read back from the header, which can only scale and rotate."""
    read_back = georeference(grid).transform or Affine.identity()
    tolerance = _GRID_PIXEL_TOLERANCE * math.sqrt(abs(transform.determinant))
    if not np.allclose(tuple(read_back), tuple(transform), rtol=_GRID_RTOL, atol=tolerance):
        raise HsiAeError("an ENVI header cannot describe this scene's skewed grid; write a .tif instead")


def _scene_entries(meta: Metadata) -> dict[str, str]:
    """Give nodata and the scene's tags. Those that a header cannot spell, or would mistake, stay in the sidecar."""
    entries = {}
    for key, text in meta.tags.items():
        if re.fullmatch(r"[a-z][a-z0-9_]*", key) and key not in RESERVED_KEYS and text.strip():
            text = text.translate(str.maketrans("{}", "()"))
            needs_braces = key == "description" or re.search(r"[,;\r\n]", text)
            entries[key] = "{" + text + "}" if needs_braces else text
    if meta.stored_nodata is not None:
        entries["data_ignore_value"] = str(meta.stored_nodata.item()).removesuffix(".0")
    return entries


def _band_entries(meta: Metadata) -> dict[str, str]:
    bands = bands_with_tags(meta)
    lists = {}
    if any(band.name for band in bands):
        lists["band_names"] = [band.name or f"Band {number}" for number, band in enumerate(bands, 1)]
    for key in TAG_LISTS:
        if texts := _tag_list(bands, key):
            lists[key] = texts
    implied_scale = 1 / (reflectance_factor(meta.tags) or 1)
    if any((band.scale, band.offset) != (implied_scale, 0) for band in bands):
        lists |= {key: [str(getattr(band, field)) for band in bands] for key, field in FIELD_LISTS.items()}
    # One value a line, since GDAL and others stop reading at a line of 10,000 characters.
    entries = {key: "{\n" + ",\n".join(map(as_list_member, values)) + "}" for key, values in lists.items()}
    if "wavelength" in lists and (units := bands[0].tags.get("wavelength_units")):
        entries["wavelength_units"] = as_list_member(units)
    return entries


def _tag_list(bands: tuple[Band, ...], key: str) -> list[str] | None:
    """List a tag of every band, if each is a bare number. A band without a ``bbl`` tag is good."""
    texts = [band.tags.get(key, "1" if key == "bbl" else "") for band in bands]
    is_tagged = any(key in band.tags for band in bands)
    return texts if is_tagged and all(re.fullmatch(r"[\d.eE+-]+", text) for text in texts) else None


def _drop_file_domains(sidecar: Path) -> None:
    """Remove GDAL's copy of its own header from the sidecar, where it would contradict ours."""
    if not sidecar.exists():
        return
    tree = ElementTree.parse(sidecar)
    for element in tree.findall("Metadata[@domain]"):
        if element.get("domain") in ("ENVI", "IMAGE_STRUCTURE"):
            tree.getroot().remove(element)
    if len(tree.getroot()):
        tree.write(sidecar, encoding="utf-8")
    else:
        sidecar.unlink()
