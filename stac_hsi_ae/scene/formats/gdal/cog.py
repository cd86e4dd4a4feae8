"""Cloud Optimized GeoTIFFs, written by window."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.io import MemoryFile
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.gdal.errors import GDAL_ERRORS
from stac_hsi_ae.scene.formats.gdal.geotiff import create_geotiff
from stac_hsi_ae.scene.metadata import Metadata

# The process that loaded this module. In any other, it was inherited through a fork.
_FIRST_PROCESS = os.getpid()
# The GeoTIFF driver's names for the COG driver's options of compression.
_GEOTIFF_OPTIONS = {"COMPRESS": "compress", "PREDICTOR": "predictor", "LEVEL": "zlevel"}


class CogWriter:
    """Collects the blocks of a COG in an uncompressed GeoTIFF. ``cog_writer`` makes one."""

    def __init__(self, path: Path, meta: Metadata) -> None:
        self._path = path
        self._layout = create_geotiff(path, meta)

    def write(self, block: np.ndarray, window: Window) -> None:
        """Write a (band, row, column) block of all bands, from any thread and in any order."""
        with open(self._path, "r+b") as file:
            self._layout.write(file, block, window)


class _OneTileWriter:
    """Collects the blocks of a COG that has a single tile in memory."""

    def __init__(self, meta: Metadata) -> None:
        self.samples = np.zeros(meta.shape, meta.dtype)

    def write(self, block: np.ndarray, window: Window) -> None:
        self.samples[:, *window.toslices()] = block


@contextmanager
def cog_writer(
    path: storage.Href,
    meta: Metadata,
    *,
    blocksize: int = 256,
    colormap: Mapping[int, Sequence[int]] | None = None,
    overviews: bool | Sequence[int] = True,
    **creation_options: Any,
) -> Iterator[CogWriter | _OneTileWriter]:
    """Collect blocks in a plain file beside ``path``, and turn it into a COG when the ``with`` block ends.

    A single tile without overviews or colours needs no such file.

    Parameters
    ----------
    path : str or path-like
        The local file to write. Take it from ``storage.staged`` to replace a file.
    meta : Metadata
        The raster's metadata. The blocks that are written must cover all of it.
    blocksize : int, default=256
        The side of the COG's tiles, in pixels.
    colormap : mapping of int to colour, optional
        A colour table for the first band.
    overviews : bool or sequence of int, default=True
        Whether to add overviews, or their factors. They take the nearest pixel, which suits classes too.
    **creation_options
        Options of GDAL's COG driver. By default it deflates.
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
    if max(meta.height, meta.width) <= blocksize and not (overviews or colormap):
        in_memory = _OneTileWriter(meta)
        yield in_memory
        with _writing(path):
            _write_one_tile(path, meta, in_memory.samples, options)
        return
    if os.getpid() != _FIRST_PROCESS:
        # A forked child inherits GDAL's pool of threads without the threads, and would wait for them for ever.
        options.pop("NUM_THREADS", None)
    with tempfile.TemporaryDirectory(prefix=".cog.", dir=path.parent) as folder:
        plain = Path(folder, "plain.tif")
        with _writing(path):
            writer = CogWriter(plain, meta)
        yield writer
        with _writing(path), gdal.limited_cache(meta.nbytes):
            with gdal.open_dataset(plain, "r+") as dataset:
                if colormap:
                    dataset.write_colormap(1, colormap)
                if overviews and isinstance(overviews, Sequence):
                    dataset.build_overviews(overviews)
            with gdal.open_dataset(plain) as dataset:
                rasterio.shutil.copy(dataset, path, driver="COG", **options)
            _check_complete(path)


def _write_one_tile(path: Path, meta: Metadata, samples: np.ndarray, options: Mapping[str, Any]) -> None:
    """Write a COG with the GeoTIFF driver, to which the COG driver hands its work, and which takes small tiles."""
    side = options["BLOCKSIZE"]
    layout = {"tiled": True, "blockxsize": side, "blockysize": side, "copy_src_overviews": True}
    packing = {name: options[key] for key, name in _GEOTIFF_OPTIONS.items() if key in options}
    with gdal.open_dataset("", "w", driver="MEM", **gdal.profile(meta)) as dataset, MemoryFile() as file:
        gdal.annotate(dataset, meta)
        dataset.write(samples)
        # GDAL would otherwise take the fourth of four bands of bytes for an alpha band.
        rasterio.shutil.copy(dataset, file.name, "GTiff", photometric="minisblack", **layout, **packing)
        path.write_bytes(file.read())  # Unlike GDAL, Python reports every write that fails.


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Report a failure of GDAL as the OSError that it most likely is."""
    try:
        yield
    except GDAL_ERRORS as error:
        raise OSError(f"cannot write {path.name}; is the disk full? {error}") from None


def _check_complete(path: Path) -> None:
    """Read the last tile, which is last in the file, since GDAL can lose its last writes without an error."""
    with gdal.open_dataset(path) as dataset:
        rows, columns = dataset.block_shapes[0]
        dataset.block_size(dataset.count, (dataset.height - 1) // rows, (dataset.width - 1) // columns)
        dataset.read(dataset.count, window=Window(dataset.width - 1, dataset.height - 1, 1, 1))
