"""Small pictures of a scene: every n-th pixel, gathered window by window and stretched to colours."""

import math
from collections.abc import Sequence

import numpy as np
from rasterio.windows import Window

# Values are divided by this before they are subtracted, so that the range of a float64 band cannot overflow.
# It is a power of two, so the division rounds nothing.
_HEADROOM = 4


def decimate(values: np.ndarray, window: Window, step: int, valid: np.ndarray | None = None) -> np.ndarray:
    """Take the pixels of a window that lie in every ``step``-th row and column of the scene.

    Parameters
    ----------
    values : ndarray of shape (..., window.height, window.width)
        The values of the window.
    window : Window
        Where they lie in the scene.
    step : int
        The distance between the pixels to take, counted from the scene's first row and column.
    valid : ndarray of bool in the shape of ``values``, optional
        Which values are valid. By default all are.

    Returns
    -------
    ndarray of float64
        The values of those pixels, with NaN for those that are not valid.
    """
    rows = slice(-window.row_off % step, None, step)
    columns = slice(-window.col_off % step, None, step)
    with np.errstate(invalid="ignore"):  # Casting a signalling NaN would warn.
        taken = values[..., rows, columns].astype(np.float64)
    if valid is not None:
        taken[~valid[..., rows, columns]] = np.nan
    return taken


class Picture:
    """Every ``step``-th row and column of a scene. Threads may fill separate windows at the same time.

    Parameters
    ----------
    n_planes : int
        The number of values for each pixel.
    scene_shape : tuple of int
        The height and width of the scene.
    step : int
        The distance between the scene's pixels that the picture shows.

    Attributes
    ----------
    planes : ndarray of float64 of shape (n_planes, n_rows, n_columns)
        The values, with NaN where they are not valid or not filled yet.
    """

    def __init__(self, n_planes: int, scene_shape: tuple[int, int], step: int) -> None:
        height, width = scene_shape
        self.step = step
        self.planes = np.full((n_planes, math.ceil(height / step), math.ceil(width / step)), np.nan)

    def fill(self, values: np.ndarray, window: Window, valid: np.ndarray | None = None) -> None:
        """Fill in a window from all of its values, which are as for ``decimate``."""
        self.paste(decimate(values, window, self.step, valid), window)

    def paste(self, decimated: np.ndarray, window: Window) -> None:
        """Fill in a window from what ``decimate`` took of it, perhaps in another process."""
        top = math.ceil(window.row_off / self.step)
        left = math.ceil(window.col_off / self.step)
        height, width = decimated.shape[-2:]
        self.planes[:, top : top + height, left : left + width] = decimated


def percentile_limits(plane: np.ndarray, clipped_percent: float = 2) -> tuple[float, float]:
    """Find the limits that leave ``clipped_percent`` of the finite values below, and as many above.

    Both limits are 0 if no value is finite.
    """
    values = plane[np.isfinite(plane)]
    if not len(values):
        return 0.0, 0.0
    low, high = np.percentile(values / _HEADROOM, [clipped_percent, 100 - clipped_percent])
    return float(low * _HEADROOM), float(high * _HEADROOM)


def plane_medians(planes: np.ndarray) -> np.ndarray:
    """Find the median of each plane's finite values, or 0 where it has none."""
    return np.array([percentile_limits(plane, 50)[0] for plane in planes])


def stretch_to_rgba(planes: np.ndarray, limits: Sequence[tuple[float, float]] | None = None) -> np.ndarray:
    """Stretch one grey plane, or a red, a green and a blue one, linearly to 8-bit colours.

    Parameters
    ----------
    planes : ndarray of shape (1 or 3, n_rows, n_columns)
        The values, with NaN where they are not valid.
    limits : list of (low, high), optional
        For each plane, the values that become 0 and 255. By default they are its ``percentile_limits``.

    Returns
    -------
    ndarray of uint8 of shape (4, n_rows, n_columns)
        Red, green, blue and alpha. A pixel is transparent if it is valid in no plane.
    """
    if limits is None:
        limits = [percentile_limits(plane) for plane in planes]
    valid = np.isfinite(planes)
    levels = np.zeros(planes.shape, np.uint8)
    for index, plane_limits in enumerate(limits):
        low, high = np.divide(plane_limits, _HEADROOM)
        if high > low:
            values = np.clip(planes[index, valid[index]] / _HEADROOM, low, high)
            levels[index, valid[index]] = 255 * ((values - low) / (high - low))
    rgba = np.empty((4, *planes.shape[1:]), np.uint8)
    rgba[:3] = levels
    rgba[3] = np.where(valid.any(axis=0), 255, 0)
    return rgba
