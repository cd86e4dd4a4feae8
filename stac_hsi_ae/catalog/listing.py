"""The Items that a store holds, and keeping its Collection true to them."""

import json
import math
import os
import posixpath
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.collection import (
    FILE,
    MARK,
    MODEL_ID,
    TIME_FIELDS,
    asset_key,
    describe_items,
    forget_items,
    item_key,
    linked_keys,
    new_collection,
    unlink_items,
)
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.index import Index, is_indexed
from stac_hsi_ae.catalog.items import safe_id, to_bytes
from stac_hsi_ae.catalog.layout import ENCODED_FILE, MODEL_FILE, MODELS, is_plain_name, own_path
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.storage.stores import Store, Stored, open_store

# Tries of a conditional write. Each one that fails means that another writer's has succeeded.
ATTEMPTS = 50
# A message that lists ids names this many.
IDS_LISTED = 5


class StoredItem(NamedTuple):
    """An Item's file, and its JSON if that is a sound product under the right id."""

    stored: Stored
    data: Json | None

    @property
    def is_marked(self) -> bool:
        """Whether the file is one of ours, even if it is damaged, and not a user's own JSON."""
        return MARK.encode() in self.stored.data


@dataclass
class Survey:
    """All that an archive holds.

    Attributes
    ----------
    ids : list of str
        The ids of the sound Items.
    shared : set of str
        The files that those name outside their own folders, by their paths in the archive or their hrefs.
    damaged : list of str
        The ids of the Items that are there or are linked to, but cannot be read.
    strays : list of str
        The folders that hold a product's files without their Item, and the links to Items elsewhere.
    is_indexed : bool
        Whether the archive has an index, or is large enough to get one.
    """

    ids: list[str] = field(default_factory=list)
    shared: set[str] = field(default_factory=set)
    damaged: list[str] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)
    is_indexed: bool = False


def open_archive_store(archive: storage.Href) -> Store:
    """Give the store of an archive that exists, which is named by its folder or by its Collection."""
    name = str(archive)
    if storage.file_name(name) == FILE:
        name = name.removesuffix(FILE) or "."
    store = open_store(name)
    if store.read(FILE) is None:
        # A run that was killed may have stored Items but no Collection.
        has_models = storage.is_remote(name) or storage.exists(store.href(MODELS))
        if not (has_models and MODELS in store.folders()):
            raise HsiAeError(f"{store.root} is not an archive; name the folder that holds {FILE}")
    return store


def as_ids(ids: str | Sequence[str]) -> list[str]:
    """List one id or several, each once, without the slash that a shell adds to a folder's name."""
    given = [ids] if isinstance(ids, str) else ids
    return list(dict.fromkeys(str(item_id).rstrip("/") for item_id in given))


def unknown_id(store: Store, item_id: str) -> HsiAeError:
    """Make the error for an id that the archive does not have."""
    known = survey(store, read_collection(store)).ids
    return HsiAeError(f"{store.root} has no Item {item_id}, so nothing was changed; {known_ids(known)}")


def known_ids(ids: Sequence[str]) -> str:
    """Word the end of a message about an unknown id, which names the first few that an archive has."""
    listed = ", ".join(ids[:IDS_LISTED]) + (", ..." if len(ids) > IDS_LISTED else "")
    return f"its ids are {listed}" if ids else "it has none"


def read_item(store: Store, item_id: str) -> StoredItem | None:
    """Read what is stored for an id, or give None if there is nothing."""
    stored = store.read(item_key(item_id))
    if stored is None:
        return None
    item = _parse(stored)
    if item and item.data.get("id") == item_id and not flaw_of(item):
        return StoredItem(stored, item.data)
    return StoredItem(stored, None)


def write_item(store: Store, item: Json, earlier: Stored | None) -> bool:
    """Store an Item unless it has changed since ``earlier``, which is put back if the write goes wrong."""
    key, data = item_key(item["id"]), serialise(item)
    if not store.swap(key, data, earlier):
        return False
    found = store.read(key)
    if found and found.data == data:
        return True
    if earlier:
        store.swap(key, earlier.data, found)
    else:
        store.remove(key)
    raise not_read_back(store, key)


def serialise(item: Json) -> bytes:
    """Give an Item's bytes, and refuse one that a user has made invalid."""
    try:
        return to_bytes(item)
    except ValueError:
        raise HsiAeError(f"Item {item['id']} holds NaN or infinity, which JSON does not allow") from None


def not_read_back(store: Store, key: str) -> DamagedError:
    """Make the error for a file that the store did not keep as it was given."""
    return DamagedError(f"{store.href(key)} does not read back as it was written; check the disk or server")


def flaw_of(item: Document) -> str | None:
    """Say why an archive could not list an Item as a product, or give None if it could."""
    if not item.is_product:
        return f"it has no {PREFIX} fields"
    properties = item.properties
    times = [properties[key] for key in TIME_FIELDS if properties.get(key) is not None]
    is_valid = {
        MARK: isinstance(properties[MARK], int),
        MODEL_ID: isinstance(properties.get(MODEL_ID), str) and "model" in item.assets,
        f"{PREFIX}source": isinstance(properties.get(f"{PREFIX}source", {}), dict),
        f"{PREFIX}source_bytes": isinstance(properties.get(f"{PREFIX}source_bytes", 0), int),
        f"{PREFIX}options": isinstance(properties.get(f"{PREFIX}options", {}), dict),
        "list of assets": len(item.assets) == len(item.data.get("assets", {})),
        "time": bool(times) and all(map(_is_time, times)),
        "bbox": item.data.get("bbox") is None or _is_box(item.data["bbox"]),
    }
    return next((f"its {name} is not valid" for name, passed in is_valid.items() if not passed), None)


