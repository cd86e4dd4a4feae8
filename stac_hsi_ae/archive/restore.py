"""The products of an archive back to the files that they were made from."""

import posixpath
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.archive.restoring.building import Builder, BuiltItem, recording_failure
from stac_hsi_ae.archive.restoring.contents import Contents
from stac_hsi_ae.archive.restoring.folder import OutputFolder
from stac_hsi_ae.archive.restoring.names import Names
from stac_hsi_ae.archive.restoring.results import RestoredFile, RestoredItem, RestoreError, RestoreResult
from stac_hsi_ae.archive.restoring.sources import SourceIndex
from stac_hsi_ae.catalog.documents import Document, Unreadable, read_document
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.progress import bar
from stac_hsi_ae.sources.archives import choose_items, item_id
from stac_hsi_ae.sources.options import Signer, StacSource
from stac_hsi_ae.sources.restored import RestoreEntry
from stac_hsi_ae.storage.atomic import scratch_folder

# Finished files wait until they hold this many bytes. A folder's record is written before its files, and
# writing it for each of many small scenes would take longer than they do.
_WAITING_BYTES = 64 << 20


def restore(
    archive: StacSource,
    output: storage.Href,
    *,
    ids: str | Sequence[str] = (),
    exact: bool | None = None,
    overwrite: bool = False,
    sign: Signer = None,
    progress: bool | None = None,
) -> RestoreResult:
    """Write the files that an archive was made from, with their names, folders, formats and times.

    A product that is lossless or has an exact layer gives the same bytes or, where the samples were
    compressed, the same content. From a lossy one only the cube's values differ. Files that are not identical
    are listed in ``stac-hsi-ae-restored.json`` beside them, from which a later ``encode`` adds up the bounds. A
    product that has no record of its files gives its decoded cube and its companions.

    Parameters
    ----------
    archive : str, path-like, dict or pystac object
        The folder or the Collection that ``encode`` wrote, or one of its Items.
    output : str or path-like
        The folder to write into, which may be in a bucket. An Item that holds other content under the same
        path as an earlier one goes into a subfolder named by its id.
    ids : str or list of str, optional
        The ids of the Items to restore. By default, all.
    exact : bool, optional
        Whether to apply the products' exact layers. By default each that an Item lists is applied, and the
        Item fails if its file is missing. False gives the lossy values. True fails a lossy Item without one.
    overwrite : bool, default=False
        Replace existing files. An original, and a file of an archive or of a source, is never replaced.
    sign : callable or str, optional
        A function that turns an href into the one to request, or its name as ``"module:function"``.
    progress : bool, optional
        Whether to show a progress bar. By default it shows on a terminal.

    Returns
    -------
    RestoreResult
        Each file, how it compares with its original, and what the products do not hold.

    Raises
    ------
    RestoreError
        If an Item or one of its files could not be restored, after all the others have been. Its ``result``
        says which.

    Examples
    --------
    >>> from pathlib import Path
    >>> import numpy as np
    >>> from stac_hsi_ae import encode, restore
    >>> np.save("plot.npy", np.random.default_rng(0).integers(1000, size=(8, 20, 30), dtype=np.int16))
    >>> _ = encode("plot.npy", "archive", lossless=True, axes="band,row,column")
    >>> [(file.path, file.status) for file in restore("archive", "restored").files]
    [('plot.npy', 'identical')]
    >>> Path("restored/plot.npy").read_bytes() == Path("plot.npy").read_bytes()
    True
    """
    items = sorted(choose_items(archive, ids), key=item_id)
    href = storage.href_of(output)
    folder = OutputFolder(href, overwrite, partial(SourceIndex, items, href, sign))
    outcomes = [RestoredItem(item_id(item)) for item in items]
    with (
        _scratch_for(href) as scratch,
        bar(len(items), "restoring", "scene", progress if len(items) > 1 else False) as progress_bar,
    ):
        run = _Run(folder, scratch, partial(Contents, sign=sign, exact=exact), progress)
        for item, outcome in zip(items, outcomes, strict=True):
            with recording_failure(outcome):
                run.take(item, outcome)
            progress_bar.update()
        run.store_waiting()
    for outcome in outcomes:
        outcome.files.sort(key=lambda file: file.path)
    result = RestoreResult(storage.redact(href), outcomes)
    if result.failures:
        raise RestoreError(result)
    return result


