"""STAC APIs in memory whose failures can be arranged. A real one is in test_real_api.py.

Each kind has the routes, statuses and limits of a server, and rewrites documents as that server does:

- "pgstac" is stac-fastapi-pgstac 7.
- "elasticsearch" is stac-fastapi-elasticsearch 8.
- "stac-server" is stac-server, in the versions that take a list of Items.
- "plain" takes one document at a time, and declares neither that nor the Fields extension.
"""

import json
from contextlib import contextmanager
from itertools import count, islice
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.support.servers import QuietHandler, running

KINDS = ("pgstac", "elasticsearch", "stac-server", "plain")
PAGE = 2  # the Items in a page of a search
BODY_LIMIT = 1 << 20  # bytes; that of stac-server, and of nginx in front of the others

_ITEM_CLASSES = ["ogcapi-features#fields", "ogcapi-features/extensions/transaction"]
_CLASSES = {
    "pgstac": [*_ITEM_CLASSES, "collections/extensions/transaction"],
    "elasticsearch": [*_ITEM_CLASSES, "collections/extensions/transaction"],
    "stac-server": _ITEM_CLASSES,
    "plain": [],
}


class FakeApi:
    """The state of an API, whose Items are in one dictionary whatever their Collection.

    Attributes
    ----------
    failures : list
        Each entry applies to one request that is not a GET. It is a status to answer with, "drop" to do the
        work and close the connection without an answer, or None to answer as usual.
    redirects : dict
        The Location with which to answer the next GET of a path.
    refused : set
        The ids of the Items that are taken for invalid.
    validates : bool
        Whether the API finds those itself. Otherwise its search index does, which it takes for its own fault.
    lag : int
        The number of GETs for which a new Collection stays unknown, as it does until a search index is refreshed.
    requests, routes : list
        For each request, its method with its Authorization header, and its method with its path.
    """

    def __init__(self, kind):
        self.kind, self.url, self.link_url = kind, None, None
        self.collections, self.items = {}, {}
        self.failures, self.redirects, self.refused = [], {}, set()
        self.validates = kind in ("pgstac", "plain")
        self.requests, self.routes, self.searches = [], [], []
        self.lag, self.max_limit, self.counts_in_words = 0, 10_000, False
        classes = (*_CLASSES[kind], "core", "item-search", "item-search#filter")
        self.conformance = [f"https://api.stacspec.org/v1.0.0/{name}" for name in classes]
        self._clock = count()
        self._unseen_for = 0

    @property
    def writes(self):
        """The routes of the requests that were not GETs."""
        return [route for route in self.routes if not route.startswith("GET")]

    def answer(self, method, parts, query, body):
        """Give the status and the JSON that answer a request for the path with these parts."""
        match method, parts:
            case "GET", []:
                search = {"rel": "search", "href": f"{self.url}/search", "type": "application/geo+json"}
                root = {"type": "Catalog", "stac_version": "1.0.0", "id": "api", "description": "api"}
                return 200, root | {"conformsTo": self.conformance, "links": [search | {"method": "POST"}]}
            case "POST", ["search"]:
                return 200, self._search(body)
            case "POST", ["collections"]:
                if body["id"] in self.collections:
                    return 409, {}
                self.collections[body["id"]], self._unseen_for = body, self.lag
                return 201, self._echo(body)
            case _, ["collections", name, *_] if name not in self.collections or self._unseen_for:
                self._unseen_for -= bool(self._unseen_for and method == "GET")
            case "GET", ["collections", name]:
                return 200, self.collections[name]
            case "PUT", ["collections", name] if self.kind != "stac-server":
                self.collections[name] = body
                return 200, body
            case "GET", ["collections", name, "items"]:
                return self._page(name, query)
            case "GET", ["collections", _, "items", item_id] if item_id in self.items:
                return 200, self.items[item_id]
            case "PUT", ["collections", _, "items", item_id] if item_id in self.items:
                stored = (204, "") if self.kind == "stac-server" else (200, body)
                return self._store(body, replace=True) or stored
            case "POST", ["collections", _, "items"] if body["type"] == "Feature":
                return self._store(body, replace=False) or (201, self._echo(body))
            case "POST", ["collections", _, "items"]:
                return self._store_list(body["features"])
            case "POST", ["collections", _, "bulk_items"] if self.kind in ("pgstac", "elasticsearch"):
                return self._store_bulk(body["items"], body["method"] == "upsert")
        return 404, {}

    def _echo(self, document):
        return "Created" if self.kind == "stac-server" else document

    def _search(self, body):
        self.searches.append(body)
        start = body.get("token", 0)
        more = {
            "rel": "next",
            "href": f"{self.url}/search",
            "method": "POST",
            "body": {"token": start + PAGE},
        }
        features = list(self.items.values())[start:]
        return {"features": features[:PAGE], "links": [more] if len(features) > PAGE else []}

    def _page(self, name, query):
        if "fields" in query and self.kind == "plain":
            return 400, {}
        start = int(query.get("token", 0))
        stop = start + min(int(query.get("limit", 10)), self.max_limit)
        features = list(islice(self.items.values(), start, stop))
        has_next, following = stop < len(self.items), query | {"token": stop}
        if "fields" in query:
            fields = query["fields"].split(",")
            features = [_only(item, fields) for item in features]
            if self.kind == "stac-server":
                following["fields"] = json.dumps({"include": fields})
        if self.kind == "stac-server":
            has_next = bool(features)
        href = f"{self.link_url or self.url}/collections/{name}/items?{urlencode(following)}"
        return 200, {"features": features, "links": [{"rel": "next", "href": href}] if has_next else []}

    def _store(self, item, replace):
        """Store an Item, or give the answer that refuses it."""
        if item["id"] in self.refused:
            return 400 if self.validates else 500, {"detail": "Self-intersection"}
        if item["id"] in self.items and not replace:
            return 409, {}
        properties = {key: value for key, value in item["properties"].items() if value is not None}
        if self.kind in ("stac-server", "elasticsearch"):
            now = f"2025-01-01T00:00:00.{next(self._clock):06}Z"
            properties = item["properties"] | {"created": now, "updated": now}
        self.items[item["id"]] = item | {"properties": properties}
        return None

    def _store_list(self, items):
        if self.kind == "plain":
            return 400, {}
        refusals = {item["id"]: refusal for item in items if (refusal := self._store(item, replace=False))}
        if self.kind == "elasticsearch":
            return 201, {"message": f"Processed {len(items)} items", "validation_errors": refusals}
        return next(iter(refusals.values()), (201, "Created"))

    def _store_bulk(self, items, replace):
        if self.kind == "pgstac" and not replace and items.keys() & self.items.keys():
            return 409, {}
        errors = [{"id": key, "msg": "refused"} for key, item in items.items() if self._store(item, replace)]
        stored = len(items) - len(errors)
        if self.counts_in_words:
            return 200, f"Successfully added {stored} Items."
        return 200, {"received": len(items), "success": stored, "skipped": 0, "errors": errors}


