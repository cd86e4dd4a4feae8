"""EnMAP and DESIS: a SPECTRAL_IMAGE beside its quality layers and a METADATA.XML."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import ClassVar
from xml.etree import ElementTree

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.missions.mission import ListFolder, Mission, Sensor
from stac_hsi_ae.scene.tags import interpret

_CUBE = re.compile(r"(?P<start>.*-)SPECTRAL_IMAGE.*", re.IGNORECASE)
_QUALITY_LAYER = re.compile(r".*-QL_(QUALITY|PIXELMASK).*", re.IGNORECASE)


class Enmap(Mission):
    """The deliveries of EnMAP and DESIS, which DLR makes alike."""

    sensors: ClassVar[Mapping[str, Sensor]] = {
        "ENMAP01-": Sensor("enmap", "hsi"),
        "DESIS-HSI-": Sensor("iss", "desis"),
    }

    def companions_of(self, name: str, list_folder: ListFolder) -> list[str]:
        """Take all that starts as the cube's name does, but the cubes."""
        cube = _CUBE.fullmatch(name)
        if cube is None:
            return []
        return [
            other for other in list_folder() if other.startswith(cube["start"]) and not _CUBE.match(other)
        ]

    def is_companion(self, name: str) -> bool:
        """Know the quality layers."""
        return bool(_QUALITY_LAYER.fullmatch(name))

    def described(self, meta: Metadata, name: str, companions: Sequence[str]) -> Metadata:
        """Take wavelengths, scales, nodata and the time from METADATA.XML."""
        for href in companions:
            if storage.file_name(href).upper().endswith("-METADATA.XML"):
                meta = _with_document(meta, PurePath(name).stem, href)
        return meta


def _with_document(meta: Metadata, stem: str, href: str) -> Metadata:
    document = storage.read_bytes(href)
    try:
        root = ElementTree.fromstring(document)
        elements = _band_elements(root, stem, len(meta.bands))
        bands = tuple(map(_with_band, meta.bands, elements))
        background = root.findtext("specific/backgroundValue")
        nodata = float(background) if meta.nodata is None and background else meta.nodata
    except (ElementTree.ParseError, ValueError) as error:
        raise HsiAeError(f"cannot use {storage.redact(href)}: {error}") from None
    start = root.findtext("base/temporalCoverage/startTime")
    tags = {"start_time": start, **meta.tags} if start else meta.tags
    return interpret(replace(meta, bands=bands, nodata=nodata, tags=tags))


def _band_elements(root: ElementTree.Element, stem: str, count: int) -> list[ElementTree.Element]:
    """Find the description of each band. The file lists those of the VNIR detector, and then the SWIR's."""
    elements = root.findall("specific/bandCharacterisation/*")
    if stem.upper().endswith("_VNIR"):
        elements = elements[:count]
    elif stem.upper().endswith("_SWIR"):
        elements = elements[-count:]
    if len(elements) != count:
        raise ValueError(f"it describes {len(elements)} bands, but the image has {count}")
    return elements


def _with_band(band: Band, element: ElementTree.Element) -> Band:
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
