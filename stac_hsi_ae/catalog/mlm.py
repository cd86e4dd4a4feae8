"""Describing a Collection's models with the STAC Machine Learning Model extension.

The models are assets of the Collection. The extension allows ``mlm:name``, ``mlm:input`` and ``mlm:output``
only in the properties of an Item, so ``hsi_ae:shape`` gives the widths of a model's input and output instead.
"""

from stac_hsi_ae.catalog.documents import PREFIX, Json

# The version that pystac reads and writes.
SCHEMA_URL = "https://stac-extensions.github.io/mlm/v1.4.0/schema.json"
# The field of an ``encoder`` asset that counts the model's ``bands``, ``components`` and ``parameters``.
SHAPE = f"{PREFIX}shape"

_ROLE = "mlm:model"
# By the key of the asset in an Item. The ``encoder`` asset holds the decoder too.
_FIELDS: dict[str, Json] = {
    "encoder": {
        "mlm:architecture": "autoencoder",
        "mlm:tasks": ["regression", "similarity-search"],
        "mlm:framework": "stac-hsi-ae",
        "mlm:artifact_type": "stac_hsi_ae.npz",
    },
    "model": {
        "mlm:architecture": "decoder",
        "mlm:tasks": ["regression"],
        "mlm:framework": "stac-hsi-ae",
        "mlm:artifact_type": "stac_hsi_ae.hsm",
    },
}


def describe(asset: Json, key: str) -> None:
    """Give a Collection's asset the role and the fields for its key in Items, unless it has that role."""
    roles = asset["roles"] if isinstance(asset.get("roles"), list) else []
    if key in _FIELDS and _ROLE not in roles:
        asset |= _FIELDS[key] | {"roles": [*roles, _ROLE]}


def add_shape(asset: Json, item_asset: Json) -> None:
    """Give a Collection's asset the shape that an Item's asset states. One of format version 1 states none."""
    match item_asset.get(SHAPE):
        case {"parameters": int(count)} as shape:
            asset |= {SHAPE: shape, "mlm:total_parameters": count}


def declare(collection: Json) -> None:
    """List the extension's schema in a Collection, unless that would make the Collection invalid.

    Every version of the schema refuses a summary that is a list, even of a field that is not its own.
    """
    has_lists = any(isinstance(summary, list) for summary in (collection.get("summaries") or {}).values())
    others = [url for url in collection.get("stac_extensions", []) if url != SCHEMA_URL]
    collection["stac_extensions"] = others if has_lists else [*others, SCHEMA_URL]
