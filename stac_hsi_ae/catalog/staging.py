"""Storing a product's files from a worker, without the archive's lock, so that the driver only commits its Item.

In a folder, a worker writes into the run's scratch folder, and the driver renames what it finds there. A bucket
cannot rename, so a worker creates the objects under their final names, and never replaces one. Either way the
worker has flushed each file and read it back, and under the lock the driver makes sure that they are there.

Before any file enters an Item's folder, a note under ``NOTES`` names it. The note goes once the Item is
committed. So a note that stays tells the next run what a killed task or driver may have left.
"""

import json
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import listing, provenance
from stac_hsi_ae.catalog.collection import asset_key
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.layout import is_plain_name, is_product_file, own_files, stated_sha256
from stac_hsi_ae.catalog.removal import changing
from stac_hsi_ae.storage.atomic import flush, flush_folder, scratch_folder
from stac_hsi_ae.storage.backends import bucket_object
from stac_hsi_ae.storage.stores import Store, open_store

# The archive's folder of notes.
NOTES = ".staged"


class NotStagedError(Exception):
    """A worker's files are not where their Item needs them, so the driver must write the product itself."""


class Staged(ABC):
    """The files of one product, which a worker has stored and read back."""

    @abstractmethod
    def put_in_place(self, store: Store, item: Json, old: Json | None) -> None:
        """Make them the files of an Item that is to replace ``old``, if any. Call it while locked."""

    @abstractmethod
    def release(self, is_committed: bool) -> None:
        """Let go of what only served to get the files to their Item."""


@dataclass(frozen=True)
class Staging:
    """Where the workers of one run store products. It can be pickled, and holds no credential.

    Attributes
    ----------
    root : str
        The archive's path or URL.
    scratch : Path
        The run's scratch folder, which lies inside an archive that is a folder.
    """

    root: str
    scratch: Path

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield an empty folder in which to write one product. Each attempt at a task gets its own."""
        if storage.is_remote(self.root):
            with scratch_folder() as folder:
                yield folder
            return
        folder = self.scratch / uuid.uuid4().hex
        folder.mkdir()
        try:
            yield folder
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def is_writable(self) -> bool:
        """Tell whether this process can write files that the driver can then move and delete."""
        if storage.is_remote(self.root):
            return True  # Only a write can tell.
        try:
            with self.folder() as folder:
                is_own = folder.stat().st_uid == self.scratch.stat().st_uid
                folder.rmdir()
        except OSError:
            return False
        return is_own

    def store(self, item: Json, folder: Path, source: str, is_name_free: bool) -> Staged:
        """Store the files of a product that was written in ``folder``, and read them back.

        ``source`` is the ``source_key`` of what was encoded. ``is_name_free`` says that no Item and no earlier
        source of the run has the Item's name.
        """
        store = open_store(self.root)
        if storage.is_remote(self.root):
            return _Uploaded.of(store, item, folder, source, is_name_free)
        return _InScratch.of(store, item, folder)


def source_key(label: str) -> str:
    """Name the folder, under ``NOTES``, of the notes on a source. A rerun has the same sources."""
    return provenance.digest(label if storage.scheme_of(label) else os.path.abspath(label))


def clear_notes(store: Store, labels: Iterable[str]) -> None:
    """Delete the files that notes name and their Items do not, and then those notes.

    In a bucket a note may be that of a task that is still running, so only those on these sources count.
    """
    paths, is_in_folder = store.files(NOTES), os.path.isdir(store.href(NOTES))
    if paths and storage.is_remote(store.root):
        keys = set(map(source_key, labels))
        paths = [path for path in paths if path.partition("/")[0] in keys]
    if not paths and not is_in_folder:
        return
    with changing(store):
        for path in paths:
            if stored := store.read(f"{NOTES}/{path}"):
                for key in _left_behind(store, stored.data):
                    store.remove(key)
            store.remove(f"{NOTES}/{path}")
        if is_in_folder:
            with suppress(OSError):  # It may be gone, or hold a new note of another run.
                os.rmdir(store.href(NOTES))


@dataclass(frozen=True)
class _InScratch(Staged):
    """Files in a folder of their own, inside the run's scratch folder."""

    folder: Path
    note: Path

    @classmethod
    def of(cls, store: Store, item: Json, folder: Path) -> "_InScratch":
        """Flush a product's files to the disk, and read them back from there."""
        files = own_files(item)
        for path, asset in files.items():
            flush(folder / path)
            if store.sha256((folder / path).relative_to(store.root).as_posix()) != stated_sha256(asset):
                raise listing.not_read_back(store, asset_key(item["id"], path))
        for parent in {(folder / path).parent for path in files} | {folder}:
            flush_folder(parent)
        return cls(folder, Path(store.root, NOTES, folder.name))

    def put_in_place(self, store: Store, item: Json, old: Json | None) -> None:
        files, earlier = own_files(item), own_files(old) if old else {}
        for path, asset in files.items():
            is_whole = (self.folder / path).is_file() and storage.size(self.folder / path) == asset[
                "file:size"
            ]
            if not is_whole or stated_sha256(earlier.get(path, asset)) != stated_sha256(asset):
                raise NotStagedError
        target = Path(store.root, item["id"])
        self.note.parent.mkdir(exist_ok=True)
        self.note.write_bytes(_note(item["id"], files, store.files(item["id"]), earlier))
        if os.path.lexists(target):
            for path in files:
                store.put(self.folder / path, asset_key(item["id"], path))
        else:
            self.folder.rename(target)
            flush_folder(target.parent)

    def release(self, is_committed: bool) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if is_committed:
            self.note.unlink(missing_ok=True)


