"""Holding BLAS to one thread while our own threads fill the cores."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

import numpy  # noqa: F401 (its BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

# BLAS has one limit for the whole process, so the record of who holds it is process-wide too. The lock is
# reentrant because the garbage collector can close an abandoned map while its thread holds the lock.
_lock = threading.RLock()
_holders: set[object] = set()
_limit = ExitStack()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Of several overlapping holders, the last to leave restores the user's setting."""
    holder = object()
    try:
        with _lock:
            _holders.add(holder)
            if len(_holders) == 1:
                _set_limit()
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()


def _set_limit() -> None:
    """Set the limit in such a way that any thread can lift it, by closing ``_limit``."""
    controller = _controller(len(sys.modules))
    limiter = controller.limit(limits=1, user_api="blas")
    _give_up_control(controller)
    _limit.callback(_give_up_control, controller)
    _limit.callback(limiter.restore_original_limits)


def _give_up_control(controller: ThreadpoolController) -> None:
    """Let other threads change the limit.

    Once a thread has set OpenBLAS's limit, threadpoolctl 3.8 ignores all others until that thread leaves a
    ``with`` block. This block changes nothing else.
    """
    with controller.limit(limits=None):
        pass


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    """Find the BLAS libraries. That takes milliseconds, so it is repeated only after further imports."""
    return ThreadpoolController().select(user_api="blas")


def _release_in_child() -> None:
    """Lift the limit in a forked child, where the holders that it inherited would never leave."""
    _holders.clear()
    _limit.close()
    _lock.release()


if sys.platform != "win32":
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_release_in_child)
