"""HTTP and S3 for ``storage``: byte ranges, with time-outs and a bounded number of attempts."""

import errno
import io
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from functools import lru_cache, partial
from typing import Any, BinaryIO, TypeVar

import requests

from stac_hsi_ae.errors import HsiAeError, RemoteError
from stac_hsi_ae.storage import Href, redact

T = TypeVar("T")

TIMEOUT = 30.0  # seconds of silence
ATTEMPTS = 4
FIRST_PAUSE = 0.5  # seconds, doubled after each attempt
BUSY = (408, 429, 500, 502, 503, 504)  # the statuses that are worth another attempt
_PIECE = 1 << 20
_threads = threading.local()


class ForbiddenError(RemoteError):
    """A 403, which is also what many buckets say of a file that does not exist."""


class _Transient(Exception):
    pass


def read(href: str, start: int, length: int | None) -> bytes:
    span = f"bytes={start}-{'' if length is None else start + length - 1}"
    return _retry(href, partial(_s3_read if _is_s3(href) else _http_read, href, span, start, length))


def stat(href: str) -> tuple[int, float | None, str]:
    return _retry(href, partial(_s3_stat if _is_s3(href) else _http_stat, href))


def upload(path: Href, href: str) -> None:
    """Copy a file to an s3 URL, replacing what is there all at once."""

    def send(client: Any, place: dict[str, str]) -> None:
        with open(path, "rb") as file:
            client.upload_fileobj(file, **place)

    on_s3(href, send)


def on_s3(href: str, action: Callable[[Any, dict[str, str]], T]) -> T:
    """Call ``action`` with a boto3 client and the Bucket and Key of ``href``, with retries."""

    def attempt() -> T:
        with _s3(href) as (client, place):
            return action(client, place)

    return _retry(href, attempt)


def open_binary(href: str) -> BinaryIO:
    return io.BufferedReader(_RangeFile(href), buffer_size=1 << 14)


class _RangeFile(io.RawIOBase):
    def __init__(self, href: str) -> None:
        self._href, self._position, self._size = href, 0, stat(href)[0]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        length = min(len(view), self._size - self._position)
        if length <= 0:
            return 0
        data = read(self._href, self._position, length)
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


def _is_s3(href: str) -> bool:
    return href.lower().startswith("s3://")


def _retry(href: str, request: Callable[[], T]) -> T:
    for attempt in range(ATTEMPTS):
        if attempt:
            time.sleep(FIRST_PAUSE * 2 ** (attempt - 1))
        try:
            return request()
        except _Transient as error:
            cause = str(error)
    raise RemoteError(f"{redact(href)}: {cause}; gave up after {ATTEMPTS} attempts")


def _failure(href: str, status: int) -> Exception:
    if status in BUSY:
        return _Transient(f"the server answered {status}")
    if status in (404, 410):
        return FileNotFoundError(errno.ENOENT, "No such file", redact(href))
    hint = "; check the credentials or the signature" if status in (401, 403) else ""
    return (ForbiddenError if status == 403 else RemoteError)(
        f"{redact(href)}: the server answered {status}{hint}"
    )


@contextmanager
def _get(href: str, span: str) -> Iterator[requests.Response]:
    if not hasattr(_threads, "session"):
        _threads.session = requests.Session()
    headers = {"Range": span, "Accept-Encoding": "identity"}
    # The library's own messages quote the query string, so only the kind of failure is passed on.
    try:
        with _threads.session.get(href, headers=headers, timeout=TIMEOUT, stream=True) as response:
            if response.status_code not in (200, 206, 416):
                raise _failure(href, response.status_code)
            yield response
    except requests.Timeout:
        raise _Transient(f"no answer in {TIMEOUT:g} s") from None
    except requests.exceptions.SSLError:
        raise _Transient("no secure connection could be made; check the server's certificate") from None
    except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
        raise _Transient("the connection failed") from None
    except requests.RequestException as error:
        raise RemoteError(f"{redact(href)}: the request failed ({type(error).__name__})") from None


def _http_read(href: str, span: str, start: int, length: int | None) -> bytes:
    with _get(href, span) as response:
        if response.status_code == 416:
            return b""
        skip = start if response.status_code == 200 else 0  # 200: the server ignores ranges
        data = bytearray()
        for piece in response.iter_content(_PIECE):
            data += piece[skip:]
            skip = max(skip - len(piece), 0)
            if length is not None and len(data) > length:
                break
        return bytes(memoryview(data)[:length])


def _http_stat(href: str) -> tuple[int, float | None, str]:
    # A signature holds for one method, so this is a GET of one byte and not a HEAD.
    with _get(href, "bytes=0-0") as response:
        headers = response.headers
        if response.status_code == 200:
            total = headers.get("Content-Length") or str(sum(map(len, response.iter_content(_PIECE))))
        else:
            total = headers.get("Content-Range", "/0").rpartition("/")[2]
            next(response.iter_content(_PIECE), None)  # an emptied connection is used again
    if not total.isdigit():
        raise RemoteError(f"{redact(href)}: the server does not tell the file's size")
    changed = headers.get("Last-Modified", "")
    return (
        int(total),
        parsedate_to_datetime(changed).timestamp() if changed else None,
        headers.get("ETag", changed),
    )


@lru_cache(maxsize=1)
def _s3_client(environment: tuple[tuple[str, str], ...]) -> Any:
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    public = dict(environment).get("AWS_NO_SIGN_REQUEST", "").upper() in ("YES", "TRUE", "ON", "1")
    config = Config(
        connect_timeout=TIMEOUT,
        read_timeout=TIMEOUT,
        retries={"total_max_attempts": 1},
        signature_version=UNSIGNED if public else None,
    )
    return boto3.Session().client("s3", config=config)


@contextmanager
def _s3(href: str) -> Iterator[tuple[Any, dict[str, str]]]:
    try:
        from botocore import exceptions
    except ImportError:
        raise HsiAeError("s3:// URLs need boto3: pip install boto3") from None
    bucket, _, key = href[len("s3://") :].partition("/")
    environment = tuple(sorted(entry for entry in os.environ.items() if entry[0].startswith("AWS_")))
    try:
        yield _s3_client(environment), {"Bucket": bucket, "Key": key}
    except exceptions.ClientError as error:
        raise _failure(href, error.response["ResponseMetadata"]["HTTPStatusCode"]) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError):
        raise _Transient("the connection failed") from None
    except exceptions.NoCredentialsError:
        raise RemoteError(
            f"{href}: no AWS credentials; for a public bucket set AWS_NO_SIGN_REQUEST=YES"
        ) from None
    except exceptions.BotoCoreError as error:
        raise RemoteError(redact(f"{href}: {error}")) from None


def _s3_read(href: str, span: str, start: int, length: int | None) -> bytes:
    with _s3(href) as (client, place):
        try:
            return client.get_object(Range=span, **place)["Body"].read()
        except client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 416:
                return b""
            raise


def _s3_stat(href: str) -> tuple[int, float | None, str]:
    with _s3(href) as (client, place):
        head = client.head_object(**place)
    return head["ContentLength"], head["LastModified"].timestamp(), head["ETag"]
