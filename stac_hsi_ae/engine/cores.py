"""Filling this machine's cores. NumPy, GDAL and our kernels release the GIL, so threads suffice."""

import ctypes
import os
import platform
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import TypeVar

import numpy  # noqa: F401 (its BLAS must be loaded before it can be limited)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 8  # each may hold a chunk of a scene, so this bounds memory

_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_holders = 0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """The threads that ``map_threads`` uses."""
    return min(usable_cores(), _MAX_THREADS)


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """Results in order, with few in memory at once. Leaving early waits only for the calls under way."""
    if len(items) == 1:
        yield function(items[0])
        return
    threads = thread_count()
    with single_threaded_blas(), ThreadPoolExecutor(threads) as pool:
        yield from ordered_map(function, items, pool, 4 * threads)


def release_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so one phase's memory would add to the next one's."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], pool: ThreadPoolExecutor, in_flight: int
) -> Iterator[Result]:
    """Like ``pool.map``, which however would take all the items at once."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= in_flight:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The caller may go on to close the files that running tasks use.
        wait([future for future in pending if not future.cancel()])


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is process-wide, so the last of several overlapping holders is the one that lifts it."""
    global _blas_holders
    with _blas_lock:
        if not _blas_holders:
            _blas_limit.enter_context(_controller(len(sys.modules)).limit(limits=1, user_api="blas"))
        _blas_holders += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_holders -= 1
            if not _blas_holders:
                _blas_limit.close()


@lru_cache(maxsize=1)
def _controller(n_modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is repeated only after further imports."""
    return ThreadpoolController()
