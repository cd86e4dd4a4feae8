"""Finding the products of sources that have no files, by the digest of their samples."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from stac_hsi_ae.catalog.documents import Document, Unreadable
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.format import Tiling
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.sources.arrays import Array
from stac_hsi_ae.sources.finding import source_label
from stac_hsi_ae.sources.opening import open_product
from stac_hsi_ae.sources.options import Signer
from stac_hsi_ae.sources.originals import open_original, recorded_options, samples_digest

NO_PRODUCT = "no sound product here was made from this source"
# The metadata that an array must share with a product, besides its samples.
_COMPARED_METADATA = ("nodata", "crs", "transform", "gcps")


class ArrayMatches:
    """Which products were made from which arrays.

    Attributes
    ----------
    scenes : dict of int to Scene
        By the number of a product, an array that it was made from, opened as it was for encoding.
    products : list of list of int
        For each array, the numbers of its products.
    near_misses : dict of int to str
        By the number of an array, how it differs from a product that has its samples.
    """

    def __init__(
        self, arrays: "Sequence[Array | Scene]", items: Sequence[Document | Unreadable], sign: Signer
    ) -> None:
        self.scenes: dict[int, Scene] = {}
        self.products: list[list[int]] = [[] for _ in arrays]
        self.near_misses: dict[int, str] = {}
        # One Item for each way in which sources were opened.
        self._ways: dict[str, Document] = {}
        self._tilings: dict[tuple[int, ...], set[Tiling]] = defaultdict(set)
        self._by_digest: dict[tuple[str, str], list[tuple[int, Metadata]]] = defaultdict(list)
        for number, item in enumerate(items if arrays else ()):
            if isinstance(item, Document):
                with suppress(HsiAeError, OSError):  # Such a product fails in its own turn.
                    self._add_product(number, item, sign)
        for place, array in enumerate(arrays):
            for way, item in self._ways.items():
                with suppress(HsiAeError):  # The options of another source need not suit this one.
                    self._match(place, open_original(item, array), way)

    def _add_product(self, number: int, item: Document, sign: Signer) -> None:
        product = open_product(item, sign=sign, exact=False)
        way = json.dumps(recorded_options(item), sort_keys=True)
        self._ways.setdefault(way, item)
        self._tilings[product.shape].add(product.tiling)
        self._by_digest[way, product.trailer.source_digest].append((number, product.meta))

    def _match(self, place: int, scene: Scene, way: str) -> None:
        stated = metadata_json.to_dict(scene.meta)
        for tiling in self._tilings.get(scene.shape, ()):
            for number, meta in self._by_digest.get((way, samples_digest(scene, tiling)), ()):
                if (meta.shape, meta.dtype) != (scene.shape, scene.meta.dtype):
                    continue
                kept = metadata_json.to_dict(meta)
                changed = [
                    key for key in _COMPARED_METADATA if key in stated and stated[key] != kept.get(key)
                ]
                if changed:
                    label = source_label(scene)
                    self.near_misses[place] = f"{label} has its samples, but another {' and '.join(changed)}"
                else:
                    self.scenes.setdefault(number, scene)
                    self.products[place].append(number)
