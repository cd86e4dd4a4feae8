"""Which blocks of a TIFF are written again and where, and that plan as the JSON of ``Placement.details``."""

import math
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from stac_hsi_ae.delivery.formats.tiff.grid import Grid
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.metadata import Metadata

# The bytes before and after each block of a COG, which repeat the block's size and its last bytes.
FRAME_BYTES = 4
# The blocks of one file. Each takes some tens of bytes of memory while the file is filled.
MAX_BLOCKS = 1 << 23
# The pages that are written or moved, unless each is a band: the cube, overviews that halve it down to a pixel,
# and a mask for each.
MAX_PAGES = 64
# The bytes of a COG's compressed masks, which are copied when its blocks move.
MAX_MASK_BYTES = 256 << 20


@dataclass(frozen=True)
class Table:
    """The offsets or the byte counts of a page's blocks.

    Attributes
    ----------
    entry : int
        The position of the tag's entry in its directory.
    position : int
        The position of the first value.
    width : int
        The bytes of each value.
    length : int
        The number of values.
    """

    entry: int
    position: int
    width: int
    length: int

    @property
    def nbytes(self) -> int:
        """The bytes of all values."""
        return self.width * self.length


@dataclass(frozen=True)
class Compression:
    """How GDAL is to compress blocks: its name for the method, the TIFF predictor, and DEFLATE's level."""

    method: str
    predictor: int
    level: int


@dataclass(frozen=True)
class Resampling:
    """How an overview is computed: rasterio's name for the method, and whether from the overview before it."""

    method: str
    is_cascaded: bool


@dataclass(frozen=True)
class Page:
    """A page with blocks to write or to move.

    Attributes
    ----------
    offsets, counts : Table
        Where its blocks lie, and their sizes.
    grid : Grid or None
        None for a COG's mask, whose blocks are kept and only move with those of its image.
    compression : Compression or None
        None if the samples are stored as they are.
    resampling : Resampling or None
        None for the cube itself.
    band : int or None
        The band that the page holds, counted from 0, or None if it holds all.
    """

    offsets: Table
    counts: Table
    grid: Grid | None = None
    compression: Compression | None = None
    resampling: Resampling | None = None
    band: int | None = None


@dataclass(frozen=True)
class Plan:
    """All that is needed to put the blocks back. Blocks are numbered through all the pages in turn.

    Attributes
    ----------
    pages : list of Page
        The cube, its overviews from the largest down, and masks. Any of them may be absent. Or else one
        page for each band.
    order : ndarray of shape (n_written,)
        The blocks to write, in the order in which they lie. The others are sparse, or are kept.
    room : ndarray of shape (n_runs, 2)
        The start and the end of each run of bytes that those blocks filled.
    padded : ndarray of shape (n_padded,)
        The uncompressed tiles whose padding repeats ``padding``, in rising order.
    padding : bytes
        One sample as it is stored, which is the nodata value.
    byte_order : {"<", ">"}
        That of the file.
    is_bigtiff : bool
        Whether the file has offsets of 64 bits.
    frame_bytes : int
        ``FRAME_BYTES`` if each block has a COG's leader and trailer, and otherwise 0.
    """

    pages: list[Page]
    order: np.ndarray
    room: np.ndarray
    padded: np.ndarray
    padding: bytes
    byte_order: str
    is_bigtiff: bool
    frame_bytes: int

    @property
    def is_compressed(self) -> bool:
        """Whether the blocks may come out in other sizes than they had."""
        return any(page.compression for page in self.pages)

    def to_details(self) -> dict[str, Any]:
        """Give the plan as plain JSON."""
        return {
            "pages": [_page_to_json(page) for page in self.pages],
            "order": _to_steps(self.order),
            "room": _to_steps(self.room.ravel()),
            "padded": _to_steps(self.padded),
            "padding": self.padding.hex(),
            "big_endian": self.byte_order == ">",
            "bigtiff": self.is_bigtiff,
            "framed": bool(self.frame_bytes),
        }

    @classmethod
    def from_details(cls, details: dict[str, Any], meta: Metadata, file_size: int) -> "Plan":
        """Read a stranger's plan, and raise ``DamagedError`` unless it fits the samples and the file."""
        try:
            byte_order: Literal["<", ">"] = ">" if details["big_endian"] else "<"
            dtype = meta.dtype.newbyteorder(byte_order)
            plan = cls(
                [_page_from_json(entry, meta.shape[0], dtype) for entry in details["pages"]],
                _from_steps(details["order"]),
                _from_steps(details["room"]).reshape(-1, 2),
                _from_steps(details["padded"]),
                bytes.fromhex(details["padding"]),
                byte_order,
                bool(details["bigtiff"]),
                FRAME_BYTES if details["framed"] else 0,
            )
            plan.check(meta, file_size)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise DamagedError(f"the layout of a TIFF is invalid: {error}") from None
        return plan

    def check(self, meta: Metadata, file_size: int) -> None:
        """Raise ``ValueError`` unless the plan fits the samples and a file of this size."""
        n_blocks = sum(page.offsets.length for page in self.pages)
        max_pages = max(MAX_PAGES, meta.shape[0])
        if not 0 < len(self.pages) <= max_pages or n_blocks > MAX_BLOCKS:
            raise ValueError(f"it must have 1 to {max_pages} pages and at most {MAX_BLOCKS:,} blocks")
        for page in self.pages:
            _check_page(page, file_size)
        _check_shapes(self.pages, meta.shape)
        if (self.order >= n_blocks).any() or np.bincount(self.order, minlength=1).max() > 1:
            raise ValueError("a block is unknown or is listed twice")
        edges = self.room.ravel()
        if not len(edges) or (np.diff(edges) <= 0).any() or edges[-1] > file_size:
            raise ValueError("the room for the blocks does not lie in the file")
        if len(self.padding) != meta.dtype.itemsize or not np.isin(self.padded, self.order).all():
            raise ValueError("the padding does not fit the blocks")


