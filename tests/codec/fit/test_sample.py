"""Which bands of a sample are live, and which values fill the others."""

import numpy as np

from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.sample import analyse_sample
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.pixels.validity import valid_samples
from tests.support.scenes import mixtures


def test_bands_that_are_constant_missing_or_out_of_range_are_not_live():
    cube = mixtures(6, 10, 12).astype(np.float32)
    cube[1] = 0.1
    cube[1, 0, 0] = np.nan
    cube[2] = np.nan
    cube[3] = np.where(cube[3] > np.median(cube[3]), 3e38, -3e38)
    sample = analyse_sample(Block(cube, valid_samples(cube)), 1.0, None, Request(max_error=5))
    assert sample.live.tolist() == [True, False, False, False, True, True]
    assert sample.error_bounds.fills == {1: np.float32(0.1)}


def test_a_fill_keeps_the_digits_that_a_float_would_lose():
    cube = mixtures(3, 10, 12).astype(np.int64)
    cube[1] = 2**60 + 1
    fills = analyse_sample(Block(cube), 1.0, None, Request(max_error=5)).error_bounds.fills
    assert {band: int(value) for band, value in fills.items()} == {1: 2**60 + 1}
