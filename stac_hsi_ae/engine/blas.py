"""Holds BLAS to one thread while our own workers fill the cores."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

import numpy  # noqa: F401 (its BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is repeated only after further imports."""
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is process-wide, so the last of several overlapping holders is the one that lifts it."""
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_controller(len(sys.modules)).limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()
