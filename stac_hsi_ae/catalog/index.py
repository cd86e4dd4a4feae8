"""Reading Items from an archive's stac-geoparquet index, in place of their own files.

The Items are the truth. A row counts only while its Item's file has the version that the row records, which a
folder tells at once and a bucket in one listing. Any other Item is read from its file. So an index that is
missing, damaged or out of date costs time, and changes no answer.

A web server has no listing. There the index is read only if the user names it, and is then taken on trust.
pyarrow is imported only for an archive that has an index.
"""

import json
import logging
import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE, MARK, item_key
from stac_hsi_ae.catalog.documents import Document, Json, read_document
from stac_hsi_ae.catalog.layout import INDEX, INDEX_PART
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.hrefs import WEB_SCHEMES, FileHref
from stac_hsi_ae.storage.stores import Store, open_store

if TYPE_CHECKING:
    from stac_hsi_ae.catalog.index_part import Row

# The Items from which an archive gets an index unasked. Fewer are read from a disk while pyarrow is imported.
START_AT = 1000
# The suffix of the files whose versions are asked for.
ITEM_SUFFIX = ".json"
# The parts that stay in memory. A rerun may take its sources from the parts of a few earlier runs in turn.
_OPEN_PARTS = 3
# The different lists of bands that stay parsed: those of a few sensors.
_PARSED_BANDS = 8
# The Items that a search may have to read from their files before the user is told why it is slow.
_MISSES_TO_WARN = 1000

_log = logging.getLogger(__name__)


class Index:
    """The rows of an index, which are quickest to get in the order of the Collection's links.

    Parameters
    ----------
    hrefs : list of str
        Its parts.
    version_of : callable or None
        What ``Store.versions`` gives, or None to take the rows on trust.
    """

    def __init__(self, hrefs: Sequence[str], version_of: Callable[[str], str | None] | None) -> None:
        self._version_of = version_of
        self._part_of: dict[str, str] = {}
        self._unread = set(hrefs)
        self._open: dict[str, dict[str, Row]] = {}
        self._parse_bands = lru_cache(_PARSED_BANDS)(json.loads)
        for href in hrefs:
            from stac_hsi_ae.catalog.index_part import read_outline

            try:
                self._part_of |= dict.fromkeys(read_outline(href).versions, href)
            except HsiAeError as error:
                _warn_of_damage(error)

    @classmethod
    def of(cls, store: Store, collection: Json) -> "Index":
        """Open the index of an archive. It is empty if there is none, or if the store cannot be listed."""
        hrefs = list(map(store.href, part_keys(collection).values()))
        try:
            return cls(hrefs, store.versions(ITEM_SUFFIX) if hrefs else None)
        except (HsiAeError, OSError) as error:
            _log.warning("the index is not used, since the Items cannot be listed: %s", error)
            return cls([], None)

    def get(self, item_id: str) -> Json | None:
        """Give a sound Item as its file holds it, or None if that has to be read. Items share their ``bands``."""
        href = self._part_of.get(item_id)
        row = self._rows(href).get(item_id) if href else None
        if row is None or (self._version_of and self._version_of(item_key(item_id)) != row.version):
            return None
        item = json.loads(row.item)
        if "bands" in item["properties"]:
            item["properties"]["bands"] = self._parse_bands(row.bands)
        return item

    def _rows(self, href: str) -> "dict[str, Row]":
        """Give a part's rows. It is read only once, so that Items in any order take linear time."""
        if href in self._unread:
            from stac_hsi_ae.catalog.index_part import read_rows

            self._unread.remove(href)
            if len(self._open) == _OPEN_PARTS:
                del self._open[next(iter(self._open))]
            try:
                self._open[href] = read_rows(href)
            except HsiAeError as error:
                _warn_of_damage(error)
        if href not in self._open:
            return {}
        self._open[href] = rows = self._open.pop(href)  # The first is then the one least recently used.
        return rows


class NamedByIndex(Document):
    """The Collection of an archive that a user has named by its index."""


def named_by_index(source: object) -> NamedByIndex | None:
    """Read the Collection of the archive whose index a path or URL names, or give None for any other source."""
    if not isinstance(source, str | os.PathLike) or storage.file_name(source) != INDEX:
        return None
    collection = read_document(storage.sibling(re.sub(r"/(?=\?|$)", "", os.fspath(source)), FILE))
    # Another program's table of that name may hold any Items, and not those of the Collection beside it.
    if not part_keys(collection.data):
        raise HsiAeError(
            f"{storage.redact(os.fspath(source))} is not an index that stac-hsi-ae wrote; name {collection.where}"
        )
    return NamedByIndex(collection.data, collection.href)


def is_indexed(collection: Json) -> bool:
    """Tell whether an archive has an index, or is large enough to get one."""
    count = sum(link.get("rel") == "item" for link in collection["links"])
    return count >= START_AT or bool(part_keys(collection))


def part_keys(collection: Json) -> dict[str, str]:
    """Give the paths, inside an archive, of the parts of its index, by the keys of the Collection's assets."""
    assets = Document({"assets": collection.get("assets", {})}).assets
    paths = {key: asset["href"].removeprefix("./") for key, asset in assets.items()}
    return {key: path for key, path in paths.items() if INDEX_PART.fullmatch(path)}


def item_reader(collection: Document) -> Callable[[str], Document]:
    """Give a ``read_document`` that takes the Items of a Collection from its index, where it can."""
    href = collection.href
    if (
        not href
        or isinstance(href, FileHref)
        or MARK not in collection.data
        or not part_keys(collection.data)
    ):
        return read_document
    folder = storage.join(href, ".").rstrip("/")
    if storage.scheme_of(href) not in WEB_SCHEMES:
        index = Index.of(open_store(folder), collection.data)
    elif isinstance(collection, NamedByIndex):
        index = Index([storage.join(href, key) for key in part_keys(collection.data).values()], None)
    else:
        _log.warning(
            "a web server cannot tell which Items have changed, so each is read; to take the index on trust, "
            "name %s/%s",
            storage.redact(folder),
            INDEX,
        )
        return read_document
    misses = 0

    def read(source: str) -> Document:
        nonlocal misses
        key = storage.path_below(source, folder)
        if key and key == item_key(item_id := key.partition("/")[0]):
            if item := index.get(item_id):
                return Document(item, source)
            misses += 1
            if misses == _MISSES_TO_WARN:
                _log.warning(
                    "the index of %s is out of date; run index to rebuild it", storage.redact(folder)
                )
        return read_document(source)

    return read


def _warn_of_damage(error: HsiAeError) -> None:
    _log.warning("%s, so its Items are read from their files; run index to rebuild it", error)
