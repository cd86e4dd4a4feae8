"""The local files that an archive needs, which are never removable."""

import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.catalog.layout import MODELS
from stac_hsi_ae.catalog.protection import has_archive_name
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.discovery.folders import is_archive
from stac_hsi_ae.sources.archives import iter_items
from stac_hsi_ae.storage.atomic import UNFINISHED_PREFIX

_LOCK = ".lock"


class ArchiveFiles:
    """The documents and assets of some Items, and of all other Items of their Collections.

    Attributes
    ----------
    folders : set of str
        The real paths of the Collections' folders, and of those of Items that are in none.
    """

    def __init__(self, items: Sequence[Document | Unreadable]) -> None:
        self.folders: set[str] = set()
        self._own: set[str] = set()
        self._needed: set[Hashable] = set()
        hrefs = set()
        for item in items:
            self._add(item)
            hrefs.add(item.href)
        for item_folder in (Path(href).parent for href in hrefs if href and _is_local(href)):
            for folder in (item_folder.parent, item_folder):
                if os.path.realpath(folder) in self.folders or is_archive(folder):
                    self.folders.add(os.path.realpath(folder))
                    break
        for real_folder in self.folders:
            self._own |= {os.path.join(real_folder, name) for name in (FILE, _LOCK)}
            with suppress(HsiAeError):
                for item in iter_items(real_folder):
                    if item.href not in hrefs:
                        self._add(item)

    def contains(self, folder: str) -> bool:
        """Tell whether a folder is one of the archive's own, which hold its files."""
        real = os.path.realpath(folder)
        return any(os.path.dirname(path) == real for path in self._own)

    def is_own(self, href: str) -> bool:
        """Tell whether a path is that of a file which ``encode`` put into one of the folders."""
        if not _is_local(href):
            return False
        place = place_of(href)
        if place in self._own:
            return True
        # No Item lists a model that has fallen out of use, or what an interrupted run left.
        for folder in filter(Path(place).is_relative_to, self.folders):
            if Path(place).relative_to(folder).parts[0].startswith(UNFINISHED_PREFIX) or has_archive_name(
                place
            ):
                return True
        return False

    def needs(self, href: str) -> bool:
        """Tell whether deleting a file would harm these Items, or the companions of any other product."""
        if not _is_local(href):
            return storage.redact(href) in self._needed
        folder = Path(os.path.realpath(href)).parent
        is_companion = folder.name.startswith("companions-") and is_archive(folder.parent)
        return is_companion or _identity(href) in self._needed

    def _add(self, item: Document | Unreadable) -> None:
        for href in _hrefs_of(item):
            if not _is_local(href):
                self._needed.add(storage.redact(href))
                continue
            with suppress(OSError):
                self._needed.add(_identity(href))
            # An href that was edited may lead out of the Item's folder, to a source that shares the archive's.
            holder = os.path.dirname(href)
            is_in_item = item.href is not None and Path(href).is_relative_to(os.path.dirname(item.href))
            if is_in_item or os.path.basename(holder) == MODELS:
                self._own.add(place_of(href))


def place_of(path: str) -> str:
    """Spell a path without links to folders. A link to a file is a place of its own."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _hrefs_of(item: Document | Unreadable) -> Iterator[str]:
    if item.href:
        yield item.href
    if isinstance(item, Document):
        for key in item.assets:
            with suppress(HsiAeError):
                yield item.asset_href(key)
                yield from item.alternate_hrefs(key).values()


def _identity(path: str) -> Hashable:
    """Identify a file under any link or spelling. Hard links differ, since deleting one leaves the others."""
    found = os.stat(path)
    return os.path.realpath(path) if found.st_nlink > 1 else (found.st_dev, found.st_ino)


def _is_local(href: str | None) -> bool:
    return href is not None and not storage.is_remote(href)
