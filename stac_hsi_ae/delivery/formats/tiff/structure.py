"""Reading where everything lies in a source's TIFF."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC, PLANARCONFIG

from stac_hsi_ae.delivery.formats.tiff.grid import Grid
from stac_hsi_ae.delivery.formats.tiff.plan import Table
from stac_hsi_ae.delivery.placement import Run
from stac_hsi_ae.scene.formats.gdal.pages import open_tiff

# GDAL gives the samples of these as they are stored. It turns others, such as CMYK and YCbCr, into RGB.
_PLAIN_PHOTOMETRICS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
# The bytes of a value, for the TIFF types that a table may have.
_TABLE_WIDTHS: dict[int, int] = {
    tifffile.DATATYPE.SHORT: 2,
    tifffile.DATATYPE.LONG: 4,
    tifffile.DATATYPE.LONG8: 8,
}
# GDAL describes a COG's layout in a few lines of text, which end within these first bytes of the file.
_COG_TEXT_BYTES = 256
_COG_FRAME_LINES = (b"BLOCK_LEADER=SIZE_AS_UINT4", b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED")


@dataclass(frozen=True)
class Directory:
    """One page of a TIFF: its tags as tifffile reads them, and the offset and the size of each block."""

    page: tifffile.TiffPage
    offsets: np.ndarray
    counts: np.ndarray

    def tables(self) -> tuple[Table, Table]:
        """Find the tables of offsets and of byte counts, or raise ``ValueError``."""
        kind = "Tile" if self.page.is_tiled else "Strip"
        tables = []
        for name in (f"{kind}Offsets", f"{kind}ByteCounts"):
            tag = self.page.tags.get(name)
            if tag is None or tag.dtype not in _TABLE_WIDTHS or tag.count != len(self.offsets):
                raise ValueError(f"its tag {name} is missing or malformed")
            tables.append(Table(tag.offset, tag.valueoffset, _TABLE_WIDTHS[tag.dtype], tag.count))
        return tables[0], tables[1]

    def grid(self, dtype: np.dtype) -> Grid:
        """Describe the blocks, or raise ``ValueError`` unless they hold samples of this type as they read."""
        page = self.page
        if page.dtype != dtype or page.bitspersample != 8 * dtype.itemsize:
            raise ValueError(f"its samples have {page.bitspersample} bits and are read as {dtype}")
        if page.photometric not in _PLAIN_PHOTOMETRICS or page.fillorder != 1 or page.imagedepth != 1:
            raise ValueError("its samples are converted as they are read")
        codes = [tag.code for tag in page.tags]
        # Tags up to SampleFormat say how samples are stored, and readers differ on which of two counts.
        if any(codes.count(code) > 1 for code in codes if code <= tifffile.TIFF.TAGS["SampleFormat"]):
            raise ValueError("it has a tag twice")
        if page.is_tiled:
            block = page.tilelength, page.tilewidth
        else:
            block = min(page.rowsperstrip, page.imagelength), page.imagewidth
        return Grid(
            (page.samplesperpixel, page.imagelength, page.imagewidth),
            block,
            dtype.newbyteorder(page.parent.byteorder),
            page.is_tiled,
            is_by_pixel=page.planarconfig == PLANARCONFIG.CONTIG,
        )

    def tag_runs(self) -> list[Run]:
        """List the bytes of the directory itself and of the values that lie outside it."""
        layout = self.page.parent.tiff
        size = layout.tagnosize + len(self.page.tags) * layout.tagsize + layout.offsetsize
        values = [(tag.valueoffset, tag.valuebytecount) for tag in self.page.tags]
        return [(self.page.offset, size), *(run for run in values if run[1] > layout.offsetsize)]


def read_directories(file: BinaryIO) -> list[Directory]:
    """Read all pages of an open TIFF, including those that hang below another."""
    with open_tiff(file) as tiff:
        directories = []
        for page in _with_subpages(tiff.pages):
            length = min(len(page.dataoffsets), len(page.databytecounts))
            offsets = np.array(page.dataoffsets[:length], np.int64)
            directories.append(Directory(page, offsets, np.array(page.databytecounts[:length], np.int64)))
        return directories


def _with_subpages(pages: tifffile.TiffPages) -> Iterator[tifffile.TiffPage]:
    for frame in pages:
        page = frame.aspage()
        yield page
        yield from (subpage.aspage() for subpage in page.pages or ())


def declares_frames(file: BinaryIO) -> bool:
    """Tell whether a file says that each block has a leader and a trailer, as GDAL's COGs do."""
    text = read_at(file, 0, _COG_TEXT_BYTES)
    return all(line in text for line in _COG_FRAME_LINES)


def read_at(file: BinaryIO, position: int, length: int) -> bytes:
    """Read some bytes of a file."""
    file.seek(position)
    return file.read(length)


def overlapping(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Mark the runs of bytes that share a byte with another of them."""
    present = np.flatnonzero(ends > starts)
    order = present[np.argsort(starts[present], kind="stable")]
    reach = np.maximum.accumulate(ends[order])
    is_shared = np.zeros(len(starts), bool)
    is_shared[order[1:]] = starts[order[1:]] < reach[:-1]
    is_shared[order[:-1]] |= ends[order[:-1]] > starts[order[1:]]
    return is_shared
