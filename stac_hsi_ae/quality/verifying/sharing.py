"""The pass over the source's files on a cluster, where an executor takes a product with the files that are its own."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.engine.workers import Workers
from stac_hsi_ae.quality.verifying.index import Entry, Recorded, RecordIndex
from stac_hsi_ae.quality.verifying.listing import SourceFile
from stac_hsi_ae.quality.verifying.reading import Findings, SourcePass, hash_file, temporary_folder
from stac_hsi_ae.quality.verifying.soundness import Opener
from stac_hsi_ae.quality.verifying.verdicts import compacted
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.product_files import ProductFiles, sample_bytes


class _Task(NamedTuple):
    """One product, and what to hold it against."""

    item: Document | Unreadable
    recorded: Recorded
    files: list[SourceFile]
    array: Scene | None


class SharedPass:
    """Finds what a ``SourcePass`` does, with all reading done by executors.

    A file of samples that has its recorded name and size goes to its product unread, and so is read once. Any
    other file is hashed first, and is read again if it turns out to hold a product's samples.

    Parameters
    ----------
    items, index, open_product, on_checked
        As for ``SourcePass``.
    workers : Workers
        The executors.
    files_of : ProductFiles
        Names the files that they must see of an Item.
    """

    def __init__(
        self,
        items: Sequence[Document | Unreadable],
        index: RecordIndex,
        open_product: Opener,
        on_checked: Callable[[], object],
        workers: Workers,
        files_of: ProductFiles,
    ) -> None:
        self._items = items
        self._index = index
        self._open_product = open_product
        self._on_checked = on_checked
        self._workers = workers
        self._files_of = files_of
        self._found = Findings()

    def run(self, files: Sequence[SourceFile], arrays: dict[int, Scene]) -> Findings:
        """Read the files, and check every product, against any array that is given for its number."""
        found = self._found
        listed = {file.state: file for file in files if not file.error}
        found.hashes = {state: None for state, file in listed.items() if file.size not in self._index.sizes}
        unread = [file for state, file in listed.items() if state not in found.hashes]
        likely, others = self._sort_by_name(unread)
        hashes = self._workers.map(_hash, others, len(others), _own_href, lambda file: file.size)
        for each in hashes:
            self._merge_files(each)

        holders = self._holders(unread)
        given = {}
        for number in range(len(self._items)):
            files_given = [*likely.get(number, ()), *holders.get(number, ())]
            given[number] = list({file.state: file for file in files_given}.values())
        self._check(given, arrays)

        # A file may have gone to one product by its name, and hold the samples of another.
        again = {}
        for number, held in self._holders(unread).items():
            met = {found.hashes.get(file.state) for file in given[number]}
            if not found.verdicts[number].problems and any(
                found.hashes[file.state] not in met for file in held
            ):
                again[number] = held
        self._check(again, arrays)
        return found

    def _sort_by_name(self, files: list[SourceFile]) -> tuple[dict[int, list[SourceFile]], list[SourceFile]]:
        """Give for each product the files that seem to hold its samples, and then all other files."""
        likely: dict[int, list[SourceFile]] = defaultdict(list)
        others = []
        taken = set()
        for file in files:
            entry = self._entry_by_name(file)
            if entry and entry.size == file.size and self._index.is_sought(entry) and entry not in taken:
                taken.add(entry)
                likely[entry.product].append(file)
            else:
                others.append(file)
        return likely, others

    def _entry_by_name(self, file: SourceFile) -> Entry | None:
        """Find the entry whose path is most like a file's, unless several have that path."""
        entries = self._index.recorded_at(file.href)
        first, second = next(entries, None), next(entries, None)
        return None if first and second and first.path == second.path else first

    def _holders(self, files: list[SourceFile]) -> dict[int, list[SourceFile]]:
        """Give for each product one file of each content, as far as it is known, that holds its samples."""
        by_hash = {self._found.hashes.get(file.state): file for file in reversed(files)}
        holders = defaultdict(list)
        for sha256, file in by_hash.items():
            entries = filter(self._index.is_sought, self._index.by_hash.get(sha256 or "", ()))
            for number in {entry.product for entry in entries}:
                holders[number].append(file)
        return holders

    def _check(self, given: dict[int, list[SourceFile]], arrays: dict[int, Scene]) -> None:
        """Check each of some products against the files that are given for it."""
        tasks = (
            _Task(self._items[number], self._index.products[number], files, arrays.get(number))
            for number, files in given.items()
        )
        results = self._workers.map(
            partial(_prove, self._open_product),
            tasks,
            len(given),
            partial(_hrefs_of_task, self._files_of),
            lambda task: sample_bytes(task.item),
        )
        for number, result in zip(given, results, strict=True):
            if number not in self._found.verdicts:
                self._on_checked()
            self._merge_files(result)
            self._found.verdicts[number] = compacted(result.verdicts[0])
            self._found.rebuilt[number] |= result.rebuilt[0]

    def _merge_files(self, result: Findings) -> None:
        self._found.errors |= result.errors
        for state, sha256 in result.hashes.items():
            # A file that gave two hashes cannot be relied on.
            if self._found.hashes.setdefault(state, sha256) != sha256:
                self._found.hashes[state] = None


def _hash(file: SourceFile) -> Findings:
    found = Findings()
    hash_file(file, None, found)
    return found


def _prove(open_product: Opener, task: _Task) -> Findings:
    """Make the pass over one product and its files, in which the product has the number 0."""
    index = RecordIndex([task.recorded])
    with temporary_folder() as scratch:
        source_pass = SourcePass([task.item], index, open_product, scratch, lambda: None)
        return source_pass.run(task.files, {} if task.array is None else {0: task.array})


def _own_href(file: SourceFile) -> list[str]:
    return [file.href]


def _hrefs_of_task(files_of: ProductFiles, task: _Task) -> list[str]:
    return [*files_of(task.item), *(file.href for file in task.files)]
