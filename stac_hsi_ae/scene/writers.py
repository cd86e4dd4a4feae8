"""Copying a scene, or a part of it, to a GeoTIFF, an ENVI file, a .npy file or an array."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path, PurePath

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.discovery.names import ENVI_SUFFIXES, SIDECAR_SUFFIXES, TIFF_SUFFIXES
from stac_hsi_ae.scene.formats.envi.writer import create_envi
from stac_hsi_ae.scene.formats.gdal.geotiff import Masks, create_geotiff, write_mask
from stac_hsi_ae.scene.formats.npy import create_npy
from stac_hsi_ae.scene.formats.raw import Layout
from stac_hsi_ae.scene.windows import relative_window

# Called with the number of pixels in each finished chunk.
ProgressCallback = Callable[[int], object]

# For each suffix, the function that writes all of a file but its samples.
_CREATORS = {
    ".npy": create_npy,
    **dict.fromkeys(TIFF_SUFFIXES, create_geotiff),
    **dict.fromkeys(ENVI_SUFFIXES, create_envi),
}
# Flushing this often lets the disk work while the threads do, so little is left to wait for at the end.
_FLUSH_BYTES = 64 << 20

_log = logging.getLogger(__name__)


def samples_name(name: str) -> str:
    """Give the name of the file of samples, for an output that may be named by its ENVI header."""
    path = PurePath(name)
    if path.suffix.lower() == ".hdr":
        inner_suffix = PurePath(path.stem).suffix.lower()
        return path.stem if inner_suffix and inner_suffix in ENVI_SUFFIXES else f"{path.stem}.img"
    if not name or path.suffix.lower() not in _CREATORS:
        raise HsiAeError(
            f"cannot tell a format from the name {name}; end it in .tif, .img (ENVI), .npy, .nc, .zarr or .png"
        )
    return name


def header_name(name: str) -> str | None:
    """Give the name of the header that is written beside a file of samples, or None if it needs none."""
    path = PurePath(name)
    return f"{path.stem}.hdr" if path.suffix.lower() in ENVI_SUFFIXES else None


def side_file_names(name: str) -> list[str]:
    """List the files that a reader would take to describe the file of samples ``name``."""
    if PurePath(name).suffix.lower() == ".npy":
        return []
    sidecars = [name + suffix for suffix in (*SIDECAR_SUFFIXES, ".hdr")]
    header = header_name(name)
    return [header, *sidecars] if header else sidecars


def write_scene(
    scene: Scene,
    path: str | os.PathLike[str],
    *,
    window: Window | None = None,
    bands: Sequence[int] | None = None,
    on_progress: ProgressCallback | None = None,
) -> Path:
    """Write a scene on all cores, in the format that the suffix names.

    The files are written in place and unguarded. A command writes into ``Output.staged``.

    Parameters
    ----------
    scene : Scene
        The scene to copy.
    path : str or path-like
        A local .tif, ENVI or .npy file.
    window : Window, optional
        The part to copy, by default all of the scene.
    bands : sequence of int, optional
        The bands to copy, counted from 0.
    on_progress : callable, optional
        Called with the number of pixels in each finished chunk.

    Returns
    -------
    Path
        The file of samples.
    """
    area, bands = scene.checked_window(window), scene.checked_bands(bands)
    path = Path(path).with_name(samples_name(Path(path).name))
    create = _CREATORS[path.suffix.lower()]
    layout = create(path, scene.meta.window(area, bands))
    masks = write_samples(scene, path, layout, window=area, bands=bands, on_progress=on_progress)
    if create is create_npy:
        if any(np.bitwise_count(bits).sum() < place.height * place.width for place, bits in masks):
            _log.warning("%s: a .npy file cannot hold the mask band; a .tif or an ENVI file does", path.name)
    elif masks:
        write_mask(path, masks, internal=create is create_geotiff)
    return path


def write_samples(
    scene: Scene,
    path: Path,
    layout: Layout,
    *,
    window: Window | None = None,
    bands: Sequence[int] | None = None,
    on_progress: ProgressCallback | None = None,
) -> Masks:
    """Put samples in their places in an existing file, on all cores, and return the mask band's packed bits."""
    area, bands = scene.checked_window(window), scene.checked_bands(bands)

    def copy(chunk: Window) -> tuple[Window, np.ndarray | None]:
        place = relative_window(chunk, area)
        samples, mask = scene.read(chunk, bands), scene.read_mask(chunk)
        with open(path, "r+b") as file:
            layout.write(file, samples, place)
        return place, None if mask is None else np.packbits(mask, axis=1)

    masks = []
    unflushed_bytes = 0
    with closing(map_threads(copy, scene.chunks(area))) as results, open(path, "r+b") as file:
        for place, bits in results:
            if on_progress:
                on_progress(place.height * place.width)
            if bits is not None:
                masks.append((place, bits))
            unflushed_bytes += place.height * place.width * len(bands) * layout.dtype.itemsize
            if unflushed_bytes > _FLUSH_BYTES:
                os.fsync(file.fileno())
                unflushed_bytes = 0
    return masks


def read_scene(
    scene: Scene,
    *,
    window: Window | None = None,
    bands: Sequence[int] | None = None,
    masked: bool = False,
    on_progress: ProgressCallback | None = None,
) -> np.ndarray:
    """Read what ``scene.read`` gives, on all cores.

    Parameters
    ----------
    scene, window, bands, on_progress
        As for ``write_scene``.
    masked : bool, default=False
        Return a masked array in which the samples that are not valid are masked.

    Returns
    -------
    ndarray of shape (n_bands, n_rows, n_columns)
        The samples as stored.
    """
    area, bands = scene.checked_window(window), scene.checked_bands(bands)
    array = np.empty((len(bands), area.height, area.width), scene.meta.dtype)
    invalid = np.zeros(array.shape, bool) if masked else None

    def copy(chunk: Window) -> int:
        place = (slice(None), *relative_window(chunk, area).toslices())
        if invalid is None:
            array[place] = scene.read(chunk, bands)
        else:
            block = scene.read_block(chunk, bands)
            array[place] = block.samples
            if block.valid is not None:
                invalid[place] = ~block.valid
        return chunk.height * chunk.width

    for n_pixels in map_threads(copy, scene.chunks(area)):
        if on_progress:
            on_progress(n_pixels)
    return array if invalid is None else np.ma.MaskedArray(array, invalid)
