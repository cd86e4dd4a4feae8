"""Adding products to an archive so that neither an interruption nor a second writer harms it.

Assets are named after their content, so they never take the place of other bytes. They are stored first, and
read back, which a worker can do through ``catalog.staging``. Writing the Item is the one step that finishes a
product, and only then are the files of the Item that it replaced removed. The Collection is written after its
Items, and gains any that an interrupted run left out. Any index is written last.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from stac_hsi_ae.catalog import listing, provenance, replacing
from stac_hsi_ae.catalog.collection import as_member, asset_key, describe_items, item_key, linked_keys
from stac_hsi_ae.catalog.documents import Json
from stac_hsi_ae.catalog.exact_layer import attach_layer, without_layer
from stac_hsi_ae.catalog.index import Index, is_indexed
from stac_hsi_ae.catalog.indexing import update_index
from stac_hsi_ae.catalog.layout import is_product_file, own_files
from stac_hsi_ae.catalog.listing import StoredItem
from stac_hsi_ae.catalog.names import RESERVED, TakenIds
from stac_hsi_ae.catalog.removal import PLAN, changing
from stac_hsi_ae.catalog.staging import Staged
from stac_hsi_ae.catalog.uploads import Uploader
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.storage.stores import Store

# Rewriting the Collection after every scene would take time quadratic in their number.
SECONDS_BETWEEN_LISTINGS = 10
# So would rewriting it every few seconds as it grows. A run works this many times as long as it spends on that.
_WORK_PER_LISTING = 50
# The share of an archive's Items that a run reads one by one before it opens the index, which takes a listing.
_SHARE_BEFORE_INDEX = 0.01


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
        archive.update_index()


class ArchiveWriter:
    """The writer of one run's products. Get one from ``writing_archive``.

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
        # The ids that the stored Collection may lack, or describe as they were before.
        self._unlisted_ids: set[str] = set()
        self._added_ids: set[str] = set()
        self._has_replaced = False
        self._next_listing = 0.0
        self._changed_ids: set[str] = set()
        self._lookups = 0
        self._index: Index | None = None
        if store.size(PLAN) is not None:
            with changing(store):
                pass  # A half-removed product must not make this run skip its source.
        self.collection = listing.read_collection(store)
        self._is_indexed = is_indexed(self.collection)
        folders, linked = store.folders(), linked_keys(self.collection)
        self._taken = TakenIds(folders)
        unlinked = (name for name in folders if item_key(name) not in linked and name not in RESERVED)
        self._unlisted_ids.update(name for name in unlinked if self._read(name))
        self._add_unlisted(self.collection)

    def href(self, item_id: str) -> str:
        """Give the path or URL of an Item of the archive."""
        return self.store.href(item_key(item_id))

    def is_free(self, name: str) -> bool:
        """Tell, without a request, whether no Item was made from a source of this name, and one could have it."""
        return not self._taken.has_name(name) and not self._taken.is_reserved(name)

    def earlier(self, name: str, state: str) -> Json | None:
        """Find the Item that was made from a source of this name in this state, which needs no encoding."""
        items = filter(None, map(self._look_up, self._taken.candidates(name, [state], self._look_up)))
        return next((item for item in items if provenance.state_of(item) == state), None)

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
        named = {item_key(item_id) for name in set(names) for item_id in self._taken.named(name)}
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
            The Item that the archive holds for this source.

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
            return old.data
        return None

    def add_copy(
        self, item: Json, checksums: dict[str, str], folder: Path, model_files: dict[str, bytes]
    ) -> tuple[str, Json]:
        """Store a product of another archive, as ``add`` does. If the run overwrites, its own fields win."""
        stands = partial(self._stands_for_copy, item, checksums)
        return self._add(item, folder, model_files, stands, is_copy=True)

    def attach_layer(self, item: Json, asset: Json, folder: Path) -> None:
        """Add an exact layer to a stored Item, as ``catalog.exact_layer.attach_layer`` does."""
        self._changed_ids.add(item["id"])
        attach_layer(self.store, item, asset, folder)

    def list_items(self, final: bool = False) -> None:
        """Bring the stored Collection up to date.

        Replacing an Item can shrink the extent or leave a model unused. Finding that out takes every Item,
        so it is left to the ``final`` call of a run.
        """
        rebuild = final and self._has_replaced
        if not self._unlisted_ids and not rebuild:
            return
        with changing(self.store):
            started = time.monotonic()
            if rebuild:
                self._is_indexed = listing.rebuild_collection(self.store).is_indexed
            else:
                self._is_indexed = is_indexed(
                    listing.change_collection(self.store, self._add_unlisted, self._description)
                )
        self._unlisted_ids.clear()
        now = time.monotonic()
        self._next_listing = now + max(SECONDS_BETWEEN_LISTINGS, _WORK_PER_LISTING * (now - started))

    def update_index(self) -> None:
        """Bring any index up to date, also if this run changed nothing, since an earlier one may have been killed."""
        if self._is_indexed:
            self._index = None  # Its memory is free for the update.
            with changing(self.store):
                update_index(self.store, self._changed_ids)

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
                    return "skipped", old
                member = as_member(item, item_id, self.collection["id"])
                if old:
                    member = self._succeeding(old, member, is_copy)
                listing.serialise(member)  # An Item that cannot be written is refused before its files are.
                self._uploader.store_product(item | {"id": item_id}, folder, model_files, old)
                if listing.write_item(self.store, member, found.stored if found else None):
                    break
            else:
                raise HsiAeError(f"{self.href(item_id)} keeps being changed by another writer")
            self._taken.add(item_id)
            self._changed_ids.add(item_id)
            self._unlisted_ids.add(item_id)
            self._added_ids.add(item_id)
            if old:
                self._has_replaced = True
                # This needs the lock: another run could store a file of the same content, and so name.
                for path in filter(is_product_file, own_files(old).keys() - own_files(member).keys()):
                    self.store.remove(asset_key(item_id, path))
        if time.monotonic() > self._next_listing:
            self.list_items()
        return "replaced" if old else "encoded", member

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
        if self._unlisted_ids:
            has_others = bool(linked_keys(collection) - set(map(item_key, self._unlisted_ids)))
            describe_items(collection, filter(None, map(self._read, sorted(self._unlisted_ids))), has_others)

    def _choose_id(self, item: Json, is_copy: bool) -> tuple[str, StoredItem | None]:
        """Give the id and the stored Item from the same source, or else a free id and None."""
        is_same = replacing.same_delivery if is_copy else provenance.same_source
        name = item["id"]
        suffix = f"-{provenance.id_suffix(item)}"
        # A copy may have the suffix from its own archive, and be here without it.
        names, marks = dict.fromkeys([name, name.removesuffix(suffix)]), provenance.source_marks(item)
        namesakes = [found for each in names for found in self._taken.candidates(each, marks, self._look_up)]
        free = []
        for item_id in dict.fromkeys([*namesakes, name, name + suffix]):
            # Not from the index, since another run may just have written it.
            found = listing.read_item(self.store, item_id)
            if found and found.data and is_same(found.data, item):
                return item_id, found
            is_allowed = item_id in (name, name + suffix) and not self._taken.is_reserved(item_id)
            if not found and is_allowed and self.store.size(item_id) is None:
                free.append(item_id)
        if not free:
            raise HsiAeError(
                f"{self.href(name + suffix)} is damaged or was made from another source; move it away"
            )
        return (name if name in free else name + suffix), None

    def _look_up(self, item_id: str) -> Json | None:
        """Give a sound Item, from the index once the run has turned out to need many."""
        self._lookups += 1
        if self._index is None and self._lookups > max(_SHARE_BEFORE_INDEX * len(self._taken), 1):
            self._index = Index.of(self.store, self.collection)
        # A bucket's listing knows nothing of what this run has written since.
        if self._index and item_id not in self._changed_ids:
            return self._index.get(item_id) or self._read(item_id)
        return self._read(item_id)

    def _read(self, item_id: str) -> Json | None:
        found = listing.read_item(self.store, item_id)
        return found.data if found else None
