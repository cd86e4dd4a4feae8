"""Writes one scene's codes, residual and thumbnail."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec import container
from stac_hsi_ae.codec.aim import next_setting
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.grid_fit import choose_grid
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.planner import Planner
from stac_hsi_ae.codec.request import Request, one_or_list
from stac_hsi_ae.codec.study import Study
from stac_hsi_ae.codec.tile import Block, Errors, Prepared, Promise, encode_tile, hash_values
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene, moved
from stac_hsi_ae.scene.cog import cog_writer
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.parallel import map_windows
from stac_hsi_ae.workflows import assets
from stac_hsi_ae.workflows.assets import Tiling
from stac_hsi_ae.workflows.sections import Head, Seal, codes_metadata, product_fields
from stac_hsi_ae.workflows.shared_model import SharedModel, sample_codes
from stac_hsi_ae.workflows.studying import study_scene
from stac_hsi_ae.workflows.thumbnail import Thumbnail

_RMSE_PASSES = 6
_COG_BLOCK = 512


@dataclass(frozen=True)
class Written:
    files: dict[str, Path]
    codes_meta: Metadata
    fields: dict[str, Any]


@dataclass(frozen=True)
class _Tile:
    number: int
    window: Window
    payload: bytes
    codes: np.ndarray
    errors: Errors
    source_hash: int
    picture: np.ndarray


@dataclass(frozen=True)
class _Encoder:
    """Encodes the tiles of one chunk. It runs on threads and on Spark executors, which read for themselves."""

    scene: Scene
    tiling: Tiling
    model: Model
    plan: Plan
    promise: Promise
    thumbnail: Thumbnail

    def __call__(self, chunk: Window) -> list[_Tile]:
        samples, mask = self.scene.read(chunk), self.scene.read_mask(chunk)
        tiles = []
        for number, window in self.tiling.within(chunk):
            where = moved(window, chunk, -1).toslices()
            own, own_mask = (
                np.ascontiguousarray(samples[:, *where]),
                None if mask is None else mask[where].copy(),
            )
            tiles.append(
                self._encode(number, window, Block(own, self.scene.validity(own, own_mask), own_mask))
            )
        return tiles

    def _encode(self, number: int, window: Window, block: Block) -> _Tile:
        tile = Prepared.of(block, self.plan.lattice, self.promise)
        codes = _tile_codes(self.model, self.plan.grid, tile)
        payload, errors = encode_tile(self.plan, self.promise, tile, codes)
        picture = self.thumbnail.pick(block, window)
        return _Tile(number, window, payload, codes, errors, hash_values(block.samples, block.mask), picture)


def _tile_codes(model: Model, grid: CodeGrid, tile: Prepared) -> np.ndarray:
    """The codes (code, row, column) as stored."""
    bands, *shape = tile.levels.shape
    pixels = tile.block.samples.reshape(bands, -1)
    usable = np.broadcast_to(True, pixels.shape) if tile.usable is None else tile.usable.reshape(bands, -1)
    filled = usable[0] if tile.usable is None else np.asarray(usable.any(axis=0))
    if not filled.all():
        pixels, usable = pixels.compress(filled, axis=1), usable.compress(filled, axis=1)
    codes = np.full((model.n_components, len(filled)), grid.nodata, grid.dtype)
    codes[:, filled] = grid.store(model.transform(pixels.T, usable.T))
    return codes.reshape(-1, *shape)


class _Writer:
    def __init__(self, scene: Scene, shared: SharedModel, study: Study, folder: Path, engine: Engine) -> None:
        self._scene, self._shared, self._engine = scene, shared, engine
        self._tiling = Tiling.for_shape(*scene.shape)
        self._grid = choose_grid(study, shared.decoder, sample_codes(shared.model, study))
        self._thumbnail = Thumbnail.of(scene.meta, study.live)
        self.files = {
            "codes": folder / "codes.tif",
            "residual": folder / "residual.hsr",
            "thumbnail": folder / "thumbnail.png",
        }
        self.codes_meta = codes_metadata(scene.meta, self._grid)

    def planner(self, study: Study) -> Planner:
        codes = _tile_codes(self._shared.model, self._grid, study.sample)
        return Planner(study, self._shared.decoder, self._grid, codes)

    def _tiles(self, plan: Plan, promise: Promise, progress: bool | None) -> Iterator[_Tile]:
        scene, tiling = self._scene, self._tiling
        encoder = _Encoder(scene, tiling, self._shared.model, plan, promise, self._thumbnail)
        share = scene.meta.nbytes // (2 * self._engine.parallelism)
        chunks = scene.chunks((tiling.rows, tiling.columns), min(share, 32 << 20))
        with bar(len(tiling), f"Encoding {scene.name}", "tile", progress) as shown:
            for tiles in self._engine.map(encoder, chunks):
                yield from tiles
                shown.update(len(tiles))

    def write(
        self, plan: Plan, study: Study, summary: dict[str, Any], progress: bool | None
    ) -> dict[str, Any]:
        """Write all three files, replacing those of an earlier pass. Returns the product's fields."""
        scene, tiling = self._scene, self._tiling
        hashes, errors, pictures = np.zeros(len(tiling), np.uint64), [Errors()] * len(tiling), []
        decoder, nodata = self._shared.decoder, np.nan if scene.meta.nodata is None else scene.meta.nodata
        dead = np.flatnonzero(~study.live).tolist()
        fills = {band: float(study.promise.fills.get(band, nodata)) for band in dead}
        head = Head(scene.meta, tiling, decoder.digest, summary, fills)
        with self.files["residual"].open("wb") as file:
            residual = container.ContainerWriter(
                file, container.RESIDUAL, len(tiling) + len(assets.OTHER_SECTIONS)
            )
            residual.add("scene", head.to_bytes())
            residual.add("plan", plan.to_bytes())
            with cog_writer(self.files["codes"], self.codes_meta, **_cog_options(self.codes_meta)) as cog:
                for tile in self._tiles(plan, study.promise, progress):
                    residual.add(assets.tile_section(tile.number), tile.payload)
                    cog.write(tile.codes, tile.window)
                    hashes[tile.number], errors[tile.number] = tile.source_hash, tile.errors
                    pictures.append((tile.window, tile.picture))
            total = sum(errors, Errors())
            digests = assets.file_digest(self.files["codes"]), assets.source_digest(hashes)
            combined = None
            if (inherited := scene.inherited_error()) is not None:
                combined = one_or_list(inherited + summary.get("max_error", total.largest))
            seal = Seal(*digests, total.rmse, total.largest, combined)
            residual.add("seal", seal.to_bytes())
            residual.finish()
        self._thumbnail.write(self.files["thumbnail"], pictures)
        size = sum(self.files[key].stat().st_size for key in ("codes", "residual")) + len(decoder.data)
        return product_fields(head, seal, decoder, size)


