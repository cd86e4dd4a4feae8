"""A product against its source."""

import math
import os
from typing import Any

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.progress import bar
from stac_hsi_ae.quality.metrics import Totals, compare
from stac_hsi_ae.scene.selection import Bands
from stac_hsi_ae.sources.opening import one_item, open_product
from stac_hsi_ae.sources.options import Signer
from stac_hsi_ae.sources.originals import open_original
from stac_hsi_ae.sources.outputs import Output


def evaluate(
    item: Any,
    source: Any = None,
    *,
    report: storage.Href | None = None,
    labels: Any = None,
    library: Any = None,
    field: str | None = None,
    unlabelled: int | None = None,
    library_scale: float | None = None,
    asset: str | None = None,
    variable: str | None = None,
    axes: str | None = None,
    bands: Bands | None = None,
    sign: Signer = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Decode one of our Items and measure it against its source, in stored units, over valid samples.

    ``source`` defaults to the one that the Item links to. ``labels`` and ``library`` add how classification
    and unmixing fare on both, with the options of ``classify`` and ``unmix``. ``report`` names an HTML
    page to write.

    The result is plain JSON. A ratio that is not finite, such as the SNR of an exact copy, is None.
    """
    document = one_item(item)
    product = open_product(document, sign=sign)
    original = open_original(document, source, sign, asset=asset, variable=variable, axes=axes, bands=bands)
    if original.shape != product.shape:
        raise HsiAeError(
            f"{original.name} is not the source of {product.name}: as (band, row, column) "
            f"it is {original.shape}, and the product is {product.shape}"
        )
    pictures = None
    if report is not None:
        from stac_hsi_ae.quality.report import blank_pictures

        report = storage.local_path(report)
        given = [str(file) for file in (labels, library) if isinstance(file, str | os.PathLike)]
        Output(report, overwrite, [document, original, *given])
        pictures = blank_pictures(original)
    product.check_assets()
    with bar(math.prod(product.shape[1:]), "comparing", "pixel", progress) as shown:
        totals = compare(original, product, pictures, shown.update)
    result = {"id": product.name, **_measures(totals), **_promises(product.fields, totals)}
    if labels is not None or library is not None:
        from stac_hsi_ae.quality.tasks import compare_tasks

        rows = compare_tasks(
            original,
            product,
            labels=labels,
            library=library,
            field=field,
            unlabelled=unlabelled,
            library_scale=library_scale,
        )
        result["tasks"] = [
            {"task": task, "measure": measure, "source": _finite(before), "product": _finite(after)}
            for task, measure, before, after in rows
        ]
    if report is not None and pictures is not None:
        from stac_hsi_ae.quality.report import render

        with storage.staged(report, overwrite) as temporary:
            temporary.write_text(render(result, original, product, pictures), encoding="utf-8")
    return result


def summary(result: dict[str, Any]) -> list[tuple[str, str]]:
    """The result's main figures as labels and text."""
    snr, psnr = (
        "exact" if result["rmse"] == 0 else figure(result[key], ".2f", " dB") for key in ("snr", "psnr")
    )
    mean, most = (figure(result[key], ".3g", "°") for key in ("mean_angle", "max_angle"))
    size = f"{result['size']:,} bytes, {result['ratio']:.2f}:1"
    rows = [
        ("RMSE", figure(result["rmse"])),
        ("Maximum error", figure(result["max_error"], ".6g")),
        ("SNR", snr),
        ("PSNR", f"{psnr} (peak {result['peak']:.6g}, the largest magnitude in the source)"),
        ("Spectral angle", f"{mean} on average, {most} at most"),
        (
            "Size",
            f"{result['bits_per_sample']:.3g} bits a sample, {size}",
        ),
    ]
    if result["within_bound"] is not None:
        broken = "NOT met: is this the product's source?"
        rows.append(("Error bound", "met" if result["within_bound"] else broken))
    if result["validity_changes"]:
        rows.append(("Validity", f"{result['validity_changes']:,} samples are valid in only one of the two"))
    return rows


def figure(value: float | None, form: str = ".4g", unit: str = "") -> str:
    return "n/a" if value is None else f"{value:{form}}{unit}"


def _measures(totals: Totals) -> dict[str, Any]:
    count, error = totals.count.sum(), totals.squared_error.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        rmse = np.sqrt(error / count)
        return {
            "samples": int(count),
            "rmse": _finite(rmse),
            "max_error": _finite(totals.max_error.max()),
            "snr": _finite(10 * np.log10(totals.squared_signal.sum() / error)),
            "psnr": _finite(20 * np.log10(totals.peak / rmse)),
            "peak": totals.peak,
            "mean_angle": totals.angle_sum / totals.angle_count if totals.angle_count else None,
            "max_angle": totals.max_angle if totals.angle_count else None,
            "worst_pixel": list(totals.worst[1:]) if count else None,
            "validity_changes": totals.validity_changes,
            "band_rmse": list(map(_finite, totals.band_rmse)),
            "band_max_error": list(map(_finite, np.where(totals.count, totals.max_error, np.nan))),
        }


def _promises(fields: dict[str, Any], totals: Totals) -> dict[str, Any]:
    """What the product says of itself, and whether its bound holds against this source."""
    bound, within = fields.get("max_error", 0 if fields["mode"] == "lossless" else None), None
    if bound is not None:
        within = bool((totals.max_error <= bound).all())
    elif "target_rmse" in fields:
        within = bool(
            totals.squared_error.sum() <= fields["target_rmse"] ** 2 * totals.count.sum() * (1 + 1e-9)
        )
    stated = {key: fields[key] for key in ("mode", "components", "size", "ratio", "bits_per_sample")}
    return stated | {"bound": bound, "within_bound": within and not totals.validity_changes}


def _finite(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