@contextmanager
def _scratch_for(output: str) -> Iterator[Path]:
    """Yield a hidden folder on the output's disk or, for a bucket, a temporary one."""
    parent = None if storage.is_remote(output) else Path(output)
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(parent) as scratch:
        yield scratch


class _Run:
    """The state of one call of ``restore``."""

    def __init__(
        self,
        folder: OutputFolder,
        scratch: Path,
        contents_of: Callable[[Document], Contents],
        progress: bool | None,
    ) -> None:
        self._folder = folder
        self._scratch = scratch
        self._contents_of = contents_of
        self._progress = progress
        self._names = Names()
        self._waiting: list[BuiltItem] = []
        self._waiting_bytes = 0

    def take(self, item: Document | Unreadable, outcome: RestoredItem) -> None:
        """Check every path of an Item, and then build those of its files that are not there already."""
        contents = self._contents_of(read_document(item))
        outcome.errors += contents.errors
        placed = self._names.place(outcome.id, contents.claims())
        for path in contents.decoded.paths if contents.decoded else []:
            self._folder.check(placed[path], holds_samples=True, original=None, product=None)
        present = [
            self._folder.check(placed[file.path], file.cube is not None, file.sha256, contents.digest)
            for file in contents.files
        ]
        outcome.missing += contents.missing
        absent = []
        for file, sha256 in zip(contents.files, present, strict=True):
            if sha256 is None:
                absent.append(file)
            elif sha256 == file.sha256 and file.cube and not self._folder.is_listed(placed[file.path]):
                # No copy of a lossy product lies here, so this is the first original.
                outcome.files.append(RestoredFile(placed[file.path], "identical"))
            else:
                outcome.files.append(contents.describe_rebuilt(file, placed[file.path], sha256))
        built = Builder(contents, placed, outcome, self._scratch).build(absent, self._progress)
        self._waiting.append(built)
        self._waiting_bytes += sum(file.local.stat().st_size for file in built.files)
        if self._waiting_bytes >= _WAITING_BYTES:
            self.store_waiting()

    def store_waiting(self) -> None:
        """Move the finished files into the output, so that no lossy file is ever there without its entry."""
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        recorded = self._update_records(waiting, adding=True)
        stored = []
        for built in recorded:
            with recording_failure(built.outcome):
                files = {file.described.path: (file.local, file.sha256) for file in built.files}
                self._folder.store(files, built.stale, built.inputs)
                built.outcome.files += [file.described for file in built.files]
                stored.append(built)
        self._update_records(stored, adding=False)
        for built in waiting:
            for file in built.files:
                shutil.rmtree(file.local.parent, ignore_errors=True)

    def _update_records(self, items: list[BuiltItem], adding: bool) -> list[BuiltItem]:
        """Add the entries of files that differ, or else remove those of the rest, and list who succeeded."""
        changes: dict[str, dict[str, RestoreEntry | None]] = defaultdict(dict)
        concerned: dict[str, dict[int, BuiltItem]] = defaultdict(dict)
        for built in items:
            for file in built.files:
                if adding == (file.entry is not None):
                    subfolder, name = posixpath.split(file.described.path)
                    changes[subfolder][name] = file.entry
                    concerned[subfolder][id(built)] = built
        failed: set[int] = set()
        for subfolder, entries in changes.items():
            try:
                self._folder.update_record(subfolder, entries)
            except (HsiAeError, OSError) as error:
                for built in concerned[subfolder].values():
                    built.outcome.errors.append(storage.redact(error))
                failed.update(concerned[subfolder])
        return [built for built in items if id(built) not in failed]
