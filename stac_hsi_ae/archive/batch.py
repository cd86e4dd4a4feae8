"""The driver's part of encoding many sources: it knows the archive, makes the models and commits the Items.

Workers take whole scenes: small ones, and on a cluster large ones too. The driver encodes any other in chunks.
"""

import logging
import tempfile
import traceback
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from stac_hsi_ae import storage
from stac_hsi_ae.archive.exact_layer import add_missing_layer
from stac_hsi_ae.archive.identity import find_unchanged, likely_name, refuse_changed_version_1
from stac_hsi_ae.archive.jobs import (
    THIS_PROCESS,
    Answer,
    Declined,
    Encoded,
    HandedBack,
    Job,
    Settings,
    run_job,
    write_with_item,
)
from stac_hsi_ae.archive.model_choice import ModelChooser, Offer
from stac_hsi_ae.archive.opened import OpenedSource, Opening, as_sent, check_unchanged, watching
from stac_hsi_ae.archive.options import BatchOptions
from stac_hsi_ae.archive.outcomes import Outcome, outcome_of
from stac_hsi_ae.catalog.documents import Document, Json, read_document
from stac_hsi_ae.catalog.staging import NOTES, NotStagedError, Staged, Staging, clear_notes, source_key
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.delivery.file_state import FileState
from stac_hsi_ae.delivery.keep import DISK_FULL
from stac_hsi_ae.engine import Engine, ThreadEngine
from stac_hsi_ae.engine.shared_folder import SharedFolder, shared_folder
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.sampling import spread_order
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.finding import FoundSource, source_label
from stac_hsi_ae.tracking.lineage import Lineage

SMALL_BYTES = 32 << 20  # In a batch, a scene up to this size is one task, whose files fit in memory.
# So many large scenes are done sooner side by side than one by one in chunks, however many cores there are.
_SCENES_TO_TAKE_WHOLE = 4
_SCENES_TO_TRAIN_ON = 32  # at most; they are spread evenly over the batch

_log = logging.getLogger(__name__)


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
        batch = _Batch(sources, archive, engine, options, lineage, progress_bar)
        try:
            batch.run()
        finally:
            with suppress(OSError, HsiAeError):  # The notes then stay for the next run.
                clear_notes(archive.store, (outcome.source for outcome in batch.outcomes))
        return batch.outcomes


