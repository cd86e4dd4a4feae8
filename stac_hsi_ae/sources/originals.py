"""The source that a product was made from, and keeping output away from it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import PREFIX, Document, read_document
from stac_hsi_ae.codec.tile import hash_values
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.assets import source_digest
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.sources.opening import open_scene
from stac_hsi_ae.sources.options import Signer

_OPENING = ("asset", "variable", "axes", "bands")


def open_original(item: Document, source: Any = None, sign: Signer = None, **opening: Any) -> Scene:
    """The given source, or else the one that the Item links to, opened as it was for encoding."""
    if source is None:
        source = next(iter(item.links("derived_from")), None)
        if source is None:
            raise HsiAeError(f"{item.where} does not say where its source is; name it with `source`")
        if not storage.is_remote(source) and "*" not in source and not os.path.exists(source):
            raise HsiAeError(f"the source of {item.id} is no longer at {source}; name it with `source`")
    recorded = item.properties.get(f"{PREFIX}source")
    recorded = {key: recorded.get(key) for key in _OPENING} if isinstance(recorded, dict) else {}
    given = {key: value for key, value in opening.items() if value is not None}
    return open_scene(source, sign=sign, **recorded | given)


def has_original_samples(scene: Scene, product: Product) -> bool:
    """Whether the scene's samples have the digest that the product recorded."""

    def hash_tile(window: Window) -> int:
        return hash_values(scene.read(window), scene.read_mask(window))

    if (scene.shape, scene.meta.dtype) != (product.shape, product.meta.dtype):
        return False
    tiles = [window for _, window in product.tiling.within(product.checked_window(None))]
    return source_digest(map_threads(hash_tile, tiles)) == product.trailer.source_digest


def protect(
    targets: Iterable[Path], item: Document, product: Product | None = None, inputs: Iterable[str] = ()
) -> None:
    """Refuse to replace a file of a product, of this one's source or among ``inputs``, even when asked to."""
    for target in filter(os.path.isfile, targets):
        kinds = {
            "a product": [*_files(item), *_product_files(target)],
            "the source": [*inputs, *_source_files(item), *_moved_source(target, item, product)],
        }
        for kind, files in kinds.items():
            if any(os.path.exists(file) and os.path.samefile(file, target) for file in files):
                raise HsiAeError(
                    f"{target} is a file of {kind}, which is never replaced; choose another output"
                )


def _moved_source(target: Path, item: Document, product: Product | None) -> list[str]:
    """The target, if it has the source's name and the samples that a lossy product cannot give back."""
    with suppress(HsiAeError, OSError):
        named = target.stem in map(stem, item.links("derived_from"))
        if named and product is not None and product.trailer.measured_max_error:
            return [str(target)] * has_original_samples(open_original(item, target), product)
    return []


def _files(item: Document) -> list[str]:
    return [item.href or "", *map(item.asset_href, item.assets)]


def _product_files(target: Path) -> list[str]:
    """The files of the product in whose folder the target lies, as an asset or as a companion."""
    files = []
    for folder in target.resolve().parents[:2]:
        with suppress(HsiAeError):
            files += _files(read_document(folder / f"{folder.name}.json"))
    return files


def _source_files(item: Document) -> list[str]:
    files = [href for href in item.links("derived_from") if not storage.is_remote(href)]
    if files:
        with suppress(HsiAeError, OSError):
            source = open_original(item)
            files += [*source.files, *source.companion_files.values()]
    return files
