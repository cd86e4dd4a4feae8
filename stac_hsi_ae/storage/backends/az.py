"""Blobs at az URLs, through the client that adlfs sets up."""

import mimetypes
from collections.abc import Hashable
from functools import cache
from pathlib import Path
from typing import Any

from adlfs import AzureBlobFileSystem
from azure.core import MatchConditions, exceptions
from azure.storage.blob import ContentSettings
from azure.storage.blob.aio import BlobServiceClient
from fsspec.asyn import sync

from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.backends import base
from stac_hsi_ae.storage.backends.web import proxy_for, translate_aiohttp
from stac_hsi_ae.storage.hrefs import redact


def open_object(url: str) -> base.BucketObject:
    """Give the blob at a URL, in the account that the environment names."""
    try:
        return _AzureBlob(url, _filesystem(base.settings("AZURE_")))
    except ValueError:  # Its message can quote the connection string.
        raise RemoteError(
            f"{redact(url)}: set a valid AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME"
        ) from None


class _AzureBlob(base.BucketObject):
    """A blob in Azure, whose version is its ETag.

    The methods of adlfs cut a name at "#" and cannot switch the client's retries off, so they are not used.
    """

    def _get(self, start: int, end: int | None) -> base.Part:
        # An empty blob refuses every range, so a whole blob is asked for without one.
        offset = None if (start, end) == (0, None) else start
        download = self._call("download_blob", offset, None if end is None else end - start)
        data = sync(self.filesystem.loop, download.readall)
        found = download.properties
        size = base.total_size(found.content_range, data)
        return base.Part(data, base.Stat(size, found.last_modified.timestamp(), found.etag))

    def _upload(self, path: Path, overwrite: bool) -> None:
        with open(path, "rb") as file:
            self._call(
                "upload_blob",
                file,
                overwrite=overwrite,
                content_settings=ContentSettings(mimetypes.guess_type(self.key)[0]),
                max_concurrency=base.UPLOAD_PARTS_AT_ONCE,
            )

    def _swap(self, data: bytes, version: str | None) -> str:
        condition = {}
        if version is not None:
            condition = {"overwrite": True, "etag": version, "match_condition": MatchConditions.IfNotModified}
        json_type = ContentSettings("application/json")
        return self._call("upload_blob", data, content_settings=json_type, **condition)["etag"]

    def _delete(self) -> None:
        self._call("delete_blob")

    def _folders(self) -> list[str]:
        async def names() -> list[str]:
            container = self.filesystem.service_client.get_container_client(self.bucket)
            entries = container.walk_blobs(self.key or None, **_request_options())
            return [entry.name async for entry in entries if entry.name.endswith("/")]

        return [name for name in sync(self.filesystem.loop, names) if name != self.key]

    def _keys(self) -> list[str]:
        container = self.filesystem.service_client.get_container_client(self.bucket)

        async def names(prefix: str) -> list[str]:
            found: list[str] = []
            async for entry in container.walk_blobs(prefix, **_request_options()):
                is_subfolder = entry.name.endswith("/") and entry.name != prefix
                found += await names(entry.name) if is_subfolder else [entry.name]
            return found

        return sync(self.filesystem.loop, names, self.key)

    def _page_of_versions(self, token: str | None) -> tuple[dict[str, str], str | None]:
        async def page() -> tuple[dict[str, str], str | None]:
            container = self.filesystem.service_client.get_container_client(self.bucket)
            pages = container.list_blobs(self.key or None, **_request_options()).by_page(token)
            return {entry.name: entry.etag async for entry in await anext(pages)}, pages.continuation_token

        return sync(self.filesystem.loop, page)

    def _call(self, method: str, *arguments: object, **options: object) -> Any:
        blob = self.filesystem.service_client.get_blob_client(self.bucket, self.key)
        return sync(self.filesystem.loop, getattr(blob, method), *arguments, **options, **_request_options())

    def _translate(self, error: Exception) -> Exception | None:
        if getattr(error, "error_code", None) == "ContainerNotFound":
            return RemoteError(f"{redact(self.url)}: the container does not exist")
        if isinstance(error, exceptions.HttpResponseError) and (error.status_code or 0) >= 400:
            answer: Any = error.response
            return remote.StatusFailure(answer.status_code, answer.headers.get("Retry-After"))
        if isinstance(error, exceptions.ClientAuthenticationError):
            hint = "for a public container set AZURE_STORAGE_ANON=true"
            return RemoteError(f"{redact(self.url)}: no Azure credentials; {hint}")
        if isinstance(error, exceptions.AzureError):
            cause = translate_aiohttp(error.inner_exception or error)
            return cause or remote.PassingFailure(remote.CONNECTION_FAILED)
        return translate_aiohttp(error)


@cache
def _filesystem(settings: Hashable) -> AzureBlobFileSystem:
    filesystem = AzureBlobFileSystem(skip_instance_cache=True)
    # The client that adlfs makes trusts the environment, and adlfs has no argument against that.
    client = filesystem.service_client
    proxy = proxy_for(client.url)
    filesystem.service_client = BlobServiceClient(
        client.url,
        client.credential,
        use_env_settings=False,
        proxies={client.scheme: proxy} if proxy else None,
    )
    return filesystem


def _request_options() -> dict[str, float]:
    return {"retry_total": 0, "connection_timeout": remote.TIMEOUT, "read_timeout": remote.TIMEOUT}
