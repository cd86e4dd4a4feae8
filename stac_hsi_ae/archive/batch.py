"""Encoding many sources into an archive: large scenes one by one in chunks, and small ones side by side."""

import errno
import math
import os
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from tqdm import tqdm

from stac_hsi_ae import storage
from stac_hsi_ae.archive.model_choice import ModelChooser
from stac_hsi_ae.archive.options import BatchOptions
from stac_hsi_ae.archive.outcomes import Outcome
from stac_hsi_ae.archive.product_item import assemble_item
from stac_hsi_ae.catalog import provenance
from stac_hsi_ae.catalog.documents import PREFIX, Document, Json, is_file_or_url
from stac_hsi_ae.catalog.items import safe_id
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.engine import Engine, ThreadEngine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.sampling import EncodedSample
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.product.writer import ProductFiles, write_product
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.base import HASHED_WHOLE, Scene, stem
from stac_hsi_ae.sources.batches import batch_opener
from stac_hsi_ae.sources.finding import FoundSource, source_label
from stac_hsi_ae.sources.outputs import is_among

SMALL_BYTES = 32 << 20  # In a batch, a scene up to this size is one task, whose files come back in memory.
# Small scenes wait in a queue, whose limits bound the open files and the memory.
_QUEUED_SCENES_PER_WORKER = 32
_QUEUED_BYTES = 256 << 20
_SCENES_TO_TRAIN_ON = 16  # at most; they are spread evenly over the batch
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def encode_batch(
    sources: list[FoundSource], archive: ArchiveWriter, engine: Engine, options: BatchOptions
) -> list[Outcome]:
    """Encode each source into the archive, and say what became of it. One failure does not stop the rest."""
    progress = options.progress if len(sources) > 1 else False
    with bar(len(sources), "scenes", "scene", progress) as progress_bar:
        return _Batch(sources, archive, engine, options, progress_bar).run()


@dataclass(frozen=True)
class _PendingScene:
    """A source that is open and has its model, but is not encoded yet."""

    outcome: Outcome
    scene: Scene
    source_item: Document | None
    model: SharedModel
    identity: Json


class _Batch:
    """The state of one run of ``encode_batch``."""

    def __init__(
        self,
        sources: list[FoundSource],
        archive: ArchiveWriter,
        engine: Engine,
        options: BatchOptions,
        progress_bar: tqdm,
    ) -> None:
        self._sources = sources
        self._archive = archive
        self._engine = engine
        self._options = options
        self._progress_bar = progress_bar
        self._models = ModelChooser(options.request, options.model, options.components)
        self._open = batch_opener(sources, options.source_options)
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
        """Open a source, and then skip it, queue it or encode it at once."""
        scene = self._open(source)
        item_id = safe_id(scene.name)
        if scene.href and is_among(self._archive.href(item_id), [scene.href]):
            raise HsiAeError(
                "it is an Item of the output, and sources are never changed; choose another output"
            )
        identity = _source_identity(scene, self._options.recorded_selection)
        earlier = self._archive.earlier(item_id, identity["state"])
        if earlier:
            differences = provenance.other_options(earlier, self._options.recorded_options)
            if self._archive.stands(earlier, differences):
                self._record_item(outcome, "skipped", earlier)
                return

        is_queued = len(self._sources) > 1 and scene.meta.nbytes <= SMALL_BYTES
        # A choice of bands may need only a small part of each file.
        reads_all = not is_queued and self._options.source_options.get("bands") is None
        with storage.reading_whole(scene.files if reads_all else ()):
            model, encoded_sample = self._models.choose(
                scene, self._open_training_scenes() if is_queued else ()
            )
            source_item = source if isinstance(source, Document) else None
            pending = _PendingScene(outcome, scene, source_item, model, identity)
            if is_queued:
                # A sample is too large to wait in the queue or to be sent to a worker, which draws its own.
                self._queue.append(pending)
            else:
                self._encode_in_chunks(pending, encoded_sample)

    def _open_training_scenes(self) -> Iterator[Scene]:
        step = math.ceil(len(self._sources) / _SCENES_TO_TRAIN_ON)
        for source in self._sources[::step]:
            with suppress(Exception):  # A source that cannot be opened fails in its own turn.
                yield self._open(source)

    def _encode_in_chunks(self, pending: _PendingScene, encoded_sample: EncodedSample | None) -> None:
        """Encode one scene, with its chunks shared among all workers."""
        with tempfile.TemporaryDirectory(dir=self._archive.scratch) as folder:
            files = write_product(
                pending.scene,
                pending.model,
                self._options.request,
                Path(folder),
                self._engine,
                encoded_sample=encoded_sample,
                progress=self._options.progress,
            )
            self._store(pending, files)

    def _is_queue_full(self) -> bool:
        workers = self._engine.parallelism
        if len(self._queue) >= _QUEUED_SCENES_PER_WORKER * workers:
            return True
        queued_bytes = sum(pending.scene.meta.nbytes for pending in self._queue)
        return queued_bytes > _QUEUED_BYTES and len(self._queue) >= workers

    def _encode_queue(self) -> None:
        """Encode the queued scenes side by side, each on one worker."""
        queue, self._queue = self._queue, []
        tasks = [(pending.scene, pending.model, self._options.request) for pending in queue]
        results: Any = self._engine.map_python(_encode_on_worker, tasks)
        with closing(results):
            for pending, result in zip(queue, results, strict=True):
                with self._recording_failure(pending.outcome):
                    if isinstance(result, Exception):
                        raise result
                    self._store_contents(pending, *result)

    def _store_contents(
        self, pending: _PendingScene, files: ProductFiles, contents: dict[str, bytes]
    ) -> None:
        """Store a product whose files a worker has sent back."""
        with tempfile.TemporaryDirectory(dir=self._archive.scratch) as folder:
            paths = {key: Path(folder, path.name) for key, path in files.paths.items()}
            for key, path in paths.items():
                path.write_bytes(contents[key])
            self._store(pending, replace(files, paths=paths))

    def _store(self, pending: _PendingScene, files: ProductFiles) -> None:
        """Build a product's Item, and add it to the archive with its files and its model."""
        fields = {"options": self._options.recorded_options, "source": pending.identity}
        place = Path(pending.scene.files[0] if pending.scene.files else "")
        root = next(filter(place.is_relative_to, self._options.folders), None)
        item = assemble_item(
            pending.scene, pending.source_item, files, pending.model, self._options.datetime, fields, root
        )
        model_files = dict(pending.model.files().values())
        status, stored_item = self._archive.add(item, files.paths["codes"].parent, model_files)
        self._record_item(pending.outcome, status, stored_item)

    def _record_item(self, outcome: Outcome, status: str, item: Json) -> None:
        outcome.status = status
        outcome.id = item["id"]
        outcome.item = self._archive.href(item["id"])
        outcome.fields = {
            key.removeprefix(PREFIX): value
            for key, value in item["properties"].items()
            if key.startswith(PREFIX)
        }
        self._progress_bar.update()

    @contextmanager
    def _recording_failure(self, outcome: Outcome) -> Iterator[None]:
        """Record any error as the failure of one source. Only a full disk, which fails all, ends the run."""
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_FULL:
                advice = "make room and run the command again; finished products are kept"
                message = f"{error.strerror} while encoding {outcome.source}; {advice}"
                raise OSError(error.errno, message) from error
            # The traceback's frames would keep the scene's arrays alive.
            traceback.clear_frames(error.__traceback__)
            outcome.cause = error
            self._progress_bar.update()


