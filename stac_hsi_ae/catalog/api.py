"""Talking to a STAC API: time-outs, bounded retries, and the token."""

import os
import time
from http import HTTPStatus
from urllib.parse import parse_qsl, quote, unquote_plus, urlencode

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.errors import HsiAeError, RemoteError
from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.hrefs import WEB_SCHEMES

TOKEN_VARIABLE = "STAC_API_TOKEN"
# The seconds to connect and the seconds of silence, which are more than for a file since a search takes time.
TIMEOUT = (10.0, 60.0)
_MAX_MESSAGE_LENGTH = 600  # characters; a server may answer with a whole web page
_SHORTEST_SECRET = 6  # characters; hiding a shorter value of a query, such as 1, would garble a message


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


class ApiError(RemoteError):
    """A request that failed, with the ``status`` of its answer, or None if there was no answer."""

    status: int | None = None


class _TokenSession(requests.Session):
    """A session in which no entry of .netrc takes the place of the bearer token."""

    def __init__(self, token: str) -> None:
        super().__init__()
        self._header = f"Bearer {token}"
        # requests looks in .netrc unless ``auth`` is set.
        self.auth = self._add_token

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        """Keep the token through a redirect within the API's host. requests drops it for any other."""
        has_token = prepared_request.headers.get("Authorization") == self._header
        if not has_token or self.should_strip_auth(str(response.request.url), str(prepared_request.url)):
            super().rebuild_auth(prepared_request, response)

    def _add_token(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self._header
        return request


class Api:
    """One API, with the bearer token in ``STAC_API_TOKEN`` if there is one.

    Requests name a path under the API's URL by its parts. No link that an answer holds is followed.
    """

    def __init__(self, url: str) -> None:
        if storage.scheme_of(url) not in WEB_SCHEMES:
            raise HsiAeError(f"`api` takes an http or https URL, not {storage.redact(url)}")
        root, _, self._query = url.partition("?")
        self.url = root.rstrip("/")
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise HsiAeError(f"{TOKEN_VARIABLE} holds characters that no token has")
        self._session = _TokenSession(self._token) if self._token else requests.Session()
        self._session.mount(self.url, HTTPAdapter(max_retries=RETRIES))

    def close(self) -> None:
        """Close the connections."""
        self._session.close()

    def get(self, *path: str, query: dict[str, str] | None = None) -> Json | None:
        """Fetch a document, or give None if there is none."""
        response = self._send("GET", path, query=query, tolerated=HTTPStatus.NOT_FOUND)
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise self._failure("GET", path, "the answer is not STAC JSON") from None

    def get_stored(self, *path: str) -> Json:
        """Fetch a document that the API has stored. One that is backed by a search index shows it late."""
        for attempt in range(1, remote.ATTEMPTS + 1):
            if found := self.get(*path):
                return found
            if attempt < remote.ATTEMPTS:
                time.sleep(remote.pause_after(attempt, None, RETRIES.backoff_factor))
        raise self._failure("GET", path, "the API has stored it, but does not show it; run the command again")

    def create(self, body: bytes, *path: str) -> bool:
        """Post a new document, and give False if the API already has one with that id."""
        response = self._send("POST", path, body, tolerated=HTTPStatus.CONFLICT)
        return response.status_code != HTTPStatus.CONFLICT

    def post(self, body: bytes, *path: str) -> requests.Response:
        """Post JSON, and give the answer."""
        return self._send("POST", path, body)

    def replace(self, body: bytes, *path: str) -> None:
        """Put a document in the place of the one that the API has."""
        self._send("PUT", path, body)

    def _send(
        self,
        method: str,
        path: tuple[str, ...],
        body: bytes | None = None,
        query: dict[str, str] | None = None,
        tolerated: int | None = None,
    ) -> requests.Response:
        # The query of the API's URL may be a signature, so it keeps its spelling.
        own = dict(parse_qsl(self._query))
        further = {key: value for key, value in (query or {}).items() if key not in own}
        try:
            response = self._session.request(
                method,
                "/".join([self.url, *(quote(part, safe="") for part in path)]),
                params="&".join(filter(None, [self._query, urlencode(further)])),
                data=body,
                headers={"Content-Type": "application/json"} if body else None,
                timeout=TIMEOUT,
                # A redirected POST turns into a GET, whose success would be taken for the POST's.
                allow_redirects=method == "GET",
            )
        except requests.RequestException as error:
            raise self._failure(method, path, f"no answer ({type(error).__name__})") from None
        status = response.status_code
        if status < HTTPStatus.MULTIPLE_CHOICES or status == tolerated:
            return response
        hints = {
            401: f"put a valid token in {TOKEN_VARIABLE}",
            403: f"the token in {TOKEN_VARIABLE} may not write here",
            404: "check the API's URL, and that its Transactions extension is switched on",
            405: "the API does not offer the Transactions extension",
        }
        answer = hints.get(status) or response.headers.get("Location") or response.text
        raise self._failure(method, path, f"{status} {response.reason}: {answer}", status)

    def _failure(
        self, method: str, path: tuple[str, ...], reason: str, status: int | None = None
    ) -> ApiError:
        # An answer may repeat the request, with its token and the signature in its query.
        spellings = [part.partition("=")[2] for part in self._query.split("&")]
        values = [*spellings, *map(unquote_plus, spellings)]
        for secret in [self._token, *(value for value in values if len(value) >= _SHORTEST_SECRET)]:
            reason = reason.replace(secret, "***") if secret else reason
        url = "/".join([self.url, *path])
        error = ApiError(storage.redact(f"{method} {url} failed: {reason}")[:_MAX_MESSAGE_LENGTH])
        error.status = status
        return error
