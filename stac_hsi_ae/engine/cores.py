"""The ordered parallel map, and the pool of threads on which it runs on this machine.

NumPy, GDAL and our kernels release the GIL, so threads are enough to fill the cores.
"""

import ctypes
import os
import platform
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Self

from stac_hsi_ae.engine.base import Item, Result
from stac_hsi_ae.engine.blas import single_threaded_blas

# Each worker has one task running and one ready, so it never idles and few results wait in memory.
TASKS_PER_WORKER = 2

_has_one_core = ContextVar("has_one_core", default=False)


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keep the block's work on this thread. It is for a worker, whose machine's other cores are taken."""
    token = _has_one_core.set(True)
    try:
        yield
    finally:
        _has_one_core.reset(token)


def thread_count() -> int:
    """Give the number of threads that local work uses: one for each core that this process may run on."""
    if _has_one_core.get():
        return 1
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], executor: Executor, workers: int
) -> Generator[Result, None, None]:
    """Yield the results in order, as ``executor.map`` does, but without taking all the items at once.

    Closing the generator cancels the tasks that have not started, and waits for those that have.
    """
    process = os.getpid()
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) >= TASKS_PER_WORKER * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        # The caller may go on to close files that the tasks use. In a forked child no task is running.
        if os.getpid() == process:
            running = [future for future in pending if not future.cancel()]
            wait(running)


class ThreadPool:
    """A context manager that holds a pool of threads, and BLAS to one thread in each.

    Parameters
    ----------
    threads : int, optional
        The size of the pool, by default ``thread_count()``.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or thread_count()
        self._thread = threading.local()
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        self._process = os.getpid()
        self._resources.enter_context(single_threaded_blas())
        self._executor = ThreadPoolExecutor(self.threads, "stac-hsi-ae", initializer=self._mark_worker)
        self._resources.callback(self._executor.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *exception: object) -> None:
        if not self.is_inherited:
            self._resources.close()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the pool, and so has none of its threads."""
        return os.getpid() != self._process

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result, None, None]:
        """Apply ``function`` to the items and yield the results in order."""
        # A task that waited for other tasks of its own pool could wait for ever.
        is_nested = hasattr(self._thread, "is_worker")
        if self.threads == 1 or is_nested or self.is_inherited:
            yield from map(function, items)
        else:
            yield from ordered_map(function, items, self._executor, self.threads)

    def _mark_worker(self) -> None:
        self._thread.is_worker = True


def map_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[Result, None, None]:
    """Apply ``function`` to the items on a pool of threads that lasts for this map, and yield the results in order."""
    if len(items) == 1:
        with single_threaded_blas():
            result = function(items[0])
        yield result
        return
    with ThreadPool() as pool:
        yield from pool.map(function, items)


def release_memory() -> None:
    """Return freed memory to the system.

    glibc keeps what a thread has freed for that thread, so one phase's memory would add to the next one's.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
