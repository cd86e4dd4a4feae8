"""What the Items of an archive say of it as a whole."""

import math
from collections import Counter
from operator import itemgetter
from typing import TypedDict

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.descriptions import DATETIME_FROM, GUESSED_TIMES
from stac_hsi_ae.catalog.documents import PREFIX, Document, Unreadable
from stac_hsi_ae.catalog.provenance import EXACT_SIZE, has_layer
from stac_hsi_ae.sources.archives import ArchiveSize, source_bytes
from stac_hsi_ae.sources.options import StacSource

# The Items that are listed as having the largest errors: a screenful.
_WORST_LISTED = 10


class RecordedErrors(TypedDict):
    """The errors that ``encode`` measured for one product, in its source's stored units.

    Attributes
    ----------
    id : str
        The id of the Item.
    mode : str
        How it was encoded.
    max_error, rmse : float
        The largest absolute error and the root mean square error.
    """

    id: str
    mode: str
    max_error: float
    rmse: float


class ArchiveSummary(TypedDict):
    """The totals of an archive and the Items that need attention, as a dictionary that is plain JSON.

    Attributes
    ----------
    scenes : int
        The number of products whose Items could be read.
    source_bytes : int
        The size of the files that they were made from. A product of format version 1, or of an array,
        counts with the size of its samples.
    archive_bytes : int
        The size of all files in the archive's folder. For a remote archive, or a single Item, it is that of
        the documents and their assets.
    exact_layers, exact_bytes : int
        The number of products that have an exact layer, and the size of those layers, wherever they are kept.
    saving : float
        ``source_bytes`` over ``archive_bytes``.
    modes, format_versions : dict of str to int
        The number of products of each mode, and of each format version.
    worst_errors : list of RecordedErrors
        The ten lossy products with the largest ``max_error``, the worst first.
    worst_rmse : RecordedErrors or None
        The lossy product with the largest ``rmse``.
    guessed_times : list of str
        The ids of the Items that have the time of their source's file, or of their encoding.
    not_kept : dict of str to list of str
        By id, what the source held and the product does not.
    not_restorable : dict of str to str
        By id, why ``restore`` cannot give back the source's files.
    unreadable : dict of str to str
        By path or URL, why an Item could not be read. These are in none of the counts.
    """

    scenes: int
    source_bytes: int
    archive_bytes: int
    exact_layers: int
    exact_bytes: int
    saving: float
    modes: dict[str, int]
    format_versions: dict[str, int]
    worst_errors: list[RecordedErrors]
    worst_rmse: RecordedErrors | None
    guessed_times: list[str]
    not_kept: dict[str, list[str]]
    not_restorable: dict[str, str]
    unreadable: dict[str, str]


class Summariser:
    """Adds up the Items of an archive one at a time, and holds on to none of them."""

    def __init__(self, archive: StacSource) -> None:
        self._size = ArchiveSize(archive)
        self._source_bytes = 0
        self._layers = 0
        self._layer_bytes = 0
        self._modes: Counter[str] = Counter()
        self._worst: list[RecordedErrors] = []
        self._worst_rmse: RecordedErrors | None = None
        self._versions: Counter[str] = Counter()
        self._guessed_times: list[str] = []
        self._not_kept: dict[str, list[str]] = {}
        self._not_restorable: dict[str, str] = {}
        self._unreadable: dict[str, str] = {}
        self._ids: set[str] = set()

    def add(self, item: Document | Unreadable) -> RecordedErrors | None:
        """Count an Item, and give its errors. The result is None if it is unreadable or not a product."""
        if isinstance(item, Unreadable):
            self._unreadable[storage.redact(item.href)] = storage.redact(item.error)
            return None
        if not item.is_product:
            return None
        # In a folder of several archives, an id may come twice.
        name = item.where if item.id in self._ids else item.id
        fields = item.properties
        try:
            errors = _recorded_errors(item, name)
            size = source_bytes(item)
            layers = [layer_bytes(item)] if has_layer(item.data) else []
            not_kept = [str(text) for text in fields.get(f"{PREFIX}not_kept") or []]
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            self._unreadable[item.where] = f"one of its {PREFIX} fields is missing or invalid: {error}"
            return None
        self._ids.add(name)
        self._size.add(item)
        self._source_bytes += size
        self._layers += len(layers)
        self._layer_bytes += sum(layers)
        self._modes[errors["mode"]] += 1
        if errors["max_error"] > 0:
            self._rank(errors)
        self._versions[str(fields[f"{PREFIX}format_version"])] += 1
        if fields.get(DATETIME_FROM) in GUESSED_TIMES:
            self._guessed_times.append(name)
        if not_kept:
            self._not_kept[name] = not_kept
        if reason := _why_not_restorable(item):
            self._not_restorable[name] = reason
        return errors

    def summary(self) -> ArchiveSummary:
        """Sum up the Items that were added."""
        archive_bytes = self._size.total()
        return ArchiveSummary(
            scenes=self._modes.total(),
            source_bytes=self._source_bytes,
            archive_bytes=archive_bytes,
            exact_layers=self._layers,
            exact_bytes=self._layer_bytes,
            saving=self._source_bytes / max(archive_bytes, 1),
            modes=dict(self._modes.most_common()),
            format_versions=dict(sorted(self._versions.items())),
            worst_errors=self._worst,
            worst_rmse=self._worst_rmse,
            guessed_times=self._guessed_times,
            not_kept=self._not_kept,
            not_restorable=self._not_restorable,
            unreadable=self._unreadable,
        )

    def _rank(self, errors: RecordedErrors) -> None:
        """Keep a lossy product's errors if they are among the worst. Of equal ones, the first stay."""
        ranked = sorted([*self._worst, errors], key=itemgetter("max_error", "rmse"), reverse=True)
        self._worst = ranked[:_WORST_LISTED]
        self._worst_rmse = max(self._worst_rmse or errors, errors, key=itemgetter("rmse", "max_error"))


