"""Running a detector over scenes: which files it writes, how the work is shared out, and which pixels are best."""

import heapq
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.items import safe_id
from stac_hsi_ae.engine import Engine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.hits import Hit, SearchLog, lowest, pixel_centres, source_id, write_geojson
from stac_hsi_ae.maps.layers import MAIN_KEY, Layer
from stac_hsi_ae.maps.run_log import log_to_run
from stac_hsi_ae.maps.scores import Detection, Scorer
from stac_hsi_ae.maps.targets import Match
from stac_hsi_ae.maps.writer import MapWriter, Piece
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import SIDECAR_SUFFIXES
from stac_hsi_ae.sources.finding import FoundSource
from stac_hsi_ae.sources.outputs import Input, Output

# What the band of each method's map is called.
BAND_NAMES = {"ace": "ace", "mf": "matched_filter", "sam": "spectral_angle", "rx": "rx"}
# One of several scenes is a single task up to this many bytes, since it has too few chunks to share out.
_SMALL_SCENE_BYTES = 32 << 20
# The hits that the report lists.
_REPORTED_HITS = 5

# Windows that cover a scene, each with its scores.
_Scores = Iterable[tuple[Window, np.ndarray]]


@dataclass(frozen=True, eq=False)
class DetectResult:
    """What ``detect`` wrote and found. Printing it shows the report.

    Attributes
    ----------
    maps : dict of str to Path or str
        The COG of scores of each scene, by the scene's id. Its STAC Item lies beside it as NAME.json.
    hits : dict
        The best pixels as a GeoJSON FeatureCollection, in the form that ``similar`` gives, with ``score`` in
        place of ``distance``.
    hits_path : Path, str or None
        The file that holds them.
    report : str
        The findings as text.
    """

    maps: dict[str, Path | str]
    hits: Json = field(repr=False)
    hits_path: Path | str | None
    report: str = field(repr=False)

    def __str__(self) -> str:
        return self.report


class DetectionFiles:
    """The files that ``output`` stands for. Making this checks them all, before any work is done.

    Attributes
    ----------
    ids : list of str
        For each source, an id that no other has, and that can be part of a file's name.
    hits : Output or None
        The GeoJSON.
    maps : list of str
        The name of each source's COG, which lies beside the GeoJSON, or none at all.
    overwrite : bool
        As given.
    """

    def __init__(
        self,
        output: storage.Href | None,
        sources: Sequence[FoundSource],
        inputs: list[Input],
        overwrite: bool,
    ) -> None:
        self.ids = _distinct_ids(sources)
        self.overwrite = overwrite
        self.hits: Output | None = None
        self.maps: list[str] = []
        if output is None:
            return
        name = PurePath(storage.file_name(output))
        if name.suffix.lower() in (".tif", ".tiff"):
            hits = storage.sibling(output, f"{name.stem}.geojson")
            names = (
                [name.name]
                if len(sources) == 1
                else [f"{name.stem}_{scene_id}{name.suffix}" for scene_id in self.ids]
            )
        elif name.suffix.lower() == ".geojson":
            hits, names = os.fspath(output), []
        elif not name.suffix or os.path.isdir(output):
            hits = f"{os.fspath(output).rstrip('/')}/hits.geojson"
            names = [f"{scene_id}.tif" for scene_id in self.ids]
        else:
            raise HsiAeError(
                f"{storage.redact(output)} must end in .tif for a map, in .geojson for the hits, or be a folder"
            )
        self.hits = Output(hits, overwrite, inputs)
        self.maps = names
        stac_items = [f"{PurePath(each).stem}.json" for each in names]
        sidecars = [each + suffix for each in names for suffix in SIDECAR_SUFFIXES]
        self.hits.check_ahead([*names, *stac_items, *sidecars])


