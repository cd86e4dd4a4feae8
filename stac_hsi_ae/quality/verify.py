"""Checks that products are whole and, given their sources, that they keep their promises."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.collection import FILE
from stac_hsi_ae.catalog.documents import PREFIX, Document, Unreadable, is_document, read_document
from stac_hsi_ae.catalog.items import SHA256_MULTIHASH
from stac_hsi_ae.codec.verbatim import bits_of
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.product.assets import naming
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene import metadata_json
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.opening import find_sources, open_product, source_label
from stac_hsi_ae.sources.options import Signer
from stac_hsi_ae.sources.originals import has_original_samples, open_original


@dataclass
class Verdict:
    """On one Item. ``source`` names the source that it was compared with, if any."""

    item: str
    problems: list[str] = field(default_factory=list)
    source: str | None = None
    not_kept: list[str] = field(default_factory=list)


class VerifyError(DamagedError):
    """At least one product failed. ``verdicts`` covers all of them."""

    def __init__(self, verdicts: list[Verdict]) -> None:
        self.verdicts = verdicts
        super().__init__(
            "\n".join(f"{each.item}: {problem}" for each in verdicts for problem in each.problems)
        )

    def __reduce__(self) -> tuple:
        return VerifyError, (self.verdicts,)


def verify(
    item: Any, *, source: Any = None, sign: Signer = None, progress: bool | None = None
) -> list[Verdict]:
    """Check every asset's checksum and decode every tile, of one Item or of all those in a folder or Collection.

    ``source`` is a scene, a folder of scenes or a list of either. Each product must then have been made from one
    of them, and is compared with it sample by sample; a folder or Collection must also hold a product of each.
    Raises a ``VerifyError`` unless all is well.
    """
    sources = [] if source is None else find_sources(source)
    documents = _documents(item)
    verdicts, unmatched = [], dict(enumerate(sources))
    with bar(len(documents), "Verifying", "Item", progress) as shown:
        for document in documents:
            verdicts.append(_verdict(document, sources, unmatched, sign))
            shown.update()
    if unmatched and not _is_one_item(item):
        verdicts += [
            Verdict(source_label(each), ["no sound product here was made from this source"])
            for each in unmatched.values()
        ]
    if any(verdict.problems for verdict in verdicts):
        raise VerifyError(verdicts)
    return verdicts


def _is_one_item(item: Any) -> bool:
    if is_document(item):
        return read_document(item).is_item
    return Path(item, f"{Path(item).resolve().name}.json").is_file() and not Path(item, FILE).exists()


def _documents(item: Any) -> list[Document | Unreadable]:
    """The Items that a Collection lists and, in a folder, any that it does not."""
    found: list[Any] = [item]
    if not is_document(item) and Path(item).is_dir():
        files = [path for path in sorted(Path(item).rglob("*.json")) if path.stem == path.parent.name]
        files = [path for path in files if not any(part[0] == "." for part in path.relative_to(item).parts)]
        found = [*Path(item).rglob(FILE), *files]
    documents: dict[Any, Document | Unreadable] = {}
    for start in found:
        try:
            members = [
                each if isinstance(each, Unreadable) else read_document(each) for each in find_sources(start)
            ]
        except (HsiAeError, OSError) as error:
            members = [Unreadable(str(start), error)]
        documents |= {member.href or id(member): member for member in members}
    if not documents:
        raise HsiAeError(f"{storage.redact(item)} holds no product")
    return list(documents.values())


def _verdict(
    document: Document | Unreadable, sources: list[Any], unmatched: dict[int, Any], sign: Signer
) -> Verdict:
    if isinstance(document, Unreadable):
        return Verdict(storage.redact(document.href), [storage.redact(document.error)])
    verdict = Verdict(document.id, not_kept=list(document.properties.get(f"{PREFIX}not_kept") or []))
    try:
        product = open_product(document, sign=sign)
        verdict.problems += _asset_problems(document, product)
        if verdict.problems:
            return verdict
        product.check_assets()
        _check_measures(document, product)
        index, original = _source_of(document, product, sources, unmatched, sign) if sources else (-1, None)
        tiles = [window for _, window in product.tiling.within(product.checked_window(None))]
        for _ in map_threads(partial(_check_tile, product, original), tiles):
            pass
        verdict.source = storage.redact(original.href or original.name) if original else None
        unmatched.pop(index, None)
    except (HsiAeError, OSError) as error:
        verdict.problems.append(storage.redact(error))
    return verdict


def _asset_problems(document: Document, product: Product) -> Iterator[str]:
    for key, asset in document.assets.items():
        if not str(asset.get("file:checksum")).startswith(SHA256_MULTIHASH):
            continue
        try:
            with naming(key, product.hrefs[key]):
                if SHA256_MULTIHASH + storage.sha256(product.hrefs[key]) != asset["file:checksum"]:
                    raise DamagedError("its checksum is not the one in the Item")
        except DamagedError as error:
            yield str(error)


def _check_measures(document: Document, product: Product) -> None:
    for name in ("measured_rmse", "measured_max_error"):
        stated = document.properties.get(PREFIX + name)
        if not isinstance(stated, int | float) or not math.isclose(
            stated, product.fields[name], rel_tol=1e-3
        ):
            raise DamagedError(f"the Item's {PREFIX}{name} is not that of its residual asset")


def _source_of(
    document: Document, product: Product, sources: list[Any], unmatched: dict[int, Any], sign: Signer
) -> tuple[int, Scene]:
    """The source with the samples and the grid that the product recorded. Likely ones are tried first."""
    reason = "no source given has the samples that it was made from"
    for index in sorted(
        range(len(sources)), key=lambda i: (i not in unmatched, product.name not in source_label(sources[i]))
    ):
        try:
            scene = open_original(document, sources[index], sign)
        except (HsiAeError, OSError) as error:
            reason = f"its source may be one that cannot be opened: {error}"
            continue
        if scene.files == product.files or not has_original_samples(scene, product):
            continue
        stated, kept = metadata_json.to_dict(scene.meta), metadata_json.to_dict(product.meta)
        if changed := [
            key
            for key in ("nodata", "crs", "transform", "gcps")
            if key in stated and stated[key] != kept.get(key)
        ]:
            reason = f"{source_label(scene)} has its samples, but another {' and '.join(changed)}"
            continue
        return index, scene
    raise HsiAeError(reason)


def _check_tile(product: Product, original: Scene | None, window: Window) -> None:
    decoded = product.read(window)
    if original is None:
        return
    samples, mask = original.read(window), original.read_mask(window)
    bounds = np.reshape(product.fields.get("max_error", product.trailer.measured_max_error), (-1, 1, 1))
    with np.errstate(invalid="ignore", over="ignore"):
        near = (np.abs(decoded.astype(np.float64) - samples) <= bounds) & (bounds > 0)
    if (valid := product.block_of(samples, mask).valid) is not None:
        near &= valid
    if not np.all(near | (bits_of(decoded) == bits_of(samples))):
        raise DamagedError(
            f"a sample near row {window.row_off}, column {window.col_off} breaks the promised bound"
        )
