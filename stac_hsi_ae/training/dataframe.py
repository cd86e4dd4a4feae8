"""Scenes as a Spark DataFrame of pixels."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np

from stac_hsi_ae.engine.choice import session_engine
from stac_hsi_ae.engine.session import active_session
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.sources.finding import find_sources
from stac_hsi_ae.sources.options import SourceAndSearchOptions, Sources, split_options
from stac_hsi_ae.training.partitions import SceneChunk, partition_scenes
from stac_hsi_ae.training.scenes import open_scenes

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def pixel_dataframe(
    sources: Sources, *, spark: "SparkSession | None" = None, **options: Unpack[SourceAndSearchOptions]
) -> "DataFrame":
    """Make a Spark DataFrame with a row for each pixel that has a valid sample.

    The scenes are read once at the start, to give every partition as many pixels. After that the DataFrame
    is lazy, and the executors read their own windows.

    Parameters
    ----------
    sources : source or list of sources
        Whatever ``open_scene`` takes, and also folders of scenes, STAC catalogues, APIs and searches. All
        scenes must have the same bands.
    spark : SparkSession, optional
        The session, by default the active one.
    **options
        ``asset``, ``variable``, ``axes``, ``bands`` and ``sign``; see ``SourceOptions``. Also ``collection``,
        ``bbox``, ``time``, ``filter`` and ``max_items``; see ``SearchOptions``.

    Returns
    -------
    pyspark.sql.DataFrame
        The columns are ``scene`` (its name), ``row``, ``column`` and ``features``. The last is an array of
        the samples as stored, with NaN where they are missing. It holds floats, or doubles where a float
        cannot hold the scenes' type.

    Raises
    ------
    HsiAeError
        If there is no session, the scenes differ in their bands, or no sample is valid.

    Examples
    --------
    This needs Java::

        spark = SparkSession.builder.master("local[*]").getOrCreate()
        pixels = pixel_dataframe(["june.tif", "july.tif"])
        codes = SparkAutoencoder(8).fit(pixels).transform(pixels)
    """
    source_options, search_options = split_options(options)
    spark = spark or active_session()
    if spark is None:
        raise HsiAeError("pixel_dataframe needs a Spark session: start one, or pass it as `spark`")
    from stac_hsi_ae.engine.frames import FEATURES, generate_frame

    scenes = open_scenes(find_sources(sources, **search_options), **source_options)
    engine = session_engine(spark)
    _, partitions = partition_scenes(engine, scenes, as_stored=True)
    dtype = np.result_type(np.float32, *(scene.meta.dtype for scene in scenes))
    element = "float" if dtype == np.float32 else "double"
    schema = f"scene string, row int, column int, {FEATURES} array<{element}>"
    return generate_frame(engine, partial(_read_columns, FEATURES, dtype), partitions, schema)


def _read_columns(features: str, dtype: np.dtype, chunk: SceneChunk) -> Iterator[dict[str, np.ndarray]]:
    for pixels in chunk.read():
        values = pixels.values.astype(dtype, order="C")
        if pixels.valid is not None:
            values[~pixels.valid] = np.nan
        rows, columns = chunk.positions(pixels)
        yield {
            "scene": np.full(len(pixels), chunk.scene.name),
            "row": rows.astype(np.int32),
            "column": columns.astype(np.int32),
            features: values,
        }
