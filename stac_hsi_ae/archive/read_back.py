"""Reading a product's files as a user would, before they are stored."""

import hashlib
import math

import numpy as np
from rasterio.io import DatasetReader

from stac_hsi_ae.catalog.provenance import EXACT_KEY
from stac_hsi_ae.codec.stored_tile import hash_codes
from stac_hsi_ae.delivery.rebuild import open_record
from stac_hsi_ae.delivery.record import ASSET_KEY, KeptFile
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import DamagedError
from stac_hsi_ae.product.assets import naming
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.formats.gdal.handles import DatasetPool
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.windows import relative_window

# The tiles that are decoded whatever the scene's size, which are all those of a small one.
MIN_DECODED_TILES = 4
# Of a large scene, one tile in this many is decoded. Decoding all would almost double the time.
TILES_PER_DECODED_TILE = 50


def read_back(product: Product, files: list[KeptFile]) -> None:
    """Raise ``DamagedError`` unless a product's local files hold what was meant to be written.

    Every section of the residual is held to its checksum, every pixel of the codes to its tile's hash, and
    the record to ``files``. The tiles that ``tiles_to_decode`` names are decoded and held to their hashes.
    """
    product.check_assets()
    # Decoding a tile checks its section and its codes too, and opening the product has read the other sections.
    if len(product.tiling) > MIN_DECODED_TILES:
        _check_sections_and_codes(product)
    check_tiles(product)
    with naming("thumbnail", product.hrefs["thumbnail"]):
        DatasetPool(product.hrefs["thumbnail"], "PNG").run(DatasetReader.read)
    if files:
        _check_record(product, files)


def check_tiles(product: Product) -> None:
    """Decode the tiles that ``tiles_to_decode`` names, and hold all of any exact layer to its checksums."""
    if product.layer:
        with naming(EXACT_KEY, product.hrefs[EXACT_KEY]):
            product.layer.check_sections()
    windows = dict(product.tiling)
    for _ in map_threads(product.read, [windows[number] for number in tiles_to_decode(len(windows))]):
        pass


def tiles_to_decode(n_tiles: int) -> list[int]:
    """Choose tiles that are spread evenly from the first to the last, which is the one that both edges cut."""
    count = min(n_tiles, max(MIN_DECODED_TILES, math.ceil(n_tiles / TILES_PER_DECODED_TILE)))
    return np.linspace(0, n_tiles - 1, count).round().astype(int).tolist()


def _check_sections_and_codes(product: Product) -> None:
    tiling = product.tiling
    hashes = [product.stored_tile(number).codes_hash for number in range(len(tiling))]
    with naming("codes", product.hrefs["codes"]):
        codes = RasterScene(product.hrefs["codes"], "GTiff")
        if product.plan.code_stage:  # The sections hold the codes, and the file is only a picture of them.
            codes.read()
            return
        for chunk in codes.chunks(tile=(tiling.rows, tiling.columns)):
            values = codes.read(chunk)
            for number, window in tiling.within(chunk):
                if hash_codes(values[:, *relative_window(window, chunk).toslices()]) != hashes[number]:
                    raise DamagedError(f"the codes of tile {number} are not those that were computed")


def _check_record(product: Product, files: list[KeptFile]) -> None:
    record = open_record(product)
    with naming(ASSET_KEY, product.hrefs[ASSET_KEY]):
        if record is None or record.files != files:
            raise DamagedError("it does not list the source's files")
        for file in files:
            # Unpacking the pieces checks their sections. Of a file that is kept whole, the hash is known too.
            digest = hashlib.sha256()
            for _, piece in record.kept_pieces(file):
                digest.update(piece)
            if file.kept_size == file.size and digest.hexdigest() != file.sha256:
                raise DamagedError(f"it does not hold the bytes of {file.path}")
