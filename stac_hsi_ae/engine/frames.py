"""Spark DataFrames of pixels, seen as arrays of shape (n_pixels, n_bands)."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import Column, DataFrame, functions, types

from stac_hsi_ae.engine.base import Blocks
from stac_hsi_ae.engine.choice import session_engine
from stac_hsi_ae.engine.session import quiet_pyspark
from stac_hsi_ae.engine.spark import STORAGE_LEVEL, SparkEngine
from stac_hsi_ae.engine.task_errors import receiving_errors
from stac_hsi_ae.errors import HsiAeError

SparkFrame: TypeAlias = DataFrame  # for the annotations of layers that do not import pyspark

FEATURES = "features"
# A pixel's number holds its row within the partition in this many low bits, and the partition above them.
_ROW_BITS = 40
_FITS_FLOAT32 = (types.FloatType, types.ShortType, types.ByteType)
# MLlib takes an array as features only if its type rules out nulls.
_RESULT_TYPE = types.ArrayType(types.DoubleType(), containsNull=False)


class PixelFrame:
    """A DataFrame whose rows are pixels.

    The bands are the one column of arrays or ML vectors (of several, the one named ``preferred``) or, without
    such a column, all the numeric columns. Other columns are carried along.

    Attributes
    ----------
    engine : SparkEngine
        The engine on the DataFrame's session.
    band_names : list of str or None
        The names of the bands' columns, or None where one column holds all the bands.
    """

    def __init__(self, frame: DataFrame, preferred: str = FEATURES) -> None:
        self.engine = session_engine(frame.sparkSession)
        self._frame = frame
        self.band_names: list[str] | None = None
        fields = frame.schema.fields
        if vector := _vector_field(fields, preferred):
            self._band_fields = [vector]
        else:
            self._band_fields = [field for field in fields if isinstance(field.dataType, types.NumericType)]
            self.band_names = [field.name for field in self._band_fields]
        if not self._band_fields:
            raise HsiAeError("the DataFrame has no column of arrays or vectors, and no numeric column")

    @contextmanager
    def blocks(self, make_blocks: Callable[[np.ndarray, np.ndarray], Iterable[Any]]) -> Iterator[Blocks]:
        """Cache the blocks that ``make_blocks`` gives for pixels and their numbers, spread over the cores."""
        stage = self.engine.ship(partial(_pickle_blocks, make_blocks))
        with quiet_pyspark():
            pickled = self._frame.select(self._pixel_column()).mapInArrow(stage, "value binary")
        cached = pickled.repartition(self.engine.parallelism).persist(STORAGE_LEVEL)
        try:
            with receiving_errors():
                blocks = self.engine.blocks_in(cached)
            yield blocks
        finally:
            cached.unpersist(blocking=True)

    def transformed(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        names: Sequence[str] = (),
        *,
        as_vectors: bool = False,
    ) -> DataFrame:
        """Replace the pixels, lazily, by ``function`` of them, as doubles.

        Where the bands were separate columns, so is the result, under ``names``. Otherwise it takes the
        place of their column, as ML vectors if that held such or ``as_vectors`` is set, and else as arrays.
        """
        kept = [field for field in self._frame.schema.fields if field not in self._band_fields]
        clashes = set(names) & {field.name for field in kept}
        if self.band_names and clashes:
            raise HsiAeError(f"the DataFrame already has a column {min(clashes)}; rename it")
        source = self._frame.select(self._pixel_column(), *(_column(field.name) for field in kept))
        # The fields have plain names on the way, as users' names can hold dots and backticks.
        fields = [types.StructField("pixels", _RESULT_TYPE)]
        for index, field in enumerate(kept):
            # The metadata holds what MLlib knows of a column, such as the names of indexed labels.
            fields.append(types.StructField(f"kept{index}", field.dataType, metadata=field.metadata))
        schema = types.StructType(fields)
        stage = self.engine.ship(partial(_transform_batches, function))
        with quiet_pyspark():
            result = source.toDF(*schema.names).mapInArrow(stage, schema)

        columns = {field.name: result[f"kept{index}"] for index, field in enumerate(kept)}
        if self.band_names:
            columns |= {name: result.pixels[index] for index, name in enumerate(names)}
            return result.select(*(column.alias(name) for name, column in columns.items()))
        (vector,) = self._band_fields
        if isinstance(vector.dataType, types.ArrayType) and not as_vectors:
            columns[vector.name] = result.pixels
        else:
            from pyspark.ml.functions import array_to_vector

            # The conversion fails on a null row.
            columns[vector.name] = functions.when(result.pixels.isNotNull(), array_to_vector(result.pixels))
        return result.select(*(columns[name].alias(name) for name in self._frame.columns))

    def _pixel_column(self) -> Column:
        """Make one column of arrays of floats from the bands, however the DataFrame holds them."""
        first = self._band_fields[0]
        if self.band_names:
            column = functions.array(*(_column(name).cast("double") for name in self.band_names))
        elif isinstance(first.dataType, types.ArrayType):
            element = "float" if isinstance(first.dataType.elementType, _FITS_FLOAT32) else "double"
            column = _column(first.name).cast(f"array<{element}>")
        else:
            from pyspark.ml.functions import vector_to_array

            column = vector_to_array(_column(first.name))
        return column.alias("pixels")


def generate_frame(
    engine: SparkEngine,
    load: Callable[[Any], Iterable[dict[str, np.ndarray]]],
    partitions: Sequence[Sequence[Any]],
    schema: str,
) -> DataFrame:
    """Make a lazy DataFrame whose rows the executors load.

    Parameters
    ----------
    engine : SparkEngine
        The engine on the session that is to hold the DataFrame.
    load : callable
        Gives the batches of rows for one item, each as arrays by column name. An array of two dimensions
        becomes a column of arrays.
    partitions : sequence of sequences
        The items of each partition.
    schema : str
        The columns in Spark's notation.
    """
    stage = partial(_load_batches, load, [cloudpickle.dumps(items) for items in partitions])
    with quiet_pyspark():
        indices = engine.session.range(0, len(partitions), numPartitions=len(partitions))
        return indices.mapInArrow(engine.ship(stage), schema)


def _vector_field(fields: list[types.StructField], preferred: str) -> types.StructField | None:
    """Find the column that holds whole pixels, if there is one."""
    vectors = [field for field in fields if holds_pixels(field.dataType)]
    if len(vectors) <= 1:
        return next(iter(vectors), None)
    for field in vectors:
        if field.name == preferred:
            return field
    names = ", ".join(field.name for field in vectors)
    raise HsiAeError(f"the columns {names} could each hold the pixels; rename the right one {preferred}")


def holds_pixels(data_type: types.DataType) -> bool:
    """Tell whether a column of this type holds whole pixels, as ML vectors or arrays of numbers."""
    if isinstance(data_type, types.ArrayType):
        return isinstance(data_type.elementType, types.NumericType)
    return data_type.simpleString() == "vector"


def _column(name: str) -> Column:
    """Refer to a column whose name may hold dots and backticks."""
    return functions.col("`" + name.replace("`", "``") + "`")


def _to_matrix(rows: pa.Array) -> np.ndarray:
    """Turn a column of arrays into a matrix. Null samples become NaN, and null rows are left out."""
    rows = rows.drop_null()
    if not len(rows):
        return np.empty((0, 0))
    lengths = np.diff(rows.offsets.to_numpy())
    if lengths.min() != lengths.max() or lengths[0] == 0:
        raise HsiAeError(
            f"all pixels must have the same bands, but rows hold {lengths.min()} to {lengths.max()}"
        )
    return rows.flatten().to_numpy(zero_copy_only=False).reshape(len(rows), lengths[0])


def _to_column(matrix: np.ndarray, present: np.ndarray) -> pa.Array:
    """Turn a matrix into a column of arrays, with a null row wherever ``present`` is false."""
    lengths = np.where(present, matrix.shape[1], 0)
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, matrix.ravel(), mask=pa.array(~present))


def _to_arrow(values: np.ndarray) -> pa.Array:
    return _to_column(values, np.ones(len(values), bool)) if values.ndim == 2 else pa.array(values)


def _pickle_blocks(
    make_blocks: Callable[[np.ndarray, np.ndarray], Iterable[Any]], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    task = TaskContext.get()
    first_number = task.partitionId() << _ROW_BITS if task else 0
    for batch in batches:
        pixels = _to_matrix(batch.column(0))
        if not len(pixels):
            continue
        for block in make_blocks(pixels, first_number + np.arange(len(pixels))):
            yield pa.record_batch({"value": pa.array([pickle.dumps(block)], pa.binary())})
        first_number += len(pixels)


def _transform_batches(
    function: Callable[[np.ndarray], np.ndarray], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        pixels = _to_matrix(batch.column(0)).astype(np.float64)
        present = batch.column(0).is_valid().to_numpy(zero_copy_only=False)
        result = function(pixels) if len(pixels) else pixels
        yield batch.set_column(0, "pixels", _to_column(result, present))


def _load_batches(
    load: Callable[[Any], Iterable[dict[str, np.ndarray]]],
    pickled_partitions: list[bytes],
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Load the rows of the partitions whose indices the batches hold."""
    indices = [index for batch in batches for index in batch.column(0).to_pylist()]
    for index in indices:
        for item in pickle.loads(pickled_partitions[index]):
            for columns in load(item):
                yield pa.record_batch({name: _to_arrow(values) for name, values in columns.items()})
