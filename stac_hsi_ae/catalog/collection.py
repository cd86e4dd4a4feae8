"""The Collection that lists an archive's Items and the models that they share.

pystac builds the Collection and what is added to it. A stored one is amended as JSON, since a round trip
through ``pystac.Collection`` loses some of a user's own additions, such as summaries of 25 values or more.
pystac is imported by the functions that use it, since decoding needs this module's constants only.
"""

import posixpath
import re
from collections.abc import Iterable, KeysView, Sequence
from datetime import datetime

from stac_hsi_ae.catalog import mlm
from stac_hsi_ae.catalog.documents import PREFIX, Json
from stac_hsi_ae.catalog.items import GEOJSON, STAC_VERSION, extension_url, in_utc
from stac_hsi_ae.catalog.origins import MODEL_URI, stated_origin

FILE = "collection.json"
# The field that marks an Item or a Collection as written by stac-hsi-ae.
MARK = f"{PREFIX}format_version"
# The keys of an Item's assets that are shared with other Items.
MODEL_KEYS: tuple[str, ...] = ("model", "encoder")
# The field that holds a model's id, in an Item's properties and in the Collection's assets.
MODEL_ID = f"{PREFIX}model"
TIME_FIELDS = ("datetime", "start_datetime", "end_datetime")
# What STAC's schema takes as a licence: one SPDX identifier, or "other".
LICENSE = re.compile(r"[\w.+-]+", re.ASCII)

# STAC demands a box even where no Item has a place. This field says that the box is a placeholder.
_UNPLACED = f"{PREFIX}unplaced"
_WORLD = (-180.0, -90.0, 180.0, 90.0)
# The licence that all Items state. It tells a licence that follows the Items from one that a user has set.
_ITEMS_LICENSE = f"{PREFIX}items_license"
_NO_ONE_LICENSE = "other"
# The format version of a Collection without Items.
_FIRST_VERSION = 1
# What a Collection says of its scenes, which also holds for copies of them.
_DESCRIPTIVE_FIELDS = ("title", "description", "keywords", "providers", "license", _ITEMS_LICENSE)
# The relations of the links that place an Item in one archive.
_MEMBER_RELATIONS = ("root", "parent", "collection")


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
        extra_fields={MARK: _FIRST_VERSION, _UNPLACED: True},
        license=_NO_ONE_LICENSE,
    )
    collection.links = [pystac.Link(pystac.RelType.ROOT, f"./{FILE}", pystac.MediaType.JSON)]
    return collection.to_dict(transform_hrefs=False) | {"stac_version": STAC_VERSION}


def description_of(collection: Json) -> Json:
    """Give the fields of a Collection that a new archive of copies starts with."""
    return {key: collection[key] for key in _DESCRIPTIVE_FIELDS if key in collection}


def as_member(item: Json, item_id: str, collection_id: str) -> Json:
    """Copy an Item under its final id, with links to the Collection in the folder above it."""
    import pystac

    links = [pystac.Link(rel, f"../{FILE}", pystac.MediaType.JSON).to_dict() for rel in _MEMBER_RELATIONS]
    return item | {"id": item_id, "collection": collection_id, "links": links + own_links(item)}


def own_links(item: Json) -> list[Json]:
    """List the Item's links that hold in whichever archive it lies."""
    return [link for link in item.get("links", []) if link.get("rel") not in ("self", *_MEMBER_RELATIONS)]


def unlink_items(collection: Json, keys: set[str]) -> None:
    """Drop the links to these Items, which are spelled as by ``linked_keys``."""
    collection["links"] = [link for link in collection["links"] if _linked_key(link) not in keys]


def linked_keys(collection: Json) -> KeysView[str]:
    """Give the Items that the Collection links to, in its order and spelled as by ``item_key``."""
    return dict.fromkeys(filter(None, map(_linked_key, collection["links"]))).keys()


def describe_items(collection: Json, items: Iterable[Json], has_others: bool) -> None:
    """Make a Collection link to these Items, and take its extent, format version, models and licence from them.

    ``has_others`` says that there are more Items than these, which stay as the Collection knew them.
    """
    linked = linked_keys(collection)
    box = None
    times: list[datetime] = []
    licenses: list[object] = []
    for item in items:
        properties = item["properties"]
        if item_key(item["id"]) not in linked:
            _link_item(collection, item["id"])
        if own := flat_box(item.get("bbox")):
            box = _union(box, own) if box else own
        times += [
            in_utc(datetime.fromisoformat(properties[key])) for key in TIME_FIELDS if properties.get(key)
        ]
        times = [min(times), max(times)]
        collection[MARK] = max(collection[MARK], properties[MARK])
        _list_model(collection, item)
        # Two licences are enough to tell that the Items disagree.
        if len(licenses) < 2 and properties.get("license") not in licenses:
            licenses.append(properties.get("license"))
    if times:
        widen(collection, box, [time.isoformat() for time in times])
        # A Collection of format version 1 lists other models that it does not describe.
        for name, asset in collection["assets"].items():
            if MODEL_ID in asset:
                mlm.describe(asset, name.partition("-")[0])
        mlm.declare(collection)
    _follow_license(collection, licenses, has_others)


def flat_box(bbox: Sequence[float] | None) -> list[float] | None:
    """Give an Item's box without any elevations."""
    return [*bbox[:2], *bbox[len(bbox) // 2 :][:2]] if bbox else None


def forget_items(collection: Json) -> None:
    """Undo every ``describe_items``. The links and the user's own assets stay."""
    assets = collection.get("assets", {})
    collection["assets"] = {key: asset for key, asset in assets.items() if MODEL_ID not in asset}
    collection["extent"] = new_collection(collection["id"])["extent"]
    collection[_UNPLACED] = True
    collection[MARK] = _FIRST_VERSION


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
    model_ids = dict.fromkeys(asset[MODEL_ID] for asset in assets.values() if MODEL_ID in asset)
    models = [{key: assets.get(f"{key}-{model_id}") for key in MODEL_KEYS} for model_id in model_ids]
    return [model for model in models if all(model.values())]


def _link_item(collection: Json, item_id: str) -> None:
    collection["links"].append({"rel": "item", "href": f"./{item_key(item_id)}", "type": GEOJSON})


def _list_model(collection: Json, item: Json) -> None:
    model_id = item["properties"][MODEL_ID]
    assets = collection.setdefault("assets", {})
    for key in MODEL_KEYS:
        if asset := item["assets"].get(key):
            href = f"./{asset_key(item['id'], asset['href'])}"
            listed = assets.setdefault(f"{key}-{model_id}", asset | {"href": href, MODEL_ID: model_id})
            # The Item that first listed the model may have known less of it than this one.
            mlm.add_shape(listed, asset)
            if key == "encoder" and MODEL_URI not in listed:
                listed |= stated_origin(item["properties"])


def _follow_license(collection: Json, licenses: list[object], has_others: bool) -> None:
    """Give the Collection the licence that all its Items state, and take it back once they disagree."""
    followed = collection.pop(_ITEMS_LICENSE, None)
    if followed and followed == collection.get("license"):
        collection["license"] = _NO_ONE_LICENSE
    if has_others:
        licenses = [*licenses, followed]
    first = licenses[0] if licenses else None
    if isinstance(first, str) and LICENSE.fullmatch(first) and all(each == first for each in licenses):
        collection["license"] = collection[_ITEMS_LICENSE] = first


def _linked_key(link: Json) -> str | None:
    return posixpath.normpath(str(link.get("href"))) if link.get("rel") == "item" else None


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
