"""The Collection that lists the Items of an output folder, and the models that they share."""

import posixpath
from collections.abc import Sequence
from datetime import datetime

from stac_hsi_ae.catalog.documents import PREFIX, Json
from stac_hsi_ae.catalog.items import GEOJSON, STAC_VERSION, extension_url

FILE = "collection.json"
MARK = f"{PREFIX}format_version"
# STAC demands a box even where no Item has a place; this field says that the box is a stand-in.
_UNPLACED = f"{PREFIX}unplaced"
_WORLD = [-180.0, -90.0, 180.0, 90.0]
_MODEL_KEYS = ("model", "encoder")


def item_key(item_id: str) -> str:
    return f"{item_id}/{item_id}.json"


def new_collection(collection_id: str) -> Json:
    collection = {
        "type": "Collection",
        "stac_version": STAC_VERSION,
        "stac_extensions": [extension_url("file")],
        "id": collection_id,
        "description": "Hyperspectral scenes compressed by stac-hsi-ae.",
        "license": "other",
        MARK: 1,
        "links": [{"rel": "root", "href": f"./{FILE}", "type": "application/json"}],
    }
    return forget_items(collection)


def forget_items(collection: Json) -> Json:
    """The Collection without the extent and the models that it learned from its Items."""
    assets = collection.get("assets", {})
    return collection | {
        _UNPLACED: True,
        "extent": {"spatial": {"bbox": [_WORLD]}, "temporal": {"interval": [[None, None]]}},
        "assets": {key: asset for key, asset in assets.items() if f"{PREFIX}model" not in asset},
    }


def linked_keys(collection: Json) -> set[str]:
    return {posixpath.normpath(link["href"]) for link in collection["links"] if link["rel"] == "item"}


def as_member(item: Json, item_id: str, collection_id: str) -> Json:
    """The Item under its final id, linked to the Collection above it."""
    links = [
        {"rel": relation, "href": f"../{FILE}", "type": "application/json"}
        for relation in ("root", "parent", "collection")
    ]
    return item | {"id": item_id, "collection": collection_id, "links": links + item["links"]}


def link_item(collection: Json, item_id: str) -> None:
    collection["links"].append({"rel": "item", "href": f"./{item_key(item_id)}", "type": GEOJSON})


def learn_item(collection: Json, item: Json) -> None:
    """Take in the Item's extent and model."""
    properties = item["properties"]
    times = [properties[key] for key in ("datetime", "start_datetime", "end_datetime") if properties.get(key)]
    widen(collection, item.get("bbox"), times)
    model = properties[f"{PREFIX}model"]
    for key in _MODEL_KEYS:
        if key in item["assets"]:
            collection.setdefault("assets", {})[f"{key}-{model}"] = item["assets"][key] | {
                "href": "./" + posixpath.normpath(f"{item['id']}/{item['assets'][key]['href']}"),
                f"{PREFIX}model": model,
            }


def widen(collection: Json, bbox: Sequence[float] | None, times: Sequence[str | None]) -> None:
    """Grow the Collection's extent to hold a box and some times."""
    boxes, intervals = collection["extent"]["spatial"]["bbox"], collection["extent"]["temporal"]["interval"]
    if bbox:
        boxes[0] = list(bbox) if collection.pop(_UNPLACED, False) else _union(boxes[0], bbox)
    moments = sorted((time for time in (*intervals[0], *times) if time), key=datetime.fromisoformat)
    intervals[0] = [moments[0], moments[-1]]


def shared_models(collection: Json) -> list[dict[str, Json]]:
    """The ``model`` and ``encoder`` assets of each model that can encode further scenes, oldest first."""
    assets = collection.get("assets", {})
    ids = dict.fromkeys(asset[f"{PREFIX}model"] for asset in assets.values() if f"{PREFIX}model" in asset)
    return [
        {key: assets[f"{key}-{model}"] for key in _MODEL_KEYS}
        for model in ids
        if all(f"{key}-{model}" in assets for key in _MODEL_KEYS)
    ]


def _union(first: Sequence[float], second: Sequence[float]) -> list[float]:
    south, north = min(first[1], second[1]), max(first[3], second[3])
    if first[0] <= first[2] and second[0] <= second[2]:
        return [min(first[0], second[0]), south, max(first[2], second[2]), north]
    # A box across 180° runs from its west eastwards to its east. Take the narrower way to hold both.
    spans = []
    for (west, _, east, _), other in ((first, second), (second, first)):
        reach = (other[0] - west) % 360 + _width(other[0], other[2])
        spans.append(max((_width(west, east), west, east), (reach, west, other[2])))
    width, west, east = min(spans)
    return [west, south, east, north] if width < 360 else [-180.0, south, 180.0, north]


def _width(west: float, east: float) -> float:
    return east - west if west <= east else east - west + 360
