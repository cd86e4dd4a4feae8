"""An index of the files that the products of an archive record, by content, by size and by name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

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


@dataclass(frozen=True)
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


@dataclass
class Beside:
    """The names of the files that products record beside a file of samples."""

    sidecars: set[str] = field(default_factory=set)
    companions: set[str] = field(default_factory=set)


def holds_overviews(file: KeptFile) -> bool:
    """Tell whether a file is rebuilt from the product's samples, but holds only their overviews."""
    return file.cube is not None and file.path.lower().endswith(".ovr")


class RecordIndex:
    """What the products record. One that cannot be opened records nothing, and fails in its own turn.

    Attributes
    ----------
    ids : list of str
        The id of each Item.
    entries : list of list of Entry
        The files of each product.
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

    def __init__(self, items: Sequence[Document | Unreadable], open_product: Opener) -> None:
        self.ids = [item_id(item) for item in items]
        self.entries: list[list[Entry]] = [[] for _ in items]
        self.clears_nothing: dict[int, str] = {}
        self.by_hash: dict[str, list[Entry]] = {}
        self.sizes: set[int] = set()
        self.beside: dict[str, Beside] = {}
        self.unrecorded: dict[str, int] = {}
        self._by_path: dict[str, dict[str, list[Entry]]] = defaultdict(dict)
        for number, item in enumerate(items):
            if isinstance(item, Document):
                with suppress(HsiAeError, OSError):
                    self._add_product(number, item, open_product(item))

    def recorded_at(self, href: str, sha256: str | None = None) -> Iterator[Entry]:
        """Yield the entries whose paths are the end of this one, the longest first, and have any given hash."""
        parts = storage.redact(href).replace("\\", "/").split("/")
        parts[-1] = storage.file_name(href)
        for first in range(len(parts)):
            by_hash = self._by_path.get("/".join(parts[first:]), {})
            for entries in by_hash.values() if sha256 is None else [by_hash.get(sha256, [])]:
                yield from entries

    def _add_product(self, number: int, item: Document, product: Product) -> None:
        record = open_record(product)
        if record is None:
            self.clears_nothing[number] = _VERSION_1 if product.fields["format_version"] == 1 else _NO_FILES
            for link in item.links("derived_from"):
                self.unrecorded[storage.file_name(link)] = number
            return
        cubes = [file for file in record.files if file.cube and not holds_overviews(file)]
        if product.fields["mode"] == "codes-only" and not product.is_lossless:
            self.clears_nothing[number] = _CODES_ONLY
        elif not cubes:
            lost = [f"{file.path} cannot be rebuilt: {file.lost}" for file in record.files if file.lost]
            self.clears_nothing[number] = lost[0] if lost else _NO_FILES
        for file in record.files:
            is_overview = holds_overviews(file)
            is_cube = file.cube is not None and not is_overview
            is_compared = is_cube and not must_be_identical(product, file)
            entry = Entry(
                number, file.path, file.size, file.sha256, file.lost, is_cube, is_overview, is_compared
            )
            self.entries[number].append(entry)
            self.by_hash.setdefault(file.sha256, []).append(entry)
            self._by_path[file.path].setdefault(file.sha256, []).append(entry)
            self.sizes.add(file.size)
        self._add_names(cubes, record.files)

    def _add_names(self, cubes: list[KeptFile], files: list[KeptFile]) -> None:
        others = [file for file in files if file.cube is None and file.lost is None]
        companions = {posixpath.basename(file.path) for file in others if file.asset is not None}
        # Which of several files of samples a sidecar describes is told by its name alone.
        sidecars = {
            posixpath.basename(file.path) for file in others if file.asset is None and len(cubes) == 1
        }
        for cube in cubes:
            beside = self.beside.setdefault(posixpath.basename(cube.path), Beside())
            beside.companions |= companions
            beside.sidecars |= sidecars
