"""A small scene of four fields, whose classes and fractions are known."""

import numpy as np
import rasterio
from rasterio.crs import CRS

from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from tests.support.scenes import write_tif

WAVELENGTHS = np.linspace(0.45, 2.3, 24)
NAMES = np.array(["grass", "roof", "soil", "water"])
SPECTRA = np.array([1500 + 3500 * np.exp(-(((WAVELENGTHS - at) / 0.3) ** 2)) for at in (0.6, 1.1, 1.6, 2.1)])
GRID = rasterio.Affine(30, 0, 380_000, 0, -30, 5_820_000)
UTM = CRS.from_epsg(32633)
NODATA = -9999


def truth(height=40, width=48):
    """Classes 0 to 3, one in each quarter."""
    rows, columns = np.indices((height, width))
    return 2 * (rows >= height // 2) + (columns >= width // 2)


def cube(classes=None, seed=0):
    """The (band, row, column) samples of these classes, with varying brightness and noise."""
    classes = truth() if classes is None else classes
    rng = np.random.default_rng(seed)
    pixels = SPECTRA[classes] * rng.uniform(0.9, 1.1, (*classes.shape, 1))
    return np.rint(pixels + rng.normal(0, 30, pixels.shape)).astype(np.int16).transpose(2, 0, 1).copy()


def scene(array=None, name="fields", wavelengths=WAVELENGTHS, scale=1.0, offset=0.0):
    """The cube as a Scene on GRID."""
    array = cube() if array is None else array
    bands = [Band(wavelength=float(each), scale=scale, offset=offset) for each in wavelengths]
    return ArrayScene(array, Metadata(*array.shape[1:], array.dtype, bands, NODATA, UTM, GRID), name=name)


def library(each=4, seed=1):
    """Noisy spectra, ``each`` of every class, and the names of their classes."""
    index = np.repeat(np.arange(4), each)
    return SPECTRA[index] + np.random.default_rng(seed).normal(0, 40, (len(index), 24)), NAMES[index]


def mixtures(count=300, seed=2):
    """Linear mixtures of SPECTRA, and their fractions."""
    rng = np.random.default_rng(seed)
    fractions = rng.dirichlet([0.4] * 4, count)
    return fractions @ SPECTRA + rng.normal(0, 10, (count, 24)), fractions


def write_library(path, factor=1.0):
    """Write ``library()``, times ``factor``, as CSV with a spectrum in each row."""
    spectra, classes = library()
    rows = [["class", *(1000 * WAVELENGTHS).round(2)]]
    rows += [[name, *values] for name, values in zip(classes, spectra * factor, strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


def write_raster(path, array, transform=GRID, crs=UTM, **options):
    return write_tif(path, array, transform=transform, crs=crs, **options)


def read(path):
    with rasterio.open(path) as file:
        return file.read()
