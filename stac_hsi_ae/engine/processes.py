"""A pool of local processes, for many short tasks that run mostly in Python and would share the GIL."""

import os
import signal
import threading
import time
from concurrent.futures import Executor

from joblib.externals.loky import ProcessPoolExecutor

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_PARENT_CHECK_SECONDS = 0.5  # the longest that a worker outlives a killed parent


def process_pool(workers: int) -> Executor:
    """Make a pool of fresh interpreters. Unlike that of multiprocessing, it needs no guard in the user's script."""
    return ProcessPoolExecutor(workers, initializer=_prepare_worker, initargs=(os.getpid(),), env=_ONE_THREAD)


def _prepare_worker(parent: int) -> None:
    # Ctrl-C reaches every process of the terminal. The parent alone acts on it, and shuts the pool down.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    """End this worker once its parent is gone, since it would wait for ever to hand over its result."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_SECONDS)
    os._exit(1)
