"""Listing every file under the sources that a user names, as it is now."""

import os
import stat
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Unreadable, is_document, is_file_or_url, read_document
from stac_hsi_ae.catalog.search import is_item_search
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.quality.verifying.archive_files import ArchiveFiles, place_of
from stac_hsi_ae.quality.verifying.index import RecordIndex
from stac_hsi_ae.quality.verifying.siblings import Siblings
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery import names
from stac_hsi_ae.scene.discovery.folders import file_names, is_litter
from stac_hsi_ae.sources.arrays import Array, is_array
from stac_hsi_ae.sources.finding import as_list, find_sources, source_label
from stac_hsi_ae.sources.item_assets import AssetLocator, cube_keys
from stac_hsi_ae.sources.opening import signer
from stac_hsi_ae.sources.options import Signer, Sources
from stac_hsi_ae.storage.hrefs import FileHref


@dataclass(frozen=True, slots=True)
class SourceFile:
    """A file under a source, or a folder that cannot be listed.

    Attributes
    ----------
    href : str
        Its absolute path or its URL.
    batch : str
        The folder or the named source with whose other files it is listed.
    size : int
        Its size in bytes.
    state : hashable
        What differs once the file has been changed or replaced. Links to one file have the same.
    error : str or None
        Why it cannot be read.
    """

    href: str
    batch: str
    size: int = 0
    state: Hashable = None
    error: str | None = None

    @property
    def label(self) -> str:
        """Its path, or its URL without credentials."""
        return storage.redact(self.href) if storage.is_remote(self.href) else self.href


