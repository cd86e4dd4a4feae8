"""Restoring Items on a cluster, whose executors read the products and write the files.

The driver gives out the paths, guards the sources and keeps the records, and so reads no samples. No lossy file
may be there without its entry, but its hash is known only once it is written. So the driver first lists it as
unfinished, with its bound, and completes the entry afterwards.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from stac_hsi_ae.archive.restoring.building import Builder, BuiltItem, recording_failure
from stac_hsi_ae.archive.restoring.contents import Contents
from stac_hsi_ae.archive.restoring.destination import Destination
from stac_hsi_ae.archive.restoring.folder import UNFINISHED, Changes, OutputFolder
from stac_hsi_ae.archive.restoring.names import Names
from stac_hsi_ae.archive.restoring.plans import Order, Plan, plan_of
from stac_hsi_ae.archive.restoring.results import RestoredItem
from stac_hsi_ae.catalog.documents import Document, Unreadable, read_document
from stac_hsi_ae.engine.shared_folder import SharedFolder
from stac_hsi_ae.engine.spool import share_numbers
from stac_hsi_ae.engine.workers import Workers
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.sources.product_files import ProductFiles, sample_bytes
from stac_hsi_ae.sources.restored import RestoreEntry

# The records are written before and after each round of Items, and at its end some cores wait for the others.
# With this many Items for each core, that wait is short beside the round.
_ROUND_ITEMS_PER_CORE = 64
# A round also has at least this share of the Items before it, so that a long record is written less often.
_ROUND_GROWTH = 0.25

# For each path that was looked at, the SHA-256 of its file, None if there is none, or why it is refused.
_Found = dict[str, str | HsiAeError | None]


@dataclass
class _Pending:
    """An Item that has its paths, by its ``number``. ``earlier`` holds the entries that unfinished ones replace."""

    number: int
    outcome: RestoredItem
    plan: Plan
    placed: dict[str, str]
    earlier: dict[str, RestoreEntry | None] = field(default_factory=dict)


class _Task(NamedTuple):
    """One Item for an executor to write."""

    item: Document | Unreadable
    outcome: RestoredItem
    order: Order


class SharedRun:
    """The state of one call of ``restore`` on a cluster. It writes what a ``LocalRun`` does.

    Parameters
    ----------
    items : sequence of Document or Unreadable
        The Items, which are known by their numbers.
    folder : OutputFolder
        The output.
    shared : SharedFolder
        The mark by which executors know it.
    contents_of : callable
        Opens an Item.
    workers : Workers
        The executors.
    files_of : ProductFiles
        Names the files that they must see of an Item.
    """

    def __init__(
        self,
        items: Sequence[Document | Unreadable],
        folder: OutputFolder,
        shared: SharedFolder,
        contents_of: Callable[[Document], Contents],
        workers: Workers,
        files_of: ProductFiles,
    ) -> None:
        self._items = items
        self._folder = folder
        self._shared = shared
        self._contents_of = contents_of
        self._workers = workers
        self._files_of = files_of
        self._names = Names()
        # Executors have other working folders, so theirs has the absolute path.
        self._destination = Destination(shared.root, folder.destination.overwrite)

    def run(self, outcomes: dict[int, RestoredItem], on_done: Callable[[], object]) -> None:
        """Restore the Items with these numbers, in this order, and fill in their outcomes."""
        numbers, start = list(outcomes), 0
        while start < len(numbers):
            size = max(_ROUND_ITEMS_PER_CORE * self._workers.parallelism, int(_ROUND_GROWTH * start))
            pending = list(
                self._place({number: outcomes[number] for number in numbers[start : start + size]})
            )
            while pending:
                orders, pending = self._order(pending)
                self._write(orders, on_done)
            start += size
        self._destination.sweep("")  # A lost executor leaves its unfinished files.

    def _place(self, outcomes: dict[int, RestoredItem]) -> Iterator[_Pending]:
        """Have the Items opened, and give their files paths."""
        items = map(self._items.__getitem__, outcomes)
        plans = self._workers.map(partial(_plan, self._contents_of), items, len(outcomes), self._files_of)
        for (number, outcome), (plan, errors) in zip(outcomes.items(), plans, strict=True):
            outcome.errors += errors
            if plan:
                for file in plan.files:
                    share_numbers(file.foreseen.max_error if file.foreseen else None)
                yield _Pending(number, outcome, plan, self._names.place(outcome.id, plan.claims))

    def _order(self, pending: list[_Pending]) -> tuple[list[tuple[_Pending, Order]], list[_Pending]]:
        """Check the Items' paths. Give the orders, and the Items that wait for another to write a shared file."""
        paths = [
            {
                each.placed[file.path]: file.holds_samples
                for file in each.plan.files
                if each.placed[file.path] not in self._folder.written
            }
            for each in pending
        ]
        answers = self._workers.map(partial(_find, self._shared, self._destination), paths, len(paths))
        orders, waiting = [], []
        taken: set[str] = set()
        for each, found in zip(pending, answers, strict=True):
            with recording_failure(each.outcome):
                order = self._folder.order(each.plan, each.placed, partial(_look_up, found))
                absent = order.placed.values() - order.present.keys()
                if taken.isdisjoint(absent):
                    taken |= absent
                    orders.append((each, order))
                else:
                    waiting.append(each)
        return orders, waiting

    def _write(self, orders: list[tuple[_Pending, Order]], on_done: Callable[[], object]) -> None:
        """Have the files written, and keep the records true before and after."""
        recorded = self._folder.update_records(
            [(each.outcome, self._unfinished(each, order)) for each, order in orders]
        )
        orders = [pair for pair, is_recorded in zip(orders, recorded, strict=True) if is_recorded]
        results = self._workers.map(
            partial(_build_and_store, self._shared, self._destination, self._contents_of),
            (_Task(self._items[each.number], RestoredItem(each.outcome.id), order) for each, order in orders),
            len(orders),
            partial(_files_of_task, self._files_of),
            lambda task: sample_bytes(task.item),
        )
        changes = []
        try:
            with closing(results):
                for (each, _), (built, is_stored) in zip(orders, results, strict=True):
                    changes.append((each.outcome, self._finished(each, built, is_stored)))
                    on_done()
        finally:
            self._folder.update_records(changes)

    def _unfinished(self, pending: _Pending, order: Order) -> Changes:
        """Make entries that hold both for the files that are to be written and for any that they replace."""
        entries = {}
        for file in pending.plan.files:
            path = order.placed[file.path]
            if file.foreseen and path not in order.present:
                earlier = pending.earlier[path] = self._folder.entry(path)
                bound = file.foreseen.max_error
                entries[path] = RestoreEntry(
                    status=UNFINISHED,
                    difference=file.foreseen.difference,
                    size=earlier.size if earlier else 0,
                    sha256=earlier.sha256 if earlier else "",
                    original_sha256=None,
                    item=pending.outcome.id,
                    product="",
                    max_error=float(max(np.max(bound), np.max(earlier.max_error))) if earlier else bound,
                )
        return entries

    def _finished(self, pending: _Pending, built: BuiltItem, is_stored: bool) -> Changes:
        """Take over what an executor did, and give the entries that replace the unfinished ones."""
        for file in built.outcome.files:
            share_numbers(file.max_error)
        pending.outcome.files += built.outcome.files
        pending.outcome.missing += built.outcome.missing
        pending.outcome.errors += built.outcome.errors
        if is_stored:
            self._folder.written |= built.hashes
            return {**pending.earlier, **dict.fromkeys(built.hashes), **built.entries}
        # Some of the files that were built may have been stored, so theirs stay unfinished.
        return {path: entry for path, entry in pending.earlier.items() if path not in built.hashes}


