"""Adding products to an archive so that neither an interruption nor a second writer harms it.

Assets are named after their content, so they never take the place of other bytes. They are stored first, and
read back, which a worker can do through ``catalog.staging``. Writing the Item is the one step that finishes a
product, and only then are the files of the Item that it replaced removed. The Collection is written after its
Items, and gains any that an interrupted run left out.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from stac_hsi_ae.catalog import listing, provenance, replacing
from stac_hsi_ae.catalog.collection import FILE, as_member, asset_key, item_key, linked_keys
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.exact_layer import without_layer
from stac_hsi_ae.catalog.layout import MODELS, is_product_file, own_files
from stac_hsi_ae.catalog.listing import StoredItem
from stac_hsi_ae.catalog.removal import PLAN, changing
from stac_hsi_ae.catalog.staging import Staged
from stac_hsi_ae.catalog.uploads import Uploader
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import Store

# Rewriting the Collection after every scene would take time quadratic in their number.
SECONDS_BETWEEN_LISTINGS = 10
_ID_SUFFIX = re.compile(rf"-[0-9a-f]{{{provenance.SUFFIX_DIGITS}}}$")


@contextmanager
def writing_archive(
    store: Store, overwrite: bool, description: Json | None = None
) -> Iterator["ArchiveWriter"]:
    """Yield a writer for the archive in ``store``, and update the Collection however the block ends.

    ``description`` holds fields for the Collection, if it has to be created.
    """
    with store.scratch() as scratch:
        archive = ArchiveWriter(store, scratch, overwrite, description or {})
        try:
            yield archive
        except BaseException:
            with suppress(OSError, HsiAeError):
                archive.list_items(final=True)
            raise
        archive.list_items(final=True)


class ArchiveWriter:
    """The writer of one run's products. Get one from ``writing_archive``.

    The Items that it gives back are summaries, without bands, grid or geometry.

    Attributes
    ----------
    store : Store
        Where the archive's files are.
    scratch : Path
        A local folder for files that are not finished.
    collection : dict
        The Collection as the run found it, including any Items that were not listed yet.
    """

    def __init__(self, store: Store, scratch: Path, overwrite: bool, description: Json) -> None:
        self.store = store
        self.scratch = scratch
        self._overwrite = overwrite
        self._description = description
        self._uploader = Uploader(store, scratch)
        self._summaries: dict[str, Json] = {}
        # The ids that the stored Collection may lack, or describe as they were before.
        self._unlisted_ids: set[str] = set()
        self._added_ids: set[str] = set()
        # An id is the source's name, with a suffix if that name was taken.
        self._spellings: dict[str, str] = {}  # each id, by its lower case
        self._ids_by_name: dict[str, set[str]] = defaultdict(set)
        self._has_replaced = False
        self._next_listing = 0.0
        if store.size(PLAN) is not None:
            with changing(store):
                pass  # A half-removed product must not make this run skip its source.
        self.collection = listing.read_collection(store)
        self._add_unlisted(self.collection)
        for item_id in store.folders():
            self._index(item_id)

    def href(self, item_id: str) -> str:
        """Give the path or URL of an Item of the archive."""
        return self.store.href(item_key(item_id))

    def is_free(self, name: str) -> bool:
        """Tell, without a request, whether no Item was made from a source of this name, and one could have it."""
        return not self._ids_by_name.get(name) and name.lower() not in (MODELS, FILE)

    def earlier(self, name: str, state: str) -> Json | None:
        """Find the Item that was made from a source of this name in this state, which needs no encoding."""
        return next((item for item in self._items_named(name) if provenance.state_of(item) == state), None)

    def stands(self, item: Json, differences: list[str]) -> bool:
        """Tell whether a stored Item is kept in place of a new one from the same source.

        It is, unless the run overwrites or one of its files is missing or of the wrong size. If the new one
        would have ``differences`` and the run does not overwrite, the source is refused.
        """
        if self._overwrite:
            return False
        if differences:
            raise HsiAeError(
                f"{self.href(item['id'])} was made from this source with {' and '.join(differences)}; "
                "pass `overwrite=True` to replace it"
            )
        return all(replacing.is_present(self.store, item["id"], asset) for asset in item["assets"].values())

    def would_replace_all(self, names: list[str]) -> bool:
        """Tell whether the run overwrites, and each Item of the archive has one of these sources' names."""
        named = {item_key(item_id) for name in names for item_id in self._ids_by_name[name]}
        return self._overwrite and linked_keys(self.collection) <= named

    def add(self, item: Json, folder: Path | Staged, model_files: dict[str, bytes]) -> tuple[str, Json]:
        """Store a product that was just encoded. It takes over what a user added to the one that it replaces.

        Parameters
        ----------
        item : dict
            Its Item, whose id is the source's name.
        folder : Path or Staged
            The folder, inside ``scratch``, that the Item's hrefs are relative to, or what a worker has stored.
        model_files : dict of str to bytes
            The files of its model, by name.

        Returns
        -------
        status : {"encoded", "replaced", "skipped"}
        item : dict
            The summary of the Item that the archive holds for this source.

        Raises
        ------
        DamagedError
            If a file does not read back with its checksum. The earlier product is then left as it was.
        NotStagedError
            If staged files are missing, or lie under another id than the Item gets.
        """

        def stands(old: Json) -> bool:
            return self.stands(old, provenance.differences(old, item))

        return self._add(item, folder, model_files, stands, is_copy=False)

    def find_copy(self, item: Json, checksums: dict[str, str]) -> Json | None:
        """Find the Item that makes a copy of this one needless, whose files all have their checksums.

        ``checksums`` holds the SHA-256 of each file in the folder of ``item``, by its path.
        """
        _, old = self._choose_id(item, is_copy=True)
        if old and old.data and self._stands_for_copy(item, checksums, old.data):
            return self._summaries[old.data["id"]]
        return None

    def add_copy(
        self, item: Json, checksums: dict[str, str], folder: Path, model_files: dict[str, bytes]
    ) -> tuple[str, Json]:
        """Store a product of another archive, as ``add`` does. If the run overwrites, its own fields win."""
        stands = partial(self._stands_for_copy, item, checksums)
        return self._add(item, folder, model_files, stands, is_copy=True)

    def list_items(self, final: bool = False) -> None:
        """Bring the stored Collection up to date.

        Replacing an Item can shrink the extent or leave a model unused. Finding that out takes every Item,
        so it is left to the ``final`` call of a run.
        """
        rebuild = final and self._has_replaced
        if not self._unlisted_ids and not rebuild:
            return
        with changing(self.store):
            if rebuild:
                listing.rebuild_collection(self.store)
            else:
                listing.change_collection(self.store, self._add_unlisted, self._description)
        self._unlisted_ids.clear()
        self._next_listing = time.monotonic() + SECONDS_BETWEEN_LISTINGS

    def _add(
        self,
        item: Json,
        folder: Path | Staged,
        model_files: dict[str, bytes],
        stands: Callable[[Json], bool],
        is_copy: bool,
    ) -> tuple[str, Json]:
        with changing(self.store):
            for _ in range(listing.ATTEMPTS):
                item_id, found = self._choose_id(item, is_copy)
                old = found.data if found else None
                if old and stands(old):
                    return "skipped", self._summaries[item_id]
                member = as_member(item, item_id, self.collection["id"])
                if old:
                    member = self._succeeding(old, member, is_copy)
                listing.serialise(member)  # An Item that cannot be written is refused before its files are.
                self._uploader.store_product(item | {"id": item_id}, folder, model_files, old)
                if listing.write_item(self.store, member, found.stored if found else None):
                    break
            else:
                raise HsiAeError(f"{self.href(item_id)} keeps being changed by another writer")
            summary = self._summaries[item_id] = listing.summarise(member)
            self._index(item_id)
            self._unlisted_ids.add(item_id)
            self._added_ids.add(item_id)
            if old:
                self._has_replaced = True
                # This needs the lock: another run could store a file of the same content, and so name.
                for path in filter(is_product_file, own_files(old).keys() - own_files(member).keys()):
                    self.store.remove(asset_key(item_id, path))
        if time.monotonic() > self._next_listing:
            self.list_items()
        return "replaced" if old else "encoded", summary

    def _succeeding(self, old: Json, new: Json, is_copy: bool) -> Json:
        """Give the Item that is to replace an earlier one, unless that would lose what only it holds."""
        href = self.href(old["id"])
        differences = provenance.differences(old, new)
        if differences and old["id"] in self._added_ids:
            raise HsiAeError(
                f"this run has just stored {href} from the same samples, with {' and '.join(differences)}; "
                "choose another output for this one"
            )
        replacing.refuse_loss(href, old, new, self._overwrite)
        if is_copy:
            replacing.refuse_larger_error(href, old, new)
        new = replacing.with_assets_of(self.store, old, new)
        return new if is_copy and self._overwrite else replacing.with_additions_of(old, new)

    def _stands_for_copy(self, item: Json, checksums: dict[str, str], old: Json) -> bool:
        """Do what ``stands`` does, by checksum, since the archive that is copied may be deleted next."""
        if self._overwrite:
            return False
        further = {path: checksums[path] for path in replacing.further_files(item)}
        differences = provenance.differences(old, item)
        if not differences and not replacing.has_files(self.store, old, further):
            differences = ["other files"]
        # A layer that is not being copied may be in cold storage.
        needed = old if provenance.has_layer(item) else without_layer(old)
        return self.stands(old, differences) and self._uploader.is_whole(needed, further)

    def _add_unlisted(self, collection: Json) -> None:
        """Add the Items that the Collection lacks. They are read again, since one may have been removed."""
        linked = linked_keys(collection)
        items = []
        for item_id in self.store.folders():
            if item_key(item_id) in linked and item_id not in self._unlisted_ids:
                continue
            self._load(item_id)
            if item_id in self._summaries:
                self._unlisted_ids.add(item_id)
                items.append(self._summaries[item_id])
        if items:
            has_others = bool(linked - {item_key(item["id"]) for item in items})
            listing.list_in(collection, items, has_others)

    def _choose_id(self, item: Json, is_copy: bool) -> tuple[str, StoredItem | None]:
        """Give the id and the stored Item from the same source, or else a free id and None."""
        is_same = replacing.same_delivery if is_copy else provenance.same_source
        name = item["id"]
        suffix = f"-{provenance.id_suffix(item)}"
        # A copy may have the suffix from its own archive, and be here without it.
        namesakes = [*self._items_named(name), *self._items_named(name.removesuffix(suffix))]
        known = [old["id"] for old in namesakes if is_same(old, item)]
        free = []
        for item_id in dict.fromkeys([*known, name, name + suffix]):
            # Another run may have written it since it was last read.
            found = self._load(item_id)
            if found and found.data and is_same(found.data, item):
                return item_id, found
            # Ids that differ only in case would share a folder on many disks.
            spelling = self._spellings.get(item_id.lower(), item_id)
            is_reserved = item_id.lower() in (MODELS, FILE) or spelling != item_id
            if not found and not is_reserved and self.store.size(item_id) is None:
                free.append(item_id)
        if not free:
            raise HsiAeError(
                f"{self.href(name + suffix)} is damaged or was made from another source; move it away"
            )
        return free[0], None

    def _items_named(self, name: str) -> Iterator[Json]:
        for item_id in sorted(self._ids_by_name[name]):
            if item_id not in self._summaries:
                self._load(item_id)
            if item_id in self._summaries:
                yield self._summaries[item_id]

    def _load(self, item_id: str) -> StoredItem | None:
        """Read what is stored for an id, and keep its summary if it is a sound Item of ours."""
        found = listing.read_item(self.store, item_id)
        self._summaries.pop(item_id, None)
        if found and found.data:
            self._summaries[item_id] = listing.summarise(found.data)
        return found

    def _index(self, item_id: str) -> None:
        self._spellings[item_id.lower()] = item_id
        for name in (item_id, _ID_SUFFIX.sub("", item_id)):
            self._ids_by_name[name].add(item_id)
