"""The Items of an archive that a user names, and the room that they take."""

import os
from collections.abc import Sequence
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.documents import PREFIX, Document, Unreadable, read_document
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.sources.finding import find_sources
from stac_hsi_ae.sources.options import StacSource

# A message that lists ids names this many.
_IDS_LISTED = 5


def archive_items(archive: StacSource) -> list[Document | Unreadable]:
    """List an archive's Items, each once. What cannot be read is listed too, so that the rest goes on."""
    documents: dict[str | int, Document | Unreadable] = {}
    for file in _stac_files(archive):
        members: list[Document | Unreadable]
        try:
            members = [
                each if isinstance(each, Unreadable) else read_document(each) for each in find_sources(file)
            ]
        except (HsiAeError, OSError) as error:
            members = [Unreadable(str(file), error)]
        documents |= {member.href or id(member): member for member in members}
    if not documents:
        raise HsiAeError(f"{storage.redact(archive)} holds no product")
    return list(documents.values())


def choose_items(archive: StacSource, ids: str | Sequence[str] = ()) -> list[Document | Unreadable]:
    """List the Items with these ids, or all of them if there are none. An unknown id is refused."""
    items = archive_items(archive)
    wanted = {ids} if isinstance(ids, str) else set(ids)
    if not wanted:
        return items
    known = [item_id(item) for item in items]
    if missing := sorted(wanted - set(known)):
        listed = ", ".join(known[:_IDS_LISTED]) + (", ..." if len(known) > _IDS_LISTED else "")
        raise HsiAeError(f"{storage.redact(archive)} has no Item {missing[0]}; its ids are {listed}")
    return [item for item in items if item_id(item) in wanted]


def item_id(item: Document | Unreadable) -> str:
    """Give an Item's id. That of one which cannot be read is the name of its file."""
    return item.id if isinstance(item, Document) else Path(storage.file_name(item.href)).stem


def source_bytes(item: Document) -> int:
    """Give the size of the files that a product was made from or, where that is unknown, of its samples."""
    return int(item.properties.get(f"{PREFIX}source_bytes", item.properties[f"{PREFIX}source_size"]))


def _stac_files(item: StacSource) -> list[StacSource]:
    """List every Collection and Item in a local folder. Anything else stands for itself.

    Opening a folder follows its Collection, and would miss the Items that an interrupted run left unlisted.
    """
    if not (isinstance(item, str | os.PathLike) and os.path.isdir(item)):
        return [item]
    files: list[StacSource] = list(Path(item).rglob(FILE))
    for path in sorted(Path(item).rglob("*.json")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(item).parts)
        if path.stem == path.parent.name and not is_hidden:
            files.append(path)
    return files
