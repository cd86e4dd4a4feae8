"""A map over local processes, for many short tasks that run mostly in Python and would share the GIL."""

import warnings
from collections.abc import Callable, Generator, Iterable

from stac_hsi_ae.engine.base import Item, Result

# Workers outlive one map, since starting them takes a second, but not a parent that was killed.
_IDLE_SECONDS = 10


def map_in_processes(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int
) -> Generator[Result, None, None]:
    """Results in the order of the items. Unlike multiprocessing, this needs no guard in the user's script."""
    from joblib import Parallel, delayed, parallel_config

    with parallel_config("loky", idle_worker_timeout=_IDLE_SECONDS, inner_max_num_threads=1):
        parallel = Parallel(workers, return_as="generator", batch_size=1, max_nbytes=None)
    results = parallel(map(delayed(function), items))
    try:
        # `yield from` would close the results outside the filter below.
        for result in results:  # noqa: UP028
            yield result
    finally:
        with warnings.catch_warnings(action="ignore"):  # of tasks left undone after Ctrl-C
            results.close()
