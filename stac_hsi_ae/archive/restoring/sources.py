"""The sources of an archive, indexed once, so that guarding a file takes no longer in a larger archive."""

import os
from collections import defaultdict
from contextlib import suppress

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.delivery.rebuild import open_record
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import stem
from stac_hsi_ae.sources.archives import archive_items
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer
from stac_hsi_ae.sources.originals import open_original
from stac_hsi_ae.sources.outputs import Input


class SourceIndex:
    """Tells which of an archive's sources and Items the guard on outputs must hold one file against.

    Given an Item, that guard reads all the others of its archive, and it would do so for every file.

    Parameters
    ----------
    items : list of Document or Unreadable
        The Items that are restored. The others of their Collections count too.
    folder : str
        The output folder.
    sign : callable or str or None
        As in ``SourceOptions``.
    """

    def __init__(self, items: list[Document | Unreadable], folder: str, sign: Signer) -> None:
        self._folder = storage.redact(folder)
        self._sign = sign
        self._places: set[str] = set()
        self._irreplaceable: set[str] = set()  # the hashes of originals that no product gives back
        self._unrecorded: dict[str, list[Input]] = defaultdict(list)  # by the stem of the source
        for item in _with_their_archives(items):
            with suppress(HsiAeError, OSError):
                self._add_places(item)
            with suppress(HsiAeError, OSError):
                self._add_originals(item)

    def inputs_for(self, href: str, sha256: str, is_own_copy: bool) -> list[Input]:
        """List what protects the existing file at ``href``, which has this hash.

        A copy that ``restore`` wrote is no source merely because it lies where the source did.
        """
        if sha256 in self._irreplaceable:
            return [href]
        if is_own_copy:
            return []
        if _place(href) in self._places:
            return [href]
        return self._unrecorded.get(stem(href), [])

    def _add_places(self, item: Document) -> None:
        for link in item.links("derived_from"):
            self._places.add(_place(link))
            folder = link.rpartition("/")[0]
            is_near = link.startswith(self._folder) or self._folder.startswith(folder)
            if is_near or not storage.is_remote(link):
                source = open_original(item, link, self._sign)
                self._places.update(map(_place, [*source.files, *source.companion_files.values()]))

    def _add_originals(self, item: Document) -> None:
        # Without a record, the guard knows a source that has moved by its name and its samples.
        links = [link for link in item.data.get("links", []) if link.get("rel") == "derived_from"]
        alone = Document(item.data | {"links": links}, item.href)
        product = open_product(item, sign=self._sign)
        record = None
        with suppress(HsiAeError):
            record = open_record(product)
        if record is None:
            for link in item.links("derived_from"):
                self._unrecorded[stem(link)].append(alone)
            return
        is_lossy = product.trailer.measured_max_error > 0
        for file in record.files:
            if file.lost is not None or (file.cube and is_lossy):
                self._irreplaceable.add(file.sha256)


def _with_their_archives(items: list[Document | Unreadable]) -> list[Document]:
    found = list(items)
    collections = set()
    for item in items:
        if isinstance(item, Document):
            with suppress(HsiAeError):
                collections.update(item.links("collection"))
    for collection in sorted(collections):
        with suppress(HsiAeError, OSError):
            found += archive_items(collection)
    return list({item.href or id(item): item for item in found if isinstance(item, Document)}.values())


def _place(href: str) -> str:
    return storage.redact(href) if storage.is_remote(href) else os.path.realpath(href)
