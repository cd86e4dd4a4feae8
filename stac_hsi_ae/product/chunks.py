"""Encodes one chunk of a scene: the task that threads and Spark executors run."""

from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.tile import ErrorBounds, Errors, Prepared, encode_tile, hash_values
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.assets import Tiling
from stac_hsi_ae.product.thumbnail import Thumbnail
from stac_hsi_ae.scene.base import Scene, moved


@dataclass(frozen=True)
class EncodedTile:
    number: int
    window: Window
    payload: bytes
    errors: Errors
    source_hash: int
    picture: np.ndarray


@dataclass(frozen=True)
class ChunkEncoder:
    """Encodes the tiles of one chunk. It runs on threads and on Spark executors, which read for themselves."""

    scene: Scene
    tiling: Tiling
    model: Model
    plan: Plan
    promise: ErrorBounds
    thumbnail: Thumbnail

    def __call__(self, chunk: Window) -> tuple[list[EncodedTile], np.ndarray]:
        """The chunk's tiles and its codes."""
        samples, mask = self.scene.read(chunk), self.scene.read_mask(chunk)
        tiles = []
        codes = np.empty((self.model.n_components, *samples.shape[1:]), self.plan.grid.dtype)
        for number, window in self.tiling.within(chunk):
            where = moved(window, chunk, -1).toslices()
            block = self.scene.block_of(
                samples[:, *where].copy(), None if mask is None else mask[where].copy()
            )
            tile = Prepared.of(block, self.plan.lattice, self.promise)
            codes[:, *where] = own_codes = tile_codes(self.model, self.plan.grid, tile)
            payload, errors = encode_tile(self.plan, self.promise, tile, own_codes)
            picture = self.thumbnail.piece_of(block, window)
            tiles.append(
                EncodedTile(number, window, payload, errors, hash_values(block.samples, block.mask), picture)
            )
        return tiles, codes


def tile_codes(model: Model, grid: CodeGrid, tile: Prepared) -> np.ndarray:
    """The codes (code, row, column) as stored."""
    bands, *shape = tile.levels.shape
    pixels = tile.block.samples.reshape(bands, -1)
    usable = np.broadcast_to(True, pixels.shape) if tile.usable is None else tile.usable.reshape(bands, -1)
    filled = usable[0] if tile.usable is None else np.asarray(usable.any(axis=0))
    if not filled.all():
        pixels, usable = pixels.compress(filled, axis=1), usable.compress(filled, axis=1)
    codes = np.full((model.n_components, len(filled)), grid.nodata, grid.dtype)
    codes[:, filled] = grid.store(model.transform(pixels.T, usable.T))
    return codes.reshape(-1, *shape)
