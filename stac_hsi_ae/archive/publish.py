"""Sending a folder's Collection and Items to a STAC API."""

import os
import posixpath
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from urllib.parse import quote, urlsplit

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.api import Api
from stac_hsi_ae.catalog.collection import FILE, MARK, widen
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json, read_document
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.progress import bar

CONNECTIONS = 4
_FORBIDDEN_IN_IDS = re.compile(r"[:/?#\[\]@!$&'()*+,;=]")
# The API writes these itself.
_STRUCTURE = {"self", "root", "parent", "collection", "item", "items", "child"}


@dataclass
class PublishResult:
    """The Collection's URL in the API, and the ids of its Items by what became of them."""

    collection: str
    created: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)


def publish(
    folder: str | os.PathLike[str],
    api: str,
    *,
    base_url: str | None = None,
    collection_id: str | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> PublishResult:
    """Send the Collection and Items that ``encode`` wrote to an API with the Transactions extension.

    The files stay where they are: ``base_url`` is where readers of the API find the folder, by default the
    folder's own URL. A bearer token is taken from ``STAC_API_TOKEN``. Repeating the call is harmless.
    An Item of the API that was made from another source is replaced only with ``overwrite``.
    """
    root = os.fspath(folder).removesuffix(FILE).rstrip("/") or "."
    local = read_document(f"{root}/{FILE}")
    root = posixpath.dirname(str(local.href))
    base = _base(root, base_url)
    collection_id = collection_id or local.id
    documents = [read_document(href) for href in local.links("item")]
    _refuse(
        [f"Collection {collection_id}: {problem}" for problem in _id_problems(collection_id)]
        + [f"Item {item.id}: {problem}" for item in documents for problem in _problems(item, root)]
    )
    collection = _for_api(local, root, base) | {"id": collection_id}
    items = [_for_api(item, root, base) | {"collection": collection_id} for item in documents]

    with closing(Api(api)) as client, ThreadPoolExecutor(CONNECTIONS) as pool:
        earlier = client.get("collections", collection_id)
        held: list[Json | None] = [None] * len(items)
        if earlier:
            held = list(pool.map(partial(client.get, "collections", collection_id, "items"), _ids(items)))
        if not overwrite:
            _refuse([_taken(new) for new, old in zip(items, held, strict=True) if _is_other(new, old)])
        _send_collection(client, collection, earlier)
        published = PublishResult(storage.redact(f"{client.url}/collections/{quote(collection_id)}"))
        with bar(len(items), "publishing", "Item", progress) as sent:
            outcomes = pool.map(partial(_send_item, client, overwrite), items, held)
            for item_id, outcome in zip(_ids(items), outcomes, strict=True):
                getattr(published, outcome).append(item_id)
                sent.update()
    return published


def _ids(items: list[Json]) -> list[str]:
    return [item["id"] for item in items]


def _base(root: str, base_url: str | None) -> str:
    base = base_url or (root if storage.is_remote(root) else f"file://{quote(root)}")
    parts = urlsplit(base)
    if "://" not in base:
        raise HsiAeError(f"`base_url` takes a URL such as https://example.org/scenes, not {base}")
    if parts.query or "@" in parts.netloc:
        raise HsiAeError("`base_url` would be shown to every reader, so it cannot hold a password or a query")
    return base.rstrip("/")


def _refuse(problems: list[str]) -> None:
    if problems:
        raise HsiAeError("nothing was sent, because the API cannot accept:\n  " + "\n  ".join(problems))


def _id_problems(identifier: str) -> list[str]:
    found = sorted(set(_FORBIDDEN_IN_IDS.findall(identifier)))
    return [f"its id holds {' '.join(found)}"] if found else []


def _problems(item: Document, root: str) -> list[str]:
    problems = _id_problems(item.id)
    if not item.data.get("geometry"):
        problems.append("it has no geometry, because its scene has no place on Earth")
    try:
        zoned = datetime.fromisoformat(
            item.properties.get("datetime") or item.properties["start_datetime"]
        ).tzinfo
    except (KeyError, TypeError, ValueError):
        zoned = None
    if not zoned:
        problems.append("it has no datetime with a zone")
    for key, asset in item.assets.items():
        href = item.asset_href(key)
        if "://" not in asset["href"] and not href.startswith(f"{root}/"):
            problems.append(f"its asset {key} lies outside the folder")
        elif not storage.is_remote(href) and not os.path.isfile(href):
            problems.append(f"its asset {key} is missing")
    return problems


def _for_api(document: Document, root: str, base: str) -> Json:
    """The document with its assets under ``base``, and without links to this machine."""

    def public(href: str) -> str:
        if href.startswith(f"{root}/"):
            return base + quote(href.removeprefix(root))
        return storage.redact(href)

    links = [
        link | {"href": storage.redact(link["href"])}
        for link in document.data.get("links", [])
        if link.get("rel") not in _STRUCTURE and storage.is_remote(link.get("href", ""))
    ]
    assets = {key: a | {"href": public(document.asset_href(key))} for key, a in document.assets.items()}
    return document.data | {"links": links, "assets": assets}


def _send_collection(client: Api, collection: Json, earlier: Json | None) -> None:
    if earlier is None and client.create(collection, "collections"):
        return
    earlier = earlier or client.get("collections", collection["id"]) or {}
    if MARK not in earlier:
        return  # Someone else's Collection gains our Items and is otherwise left as it is.
    # It may also hold the Items of other folders.
    extent = earlier["extent"]
    widen(collection, extent["spatial"]["bbox"][0], extent["temporal"]["interval"][0])
    collection["assets"] = earlier.get("assets", {}) | collection["assets"]
    client.replace(collection, "collections", collection["id"])


def _send_item(client: Api, overwrite: bool, item: Json, held: Json | None) -> str:
    path = ("collections", item["collection"], "items")
    if held is None:
        if client.create(item, *path):
            return "created"
        held = client.get(*path, item["id"]) or {}
        if _is_other(item, held) and not overwrite:
            raise HsiAeError(_taken(item))
    if _content(held) == _content(item):
        return "unchanged"
    client.replace(item, *path, item["id"])
    return "updated"


def _content(item: Json) -> list[object]:
    # APIs drop null properties.
    properties = {key: value for key, value in item.get("properties", {}).items() if value is not None}
    return [properties, item.get("assets"), item.get("bbox")]


def _is_other(item: Json, held: Json | None) -> bool:
    key = f"{PREFIX}source_digest"
    return held is not None and held.get("properties", {}).get(key) != item["properties"].get(key)


def _taken(item: Json) -> str:
    return (
        f"Item {item['id']}: the API has one of that id from another source; "
        "use `collection_id`, or `overwrite=True` to replace it"
    )
