"""The output folder of ``restore``: what may be written there, and the records of files that differ."""

import posixpath
import shutil
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path, PurePosixPath

from stac_hsi_ae import storage
from stac_hsi_ae.archive.restoring.sources import SourceIndex
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from stac_hsi_ae.sources.guard import refuse_protected
from stac_hsi_ae.sources.outputs import Input, Output
from stac_hsi_ae.sources.restored import RestoreEntry, entries_to_bytes, read_entries
from stac_hsi_ae.storage.paths import refuse_illegal


class OutputFolder:
    """A local folder or one in a bucket, whose files are named by relative paths with forward slashes.

    Parameters
    ----------
    href : str
        Its path or URL.
    overwrite : bool
        Whether files that are not protected may be replaced.
    index_sources : callable
        Gives the archive's ``SourceIndex``. It is called at most once, when a file is to be replaced.
    """

    def __init__(self, href: str, overwrite: bool, index_sources: Callable[[], SourceIndex]) -> None:
        self._href = href
        self._overwrite = overwrite
        self._sources = cache(index_sources)
        self._written: dict[str, str] = {}  # the hash of each file of this run
        self._entries: dict[str, dict[str, RestoreEntry]] = {}  # by subfolder, as far as they have been read
        storage.check_writable(self.href(RESTORE_RECORD))

    def href(self, path: str) -> str:
        """Give the path or URL of a file, and refuse one that would lead out of the folder."""
        if storage.is_remote(self._href):
            return f"{self._href.rstrip('/')}/{path}"
        refuse_illegal(path)
        target = Path(self._href)
        for name in PurePosixPath(path).parts:
            target /= name
            if target.is_symlink():
                raise HsiAeError(
                    f"{target} is a symbolic link, which is never followed; choose another output"
                )
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise HsiAeError(f"{target} is not a regular file; choose another output")
        return str(target)

    def check(self, path: str, holds_samples: bool, original: str | None, product: str | None) -> str | None:
        """Refuse a path that may not be written, or find that its file is there already.

        Parameters
        ----------
        path : str
            The file.
        holds_samples : bool
            Whether it is a cube. A header or a companion that is there already needs no ``overwrite``.
        original : str or None
            The SHA-256 of the original, which is left as it is.
        product : str or None
            The digest of the product. An earlier copy from the same one is left as it is too.

        Returns
        -------
        str or None
            The SHA-256 of the file that stays, or None if it is to be written.
        """
        if path in self._written:
            return self._written[path]
        href = self.href(path)
        entry = self._entries_beside(path).get(posixpath.basename(path))
        if not storage.is_remote(href):
            storage.check_writable(href)
        storage.refuse_existing(href, self._overwrite or not holds_samples)
        if not storage.exists(href):
            refuse_protected([href], [])
            return None
        with storage.reading_whole([href]):
            sha256 = storage.sha256(href)
        if sha256 == original:
            return sha256
        storage.refuse_existing(href, self._overwrite)
        is_own_copy = entry is not None and entry.sha256 == sha256
        if entry and is_own_copy and (entry.product, entry.original_sha256) == (product, original):
            return sha256
        refuse_protected([href], [href] if self._sources().is_source(href, sha256, is_own_copy) else [])
        return None

    def is_listed(self, path: str) -> bool:
        """Tell whether the record beside a file has an entry for it."""
        return posixpath.basename(path) in self._entries_beside(path)

    def store(self, files: Mapping[str, tuple[Path, str]], stale: Iterable[str], inputs: list[Input]) -> None:
        """Move checked files into their places, each whole or not at all.

        Parameters
        ----------
        files : mapping of str to (Path, str)
            For each path, the finished local file and its SHA-256. The first of a subfolder appears last.
        stale : iterable of str
            Checked paths beside those to remove, since they describe a file that is replaced.
        inputs : list
            What the files were made from.
        """
        by_subfolder: dict[str, list[str]] = {}
        for path in files:
            if path not in self._written:
                by_subfolder.setdefault(posixpath.dirname(path), []).append(path)
        for subfolder, paths in by_subfolder.items():
            side_files = [posixpath.basename(path) for path in stale if posixpath.dirname(path) == subfolder]
            with Output(self.href(paths[0]), self._overwrite, inputs, side_files).staged() as main:
                for path in paths:
                    shutil.move(files[path][0], main.with_name(posixpath.basename(path)))
            self._written |= {path: files[path][1] for path in paths}

    def update_record(self, subfolder: str, changes: Mapping[str, RestoreEntry | None]) -> None:
        """Merge entries into the record of a subfolder, by the names of their files. None removes one."""
        if all(self._entries[subfolder].get(name) == entry for name, entry in changes.items()):
            return
        href = self.href(posixpath.join(subfolder, RESTORE_RECORD))
        # It is read again, since another run may have added to it.
        merged = {name: entry for name, entry in {**read_entries(href), **changes}.items() if entry}
        output = Output(href, True, [])
        if merged:
            with output.staged() as path:
                path.write_bytes(entries_to_bytes(merged))
        else:
            storage.remove(output.href)
        self._entries[subfolder] = merged

    def _entries_beside(self, path: str) -> dict[str, RestoreEntry]:
        subfolder = posixpath.dirname(path)
        if subfolder not in self._entries:
            self._entries[subfolder] = read_entries(self.href(posixpath.join(subfolder, RESTORE_RECORD)))
        return self._entries[subfolder]
