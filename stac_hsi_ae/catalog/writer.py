"""Adding products to an output folder so that no interruption, and no second writer, harms another.

Assets are named after their content, so they never take the place of other bytes. They are stored first.
Writing the Item is the one step that finishes a product, and only then are the files of the Item that it
replaced removed. The Collection follows its Items, and takes in any that an interrupted run left out.
"""

import json
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stac_hsi_ae.catalog import collection as collections
from stac_hsi_ae.catalog import provenance
from stac_hsi_ae.catalog.collection import FILE, MARK, item_key
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.items import safe_id, to_bytes
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import Store, Stored

MODELS = "models"
# Rewriting the Collection after every scene would take time quadratic in their number.
SECONDS_BETWEEN_LISTINGS = 10
_ATTEMPTS = 50
_SUFFIX = re.compile(rf"-[0-9a-f]{{{provenance.SUFFIX_DIGITS}}}$")
_OWN_FILE = re.compile(r"\./([\w-]+/)?\w[\w.-]*")


@contextmanager
def writing_archive(store: Store, overwrite: bool) -> Iterator["ArchiveWriter"]:
    with store.scratch() as scratch:
        archive = ArchiveWriter(store, scratch, overwrite)
        try:
            yield archive
        except BaseException:
            with suppress(OSError, HsiAeError):
                archive.list_items(final=True)
            raise
        archive.list_items(final=True)


