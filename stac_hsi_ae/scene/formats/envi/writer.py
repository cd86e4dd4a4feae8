"""The header and the sidecar of a new ENVI file."""

import math
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from rasterio import Affine

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.axes import INTERLEAVES
from stac_hsi_ae.scene.formats.envi.header import (
    DATA_TYPES,
    GRID_KEYS,
    as_list_member,
    format_header,
    read_header,
    unbraced,
)
from stac_hsi_ae.scene.formats.envi.metadata import (
    ENVI_PREFIX,
    FIELD_LISTS,
    RESERVED_KEYS,
    TAG_LISTS,
    Header,
    georeference,
)
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.metadata import RPC_PREFIX, Band, Metadata
from stac_hsi_ae.scene.tag_parts import BAND_LIST_KEYS
from stac_hsi_ae.scene.tag_text import NUMBER, TagList, by_simple_key, numbers_in, simple_key
from stac_hsi_ae.scene.tags import bands_with_tags, interpret_bands, tags_with_time, with_micrometre_tags

# A header spells the grid in decimals. Its terms may change by this share of their size,
_GRID_RTOL = 1e-12
# and, as those near zero do, by this share of a pixel.
_GRID_PIXEL_TOLERANCE = 1e-9
# The bytes of a line, safely below the 10,000 at which GDAL and others stop reading a header.
_MAX_LINE_BYTES = 9000
# ENVI wants braces around these, even for one band.
_ALWAYS_LISTS = ("default_bands", "data_reflectance", "solar_irradiance")
# A key that reads back as itself,
_PLAIN_KEY = re.compile(r"[a-z][a-z0-9]{0,200}(_[a-z0-9]{1,200}){0,20}")
# and those that would change how the samples or the bands are read.
_NO_TAG_KEY = re.compile("|".join([*RESERVED_KEYS, "band_names", "read_procedures", r"\w*frame_offsets"]))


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
    grid = _grid_entries(meta)
    meta = replace(meta, bands=_listable_bands(meta), tags=_without_envi_domain(tags_with_time(meta)))
    with gdal.open_dataset(path, "w", driver="ENVI", **gdal.profile(meta)) as dataset:
        gdal.annotate(dataset, meta)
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
    path.with_suffix(".hdr").write_text(format_header(entries), encoding="utf-8")
    _drop_file_domains(Path(f"{path}.aux.xml"))
    return Layout.of(meta, INTERLEAVES[interleave])


def _grid_entries(meta: Metadata) -> dict[str, str]:
    """Have GDAL spell the grid, for a pixel without any free text, which GDAL would copy into its header as it is."""
    rpcs = {key: text for key, text in meta.tags.items() if key.startswith(RPC_PREFIX) and numbers_in(text)}
    pixel = replace(meta, height=1, width=1, bands=(Band(),), nodata=None, tags=rpcs, datetime=None)
    with tempfile.TemporaryDirectory() as folder:
        with gdal.open_dataset(Path(folder, "pixel"), "w", driver="ENVI", **gdal.profile(pixel)) as dataset:
            gdal.annotate(dataset, pixel)
        header = read_header(str(Path(folder, "pixel.hdr")))
    grid = {key: value for key, value in header.items() if key in GRID_KEYS}
    if meta.transform is not None:
        _check_grid(grid, meta.transform)
    return grid


def _check_grid(grid: Header, transform: Affine) -> None:
    """Refuse a transform that does not read back from the header, which can only scale and rotate."""
    read_back = georeference(grid).transform or Affine.identity()
    tolerance = _GRID_PIXEL_TOLERANCE * math.sqrt(abs(transform.determinant))
    if not np.allclose(tuple(read_back), tuple(transform), rtol=_GRID_RTOL, atol=tolerance):
        raise HsiAeError("an ENVI header cannot describe this scene's skewed grid; write a .tif instead")


