"""The engine on Spark Connect, which has DataFrames but no RDDs. Blocks travel pickled in a binary column."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, functions

from stac_hsi_ae.engine.base import Blocks, Item, Result, add_up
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

_PROBE_ROWS = 100_000  # more than any server has cores, so that no partition of the range is empty


class ConnectEngine(SparkEngine):
    """The engine on a session whose driver runs on a server."""

    name = "spark-connect"

    @cached_property
    def parallelism(self) -> int:
        """The number of the server's cores, found as the number of partitions that it gives a range."""
        return self.session.range(_PROBE_ROWS).select(functions.spark_partition_id()).distinct().count()

    def ship(self, stage: Stage) -> ShippedStage:
        return shipped(stage, local=False)

    def map_partitions(self, frame: DataFrame, stage: Stage) -> DataFrame:
        """Make a DataFrame of the bytes that ``stage`` yields for the rows of each partition."""
        return frame.mapInArrow(self.ship(partial(_run_on_batches, stage)), "value binary")

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        pickled_function = cloudpickle.dumps(function)

        def run_job(pickled_item: bytes) -> Result:
            one_row = self.session.range(0, 1, numPartitions=1)
            job = self.map_partitions(one_row, partial(_call_for_each_row, (pickled_function, pickled_item)))
            with receiving_errors():
                return pickle.loads(job.collect()[0][0])

        return self.run_jobs(run_job, items)

    @contextmanager
    def distribute(
        self, load: Callable[[Item], Iterable[Any]], partitions: Sequence[Sequence[Item]]
    ) -> Iterator[Blocks]:
        records = [
            {"part": index, "position": position, "pack": pack}
            for index, items in enumerate(partitions)
            for position, pack in enumerate(pack_items(items))
        ]
        frame = self.session.createDataFrame(pa.Table.from_pylist(records))
        frame = frame.repartitionByRange(len(partitions), "part").sortWithinPartitions("part", "position")
        with _persisted(frame.select("pack")) as packs:
            yield _FrameBlocks(self, packs, partial(_load_rows, load), len(partitions))

    def blocks_in(self, frame: DataFrame) -> Blocks:
        return _FrameBlocks(self, frame, unpickle_rows, self.parallelism)


class _FrameBlocks(Blocks):
    """The blocks that ``stage`` makes of the rows of each partition of ``frame``."""

    def __init__(self, engine: ConnectEngine, frame: DataFrame, stage: Stage, n_partitions: int) -> None:
        self._engine = engine
        self._frame = frame
        self._stage = stage
        self._n_partitions = n_partitions

    def sum(self, function: Callable[[Any], Any]) -> Any:
        sums = self._engine.map_partitions(self._frame, partial(sum_partition, self._stage, function))
        if self._n_partitions > MAX_DIRECT_SUMS:
            group_size = math.isqrt(self._n_partitions)
            indexed = sums.select(functions.spark_partition_id().alias("part"), "value")
            groups = indexed.repartition(group_size, functions.floor(indexed.part / group_size))
            sums = self._engine.map_partitions(groups, sum_in_order)
        with receiving_errors():
            return add_up(unpickle_rows(sums.collect()))

    @contextmanager
    def cached(self, function: Callable[[Any], Any]) -> Iterator[Blocks]:
        results = partial(map_partition, self._stage, function)
        pickled_results = partial(map_partition, results, pickle.dumps)
        with _persisted(self._engine.map_partitions(self._frame, pickled_results)) as frame:
            yield _FrameBlocks(self._engine, frame, unpickle_rows, self._n_partitions)


@contextmanager
def _persisted(frame: DataFrame) -> Iterator[DataFrame]:
    frame.persist(STORAGE_LEVEL)
    try:
        yield frame
    finally:
        frame.unpersist()


def _load_rows(load: Callable[[Any], Iterable[Any]], rows: Iterable[Any]) -> Iterator[Any]:
    return load_packs(load, (pack for (pack,) in rows))


def _call_for_each_row(task: tuple[bytes, bytes], rows: Iterable[Any]) -> Iterator[bytes]:
    return (call_pickled(task) for _ in rows)


def _run_on_batches(stage: Stage, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Give the stage the rows of the batches as tuples, and put each of its results in a batch."""
    rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
    for value in stage(rows):
        yield pa.record_batch({"value": pa.array([value], pa.binary())})
