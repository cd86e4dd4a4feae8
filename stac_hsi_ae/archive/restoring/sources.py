"""The sources of an archive, indexed once, so that guarding a file takes no longer in a larger archive."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.delivery.rebuild import open_record
from stac_hsi_ae.engine.spool import Spool
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import stem
from stac_hsi_ae.sources.archives import iter_items
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer
from stac_hsi_ae.sources.originals import has_original_samples, open_original


class SourceIndex:
    """Tells whether a file is a source of an archive, where the Items say it is or moved elsewhere.

    Given an Item, the guard on outputs would find that out by reading the whole archive for every file.

    Parameters
    ----------
    items : sequence of Document or Unreadable
        The Items that are restored. The others of their Collections count too.
    folder : str
        The output folder.
    sign : callable or str or None
        As in ``SourceOptions``.
    """

    def __init__(self, items: Sequence[Document | Unreadable], folder: str, sign: Signer) -> None:
        self._folder = storage.redact(folder)
        self._sign = sign
        self._places: set[str] = set()
        self._irreplaceable: set[str] = set()  # the hashes of originals that no product gives back
        self._unrecorded: Spool[Document] = Spool()  # the Items that have no record
        self._unrecorded_by_stem: dict[str, list[int]] = defaultdict(list)  # their numbers, by their sources
        for item in _with_their_archives(items):
            with suppress(HsiAeError, OSError):
                self._add_places(item)
            with suppress(HsiAeError, OSError):
                self._add_originals(item)

    def is_source(self, href: str, sha256: str, is_own_copy: bool) -> bool:
        """Tell whether the existing file at ``href``, which has this hash, must be left as it is.

        A copy that ``restore`` wrote is no source merely because it lies where the source did.
        """
        if sha256 in self._irreplaceable:
            return True
        if is_own_copy:
            return False
        if _place(href) in self._places:
            return True
        # Without a record, a source that has moved is known by its name and its samples.
        for number in self._unrecorded_by_stem.get(stem(href), []):
            item = self._unrecorded[number]
            with suppress(HsiAeError, OSError):
                if has_original_samples(
                    open_original(item, href), open_product(item, sign=self._sign, exact=False)
                ):
                    return True
        return False

    def _add_places(self, item: Document) -> None:
        for link in item.links("derived_from"):
            self._places.add(_place(link))
            folder = link.rpartition("/")[0]
            is_near = link.startswith(self._folder) or self._folder.startswith(folder)
            if is_near or not storage.is_remote(link):
                source = open_original(item, link, self._sign)
                self._places.update(map(_place, [*source.files, *source.companion_files.values()]))

    def _add_originals(self, item: Document) -> None:
        product = open_product(item, sign=self._sign, exact=False)
        record = None
        with suppress(HsiAeError):
            record = open_record(product)
        if record is None:
            for link in item.links("derived_from"):
                self._unrecorded_by_stem[stem(link)].append(len(self._unrecorded))
            self._unrecorded.append(item)
            return
        # An exact layer does not count, since its file may be out of reach.
        is_lossy = np.asarray(product.inherited_error()).any()
        for file in record.files:
            if file.lost is not None or (file.cube and is_lossy):
                self._irreplaceable.add(file.sha256)


def _with_their_archives(items: Sequence[Document | Unreadable]) -> Iterator[Document]:
    """Yield the Items that can be read, and then the others of their Collections."""
    hrefs, collections = set(), set()
    for item in items:
        if isinstance(item, Document):
            hrefs.add(item.href)
            with suppress(HsiAeError):
                collections.update(item.links("collection"))
            yield item
    for collection in sorted(collections):
        with suppress(HsiAeError, OSError):
            for item in iter_items(collection):
                if isinstance(item, Document) and not (item.href and item.href in hrefs):
                    yield item


def _place(href: str) -> str:
    return storage.redact(href) if storage.is_remote(href) else os.path.realpath(href)
