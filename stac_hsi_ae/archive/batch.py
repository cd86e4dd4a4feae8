"""Encoding many sources into an archive: large scenes one by one in chunks, and small ones side by side."""

import tempfile
import time
import traceback
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from tqdm import tqdm

from stac_hsi_ae import storage
from stac_hsi_ae.archive.exact_layer import add_missing_layer
from stac_hsi_ae.archive.identity import (
    find_unchanged,
    metadata_digest,
    refuse_changed_version_1,
    source_identity,
)
from stac_hsi_ae.archive.model_choice import ModelChooser
from stac_hsi_ae.archive.options import BatchOptions
from stac_hsi_ae.archive.outcomes import Outcome
from stac_hsi_ae.archive.product_assets import ProductAssets, Task, write_assets
from stac_hsi_ae.archive.product_item import assemble_item
from stac_hsi_ae.archive.source_files import find_files, take_states
from stac_hsi_ae.catalog.documents import Document, Json, is_file_or_url, read_document
from stac_hsi_ae.catalog.fields import fields_of
from stac_hsi_ae.catalog.items import safe_id
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.delivery.file_state import FileState, SourceChangedError
from stac_hsi_ae.delivery.keep import DISK_FULL
from stac_hsi_ae.engine import Engine, ThreadEngine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.sampling import spread_order
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.sources.archives import item_bytes, source_bytes
from stac_hsi_ae.sources.finding import FoundSource, source_label
from stac_hsi_ae.sources.outputs import is_among
from stac_hsi_ae.tracking.lineage import Lineage

SMALL_BYTES = 32 << 20  # In a batch, a scene up to this size is one task, whose files come back in memory.
_SMALL_FILES_BYTES = 64 << 20  # The source's files must be small too, as all but their samples is sent back.
# Small scenes wait in a queue, whose limits bound the open files and the memory.
_QUEUED_SCENES_PER_WORKER = 32
_QUEUED_BYTES = 256 << 20
_SCENES_TO_TRAIN_ON = 32  # at most; they are spread evenly over the batch


def encode_batch(
    sources: list[FoundSource],
    archive: ArchiveWriter,
    engine: Engine,
    options: BatchOptions,
    lineage: Lineage | None = None,
) -> list[Outcome]:
    """Encode each source into the archive, and say what became of it. One failure does not stop the rest."""
    progress = options.progress if len(sources) > 1 else False
    with bar(len(sources), "scenes", "scene", progress) as progress_bar:
        return _Batch(sources, archive, engine, options, lineage, progress_bar).run()


@dataclass(frozen=True)
class _PendingScene:
    """A source that is open and has its model, but is not encoded yet."""

    outcome: Outcome
    task: Task
    source_item: Document | None
    identity: Json


