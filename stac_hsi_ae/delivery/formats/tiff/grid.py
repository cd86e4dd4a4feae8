"""How an image in a TIFF is cut into strips or tiles."""

import math
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

# The side up to which a tile may be larger than its image, as the tiles of small overviews are.
MAX_SPARE_SIDE = 4096
# The bytes of one tile or compressed strip, which is held in memory as a whole.
MAX_BLOCK_BYTES = 1 << 30


@dataclass(frozen=True)
class Grid:
    """How an image is cut into blocks. They are numbered by plane, then by row, then by column.

    Attributes
    ----------
    shape : (int, int, int)
        The image's bands, rows and columns.
    block : (int, int)
        The rows and columns of a block.
    dtype : numpy.dtype
        The type of the samples, in the file's byte order.
    is_tiled : bool
        Whether the blocks are tiles, which are padded at the image's edges. The last strip is cut short.
    is_by_pixel : bool
        Whether all bands lie in one plane, pixel by pixel. Otherwise each band is a plane.
    """

    shape: tuple[int, int, int]
    block: tuple[int, int]
    dtype: np.dtype
    is_tiled: bool
    is_by_pixel: bool

    def __len__(self) -> int:
        return math.prod(self.counts)

    @property
    def depth(self) -> int:
        """The number of bands in a block."""
        return self.shape[0] if self.is_by_pixel else 1

    @property
    def counts(self) -> tuple[int, int, int]:
        """The numbers of planes, and of blocks down and across each."""
        bands, rows, columns = self.shape
        return bands // self.depth, math.ceil(rows / self.block[0]), math.ceil(columns / self.block[1])

    @property
    def row_bytes(self) -> int:
        """The uncompressed bytes of one row of a block."""
        return self.block[1] * self.depth * self.dtype.itemsize

    @property
    def block_bytes(self) -> int:
        """The uncompressed bytes of a whole block."""
        return self.block[0] * self.row_bytes

    def sizes(self) -> np.ndarray:
        """Give the uncompressed bytes of each block."""
        sizes = np.full(self.counts, self.block_bytes, np.int64)
        if not self.is_tiled:
            sizes[:, -1] = self.window(self.counts[1] - 1, 0).height * self.row_bytes
        return sizes.ravel()

    def window(self, down: int, across: int) -> Window:
        """Give the pixels of the image that lie in the blocks at one place."""
        rows, columns = self.block
        top, left = down * rows, across * columns
        return Window(left, top, min(columns, self.shape[2] - left), min(rows, self.shape[1] - top))

    def spanned(self, window: Window) -> tuple[range, range]:
        """Give the rows and the columns of blocks that a window touches."""
        (top, bottom), (left, right) = window.toranges()
        rows, columns = self.block
        return range(top // rows, math.ceil(bottom / rows)), range(
            left // columns, math.ceil(right / columns)
        )

    def check(self, is_compressed: bool) -> None:
        """Raise ``ValueError`` unless such blocks can be written in bounded time and memory."""
        _, rows, columns = self.shape
        if min(*self.shape, *self.block) < 1:
            raise ValueError("an image or its blocks are empty")
        if not self.is_tiled and (self.block[0] > rows or self.block[1] != columns):
            raise ValueError("its strips do not have the image's size")
        if self.block[0] > rows + MAX_SPARE_SIDE or self.block[1] > columns + MAX_SPARE_SIDE:
            raise ValueError("its tiles are far larger than the image")
        if (self.is_tiled or is_compressed) and self.block_bytes > MAX_BLOCK_BYTES:
            raise ValueError(f"one of its blocks holds more than {MAX_BLOCK_BYTES:,} bytes")
