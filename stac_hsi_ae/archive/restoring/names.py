"""Where in the output folder the files of each Item go, so that none replaces another's."""

import itertools
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from stac_hsi_ae.catalog.items import safe_id
from stac_hsi_ae.scene.discovery.names import RESTORE_RECORD


class Names:
    """The paths that one run has given out.

    Paths that differ only in case, or in how an accent is spelled, count as one, as they do on many disks.
    """

    def __init__(self) -> None:
        # By folded path, the path as it is spelled and the SHA-256 of its content, if that is certain.
        self._files: dict[str, tuple[str, str | None]] = {RESTORE_RECORD: (RESTORE_RECORD, None)}
        self._folders: set[str] = set()

    def place(self, item_id: str, claims: Mapping[str, str | None]) -> dict[str, str]:
        """Give each of an Item's files its own path or, if one is taken, put them all in a folder of its id.

        Parameters
        ----------
        item_id : str
            The Item's id.
        claims : mapping of str to str or None
            The paths that it wants, each with the SHA-256 of its content. Two Items share a path only if
            both know that.

        Returns
        -------
        dict of str to str
            The path in the output for each of the claims.
        """
        folder = next(folder for folder in _folders_for(item_id) if self._are_free(folder, claims))
        placed = {}
        for path, sha256 in claims.items():
            # Two files of one Item can collide too, and then the later one moves aside.
            choices = (folder + further + path for further in _folders_for(item_id))
            placed[path] = next(choice for choice in choices if self._is_free(choice, sha256))
            self._files[_folded(placed[path])] = (placed[path], sha256)
            self._folders.update(_parents(placed[path]))
        return placed

    def _are_free(self, folder: str, claims: Mapping[str, str | None]) -> bool:
        return all(self._is_free(folder + path, sha256) for path, sha256 in claims.items())

    def _is_free(self, path: str, sha256: str | None) -> bool:
        folded = _folded(path)
        if folded in self._files:
            return sha256 is not None and self._files[folded] == (path, sha256)
        return folded not in self._folders and not any(parent in self._files for parent in _parents(path))


def _folders_for(item_id: str) -> Iterator[str]:
    """Yield the prefixes to try: none, the id, and then the id with a number."""
    name = safe_id(item_id)
    yield ""
    yield f"{name}/"
    for number in itertools.count(2):
        yield f"{name}-{number}/"


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(_folded(path)).parents]


def _folded(path: str) -> str:
    return unicodedata.normalize("NFC", path.casefold())
