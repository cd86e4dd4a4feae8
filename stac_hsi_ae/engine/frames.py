"""Spark DataFrames of pixels, seen as arrays (pixel, band).

The bands are the one column of arrays or ML vectors (of several, the one named ``features``) or, without
such a column, all the numeric columns. Other columns are carried along.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import functions, types

from stac_hsi_ae.engine.base import Blocks
from stac_hsi_ae.engine.session import is_connect, quiet_pyspark
from stac_hsi_ae.engine.shipping import task_errors
from stac_hsi_ae.engine.spark import STORAGE, SessionEngine, SparkEngine
from stac_hsi_ae.errors import HsiAeError

FEATURES = "features"


def session_engine(session: Any) -> SessionEngine:
    if not is_connect(session):
        return SparkEngine(session)
    with quiet_pyspark():
        from stac_hsi_ae.engine.connect import ConnectEngine

    return ConnectEngine(session)


class PixelFrame:
    def __init__(self, frame: Any) -> None:
        self.engine = session_engine(frame.sparkSession)
        self._frame, fields = frame, frame.schema.fields
        vectors = [field for field in fields if _is_vector(field.dataType)]
        if len(vectors) > 1:
            names = ", ".join(field.name for field in vectors)
            vectors = [field for field in vectors if field.name == FEATURES]
            if not vectors:
                raise HsiAeError(
                    f"the columns {names} could each hold the pixels; rename the right one {FEATURES}"
                )
        self._bands = vectors or [field for field in fields if isinstance(field.dataType, types.NumericType)]
        if not self._bands:
            raise HsiAeError("the DataFrame has no column of arrays or vectors, and no numeric column")
        self.names = None if vectors else [field.name for field in self._bands]

    @contextmanager
    def blocks(self, make: Callable[[np.ndarray, np.ndarray], Iterable[Any]]) -> Iterator[Blocks]:
        """The blocks that ``make`` gives for (pixels, their numbers), cached and dealt out to the cores."""
        stage = self.engine.ship(partial(_pickled_blocks, make))
        with quiet_pyspark():
            pickled = self._frame.select(self._pixels()).mapInArrow(stage, "value binary")
        dealt = pickled.repartition(self.engine.parallelism).persist(STORAGE)
        try:
            with task_errors():
                blocks = self.engine.adopt(dealt)
            yield blocks
        finally:
            dealt.unpersist(blocking=True)

    def transformed(self, function: Callable[[np.ndarray], np.ndarray], names: Sequence[str]) -> Any:
        """Lazily, the DataFrame with ``function`` of the pixels in their place, as doubles.

        Where the bands were separate columns, so is the result, under ``names``.
        """
        kept = [field for field in self._frame.schema.fields if field not in self._bands]
        if self.names and (taken := set(names) & {field.name for field in kept}):
            raise HsiAeError(f"the DataFrame already has a column {min(taken)}; rename it")
        source = self._frame.select(self._pixels(), *(_column(field.name) for field in kept))
        # The fields have plain names on the way, as users' names can hold dots and backticks.
        fields = [types.StructField("pixels", types.ArrayType(types.DoubleType()))]
        fields += [types.StructField(f"kept{index}", field.dataType) for index, field in enumerate(kept)]
        schema = types.StructType(fields)
        with quiet_pyspark():
            result = source.toDF(*schema.names).mapInArrow(
                self.engine.ship(partial(_replaced, function)), schema
            )
        columns = {field.name: result[f"kept{index}"] for index, field in enumerate(kept)}
        if self.names:
            columns |= {name: result.pixels[index] for index, name in enumerate(names)}
            return result.select(*(column.alias(name) for name, column in columns.items()))
        columns[self._bands[0].name] = result.pixels
        if not isinstance(self._bands[0].dataType, types.ArrayType):
            from pyspark.ml.functions import array_to_vector

            columns[self._bands[0].name] = array_to_vector(result.pixels)
        return result.select(*(columns[name].alias(name) for name in self._frame.columns))

    def _pixels(self) -> Any:
        if self.names:
            return functions.array(*(_column(name).cast("double") for name in self.names)).alias("pixels")
        field = self._bands[0]
        if not isinstance(field.dataType, types.ArrayType):
            from pyspark.ml.functions import vector_to_array

            return vector_to_array(_column(field.name)).alias("pixels")
        single = isinstance(field.dataType.elementType, types.FloatType | types.ShortType | types.ByteType)
        return _column(field.name).cast("array<float>" if single else "array<double>").alias("pixels")


def generate_frame(
    session: Any,
    load: Callable[[Any], Iterable[dict[str, np.ndarray]]],
    partitions: Sequence[Sequence[Any]],
    schema: str,
) -> Any:
    """Lazily, a DataFrame of the columns that executors ``load`` for each item. 2-D ones become arrays."""
    stage = partial(_generated, load, [cloudpickle.dumps(items) for items in partitions])
    with quiet_pyspark():
        indices = session.range(0, len(partitions), 1, len(partitions))
        return indices.mapInArrow(session_engine(session).ship(stage), schema)


def _is_vector(kind: Any) -> bool:
    if isinstance(kind, types.ArrayType):
        return isinstance(kind.elementType, types.NumericType)
    return type(kind).__name__ == "VectorUDT"


def _column(name: str) -> Any:
    return functions.col("`" + name.replace("`", "``") + "`")


def _to_matrix(rows: pa.Array) -> np.ndarray:
    """Null samples become NaN. Null rows are left out."""
    rows = rows.drop_null()
    lengths = np.diff(rows.offsets.to_numpy())
    if len(rows) and (lengths.min() != lengths.max() or not lengths[0]):
        raise HsiAeError(
            f"all pixels must have the same bands, but rows hold {lengths.min()} to {lengths.max()}"
        )
    return rows.flatten().to_numpy(zero_copy_only=False).reshape(len(rows), lengths[0] if len(rows) else 0)


def _to_rows(matrix: np.ndarray, present: np.ndarray) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(present * matrix.shape[1])]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, matrix.ravel(), mask=pa.array(~present))


def _pickled_blocks(make: Callable[..., Iterable[Any]], batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    task = TaskContext.get()
    first = task.partitionId() << 40 if task else 0
    for batch in batches:
        pixels = _to_matrix(batch.column(0))
        for block in make(pixels, first + np.arange(len(pixels))) if len(pixels) else ():
            yield pa.record_batch({"value": pa.array([pickle.dumps(block)], pa.binary())})
        first += len(pixels)


def _replaced(
    function: Callable[[np.ndarray], np.ndarray], batches: Iterable[pa.RecordBatch]
) -> Iterator[Any]:
    for batch in batches:
        pixels, present = (
            _to_matrix(batch.column(0)),
            batch.column(0).is_valid().to_numpy(zero_copy_only=False),
        )
        result = function(pixels.astype(np.float64)) if len(pixels) else np.empty((0, 0))
        yield batch.set_column(0, "pixels", _to_rows(result, present))


def _generated(load: Callable[[Any], Any], partitions: list[bytes], batches: Iterable[Any]) -> Iterator[Any]:
    indices = (index for batch in batches for index in batch.column(0).to_pylist())
    for item in (item for index in indices for item in pickle.loads(partitions[index])):
        for columns in load(item):
            yield pa.record_batch(
                {
                    name: _to_rows(values, np.ones(len(values), bool))
                    if values.ndim == 2
                    else pa.array(values)
                    for name, values in columns.items()
                }
            )
