"""Encoding stand-ins with the real encoder, and scaling their bytes and time up to their sources."""

import math
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.archive.batch import encode_batch
from stac_hsi_ae.archive.estimating.stand_in import StandIn
from stac_hsi_ae.archive.options import BatchOptions
from stac_hsi_ae.archive.outcomes import Outcome
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.documents import read_document
from stac_hsi_ae.catalog.layout import MODELS
from stac_hsi_ae.catalog.provenance import EXACT_KEY, EXACT_SIZE
from stac_hsi_ae.catalog.writer import writing_archive
from stac_hsi_ae.codec import container
from stac_hsi_ae.codec.plan import MAX_GROUPS
from stac_hsi_ae.engine import ThreadEngine
from stac_hsi_ae.engine.base import Item, Result
from stac_hsi_ae.product.codes_asset import codes_cog_options, deflated_bytes
from stac_hsi_ae.product.format import Tiling, tile_sections
from stac_hsi_ae.product.thumbnail import Thumbnail
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.gdal.cog import cog_writer
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.subset import Subset
from stac_hsi_ae.sources.archives import item_bytes
from stac_hsi_ae.storage.stores import open_store

# Bytes: what a tile without a busy pixel takes, with its entry in the residual's directory.
_EMPTY_TILE_BYTES = 50
# Pixels a side: enough for every stage of the encoder to run, and so to be loaded.
_WARM_UP_SIDE = 16


@dataclass(frozen=True)
class Cost:
    """What one source is expected to take, apart from its model and from what ``measure_kept`` measures.

    Attributes
    ----------
    document_bytes, asset_bytes : float
        The size of the Item's JSON, and that of its codes, residual, thumbnail and any exact layer.
    exact_bytes : float
        The size of that layer.
    serial_seconds, parallel_seconds : float
        The time that more workers do not shorten, and the processor time that they share.
    max_error, rmse : float
        The errors of the stand-in.
    """

    document_bytes: float
    asset_bytes: float
    exact_bytes: float
    serial_seconds: float
    parallel_seconds: float
    max_error: float
    rmse: float


