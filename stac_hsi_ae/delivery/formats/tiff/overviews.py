"""Computing overviews from the cube, and finding the resampling that made a source's."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash
from rasterio import enums
from rasterio.io import DatasetReader
from rasterio.windows import Window

from stac_hsi_ae.delivery.formats._rasters import gdal_environment, plain_copy
from stac_hsi_ae.delivery.formats.tiff.grid import Grid
from stac_hsi_ae.delivery.formats.tiff.plan import Resampling
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.gdal.dataset import limited_cache, open_dataset
from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.formats.gdal.geotiff import create_geotiff, write_mask
from stac_hsi_ae.scene.formats.gdal.opener import SingleFileOpener
from stac_hsi_ae.scene.formats.raw import RawScene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.windows import CHUNK_BYTES, split_window

# The methods with which GDAL builds overviews, the most used first.
METHODS = ("nearest", "average", "cubic", "bilinear", "mode", "lanczos", "cubic_spline", "gauss", "rms")
# The bytes of one band of an overview, which is computed in memory.
MAX_BAND_BYTES = 64 << 20

# Says whether a band, given by its index and its samples, is as it should be.
BandCheck = Callable[[int, np.ndarray], bool]


class Pyramid:
    """The cube and the overviews computed from it so far, as plain GeoTIFFs in a folder.

    Attributes
    ----------
    levels : list of Scene
        The cube, then each overview.
    """

    def __init__(self, samples: Scene, folder: Path) -> None:
        self._folder = folder
        self._has_mask = samples.meta.has_mask
        self.levels = [plain_copy(samples, folder / "0.tif")]

    def add(self, grid: Grid, resampling: Resampling, check: BandCheck | None = None) -> bool:
        """Compute the next overview and tell whether it was added. It is not once a band fails the check."""
        source = self.levels[-1 if resampling.is_cascaded else 0]
        count, rows, columns = grid.shape
        whole = Window(0, 0, columns, rows)
        path = self._folder / f"{len(self.levels)}.tif"
        meta = Metadata.plain(grid.shape, source.meta.dtype, nodata=source.meta.nodata)

        def shrink(bands: range) -> np.ndarray:
            return _shrink(source, bands, (rows, columns), resampling.method)

        # Most wrong methods show in one band, which is far less work than a group of them.
        middle = count // 2
        if check and not check(middle, shrink(range(middle, middle + 1))[0]):
            return False
        step = max(CHUNK_BYTES // (source.meta.nbytes // count), 1)
        groups = [range(first, min(first + step, count)) for first in range(0, count, step)]
        layout = create_geotiff(path, meta)
        results = map_threads(shrink, groups)
        with limited_cache(source.meta.nbytes), closing(results), path.open("r+b") as file:
            for bands, planes in zip(groups, results, strict=True):
                if check and not all(map(check, bands, planes)):
                    return False
                layout.write(file, planes, whole, bands.start)
        if self._has_mask:
            valid = _shrink_mask(source, (rows, columns), resampling.method)
            write_mask(path, [(whole, np.packbits(valid, axis=1))], internal=True)
        self.levels.append(RawScene(str(path), layout, meta, source.name))
        return True


def _shrink(source: Scene, bands: range, shape: tuple[int, int], method: str) -> np.ndarray:
    """Resample some bands of a plain GeoTIFF as GDAL does for an overview."""
    if method != "nearest":
        with gdal_environment(), open_dataset(str(source.href), driver="GTiff") as dataset:
            resampling = enums.Resampling[method]
            return np.stack(
                [dataset.read(band + 1, out_shape=shape, resampling=resampling) for band in bands]
            )
    _, height, width = source.shape
    rows, columns = _nearest(shape[0], height), _nearest(shape[1], width)
    parts = []
    max_pixels = CHUNK_BYTES // source.meta.dtype.itemsize
    for window in split_window(Window(0, 0, width, height), (1, width), max_pixels):
        inside = rows[(rows >= window.row_off) & (rows < window.row_off + window.height)]
        parts.append(source.read(window, bands)[:, inside - window.row_off][:, :, columns])
    return np.concatenate(parts, axis=1)


def _nearest(length: int, source_length: int) -> np.ndarray:
    """Choose rows or columns. For an overview GDAL takes those nearest each corner, and not each centre."""
    return (0.5 + np.arange(length) * (source_length / length)).astype(int).clip(max=source_length - 1)


def _shrink_mask(source: Scene, shape: tuple[int, int], method: str) -> np.ndarray:
    """Resample the mask band, which decides the pixels that count for the next overview."""
    with gdal_environment(), open_dataset(str(source.href), driver="GTiff") as dataset:
        return dataset.read_masks(1, out_shape=shape, resampling=enums.Resampling[method]) > 0


def find_resamplings(file: BinaryIO, overviews: dict[int, Grid], samples: Scene) -> list[Resampling]:
    """Find how overviews were made, by computing them until every sample is the same.

    Parameters
    ----------
    file : file
        The TIFF that holds the overviews.
    overviews : dict of int to Grid
        Each overview by the position of its directory, from the largest down.
    samples : Scene
        The cube.

    Returns
    -------
    list of Resampling
        One for each overview, up to the first that no method gives.
    """
    found: list[Resampling] = []
    with tempfile.TemporaryDirectory() as folder, gdal_environment():
        pyramid = Pyramid(samples, Path(folder))
        for position, grid in overviews.items():
            try:
                check = _band_check(file, position, grid)
            except (*GDAL_ERRORS, LookupError):
                break
            methods = dict.fromkeys([*(earlier.method for earlier in found), *METHODS])
            cascades = (True, False) if found else (False,)
            candidates = (Resampling(method, is_cascaded) for method in methods for is_cascaded in cascades)
            match = next((each for each in candidates if pyramid.add(grid, each, check)), None)
            if match is None:
                break
            found.append(match)
    return found


def _band_check(file: BinaryIO, position: int, grid: Grid) -> BandCheck:
    """Hash each band of a stored overview, and give a function that compares a band with it."""
    count, rows, columns = grid.shape
    max_pixels = CHUNK_BYTES // (grid.depth * grid.dtype.itemsize)
    windows = list(split_window(Window(0, 0, columns, rows), grid.block, max_pixels))
    digests = [xxhash.xxh3_128() for _ in range(count)]
    with limited_cache(math.prod(grid.shape) * grid.dtype.itemsize), _open_page(file, position) as dataset:
        for first in range(0, count, grid.depth):
            for window in windows:
                planes = dataset.read(range(first + 1, first + grid.depth + 1), window=window)
                for band, plane in enumerate(planes, first):
                    digests[band].update(plane.data)

    def check(band: int, plane: np.ndarray) -> bool:
        digest = xxhash.xxh3_128()
        for window in windows:
            digest.update(plane[window.toslices()].tobytes())
        return digest.digest() == digests[band].digest()

    return check


@contextmanager
def _open_page(file: BinaryIO, position: int) -> Iterator[DatasetReader]:
    """Open the image or the overview whose directory lies at a position, or raise ``LookupError``."""
    opener = SingleFileOpener(file)
    try:
        with open_dataset(opener.NAME, driver="GTiff", opener=opener) as dataset:
            n_levels = len(dataset.overviews(1))
            positions = [
                dataset.get_tag_item("IFD_OFFSET", "TIFF", 1, level) for level in (None, *range(n_levels))
            ]
        index = {text: index for index, text in enumerate(positions)}[str(position)]
        level: dict[str, Any] = {"overview_level": index - 1} if index else {}
        with open_dataset(opener.NAME, driver="GTiff", opener=opener, **level) as dataset:
            yield dataset
    finally:
        if opener.failure is not None:
            raise opener.failure from None
