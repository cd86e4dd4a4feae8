"""Writing one scene's codes, residual and thumbnail, and any exact layer."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stac_hsi_ae.catalog.provenance import EXACT_KEY
from stac_hsi_ae.codec import container
from stac_hsi_ae.codec.fit.coded_planner import CodedPlanner
from stac_hsi_ae.codec.fit.operating_point import outlier_bound
from stac_hsi_ae.codec.fit.planner import Planner
from stac_hsi_ae.codec.fit.request import Request, one_or_list
from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.measuring import Errors
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.engine.cores import map_threads, release_memory
from stac_hsi_ae.product.assets import file_digest, source_digest
from stac_hsi_ae.product.chunks import ChunkEncoder
from stac_hsi_ae.product.codes_asset import CodesAsset, codes_cog_options
from stac_hsi_ae.product.exact import LAYER_FILE, LayerWriter
from stac_hsi_ae.product.format import (
    HEADER_SECTION,
    OTHER_SECTIONS,
    PLAN_SECTION,
    TRAILER_SECTION,
    Tiling,
    tile_sections,
)
from stac_hsi_ae.product.rate_control import write_to_rmse
from stac_hsi_ae.product.rate_model import has_code_stage
from stac_hsi_ae.product.sampling import EncodedSample, sample_scene
from stac_hsi_ae.product.sections import Header, Trailer
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.product.thumbnail import Thumbnail, write_png
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.geolocation import must_be_lossless
from stac_hsi_ae.scene.formats.gdal.cog import cog_writer
from stac_hsi_ae.scene.metadata import Metadata

_FILE_NAMES = {"codes": "codes.tif", "residual": "residual.hsr", "thumbnail": "thumbnail.png"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProductFiles:
    """A product's own files, before they are stored in an archive.

    Attributes
    ----------
    paths : dict
        The local path of the codes, the residual, the thumbnail and any exact layer, by asset key.
    codes_meta : Metadata
        The metadata of the codes file.
    source_digest : str
        The digest of the samples that were coded.
    """

    paths: dict[str, Path]
    codes_meta: Metadata
    source_digest: str


def write_product(
    scene: Scene,
    model: SharedModel,
    request: Request,
    folder: Path,
    engine: Engine,
    *,
    encoded_sample: EncodedSample | None = None,
    progress: bool | None = None,
    keep_exact: bool = False,
) -> ProductFiles:
    """Encode a scene. Nothing is read back.

    Parameters
    ----------
    scene : Scene
        The source.
    model : SharedModel
        The model that gives the codes.
    request : Request
        The error that is asked for.
    folder : Path
        An empty local folder to write in.
    engine : Engine
        The workers that encode the scene's chunks.
    encoded_sample : EncodedSample, optional
        The sample of this scene for this request and model, if ``prepare_model`` has drawn it already.
    progress : bool, optional
        Whether to show a progress bar. By default it shows on a terminal.
    keep_exact : bool, default=False
        Whether to write the exact layer too.

    Returns
    -------
    ProductFiles
        The files that were written.
    """
    if encoded_sample is None:
        encoded_sample = EncodedSample.of(sample_scene(scene, request, model.noise), model.model)
    if request.mode != "lossless" and must_be_lossless(scene):  # Its sample has the request changed.
        _log.warning("%s holds geolocation or masks, so it is kept losslessly", scene.name)
        keep_exact = False
    writer = _ProductWriter(scene, model, encoded_sample, folder, engine, progress, keep_exact)
    sample = encoded_sample.sample
    if sample.request.rmse:  # which is in stored units
        _write_with_rmse(writer, encoded_sample, sample.request.rmse)
    elif sample.request.mode == "codes-only":
        writer.write(encoded_sample.planner(model.decoder).codes_only, sample)
    else:
        _write_bounded(writer, encoded_sample)
    return ProductFiles(writer.paths, writer.codes_asset.meta, writer.source_digest)


def _write_bounded(writer: "_ProductWriter", encoded: EncodedSample) -> None:
    written: list[Plan] = []

    def write(plan: Plan) -> float:
        writer.write(plan, encoded.sample)
        written.append(plan)
        return writer.coded_bytes

    planner = writer.planner(encoded)
    plan = (
        planner.bounded(map_threads, write) if isinstance(planner, Planner) else planner.bounded(map_threads)
    )
    del planner  # It holds large arrays.
    if not (written and written[-1] is plan):
        write(plan)


def _write_with_rmse(writer: "_ProductWriter", encoded: EncodedSample, target: float) -> None:
    write = partial(writer.write, sample=encoded.sample, patched_beyond=outlier_bound(encoded.sample))
    if not write_to_rmse(target, writer.planner(encoded), write, encoded.sample.is_whole_scene):
        # A bound on every error bounds their root mean square as well.
        sample = sample_scene(writer.scene, Request(max_error=target))
        writer.write(writer.planner(EncodedSample.of(sample, writer.model.model)).bounded(), sample)


class _ProductWriter:
    """Holds what stays the same in all passes over a scene."""

    def __init__(
        self,
        scene: Scene,
        model: SharedModel,
        encoded: EncodedSample,
        folder: Path,
        engine: Engine,
        progress: bool | None,
        keep_exact: bool,
    ) -> None:
        self.scene = scene
        self.model = model
        self._engine = engine
        self._progress = progress
        self._tiling = Tiling.for_shape(*scene.shape)
        self._thumbnail = Thumbnail.of(scene.meta, encoded.sample.live, model.picture_means)
        self._bound_fields = _bound_fields(encoded.sample)
        self.paths = {key: folder / name for key, name in _FILE_NAMES.items()}
        if keep_exact:
            self.paths[EXACT_KEY] = folder / LAYER_FILE
        self._has_code_stage = has_code_stage(model.model, encoded.sample)
        self.codes_asset = CodesAsset.of(scene.meta, model.grid, is_reduced=self._has_code_stage)
        self.source_digest = ""  # known after a pass
        self.coded_bytes = 0  # of the last pass's plan and tiles

    def planner(self, encoded: EncodedSample) -> Planner | CodedPlanner:
        """Make a planner for a sample of the scene. It holds large arrays, so it is not kept here."""
        if self._has_code_stage:
            return CodedPlanner(encoded.sample, self.model.decoder, encoded.codes)
        return encoded.planner(self.model.decoder)

    def write(self, plan: Plan, sample: SceneSample, patched_beyond: float = np.inf) -> float:
        """Write all files with a plan made on ``sample``, over any earlier ones, and give the RMSE.

        No error is left above ``patched_beyond``, though the product promises only the sample's bounds.
        """
        promised = sample.error_bounds
        if not sample.is_whole_scene:
            release_memory()
        dead_bands = _dead_bands(sample, self.scene.meta.nodata)
        header = Header(
            self.scene.meta, self._tiling, self.model.decoder.digest, self._bound_fields, dead_bands
        )
        encoder = ChunkEncoder(
            self.scene,
            self._tiling,
            self.model.model,
            plan,
            replace(promised, bounds=np.minimum(promised.bounds, patched_beyond)),
            self._thumbnail,
            self.codes_asset,
        )
        if EXACT_KEY in self.paths:
            encoder = encoder.with_layer(promised.bounds)
        with ExitStack() as files:
            layer = None
            if encoder.layer:
                file = files.enter_context(self.paths[EXACT_KEY].open("wb"))
                layer = LayerWriter(file, encoder.layer, len(self._tiling))
            file = files.enter_context(self.paths["residual"].open("wb"))
            n_sections = len(self._tiling) * len(plan.groups) + len(OTHER_SECTIONS)
            residual = container.ContainerWriter(file, container.RESIDUAL, n_sections)
            residual.add(HEADER_SECTION, header.to_bytes())
            stored_plan = plan.to_bytes()
            residual.add(PLAN_SECTION, stored_plan)
            self.coded_bytes = len(stored_plan)
            trailer = self._write_tiles(encoder, residual, layer)
            residual.add(TRAILER_SECTION, trailer.to_bytes())
            residual.finish()
            if layer:
                layer.finish(trailer.to_bytes())
        self.source_digest = trailer.source_digest
        return trailer.measured_rmse

    def _write_tiles(
        self, encoder: ChunkEncoder, residual: container.ContainerWriter, layer: LayerWriter | None
    ) -> Trailer:
        """Add every tile to the residual and any layer, write the codes and the thumbnail, and sum all up."""
        scene, tiling = self.scene, self._tiling
        chunks = scene.chunks(tile=(tiling.rows, tiling.columns))
        # These are kept by tile number, so that their totals do not depend on how the scene is chunked.
        source_hashes = np.zeros(len(tiling), np.uint64)
        errors = [Errors()] * len(tiling)
        picture = self._thumbnail.blank_picture()
        codes_meta = self.codes_asset.file_meta
        with (
            cog_writer(self.paths["codes"], codes_meta, **codes_cog_options(codes_meta)) as cog,
            bar(len(tiling), f"Encoding {scene.name}", "tile", self._progress) as progress_bar,
        ):
            for chunk, (tiles, codes) in zip(chunks, self._engine.map(encoder, chunks), strict=True):
                cog.write(codes, self.codes_asset.window_of(chunk))
                for tile in tiles:
                    names = tile_sections(tile.number, len(tile.sections))
                    for name, section in zip(names, tile.sections, strict=True):
                        residual.add(name, section)
                        self.coded_bytes += len(section)
                    if layer:
                        layer.add(tile.number, tile.exact_payload, tile.source_hash)
                    source_hashes[tile.number] = tile.source_hash
                    errors[tile.number] = tile.errors
                    picture.paste(tile.thumbnail_piece, tile.window)
                progress_bar.update(len(tiles))
        write_png(self.paths["thumbnail"], picture)
        total = sum(errors, Errors())
        return Trailer(
            codes_digest=file_digest(self.paths["codes"]),
            source_digest=source_digest(source_hashes),
            measured_rmse=total.rmse,
            measured_max_error=total.largest,
            combined_max_error=self._combined_max_error(total.largest),
        )

    def _combined_max_error(self, measured_max_error: float) -> float | list[float] | None:
        """Add this product's bound to that of its source, if the source is a product too."""
        inherited = self.scene.inherited_error()
        if inherited is None:
            return None
        return one_or_list(inherited + self._bound_fields.get("max_error", measured_max_error))


def _bound_fields(sample: SceneSample) -> dict[str, Any]:
    """State the mode and its bound, as the header and the Item record them."""
    request = sample.request
    if request.mode == "rmse":
        # The target may be one of NumPy's numbers, which JSON does not take.
        return {"mode": request.mode, "target_rmse": np.asarray(request.rmse).item()}
    if request.mode == "codes-only":
        return {"mode": request.mode}
    return {"mode": request.mode, "max_error": one_or_list(sample.error_bounds.bounds)}


def _dead_bands(sample: SceneSample, nodata: float | None) -> dict[int, float]:
    """Find the value of each band without signal: its one valid value, or else nodata."""
    no_value = np.nan if nodata is None else nodata
    fills = sample.error_bounds.fills
    return {band: float(fills.get(band, no_value)) for band in np.flatnonzero(~sample.live).tolist()}
