"""Small files whose values encode their position."""

import warnings

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning

GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 400_000, 0, -30, 5_800_000)}
ENVI_TYPES = {"uint8": 1, "int16": 2, "int32": 3, "float32": 4, "float64": 5, "uint16": 12}
ENVI_ORDERS = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}


def cube(bands=5, rows=7, columns=9, dtype="int16"):
    return np.arange(bands * rows * columns).reshape(bands, rows, columns).astype(dtype)


def open_raster(path, mode="r", **options):
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, mode, **options)


def write_tif(path, samples, *, tags=None, band_tags=(), names=None, mask=None, **options):
    count, height, width = samples.shape
    size = {"count": count, "height": height, "width": width, "dtype": samples.dtype}
    with open_raster(path, "w", **{"driver": "GTiff", **size, **options}) as dataset:
        dataset.write(samples)
        dataset.update_tags(**(tags or {}))
        for number, entries in enumerate(band_tags, 1):
            dataset.update_tags(number, **entries)
        if names:
            dataset.descriptions = names
        if mask is not None:
            dataset.write_mask(mask)
    return path


def write_envi(path, samples, more="", *, interleave="bsq", big=False, offset=0, header=None):
    count, height, width = samples.shape
    stored = samples.transpose(ENVI_ORDERS[interleave]).astype(samples.dtype.newbyteorder("<>"[big]))
    path.write_bytes(b"\x07" * offset + stored.tobytes())
    header = header or path.with_suffix(".hdr")
    header.write_text(
        f"ENVI\nsamples = {width}\nlines = {height}\nbands = {count}\nheader offset = {offset}\n"
        f"data type = {ENVI_TYPES[samples.dtype.name]}\ninterleave = {interleave}\n"
        f"byte order = {int(big)}\n{more}\n",
        encoding="utf-8",
    )
    return header
