"""A run's account of its output folder: which files may be written, and the records of those that differ."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from stac_hsi_ae import storage
from stac_hsi_ae.archive.restoring.destination import Destination
from stac_hsi_ae.archive.restoring.plans import Order, Plan, Wanted
from stac_hsi_ae.archive.restoring.results import RestoredItem
from stac_hsi_ae.archive.restoring.sources import SourceIndex
from stac_hsi_ae.catalog.documents import MAX_BYTES
from stac_hsi_ae.engine.spool import share_numbers
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from stac_hsi_ae.sources.guard import refuse_protected
from stac_hsi_ae.sources.outputs import Output
from stac_hsi_ae.sources.restored import RestoreEntry, entries_to_bytes, read_entries

# The status in the entry of a file that an executor is yet to write, whose hash is therefore not known.
UNFINISHED = "unfinished"

# New entries by the paths of their files. None removes one.
Changes = Mapping[str, RestoreEntry | None]
# Does what ``Destination.find`` does.
Finder = Callable[[str, bool], str | None]


class OutputFolder:
    """What one run knows of its destination.

    Parameters
    ----------
    destination : Destination
        The folder.
    index_sources : callable
        Gives the archive's ``SourceIndex``. It is called at most once, when a file is to be replaced.

    Attributes
    ----------
    written : dict of str to str
        The SHA-256 of each file that this run has stored, by its path. Whoever stores one adds it.
    longest_record : int
        The most entries that this run has written into one record.
    """

    def __init__(self, destination: Destination, index_sources: Callable[[], SourceIndex]) -> None:
        self.destination = destination
        self.written: dict[str, str] = {}
        self.longest_record = 0
        self._sources = cache(index_sources)
        self._entries: dict[str, dict[str, RestoreEntry]] = {}  # by subfolder, as far as they have been read

    def order(self, plan: Plan, placed: dict[str, str], find: Finder) -> Order:
        """Refuse an Item that has a path which may not be written, or else say which files are there already."""
        order = Order(placed)
        for file in plan.files:
            path = placed[file.path]
            if path in self.written:
                order.present[path] = self.written[path]
            else:
                self._check(file, plan.digest, order, find)
            if path in order.present and self.entry(path):
                order.listed.add(path)
        return order

    def entry(self, path: str) -> RestoreEntry | None:
        """Give what the record beside a file says of it."""
        subfolder, name = posixpath.split(path)
        if subfolder not in self._entries:
            self.destination.sweep(subfolder)
            self._entries[subfolder] = self._read_record(subfolder)
        return self._entries[subfolder].get(name)

    def update_records(self, changes: Sequence[tuple[RestoredItem, Changes]]) -> list[bool]:
        """Write the changes of some Items, each record once, and tell for each Item whether that succeeded."""
        by_subfolder: dict[str, dict[str, RestoreEntry | None]] = defaultdict(dict)
        concerned: dict[str, set[int]] = defaultdict(set)
        for number, (_, entries) in enumerate(changes):
            for path, entry in entries.items():
                if entry != self.entry(path):
                    subfolder, name = posixpath.split(path)
                    by_subfolder[subfolder][name] = entry
                    concerned[subfolder].add(number)
        succeeded = [True] * len(changes)
        for subfolder, entries in by_subfolder.items():
            try:
                self._update_record(subfolder, entries)
            except (HsiAeError, OSError) as error:
                for number in concerned[subfolder]:
                    changes[number][0].errors.append(storage.redact(error))
                    succeeded[number] = False
        return succeeded

    def _check(self, file: Wanted, product: str, order: Order, find: Finder) -> None:
        """Refuse a file in the way, or note one that stays: the original, or a copy from the same product."""
        path = order.placed[file.path]
        href, entry = self.destination.href(path), self.entry(path)
        sha256 = find(path, file.holds_samples)
        if sha256 is None:
            return
        if sha256 == file.original:
            order.present[path] = sha256
            return
        storage.refuse_existing(href, self.destination.overwrite)
        is_own_copy = entry is not None and entry.sha256 == sha256
        is_same_product = entry and (entry.product, entry.original_sha256) == (product, file.original)
        if is_own_copy and is_same_product and file.original is not None:
            order.present[path] = sha256
            return
        is_source = self._sources().is_source(href, sha256, is_own_copy)
        if is_source and entry and entry.status == UNFINISHED:
            order.protected.add(path)
        else:
            refuse_protected([href], [href] if is_source else [])

    def _update_record(self, subfolder: str, changes: Changes) -> None:
        # It is read again, since another run may have added to it.
        merged = {name: entry for name, entry in {**self._read_record(subfolder), **changes}.items() if entry}
        output = Output(self._record_href(subfolder), True, [])
        if merged:
            data = entries_to_bytes(merged)
            if len(data) > MAX_BYTES:
                raise HsiAeError(
                    f"{output.href} cannot list more files; restore the rest into another folder"
                )
            with output.staged() as path:
                path.write_bytes(data)
        else:
            storage.remove(output.href)
        self._entries[subfolder] = merged
        self.longest_record = max(self.longest_record, len(merged))

    def _read_record(self, subfolder: str) -> dict[str, RestoreEntry]:
        entries = read_entries(self._record_href(subfolder))
        for entry in entries.values():
            share_numbers(entry.max_error)
        return entries

    def _record_href(self, subfolder: str) -> str:
        return self.destination.href(posixpath.join(subfolder, RESTORE_RECORD))
