"""The Collection that lists an archive's Items and the models that they share.

pystac builds the Collection and what is added to it. A stored one is amended as JSON, since a round trip
through ``pystac.Collection`` loses some of a user's own additions, such as summaries of 25 values or more.
pystac is imported by the functions that use it, since decoding needs this module's constants only.
"""

import posixpath
from collections.abc import Sequence
from datetime import datetime

from stac_hsi_ae.catalog.documents import PREFIX, Json
from stac_hsi_ae.catalog.items import STAC_VERSION, extension_url, in_utc

FILE = "collection.json"
# The field that marks an Item or a Collection as written by stac-hsi-ae.
MARK = f"{PREFIX}format_version"

# STAC demands a box even where no Item has a place. This field says that the box is a placeholder.
_UNPLACED = f"{PREFIX}unplaced"
_WORLD = (-180.0, -90.0, 180.0, 90.0)
# The field that holds a model's id, in an Item's properties and in the Collection's assets.
_MODEL_ID = f"{PREFIX}model"
_MODEL_KEYS = ("model", "encoder")


def item_key(item_id: str) -> str:
    """Give the path of an Item inside its archive."""
    return f"{item_id}/{item_id}.json"


def asset_key(item_id: str, href: str) -> str:
    """Give the path, inside its archive, of the file at a relative href of an Item."""
    return posixpath.normpath(f"{item_id}/{href}")


def new_collection(collection_id: str) -> Json:
    """Build the JSON of a Collection that has no Items yet."""
    import pystac

    collection = pystac.Collection(
        collection_id,
        "Hyperspectral scenes compressed by stac-hsi-ae.",
        pystac.Extent(pystac.SpatialExtent([list(_WORLD)]), pystac.TemporalExtent([None, None])),
        stac_extensions=[extension_url("file")],
        extra_fields={MARK: 1, _UNPLACED: True},
        license="other",
    )
    collection.links = [pystac.Link(pystac.RelType.ROOT, f"./{FILE}", pystac.MediaType.JSON)]
    return collection.to_dict(transform_hrefs=False) | {"stac_version": STAC_VERSION}


def as_member(item: Json, item_id: str, collection_id: str) -> Json:
    """Copy an Item under its final id, with links to the Collection in the folder above it."""
    import pystac

    relations = (pystac.RelType.ROOT, pystac.RelType.PARENT, pystac.RelType.COLLECTION)
    links = [pystac.Link(relation, f"../{FILE}", pystac.MediaType.JSON).to_dict() for relation in relations]
    return item | {"id": item_id, "collection": collection_id, "links": links + item["links"]}


def link_item(collection: Json, item_id: str) -> None:
    """Add a link to an Item of the archive."""
    import pystac

    link = pystac.Link(pystac.RelType.ITEM, f"./{item_key(item_id)}", pystac.MediaType.GEOJSON)
    collection["links"].append(link.to_dict())


def linked_keys(collection: Json) -> set[str]:
    """Give the Items that the Collection links to, spelled as by ``item_key``."""
    return {posixpath.normpath(link["href"]) for link in collection["links"] if link["rel"] == "item"}


def add_extent_and_model(collection: Json, item: Json) -> None:
    """Widen the Collection's extent to hold an Item, and list the Item's model among its assets."""
    properties = item["properties"]
    times = [properties.get(key) for key in ("datetime", "start_datetime", "end_datetime")]
    widen(collection, item.get("bbox"), times)
    model_id = properties[_MODEL_ID]
    assets = collection.setdefault("assets", {})
    for key in _MODEL_KEYS:
        if asset := item["assets"].get(key):
            href = f"./{asset_key(item['id'], asset['href'])}"
            assets[f"{key}-{model_id}"] = asset | {"href": href, _MODEL_ID: model_id}


def clear_extent_and_models(collection: Json) -> None:
    """Undo every ``add_extent_and_model``. The links and the user's own assets stay."""
    assets = collection.get("assets", {})
    collection["assets"] = {key: asset for key, asset in assets.items() if _MODEL_ID not in asset}
    collection["extent"] = new_collection(collection["id"])["extent"]
    collection[_UNPLACED] = True


def widen(collection: Json, bbox: Sequence[float] | None, times: Sequence[str | None]) -> None:
    """Grow the Collection's overall extent, which is its first box and interval, to hold a box and times."""
    import pystac

    extent = pystac.Extent.from_dict(collection["extent"])
    boxes, intervals = extent.spatial.bboxes, extent.temporal.intervals
    if bbox:
        is_placeholder = collection.pop(_UNPLACED, False)
        boxes[0] = list(bbox) if is_placeholder else _union(boxes[0], bbox)
    moments = [*intervals[0], *(datetime.fromisoformat(time) for time in times if time)]
    known = [in_utc(moment) for moment in moments if moment]
    intervals[0][:] = min(known), max(known)
    collection["extent"] = extent.to_dict()


def shared_models(collection: Json) -> list[dict[str, Json]]:
    """List the ``model`` and ``encoder`` assets of each model that can encode more scenes, oldest first."""
    assets = collection.get("assets", {})
    model_ids = dict.fromkeys(asset[_MODEL_ID] for asset in assets.values() if _MODEL_ID in asset)
    models = [{key: assets.get(f"{key}-{model_id}") for key in _MODEL_KEYS} for model_id in model_ids]
    return [model for model in models if all(model.values())]


def _union(first: Sequence[float], second: Sequence[float]) -> list[float]:
    """Give a box that holds two. A box whose west exceeds its east crosses the antimeridian."""
    south, north = min(first[1], second[1]), max(first[3], second[3])
    if first[0] <= first[2] and second[0] <= second[2]:
        return [min(first[0], second[0]), south, max(first[2], second[2]), north]
    width, west, east = min(_span_eastwards(first, second), _span_eastwards(second, first))
    if width >= 360:
        west, east = -180.0, 180.0
    return [west, south, east, north]


def _span_eastwards(start: Sequence[float], other: Sequence[float]) -> tuple[float, float, float]:
    """Give the width, west and east of the longitudes that hold both boxes and begin at the first's west."""
    west = start[0]
    to_east_of_other = (other[0] - west) % 360 + _width(other)
    width, east = max((_width(start), start[2]), (to_east_of_other, other[2]))
    return width, west, east


def _width(box: Sequence[float]) -> float:
    west, _, east, _ = box
    return east - west if west <= east else east - west + 360
