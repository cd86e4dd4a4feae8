"""What missions keep beside the cube: METADATA.XML of EnMAP and DESIS, and MTL of Landsat and Hyperion."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from xml.etree import ElementTree

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.tags import acquisition_time, interpret


def with_mission_metadata(meta: Metadata, scene_name: str, companions: Iterable[str]) -> Metadata:
    """Fill in what the cube's own file leaves unsaid from any mission's metadata among these hrefs.

    ``scene_name`` tells the cubes of EnMAP's two detectors apart.
    """
    for href in companions:
        file_name = storage.file_name(href).upper()
        if file_name.endswith("-METADATA.XML"):
            meta = _with_enmap(meta, scene_name, href)
        elif re.search(r"_MTL(_\w+)?\.TXT$", file_name) and not meta.datetime:
            meta = _with_mtl_time(meta, href)
    return meta


def _with_enmap(meta: Metadata, scene_name: str, href: str) -> Metadata:
    document = storage.read_bytes(href)
    try:
        root = ElementTree.fromstring(document)
        elements = _band_elements(root, scene_name, len(meta.bands))
        bands = tuple(map(_with_enmap_band, meta.bands, elements))
        background = root.findtext("specific/backgroundValue")
        nodata = float(background) if meta.nodata is None and background else meta.nodata
    except (ElementTree.ParseError, ValueError) as error:
        raise HsiAeError(f"cannot use {storage.redact(href)}: {error}") from None
    start = root.findtext("base/temporalCoverage/startTime")
    tags = {"start_time": start, **meta.tags} if start else meta.tags
    return interpret(replace(meta, bands=bands, nodata=nodata, tags=tags))


def _band_elements(root: ElementTree.Element, scene_name: str, count: int) -> list[ElementTree.Element]:
    """Find the description of each band. The file lists those of the VNIR detector, and then the SWIR's."""
    elements = root.findall("specific/bandCharacterisation/*")
    if scene_name.upper().endswith("_VNIR"):
        elements = elements[:count]
    elif scene_name.upper().endswith("_SWIR"):
        elements = elements[-count:]
    if len(elements) != count:
        raise ValueError(f"it describes {len(elements)} bands, but the image has {count}")
    return elements


def _with_enmap_band(band: Band, element: ElementTree.Element) -> Band:
    values = {child.tag.lower(): (child.text or "").strip() for child in element}
    if band.wavelength is None and "wavelengthcenterofband" in values:
        tags = {"wavelength": values["wavelengthcenterofband"], "wavelength_units": "Nanometers"}
        if width := values.get("fwhmofband") or values.get("wavelengthwidthofband"):
            tags["fwhm"] = width
        band = replace(band, tags=band.tags | tags)
    scale = float(values.get("gainofband", 1))
    offset = float(values.get("offsetofband", 0))
    if (band.scale, band.offset) == (1, 0) and math.isfinite(scale) and math.isfinite(offset):
        band = replace(band, scale=scale, offset=offset)
    return band


def _with_mtl_time(meta: Metadata, href: str) -> Metadata:
    entries = dict(re.findall(r'(\w+) = "?([^"\r\n]*)', storage.read_bytes(href).decode("latin-1")))
    # Hyperion counts the days of the year: START_TIME = "2002 151 18:21:40".
    if clock := re.fullmatch(r"\d{4} \d{1,3} (\S+)\s*", entries.get("START_TIME", "")):
        entries["SCENE_CENTER_TIME"] = clock[1]
    time = acquisition_time(entries)
    if time is None:
        return meta
    return replace(meta, datetime=time, tags=meta.tags | {"start_time": time.isoformat()})
