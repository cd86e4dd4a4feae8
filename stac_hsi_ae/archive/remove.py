"""Taking products out of an archive."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.exact_layer import remove_layers
from stac_hsi_ae.catalog.listing import as_ids, open_archive_store
from stac_hsi_ae.catalog.removal import remove_items
from stac_hsi_ae.errors import HsiAeError


@dataclass
class RemoveResult:
    """What ``remove`` did.

    Attributes
    ----------
    collection : str
        The path or URL of the archive's Collection.
    removed : dict of str to int
        The bytes that each product's files took, by its id. It includes those of an interrupted removal.
        With ``exact``, it is those of each layer, or 0 if there was none in the archive.
    models : dict of str to int
        The bytes of each model file that no product used and that was deleted, by its name.
    kept : list of str
        The files that stay in the products' folders, such as a user's own, as paths from the archive.
        With ``exact``, they are the hrefs of layers that had been moved elsewhere.
    unreadable : list of str
        The Items that could not be read. Each may use any model, so if there is one, no model is deleted.
    """

    collection: str
    removed: dict[str, int]
    models: dict[str, int]
    kept: list[str]
    unreadable: list[str]

    @property
    def freed_bytes(self) -> int:
        """The size of all files that were deleted."""
        return sum(self.removed.values()) + sum(self.models.values())

    def to_dict(self) -> dict[str, Any]:
        """Summarise the result in plain values, as the command prints it in JSON.

        Returns
        -------
        dict
            The attributes, and ``freed_bytes``.
        """
        return asdict(self) | {"freed_bytes": self.freed_bytes}


def remove(archive: storage.Href, ids: str | Sequence[str], *, exact: bool = False) -> RemoveResult:
    """Delete products from an archive for good, with the models that no other product uses.

    Only files that ``encode`` wrote are deleted, and none through a link. The Collection's extent shrinks to
    the Items that remain. If the call is interrupted, the next run that writes to the archive finishes it.

    Parameters
    ----------
    archive : str or path-like
        The archive's folder, or its ``s3://``, ``gs://`` or ``az://`` prefix.
    ids : str or sequence of str
        The ids of the Items, which may be damaged.
    exact : bool, default=False
        Whether to delete only their exact layers, and leave them as lossy products. If that is interrupted,
        repeat it.

    Returns
    -------
    RemoveResult
        What was deleted, and what was left.

    Raises
    ------
    HsiAeError
        If there is no id or one is unknown. Nothing is removed then.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import encode, remove
    >>> cube = np.random.default_rng(0).integers(1000, size=(6, 20, 20), dtype="int16")
    >>> _ = encode(cube, "archive", max_error=2)
    >>> result = remove("archive", "scene")
    >>> list(result.removed), len(result.models)
    (['scene'], 2)
    """
    wanted = as_ids(ids)
    if not wanted:
        raise HsiAeError("name the id of at least one Item to remove")
    store = open_archive_store(archive)
    with store.scratch():
        removal = remove_layers(store, wanted) if exact else remove_items(store, wanted)
    return RemoveResult(store.href(FILE), *removal)
