"""Pixels in blocks, as the passes of training see them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np

from stac_hsi_ae.engine import Blocks, Engine
from stac_hsi_ae.engine.base import deal
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.missing import validity

BLOCK_PIXELS = 4096


@dataclass(frozen=True, eq=False)
class PixelBlock:
    """``values`` (pixel, band) as stored, ``valid`` like it or None, and a number for each pixel.

    Every pixel has a valid sample. Its number identifies it among all that are trained on, whatever the
    partitioning, and so decides whether it is held out or sampled.
    """

    values: np.ndarray
    valid: np.ndarray | None
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | np.ndarray) -> "PixelBlock":
        valid = None if self.valid is None else self.valid[rows]
        return PixelBlock(self.values[rows], valid, self.numbers[rows])

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def draws(self, seed: int) -> np.ndarray:
        """A number in [0, 1) for each pixel, from the SplitMix64 generator at the pixel's number."""
        state = (self.numbers.astype(np.uint64) + np.uint64(seed << 32 | 1)) * np.uint64(0x9E3779B97F4A7C15)
        return (scrambled(state) >> np.uint64(11)) * 2.0**-53


def scrambled(keys: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, for uint64 keys."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def pixel_block(values: np.ndarray, valid: np.ndarray | None, numbers: np.ndarray) -> PixelBlock:
    """A block of those pixels that have a valid sample."""
    block = PixelBlock(values, valid, numbers)
    if valid is None:
        return block
    useful = np.flatnonzero(valid.any(axis=1))
    return block if len(useful) == len(block) else block[useful]


def join(blocks: list[PixelBlock]) -> PixelBlock:
    valid = None
    if any(block.valid is not None for block in blocks):
        valid = np.concatenate(
            [np.ones(block.values.shape, bool) if block.valid is None else block.valid for block in blocks]
        )
    values = np.concatenate([block.values for block in blocks])
    return PixelBlock(values, valid, np.concatenate([block.numbers for block in blocks]))


def split(block: PixelBlock, multiple: int = 1) -> Iterator[PixelBlock]:
    """Equal parts of at most ``BLOCK_PIXELS`` pixels, a multiple of ``multiple`` in number."""
    count = multiple * -(-len(block) // (multiple * BLOCK_PIXELS))
    parts = (block[len(block) * part // count : len(block) * (part + 1) // count] for part in range(count))
    return filter(len, parts)


def distribute_array(
    engine: Engine, pixels: np.ndarray, valid: np.ndarray | None, nodata: float | None
) -> AbstractContextManager[Blocks]:
    """An array (pixel, band) in blocks that do not depend on the engine, so that neither does the result."""
    parts = list(split(PixelBlock(pixels, valid, np.arange(len(pixels))), multiple=2))
    if not parts:
        raise HsiAeError("there is no pixel to train on")
    return engine.distribute(partial(valid_blocks, nodata=nodata), deal(parts, engine.parallelism))


def valid_blocks(raw: PixelBlock, nodata: float | None = None) -> Iterator[PixelBlock]:
    """``raw`` in blocks, with NaN, infinity and ``nodata`` marked, and without its empty pixels."""
    valid = validity(raw.values, nodata)
    if raw.valid is not None and not raw.valid.all():
        valid = raw.valid if valid is None else valid & raw.valid
    return split(pixel_block(raw.values, valid, raw.numbers))