class _Batch:
    """The state of one run of ``encode_batch``."""

    def __init__(
        self,
        sources: list[FoundSource],
        archive: ArchiveWriter,
        engine: Engine,
        options: BatchOptions,
        lineage: Lineage | None,
        progress_bar: tqdm,
    ) -> None:
        self._sources = sources
        self._archive = archive
        self._engine = engine
        self._options = options
        self._lineage = lineage
        self._progress_bar = progress_bar
        self._models = ModelChooser(options.request, options.model, options.components)
        self._open = options.opener(sources)
        self._queue: list[_PendingScene] = []

    def run(self) -> list[Outcome]:
        # Where every Item is to be replaced, no codes remain to compare with, and a new model suits better.
        if not self._archive.would_replace_all([_likely_id(source) for source in self._sources]):
            self._models.reuse_models_of(self._archive)
        # A source counts as failed until its Item is in the archive.
        outcomes = [Outcome(source_label(source), "failed") for source in self._sources]
        for source, outcome in zip(self._sources, outcomes, strict=True):
            with self._recording_failure(outcome):
                self._take(source, outcome)
            if self._is_queue_full():
                self._encode_queue()
        self._encode_queue()
        return outcomes

    def _take(self, source: FoundSource, outcome: Outcome) -> None:
        """Open a source, and then skip it, queue it, or encode it at once on all workers."""
        options = self._options
        opened_at = time.time()
        scene = self._open(source)
        if scene.href and is_among(self._archive.href(safe_id(scene.name)), [scene.href]):
            raise HsiAeError(
                "it is an Item of the output, and sources are never changed; choose another output"
            )
        files = find_files(source, scene, options.source_options)
        is_small = len(self._sources) > 1 and scene.meta.nbytes <= SMALL_BYTES
        with ExitStack() as held:
            held.enter_context(storage.reading_whole(() if is_small else files.read_whole))
            states = take_states(files, scene, options.folders)
            is_given = isinstance(source, Scene)
            identity = source_identity(scene, states.values(), options.recorded_selection, is_given)
            if earlier := find_unchanged(self._archive, scene, identity["state"], options):
                self._record_item(outcome, self._complete(earlier, scene), earlier["id"], states.values())
                return
            if any(state.may_have_changed_since(opened_at) for state in states.values()):
                scene = self._reopen(source, scene)
            others = self._open_training_scenes() if is_small else ()
            model, encoded_sample = self._models.choose(scene, others)
            model = self._models.with_picture_means(model, scene)
            task = Task(scene, files, states, model, options.request, options.keep_exact)
            pending = _PendingScene(outcome, task, source if isinstance(source, Document) else None, identity)
            if is_small and task.file_bytes <= _SMALL_FILES_BYTES:
                # A sample is too large to wait in the queue or to be sent to a worker, which draws its own.
                self._queue.append(pending)
                return
            with tempfile.TemporaryDirectory(dir=self._archive.scratch) as folder, _blaming_changes(task):
                written = write_assets(task, Path(folder), self._engine, encoded_sample, options.progress)
                held.close()  # Storing asks whether the files have changed, which a held file never has.
                self._store(pending, written, Path(folder))

    def _reopen(self, source: FoundSource, scene: Scene) -> Scene:
        """Open a source again, whose files may have changed between its opening and the taking of their states."""
        again = self._open(source)
        if _layout(again) != _layout(scene):
            raise SourceChangedError.of(scene.href or scene.name)
        # An open local file may have been replaced. A remote one is held to its version, under its signature.
        return scene if any(map(storage.is_remote, scene.files)) else again

    def _open_training_scenes(self) -> Iterator[Scene]:
        for index in spread_order(len(self._sources))[:_SCENES_TO_TRAIN_ON]:
            with suppress(Exception):  # A source that cannot be opened fails in its own turn.
                yield self._open(self._sources[index])

    def _is_queue_full(self) -> bool:
        workers = self._engine.parallelism
        if len(self._queue) >= _QUEUED_SCENES_PER_WORKER * workers:
            return True
        queued_bytes = sum(max(each.task.scene.meta.nbytes, each.task.file_bytes) for each in self._queue)
        return queued_bytes > _QUEUED_BYTES and len(self._queue) >= workers

    def _encode_queue(self) -> None:
        """Encode the queued scenes side by side, each on one worker."""
        queue, self._queue = self._queue, []
        results: Any = self._engine.map_python(_encode_on_worker, [pending.task for pending in queue])
        with closing(results):
            for pending, result in zip(queue, results, strict=True):
                with self._recording_failure(pending.outcome), _blaming_changes(pending.task):
                    if isinstance(result, Exception):
                        raise result
                    self._store_contents(pending, *result)

    def _store_contents(
        self, pending: _PendingScene, written: ProductAssets, contents: dict[str, bytes]
    ) -> None:
        """Store a product whose files a worker has sent back."""
        with tempfile.TemporaryDirectory(dir=self._archive.scratch) as folder:
            for name, content in contents.items():
                Path(folder, name).parent.mkdir(exist_ok=True)
                Path(folder, name).write_bytes(content)
            self._store(pending, written, Path(folder))

    def _store(self, pending: _PendingScene, written: ProductAssets, folder: Path) -> None:
        """Build a product's Item and, unless its source has changed, add it to the archive with its files."""
        task, options = pending.task, self._options
        item = assemble_item(
            task, written, pending.source_item, options.datetime, options.recorded_options, pending.identity
        )
        if self._lineage:
            self._lineage.record(item, task.model.model)
        for state in task.states.values():
            state.check_stat()
        status, stored_item = self._archive.add(item, folder, dict(task.model.files().values()))
        if status == "skipped":
            refuse_changed_version_1(self._archive, stored_item, task.scene, options)
            status = self._complete(stored_item, task.scene)
        self._record_item(pending.outcome, status, stored_item["id"], task.states.values())

    def _complete(self, item: Json, scene: Scene) -> str:
        """Give a product that stays the exact layer, if that is asked for and missing, and return its status."""
        options = self._options
        if options.keep_exact and add_missing_layer(self._archive, item["id"], scene, options.progress):
            return "encoded"
        return "skipped"

    def _record_item(
        self, outcome: Outcome, status: str, item_id: str, states: Collection[FileState]
    ) -> None:
        item = read_document(self._archive.href(item_id))
        outcome.status = status
        outcome.id = item_id
        outcome.item = self._archive.href(item_id)
        outcome.fields = fields_of(item.data)
        outcome.source_bytes = source_bytes(item)
        outcome.archive_bytes = item_bytes(item)
        if outcome.fields["format_version"] == 1 and states:
            outcome.needs_upgrade = True
            outcome.source_bytes = sum(state.stat.size for state in states)  # The Item does not state it.
        self._progress_bar.update()

    @contextmanager
    def _recording_failure(self, outcome: Outcome) -> Iterator[None]:
        """Record any error as the failure of one source. Only a full disk, which fails all, ends the run."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in DISK_FULL:
                advice = "make room and run the command again; finished products are kept"
                message = f"{error.strerror} while encoding {outcome.source}; {advice}"
                raise OSError(error.errno, message) from error
            # The traceback's frames would keep the scene's arrays alive.
            traceback.clear_frames(error.__traceback__)
            outcome.cause = error
            self._progress_bar.update()


def _encode_on_worker(task: Task) -> tuple[ProductAssets, dict[str, bytes]] | Exception:
    """Encode a whole scene on one thread, and return the files' contents, as a worker may not see the output.

    An error is returned too, since raising it would end the other scenes' tasks.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder, ThreadEngine(1) as engine:
            written = write_assets(task, Path(folder), engine)
            return written, {name: Path(folder, name).read_bytes() for name in written.own_files}
    except Exception as error:
        return error


@contextmanager
def _blaming_changes(task: Task) -> Iterator[None]:
    """Report an error as a change of the source if there was one, since a half-written file looks damaged."""
    try:
        yield
    except Exception:
        for state in task.states.values():
            if not storage.is_remote(state.href):
                state.check_stat()
        raise


def _layout(scene: Scene) -> tuple[object, ...]:
    """Give what a reader took from a source's headers, without the hrefs, whose signatures may vary."""
    cubes = [replace(cube, href="") for cube in scene.cube_files]
    return metadata_digest(scene), cubes, len(scene.files), list(scene.companion_files)


def _likely_id(source: FoundSource) -> str:
    """Guess the id that a source's Item will have, without opening the source."""
    if isinstance(source, Document):
        return safe_id(source.id)
    if isinstance(source, Scene):
        return safe_id(source.name)
    if is_file_or_url(source):
        return safe_id(stem(storage.href_of(cast(storage.Readable, source))))
    return safe_id("")
