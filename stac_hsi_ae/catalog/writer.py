"""Adding products to an archive so that neither an interruption nor a second writer harms it.

Assets are named after their content, so they never take the place of other bytes. They are stored first.
Writing the Item is the one step that finishes a product, and only then are the files of the Item that it
replaced removed. The Collection is written after its Items, and gains any that an interrupted run left out.
"""

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import provenance
from stac_hsi_ae.catalog.collection import (
    FILE,
    MARK,
    add_extent_and_model,
    as_member,
    asset_key,
    clear_extent_and_models,
    item_key,
    link_item,
    linked_keys,
    new_collection,
)
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.items import safe_id, to_bytes
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import Store, Stored

# The archive's folder of shared models.
MODELS = "models"
# Rewriting the Collection after every scene would take time quadratic in their number.
SECONDS_BETWEEN_LISTINGS = 10
# Tries of a conditional write. Each one that fails means that another writer's has succeeded.
_ATTEMPTS = 50
_ID_SUFFIX = re.compile(rf"-[0-9a-f]{{{provenance.SUFFIX_DIGITS}}}$")
# The href of a file in the Item's folder, or in one folder inside it.
_OWN_HREF = re.compile(r"\./([\w-]+/)?\w[\w.-]*")


@contextmanager
def writing_archive(store: Store, overwrite: bool) -> Iterator["ArchiveWriter"]:
    """Yield a writer for the archive in ``store``, and update the Collection however the block ends."""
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
    """The writer of one run's products. Get one from ``writing_archive``.

    The Items that it gives back are summaries: their id, box, assets, times and ``hsi_ae:`` fields.

    Attributes
    ----------
    store : Store
        Where the archive's files are.
    scratch : Path
        A local folder for files that are not finished.
    collection : dict
        The Collection as the run found it, including any Items that were not listed yet.
    """

    def __init__(self, store: Store, scratch: Path, overwrite: bool) -> None:
        self.store = store
        self.scratch = scratch
        self._overwrite = overwrite
        self._summaries: dict[str, Json] = {}
        # The ids that the stored Collection may lack, or describe as they were before.
        self._unlisted_ids: set[str] = set()
        # An id is the source's name, with a suffix if that name was taken.
        self._ids_by_name: dict[str, set[str]] = defaultdict(set)
        self._stored_models: set[str] = set()
        self._has_replaced = False
        self._next_listing = 0.0
        self.collection = self._parse_collection(store.read(FILE))
        self._add_unlisted(self.collection, rebuild=False)
        for item_id in store.folders():
            self._index(item_id)

    def href(self, item_id: str) -> str:
        """Give the path or URL of an Item of the archive."""
        return self.store.href(item_key(item_id))

    def earlier(self, name: str, state: str) -> Json | None:
        """Find the Item that was made from a source of this name in this state, which needs no encoding."""
        return next((item for item in self._items_named(name) if provenance.state_of(item) == state), None)

    def stands(self, item: Json, differences: list[str]) -> bool:
        """Tell whether a stored Item is kept in place of a new one from the same source.

        It is, unless the run overwrites or one of its files is missing or of the wrong size. If the new one
        would have ``differences`` and the run does not overwrite, the source is refused.
        """
        if self._overwrite:
            return False
        if differences:
            raise HsiAeError(
                f"{self.href(item['id'])} was made from this source with {' and '.join(differences)}; "
                "pass `overwrite=True` to replace it"
            )
        return all(
            self.store.size(asset_key(item["id"], asset["href"])) == asset.get("file:size")
            for asset in item["assets"].values()
            if not storage.scheme_of(asset["href"])
        )

    def would_replace_all(self, names: list[str]) -> bool:
        """Tell whether the run overwrites, and each Item of the archive has one of these sources' names."""
        named = {item_key(item_id) for name in names for item_id in self._ids_by_name[name]}
        return self._overwrite and linked_keys(self.collection) <= named

    def add(self, item: Json, folder: Path, model_files: dict[str, bytes]) -> tuple[str, Json]:
        """Store a product.

        Parameters
        ----------
        item : dict
            Its Item, whose id is the source's name.
        folder : Path
            The folder, inside ``scratch``, that the Item's hrefs are relative to.
        model_files : dict of str to bytes
            The files of its model, by name.

        Returns
        -------
        status : {"encoded", "replaced", "skipped"}
        item : dict
            The summary of the Item that the archive holds for this source.
        """
        with self.store.locked():
            for _ in range(_ATTEMPTS):
                item_id, stored = self._choose_id(item)
                old = self._summaries[item_id] if stored else None
                if old and self.stands(old, provenance.differences(old, item)):
                    return "skipped", old
                member = as_member(item, item_id, self.collection["id"])
                document = to_bytes(member)
                self._store_models(model_files)
                for name in _own_files(item):
                    self.store.put(folder / name, asset_key(item_id, name))
                if self.store.swap(item_key(item_id), document, stored):
                    break
            else:
                raise HsiAeError(f"{self.href(item_id)} keeps being changed by another writer")
            self._summaries[item_id] = _summarise(member)
            self._index(item_id)
            self._unlisted_ids.add(item_id)
            if old:
                self._has_replaced = True
                # This needs the lock: another run could store a file of the same content, and so name.
                for name in _own_files(old) - _own_files(item):
                    self.store.remove(asset_key(item_id, name))
        if time.monotonic() > self._next_listing:
            self.list_items()
        return "replaced" if old else "encoded", self._summaries[item_id]

    def list_items(self, final: bool = False) -> None:
        """Bring the stored Collection up to date.

        Replacing an Item can shrink the extent or leave a model unused. Finding that out takes every Item,
        so it is left to the ``final`` call of a run.
        """
        rebuild = final and self._has_replaced
        if not self._unlisted_ids and not rebuild:
            return
        with self.store.locked():
            for _ in range(_ATTEMPTS):
                stored = self.store.read(FILE)
                collection = self._parse_collection(stored)
                self._add_unlisted(collection, rebuild)
                if self.store.swap(FILE, to_bytes(collection), stored):
                    self._unlisted_ids.clear()
                    self._next_listing = time.monotonic() + SECONDS_BETWEEN_LISTINGS
                    return
        raise HsiAeError(f"{self.store.href(FILE)} keeps being changed by another writer")

    def _add_unlisted(self, collection: Json, rebuild: bool) -> None:
        """Add the Items that the Collection lacks. With ``rebuild``, take extent and models from all anew."""
        linked = linked_keys(collection)
        if rebuild:
            self._summaries.clear()
            clear_extent_and_models(collection)
        for item_id in self.store.folders():
            is_linked = item_key(item_id) in linked
            if is_linked and not rebuild and item_id not in self._unlisted_ids:
                continue
            item = self._summary(item_id)
            if item is None:
                continue
            self._unlisted_ids.add(item_id)
            add_extent_and_model(collection, item)
            if not is_linked:
                link_item(collection, item_id)

    def _parse_collection(self, stored: Stored | None) -> Json:
        """Parse the stored Collection, or start one that is named after the archive's folder."""
        if stored is None:
            folder_name = re.split(r"[/\\]", self.store.root)[-1]
            return new_collection(safe_id(folder_name, "scenes"))
        document = _parse(stored)
        if document is None or not {MARK, "id", "links", "extent"} <= document.data.keys():
            raise HsiAeError(
                f"{self.store.href(FILE)} is damaged or was not written by stac-hsi-ae; "
                "move it away, or choose another output"
            )
        return document.data

    def _choose_id(self, item: Json) -> tuple[str, Stored | None]:
        """Give the id and the stored bytes of the Item from the same source, or else a free id and None."""
        name = item["id"]
        suffixed = f"{name}-{provenance.id_suffix(item)}"
        known = [old["id"] for old in self._items_named(name) if provenance.same_source(old, item)]
        free = []
        for item_id in dict.fromkeys([*known, name, suffixed]):
            # Another run may have written it since it was last read.
            stored = self._load(item_id)
            if item_id in self._summaries and provenance.same_source(self._summaries[item_id], item):
                return item_id, stored
            is_reserved = item_id.lower() in (MODELS, FILE)
            if not stored and not is_reserved and self.store.size(item_id) is None:
                free.append(item_id)
        if not free:
            raise HsiAeError(
                f"{self.href(suffixed)} is damaged or was made from another source; move it away"
            )
        return free[0], None

    def _items_named(self, name: str) -> Iterator[Json]:
        return filter(None, map(self._summary, sorted(self._ids_by_name[name])))

    def _summary(self, item_id: str) -> Json | None:
        if item_id not in self._summaries:
            self._load(item_id)
        return self._summaries.get(item_id)

    def _load(self, item_id: str) -> Stored | None:
        """Read what is stored for an id, and keep its summary if it is a sound Item of ours."""
        stored = self.store.read(item_key(item_id))
        item = _parse(stored) if stored else None
        self._summaries.pop(item_id, None)
        if item and item.is_product and item.data.get("id") == item_id:
            self._summaries[item_id] = _summarise(item.data)
        return stored

    def _index(self, item_id: str) -> None:
        for name in (item_id, _ID_SUFFIX.sub("", item_id)):
            self._ids_by_name[name].add(item_id)

    def _store_models(self, files: dict[str, bytes]) -> None:
        """Store the model's files that are missing or damaged. Each is checked once in a run."""
        for name in files.keys() - self._stored_models:
            stored = self.store.read(f"{MODELS}/{name}")
            if not stored or stored.data != files[name]:
                (self.scratch / name).write_bytes(files[name])
                self.store.put(self.scratch / name, f"{MODELS}/{name}")
            self._stored_models.add(name)


def _parse(stored: Stored) -> Document | None:
    """Parse a stored document, or give None if it is damaged."""
    try:
        return Document(json.loads(stored.data))
    except (ValueError, RecursionError):
        return None


def _own_files(item: Json) -> set[str]:
    """List the Item's files inside its own folder. An href that leads elsewhere is never written or removed."""
    hrefs = (asset["href"] for asset in item["assets"].values())
    return {href.removeprefix("./") for href in hrefs if _OWN_HREF.fullmatch(href)}


def _summarise(item: Json) -> Json:
    """Drop the Item's bands and geometry, since a run holds a summary for each scene of the archive."""
    kept = (PREFIX, "datetime", "start_datetime", "end_datetime")
    return {
        "id": item["id"],
        "bbox": item.get("bbox"),
        "properties": {key: value for key, value in item["properties"].items() if key.startswith(kept)},
        "assets": Document(item).assets,
    }
