"""What missions keep beside the cube: METADATA.XML of EnMAP and DESIS, and MTL of Landsat and Hyperion."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.tags import acquisition_time, interpret


def with_mission_metadata(meta: Metadata, name: str, companions: Iterable[str]) -> Metadata:
    """Fill in what the cube's own file leaves unsaid. ``name`` tells EnMAP's two detectors apart."""
    for path in map(Path, companions):
        if path.name.upper().endswith("-METADATA.XML"):
            meta = _with_enmap(meta, name, path)
        elif re.search(r"_MTL(_\w+)?\.TXT$", path.name.upper()) and not meta.datetime:
            meta = _with_mtl(meta, path)
    return meta


def _with_enmap(meta: Metadata, name: str, path: Path) -> Metadata:
    try:
        root = ElementTree.parse(path).getroot()
        described = root.findall("specific/bandCharacterisation/*")
        count = len(meta.bands)
        if name.upper().endswith(("_VNIR", "_SWIR")):
            described = described[:count] if name.upper().endswith("_VNIR") else described[-count:]
        if len(described) != count:
            raise ValueError(f"it describes {len(described)} bands, but the image has {count}")
        bands = tuple(_enmap_band(band, element) for band, element in zip(meta.bands, described, strict=True))
        background = root.findtext("specific/backgroundValue")
        nodata = float(background) if meta.nodata is None and background else meta.nodata
    except (ElementTree.ParseError, ValueError) as error:
        raise HsiAeError(f"cannot use {path}: {error}") from None
    start = root.findtext("base/temporalCoverage/startTime")
    tags = ({"start_time": start} if start else {}) | meta.tags
    return interpret(replace(meta, bands=bands, nodata=nodata, tags=tags))


def _enmap_band(band: Band, element: ElementTree.Element) -> Band:
    values = {child.tag.lower(): (child.text or "").strip() for child in element}
    if band.wavelength is None and "wavelengthcenterofband" in values:
        tags = {"wavelength": values["wavelengthcenterofband"], "wavelength_units": "Nanometers"}
        width = values.get("fwhmofband") or values.get("wavelengthwidthofband")
        band = replace(band, tags=band.tags | tags | ({"fwhm": width} if width else {}))
    scale, offset = float(values.get("gainofband", 1)), float(values.get("offsetofband", 0))
    if (band.scale, band.offset) == (1, 0) and math.isfinite(scale + offset):
        band = replace(band, scale=scale, offset=offset)
    return band


def _with_mtl(meta: Metadata, path: Path) -> Metadata:
    entries = dict(re.findall(r'(\w+) = "?([^"\r\n]*)', path.read_text("latin-1")))
    # Hyperion counts the days of the year: START_TIME = "2002 151 18:21:40".
    if clock := re.fullmatch(r"\d{4} \d{1,3} (\S+)\s*", entries.get("START_TIME", "")):
        entries["SCENE_CENTER_TIME"] = clock[1]
    time = acquisition_time(entries)
    return replace(meta, datetime=time, tags=meta.tags | {"start_time": time.isoformat()}) if time else meta
