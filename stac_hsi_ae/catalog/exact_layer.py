"""Listing an exact layer in a stored Item, once its file is stored."""

from pathlib import Path

from stac_hsi_ae.catalog import listing
from stac_hsi_ae.catalog.collection import item_key
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.provenance import EXACT_KEY, EXACT_SIZE
from stac_hsi_ae.catalog.removal import changing
from stac_hsi_ae.catalog.uploads import Uploader
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import Store


def attach_layer(store: Store, item: Json, asset: Json, folder: Path) -> None:
    """Store a layer from ``folder``, and list it in the Item for whose residual it was written."""
    href = store.href(item_key(item["id"]))
    if EXACT_KEY in item["assets"]:
        raise HsiAeError(
            f"{href} has another asset named {EXACT_KEY}; pass `overwrite=True` to replace the product"
        )
    with changing(store):
        found = listing.read_item(store, item["id"])
        if found and found.data and found.data["assets"] == item["assets"]:
            layer = {EXACT_KEY: asset}
            Uploader(store, folder).store_product({"id": item["id"], "assets": layer}, folder, {}, None)
            properties = found.data["properties"] | {EXACT_SIZE: asset["file:size"]}
            changed = found.data | {"properties": properties, "assets": item["assets"] | layer}
            if listing.write_item(store, changed, found.stored):
                return
    raise HsiAeError(f"{href} was changed by another writer; run the command again")
