"""Pixels in blocks, as the passes of training see them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

import numpy as np

from stac_hsi_ae.engine import Blocks, Engine
from stac_hsi_ae.engine.base import deal
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.pixels.validity import valid_samples

BLOCK_PIXELS = 4096


def split(block: Pixels, multiple: int = 1) -> Iterator[Pixels]:
    """Equal parts of at most ``BLOCK_PIXELS`` pixels, a multiple of ``multiple`` in number."""
    count = multiple * -(-len(block) // (multiple * BLOCK_PIXELS))
    parts = (block[len(block) * part // count : len(block) * (part + 1) // count] for part in range(count))
    return filter(len, parts)


def distribute_array(
    engine: Engine, pixels: np.ndarray, valid: np.ndarray | None, nodata: float | None
) -> AbstractContextManager[Blocks]:
    """An array (pixel, band) in blocks that do not depend on the engine, so that neither does the result."""
    parts = list(split(Pixels(pixels, valid, np.arange(len(pixels))), multiple=2))
    if not parts:
        raise HsiAeError("there is no pixel to train on")
    return engine.distribute(partial(valid_blocks, nodata=nodata), deal(parts, engine.parallelism))


def valid_blocks(raw: Pixels, nodata: float | None = None) -> Iterator[Pixels]:
    """``raw`` in blocks, with NaN, infinity and ``nodata`` marked, and without its empty pixels."""
    valid = valid_samples(raw.values, nodata)
    if raw.valid is not None and not raw.valid.all():
        valid = raw.valid if valid is None else valid & raw.valid
    return split(Pixels(raw.values, valid, raw.numbers).without_empty())
