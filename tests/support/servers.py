"""A file server on 127.0.0.1 that counts what it sends and can be told to misbehave."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        file = server.folder / unquote(urlsplit(self.path).path)[1:]
        if self.path.startswith("/private") and not self.path.endswith("?sig=SECRET"):
            fault = 403
        if fault == "silence":
            server.closing.wait(5)
            return
        if isinstance(fault, int) or not file.is_file():
            self.send_error(fault if isinstance(fault, int) else 404)
            return
        data = file.read_bytes()
        span = server.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = (int(span[1]), min(int(span[2] or len(data)) + 1, len(data))) if span else (0, len(data))
        self.send_response(200 if not span else 206 if start < len(data) else 416)
        if span:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(data)}")
        body = data[start:end]
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        server.sent += len(body)
        self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def log_message(self, *arguments):
        pass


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

    ``faults`` holds what to do to the next requests: a status, "drop", "silence" or None.
    """
    with running(Handler) as server:
        server.folder, server.closing = folder, threading.Event()
        server.requests, server.faults, server.sent, server.ranges = [], [], 0, True
        try:
            yield server
        finally:
            server.closing.set()


@pytest.fixture
def web(tmp_path):
    """The URL of the test's folder."""
    with serve(tmp_path) as server:
        yield server.url
