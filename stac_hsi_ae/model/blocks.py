"""Cutting pixels into the blocks on which the passes of training work."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from numbers import Integral

import numpy as np

from stac_hsi_ae.engine import Blocks, Engine
from stac_hsi_ae.engine.base import Item, even_slices, split_evenly
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.patches import Image, split_images
from stac_hsi_ae.pixels.blocks import Block, Pixels
from stac_hsi_ae.pixels.validity import valid_samples

BLOCK_PIXELS = 4096  # keeps a block's float64 copy to a few megabytes


def split_pixels(pixels: Pixels, multiple: int = 1) -> Iterator[Pixels]:
    """Cut pixels into equal blocks of at most ``BLOCK_PIXELS``, whose number is a multiple of ``multiple``."""
    count = multiple * math.ceil(len(pixels) / (multiple * BLOCK_PIXELS))
    return (pixels[rows] for rows in even_slices(len(pixels), count))


def distribute_array(
    engine: Engine,
    pixels: np.ndarray,
    valid: np.ndarray | None,
    nodata: float | None,
    width: int | None = None,
) -> AbstractContextManager[Blocks]:
    """Hand an array of shape (n_pixels, n_bands) to the engine's workers.

    The blocks do not depend on the engine, so neither does the result. Their number is even, which gives
    two cores equal work on a small array. Given the ``width`` of the image that the pixels fill row by row,
    each block is an ``Image``.
    """
    if width is not None:
        images = _as_images(pixels, valid_samples(pixels, nodata, valid), width)
        return engine.distribute(as_one_block, split_evenly(images, engine.parallelism))
    blocks = list(split_pixels(Pixels(pixels, valid, np.arange(len(pixels))), multiple=2))
    if not blocks:
        raise HsiAeError("there is no pixel to train on")
    return engine.distribute(partial(valid_blocks, nodata=nodata), split_evenly(blocks, engine.parallelism))


def valid_blocks(pixels: Pixels, nodata: float | None = None) -> Iterator[Pixels]:
    """Mark NaN, infinity and ``nodata`` as invalid, drop the pixels that are left empty, and cut the rest."""
    valid = valid_samples(pixels.values, nodata, pixels.valid)
    return split_pixels(Pixels(pixels.values, valid, pixels.numbers).without_empty())


def numbered_blocks(values: np.ndarray, numbers: np.ndarray, nodata: float | None) -> Iterator[Pixels]:
    """Do as ``valid_blocks`` does, for the rows of a DataFrame and their numbers."""
    return valid_blocks(Pixels(values, None, numbers), nodata)


def as_one_block(item: Item) -> list[Item]:
    """Load an item of a partition that is a block already."""
    return [item]


def _as_images(pixels: np.ndarray, valid: np.ndarray | None, width: int) -> list[Image]:
    if not isinstance(width, Integral) or width < 1 or len(pixels) % width:
        raise HsiAeError(f"{len(pixels):,} pixels do not make whole rows of `width` {width}")
    numbers = np.arange(len(pixels)).reshape(-1, width)
    shape = pixels.shape[1], *numbers.shape
    block = Block(pixels.T.reshape(shape), None if valid is None else valid.T.reshape(shape))
    return list(split_images(block, numbers))
