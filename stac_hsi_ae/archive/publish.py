"""Sending an archive's Collection and Items to a STAC API."""

import os
import posixpath
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Literal
from urllib.parse import quote, urlsplit

import pystac

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.api import Api
from stac_hsi_ae.catalog.collection import FILE, MARK, widen
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json, read_document
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.progress import bar

# Requests at once: enough to hide their latency, and few enough not to burden the API.
CONNECTIONS = 4
# The characters that URLs reserve, which stac-fastapi refuses in an id.
_FORBIDDEN_IN_IDS = re.compile(r"[:/?#\[\]@!$&'()*+,;=]")
# The relations of the links that an API writes itself.
_API_RELATIONS = (pystac.RelType.SELF, *pystac.HIERARCHICAL_LINKS)


@dataclass
class PublishResult:
    """What ``publish`` did.

    Attributes
    ----------
    collection : str
        The Collection's URL in the API.
    created : list of str
        The ids of the Items that the API did not have.
    updated : list of str
        The ids of the Items that replaced the API's.
    unchanged : list of str
        The ids of the Items that the API already had as they are.
    """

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
    """Send an archive's Collection and Items to a STAC API that has the Transactions extension.

    No file is uploaded: serve the archive's files at ``base_url``. Only new and changed Items are sent, so the
    call can be repeated. A bearer token is taken from the environment variable ``STAC_API_TOKEN``.

    Parameters
    ----------
    folder : str or path-like
        The path or URL of the folder that ``encode`` wrote, or of its collection.json.
    api : str
        The URL of the API's landing page.
    base_url : str, optional
        The URL at which the API's readers find the folder. By default it is the folder's own URL, which for a
        local folder starts with ``file://``.
    collection_id : str, optional
        The Collection's id in the API, by default its id in the folder.
    overwrite : bool
        Whether to replace an Item of the API that has the same id but was made from another source.
    progress : bool, optional
        Whether to show a progress bar. By default one is shown on a terminal.

    Returns
    -------
    PublishResult
        The Collection's URL, and the ids of the Items that were created, updated and left unchanged.

    Raises
    ------
    HsiAeError
        If a request fails. Also, before anything is sent, with a list of the Items that cannot be accepted.
    """
    local = read_document(f"{os.fspath(folder).removesuffix(FILE).rstrip('/') or '.'}/{FILE}")
    root = posixpath.dirname(str(local.href))
    base_url = _checked_base_url(base_url, root)
    collection_id = collection_id or local.id
    documents = [read_document(href) for href in local.links("item")]
    problems = [f"Collection {collection_id}: {problem}" for problem in _id_problems(collection_id)]
    for document in documents:
        problems += [f"Item {document.id}: {problem}" for problem in _item_problems(document, root)]
    _refuse(problems)
    collection = _for_api(local, root, base_url) | {"id": collection_id}
    items = [_for_api(document, root, base_url) | {"collection": collection_id} for document in documents]

    with closing(Api(api)) as client, ThreadPoolExecutor(CONNECTIONS) as pool:
        old_collection = client.get("collections", collection_id)
        old_items: list[Json | None] = [None] * len(items)
        if old_collection:
            old_items = list(pool.map(partial(_get_item, client), items))
        if not overwrite:
            pairs = zip(items, old_items, strict=True)
            _refuse([_id_is_taken(new) for new, old in pairs if _is_from_other_source(new, old)])
        _send_collection(client, collection, old_collection)
        result = PublishResult(storage.redact(f"{client.url}/collections/{quote(collection_id)}"))
        outcomes = pool.map(partial(_send_item, client, overwrite=overwrite), items, old_items)
        with bar(len(items), "publishing", "Item", progress) as sent:
            for item, outcome in zip(items, outcomes, strict=True):
                getattr(result, outcome).append(item["id"])
                sent.update()
    return result


def _checked_base_url(base_url: str | None, root: str) -> str:
    if not base_url:
        base_url = root if storage.is_remote(root) else f"file://{quote(root)}"
    if not storage.scheme_of(base_url):
        raise HsiAeError(f"`base_url` takes a URL such as https://example.org/scenes, not {base_url}")
    parts = urlsplit(base_url)
    if parts.query or "@" in parts.netloc:
        raise HsiAeError("`base_url` would be shown to every reader, so it cannot hold a password or a query")
    return base_url.rstrip("/")


