"""The engine on Spark Connect, which has DataFrames but no RDDs. Blocks travel pickled in a binary column."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import functions

from stac_hsi_ae.engine.base import Blocks, Item, Result, add_up
from stac_hsi_ae.engine.shipping import Shipped, task_errors
from stac_hsi_ae.engine.spark import (
    DIRECT_SUMS,
    STORAGE,
    SessionEngine,
    Stage,
    load_packs,
    mapped,
    ordered_sum,
    packs,
    partition_sum,
    unpickle_rows,
)


class ConnectEngine(SessionEngine):
    name = "spark-connect"

    @cached_property
    def parallelism(self) -> int:  # type: ignore[override]
        """A range has one partition for each of the server's cores."""
        return self.session.range(100_000).select(functions.spark_partition_id()).distinct().count()

    def ship(self, stage: Stage) -> Callable[[Any], Any]:
        return Shipped(stage, local=False).function()

    def run(self, frame: Any, stage: Stage) -> Any:
        """A DataFrame of the bytes that ``stage`` makes of each partition's rows."""
        return frame.mapInArrow(self.ship(partial(_through_arrow, stage)), "value binary")

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        def run(item: Item) -> Result:
            job = self.run(self.session.range(0, 1, 1, 1), partial(_call, function, item))
            with task_errors():
                return pickle.loads(job.collect()[0][0])

        return self.run_jobs(run, items)

    @contextmanager
    def distribute(
        self, load: Callable[[Item], Iterable[Any]], partitions: Sequence[Sequence[Item]]
    ) -> Iterator[Blocks]:
        records = [
            {"part": index, "position": position, "pack": pack}
            for index, items in enumerate(partitions)
            for position, pack in enumerate(packs(items))
        ]
        frame = self.session.createDataFrame(pa.Table.from_pylist(records))
        frame = frame.repartitionByRange(len(partitions), "part").sortWithinPartitions("part", "position")
        with _persisted(frame.select("pack")) as cached:
            yield _FrameBlocks(self, cached, partial(_load_rows, load), len(partitions))

    def adopt(self, frame: Any) -> Blocks:
        return _FrameBlocks(self, frame, unpickle_rows, self.parallelism)


class _FrameBlocks(Blocks):
    """The blocks are ``stage`` of the rows of each of the ``count`` partitions of ``frame``."""

    def __init__(self, engine: ConnectEngine, frame: Any, stage: Stage, count: int) -> None:
        self._engine, self._frame, self._stage, self._count = engine, frame, stage, count

    def sum(self, function: Callable[[Any], Any]) -> Any:
        sums = self._engine.run(self._frame, partial(partition_sum, self._stage, function))
        if self._count > DIRECT_SUMS:
            width = math.isqrt(self._count)
            indexed = sums.select(functions.spark_partition_id().alias("part"), "value")
            groups = indexed.repartition(width, functions.floor(indexed.part / width))
            sums = self._engine.run(groups, ordered_sum)
        with task_errors():
            return add_up(unpickle_rows(sums.collect()))

    @contextmanager
    def cached(self, function: Callable[[Any], Any]) -> Iterator[Blocks]:
        stage = partial(mapped, partial(mapped, self._stage, function), pickle.dumps)
        with _persisted(self._engine.run(self._frame, stage)) as frame:
            yield _FrameBlocks(self._engine, frame, unpickle_rows, self._count)


@contextmanager
def _persisted(frame: Any) -> Iterator[Any]:
    frame.persist(STORAGE)
    try:
        yield frame
    finally:
        frame.unpersist()


def _load_rows(load: Callable[[Any], Iterable[Any]], rows: Iterable[Any]) -> Iterator[Any]:
    return load_packs(load, (pack for (pack,) in rows))


def _call(function: Callable[[Any], Any], item: Any, rows: Iterable[Any]) -> Iterator[bytes]:
    return (cloudpickle.dumps(function(item)) for _ in rows)


def _through_arrow(stage: Stage, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
    return (pa.record_batch({"value": pa.array([value], pa.binary())}) for value in stage(rows))
