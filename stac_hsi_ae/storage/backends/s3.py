"""Objects at s3 URLs, through s3fs."""

import os
from collections.abc import Hashable
from functools import cache
from pathlib import Path

from botocore import exceptions
from fsspec.asyn import sync
from s3fs import S3FileSystem

from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.backends import base
from stac_hsi_ae.storage.backends.web import translate_aiohttp
from stac_hsi_ae.storage.hrefs import redact

_MAX_UPLOAD_PARTS = 10_000  # S3's limit for one object
_CONNECTIONS = 64  # The default of 10 would make the threads of a large machine wait for each other.


def open_object(url: str) -> base.BucketObject:
    """Give the object at a URL, which is reached with the AWS settings of the environment."""
    return S3Object(url, _filesystem(base.settings("AWS_")))


class S3Object(base.BucketObject):
    """An object in S3, whose version is its ETag."""

    def _get(self, start: int, end: int | None) -> base.Part:
        span = base.range_header(start, end)
        answer = self.filesystem.call_s3("get_object", Bucket=self.bucket, Key=self.key, **span)
        data = sync(self.filesystem.loop, answer["Body"].read)
        size = base.total_size(answer.get("ContentRange"), data)
        modified = answer["LastModified"].timestamp() if "LastModified" in answer else None
        return base.Part(data, base.Stat(size, modified, answer["ETag"]))

    def _upload(self, path: Path, overwrite: bool) -> None:
        self.filesystem.put_file(
            str(path),
            self._path,
            mode="overwrite" if overwrite else "create",
            chunksize=max(base.UPLOAD_PART_BYTES, path.stat().st_size // _MAX_UPLOAD_PARTS + 1),
            max_concurrency=base.UPLOAD_PARTS_AT_ONCE,
        )

    def _swap(self, data: bytes, version: str | None) -> str:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        return self.filesystem.pipe_file(self._path, data, ContentType="application/json", **condition)[
            "ETag"
        ]

    def _page_of_versions(self, token: str | None) -> tuple[dict[str, str], str | None]:
        start = {"ContinuationToken": token} if token else {}
        page = self.filesystem.call_s3("list_objects_v2", Bucket=self.bucket, Prefix=self.key, **start)
        versions = {entry["Key"]: entry["ETag"] for entry in page.get("Contents", [])}
        return versions, page.get("NextContinuationToken")

    def _translate(self, error: Exception) -> Exception | None:
        # s3fs raises an OSError for each answer of failure, with botocore's error as its cause.
        if isinstance(error.__cause__, exceptions.ClientError):
            error = error.__cause__
        if isinstance(error, exceptions.ClientError):
            return self._translate_answer(error.response)
        if isinstance(error, FileNotFoundError):
            return remote.no_such_file(self.url)
        if isinstance(error, exceptions.NoCredentialsError):
            hint = "for a public bucket set AWS_NO_SIGN_REQUEST=YES"
            return RemoteError(f"{redact(self.url)}: no AWS credentials; {hint}")
        if isinstance(error, exceptions.ConnectTimeoutError | exceptions.ReadTimeoutError):
            return translate_aiohttp(TimeoutError())
        if isinstance(
            error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError
        ):
            return remote.PassingFailure(remote.CONNECTION_FAILED)
        if isinstance(error, exceptions.BotoCoreError):
            return RemoteError(redact(f"{self.url}: {error}"))
        return translate_aiohttp(error)

    def _translate_answer(self, answer: dict) -> Exception:
        if answer["Error"].get("Code") == "NoSuchBucket":
            return RemoteError(f"{redact(self.url)}: the bucket does not exist")
        metadata = answer["ResponseMetadata"]
        return remote.StatusFailure(metadata["HTTPStatusCode"], metadata["HTTPHeaders"].get("retry-after"))


@cache
def _filesystem(settings: Hashable) -> S3FileSystem:
    filesystem = S3FileSystem(
        anon=base.is_switched_on("AWS_NO_SIGN_REQUEST"),
        requester_pays=os.environ.get("AWS_REQUEST_PAYER", "").lower() == "requester",
        config_kwargs={
            "connect_timeout": remote.TIMEOUT,
            "read_timeout": remote.TIMEOUT,
            "max_pool_connections": _CONNECTIONS,
            "retries": {"total_max_attempts": 1},
        },
        use_listings_cache=False,
        skip_instance_cache=True,
    )
    filesystem.retries = 1  # s3fs counts attempts, and makes them on top of botocore's.
    return filesystem
