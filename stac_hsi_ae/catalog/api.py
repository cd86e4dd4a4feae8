"""Talking to a STAC API: time-outs, bounded retries, and the Transactions extension."""

import os
import time
from http import HTTPStatus
from urllib.parse import quote

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.hrefs import WEB_SCHEMES

TOKEN_VARIABLE = "STAC_API_TOKEN"
# The seconds to connect and the seconds of silence, which are more than for a file since a search takes time.
TIMEOUT = (10.0, 60.0)
_MAX_MESSAGE_LENGTH = 600  # characters; a server may answer with a whole web page


class _Retry(Retry):
    """The retry policy of ``storage``, in the form that requests and pystac-client take."""

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        retry_after = None if response is None else response.headers.get("Retry-After")
        time.sleep(remote.pause_after(len(self.history), retry_after, self.backoff_factor))


# Every request of ours can be repeated: a second POST of an Item is answered with 409.
RETRIES = _Retry(
    total=remote.ATTEMPTS - 1,
    backoff_factor=remote.FIRST_PAUSE,
    status_forcelist=remote.BUSY,
    allowed_methods=None,
    raise_on_status=False,
)


class Api:
    """One API, with the bearer token in ``STAC_API_TOKEN`` if there is one."""

    def __init__(self, url: str) -> None:
        if storage.scheme_of(url) not in WEB_SCHEMES:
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
        """Close the connections."""
        self._session.close()

    def get(self, *path: str) -> Json | None:
        """Fetch the document under these parts of a path, or give None if there is none."""
        response = self._send("GET", path, None, tolerated=HTTPStatus.NOT_FOUND)
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise self._failure("GET", path, "the answer is not STAC JSON") from None

    def create(self, document: Json, *path: str) -> bool:
        """Post a new document, and give False if the API already has one with that id."""
        response = self._send("POST", path, document, tolerated=HTTPStatus.CONFLICT)
        return response.status_code != HTTPStatus.CONFLICT

    def replace(self, document: Json, *path: str) -> None:
        """Put a document in the place of the one under these parts of a path."""
        self._send("PUT", path, document)

    def _send(
        self, method: str, path: tuple[str, ...], body: Json | None, tolerated: int | None = None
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
        if status < HTTPStatus.MULTIPLE_CHOICES or status == tolerated:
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
        url = "/".join([self.url, *path])
        return HsiAeError(storage.redact(f"{method} {url} failed: {reason}")[:_MAX_MESSAGE_LENGTH])
