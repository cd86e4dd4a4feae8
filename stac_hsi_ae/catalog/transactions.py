"""One Collection of a STAC API: what it holds, and writing to it in bulk or one document at a time."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from http import HTTPStatus
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import requests

from stac_hsi_ae.catalog.api import Api, ApiError
from stac_hsi_ae.catalog.collection import MARK, widen
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.published import DIGEST, SOURCE_DIGEST, Digests, collection_assets, to_line
from stac_hsi_ae.catalog.search import PAGE

CollectionStatus = Literal["created", "updated", "unchanged", "outdated", "foreign"]

# The Items in a page of ids and digests, which is then a few hundred kB.
DIGEST_PAGE = 1000
# The Items in one request. stac-server stores them one by one, within its gateway's time limit.
BATCH_ITEMS = 100
# The bytes of those Items. stac-server and nginx refuse a body of over 1 MiB, and the ids need room too.
BATCH_BYTES = 1_000_000

# stac-server makes its links from the first two fields, and some versions their next page from the third.
_FIELDS = f"id,collection,properties.datetime,properties.{DIGEST},properties.{SOURCE_DIGEST}"
# The ends of the URIs of conformance classes, which start with a version.
_FIELDS_CLASS = "#fields"
_ITEM_TRANSACTIONS = "/ogcapi-features/extensions/transaction"
_COLLECTION_TRANSACTIONS = "/collections/extensions/transaction"
# The answers of an API that takes Items, but no changes to a Collection.
_CANNOT_UPDATE = (
    HTTPStatus.FORBIDDEN,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_IMPLEMENTED,
)


class Outgoing(NamedTuple):
    """An Item that is ready to be sent."""

    id: str
    digests: Digests
    body: bytes


class ApiCollection:
    """The Collection of this id in an API, which need not exist yet."""

    def __init__(self, api: Api, collection_id: str) -> None:
        self._api = api
        self._path = ("collections", collection_id)
        self._stored = api.get(*self._path)
        self._classes = [str(uri) for uri in (api.get() or {}).get("conformsTo") or []]
        # Whether each kind of bulk request has served, once it has been tried.
        self._serves: dict[str, bool] = {}

    def list_digests(self, ids: Collection[str]) -> tuple[dict[str, Digests], list[str]]:
        """Page through the Collection for the digests of these Items.

        Returns
        -------
        found : dict of str to Digests
            The digests by id.
        unsure : list of str
            The ids that have to be asked for one by one. The API lacks all others.
        """
        found: dict[str, Digests] = {}
        has_fields = self._conforms(_FIELDS_CLASS)
        own = {"limit": str(DIGEST_PAGE), "fields": _FIELDS} if has_fields else {"limit": str(PAGE)}
        query = own if self._stored else None
        # In a Collection that is far larger than the archive, a request for each Item is the shorter way.
        for _ in range(len(ids) + 1):
            page = self._api.get(*self._path, "items", query=query) if query else None
            if page is None or "features" not in page:
                break
            found |= {item["id"]: Digests.of(item) for item in page["features"] if item.get("id") in ids}
            earlier, query = query, _next_query(page, own) if len(found) < len(ids) else None
            if query == earlier:  # The link tells the next page by more than its query.
                break
        # An Item without our digests may be someone else's, or the page may have left them out.
        unsure = [key for key in ids if (not found[key].source if key in found else query is not None)]
        return found, unsure

    def digests_of(self, item_id: str) -> Digests | None:
        """Ask for one Item, and give its digests, or None if the API lacks it."""
        item = self._api.get(*self._path, "items", item_id)
        return None if item is None else Digests.of(item)

    def send_collection(self, collection: Json, has_news: bool) -> CollectionStatus:
        """Create the Collection, or merge it with the API's, which may also hold other archives' Items.

        ``has_news`` says that Items are about to be sent.
        """
        old = self._stored
        if old is None:
            is_created = self._api.create(to_line(collection), "collections")
            # stac-server refuses Items until its index shows their Collection.
            old = self._api.get_stored(*self._path)
            if is_created:
                return "created"
        if MARK not in old:
            return "foreign"
        if old.get(DIGEST) == collection[DIGEST]:
            return "unchanged"
        # Older APIs update Collections without declaring it, so a run that writes anyway tries.
        if (
            self._conforms(_ITEM_TRANSACTIONS)
            and not self._conforms(_COLLECTION_TRANSACTIONS)
            and not has_news
        ):
            return "outdated"
        merged = collection | {"assets": collection_assets(old, collection)}
        widen(merged, old["extent"]["spatial"]["bbox"][0], old["extent"]["temporal"]["interval"][0])
        try:
            self._api.replace(to_line(merged), *self._path)
        except ApiError as error:
            if error.status not in _CANNOT_UPDATE:
                raise
            return "outdated"
        return "updated"

    def create(self, item: Outgoing) -> Digests | None:
        """Create an Item. If the API has one of that id already, give that one's digests."""
        if self._api.create(item.body, *self._path, "items"):
            return None
        return Digests.of(self._api.get_stored(*self._path, "items", item.id))

    def replace(self, item: Outgoing) -> None:
        """Replace an Item that the API has."""
        self._api.replace(item.body, *self._path, "items", item.id)

    def send_in_bulk(self, items: list[Outgoing], are_new: bool) -> bool | None:
        """Send Items in one request. New ones replace nothing, so another writer's Items are safe.

        Give True if all were stored, False if some or all were not, and None if nothing was sent.
        """
        method = "insert" if are_new else "upsert"
        stored = None
        # No conformance class tells whether an API has this route.
        if self._serves.get(method, True):
            members = b",".join(b"%b:%b" % (json.dumps(item.id).encode(), item.body) for item in items)
            body = b'{"method":"%b","items":{%b}}' % (method.encode(), members)
            stored = self._post_many(method, "bulk_items", body, len(items))
            if self._serves.get(method, True):
                return stored
        if are_new and self._conforms(_ITEM_TRANSACTIONS) and self._serves.get("features", True):
            body = b'{"type":"FeatureCollection","features":[%b]}' % b",".join(item.body for item in items)
            stored = self._post_many("features", "items", body, len(items))
        return stored

    def _post_many(self, kind: str, route: str, body: bytes, count: int) -> bool:
        try:
            response = self._api.post(body, *self._path, route)
        except ApiError as error:
            # If the fault is not the route's, the requests for single Items meet it too, and report it.
            self._serves.setdefault(kind, error.status == HTTPStatus.CONFLICT)
            return False
        self._serves[kind] = True
        return _reports_all_stored(response, count)

    def _conforms(self, ending: str) -> bool:
        return any(uri.endswith(ending) for uri in self._classes)


