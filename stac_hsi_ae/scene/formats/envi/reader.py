"""ENVI files: a text header beside raw samples."""

import gzip
import math
import uuid
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from rasterio.crs import CRS
from rasterio.io import MemoryFile
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import CHUNK_BYTES
from stac_hsi_ae.scene.formats.axes import INTERLEAVES
from stac_hsi_ae.scene.formats.envi.header import format_header, read_header, split_list, unbraced
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.formats.raw import Layout, RawScene
from stac_hsi_ae.scene.formats.spool import spool_key, spooled
from stac_hsi_ae.scene.metadata import Band, Metadata
from stac_hsi_ae.scene.tags import interpret

DATA_TYPES = {
    1: "u1",
    2: "i2",
    3: "i4",
    4: "f4",
    5: "f8",
    6: "c8",
    9: "c16",
    12: "u2",
    13: "u4",
    14: "i8",
    15: "u8",
}
GRID_KEYS = ("map_info", "projection_info", "coordinate_system_string", "geo_points", "rpc_info")
LAYOUT_KEYS = (
    *("samples", "lines", "bands", "data_type", "interleave", "byte_order", "header_offset"),
    *("file_type", "file_compression"),
)
TAG_LISTS = ("wavelength", "fwhm", "bbl")
FIELD_LISTS = {"data_gain_values": "scale", "data_offset_values": "offset"}


class EnviScene(RawScene):
    def __init__(self, header_href: str, data_href: str) -> None:
        header, label = read_header(header_href), storage.redact(header_href)
        try:
            layout, meta = _describe(header, data_href)
        except HsiAeError as error:
            raise HsiAeError(f"{label}: {error}") from None
        name = storage.file_name(data_href)
        if name != Path(storage.file_name(header_href)).stem or Path(name).suffix[1:].isalpha():
            name = Path(name.removesuffix(".gz")).stem
        self._mask = RasterScene(masks[0], "GTiff") if (masks := _sidecars(data_href, ".msk")) else None
        super().__init__(data_href, layout, replace(meta, has_mask=bool(masks)), name)
        self.files = [data_href, header_href, *masks, *_sidecars(data_href, ".aux.xml")]
        size = storage.size(data_href)
        zipped = (
            header.get("file_compression") == "1" or data_href.lower().endswith(".gz") or size < layout.end
        )
        zipped = zipped and storage.read_bytes(data_href, 0, 3) == b"\x1f\x8b\x08"
        self._spool = spool_key(data_href, layout.end) if zipped else None
        if not zipped:
            self._check_size(size)
            unread = {"before": layout.offset, "after": size - layout.end}
            self.not_kept = [
                f"{count:,} bytes {where} the samples" for where, count in unread.items() if count
            ]

    def _check_size(self, size: int) -> None:
        if size < self._layout.end:
            data, header = (storage.file_name(file) for file in self.files[:2])
            raise HsiAeError(
                f"{data} holds {size:,} bytes but {header} describes {self._layout.end:,}; "
                "the file is incomplete"
            )

    def _open(self) -> Any:
        return spooled(self._spool, self._unzip) if self._spool else super()._open()

    def _unzip(self, target: IO[bytes]) -> None:
        try:
            with storage.open_binary(self._data) as file, gzip.open(file) as samples:
                # Reading on to the end is what checks the file's CRC.
                while target.tell() <= self._layout.end and (piece := samples.read(CHUNK_BYTES)):
                    target.write(piece)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise HsiAeError(f"{storage.redact(self._data)} is damaged or incomplete: {error}") from None
        self._check_size(target.tell())

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return self._mask.read(window, [0])[0] > 0 if self._mask else None


def with_header(meta: Metadata, header: Mapping[str, str]) -> Metadata:
    """The metadata with what a header says of the bands, of nodata and of the scene as a whole."""
    count = len(meta.bands)
    bands = list(meta.bands)
    used = {*LAYOUT_KEYS, *GRID_KEYS, *TAG_LISTS, *FIELD_LISTS, "data_ignore_value"}
    if len(names := split_list(header.get("band_names", ""))) == count:
        used.add("band_names")
        bands = [
            band if as_member(band.name or "") == name else replace(band, name=name or None)
            for band, name in zip(bands, names, strict=True)
        ]
    for key in (*TAG_LISTS, *FIELD_LISTS):
        if key in header:
            values = _band_list(header, key, count)
            bands = [_with_value(band, key, text, header) for band, text in zip(bands, values, strict=True)]
    nodata = _number(header, "data_ignore_value") if "data_ignore_value" in header else meta.nodata
    known = {key.lower() for key in meta.tags}
    tags = {key: unbraced(value) for key, value in header.items() if key not in used | known}
    return interpret(replace(meta, bands=tuple(bands), nodata=nodata, tags=meta.tags | tags))


