"""Reading ENVI files: a text header beside raw samples, which may be gzipped."""

import gzip
import os
import zlib
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.formats.envi.metadata import Header, layout_and_metadata
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.formats.raw import RawScene
from stac_hsi_ae.scene.formats.spool import spool_key, spooled
from stac_hsi_ae.scene.windows import CHUNK_BYTES

_GZIP_SIGNATURE = b"\x1f\x8b\x08"


class EnviScene(RawScene):
    """The samples at ``href``, as described by ``header``, which was read from ``header_href``."""

    def __init__(self, href: str, header_href: str, header: Header) -> None:
        aux_href = _sidecar(href, ".aux.xml")
        mask_href = _sidecar(href, ".msk")
        try:
            layout, meta = layout_and_metadata(header, storage.read_bytes(aux_href) if aux_href else b"")
        except HsiAeError as error:
            raise HsiAeError(f"{storage.redact(header_href)}: {error}") from None
        self._header_href = header_href
        self._mask = RasterScene(mask_href, "GTiff") if mask_href else None

        size = storage.size(href)
        declares_gzip = header.get("file_compression") == "1" or storage.file_name(href).lower().endswith(
            ".gz"
        )
        self._spool_key: Hashable = None
        not_kept = []
        if (declares_gzip or size < layout.end) and _is_gzip(href):
            self._spool_key = spool_key([href], layout.end)
        else:
            _check_size(href, header_href, size, layout.end)
            unread = {"before": layout.offset, "after": size - layout.end}
            not_kept = [f"{count:,} bytes {where} the samples" for where, count in unread.items() if count]
        super().__init__(
            href,
            layout,
            replace(meta, has_mask=mask_href is not None),
            _scene_name(href, header_href),
            files=[file for file in (href, header_href, mask_href, aux_href) if file],
            cube_files=[layout.cube_file(href, "raw" if self._spool_key is None else "gzip")],
            not_kept=not_kept,
        )

    def _open_samples(self) -> BinaryIO:
        if self._spool_key is None:
            return super()._open_samples()
        return spooled(self._spool_key, self._unzip)

    def _unzip(self, spool: BinaryIO) -> None:
        href = self._samples_href
        try:
            with storage.open_binary(href) as file, gzip.open(file) as samples:
                # Reading on past the last sample is what checks the file's CRC.
                while spool.tell() <= self._layout.end and (piece := samples.read(CHUNK_BYTES)):
                    spool.write(piece)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise HsiAeError(f"{storage.redact(href)} is damaged or incomplete: {error}") from None
        _check_size(href, self._header_href, spool.tell(), self._layout.end)

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return self._mask.read(window, [0])[0] > 0 if self._mask else None


def _scene_name(href: str, header_href: str) -> str:
    """Drop the suffix from the file's name. In ``site v1.2`` beside ``site v1.2.hdr`` there is none to drop."""
    name = storage.file_name(href)
    if name == Path(storage.file_name(header_href)).stem and not Path(name).suffix[1:].isalpha():
        return name
    return Path(name.removesuffix(".gz")).stem


def _sidecar(href: str, suffix: str) -> str | None:
    """Find one of GDAL's sidecars. They are rare, so a server is not asked for them."""
    return href + suffix if not storage.is_remote(href) and os.path.isfile(href + suffix) else None


def _is_gzip(href: str) -> bool:
    return storage.read_bytes(href, 0, len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE


def _check_size(href: str, header_href: str, size: int, described: int) -> None:
    if size < described:
        raise HsiAeError(
            f"{storage.file_name(href)} holds {size:,} bytes but {storage.file_name(header_href)} describes "
            f"{described:,}; the file is incomplete"
        )
