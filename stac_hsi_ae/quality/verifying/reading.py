"""The one pass over the source's files, which proves each product as soon as its samples have been found."""

import errno
import hashlib
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, groupby
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.quality.verifying.index import Entry, RecordIndex
from stac_hsi_ae.quality.verifying.listing import SourceFile, cause
from stac_hsi_ae.quality.verifying.proof import Evidence, Proof
from stac_hsi_ae.quality.verifying.soundness import Opener, check_item, decode_tiles
from stac_hsi_ae.quality.verifying.verdicts import Verdict, compacted
from stac_hsi_ae.scene.base import Scene

# The bytes that are hashed and copied at a time: few enough to stay in the processor's cache.
_PIECE_BYTES = 1 << 20


@dataclass
class Findings:
    """What a pass over the source's files and the products has found.

    Attributes
    ----------
    hashes : dict
        By the state of each file that was listed, its SHA-256, or None if no record has its size.
    errors : dict
        By its state, why a file could not be read.
    verdicts : dict of int to Verdict
        On each product that has been checked.
    rebuilt : dict of int to set of str
        For each product, the hashes of the originals of the files that it gave back.
    """

    hashes: dict[Hashable, str | None] = field(default_factory=dict)
    errors: dict[Hashable, str] = field(default_factory=dict)
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    rebuilt: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))


class SourcePass:
    """Reads each file of the source at most once, and checks each product.

    A file whose samples may have to be compared is copied to the temporary folder as it is hashed. The
    comparison then needs no second reading, and is of the very bytes that have that hash.

    Parameters
    ----------
    items : sequence of Document or Unreadable
        The Items.
    index : RecordIndex
        Their records.
    open_product : callable
        Opens an Item's product.
    scratch : Path
        An empty temporary folder.
    on_checked : callable
        Called once for each Item.
    """

    def __init__(
        self,
        items: Sequence[Document | Unreadable],
        index: RecordIndex,
        open_product: Opener,
        scratch: Path,
        on_checked: Callable[[], object],
    ) -> None:
        self._found = Findings()
        self._items = items
        self._index = index
        self._open_product = open_product
        self._scratch = scratch
        self._on_checked = on_checked
        self._copy_numbers = count()
        self._evidence: dict[int, Evidence] = defaultdict(Evidence)
        # The files of samples whose content has not been found yet, and how many there are of each product.
        self._sought: dict[str, list[Entry]] = defaultdict(list)
        self._n_sought: Counter[int] = Counter()
        self._n_to_copy_by_size: Counter[int] = Counter()
        for recorded in index.products:
            for entry in filter(index.is_sought, recorded.entries):
                self._sought[entry.sha256].append(entry)
                self._n_sought[entry.product] += 1
                if entry.is_compared:
                    self._n_to_copy_by_size[entry.size] += 1

    def run(self, files: Iterable[SourceFile], arrays: dict[int, Scene]) -> Findings:
        """Read the files, and check every product, against any array that is given for its number."""
        for number, array in arrays.items():
            self._evidence[number].array = array
        for _, batch in groupby(files, key=lambda file: file.batch):
            met = set()
            for file in batch:
                products = self._read(file)
                # Content that several products share, such as an empty band, does not show whose turn it is.
                if len(products) == 1:
                    met |= products
                for number in sorted(products):
                    if not self._n_sought[number]:
                        self._check(number)
            # A scene that lacks some of its files must not keep the copies of the others until the end.
            for number in sorted(met & self._evidence.keys()):
                self._check(number)
        for number in range(len(self._items)):
            if number in self._evidence or number not in self._found.verdicts:
                self._check(number)
        return self._found

    def _read(self, file: SourceFile) -> set[int]:
        """Hash a file, and give the products whose samples it is the first to hold."""
        if file.error or file.state in self._found.hashes:
            return set()
        self._found.hashes[file.state] = None
        if file.size not in self._index.sizes:
            return set()
        copy = self._new_path() if self._n_to_copy_by_size[file.size] else None
        sha256 = hash_file(file, copy, self._found)
        entries = self._sought.pop(sha256, []) if sha256 else []
        copies: list[Path] = []
        for entry in entries:
            self._n_sought[entry.product] -= 1
            self._evidence[entry.product].cubes[entry.path] = None
            if entry.is_compared and copy:
                self._n_to_copy_by_size[entry.size] -= 1
                copies.append(self._new_path() if copies else copy)
                self._evidence[entry.product].cubes[entry.path] = copies[-1]
        for further in copies[1:]:
            os.link(copies[0], further)
        if copy and not copies:
            copy.unlink()
        return {entry.product for entry in entries}

    def _check(self, number: int) -> None:
        """Check a product against what has been found of its source since it was last checked."""
        item = self._items[number]
        evidence = self._evidence.pop(number, Evidence())
        earlier = self._found.verdicts.get(number)
        if earlier and earlier.problems:
            verdict = earlier
        elif isinstance(item, Unreadable):
            verdict = check_item(item, self._open_product, decode_tiles)
        else:
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                proof = Proof(item, evidence, Path(folder))
                verdict = check_item(item, self._open_product, proof)
            self._found.rebuilt[number] |= proof.rebuilt
        for copy in filter(None, evidence.cubes.values()):
            copy.unlink(missing_ok=True)
        self._found.verdicts[number] = compacted(verdict)
        if earlier is None:
            self._on_checked()

    def _new_path(self) -> Path:
        return self._scratch / f"copy-{next(self._copy_numbers)}"


def hash_file(file: SourceFile, copy: Path | None, found: Findings) -> str | None:
    """Hash a file and perhaps copy it. The hash or a failure to read is noted, and one to write is raised."""

    def pieces() -> Iterator[bytes]:
        try:
            with storage.reading_whole([file.href]), storage.open_binary(file.href) as source:
                while piece := source.read(_PIECE_BYTES):
                    yield piece
        except (HsiAeError, OSError) as error:
            found.errors[file.state] = cause(error)

    digest = hashlib.sha256()
    n_bytes = 0
    with open(copy or os.devnull, "wb") as target:
        for piece in pieces():
            digest.update(piece)
            n_bytes += target.write(piece)
    # A file of another size than was listed has changed, and may lack the copy that its hash calls for.
    is_whole = n_bytes == file.size and file.state not in found.errors
    found.hashes[file.state] = digest.hexdigest() if is_whole else None
    return found.hashes[file.state]


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a temporary folder, and say which disk is full if it runs out of room."""
    try:
        with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        advice = "it needs room for twice the largest scene"
        raise OSError(
            errno.ENOSPC, f"No space left in {tempfile.gettempdir()} (set by TMPDIR); {advice}"
        ) from None
