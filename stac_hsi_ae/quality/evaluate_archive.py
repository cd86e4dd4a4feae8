"""Measuring all products of an archive against their sources."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from stac_hsi_ae import storage
from stac_hsi_ae.archive.summary import ArchiveSummary, Summariser, notes, total_rows
from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.catalog.provenance import has_layer
from stac_hsi_ae.engine.spool import Spool
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.progress import bar
from stac_hsi_ae.quality.measure import check_same_shape, measure
from stac_hsi_ae.quality.pairing import open_exact_layer, open_reference, pair_sources
from stac_hsi_ae.quality.results import GRADES, ArchiveEvaluation, ItemEvaluation
from stac_hsi_ae.quality.text import check_rows, describe_check, failure_lines, harm_lines
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.archives import item_bytes, source_bytes
from stac_hsi_ae.sources.finding import FoundSource, source_label
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Source, SourceOptions, StacSource
from stac_hsi_ae.sources.originals import has_original_samples
from stac_hsi_ae.sources.outputs import Input, Output

# The rows of each table or list in the report, and the characters of one text. They bound the page's size.
_ROWS_IN_REPORT = 200
_CHARACTERS_IN_REPORT = 300
# What the verdict on an archive says of the error, before the number of products that have each grade.
_GRADE_PHRASES = {
    "harmful": "harmful in",
    "noticeable": "noticeable in",
    "unknown": "of unknown effect in",
    "negligible": "well within the noise in",
    "exact": "zero in",
    None: "not measured in",
}


def evaluate_archive(
    archive: StacSource,
    items: Iterable[Document | Unreadable],
    source: "Source | None",
    report: storage.Href | None,
    overwrite: bool,
    progress: bool | None,
    options: SourceOptions,
) -> ArchiveEvaluation:
    """Do the work of ``evaluate``, which describes the arguments, for the ``items`` of an archive."""
    summary, products, rows = _read_items(archive, items)
    sources = pair_sources(products, source, options.get("sign"))
    inputs: list[Input] = [products, *(each for each in sources if isinstance(each, str | Document))]
    if report is not None:
        Output(report, overwrite, inputs)  # A refusal should come before the work.

    claims = Counter(source_label(each) for each in sources if each is not None)
    with bar(len(products), "Evaluating", "Item", progress) as progress_bar:
        for item, found, row in zip(products, sources, rows, strict=True):
            uses_layer = source is None and has_layer(item.data)
            if found is not None or uses_layer:
                is_shared = found is not None and claims[source_label(found)] > 1
                original = _fill_in(row, item, found, is_shared, uses_layer, options)
                inputs += [*original.files, *original.companion_files.values()] if original else []
            progress_bar.update()

    result = _sum_up(summary, rows)
    if report is not None:
        with Output(report, overwrite, inputs).staged() as path:
            path.write_text(_render(result, source_label(archive)), encoding="utf-8")
    return result


def _read_items(
    archive: StacSource, items: Iterable[Document | Unreadable]
) -> tuple[ArchiveSummary, Spool[Document], list[ItemEvaluation]]:
    """Sum up an archive, and list its products, each with a row that holds the recorded errors."""
    summariser = Summariser(archive)
    products: Spool[Document] = Spool()
    rows = []
    for item in items:
        recorded = summariser.add(item)
        if recorded is None or isinstance(item, Unreadable):
            continue
        row = ItemEvaluation(
            id=recorded["id"],
            mode=recorded["mode"],
            status="recorded",
            source=None,
            max_error=recorded["max_error"],
            rmse=recorded["rmse"],
            snr=None,
            mean_angle=None,
            within_bound=None,
            grade=None,
            verdict=None,
            error_over_noise=None,
            source_bytes=source_bytes(item),
            item_bytes=item_bytes(item),
            problem=None,
        )
        rows.append(row)
        products.append(item)
    return summariser.summary(), products, rows


def _fill_in(
    row: ItemEvaluation,
    item: Document,
    source: "FoundSource | None",
    is_shared: bool,
    uses_layer: bool,
    options: SourceOptions,
) -> Scene | None:
    """Measure a product into its row, and give the source if it could be opened.

    A source ``is_shared`` if several Items lead to it, as when a file was changed and encoded again. It then
    counts only for those that were made from its samples, and for the others it is gone. With ``uses_layer``, the
    exact layer stands in for a source that is gone.
    """
    original = reference = None
    try:
        product = open_product(item, sign=options.get("sign"), exact=False)
        if source is not None:
            with suppress(FileNotFoundError):  # A remote source is found to be gone only here.
                original = open_reference(item, source, options)
        if original is not None and (not is_shared or has_original_samples(original, product)):
            reference, row["source"] = original, source_label(source)
        elif uses_layer and (reference := open_exact_layer(item, options.get("sign"))):
            row["source"] = storage.redact(reference.href)
        if reference is None:
            return original
        check_same_shape(reference, product)
        with storage.reading_whole([*product.files, *reference.files]):
            result = measure(reference, product, pictures=None, progress=False).result
    except (HsiAeError, OSError) as error:
        row["status"] = "failed"
        row["problem"] = storage.redact(error)
        return original
    row["status"] = "measured"
    for key in (
        "max_error",
        "rmse",
        "snr",
        "mean_angle",
        "within_bound",
        "grade",
        "verdict",
        "error_over_noise",
    ):
        row[key] = result[key]
    return original


def _sum_up(summary: ArchiveSummary, rows: list[ItemEvaluation]) -> ArchiveEvaluation:
    rows = sorted(rows, key=_badness, reverse=True)
    statuses = Counter(row["status"] for row in rows)
    checks = [row["within_bound"] for row in rows if row["within_bound"] is not None]
    grades = Counter(row["grade"] for row in rows)
    counts = [
        f"{_GRADE_PHRASES[grade]} {grades[grade]:,}" for grade in (*GRADES[::-1], None) if grades[grade]
    ]
    return ArchiveEvaluation(
        **summary,
        grade=next((grade for grade in reversed(GRADES) if grades[grade]), None),
        verdict=f"Of {len(rows):,} products, the error is {', '.join(counts)}."
        if rows
        else "There is no product.",
        measured=statuses["measured"],
        recorded=statuses["recorded"],
        failed=statuses["failed"],
        broken=[row["id"] for row in rows if row["within_bound"] is False],
        within_bound=all(checks) if checks else None,
        items=rows,
    )


def _badness(row: ItemEvaluation) -> tuple[float, ...]:
    # A product that was not measured stands among those that could not be judged.
    rank = GRADES.index(row["grade"] or "unknown")
    return (
        row["within_bound"] is False,
        row["status"] == "failed",
        rank,
        row["max_error"] or 0,
        row["rmse"] or 0,
    )


def _render(result: ArchiveEvaluation, name: str) -> str:
    # Jinja is slow to import.
    from stac_hsi_ae.quality.pages import render_page

    return render_page(
        "archive_report.html",
        name=name,
        result=result,
        totals=[*total_rows(result), *check_rows(result)],
        notes={"Harm": harm_lines(result), "Failed": failure_lines(result), **notes(result)},
        describe_check=describe_check,
        listed=_ROWS_IN_REPORT,
        longest=_CHARACTERS_IN_REPORT,
    )
