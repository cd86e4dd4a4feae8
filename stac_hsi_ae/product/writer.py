"""Writes one scene's codes, residual and thumbnail."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stac_hsi_ae.codec import container
from stac_hsi_ae.codec.fit.aim import next_setting
from stac_hsi_ae.codec.fit.grid import choose_grid
from stac_hsi_ae.codec.fit.planner import Planner
from stac_hsi_ae.codec.fit.request import Request, one_or_list
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.tile import ErrorBounds, Errors
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.engine.cores import map_threads, release_memory
from stac_hsi_ae.product import assets
from stac_hsi_ae.product.assets import Tiling
from stac_hsi_ae.product.chunks import ChunkEncoder, EncodedTile, tile_codes
from stac_hsi_ae.product.sampling import study_scene
from stac_hsi_ae.product.sections import Header, Trailer, codes_metadata, product_fields
from stac_hsi_ae.product.shared_model import SharedModel, sample_codes
from stac_hsi_ae.product.thumbnail import Thumbnail, write_png
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.gdal.cog import CogWriter, cog_writer
from stac_hsi_ae.scene.metadata import Metadata

_RMSE_PASSES = 6
_COG_BLOCK = 512


@dataclass(frozen=True)
class Written:
    files: dict[str, Path]
    codes_meta: Metadata
    fields: dict[str, Any]


class _Writer:
    def __init__(
        self, scene: Scene, shared: SharedModel, study: SceneSample, folder: Path, engine: Engine
    ) -> None:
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

    def planner(self, study: SceneSample) -> Planner:
        codes = tile_codes(self._shared.model, self._grid, study.tile)
        return Planner(study, self._shared.decoder, self._grid, codes)

    def _tiles(
        self, plan: Plan, promise: ErrorBounds, cog: CogWriter, progress: bool | None
    ) -> Iterator[EncodedTile]:
        """Encode every tile, writing the codes on the way."""
        scene, tiling = self._scene, self._tiling
        encoder = ChunkEncoder(scene, tiling, self._shared.model, plan, promise, self._thumbnail)
        chunks = scene.chunks(tile=(tiling.rows, tiling.columns))
        with bar(len(tiling), f"Encoding {scene.name}", "tile", progress) as shown:
            for chunk, (tiles, codes) in zip(chunks, self._engine.map(encoder, chunks), strict=True):
                cog.write(codes, chunk)
                yield from tiles
                shown.update(len(tiles))

    def write(
        self, plan: Plan, study: SceneSample, summary: dict[str, Any], progress: bool | None
    ) -> dict[str, Any]:
        """Write all three files, replacing those of an earlier pass. Returns the product's fields."""
        if not study.is_whole_scene:
            release_memory()
        scene, tiling = self._scene, self._tiling
        hashes, errors = np.zeros(len(tiling), np.uint64), [Errors()] * len(tiling)
        picture = self._thumbnail.blank_picture()
        decoder, nodata = self._shared.decoder, np.nan if scene.meta.nodata is None else scene.meta.nodata
        dead = np.flatnonzero(~study.live).tolist()
        fills = {band: float(study.error_bounds.fills.get(band, nodata)) for band in dead}
        head = Header(scene.meta, tiling, decoder.digest, summary, fills)
        with self.files["residual"].open("wb") as file:
            residual = container.ContainerWriter(
                file, container.RESIDUAL, len(tiling) + len(assets.OTHER_SECTIONS)
            )
            residual.add("scene", head.to_bytes())
            residual.add("plan", plan.to_bytes())
            with cog_writer(self.files["codes"], self.codes_meta, **_cog_options(self.codes_meta)) as cog:
                for tile in self._tiles(plan, study.error_bounds, cog, progress):
                    residual.add(assets.tile_section(tile.number), tile.payload)
                    hashes[tile.number], errors[tile.number] = tile.source_hash, tile.errors
                    picture.paste(tile.picture, tile.window)
            total = sum(errors, Errors())
            digests = assets.file_digest(self.files["codes"]), assets.source_digest(hashes)
            combined = None
            if (inherited := scene.inherited_error()) is not None:
                combined = one_or_list(inherited + summary.get("max_error", total.largest))
            seal = Trailer(*digests, total.rmse, total.largest, combined)
            residual.add("seal", seal.to_bytes())
            residual.finish()
        write_png(self.files["thumbnail"], picture)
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
        "level": 6 if meta.nbytes < 16 << 20 else 4,
        "num_threads": "all_cpus",
    }


def _summary(request: Request, study: SceneSample) -> dict[str, Any]:
    summary: dict[str, Any] = {"mode": request.mode}
    if request.mode == "rmse":
        summary["target_rmse"] = request.rmse
    elif request.mode != "codes-only":
        summary["max_error"] = one_or_list(study.error_bounds.bounds)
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
        plan = planner.codes_only if request.mode == "codes-only" else planner.bounded(map_threads)
        del planner
        fields = writer.write(plan, study, summary, progress)
    return Written(writer.files, writer.codes_meta, fields)


def _write_to_rmse(
    scene: Scene, writer: _Writer, study: SceneSample, summary: dict[str, Any], progress: bool | None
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
