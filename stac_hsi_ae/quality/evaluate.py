"""Measuring a product against its source."""

from typing import TYPE_CHECKING, Unpack

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.quality.metrics import ErrorTotals, compare
from stac_hsi_ae.quality.pictures import ComparisonPictures
from stac_hsi_ae.quality.results import Evaluation, finite_or_none
from stac_hsi_ae.scene.selection import picture_bands
from stac_hsi_ae.sources.finding import one_item
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Source, SourceOptions, StacSource, check_options
from stac_hsi_ae.sources.originals import open_original
from stac_hsi_ae.sources.outputs import Output

if TYPE_CHECKING:
    from stac_hsi_ae.maps.reference.labels import LabelSource
    from stac_hsi_ae.maps.reference.library import LibrarySource

# The share by which a sum of squared errors may exceed its target, since float sums depend on their order.
_ROUNDING_MARGIN = 1e-9


def evaluate(
    item: StacSource,
    source: "Source | None" = None,
    *,
    report: storage.Href | None = None,
    labels: "LabelSource | None" = None,
    library: "LibrarySource | None" = None,
    field: str | None = None,
    library_field: str | None = None,
    unlabelled: int | None = None,
    library_scale: float | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Unpack[SourceOptions],
) -> Evaluation:
    """Decode a product and measure it against its source, in stored units, over valid samples.

    Parameters
    ----------
    item : str, path-like, dict or pystac.Item
        An Item that ``encode`` wrote, or a folder or Collection that holds just one.
    source : str, path-like, file, ndarray, Scene or STAC Item, optional
        The scene to compare with. By default it is the one that the Item links to.
    report : str or path-like, optional
        The path or URL of an HTML page to write, with pictures, an error map and spectra.
    labels : str, path-like, file or ndarray of shape (n_rows, n_columns), optional
        Known classes, as for ``classify``. With them both scenes are classified by the default method.
    library : str, path-like, file or Library, optional
        A spectral library, as for ``unmix``. With it both scenes are unmixed by the default method.
    field : str, optional
        The attribute or variable of ``labels`` that holds the classes. Without ``labels`` it stands for
        ``library_field``.
    library_field : str, optional
        The column of ``library`` that holds the classes.
    unlabelled : int, optional
        The label that means no class. By default that is nodata, or else a lowest value of 0 or less.
    library_scale : float, optional
        The factor that turns the library's values into the scene's stored ones.
    overwrite : bool, default=False
        Whether to replace an earlier report. Inputs and the files of an archive are never replaced.
    progress : bool, optional
        Whether to show a progress bar. By default a terminal gets one.
    **options
        How to open the source, if not as it was opened for encoding: ``asset``, ``variable``, ``axes``,
        ``bands`` and ``sign``, which signs the product's assets too. See ``SourceOptions``.

    Returns
    -------
    Evaluation
        A dictionary that is plain JSON, with errors such as ``rmse``, ``max_error`` and ``snr``, the
        product's ``size``, and ``within_bound``. That class describes every key.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import encode, evaluate
    >>> cube = np.random.default_rng(0).integers(1000, size=(6, 20, 20), dtype="int16")
    >>> _ = encode(cube, "evaluated", max_error=2)
    >>> result = evaluate("evaluated", cube)
    >>> result["max_error"], result["within_bound"]
    (2.0, True)
    """
    check_options(options, SourceOptions)
    document = one_item(item)
    product = open_product(document, sign=options.get("sign"))
    original = open_original(document, source, **options)
    if original.shape != product.shape:
        raise HsiAeError(
            f"{original.name} is not the source of {product.name}: as (band, row, column) "
            f"it is {original.shape}, and the product is {product.shape}"
        )

    # The tasks need scikit-learn and the report needs matplotlib, and both are slow to import.
    references = None
    if labels is not None or library is not None:
        from stac_hsi_ae.quality.tasks import compare_tasks, read_references

        references = read_references(original.meta, labels, library, field, library_field, unlabelled)
    page = pictures = None
    if report is not None:
        from stac_hsi_ae.quality.report import render_report

        page = Output(report, overwrite, [document, original, *(references.files if references else ())])
        good = np.array([band.good for band in original.meta.bands])
        pictures = ComparisonPictures(
            picture_bands(original.meta, product.live_bands & good), original.shape[1:]
        )

    product.check_assets()
    result = _evaluation(product, compare(original, product, pictures, progress))
    if references is not None:
        result["tasks"] = compare_tasks(original, product, references, library_scale)
    if page is not None and pictures is not None:
        with page.staged() as path:
            path.write_text(render_report(result, original, product, pictures), encoding="utf-8")
    return result


def _evaluation(product: Product, totals: ErrorTotals) -> Evaluation:
    """Turn the totals into figures, and add what the product says of itself."""
    fields = product.fields
    count = totals.count.sum()
    squared_error = totals.squared_error.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        rmse = np.sqrt(squared_error / count)
        snr = 10 * np.log10(totals.squared_signal.sum() / squared_error)
        psnr = 20 * np.log10(totals.peak / rmse)
    band_max_error = np.where(totals.count, totals.max_error, np.nan)
    bound = fields.get("max_error", 0 if fields["mode"] == "lossless" else None)
    return Evaluation(
        id=product.name,
        samples=int(count),
        rmse=finite_or_none(rmse),
        max_error=finite_or_none(totals.max_error.max()),
        snr=finite_or_none(snr),
        psnr=finite_or_none(psnr),
        peak=totals.peak,
        mean_angle=totals.angle_sum / totals.angle_count if totals.angle_count else None,
        max_angle=totals.max_angle if totals.angle_count else None,
        worst_pixel=None if totals.worst is None else [totals.worst.row, totals.worst.column],
        validity_changes=totals.validity_changes,
        band_rmse=[finite_or_none(value) for value in totals.band_rmse],
        band_max_error=[finite_or_none(value) for value in band_max_error],
        mode=fields["mode"],
        components=fields["components"],
        size=fields["size"],
        ratio=fields["ratio"],
        bits_per_sample=fields["bits_per_sample"],
        bound=bound,
        within_bound=_is_within_bound(totals, bound, fields.get("target_rmse")),
    )


def _is_within_bound(
    totals: ErrorTotals, max_error: float | list[float] | None, target_rmse: float | None
) -> bool | None:
    """Tell whether the product keeps its promise against this source, or give None if it makes none."""
    if max_error is not None:
        holds = (totals.max_error <= max_error).all()
    elif target_rmse is not None:
        holds = totals.squared_error.sum() <= target_rmse**2 * totals.count.sum() * (1 + _ROUNDING_MARGIN)
    else:
        return None
    return bool(holds) and totals.validity_changes == 0