@dataclass(frozen=True)
class _Uploaded(Staged):
    """Objects under the id that their Item is expected to get."""

    item_id: str
    note: str

    @classmethod
    def of(cls, store: Store, item: Json, folder: Path, source: str, is_name_free: bool) -> "_Uploaded":
        """Upload those of a product's files that the bucket lacks, and read all of them back."""
        item_id, old = (item["id"], None) if is_name_free else _expected_id(store, item)
        files, present = own_files(item), store.files(item_id)
        note = store.href(f"{NOTES}/{source}/{uuid.uuid4().hex}")
        bucket_object(note).swap(_note(item_id, files, present, own_files(old) if old else {}), None)
        for path, asset in files.items():
            key = asset_key(item_id, path)
            if path not in present:
                bucket_object(store.href(key)).upload(folder / path, overwrite=False)
            if store.sha256(key) != stated_sha256(asset):
                raise NotStagedError  # Mending a file takes the lock.
        return cls(item_id, note)

    def put_in_place(self, store: Store, item: Json, old: Json | None) -> None:
        # An object appears whole, is named after its content, and is deleted only under the lock.
        if item["id"] != self.item_id or not own_files(item).keys() <= set(store.files(self.item_id)):
            raise NotStagedError

    def release(self, is_committed: bool) -> None:
        if is_committed:
            storage.remove(self.note)


def _expected_id(store: Store, item: Json) -> tuple[str, Json | None]:
    """Foresee the id of an Item whose name may be taken, and give any Item that it would replace."""
    suffixed = f"{item['id']}-{provenance.id_suffix(item)}"
    for item_id in (item["id"], suffixed):
        found = listing.read_item(store, item_id)
        if found and found.data and provenance.same_source(found.data, item):
            return item_id, found.data
    return suffixed, None


def _note(item_id: str, files: Iterable[str], present: Container[str], earlier: Iterable[str]) -> bytes:
    """Name the files that a product adds to an Item's folder, and those of the product that it replaces."""
    added = [path for path in files if path not in present]
    return json.dumps({"id": item_id, "added": added, "replaced": list(earlier)}).encode()


def _left_behind(store: Store, data: bytes) -> list[str]:
    """List the keys that a note names in vain. It may be cut short, or have come with a stranger's archive."""
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        note = json.loads(data)
        item_id = note["id"]
        if not is_plain_name(item_id):
            return []
        item = listing.read_item(store, item_id)
        if item is None:
            paths = set(note["added"])
        elif item.data:
            paths = {*note["added"], *note["replaced"]} - own_files(item.data).keys()
        else:
            return []  # What a damaged Item lists is unknown.
        return [asset_key(item_id, path) for path in paths if is_product_file(path)]
    return []
