"""How far a product is from its source, measured in one pass over both."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.scene.base import Scene

_PICTURE_PIXELS = 1 << 19
_PICTURE_SIDE = 4096
_SAMPLES_AT_ONCE = 1 << 17  # as float64 these stay in the processor's cache


@dataclass
class Totals:
    """By band, over the samples that are valid in both scenes; and by pixel, for the spectral angle."""

    count: np.ndarray
    squared_error: np.ndarray
    squared_signal: np.ndarray
    max_error: np.ndarray
    peak: float = 0.0
    validity_changes: int = 0
    angle_sum: float = 0.0
    angle_count: int = 0
    max_angle: float = 0.0
    worst: tuple[float, int, int] = (-1.0, 0, 0)  # the RMSE, row and column of the pixel that differs most

    @classmethod
    def empty(cls, bands: int) -> "Totals":
        return cls(np.zeros(bands, np.int64), np.zeros(bands), np.zeros(bands), np.zeros(bands))

    def add(self, other: "Totals") -> None:
        for name in (
            "count",
            "squared_error",
            "squared_signal",
            "validity_changes",
            "angle_sum",
            "angle_count",
        ):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.max_error = np.maximum(self.max_error, other.max_error)
        for name in ("peak", "max_angle", "worst"):
            setattr(self, name, max(getattr(self, name), getattr(other, name)))

    @property
    def band_rmse(self) -> np.ndarray:
        """NaN for a band with no valid sample."""
        return np.sqrt(self.squared_error / np.where(self.count, self.count, np.nan))


@dataclass
class Pictures:
    """Every ``step``-th pixel of both scenes in some bands and of their RMSE, NaN where it is not valid."""

    bands: list[int]
    shape: tuple[int, int]
    step: int = field(init=False)

    def __post_init__(self) -> None:
        fits = max(math.sqrt(math.prod(self.shape) / _PICTURE_PIXELS), max(self.shape) / _PICTURE_SIDE)
        self.step = math.ceil(fits)
        self.source, self.product, (self.error,) = map(self.blank, (len(self.bands), len(self.bands), 1))

    def blank(self, planes: int) -> np.ndarray:
        return np.full((planes, *(-(-side // self.step) for side in self.shape)), np.nan)

    def paste(self, target: np.ndarray, block: np.ndarray, window: Window) -> None:
        """Copy the pixels of a window's block that the pictures show."""
        shown = block[..., -window.row_off % self.step :: self.step, -window.col_off % self.step :: self.step]
        top, left = -(-window.row_off // self.step), -(-window.col_off // self.step)
        target[..., top : top + shown.shape[-2], left : left + shown.shape[-1]] = shown


def compare(
    source: Scene, product: Scene, pictures: Pictures | None = None, advance: Callable[[int], object] = int
) -> Totals:
    """``advance`` is called with each chunk's number of pixels."""
    windows = source.chunks(tile=product.block_shape)
    totals = Totals.empty(source.shape[0])
    parts = map_threads(lambda window: _compare_window(source, product, window, pictures), windows)
    for part, window in zip(parts, windows, strict=True):
        totals.add(part)
        advance(window.height * window.width)
    return totals


def _compare_window(source: Scene, product: Scene, window: Window, pictures: Pictures | None) -> Totals:
    old, new = source.read_block(window), product.read_block(window)
    before, was_valid, after, is_valid = old.samples, old.valid, new.samples, new.valid
    count, pixels = len(before), window.height * window.width
    totals, valid = Totals.empty(count), None
    if was_valid is not None or is_valid is not None:
        first, second = (
            np.ones(before.shape, bool) if mask is None else mask for mask in (was_valid, is_valid)
        )
        totals.validity_changes, valid = int(np.count_nonzero(first != second)), first & second
    rmse = np.empty(pixels)
    step = max(_SAMPLES_AT_ONCE // count, 1)
    for start in range(0, pixels, step):
        some = (slice(None), slice(start, start + step))
        part, rmse[some[1]] = _compare_pixels(
            before.reshape(count, -1)[some],
            after.reshape(count, -1)[some],
            None if valid is None else valid.reshape(count, -1)[some],
        )
        totals.add(part)
    row, column = divmod(int(np.nan_to_num(rmse, nan=-1).argmax()), window.width)
    if not np.isnan(rmse).all():
        totals.worst = (float(np.nanmax(rmse)), window.row_off + row, window.col_off + column)
    if pictures:
        pictures.paste(pictures.error, rmse.reshape(window.height, window.width), window)
        for target, block, mask in (
            (pictures.source, before, was_valid),
            (pictures.product, after, is_valid),
        ):
            shown = block[pictures.bands]
            pictures.paste(
                target, shown if mask is None else np.where(mask[pictures.bands], shown, np.nan), window
            )
    return totals


def _compare_pixels(
    before: np.ndarray, after: np.ndarray, valid: np.ndarray | None
) -> tuple[Totals, np.ndarray]:
    """The totals of (band, pixel) arrays, and each pixel's RMSE."""
    if valid is not None:
        before, after = np.where(valid, before, 0), np.where(valid, after, 0)
    signal = before.astype(np.float64)
    if before.dtype == after.dtype and before.dtype.kind != "f" and before.itemsize == 8:
        # float64 does not hold every such value, though it holds their differences.
        error = (after - before).view(np.int64).astype(np.float64)
    else:
        error = after - signal
    totals = Totals(
        np.full(len(signal), signal.shape[1]) if valid is None else valid.sum(axis=1),
        np.einsum("bp,bp->b", error, error),
        np.einsum("bp,bp->b", signal, signal),
        np.maximum(error.max(axis=1), -error.min(axis=1)),
        peak=max(float(before.max()), -float(before.min())),
    )
    energy, along, squared = (
        np.einsum("bp,bp->p", *pair) for pair in ((signal, signal), (signal, error), (error, error))
    )
    lit = energy > 0
    # From the error's parts across and along the spectrum, since an arccosine near 1 loses small angles.
    length = np.sqrt(energy[lit])
    parallel = along[lit] / length
    angles = np.degrees(np.arctan2(np.sqrt(np.maximum(squared[lit] - parallel**2, 0)), length + parallel))
    totals.angle_sum, totals.angle_count, totals.max_angle = (
        float(angles.sum()),
        len(angles),
        float(angles.max(initial=0)),
    )
    bands = len(signal) if valid is None else np.where(valid.any(axis=0), valid.sum(axis=0), np.nan)
    return totals, np.sqrt(squared / bands)