class ArchiveWriter:
    def __init__(self, store: Store, scratch: Path, overwrite: bool) -> None:
        self.store, self.scratch, self._overwrite = store, scratch, overwrite
        self._summaries: dict[str, Json] = {}
        self._unlisted: set[str] = set()
        self._stored_models: set[str] = set()
        self._replaced = False
        self._next_listing = 0.0
        self._ids_by_name: dict[str, set[str]] = defaultdict(set)
        self.collection = self._parse_collection(store.read(FILE))
        self._catch_up(self.collection, rebuild=False)
        for item_id in store.folders():
            self._note(item_id)

    def earlier(self, name: str, state: str) -> Json | None:
        """The Item that was made from a source in this very state, if it can be told without encoding."""
        items = (self._summary(item_id) for item_id in sorted(self._ids_by_name[name]))
        return next((item for item in items if item and provenance.state_of(item) == state), None)

    def stands(self, item: Json, differences: list[str]) -> bool:
        """Whether an Item from the same source is to be left as it is. Refuses one that differs unasked."""
        if self._overwrite:
            return False
        if differences:
            raise HsiAeError(
                f"{self.href(item['id'])} was made from this source with {' and '.join(differences)}; "
                "pass `overwrite=True` to replace it"
            )
        return all(
            self.store.size(posixpath.normpath(f"{item['id']}/{asset['href']}")) == asset.get("file:size")
            for asset in item["assets"].values()
            if "://" not in asset["href"]
        )

    def would_replace_all(self, names: list[str]) -> bool:
        named = {item_key(item_id) for name in names for item_id in self._ids_by_name[name]}
        return self._overwrite and collections.linked_keys(self.collection) <= named

    def href(self, item_id: str) -> str:
        return self.store.href(item_key(item_id))

    def add(self, item: Json, folder: Path, model_files: dict[str, bytes]) -> tuple[str, Json]:
        """Store an Item whose files are in ``folder``. Gives what was done, and the Item that now stands."""
        with self.store.locked():
            for _ in range(_ATTEMPTS):
                item_id, stored = self._place_for(item)
                old = self._summaries[item_id] if stored else None
                if old and self.stands(old, provenance.differences(old, item)):
                    return "skipped", old
                member = collections.as_member(item, item_id, self.collection["id"])
                document = to_bytes(member)
                self._store_models(model_files)
                for href in _own_files(item):
                    self.store.put(folder / href, f"{item_id}/{href}")
                if self.store.swap(item_key(item_id), document, stored):
                    break
            else:
                raise HsiAeError(f"{self.href(item_id)} keeps being changed by another writer")
            self._summaries[item_id] = _summarise(member)
            self._note(item_id)
            self._unlisted.add(item_id)
            if old:
                self._replaced = True
                for href in _own_files(old) - _own_files(item):
                    self.store.remove(f"{item_id}/{href}")
        if time.monotonic() > self._next_listing:
            self.list_items()
        return "replaced" if old else "encoded", self._summaries[item_id]

    def list_items(self, final: bool = False) -> None:
        """Bring the Collection up to date."""
        if not self._unlisted and not (final and self._replaced):
            return
        with self.store.locked():
            for _ in range(_ATTEMPTS):
                stored = self.store.read(FILE)
                collection = self._parse_collection(stored)
                self._catch_up(collection, rebuild=final and self._replaced)
                if self.store.swap(FILE, to_bytes(collection), stored):
                    self._unlisted.clear()
                    self._next_listing = time.monotonic() + SECONDS_BETWEEN_LISTINGS
                    return
        raise HsiAeError(f"{self.store.href(FILE)} keeps being changed by another writer")

    def _catch_up(self, collection: Json, rebuild: bool) -> None:
        linked = collections.linked_keys(collection)
        if rebuild:
            self._summaries.clear()
            collection |= collections.forget_items(collection)
        for item_id in self.store.folders():
            is_new = item_key(item_id) not in linked
            if (is_new or rebuild or item_id in self._unlisted) and (item := self._summary(item_id)):
                self._unlisted.add(item_id)
                collections.learn_item(collection, item)
                if is_new:
                    collections.link_item(collection, item_id)

    def _parse_collection(self, stored: Stored | None) -> Json:
        if stored is None:
            return collections.new_collection(safe_id(re.split(r"[/\\]", self.store.root)[-1], "scenes"))
        collection = _parse(stored)
        if not collection or not {MARK, "id", "links", "extent"} <= collection.keys():
            raise HsiAeError(
                f"{self.store.href(FILE)} is damaged or was not written by stac-hsi-ae; "
                "move it away, or choose another output"
            )
        return collection

    def _place_for(self, item: Json) -> tuple[str, Stored | None]:
        """The id of the Item that was made from the same source, else a free id, and what it holds."""
        name = item["id"]
        distinct = f"{name}-{provenance.suffix(item)}"
        known = [
            item_id
            for item_id in sorted(self._ids_by_name[name])
            if (old := self._summary(item_id)) and provenance.same_source(old, item)
        ]
        free = []
        for item_id in dict.fromkeys([*known, name, distinct]):
            stored = self._load(item_id)
            if item_id in self._summaries and provenance.same_source(self._summaries[item_id], item):
                return item_id, stored
            if not stored and item_id.lower() not in (MODELS, FILE) and self.store.size(item_id) is None:
                free.append(item_id)
        if not free:
            raise HsiAeError(
                f"{self.href(distinct)} is damaged or was made from another source; move it away"
            )
        return free[0], None

    def _load(self, item_id: str) -> Stored | None:
        stored = self.store.read(item_key(item_id))
        item = _parse(stored) if stored else None
        self._summaries.pop(item_id, None)
        if item and item.get("id") == item_id and Document(item).is_product:
            self._summaries[item_id] = _summarise(item)
        return stored

    def _summary(self, item_id: str) -> Json | None:
        if item_id not in self._summaries:
            self._load(item_id)
        return self._summaries.get(item_id)

    def _note(self, item_id: str) -> None:
        for name in (item_id, _SUFFIX.sub("", item_id)):
            self._ids_by_name[name].add(item_id)

    def _store_models(self, files: dict[str, bytes]) -> None:
        for name in files.keys() - self._stored_models:
            stored = self.store.read(f"{MODELS}/{name}")
            if not stored or stored.data != files[name]:
                (self.scratch / name).write_bytes(files[name])
                self.store.put(self.scratch / name, f"{MODELS}/{name}")
            self._stored_models.add(name)


def _parse(stored: Stored) -> Json | None:
    try:
        return Document(json.loads(stored.data)).data
    except (ValueError, RecursionError):
        return None


def _own_files(item: Json) -> set[str]:
    """The Item's files inside its own folder. An href that leads elsewhere is never written or removed."""
    return {asset["href"][2:] for asset in item["assets"].values() if _OWN_FILE.fullmatch(asset["href"])}


def _summarise(item: Json) -> Json:
    """The Item without its long lists, since a run holds one of these for each scene."""
    kept = (PREFIX, "datetime", "start_datetime", "end_datetime")
    return {
        "id": item["id"],
        "bbox": item.get("bbox"),
        "properties": {key: value for key, value in item["properties"].items() if key.startswith(kept)},
        "assets": Document(item).assets,
    }