def _refuse(problems: list[str]) -> None:
    if problems:
        raise HsiAeError("nothing was sent, because the API cannot accept:\n  " + "\n  ".join(problems))


def _id_problems(identifier: str) -> list[str]:
    found = sorted(set(_FORBIDDEN_IN_IDS.findall(identifier)))
    return [f"its id holds {' '.join(found)}"] if found else []


def _item_problems(item: Document, root: str) -> list[str]:
    """List the reasons why an API would refuse an Item, or its readers would not find the files."""
    problems = _id_problems(item.id)
    if not item.data.get("geometry"):
        problems.append("it has no geometry, because its scene has no place on Earth")
    if not _has_zoned_time(item):
        problems.append("it has no datetime with a zone")
    for key, asset in item.assets.items():
        href = item.asset_href(key)
        if not storage.scheme_of(asset["href"]) and not href.startswith(f"{root}/"):
            problems.append(f"its asset {key} lies outside the folder")
        elif not storage.is_remote(href) and not os.path.isfile(href):
            problems.append(f"its asset {key} is missing")
    return problems


def _has_zoned_time(item: Document) -> bool:
    try:
        moment = datetime.fromisoformat(item.properties.get("datetime") or item.properties["start_datetime"])
    except (KeyError, TypeError, ValueError):
        return False
    return moment.tzinfo is not None


def _for_api(document: Document, root: str, base_url: str) -> Json:
    """Copy a document with its files under ``base_url``, and without credentials or links to this machine."""

    def public(href: str) -> str:
        if href.startswith(f"{root}/"):
            return base_url + quote(href.removeprefix(root))
        return storage.redact(href)

    links = [
        link | {"href": storage.redact(link["href"])}
        for link in document.data.get("links", [])
        if link.get("rel") not in _API_RELATIONS and storage.is_remote(link.get("href", ""))
    ]
    assets = {}
    for key, asset in document.assets.items():
        assets[key] = asset | {"href": public(document.asset_href(key))}
        if alternates := document.alternate_hrefs(key):
            assets[key]["alternate"] = {
                name: asset["alternate"][name] | {"href": public(href)}
                for name, href in alternates.items()
                if storage.scheme_of(public(href))
            }
    return document.data | {"links": links, "assets": assets}


def _send_collection(client: Api, collection: Json, old: Json | None) -> None:
    """Create the Collection, or merge it with the API's, which may also hold the Items of other archives."""
    if old is None and client.create(collection, "collections"):
        return
    old = old or client.get("collections", collection["id"]) or {}
    if MARK not in old:
        # Someone else's Collection gains our Items and is otherwise left as it is.
        return
    widen(collection, old["extent"]["spatial"]["bbox"][0], old["extent"]["temporal"]["interval"][0])
    collection["assets"] = old.get("assets", {}) | collection["assets"]
    client.replace(collection, "collections", collection["id"])


def _get_item(client: Api, item: Json) -> Json | None:
    return client.get("collections", item["collection"], "items", item["id"])


def _send_item(
    client: Api, item: Json, old: Json | None, overwrite: bool
) -> Literal["created", "updated", "unchanged"]:
    """Create or replace an Item, unless the API's ``old`` one is the same."""
    path = ("collections", item["collection"], "items")
    if old is None:
        if client.create(item, *path):
            return "created"
        # Another writer was first, or our own request was repeated after its answer was lost.
        old = _get_item(client, item) or {}
        if _is_from_other_source(item, old) and not overwrite:
            raise HsiAeError(_id_is_taken(item))
    if _compared_fields(old) == _compared_fields(item):
        return "unchanged"
    client.replace(item, *path, item["id"])
    return "updated"


def _compared_fields(item: Json) -> list[object]:
    """Give the parts of an Item that an API stores as they are sent. It drops null properties."""
    properties = {key: value for key, value in item.get("properties", {}).items() if value is not None}
    return [properties, item.get("assets"), item.get("bbox")]


def _is_from_other_source(item: Json, old: Json | None) -> bool:
    key = f"{PREFIX}source_digest"
    return old is not None and old.get("properties", {}).get(key) != item["properties"].get(key)


def _id_is_taken(item: Json) -> str:
    return (
        f"Item {item['id']}: the API has one of that id from another source; "
        "use `collection_id`, or `overwrite=True` to replace it"
    )
