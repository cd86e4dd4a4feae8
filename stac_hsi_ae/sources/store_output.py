"""An output that is a Zarr store, and so a folder of files."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.discovery.folders import is_litter
from stac_hsi_ae.scene.discovery.names import ZARR_METADATA, in_folder, is_zarr_store
from stac_hsi_ae.sources.guard import Input, refuse_protected
from stac_hsi_ae.storage.atomic import scratch_folder
from stac_hsi_ae.storage.backends import bucket_object

# The name of a chunk's file, in format 2 or 3.
_CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*")


class StoreOutput:
    """A Zarr store that a command is to write, under the rules of ``Output``.

    ``overwrite`` replaces a store, but never a folder that holds any other file.

    Attributes
    ----------
    href : Path or str
        The store: a Path if it is local, and otherwise its URL.
    """

    def __init__(self, href: storage.Href, overwrite: bool, inputs: Iterable[Input]) -> None:
        self.href: Path | str = str(href).rstrip("/") if storage.is_remote(href) else Path(href)
        self._overwrite = overwrite
        self._inputs = list(inputs)
        storage.check_writable(self.href)
        self._check()

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield a local path at which to create the store. It takes its place only if the block succeeds."""
        parent = self.href.parent if isinstance(self.href, Path) else None
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(parent) as folder:
            store = folder / storage.file_name(self.href)
            yield store
            earlier = self._check()
            if isinstance(self.href, Path):
                _move(store, self.href)
            else:
                self._upload(store, earlier)

    def _check(self) -> list[str]:
        """Refuse the output unless writing it is harmless, and list the files that it would replace."""
        refuse_protected([self.href], self._inputs)
        label = storage.redact(self.href)
        if isinstance(self.href, Path):
            if os.path.lexists(self.href) and not self.href.is_dir():
                raise HsiAeError(f"{label} is a file, but a Zarr store is a folder; choose another output")
            files = _files_in(self.href)
        else:
            files = bucket_object(f"{self.href}/").files()
        if files and not self._overwrite:
            raise HsiAeError(f"{label} exists; pass `overwrite=True` to replace it")
        for file in files:
            name = storage.file_name(file)
            is_zarr_file = name in ZARR_METADATA or _CHUNK_NAME.fullmatch(name) or is_litter(name)
            if not (is_zarr_file and is_zarr_store(self.href)):
                raise HsiAeError(
                    f"{label} holds {file}, which is no part of a Zarr store; choose another output"
                )
        return files

    def _upload(self, store: Path, earlier: list[str]) -> None:
        """Replace a remote store. Its metadata goes first and comes last, so that no half of it can be opened."""
        href = str(self.href)

        def upload(file: str) -> None:
            if not bucket_object(in_folder(href, file)).upload(store / file, self._overwrite):
                raise HsiAeError(f"{storage.redact(href)} is being written by another program")

        for files in reversed(_in_stages(earlier)):
            list(map_threads(storage.remove, [in_folder(href, file) for file in files]))
        for files in _in_stages(_files_in(store)):
            list(map_threads(upload, files))


def _files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def _in_stages(files: list[str]) -> list[list[str]]:
    """Group a store's files into the chunks, the arrays' metadata and the store's own."""
    metadata = {file for file in files if storage.file_name(file) in ZARR_METADATA}
    chunks = [file for file in files if file not in metadata]
    return [chunks, sorted(metadata.difference(ZARR_METADATA)), sorted(metadata.intersection(ZARR_METADATA))]


def _move(store: Path, target: Path) -> None:
    """Flush a finished store and rename it. An earlier one moves beside it, to go with the scratch folder."""
    for file in _files_in(store):
        with open(store / file, "r+b") as opened:
            os.fsync(opened.fileno())
    if target.exists():
        target.rename(store.with_name("earlier"))
    store.rename(target)
