"""A worker's part of a batch: one whole source, from opening it to storing its product's files.

The driver alone knows the archive and makes models. So a worker goes as far as it can without it, and otherwise
hands the source back.
"""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue

from stac_hsi_ae import storage
from stac_hsi_ae.archive.model_choice import Offer
from stac_hsi_ae.archive.opened import OpenedSource, Opening, watching
from stac_hsi_ae.archive.options import BatchOptions
from stac_hsi_ae.archive.product_assets import Task, read_once, write_assets
from stac_hsi_ae.archive.product_item import assemble_item
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.layout import own_files
from stac_hsi_ae.catalog.staging import NotStagedError, Staged, Staging
from stac_hsi_ae.delivery.file_state import FileState
from stac_hsi_ae.engine import Engine, ThreadEngine
from stac_hsi_ae.engine.shared_folder import SharedFolder
from stac_hsi_ae.errors import HsiAeError, RemoteError
from stac_hsi_ae.product.sampling import EncodedSample
from stac_hsi_ae.product.shared_model import SharedModel
from stac_hsi_ae.product.suitability import Probe
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.finding import FoundSource
from stac_hsi_ae.storage.atomic import scratch_folder

# A worker that cannot reach the archive sends back all of a source's files but their samples, up to this size.
_MOST_RETURNED_BYTES = 64 << 20
# Tells this process from any other, also on another machine.
THIS_PROCESS = uuid.uuid4().hex


@dataclass(frozen=True)
class Settings:
    """What all jobs of a run share.

    Attributes
    ----------
    options : BatchOptions
        Without the model and the signer, which stay with the driver.
    open_scene : callable or None
        What opens a source, if workers may.
    staging : Staging
        Where to store products.
    shared : SharedFolder or None
        The proof that a worker sees the archive. It is None if one was found not to.
    small_bytes : int
        The most bytes of samples of a scene that any worker takes whole.
    takes_large : bool
        Whether a worker that reaches the archive takes larger scenes too.
    on_cluster : bool
        Whether the workers may run on other machines.
    driver : str
        The driver's ``THIS_PROCESS``.
    """

    options: BatchOptions
    open_scene: Callable[[FoundSource], Scene] | None
    staging: Staging
    shared: SharedFolder | None
    small_bytes: int
    takes_large: bool
    on_cluster: bool
    driver: str

    def is_for_a_worker(self, scene: Scene) -> bool:
        """Tell whether a scene is one task. A large array would have to be sent to the worker whole."""
        has_files = bool(scene.files) and not any(map(storage.is_in_memory, scene.files))
        return scene.meta.nbytes <= self.small_bytes or (self.takes_large and has_files)


@dataclass(frozen=True)
class Job:
    """One source for a worker.

    Attributes
    ----------
    settings : Settings
    source : source or OpenedSource
        Once it is open, the driver has found that it needs encoding.
    key : str
        Its ``source_key``.
    free_name : str or None
        A name that no Item and no earlier source has. A source of that name needs no word from the driver.
    offer : Offer
        The models to choose from.
    """

    settings: Settings
    source: "FoundSource | OpenedSource"
    key: str
    free_name: str | None
    offer: Offer


@dataclass(frozen=True)
class HandedBack:
    """A source that the archive may hold already or, if it has a ``probe``, that no offered model suits."""

    opened: OpenedSource
    probe: Probe | None = None


@dataclass(frozen=True)
class Encoded:
    """A product that lacks only its commit.

    Attributes
    ----------
    item : dict
    model : int
        The position of its model in the offer.
    states : list of FileState
        The source's files as they were encoded.
    files : Staged, or dict of str to bytes
        The stored files or, from a worker that cannot reach the archive, their contents by path.
    """

    item: Json
    model: int
    states: list[FileState]
    files: Staged | dict[str, bytes]


@dataclass(frozen=True)
class Declined:
    """A source that the driver must encode. ``is_unreachable`` says that the worker cannot reach the archive."""

    is_unreachable: bool = False


