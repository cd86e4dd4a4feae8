"""The proof that an executor which is about to write sees the driver's folder, and not one of its own."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stac_hsi_ae import storage
from stac_hsi_ae.engine.base import Engine
from stac_hsi_ae.engine.threads import ThreadEngine
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import open_store


@dataclass(frozen=True)
class SharedFolder:
    """A folder in which the driver has left a mark. It travels with each task that writes there.

    Attributes
    ----------
    root : str
        The folder's absolute path, or its URL.
    mark : str or None
        A path or URL inside it, with a random name. It is None if the workers run on the driver.
    """

    root: str
    mark: str | None

    def confirm(self) -> None:
        """Refuse to go on where the mark cannot be seen. Call this in every task, since nodes may differ."""
        if self.mark is None:
            return
        exists = storage.exists if storage.is_remote(self.mark) else os.path.exists
        if not exists(self.mark):
            raise HsiAeError(
                f"an executor does not see the driver's {storage.redact(self.root)}; use a bucket or a "
                "folder that every node mounts at that path, or leave out `master`"
            )


@contextmanager
def shared_folder(engine: Engine, folder: storage.Href) -> Iterator[SharedFolder]:
    """Mark a local folder or a prefix in a bucket for the length of the block, and try it on one executor.

    A local folder is made if it is missing, and removed again if it stays empty. On threads nothing is done.
    """
    store = open_store(folder)
    if isinstance(engine, ThreadEngine):
        yield SharedFolder(store.root, None)
        return
    # In a local folder the scratch folder is the mark, since the next run removes it if this one is killed.
    with store.scratch() as scratch:
        is_bucket = storage.is_remote(store.root)
        mark = store.href(f".shared-{uuid.uuid4().hex}") if is_bucket else str(scratch.parent)
        try:
            if is_bucket:
                with storage.staged(mark) as path:
                    path.write_text("A running job's executors look for this file.\n")
            shared = SharedFolder(store.root, mark)
            list(engine.map(SharedFolder.confirm, [shared]))
            yield shared
        finally:
            if is_bucket:
                storage.remove(mark)
