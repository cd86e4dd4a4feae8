"""A product's thumbnail, which is gathered tile by tile while the scene is encoded."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.product.pictures import Picture, decimate, stretch_to_rgba
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.selection import picture_bands

_MAX_SIDE = 256  # pixels; enough for a catalogue browser's preview


@dataclass(frozen=True)
class Thumbnail:
    """Which samples of a scene its thumbnail shows. It holds none of them, so it is cheap to send to workers.

    Attributes
    ----------
    scene_shape : tuple of int
        The height and width of the scene.
    step : int
        The distance between the pixels that are shown.
    bands : list of int
        The indices of the bands that are shown as red, green and blue.
    """

    scene_shape: tuple[int, int]
    step: int
    bands: list[int]

    @classmethod
    def of(cls, meta: Metadata, live_bands: np.ndarray) -> "Thumbnail":
        """Lay out the thumbnail of a scene, given for each band whether it is live."""
        step = math.ceil(max(meta.height, meta.width) / _MAX_SIDE)
        return cls((meta.height, meta.width), step, picture_bands(meta, live_bands))

    def blank_picture(self) -> Picture:
        """Make the picture into which the pieces of all tiles are pasted."""
        return Picture(len(self.bands), self.scene_shape, self.step)

    def piece_of(self, block: Block, window: Window) -> np.ndarray:
        """Take from one tile the samples that the thumbnail shows."""
        valid = None if block.valid is None else block.valid[self.bands]
        return decimate(block.samples[self.bands], window, self.step, valid)


def write_png(path: Path, picture: Picture) -> None:
    """Write a picture as a PNG, with each plane stretched between its percentiles."""
    rgba = stretch_to_rgba(picture.planes)
    count, height, width = rgba.shape
    profile = {"driver": "PNG", "dtype": "uint8", "count": count, "height": height, "width": width}
    with gdal.open_dataset(path, "w", **profile) as png:
        png.write(rgba)
