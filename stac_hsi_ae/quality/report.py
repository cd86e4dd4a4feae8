"""The self-contained HTML page of an evaluation."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imsave
from rasterio.windows import Window

from stac_hsi_ae.product.pictures import Picture, percentile_limits, stretch_to_rgba
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.quality.charts import brightness_chart, darkest_chart, error_chart, spectrum_chart
from stac_hsi_ae.quality.measure import Measurement
from stac_hsi_ae.quality.metrics import pixel_brightness
from stac_hsi_ae.quality.pages import render_page
from stac_hsi_ae.quality.pictures import ComparisonPictures
from stac_hsi_ae.quality.text import (
    brightness_table,
    format_number,
    further_findings,
    noise_caveat,
    summary_rows,
)
from stac_hsi_ae.quality.verdict import worst_sample
from stac_hsi_ae.scene.base import Scene

# The most codes that get a picture, since each adds to the size of the page.
_MAX_CODES = 12
# The percentage of pixels above the error map's scale, so that a few outliers do not darken all the rest.
_CLIPPED_ERROR_PERCENT = 0.1
_ERROR_COLORS = colormaps["magma"]


def render_report(
    measurement: Measurement, source: Scene, product: Product, pictures: ComparisonPictures
) -> str:
    """Fill in the page, with every picture and chart inline."""
    result, levels = measurement.result, measurement.levels
    # Both scenes get the source's stretch, so that any difference between the pictures is the product's.
    limits = [percentile_limits(plane) for plane in pictures.source.planes]
    rmse, relative_error = pictures.errors
    by_band = {"The whole scene": error_chart(result, product.meta)}
    if len(levels.names) > 1:
        by_band[levels.names[0].capitalize()] = darkest_chart(levels, product.meta)
    spectra = []
    for title, (row, column) in _pixels_to_show(measurement, source.meta.width).items():
        before, after = _spectrum(source, row, column), _spectrum(product, row, column)
        brightness = pixel_brightness(source.read_block(Window(column, row, 1, 1)), source.meta).item()
        noise = np.where(levels.is_measured, levels.noise_at(brightness), np.nan)
        spectra.append((title, row, column, _svg_url(spectrum_chart(before, after, noise, product.meta))))

    return render_page(
        "report.html",
        result=result,
        findings=further_findings(result),
        summary=summary_rows(result),
        meta=product.meta,
        shown_bands=[band + 1 for band in pictures.bands],
        step=pictures.step,
        before=_stretched_url(pictures.source.planes, limits),
        after=_stretched_url(pictures.product.planes, limits),
        maps=[_error_map("RMSE", rmse), _error_map("Relative error", 100 * relative_error, "%")],
        error_scale=_png_url(_ERROR_COLORS(np.linspace(0, 1, _ERROR_COLORS.N)[None], bytes=True)),
        by_brightness=_svg_url(brightness_chart(result)) if levels.names else None,
        table=brightness_table(result),
        caveat=noise_caveat(result),
        by_band={title: _svg_url(chart) for title, chart in by_band.items()},
        spectra=spectra,
        codes=[_stretched_url(plane[None]) for plane in _code_planes(product.codes, pictures.step)],
    )


def _error_map(title: str, errors: np.ndarray, unit: str = "") -> tuple[str, str, str]:
    """Give a map's title, the top of its scale as text, and its picture."""
    _, top = percentile_limits(errors, _CLIPPED_ERROR_PERCENT)
    return title, format_number(top, ".3g", unit), _png_url(_ERROR_COLORS(errors / (top or 1), bytes=True))


def _pixels_to_show(measurement: Measurement, width: int) -> dict[str, Sequence[int]]:
    """Give the row and column of each pixel whose spectrum is drawn, by its title."""
    result, levels, peaks, random = measurement
    pixels: dict[str, Sequence[int] | None] = {}
    if len(random):
        by_error = np.argsort(np.nansum(np.square(random.errors, dtype=np.float64), axis=0))
        pixels["Typical pixel"] = divmod(int(random.numbers[by_error[len(random) // 2]]), width)
    pixels["Darkest pixel"] = result["darkest_pixel"]
    pixels["Worst pixel"] = result["worst_pixel"]
    ratio, band = worst_sample(levels, peaks)
    place = [int(peaks.rows[band]), int(peaks.columns[band])]
    if ratio > 1 and place not in pixels.values():
        pixels["Pixel with the largest error for its noise"] = place
    return {title: place for title, place in pixels.items() if place is not None}


def _spectrum(scene: Scene, row: int, column: int) -> np.ndarray:
    """Read one pixel as floats, with NaN where it is not valid."""
    block = scene.read_block(Window(column, row, 1, 1))
    samples = block.samples if block.valid is None else np.where(block.valid, block.samples, np.nan)
    return samples.astype(float).ravel()


def _code_planes(codes: Scene, step: int) -> np.ndarray:
    """Read every ``step``-th row and column of the first codes."""
    count = min(codes.shape[0], _MAX_CODES)
    picture = Picture(count, codes.shape[1:], step)
    for window in codes.chunks():
        picture.fill(codes.read(window, range(count)), window)
    return picture.planes


def _stretched_url(planes: np.ndarray, limits: list[tuple[float, float]] | None = None) -> str:
    rgba = stretch_to_rgba(planes, limits)
    return _png_url(np.ascontiguousarray(rgba.transpose(1, 2, 0)))


def _png_url(pixels: np.ndarray) -> str:
    """Encode (row, column, RGBA) bytes as a data URL."""
    buffer = io.BytesIO()
    imsave(buffer, pixels, format="png")
    return _data_url("image/png", buffer.getvalue())


def _svg_url(chart: Figure) -> str:
    buffer = io.BytesIO()
    chart.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return _data_url("image/svg+xml", buffer.getvalue())


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
