"""Opens a file or a folder as a Scene."""

import os
from collections.abc import Sequence

from stac_hsi_ae import storage
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.npy import open_npy
from stac_hsi_ae.scene.raster import RasterScene


def open_file(
    href: storage.Href,
    *,
    variable: str | None = None,
    axes: str | Sequence[str] | None = None,
    bands: str | Sequence[int] | None = None,
) -> Scene:
    href = str(href) if storage.is_remote(href) else os.path.abspath(href)
    return open_npy(href, axes) if storage.file_name(href).lower().endswith(".npy") else RasterScene(href)