class DetectionRun:
    """One run of a detector over some sources, which keeps the ``count`` best pixels of them all."""

    def __init__(
        self,
        detection: Detection,
        sources: Sequence[FoundSource],
        count: int,
        files: DetectionFiles,
        progress: bool | None,
    ) -> None:
        self._detection = detection
        self._sources = sources
        self._count = count
        self._files = files
        self._progress = progress
        self._log = SearchLog()
        self._sign = 1 if detection.method == "sam" else -1  # It makes the best score the lowest.
        self._hits: list[Hit] = []
        self._written: dict[str, list[Path | str]] = {}
        self._band_counts: list[int] = []

    def search(self, opener: Callable[[FoundSource], Scene], engine: Engine) -> None:
        """Score every source and write its map. Small scenes are a task each, and large ones are shared out."""
        large: list[int] = []
        started: deque[tuple[int, Scene]] = deque()

        def small_scenes() -> Iterator[Scene]:
            for index, source in enumerate(self._sources):
                with self._leaving_out(index):
                    if len(self._sources) == 1 or (scene := opener(source)).meta.nbytes > _SMALL_SCENE_BYTES:
                        large.append(index)
                    else:
                        started.append((index, scene))
                        yield scene

        with bar(len(self._sources), "detect", "scene", self._progress) as progress_bar:
            for outcome in engine.map(partial(_score_whole, self._detection), small_scenes()):
                index, scene = started.popleft()
                with self._leaving_out(index):
                    if isinstance(outcome, Exception):
                        raise outcome
                    self._add(index, scene, *outcome)
                progress_bar.update()
            for index in large:
                with self._leaving_out(index):
                    scorer = Scorer(opener(self._sources[index]), self._detection)
                    self._add(index, scorer.scene, scorer.match, scorer.scores(engine, self._progress))
                progress_bar.update()
        self._log.refuse_if_all_left_out(len(self._sources))

    def finish(self) -> DetectResult:
        """Write the hits, and log everything if an MLflow run is active."""
        collection = self._log.feature_collection(self._hits, "score")
        files = [file for written in self._written.values() for file in written]
        hits_path = None
        if self._files.hits is not None:
            write_geojson(self._files.hits, collection)
            hits_path = self._files.hits.href
            files.append(hits_path)
        metrics = {"scenes": len(self._sources), "left_out": len(self._log.left_out)}
        log_to_run("detect", self._detection.settings, metrics, files)
        maps = {scene_id: cog for scene_id, (_, cog) in self._written.items()}
        return DetectResult(maps, collection, hits_path, self._report(files))

    @contextmanager
    def _leaving_out(self, index: int) -> Iterator[None]:
        """Let one of several sources fail without stopping the others."""
        try:
            yield
        except (HsiAeError, OSError) as error:
            if len(self._sources) == 1:
                raise
            self._log.leave_out(self._sources[index], error)

    def _add(self, index: int, scene: Scene, match: Match, scores: _Scores) -> None:
        """Write a scene's map, and merge its best pixels into the hits."""
        scene_id = self._files.ids[index]
        self._log.admit(scene_id, match)
        best: list[Hit] = []

        def pieces() -> Iterator[Piece]:
            for window, block in scores:
                rows, columns = np.divmod(lowest(self._sign * block.ravel(), self._count), window.width)
                found = zip(
                    rows + window.row_off, columns + window.col_off, block[rows, columns], strict=True
                )
                hits = [
                    Hit(scene_id, scene.href, int(row), int(column), float(score))
                    for row, column, score in found
                ]
                best[:] = self._best_of(best + hits)
                yield window, [block[None]]

        files = self._files
        if files.hits and files.maps:
            cog, source = files.hits.sibling(files.maps[index]), self._sources[index]
            writer = MapWriter(
                "detect", source, scene, cog, [MAIN_KEY], files.overwrite, False, batch=files.hits
            )
            layer = Layer(MAIN_KEY, [BAND_NAMES[self._detection.method]])
            self._written[scene_id] = writer.write_pieces([layer], pieces(), self._detection.settings)
        else:
            deque(pieces(), maxlen=0)
        entering = [hit for hit in self._best_of(self._hits + best) if hit.item == scene_id]
        centres = pixel_centres(scene, [(hit.row, hit.column) for hit in entering])
        placed = [hit._replace(geometry=centre) for hit, centre in zip(entering, centres, strict=True)]
        self._hits = self._best_of(self._hits + placed)
        self._band_counts.append(len(match.bands))

    def _best_of(self, hits: list[Hit]) -> list[Hit]:
        return heapq.nsmallest(
            self._count, hits, key=lambda hit: (self._sign * hit.value, hit.item, hit.row, hit.column)
        )

    def _report(self, files: Sequence[Path | str]) -> str:
        target = self._detection.target
        sought = target.library.name if target else "anomalies"
        counts = " to ".join(map(str, sorted({min(self._band_counts), max(self._band_counts)})))
        scenes = f" in {len(self._band_counts)} scenes" if len(self._band_counts) > 1 else ""
        lines = [
            f"{self._detection.method.upper()} for {sought}{scenes} (bands used: {counts}). The best pixels:"
        ]
        for hit in self._hits[:_REPORTED_HITS]:
            lines.append(f"  {hit.value:.4g} in {hit.item} at row {hit.row}, column {hit.column}")
        if any(hit.geometry is None for hit in self._hits):
            lines.append("Hits in a scene that is not georeferenced have a row and a column, and no geometry")
        if len(self._written) > 1:
            lines.append(f"Wrote {len(self._written)} maps, such as {files[1]}, and {files[-1]}")
        elif self._written:
            item, cog, hits = files
            lines.append(f"Wrote {cog}, {storage.file_name(item)} and {storage.file_name(hits)}")
        elif files:
            lines.append(f"Wrote {files[0]}")
        return "\n".join(map(storage.redact, lines))


def _score_whole(detection: Detection, scene: Scene) -> tuple[Match, _Scores] | Exception:
    """Score a small scene in one task, or give the reason why that cannot be done."""
    try:
        scorer = Scorer(scene, detection)
        return scorer.match, list(scorer.scores(None, progress=False))
    except (HsiAeError, OSError) as error:
        return error


def _distinct_ids(sources: Sequence[FoundSource]) -> list[str]:
    """Give each source its id, with a number after one that is taken, in any case of letters."""
    ids: dict[str, str] = {}
    for source in sources:
        scene_id = wanted = safe_id(source_id(source))
        number = 1
        while scene_id.lower() in ids:
            number += 1
            scene_id = f"{wanted}-{number}"
        ids[scene_id.lower()] = scene_id
    return list(ids.values())
