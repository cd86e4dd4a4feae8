"""What all requests to servers share: the time-out, the retry policy and the errors that users see."""

import errno
import time
from collections.abc import Callable
from datetime import UTC
from http import HTTPStatus
from typing import TypeVar

from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage.hrefs import redact

Result = TypeVar("Result")

TIMEOUT = 30.0  # seconds of silence, so that a slow but steady transfer is never cut off
ATTEMPTS = 5  # enough for a passing fault, yet a server that is down is reported within seconds
FIRST_PAUSE = 0.5  # seconds before the second attempt; doubled for each later one
MAX_RETRY_AFTER = 60.0  # seconds; a server that asks for a longer pause must not stall a run for hours
BUSY = (408, 429, 500, 502, 503, 504)  # the statuses that are worth another attempt

CONNECTION_FAILED = "the connection failed"


class ForbiddenError(RemoteError):
    """A 403, which is also what many buckets say of a file that does not exist."""


class PassingFailure(Exception):
    """A failure that is worth another attempt. Its message holds no URL."""


class StatusFailure(Exception):
    """An answer with an HTTP status of failure, and with its Retry-After header if it has one."""

    def __init__(self, status: int, retry_after: str | None = None) -> None:
        super().__init__(f"the server answered {status}")
        self.status = status
        self.retry_after = retry_after


def with_retries(href: str, request: Callable[[], Result]) -> Result:
    """Call ``request`` until it succeeds, and turn a lasting failure into an error that names ``href``."""
    for attempt in range(1, ATTEMPTS + 1):
        try:
            return request()
        except PassingFailure as failure:
            cause, retry_after = str(failure), None
        except StatusFailure as failure:
            if failure.status not in BUSY:
                raise _error_for(href, failure) from None
            cause, retry_after = str(failure), failure.retry_after
        if attempt < ATTEMPTS:
            time.sleep(pause_after(attempt, retry_after, FIRST_PAUSE))
    raise RemoteError(f"{redact(href)}: {cause}; gave up after {ATTEMPTS} attempts")


def pause_after(failures: int, retry_after: str | None, first_pause: float) -> float:
    """Give the seconds to wait after so many failures, the last of which came with this Retry-After."""
    text = (retry_after or "").strip()
    if text.isdecimal():
        asked = float(text)
    else:
        moment = parse_http_date(text)
        asked = 0.0 if moment is None else moment - time.time()
    return max(first_pause * 2 ** (failures - 1), min(asked, MAX_RETRY_AFTER))


def parse_http_date(text: str) -> float | None:
    """Give the seconds since 1970 of a date in a header, or None if it is not a date."""
    from email.utils import parsedate_to_datetime  # Local files should not pay for this import.

    try:
        moment = parsedate_to_datetime(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def no_such_file(href: str) -> FileNotFoundError:
    """Make the error for a remote file that does not exist."""
    return FileNotFoundError(errno.ENOENT, "No such file", redact(href))


def changed_while_read(href: str) -> RemoteError:
    """Make the error for a file whose parts came from different versions."""
    return RemoteError(f"{redact(href)} changed on the server while it was being read; try again")


def _error_for(href: str, failure: StatusFailure) -> Exception:
    if failure.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        return no_such_file(href)
    message = f"{redact(href)}: {failure}"
    if failure.status == HTTPStatus.FORBIDDEN:
        return ForbiddenError(f"{message}; check the credentials or the signature")
    if failure.status == HTTPStatus.UNAUTHORIZED:
        return RemoteError(f"{message}; check the credentials or the signature")
    return RemoteError(message)
