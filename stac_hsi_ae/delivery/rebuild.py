"""Writing a source's files again from its product."""

import shutil
from pathlib import Path

from stac_hsi_ae import storage
from stac_hsi_ae.delivery.formats import cube_format
from stac_hsi_ae.delivery.record import ASSET_KEY, BLOCK_BYTES, KeptFile, Record
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.product.assets import naming
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import Subset


def open_record(product: Product) -> Record | None:
    """Open a product's record, or give None if it has none: one of version 1, or one made from an array."""
    if ASSET_KEY not in product.hrefs:
        return None
    with naming(ASSET_KEY, product.hrefs[ASSET_KEY]):
        record = Record(product.hrefs[ASSET_KEY])
        if record.source_digest != product.trailer.source_digest:
            raise DamagedError("it belongs to another product")
    return record


def rebuild_file(product: Product, record: Record, file: KeptFile, path: Path) -> bool:
    """Write one of a record's files that is not lost.

    Parameters
    ----------
    product : Product
        The product that holds the samples and the companions.
    record : Record
        Its record.
    file : KeptFile
        One of the record's files.
    path : Path
        A new local file.

    Returns
    -------
    bool
        Whether the file has the SHA-256 of the original.

    Raises
    ------
    DamagedError
        If it should have that hash and does not.
    """
    with naming(ASSET_KEY, product.hrefs[ASSET_KEY]):
        if file.asset is not None:
            _copy_companion(product, file, path)
        else:
            _write_kept_bytes(record, file, path)
    if file.cube:
        samples = Subset(product, bands=file.cube.bands)
        cube_format(file.cube.format).fill(path, file.cube.placement, samples, product.companion_files)
    is_identical = storage.sha256(path) == file.sha256
    if not is_identical and must_be_identical(product, file):
        raise DamagedError(f"{file.path} does not come back with the SHA-256 that it had")
    return is_identical


def must_be_identical(product: Product, file: KeptFile) -> bool:
    """Tell whether a file is promised to come back with the same bytes."""
    return file.cube is None or (file.cube.placement.is_exact and product.fields["mode"] == "lossless")


def _copy_companion(product: Product, file: KeptFile, path: Path) -> None:
    href = product.companion_files.get(str(file.asset))
    if href is None or storage.size(href) != file.size:
        raise DamagedError(f"the Item has no companion {file.asset} of {file.size:,} bytes")
    with storage.open_binary(href) as source, path.open("xb") as target:
        shutil.copyfileobj(source, target, BLOCK_BYTES)


def _write_kept_bytes(record: Record, file: KeptFile, path: Path) -> None:
    with path.open("xb") as target:
        target.truncate(file.size)
        for position, piece in record.kept_pieces(file):
            target.seek(position)
            target.write(piece)
