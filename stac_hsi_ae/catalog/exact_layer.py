"""Adding an exact layer to a stored Item, and taking it out.

The Item is written after the layer's file is stored, and before that file is deleted. So an interruption leaves
at most a file that no Item lists, which the same command then uses or deletes.
"""

from collections.abc import Sequence
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import listing
from stac_hsi_ae.catalog.collection import asset_key, item_key
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.index import is_indexed
from stac_hsi_ae.catalog.indexing import update_index
from stac_hsi_ae.catalog.layout import ENCODED_FILE, is_plain_name, own_files, own_path
from stac_hsi_ae.catalog.provenance import EXACT_KEY, EXACT_SIZE, has_layer
from stac_hsi_ae.catalog.removal import Removal, changing, delete
from stac_hsi_ae.catalog.uploads import Uploader
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.storage.stores import Store, Stored


def without_layer(item: Json) -> Json:
    """Give an Item as it would be without any exact layer."""
    if not has_layer(item):
        return item
    properties = {name: value for name, value in item["properties"].items() if name != EXACT_SIZE}
    assets = {key: asset for key, asset in item["assets"].items() if key != EXACT_KEY}
    return item | {"properties": properties, "assets": assets}


def attach_layer(store: Store, item: Json, asset: Json, folder: Path) -> None:
    """Store a layer's ``asset`` from ``folder``, and list it in the Item for whose residual it was written."""
    with changing(store):
        stored, current = _read(store, item["id"])
        if current["assets"] != item["assets"] or EXACT_KEY in current["assets"]:
            raise HsiAeError(
                f"{store.href(item_key(item['id']))} was changed by another writer, or has another asset named "
                f"{EXACT_KEY}; run the command again, or pass `overwrite=True` to replace the product"
            )
        layer = {EXACT_KEY: asset}
        Uploader(store, folder).store_product({"id": item["id"], "assets": layer}, folder, {}, None)
        properties = current["properties"] | {EXACT_SIZE: store.size(asset_key(item["id"], asset["href"]))}
        _write(store, current | {"properties": properties, "assets": current["assets"] | layer}, stored)


def remove_layers(store: Store, ids: Sequence[str]) -> Removal:
    """Remove the exact layers of these products. If an id is unknown or its Item damaged, remove nothing."""
    removal = Removal({}, {}, [], [])
    with changing(store):
        for item_id in ids:
            listing.serialise(_read(store, item_id)[1])
            if store.is_link(item_id):
                raise HsiAeError(f"{store.href(item_id)} is a link, through which nothing is removed")
        for item_id in ids:
            stored, item = _read(store, item_id)
            lossy = without_layer(item)
            if has_layer(item):
                _write(store, lossy, stored)
                asset = item["assets"][EXACT_KEY]
                if not _is_layer_file(own_path(asset) or ""):
                    removal.kept.append(storage.redact(asset["href"]))
            unlisted = set(filter(_is_layer_file, store.files(item_id))) - own_files(lossy).keys()
            removal.products[item_id] = sum(delete(store, asset_key(item_id, path)) for path in unlisted)
        if is_indexed(listing.read_collection(store)):
            update_index(store, set(ids))
    return removal


def _read(store: Store, item_id: str) -> tuple[Stored, Json]:
    found = listing.read_item(store, item_id) if is_plain_name(item_id) else None
    if found is None:
        raise listing.unknown_id(store, item_id)
    if found.data is None:
        raise DamagedError(f"{store.href(item_key(item_id))} is damaged, so nothing was changed")
    return found.stored, found.data


def _is_layer_file(path: str) -> bool:
    name = ENCODED_FILE.fullmatch(path)
    return name is not None and name[1] == EXACT_KEY


def _write(store: Store, item: Json, earlier: Stored) -> None:
    if not listing.write_item(store, item, earlier):
        raise HsiAeError(
            f"{store.href(item_key(item['id']))} was changed by another writer; run the command again"
        )
