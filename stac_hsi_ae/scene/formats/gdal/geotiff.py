"""An uncompressed, band-sequential GeoTIFF whose samples threads can write straight into place."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.metadata import BAND_FIRST, Metadata

Masks = list[tuple[Window, np.ndarray]]  # bits, packed along each row

_STRIP_BYTES = 1 << 16


def create_geotiff(path: Path, meta: Metadata) -> Layout:
    """Write all but the samples, and return where they go."""
    row_bytes = meta.width * meta.dtype.itemsize
    rows = min(max(_STRIP_BYTES // row_bytes, 1), meta.height)
    options = {"interleave": "band", "blockysize": rows, "bigtiff": "if_safer", "photometric": "minisblack"}
    # With no nodata value yet, GDAL places the empty strips in order and writes none of them.
    with gdal.open_dataset(path, "w", driver="GTiff", **gdal.profile(meta), **options):
        pass
    with gdal.open_dataset(path, "r+") as dataset:
        gdal.annotate(dataset, meta)
    with gdal.open_dataset(path) as dataset:
        rows = dataset.block_shapes[0][0]
        strips = (0, (meta.height - 1) // rows)
        found = [
            [int(dataset.get_tag_item(f"BLOCK_OFFSET_0_{strip}", "TIFF", band)) for strip in strips]
            for band in dataset.indexes
        ]
    gap = found[1][0] - found[0][0] - meta.height * row_bytes if len(found) > 1 else 0
    layout = Layout.of(meta, BAND_FIRST, found[0][0], gap)
    if found != [[layout.position(band, strip * rows, 0) for strip in strips] for band in range(len(found))]:
        raise OSError(
            f"GDAL {rasterio.__gdal_version__} did not lay out {path.name} in order; is the disk full?"
        )
    return layout


def write_mask(path: Path, masks: Masks, internal: bool) -> None:
    """Add a mask band, inside a GeoTIFF or as a .msk file beside another format."""
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), gdal.open_dataset(path, "r+") as dataset:
        gdal.cap_cache(dataset.height * dataset.width)
        for window, bits in masks:
            dataset.write_mask(np.unpackbits(bits, axis=1, count=window.width) * np.uint8(255), window=window)
    # A write that fails as the file is closed raises nothing.
    with gdal.open_dataset(path) as dataset:
        for window, bits in masks:
            if not np.array_equal(np.packbits(dataset.read_masks(1, window=window), axis=1), bits):
                raise OSError(f"the mask of {path.name} was not written; is the disk full?")
