"""A TIFF that has one page a band, as tifffile, ImageJ, OME and some cameras write."""

import logging
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from xml.etree import ElementTree

import numpy as np
import tifffile
from rasterio.io import DatasetReader
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.cube_file import CubeFile
from stac_hsi_ae.scene.formats.axes import BAND_LAST, Axes, AxesOption, parse_axes, reorder, shown_axes
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.gdal.handles import DatasetPool
from stac_hsi_ae.scene.formats.gdal.pages import band_pages, described_bands, open_tiff, stated_shape
from stac_hsi_ae.scene.formats.gdal.sidecars import PAGES
from stac_hsi_ae.scene.formats.raw import Layout, RawScene
from stac_hsi_ae.scene.formats.spool import streamable
from stac_hsi_ae.scene.metadata import BAND_FIRST, Band, Metadata, check_limits
from stac_hsi_ae.scene.tag_parts import DESCRIPTION_KEY, without_layout
from stac_hsi_ae.scene.tags import interpret, wavelength_counts

# The bytes that are read from a page at once, at least. Opening it then costs less than reading it.
_PAGE_READ_BYTES = 1 << 20
# The samples along each axis from which their order is judged. As many pages are read for it.
_LATTICE_SIDE = 24
# The tag in which GDAL keeps a page's names, scales and tags.
_GDAL_METADATA_TAG = 42112
# What tifffile raises for a page or a description that is malformed.
_MALFORMED = (ValueError, LookupError, TypeError, OverflowError, struct.error, ElementTree.ParseError)

_log = logging.getLogger(__name__)


def open_pages(first: Scene, axes: AxesOption | None) -> Scene | None:
    """Open the pages of the TIFF of which GDAL has opened the ``first``, or give None if they are no cube."""
    href = str(first.href)
    with storage.open_binary(href) as file:
        try:
            with open_tiff(file) as tiff:
                return _open_pages(first, tiff, axes)
        except HsiAeError:
            raise
        except _MALFORMED as error:
            raise DamagedError(f"cannot read the pages of {storage.redact(href)}: {error}") from None


def _open_pages(first: Scene, tiff: tifffile.TiffFile, axes: AxesOption | None) -> Scene | None:
    href, label = str(first.href), storage.redact(str(first.href))
    all_pages = [page.aspage() for page in tiff.pages]
    pages = band_pages(all_pages)
    count = _count(tiff, pages, label)
    if count == 1:
        if others := sum(page.shape == pages[0].shape and not page.is_mask for page in all_pages[1:]):
            _log.warning("%s: only its first page is the scene; %d more are kept for restore", label, others)
        return None

    datasets = DatasetPool(href, "GTiff")
    meta = first.meta
    if pages[0] is not all_pages[0]:
        meta = datasets.run(partial(_page_metadata, pages[0].offset))
    shape = (count, meta.height, meta.width)
    stored = Layout(BAND_FIRST, shape, meta.dtype.newbyteorder(tiff.byteorder), pages[0].dataoffsets[0])
    is_one_run = _is_one_run(pages)
    if is_one_run and stored.end > tiff.filehandle.size:
        raise DamagedError(
            f"{label} holds {tiff.filehandle.size:,} bytes but describes {stored.end:,}; the file is incomplete"
        )

    def read_page(index: int) -> np.ndarray:
        plane, whole = np.empty((1, *shape[1:]), meta.dtype), Window(0, 0, shape[2], shape[1])
        if is_one_run:
            stored.read(tiff.filehandle, whole, [index], plane)
        else:
            datasets.run(partial(_read_pages, [pages[index].offset], whole, plane))
        return plane[0]

    order = parse_axes(axes, shape)[0] if axes else _order(tiff, shape, meta.tags, read_page)
    if order != BAND_FIRST and not is_one_run:
        raise HsiAeError(
            f"{label} holds an array of ({', '.join(order)}), which is read only if it is not compressed or tiled; "
            "save it so, or with its bands first, or pass `axes='band,row,column'` if each page is a band"
        )
    n_bands, height, width = reorder(shape, order, BAND_FIRST)
    check_limits((n_bands, height, width), meta.dtype)

    bands = [Band()] * n_bands
    if order == BAND_FIRST:
        for index, page in enumerate(pages):
            if _GDAL_METADATA_TAG in page.tags:
                bands[index] = _page_band(datasets.run(partial(_page_metadata, page.offset)), meta.tags)
    described, tags = described_bands(tiff, pages, bands)
    shared = without_layout(meta.tags)
    if len({page.description for page in pages}) == len(pages) > 1 and pages[1].description:
        shared = {key: text for key, text in shared.items() if key != DESCRIPTION_KEY}
    meta = interpret(
        replace(
            meta,
            height=height,
            width=width,
            bands=tuple(described),
            tags=tags | shared,
            has_mask=False,
            axes=order,
        )
    )

    if is_one_run:
        layout = replace(stored, order=order)
        return RawScene(
            href, layout, meta, first.name, files=first.files, cube_files=[layout.cube_file(href)]
        )
    return streamable(_PagedScene(first, meta, datasets, pages))


