"""The engine for one machine, which needs no JVM."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from stac_hsi_ae.engine.base import Blocks, Engine, Item, Result, add_up
from stac_hsi_ae.engine.cores import TASKS_PER_WORKER, ThreadPool

CACHE_BYTES = 512 << 20  # cached blocks beyond this spill to the temporary folder
TASKS_WORTH_PROCESSES = 24  # fewer do not win back the second that starting the processes takes

Loader = Callable[[], Iterable[Any]]


class ThreadEngine(Engine):
    """The engine on this machine's cores, used as a context manager.

    Parameters
    ----------
    parallelism : int, optional
        The number of workers, by default one for each core.
    """

    name = "threads"

    def __init__(self, parallelism: int | None = None) -> None:
        self._threads = ThreadPool(parallelism)
        self._processes: Executor | None = None

    def __enter__(self) -> Self:
        self._threads.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._processes is not None and not self._threads.is_inherited:
                self._processes.shutdown()
        finally:
            self._threads.__exit__(*exception)

    @property
    def parallelism(self) -> int:
        return self._threads.threads

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return self._threads.map(function, items)

    def map_python(
        self, function: Callable[[Item], Result], items: Iterable[Item], count: int
    ) -> Iterator[Result]:
        """Run a long list of tasks on processes, which start on first use and last as long as the engine."""
        workers = min(self.parallelism, count // TASKS_PER_WORKER)
        if count < TASKS_WORTH_PROCESSES or workers < 2 or not self._may_start_processes():
            return self.map(function, items)
        from stac_hsi_ae.engine.processes import map_processes, process_pool

        if self._processes is None:
            self._processes = process_pool(workers)
        return map_processes(function, items, self._processes, workers)

    @contextmanager
    def distribute(
        self, load: Callable[[Item], Iterable[Any]], partitions: Sequence[Sequence[Item]]
    ) -> Iterator[Blocks]:
        yield _ThreadBlocks(self, [partial(load, item) for items in partitions for item in items])

    def _may_start_processes(self) -> bool:
        import multiprocessing

        # The workers of a multiprocessing.Pool or of Dask are daemons, which may have no children.
        return not multiprocessing.current_process().daemon and not self._threads.is_inherited


class _ThreadBlocks(Blocks):
    """The blocks that the ``loaders`` return. Each loader is one task."""

    def __init__(self, engine: ThreadEngine, loaders: Sequence[Loader]) -> None:
        self._engine = engine
        self._loaders = loaders

    def sum(self, function: Callable[[Any], Any]) -> Any:
        return add_up(self._engine.map(lambda load: add_up(map(function, load())), self._loaders))

    @contextmanager
    def cached(self, function: Callable[[Any], Any]) -> Iterator[Blocks]:
        loaders: list[Loader] = []
        total_bytes = 0
        spill_folder = None
        with ExitStack() as resources:
            for blocks in self._engine.map(lambda load: list(map(function, load())), self._loaders):
                total_bytes += sum(block.nbytes for block in blocks)
                if total_bytes <= CACHE_BYTES:
                    loaders.append(partial(iter, blocks))
                    continue
                if spill_folder is None:
                    spill_folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="stac-hsi-ae-"))
                path = Path(spill_folder, str(len(loaders)))
                path.write_bytes(pickle.dumps(blocks, protocol=pickle.HIGHEST_PROTOCOL))
                loaders.append(partial(_read_spilled, path))
            yield _ThreadBlocks(self._engine, loaders)


def _read_spilled(path: Path) -> list[Any]:
    with path.open("rb") as file:
        return pickle.load(file)
