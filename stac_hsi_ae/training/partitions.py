"""Scenes as blocks of pixels that workers read for themselves, in partitions equal in valid pixels."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.engine import Blocks, Engine
from stac_hsi_ae.engine.base import add_up, deal
from stac_hsi_ae.engine.session import spark_is_active, spark_session
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.blocks import split
from stac_hsi_ae.model.sampling import checked
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.scene.bands import compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import ArrayScene, Scene
from stac_hsi_ae.sources.opening import find_sources, open_scene

_CHUNK_BYTES = 16 << 20
_KEPT_BYTES = 256 << 20
# Few partitions keep Spark's cost for each iteration low; this bounds what a lost one costs.
PARTITION_PIXELS = 1 << 20
_SEARCH = ("collection", "bbox", "time", "filter", "max_items")


@dataclass(frozen=True)
class Piece:
    """The valid pixels ``start`` to ``stop`` of a window of a scene; ``bands`` flags the bands to use.

    The window's corner is at ``corner`` in a scene ``width`` wide, whose pixels are numbered from ``origin``.
    """

    scene: Scene
    window: Window
    bands: np.ndarray
    origin: int
    corner: tuple[int, int]
    width: int
    start: int = 0
    stop: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A scene in memory travels without what lies outside the window."""
        scene, window = self.scene, self.window
        if not isinstance(scene, ArrayScene):
            return vars(self)
        meta = scene.meta.window(window, scene.checked_bands(None))
        part = ArrayScene(scene.read(window), meta, scene.read_mask(window), scene.name)
        return vars(self) | {"scene": part, "window": part.checked_window(None)}


def open_scenes(sources: Any, **options: Any) -> list[Scene]:
    """The scenes of ``sources``, which must agree in their bands."""
    search = {name: options.pop(name) for name in _SEARCH if name in options}
    scenes = [open_scene(source, **options) for source in find_sources(sources, **search)]
    if not scenes:
        raise HsiAeError("the sources hold no scene")
    reference = next(filter(wavelengths_of, scenes), scenes[0])
    for scene in scenes:
        compare_bands(reference.name, reference.shape[0], wavelengths_of(reference), scene)
    return scenes


def plan(
    engine: Engine, scenes: Sequence[Scene], bad_bands: bool = False
) -> tuple[BandStatistics, list[list[Piece]]]:
    """Survey the scenes, and cut them into a multiple of the cores of partitions, equal to within a pixel.

    Bands on a bad-band list count as missing unless ``bad_bands`` is set.
    """
    pieces = list(_pieces(scenes, bad_bands))
    with engine.distribute(_surveyed, deal(pieces, engine.parallelism)) as blocks:
        surveys = blocks.sum(list)
    survey = checked(add_up(surveys))
    counts = [part.n_pixels if part else 0 for part in surveys]
    cores, total = engine.parallelism, survey.n_pixels
    count = min(cores * -(-total // (cores * PARTITION_PIXELS)), total)
    partitions: list[list[Piece]] = [[] for _ in range(count)]
    done, index = 0, 0
    for piece, size in zip(pieces, counts, strict=True):
        start = 0
        while start < size:
            room = total * (index + 1) // count - done
            stop = min(size, start + room)
            partitions[index].append(replace(piece, start=start, stop=stop))
            index += stop - start == room
            done, start = done + stop - start, stop
    return survey, partitions


@contextmanager
def scene_blocks(engine: Engine, scenes: Sequence[Scene], partitions: list[list[Piece]]) -> Iterator[Blocks]:
    """Each pass reads the scenes anew, unless they are so small that opening them is most of the work."""
    with engine.distribute(read_piece, partitions) as blocks:
        small = sum(scene.meta.nbytes for scene in scenes) <= _KEPT_BYTES
        with blocks.cached(copy.copy) if small else nullcontext(blocks) as kept:
            yield kept


def read_piece(piece: Piece) -> Iterator[Pixels]:
    scene, window = piece.scene, piece.window
    read = scene.read_block(window)
    cube, valid = read.samples, read.valid
    if not piece.bands.all():
        valid = (np.ones(cube.shape, bool) if valid is None else valid) & piece.bands[:, None, None]
    rows, columns = np.ogrid[: window.height, : window.width]
    numbers = piece.origin + (piece.corner[0] + rows) * piece.width + piece.corner[1] + columns
    block = Pixels(
        cube.reshape(len(cube), -1).T,
        None if valid is None else valid.reshape(len(cube), -1).T,
        numbers.ravel(),
    ).without_empty()
    return split(block[piece.start : piece.stop])


def pixel_dataframe(sources: Any, *, spark: Any = None, **options: Any) -> Any:
    """A Spark DataFrame with a row for each pixel that has a valid sample, which executors read by window.

    Its columns are ``scene`` (the name), ``row``, ``column`` and ``features``: the samples as stored, with
    NaN where missing. ``spark`` is a session, by default the active one. ``sources`` and the ``options`` for
    opening and searching them are as for ``encode``.
    """
    if spark is None:
        if not spark_is_active():
            raise HsiAeError("pixel_dataframe needs a Spark session: start one, or pass it as spark")
        with spark_session() as spark:
            return pixel_dataframe(sources, spark=spark, **options)
    from stac_hsi_ae.engine.frames import FEATURES, generate_frame, session_engine

    scenes = open_scenes(sources, **options)
    _, partitions = plan(session_engine(spark), scenes, bad_bands=True)
    dtype = np.result_type(np.float32, *(scene.meta.dtype for scene in scenes))
    kind = "float" if dtype == np.float32 else "double"
    schema = f"scene string, row int, column int, {FEATURES} array<{kind}>"
    return generate_frame(spark, lambda piece: _columns(piece, FEATURES, dtype), partitions, schema)


def _pieces(scenes: Sequence[Scene], bad_bands: bool) -> Iterator[Piece]:
    origin = 0
    for scene in scenes:
        bands = np.array([bad_bands or band.good for band in scene.meta.bands])
        for window in scene.chunks(max_bytes=_CHUNK_BYTES):
            yield Piece(scene, window, bands, origin, (window.row_off, window.col_off), scene.shape[2])
        origin += scene.shape[1] * scene.shape[2]


def _surveyed(piece: Piece) -> list[list[BandStatistics | None]]:
    """One block, a list of the piece's survey. Adding such blocks lists all the surveys in order."""
    return [[add_up(map(BandStatistics.of, read_piece(piece)))]]


def _columns(piece: Piece, features: str, dtype: np.dtype) -> Iterator[dict[str, np.ndarray]]:
    for block in read_piece(piece):
        values = block.values.astype(dtype, order="C")
        if block.valid is not None:
            values[~block.valid] = np.nan
        rows, columns = np.divmod(block.numbers - piece.origin, piece.width)
        yield {
            "scene": np.full(len(block), piece.scene.name),
            "row": rows.astype(np.int32),
            "column": columns.astype(np.int32),
            features: values,
        }
