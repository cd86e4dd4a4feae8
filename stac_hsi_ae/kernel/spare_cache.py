"""A cache folder for machines on which neither the package nor the user's home can be written."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba


@contextmanager
def caching_in_temporary_folder() -> Iterator[None]:
    """Make the functions that are decorated meanwhile keep their machine code under the temporary folder.

    Raises
    ------
    OSError
        If there is no such folder that only this user can write to.
    """
    settings: Any = numba.config  # It makes its names when it is imported.
    usual = settings.CACHE_DIR
    settings.CACHE_DIR = str(_private_folder())
    try:
        yield
    finally:
        settings.CACHE_DIR = usual


def _private_folder() -> Path:
    """Make this user's folder. What lies in it will be run, so one that another user prepared is refused."""
    if os.name == "nt":  # Each user has a temporary folder of their own.
        return Path(tempfile.gettempdir(), "stac-hsi-ae-kernels")
    folder = Path(tempfile.gettempdir(), f"stac-hsi-ae-kernels-{os.geteuid()}")
    folder.mkdir(mode=stat.S_IRWXU, exist_ok=True)
    status = folder.lstat()
    is_shared = status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or is_shared:
        raise PermissionError(f"{folder} is not a private folder")
    return folder