Answer = HandedBack | Encoded | Declined | Exception


def run_job(job: Job) -> tuple[Answer, list[logging.LogRecord]]:
    """Do a job on one thread, and give its answer and what it logged in another process than the driver.

    An error is an answer too, since raising it would end the other sources' jobs.
    """
    answer: Answer
    with ExitStack() as stack:
        records = stack.enter_context(_collecting_logs()) if job.settings.driver != THIS_PROCESS else []
        try:
            answer = _answer(job)
        except Exception as error:
            answer = error
    return answer, records


def write_with_item(
    opened: OpenedSource,
    model: SharedModel,
    options: BatchOptions,
    folder: Path,
    engine: Engine,
    encoded_sample: EncodedSample | None = None,
    in_memory: Scene | None = None,
) -> Json:
    """Write a product's files into an empty folder, and give its Item. See ``write_assets``."""
    task = Task(
        opened.scene, opened.files, opened.states, model, options.request, options.keep_exact, in_memory
    )
    written = write_assets(task, folder, engine, encoded_sample, options.progress)
    return assemble_item(
        task, written, opened.item, options.datetime, options.recorded_options, opened.identity
    )


def _answer(job: Job) -> Answer:
    settings = job.settings
    if isinstance(job.source, OpenedSource):
        return _encode(job, job.source)
    assert settings.open_scene is not None
    opening = Opening(job.source, settings.open_scene, settings.options, settings.staging.root)
    if not settings.is_for_a_worker(opening.scene):
        return Declined()
    opened = opening.finish()
    return _encode(job, opened) if opened.name == job.free_name else HandedBack(opened)


def _encode(job: Job, opened: OpenedSource) -> Answer:
    with storage.reading_whole(opened.files.read_whole):
        return _encode_held(job, opened)


def _encode_held(job: Job, opened: OpenedSource) -> Answer:
    settings, states = job.settings, list(opened.states.values())
    is_reachable = _reaches_archive(settings)
    is_small = opened.scene.meta.nbytes <= settings.small_bytes
    can_send_back = is_small and sum(state.stat.size for state in states) <= _MOST_RETURNED_BYTES
    if not (is_reachable or can_send_back):
        return Declined(is_unreachable=True)
    with watching(opened, settings.on_cluster):
        in_memory = read_once(opened.scene, opened.files, opened.states)
        number, probe = job.offer.first_suitable(in_memory or opened.scene)
    if number is None:
        return HandedBack(opened, probe)
    with settings.staging.folder() if is_reachable else scratch_folder() as folder:
        with watching(opened, settings.on_cluster), ThreadEngine(1) as engine:
            model = job.offer.models[number]
            item = write_with_item(opened, model, settings.options, folder, engine, in_memory=in_memory)
        if is_reachable:
            # An executor's credentials may allow it to read the bucket and not to write.
            with suppress(NotStagedError, RemoteError):
                staged = settings.staging.store(item, folder, job.key, opened.name == job.free_name)
                return Encoded(item, number, states, staged)
        if not can_send_back:
            return Declined(is_unreachable=True)
        return Encoded(item, number, states, {path: (folder / path).read_bytes() for path in own_files(item)})


def _reaches_archive(settings: Settings) -> bool:
    if settings.shared is None:
        return False
    try:
        settings.shared.confirm()
    except (HsiAeError, OSError):
        return False
    return not settings.on_cluster or settings.staging.is_writable()


@contextmanager
def _collecting_logs() -> Iterator[list[logging.LogRecord]]:
    """Gather the package's warnings in a list, which is filled when the block ends, and can be pickled."""
    queue: SimpleQueue[logging.LogRecord] = SimpleQueue()
    logger, handler = logging.getLogger("stac_hsi_ae"), QueueHandler(queue)
    records: list[logging.LogRecord] = []
    logger.addHandler(handler)
    try:
        yield records
    finally:
        logger.removeHandler(handler)
        records += [queue.get() for _ in range(queue.qsize())]
