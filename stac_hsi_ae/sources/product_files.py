"""What the driver of a cluster needs to know of a product that an executor is to read, from its Item alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import PREFIX, Document, Unreadable
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.sources.opening import signer
from stac_hsi_ae.sources.options import Signer


@dataclass(frozen=True)
class ProductFiles:
    """A function that names the files of an Item which an executor must see as the driver does.

    Those are all its local assets. Of a server, the residual is enough to show that both reach the same one.
    """

    sign: Signer

    def __call__(self, item: Document | Unreadable) -> Iterator[str]:
        if isinstance(item, Unreadable):
            return
        for key in item.assets:
            with suppress(HsiAeError):  # Such a product fails when it is opened.
                for href in (item.asset_href(key), *item.alternate_hrefs(key).values()):
                    # Signing may also turn a path into another.
                    signed = signer(self.sign)(href)
                    if not storage.is_remote(signed) or (key, href) == ("residual", item.asset_href(key)):
                        yield signed


def sample_bytes(item: Document | Unreadable) -> int:
    """Give the bytes of the samples that an Item says its product has, or 0 if it does not say."""
    stated = item.properties.get(f"{PREFIX}source_size") if isinstance(item, Document) else None
    return stated if isinstance(stated, int) else 0