def _cog_options(meta: Metadata) -> dict[str, Any]:
    side = max(meta.height, meta.width)
    if side <= _COG_BLOCK:
        return {"blocksize": max(128, -(-side // 16) * 16), "overviews": False, "predictor": 2, "level": 9}
    # The half-size overview is left out: it alone would add over a quarter to the file. The top levels of
    # deflate would take longer than the whole residual does.
    factors = [4 << power for power in range(max(1, ((side - 1) // _COG_BLOCK).bit_length() - 1))]
    return {
        "blocksize": _COG_BLOCK,
        "overviews": factors,
        "predictor": 2,
        "level": 6,
        "num_threads": "all_cpus",
    }


def _summary(request: Request, study: Study) -> dict[str, Any]:
    summary: dict[str, Any] = {"mode": request.mode}
    if request.mode == "rmse":
        summary["target_rmse"] = request.rmse
    elif request.mode != "codes-only":
        summary["max_error"] = one_or_list(study.promise.bounds)
    return summary


def write_product(
    scene: Scene,
    shared: SharedModel,
    request: Request,
    folder: Path,
    engine: Engine,
    progress: bool | None = None,
) -> Written:
    study = study_scene(scene, request, keep=False)
    writer, summary = _Writer(scene, shared, study, folder, engine), _summary(request, study)
    if request.mode == "rmse":
        fields = _write_to_rmse(scene, writer, study, summary, progress)
    else:
        planner = writer.planner(study)
        plan = planner.codes_only if request.mode == "codes-only" else planner.bounded(map_windows)
        fields = writer.write(plan, study, summary, progress)
    return Written(writer.files, writer.codes_meta, fields)


def _write_to_rmse(
    scene: Scene, writer: _Writer, study: Study, summary: dict[str, Any], progress: bool | None
) -> dict[str, Any]:
    """The sample predicts the scene's RMSE only roughly, so each pass corrects the next one's aim."""
    target, planner = summary["target_rmse"], writer.planner(study)
    aim, tried = target * (0.9999 if study.is_whole_scene else 0.99), []
    for _ in range(_RMSE_PASSES):
        plan, expected = planner.for_rmse(aim)
        fields = writer.write(plan, study, summary, progress)
        if fields["measured_rmse"] <= target:
            break
        tried.append((min(aim, expected or aim), fields["measured_rmse"]))
        aim = next_setting(tried, 0.99 * target)
    else:
        # Finer than the transform stage can resolve. A bound on every error bounds their RMS as well.
        study = study_scene(scene, Request(max_error=target), keep=False)
        return writer.write(writer.planner(study).bounded(), study, summary, progress)

    # With the axes kept, the RMSE rises smoothly with their step.
    tried = [(1.0, fields["measured_rmse"])]
    while plan.transform and not 0.98 * target <= fields["measured_rmse"] <= target:
        last = len(tried) > _RMSE_PASSES
        safest = max((rmse, factor) for factor, rmse in tried if rmse <= target)[1]
        factor = safest if last else next_setting(tried, 0.99 * target)
        fields = writer.write(
            replace(plan, transform=plan.transform.coarser(factor)), study, summary, progress
        )
        tried.append((factor, fields["measured_rmse"]))
        if last:
            break
    return fields
