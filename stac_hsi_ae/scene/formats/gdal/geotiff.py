"""An uncompressed, band-sequential GeoTIFF whose samples threads can write straight into place."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio.windows import Window

from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.metadata import BAND_FIRST, Metadata

# The windows of a mask band, each with its bits packed along the rows.
Masks = list[tuple[Window, np.ndarray]]

# The bytes of a strip: few enough that a window reads little else, yet the table of strips stays short.
_STRIP_BYTES = 1 << 16
# GDAL presents a single strip of bytes that has more rows than this as one block a row, without their offsets.
_MAX_STRIP_ROWS = 2000
# What GDAL's mask bands hold for a valid pixel.
_VALID = np.uint8(255)


def create_geotiff(path: Path, meta: Metadata) -> Layout:
    """Write all of a GeoTIFF but the samples, and return where they go."""
    row_bytes = meta.width * meta.dtype.itemsize
    rows = min(max(_STRIP_BYTES // row_bytes, 1), meta.height, _MAX_STRIP_ROWS)
    options = {"interleave": "band", "blockysize": rows, "bigtiff": "if_safer", "photometric": "minisblack"}
    # With no nodata value yet, GDAL places the empty strips in order and writes none of them.
    gdal.open_dataset(path, "w", driver="GTiff", **gdal.profile(meta), **options).close()
    with gdal.open_dataset(path, "r+") as dataset:
        gdal.annotate(dataset, meta)
    return _read_layout(path, meta)


def _read_layout(path: Path, meta: Metadata) -> Layout:
    """Find where GDAL has put the strips, and check the first and the last of every band."""
    with gdal.open_dataset(path) as dataset:
        rows = dataset.block_shapes[0][0]
        offsets = {
            (band, strip): int(dataset.get_tag_item(f"BLOCK_OFFSET_0_{strip}", "TIFF", band + 1))
            for band in range(dataset.count)
            for strip in (0, (meta.height - 1) // rows)
        }
    band_bytes = meta.height * meta.width * meta.dtype.itemsize
    gap = offsets[1, 0] - offsets[0, 0] - band_bytes if len(meta.bands) > 1 else 0
    layout = Layout.of(meta, BAND_FIRST, offsets[0, 0], gap)
    if any(offset != layout.position(band, strip * rows, 0) for (band, strip), offset in offsets.items()):
        raise OSError(
            f"GDAL {rasterio.__gdal_version__} did not lay out {path.name} in order; is the disk full?"
        )
    return layout


def write_mask(path: Path, masks: Masks, internal: bool) -> None:
    """Add a mask band, inside a GeoTIFF or as a .msk file beside another format."""
    with gdal.limited_cache(sum(window.height * window.width for window, _ in masks)):
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), gdal.open_dataset(path, "r+") as dataset:
            for window, bits in masks:
                dataset.write_mask(np.unpackbits(bits, axis=1, count=window.width) * _VALID, window=window)
        # A write that fails as the file is closed raises nothing.
        with gdal.open_dataset(path) as dataset:
            for window, bits in masks:
                if not np.array_equal(np.packbits(dataset.read_masks(1, window=window), axis=1), bits):
                    raise OSError(f"the mask of {path.name} was not written; is the disk full?")
