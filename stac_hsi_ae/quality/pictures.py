"""The pictures of a source, its product and their difference, gathered while the two are compared."""

import math
import threading

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.product.pictures import Picture

# A picture has at most about this many pixels, since the page holds up to fifteen of them inline.
_MAX_PIXELS = 1 << 19
# And at most this many along a side, which is the limit that a long, narrow flight line meets first.
_MAX_SIDE = 4096


class ComparisonPictures:
    """Small pictures of two scenes and of their errors. Threads may fill separate windows at once.

    Parameters
    ----------
    bands : list of int
        The bands to show, counted from 0.
    shape : tuple of int
        The height and width of the scenes.

    Attributes
    ----------
    step : int
        The distance between the pixels that are shown.
    source, product : Picture
        The samples of each scene in ``bands``.
    errors : ndarray of shape (2, n_rows, n_columns)
        The largest RMSE and the largest relative error among each ``step`` by ``step`` pixels, so that the loss
        of a small target shows.
    """

    def __init__(self, bands: list[int], shape: tuple[int, int]) -> None:
        self.bands = bands
        step_for_area = math.sqrt(math.prod(shape) / _MAX_PIXELS)
        step_for_side = max(shape) / _MAX_SIDE
        self.step = math.ceil(max(step_for_area, step_for_side))
        self.source = Picture(len(bands), shape, self.step)
        self.product = Picture(len(bands), shape, self.step)
        self.errors = np.full((2, *self.source.planes.shape[1:]), np.nan)
        self._lock = threading.Lock()

    def fill(self, window: Window, source: Block, product: Block, errors: np.ndarray) -> None:
        """Fill in a window from all bands of both scenes, and from its two errors as (2, row, column)."""
        for picture, block in ((self.source, source), (self.product, product)):
            valid = None if block.valid is None else block.valid[self.bands]
            picture.fill(block.samples[self.bands], window, valid)
        cells = [slice(None)]
        for axis, (start, stop) in enumerate(window.toranges(), 1):
            first_cell, last_cell = start // self.step, (stop - 1) // self.step
            cuts = np.maximum(np.arange(first_cell, last_cell + 1) * self.step - start, 0)
            errors = np.fmax.reduceat(errors, cuts, axis=axis)
            cells.append(slice(first_cell, last_cell + 1))
        # The cells on a window's edge are shared with the next window.
        with self._lock:
            self.errors[*cells] = np.fmax(self.errors[*cells], errors)
