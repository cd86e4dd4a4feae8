"""What the engines on classic Spark and on Spark Connect share."""

import io
import itertools
import pickle
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pyspark import StorageLevel, cloudpickle
from pyspark.sql import DataFrame, SparkSession

from stac_hsi_ae.engine.base import Blocks, Engine, Item, Result, add_up
from stac_hsi_ae.engine.cores import TASKS_PER_WORKER, on_one_core, ordered_map
from stac_hsi_ae.engine.shipping import ShippedStage, Stage

# Up to this many partial sums go straight to the driver; more pass through a level of executors.
MAX_DIRECT_SUMS = 16
# Items travel in packs of about this size, so that no single message has to hold a whole partition.
_PACK_BYTES = 8 << 20
# The system's page cache keeps these files in memory while there is room. Spark's own memory store is no
# faster, and runs a default heap out of memory once partitions outgrow it.
STORAGE_LEVEL = StorageLevel.DISK_ONLY


class SparkEngine(Engine):
    """An engine on a Spark session, which it neither configures nor stops."""

    def __init__(self, session: SparkSession) -> None:
        self.session = session

    def run_jobs(self, run_job: Callable[[bytes], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Run a Spark job for each item, so that no core waits for the slowest task of a batch.

        ``run_job`` is given the item pickled. That is done on the caller's thread, since the caller may change
        what the items share, if only by filling a cache, and a dict that changes cannot be pickled.
        """
        workers = self.parallelism
        # These threads only wait for Spark, so every job in flight has one.
        with ThreadPoolExecutor(TASKS_PER_WORKER * workers) as executor:
            yield from ordered_map(run_job, map(cloudpickle.dumps, items), executor, workers)

    @abstractmethod
    def ship(self, stage: Stage) -> ShippedStage:
        """Wrap a stage so that an executor without this package can run it."""

    @abstractmethod
    def blocks_in(self, frame: DataFrame) -> Blocks:
        """Give the blocks that are pickled in the one column of a DataFrame."""


def call_pickled(task: tuple[bytes, bytes]) -> bytes:
    """Call a pickled function with a pickled item, and pickle the result."""
    function, item = map(pickle.loads, task)
    with on_one_core():
        return cloudpickle.dumps(function(item))


def pack_items(items: Iterable[Any]) -> Iterator[bytes]:
    """Pickle the items into packs of bounded size. What they share, such as a scene, is once in each pack."""
    remaining = iter(items)
    for first in remaining:
        buffer = io.BytesIO()
        pickler = cloudpickle.CloudPickler(buffer)
        for item in itertools.chain([first], remaining):
            pickler.dump(item)
            if buffer.tell() > _PACK_BYTES:
                break
        yield buffer.getvalue()


def load_packs(load: Callable[[Any], Iterable[Any]], packs: Iterable[bytes]) -> Iterator[Any]:
    """Yield the blocks that ``load`` gives for each item of the packs."""
    for pack in packs:
        buffer = io.BytesIO(pack)
        unpickler = pickle.Unpickler(buffer)
        while buffer.tell() < len(pack):
            yield from load(unpickler.load())


def unpickle_rows(rows: Iterable[Any]) -> Iterator[Any]:
    """Yield the object that is pickled in the first column of each row."""
    return (pickle.loads(row[0]) for row in rows)


def map_partition(stage: Stage, function: Callable[[Any], Any], records: Iterable[Any]) -> Iterator[Any]:
    """Apply ``function`` to each block that ``stage`` makes of a partition's records."""
    return map(function, stage(records))


def sum_partition(stage: Stage, function: Callable[[Any], Any], records: Iterable[Any]) -> list[bytes]:
    """Give one record: the pickled sum of ``function`` over a partition's blocks."""
    return [pickle.dumps(add_up(map_partition(stage, function, records)))]


def sum_in_order(records: Iterable[Any]) -> list[bytes]:
    """Give one record: the pickled sum of the records (index, pickled term), taken by rising index."""
    return [pickle.dumps(add_up(pickle.loads(term) for _, term in sorted(records)))]