def as_member(text: str) -> str:
    """Text without the characters that a list cannot hold."""
    return " ".join(text.translate(str.maketrans("{},;=", "()__:")).split())


def georeference(header: Mapping[str, str], count: int = 1, sidecar: bytes = b"") -> Metadata:
    """What GDAL makes of a header's grid and of an .aux.xml file, as the metadata of a one-pixel scene."""
    grid = {key.replace("_", " "): " ".join(header[key].split()) for key in GRID_KEYS if key in header}
    text = format_header({"samples": "1", "lines": "1", "bands": str(count), "data type": "1", **grid})
    files = {"pixel.hdr": text.encode(), "pixel.aux.xml": sidecar, "pixel": bytes(count + 2)}
    folder = uuid.uuid4().hex
    with ExitStack() as stack:
        for name, content in files.items():
            if content:
                file = stack.enter_context(MemoryFile(content, dirname=folder, filename=name))
        meta = gdal.describe(stack.enter_context(gdal.open_dataset(file.name, driver="ENVI")))
    if "map_info" in header and not (meta.transform or meta.crs):
        raise HsiAeError(f"map info = {header['map_info']} describes no grid")
    # GDAL repeats each band's name in a tag, and does not know that ENVI's control points are degrees.
    tags = {key: text for key, text in meta.tags.items() if not key.removeprefix("Band_").isdigit()}
    return replace(meta, tags=tags, gcp_crs=meta.gcp_crs or (CRS.from_epsg(4326) if meta.gcps else None))


def _describe(header: Mapping[str, str], data_href: str) -> tuple[Layout, Metadata]:
    if "spectral library" in header.get("file_type", "").lower():
        raise HsiAeError("this is a spectral library, not a scene")
    if any(key.endswith("frame_offsets") and text.strip("{}0, ") for key, text in header.items()):
        raise HsiAeError("frame offsets are not supported")
    header = {"interleave": "bsq", "byte_order": "0", "header_offset": "0", **header}
    count, height, width, code, order, offset = (
        _whole(header, key)
        for key in ("bands", "lines", "samples", "data_type", "byte_order", "header_offset")
    )
    interleave = unbraced(header["interleave"]).strip("\"'").lower()
    choices: dict[str, tuple[Any, Any]] = {
        "data type": (code, DATA_TYPES),
        "byte order": (order, (0, 1)),
        "interleave": (interleave, INTERLEAVES),
    }
    for key, (value, allowed) in choices.items():
        if value not in allowed:
            raise HsiAeError(f"{key} is {value}, but must be one of {', '.join(map(str, allowed))}")
    dtype = np.dtype("<>"[order] + DATA_TYPES[code])
    Metadata.plain((count, height, width), dtype)
    sidecar = b"".join(map(storage.read_bytes, _sidecars(data_href, ".aux.xml")))
    meta = replace(georeference(header, count, sidecar), height=height, width=width, dtype=dtype)
    return replace(Layout.of(meta, INTERLEAVES[interleave], offset), dtype=dtype), with_header(meta, header)


def _sidecars(data_href: str, suffix: str) -> list[str]:
    return [data_href + suffix] if Path(data_href + suffix).is_file() else []


def _with_value(band: Band, key: str, text: str, header: Mapping[str, str]) -> Band:
    if key in FIELD_LISTS:
        return replace(band, **{FIELD_LISTS[key]: float(text)})  # type: ignore[arg-type]
    units = {
        name: unbraced(header[name])
        for name in ["wavelength_units"]
        if key == "wavelength" and name in header
    }
    return replace(band, tags=band.tags | {key: text} | units)


def _band_list(header: Mapping[str, str], key: str, count: int) -> list[str]:
    values = unbraced(header[key]).replace(",", " ").split()
    for text in values:
        if not math.isfinite(_number({key: text}, key)) and key in FIELD_LISTS:
            raise HsiAeError(f"{key.replace('_', ' ')} holds {text}")
    if len(values) == 1 and key != "wavelength":
        return values * count
    if len(values) != count:
        raise HsiAeError(f"{key.replace('_', ' ')} lists {len(values)} values for {count} bands")
    return values


def _number(header: Mapping[str, str], key: str) -> float:
    if key not in header:
        raise HsiAeError(f"the header has no {key.replace('_', ' ')}")
    try:
        return float(unbraced(header[key]))
    except ValueError:
        raise HsiAeError(f"{key.replace('_', ' ')} holds {header[key]!r}, which is not a number") from None


def _whole(header: Mapping[str, str], key: str) -> int:
    number = _number(header, key)
    if number < 0 or not number.is_integer():
        raise HsiAeError(f"{key.replace('_', ' ')} is {header[key]}, but must be a whole number")
    return int(number)
