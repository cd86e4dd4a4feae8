"""What ``evaluate`` returns, and its main figures as text."""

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
        that promises neither.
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


def format_number(value: float | None, spec: str = ".4g", unit: str = "") -> str:
    """Format a figure of an evaluation with its unit, or give "n/a" for None."""
    return "n/a" if value is None else f"{value:{spec}}{unit}"


def summary_rows(result: Evaluation) -> list[tuple[str, str]]:
    """List the main figures of an evaluation as pairs of a label and a text."""
    if result["rmse"] == 0:
        snr = psnr = "exact"
    else:
        snr = format_number(result["snr"], ".2f", " dB")
        psnr = format_number(result["psnr"], ".2f", " dB")
    mean_angle = format_number(result["mean_angle"], ".3g", "°")
    max_angle = format_number(result["max_angle"], ".3g", "°")
    size = f"{result['bits_per_sample']:.3g} bits a sample, {result['size']:,} bytes, {result['ratio']:.2f}:1"
    rows = [
        ("RMSE", format_number(result["rmse"])),
        ("Maximum error", format_number(result["max_error"], ".6g")),
        ("SNR", snr),
        ("PSNR", f"{psnr} (peak {result['peak']:.6g}, the largest magnitude in the source)"),
        ("Spectral angle", f"{mean_angle} on average, {max_angle} at most"),
        ("Size", size),
    ]
    if result["within_bound"] is not None:
        outcome = "met" if result["within_bound"] else "NOT met: is this the product's source?"
        rows.append(("Error bound", outcome))
    if result["validity_changes"]:
        rows.append(("Validity", f"{result['validity_changes']:,} samples are valid in only one of the two"))
    return rows


def further_findings(result: Evaluation) -> list[str]:
    """List the findings that the verdict does not state."""
    return [finding for finding in result["findings"] if finding not in result["verdict"]]


def noise_caveat(result: Evaluation) -> str | None:
    """Warn of the figures by brightness if the noise is unknown in most bands."""
    noises = [noise for noise, rmse in zip(result["band_noise"], result["band_rmse"], strict=True) if rmse]
    if 2 * noises.count(None) <= len(noises):
        return None
    return "This noise holds signal too, so the true noise may be lower and the ratios higher."


def brightness_table(result: Evaluation) -> list[tuple[str, ...]]:
    """Give the figures by brightness as rows of text, of which the first holds the headings."""
    rows: list[tuple[str, ...]] = [
        ("Pixels", "Brightness", "RMSE", "Bias", "Noise", "RMSE/noise", "Bias/noise")
    ]
    for level in result["by_brightness"]:
        sizes = [format_number(level[key]) for key in ("brightness", "rmse", "bias", "noise")]
        ratios = [format_number(level[key], ".2f") for key in ("error_over_noise", "bias_over_noise")]
        rows.append((level["pixels"], *sizes, *ratios))
    return rows


def check_rows(result: ArchiveEvaluation) -> list[tuple[str, str]]:
    """Say how many of an archive's products were measured, and how they fared, as labels and texts."""
    rows = [("Measured", f"{result['measured']:,} of {result['scenes']:,} against their sources")]
    if result["recorded"]:
        rows.append(("No source", f"{result['recorded']:,}, whose errors are those that encode recorded"))
    if result["broken"]:
        rows.append(("Error bounds", f"{len(result['broken']):,} NOT met"))
    elif result["within_bound"]:
        rows.append(("Error bounds", "met by all that were measured and have one"))
    return rows


def describe_check(item: ItemEvaluation) -> str:
    """Say in a few words where a product's errors come from, and whether its bound holds."""
    if item["status"] == "failed":
        return "FAILED, errors as recorded"
    if item["status"] == "recorded":
        return "no source, errors as recorded"
    if item["within_bound"] is None:
        return "measured, no bound"
    return "measured, bound met" if item["within_bound"] else "measured, bound NOT met"


def harm_lines(result: ArchiveEvaluation) -> list[str]:
    """Give the verdict of each product whose error is noticeable or harmful."""
    items = [item for item in result["items"] if item["grade"] in ("noticeable", "harmful")]
    return [f"{item['id']}: {item['verdict']}" for item in items]


def failure_lines(result: ArchiveEvaluation) -> list[str]:
    """Say for each product that could not be compared why that is."""
    return [f"{item['id']}: {item['problem']}" for item in result["items"] if item["problem"]]
