"""The figures of an evaluation as text, for the terminal and the reports."""

from stac_hsi_ae.quality.results import ArchiveEvaluation, Evaluation, ItemEvaluation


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
