"""The guard that keeps outputs off archives and sources. It reads each Item once, however many files it checks."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE, MARK
from stac_hsi_ae.catalog.documents import Document, Unreadable, is_document, read_document
from stac_hsi_ae.catalog.protection import canonical_href, refusal, refuse_archive_file
from stac_hsi_ae.engine.spool import Spool
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.discovery.names import enclosing_store, is_zarr_store
from stac_hsi_ae.sources.opening import open_product

# What a command reads. A Spool stands for the sources in it.
Input = Scene | Document | storage.Href | Spool


def refuse_protected(targets: Iterable[storage.Href], inputs: Iterable[Input]) -> None:
    """Refuse any target that is a file of an archive, an input, or a source of the inputs' archives.

    Parameters
    ----------
    targets : iterable of str or path-like
        The paths or URLs of files that are to be written or removed.
    inputs : iterable of Scene, Document, str, path-like or Spool
        Everything that the command reads. It is looked at only if a target exists.
    """
    existing = _Targets(targets)
    if not existing.hrefs:
        return
    collections = existing.collections_around()
    seen = set()
    read = None
    for source in _each(inputs):
        read = read or existing.find(_files_of(source))
        if document := _document_of(source):
            read = read or existing.find(_files_of(document))
            if document.is_product:
                existing.refuse_files_of(document)
                seen.add(document.href)
                collections.update(document.links("collection"))
    for collection in sorted(collections):
        for item in filter(None, map(_document_of, _item_hrefs(collection) - seen)):
            existing.refuse_files_of(item)
    if read:
        raise refusal(read, "a source")


def refuse_inputs(targets: Iterable[storage.Href], inputs: Iterable[Input]) -> None:
    """Do the part of ``refuse_protected`` that reads no archive."""
    existing = _Targets(targets)
    if existing.hrefs and (read := existing.find(file for each in _each(inputs) for file in _files_of(each))):
        raise refusal(read, "a source")


def is_among(target: storage.Href, files: Iterable[storage.Href]) -> bool:
    """Tell whether one of the files is the target, under any link, spelling or signature."""
    keys = set(_keys(target))
    return any(not keys.isdisjoint(_keys(file)) for file in files)


class _Targets:
    """Those of some targets that exist, as ``hrefs``. Any that is plainly a file of an archive is refused."""

    def __init__(self, targets: Iterable[storage.Href]) -> None:
        self.hrefs: list[storage.Href] = []
        self._by_key: dict[Hashable, storage.Href] = {}
        self._by_stem: dict[str, list[storage.Href]] = defaultdict(list)
        # The canonical hrefs of the targets and of all folders above them, each with a final slash.
        self._prefixes: set[str] = set()
        for target in targets:
            self._add(target)
            # A Zarr store is one source, whichever of its files is named.
            if (store := enclosing_store(target)) and not is_among(target, [store]):
                self._add(store)

    def find(self, files: Iterable[storage.Href]) -> storage.Href | None:
        """Give a target that is one of these files, if there is one."""
        return next((self._by_key[key] for file in files for key in _keys(file) if key in self._by_key), None)

    def collections_around(self) -> set[str]:
        """Give the paths at which the Collection of an archive that holds a target would lie."""
        local = (Path(canonical_href(href)) for href in self.hrefs if not storage.is_remote(href))
        return {str(folder / FILE) for path in local for folder in path.parents}

    def refuse_files_of(self, item: Document) -> None:
        """Refuse a target that is a file of a product or of its source."""
        if target := self.find(_files_of(item)):
            raise refusal(target, "an archive")
        for link in item.links("derived_from"):
            if target := self._source_of(item, link):
                raise refusal(target, "a source")

    def _add(self, target: storage.Href) -> None:
        refuse_archive_file(target)
        if is_zarr_store(target) or (storage.exists(target) and not os.path.isdir(target)):
            self.hrefs.append(target)
            self._by_key |= dict.fromkeys(_keys(target), target)
            self._by_stem[stem(target)].append(target)
            self._prefixes.update(accumulate(f"{name}/" for name in canonical_href(target).split("/")))

    def _source_of(self, item: Document, link: str) -> storage.Href | None:
        """Find a target that is a file of an Item's source, where its link says it is or moved elsewhere."""
        # This loads the codec, which a command that replaces no file may never need.
        from stac_hsi_ae.sources.originals import has_original_samples, open_original

        if target := self.find([link, enclosing_store(link) or link]):
            return target
        with suppress(HsiAeError, OSError):
            if self._may_reach(link) and (target := self.find(_files_of(open_original(item, link)))):
                return target
        for target in self._by_stem.get(stem(link), ()):
            with suppress(HsiAeError, OSError):
                # Only a lossy product cannot give back the samples that the target has.
                product = open_product(item, exact=False)
                is_lossy = product.trailer.measured_max_error > 0
                if is_lossy and has_original_samples(open_original(item, target), product):
                    return target
        return None

    def _may_reach(self, source: str) -> bool:
        """Tell whether a source is worth opening to list its files. A raster's lie in or below its folder."""
        if storage.is_remote(source):
            return canonical_href(source).rpartition("/")[0] + "/" in self._prefixes
        return is_document(source) or canonical_href(Path(source).parent).rstrip("/") + "/" in self._prefixes


def _keys(href: storage.Href) -> Iterator[Hashable]:
    """Yield what two names of one file have in common: the spelling without links, or the inode."""
    with suppress(OSError):
        yield canonical_href(href)
        found = os.stat(href)
        yield found.st_dev, found.st_ino


def _each(inputs: Iterable[Input]) -> Iterator[Scene | Document | storage.Href]:
    """Yield the inputs with the members of each Spool in its place, and leave out arrays and open files."""
    for source in inputs:
        for member in source if isinstance(source, Spool) else [source]:
            if isinstance(member, Unreadable):
                yield member.href
            elif isinstance(member, Scene | Document | str | os.PathLike):
                yield member


def _files_of(source: Scene | Document | storage.Href) -> Sequence[storage.Href]:
    if isinstance(source, Scene):
        return [*source.files, *source.companion_files.values(), *filter(None, [source.href])]
    if isinstance(source, Document):
        parents = source.links("collection", "parent", "root")
        alternates = [href for key in source.assets for href in source.alternate_hrefs(key).values()]
        return [*map(source.asset_href, source.assets), *alternates, *parents, *filter(None, [source.href])]
    return [source]


def _document_of(source: Scene | Document | storage.Href) -> Document | None:
    """Read an input that is a STAC document, or the Item from which a scene was opened."""
    named = source.href if isinstance(source, Scene) else source
    if named is not None and is_document(named):
        with suppress(HsiAeError, OSError):
            return read_document(named)
    return None


def _item_hrefs(collection: str) -> set[str]:
    """List the Items of one of our Collections, with any that an interrupted run has not listed yet."""
    try:
        document = read_document(collection)
    except (HsiAeError, OSError):
        return set()
    if MARK not in document.data:
        return set()
    hrefs = set(document.links("item"))
    if not storage.is_remote(collection):
        files = Path(collection).parent.glob("*/*.json")
        hrefs |= {str(file) for file in files if file.stem == file.parent.name}
    return hrefs
