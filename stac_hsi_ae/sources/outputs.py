"""The one way in which commands write files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.sources.guard import Input, is_among, refuse_inputs, refuse_protected

__all__ = ["Input", "Output", "is_among"]


class Output:
    """A file that a command is to write, and the side files that go with it.

    All of them are checked at once, before any work is done, and again before they take their names. No
    file of an archive is ever replaced. Nor is any input, or any source that an input's archive links to.

    Parameters
    ----------
    href : str or path-like
        The path or URL of the main file.
    overwrite : bool
        Whether files that are not protected may be replaced.
    inputs : iterable of Scene, Document, str, path-like or Spool
        Everything that the command reads.
    side_files : iterable of str
        The names of other files in the same folder that belong to this output, such as a header. Those
        that the command does not write are removed, since they describe the file that was replaced.
    batch : Output, optional
        For one of many outputs in a folder, another output there that has the ``inputs`` of them all. The
        archives are then not read again for a file that has not changed since its ``check_ahead``.

    Attributes
    ----------
    href : Path or str
        The main file: a Path if it is local, and otherwise its URL.
    """

    def __init__(
        self,
        href: storage.Href,
        overwrite: bool,
        inputs: Iterable[Input],
        side_files: Iterable[str] = (),
        batch: "Output | None" = None,
    ) -> None:
        self.href: Path | str = str(href) if storage.is_remote(href) else Path(href)
        self._overwrite = overwrite
        self._inputs = list(inputs)
        self._side_files = list(side_files)
        self._batch = batch
        self._cleared: set[tuple[str, storage.Stat]] = set()
        storage.check_writable(self.href)
        self.check(storage.file_name(self.href), *self._side_files)

    def sibling(self, name: str) -> Path | str:
        """Give the path or URL of another file in the same folder."""
        return self.href.parent / name if isinstance(self.href, Path) else storage.sibling(self.href, name)

    def check(self, *names: str) -> None:
        """Refuse to write or remove these files of the output's folder, unless that is harmless."""
        targets = [self.sibling(name) for name in dict.fromkeys(names)]
        if self._batch is None:
            refuse_protected(targets, self._inputs)
        else:
            changed = [each for each in targets if (str(each), _state(each)) not in self._batch._cleared]
            refuse_protected(changed, chain(self._inputs, self._batch._inputs))
            refuse_inputs(targets, self._inputs)
        for target in targets:
            storage.refuse_existing(target, self._overwrite)

    def check_ahead(self, names: Sequence[str]) -> None:
        """Do as ``check`` does for the files of all outputs that will have this one as their ``batch``."""
        existing = {(str(href), state) for href in map(self.sibling, names) if (state := _state(href))}
        self.check(*names)
        self._cleared |= existing

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yield a local path to write. It and its side files take their places only if the block succeeds."""
        with storage.staged(self.href, self._overwrite, sweep=self._batch is None) as main:
            yield main
            written = os.listdir(main.parent)
            self.check(*written, *self._side_files)
        for name in set(self._side_files) - set(written):
            storage.remove(self.sibling(name))


def _state(href: storage.Href) -> storage.Stat | None:
    try:
        return storage.stat(href)
    except (FileNotFoundError, NotADirectoryError):
        return None
