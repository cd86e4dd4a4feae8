"""Rewriting the parts of an index that are out of date.

The index is a folder of parts, so that a change rewrites only those that hold its Items. New Items go to the end.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import listing
from stac_hsi_ae.catalog.collection import item_key
from stac_hsi_ae.catalog.columns import Type, agrees, widen
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.index import ITEM_SUFFIX, part_keys
from stac_hsi_ae.catalog.index_part import FIRST_TYPES, Row, read_outline, read_rows, write_part
from stac_hsi_ae.catalog.layout import INDEX, INDEX_PART
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.storage.atomic import scratch_folder
from stac_hsi_ae.storage.stores import Store

# The Items of one part. Editing a scene rewrites that many rows, and a search holds a few parts in memory.
PART_ROWS = 1000
# New Items wait in a part of their own until they are this many, so that adding a scene rewrites few rows.
NEW_ROWS = 100
# The Items whose files one request lists: a thousand objects, at five for each.
_ITEMS_PER_LISTING = 200
# How stac-geoparquet has a Collection refer to its files.
_ASSET = {"type": "application/vnd.apache.parquet", "roles": ["collection-mirror"]}


class IndexUpdate:
    """One pass over the parts of an index, which holds the rows of only one at a time.

    ``changed`` is as for ``update_index``. With ``from_scratch``, no row or part is taken over.
    """

    def __init__(self, store: Store, changed: Collection[str] | None, from_scratch: bool) -> None:
        self._store = store
        collection = listing.read_collection(store)
        self._listed = part_keys(collection)
        # The Items that no part holds, as far as the parts have been looked at.
        self._unheld = dict.fromkeys(listing.linked_ids(store, collection))
        self._found = list(filter(INDEX_PART.fullmatch, (f"{INDEX}/{name}" for name in store.files(INDEX))))
        if not self._found and store.size(INDEX) is not None:
            raise HsiAeError(f"{store.href(INDEX)} is a file, but the index needs that name; move it away")
        self._reused = [] if from_scratch else self._found
        is_few = changed is not None and len(changed) * _ITEMS_PER_LISTING < len(self._unheld)
        self._only = changed if is_few and self._reused and storage.is_remote(store.root) else None
        self._version_of: Callable[[str], str | None] = (
            store.versions(ITEM_SUFFIX) if self._only is None else store.version
        )
        self._types = FIRST_TYPES
        # By the key of each part: the ids that it is to hold, and the types that its file has.
        self._ids: dict[str, list[str]] = {}
        self._types_of: dict[str, Type] = {}
        self._outdated: set[str] = set()

    def run(self) -> dict[str, int]:
        """Write the parts that are out of date, and count the rows of each part by its key."""
        for key in self._reused:
            with suppress(DamagedError):  # Its Items then count as new.
                self._look_at(key)
        self._place_new_items()
        with scratch_folder(
            None if storage.is_remote(self._store.root) else Path(self._store.root)
        ) as scratch:
            for key in sorted(self._outdated):
                self._write(key, scratch)
            # A column has one type in all parts. Only those that are rewritten anyway gain new columns.
            for key, types in list(self._types_of.items()):
                if types != self._types and (key in self._outdated or not agrees(types, self._types)):
                    self._write(key, scratch)
        counts = {key: len(ids) for key, ids in self._ids.items() if ids}
        if list(self._listed.values()) != list(counts):
            listing.change_collection(self._store, lambda collection: _list_parts(collection, counts), {})
        for key in set(self._found) - counts.keys():
            self._store.remove(key)
        return counts

    def _look_at(self, key: str) -> None:
        versions, types = read_outline(self._store.href(key))
        ids = self._ids[key] = [item_id for item_id in versions if item_id in self._unheld]
        for item_id in ids:
            del self._unheld[item_id]
        if len(ids) < len(versions) or not all(self._is_current(each, versions[each]) for each in ids):
            self._outdated.add(key)
        self._types_of[key] = types
        self._types = widen(self._types, types)

    def _place_new_items(self) -> None:
        """Put a few new Items into a small part at the end. More fill up the part before it, and start new ones."""
        new = list(self._unheld)
        if not new:
            return
        waiting = len(self._ids.get(_part_key(self._last_number()), ()))
        if waiting < NEW_ROWS <= waiting + len(new) and len(self._ids) > 1:
            key = max(self._ids)
            new = self._ids.pop(key) + new
            del self._types_of[key]
            self._outdated.discard(key)
        number = self._last_number() + (len(new) < NEW_ROWS <= waiting)
        for item_id in new:
            if len(self._ids.get(_part_key(number), ())) >= PART_ROWS:
                number += 1
            self._ids.setdefault(_part_key(number), []).append(item_id)
            self._outdated.add(_part_key(number))

    def _last_number(self) -> int:
        last = INDEX_PART.fullmatch(max(self._ids, default=""))
        return int(last["number"]) if last else 0

    def _write(self, key: str, scratch: Path) -> None:
        earlier = {}
        if key in self._types_of:
            with suppress(DamagedError):
                earlier = read_rows(self._store.href(key))
        rows = []
        bands: dict[str, str] = {}  # Rows share one copy of their bands.
        for item_id in self._ids[key]:
            row = earlier.get(item_id)
            if row is None or not self._is_current(item_id, row.version):
                row = self._read_row(item_id)
            if row:
                rows.append(row._replace(bands=bands.setdefault(row.bands, row.bands)))
        self._ids[key] = [row.id for row in rows]
        # An Item that is damaged is tried each time, and changes nothing.
        if rows and (rows != list(earlier.values()) or self._types_of[key] != self._types):
            path = scratch / "part.parquet"
            self._types = self._types_of[key] = write_part(path, rows, self._types)
            self._store.put(path, key)

    def _is_current(self, item_id: str, version: str) -> bool:
        if self._only is not None and item_id not in self._only:
            return True
        return self._version_of(item_key(item_id)) == version

    def _read_row(self, item_id: str) -> Row | None:
        # The version comes first, so that a change between the two makes the row out of date and not wrong.
        version = self._version_of(item_key(item_id))
        found = listing.read_item(self._store, item_id)
        return Row.of(found.data, version) if version and found and found.data else None


def _part_key(number: int) -> str:
    return f"{INDEX}/part-{number:05}.parquet"


def _list_parts(collection: Json, keys: Collection[str]) -> None:
    """Make these parts, and no others, assets of the Collection."""
    earlier = part_keys(collection)
    assets = {name: asset for name, asset in collection.get("assets", {}).items() if name not in earlier}
    collection["assets"] = assets | {
        f"index-{Path(key).stem}": {"href": f"./{key}", **_ASSET} for key in keys
    }
