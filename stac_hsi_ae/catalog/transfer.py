"""Which files make up a product that is copied, and where its Item may name them.

The Item may be a stranger's. So a local file is read only if it really lies in the Item's folder or among the
archive's models, and a copy is only ever given a plain path in one of the two.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import MODEL_ID, MODEL_KEYS
from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.catalog.items import LONGEST_ID, safe_id
from stac_hsi_ae.catalog.layout import (
    MODEL_FILE,
    MODELS,
    is_plain_path,
    is_product_file,
    own_path,
    stated_sha256,
)
from stac_hsi_ae.catalog.listing import flaw_of
from stac_hsi_ae.catalog.provenance import PRODUCT_KEYS, SUFFIX_DIGITS
from stac_hsi_ae.errors import DamagedError, HsiAeError

# An id as ``encode`` writes it: a safe name, perhaps with a suffix.
_OWN_ID = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{LONGEST_ID + SUFFIX_DIGITS}}}")


class Transfer(NamedTuple):
    """A product to copy.

    Attributes
    ----------
    item : dict
        Its Item, with a safe id and the relative hrefs that the copies will have.
    sources : dict of str to str
        Where each asset that is copied is read, by its key. Any other asset stays a link to a server.
    """

    item: Json
    sources: dict[str, str]


def plan_transfer(item: Document) -> Transfer:
    """Say what is to be copied of a product, or refuse it."""
    if flaw := flaw_of(item):
        raise HsiAeError(f"{item.where} is not a sound product of stac-hsi-ae: {flaw}")
    assets, sources = {}, {}
    for key, asset in item.assets.items():
        href = item.asset_href(key)
        if key in PRODUCT_KEYS and not stated_sha256(asset):
            raise DamagedError(f"{item.where} states no SHA-256 for its {key} asset")
        path = _model_path(item, key, href) if key in MODEL_KEYS else _path_in_folder(item, key, href)
        if path is None:
            assets[key] = (
                asset if storage.scheme_of(asset["href"]) else asset | {"href": storage.redact(href)}
            )
            continue
        if not storage.is_remote(href):
            _refuse_private(item, key, href, path)
        sources[key] = href
        if own_path(asset) == path:
            assets[key] = asset
        else:
            assets[key] = asset | {"href": path if key in MODEL_KEYS else f"./{path}"}
    item_id = item.id if _OWN_ID.fullmatch(item.id) else safe_id(item.id)
    return Transfer(item.data | {"id": item_id, "assets": assets}, sources)


def _model_path(item: Document, key: str, href: str) -> str:
    """Give a model's path from the Item's folder. Its name must prove that it replaces no other model."""
    name = MODEL_FILE.fullmatch(storage.file_name(href))
    if not name or not str(stated_sha256(item.assets[key])).startswith(name["digits"]):
        raise DamagedError(f"the {key} asset of {item.where} is not named after its checksum")
    if key == "model" and name["digits"] != item.properties[MODEL_ID]:
        raise DamagedError(f"the model asset of {item.where} is not the one that {MODEL_ID} names")
    return f"../{MODELS}/{name[0]}"


def _path_in_folder(item: Document, key: str, href: str) -> str | None:
    """Give the path that an asset has from its Item's folder, or None for a link to a server."""
    if path := own_path(item.assets[key]):
        return path
    if not storage.scheme_of(href):
        return storage.relative_path(href, _folder_of(item))
    # An Item that was published, or saved by another tool, has absolute hrefs.
    *_, folder, name = storage.redact(href).split("/")
    path = next(filter(is_product_file, (name, f"{folder}/{name}")), None)
    if path is None and key in PRODUCT_KEYS:
        raise DamagedError(f"the {key} asset of {item.where} does not have a name that `encode` gives")
    return path


def _refuse_private(item: Document, key: str, href: str, path: str) -> None:
    """Refuse a local file unless it is one of the product's, also once links are followed."""
    folder, real = _folder_of(item), Path(os.path.realpath(href))
    if item.href and storage.is_remote(item.href):
        is_allowed = False
    elif key in MODEL_KEYS:
        is_allowed = real.parent == folder.parent.resolve() / MODELS
    else:
        inside = storage.relative_path(real, folder.resolve())
        # An Item that lies among other files, as a download does, has no claim to them.
        is_own_folder = folder.name == item.id
        is_allowed = (
            is_plain_path(path) and is_plain_path(inside) and (is_own_folder or is_product_file(inside))
        )
    # A pipe or a device would never end.
    if not is_allowed or (real.exists() and not real.is_file()):
        raise HsiAeError(
            f"the {key} asset of {item.where} leads to {href}, which is not a file of the Item's own folder "
            "or a model beside it, and so is not copied"
        )


def _folder_of(item: Document) -> Path:
    """Give the local folder of an Item or, for one in memory, that of its residual."""
    if item.href is None and "residual" in item.assets:
        return Path(item.asset_href("residual")).parent
    return Path(os.path.abspath(item.href or "")).parent
