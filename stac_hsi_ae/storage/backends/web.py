"""Files at http and https URLs."""

import os
import re
import ssl
from collections.abc import Hashable
from functools import cache
from http import HTTPStatus
from urllib.parse import quote

import aiohttp
import certifi
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.backends.base import Part, RemoteFile, Stat, range_header, settings
from stac_hsi_ae.storage.hrefs import redact

# The variables by which requests, and so the STAC client, is told which certificates to trust.
_CERTIFICATE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# What may stand in a URL as it is. Changing the spelling of these would break a signature.
_URL_PUNCTUATION = "!#$%&'()*+,/:;=?@[]~"
_BARE_PERCENT_SIGN = re.compile("%(?![0-9A-Fa-f]{2})")
_CONTENT_RANGE = re.compile(r"bytes (?P<start>\d+)-\d+/(?P<size>\d+)")


def web_file(url: str) -> "WebFile":
    """Give the file at a URL, which is read with the password in the URL or in .netrc."""
    escaped = quote(_BARE_PERCENT_SIGN.sub("%25", url), safe=_URL_PUNCTUATION)
    return WebFile(url, _filesystem(settings(*_CERTIFICATE_VARIABLES)), escaped)


class WebFile(RemoteFile):
    """A file on a web server, which is only ever asked with GET. ``escaped`` is ``url`` as it is sent."""

    def __init__(self, url: str, filesystem: HTTPFileSystem, escaped: str | None = None) -> None:
        super().__init__(url, filesystem)
        self._escaped = escaped or url

    def _get(self, start: int, end: int | None) -> Part:
        return sync(self.filesystem.loop, self._get_async, start, end)

    async def _get_async(self, start: int, end: int | None) -> Part:
        options = {"timeout": silence_timeout()} | self.filesystem.kwargs
        headers = {**options.pop("headers", {}), **range_header(start, end), "Accept-Encoding": "identity"}
        session = await self.filesystem.set_session()
        url = self.filesystem.encode_url(self._escaped)
        async with session.get(url, headers=headers, **options) as response:
            if response.status == HTTPStatus.PARTIAL_CONTENT:
                size = self._size_in(response.headers.get("Content-Range", ""), start)
                data = await response.read()
                return _part(response, data if end is None else data[: end - start], size)
            if response.status == HTTPStatus.OK:
                return await _cut_from_whole_file(response, start, end)
            raise remote.StatusFailure(response.status, response.headers.get("Retry-After"))

    def _size_in(self, content_range: str, start: int) -> int:
        match = _CONTENT_RANGE.fullmatch(content_range.strip())
        if not match:
            raise RemoteError(f"{redact(self.url)}: the server does not tell the file's size")
        if int(match["start"]) != start:
            raise RemoteError(f"{redact(self.url)}: the server sent another range than it was asked for")
        return int(match["size"])

    def _translate(self, error: Exception) -> Exception | None:
        return translate_aiohttp(error)


def silence_timeout() -> aiohttp.ClientTimeout:
    """Make the time-out that limits silence, where aiohttp's own limits the whole transfer."""
    return aiohttp.ClientTimeout(sock_connect=remote.TIMEOUT, sock_read=remote.TIMEOUT)


def proxy_for(url: str) -> str | None:
    """Give the proxy that the environment names for a URL, if any.

    This is for sessions that send a token. Were they to trust the environment, aiohttp would read .netrc too,
    whose entry for the host or for ``default`` would replace the token or fail the request.
    """
    from requests.utils import get_environ_proxies, select_proxy  # Web files should not pay for this import.

    return select_proxy(url, get_environ_proxies(url))


def translate_aiohttp(error: BaseException) -> Exception | None:
    """Give the failure of ``storage.remote`` that an error of aiohttp means, if any."""
    if isinstance(error, TimeoutError):
        return remote.PassingFailure(f"no answer in {remote.TIMEOUT:g} s")
    if isinstance(error, aiohttp.ClientSSLError):
        return remote.PassingFailure("no secure connection could be made; check the server's certificate")
    if isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | ConnectionError):
        return remote.PassingFailure(remote.CONNECTION_FAILED)
    if isinstance(error, aiohttp.ClientResponseError) and error.status:
        return remote.StatusFailure(error.status, error.headers.get("Retry-After") if error.headers else None)
    return None


@cache
def _filesystem(settings: Hashable) -> HTTPFileSystem:
    # trust_env brings .netrc and proxies. A redirect often leads to a signed URL, which must stay as it is.
    session = {"trust_env": True, "requote_redirect_url": False}
    return HTTPFileSystem(encoded=True, client_kwargs=session, ssl=_trusted(), skip_instance_cache=True)


def _trusted() -> ssl.SSLContext:
    """Trust the certificates that requests would, since Python alone has none on some systems."""
    bundle = next(filter(None, map(os.environ.get, _CERTIFICATE_VARIABLES)), certifi.where())
    try:
        if os.path.isdir(bundle):
            return ssl.create_default_context(capath=bundle)
        return ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise RemoteError(f"cannot read the certificates in {bundle}: {error}") from None


async def _cut_from_whole_file(response: aiohttp.ClientResponse, start: int, end: int | None) -> Part:
    """Keep a range of an answer that holds the whole file, and read on only to learn the file's size."""
    size = None if "Content-Encoding" in response.headers else response.content_length
    data = bytearray()
    received = 0
    async for piece in response.content.iter_any():
        stop = None if end is None else max(end - received, 0)
        data += piece[max(start - received, 0) : stop]
        received += len(piece)
        if size is not None and end is not None and received >= end:
            break
    return _part(response, bytes(data), received if size is None else size)


def _part(response: aiohttp.ClientResponse, data: bytes, size: int) -> Part:
    etag = response.headers.get("ETag", "")
    last_modified = response.headers.get("Last-Modified", "")
    modified = remote.parse_http_date(last_modified)
    now = remote.parse_http_date(response.headers.get("Date", ""))
    has_strong_etag = bool(etag) and not etag.startswith("W/")
    # A date counts whole seconds, so it would not show a second change within the present one.
    has_past_date = modified is not None and now is not None and modified < now
    version = etag or ("" if modified is None else last_modified)
    return Part(
        data,
        Stat(size, modified, version),
        reusable=has_strong_etag or has_past_date,
        ranged=response.status == HTTPStatus.PARTIAL_CONTENT,
    )
