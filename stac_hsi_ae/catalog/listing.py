"""The Items that a store holds, and keeping its Collection true to them."""

import json
import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import inherit
from stac_hsi_ae.catalog.collection import (
    FILE,
    MARK,
    MODEL_ID,
    TIME_FIELDS,
    describe_item,
    follow_license,
    forget_items,
    item_key,
    link_item,
    linked_keys,
    new_collection,
    unlink_items,
)
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.items import safe_id, to_bytes
from stac_hsi_ae.catalog.layout import ENCODED_FILE, MODELS, is_plain_name
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.storage.stores import Store, Stored, open_store

# Tries of a conditional write. Each one that fails means that another writer's has succeeded.
ATTEMPTS = 50
# A message that lists ids names this many.
_IDS_LISTED = 5


class StoredItem(NamedTuple):
    """An Item's file, and its JSON if that is a sound product under the right id."""

    stored: Stored
    data: Json | None

    @property
    def is_marked(self) -> bool:
        """Whether the file is one of ours, even if it is damaged, and not a user's own JSON."""
        return MARK.encode() in self.stored.data


class Survey(NamedTuple):
    """All that an archive holds.

    Attributes
    ----------
    items : dict of str to dict
        The summary of each sound Item, by its id.
    damaged : list of str
        The ids of the Items that are there or are linked to, but cannot be read.
    strays : list of str
        The folders that hold a product's files without their Item, and the links to Items elsewhere.
    """

    items: dict[str, Json]
    damaged: list[str]
    strays: list[str]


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
    known = list(survey(store, read_collection(store)).items)
    listed = ", ".join(known[:_IDS_LISTED]) + (", ..." if len(known) > _IDS_LISTED else "")
    ids = f"its ids are {listed}" if known else "it has none"
    return HsiAeError(f"{store.root} has no Item {item_id}, so nothing was changed; {ids}")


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


def summarise(item: Json) -> Json:
    """Drop the Item's bands, grid and geometry, since a run holds a summary for each scene of the archive."""
    properties = item["properties"]
    bbox = item.get("bbox")
    if bbox and len(bbox) == 6:
        west, south, _, east, north, _ = bbox
        bbox = [west, south, east, north]
    return {
        "id": item["id"],
        "bbox": bbox,
        "properties": {key: properties[key] for key in properties if not key.startswith(("bands", "proj:"))},
        "assets": Document(item).assets,
    }


def read_collection(store: Store) -> Json:
    """Read the Collection, or start one that is named after the archive's folder."""
    return _parse_collection(store, store.read(FILE), {})


def change_collection(store: Store, change: Callable[[Json], None], description: Json) -> None:
    """Apply a change to the stored Collection, or to a new one with ``description``. Call it while locked."""
    for _ in range(ATTEMPTS):
        stored = store.read(FILE)
        collection = _parse_collection(store, stored, description)
        change(collection)
        data = to_bytes(collection)
        if (stored and stored.data == data) or store.swap(FILE, data, stored):
            return
    raise HsiAeError(f"{store.href(FILE)} keeps being changed by another writer")


def survey(store: Store, collection: Json, without: Collection[str] = ()) -> Survey:
    """Read every Item of an archive, except those with the ids ``without``."""
    found = Survey({}, [], [])
    linked = {storage.path_below(key, store.root) or key for key in linked_keys(collection)}
    linked_ids = {key.partition("/")[0] for key in linked if key == item_key(key.partition("/")[0])}
    found.strays.extend(sorted(linked - set(map(item_key, linked_ids))))
    for item_id in sorted({*store.folders(), *linked_ids} - {MODELS, *without}):
        if not is_plain_name(item_id):
            continue
        item = read_item(store, item_id)
        if item and item.data:
            found.items[item_id] = summarise(item.data)
        elif item_id in linked_ids or (item and item.is_marked):
            found.damaged.append(item_id)
        elif any(map(ENCODED_FILE.fullmatch, store.files(item_id))):
            found.strays.append(item_id)
    return found


def rebuild_collection(store: Store, without: Collection[str] = ()) -> Survey:
    """Take the Collection's links, extent, models and licence anew from all Items. Call it while locked.

    The Items with the ids ``without`` are left out. What an Item that cannot be read once added is unknown,
    so while there is one the extent does not shrink and no model is dropped.
    """
    surveys = []

    def rebuild(collection: Json) -> None:
        keys = set(map(item_key, without))
        unlink_items(collection, keys | set(map(store.href, keys)))
        found = survey(store, collection, without)
        surveys.append(found)
        if not found.damaged:
            forget_items(collection)
        list_in(collection, list(found.items.values()), has_others=bool(found.damaged))

    change_collection(store, rebuild, {})
    return surveys[-1]


def list_in(collection: Json, items: list[Json], has_others: bool) -> None:
    """Make a Collection link to and describe these Items. ``has_others`` says that it has more."""
    linked = linked_keys(collection)
    for item in items:
        describe_item(collection, item)
        if item_key(item["id"]) not in linked:
            link_item(collection, item["id"])
    follow_license(collection, items, has_others)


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
    return all(isinstance(number, int | float) and abs(number) < math.inf for number in value)
