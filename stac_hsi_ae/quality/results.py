"""What ``evaluate`` returns."""

import math
from typing import Literal, NotRequired, TypedDict, get_args

from stac_hsi_ae.archive.summary import ArchiveSummary

Grade = Literal["exact", "negligible", "unknown", "noticeable", "harmful"]
# From the best to the worst.
GRADES: tuple[Grade, ...] = get_args(Grade)


class BrightnessLevel(TypedDict):
    """The error and the noise in the pixels of about one brightness, in stored units.

    Each figure is measured in each band, and given as its median over the bands that the product changes. One that
    is unknown is None.

    Attributes
    ----------
    pixels : str
        Which pixels these are, such as ``"the darkest 256 pixels"``.
    brightness : float
        Their median brightness. That of a pixel is the mean of its good bands in the source.
    rmse, bias : float or None
        The RMSE and the mean of the product less the source.
    noise : float or None
        The standard deviation of the noise. Where ``band_noise`` is None, it is an upper limit.
    error_over_noise, bias_over_noise : float or None
        The RMSE and the size of the bias, in multiples of the band's noise.
    """

    pixels: str
    brightness: float
    rmse: float | None
    bias: float | None
    noise: float | None
    error_over_noise: float | None
    bias_over_noise: float | None


class TaskComparison(TypedDict):
    """One measure of an analysis, on the source and on the product.

    Attributes
    ----------
    task : {"classification", "unmixing"}
        The analysis.
    measure : str
        What is measured, such as ``"accuracy on spatial blocks"``.
    source, product : float or None
        Its value on each. Where the measure compares the two answers, the source has that of full agreement.
    """

    task: str
    measure: str
    source: float | None
    product: float | None


class Evaluation(TypedDict):
    """A product measured against its source, as a dictionary that is plain JSON.

    Errors are in stored units, over the samples that are valid in both. A figure that is not finite, such as
    the SNR of an exact copy, is None.

    Attributes
    ----------
    id : str
        The id of the Item.
    source : str
        The path or URL of what it was compared with, which may be its own exact layer, or else that scene's name.
    grade : {"exact", "negligible", "unknown", "noticeable", "harmful"}
        How the error compares with the source's noise, in one word.
    verdict : str
        The same in two sentences, with the figure that decided it.
    findings : list of str
        A sentence for each kind of error that is noticeable or harmful, the harmful ones first.
    error_over_noise : float or None
        The largest ``error_over_noise`` in ``by_brightness``.
    by_brightness : list of BrightnessLevel
        The error, the bias and the noise in the scene's darkest pixels, and in a random sample from dark to bright.
    samples : int
        The number of samples compared.
    rmse, max_error : float or None
        The root mean square error and the largest absolute error.
    snr : float or None
        The source's sum of squares over the error's, in decibels.
    psnr : float or None
        ``20 * log10(peak / rmse)``.
    peak : float
        The largest magnitude in the source.
    mean_angle, max_angle : float or None
        The mean and the largest spectral angle between a pixel's two spectra, in degrees.
    worst_pixel, darkest_pixel : list of 2 int, or None
        The row and column of the pixel with the largest RMSE, and of the one with the least brightness.
    validity_changes : int
        The number of samples that are valid in just one of the two.
    band_rmse, band_max_error : list of (float or None)
        The errors of each band, with None for a band that has no valid sample.
    band_noise : list of (float or None)
        The standard deviation of each band's noise at the median brightness, measured between neighbouring
        pixels and not by the encoder. It is None for flags, and where noise cannot be told from signal.
    mode : str
        How the product was encoded, as in the Item's ``hsi_ae:mode``.
    components : int
        The number of codes of a pixel.
    size : int
        The bytes of the codes, the residual and the model together.
    ratio, bits_per_sample : float
        That size as a compression ratio, and in bits for each sample.
    bound : float, list of float, or None
        The largest error that the product promises, for all bands or for each. In the mode ``noise``, a
        sample's own bound may be lower.
    within_bound : bool or None
        Whether each sample's bound or the target RMSE holds and the same samples are valid. It is None for a product
        that promises neither, or that was compared with its own lossy values.
    tasks : list of TaskComparison
        How classification and unmixing fare on both. It is there only with ``labels`` or ``library``.
    """

    id: str
    source: str
    grade: Grade
    verdict: str
    findings: list[str]
    error_over_noise: float | None
    by_brightness: list[BrightnessLevel]
    samples: int
    rmse: float | None
    max_error: float | None
    snr: float | None
    psnr: float | None
    peak: float
    mean_angle: float | None
    max_angle: float | None
    worst_pixel: list[int] | None
    darkest_pixel: list[int] | None
    validity_changes: int
    band_rmse: list[float | None]
    band_max_error: list[float | None]
    band_noise: list[float | None]
    mode: str
    components: int
    size: int
    ratio: float
    bits_per_sample: float
    bound: float | list[float] | None
    within_bound: bool | None
    tasks: NotRequired[list[TaskComparison]]


class ItemEvaluation(TypedDict):
    """One product among those of an archive, with its errors in stored units.

    Attributes
    ----------
    id : str
        The id of the Item.
    mode : str
        How the product was encoded.
    status : {"measured", "recorded", "failed"}
        Whether the errors were measured against the source, or are those that ``encode`` recorded, since the
        source was not found or since the comparison failed.
    source : str or None
        The source if one was found, or the exact layer that stood in for it.
    max_error, rmse, snr, mean_angle : float or None
        As in ``Evaluation``. The last two are None unless they were measured.
    within_bound : bool or None
        As in ``Evaluation``, and None unless it was measured.
    grade, verdict : str or None
        Likewise.
    error_over_noise : float or None
        Likewise.
    source_bytes, item_bytes : int
        The size of the source's files, and that of the Item with its own assets.
    problem : str or None
        Why the comparison failed.
    """

    id: str
    mode: str
    status: Literal["measured", "recorded", "failed"]
    source: str | None
    max_error: float | None
    rmse: float | None
    snr: float | None
    mean_angle: float | None
    within_bound: bool | None
    grade: Grade | None
    verdict: str | None
    error_over_noise: float | None
    source_bytes: int
    item_bytes: int
    problem: str | None


class ArchiveEvaluation(ArchiveSummary):
    """The products of an archive measured against their sources. It has the keys of ``ArchiveSummary`` too.

    Attributes
    ----------
    grade : str or None
        The worst ``grade`` of a product. It is None if none was measured.
    verdict : str
        A sentence that counts the products of each grade, and those that were not judged.
    measured, recorded, failed : int
        The number of products of each status.
    broken : list of str
        The ids of the products that are further from their source than their bound allows.
    within_bound : bool or None
        Whether every bound that was checked holds. It is None if none was checked.
    items : list of ItemEvaluation
        Every product: first those with a broken bound, then those that failed, and then by ``grade`` and
        ``max_error``.
    """

    grade: Grade | None
    verdict: str
    measured: int
    recorded: int
    failed: int
    broken: list[str]
    within_bound: bool | None
    items: list[ItemEvaluation]


def finite_or_none(value: float) -> float | None:
    """Make a number fit for JSON, which has neither NaN nor infinity."""
    return float(value) if math.isfinite(value) else None
