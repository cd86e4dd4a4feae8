"""A scene as a picture at its full size."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio.shutil
from rasterio.windows import Window

from stac_hsi_ae.product.pictures import Picture, decimate, percentile_limits, plane_medians, stretch_to_rgba
from stac_hsi_ae.product.stretch import Stretch
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.formats.gdal.reader import RasterScene
from stac_hsi_ae.scene.metadata import Band
from stac_hsi_ae.scene.selection import COLORS
from stac_hsi_ae.scene.windows import split_window
from stac_hsi_ae.scene.writers import ProgressCallback, write_scene

# The most rows and columns from which the stretch is chosen.
_SAMPLE_SIDE = 512
# The pixels that are coloured at once. Each takes several float64 values on the way.
_PIXELS_AT_ONCE = 1 << 18


def write_picture(
    scene: Scene,
    path: Path,
    *,
    window: Window,
    bands: Sequence[int],
    on_progress: ProgressCallback | None = None,
) -> None:
    """Write three bands as red, green and blue, or one as grey, to a PNG in which gaps are transparent.

    Reflectance in true colour has the stretch of thumbnails, and any other band that between its percentiles.
    The stretch is known only once all is read, so the bands wait in a temporary file.
    """
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        chosen = write_scene(
            scene, Path(folder, "bands.tif"), window=window, bands=bands, on_progress=on_progress
        )
        stored = RasterScene(str(chosen)).replace(meta=scene.meta.window(window, bands))
        colors = [Band(color=color) for color in (*COLORS, "alpha")]
        meta = replace(stored.meta, dtype=np.dtype("uint8"), bands=tuple(colors), nodata=None, tags={})
        parts = list(split_window(stored.checked_window(None), (1, meta.width), _PIXELS_AT_ONCE))
        sample = Picture(len(bands), meta.shape[1:], math.ceil(max(meta.height, meta.width) / _SAMPLE_SIDE))
        for part in parts:
            block = stored.read_block(part)
            sample.fill(block.samples, part, block.valid)
        stretch = Stretch.of(scene.meta, bands, plane_medians(sample.planes))
        limits = [percentile_limits(plane) for plane in sample.planes]

        rgba = Path(folder, "rgba.tif")
        with gdal.limited_cache(meta.nbytes):
            with gdal.open_dataset(rgba, "w", driver="GTiff", **gdal.profile(meta)) as dataset:
                gdal.annotate(dataset, meta)
                for part in parts:
                    block = stored.read_block(part)
                    planes = decimate(block.samples, part, 1, block.valid)
                    if stretch and stretch.is_fixed:
                        dataset.write(stretch.to_rgba(planes), window=part)
                    else:
                        dataset.write(stretch_to_rgba(planes, limits), window=part)
            with gdal.open_dataset(rgba) as dataset:
                rasterio.shutil.copy(dataset, path, driver="PNG")
