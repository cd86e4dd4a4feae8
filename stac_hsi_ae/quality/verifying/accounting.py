"""Deciding for each file of the source whether it may be deleted, and otherwise why not."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from stac_hsi_ae import storage
from stac_hsi_ae.quality.verifying.archive_files import ArchiveFiles
from stac_hsi_ae.quality.verifying.index import Entry, RecordIndex
from stac_hsi_ae.quality.verifying.listing import SourceFile
from stac_hsi_ae.quality.verifying.reading import Findings
from stac_hsi_ae.quality.verifying.siblings import Siblings

_CHANGED = "it changed while it was being verified"
_NO_PRODUCT = "no sound product here holds this file"

# The files of one folder by name, and how they belong together.
_Folder = tuple[dict[str, SourceFile], Siblings]


class Account:
    """The fate of each file of the source.

    Parameters
    ----------
    files : sequence of SourceFile
        The files as they are after the pass. One whose state the pass did not see has changed.
    index : RecordIndex
        The records.
    found : Findings
        What the pass found.
    archive : ArchiveFiles
        The files that must stay.

    Attributes
    ----------
    cleared : dict of SourceFile to Entry
        The files that may be deleted, each with the entry that gives it back.
    refused : dict of SourceFile to str
        All other files, each with the reason.
    """

    def __init__(
        self, files: Sequence[SourceFile], index: RecordIndex, found: Findings, archive: ArchiveFiles
    ) -> None:
        self.cleared: dict[SourceFile, Entry] = {}
        self.refused: dict[SourceFile, str] = {}
        self._index = index
        self._found = found
        # For each hash, the entries that sound products have given back, by product.
        self._proven: dict[str, dict[int, Entry]] = defaultdict(dict)
        self._empty_names: set[str] = set()
        for entry in chain.from_iterable(recorded.entries for recorded in index.products):
            if self._objection(entry) is None:
                self._proven[entry.sha256].setdefault(entry.product, entry)
                if not entry.size:
                    self._empty_names.add(posixpath.basename(entry.path))
        by_folder: dict[str, dict[str, SourceFile]] = defaultdict(dict)
        for file in files:
            by_folder[_folder_of(file.href)][storage.file_name(file.href)] = file
        self._folders: list[_Folder] = [
            (named, Siblings(named, index.beside)) for named in by_folder.values()
        ]
        for file in files:
            if reason := self._own_fault(file, archive):
                self.refused[file] = reason
        for folder in self._folders:
            self._settle(*folder)
        for file in files:
            if file not in self.cleared:
                self.refused.setdefault(file, _NO_PRODUCT)

    def own_files(self) -> set[SourceFile]:
        """Find the files that are, or once were, the source of the only product, among those of others."""
        given_back = {entry.sha256 for entry in self.cleared.values()}
        missing = {entry.sha256 for entry in self._index.products[0].entries} - given_back
        own: set[SourceFile] = set()
        for files, siblings in self._folders:
            for name, file in files.items():
                alike = self._index.by_hash.get(self._hash(file) or "", [])
                same_samples = [entry for entry in alike if entry.is_cube or entry.lost]
                claimed = chain(same_samples, self._index.recorded_at(file.href))
                is_cleared_cube = file in self.cleared and self.cleared[file].is_cube
                if is_cleared_cube or any(entry.sha256 in missing for entry in claimed):
                    for owner in (name, *siblings.companions_of(name)):
                        own.update(files[other] for other in (owner, *siblings.describers_of(owner)))
        return own

    def is_one_of_several(self, cube: Entry) -> bool:
        """Tell whether the product of a file of samples has others."""
        return any(
            other.is_cube and other is not cube for other in self._index.products[cube.product].entries
        )

    def _settle(self, files: dict[str, SourceFile], siblings: Siblings) -> None:
        """Clear each file of a folder together with those that describe it, or none of them."""
        groups = siblings.groups()
        products = {}
        for name, describers in groups.items():
            product = self._product_of(files[name], [files[other] for other in describers])
            if product is not None:
                products[name] = product
        # A scene that is not kept may still be encoded, and then needs its masks and metadata.
        for name in [name for name in groups if name not in products]:
            for companion in siblings.companions_of(name):
                if companion in products and not self._entry(files[companion], products[companion]).is_cube:
                    del products[companion]
                    self.refused[files[companion]] = f"it goes with {name}, which is not cleared"
        for name, describers in groups.items():
            if name not in products:
                for other in describers:
                    self.refused.setdefault(files[other], f"it describes {name}, which is not cleared")
        for name, product in products.items():
            for file in (files[other] for other in (name, *groups[name])):
                if file not in self.refused:
                    self.cleared[file] = self._entry(file, product)

    def _product_of(self, file: SourceFile, describers: list[SourceFile]) -> int | None:
        """Find a product that gives back a file and all that describes it, or else refuse the file."""
        if file in self.refused:
            return None
        if faulty := [other for other in describers if other in self.refused]:
            name = storage.file_name(faulty[0].href)
            self.refused[file] = f"it is described by {name}, which is not cleared"
            return None
        holders = [self._proven[self._hash(each) or ""] for each in (file, *describers)]
        by_name = (entry.product for entry in self._index.recorded_at(file.href, self._hash(file)))
        fewest = min(holders, key=len)
        for product in chain(by_name, fewest):
            if all(product in held for held in holders):
                return product
        listed = " and ".join(storage.file_name(other.href) for other in describers)
        self.refused[file] = f"no product here holds it together with {listed}"
        return None

    def _own_fault(self, file: SourceFile, archive: ArchiveFiles) -> str | None:
        """Say why a file is not cleared, whatever lies beside it."""
        if error := file.error or self._found.errors.get(file.state):
            return f"it cannot be read: {error}"
        if file.state not in self._found.hashes:
            return _CHANGED
        sha256 = self._hash(file) or ""
        if not self._proven.get(sha256):
            return next(self._reasons(file), _NO_PRODUCT)
        # All that an empty file can say is in its name.
        if not file.size and storage.file_name(file.href) not in self._empty_names:
            return _NO_PRODUCT
        try:
            return "an archive's asset is this very file" if archive.needs(file.href) else None
        except OSError:
            return _CHANGED

    def _reasons(self, file: SourceFile) -> Iterator[str]:
        """Yield what is known of a file that no product gives back, the most certain first."""
        index, sha256 = self._index, self._hash(file)
        if sha256 and file.size:
            for entry in chain(index.recorded_at(file.href, sha256), index.by_hash.get(sha256, [])):
                yield self._objection(entry) or _NO_PRODUCT
        for entry in index.recorded_at(file.href):
            if entry.sha256 != sha256:
                yield f"{_NO_PRODUCT}; it differs from the {entry.path} that {index.products[entry.product].id} holds"
        for name in (storage.file_name(file.href), os.path.basename(_folder_of(file.href))):
            if name in index.unrecorded:
                number = index.unrecorded[name]
                yield f"its product {index.products[number].id} clears nothing: {index.clears_nothing[number]}"

    def _objection(self, entry: Entry) -> str | None:
        """Say why an entry clears no file, or give None if it has been given back."""
        product = f"its product {self._index.products[entry.product].id}"
        if self._found.verdicts[entry.product].problems:
            return f"{product} is not sound"
        if entry.lost is not None:
            return f"{product} cannot rebuild it: {entry.lost}"
        if entry.product in self._index.clears_nothing:
            return f"{product} clears nothing: {self._index.clears_nothing[entry.product]}"
        return None if entry.sha256 in self._found.rebuilt[entry.product] else _NO_PRODUCT

    def _entry(self, file: SourceFile, product: int) -> Entry:
        return self._proven[self._hash(file) or ""][product]

    def _hash(self, file: SourceFile) -> str | None:
        return self._found.hashes.get(file.state)


def _folder_of(href: str) -> str:
    return str(storage.sibling(href, "")) if storage.is_remote(href) else os.path.dirname(href)
