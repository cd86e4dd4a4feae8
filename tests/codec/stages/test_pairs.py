"""The explicit vectors give the sums that plain arithmetic gives."""

import numba
import numpy as np
import pytest

from stac_hsi_ae.codec.stages.pairs import BLOCK_PIXELS, sum_weighted_pairs


@numba.njit
def call(words, rows, weights, out):
    sum_weighted_pairs(words, rows, weights, out)


@pytest.mark.parametrize("n_terms", [0, 1, 40])
def test_sums_of_pairs_wrap_to_32_bits(n_terms):
    rng = np.random.default_rng(0)
    halves = rng.integers(-32767, 32768, (9, BLOCK_PIXELS, 2), np.int16)
    weights = rng.integers(-32767, 32768, (n_terms, 2), np.int16)
    rows = rng.integers(9, size=n_terms, dtype=np.uint32)
    out = np.full(BLOCK_PIXELS + 1, 7, np.int32)
    call(halves.view(np.int32)[..., 0], rows, weights.ravel().view(np.int32), out)
    expected = np.einsum("kph,kh->p", halves[rows].astype(np.int64), weights.astype(np.int64))
    assert out.tolist() == [*expected.astype(np.int32).tolist(), 7]
