"""The engine on a classic Spark session, built on RDDs."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

from pyspark import RDD, Broadcast, cloudpickle
from pyspark.sql import DataFrame, SparkSession

from stac_hsi_ae.engine.base import Blocks, Item, Result, add_up
from stac_hsi_ae.engine.session import is_local
from stac_hsi_ae.engine.shipping import ShippedStage, Stage, shipped
from stac_hsi_ae.engine.spark import (
    MAX_DIRECT_SUMS,
    STORAGE_LEVEL,
    SparkEngine,
    call_pickled,
    load_packs,
    map_partition,
    pack_items,
    sum_in_order,
    sum_partition,
    unpickle_rows,
)
from stac_hsi_ae.engine.task_errors import receiving_errors

# A larger function is broadcast once, and not sent along with every job. One that carries the package is larger.
_MAX_INLINE_BYTES = 128 << 10


class ClassicEngine(SparkEngine):
    """The engine on a session whose driver runs in this process."""

    name = "spark"

    def __init__(self, session: SparkSession) -> None:
        super().__init__(session)
        self._context = session.sparkContext
        self._is_local = is_local(str(self._context.master))

    @property
    def parallelism(self) -> int:
        return self._context.defaultParallelism if self._has_executors else 1

    @cached_property
    def _has_executors(self) -> bool:
        """Run a first job, since until then a cluster's executors may not have registered."""
        with receiving_errors():
            return self._is_local or bool(self._context.range(1, numSlices=1).collect())

    def ship(self, stage: Stage) -> ShippedStage:
        return shipped(stage, local=self._is_local)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        with ExitStack() as stack:
            pickled = cloudpickle.dumps((self.ship(partial(map, call_pickled)), cloudpickle.dumps(function)))
            sent = self._broadcast(pickled, stack) if len(pickled) > _MAX_INLINE_BYTES else pickled

            # Spark must find the broadcast in the function that it pickles itself, so this is not shipped.
            def stage(pickled_items: Iterable[bytes]) -> Iterable[bytes]:
                call_all, pickled_function = pickle.loads(sent if isinstance(sent, bytes) else sent.value)
                return call_all((pickled_function, item) for item in pickled_items)

            def run_job(pickled_item: bytes) -> Result:
                job = self._context.parallelize([pickled_item], 1).mapPartitions(stage)
                with receiving_errors():
                    return pickle.loads(job.collect()[0])

            yield from self.run_jobs(run_job, items)

    @contextmanager
    def distribute(
        self, load: Callable[[Item], Iterable[Any]], partitions: Sequence[Sequence[Item]]
    ) -> Iterator[Blocks]:
        # Items can be parts of a large array. Broadcasts spill to disk and go only to the executors that ask,
        # whereas parallelize would hold all in the driver's heap and send it again with every job.
        with ExitStack() as stack:
            rdds = []
            for items in partitions:
                broadcasts = [self._broadcast(pack, stack) for pack in pack_items(items)]
                rdds.append(self._one_partition(broadcasts))
            yield _RddBlocks(self, self._context.union(rdds), partial(load_packs, load))

    def blocks_in(self, frame: DataFrame) -> Blocks:
        return _RddBlocks(self, frame.rdd, unpickle_rows)

    def _broadcast(self, data: bytes, stack: ExitStack) -> Broadcast:
        broadcast = self._context.broadcast(data)
        stack.callback(broadcast.destroy, blocking=True)
        return broadcast

    def _one_partition(self, broadcasts: list[Broadcast]) -> RDD:
        """Make an RDD of one partition, whose records are the values of the broadcasts."""
        return self._context.parallelize([0], 1).flatMap(lambda _: (each.value for each in broadcasts))


class _RddBlocks(Blocks):
    """The blocks that ``stage`` makes of each partition of ``rdd``."""

    def __init__(self, engine: ClassicEngine, rdd: RDD, stage: Stage) -> None:
        self._engine = engine
        self._rdd = rdd
        self._stage = stage

    def sum(self, function: Callable[[Any], Any]) -> Any:
        # Spark broadcasts the function, and with it the weights. Unlike treeAggregate, this tree adds in a
        # fixed order, so that a lost executor changes no bit of the result.
        sums = self._rdd.mapPartitions(self._engine.ship(partial(sum_partition, self._stage, function)))
        n_partitions = self._rdd.getNumPartitions()
        if n_partitions > MAX_DIRECT_SUMS:
            group_size = math.isqrt(n_partitions)

            def key_by_group(index: int, records: Iterable[bytes]) -> list[tuple[int, tuple[int, bytes]]]:
                return [(index // group_size, (index, term)) for term in records]

            keyed = sums.mapPartitionsWithIndex(key_by_group)
            groups = keyed.partitionBy(math.ceil(n_partitions / group_size), lambda group: group).values()
            sums = groups.mapPartitions(self._engine.ship(sum_in_order))
        with receiving_errors():
            return add_up(map(pickle.loads, sums.collect()))

    @contextmanager
    def cached(self, function: Callable[[Any], Any]) -> Iterator[Blocks]:
        rdd = self._rdd.mapPartitions(self._engine.ship(partial(map_partition, self._stage, function)))
        rdd.persist(STORAGE_LEVEL)
        try:
            yield _RddBlocks(self._engine, rdd, iter)
        finally:
            # Spark prints stack traces when a session stops while removals are under way.
            rdd.unpersist(blocking=True)
