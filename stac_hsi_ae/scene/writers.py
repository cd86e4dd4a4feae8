"""A scene, or a part of it, to a GeoTIFF, an ENVI file, a .npy file or an array."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.engine.cores import map_threads
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, moved
from stac_hsi_ae.scene.discovery.names import ENVI_SUFFIXES, SIDECAR_SUFFIXES, described_by
from stac_hsi_ae.scene.formats.envi.writer import create_envi
from stac_hsi_ae.scene.formats.gdal.geotiff import Masks, create_geotiff, write_mask
from stac_hsi_ae.scene.formats.npy import create_npy
from stac_hsi_ae.scene.formats.raw import Layout

Advance = Callable[[int], object]

_CREATORS = {".tif": create_geotiff, ".tiff": create_geotiff, ".npy": create_npy}
_CREATORS |= dict.fromkeys(ENVI_SUFFIXES, create_envi)
_FLUSH_BYTES = 64 << 20  # the disk works while the threads do, so little is left to wait for at the end
_log = logging.getLogger(__name__)


def output_files(path: storage.Href) -> list[Path]:
    """The files that writing to a path makes or replaces: that of the samples first, then any header."""
    path = Path(path)
    if path.suffix.lower() == ".hdr":
        named = path.with_suffix("")
        path = named if named.suffix and named.suffix.lower() in ENVI_SUFFIXES else path.with_suffix(".img")
    return [path, path.with_suffix(".hdr")] if path.suffix.lower() in ENVI_SUFFIXES and path.name else [path]


def write_scene(
    scene: Scene,
    path: storage.Href,
    *,
    window: Window | None = None,
    bands: Sequence[int] | None = None,
    overwrite: bool = False,
    advance: Advance = int,
) -> Path:
    """Write the format that the suffix names. ``advance`` is called with each chunk's number of pixels."""
    area, bands = scene.checked_window(window), scene.checked_bands(bands)
    meta = scene.meta.window(area, bands)
    path, *headers = output_files(storage.local_path(path))
    create = _CREATORS.get(path.suffix.lower())
    if create is None:
        raise HsiAeError(
            f"cannot tell a format from the name {path.name}; end it in .tif, .img (ENVI) or .npy"
        )
    sidecars = [] if create is create_npy else [Path(f"{path}{end}") for end in (*SIDECAR_SUFFIXES, ".hdr")]
    for file in (path, *headers, *sidecars):
        storage.refuse_existing(file, overwrite)
    for header in filter(Path.exists, headers):
        if others := [file for file in described_by(header) if not (path.exists() and path.samefile(file))]:
            raise HsiAeError(f"{header} is the header of {Path(others[0]).name}; choose another name")
    with storage.staged(path, overwrite) as temporary:
        masks = _copy(scene, area, bands, temporary, create(temporary, meta), advance)
        if masks and create is not create_npy:
            write_mask(temporary, masks, internal=create is create_geotiff)
        elif any(np.bitwise_count(bits).sum() < place.height * place.width for place, bits in masks):
            _log.warning("%s: a .npy file cannot hold the mask band; a .tif or an ENVI file does", path)
        stale = [
            file for file in sidecars if file not in headers and not temporary.with_name(file.name).exists()
        ]
    # Overviews, statistics or a mask of the file that was replaced would be taken for those of the new one.
    for sidecar in stale:
        sidecar.unlink(missing_ok=True)
    return path


def _copy(
    scene: Scene, area: Window, bands: list[int], path: Path, layout: Layout, advance: Advance
) -> Masks:
    """Put the samples in their places, each thread those that it read, and return the mask."""

    def copy(chunk: Window) -> tuple[Window, np.ndarray | None]:
        place, block, mask = moved(chunk, area, -1), scene.read(chunk, bands), scene.read_mask(chunk)
        with open(path, "r+b") as file:
            layout.write(file, block, place)
        return place, None if mask is None else np.packbits(mask, axis=1)

    masks, unflushed = [], 0
    with closing(map_threads(copy, scene.chunks(area))) as results, open(path, "r+b") as file:
        for place, bits in results:
            advance(place.height * place.width)
            if bits is not None:
                masks.append((place, bits))
            unflushed += place.height * place.width * len(bands) * layout.dtype.itemsize
            if unflushed > _FLUSH_BYTES:
                os.fsync(file.fileno())
                unflushed = 0
    return masks


def read_scene(
    scene: Scene,
    *,
    window: Window | None = None,
    bands: Sequence[int] | None = None,
    masked: bool = False,
    advance: Advance = int,
) -> np.ndarray:
    """What ``scene.read`` gives, read on all cores. If ``masked``, samples that are not valid are masked."""
    area, bands = scene.checked_window(window), scene.checked_bands(bands)
    array = np.empty((len(bands), area.height, area.width), scene.meta.dtype)
    invalid = np.zeros(array.shape if masked else 0, bool)

    def copy(chunk: Window) -> int:
        place = (slice(None), *moved(chunk, area, -1).toslices())
        array[place] = block = scene.read(chunk, bands)
        if masked and (valid := scene.block_of(block, scene.read_mask(chunk)).valid) is not None:
            invalid[place] = ~valid
        return chunk.height * chunk.width

    for pixels in map_threads(copy, scene.chunks(area)):
        advance(pixels)
    return np.ma.MaskedArray(array, invalid) if masked else array
