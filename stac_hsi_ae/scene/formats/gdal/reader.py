"""GeoTIFF, COG and whatever else GDAL opens as bands."""

import math
import os
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from rasterio.enums import Interleaving
from rasterio.io import DatasetReader
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, stem
from stac_hsi_ae.scene.formats.axes import AxesOption
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.gdal.handles import Blocks, DatasetPool
from stac_hsi_ae.scene.formats.gdal.sidecars import cube_files, local_files
from stac_hsi_ae.scene.tag_parts import DESCRIPTION_KEY, LAYOUT_DESCRIPTION
from stac_hsi_ae.scene.tags import interpret, with_envi_values
from stac_hsi_ae.scene.windows import CHUNK_BYTES, relative_window, split_window, whole_blocks

# The index under which the blocks of the mask band are counted, which no band of samples has.
_MASK_BAND = -1
_SMALL_BYTES = 4 << 20  # A file up to this size is mostly read whole.


class RasterScene(Scene):
    """A raster file that GDAL reads.

    Parameters
    ----------
    source : str, path-like or open file
        The file. Unless it is a local path, it must be a GeoTIFF or a JPEG 2000 file.
    driver : str, optional
        The only GDAL driver that may open the file.
    georeferenced : bool, default=True
        Whether the metadata of a GeoTIFF must have its CRS and grid. It opens faster without.

    Attributes
    ----------
    driver : str
        The GDAL driver that opened the file.
    reads_whole_blocks : bool
        Whether reading a part of a block costs about as much as reading all of it.
    """

    def __init__(
        self, source: storage.Readable, driver: str | None = None, georeferenced: bool = True
    ) -> None:
        href = storage.href_of(source)
        if not storage.is_remote(href):
            href = os.path.abspath(href)
        self._datasets = DatasetPool(href, driver, georeferenced=georeferenced)
        self._datasets.run(partial(self._init_from, href))
        if self._is_direct:
            self._datasets = DatasetPool(href, driver, direct=True)
        elif self.driver == "GTiff":
            self._datasets.drop_georeferencing()

    def _init_from(self, href: str, dataset: DatasetReader) -> None:
        if not dataset.count:
            raise HsiAeError("it holds no bands")
        meta = interpret(with_envi_values(gdal.read_metadata(dataset)))
        not_kept = gdal.not_kept(dataset)
        # The files are listed last, as that makes GDAL add tags from a mission's metadata file beside the raster.
        is_local = not storage.is_remote(href)
        files = local_files(href, dataset) if is_local else [href]
        super().__init__(
            meta,
            stem(href),
            href,
            files=files,
            cube_files=cube_files(dataset, files),
            not_kept=not_kept,
            block_shape=dataset.block_shapes[0],
        )
        self.driver: str = dataset.driver
        is_described = dataset.count == 1 and LAYOUT_DESCRIPTION.match(meta.tags.get(DESCRIPTION_KEY, ""))
        self._may_have_pages = self.driver == "GTiff" and bool(is_described or dataset.subdatasets)
        self._by_pixel = dataset.interleaving == Interleaving.pixel
        self.reads_whole_blocks = self.driver != "GTiff" or bool(dataset.compression) or self._by_pixel
        # A plain file is quickest read past the cache if it does not fit in it, or if it is small and has a
        # tiny block for each band of each strip. Samples of odd bits cannot be.
        is_plain = self.driver == "GTiff" and not dataset.compression
        is_plain = is_plain and "NBITS" not in dataset.tags(1, "IMAGE_STRUCTURE")
        is_quicker = meta.nbytes <= _SMALL_BYTES if self._by_pixel else meta.nbytes > gdal.CACHE_BYTES
        self._is_direct = is_local and is_plain and is_quicker

    def pages(self, axes: AxesOption | None = None) -> Scene | None:
        """Open the whole file if it is a TIFF with one page a band, since this scene is only its first page."""
        if not self._may_have_pages:
            return None
        from stac_hsi_ae.scene.formats.gdal.stacked import open_pages  # tifffile is slow to import.

        return open_pages(self, axes)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        numbers = [band + 1 for band in bands]
        if self._is_direct and self._by_pixel:
            pixels = np.empty((window.height, window.width, len(bands)), self.meta.dtype).transpose(2, 0, 1)
            return self._datasets.run(partial(DatasetReader.read, indexes=numbers, out=pixels, window=window))
        if self._is_direct:
            return self._datasets.run(partial(DatasetReader.read, indexes=numbers, window=window))
        samples = np.empty((len(bands), window.height, window.width), self.meta.dtype)
        # A file that is interleaved by pixel unpacks all bands for any one, so they are read together.
        step = len(bands) if self._by_pixel else max(CHUNK_BYTES // self._block_bytes, 1)
        for first in range(0, len(bands), step):
            group = slice(first, first + step)
            for part, blocks in self._parts(window, bands[group]):
                out = samples[group, *relative_window(part, window).toslices()]
                read = partial(DatasetReader.read, indexes=numbers[group], out=out, window=part)
                self._datasets.run(read, blocks)
        return samples

    def _read_mask(self, window: Window) -> np.ndarray:
        valid = np.empty((window.height, window.width), bool)
        for part, blocks in self._parts(window, [_MASK_BAND]):
            mask = self._datasets.run(partial(DatasetReader.read_masks, indexes=1, window=part), blocks)
            valid[relative_window(part, window).toslices()] = mask > 0
        return valid

    @property
    def _block_bytes(self) -> int:
        return math.prod(self.block_shape) * self.meta.dtype.itemsize

    def _parts(self, window: Window, bands: list[int]) -> Iterator[tuple[Window, Blocks]]:
        """Cut a read into parts that each put one block, or at most ``CHUNK_BYTES``, into GDAL's cache."""
        rows, columns = self.block_shape
        cached_bands = frozenset(range(self.shape[0]) if self._by_pixel else bands)
        max_pixels = CHUNK_BYTES // (len(cached_bands) * self.meta.dtype.itemsize)
        for part in split_window(whole_blocks(window, self.block_shape), self.block_shape, max_pixels):
            (top, bottom), (left, right) = part.toranges()
            corners = product(range(top, bottom, rows), range(left, right, columns))
            yield part.intersection(window), Blocks(frozenset(corners), cached_bands, self._block_bytes)