def in_batches(items: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    """Group Items into lists that fit one request. An Item that is too large for that is alone in its list."""
    batch: list[Outgoing] = []
    size = 0
    for item in items:
        if batch and (len(batch) == BATCH_ITEMS or size + len(item.body) > BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += len(item.body)
    if batch:
        yield batch


def _next_query(page: Json, own: dict[str, str]) -> dict[str, str] | None:
    """Give the query for the next page, if there is one.

    Only the query of the link is used, since an API behind a proxy may name another host, which must not get
    the token. Our own parameters are given again, since stac-server garbles ``fields`` in its link.
    """
    links = [link for link in page.get("links") or [] if link.get("rel") == "next"]
    if not (links and page["features"]):
        return None
    return dict(parse_qsl(urlsplit(links[0]["href"]).query)) | own


def _reports_all_stored(response: requests.Response, count: int) -> bool:
    """Read the answer to a bulk request, whose status is one of success even if Items were refused."""
    if response.status_code == HTTPStatus.MULTI_STATUS:
        return False
    try:
        answer = response.json()
    except ValueError:
        answer = response.text
    if isinstance(answer, dict):
        has_errors = any(value for key, value in answer.items() if "error" in key)
        return not has_errors and answer.get("success", count) == count
    # Older versions answer with a sentence, which counts the stored Items first and then any errors.
    numbers = [int(digits) for digits in re.findall(r"\d+", str(answer))]
    return not numbers or (numbers[0] == count and not any(numbers[1:]))
