"""The products of an archive back to the files that they were made from."""

from collections.abc import Sequence
from functools import partial

from stac_hsi_ae import storage
from stac_hsi_ae.archive.restoring.building import recording_failure
from stac_hsi_ae.archive.restoring.contents import Contents
from stac_hsi_ae.archive.restoring.destination import Destination
from stac_hsi_ae.archive.restoring.folder import OutputFolder
from stac_hsi_ae.archive.restoring.local import LocalRun
from stac_hsi_ae.archive.restoring.results import RestoredItem, RestoreError, RestoreResult
from stac_hsi_ae.archive.restoring.sharing import SharedRun
from stac_hsi_ae.archive.restoring.sources import SourceIndex
from stac_hsi_ae.engine.shared_folder import shared_folder
from stac_hsi_ae.engine.workers import open_workers
from stac_hsi_ae.progress import bar
from stac_hsi_ae.sources.archives import choose_items, item_id
from stac_hsi_ae.sources.options import Signer, StacSource
from stac_hsi_ae.sources.product_files import ProductFiles


def restore(
    archive: StacSource,
    output: storage.Href,
    *,
    ids: str | Sequence[str] = (),
    exact: bool | None = None,
    overwrite: bool = False,
    master: str | None = None,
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
    master : str, optional
        The Spark master to run on, such as ``"spark://HOST:7077"``. Each Item is then restored by one core of an
        executor, which must see the same archive and output as this machine. Without it no Spark session is used.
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
    HsiAeError
        If an executor does not see the archive or the output, or sees another in its place.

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
    items = choose_items(archive, ids)
    by_id = sorted(enumerate(map(item_id, items)), key=lambda pair: pair[1])
    outcomes = {number: RestoredItem(name) for number, name in by_id}
    href = storage.href_of(output)
    folder = OutputFolder(Destination(href, overwrite), partial(SourceIndex, items, href, sign))
    contents_of = partial(Contents, sign=sign, exact=exact)
    with (
        open_workers(master) as workers,
        bar(len(items), "restoring", "scene", progress if len(items) > 1 else False) as progress_bar,
    ):
        if workers.engine:
            with shared_folder(workers.engine, href) as shared:
                on_cluster = SharedRun(items, folder, shared, contents_of, workers, ProductFiles(sign))
                on_cluster.run(outcomes, progress_bar.update)
        else:
            with folder.destination.scratch() as scratch:
                run = LocalRun(folder, scratch, contents_of, progress)
                for number, outcome in outcomes.items():
                    with recording_failure(outcome):
                        run.take(items[number], outcome)
                    progress_bar.update()
                run.store_waiting()
    for outcome in outcomes.values():
        outcome.files.sort(key=lambda file: file.path)
    result = RestoreResult(storage.redact(href), list(outcomes.values()))
    if result.failures:
        raise RestoreError(result)
    return result
