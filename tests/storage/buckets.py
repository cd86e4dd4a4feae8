"""Mocks on 127.0.0.1 of the routes of Google Cloud Storage and Azure Blob Storage that storage uses."""

import itertools
import json
import re
import threading
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from tests.support.servers import QuietHandler, answer_to_range, running

BUCKET = "scenes"
DATE = "Thu, 01 Jan 2026 00:00:00 GMT"


class Blob(NamedTuple):
    data: bytes
    version: int


class BucketHandler(QuietHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        parts = urlsplit(self.path)
        self.query = dict(parse_qsl(parts.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with server.lock:
            server.requests.append(f"{self.command} {self.path}")
            server.authorizations.append(self.headers["Authorization"])
            fault = server.faults.pop(0) if server.faults else None
            if isinstance(fault, tuple):
                self.answer(*fault)
            elif fault == "silence":
                pass  # The connection stays open, and waits for the next request.
            elif fault == "lose the answer":
                self.route(parts.path)
                self.answer(503)
            else:
                self.answer(*self.route(parts.path), drop=fault == "drop")

    do_PUT = do_POST = do_DELETE = do_GET

    def store(self, key, data):
        self.server.blobs[key] = Blob(data, next(self.server.versions))
        return self.server.blobs[key]

    def listing(self):
        """The keys and the prefixes directly under the query's prefix, or without a delimiter all keys."""
        prefix = self.query.get("prefix", "")
        rests = [key.removeprefix(prefix) for key in sorted(self.server.blobs) if key.startswith(prefix)]
        if "delimiter" not in self.query:
            return [prefix + rest for rest in rests], []
        folders = sorted({f"{prefix}{rest.partition('/')[0]}/" for rest in rests if "/" in rest})
        return [prefix + rest for rest in rests if "/" not in rest], folders


class GoogleHandler(BucketHandler):
    def route(self, path):
        bucket, key = re.fullmatch(r".*?/b/([^/]+)/o/?(.*)", path).groups()
        key = unquote(key)
        if bucket != BUCKET:
            return 404, {}, b"The specified bucket does not exist."
        if "upload_id" in self.query:
            return self.continue_upload()
        if self.command == "POST":
            return self.start_upload(path)
        if not key:
            keys, prefixes = self.listing()
            blobs = self.server.blobs
            items = [
                {"name": key, "size": len(blobs[key].data), "generation": str(blobs[key].version)}
                for key in keys
            ]
            return 200, {}, json.dumps({"items": items, "prefixes": prefixes}).encode()
        if key not in self.server.blobs:
            return 404, {}, b"No such object"
        if self.command == "DELETE":
            del self.server.blobs[key]
            return 204, {}, b""
        blob = self.server.blobs[key]
        status, headers, span = answer_to_range(self.headers["Range"], len(blob.data))
        return status, headers | {"x-goog-generation": blob.version, "Last-Modified": DATE}, blob.data[span]

    def start_upload(self, path):
        condition = self.query.get("ifGenerationMatch")
        if self.query["uploadType"] == "resumable":
            number = str(next(self.server.versions))
            self.server.uploads[number] = json.loads(self.body)["name"], condition, bytearray()
            return 200, {"Location": f"{self.server.url}{path}?upload_id={number}"}, b""
        boundary = self.headers.get_param("boundary").encode()
        metadata, data = (part.partition(b"\n\n")[2] for part in self.body.split(b"\n--" + boundary)[:2])
        return self.finish_upload(json.loads(metadata)["name"], condition, data)

    def continue_upload(self):
        if self.command == "DELETE":
            return 499, {}, b""
        key, condition, data = self.server.uploads[self.query["upload_id"]]
        data += self.body
        if len(data) < int(self.headers["Content-Range"].rpartition("/")[2]):
            return 308, {"Range": f"bytes=0-{len(data) - 1}"}, b""
        return self.finish_upload(key, condition, bytes(data))

    def finish_upload(self, key, condition, data):
        if condition is not None and int(condition) != self.server.blobs.get(key, Blob(b"", 0)).version:
            return 412, {}, b""
        return 200, {}, json.dumps({"generation": str(self.store(key, data).version)}).encode()


class AzureHandler(BucketHandler):
    def route(self, path):
        container, _, key = unquote(path).removeprefix("/account/").partition("/")
        if container != BUCKET:
            return self.error(404, "ContainerNotFound")
        if self.query.get("comp") == "list":
            return self.list_blobs()
        blob = self.server.blobs.get(key)
        if "If-Match" in self.headers and (not blob or self.headers["If-Match"] != f'"{blob.version}"'):
            return self.error(412, "ConditionNotMet")
        if self.command == "PUT":
            return self.put(key, blob)
        if not blob:
            return self.error(404, "BlobNotFound")
        if self.command == "DELETE":
            del self.server.blobs[key]
            return 202, {}, b""
        status, headers, span = answer_to_range(self.headers["x-ms-range"], len(blob.data))
        if status == 416:
            return self.error(416, "InvalidRange")
        return status, headers | self.describe(blob), blob.data[span]

    def put(self, key, earlier):
        data = self.body
        if self.query.get("comp") == "block":
            self.server.uploads[self.query["blockid"]] = data
            return 201, {}, b""
        if earlier and self.headers["If-None-Match"] == "*":
            return self.error(409, "BlobAlreadyExists")
        if self.query.get("comp") == "blocklist":
            data = b"".join(self.server.uploads[block.text] for block in ElementTree.fromstring(data))
        return 201, self.describe(self.store(key, data)), b""

    def list_blobs(self):
        keys, prefixes = self.listing()
        properties = "<Properties><BlobType>BlockBlob</BlobType><Etag>{0.version}</Etag></Properties>"
        entries = [
            f"<Blob><Name>{escape(key)}</Name>{properties.format(self.server.blobs[key])}</Blob>"
            for key in keys
        ]
        entries += [f"<BlobPrefix><Name>{escape(prefix)}</Name></BlobPrefix>" for prefix in prefixes]
        text = f"<EnumerationResults><Blobs>{''.join(entries)}</Blobs><NextMarker/></EnumerationResults>"
        return 200, {"Content-Type": "application/xml"}, text.encode()

    def describe(self, blob):
        return {"ETag": f'"{blob.version}"', "Last-Modified": DATE, "x-ms-blob-type": "BlockBlob"}

    def error(self, status, code):
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        return status, {"x-ms-error-code": code, "Content-Type": "application/xml"}, body.encode()


@contextmanager
def mock_bucket(handler):
    """A server with one bucket.

    ``faults`` holds what to do to the next requests: a status and its headers, "drop", "silence",
    "lose the answer" or None.
    """
    with running(handler) as server:
        server.blobs, server.uploads, server.requests, server.faults = {}, {}, [], []
        server.authorizations = []
        server.lock, server.versions = threading.Lock(), itertools.count(1000)
        yield server
