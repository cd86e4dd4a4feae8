"""A Collection under an S3 prefix. Conditional writes take the place of a lock."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage import remote
from stac_hsi_ae.storage.stores import Store, Stored

_LOST_RACE = (409, 412)


class S3Store(Store):
    def __init__(self, href: str) -> None:
        if storage.redact(href) != href:
            raise HsiAeError(f"{storage.redact(href)}: give S3 credentials through the AWS environment")
        self.root = href.rstrip("/")

    def read(self, key: str) -> Stored | None:
        def get(client: Any, place: dict[str, str]) -> Stored | None:
            try:
                found = client.get_object(**place)
            except client.exceptions.NoSuchKey:
                return None
            return Stored(found["Body"].read(), found["ETag"])

        return remote.on_s3(self.href(key), get)

    def size(self, key: str) -> int | None:
        try:
            return storage.size(self.href(key))
        except FileNotFoundError:
            return None

    def folders(self) -> list[str]:
        def names(client: Any, place: dict[str, str]) -> list[str]:
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=place["Bucket"], Prefix=place["Key"], Delimiter="/"
            )
            return [
                entry["Prefix"].split("/")[-2] for page in pages for entry in page.get("CommonPrefixes", [])
            ]

        return remote.on_s3(self.href(""), names)

    def put(self, path: Path, key: str) -> None:
        remote.upload(path, self.href(key))

    def swap(self, key: str, data: bytes, earlier: Stored | None) -> bool:
        condition = {"IfMatch": earlier.version} if earlier else {"IfNoneMatch": "*"}

        def write(client: Any, place: dict[str, str]) -> bool:
            try:
                client.put_object(Body=data, ContentType="application/json", **place, **condition)
            except client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] in _LOST_RACE:
                    return False
                raise
            return True

        return remote.on_s3(self.href(key), write)

    def remove(self, key: str) -> None:
        remote.on_s3(self.href(key), lambda client, place: client.delete_object(**place))

    def locked(self) -> AbstractContextManager[Any]:
        return nullcontext()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
            yield Path(folder)
