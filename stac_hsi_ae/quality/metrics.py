"""How far a product is from its source, measured in one pass over both."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.pixels.validity import undeclared_fill
from stac_hsi_ae.progress import bar
from stac_hsi_ae.quality.pictures import ComparisonPictures
from stac_hsi_ae.quality.sample import ComparisonSample
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import Metadata

# Samples to compare in one step. As float64 this many stay in the processor's cache.
_BATCH_SAMPLES = 1 << 17

# Gives the largest error that is allowed for decoded (band, row, column) samples, as ``Product.error_bounds``.
Bounds = Callable[[np.ndarray], np.ndarray]


class PixelError(NamedTuple):
    """The RMSE of one pixel over its bands. Such tuples order by it."""

    rmse: float
    row: int
    column: int


class BandPeaks(NamedTuple):
    """Each band's largest absolute error, with the place and the brightness of its pixel. All are (n_bands,)."""

    errors: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    brightness: np.ndarray

    def merged(self, other: "BandPeaks") -> "BandPeaks":
        """Keep the larger of each band, or of equal ones the first in the scene."""
        is_earlier = np.where(other.rows == self.rows, other.columns < self.columns, other.rows < self.rows)
        is_worse = np.where(other.errors == self.errors, is_earlier, other.errors > self.errors)
        return BandPeaks(*(np.where(is_worse, new, old) for old, new in zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class ErrorTotals:
    """Sums and maxima over the samples that are valid in both scenes. Adding two covers the pixels of both.

    Attributes
    ----------
    count : ndarray of int of shape (n_bands,)
        The number of such samples.
    squared_error, squared_signal : ndarray of shape (n_bands,)
        The sums of squares of the error and of the source.
    largest : BandPeaks
        The largest absolute errors.
    peak : float
        The largest magnitude in the source.
    validity_changes : int
        The number of samples that are valid in just one of the scenes.
    beyond_bounds : int
        The number of samples whose error exceeds its bound, if bounds were given.
    angle_sum, max_angle : float
        The sum and the largest of the pixels' spectral angles, in degrees.
    angle_count : int
        The number of pixels that have an angle, which takes a source spectrum that is not all 0.
    worst : PixelError or None
        The pixel that differs most.
    """

    count: np.ndarray
    squared_error: np.ndarray
    squared_signal: np.ndarray
    largest: BandPeaks
    peak: float = 0.0
    validity_changes: int = 0
    beyond_bounds: int = 0
    angle_sum: float = 0.0
    angle_count: int = 0
    max_angle: float = 0.0
    worst: PixelError | None = None

    @classmethod
    def empty(cls, n_bands: int) -> Self:
        """Make the totals of no pixels."""
        counts, sums = np.zeros(n_bands, np.int64), np.zeros(n_bands)
        return cls(counts, sums, sums, BandPeaks(sums, counts, counts, sums))

    def __add__(self, other: "ErrorTotals") -> "ErrorTotals":
        worst_pixels = [pixel for pixel in (self.worst, other.worst) if pixel is not None]
        return ErrorTotals(
            count=self.count + other.count,
            squared_error=self.squared_error + other.squared_error,
            squared_signal=self.squared_signal + other.squared_signal,
            largest=self.largest.merged(other.largest),
            peak=max(self.peak, other.peak),
            validity_changes=self.validity_changes + other.validity_changes,
            beyond_bounds=self.beyond_bounds + other.beyond_bounds,
            angle_sum=self.angle_sum + other.angle_sum,
            angle_count=self.angle_count + other.angle_count,
            max_angle=max(self.max_angle, other.max_angle),
            worst=max(worst_pixels, default=None),
        )

    @property
    def max_error(self) -> np.ndarray:
        """The largest absolute error of each band."""
        return self.largest.errors

    @property
    def band_rmse(self) -> np.ndarray:
        """The RMSE of each band, or NaN for one with no valid sample."""
        return np.sqrt(self.squared_error / np.where(self.count, self.count, np.nan))


def compare(
    source: Scene,
    product: Scene,
    pictures: ComparisonPictures | None = None,
    progress: bool | None = None,
    bounds: Bounds | None = None,
    sample: ComparisonSample | None = None,
) -> ErrorTotals:
    """Total the errors between two scenes of one shape, and fill in ``pictures`` and ``sample`` on the way."""
    n_bands, height, width = source.shape
    windows = source.chunks(tile=product.block_shape)
    totals = ErrorTotals.empty(n_bands)
    with bar(height * width, "comparing", "pixel", progress) as progress_bar:
        parts = map_threads(partial(_compare_window, source, product, pictures, bounds, sample), windows)
        for part, window in zip(parts, windows, strict=True):
            totals += part
            progress_bar.update(window.height * window.width)
    return totals


def _compare_window(
    source: Scene,
    product: Scene,
    pictures: ComparisonPictures | None,
    bounds: Bounds | None,
    sample: ComparisonSample | None,
    window: Window,
) -> ErrorTotals:
    original = source.read_block(window)
    decoded = product.read_block(window)
    n_bands = source.shape[0]
    before = original.samples.reshape(n_bands, -1)
    after = decoded.samples.reshape(n_bands, -1)
    valid, validity_changes = _shared_validity(original, decoded)

    brightness = pixel_brightness(original, source.meta)
    rows, columns = np.mgrid[window.toslices()].reshape(2, -1)

    totals = ErrorTotals.empty(n_bands)
    rmse, relative_error = np.empty((2, len(rows)))
    batch_pixels = max(_BATCH_SAMPLES // n_bands, 1)
    for start in range(0, len(rmse), batch_pixels):
        batch = slice(start, start + batch_pixels)
        batch_valid = None if valid is None else valid[:, batch]
        places = rows[batch], columns[batch], brightness.ravel()[batch]
        part, rmse[batch], relative_error[batch] = _compare_pixels(
            before[:, batch], after[:, batch], batch_valid, bounds, places
        )
        totals += part

    if pictures is not None:
        pictures.fill(window, original, decoded, np.reshape([rmse, relative_error], (2, *brightness.shape)))
    if sample is not None:
        sample.add(window, original, decoded, brightness)
    return replace(totals, validity_changes=validity_changes, worst=_worst_pixel(rmse, window))


def pixel_brightness(block: Block, meta: Metadata) -> np.ndarray:
    """Give each pixel's mean over its valid samples in the good bands, or NaN if it is empty or in a border."""
    is_good = np.array([band.good for band in meta.bands])
    bands = is_good if is_good.any() and not is_good.all() else slice(None)
    samples = block.samples[bands]
    if block.valid is None:
        means = samples.mean(axis=0, dtype=np.float64)
    else:
        valid = block.valid[bands]
        counts = valid.sum(axis=0, dtype=np.uint16)
        means = np.where(valid, samples, 0).sum(axis=0, dtype=np.float64) / np.where(counts, counts, np.nan)
    return np.where(undeclared_fill(block.samples), np.nan, means)


def _shared_validity(first: Block, second: Block) -> tuple[np.ndarray | None, int]:
    """Mark the (band, pixel) samples that are valid in both blocks, and count those valid in just one."""
    if first.valid is None and second.valid is None:
        return None, 0
    in_first = np.ones(first.samples.shape, bool) if first.valid is None else first.valid
    in_second = np.ones(second.samples.shape, bool) if second.valid is None else second.valid
    in_both = (in_first & in_second).reshape(len(in_first), -1)
    return in_both, int(np.count_nonzero(in_first != in_second))


def _worst_pixel(rmse: np.ndarray, window: Window) -> PixelError | None:
    if np.isnan(rmse).all():
        return None
    index = int(np.nanargmax(rmse))
    row, column = divmod(index, window.width)
    return PixelError(float(rmse[index]), window.row_off + row, window.col_off + column)


def _compare_pixels(
    before: np.ndarray,
    after: np.ndarray,
    valid: np.ndarray | None,
    bounds: Bounds | None,
    places: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[ErrorTotals, np.ndarray, np.ndarray]:
    """Give the totals of two (band, pixel) arrays, and each pixel's RMSE and relative error, or NaN if it has none.

    ``places`` holds the pixels' rows, columns and brightness.
    """
    n_bands, n_pixels = before.shape
    if valid is None:
        count_by_band = np.full(n_bands, n_pixels)
        count_by_pixel = np.full(n_pixels, n_bands)
    else:
        count_by_band = valid.sum(axis=1)
        count_by_pixel = np.where(valid.any(axis=0), valid.sum(axis=0), np.nan)
        before = np.where(valid, before, 0)
        after = np.where(valid, after, 0)

    signal = before.astype(np.float64)
    if before.dtype == after.dtype and before.dtype in (np.int64, np.uint64):
        # float64 does not hold every such value, though it holds their differences.
        error = (after - before).view(np.int64).astype(np.float64)
    else:
        error = after - signal
    distance = np.abs(error)
    beyond_bounds = 0
    if bounds is not None:
        beyond_bounds = int(np.count_nonzero(distance[:, None] > bounds(after[:, None])))
    squared_error_by_pixel = np.einsum("bp,bp->p", error, error)
    squared_signal_by_pixel = np.einsum("bp,bp->p", signal, signal)
    angles = _spectral_angles(signal, error, squared_signal_by_pixel, squared_error_by_pixel)
    worst = distance.argmax(axis=1)
    totals = ErrorTotals(
        count=count_by_band,
        squared_error=np.einsum("bp,bp->b", error, error),
        squared_signal=np.einsum("bp,bp->b", signal, signal),
        largest=BandPeaks(distance[np.arange(n_bands), worst], *(values[worst] for values in places)),
        peak=max(float(before.max()), -float(before.min())),
        beyond_bounds=beyond_bounds,
        angle_sum=float(angles.sum()),
        angle_count=len(angles),
        max_angle=float(angles.max(initial=0)),
    )
    squared_shares = squared_error_by_pixel / np.where(
        squared_signal_by_pixel, squared_signal_by_pixel, np.nan
    )
    return totals, np.sqrt(squared_error_by_pixel / count_by_pixel), np.sqrt(squared_shares)


def _spectral_angles(
    signal: np.ndarray, error: np.ndarray, squared_signal: np.ndarray, squared_error: np.ndarray
) -> np.ndarray:
    """Give the degrees between ``signal`` and ``signal + error``, for the pixels whose signal is not all 0.

    They come from the error's parts along and across the spectrum, since an arccosine near 1 loses small angles.
    """
    has_signal = squared_signal > 0
    length = np.sqrt(squared_signal[has_signal])
    along = np.einsum("bp,bp->p", signal, error)[has_signal] / length
    across = np.sqrt(np.maximum(squared_error[has_signal] - along**2, 0))
    return np.degrees(np.arctan2(across, length + along))
