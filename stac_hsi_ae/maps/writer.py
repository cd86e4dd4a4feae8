"""Writing a map, chunk by chunk, as COGs and their STAC Item."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import items
from stac_hsi_ae.catalog.documents import Json, is_document
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.features import feature_raster
from stac_hsi_ae.maps.layers import Layer, layer_file_name
from stac_hsi_ae.maps.run_log import log_to_run
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import SIDECAR_SUFFIXES
from stac_hsi_ae.scene.formats.gdal.cog import cog_writer
from stac_hsi_ae.sources.finding import FoundSource, one_item
from stac_hsi_ae.sources.item_extent import item_footprint, item_time
from stac_hsi_ae.sources.outputs import Input, Output

if TYPE_CHECKING:  # scikit-learn is slow to import, and detect writes its maps without it.
    from sklearn.base import BaseEstimator

    from stac_hsi_ae.maps.estimator import SceneEstimator
    from stac_hsi_ae.maps.predictor import Predictor

# A window of a map, and a (band, row, column) block of each of its layers.
Piece = tuple[Window, Sequence[np.ndarray]]


@dataclass(frozen=True, eq=False)
class MapResult:
    """What ``apply``, ``cluster``, ``classify`` or ``unmix`` wrote and found. Printing it shows the report.

    Attributes
    ----------
    path : Path or str
        The map: a Path if it is local, and otherwise its URL.
    item : Path or str
        The STAC Item beside it, which also lists any further layers.
    estimator : SceneEstimator or estimator
        The fitted estimator, which ``apply`` takes to further scenes. ``apply`` returns the one it was given.
    metrics : dict of str to float
        The scores. Each function lists its keys.
    report : str
        The findings as text.
    """

    path: Path | str
    item: Path | str
    estimator: "SceneEstimator | BaseEstimator"
    metrics: dict[str, float]
    report: str = field(repr=False)

    def __str__(self) -> str:
        written = f"Wrote {storage.redact(self.path)} and {storage.file_name(self.item)}"
        return f"{self.report}\n{written}" if self.report else written


class MapWriter:
    """Writes one map of one scene. Making it checks every file of the map, before any work is done.

    Parameters
    ----------
    command : str
        The name of the analysis, for the progress bar, the Item and MLflow.
    source : Source
        What the user named, which may be an Item that the map's own inherits its time and place from.
    scene : Scene
        The scene that was opened from it.
    output : str or path-like
        The path or URL of the main layer.
    keys : sequence of str
        The keys of the layers that will be written.
    overwrite : bool
        Whether an earlier map may be replaced.
    progress : bool or None
        Whether to show a progress bar. With None a terminal gets one.
    other_inputs : iterable of Scene, Document, str or path-like
        The files that the analysis reads besides the scene, such as labels.
    batch : Output, optional
        As for ``Output``.
    """

    def __init__(
        self,
        command: str,
        source: FoundSource,
        scene: Scene,
        output: storage.Href,
        keys: Sequence[str],
        overwrite: bool,
        progress: bool | None,
        other_inputs: Iterable[Input] = (),
        batch: Output | None = None,
    ) -> None:
        name = Path(storage.file_name(output))
        if name.suffix.lower() not in (".tif", ".tiff"):
            raise HsiAeError(
                f"the result is a Cloud Optimized GeoTIFF, so {storage.redact(output)} must end in .tif"
            )
        self._command = command
        self._scene = scene
        self._progress = progress
        self._item_name = f"{name.stem}.json"
        self._layer_names = {key: layer_file_name(name.name, key) for key in keys}
        document = source if is_document(source) else scene.href
        self._source_item = one_item(document) if document is not None and is_document(document) else None

        inputs: list[Input] = [scene, *other_inputs]
        if self._source_item is not None:
            inputs.append(self._source_item)
        side_files = [self._item_name]
        for layer_name in self._layer_names.values():
            # GDAL would read the class names, overviews and mask of a replaced file as those of the new one.
            side_files += [layer_name, *(layer_name + suffix for suffix in SIDECAR_SUFFIXES)]
        self._output = Output(output, overwrite, inputs, side_files, batch)

    def write(
        self, predictor: "Predictor", engine: Engine, metrics: Mapping[str, float], report: str = ""
    ) -> MapResult:
        """Write every layer and the Item, or else nothing, and log them if an MLflow run is active."""
        settings = predictor.settings
        with closing(self._predict(predictor, engine)) as pieces:
            files = self.write_pieces(predictor.layers, pieces, settings)
        log_to_run(self._command, {"source": self._scene.href, **settings}, metrics, files)
        return MapResult(self._output.href, files[0], predictor.estimator, dict(metrics), report)

    def write_pieces(
        self, layers: Sequence[Layer], pieces: Iterable[Piece], settings: Mapping[str, object]
    ) -> list[Path | str]:
        """Write the layers from pieces that cover the scene, and the Item, or else nothing.

        ``settings`` go into the Item's lineage. The result lists the files, with the Item first.
        """
        with self._output.staged() as main:
            paths = {key: main.with_name(name) for key, name in self._layer_names.items()}
            self._write_layers(layers, pieces, paths)
            if layers[0].legend:
                main.with_name(f"{main.name}.aux.xml").write_bytes(layers[0].aux_xml())
            item = self._build_item(main.stem, layers, paths, settings)
            main.with_name(self._item_name).write_bytes(items.to_bytes(item))
        return [self._output.sibling(name) for name in (self._item_name, *self._layer_names.values())]

    def _predict(self, predictor: "Predictor", engine: Engine) -> Generator[Piece, None, None]:
        raster = feature_raster(
            self._scene, predictor.extractor.on, as_stored=not predictor.extractor.physical
        )
        windows = raster.chunks(workers=engine.parallelism)
        results = engine.map(partial(predictor.predict_window, raster), windows)
        with bar(len(windows), self._command, "chunk", self._progress) as progress_bar:
            for piece in zip(windows, results, strict=True):
                yield piece
                progress_bar.update()

    def _write_layers(
        self, layers: Sequence[Layer], pieces: Iterable[Piece], paths: Mapping[str, Path]
    ) -> None:
        with ExitStack() as stack:
            cogs = []
            for layer in layers:
                cog = cog_writer(paths[layer.key], layer.metadata(self._scene.meta), colormap=layer.colormap)
                cogs.append(stack.enter_context(cog))
            for window, blocks in pieces:
                for writer, block in zip(cogs, blocks, strict=True):
                    writer.write(block, window)

    def _build_item(
        self, name: str, layers: Sequence[Layer], paths: Mapping[str, Path], settings: Mapping[str, object]
    ) -> Json:
        meta = self._scene.meta
        geometry, bbox = item_footprint(self._scene, self._source_item)
        time, _ = item_time(self._scene, self._source_item, None)
        lineage = ", ".join(f"{key}={value}" for key, value in settings.items())
        return items.build_item(
            items.safe_id(f"{self._scene.name}_{name}"),
            geometry=geometry,
            bbox=bbox,
            time=time,
            assets={layer.key: layer.asset(paths[layer.key]) for layer in layers},
            properties={
                **items.projection_fields(meta.crs, meta.transform, meta.height, meta.width),
                "processing:lineage": storage.redact(f"stac-hsi-ae {self._command}: {lineage}"),
            },
            derived_from=self._scene.href,
        )
