"""Correcting what an archive's Items say of their scenes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from stac_hsi_ae import storage
from stac_hsi_ae.catalog import listing
from stac_hsi_ae.catalog.collection import FILE, item_key
from stac_hsi_ae.catalog.descriptions import parse_changes, with_changes
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.indexing import update_index
from stac_hsi_ae.catalog.layout import is_plain_name
from stac_hsi_ae.catalog.removal import changing
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.progress import bar
from stac_hsi_ae.storage.stores import Store, Stored


@dataclass
class EditResult:
    """What ``edit`` did.

    Attributes
    ----------
    collection : str
        The path or URL of the archive's Collection.
    edited : dict of str to dict
        By the id of each Item that changed, its changed fields, each as ``{"old": value, "new": value}``.
        The value of a field that is not set is None.
    unchanged : list of str
        The ids of the Items that had these values already.
    """

    collection: str
    edited: dict[str, Json]
    unchanged: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Summarise the result in plain values, as the command prints it in JSON.

        Returns
        -------
        dict
            The attributes.
        """
        return asdict(self)


def edit(
    archive: storage.Href,
    changes: Mapping[str, str | float | date | Sequence[str] | None],
    ids: str | Sequence[str] = (),
    *,
    progress: bool | None = None,
) -> EditResult:
    """Correct the time, the licence or another descriptive field of Items, without their sources.

    No asset changes. The Collection's temporal extent follows, and so does its licence where all Items agree.

    Parameters
    ----------
    archive : str or path-like
        The archive's folder, or its ``s3://``, ``gs://`` or ``az://`` prefix.
    changes : mapping
        The new value of each field. None or an empty value unsets it.

        - ``datetime``, ``start_datetime``, ``end_datetime``: a datetime or ISO 8601, in UTC if it has no zone.
        - ``license`` (or ``licence``): an SPDX identifier, or ``"other"``.
        - ``title``, ``description``, ``platform``, ``constellation``, ``mission``, ``processing:level``: text.
        - ``instruments``, ``keywords``: a list of names, or names separated by commas.
        - ``gsd``: metres.
    ids : str or sequence of str, optional
        The ids of the Items to change, by default all.
    progress : bool, optional
        Whether to show a progress bar. By default one is shown on a terminal.

    Returns
    -------
    EditResult
        The old and the new value of all that changed.

    Raises
    ------
    HsiAeError
        If a key, a value or an id is refused, or one of the Items is damaged. Nothing is changed then.

    Examples
    --------
    >>> import numpy as np
    >>> from stac_hsi_ae import edit, encode
    >>> cube = np.random.default_rng(0).integers(1000, size=(6, 20, 20), dtype="int16")
    >>> _ = encode(cube, "archive", max_error=2, datetime="2021-06-12")
    >>> edit("archive", {"datetime": "2012-06-21T10:30:00+02:00"}).edited
    {'scene': {'datetime': {'old': '2021-06-12T00:00:00Z', 'new': '2012-06-21T08:30:00Z'}}}
    """
    parsed = parse_changes(changes)
    store = listing.open_archive_store(archive)
    result = EditResult(store.href(FILE), {}, [])
    with store.scratch(), changing(store):
        collection = listing.read_collection(store)
        wanted = listing.as_ids(ids)
        if not wanted:
            found = listing.survey(store, collection)
            wanted = [*found.damaged, *found.ids]
        # All are checked before one is written, and read twice so that only one is in memory.
        for item_id in wanted:
            listing.serialise(with_changes(_read(store, item_id)[1], parsed))
        with bar(len(wanted), "editing", "Item", progress) as progress_bar:
            for item_id in wanted:
                if fields := _edit_item(store, item_id, parsed):
                    result.edited[item_id] = fields
                else:
                    result.unchanged.append(item_id)
                progress_bar.update()
        # Also if nothing changed, since a run that was killed may have got no further than the Items.
        if listing.rebuild_collection(store).is_indexed:
            update_index(store, set(wanted))
    return result


def _read(store: Store, item_id: str) -> tuple[Stored, Json]:
    found = listing.read_item(store, item_id) if is_plain_name(item_id) else None
    if found is None and item_id not in listing.survey(store, listing.read_collection(store)).damaged:
        raise listing.unknown_id(store, item_id)
    if found is None or found.data is None:
        raise DamagedError(
            f"{store.href(item_key(item_id))} is missing or damaged; name the other Items, or `remove` this one"
        )
    return found.stored, found.data


def _edit_item(store: Store, item_id: str, changes: Json) -> Json:
    """Change one Item, and give the old and the new value of each field that differs."""
    stored, item = _read(store, item_id)
    changed = with_changes(item, changes)
    old, new = item["properties"], changed["properties"]
    fields = {
        key: {"old": old.get(key), "new": new.get(key)} for key in old | new if old.get(key) != new.get(key)
    }
    if fields and not listing.write_item(store, changed, stored):
        raise HsiAeError(
            f"{store.href(item_key(item_id))} was changed by another writer; run the command again"
        )
    return fields
