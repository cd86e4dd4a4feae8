"""Putting a product's files into a store, and proving by checksum that they arrived."""

import hashlib
from contextlib import suppress
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import MODEL_KEYS, asset_key, item_key
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.layout import MODELS, is_product_file, own_files, own_path, stated_sha256
from stac_hsi_ae.catalog.listing import not_read_back
from stac_hsi_ae.catalog.staging import Staged
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import Store


class Uploader:
    """Stores the files of one run. A file that is there and sound is never written again.

    So a write that goes wrong cannot harm an earlier product that shares the file.

    Parameters
    ----------
    store : Store
        Where the archive's files are.
    scratch : Path
        The store's scratch folder.
    """

    def __init__(self, store: Store, scratch: Path) -> None:
        self._store = store
        self._scratch = scratch
        # The key and the SHA-256 of each model's file that was found sound.
        self._sound_models: set[tuple[str, str]] = set()

    def store_product(
        self, item: Json, folder: Path | Staged, model_files: dict[str, bytes], old: Json | None
    ) -> None:
        """Store an Item's files from ``folder`` and its model, or none of them. Call it while locked.

        ``old`` is the Item that it is to replace, if any. Files that a worker has staged are not read again.
        """
        created: list[str] = []
        try:
            for name, data in model_files.items():
                key, sha256 = f"{MODELS}/{name}", hashlib.sha256(data).hexdigest()
                if not self._has_model(key, sha256):
                    if self._store.size(key) is None:
                        created.append(key)
                    (self._scratch / name).write_bytes(data)
                    self._put(self._scratch / name, key, sha256)
                    self._sound_models.add((key, sha256))
            if isinstance(folder, Staged):
                folder.put_in_place(self._store, item, old)
                return
            for path, asset in own_files(item).items():
                key = asset_key(item["id"], path)
                sha256 = stated_sha256(asset) or storage.sha256(folder / path)
                found = self._store.sha256(key)
                if key.lower() == item_key(item["id"]).lower() or not _may_store(path, found, sha256, old):
                    raise HsiAeError(f"{self._store.href(key)} is another file, which is never replaced")
                if found is None:
                    created.append(key)
                if found != sha256:
                    self._put(folder / path, key, sha256)
        except BaseException:
            with suppress(OSError, HsiAeError):
                for key in created:
                    self._store.remove(key)
            raise

    def is_whole(self, item: Json, checksums: dict[str, str]) -> bool:
        """Tell whether a stored Item's files have the SHA-256 that it states, or else that of ``checksums``."""
        for name, asset in item["assets"].items():
            key, path = asset_key(item["id"], asset["href"]), own_path(asset)
            sha256 = stated_sha256(asset) or checksums.get(path or "")
            if sha256 and path and self._store.sha256(key) != sha256:
                return False
            if name in MODEL_KEYS and not self._has_model(key, sha256 or ""):
                return False
        return True

    def _has_model(self, key: str, sha256: str) -> bool:
        """Check a model's file by checksum once in a run, and then only that it has not been removed."""
        if (key, sha256) in self._sound_models:
            return self._store.size(key) is not None
        if self._store.sha256(key) != sha256:
            return False
        self._sound_models.add((key, sha256))
        return True

    def _put(self, path: Path, key: str, sha256: str) -> None:
        self._store.put(path, key)
        if self._store.sha256(key) != sha256:
            raise not_read_back(self._store, key)


def _may_store(path: str, found: str | None, sha256: str, old: Json | None) -> bool:
    """Tell whether a file may take the place of what is ``found`` at its path in an Item's folder."""
    if found in (None, sha256):
        return True
    listed = own_files(old).get(path) if old else None
    if is_product_file(path):
        # What is there is damaged, unless the earlier product needs just these bytes.
        return listed is None or stated_sha256(listed) != found
    return listed is not None
