"""A product's thumbnail, which is gathered tile by tile while the scene is encoded."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.product.pictures import Picture, decimate, plane_medians, stretch_to_rgba
from stac_hsi_ae.product.stretch import Stretch
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.selection import picture_bands

_MAX_SIDE = 256  # pixels; enough for a catalogue browser's preview


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Which samples of a scene its thumbnail shows. It holds none of them, so it is cheap to send to workers.

    Attributes
    ----------
    step : int
        The distance between the pixels that are shown.
    bands : list of int
        The indices of the bands that are shown as red, green and blue.
    meta : Metadata
        The scene's metadata, with only those bands and no tags.
    means : ndarray of shape (3,), or None
        Their usual stored values in all scenes that are to share the stretch.
    """

    step: int
    bands: list[int]
    meta: Metadata
    means: np.ndarray | None

    @classmethod
    def of(cls, meta: Metadata, live_bands: np.ndarray, means: np.ndarray | None = None) -> "Thumbnail":
        """Lay out the thumbnail of a scene, given for each band whether it is live.

        ``means`` has a usual value for each band, which is the same for all scenes that are to share a stretch.
        Without it the scene's own medians are used.
        """
        step = math.ceil(max(meta.height, meta.width) / _MAX_SIDE)
        bands = picture_bands(meta, live_bands)
        shown = replace(meta, tags={}).window(bands=bands)
        return cls(step, bands, shown, None if means is None else means[bands])

    def blank_picture(self) -> "ThumbnailPicture":
        """Make the picture into which the pieces of all tiles are pasted."""
        return ThumbnailPicture(self)

    def piece_of(self, block: Block, window: Window) -> np.ndarray:
        """Take from one tile the samples that the thumbnail shows."""
        valid = None if block.valid is None else block.valid[self.bands]
        return decimate(block.samples[self.bands], window, self.step, valid)


class ThumbnailPicture(Picture):
    """The samples that a thumbnail shows."""

    def __init__(self, thumbnail: Thumbnail) -> None:
        super().__init__(len(thumbnail.bands), thumbnail.meta.shape[1:], thumbnail.step)
        self._thumbnail = thumbnail

    def to_rgba(self) -> np.ndarray:
        """Colour them with the shared stretch or, if they are not positive, between their percentiles."""
        meta, means = self._thumbnail.meta, self._thumbnail.means
        means = plane_medians(self.planes) if means is None else means
        stretch = Stretch.of(meta, range(len(meta.bands)), means)
        return stretch.to_rgba(self.planes) if stretch else stretch_to_rgba(self.planes)


def write_png(path: Path, picture: ThumbnailPicture) -> None:
    """Write a thumbnail as a PNG."""
    rgba = picture.to_rgba()
    count, height, width = rgba.shape
    profile = {"driver": "PNG", "dtype": "uint8", "count": count, "height": height, "width": width}
    with gdal.open_dataset(path, "w", **profile) as png:
        png.write(rgba)