class _PagedScene(Scene):
    """Pages that GDAL reads, each as a dataset of its own."""

    def __init__(
        self, first: Scene, meta: Metadata, datasets: DatasetPool, pages: Sequence[tifffile.TiffPage]
    ) -> None:
        href = str(first.href)
        block_rows = pages[0].chunks[0]
        n_blocks = math.ceil(_PAGE_READ_BYTES / (block_rows * meta.width * meta.dtype.itemsize))
        super().__init__(
            meta,
            first.name,
            href,
            files=first.files,
            cube_files=[CubeFile(href, "tiff", tuple(range(len(pages))), variable=PAGES)],
            block_shape=(min(n_blocks * block_rows, meta.height), meta.width),
        )
        self._datasets = datasets
        self._offsets = [page.offset for page in pages]

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        samples = np.empty((len(bands), window.height, window.width), self.meta.dtype)
        offsets = [self._offsets[band] for band in bands]
        self._datasets.run(partial(_read_pages, offsets, window, samples))
        return samples


def _read_pages(offsets: Sequence[int], window: Window, out: np.ndarray, file: DatasetReader) -> None:
    for offset, plane in zip(offsets, out, strict=True):
        with _open_page(file, offset) as page:
            page.read(1, window=window, out=plane)


def _open_page(file: DatasetReader, offset: int) -> DatasetReader:
    return gdal.open_dataset(f"GTIFF_DIR:off:{offset}:{file.files[0]}", driver="GTiff")


def _page_metadata(offset: int, file: DatasetReader) -> Metadata:
    with _open_page(file, offset) as page:
        return gdal.read_metadata(page)


def _page_band(page: Metadata, shared: dict[str, str]) -> Band:
    """Describe a page's band, with those of the page's tags that differ from the first page's."""
    own = {key: text for key, text in page.tags.items() if key not in shared or shared[key] != text}
    return replace(page.bands[0], tags=own | page.bands[0].tags)


def _count(tiff: tifffile.TiffFile, pages: Sequence[tifffile.TiffPage], label: str) -> int:
    """Count the images. Above 4 GiB, ImageJ and tifffile let all of them follow a single page."""
    shape, _ = stated_shape(tiff)
    stated = math.prod(shape) // pages[0].size if pages[0].samplesperpixel == 1 else 0
    if stated <= len(pages):
        return len(pages)
    if len(pages) > 1:
        raise DamagedError(f"{label} has {len(pages)} pages but describes {stated}; the file is incomplete")
    # Other programs copy the description when they save the first page alone.
    is_followed = pages[0].dataoffsets[0] + 2 * pages[0].nbytes <= tiff.filehandle.size
    return stated if len(tiff.pages) == 1 and is_followed and _is_one_run(pages) else 1


def _is_one_run(pages: Sequence[tifffile.TiffPage]) -> bool:
    """Tell whether the samples of all pages follow each other in the file as they are."""
    start = pages[0].dataoffsets[0]
    return all(
        page.is_final and page.dataoffsets[0] == start + index * page.nbytes
        for index, page in enumerate(pages)
    )


def _order(
    tiff: tifffile.TiffFile,
    shape: Sequence[int],
    tags: dict[str, str],
    read_page: Callable[[int], np.ndarray],
) -> Axes:
    """Find what the pages are. tifffile saves an array of (row, column, band) as one page a row."""
    stated, letters = stated_shape(tiff)
    if tiff.is_imagej or stated != list(shape):
        return BAND_FIRST
    if "Y" in letters and "X" in letters:
        return BAND_LAST if letters.startswith("YX") else BAND_FIRST
    counts = wavelength_counts(tags)
    if (shape[0] in counts) != (shape[2] in counts):
        return BAND_FIRST if shape[0] in counts else BAND_LAST
    side = min(*shape, _LATTICE_SIDE)
    chosen, rows, columns = (np.linspace(0, length - 1, side, dtype=int) for length in shape)
    lattice = np.stack([read_page(index)[np.ix_(rows, columns)] for index in chosen.tolist()])
    return shown_axes(lattice) or BAND_FIRST
