"""The pixels that are kept while two scenes are compared: a random sample, and the darkest of the scene."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.pixels.sampling import uniform_draws

# The size of the random sample in pixels. A sixth of it gives a band's noise to about 5%.
_SAMPLED_PIXELS = 4096
# With very many bands the sample holds at most this many values, which bounds memory.
_SAMPLED_VALUES = 4_000_000
# The darkest pixels are kept apart, since the random sample of a large scene misses a small lake.
DARKEST_PIXELS = 256
# The rows down and columns across to each pixel's neighbours: first the adjacent ones, then those two away.
_NEIGHBOURS = ((1, 0), (0, 1), (2, 0), (0, 2))


@dataclass(frozen=True, eq=False)
class SampledPixels:
    """Some pixels of a source, with their errors and neighbours. NaN stands for a sample that is not valid.

    Attributes
    ----------
    numbers : ndarray of int of shape (n_pixels,)
        Each pixel's ``row * width + column``.
    brightness : ndarray of shape (n_pixels,)
        The mean of its samples in the source.
    layers : ndarray of shape (6, n_bands, n_pixels)
        The ``values``, the ``errors`` and the four ``changes``.
    """

    numbers: np.ndarray
    brightness: np.ndarray
    layers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, chosen: slice | np.ndarray) -> "SampledPixels":
        return SampledPixels(self.numbers[chosen], self.brightness[chosen], self.layers[..., chosen])

    @property
    def values(self) -> np.ndarray:
        """The source's samples, as (band, pixel)."""
        return self.layers[0]

    @property
    def errors(self) -> np.ndarray:
        """The product's samples less the source's, as (band, pixel)."""
        return self.layers[1]

    @property
    def changes(self) -> np.ndarray:
        """How the source changes to the neighbours at 1 and 2 pixels, as (distance, direction, band, pixel)."""
        return self.layers[2:].reshape(2, 2, *self.values.shape)


class ComparisonSample:
    """Gathers pixels window by window. Threads may add windows at once, and their order makes no difference.

    Parameters
    ----------
    shape : tuple of int
        The bands, rows and columns of the scenes.
    dtype : numpy.dtype
        The type of the source's samples.
    tile : tuple of int
        The rows and columns of a tile. Windows are whole tiles, so neighbours are taken from the same tile.
    """

    def __init__(self, shape: tuple[int, int, int], dtype: np.dtype, tile: tuple[int, int]) -> None:
        n_bands, height, self._width = shape
        self._tile = tile
        self._dtype = np.result_type(dtype, np.float32)
        size = min(_SAMPLED_PIXELS, _SAMPLED_VALUES // n_bands, height * self._width)
        self._random = _Lowest(size, n_bands, self._dtype)
        self._darkest = _Lowest(DARKEST_PIXELS, n_bands, self._dtype)

    def add(self, window: Window, source: Block, product: Block, brightness: np.ndarray) -> None:
        """Consider the pixels of a window. ``brightness`` (row, column) is NaN for those to leave out."""
        rows, columns = np.nonzero(np.isfinite(brightness))
        numbers = (rows + window.row_off) * self._width + columns + window.col_off
        brightness = brightness[rows, columns]

        def gather(chosen: np.ndarray) -> SampledPixels:
            layers = self._layers(source, product, rows[chosen], columns[chosen])
            return SampledPixels(numbers[chosen], brightness[chosen], layers)

        self._random.offer(uniform_draws(numbers, seed=0), numbers, gather)
        self._darkest.offer(brightness, numbers, gather)

    def random(self) -> SampledPixels:
        """Give the random sample, from dark to bright. That of a small scene has all of its pixels."""
        return self._random.by_brightness()

    def darkest(self) -> SampledPixels:
        """Give the darkest pixels of the scene, from dark to bright."""
        return self._darkest.by_brightness()

    def _layers(self, source: Block, product: Block, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        _, height, width = source.samples.shape
        tile_rows, tile_columns = self._tile
        layers = np.empty((2 + len(_NEIGHBOURS), len(source.samples), len(rows)), self._dtype)
        layers[0] = _take(source, rows, columns)
        layers[1] = _take(product, rows, columns)
        for layer, (down, across) in zip(layers[2:], _NEIGHBOURS, strict=True):
            is_inside = (rows + down < height) & (rows % tile_rows + down < tile_rows)
            is_inside &= (columns + across < width) & (columns % tile_columns + across < tile_columns)
            layer[:] = _take(source, rows + down * is_inside, columns + across * is_inside)
            layer[:, ~is_inside] = np.nan
        with np.errstate(over="ignore"):
            layers[1:] -= layers[0]
        return layers


def _take(block: Block, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Take pixels as (band, pixel), with NaN for the samples that are not valid."""
    places = rows * block.samples.shape[2] + columns
    samples = block.samples.reshape(len(block.samples), -1).take(places, axis=1)
    if block.valid is None:
        return samples
    return np.where(block.valid.reshape(len(samples), -1).take(places, axis=1), samples, np.nan)


class _Lowest:
    """The ``size`` pixels with the lowest keys among all that were offered. Their numbers settle ties."""

    def __init__(self, size: int, n_bands: int, dtype: np.dtype) -> None:
        self._keys = np.full(size, np.inf)  # Infinity marks a free place.
        layers = np.empty((2 + len(_NEIGHBOURS), n_bands, size), dtype)
        self._pixels = SampledPixels(np.zeros(size, np.int64), np.zeros(size), layers)
        self._lock = threading.Lock()

    def offer(
        self, keys: np.ndarray, numbers: np.ndarray, gather: Callable[[np.ndarray], SampledPixels]
    ) -> None:
        """Offer some pixels. ``gather`` is called with the indices of those that are taken."""
        size, kept = len(self._keys), self._pixels
        with self._lock:
            rivals = np.flatnonzero(keys <= self._keys.max())
            order = np.lexsort(
                (np.append(kept.numbers, numbers[rivals]), np.append(self._keys, keys[rivals]))
            )
            winners, losers = np.sort(order[:size]), np.sort(order[size:])
            chosen = rivals[winners[winners >= size] - size]
            places = losers[losers < size]
            new = gather(chosen)
            self._keys[places] = keys[chosen]
            kept.numbers[places] = new.numbers
            kept.brightness[places] = new.brightness
            kept.layers[..., places] = new.layers

    def by_brightness(self) -> SampledPixels:
        """Give the pixels from dark to bright."""
        order = np.lexsort((self._pixels.numbers, self._pixels.brightness))
        return self._pixels[order[np.isfinite(self._keys[order])]]
