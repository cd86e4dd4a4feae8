"""Finding the Items of a static catalogue, a list of Items or an API search."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypedDict

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Json, Unreadable, read_document
from stac_hsi_ae.catalog.index import item_reader
from stac_hsi_ae.catalog.matching import cql2_json, matcher
from stac_hsi_ae.errors import HsiAeError

# Items asked for in one request. An API's own default is often 10, which takes ten times the requests.
PAGE = 100

_SEARCH_TERMS = ("collection", "bbox", "time", "filter")


class SearchOptions(TypedDict, total=False):
    """The keyword arguments that narrow the search of a STAC API, an archive or another static catalogue.

    Attributes
    ----------
    collection : str or list of str
        The ids of the Collections that an API is to search.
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


def has_terms(search: SearchOptions) -> bool:
    """Tell whether the options hold a search term, which only STAC can be searched for."""
    return any(search.get(name) for name in _SEARCH_TERMS)


def refuse_terms(name: str, search: SearchOptions) -> None:
    """Refuse search terms for the source of this name, which is not an API."""
    if has_terms(search):
        raise HsiAeError(f"{name} is not a STAC API or a catalogue, so it cannot be searched")


def refuse_collection(name: str, search: SearchOptions) -> None:
    """Refuse the one search term that only an API can apply."""
    if search.get("collection"):
        raise HsiAeError(
            f"{name} is not a STAC API, so it takes no `collection`; name that Collection's own file"
        )


def stream_items(
    source: Any, search: SearchOptions, use_index: bool = False
) -> Iterator[Document | Unreadable]:
    """Yield the Items in or below a document, and read each only when its turn comes.

    Parameters
    ----------
    source : pystac_client.ItemSearch, or what ``read_document`` takes
        An Item, a list of Items, a static catalogue or Collection, or an API or one of its Collections.
    search : SearchOptions
        The search terms and ``max_items``.
    use_index : bool
        Whether to take an archive's Items from its index even without search terms.

    Yields
    ------
    Document or Unreadable
        The Items, with an Unreadable for each link of a static catalogue that could not be followed.
    """
    items: Iterator[Document | Unreadable]
    if is_item_search(source):
        name = f"the search of {storage.redact(source.url)}"
        refuse_terms(name, search)
        items = (_listed_item(item, source.url) for item in source.items_as_dicts())
    else:
        document = read_document(source)
        name, api = document.where, api_of(document)
        if hasattr(source, "get_items") and not has_terms(search):
            # A pystac catalogue may never have been saved, or may be read with the user's own StacIO.
            items = map(read_document, source.get_items(recursive=True))
        elif api:
            items = _search_api(api, document, search)
        else:
            refuse_collection(name, search)
            items = matching(_walk(document, use_index or has_terms(search)), search)
    found = islice(items, search.get("max_items"))
    first = next(found, None)
    if first is None:
        raise HsiAeError(f"{name} has no Items{' that match' if has_terms(search) else ''}")
    yield first
    yield from found


def matching(
    items: Iterable[Document | Unreadable], search: SearchOptions
) -> Iterator[Document | Unreadable]:
    """Yield the Items that have a search's ``bbox``, ``time`` and ``filter``, and those that may, being unreadable."""
    test = matcher(search.get("bbox"), search.get("time"), search.get("filter"))
    return (item for item in items if isinstance(item, Unreadable) or test(item))


def is_item_search(source: object) -> bool:
    """Tell whether a source is a pystac-client search, without importing that library."""
    return hasattr(source, "items_as_dicts")


def api_of(document: Document) -> str | None:
    """Give the URL of the API of which the document is the landing page or a Collection."""
    if document.data.get("conformsTo") and document.link("search"):
        return document.href
    if document.data.get("type") == "Collection" and document.link("items") and not document.link("item"):
        return document.link("root")
    return None


def _walk(root: Document, use_index: bool) -> Iterator[Document | Unreadable]:
    """Yield the Items of a static catalogue, depth first, and follow each link once.

    pystac's own walk does not serve here. It stops at the first broken link or invalid Item, recurses without
    end on a cycle, and fetches the root and every child before it gives one Item.
    """
    seen = {root.href}
    # Each link waits with the function that reads it.
    pending: list[tuple[Document | str, Callable[[Any], Document]]] = [(root, read_document)]
    while pending:
        source, read = pending.pop()
        try:
            document = read(source)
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
        read = item_reader(document) if use_index else read_document
        pending += ((href, read) for href in reversed(links))


def _search_api(api: str, document: Document, search: SearchOptions) -> Iterator[Document]:
    from pystac_client import Client
    from pystac_client.exceptions import APIError
    from pystac_client.stac_api_io import StacApiIO
    from pystac_client.warnings import PystacClientWarning

    from stac_hsi_ae.catalog.api import RETRIES, TIMEOUT

    query: dict[str, Any] = {
        "collections": _collections_to_search(document, search.get("collection")),
        "bbox": search.get("bbox") or None,
        "datetime": search.get("time"),
        "filter": cql2_json(search.get("filter")),
    }
    try:
        client = Client.open(api, stac_io=StacApiIO(max_retries=RETRIES), timeout=TIMEOUT)
        # An API that ignored the filter would answer with every Item.
        if query["filter"] and not client.conforms_to("FILTER"):
            raise HsiAeError("it does not support filters")
        for item in client.search(limit=PAGE, **query).items_as_dicts():
            yield _listed_item(item, api)
    except (APIError, PystacClientWarning, ValueError) as error:
        raise HsiAeError(storage.redact(f"the search of {api} failed: {error}")) from None


def _collections_to_search(document: Document, asked: str | Sequence[str] | None) -> list[str] | None:
    """Give the ids of the Collections that were asked for. A Collection's own URL searches only that one."""
    ids = asked.split(",") if isinstance(asked, str) and asked else list(asked or ())
    if document.data.get("type") != "Collection":
        return ids or None
    if ids and document.id not in ids:
        raise HsiAeError(f"{document.where} is one Collection; name the API itself to use `collection`")
    return [document.id]


def _listed_item(item: Json, listed_at: str | None) -> Document:
    """Locate an Item of a list at its self link, or else where the list is.

    A server's Item must not pass for a local one, since a local Item may have local files copied.
    """
    self_href = Document(item).link("self")
    is_from_server = listed_at is not None and storage.is_remote(listed_at)
    if self_href is None or (is_from_server and not storage.is_remote(self_href)):
        return Document(item, listed_at)
    return Document(item, self_href)
