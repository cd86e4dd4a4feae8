"""Opening and recognising the source that a product was made from."""

import os
from typing import Any

from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import PREFIX, Document
from stac_hsi_ae.codec.stored_tile import hash_values
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.assets import source_digest
from stac_hsi_ae.product.format import Tiling
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.finding import FoundSource
from stac_hsi_ae.sources.opening import open_source
from stac_hsi_ae.sources.options import Signer, SourceOptions, check_options

# The options of ``open_scene`` that an Item records in ``hsi_ae:source``.
_RECORDED_OPTIONS = ("asset", "variable", "axes", "bands")


def open_original(
    item: Document, source: "FoundSource | None" = None, sign: Signer = None, **options: Any
) -> Scene:
    """Open the source of a product as it was opened for encoding.

    Parameters
    ----------
    item : Document
        The product's Item.
    source : what ``open_scene`` takes, optional
        The source. By default it is the one that the Item links to.
    sign : callable or str, optional
        As in ``SourceOptions``.
    **options
        ``asset``, ``variable``, ``axes`` and ``bands``. Each takes the place of the one that the Item records.
    """
    check_options(options, SourceOptions)
    if source is None:
        source = _linked_source(item)
    given = {name: value for name, value in options.items() if value is not None}
    recorded = {name: value for name, value in recorded_options(item).items() if name not in given}
    # An Item may record an option that had no effect, and its source may since have been converted.
    ignore_unused = any(name != "bands" for name in recorded)
    merged: Any = recorded | given | {"sign": sign}
    return open_source(source, merged, ignore_unused=ignore_unused, exact=None)


def recorded_options(item: Document) -> dict[str, Any]:
    """Give those of ``asset``, ``variable``, ``axes`` and ``bands`` with which a product's source was opened."""
    record = item.properties.get(f"{PREFIX}source")
    record = record if isinstance(record, dict) else {}
    return {name: record[name] for name in _RECORDED_OPTIONS if name in record}


def has_original_samples(scene: Scene, product: Product) -> bool:
    """Tell whether the scene's samples have the digest that the product recorded of its source."""
    if (scene.shape, scene.meta.dtype) != (product.shape, product.meta.dtype):
        return False
    return samples_digest(scene, product.tiling) == product.trailer.source_digest


def samples_digest(scene: Scene, tiling: Tiling) -> str:
    """Compute the digest that a product with this tiling records of a scene's samples and mask."""

    def hash_tile(window: Window) -> int:
        return hash_values(scene.read(window), scene.read_mask(window))

    return source_digest(map_threads(hash_tile, [window for _, window in tiling]))


def _linked_source(item: Document) -> str:
    source = item.link("derived_from")
    if source is None:
        raise HsiAeError(f"{item.where} does not say where its source is; name it with `source`")
    is_pattern_of_band_files = "*" in source
    if not storage.is_remote(source) and not is_pattern_of_band_files and not os.path.exists(source):
        raise HsiAeError(f"the source of {item.id} is no longer at {source}; name it with `source`")
    return source
