"""Checks that products are whole and, given their sources, which of those may be deleted."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Unreadable, read_document
from stac_hsi_ae.engine.spool import Spool
from stac_hsi_ae.engine.workers import Workers, open_workers
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.progress import bar
from stac_hsi_ae.quality.verifying import arrays
from stac_hsi_ae.quality.verifying.accounting import Account
from stac_hsi_ae.quality.verifying.archive_files import ArchiveFiles
from stac_hsi_ae.quality.verifying.index import RecordIndex, read_recorded
from stac_hsi_ae.quality.verifying.listing import NamedSources
from stac_hsi_ae.quality.verifying.reading import SourcePass, temporary_folder
from stac_hsi_ae.quality.verifying.sharing import SharedPass
from stac_hsi_ae.quality.verifying.soundness import Opener, check_item, decode_tiles
from stac_hsi_ae.quality.verifying.verdicts import Verdict, VerifyError, compacted
from stac_hsi_ae.sources.archives import iter_items
from stac_hsi_ae.sources.finding import document_in_folder, source_label
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer, Sources, StacSource
from stac_hsi_ae.sources.product_files import ProductFiles, sample_bytes

__all__ = ["Verdict", "VerifyError", "verify"]

_NO_SOURCE = "no source given has the samples that it was made from"


def verify(
    item: StacSource,
    *,
    source: "Sources | None" = None,
    exact: bool | None = None,
    master: str | None = None,
    sign: Signer = None,
    progress: bool | None = None,
) -> list[Verdict]:
    """Check every checksum and tile of a product or an archive, and find which sources may be deleted.

    Parameters
    ----------
    item : str, path-like, dict or pystac object
        An Item that ``encode`` wrote, a Collection, or a folder that holds any number of either.
    source : str, path-like, file, ndarray, Scene, STAC object, or a list of these, optional
        Folders, of which every file counts, or scenes, which count with their headers, sidecars and
        companions. A file is cleared if a sound product records its content and, on trial, gives it back
        within the bound. Any other file is a failure, except that one Item need only hold its own.
    exact : bool, optional
        Whether to apply the products' exact layers. By default each that an Item lists is checked, and a
        missing one is a failure. False checks the products without them. True fails a lossy one that has none.
    master : str, optional
        The Spark master to run on, such as ``"spark://HOST:7077"``. Each product is then checked by one core
        of an executor, which must see the same files as this machine. Without it no Spark session is used.
    sign : callable or str, optional
        A function that turns an href into the one to request, or its name as ``"module:function"``.
    progress : bool, optional
        Whether to show a progress bar. By default a terminal gets one.

    Returns
    -------
    list of Verdict
        One for each Item, whose ``removable`` lists the files that it clears. None has a problem.

    Raises
    ------
    VerifyError
        If anything is wrong. All Items and files are checked first. The error holds the verdicts on the
        Items, whose ``removable`` is as reliable as ever, and one on each file that is not cleared.
    HsiAeError
        If an executor does not see a file, or sees another in its place. Nothing is cleared then.

    Examples
    --------
    >>> from pathlib import Path
    >>> import numpy as np
    >>> from stac_hsi_ae import encode, verify
    >>> np.save("plot.npy", np.random.default_rng(0).integers(1000, size=(6, 20, 20), dtype="int16"))
    >>> _ = encode("plot.npy", "verified", max_error=2, axes="band,row,column")
    >>> (verdict,) = verify("verified", source="plot.npy")
    >>> verdict.item, verdict.measured_max_error, [Path(file).name for file in verdict.removable]
    ('plot', 2.0, ['plot.npy'])
    """
    # Each Item is read once, so that all steps are about the same product, even if ``encode`` replaces it.
    items = Spool(iter_items(item), bulky=Document)
    opener = partial(open_product, sign=sign, exact=exact)
    with open_workers(master) as workers, bar(len(items), "Verifying", "Item", progress) as progress_bar:
        if source is None:
            check = partial(check_item, open_product=opener, check_tiles=decode_tiles)
            verdicts = []
            for verdict in workers.map(check, items, len(items), ProductFiles(sign), sample_bytes):
                verdicts.append(compacted(verdict))
                progress_bar.update()
        else:
            is_one_item = len(items) == 1 and _names_one_item(item)
            verdicts = _verify_sources(items, source, sign, opener, workers, is_one_item, progress_bar.update)
    if any(verdict.problems for verdict in verdicts):
        raise VerifyError(verdicts)
    return verdicts


def _names_one_item(item: StacSource) -> bool:
    """Tell whether this is an Item or its own folder, which need not hold a product of every source."""
    try:
        return read_document(document_in_folder(item) or item).is_item
    except (HsiAeError, OSError):  # a folder of archives, or a document whose verdict already says so
        return False


def _verify_sources(
    items: Sequence[Document | Unreadable],
    source: Sources,
    sign: Signer,
    opener: Opener,
    workers: Workers,
    is_one_item: bool,
    on_checked: Callable[[], object],
) -> list[Verdict]:
    """Give the verdicts on the Items, and then those on whatever of the sources is not kept."""
    files_of = ProductFiles(sign)
    index = RecordIndex(workers.map(partial(read_recorded, opener), items, len(items), files_of))
    sources = NamedSources(source, sign, index)
    archive = ArchiveFiles(items)
    matches = arrays.ArrayMatches(sources.arrays, items, sign)
    files = sources.files(archive)
    if workers.engine:
        found = SharedPass(items, index, opener, on_checked, workers, files_of).run(files, matches.scenes)
    else:
        with temporary_folder() as scratch:
            found = SourcePass(items, index, opener, scratch, on_checked).run(files, matches.scenes)
    # The files are listed again, so that the verdicts are on what is there at the end.
    files = sources.files(archive)
    account = Account(files, index, found, archive)

    verdicts = [found.verdicts[number] for number in range(len(items))]
    for number, scene in matches.scenes.items():
        if not verdicts[number].problems:
            verdicts[number].source = source_label(scene)
    if files:
        for number, reason in index.clears_nothing.items():
            verdicts[number].clears_nothing = reason
    _credit(verdicts, account)

    failures = list(sources.failures.items())
    refused = [file for file in files if file in account.refused]
    if is_one_item:
        own = account.own_files()
        refused = [file for file in refused if file in own]
        if not (verdicts[0].source or verdicts[0].problems):
            verdicts[0].problems += _why_unmatched(verdicts[0], sources, matches)
    else:
        for place, array in enumerate(sources.arrays):
            if all(verdicts[number].problems for number in matches.products[place]):
                failures.append((source_label(array), arrays.NO_PRODUCT))
    if not files and not sources.arrays:
        failures += [
            (folder, "no source given: this is the archive itself")
            for folder in sources.folders
            if archive.contains(folder)
        ]
    failures += [(file.label, account.refused[file]) for file in refused]
    return verdicts + [Verdict(label, [reason], kind="file") for label, reason in failures]


def _credit(verdicts: list[Verdict], account: Account) -> None:
    """List each cleared file in the verdict on the product that gives it back."""
    # Two signed URLs of one file have one label, which is listed once, and only if both are cleared.
    listed = {file.label for file in account.refused}
    for file, entry in account.cleared.items():
        verdict = verdicts[entry.product]
        if entry.is_cube and verdict.source is None:
            verdict.source = file.batch if account.is_one_of_several(entry) else file.label
        if file.label not in listed and not storage.is_in_memory(file.href):
            listed.add(file.label)
            verdict.removable.append(file.label)
            if not os.path.islink(file.href):
                verdict.removable_bytes += file.size
    for verdict in verdicts:
        verdict.removable.sort()


def _why_unmatched(verdict: Verdict, sources: NamedSources, matches: arrays.ArrayMatches) -> list[str]:
    """Give the problem, if it is one, of a single Item that is true to none of the sources."""
    if verdict.clears_nothing:
        return [f"it clears nothing: {verdict.clears_nothing}"]
    if sources.folders:  # Its source may have been deleted from the folder.
        return []
    return [next(iter(matches.near_misses.values()), _NO_SOURCE)]
