"""The files in the output folder of ``restore``: finding those that are there, and storing new ones."""

import posixpath
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.protection import refusal
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from stac_hsi_ae.sources.guard import refuse_protected
from stac_hsi_ae.sources.outputs import Input, Output
from stac_hsi_ae.storage.atomic import scratch_folder
from stac_hsi_ae.storage.paths import refuse_illegal


class Destination:
    """A local folder or one in a bucket, whose files are named by relative paths with forward slashes.

    It keeps no account of a run, so the executors of a cluster can use copies of it.

    Parameters
    ----------
    root : str
        Its path or URL.
    overwrite : bool
        Whether files that are not protected may be replaced.
    """

    def __init__(self, root: str, overwrite: bool) -> None:
        self.root = root
        self.overwrite = overwrite
        # The files are one batch, so that their folder is not listed again for each of them.
        self._batch = Output(self.href(RESTORE_RECORD), True, [])

    def href(self, path: str) -> str:
        """Give the path or URL of a file, and refuse one that would lead out of the folder."""
        if storage.is_remote(self.root):
            return f"{self.root.rstrip('/')}/{path}"
        refuse_illegal(path)
        target = Path(self.root)
        for name in PurePosixPath(path).parts:
            target /= name
            if target.is_symlink():
                raise HsiAeError(
                    f"{target} is a symbolic link, which is never followed; choose another output"
                )
        if target.exists() and not (target.is_file() or target.is_dir()):
            raise HsiAeError(f"{target} is not a regular file; choose another output")
        return str(target)

    @contextmanager
    def scratch(self, sweep: bool = True) -> Iterator[Path]:
        """Yield a hidden folder on the output's disk or, for a bucket, a temporary one. See ``scratch_folder``."""
        parent = None if storage.is_remote(self.root) else Path(self.root)
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(parent, sweep or parent is None) as scratch:
            yield scratch

    def sweep(self, subfolder: str) -> None:
        """Remove what killed runs left unfinished in a subfolder."""
        if not storage.is_remote(self.root) and (folder := Path(self.href(subfolder))).is_dir():
            with suppress(OSError), scratch_folder(folder):
                pass

    def find(self, path: str, holds_samples: bool) -> str | None:
        """Give the SHA-256 of the file at a path or None, and refuse a path that is sure not to be written.

        Without ``overwrite`` a file that ``holds_samples`` is refused unread. A header or a companion is
        read, since it may be the original.
        """
        href = self.href(path)
        if not storage.is_remote(href):
            storage.check_writable(href)
        storage.refuse_existing(href, self.overwrite or not holds_samples)
        if not storage.exists(href):
            refuse_protected([href], [])
            return None
        return _sha256(href)

    def store(
        self,
        files: Mapping[str, tuple[Path, str]],
        stale: Iterable[str],
        inputs: list[Input],
        protected: Collection[str],
    ) -> None:
        """Move checked files into their places, each whole or not at all.

        Parameters
        ----------
        files : mapping of str to (Path, str)
            For each path, the finished local file and its SHA-256. The first of a subfolder appears last.
        stale : iterable of str
            Checked paths beside those to remove, since they describe a file that is replaced.
        inputs : list
            What the files were made from.
        protected : collection of str
            The paths whose files are never replaced, and so must have this content already.
        """
        by_subfolder: dict[str, list[str]] = {}
        for path, (_, sha256) in files.items():
            # Spark runs a task again if its executor is lost, and the first attempt may have stored the file.
            if (path in protected or not self.overwrite) and storage.exists(href := self.href(path)):
                if _sha256(href) == sha256:
                    continue
                if path in protected:
                    raise refusal(href, "a source")
            by_subfolder.setdefault(posixpath.dirname(path), []).append(path)
        for subfolder, paths in by_subfolder.items():
            side_files = [posixpath.basename(path) for path in stale if posixpath.dirname(path) == subfolder]
            output = Output(self.href(paths[0]), self.overwrite, inputs, side_files, self._batch)
            with output.staged() as main:
                for path in paths:
                    shutil.move(files[path][0], main.with_name(posixpath.basename(path)))


def _sha256(href: str) -> str:
    with storage.reading_whole([href]):
        return storage.sha256(href)
