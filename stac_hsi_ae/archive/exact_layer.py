"""Giving an exact layer to a product that an archive holds already. Its other files stay as they are."""

import logging
import tempfile
from pathlib import Path

from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.archive.product_assets import rename_and_describe
from stac_hsi_ae.archive.read_back import check_tiles
from stac_hsi_ae.catalog.collection import asset_key
from stac_hsi_ae.catalog.documents import PREFIX, read_document
from stac_hsi_ae.catalog.layout import own_path
from stac_hsi_ae.catalog.provenance import EXACT_KEY, has_layer
from stac_hsi_ae.catalog.writer import ArchiveWriter
from stac_hsi_ae.codec.stored_tile import hash_values
from stac_hsi_ae.delivery.file_state import SourceChangedError
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.product.assets import source_digest
from stac_hsi_ae.product.exact import LAYER_FILE, LayerWriter
from stac_hsi_ae.product.exact_planning import plan_layer
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.progress import bar
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.sources.opening import open_product

_log = logging.getLogger(__name__)


def add_missing_layer(archive: ArchiveWriter, item_id: str, scene: Scene, progress: bool | None) -> bool:
    """Add the exact layer to a lossy product of this scene, and tell whether it lacked one."""
    item = read_document(archive.href(item_id))
    if has_layer(item.data):
        asset = item.assets[EXACT_KEY]
        if own_path(asset) and archive.store.size(asset_key(item_id, asset["href"])) is None:
            _log.warning(
                "the exact layer of %s is not in the archive; if it is lost, overwrite the product", item_id
            )
        return False
    if item.properties[f"{PREFIX}mode"] == "lossless":
        return False
    with tempfile.TemporaryDirectory(dir=archive.scratch) as folder:
        path = Path(folder, LAYER_FILE)
        product = open_product(item)
        with storage.reading_whole(product.files):
            _write_layer(scene, product, path, progress)
            check_tiles(Product(product.hrefs | {EXACT_KEY: str(path)}, item_id, exact=True))
        archive.attach_layer(item.data, rename_and_describe(EXACT_KEY, path), Path(folder))
    return True


def _write_layer(scene: Scene, product: Product, path: Path, progress: bool | None) -> None:
    plan = plan_layer(scene, product.tiling, product.read, product.plan, product.promised_bounds)

    def encode(window: Window) -> tuple[bytes, int]:
        samples = scene.read(window)
        return plan.encode(samples, product.read(window)), hash_values(samples, scene.read_mask(window))

    windows = [window for _, window in product.tiling]
    with (
        path.open("wb") as file,
        bar(len(windows), f"Encoding {scene.name}", "tile", progress) as progress_bar,
    ):
        layer = LayerWriter(file, plan, len(windows))
        for number, (payload, source_hash) in enumerate(map_threads(encode, windows)):
            layer.add(number, payload, source_hash)
            progress_bar.update()
        layer.finish(product.stored_trailer)
    if source_digest(layer.source_hashes) != product.trailer.source_digest:
        raise SourceChangedError.of(scene.href or scene.name)
