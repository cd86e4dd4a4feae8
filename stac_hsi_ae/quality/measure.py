"""Measuring one product against its source."""

from typing import NamedTuple

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.quality.levels import Levels, measure_levels
from stac_hsi_ae.quality.metrics import BandPeaks, ErrorTotals, compare
from stac_hsi_ae.quality.pictures import ComparisonPictures
from stac_hsi_ae.quality.results import Evaluation, finite_or_none
from stac_hsi_ae.quality.sample import ComparisonSample, SampledPixels
from stac_hsi_ae.quality.verdict import OWN_VALUES, judge
from stac_hsi_ae.scene.base import Scene

# The share by which a sum of squared errors may exceed its target, since float sums depend on their order.
_ROUNDING_MARGIN = 1e-9


class Measurement(NamedTuple):
    """The result of an evaluation, and the details from which its report is drawn."""

    result: Evaluation
    levels: Levels
    peaks: BandPeaks
    random: SampledPixels


def check_same_shape(original: Scene, product: Product) -> None:
    """Refuse a source that has another shape than the product."""
    if original.shape != product.shape:
        raise HsiAeError(
            f"{original.name} is not the source of {product.name}: as (band, row, column) "
            f"it is {original.shape}, and the product is {product.shape}"
        )


def measure(
    original: Scene, product: Product, pictures: ComparisonPictures | None, progress: bool | None
) -> Measurement:
    """Decode a product, compare it with a source of its shape, and fill in ``pictures`` on the way."""
    product.check_assets()
    sample = ComparisonSample(original.shape, original.meta.dtype, product.block_shape)
    totals = compare(original, product, pictures, progress, product.error_bounds, sample)
    random, darkest = sample.random(), sample.darkest()
    levels = measure_levels(random, darkest, totals.max_error > 0, original.meta.dtype.kind != "f")
    result = _evaluation(original, product, totals, levels, darkest)
    return Measurement(result, levels, totals.largest, random)


def _evaluation(
    original: Scene, product: Product, totals: ErrorTotals, levels: Levels, darkest: SampledPixels
) -> Evaluation:
    """Turn the totals and the levels into figures and a verdict, and add what the product says of itself."""
    fields = product.fields
    count = totals.count.sum()
    squared_error = totals.squared_error.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        rmse = np.sqrt(squared_error / count)
        snr = 10 * np.log10(totals.squared_signal.sum() / squared_error)
        psnr = 20 * np.log10(totals.peak / rmse)
    band_max_error = np.where(totals.count, totals.max_error, np.nan)
    bound = fields.get("max_error", 0 if fields["mode"] == "lossless" else None)
    within_bound = _is_within_bound(totals, bound, fields.get("target_rmse"))
    judgement = judge(levels, totals.largest, totals.validity_changes, within_bound)
    if judgement.grade == "exact" and fields["measured_max_error"] > 0:
        judgement, within_bound = OWN_VALUES, None
    rows = levels.rows()
    ratios = [row["error_over_noise"] for row in rows if row["error_over_noise"] is not None]
    return Evaluation(
        id=product.name,
        source=storage.redact(original.href or original.name),
        grade=judgement.grade,
        verdict=judgement.verdict,
        findings=judgement.findings,
        error_over_noise=max(ratios, default=None),
        by_brightness=rows,
        samples=int(count),
        rmse=finite_or_none(rmse),
        max_error=finite_or_none(totals.max_error.max()),
        snr=finite_or_none(snr),
        psnr=finite_or_none(psnr),
        peak=totals.peak,
        mean_angle=totals.angle_sum / totals.angle_count if totals.angle_count else None,
        max_angle=totals.max_angle if totals.angle_count else None,
        worst_pixel=None if totals.worst is None else [totals.worst.row, totals.worst.column],
        darkest_pixel=list(divmod(int(darkest.numbers[0]), product.meta.width)) if len(darkest) else None,
        validity_changes=totals.validity_changes,
        band_rmse=[finite_or_none(value) for value in totals.band_rmse],
        band_max_error=[finite_or_none(value) for value in band_max_error],
        band_noise=[finite_or_none(value) for value in levels.band_noise],
        mode=fields["mode"],
        components=fields["components"],
        size=fields["size"],
        ratio=fields["ratio"],
        bits_per_sample=fields["bits_per_sample"],
        bound=bound,
        within_bound=within_bound,
    )


def _is_within_bound(
    totals: ErrorTotals, max_error: float | list[float] | None, target_rmse: float | None
) -> bool | None:
    """Tell whether the product keeps its promise against this source, or give None if it makes none."""
    if max_error is not None:
        holds = totals.beyond_bounds == 0
    elif target_rmse is not None:
        holds = totals.squared_error.sum() <= target_rmse**2 * totals.count.sum() * (1 + _ROUNDING_MARGIN)
    else:
        return None
    return bool(holds) and totals.validity_changes == 0
