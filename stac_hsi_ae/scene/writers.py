"""A scene, or a part of it, to a GeoTIFF, an ENVI file, a .npy file or an array."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, moved
from stac_hsi_ae.scene.geotiff import create_geotiff, write_mask
from stac_hsi_ae.scene.npy import create_npy
from stac_hsi_ae.scene.parallel import map_windows, windows_in

Advance = Callable[[int], object]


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
    path = Path(path)
    area, bands = scene.checked_window(window), scene.checked_bands(bands)
    meta = scene.meta.window(area, bands)
    create = {".tif": create_geotiff, ".tiff": create_geotiff, ".npy": create_npy}.get(path.suffix.lower())
    if create is None:
        raise HsiAeError(f"cannot tell a format from the name {path.name}; end it in .tif or .npy")
    with storage.staged(path, overwrite) as temporary:
        layout = create(temporary, meta)

        def copy(chunk: Window) -> tuple[Window, np.ndarray | None]:
            place = moved(chunk, area, -1)
            layout.write(temporary, scene.read(chunk, bands), place)
            mask = scene.read_mask(chunk)
            return place, None if mask is None else np.packbits(mask, axis=1)

        masks = []
        with closing(map_windows(copy, windows_in(scene, area))) as results:
            for place, bits in results:
                advance(place.height * place.width)
                if bits is not None:
                    masks.append((place, bits))
        if masks and create is create_geotiff:
            write_mask(temporary, masks, internal=True)
    return path
