"""The engine for one machine, with no JVM."""

import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

from stac_hsi_ae.engine.base import Blocks, Engine, Item, Result, add_up
from stac_hsi_ae.engine.cores import ordered_map, single_threaded_blas, usable_cores
from stac_hsi_ae.engine.processes import map_in_processes

CACHE_BYTES = 512 << 20
TASKS_WORTH_PROCESSES = 24


class ThreadEngine(Engine):
    """A pool of threads, used as a context manager."""

    name = "threads"

    def __init__(self, parallelism: int | None = None) -> None:
        self.parallelism = parallelism or usable_cores()
        self._thread = threading.local()

    def __enter__(self) -> Self:
        self._resources = ExitStack()
        self._resources.enter_context(single_threaded_blas())
        self._pool = ThreadPoolExecutor(
            self.parallelism, "stac-hsi-ae", initializer=setattr, initargs=(self._thread, "is_worker", True)
        )
        self._resources.callback(self._pool.shutdown, cancel_futures=True)
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        # A task that waited for other tasks of its own pool could wait for ever.
        if self.parallelism == 1 or hasattr(self._thread, "is_worker"):
            yield from map(function, items)
        else:
            yield from ordered_map(function, items, self._pool, 2 * self.parallelism)

    def map_python(self, function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        if len(items) < TASKS_WORTH_PROCESSES:
            return self.map(function, items)
        return map_in_processes(function, items, min(self.parallelism, len(items) // 2))

    @contextmanager
    def distribute(
        self, load: Callable[[Item], Iterable[Any]], partitions: Sequence[Sequence[Item]]
    ) -> Iterator[Blocks]:
        yield _ThreadBlocks(self, [partial(load, item) for items in partitions for item in items])


class _ThreadBlocks(Blocks):
    def __init__(self, engine: ThreadEngine, loaders: Sequence[Callable[[], Iterable[Any]]]) -> None:
        self._engine = engine
        self._loaders = loaders

    def sum(self, function: Callable[[Any], Any]) -> Any:
        return add_up(self._engine.map(lambda load: add_up(map(function, load())), self._loaders))

    @contextmanager
    def cached(self, function: Callable[[Any], Any]) -> Iterator[Blocks]:
        loaders: list[Callable[[], Iterable[Any]]] = []
        held = 0
        with ExitStack() as resources:
            folder = None
            for blocks in self._engine.map(lambda load: list(map(function, load())), self._loaders):
                held += sum(block.nbytes for block in blocks)
                if held <= CACHE_BYTES:
                    loaders.append(blocks.copy)
                    continue
                folder = folder or resources.enter_context(tempfile.TemporaryDirectory(prefix="stac-hsi-ae-"))
                path = Path(folder, str(len(loaders)))
                path.write_bytes(pickle.dumps(blocks, protocol=5))
                loaders.append(partial(_read_spilled, path))
            yield _ThreadBlocks(self._engine, loaders)


def _read_spilled(path: Path) -> list[Any]:
    with path.open("rb") as file:
        return pickle.load(file)
