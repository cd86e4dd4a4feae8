"""The self-contained HTML page of an evaluation."""

import base64
import io
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imsave
from rasterio.windows import Window

from stac_hsi_ae import __version__, storage
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.product.sampling import study_scene
from stac_hsi_ae.quality.evaluate import figure, summary
from stac_hsi_ae.quality.metrics import Pictures
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.selection import picture_bands

_MAX_CODES = 12
_FEW_BANDS = 30  # drawn as joined points
_BLUE, _ORANGE, _GREY = "#1f6fb2", "#d95f02", "#6b7280"


def blank_pictures(source: Scene) -> Pictures:
    """Pictures to fill, in true colour where there are wavelengths, and in bands that hold something."""
    count, height, width = source.shape
    read = source.read_block(Window(0, height // 2, min(width, 4096), 1))
    block, valid = read.samples, read.valid
    samples = np.ma.MaskedArray(block, False if valid is None else ~valid).reshape(count, -1)
    varied = np.ma.filled(samples.max(axis=1) > samples.min(axis=1), False)
    return Pictures(
        picture_bands(source.meta, varied & [band.good for band in source.meta.bands]), (height, width)
    )


def render(result: dict[str, Any], source: Scene, product: Product, pictures: Pictures) -> str:
    limits = [_limits(plane) for plane in pictures.source]
    error_top = _limits(pictures.error, 99.9)[1]
    spectra = {"Worst pixel": result["worst_pixel"]}
    if np.isfinite(pictures.error).any():
        middle = np.nanargmin(np.abs(pictures.error - np.nanmedian(pictures.error)))
        typical = [int(index) * pictures.step for index in np.unravel_index(middle, pictures.error.shape)]
        spectra = {"Typical pixel": typical, **spectra}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["figure"] = figure
    return environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        result=result,
        summary=summary(result),
        meta=product.meta,
        source=storage.redact(source.href or source.name),
        version=__version__,
        shown_bands=[band + 1 for band in pictures.bands],
        step=pictures.step,
        before=_colored(pictures.source, limits),
        after=_colored(pictures.product, limits),
        error_map=_png(colormaps["magma"](pictures.error / (error_top or 1), bytes=True)),
        error_scale=_png(colormaps["magma"](np.linspace(0, 1, 256)[None], bytes=True)),
        error_top=error_top,
        by_band=_error_by_band(result, source, product),
        spectra=[(title, *at, _spectra(source, product, *at)) for title, at in spectra.items() if at],
        codes=[_colored(code[None], [_limits(code)]) for code in _codes(product.codes, pictures)],
    )


def _codes(codes: Scene, pictures: Pictures) -> np.ndarray:
    count = min(codes.shape[0], _MAX_CODES)
    planes = pictures.blank(count)
    for window in codes.chunks():
        pictures.paste(planes, codes.read(window, range(count)), window)
    return planes


def _limits(plane: np.ndarray, top: float = 98) -> tuple[float, float]:
    values = plane[np.isfinite(plane)]
    low, high = np.percentile(values, [100 - top, top]) if len(values) else (0, 0)
    return float(low), float(high)


def _colored(planes: np.ndarray, limits: list[tuple[float, float]]) -> str:
    """One or three planes, stretched between their limits, and transparent where none is valid."""
    pixels = np.empty((*planes.shape[1:], 4), np.uint8)
    levels = [(plane - low) / (high - low or 1) for plane, (low, high) in zip(planes, limits, strict=True)]
    pixels[..., :3] = np.rint(255 * np.nan_to_num(np.dstack(levels)).clip(0, 1))
    pixels[..., 3] = 255 * np.isfinite(planes).any(axis=0)
    return _png(pixels)


def _png(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    imsave(buffer, pixels, format="png")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _svg(chart: Figure) -> str:
    buffer = io.BytesIO()
    for axes in chart.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    chart.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _plot(axes: Any, scene: Scene, values: Any, label: str | None, color: str, **style: Any) -> None:
    """Values by band along the spectrum, with the line broken where bands are missing."""
    centres = scene.meta.wavelengths
    x = np.arange(1.0, scene.shape[0] + 1) if centres is None else centres * 1000
    steps = np.abs(np.diff(x))
    gaps = np.flatnonzero(steps > (5 * np.median(steps) if len(x) > _FEW_BANDS else np.inf)) + 1
    y = np.broadcast_to(np.array(values, float), x.shape)
    marker = "o" if len(x) <= _FEW_BANDS else None
    axes.plot(*(np.insert(v, gaps, np.nan) for v in (x, y)), label=label, color=color, marker=marker, **style)
    axes.set_xlabel("Band" if centres is None else "Wavelength (nm)")


def _error_by_band(result: dict[str, Any], source: Scene, product: Product) -> str:
    chart = Figure(figsize=(11, 3.4), layout="constrained")
    axes = chart.subplots()
    live = np.array([1 if rmse is not None else np.nan for rmse in result["band_rmse"]])
    _plot(axes, product, result["band_max_error"], "Maximum error", _ORANGE)
    if result["bound"] is not None:
        _plot(axes, product, live * result["bound"], "Bound", "black", linestyle=":", linewidth=1)
    _plot(
        axes,
        product,
        live * study_scene(source, Request(), keep=False).noise,
        "Noise (one standard deviation)",
        _GREY,
    )
    _plot(axes, product, result["band_rmse"], "RMSE", _BLUE)
    drawn = np.concatenate([line.get_ydata() for line in axes.lines])
    drawn = drawn[drawn > 0]
    if len(drawn) and drawn.max() > 10 * np.median(drawn):  # a few noisy bands would flatten the rest
        axes.set_yscale("log", nonpositive="mask")
    else:
        axes.set_ylim(bottom=0)
    axes.set_ylabel("Stored units")
    chart.legend(loc="outside upper left", ncols=4, frameon=False)
    return _svg(chart)


def _spectra(source: Scene, product: Product, row: int, column: int) -> str:
    before, after = (
        (read.samples if read.valid is None else np.where(read.valid, read.samples, np.nan))
        .astype(float)
        .ravel()
        for read in (scene.read_block(Window(column, row, 1, 1)) for scene in (source, product))
    )
    chart = Figure(figsize=(5.5, 4), layout="constrained")
    top, bottom = chart.subplots(2, sharex=True, height_ratios=(3, 1))
    _plot(top, product, before, "Source", "#c4c9d1", linewidth=3.5)
    _plot(top, product, after, "Product", _BLUE, linewidth=1)
    _plot(bottom, product, after - before, None, _ORANGE, linewidth=1)
    top.set(xlabel="", ylabel="Stored units")
    bottom.set_ylabel("Error")
    chart.legend(loc="outside upper left", ncols=2, frameon=False)
    return _svg(chart)