def _only(item, fields):
    properties = {key: value for key, value in item["properties"].items() if f"properties.{key}" in fields}
    return {key: value for key, value in item.items() if key in fields} | {"properties": properties}


@contextmanager
def fake_api(kind="pgstac"):
    """Run an API on 127.0.0.1 and yield its ``FakeApi``."""
    api = FakeApi(kind)

    class Handler(QuietHandler):
        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = urlsplit(self.path)
            api.requests.append((self.command, self.headers.get("Authorization")))
            api.routes.append(f"{self.command} {url.path}")
            failure = api.failures.pop(0) if api.failures and self.command != "GET" else None
            headers = {}
            if isinstance(failure, int):
                status, answer = failure, {"path": self.path, "headers": str(self.headers)}
            elif self.command == "GET" and url.path in api.redirects:
                status, answer, headers = 307, {}, {"Location": api.redirects.pop(url.path)}
            elif len(body) > BODY_LIMIT:
                status, answer = 413, {}
            elif body and self.headers.get_content_type() != "application/json":
                status, answer = 415, {}
            else:
                parts = [unquote(part) for part in url.path.split("/") if part]
                query = dict(parse_qsl(url.query))
                status, answer = api.answer(self.command, parts, query, json.loads(body or "null"))
            if failure != "drop":
                text = answer if isinstance(answer, str) else json.dumps(answer)
                self.answer(status, headers, text.encode())

        do_GET = do_POST = do_PUT = handle_request

    with running(Handler) as server:
        api.url = server.url
        yield api
