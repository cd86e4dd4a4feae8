"""The Items of an archive that a user names, and the room that they take."""

import os
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE, MODEL_KEYS
from stac_hsi_ae.catalog.documents import (
    PREFIX,
    Document,
    Unreadable,
    is_document,
    read_document,
)
from stac_hsi_ae.catalog.index import NamedByIndex, item_reader, part_keys
from stac_hsi_ae.catalog.items import to_bytes
from stac_hsi_ae.catalog.layout import INDEX
from stac_hsi_ae.catalog.listing import IDS_LISTED, known_ids
from stac_hsi_ae.catalog.search import SearchOptions, api_of, matching, refuse_collection, stream_items
from stac_hsi_ae.engine.spool import Spool
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.discovery.names import item_in
from stac_hsi_ae.sources.finding import (
    document_in_folder,
    named_document,
    one_item,
    source_label,
    stream_sources,
)
from stac_hsi_ae.sources.options import StacSource


def iter_items(archive: StacSource, use_index: bool = False) -> Iterator[Document | Unreadable]:
    """Yield an archive's Items, each once, and read each only when its turn comes.

    What cannot be read is yielded too, so that the rest goes on. ``archive`` is a folder on disk, in a bucket
    or on a server, or a Collection, a catalogue or an Item. With ``use_index``, an Item whose file has not changed
    comes from the archive's index, and damage that only reading that file would show goes unseen.
    """
    # The ids that each file gave. A list of Items is the href of all those in it that have none of their own.
    seen: set[tuple[str | None, str]] = set()
    files: set[str | None] = set()
    for file in _stac_files(archive, files):
        for item in _members(file, use_index):
            if not item.href or (item.href, item_id(item)) not in seen:
                seen.add((item.href, item_id(item)))
                files.add(item.href)
                yield item
    if not seen:
        raise HsiAeError(f"{storage.redact(archive)} holds no product")


def choose_items(archive: StacSource, ids: str | Sequence[str] = ()) -> Sequence[Document | Unreadable]:
    """List the Items with these ids, or all of them if there are none. An unknown id is refused.

    The list lies in a temporary file, so it needs little memory as long as its Items are taken one at a time.
    """
    wanted = IdChoice(ids)
    chosen = Spool(filter(wanted.takes, iter_items(archive)), bulky=Document)
    wanted.refuse_unknown(storage.redact(archive))
    return chosen


class IdChoice:
    """Takes the Items that have some ids, or all if there are none, and notes the ids that never come."""

    def __init__(self, ids: str | Sequence[str]) -> None:
        self._wanted = {ids} if isinstance(ids, str) else set(ids)
        self._missing = set(self._wanted)
        self._first_ids: list[str] = []

    def takes(self, item: Document | Unreadable) -> bool:
        """Tell whether an Item is wanted."""
        name = item_id(item)
        self._missing.discard(name)
        if len(self._first_ids) <= IDS_LISTED:
            self._first_ids.append(name)
        return not self._wanted or name in self._wanted

    def refuse_unknown(self, name: str) -> None:
        """Refuse an id that no Item had, in the archive that messages call ``name``."""
        if self._missing:
            raise HsiAeError(f"{name} has no Item {min(self._missing)}; {known_ids(self._first_ids)}")


def search_items(archive: StacSource, search: SearchOptions) -> Iterator[Document | Unreadable]:
    """Yield the Items that an API finds, or those of any other archive or search that pass the ``filter``.

    Only an API applies ``bbox`` and ``time``, so a caller has to apply them too.
    """
    archive = named_document(archive)
    if is_document(archive) and api_of(read_document(archive)):
        return stream_items(archive, search)
    refuse_collection(source_label(archive), search)
    return matching(iter_items(archive, use_index=True), {"filter": search.get("filter")})


def one_or_many_items(archive: StacSource) -> tuple[Document | None, Iterator[Document | Unreadable]]:
    """Give an archive's only Item, or None if it has several, and then all that ``iter_items`` yields.

    If the only Item cannot be read, its error is raised.
    """
    items = iter_items(archive, use_index=True)
    first = list(islice(items, 2))
    only = read_document(first[0]) if len(first) == 1 else None
    return only, chain(first, items)


def item_id(item: Document | Unreadable) -> str:
    """Give an Item's id. That of one which cannot be read is the name of its file."""
    return item.id if isinstance(item, Document) else Path(storage.file_name(item.href)).stem


def source_bytes(item: Document) -> int:
    """Give the size of the files that a product was made from or, where that is unknown, of its samples."""
    name = "source_bytes" if f"{PREFIX}source_bytes" in item.properties else "source_size"
    return int(item.properties[PREFIX + name])


def item_bytes(item: Document) -> int:
    """Give the size of an Item's JSON and of its own assets, which leaves out the models that Items share."""
    own = [key for key in item.assets if key not in MODEL_KEYS]
    return _document_bytes(item) + sum(_asset_sizes(item, own).values())


