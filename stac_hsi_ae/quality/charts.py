"""The line charts of an evaluation's report."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stac_hsi_ae.quality.levels import Levels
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

_RMSE_STYLE: dict[str, Any] = {"label": "RMSE", "color": _BLUE}
_BIAS_STYLE: dict[str, Any] = {"label": "Bias", "color": _ORANGE}
_NOISE_STYLE: dict[str, Any] = {"label": "Noise (one standard deviation)", "color": _GREY}
_MAX_ERROR_STYLE: dict[str, Any] = {"label": "Maximum error", "color": _ORANGE}
_BOUND_STYLE: dict[str, Any] = {"label": "Largest bound", "color": "black", "linestyle": ":", "linewidth": 1}


def brightness_chart(result: Evaluation) -> Figure:
    """Draw the RMSE and the bias against brightness, in stored units beside the noise, and in multiples of it."""
    chart = Figure(figsize=(11, 3.4), layout="constrained")
    absolute, relative = chart.subplots(1, 2, sharex=True)
    lines = (
        (absolute, "noise", _NOISE_STYLE),
        (absolute, "rmse", _RMSE_STYLE),
        (absolute, "bias", _BIAS_STYLE),
        (relative, "error_over_noise", _RMSE_STYLE),
        (relative, "bias_over_noise", _BIAS_STYLE),
    )
    levels: list[Any] = result["by_brightness"]
    for axes, key, style in lines:
        values = np.array([level[key] for level in levels], float)
        axes.plot([level["brightness"] for level in levels], values, marker="o", **style)
    relative.axhline(1, **_NOISE_STYLE)
    for axes, unit in ((absolute, "Stored units"), (relative, "Multiples of the noise")):
        axes.axhline(0, color="black", linewidth=0.5)
        axes.set(xlabel="Brightness", ylabel=unit)
        _tidy(axes)
    chart.legend(*absolute.get_legend_handles_labels(), loc="outside upper left", ncols=3, frameon=False)
    return chart


def error_chart(result: Evaluation, meta: Metadata) -> Figure:
    """Draw each band's RMSE and maximum error, against its bound and its noise."""
    # None becomes NaN, which leaves a gap in the line.
    rmse = np.array(result["band_rmse"], float)
    lines = [(np.array(result["band_max_error"], float), _MAX_ERROR_STYLE)]
    if result["bound"] is not None:
        lines.append((np.where(np.isnan(rmse), np.nan, result["bound"]), _BOUND_STYLE))
    lines += [(np.array(result["band_noise"], float), _NOISE_STYLE), (rmse, _RMSE_STYLE)]
    return _sizes_by_band(lines, meta)


def darkest_chart(levels: Levels, meta: Metadata) -> Figure:
    """Draw each band's RMSE and the size of its bias in the darkest pixels, against its noise there."""
    noise = np.where(levels.is_measured, levels.noise[0], np.nan)
    bias_style = _BIAS_STYLE | {"label": "Size of the bias", "linewidth": 1}
    lines = [(np.abs(levels.bias[0]), bias_style), (noise, _NOISE_STYLE), (levels.rmse[0], _RMSE_STYLE)]
    return _sizes_by_band(lines, meta)


def spectrum_chart(source: np.ndarray, product: np.ndarray, noise: np.ndarray, meta: Metadata) -> Figure:
    """Draw one pixel's spectrum in the source and in the product, above their difference and the noise."""
    chart = Figure(figsize=(5.5, 4), layout="constrained")
    top, bottom = chart.subplots(2, sharex=True, height_ratios=(2, 1))
    _plot_by_band(top, meta, source, label="Source", color=_LIGHT_GREY, linewidth=3.5)
    _plot_by_band(top, meta, product, label="Product", color=_BLUE, linewidth=1)
    _plot_by_band(bottom, meta, product - source, color=_ORANGE, linewidth=1)
    positions, noise = _along_spectrum(meta, noise)
    bottom.fill_between(positions, -noise, noise, color=_LIGHT_GREY, alpha=0.6, linewidth=0)
    top.set(xlabel="", ylabel="Stored units")
    bottom.set_ylabel("Error")
    chart.legend(loc="outside upper left", ncols=2, frameon=False)
    return chart


def _sizes_by_band(lines: list[tuple[np.ndarray, dict[str, Any]]], meta: Metadata) -> Figure:
    """Draw lines of values that are not negative, each with its style."""
    chart = Figure(figsize=(11, 3.4), layout="constrained")
    axes = chart.subplots()
    drawn = np.concatenate([values for values, _ in lines])
    positive = drawn[drawn > 0]
    is_logarithmic = len(positive) > 0 and positive.max() > _LOG_SCALE_RATIO * np.median(positive)
    for values, style in lines:
        _plot_by_band(axes, meta, np.where(is_logarithmic & (values == 0), np.nan, values), **style)
    if is_logarithmic:
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
    axes.set_ylabel("Stored units")
    chart.legend(loc="outside upper left", ncols=len(lines), frameon=False)
    return chart


def _plot_by_band(axes: Axes, meta: Metadata, values: np.ndarray, **style: Any) -> None:
    positions, values = _along_spectrum(meta, values)
    # A value between two gaps has no line, so it gets a marker.
    is_gap = np.pad(np.isnan(values), 1, constant_values=True)
    is_marked = (is_gap[:-2] & is_gap[2:] & ~is_gap[1:-1]) | (len(meta.bands) <= _FEW_BANDS)
    axes.plot(
        positions, values, marker="o" if is_marked.any() else None, markersize=4, markevery=is_marked, **style
    )
    axes.set_xlabel("Band" if meta.wavelengths is None else "Wavelength (nm)")
    _tidy(axes)


def _along_spectrum(meta: Metadata, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each band's position and value, with NaN put in to break a line where wavelengths are missing."""
    if meta.wavelengths is None:
        return np.arange(1.0, len(meta.bands) + 1), values
    positions = meta.wavelengths * _NANOMETRES_PER_MICROMETRE
    if len(positions) <= _FEW_BANDS:
        return positions, values
    steps = np.abs(np.diff(positions))
    gaps = np.flatnonzero(steps > _GAP_RATIO * np.median(steps)) + 1
    return np.insert(positions, gaps, np.nan), np.insert(values, gaps, np.nan)


def _tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
