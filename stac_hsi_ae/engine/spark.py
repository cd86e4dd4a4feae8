"""The engine on a classic Spark session, and what it shares with Spark Connect."""

import io
import itertools
import math
import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

from pyspark import StorageLevel, cloudpickle

from stac_hsi_ae.engine.base import Blocks, Engine, Item, Result, add_up
from stac_hsi_ae.engine.cores import ordered_map
from stac_hsi_ae.engine.session import is_local
from stac_hsi_ae.engine.shipping import Shipped, task_errors

# Up to this many partial sums go straight to the driver; more pass through a level of executors.
DIRECT_SUMS = 16
# Larger data is not sent along with every task.
_INLINE_BYTES = 1 << 20
_PACK_BYTES = 8 << 20
# The system's page cache keeps these files in memory while there is room. Spark's own memory store was no
# faster, and ran a default heap out of memory once partitions outgrew it.
STORAGE = StorageLevel.DISK_ONLY

Stage = Callable[[Iterable[Any]], Iterable[Any]]


class SessionEngine(Engine):
    name = "spark"

    def __init__(self, session: Any) -> None:
        self.session = session

    def run_jobs(self, run: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Each item is a job of its own, so that no core waits for the slowest of a batch."""
        in_flight = 2 * self.parallelism
        with ThreadPoolExecutor(in_flight) as pool:
            yield from ordered_map(run, items, pool, in_flight)

    @abstractmethod
    def ship(self, stage: Stage) -> Callable[[Any], Any]:
        """``stage`` as a function that an executor without this package can load."""

    @abstractmethod
    def adopt(self, frame: Any) -> Blocks:
        """The blocks that are pickled in the one column of a DataFrame."""


class SparkEngine(SessionEngine):
    @cached_property
    def _context(self) -> Any:
        return self.session.sparkContext

    @cached_property
    def _has_executors(self) -> bool:
        """Until a first job has run, a cluster's executors may not have registered."""
        with task_errors():
            return is_local(self._context.master) or bool(self._context.range(1, numSlices=1).collect())

    @property
    def parallelism(self) -> int:  # type: ignore[override]
        return self._context.defaultParallelism if self._has_executors else 1

    def ship(self, stage: Stage) -> Callable[[Any], Any]:
        return Shipped(stage, local=is_local(self._context.master)).function()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with ExitStack() as stack:
            payload: Any = cloudpickle.dumps(function)
            if len(payload) > _INLINE_BYTES:
                payload = self._context.broadcast(payload)
                stack.callback(payload.destroy, blocking=True)
            shipped = self.ship(partial(map, _call_pickled))

            def stage(records: Iterable[bytes]) -> Iterable[bytes]:
                return shipped((getattr(payload, "value", payload), record) for record in records)

            def run(item: Item) -> Result:
                job = self._context.parallelize([cloudpickle.dumps(item)], 1).mapPartitions(stage)
                with task_errors():
                    return pickle.loads(job.collect()[0])

            yield from self.run_jobs(run, items)

    @contextmanager
    def distribute(
        self, load: Callable[[Item], Iterable[Any]], partitions: Sequence[Sequence[Item]]
    ) -> Iterator[Blocks]:
        # Items can be parts of a large array. Broadcasts spill to disk and go only to the executors that ask,
        # whereas parallelize would hold all in the driver's heap and send it again with every job.
        with ExitStack() as stack:
            parts = []
            for items in partitions:
                broadcasts = [self._context.broadcast(pack) for pack in packs(items)]
                for broadcast in broadcasts:
                    stack.callback(broadcast.destroy, blocking=True)
                parts.append(self._context.parallelize([0], 1).flatMap(_values_of(broadcasts)))
            yield _RddBlocks(self, self._context.union(parts), partial(load_packs, load))

    def adopt(self, frame: Any) -> Blocks:
        return _RddBlocks(self, frame.rdd, unpickle_rows)


class _RddBlocks(Blocks):
    """The blocks are ``stage`` of each partition of ``rdd``."""

    def __init__(self, engine: SparkEngine, rdd: Any, stage: Stage) -> None:
        self._engine, self._rdd, self._stage = engine, rdd, stage

    def sum(self, function: Callable[[Any], Any]) -> Any:
        # Spark broadcasts the function, and with it the weights. Unlike treeAggregate, this tree adds in a
        # fixed order, so that a lost executor changes no bit of the result.
        sums = self._rdd.mapPartitions(self._engine.ship(partial(partition_sum, self._stage, function)))
        count = self._rdd.getNumPartitions()
        if count > DIRECT_SUMS:
            width = math.isqrt(count)
            keyed = sums.mapPartitionsWithIndex(lambda index, rows: ((index // width, (index, *rows)),))
            groups = keyed.partitionBy(-(-count // width), int).values()
            sums = groups.mapPartitions(self._engine.ship(ordered_sum))
        with task_errors():
            return add_up(map(pickle.loads, sums.collect()))

    @contextmanager
    def cached(self, function: Callable[[Any], Any]) -> Iterator[Blocks]:
        rdd = self._rdd.mapPartitions(self._engine.ship(partial(mapped, self._stage, function)))
        rdd.persist(STORAGE)
        try:
            yield _RddBlocks(self._engine, rdd, iter)
        finally:
            # Spark prints stack traces when a session stops while removals are under way.
            rdd.unpersist(blocking=True)


def _call_pickled(task: tuple[bytes, bytes]) -> bytes:
    return cloudpickle.dumps(pickle.loads(task[0])(pickle.loads(task[1])))


def _values_of(broadcasts: list[Any]) -> Callable[[Any], Iterator[bytes]]:
    return lambda _: (broadcast.value for broadcast in broadcasts)


def packs(items: Iterable[Any]) -> Iterator[bytes]:
    """The items pickled into parts of bounded size. What they share, such as a scene, is once in each."""
    remaining = iter(items)
    for first in remaining:
        buffer = io.BytesIO()
        pickler = cloudpickle.CloudPickler(buffer)
        for item in itertools.chain([first], remaining):
            pickler.dump(item)
            if buffer.tell() > _PACK_BYTES:
                break
        yield buffer.getvalue()


def load_packs(load: Callable[[Any], Iterable[Any]], records: Iterable[bytes]) -> Iterator[Any]:
    for pack in records:
        buffer = io.BytesIO(pack)
        unpickler = pickle.Unpickler(buffer)
        while buffer.tell() < len(pack):
            yield from load(unpickler.load())


def unpickle_rows(rows: Iterable[Any]) -> Iterator[Any]:
    return (pickle.loads(row[0]) for row in rows)


def mapped(stage: Stage, function: Callable[[Any], Any], records: Iterable[Any]) -> Iterator[Any]:
    return map(function, stage(records))


def partition_sum(stage: Stage, function: Callable[[Any], Any], records: Iterable[Any]) -> list[bytes]:
    return [pickle.dumps(add_up(map(function, stage(records))))]


def ordered_sum(records: Iterable[Any]) -> list[bytes]:
    """The sum of records (index, pickled term) by rising index."""
    return [pickle.dumps(add_up(pickle.loads(term) for _, term in sorted(records)))]