def archive_bytes(archive: StacSource) -> int:
    """Give the room that an archive takes.

    For a local folder, or the Collection in it, that is the sum of the sizes of all files in the folder. For
    anything else, such as a remote archive or one Item, it is that of the documents and their assets, each
    counted once.
    """
    size = ArchiveSize(archive)
    if not _local_folder(archive):
        for item in iter_items(archive, use_index=True):
            if isinstance(item, Document):
                size.add(item)
    return size.total()


class ArchiveSize:
    """Computes ``archive_bytes`` for a caller that reads the archive's Items anyway, and adds each of them."""

    def __init__(self, archive: StacSource) -> None:
        self._archive = archive
        self._folder = _local_folder(archive)
        self._own_bytes = 0
        self._shared_bytes: dict[str, int] = {}

    def add(self, item: Document) -> None:
        """Count an Item, and those of its assets that no earlier Item has."""
        if not self._folder:
            self._own_bytes += item_bytes(item)
            self._shared_bytes |= _asset_sizes(item, [key for key in item.assets if key in MODEL_KEYS])

    def total(self) -> int:
        """Give the archive's size in bytes."""
        if self._folder:
            return _folder_bytes(self._folder)
        total = self._own_bytes + sum(self._shared_bytes.values())
        root = named_document(self._archive)
        href = root.href if isinstance(root, NamedByIndex) else root
        if isinstance(href, str | os.PathLike) and storage.file_name(href) == FILE:
            total += storage.size(href)
            with suppress(HsiAeError, FileNotFoundError):
                for key in part_keys(read_document(root).data).values():
                    total += storage.size(storage.join(href, key))
        return total


def _local_folder(archive: StacSource) -> Path | None:
    """Give the folder of a local archive. That of one Item does not count, since its model lies outside."""
    if not isinstance(archive, str | os.PathLike) or storage.is_remote(archive):
        return None
    path = Path(os.path.abspath(archive))
    if path.name in (FILE, INDEX) and path.exists():
        return path.parent
    return path if path.is_dir() and not item_in(path) else None


def _folder_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            # A running encode may take a temporary file away.
            with suppress(FileNotFoundError):
                total += os.path.getsize(os.path.join(parent, name))
    return total


def _document_bytes(item: Document) -> int:
    """Give the size of an Item's file. A remote one is measured as ``encode`` writes it, which saves a request."""
    if item.href and os.path.isfile(item.href):
        return os.path.getsize(item.href)
    return len(to_bytes(item.data))


def _asset_sizes(item: Document, keys: list[str]) -> dict[str, int]:
    """Give the sizes that an Item states for these assets, by their hrefs."""
    assets = item.assets
    sizes = {item.asset_href(key): assets[key].get("file:size") for key in keys}
    return {href: size for href, size in sizes.items() if isinstance(size, int)}


def _members(file: StacSource, use_index: bool) -> Iterator[Document | Unreadable]:
    """Yield the Items that a document is or lists."""
    try:
        is_named = isinstance(file, str | os.PathLike)
        if is_named and os.path.isfile(str(file)) and not is_document(file):
            yield one_item(file)  # It explains that a raster is no Item.
            return
        if isinstance(file, NamedByIndex) or (is_named and is_document(file)):
            document = read_document(file)
            # Following only links to Items needs no list of all their contents.
            if not document.links("child", "next") and (hrefs := dict.fromkeys(document.links("item"))):
                read = item_reader(document) if use_index else read_document
                del document
                yield from (_read_item(href, read) for href in hrefs)
                return
            if document.data.get("type") == "Collection" and not document.links("items", "child", "next"):
                return
            file = document
        yield from map(_read_item, stream_sources(file, {}, use_index))
    except (HsiAeError, OSError) as error:
        yield Unreadable(file.where if isinstance(file, Document) else str(file), error)


def _read_item(source: object, read: Callable[[Any], Document] = read_document) -> Document | Unreadable:
    if isinstance(source, Unreadable):
        return source
    try:
        return read(source)
    except (HsiAeError, OSError) as error:
        # The traceback's frames would keep the file's content alive.
        return Unreadable(str(source), error.with_traceback(None))


def _stac_files(archive: StacSource, done: Container[str | None]) -> Iterator[StacSource]:
    """Yield every Collection and Item in a local folder that is not ``done`` by then. Anything else is one document.

    Opening a folder follows its Collection, and would miss the Items that an interrupted run left unlisted.
    """
    archive = named_document(archive)
    if not (isinstance(archive, str | os.PathLike) and os.path.isdir(archive)):
        yield archive
        return
    is_empty = True
    for parent, subfolders, names in os.walk(os.path.abspath(archive)):
        own = f"{os.path.basename(parent)}.json"
        for name in (FILE, own):
            if name in names and os.path.join(parent, name) not in done:
                is_empty = False
                yield os.path.join(parent, name)
        # The subfolders of a product hold companions, whose names are the source's choice.
        if own in names and any(name.startswith("residual") for name in names):
            subfolders.clear()
        unread = (name for name in subfolders if os.path.join(parent, name, f"{name}.json") not in done)
        subfolders[:] = sorted(name for name in unread if not name.startswith("."))
    # A catalogue may link to an archive that lies elsewhere.
    if is_empty and (catalogue := document_in_folder(archive)):
        yield catalogue
