"""Opening a source to encode it: its scene, its files in one state, and the digests by which it is recognised."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from stac_hsi_ae import storage
from stac_hsi_ae.archive.identity import metadata_digest, source_identity
from stac_hsi_ae.archive.options import BatchOptions
from stac_hsi_ae.archive.source_files import SourceFiles, find_files, take_states
from stac_hsi_ae.catalog.collection import item_key
from stac_hsi_ae.catalog.documents import Document, Json
from stac_hsi_ae.catalog.items import safe_id
from stac_hsi_ae.delivery.file_state import FileState, SourceChangedError
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.finding import FoundSource
from stac_hsi_ae.sources.outputs import is_among


@dataclass(frozen=True)
class OpenedSource:
    """A source of which no sample has been read yet. It can be pickled.

    Attributes
    ----------
    scene : Scene
    files : SourceFiles
    states : dict of str to FileState
        The state of each file, by the path to restore it to.
    identity : dict
        What ``source_identity`` gives of ``hsi_ae:source``.
    item : Document or None
        The source's own Item, if it has one.
    """

    scene: Scene
    files: SourceFiles
    states: dict[str, FileState]
    identity: Json
    item: Document | None

    @property
    def name(self) -> str:
        """The id that its Item gets, unless that is taken."""
        return safe_id(self.scene.name)


class Opening:
    """The opening of one source, in two steps: its headers are read at once, and its files only by ``finish``.

    Parameters
    ----------
    source : source
    open_scene : callable
        What ``BatchOptions.opener`` gives.
    options : BatchOptions
    root : str
        The path or URL of the archive that is written.

    Attributes
    ----------
    scene : Scene
    files : SourceFiles
    """

    def __init__(
        self,
        source: FoundSource,
        open_scene: Callable[[FoundSource], Scene],
        options: BatchOptions,
        root: str,
    ) -> None:
        self._source = source
        self._open = open_scene
        self._options = options
        self._opened_at = time.time()
        self.scene = scene = open_scene(source)
        if scene.href and is_among(f"{root}/{item_key(safe_id(scene.name))}", [scene.href]):
            raise HsiAeError(
                "it is an Item of the output, and sources are never changed; choose another output"
            )
        self.files = find_files(source, scene, options.source_options)

    def finish(self) -> OpenedSource:
        """Take the states of the files, which reads all of the local ones."""
        source, scene, options = self._source, self.scene, self._options
        states = take_states(self.files, scene, options.folders)
        identity = source_identity(
            scene, states.values(), options.recorded_selection, isinstance(source, Scene)
        )
        if any(state.may_have_changed_since(self._opened_at) for state in states.values()):
            scene = self._reopen()
        return OpenedSource(
            scene, self.files, states, identity, source if isinstance(source, Document) else None
        )

    def _reopen(self) -> Scene:
        """Open the source again, whose files may have changed between its opening and the taking of their states."""
        scene, again = self.scene, self._open(self._source)
        if _layout(again) != _layout(scene):
            raise SourceChangedError.of(scene.href or scene.name)
        # An open local file may have been replaced. A remote one is held to its version, under its signature.
        return scene if any(map(storage.is_remote, scene.files)) else again


def as_sent(source: FoundSource, on_cluster: bool) -> "FoundSource | None":
    """Give a source as a worker can open it, or None if it lives in this process, as an array does."""
    if isinstance(source, Document):
        href = source.href
        return source if type(href) is str and (storage.is_remote(href) or os.path.isabs(href)) else None
    if type(source) is not str and not isinstance(source, os.PathLike):
        return None
    # An executor has another working folder.
    return os.path.abspath(source) if on_cluster and not storage.scheme_of(source) else source


@contextmanager
def watching(opened: OpenedSource, on_cluster: bool) -> Iterator[None]:
    """Refuse a source whose local files change during the block, also in place of an error that this causes.

    A node of a cluster may hold a copy with other times than the states have. Its content is checked anyway.
    """
    states = [state for state in opened.states.values() if not storage.is_remote(state.href)]
    if on_cluster:
        states = list(filter(_has_stat, states))
    try:
        yield
    except Exception:
        check_unchanged(states, on_cluster=False)
        raise
    check_unchanged(states, on_cluster=False)


def check_unchanged(states: Iterable[FileState], on_cluster: bool) -> None:
    """Raise ``SourceChangedError`` unless the files are in these states.

    States from another node of a cluster may be those of a copy, which only reading the file tells from another.
    """
    for state in states:
        if not on_cluster:
            state.check_stat()
        elif not _has_stat(state):
            try:
                state.check_content()
            except FileNotFoundError:
                raise SourceChangedError.of(state.href) from None


def _has_stat(state: FileState) -> bool:
    try:
        state.check_stat()
    except SourceChangedError:
        return False
    return True


def _layout(scene: Scene) -> tuple[object, ...]:
    """Give what a reader took from a source's headers, without the hrefs, whose signatures may vary."""
    cubes = [replace(cube, href="") for cube in scene.cube_files]
    return metadata_digest(scene), cubes, len(scene.files), list(scene.companion_files)
