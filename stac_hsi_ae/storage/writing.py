"""Writing single outputs, to a local path or into a bucket, so that each appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.atomic import move_into_place, scratch_folder
from stac_hsi_ae.storage.backends import bucket_object
from stac_hsi_ae.storage.hrefs import Href, file_name, redact, scheme_of, sibling
from stac_hsi_ae.storage.paths import once_closed, refuse_illegal
from stac_hsi_ae.storage.reading import exists

# It is well formed as an ETag and as a generation, and no object has it.
_IMPOSSIBLE_VERSION = "1"


def check_writable(href: Href) -> None:
    """Refuse now an output that would fail only after the work is done."""
    if scheme_of(href):
        _refuse_folder(href)
        # A write whose condition cannot hold tries the credentials and the bucket, and stores nothing.
        trial = bucket_object(sibling(href, f".writable-{uuid.uuid4().hex}"))
        try:
            if trial.swap(b"{}", _IMPOSSIBLE_VERSION):
                trial.delete()  # The server ignores conditions.
        except HsiAeError as error:
            raise type(error)(str(error).replace(trial.url, f"cannot write {redact(href)}")) from None
        return
    refuse_illegal(file_name(href))
    folder = next(parent for parent in Path(href).absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise HsiAeError(f"cannot write {href}: {folder} is not a writable folder")


def refuse_existing(href: Href, overwrite: bool) -> None:
    """Refuse an output that is a folder or, without ``overwrite``, a file that exists."""
    _refuse_folder(href)
    if not overwrite and (exists(href) if scheme_of(href) else os.path.lexists(href)):
        raise _exists_error(href)


def remove(href: Href) -> None:
    """Delete a file, if there is one."""
    if scheme_of(href):
        bucket_object(str(href)).delete()
    else:
        once_closed(lambda: Path(href).unlink(missing_ok=True))


@contextmanager
def staged(href: Href, overwrite: bool = False, sweep: bool = True) -> Iterator[Path]:
    """Yield a local path to write, whose file takes the place of ``href`` only if the block succeeds.

    The path lies in an empty folder. Other files that the block writes there, such as a header, are stored
    beside ``href``, and before it. ``sweep`` is as for ``scratch_folder``.
    """
    refuse_existing(href, overwrite)
    parent = None if scheme_of(href) else Path(href).parent
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(parent, sweep) as folder:
        main = folder / file_name(href)
        yield main
        side_files = sorted(set(folder.iterdir()) - {main})
        targets = {path: sibling(href, path.name) for path in (*side_files, main)}
        for target in reversed(targets.values()):
            refuse_existing(target, overwrite)
        if parent:
            move_into_place({path: Path(target) for path, target in targets.items()})
        else:
            _upload(targets, overwrite)


def _upload(targets: dict[Path, str], overwrite: bool) -> None:
    """Upload files in order. If one fails, those that were created without ``overwrite`` are removed."""
    created = []
    try:
        for path, target in targets.items():
            if not bucket_object(target).upload(path, overwrite):
                raise _exists_error(target)
            if not overwrite:
                created.append(target)
    except BaseException:
        with suppress(HsiAeError):
            for target in created:
                remove(target)
        raise


def _refuse_folder(href: Href) -> None:
    if scheme_of(href):
        key = bucket_object(str(href)).key
        is_folder = not key or key.endswith("/")
    else:
        is_folder = os.path.isdir(href)
    if is_folder:
        raise HsiAeError(f"{redact(href)} is a folder; name a file to write")


def _exists_error(href: Href) -> HsiAeError:
    return HsiAeError(f"{redact(href)} exists; pass `overwrite=True` to replace it")
