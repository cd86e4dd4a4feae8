"""Cutting pixels into the blocks on which the passes of training work."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from stac_hsi_ae.engine import Blocks, Engine
from stac_hsi_ae.engine.base import even_slices, split_evenly
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.pixels.validity import valid_samples

BLOCK_PIXELS = 4096  # keeps a block's float64 copy to a few megabytes


def split_pixels(pixels: Pixels, multiple: int = 1) -> Iterator[Pixels]:
    """Cut pixels into equal blocks of at most ``BLOCK_PIXELS``, whose number is a multiple of ``multiple``."""
    count = multiple * math.ceil(len(pixels) / (multiple * BLOCK_PIXELS))
    return (pixels[rows] for rows in even_slices(len(pixels), count))


def distribute_array(
    engine: Engine, pixels: np.ndarray, valid: np.ndarray | None, nodata: float | None
) -> AbstractContextManager[Blocks]:
    """Hand an array of shape (n_pixels, n_bands) to the engine's workers.

    The blocks do not depend on the engine, so neither does the result. Their number is even, which gives
    two cores equal work on a small array.
    """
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
