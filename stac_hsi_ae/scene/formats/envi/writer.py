"""The header and the sidecar of a new ENVI file."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from rasterio import Affine

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.axes import INTERLEAVES
from stac_hsi_ae.scene.formats.envi.header import format_header, read_header
from stac_hsi_ae.scene.formats.envi.reader import (
    DATA_TYPES,
    FIELD_LISTS,
    GRID_KEYS,
    LAYOUT_KEYS,
    TAG_LISTS,
    as_member,
    georeference,
)
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.tags import reflectance_factor, spelled_out

# Tags that would say something else as header keys stay in the sidecar alone.
_RESERVED = (*LAYOUT_KEYS, *GRID_KEYS, *TAG_LISTS, *FIELD_LISTS, "data_ignore_value")


def create_envi(path: Path, meta: Metadata) -> Layout:
    """Write all but the samples. The suffix picks the interleave: .bil, .bip, or else BSQ.

    GDAL words the grid, and keeps in an .aux.xml file what no header key can hold.
    """
    codes = {np.dtype(name): code for code, name in DATA_TYPES.items()}
    if meta.dtype not in codes:
        raise HsiAeError(f"ENVI has no type for {meta.dtype} samples; write a .tif or .npy file instead")
    interleave = next((name for name in INTERLEAVES if path.suffix.lower() == f".{name}"), "bsq")
    header = path.with_suffix(".hdr")
    with gdal.open_dataset(path, "w", driver="ENVI", **gdal.profile(meta)) as dataset:
        gdal.annotate(dataset, meta)
    grid = {key: value for key, value in read_header(str(header)).items() if key in GRID_KEYS}
    if meta.transform is not None:
        kept, step = georeference(grid).transform or Affine.identity(), abs(meta.transform.determinant) ** 0.5
        if not np.allclose(tuple(kept), tuple(meta.transform), rtol=1e-12, atol=1e-9 * step):
            raise HsiAeError("an ENVI header cannot describe this scene's skewed grid; write a .tif instead")
    count, height, width = meta.shape
    layout = {
        "samples": width,
        "lines": height,
        "bands": count,
        "header_offset": 0,
        "file_type": "ENVI Standard",
    }
    layout |= {
        "data_type": codes[meta.dtype],
        "interleave": interleave,
        "byte_order": int(not np.little_endian),
    }
    entries = layout | grid | _scene_entries(meta) | _band_entries(meta)
    text = format_header({key.replace("_", " "): str(value) for key, value in entries.items()})
    header.write_text(text, encoding="utf-8")
    _drop_file_domains(Path(f"{path}.aux.xml"))
    return Layout.of(meta, INTERLEAVES[interleave])


def _scene_entries(meta: Metadata) -> dict[str, str]:
    entries = {}
    for key, text in meta.tags.items():
        if re.fullmatch(r"[a-z][a-z0-9_]*", key) and key not in _RESERVED and text.strip():
            text = text.translate(str.maketrans("{}", "()"))
            entries[key] = f"{{{text}}}" if key == "description" or re.search(r"[,;\r\n]", text) else text
    if meta.stored_nodata is not None:
        entries["data_ignore_value"] = str(meta.stored_nodata.item()).removesuffix(".0")
    return entries


def _band_entries(meta: Metadata) -> dict[str, str]:
    bands = spelled_out(meta)
    lists = {}
    if any(band.name for band in bands):
        lists["band_names"] = [band.name or f"Band {number}" for number, band in enumerate(bands, 1)]
    for key in TAG_LISTS:
        texts = [band.tags.get(key, "1" if key == "bbl" else "") for band in bands]
        if any(key in band.tags for band in bands) and all(
            re.fullmatch(r"[\d.eE+-]+", text) for text in texts
        ):
            lists[key] = texts
    implied = {"scale": 1 / (reflectance_factor(meta.tags) or 1), "offset": 0}
    if any(getattr(band, field) != value for band in bands for field, value in implied.items()):
        lists |= {key: [str(getattr(band, field)) for band in bands] for key, field in FIELD_LISTS.items()}
    # One value a line, since GDAL and others stop reading at a line of 10,000 characters.
    entries = {key: "{\n" + ",\n".join(map(as_member, values)) + "}" for key, values in lists.items()}
    if "wavelength" in lists and (units := bands[0].tags.get("wavelength_units")):
        entries["wavelength_units"] = as_member(units)
    return entries


def _drop_file_domains(sidecar: Path) -> None:
    """GDAL copies its own header into the sidecar, where it would contradict ours."""
    if sidecar.exists():
        tree = ElementTree.parse(sidecar)
        for element in tree.findall("Metadata[@domain]"):
            if element.get("domain") in ("ENVI", "IMAGE_STRUCTURE"):
                tree.getroot().remove(element)
        if len(tree.getroot()):
            tree.write(sidecar, encoding="utf-8")
        else:
            sidecar.unlink()
