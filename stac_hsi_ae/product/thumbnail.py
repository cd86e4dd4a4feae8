"""A product's small picture, gathered tile by tile while it is encoded."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.scene.formats.gdal import dataset as gdal
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.selection import picture_bands

_SIDE = 256


@dataclass(frozen=True)
class Thumbnail:
    shape: tuple[int, int]
    stride: int
    bands: list[int]

    @classmethod
    def of(cls, meta: Metadata, live: np.ndarray) -> "Thumbnail":
        chosen = picture_bands(meta, live)
        stride = -(-max(meta.height, meta.width) // _SIDE)
        return cls((-(-meta.height // stride), -(-meta.width // stride)), stride, chosen)

    def pick(self, block: Block, window: Window) -> np.ndarray:
        """The picture's samples from one tile, NaN where they are not valid."""
        where: tuple = (
            self.bands,
            *(slice(-offset % self.stride, None, self.stride) for offset in (window.row_off, window.col_off)),
        )
        with np.errstate(invalid="ignore"):
            values = block.samples[where].astype(np.float64)
        return values if block.valid is None else np.where(block.valid[where], values, np.nan)

    def write(self, path: Path, pieces: list[tuple[Window, np.ndarray]]) -> None:
        picture = np.full((3, *self.shape), np.nan)
        for window, piece in pieces:
            top, left = -(-window.row_off // self.stride), -(-window.col_off // self.stride)
            picture[:, top : top + piece.shape[1], left : left + piece.shape[2]] = piece
        colours = np.zeros((4, *self.shape), np.uint8)
        for colour, plane in zip(colours, picture / 4, strict=False):
            if (known := ~np.isnan(plane)).any():
                low, high = np.quantile(plane[known], [0.02, 0.98])
                colour[known] = 255 * ((np.clip(plane[known], low, high) - low) / ((high - low) or 1))
                colours[3, known] = 255
        profile = {
            "driver": "PNG",
            "count": 4,
            "dtype": "uint8",
            "height": self.shape[0],
            "width": self.shape[1],
        }
        with gdal.open_dataset(path, "w", **profile) as png:
            png.write(colours)
