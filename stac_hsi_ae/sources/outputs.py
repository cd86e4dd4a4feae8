"""The one way in which commands write files, and the guard that keeps them off archives and sources."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE, MARK
from stac_hsi_ae.catalog.documents import Document, is_document, read_document
from stac_hsi_ae.catalog.protection import canonical_href, refusal, refuse_archive_file
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.discovery.names import enclosing_store, is_zarr_store
from stac_hsi_ae.sources.opening import open_product

Input = Scene | Document | storage.Href


class Output:
    """A file that a command is to write, and the side files that go with it.

    All of them are checked at once, before any work is done, and again before they take their names. No
    file of an archive is ever replaced. Nor is any input, or any source that an input's archive links to.

    Parameters
    ----------
    href : str or path-like
        The path or URL of the main file.
    overwrite : bool
        Whether files that are not protected may be replaced.
    inputs : iterable of Scene, Document, str or path-like
        Everything that the command reads.
    side_files : iterable of str
        The names of other files in the same folder that belong to this output, such as a header. Those
        that the command does not write are removed, since they describe the file that was replaced.

    Attributes
    ----------
    href : Path or str
        The main file: a Path if it is local, and otherwise its URL.
    """

    def __init__(
        self, href: storage.Href, overwrite: bool, inputs: Iterable[Input], side_files: Iterable[str] = ()
    ) -> None:
        self.href: Path | str = str(href) if storage.is_remote(href) else Path(href)
        self._overwrite = overwrite
        self._inputs = list(inputs)
        self._side_files = list(side_files)
        storage.check_writable(self.href)
        self.check(storage.file_name(self.href), *self._side_files)

    def sibling(self, name: str) -> Path | str:
        """Give the path or URL of another file in the same folder."""
        return self.href.parent / name if isinstance(self.href, Path) else storage.sibling(self.href, name)

    def check(self, *names: str) -> None:
        """Refuse to write or remove these files of the output's folder, unless that is harmless."""
        targets = [self.sibling(name) for name in dict.fromkeys(names)]
        for target in targets:
            refuse_protected(target, self._inputs)
        for target in targets:
            storage.refuse_existing(target, self._overwrite)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield a local path to write. It and its side files take their places only if the block succeeds."""
        with storage.staged(self.href, self._overwrite) as main:
            yield main
            written = os.listdir(main.parent)
            self.check(*written, *self._side_files)
        for name in set(self._side_files) - set(written):
            storage.remove(self.sibling(name))


def refuse_protected(target: storage.Href, inputs: Iterable[Input]) -> None:
    """Refuse a target that is a file of an archive, an input, or a source of the inputs' archives.

    Parameters
    ----------
    target : str or path-like
        The path or URL of a file that is to be written or removed.
    inputs : iterable of Scene, Document, str or path-like
        Everything that the command reads.
    """
    refuse_archive_file(target)
    inputs = list(inputs)
    # A Zarr store is one source, whichever of its files is named.
    if (store := enclosing_store(target)) and not is_among(target, [store]):
        refuse_protected(store, inputs)
    if not is_zarr_store(target) and (not storage.exists(target) or os.path.isdir(target)):
        return
    documents = list(_documents_among(inputs))
    for item in _archived_items(documents, target):
        if is_among(target, _files_of(item)):
            raise refusal(target, "an archive")
        if _is_source_of(item, target):
            raise refusal(target, "a source")
    if any(is_among(target, _files_of(each)) for each in (*inputs, *documents)):
        raise refusal(target, "a source")


def is_among(target: storage.Href, files: Iterable[storage.Href]) -> bool:
    """Whether one of the files is the target, under any link, spelling or signature."""
    name = canonical_href(target)
    for file in files:
        with suppress(OSError):
            if canonical_href(file) == name or os.path.samefile(file, target):
                return True
    return False


def _files_of(source: Input) -> list[storage.Href]:
    if isinstance(source, Scene):
        return [*source.files, *source.companion_files.values(), *filter(None, [source.href])]
    if isinstance(source, Document):
        parents = source.links("collection", "parent", "root")
        alternates = [href for key in source.assets for href in source.alternate_hrefs(key).values()]
        return [*map(source.asset_href, source.assets), *alternates, *parents, *filter(None, [source.href])]
    return [source]


def _documents_among(inputs: Iterable[Input]) -> Iterator[Document]:
    """The inputs that are STAC documents, and the Items from which the others were opened."""
    for source in inputs:
        named = source.href if isinstance(source, Scene) else source
        if named is not None and is_document(named):
            with suppress(HsiAeError, OSError):
                yield read_document(named)


def _archived_items(documents: list[Document], target: storage.Href) -> Iterator[Document]:
    """The products among the documents, the others of their archives, and those of archives around the target."""
    products = [document for document in documents if document.is_product]
    yield from products
    collections = {href for product in products for href in product.links("collection")}
    if not storage.is_remote(target):
        collections |= {str(folder / FILE) for folder in Path(canonical_href(target)).parents}
    seen = {product.href for product in products}
    for collection in sorted(collections):
        for href in _item_hrefs(collection) - seen:
            with suppress(HsiAeError, OSError):
                yield read_document(href)


def _item_hrefs(collection: str) -> set[str]:
    """The Items of one of our Collections, with any that an interrupted run has not listed yet."""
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


def _is_source_of(item: Document, target: storage.Href) -> bool:
    """Whether the target is a file of the Item's source, where the Item says it is or moved elsewhere."""
    # This loads the codec, which a command that replaces no file may never need.
    from stac_hsi_ae.sources.originals import has_original_samples, open_original

    for link in item.links("derived_from"):
        if is_among(target, [link, enclosing_store(link) or link]):
            return True
        with suppress(HsiAeError, OSError):
            if _may_reach(link, target) and is_among(target, _files_of(open_original(item, link))):
                return True
        with suppress(HsiAeError, OSError):
            if stem(link) == stem(target):
                # Only a lossy product cannot give back the samples that the target has.
                product = open_product(item, exact=False)
                is_lossy = product.trailer.measured_max_error > 0
                if is_lossy and has_original_samples(open_original(item, target), product):
                    return True
    return False


def _may_reach(source: str, target: storage.Href) -> bool:
    """Whether a source is worth opening to list its files. Those of a raster lie in or below its folder."""
    if not storage.is_remote(source) and is_document(source):
        return True
    if storage.is_remote(source):
        return canonical_href(target).startswith(canonical_href(source).rpartition("/")[0] + "/")
    return Path(canonical_href(target)).is_relative_to(canonical_href(Path(source).parent))
