"""Encoding one chunk of a scene, which is the task that threads and Spark executors run."""

from dataclasses import dataclass, replace

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec.exact_layer import LayerPlan
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.codec.measuring import Errors
from stac_hsi_ae.codec.plan import Plan
from stac_hsi_ae.codec.prepared import ErrorBounds, Prepared
from stac_hsi_ae.codec.stored_tile import hash_values
from stac_hsi_ae.codec.tile import encode_tile
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.product.codes_asset import CodesAsset
from stac_hsi_ae.product.exact_planning import plan_layer
from stac_hsi_ae.product.format import Tiling
from stac_hsi_ae.product.thumbnail import Thumbnail
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.windows import relative_window


@dataclass(frozen=True)
class EncodedTile:
    """What the writer needs of one tile.

    Attributes
    ----------
    number : int
        The tile's number in the tiling.
    window : Window
        Where it lies in the scene.
    sections : list of bytes
        Its sections of the residual.
    errors : Errors
        How far it decodes from the source.
    source_hash : int
        The value hash of the source's samples.
    thumbnail_piece : ndarray
        Its part of the thumbnail.
    exact_payload : bytes
        Its section of the exact layer, or nothing without that layer.
    """

    number: int
    window: Window
    sections: list[bytes]
    errors: Errors
    source_hash: int
    thumbnail_piece: np.ndarray
    exact_payload: bytes


@dataclass(frozen=True)
class ChunkEncoder:
    """A function that can be pickled, and that reads a chunk of whole tiles from the scene and encodes it."""

    scene: Scene
    tiling: Tiling
    model: Model
    plan: Plan
    error_bounds: ErrorBounds
    thumbnail: Thumbnail
    codes_asset: CodesAsset
    layer: LayerPlan | None = None

    def with_layer(self, promised_bounds: np.ndarray) -> "ChunkEncoder":
        """Plan an exact layer for this encoder's residual, and give an encoder that codes both."""

        def decode(window: Window) -> np.ndarray:
            *_, decoded = self._encode(self.scene.read_block(window))
            return decoded

        layer = plan_layer(self.scene, self.tiling, decode, self.plan, promised_bounds)
        return replace(self, layer=layer)

    def __call__(self, chunk: Window) -> tuple[list[EncodedTile], np.ndarray]:
        """Give the chunk's tiles, and its part of the codes asset in the shape (n_codes, n_rows, n_columns)."""
        samples, mask = self.scene.read(chunk), self.scene.read_mask(chunk)
        tiles = []
        chunk_codes = np.empty((self.model.n_components, *samples.shape[1:]), self.plan.grid.dtype)
        for number, window in self.tiling.within(chunk):
            in_chunk = relative_window(window, chunk).toslices()
            # The copies are contiguous, as the codec needs them.
            tile_mask = None if mask is None else mask[in_chunk].copy()
            block = self.scene.block_of(samples[:, *in_chunk].copy(), tile_mask)
            codes, sections, errors, decoded = self._encode(block)
            chunk_codes[:, *in_chunk] = codes
            exact_payload = self.layer.encode(block.samples, decoded) if self.layer else b""
            source_hash = hash_values(block.samples, block.mask)
            piece = self.thumbnail.piece_of(block, window)
            tiles.append(EncodedTile(number, window, sections, errors, source_hash, piece, exact_payload))
        return tiles, self.codes_asset.part_of(chunk_codes, self.plan.grid)

    def _encode(self, block: Block) -> tuple[np.ndarray, list[bytes], Errors, np.ndarray]:
        """Give a tile's stored codes, and then what ``encode_tile`` gives."""
        tile = Prepared.of(block, self.plan.lattice, self.error_bounds)
        codes = tile_codes(self.model, self.plan.grid, tile)
        rules = [band.valid for band in self.scene.meta.bands]
        return codes, *encode_tile(self.plan, self.error_bounds, tile, codes, rules)


def tile_codes(model: Model, grid: CodeGrid, tile: Prepared) -> np.ndarray:
    """Compute a tile's stored codes, in the shape (n_components, n_rows, n_columns).

    A pixel that has no usable sample gets the grid's nodata value.
    """
    n_bands, height, width = tile.block.samples.shape
    samples = tile.block.samples.reshape(n_bands, -1)
    if tile.usable is None:
        return grid.store(model.transform(samples.T, valid=True)).reshape(-1, height, width)
    usable = tile.usable.reshape(n_bands, -1)
    filled = np.asarray(usable.any(axis=0))
    if not filled.all():
        samples, usable = samples.compress(filled, axis=1), usable.compress(filled, axis=1)
    codes = np.full((model.n_components, height * width), grid.nodata, grid.dtype)
    codes[:, filled] = grid.store(model.transform(samples.T, usable.T))
    return codes.reshape(-1, height, width)