class Trial:
    """A temporary archive, to which stand-ins are added in one mode.

    Attributes
    ----------
    setup_seconds : float
        The time that a run takes once: loading the encoder, and training the models so far.
    """

    def __init__(self, folder: Path, options: BatchOptions) -> None:
        self._folder = folder
        # A stand-in holds only the chosen array and bands, and is quick enough to need no bar.
        self._options = replace(options, source_options={}, progress=False)
        self._is_warm = False
        self.setup_seconds = 0.0
        self._models: set[str] = set()

    def shared_bytes(self) -> int:
        """Give the size of the models and of the Collection so far."""
        archive = self._folder / "archive"
        return sum(map(os.path.getsize, [*archive.glob(FILE), *archive.glob(f"{MODELS}/*")]))

    def encode(self, stand_ins: Sequence[StandIn]) -> list[Cost | Exception]:
        """Encode stand-ins of like scenes, and give the cost or the error of each.

        Small scenes go in together, as they would in a batch, so that a new model is trained on all of them.
        """
        if not self._is_warm:
            self._warm_up(stand_ins[0].scene)
        whole = [stand_in for stand_in in stand_ins if stand_in.is_whole]
        batches = [whole, *([stand_in] for stand_in in stand_ins if not stand_in.is_whole)]
        costs: dict[int, Cost | Exception] = {}
        for batch in filter(None, batches):
            costs.update(zip(map(id, batch), self._encode_batch(batch), strict=True))
        return [costs[id(stand_in)] for stand_in in stand_ins]

    def _warm_up(self, scene: Scene) -> None:
        """Encode a few pixels, so that loading the encoder is not taken for a cost of every scene."""
        _, height, width = scene.shape
        rows, columns = min(height, _WARM_UP_SIDE), min(width, _WARM_UP_SIDE)
        middle = Window((width - columns) // 2, (height - rows) // 2, columns, rows)
        started = time.perf_counter()
        with ThreadEngine() as engine:
            self._run([Subset(scene, middle)], "warm-up", engine)
        self.setup_seconds += time.perf_counter() - started
        self._is_warm = True

    def _run(self, scenes: list[Scene], name: str, engine: ThreadEngine) -> list[Outcome]:
        with writing_archive(open_store(self._folder / name), overwrite=False) as archive:
            return encode_batch(list(scenes), archive, engine, self._options)

    def _encode_batch(self, stand_ins: list[StandIn]) -> list[Cost | Exception]:
        started = time.perf_counter()
        with _TimedEngine() as engine:
            outcomes = self._run([stand_in.scene for stand_in in stand_ins], "archive", engine)
        serial_seconds = time.perf_counter() - started - engine.wall_seconds
        parallel_seconds = engine.processor_seconds
        done = [(stand_in, each) for stand_in, each in zip(stand_ins, outcomes, strict=True) if each.item]
        if models := {outcome.fields["model"] for _, outcome in done} - self._models:
            # Outside the engine's tasks, training takes most of the time.
            self._models |= models
            self.setup_seconds += serial_seconds
            serial_seconds = 0
        if len(stand_ins) == 1 and stand_ins[0].is_whole:
            # Alone, a small scene is planned before its tasks start. In a batch, one task does it all.
            serial_seconds, parallel_seconds = 0, serial_seconds + parallel_seconds
        total_bytes = sum(stand_in.scene.meta.nbytes for stand_in, _ in done)

        def cost_of(stand_in: StandIn, outcome: Outcome) -> Cost:
            share = stand_in.scene.meta.nbytes / total_bytes
            return Cost(
                *_scaled_bytes(stand_in, str(outcome.item)),
                serial_seconds=share * serial_seconds,
                parallel_seconds=share * parallel_seconds * stand_in.scale + stand_in.reading_seconds,
                max_error=outcome.fields["measured_max_error"],
                rmse=outcome.fields["measured_rmse"],
            )

        return [
            each.cause or cost_of(stand_in, each) for stand_in, each in zip(stand_ins, outcomes, strict=True)
        ]


class _TimedEngine(ThreadEngine):
    """Threads that add up the time from the first of some tasks to the last result."""

    def __init__(self) -> None:
        super().__init__()
        self.wall_seconds = 0.0
        self.processor_seconds = 0.0

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        wall, processor = time.perf_counter(), time.process_time()
        try:
            yield from super().map(function, items)
        finally:
            self.wall_seconds += time.perf_counter() - wall
            self.processor_seconds += time.process_time() - processor

    def map_python(
        self, function: Callable[[Item], Result], items: Iterable[Item], count: int
    ) -> Iterator[Result]:
        # The time of other processes would not be counted, and that of training between results must not be.
        yield from list(self.map(function, list(items)))


def _scaled_bytes(stand_in: StandIn, item_path: str) -> tuple[float, float, float]:
    """Give the sizes of the source's Item, of its assets and of its exact layer, from the product of its stand-in."""
    item = read_document(item_path)
    document_bytes = os.path.getsize(item_path)
    asset_bytes: float = item_bytes(item) - document_bytes
    exact_bytes: float = item.properties.get(EXACT_SIZE, 0)
    if stand_in.is_whole:
        return document_bytes, asset_bytes, exact_bytes

    source, patches = stand_in.source_meta, stand_in.scene.meta
    sizes = {key: asset["file:size"] for key, asset in item.assets.items()}
    asset_bytes += _further_tile_bytes(stand_in, item.asset_href("residual"), container.RESIDUAL)
    if exact_bytes:
        further = _further_tile_bytes(stand_in, item.asset_href(EXACT_KEY), container.EXACT)
        asset_bytes += further
        exact_bytes += further
    codes = RasterScene(item.asset_href("codes"), "GTiff")
    if codes.meta.height < patches.height:  # Much of a reduced copy is its header, which does not grow.
        asset_bytes += deflated_bytes(codes.read()) * (stand_in.scale - 1)
    else:
        asset_bytes += _codes_bytes(codes, source) * stand_in.scale - sizes["codes"]
    shown = stand_in.scale * math.pow(_thumbnail_step(patches) / _thumbnail_step(source), 2)
    return document_bytes, asset_bytes + sizes["thumbnail"] * (shown - 1), exact_bytes


def _further_tile_bytes(stand_in: StandIn, path: str, kind: bytes) -> float:
    """Give how much larger a container of tiles will be for the source than it is for the stand-in."""
    sections = container.Container.from_bytes(Path(path).read_bytes(), kind)
    tiles = Tiling.for_shape(*stand_in.scene.shape)
    names = [name for number, _ in tiles for name in tile_sections(number, MAX_GROUPS) if name in sections]
    tile_bytes = sum(len(sections.read(name)) for name in names)
    n_tiles = len(Tiling.for_shape(*stand_in.source_meta.shape))
    return tile_bytes * (stand_in.scale - 1) + _EMPTY_TILE_BYTES * n_tiles


def _codes_bytes(codes: Scene, source: Metadata) -> int:
    """Give the size of a stand-in's codes when they are stored as those of its source will be.

    A stand-in is one patch wide, so most of each block of its own COG is padding, which adds up to a quarter.
    Its rows are therefore joined until they fill a block as far as the source's do.
    """
    n_codes, height, width = codes.shape
    options = codes_cog_options(replace(codes.meta, height=source.height, width=source.width))
    joined = np.clip(min(source.width, options["blocksize"]) // width, 1, height)
    samples = codes.read()[:, : height - height % joined].reshape(n_codes, -1, joined * width)
    meta = replace(codes.meta, height=samples.shape[1], width=samples.shape[2])
    with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder:
        path = Path(folder, "codes.tif")
        with cog_writer(path, meta, **options) as cog:
            cog.write(samples, Window(0, 0, meta.width, meta.height))
        return round(path.stat().st_size * height / (joined * meta.height))


def _thumbnail_step(meta: Metadata) -> int:
    return Thumbnail.of(meta, np.ones(len(meta.bands), bool)).step
