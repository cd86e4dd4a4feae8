"""A lock in a bucket, which a killed run cannot hold for ever.

It is a small object that only conditional writes change. Its holder keeps rewriting it. A waiting run takes
it over once it has seen it unchanged for ``SECONDS``, so the machines' clocks need not agree.
"""

import json
import logging
import random
import threading
import time
import uuid
from contextlib import suppress
from typing import Self

from stac_hsi_ae.errors import RemoteError
from stac_hsi_ae.storage.backends.base import BucketObject

SECONDS = 60.0  # how long a killed run blocks others: twice the time-out of one request
POLL_SECONDS = 1.0  # the longest pause between two looks at a lease that another run holds
_RENEWALS = 6  # in each ``SECONDS``, so that a few may fail without loss

_log = logging.getLogger(__name__)


class Lease:
    """A context that waits for the lease at ``place``, keeps it, and then releases it."""

    def __init__(self, place: BucketObject) -> None:
        self._place = place
        self._version: str | None = None  # of our last write; None unless the lease is ours
        self._written_at = 0.0
        self._writing = threading.Lock()
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        self._acquire()
        self._renewer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(RemoteError):  # The lease then runs out by itself.
            if self._version:
                self._write(self._version, held=False)

    def confirm(self) -> None:
        """Raise RemoteError unless the lease is still ours, and will be for at least half of ``SECONDS``."""
        with self._writing:
            if self._version and self._look()[0] != self._version:
                self._version = None
            if self._version and time.monotonic() - self._written_at > SECONDS / 2:
                self._write(self._version, held=True)
            if not self._version:
                raise RemoteError(
                    f"another run took over {self._place.url} while this one was held up; run it again"
                )

    def _acquire(self) -> None:
        watched, watched_since = None, time.monotonic()
        while True:
            version, held = self._look()
            if held and watched is None:
                _log.info("waiting for another run, which holds %s", self._place.url)
            if version != watched:
                watched, watched_since = version, time.monotonic()
            if not held or time.monotonic() - watched_since > SECONDS:
                self._write(version, held=True)
                if self._version:
                    return
            time.sleep(random.uniform(0, POLL_SECONDS))  # Waiting runs should not look in step.

    def _look(self) -> tuple[str | None, bool]:
        """Give the version of the lease's object, if there is one, and whether a run holds it."""
        try:
            found = self._place.get()
        except FileNotFoundError:
            return None, False
        return found.stat.version, b'"held": true' in found.data

    def _write(self, version: str | None, held: bool) -> None:
        started = time.monotonic()
        # S3 derives a version from the content, so no two writes may be alike.
        document = json.dumps({"held": held, "write": uuid.uuid4().hex})
        self._version = self._place.swap(document.encode(), version)
        self._written_at = started

    def _keep_renewing(self) -> None:
        while not self._released.wait(SECONDS / _RENEWALS):
            with self._writing, suppress(RemoteError):  # ``confirm`` finds out if it mattered.
                if self._version:
                    self._write(self._version, held=True)
