"""Cloud Optimized GeoTIFFs, written by window."""

import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.scene import gdal
from stac_hsi_ae.scene.metadata import Metadata


class CogWriter:
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._lock = dataset, threading.Lock()

    def write(self, block: np.ndarray, window: Window) -> None:
        """Write a (band, row, column) block of all bands, from any thread and in any order."""
        with self._lock:
            self._dataset.write(block, window=window)


@contextmanager
def cog_writer(
    path: storage.Href,
    meta: Metadata,
    *,
    blocksize: int = 256,
    colormap: Mapping[int, Sequence[int]] | None = None,
    overviews: bool = True,
    **creation_options: Any,
) -> Iterator[CogWriter]:
    """Collect blocks in a plain file beside ``path``, and turn it into a COG when the block ends.

    ``creation_options`` are those of GDAL's COG driver. By default it deflates, and overviews take the
    nearest pixel, which is right for classes too. Wrap the call in ``storage.staged`` to replace a file.
    """
    path = Path(path).absolute()
    options = {
        "COMPRESS": "DEFLATE",
        "RESAMPLING": "NEAREST",
        "BIGTIFF": "IF_SAFER",
        "BLOCKSIZE": blocksize,
        "OVERVIEWS": "AUTO" if overviews else "NONE",
        **{key.upper(): value for key, value in creation_options.items()},
    }
    tiles = {"tiled": True, "blockxsize": 128, "blockysize": 64, "interleave": "band", "bigtiff": "if_safer"}
    gdal.cap_cache(meta)
    with tempfile.TemporaryDirectory(prefix=".cog.", dir=path.parent) as folder:
        plain = Path(folder, "plain.tif")
        colors = {} if colormap else {"photometric": "minisblack"}
        with gdal.open_dataset(
            plain, "w", driver="GTiff", **gdal.profile(meta), **tiles, **colors
        ) as dataset:
            gdal.annotate(dataset, meta)
            if colormap:
                dataset.write_colormap(1, colormap)
            yield CogWriter(dataset)
        try:
            with gdal.open_dataset(plain) as dataset:
                rasterio.shutil.copy(dataset, path, driver="COG", **options)
        except CPLE_BaseError as error:
            raise OSError(f"cannot write {path.name}: {error}") from None
