"""The ids that an archive's Items have, by the names of their sources."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.layout import INDEX, MODELS
from stac_hsi_ae.catalog.provenance import SUFFIX_DIGITS, source_marks

# The names, in lower case, that the archive needs for itself.
RESERVED = (MODELS, FILE, INDEX)
_ID_SUFFIX = re.compile(rf"-[0-9a-f]{{{SUFFIX_DIGITS}}}$")


class TakenIds:
    """The ids that are taken. An id is its source's name, with a suffix if that name was taken."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids: set[str] = set()
        self._in_lower_case: set[str] = set()
        self._with_suffix: dict[str, set[str]] = defaultdict(set)
        # By each name, the ids with a suffix whose Items have yet to be read; and the others by name and mark.
        self._unread: dict[str, set[str]] = defaultdict(set)
        self._by_mark: dict[tuple[str, str], list[str]] = defaultdict(list)
        for item_id in ids:
            self.add(item_id)

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, item_id: str) -> None:
        """Note that an id is taken, or has a new Item."""
        self._ids.add(item_id)
        self._in_lower_case.add(item_id if item_id.islower() else item_id.lower())
        if suffix := _ID_SUFFIX.search(item_id):
            name = item_id[: suffix.start()]
            self._with_suffix[name].add(item_id)
            self._unread[name].add(item_id)

    def has_name(self, name: str) -> bool:
        """Tell whether a source of this name may have been given one of the ids."""
        return name in self._ids or name in self._with_suffix

    def named(self, name: str) -> set[str]:
        """Give the ids that a source of this name may have been given."""
        return {name} & self._ids | self._with_suffix.get(name, set())

    def candidates(self, name: str, marks: Iterable[str], read: Callable[[str], Json | None]) -> list[str]:
        """List, in order, those of ``named`` whose Items may have one of these ``source_marks``.

        Thousands of sources may have one name, so each Item is read only once for all of them.
        """
        for item_id in self._unread.get(name, ()):
            if item := read(item_id):
                for mark in source_marks(item):
                    self._by_mark[name, mark].append(item_id)
        self._unread.pop(name, None)
        marked = {item_id for mark in marks for item_id in self._by_mark.get((name, mark), ())}
        return sorted({name} & self._ids | marked)

    def is_reserved(self, item_id: str) -> bool:
        """Tell whether no Item may get an id. Ids that differ only in case would share a folder on many disks."""
        has_other_case = item_id.lower() in self._in_lower_case and item_id not in self._ids
        return has_other_case or item_id.lower() in RESERVED
