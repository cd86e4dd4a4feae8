"""A map over local processes, for many short tasks that run mostly in Python and would share the GIL."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable

from tqdm import tqdm

from stac_hsi_ae.engine.base import Item, Result

# Workers outlive one map, since starting them takes a second.
_IDLE_SECONDS = 10


def map_in_processes(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Results in the order of the items. Unlike multiprocessing, this needs no guard in the user's script."""
    from joblib import Parallel, delayed, parallel_config

    lifetime = {"idle_worker_timeout": _IDLE_SECONDS, "initializer": _end_with, "initargs": (os.getpid(),)}
    with parallel_config("loky", inner_max_num_threads=1, **lifetime):
        parallel = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    results = parallel(map(delayed(function), items))
    try:
        # `yield from` would close the results outside the filter below.
        for result in results:  # noqa: UP028
            yield result
    finally:
        with warnings.catch_warnings(action="ignore"):  # of tasks left undone after Ctrl-C
            results.close()


def _end_with(parent: int) -> None:
    """A worker whose parent was killed would wait for ever to hand over its result."""
    # tqdm's default lock is a system semaphore, whose leak Python reports after Ctrl-C.
    tqdm.set_lock(threading.RLock())

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
