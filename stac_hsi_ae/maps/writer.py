"""From a function of pixels to COGs and their Item, tile by tile."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage, tracking
from stac_hsi_ae.catalog import items
from stac_hsi_ae.catalog.documents import Json, is_document
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.features import Inputs, view
from stac_hsi_ae.maps.layers import Layer
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.gdal.cog import cog_writer
from stac_hsi_ae.sources.item_extent import item_footprint, item_time
from stac_hsi_ae.sources.opening import one_item, open_scene
from stac_hsi_ae.sources.outputs import Output

# Features (n, n_features) to an (n, bands) array for each layer.
Function = Callable[[np.ndarray], Sequence[np.ndarray]]
_PIXELS_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class MapResult:
    """What an analysis wrote and found. ``apply`` takes its ``estimator`` to further scenes."""

    path: Path
    item: Path
    estimator: Any
    metrics: dict[str, float]
    report: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.report}\nWrote {self.path} and {self.item.name}".lstrip("\n")


class Job:
    """One analysis of one scene. The output is checked on opening, before any work is done."""

    def __init__(
        self,
        name: str,
        source: Any,
        output: storage.Href,
        overwrite: bool,
        progress: bool | None,
        **opening: Any,
    ) -> None:
        self.name, self.overwrite, self.progress = name, overwrite, progress
        self.output = storage.local_path(output)
        if self.output.suffix.lower() not in (".tif", ".tiff"):
            raise HsiAeError(f"the result is a Cloud Optimized GeoTIFF, so {self.output} must end in .tif")
        self.item = self.output.with_suffix(".json")
        self.scene = open_scene(source, **opening)
        stated = source if is_document(source) else self.scene.href
        self.origin = one_item(stated) if stated is not None and is_document(stated) else None
        self._sources: list[Any] = [self.scene, *([self.origin] if self.origin else [])]
        self._guard([self.output, self.item])

    def also_reads(self, files: Iterable[str]) -> None:
        self._sources += files
        self._guard([self.output, self.item])

    def write(
        self,
        estimator: Any,
        inputs: Inputs,
        function: Function,
        layers: Sequence[Layer],
        engine: Engine,
        metrics: Mapping[str, float],
        report: str = "",
    ) -> MapResult:
        """Write every layer and the Item, or nothing, and log them if an MLflow run is active."""
        about = {"estimator": " ".join(repr(estimator).split()), "on": inputs.on}
        viewed = view(self.scene, inputs.on)
        sidecar = Path(f"{self.output}.aux.xml")
        self._guard([sidecar, *(layer.path(self.output) for layer in layers)])
        windows = viewed.chunks(workers=engine.parallelism)
        with storage.staged(self.output, self.overwrite) as main:
            with ExitStack() as stack:
                writers = [
                    stack.enter_context(
                        cog_writer(layer.path(main), layer.on_grid(self.scene.meta), colormap=layer.colormap)
                    )
                    for layer in layers
                ]
                shown = stack.enter_context(bar(len(windows), self.name, "chunk", self.progress))
                results = engine.map(partial(_map_window, viewed, inputs, function, layers), windows)
                for window, blocks in zip(windows, results, strict=True):
                    for writer, block in zip(writers, blocks, strict=True):
                        writer.write(block, window)
                    shown.update()
            if layers[0].classes:
                main.with_name(sidecar.name).write_bytes(layers[0].sidecar())
            main.with_suffix(".json").write_bytes(items.to_bytes(self._describe(main, layers, about)))
        if not layers[0].classes:
            sidecar.unlink(missing_ok=True)  # it describes the file that was replaced
        files = [self.item, *(layer.path(self.output) for layer in layers)]
        tracking.log_result(self.name, {"source": self.scene.href, **about}, metrics, files)
        return MapResult(self.output, self.item, estimator, dict(metrics), report)

    def _guard(self, paths: Sequence[Path]) -> None:
        Output(self.output, self.overwrite, self._sources, [path.name for path in paths])

    def _describe(self, main: Path, layers: Sequence[Layer], about: Json) -> Json:
        meta = self.scene.meta
        geometry, bbox = item_footprint(self.scene, self.origin)
        settings = ", ".join(f"{key}={value}" for key, value in about.items())
        return items.build_item(
            items.safe_id(f"{self.scene.name}_{self.output.stem}"),
            geometry=geometry,
            bbox=bbox,
            time=item_time(self.scene, self.origin, None)[0],
            assets={layer.key: layer.asset(layer.path(main)) for layer in layers},
            properties={
                **items.projection_fields(meta.crs, meta.transform, meta.height, meta.width),
                "processing:lineage": storage.redact(f"stac-hsi-ae {self.name}: {settings}"),
            },
            derived_from=self.scene.href,
        )


def _map_window(
    viewed: Scene, inputs: Inputs, function: Function, layers: Sequence[Layer], window: Window
) -> list[np.ndarray]:
    pixels = viewed.read_pixels(window)
    samples, valid = pixels.values, pixels.valid
    blocks = [np.full((len(layer.names), len(samples)), layer.nodata, layer.dtype) for layer in layers]
    for start in range(0, len(samples), _PIXELS_AT_ONCE):
        rows = slice(start, start + _PIXELS_AT_ONCE)
        features, usable = inputs.prepare(viewed, samples[rows], None if valid is None else valid[rows])
        if len(features):
            for block, values in zip(blocks, function(features), strict=True):
                block[:, rows][:, usable] = np.reshape(values, (len(features), -1)).T
    return [block.reshape(-1, window.height, window.width) for block in blocks]
