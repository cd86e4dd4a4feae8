"""Restoring Items in this process, one after the other and each on all cores."""

import shutil
from collections.abc import Callable
from pathlib import Path

from stac_hsi_ae.archive.restoring.building import Builder, BuiltItem
from stac_hsi_ae.archive.restoring.contents import Contents
from stac_hsi_ae.archive.restoring.folder import OutputFolder
from stac_hsi_ae.archive.restoring.names import Names
from stac_hsi_ae.archive.restoring.plans import plan_of
from stac_hsi_ae.archive.restoring.results import RestoredItem
from stac_hsi_ae.catalog.documents import Document, Unreadable, read_document

# Finished files wait until they hold this many bytes. A folder's record is written before its files, and
# writing it for each of many small scenes would take longer than they do.
_WAITING_BYTES = 64 << 20
# They wait for this many more for each entry of the record, so that a long one is written less often.
_WAITING_BYTES_PER_ENTRY = 1 << 20


class LocalRun:
    """The state of one call of ``restore`` without a cluster.

    Parameters
    ----------
    folder : OutputFolder
        The output.
    scratch : Path
        A local folder in which finished files wait.
    contents_of : callable
        Opens an Item.
    progress : bool or None
        As for ``restore``.
    """

    def __init__(
        self,
        folder: OutputFolder,
        scratch: Path,
        contents_of: Callable[[Document], Contents],
        progress: bool | None,
    ) -> None:
        self._folder = folder
        self._scratch = scratch
        self._contents_of = contents_of
        self._progress = progress
        self._names = Names()
        self._waiting: list[BuiltItem] = []
        self._waiting_bytes = 0

    def take(self, item: Document | Unreadable, outcome: RestoredItem) -> None:
        """Check every path of an Item, and then build those of its files that are not there already."""
        contents = self._contents_of(read_document(item))
        plan = plan_of(contents)
        outcome.errors += plan.errors
        placed = self._names.place(outcome.id, plan.claims)
        order = self._folder.order(plan, placed, self._folder.destination.find)
        built = Builder(contents, order, outcome, self._scratch).build(self._progress)
        self._waiting.append(built)
        self._waiting_bytes += sum(file.local.stat().st_size for file in built.files)
        further = self._folder.longest_record * _WAITING_BYTES_PER_ENTRY
        if self._waiting_bytes >= _WAITING_BYTES + min(further, shutil.disk_usage(self._scratch).free):
            self.store_waiting()

    def store_waiting(self) -> None:
        """Move the finished files into the output, so that no lossy file is ever there without its entry."""
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        folder = self._folder
        recorded = folder.update_records([(built.outcome, built.entries) for built in waiting])
        removals = []
        for built, is_recorded in zip(waiting, recorded, strict=True):
            if is_recorded and built.store(folder.destination, folder.written):
                folder.written |= built.hashes
                removals.append((built.outcome, dict.fromkeys(built.hashes.keys() - built.entries.keys())))
            for file in built.files:
                shutil.rmtree(file.local.parent, ignore_errors=True)
        folder.update_records(removals)
