"""Talking to a STAC API: time-outs, bounded retries, and the Transactions extension."""

import os
from typing import Any
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage import remote

TOKEN_VARIABLE = "STAC_API_TOKEN"
TIMEOUT = (10.0, 60.0)
# Every request of ours can be repeated: a second POST of an Item is answered with 409.
RETRIES = Retry(
    total=4,
    backoff_factor=0.5,
    allowed_methods=None,
    status_forcelist=remote.BUSY,
    raise_on_status=False,
    retry_after_max=60,
)


class Api:
    """One API, with the bearer token in ``STAC_API_TOKEN`` if there is one."""

    def __init__(self, url: str) -> None:
        if not url.startswith(("http://", "https://")):
            raise HsiAeError(f"`api` takes an http or https URL, not {storage.redact(url)}")
        root, _, self._query = url.partition("?")
        self.url = root.rstrip("/")
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise HsiAeError(f"{TOKEN_VARIABLE} holds characters that no token has")
        self._session = requests.Session()
        self._session.mount(self.url, HTTPAdapter(max_retries=RETRIES))
        if self._token:
            self._session.headers["Authorization"] = f"Bearer {self._token}"

    def close(self) -> None:
        self._session.close()

    def get(self, *path: str) -> Json | None:
        response = self._send("GET", path, None, tolerated=404)
        if response.status_code == 404:
            return None
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise self._failure("GET", path, "the answer is not STAC JSON") from None

    def create(self, document: Json, *path: str) -> bool:
        """False if the API already has a document with that id."""
        return self._send("POST", path, document, tolerated=409).status_code != 409

    def replace(self, document: Json, *path: str) -> None:
        self._send("PUT", path, document)

    def _send(
        self, method: str, path: tuple[str, ...], body: Any, tolerated: int | None = None
    ) -> requests.Response:
        url = "/".join([self.url, *(quote(part, safe="") for part in path)])
        try:
            # A redirected POST turns into a GET, whose success would be taken for the POST's.
            response = self._session.request(
                method, url, params=self._query, json=body, timeout=TIMEOUT, allow_redirects=method == "GET"
            )
        except requests.RequestException as error:
            raise self._failure(method, path, f"no answer ({type(error).__name__})") from None
        status = response.status_code
        if status < 300 or status == tolerated:
            return response
        hints = {
            401: f"put a valid token in {TOKEN_VARIABLE}",
            403: f"the token in {TOKEN_VARIABLE} may not write here",
            405: "the API does not offer the Transactions extension",
        }
        answer = hints.get(status) or response.headers.get("Location") or response.text
        raise self._failure(method, path, f"{status} {response.reason}: {answer}")

    def _failure(self, method: str, path: tuple[str, ...], reason: str) -> HsiAeError:
        if self._token:
            reason = reason.replace(self._token, "***")
        return HsiAeError(storage.redact(f"{method} {'/'.join([self.url, *path])} failed: {reason}")[:600])
