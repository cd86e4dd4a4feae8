"""The self-contained HTML page of an evaluation."""

import base64
import io

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imsave
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.product.pictures import Picture, percentile_limits, stretch_to_rgba
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.product.sampling import scene_noise
from stac_hsi_ae.quality.charts import error_chart, spectrum_chart
from stac_hsi_ae.quality.pages import render_page
from stac_hsi_ae.quality.pictures import ComparisonPictures
from stac_hsi_ae.quality.results import Evaluation, summary_rows
from stac_hsi_ae.scene.base import Scene

# The most codes that get a picture, since each adds to the size of the page.
_MAX_CODES = 12
# The percentage of pixels above the error map's scale, so that a few outliers do not darken all the rest.
_CLIPPED_ERROR_PERCENT = 0.1
_ERROR_COLORS = colormaps["magma"]


def render_report(result: Evaluation, source: Scene, product: Product, pictures: ComparisonPictures) -> str:
    """Fill in the page, with every picture and chart inline."""
    # Both scenes get the source's stretch, so that any difference between the pictures is the product's.
    limits = [percentile_limits(plane) for plane in pictures.source.planes]
    (errors,) = pictures.error.planes
    _, error_top = percentile_limits(errors, _CLIPPED_ERROR_PERCENT)
    spectra = []
    for title, (row, column) in _pixels_to_show(result, errors, pictures.step).items():
        chart = spectrum_chart(_spectrum(source, row, column), _spectrum(product, row, column), product.meta)
        spectra.append((title, row, column, _svg_url(chart)))

    return render_page(
        "report.html",
        result=result,
        summary=summary_rows(result),
        meta=product.meta,
        source=storage.redact(source.href or source.name),
        shown_bands=[band + 1 for band in pictures.bands],
        step=pictures.step,
        before=_stretched_url(pictures.source.planes, limits),
        after=_stretched_url(pictures.product.planes, limits),
        error_map=_png_url(_ERROR_COLORS(errors / (error_top or 1), bytes=True)),
        error_scale=_png_url(_ERROR_COLORS(np.linspace(0, 1, _ERROR_COLORS.N)[None], bytes=True)),
        error_top=error_top,
        by_band=_svg_url(error_chart(result, scene_noise(source), product.meta)),
        spectra=spectra,
        codes=[_stretched_url(plane[None]) for plane in _code_planes(product.codes, pictures.step)],
    )


def _pixels_to_show(result: Evaluation, errors: np.ndarray, step: int) -> dict[str, list[int]]:
    """Give the row and column of the error map's median pixel and of the scene's worst, by their titles."""
    pixels = {}
    if np.isfinite(errors).any():
        nearest_median = np.nanargmin(np.abs(errors - np.nanmedian(errors)))
        pixels["Typical pixel"] = [
            int(index) * step for index in np.unravel_index(nearest_median, errors.shape)
        ]
    if result["worst_pixel"] is not None:
        pixels["Worst pixel"] = result["worst_pixel"]
    return pixels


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
