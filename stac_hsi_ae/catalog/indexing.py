"""Keeping an archive's index true to the Items that its Collection links to.

The index is written after the Items and the Collection. What an interrupted run left undone, the next one does.
"""

import logging
from collections.abc import Collection

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import Store

_log = logging.getLogger(__name__)


def update_index(store: Store, changed: Collection[str] | None = None) -> None:
    """Bring the index of an archive that ``is_indexed`` up to date. Call it while locked.

    ``changed`` holds the ids of the Items that the caller has written, if it knows them. In a large bucket only
    those are then looked at, besides any that were added or removed. A failure is only a warning.
    """
    from stac_hsi_ae.catalog.index_update import IndexUpdate  # It imports pyarrow.

    try:
        IndexUpdate(store, changed, from_scratch=False).run()
    except (OSError, HsiAeError) as error:
        _log.warning("the index of %s is out of date: %s; run index to rebuild it", store.root, error)
