"""Measuring a product, or all of an archive, against its source."""

from typing import TYPE_CHECKING, Unpack

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.quality.evaluate_archive import evaluate_archive
from stac_hsi_ae.quality.measure import check_same_shape, measure
from stac_hsi_ae.quality.pairing import open_source_of_one
from stac_hsi_ae.quality.pictures import ComparisonPictures
from stac_hsi_ae.quality.results import ArchiveEvaluation, Evaluation
from stac_hsi_ae.scene.selection import picture_bands
from stac_hsi_ae.sources.archives import one_or_many_items
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Source, SourceOptions, StacSource, check_options
from stac_hsi_ae.sources.outputs import Output

if TYPE_CHECKING:
    from stac_hsi_ae.maps.reference.labels import LabelSource
    from stac_hsi_ae.maps.reference.library import LibrarySource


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
) -> Evaluation | ArchiveEvaluation:
    """Decode a product, or each of an archive, and measure it against its source.

    Errors are in stored units, over valid samples. The verdict holds them against the source's noise, which is
    measured here between neighbouring pixels and is not the encoder's estimate. A product is always measured
    without its exact layer.

    Parameters
    ----------
    item : str, path-like, dict or pystac object
        An Item that ``encode`` wrote, or an archive, as its folder or its Collection.
    source : str, path-like, file, ndarray, Scene or STAC Item, optional
        The scene to compare with, or a folder or catalogue in which to find each product's source. By default
        it is the one that the Item links to. If that is gone, the product's exact layer stands in for it. Among
        several products, one that has neither is listed with the errors that ``encode`` recorded.
    report : str or path-like, optional
        The path or URL of an HTML page to write. That of one product has pictures, error maps, charts and
        spectra, and that of several has the totals and the worst scenes.
    labels : str, path-like, file or ndarray of shape (n_rows, n_columns), optional
        Known classes, as for ``classify``. With them both scenes are classified by the default method.
        Like ``library``, they are only for one product.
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
    Evaluation or ArchiveEvaluation
        A dictionary that is plain JSON; those classes describe every key. For one product it has a ``verdict``
        and its ``grade``, errors such as ``rmse``, ``max_error`` and ``snr``, the product's ``size``, and
        ``within_bound``. For several it has the archive's totals, each product's errors under ``items``, and
        ``grade`` and ``within_bound`` for them all.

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
    document, items = one_or_many_items(item)
    if document is None:
        if labels is not None or library is not None:
            raise HsiAeError(
                f"{storage.redact(item)} holds several Items, and `labels` and `library` are for one; name it"
            )
        return evaluate_archive(item, items, source, report, overwrite, progress, options)

    product = open_product(document, sign=options.get("sign"), exact=False)
    original = open_source_of_one(document, source, options)
    check_same_shape(original, product)

    # The tasks need scikit-learn and the report needs matplotlib, and both are slow to import.
    references = None
    if labels is not None or library is not None:
        from stac_hsi_ae.quality.tasks import compare_tasks, read_references

        references = read_references(original, labels, library, field, library_field, unlabelled)
    page = pictures = None
    if report is not None:
        from stac_hsi_ae.quality.report import render_report

        page = Output(report, overwrite, [document, original, *(references.files if references else ())])
        good = np.array([band.good for band in original.meta.bands])
        pictures = ComparisonPictures(
            picture_bands(original.meta, product.live_bands & good), original.shape[1:]
        )

    measurement = measure(original, product, pictures, progress)
    result = measurement.result
    if references is not None:
        result["tasks"] = compare_tasks(original, product, references, library_scale)
    if page is not None and pictures is not None:
        with page.staged() as path:
            path.write_text(render_report(measurement, original, product, pictures), encoding="utf-8")
    return result
