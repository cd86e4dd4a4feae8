"""A file server on 127.0.0.1 that counts what it sends and can be told to misbehave."""

import os
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest


class QuietHandler(BaseHTTPRequestHandler):
    def answer(self, status, headers=(), body=b"", drop=False):
        """Send an answer. With ``drop``, the connection ends in the middle of its body."""
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.close_connection |= drop
        with suppress(ConnectionError):  # A client that has what it needs may hang up.
            self.wfile.write(body[: len(body) // 2] if drop else body)

    def log_message(self, *arguments):
        pass


def answer_to_range(header, size):
    """The status, the headers and the slice of a file that answer a Range header, or None for none."""
    span = re.fullmatch(r"bytes=(\d+)-(\d*)", header or "")
    if not span:
        return 200, {}, slice(0, size)
    start, end = int(span[1]), min(int(span[2] or size) + 1, size)
    if start >= size:
        return 416, {"Content-Range": f"bytes */{size}"}, slice(0, 0)
    return 206, {"Content-Range": f"bytes {start}-{end - 1}/{size}"}, slice(start, end)


class Handler(QuietHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        server.authorizations.append(self.headers["Authorization"])
        fault = server.faults.pop(0) if server.faults else None
        path = server.folder / unquote(urlsplit(self.path).path)[1:]
        if self.path.startswith("/private") and not self.path.endswith("?sig=SECRET"):
            fault = 403
        if fault == "silence":
            server.closing.wait(5)
        elif isinstance(fault, tuple):
            self.answer(*fault)
        elif isinstance(fault, int) or not path.is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
        else:
            self.send_file(path, drop=fault == "drop")

    def send_file(self, path, drop):
        server = self.server
        with open(path, "rb") as file:
            found = os.fstat(file.fileno())
            status, headers, span = answer_to_range(server.ranges and self.headers["Range"], found.st_size)
            file.seek(span.start)
            body = file.read(span.stop - span.start)
        etag = {"ETag": f'"{found.st_ino}-{found.st_ctime_ns}-{found.st_size}"'}
        server.sent += len(body)
        self.answer(status, headers | (etag if server.validators is None else server.validators), body, drop)


@contextmanager
def running(handler):
    """A server with this handler, whose address is its ``url``."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serve(folder):
    """A server of a folder's files. Paths under /private need the query ``sig=SECRET``.

    ``faults`` holds what to do to the next requests: a status, a status and its headers, "drop", "silence" or
    None. ``validators`` can hold the headers to send in place of a true ETag.
    """
    with running(Handler) as server:
        server.folder, server.closing = folder, threading.Event()
        server.requests, server.faults, server.sent, server.ranges = [], [], 0, True
        server.authorizations, server.validators = [], None
        try:
            yield server
        finally:
            server.closing.set()


@pytest.fixture
def web(tmp_path):
    """The URL of the test's folder."""
    with serve(tmp_path) as server:
        yield server.url