def _encode_on_worker(
    task: tuple[Scene, SharedModel, Request],
) -> tuple[ProductFiles, dict[str, bytes]] | Exception:
    """Encode a whole scene on one thread, and return the files' contents, as a worker may not see the output.

    An error is returned too, since raising it would end the other scenes' tasks.
    """
    scene, model, request = task
    try:
        with (
            storage.reading_whole(scene.files),
            tempfile.TemporaryDirectory(prefix="stac-hsi-ae-") as folder,
            ThreadEngine(1) as engine,
        ):
            files = write_product(scene, model, request, Path(folder), engine, progress=False)
            return files, {key: path.read_bytes() for key, path in files.paths.items()}
    except Exception as error:
        return error


def _likely_id(source: FoundSource) -> str:
    """Guess the id that a source's Item will have, without opening the source."""
    if isinstance(source, Document):
        return safe_id(source.id)
    if isinstance(source, Scene):
        return safe_id(source.name)
    if is_file_or_url(source):
        return safe_id(stem(storage.href_of(cast(storage.Readable, source))))
    return safe_id("")


def _source_identity(scene: Scene, selection: Json) -> Json:
    """Compute ``hsi_ae:source``, the digests by which a later run recognises a source.

    ``state`` changes whenever the source does, ``metadata`` with its metadata and ``place`` with its href.
    Archives store them, so if what goes into them changed, a rerun would encode every source again.
    """
    place = storage.redact(scene.href) if scene.href else None
    # Only small local files are fingerprinted by their content. Two others can agree in size and time by
    # chance, so their place counts too.
    is_hashed = all(
        not storage.is_remote(file) and storage.size(file) <= HASHED_WHOLE for file in scene.files
    )
    companions = {key: _companion_state(href) for key, href in scene.companion_files.items()}
    identity = selection | {
        "state": provenance.digest(scene.fingerprint(), selection, companions, None if is_hashed else place),
        "metadata": provenance.digest(metadata_json.to_unchecked_dict(scene.meta)),
    }
    if place:
        identity["place"] = provenance.digest(place, selection)
    return identity


def _companion_state(href: str) -> str | int:
    """Identify a companion without a request: by its URL, or by its size on disk, or as False if missing."""
    if storage.is_remote(href):
        return storage.redact(href)
    return storage.size(href) if os.path.isfile(href) else False