def total_rows(summary: ArchiveSummary) -> list[tuple[str, str]]:
    """List an archive's totals as pairs of a label and a text."""
    modes = ", ".join(f"{count:,} {mode}" for mode, count in summary["modes"].items())
    versions = ", ".join(f"{count:,} of version {name}" for name, count in summary["format_versions"].items())
    return [
        ("Scenes", f"{summary['scenes']:,}"),
        *size_rows(summary),
        ("Modes", modes or "none"),
        ("Format", versions or "none"),
    ]


def size_rows(summary: ArchiveSummary) -> list[tuple[str, str]]:
    """List the sizes of an archive and of its sources as pairs of a label and a text."""
    has_version_1 = "1" in map(str, summary["format_versions"])
    remark = (
        ", counting raw samples for products of version 1, whose files may be smaller"
        if has_version_1
        else ""
    )
    rows = [
        ("Sources", f"{summary['source_bytes']:,} bytes{remark}"),
        ("On disk", f"{summary['archive_bytes']:,} bytes, a saving of {summary['saving']:.2f}:1"),
    ]
    if summary["exact_layers"]:
        share = f"{summary['exact_layers']:,} of {summary['scenes']:,}"
        rows.append(("Exact layers", f"{summary['exact_bytes']:,} bytes, which make {share} scenes lossless"))
    return rows


def layer_bytes(item: Document) -> int:
    """Give the size that an Item states for its exact layer."""
    return int(item.properties.get(EXACT_SIZE, 0))


def notes(summary: ArchiveSummary) -> dict[str, list[str]]:
    """List what an archive's keeper should know of single Items, as lines under their labels."""
    lines = {
        "Guessed time": summary["guessed_times"],
        "Not kept": [f"{name}: {text}" for name, texts in summary["not_kept"].items() for text in texts],
        "Not restorable": [f"{name}: {reason}" for name, reason in summary["not_restorable"].items()],
        "Unreadable": [
            error if href in error else f"{href}: {error}" for href, error in summary["unreadable"].items()
        ],
    }
    return {label: texts for label, texts in lines.items() if texts}


def _recorded_errors(item: Document, name: str) -> RecordedErrors:
    max_error = float(item.properties[f"{PREFIX}measured_max_error"])
    rmse = float(item.properties[f"{PREFIX}measured_rmse"])
    if not (math.isfinite(max_error) and math.isfinite(rmse)):
        raise ValueError("a measured error is not finite")
    return RecordedErrors(id=name, mode=str(item.properties[f"{PREFIX}mode"]), max_error=max_error, rmse=rmse)


def _why_not_restorable(item: Document) -> str | None:
    if item.properties[f"{PREFIX}mode"] == "codes-only" and not has_layer(item.data):
        return "it holds only codes, with no bound on the error"
    if item.properties[f"{PREFIX}format_version"] == 1:
        return "format version 1 holds the samples, metadata and companions, but not the files"
    if "original" not in item.assets:
        return "it has no record of its source's files"
    return None
