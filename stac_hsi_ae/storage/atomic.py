"""The atomic write of local files: they are finished in a hidden folder on the same disk, and then renamed."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from stac_hsi_ae.storage.paths import once_closed

UNFINISHED_PREFIX = ".unfinished-"
_LOCK = ".lock"
_FILES = "files"


@contextmanager
def scratch_folder(parent: Path | None = None, sweep: bool = True) -> Iterator[Path]:
    """Yield an empty folder under ``parent``, by default the temporary folder, and remove it afterwards.

    Those that killed runs left under the same parent are removed first. A live run holds a lock in its own.
    That takes a listing of the parent, so a caller that writes many files there passes ``sweep`` only once.
    """
    from filelock import FileLock  # Reading should not pay for this import.

    parent = parent or Path(tempfile.gettempdir())
    for other in parent.glob(f"{UNFINISHED_PREFIX}*") if sweep else ():
        with suppress(OSError):  # This includes the time-out on a lock that is held.
            # A run makes its folder of files only once it holds the lock.
            if (other / _FILES).is_dir():
                with FileLock(other / _LOCK, blocking=False):
                    pass  # Its run has ended. Windows could not delete the lock while it is held.
                shutil.rmtree(other)
    with (
        tempfile.TemporaryDirectory(
            prefix=UNFINISHED_PREFIX, dir=parent, ignore_cleanup_errors=True
        ) as folder,
        FileLock(Path(folder, _LOCK)),
    ):
        files = Path(folder, _FILES)
        files.mkdir()
        yield files


def move_into_place(moves: dict[Path, Path]) -> None:
    """Rename finished files to their targets, in order, so that even a power cut leaves none half written."""
    for path in moves:
        flush(path)
    for path, target in moves.items():
        for folder in reversed(target.parents):
            if not folder.is_dir():
                folder.mkdir(exist_ok=True)
                flush_folder(folder.parent)
        once_closed(partial(path.replace, target))
        flush_folder(target.parent)


def flush(path: Path, flags: int = os.O_RDWR) -> None:
    """Wait until a file is on the disk."""
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_folder(folder: Path) -> None:
    """Wait until the names in a folder are on the disk."""
    # Windows opens no folder, and elsewhere a folder may be writable without being readable.
    with suppress(PermissionError):
        flush(folder, os.O_RDONLY)
