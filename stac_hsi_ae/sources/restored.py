"""The record that ``restore`` leaves beside files that differ from the originals, and the error they inherit."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import MAX_BYTES
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD
from stac_hsi_ae.scene.subset import Subset

_ABOUT = (
    "stac-hsi-ae restore wrote these files, and they differ from the first originals. "
    "Keep this record beside them, so that encode can add up the error bounds."
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RestoreEntry:
    """What the record says of one file.

    Attributes
    ----------
    status, difference : str
        How the file compares with the one that was encoded, as in ``RestoredFile``.
    size : int
        Its size in bytes.
    sha256 : str
        The hash of its content.
    original_sha256 : str or None
        That of the file that was encoded, if it is known.
    item : str
        The id of the Item that it came from.
    product : str
        A digest that tells that product from others of the same id.
    max_error : float or list of float
        The bound against the first source in stored units, for all the file's bands or for each.
    """

    status: str
    difference: str
    size: int
    sha256: str
    original_sha256: str | None
    item: str
    product: str
    max_error: float | list[float]


def read_entries(href: storage.Href) -> dict[str, RestoreEntry]:
    """Read a record's entries by the names of their files. There are none if it does not exist."""
    try:
        text = storage.read_bytes(href, 0, MAX_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    try:
        entries = {name: RestoreEntry(**entry) for name, entry in json.loads(text)["files"].items()}
        for entry in entries.values():
            bounds = np.asarray(entry.max_error)
            if bounds.ndim > 1 or not 0 <= bounds.min() <= bounds.max() < np.inf:
                raise ValueError("a bound is out of range")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise DamagedError(f"{storage.redact(href)} is not a record of restored files: {error}") from None
    return entries


def entries_to_bytes(entries: Mapping[str, RestoreEntry]) -> bytes:
    """Serialise a record, with one file a line."""
    lines = [f"  {json.dumps(name)}: {json.dumps(asdict(entries[name]))}" for name in sorted(entries)]
    files = ",\n".join(lines)
    return f'{{"about": "{_ABOUT}",\n "files": {{\n{files}\n}}}}\n'.encode()


def with_inherited_error(scene: Scene) -> Scene:
    """Give a scene whose ``inherited_error`` comes from the records beside its files, if there may be any.

    A server is asked for a record only once the error is.
    """
    records = {
        storage.sibling(file, RESTORE_RECORD) for file in scene.files if not storage.is_in_memory(file)
    }
    if any(storage.is_remote(record) or storage.exists(record) for record in records):
        return RestoredScene(scene)
    return scene


class RestoredScene(Subset):
    """The whole of another scene, whose files ``restore`` may have written from a lossy product."""

    def fingerprint(self) -> str:
        """Give the other scene's fingerprint, which a record beside it must not change."""
        return self._scene.fingerprint()

    def inherited_error(self) -> np.ndarray | None:
        """Give each band the bound that a record states for its file, or None if no band has one."""
        cubes = {cube.href: cube for cube in self.cube_files}
        records = {href: storage.sibling(href, RESTORE_RECORD) for href in self.files}
        lossy = {record: _lossy_entries(record) for record in set(records.values())}
        errors = np.zeros(self.shape[0])
        for href, record in records.items():
            entry = _entry_of(href, lossy[record])
            if entry is None:
                continue
            bounds = np.atleast_1d(entry.max_error)
            if href not in cubes:
                # Which bands come from the file is unknown, as for one that a VRT names.
                errors = np.maximum(errors, bounds.max())
                continue
            bands = cubes[href].bands
            if len(bounds) != len(bands):
                bounds = np.full(len(bands), bounds.max())
            for band, bound in zip(bands, bounds, strict=True):
                if band is not None:
                    errors[band] = max(errors[band], bound)
        return errors if errors.any() else None


def _lossy_entries(record: str) -> Mapping[str, RestoreEntry]:
    try:
        return _read_lossy_entries(record, storage.stat(record))
    except (FileNotFoundError, storage.ForbiddenError):  # Many buckets forbid what does not exist.
        return {}
    except DamagedError as error:
        _log.warning("%s; the files beside it may be lossy, and no earlier bound is added", error)
        return {}


@lru_cache(maxsize=1)
def _read_lossy_entries(record: str, state: storage.Stat) -> Mapping[str, RestoreEntry]:
    """Read a record once for all the scenes of its folder, and again when its ``state`` has changed."""
    return {name: entry for name, entry in read_entries(record).items() if np.any(entry.max_error)}


def _entry_of(href: str, entries: Mapping[str, RestoreEntry]) -> RestoreEntry | None:
    """Find a file's entry by its content, since it may have been renamed, or else by its name."""
    if not entries:
        return None
    named = entries.get(storage.file_name(href))
    size = storage.size(href)
    same_size = [entry for entry in entries.values() if entry.size == size]
    if named is None and not same_size:
        return None
    with storage.reading_whole([href]):
        sha256 = storage.sha256(href)
    if same_content := [entry for entry in same_size if entry.sha256 == sha256]:
        return named if named in same_content else same_content[0]
    if named is None or named.original_sha256 == sha256:
        return None
    _log.warning(
        "%s was restored from the lossy product %s and has changed since; the bound of that product is "
        "added, and does not cover the change",
        storage.redact(href),
        named.item,
    )
    return named
