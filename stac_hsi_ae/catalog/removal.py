"""Taking products out of an archive so that an interruption leaves none half removed.

A removal is decided by one atomic write of its plan. The Collection then drops its links, the Items go, their
files follow, and the plan goes last. Whichever run locks the archive and finds a plan carries it out first.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import listing
from stac_hsi_ae.catalog.collection import asset_key, item_key, linked_keys
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.indexing import update_index
from stac_hsi_ae.catalog.items import to_bytes
from stac_hsi_ae.catalog.layout import (
    ENCODED_FILE,
    MODEL_FILE,
    MODELS,
    is_plain_name,
    is_product_file,
    own_files,
)
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import Store, Stored

# By each id, the SHA-256 of its ``item`` (null if that is gone) and the paths of its ``files``.
PLAN = ".removing"


class Removal(NamedTuple):
    """What a removal deleted and what it left.

    Attributes
    ----------
    products, models : dict of str to int
        The bytes that were freed, by the Item's id and by the name of the model's file.
    kept : list of str
        The keys of the files in the products' folders that were not theirs to delete.
    unreadable : list of str
        What may use any model, so that none was deleted.
    """

    products: dict[str, int]
    models: dict[str, int]
    kept: list[str]
    unreadable: list[str]


@contextmanager
def changing(store: Store) -> Iterator[None]:
    """Lock an archive, and finish a removal that was interrupted."""
    with store.locked():
        if stored := store.read(PLAN):
            _carry_out(store, _parse_plan(store, stored))
        yield


def remove_items(store: Store, ids: Sequence[str]) -> Removal:
    """Remove these products and the models that no other uses. If an id is unknown, remove nothing."""
    with store.locked():
        linked = linked_keys(listing.read_collection(store))
        stored = store.read(PLAN)
        plan = _parse_plan(store, stored) if stored else {}
        for item_id in ids:
            entry = _plan_item(store, item_id, item_key(item_id) in linked)
            # Once the Item is gone, only the earlier plan tells its companions from a user's files.
            if entry and (entry["item"] or item_id not in plan):
                plan[item_id] = entry
            if item_id not in plan:
                raise listing.unknown_id(store, item_id)
        if not store.swap(PLAN, to_bytes(plan), stored):
            raise HsiAeError(f"{store.href(PLAN)} was changed by another writer; run the command again")
        return _carry_out(store, plan)


def _plan_item(store: Store, item_id: str, is_linked: bool) -> Json | None:
    """Say what belongs to a product, or give None if the archive has no trace of one."""
    if not is_plain_name(item_id) or item_id == MODELS:
        return None
    item = listing.read_item(store, item_id)
    files = list(filter(is_product_file, store.files(item_id)))
    if item and item.data:
        # An encoded file that the Item does not list was left by a run that was killed.
        listed = own_files(item.data)
        files = [path for path in files if path in listed or ENCODED_FILE.fullmatch(path)]
    elif not (files or is_linked or (item and item.is_marked)):
        return None
    return {"item": hashlib.sha256(item.stored.data).hexdigest() if item else None, "files": files}


def _parse_plan(store: Store, stored: Stored) -> Json:
    """Parse a plan, which may have come with a stranger's archive and so may name only products' files."""
    try:
        plan = json.loads(stored.data)
        if all(_is_entry(item_id, entry) for item_id, entry in plan.items()):
            return plan
    except (ValueError, RecursionError, TypeError, AttributeError, KeyError):
        pass
    raise HsiAeError(f"{store.href(PLAN)} is damaged; delete it, and repeat the `remove` that wrote it")


def _is_entry(item_id: str, entry: Json) -> bool:
    is_digest = isinstance(entry["item"], str | None)
    return is_plain_name(item_id) and is_digest and all(map(is_product_file, entry["files"]))


def _carry_out(store: Store, plan: Json) -> Removal:
    # Another program may have put a new product under an id since the plan was made.
    ids = [key for key, entry in plan.items() if store.sha256(item_key(key)) in (None, entry["item"])]
    remaining = listing.rebuild_collection(store, without=set(ids))
    removal = Removal({}, {}, [], remaining.damaged + remaining.strays)
    for item_id in ids:
        if store.is_link(item_id):
            keys = [item_id]
        else:
            keys = [item_key(item_id), *(asset_key(item_id, path) for path in plan[item_id]["files"])]
        removal.products[item_id] = sum(delete(store, key) for key in keys if key not in remaining.shared)
        removal.kept.extend(asset_key(item_id, path) for path in store.files(item_id))
    if not removal.unreadable:
        for name in _unused_models(store, remaining.shared):
            removal.models[name] = delete(store, f"{MODELS}/{name}")
    if remaining.is_indexed:
        update_index(store, changed=())
    store.remove(PLAN)
    return removal


def _unused_models(store: Store, shared: set[str]) -> list[str]:
    """List the model files that no Item names, in whichever way it spells their folder.

    A run that has chosen one of them holds it in memory, and stores it again with its next Item.
    """
    used = set(map(storage.file_name, shared))
    return [name for name in store.files(MODELS) if MODEL_FILE.fullmatch(name) and name not in used]


def delete(store: Store, key: str) -> int:
    """Delete a file, and count the bytes that this frees."""
    size = None if store.is_link(key) else store.size(key)
    store.remove(key)
    return size or 0
