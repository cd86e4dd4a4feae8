"""Objects at gs URLs, through gcsfs."""

import os
from collections.abc import Hashable
from functools import cache
from http import HTTPStatus
from pathlib import Path

import aiohttp
from gcsfs.core import GCSFileSystem
from google.auth.exceptions import GoogleAuthError

from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.backends import base
from stac_hsi_ae.storage.backends.web import proxy_for, silence_timeout, translate_aiohttp
from stac_hsi_ae.storage.hrefs import redact

# The answers that gcsfs acts on itself. 499 confirms that a failed upload was cancelled.
_LEFT_TO_GCSFS = (HTTPStatus.NOT_FOUND, HTTPStatus.PRECONDITION_FAILED, 499)


def open_object(url: str) -> base.BucketObject:
    """Give the object at a URL, which is reached with Google's default credentials."""
    return _GcsObject(url, _filesystem(base.settings("GS_", "GOOGLE_", "STORAGE_EMULATOR_HOST")))


class _NoBucket(Exception):
    pass


class _GcsObject(base.BucketObject):
    """An object in Google Cloud Storage, whose version is its generation."""

    def _get(self, start: int, end: int | None) -> base.Part:
        url = self.filesystem.url(self._path)
        headers, data = self.filesystem.call("GET", url, headers=base.range_header(start, end))
        size = base.total_size(headers.get("Content-Range"), data)
        if "Content-Range" not in headers:  # An object that is stored with gzip is always sent whole.
            data = data[start:end]
        modified = remote.parse_http_date(headers.get("Last-Modified", ""))
        return base.Part(data, base.Stat(size, modified, headers["x-goog-generation"]))

    def _upload(self, path: Path, overwrite: bool) -> None:
        mode = "overwrite" if overwrite else "create"
        self.filesystem.put_file(str(path), self._path, mode=mode, chunksize=base.UPLOAD_PART_BYTES)

    def _swap(self, data: bytes, version: str | None) -> str:
        written = self.filesystem.pipe_file(
            self._path,
            data,
            content_type="application/json",
            if_generation_match=0 if version is None else int(version),
            chunksize=len(data) + 1,  # Only an upload in one piece tells the new generation.
        )
        return str(written["generation"])

    def _page_of_versions(self, token: str | None) -> tuple[dict[str, str], str | None]:
        page = self.filesystem.call(
            "GET", "b/{}/o", self.bucket, prefix=self.key, pageToken=token, json_out=True
        )
        versions = {entry["name"]: str(entry["generation"]) for entry in page.get("items", [])}
        return versions, page.get("nextPageToken")

    def _translate(self, error: Exception) -> Exception | None:
        if isinstance(error, _NoBucket):
            return RemoteError(f"{redact(self.url)}: the bucket does not exist")
        if isinstance(error, FileNotFoundError):
            return remote.StatusFailure(HTTPStatus.NOT_FOUND)
        if isinstance(error, FileExistsError) or isinstance(error.__cause__, FileExistsError):
            return remote.StatusFailure(HTTPStatus.PRECONDITION_FAILED)
        if isinstance(error, GoogleAuthError):
            hint = "for a public bucket set GS_NO_SIGN_REQUEST=YES"
            return RemoteError(f"{redact(self.url)}: the Google credentials were refused; {hint}")
        return translate_aiohttp(error)


@cache
def _filesystem(settings: Hashable) -> GCSFileSystem:
    filesystem = GCSFileSystem(
        token="anon" if base.is_switched_on("GS_NO_SIGN_REQUEST") else None,
        requester_pays=os.environ.get("GS_USER_PROJECT") or False,
        requests_timeout=silence_timeout(),
        session_kwargs={"middlewares": (_raise_own_failures,)},
        use_listings_cache=False,
        skip_instance_cache=True,
    )
    filesystem.session_kwargs["proxy"] = proxy_for(filesystem.base)
    return filesystem


async def _raise_own_failures(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Raise failures as types that gcsfs does not know, since its own retries cannot be switched off."""
    try:
        response = await send(request)
        body = await response.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise translate_aiohttp(error) or error from None
    if response.status == HTTPStatus.NOT_FOUND and b"bucket does not exist" in body:
        raise _NoBucket
    if not response.ok and response.status not in _LEFT_TO_GCSFS:
        raise remote.StatusFailure(response.status, response.headers.get("Retry-After"))
    return response