def read_collection(store: Store) -> Json:
    """Read the Collection, or start one that is named after the archive's folder."""
    return _parse_collection(store, store.read(FILE), {})


def change_collection(store: Store, change: Callable[[Json], None], description: Json) -> Json:
    """Change the stored Collection, or a new one with ``description``, and give it. Call it while locked."""
    for _ in range(ATTEMPTS):
        stored = store.read(FILE)
        collection = _parse_collection(store, stored, description)
        change(collection)
        data = to_bytes(collection)
        if (stored and stored.data == data) or store.swap(FILE, data, stored):
            return collection
    raise HsiAeError(f"{store.href(FILE)} keeps being changed by another writer")


def linked_ids(store: Store, collection: Json) -> list[str]:
    """List the ids of the Items in the archive that its Collection links to, in that order."""
    return list(dict.fromkeys(filter(None, (_id_at(store, key) for key in linked_keys(collection)))))


def survey(store: Store, collection: Json) -> Survey:
    """Look at every Item of an archive."""
    found = Survey()
    deque(_sound_items(store, collection, (), Index.of(store, collection), found), maxlen=0)
    return found


def rebuild_collection(store: Store, without: Collection[str] = (), use_index: bool = True) -> Survey:
    """Take the Collection's links, extent, models and licence anew from all Items. Call it while locked.

    The Items with the ids ``without`` are left out. What an Item that cannot be read once added is unknown,
    so while there is one the extent does not shrink and no model is dropped.
    """
    found = Survey()

    def describe(collection: Json, has_others: bool) -> None:
        nonlocal found
        found = Survey()
        index = Index.of(store, collection if use_index else {})
        describe_items(collection, _sound_items(store, collection, without, index, found), has_others)

    def rebuild(collection: Json) -> None:
        keys = set(map(item_key, without))
        unlink_items(collection, keys | set(map(store.href, keys)))
        # The Items are not held, so in the rare case that one is damaged they are read twice.
        earlier: Json = deepcopy(collection | {"links": []})
        forget_items(collection)
        describe(collection, has_others=False)
        if found.damaged:
            earlier["links"] = collection["links"]
            collection.clear()
            collection.update(earlier)
            describe(collection, has_others=True)

    collection = change_collection(store, rebuild, {})
    found.is_indexed = is_indexed(collection)
    return found


def _sound_items(
    store: Store, collection: Json, without: Collection[str], index: Index, found: Survey
) -> Iterator[Json]:
    """Yield the sound Items, first those that the Collection links to, and note all there is in ``found``."""
    linked = dict.fromkeys(linked_ids(store, collection))
    found.strays += sorted(key for key in linked_keys(collection) if not _id_at(store, key))
    for item_id in linked | dict.fromkeys(store.folders()):
        if item_id in without or item_id == MODELS or not is_plain_name(item_id):
            continue
        item = index.get(item_id)
        stored = None if item else read_item(store, item_id)
        if item := item or (stored.data if stored else None):
            found.ids.append(item_id)
            found.shared.update(_shared_files(store, item))
            yield item
        elif item_id in linked or (stored and stored.is_marked):
            found.damaged.append(item_id)
        elif any(map(ENCODED_FILE.fullmatch, store.files(item_id))):
            found.strays.append(item_id)


def _shared_files(store: Store, item: Json) -> Iterator[str]:
    yield f"{MODELS}/{item['properties'][MODEL_ID]}.hsm"
    for asset in item["assets"].values():
        href = asset["href"]
        if storage.scheme_of(href) or os.path.isabs(href):
            yield storage.path_below(href, store.root) or href
        elif not own_path(asset) or MODEL_FILE.fullmatch(posixpath.basename(href)):
            yield asset_key(item["id"], href)


def _id_at(store: Store, linked_key: str) -> str | None:
    """Give the id of the Item that a link leads to, or None if that is not at an Item's place in the archive."""
    key = storage.path_below(linked_key, store.root) or linked_key
    item_id = key.partition("/")[0]
    return item_id if key == item_key(item_id) and is_plain_name(item_id) else None


def _parse_collection(store: Store, stored: Stored | None, description: Json) -> Json:
    if stored is None:
        folder_name = re.split(r"[/\\]", store.root)[-1]
        return new_collection(safe_id(folder_name, "scenes")) | description
    document = _parse(stored)
    if document is None or not {MARK, "id", "links", "extent"} <= document.data.keys():
        raise HsiAeError(
            f"{store.href(FILE)} is damaged or was not written by stac-hsi-ae; "
            "move it away, or choose another output"
        )
    return document.data


def _parse(stored: Stored) -> Document | None:
    """Parse a stored document, or give None if it is damaged."""
    try:
        return Document(json.loads(stored.data))
    except (ValueError, RecursionError):
        return None


def _is_time(value: object) -> bool:
    return inherit.time(Document({"properties": {"datetime": value}}))[0] is not None


def _is_box(value: object) -> bool:
    """Tell whether a value is a STAC box, with or without elevations."""
    if not isinstance(value, list) or len(value) not in (4, 6):
        return False
    return all(type(number) in (int, float) and abs(number) < math.inf for number in value)
