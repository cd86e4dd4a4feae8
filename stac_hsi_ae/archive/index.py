"""Building an archive's stac-geoparquet index from its Items."""

from dataclasses import asdict, dataclass
from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import listing
from stac_hsi_ae.catalog.layout import INDEX
from stac_hsi_ae.catalog.removal import changing


@dataclass
class IndexResult:
    """What ``index`` wrote.

    Attributes
    ----------
    index : str
        The path or URL of the index, which is a folder of Parquet files.
    items : int
        The number of Items that it holds.
    bytes : int
        The size of its files.
    unreadable : list of str
        The ids of the Items that are missing or damaged, and so are not in it.
    """

    index: str
    items: int
    bytes: int
    unreadable: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Summarise the result in plain values, as the command prints it in JSON.

        Returns
        -------
        dict
            The attributes.
        """
        return asdict(self)


def index(archive: storage.Href) -> IndexResult:
    """Build an archive's stac-geoparquet index anew from its Items, and bring its Collection up to date.

    Every command that changes the archive then keeps the index true. An archive gets one by itself once it has
    1,000 Items. Call this for a smaller one, after changing Items by hand, or after moving the archive with
    another tool. No Item changes.

    Parameters
    ----------
    archive : str or path-like
        The archive's folder, or its ``s3://``, ``gs://`` or ``az://`` prefix.

    Returns
    -------
    IndexResult
        Where the index is, and what it holds.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from stac_hsi_ae import encode, index
    >>> cube = np.random.default_rng(0).integers(1000, size=(6, 20, 20), dtype="int16")
    >>> _ = encode(cube, "archive", max_error=2)
    >>> pd.read_parquet(index("archive").index, columns=["id", "hsi_ae:max_error"])
          id  hsi_ae:max_error
    0  scene               2.0
    """
    from stac_hsi_ae.catalog.index_update import IndexUpdate  # It imports pyarrow.

    store = listing.open_archive_store(archive)
    with store.scratch(), changing(store):
        found = listing.rebuild_collection(store, use_index=False)
        counts = IndexUpdate(store, changed=None, from_scratch=True).run()
        size = sum(store.size(key) or 0 for key in counts)
    return IndexResult(store.href(INDEX), sum(counts.values()), size, found.damaged)