class NamedSources:
    """The sources, sorted into folders, files and arrays.

    Parameters
    ----------
    sources : source or iterable of sources
        What the user named.
    sign : callable or str, optional
        As in ``SourceOptions``.
    index : RecordIndex
        What the products record.

    Attributes
    ----------
    folders : list of str
        The local folders.
    arrays : list of ndarray or Scene
        The sources that have no files.
    failures : dict of str to str
        Why a source cannot be listed, by its label.
    """

    def __init__(self, sources: Sources, sign: Signer, index: RecordIndex) -> None:
        self.folders: list[str] = []
        self.arrays: list[Array | Scene] = []
        self.failures: dict[str, str] = {}
        self._sign: Callable[[str], str] = signer(sign)
        self._index = index
        # The files that were named, or that a Scene or an Item names, each with the label of that source.
        self._named: dict[str, str] = {}
        given = as_list(sources)
        if not given:
            raise HsiAeError("there are no sources")
        for source in given:
            self._try_to_add(source)

    def files(self, archive: ArchiveFiles) -> list[SourceFile]:
        """List each file once, leaving out litter and the archive's own files."""
        found: dict[str, SourceFile] = {}
        for file in (*self._walk(), *self._named_files()):
            if storage.is_remote(file.href):
                found.setdefault(file.href, file)
            elif not archive.is_own(file.href):
                found.setdefault(place_of(file.href), file)
        return list(found.values())

    def _try_to_add(self, source: Any) -> None:
        try:
            self._add(source)
        except (HsiAeError, OSError) as error:
            self.failures[source_label(source)] = storage.redact(error)

    def _add(self, source: Any) -> None:
        if is_file_or_url(source):
            source = storage.href_of(source)  # Only once, since it may read an open file into memory.
        if is_array(source) or (isinstance(source, Scene) and not source.files):
            self.arrays.append(source)
        elif isinstance(source, Scene):
            self._add_files([*source.files, *source.companion_files.values()], source)
        elif isinstance(source, Unreadable):
            raise source.error
        elif isinstance(source, Document) and source.is_item:
            self._add_files(self._asset_hrefs(source), source)
        elif isinstance(source, str) and os.path.isdir(source):
            self.folders.append(os.path.abspath(source))
        elif is_item_search(source) or is_document(source):
            for member in find_sources(source):
                self._try_to_add(member if isinstance(member, Unreadable) else read_document(member))
        elif isinstance(source, str):
            self._add_files(self._hrefs_named_by(source), source)
        else:
            raise TypeError(f"a {type(source).__name__} is not a source that verify takes")

    def _add_files(self, hrefs: list[str], source: object) -> None:
        for href in hrefs:
            self._named.setdefault(
                href if storage.is_remote(href) else os.path.abspath(href), source_label(source)
            )

    def _hrefs_named_by(self, href: str) -> list[str]:
        """Give the file at an href, or the band files of a pattern, and refuse one that does not exist."""
        if not isinstance(href, FileHref):  # An open file has its own credentials.
            href = self._sign(href)
        if storage.exists(href):
            return [href]
        path = Path(href)
        if "*" in path.name and path.parent.is_dir():
            bands = filter(None, map(names.band_file, file_names(path.parent)))
            if found := [band.name for band in bands if band.pattern.lower() == path.name.lower()]:
                return [str(path.with_name(name)) for name in found]
        raise HsiAeError("it does not exist")

    def _asset_hrefs(self, item: Document) -> list[str]:
        """Give the hrefs of an Item's data and companions, and of its other local files that are recorded."""
        keys = [key for key, asset in item.assets.items() if "data" in (asset.get("roles") or ())]
        try:
            keys = list(dict.fromkeys([*cube_keys(item), *keys]))
        except HsiAeError:
            # The cube was chosen with ``asset``, and may be any asset that states no other role.
            keys += [key for key, asset in item.assets.items() if not asset.get("roles")]
            if not keys:
                raise
        locator = AssetLocator(item, self._sign)
        locations = [locator.locate(key) for key in keys]
        companions, _ = locator.locate_companions(keys, locations[0].href)
        hrefs = [*(location.signed for location in locations), *companions.values()]
        if item.href is not None and os.path.isfile(item.href):
            local = filter(os.path.isfile, [item.href, *map(item.asset_href, item.assets)])
            hrefs += [path for path in local if any(self._index.recorded_at(path))]
        return hrefs

    def _named_files(self) -> Iterator[SourceFile]:
        """Yield the named files, and the headers, sidecars and companions that lie beside them."""
        by_folder: dict[str, Siblings] = {}
        for href, batch in self._named.items():
            yield _stat(href, batch)
            try:
                if storage.is_remote(href):
                    related = _remote_relatives(href)
                else:
                    folder, name = os.path.split(href)
                    if folder not in by_folder:
                        by_folder[folder] = Siblings(file_names(Path(folder)), self._index.beside)
                    related = [os.path.join(folder, other) for other in _relatives(name, by_folder[folder])]
            except (HsiAeError, OSError) as error:
                yield SourceFile(storage.sibling(href, "*"), batch, error=cause(error))
            else:
                yield from (_stat(other, batch) for other in related)

    def _walk(self) -> Iterator[SourceFile]:
        """Yield the files in and below the folders, and follow links as ``encode`` does."""
        visited: set[str] = set()
        pending = self.folders[::-1]
        linked: list[str] = []
        # Links wait, so that a folder which is reached both ways is listed under its own path.
        while pending or linked:
            folder = pending.pop() if pending else linked.pop(0)
            real = os.path.realpath(folder)
            if real in visited:
                continue
            visited.add(real)
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError as error:
                yield SourceFile(folder, folder, error=cause(error))
                continue
            subfolders: list[str] = []
            for entry in entries:
                if os.path.isdir(entry.path):
                    (linked if entry.is_symlink() else subfolders).append(entry.path)
                elif not is_litter(entry.name):
                    yield _stat(entry.path, folder)
            pending += reversed(subfolders)


def _relatives(name: str, siblings: Siblings) -> list[str]:
    """List what is read with a file: its samples if it is a header, and their describers and companions."""
    found = []
    for cube in siblings.described_by(name) or [name]:
        for owner in (cube, *siblings.companions_of(cube)):
            found += [owner, *siblings.describers_of(owner)]
    return found


def _remote_relatives(href: str) -> list[str]:
    """Find the other half of an ENVI pair. A server cannot be listed, and is asked for nothing else."""
    name = storage.file_name(href)
    if name.lower().endswith(".hdr"):
        return names.described_by(href)
    header = names.header_of(href) if names.may_hold_samples(name) else None
    return [header] if header else []


def _stat(href: str, batch: str) -> SourceFile:
    try:
        if storage.is_remote(href):
            remote = storage.stat(href)
            return SourceFile(href, batch, remote.size, (href, remote))
        found = os.stat(href)
    except (HsiAeError, OSError) as error:
        return SourceFile(href, batch, error=cause(error))
    if not stat.S_ISREG(found.st_mode):
        return SourceFile(href, batch, error="it is not a regular file")
    # The time of the last change to the inode moves with every write, and cannot be set back. Some network
    # disks give every file the same inode, so the path counts too.
    state = (os.path.realpath(href), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return SourceFile(href, batch, found.st_size, state)


def cause(error: Exception) -> str:
    """Say why a file cannot be read, without naming it again."""
    return storage.redact(getattr(error, "strerror", None) or error)
