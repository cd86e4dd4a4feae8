"""Taking sources through encoding into an archive: large scenes by tile, small ones side by side."""

import datetime as dt
import errno
import math
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.archive.model_choice import Models
from stac_hsi_ae.archive.outcomes import Outcome
from stac_hsi_ae.archive.product_item import describe
from stac_hsi_ae.catalog import provenance
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json
from stac_hsi_ae.catalog.items import safe_id
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.engine import Engine, ThreadEngine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.product.writer import Written, write_product
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.base import HASHED_WHOLE, Scene, stem
from stac_hsi_ae.sources.opening import open_scene, source_label

# A scene up to this size is one task, whose files come back in memory.
SMALL_BYTES = 32 << 20
# Scenes are opened a group at a time, which bounds open files and memory.
SCENES_A_WORKER = 32
GROUP_BYTES = 256 << 20
SCENES_TO_TRAIN_ON = 16
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Settings:
    request: Request
    components: int | None
    model: Model | None
    datetime: dt.datetime | None
    options: Json  # as recorded in the Item
    opening: Json  # for open_scene
    sign: Callable[[str], str]
    progress: bool | None


@dataclass(frozen=True)
class _Job:
    outcome: Outcome
    scene: Scene
    origin: Document | None
    model: SharedModel
    record: Json


class Batch:
    def __init__(self, archive: ArchiveWriter, engine: Engine, settings: Settings) -> None:
        self._archive, self._engine, self._settings = archive, engine, settings
        self._models = Models(settings.request, settings.model, settings.components)

    def run(self, sources: list[Any]) -> list[Outcome]:
        self._sources = sources
        outcomes = [Outcome(source_label(source), "failed") for source in sources]
        # Where every Item is to be replaced, no codes remain to compare with, and a new model suits better.
        if not self._archive.would_replace_all([_name(source) for source in sources]):
            self._models.adopt(self._archive)
        shown = self._settings.progress if len(sources) > 1 else False
        with bar(len(sources), "scenes", "scene", shown) as self._bar:
            group: list[_Job] = []
            for source, outcome in zip(sources, outcomes, strict=True):
                with self._guard(outcome):
                    job = self._plan(source, outcome)
                    if job and len(sources) > 1 and job.scene.meta.nbytes <= SMALL_BYTES:
                        group.append(job)
                    elif job:
                        self._encode_by_tile(job)
                if self._is_full(group):
                    self._encode_side_by_side(group)
                    group = []
            self._encode_side_by_side(group)
        return outcomes

    def _is_full(self, group: list[_Job]) -> bool:
        held = sum(job.scene.meta.nbytes for job in group)
        workers = self._engine.parallelism
        return len(group) >= SCENES_A_WORKER * workers or (held > GROUP_BYTES and len(group) >= workers)

    @contextmanager
    def _guard(self, outcome: Outcome) -> Iterator[None]:
        """No failure of one scene may cost the others. A full disk would fail them all."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _NO_ROOM:
                advice = "make room and run the command again; finished products are kept"
                raise OSError(
                    error.errno, f"{error.strerror} while encoding {outcome.source}; {advice}"
                ) from error
            # Its frames would keep the scene's arrays alive.
            traceback.clear_frames(error.__traceback__)
            outcome.cause = error
            self._bar.update()

    def _plan(self, source: Any, outcome: Outcome) -> _Job | None:
        settings = self._settings
        scene = open_scene(source, sign=settings.sign, **settings.opening)
        name = safe_id(scene.name)
        if scene.href and os.path.realpath(scene.href) == os.path.realpath(self._archive.href(name)):
            raise HsiAeError(
                "it is an Item of the output, and sources are never changed; choose another output"
            )
        identity = _identity(scene, settings.opening)
        earlier = self._archive.earlier(name, identity["state"])
        if earlier and self._archive.stands(earlier, provenance.other_options(earlier, settings.options)):
            self._settle(outcome, "skipped", earlier)
            return None
        origin = source if isinstance(source, Document) else None
        record = {"options": settings.options, "source": identity}
        others = self._some_scenes() if scene.meta.nbytes <= SMALL_BYTES and len(self._sources) > 1 else ()
        return _Job(outcome, scene, origin, self._models.choose(scene, others), record)

    def _some_scenes(self) -> Iterator[Scene]:
        for source in self._sources[:: math.ceil(len(self._sources) / SCENES_TO_TRAIN_ON)]:
            with suppress(Exception):  # it fails in its own turn
                yield open_scene(source, sign=self._settings.sign, **self._settings.opening)

    def _encode_by_tile(self, job: _Job) -> None:
        with tempfile.TemporaryDirectory(dir=self._archive.scratch) as folder:
            request, progress = self._settings.request, self._settings.progress
            self._finish(
                job, write_product(job.scene, job.model, request, Path(folder), self._engine, progress)
            )

    def _encode_side_by_side(self, group: list[_Job]) -> None:
        tasks = [(job.scene, job.model, self._settings.request) for job in group]
        results: Any = self._engine.map_python(_encode_alone, tasks)
        with closing(results):
            for job, result in zip(group, results, strict=True):
                with (
                    self._guard(job.outcome),
                    tempfile.TemporaryDirectory(dir=self._archive.scratch) as folder,
                ):
                    if isinstance(result, Exception):
                        raise result
                    written, contents = result
                    for key, data in contents.items():
                        written.files[key] = Path(folder, written.files[key].name)
                        written.files[key].write_bytes(data)
                    self._finish(job, written)

    def _finish(self, job: _Job, written: Written) -> None:
        item = describe(job.scene, job.origin, written, job.model, self._settings.datetime, job.record)
        model_files = dict(job.model.files().values())
        self._settle(job.outcome, *self._archive.add(item, written.files["codes"].parent, model_files))

    def _settle(self, outcome: Outcome, status: str, item: Json) -> None:
        outcome.status, outcome.id, outcome.item = status, item["id"], self._archive.href(item["id"])
        outcome.fields = {
            key.removeprefix(PREFIX): value
            for key, value in item["properties"].items()
            if key.startswith(PREFIX)
        }
        self._bar.update()


def _encode_alone(task: tuple[Scene, SharedModel, Request]) -> tuple[Written, dict[str, bytes]] | Exception:
    """On a worker, which need not see the output folder."""
    try:
        with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder, ThreadEngine(1) as engine:
            written = write_product(*task, Path(folder), engine, False)
            return written, {key: path.read_bytes() for key, path in written.files.items()}
    except Exception as error:
        return error


def _name(source: Any) -> str:
    """The likely id of a source that is not open yet."""
    if isinstance(source, Document | Scene):
        return safe_id(source.id if isinstance(source, Document) else source.name)
    return safe_id(stem(source) if isinstance(source, str | os.PathLike) else "")


def _identity(scene: Scene, opening: Json) -> Json:
    """Hashes by which a later run knows this source. ``state`` changes whenever the source does."""
    place = storage.redact(scene.href) if scene.href else None
    # Only small local files are fingerprinted by content; two others can agree in size and time by chance.
    by_content = all(
        not storage.is_remote(file) and storage.size(file) <= HASHED_WHOLE for file in scene.files
    )
    companions = {
        key: storage.redact(href) if storage.is_remote(href) else os.path.isfile(href) and storage.size(href)
        for key, href in scene.companion_files.items()
    }
    return {
        **opening,
        "state": provenance.digest(scene.fingerprint(), opening, companions, None if by_content else place),
        "metadata": provenance.digest(metadata_json.to_dict(scene.meta)),
        **({"place": provenance.digest(place, opening)} if place else {}),
    }