class _Batch:
    """The state of one run of ``encode_batch``. A source is known by its number."""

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
        self._on_cluster = not isinstance(engine, ThreadEngine)
        self._has_warned = False
        self._first_of_name: dict[str, int] = {}
        self._unstarted = deque(range(len(sources)))
        # The sources that are open and need encoding, each with its model if the driver has chosen one.
        self._ready: deque[tuple[int, OpenedSource, SharedModel | None]] = deque()
        self._running: deque[tuple[int, Job]] = deque()
        # A source counts as failed until its Item is in the archive.
        self.outcomes = [Outcome(source_label(source), "failed") for source in sources]

    def run(self) -> None:
        # Where every Item is to be replaced, no codes remain to compare with, and a new model suits better.
        if not self._archive.would_replace_all([likely_name(source) for source in self._sources]):
            self._models.reuse_models_of(self._archive)
        if len(self._sources) == 1:
            with self._recording_failure(0):
                self._encode_here(0, self._opening(0))
            return
        with self._settings() as settings:
            while count := len(self._unstarted) + len(self._ready):
                results: Any = self._engine.map_python(run_job, self._jobs(settings), count)
                with closing(results):
                    for answer, records in results:
                        for record in records:
                            if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
                                logger.handle(record)
                        number, job = self._running.popleft()
                        with self._recording_failure(number):
                            self._act_on(number, job, answer)

    @contextmanager
    def _settings(self) -> Iterator[Settings]:
        """Yield what the jobs share, with a mark in the archive by which executors know it."""
        store, options = self._archive.store, self._options
        # Among the notes on the first source, a rerun finds the mark of a run that was killed.
        in_bucket = store.href(f"{NOTES}/{source_key(self.outcomes[0].source)}")
        with ExitStack() as stack:
            shared: SharedFolder | None = None
            try:
                marked = in_bucket if storage.is_remote(store.root) else store.root
                shared = stack.enter_context(shared_folder(self._engine, marked))
            except HsiAeError:
                list(self._engine.map(int, [0]))  # A cluster that runs no task at all ends the run here.
                self._warn_unreachable()
            has_enough = len(self._sources) >= min(self._engine.parallelism, _SCENES_TO_TAKE_WHOLE)
            yield Settings(
                options=options.for_workers(),
                open_scene=None if options.is_signed else self._open,
                staging=Staging(store.root, self._archive.scratch),
                shared=shared,
                small_bytes=SMALL_BYTES,
                takes_large=self._on_cluster and shared is not None and has_enough,
                on_cluster=self._on_cluster,
                driver=THIS_PROCESS,
            )

    def _jobs(self, settings: Settings) -> Iterator[Job]:
        """Yield jobs as the engine asks for them, so that each has the models made so far, and few sources are open."""
        while self._ready or self._unstarted:
            source: FoundSource | OpenedSource | None
            if self._ready:
                number, source, model = self._ready.popleft()
                name = source.name
            else:
                number, model = self._unstarted.popleft(), None
                source = as_sent(self._sources[number], self._on_cluster) if settings.open_scene else None
                if source is None:
                    with self._recording_failure(number):
                        self._open_here(number, settings)
                    continue
                name = likely_name(source)
            is_free = self._archive.is_free(name) and self._first_of_name.setdefault(name, number) == number
            offer = Offer.of(model) if model else self._models.offer()
            key = source_key(self.outcomes[number].source)
            job = Job(settings, source, key, name if is_free else None, offer)
            self._running.append((number, job))
            yield job

    def _act_on(self, number: int, job: Job, answer: Answer) -> None:
        match answer:
            case Exception():
                raise answer
            case Declined(is_unreachable):
                if is_unreachable:
                    self._warn_unreachable()
                self._encode_here(number, self._opening(number))
            case HandedBack(opened, None):
                if not self._skip(number, opened):
                    self._ready.append((number, opened, None))
            case HandedBack(opened, probe):
                # A sample is too large to wait or to be sent to a worker, which draws its own.
                model, _ = self._models.choose(opened.scene, self._training_scenes(opened.scene), probe)
                self._ready.append((number, opened, model))
            case Encoded():
                try:
                    self._commit_encoded(number, answer, job.offer.models[answer.model])
                except NotStagedError:
                    self._encode_here(number, self._opening(number))

    def _opening(self, number: int) -> Opening:
        return Opening(self._sources[number], self._open, self._options, self._archive.store.root)

    def _open_here(self, number: int, settings: Settings) -> None:
        """Open a source that no worker could open, and then skip it, make it ready for one, or encode it."""
        opening = self._opening(number)
        if not settings.is_for_a_worker(opening.scene):
            self._encode_here(number, opening)
        elif not self._skip(number, opened := opening.finish()):
            self._ready.append((number, opened, None))

    def _encode_here(self, number: int, opening: Opening) -> None:
        """Encode a source in chunks on all workers, unless the archive holds it."""
        with ExitStack() as held:
            held.enter_context(storage.reading_whole(opening.files.read_whole))
            opened = opening.finish()
            if self._skip(number, opened):
                return
            model, sample = self._models.choose(opened.scene, self._training_scenes(opened.scene))
            with tempfile.TemporaryDirectory(dir=self._archive.scratch) as folder:
                with watching(opened, on_cluster=False):
                    item = write_with_item(opened, model, self._options, Path(folder), self._engine, sample)
                held.close()  # Committing asks whether the files have changed, which a held file never has.
                check_unchanged(opened.states.values(), on_cluster=False)
                self._commit(number, item, Path(folder), model, opened.states.values())

    def _training_scenes(self, scene: Scene) -> Iterator[Scene]:
        """Open the scenes on which to train a model for this one, if it is a small one of several."""
        if len(self._sources) > 1 and scene.meta.nbytes <= SMALL_BYTES:
            for number in spread_order(len(self._sources))[:_SCENES_TO_TRAIN_ON]:
                with suppress(Exception):  # A source that cannot be opened fails in its own turn.
                    yield self._open(self._sources[number])

    def _skip(self, number: int, opened: OpenedSource) -> bool:
        """Record that the archive holds a source already, if it does."""
        earlier = find_unchanged(self._archive, opened.scene, opened.identity["state"], self._options)
        if earlier:
            if self._on_cluster:
                check_unchanged(opened.states.values(), on_cluster=True)
            self._record(number, self._complete(earlier, opened.scene), earlier, opened.states.values())
        return bool(earlier)

    def _commit_encoded(self, number: int, encoded: Encoded, model: SharedModel) -> None:
        """Commit a worker's product, unless its source has changed or is another file to the driver."""
        files, is_committed = encoded.files, False
        if isinstance(files, Staged):
            try:
                check_unchanged(encoded.states, self._on_cluster)
                is_committed = self._commit(number, encoded.item, files, model, encoded.states)
            finally:
                files.release(is_committed)
            return
        self._warn_unreachable()
        check_unchanged(encoded.states, self._on_cluster)
        with tempfile.TemporaryDirectory(dir=self._archive.scratch) as folder:
            for path, content in files.items():
                Path(folder, path).parent.mkdir(exist_ok=True)
                Path(folder, path).write_bytes(content)
            self._commit(number, encoded.item, Path(folder), model, encoded.states)

    def _commit(
        self, number: int, item: Json, files: Path | Staged, model: SharedModel, states: Collection[FileState]
    ) -> bool:
        """Add a product to the archive, and tell whether it was needed."""
        if self._lineage:
            self._lineage.record(item, model.model)
        status, stored_item = self._archive.add(item, files, dict(model.files().values()))
        is_needed = status != "skipped"
        if not is_needed:
            scene = self._open(self._sources[number])
            refuse_changed_version_1(self._archive, stored_item, scene, self._options)
            status = self._complete(stored_item, scene)
        self._record(number, status, stored_item, states)
        return is_needed

    def _complete(self, item: Json, scene: Scene) -> str:
        """Give a product that stays the exact layer, if that is asked for and missing, and return its status."""
        options = self._options
        if options.keep_exact and add_missing_layer(self._archive, item["id"], scene, options.progress):
            return "encoded"
        return "skipped"

    def _record(self, number: int, status: str, item: Json, states: Collection[FileState]) -> None:
        href = self._archive.href(item["id"])
        # A product that was not skipped may have gained a layer since its Item was read.
        document = Document(item, href) if status == "skipped" else read_document(href)
        file_bytes = sum(state.stat.size for state in states)
        self.outcomes[number] = outcome_of(self.outcomes[number].source, status, href, document, file_bytes)
        self._progress_bar.update()

    def _warn_unreachable(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning(
                "not every worker can write to %s, so products pass through the driver, which is slower; use a "
                "bucket that they may write to, or a folder that they see at that path as the same user",
                self._archive.store.root,
            )

    @contextmanager
    def _recording_failure(self, number: int) -> Iterator[None]:
        """Record any error as the failure of one source. Only a full disk, which fails all, ends the run."""
        outcome = self.outcomes[number]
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
