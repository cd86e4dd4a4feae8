"""The Items of a static catalogue, a list of Items or an API search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypedDict

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Json, Unreadable, read_document
from stac_hsi_ae.errors import HsiAeError

PAGE = 100


class SearchOptions(TypedDict, total=False):
    """The keyword arguments that narrow the search of a STAC API.

    Attributes
    ----------
    collection : str or list of str
        The ids of the Collections to search.
    bbox : sequence of 4 floats
        West, south, east and north, in degrees.
    time : str
        A time or a range of times, such as ``"2024-06"`` or ``"2024-01-01/.."``.
    filter : str or dict
        A CQL2 expression on the Items' properties, such as ``"eo:cloud_cover < 10"``.
    max_items : int
        The most scenes to take from each source. It also applies to a static catalogue or a folder.
    """

    collection: str | Sequence[str] | None
    bbox: Sequence[float] | None
    time: str | None
    filter: str | Json | None
    max_items: int | None


@dataclass(frozen=True)
class Search:
    collection: str | Sequence[str] | None = None
    bbox: Sequence[float] | None = None
    time: str | None = None
    filter: str | Json | None = None
    max_items: int | None = None

    @property
    def narrows(self) -> bool:
        return bool(self.collection or self.bbox or self.time or self.filter)


def find_items(document: Document, search: Search) -> list[Document | Unreadable]:
    api = _api_of(document)
    items: Iterator[Document | Unreadable]
    if api:
        items = _search_api(api, document, search)
    elif search.narrows:
        raise HsiAeError(f"{document.where} is not a STAC API, so it cannot be searched")
    else:
        items = _walk(document)
    found = list(islice(items, search.max_items))
    if not found:
        raise HsiAeError(f"{document.where} has no Items{' that match' if search.narrows else ''}")
    return found


def _api_of(document: Document) -> str | None:
    if document.data.get("conformsTo") and document.links("search"):
        return document.href
    if document.data.get("type") == "Collection" and document.links("items") and not document.links("item"):
        return next(iter(document.links("root")), None)
    return None


def _walk(root: Document) -> Iterator[Document | Unreadable]:
    seen = {root.href}
    pending: list[Document | str] = [root]
    while pending:
        source = pending.pop()
        try:
            document = read_document(source)
        except (HsiAeError, OSError) as error:
            yield Unreadable(str(source), error)
            continue
        if document.is_item:
            yield document
            continue
        if document.data.get("type") not in ("Catalog", "Collection", "FeatureCollection"):
            raise HsiAeError(f"{document.where} is not a STAC Item, Collection or catalogue")
        for feature in document.data.get("features", []):
            yield _listed_item(feature, document.href)
        links = [href for href in dict.fromkeys(document.links("item", "child", "next")) if href not in seen]
        seen.update(links)
        pending += reversed(links)


def _cql2(expression: str | Json | None) -> Json | None:
    """As JSON, the form that a search by POST takes."""
    if not isinstance(expression, str):
        return expression
    import cql2

    try:
        return cql2.Expr(expression).to_json()
    except Exception as error:  # the library has no narrower class for bad text
        raise HsiAeError(f'--filter is not CQL2 such as "eo:cloud_cover < 10":\n{error}') from None


def _search_api(api: str, document: Document, search: Search) -> Iterator[Document]:
    from pystac_client import Client
    from pystac_client.exceptions import APIError
    from pystac_client.stac_api_io import StacApiIO
    from pystac_client.warnings import PystacClientWarning

    from stac_hsi_ae.catalog.api import RETRIES, TIMEOUT

    collection: Any = document.id if document.data.get("type") == "Collection" else search.collection
    query: dict[str, Any] = {
        "bbox": search.bbox or None,
        "datetime": search.time,
        "filter": _cql2(search.filter),
    }
    try:
        stac_io = StacApiIO(max_retries=RETRIES)
        client = Client.open(api, stac_io=stac_io, timeout=TIMEOUT)
        # An API that ignored the filter would answer with every Item.
        if search.filter and not client.conforms_to("FILTER"):
            raise HsiAeError("it does not support filters")
        result = client.search(collections=collection or None, limit=PAGE, **query)
        for item in result.items_as_dicts():
            yield _listed_item(item, api)
    except (APIError, PystacClientWarning, ValueError) as error:
        raise HsiAeError(storage.redact(f"the search of {api} failed: {error}")) from None


def _listed_item(item: Json, listed_at: str | None) -> Document:
    """An Item at its self link, unless that would pass a server's Item off as a local one."""
    own = read_document(item).href
    posing = storage.is_remote(listed_at or "") and not storage.is_remote(own or "")
    return Document(item, listed_at if posing else own or listed_at)
