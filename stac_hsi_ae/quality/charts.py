"""The line charts of an evaluation's report."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from stac_hsi_ae.quality.results import Evaluation
from stac_hsi_ae.scene.metadata import Metadata

# Up to this many bands are too few to pass for a curve, so each gets a marker and the line is never broken.
_FEW_BANDS = 30
# A step between bands that is this many times the median one is a gap, such as a water absorption left out.
_GAP_RATIO = 5
# An error this many times the median would flatten the other bands, so the axis becomes logarithmic.
_LOG_SCALE_RATIO = 10
_NANOMETRES_PER_MICROMETRE = 1000

_BLUE = "#1f6fb2"
_ORANGE = "#d95f02"
_GREY = "#6b7280"
_LIGHT_GREY = "#c4c9d1"


def error_chart(result: Evaluation, noise: np.ndarray, meta: Metadata) -> Figure:
    """Draw each band's RMSE and maximum error, against its bound and the deviation of its ``noise``."""
    chart = Figure(figsize=(11, 3.4), layout="constrained")
    axes = chart.subplots()
    # None becomes NaN, which leaves a gap in the line.
    rmse = np.array(result["band_rmse"], float)
    max_error = np.array(result["band_max_error"], float)
    is_empty = np.isnan(rmse)
    _plot_by_band(axes, meta, max_error, label="Maximum error", color=_ORANGE)
    if result["bound"] is not None:
        bound = np.where(is_empty, np.nan, result["bound"])
        _plot_by_band(axes, meta, bound, label="Largest bound", color="black", linestyle=":", linewidth=1)
    noise = np.where(is_empty, np.nan, noise)
    _plot_by_band(axes, meta, noise, label="Noise (one standard deviation)", color=_GREY)
    _plot_by_band(axes, meta, rmse, label="RMSE", color=_BLUE)

    drawn = np.concatenate([line.get_ydata() for line in axes.lines])
    positive = drawn[drawn > 0]
    if len(positive) and positive.max() > _LOG_SCALE_RATIO * np.median(positive):
        axes.set_yscale("log", nonpositive="mask")
    else:
        axes.set_ylim(bottom=0)
    axes.set_ylabel("Stored units")
    chart.legend(loc="outside upper left", ncols=4, frameon=False)
    return chart


def spectrum_chart(source: np.ndarray, product: np.ndarray, meta: Metadata) -> Figure:
    """Draw one pixel's spectrum in the source and in the product, above their difference."""
    chart = Figure(figsize=(5.5, 4), layout="constrained")
    top, bottom = chart.subplots(2, sharex=True, height_ratios=(3, 1))
    _plot_by_band(top, meta, source, label="Source", color=_LIGHT_GREY, linewidth=3.5)
    _plot_by_band(top, meta, product, label="Product", color=_BLUE, linewidth=1)
    _plot_by_band(bottom, meta, product - source, color=_ORANGE, linewidth=1)
    top.set(xlabel="", ylabel="Stored units")
    bottom.set_ylabel("Error")
    chart.legend(loc="outside upper left", ncols=2, frameon=False)
    return chart


def _plot_by_band(axes: Axes, meta: Metadata, values: ArrayLike, **style: Any) -> None:
    """Plot a value for each band along the spectrum, and break the line where wavelengths are missing."""
    if meta.wavelengths is None:
        positions = np.arange(1.0, len(meta.bands) + 1)
        axes.set_xlabel("Band")
    else:
        positions = meta.wavelengths * _NANOMETRES_PER_MICROMETRE
        axes.set_xlabel("Wavelength (nm)")
    if len(positions) <= _FEW_BANDS:
        axes.plot(positions, values, marker="o", **style)
    else:
        steps = np.abs(np.diff(positions))
        gaps = np.flatnonzero(steps > _GAP_RATIO * np.median(steps)) + 1
        axes.plot(np.insert(positions, gaps, np.nan), np.insert(values, gaps, np.nan), **style)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