def page_slices(pages: list[Page]) -> list[slice]:
    """Give the numbers that each page's blocks have in a plan."""
    starts = np.cumsum([0, *(page.offsets.length for page in pages)]).tolist()
    return [slice(start, end) for start, end in pairwise(starts)]


def _check_page(page: Page, file_size: int) -> None:
    if page.grid is not None:
        page.grid.check(page.compression is not None)
    length = page.offsets.length if page.grid is None else len(page.grid)
    for table in (page.offsets, page.counts):
        if table.width not in (2, 4, 8) or table.length != length:
            raise ValueError("a table does not list the image's blocks")
        if max(table.entry, table.position + table.nbytes) > file_size:
            raise ValueError("a table lies beyond the end of the file")


def _check_shapes(pages: list[Page], shape: tuple[int, int, int]) -> None:
    """Require the cube's shape of the cube, and each overview to be smaller than the image before it."""
    if any(page.band is not None for page in pages):
        found = [(page.band, page.grid and page.grid.shape, page.resampling) for page in pages]
        if found != [(band, (1, *shape[1:]), None) for band in range(shape[0])]:
            raise ValueError("its pages are not the bands of the samples")
        return
    before = shape
    for index, page in enumerate(pages):
        if page.grid is None:
            continue
        if page.resampling is None:
            if index or page.grid.shape != shape:
                raise ValueError("an image does not have the shape of the samples")
        elif not is_overview_shape(page.grid.shape, before):
            raise ValueError("an overview is not smaller than the image before it")
        before = page.grid.shape


def is_overview_shape(shape: tuple[int, int, int], larger: tuple[int, int, int]) -> bool:
    """Tell whether an image has the bands of a larger one, and at most three quarters of its pixels."""
    fits = shape[0] == larger[0] and shape[1] <= larger[1] and shape[2] <= larger[2]
    return fits and math.prod(shape) <= 0.75 * math.prod(larger)


def _page_to_json(page: Page) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "offsets": list(asdict(page.offsets).values()),
        "counts": list(asdict(page.counts).values()),
    }
    if page.grid is not None:
        entry["size"] = list(page.grid.shape[1:])
        entry["tile" if page.grid.is_tiled else "strip"] = list(page.grid.block)
        entry["by_pixel"] = page.grid.is_by_pixel
    if page.band is not None:
        entry["band"] = page.band
    if page.compression:
        entry["compression"] = list(asdict(page.compression).values())
    if page.resampling:
        entry["resampling"] = list(asdict(page.resampling).values())
    return entry


def _page_from_json(entry: dict[str, Any], bands: int, dtype: np.dtype) -> Page:
    tables = Table(*_counts(entry["offsets"])), Table(*_counts(entry["counts"]))
    if "size" not in entry:
        return Page(*tables)
    rows, columns = _counts(entry["size"])
    is_tiled = "tile" in entry
    block_rows, block_columns = _counts(entry["tile" if is_tiled else "strip"])
    band = _counts([entry["band"]])[0] if "band" in entry else None
    shape = (bands if band is None else 1, rows, columns)
    grid = Grid(shape, (block_rows, block_columns), dtype, is_tiled, bool(entry["by_pixel"]))
    compression = Compression(*entry["compression"]) if "compression" in entry else None
    resampling = Resampling(*entry["resampling"]) if "resampling" in entry else None
    return Page(*tables, grid, compression, resampling, band)


def _counts(values: list[Any]) -> list[int]:
    if not all(type(value) is int and 0 <= value < 2**63 for value in values):
        raise ValueError("a size or a position is no count")
    return values


def _to_steps(values: np.ndarray) -> list[int]:
    """Write a series as pairs of a step from the value before, or from 0, and how often it is taken."""
    if not len(values):
        return []
    steps = np.diff(values, prepend=0)
    starts = np.flatnonzero(np.r_[True, steps[1:] != steps[:-1]])
    return np.column_stack([steps[starts], np.diff(starts, append=len(steps))]).ravel().tolist()


def _from_steps(pairs: list[Any]) -> np.ndarray:
    steps, repeats = pairs[::2], _counts(pairs[1::2])
    # The room has two edges for each block at most.
    if len(steps) != len(repeats) or sum(repeats) > 2 * MAX_BLOCKS or not set(map(type, steps)) <= {int}:
        raise ValueError("a series is malformed or too long")
    values = np.repeat(np.array(steps, np.int64), np.array(repeats, np.int64)).cumsum()
    if (values < 0).any():  # A sum that overflows is negative too.
        raise ValueError("a series falls below zero")
    return values
