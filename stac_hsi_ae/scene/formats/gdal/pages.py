"""Which pages of a TIFF are the bands of a cube, and what the file's writer says of them."""

import json
import logging
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO
from xml.etree import ElementTree

import tifffile

from stac_hsi_ae.scene.formats.envi.header import decode_text
from stac_hsi_ae.scene.metadata import Band
from stac_hsi_ae.scene.tag_parts import TIFFFILE_DESCRIPTION

# The tags that put a page on the map: ModelPixelScale, ModelTiepoint and ModelTransformation.
_GRID_TAGS = (33550, 33922, 34264)
# A line such as "wavelength = 450" or "Wavelength: 450 nm".
_ENTRY = re.compile(r"^\s*([^\W\d][\w ()\[\]]*?)\s*[=:]\s*(\S.*?)\s*$", re.MULTILINE)


@contextmanager
def open_tiff(file: BinaryIO) -> Iterator[tifffile.TiffFile]:
    """Open a TIFF, and drop what tifffile logs in this thread. It complains of tags that do no harm."""
    thread = threading.get_ident()

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    file.seek(0)
    # For these makers' formats, tifffile would report other offsets than the tags hold.
    flags: dict[str, Any] = {"is_lsm": False, "is_ndpi": False, "is_scanimage": False}
    tifffile.logger().addFilter(is_from_elsewhere)
    try:
        with tifffile.TiffFile(file, name="source.tif", **flags) as tiff:
            yield tiff
    finally:
        tifffile.logger().removeFilter(is_from_elsewhere)


def band_pages(pages: Sequence[tifffile.TiffPage]) -> list[tifffile.TiffPage]:
    """Choose the largest set of alike pages of one band each, or else the first page alone.

    Overviews, masks, thumbnails and pages on another grid are not among them.
    """
    first = pages[0]
    alike = defaultdict(list)
    for page in pages:
        if page.samplesperpixel == 1 and not (page.is_reduced or page.is_mask or page.is_subifd):
            grid = [page.tags.valueof(code, first.tags.valueof(code)) for code in _GRID_TAGS]
            alike[page.shape, page.dtype, page.bitspersample, str(grid)].append(page)
    largest = max(alike.values(), key=lambda group: len(group) * group[0].nbytes, default=[])
    return largest if len(largest) > 1 and len(largest) * largest[0].nbytes > first.nbytes else [first]


def stated_shape(tiff: tifffile.TiffFile) -> tuple[list[int], str]:
    """Give the shape of the array that tifffile or ImageJ saved, and tifffile's letters for its axes, if known."""
    first = tiff.pages.first
    if tiff.is_imagej:
        return [int((tiff.imagej_metadata or {}).get("images", 1)), *first.shape], ""
    if TIFFFILE_DESCRIPTION.match(first.description):
        stated = json.loads(first.description)
        return [int(side) for side in stated.get("shape", [])], str(stated.get("axes", ""))
    return [], ""


def described_bands(
    tiff: tifffile.TiffFile, pages: Sequence[tifffile.TiffPage], bands: Sequence[Band]
) -> tuple[list[Band], dict[str, str]]:
    """Add the names and tags that OME, ImageJ or the pages themselves give the bands, and give the scene's tags."""
    names, tags = _own_descriptions(pages) if len(pages) == len(bands) else ([], [])
    scene_tags: dict[str, str] = {}
    if tiff.is_ome:
        image = ElementTree.fromstring(tiff.pages.first.description).find("{*}Image")
        channels = [] if image is None else image.findall("{*}Pixels/{*}Channel")
        names, tags = [channel.get("Name", "") for channel in channels], list(map(_ome_tags, channels))
        if image is not None and (time := image.findtext("{*}AcquisitionDate")):
            scene_tags["acquisition_time"] = time
    elif tiff.is_imagej:
        stated = tiff.imagej_metadata or {}
        labels = stated.get("Labels", [])
        names = [label.partition("\n")[0] for label in labels] if isinstance(labels, list) else []
        scene_tags = dict(_ENTRY.findall(str(stated.get("Info", ""))))
    if len(names) == len(bands):
        bands = [
            replace(band, name=band.name or name.strip() or None)
            for band, name in zip(bands, names, strict=True)
        ]
    if len(tags) == len(bands):
        bands = [replace(band, tags=own | band.tags) for band, own in zip(bands, tags, strict=True)]
    return list(bands), scene_tags


def _own_descriptions(pages: Sequence[tifffile.TiffPage]) -> tuple[list[str], list[dict[str, str]]]:
    """Read each page's name and, if every page has one of its own, its description."""
    names = [_text(page.tags.valueof("PageName", "")) for page in pages]
    texts = [_text(page.description) for page in pages]
    if not all(texts) or len(set(texts)) == 1:
        return names, []
    tags = [dict(_ENTRY.findall(re.sub(r'[{}"]', "", re.sub(r';|,\s*(?=")', "\n", text)))) for text in texts]
    tags = [{key: value for key, value in own.items() if key != "shape"} for own in tags]
    return [name or ("" if own else text) for name, own, text in zip(names, tags, texts, strict=True)], tags


def _text(value: object) -> str:
    return decode_text(value) if isinstance(value, bytes) else str(value)


def _ome_tags(channel: ElementTree.Element) -> dict[str, str]:
    if centre := channel.get("EmissionWavelength"):
        return {"wavelength": centre, "wavelength_units": channel.get("EmissionWavelengthUnit", "nm")}
    return {}
