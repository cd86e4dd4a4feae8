"""Checking that a product is whole, which needs no source."""

import errno
import hashlib
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.catalog.documents import PREFIX, Document, Unreadable
from stac_hsi_ae.catalog.items import SHA256_MULTIHASH
from stac_hsi_ae.catalog.provenance import has_layer
from stac_hsi_ae.delivery.rebuild import open_record
from stac_hsi_ae.delivery.record import ASSET_KEY, Record
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import DamagedError, HsiAeError
from stac_hsi_ae.product.assets import naming
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.quality.verifying.verdicts import Verdict

# A check that decodes every tile of a product, given with its record, and raises if anything is wrong.
TileCheck: TypeAlias = Callable[[Product, Record | None], None]
# ``open_product`` with the user's options.
Opener: TypeAlias = Callable[[Document], Product]

# The share by which a measured error in the Item may differ from the residual's, since JSON may be rounded.
_STATED_ERROR_TOLERANCE = 1e-3


def check_item(document: Document | Unreadable, open_product: Opener, check_tiles: TileCheck) -> Verdict:
    """Check an Item's assets against their checksums and each other and, if they agree, its tiles."""
    if isinstance(document, Unreadable):
        return Verdict(storage.redact(document.href), [storage.redact(document.error)])
    verdict = Verdict(document.id, not_kept=list(document.properties.get(f"{PREFIX}not_kept") or []))
    try:
        product = open_product(document)
        if has_layer(document.data):
            verdict.exact = product.layer is not None
        with storage.reading_whole(product.hrefs.values()):
            verdict.problems += _checksum_problems(document, product)
            if verdict.problems:
                return verdict
            product.check_assets()
            _check_stated_errors(document, product)
            _state_bound(verdict, product)
            check_tiles(product, _checked_record(document, product))
    except (HsiAeError, OSError) as error:
        # A full disk says nothing about the product.
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        verdict.problems.append(storage.redact(error))
    return verdict


def decode_tiles(product: Product, record: Record | None = None) -> None:
    """Decode every tile, which holds it against its hash."""

    def decode(window: Window) -> None:
        product.read(window)

    for _ in map_threads(decode, [window for _, window in product.tiling]):
        pass


def _checksum_problems(document: Document, product: Product) -> Iterator[str]:
    """Name each asset that is missing or does not have the SHA-256 checksum that the Item states."""
    for key, asset in document.assets.items():
        stated = str(asset.get("file:checksum"))
        is_unused_layer = key not in product.hrefs
        if is_unused_layer or not stated.startswith(SHA256_MULTIHASH):
            continue
        try:
            with naming(key, product.hrefs[key]):
                if SHA256_MULTIHASH + storage.sha256(product.hrefs[key]) != stated:
                    raise DamagedError("its checksum is not the one in the Item")
        except DamagedError as error:
            yield str(error)


def _check_stated_errors(document: Document, product: Product) -> None:
    """Refuse an Item whose measured errors are not those that the encoder stored in the residual."""
    for name in ("measured_rmse", "measured_max_error"):
        stated = document.properties.get(PREFIX + name)
        stored = product.fields[name]
        if not (
            isinstance(stated, int | float) and math.isclose(stated, stored, rel_tol=_STATED_ERROR_TOLERANCE)
        ):
            raise DamagedError(f"the Item's {PREFIX}{name} is not that of its residual asset")


def _state_bound(verdict: Verdict, product: Product) -> None:
    fields = product.fields
    verdict.mode = fields["mode"]
    verdict.max_error = fields.get("max_error")
    verdict.measured_max_error = fields["measured_max_error"]
    verdict.combined_max_error = fields.get("combined_max_error")


def _checked_record(document: Document, product: Product) -> Record | None:
    """Open the record, unpack all of it, and check the files that it or a companion holds whole."""
    record = open_record(product)
    if record is None:
        if f"{PREFIX}source_bytes" in document.properties:
            raise DamagedError(f"Item {document.id} lacks the {ASSET_KEY} asset")
        return None
    _check_stated_sizes(document, product, record)
    assets = document.assets
    for file in record.files:
        if file.asset is not None:
            stated = assets.get(file.asset, {}).get("file:checksum")
            if file.asset not in product.companion_files or stated != SHA256_MULTIHASH + file.sha256:
                raise DamagedError(f"the Item has no companion {file.asset} that is a copy of {file.path}")
        elif file.lost is None:
            with naming(ASSET_KEY, product.hrefs[ASSET_KEY]):
                digest = hashlib.sha256()
                for _, piece in record.kept_pieces(file):
                    digest.update(piece)
                if file.cube is None and digest.hexdigest() != file.sha256:
                    raise DamagedError(f"its bytes of {file.path} do not have the SHA-256 that it lists")
    return record


def _check_stated_sizes(document: Document, product: Product, record: Record) -> None:
    """Refuse what ``restore`` would: more bytes than the Item states, or a companion that it misstates."""
    sizes = {"source_size": product.meta.nbytes, "source_bytes": sum(file.size for file in record.files)}
    for name, size in sizes.items():
        stated = document.properties.get(PREFIX + name)
        if not isinstance(stated, int) or stated < size:
            raise DamagedError(f"the Item's {PREFIX}{name} is less than its assets unpack to")
    assets = document.assets
    for key, href in product.companion_files.items():
        is_hashed = str(assets[key].get("file:checksum")).startswith(SHA256_MULTIHASH)
        if not (is_hashed and assets[key].get("file:size") == storage.size(href)):
            raise DamagedError(f"the Item does not state the size and the checksum of the companion {key}")
