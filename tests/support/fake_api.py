"""A STAC API in memory whose failures can be arranged. The real one is in test_real_api.py."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from tests.support.servers import running

PAGE = 2


def _answer(api, method, parts, body):
    """Give the status and the JSON that answer a request for the path with these parts."""
    match method, parts:
        case "GET", []:
            links = [
                {
                    "rel": "search",
                    "href": f"{api.url}/search",
                    "type": "application/geo+json",
                    "method": "POST",
                }
            ]
            root = {"type": "Catalog", "stac_version": "1.0.0", "id": "api", "description": "api"}
            return 200, root | {"conformsTo": api.conformance, "links": links}
        case "POST", ["search"]:
            api.searches.append(body)
            start = body.get("token", 0)
            more = {
                "rel": "next",
                "href": f"{api.url}/search",
                "method": "POST",
                "body": {"token": start + PAGE},
            }
            features = list(api.items.values())[start:]
            return 200, {"features": features[:PAGE], "links": [more] if len(features) > PAGE else []}
    held = api.items if "items" in parts else api.collections
    if method == "GET":
        return (200, held[parts[-1]]) if parts[-1] in held else (404, {})
    if method == "POST" and body["id"] in held:
        return 409, {}
    held[body["id"]] = body
    return 200, body


@contextmanager
def fake_api():
    """Run an API on 127.0.0.1 and yield its state.

    Each entry of its ``failures`` applies to one request that is not a GET. It is a status to answer with,
    "drop" to do the work and close the connection without an answer, or None to answer as usual.
    """
    classes = ("core", "item-search", "item-search#filter")
    api = SimpleNamespace(collections={}, items={}, failures=[], requests=[], searches=[])
    api.conformance = [f"https://api.stacspec.org/v1.0.0/{name}" for name in classes]

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            api.requests.append((self.command, self.headers.get("Authorization")))
            failure = api.failures.pop(0) if api.failures and self.command != "GET" else None
            if isinstance(failure, int):
                status, answer = failure, {"headers": str(self.headers)}
            else:
                status, answer = _answer(api, self.command, list(filter(None, self.path.split("/"))), body)
            if failure != "drop":
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST = do_PUT = handle_request

        def log_message(self, *arguments):
            pass

    with running(Handler) as server:
        api.url = server.url
        yield api
