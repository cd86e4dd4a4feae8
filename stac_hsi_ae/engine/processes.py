"""A pool of local processes, for many short tasks that run mostly in Python and would share the GIL."""

import gc
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend import reduction

from stac_hsi_ae.engine.base import Item, Result
from stac_hsi_ae.engine.cores import ordered_map

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_PARENT_CHECK_SECONDS = 0.5  # the longest that a worker outlives a killed parent
# The libraries load many objects that stay to the end, and that Python by default searches for garbage many times.
_NEW_OBJECTS_PER_COLLECTION = 10_000


def process_pool(workers: int) -> Executor:
    """Make a pool of fresh interpreters. Unlike that of multiprocessing, it needs no guard in the user's script."""
    return ProcessPoolExecutor(workers, initializer=_prepare_worker, initargs=(os.getpid(),), env=_ONE_THREAD)


def map_processes(
    function: Callable[[Item], Result], items: Iterable[Item], pool: Executor, workers: int
) -> Iterator[Result]:
    """Apply ``function`` to the items on a pool of processes, and yield the results in order."""
    # The pool would pickle them on a thread of its own, which fails if the caller meanwhile fills a cache in them.
    pickled_items = (bytes(reduction.dumps(item)) for item in items)
    return ordered_map(partial(_call_unpickled, function), pickled_items, pool, workers)


def _call_unpickled(function: Callable[[Any], Result], pickled_item: bytes) -> Result:
    return function(pickle.loads(pickled_item))


def _prepare_worker(parent: int) -> None:
    # Ctrl-C reaches every process of the terminal. The parent alone acts on it, and shuts the pool down.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)


def _exit_with(parent: int) -> None:
    """End this worker once its parent is gone, since it would wait for ever to hand over its result."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)