def _plan(
    contents_of: Callable[[Document], Contents], item: Document | Unreadable
) -> tuple[Plan | None, list[str]]:
    """Give an Item's plan unless it cannot be opened, and the errors that are known so far."""
    outcome = RestoredItem("")
    with recording_failure(outcome):
        plan = plan_of(contents_of(read_document(item)))
        return plan, plan.errors
    return None, outcome.errors


def _find(shared: SharedFolder, destination: Destination, paths: dict[str, bool]) -> _Found:
    """Look at an Item's paths, up to the first that is refused. Each is given with whether it is a cube's."""
    shared.confirm()
    found: _Found = {}
    outcome = RestoredItem("")
    for path, holds_samples in paths.items():
        with recording_failure(outcome):
            found[path] = destination.find(path, holds_samples)
        if outcome.errors:
            return found | {path: HsiAeError(outcome.errors[0])}
    return found


def _look_up(found: _Found, path: str, holds_samples: bool) -> str | None:
    answer = found[path]
    if isinstance(answer, HsiAeError):
        raise answer
    return answer


def _build_and_store(
    shared: SharedFolder, destination: Destination, contents_of: Callable[[Document], Contents], task: _Task
) -> tuple[BuiltItem, bool]:
    """Write an Item's files, and tell whether all that were built have been stored."""
    shared.confirm()
    built, is_stored = BuiltItem(task.outcome, [], task.order.protected), False
    # A lock may not reach the other nodes, whose unfinished files would then look abandoned.
    with recording_failure(task.outcome), destination.scratch(sweep=False) as scratch:
        contents = contents_of(read_document(task.item))
        built = Builder(contents, task.order, task.outcome, scratch).build(progress=False)
        is_stored = built.store(destination)
    return built, is_stored


def _files_of_task(files_of: ProductFiles, task: _Task) -> Iterator[str]:
    return files_of(task.item)