def _without_envi_domain(tags: dict[str, str]) -> dict[str, str]:
    """Make plain tags of those that a GeoTIFF keeps in the domain ENVI. A plain one of the same key stays."""
    plain = {key: text for key, text in tags.items() if not key.startswith(ENVI_PREFIX)}
    taken = {*map(str.lower, plain), *RESERVED_KEYS}
    moved = {key.removeprefix(ENVI_PREFIX).lower(): text for key, text in tags.items() if key not in plain}
    return plain | {key: unbraced(text) for key, text in moved.items() if key not in taken}


def _listable_bands(meta: Metadata) -> tuple[Band, ...]:
    """Tag the bands so that a header's two lists and one unit give their wavelengths and widths."""
    bands = bands_with_tags(meta)
    centres, widths = (_tag_list(bands, key) or [""] * len(bands) for key in ("wavelength", "fwhm"))
    units = {"wavelength_units": bands[0].tags.get("wavelength_units", meta.tags.get("wavelength_units", ""))}
    as_listed = [
        Band(as_list_member(band.name or ""), tags={"wavelength": centre, "fwhm": width})
        for band, centre, width in zip(bands, centres, widths, strict=True)
    ]
    read_back = [(band.wavelength, band.fwhm) for band in interpret_bands(as_listed, units)]
    if meta.wavelengths is None or read_back == [(band.wavelength, band.fwhm) for band in bands]:
        return bands
    shared = by_simple_key(meta.tags)
    return tuple(with_micrometre_tags(band, shared) for band in bands)


def _header_value(key: str, text: str) -> str:
    """Spell a tag's value so that no reader takes a part of it for another key."""
    listed, is_numeric = TagList.parse(text), bool(numbers_in(text))
    if is_numeric and (
        listed.brackets or (len(listed.members) > 1 and BAND_LIST_KEYS.search(simple_key(key)))
    ):
        text = ", ".join(listed.members)
    is_list = listed.brackets == "{}" or (is_numeric and key.startswith(_ALWAYS_LISTS))
    text = (unbraced(text) if is_list else text).translate(str.maketrans("{}\0", "() "))
    first, *lines = text.strip().splitlines() or [""]
    # Simple readers go by lines even between braces.
    is_plain = not any("=" in line or line.lstrip().startswith(";") for line in lines)
    text = ("\n" if is_plain else " ").join([first, *lines])
    if len(text.encode()) > _MAX_LINE_BYTES and "=" not in text:
        text = re.sub(r", *(?![\n;])", ",\n", text)
    if not text or max(len(line.encode()) for line in text.split("\n")) + len(key) > _MAX_LINE_BYTES:
        return ""
    return "{" + text + "}" if is_list or key == "description" or re.search(r"[,;=\n]", text) else text


def _scene_entries(meta: Metadata) -> dict[str, str]:
    """Give nodata and the scene's tags. Those that a header cannot spell, or would mistake, stay in the sidecar."""
    entries = {}
    for key, text in meta.tags.items():
        if (
            _PLAIN_KEY.fullmatch(key)
            and not _NO_TAG_KEY.fullmatch(key)
            and (value := _header_value(key, text))
        ):
            entries[key] = value
    if meta.stored_nodata is not None:
        entries["data_ignore_value"] = str(meta.stored_nodata.item()).removesuffix(".0")
    return entries


def _band_entries(meta: Metadata) -> dict[str, str]:
    bands = meta.bands
    lists = {}
    if any(band.name for band in bands):
        names = [as_list_member(band.name or "") for band in bands]
        lists["band_names"] = [name or f"Band {number}" for number, name in enumerate(names, 1)]
    for key in TAG_LISTS:
        if texts := _tag_list(bands, key):
            lists[key] = texts
    implied = interpret_bands([Band()] * len(bands), meta.tags)
    if [(band.scale, band.offset) for band in bands] != [(band.scale, band.offset) for band in implied]:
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
    return texts if is_tagged and all(re.fullmatch(NUMBER, text) for text in texts) else None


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
