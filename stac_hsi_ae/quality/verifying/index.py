"""An index of the files that the products of an archive record, by content, by size and by name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.delivery.rebuild import must_be_identical, open_record
from stac_hsi_ae.delivery.record import KeptFile
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.quality.verifying.soundness import Opener
from stac_hsi_ae.sources.archives import item_id

_CODES_ONLY = "it holds only codes, whose error has no bound"
_VERSION_1 = "it is of format version 1, which records no files; `encode` with `overwrite=True` mends that"
_NO_FILES = "it has no record of its source's files"


@dataclass(frozen=True, slots=True)
class Entry:
    """One file of a product's record.

    Attributes
    ----------
    product : int
        The place of the product among those that are verified.
    path, size, sha256, lost
        As in ``KeptFile``.
    is_cube : bool
        Whether it holds samples of the product.
    is_overview : bool
        Whether it holds overviews, which are computed from those samples.
    is_compared : bool
        Whether its samples must be compared with the source's, since its hash cannot prove it.
    """

    product: int
    path: str
    size: int
    sha256: str
    lost: str | None
    is_cube: bool
    is_overview: bool
    is_compared: bool


@dataclass(slots=True)
class Beside:
    """The names of the files that products record beside a file of samples."""

    sidecars: set[str] = field(default_factory=set)
    companions: set[str] = field(default_factory=set)


def holds_overviews(file: KeptFile) -> bool:
    """Tell whether a file is rebuilt from the product's samples, but holds only their overviews."""
    return file.cube is not None and file.path.lower().endswith(".ovr")


@dataclass(slots=True)
class Recorded:
    """What one product records. One that cannot be opened records nothing, and fails in its own turn.

    Attributes
    ----------
    id : str
        The id of its Item.
    entries : list of Entry
        Its files.
    clears_nothing : str or None
        Why it can stand in for no file.
    linked_names : tuple of str
        If it has no record, the names of the files or folders that its Item links to.
    sidecars, companions : tuple of str
        The names of the files that it records beside its files of samples.
    """

    id: str
    entries: list[Entry] = field(default_factory=list)
    clears_nothing: str | None = None
    linked_names: tuple[str, ...] = ()
    sidecars: tuple[str, ...] = ()
    companions: tuple[str, ...] = ()


def read_recorded(open_product: Opener, item: Document | Unreadable) -> Recorded:
    """Read what an Item's product records. Its entries have the product number 0."""
    if isinstance(item, Document):
        with suppress(HsiAeError, OSError):
            return _recorded(item, open_product(item))
    return Recorded(item_id(item))


def _recorded(item: Document, product: Product) -> Recorded:
    found = Recorded(item.id)
    record = open_record(product)
    if record is None:
        found.clears_nothing = _VERSION_1 if product.fields["format_version"] == 1 else _NO_FILES
        found.linked_names = tuple(map(storage.file_name, item.links("derived_from")))
        return found
    for file in record.files:
        is_overview = holds_overviews(file)
        is_cube = file.cube is not None and not is_overview
        is_compared = is_cube and not must_be_identical(product, file)
        found.entries.append(
            Entry(0, file.path, file.size, file.sha256, file.lost, is_cube, is_overview, is_compared)
        )
    n_cubes = sum(entry.is_cube for entry in found.entries)
    if product.fields["mode"] == "codes-only" and not product.is_lossless:
        found.clears_nothing = _CODES_ONLY
    elif not n_cubes:
        lost = [f"{file.path} cannot be rebuilt: {file.lost}" for file in record.files if file.lost]
        found.clears_nothing = lost[0] if lost else _NO_FILES
    others = [file for file in record.files if file.cube is None and file.lost is None]
    found.companions = tuple(posixpath.basename(file.path) for file in others if file.asset is not None)
    # Which of several files of samples a sidecar describes is told by its name alone.
    if n_cubes == 1:
        found.sidecars = tuple(posixpath.basename(file.path) for file in others if file.asset is None)
    return found


class RecordIndex:
    """What some products record. They are known by their places in ``products``.

    Attributes
    ----------
    products : list of Recorded
        What each records.
    clears_nothing : dict of int to str
        For the products that can stand in for no file, the reason.
    by_hash : dict of str to list of Entry
        The entries with each SHA-256.
    sizes : set of int
        The sizes of all entries. A file of another size need not be read.
    beside : dict of str to Beside
        By the name of a file of samples.
    unrecorded : dict of str to int
        The products without a record, by the name of the file or folder that their Items link to.
    """

    def __init__(self, products: Iterable[Recorded]) -> None:
        self.products: list[Recorded] = []
        self.clears_nothing: dict[int, str] = {}
        self.by_hash: dict[str, list[Entry]] = {}
        self.sizes: set[int] = set()
        self.beside: dict[str, Beside] = {}
        self.unrecorded: dict[str, int] = {}
        self._by_path: dict[str, dict[str, list[Entry]]] = defaultdict(dict)
        for recorded in products:
            self._add(recorded)

    def is_sought(self, entry: Entry) -> bool:
        """Tell whether an entry is rebuilt from its product's samples, and so only if its content is found."""
        return (entry.is_cube or entry.is_overview) and entry.product not in self.clears_nothing

    def recorded_at(self, href: str, sha256: str | None = None) -> Iterator[Entry]:
        """Yield the entries whose paths are the end of this one, the longest first, and have any given hash."""
        parts = storage.redact(href).replace("\\", "/").split("/")
        parts[-1] = storage.file_name(href)
        for first in range(len(parts)):
            by_hash = self._by_path.get("/".join(parts[first:]), {})
            for entries in by_hash.values() if sha256 is None else [by_hash.get(sha256, [])]:
                yield from entries

    def _add(self, recorded: Recorded) -> None:
        number = len(self.products)
        entries = [replace(entry, product=number) for entry in recorded.entries]
        self.products.append(replace(recorded, entries=entries))
        if recorded.clears_nothing:
            self.clears_nothing[number] = recorded.clears_nothing
        self.unrecorded |= dict.fromkeys(recorded.linked_names, number)
        for entry in entries:
            self.by_hash.setdefault(entry.sha256, []).append(entry)
            self._by_path[entry.path].setdefault(entry.sha256, []).append(entry)
            self.sizes.add(entry.size)
            if entry.is_cube:
                beside = self.beside.setdefault(posixpath.basename(entry.path), Beside())
                beside.companions.update(recorded.companions)
                beside.sidecars.update(recorded.sidecars)
