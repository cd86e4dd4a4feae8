"""Generated cubes, and the files that hold them."""

import warnings
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning

from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Metadata

GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 400_000, 0, -30, 5_800_000)}
ENVI_TYPES = {"uint8": 1, "int16": 2, "int32": 3, "float32": 4, "float64": 5, "uint16": 12}
ENVI_ORDERS = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}


def numbered_cube(bands=5, rows=7, columns=9, dtype="int16"):
    """A cube whose values encode their position."""
    return np.arange(bands * rows * columns).reshape(bands, rows, columns).astype(dtype)


def mixtures(bands=40, height=48, width=56, noise=8.0, seed=0):
    """Smooth, partly nonlinear mixtures of eight spectra around 3,000, with noise, as float64."""
    rng = np.random.default_rng(seed)
    waves = np.linspace(0, 1, bands)
    spectra = 3000 + 1500 * np.sin(rng.uniform(2, 25, (8, 1)) * waves + rng.uniform(0, 6, (8, 1)))
    rows, columns = np.mgrid[:height, :width]
    fields = [np.sin(rows * a + c) * np.cos(columns * b) for a, b, c in rng.uniform(0.05, 0.6, (8, 3))]
    shares = np.exp(2 * np.array(fields) + 0.2 * rng.standard_normal((8, height, width)))
    cube = np.tensordot(spectra.T, shares / shares.sum(axis=0), 1)
    return cube + cube**2 / 20_000 + noise * rng.standard_normal(cube.shape)


def counts(*shape, **options):
    return np.rint(mixtures(*shape, **options)).astype(np.int16)


def scene_of(cube, nodata=None, mask=None):
    return ArrayScene(cube, Metadata.plain(cube.shape, cube.dtype, nodata=nodata), mask)


def small_cube(seed=0, bands=12, height=20, width=24):
    """Counts for the tests that encode many scenes and care little about their content."""
    return counts(bands, height, width, seed=seed)


def open_raster(path, mode="r", **options):
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        return rasterio.open(path, mode, **options)


def write_tif(path, samples, *, tags=None, band_tags=(), names=None, mask=None, **options):
    """Write a cube or one band. ``options`` are rasterio's, and may name another driver."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    samples = samples.reshape(-1, *samples.shape[-2:])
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


def write_source(path, samples=None, nanometres=(), *, east=500_000, crs="EPSG:32633", nodata=None, **tags):
    """Write a GeoTIFF that has a place on Earth, by default of ``small_cube()``."""
    return write_tif(
        path,
        small_cube() if samples is None else samples,
        tags=tags,
        band_tags=[{"wavelength": centre, "wavelength_units": "Nanometers"} for centre in nanometres],
        crs=crs,
        transform=rasterio.Affine(30, 0, east, 0, -30, 5_800_000),
        nodata=nodata,
    )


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
