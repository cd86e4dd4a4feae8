import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Block, Pixels
from stac_hsi_ae.pixels.sampling import stratified_subsample, subsample, uniform_draws
from stac_hsi_ae.pixels.validity import undeclared_fill, valid_samples


def test_nodata_is_compared_as_it_was_stored():
    samples = np.array([-0.01, 0.5, np.nan, np.inf], np.float32)
    assert valid_samples(samples, -0.01).tolist() == [False, True, False, False]
    assert valid_samples(samples[:2], 1e300) is None


def test_a_mask_holds_for_every_band():
    valid = valid_samples(np.ones((2, 1, 2), np.int16), None, np.array([[True, False]]))
    assert valid.tolist() == [[[True, False]]] * 2


def test_fill_is_one_value_of_zero_or_less_in_at_least_four_bands():
    pixels = np.array([[0] * 4, [-9999] * 4, [7] * 4, [0, 1, 0, 0]])
    assert undeclared_fill(pixels.T).tolist() == [True, True, False, False]
    assert not undeclared_fill(pixels.T[:3]).any()


@pytest.mark.parametrize(
    ("options", "live"),
    [
        ({}, [0, 3]),
        ({"coverage": 0.5}, [0]),
        ({"good": [False, True, True, True]}, [3]),
        ({"at_least": 4}, [0, 1, 3]),
    ],
)
def test_live_bands_vary(options, live):
    values = np.array([[1, 5, np.nan, 1], [2, 5, np.nan, 2], [3, 5, np.nan, np.nan], [4, 5, np.nan, np.nan]])
    statistics = BandStatistics.of(Pixels(values, valid_samples(values), np.arange(4)))
    assert np.flatnonzero(statistics.live(**options)).tolist() == live


@given(arrays(np.int16, (3, 2, 5), elements=st.integers(-2, 2)), st.integers(0, 10))
def test_the_statistics_of_parts_add_up_to_those_of_the_whole(samples, cut):
    pixels = Block(samples, valid_samples(samples, 0)).pixels()
    added = BandStatistics.of(pixels[:cut]) + BandStatistics.of(pixels[cut:])
    valid_values = [band[band != 0] for band in samples.astype(float)]
    assert added.counts.tolist() == [len(values) for values in valid_values]
    assert added.low.tolist() == [values.min(initial=np.inf) for values in valid_values]
    assert added.high.tolist() == [values.max(initial=-np.inf) for values in valid_values]


def test_a_draw_is_uniform_and_depends_on_the_pixel_and_the_seed_alone():
    numbers = np.arange(20_000)
    draws = uniform_draws(numbers, 1)
    assert np.histogram(draws, 10, (0, 1))[0] == pytest.approx([2000] * 10, rel=0.1)
    np.testing.assert_array_equal(uniform_draws(numbers[::-7], 1), draws[::-7])
    assert abs(np.corrcoef(draws, uniform_draws(numbers, 2))[0, 1]) < 0.05


@given(st.integers(0, 50), st.integers(0, 50))
def test_a_subsample_is_distinct_and_in_order(count, limit):
    chosen = subsample(count, limit, np.random.default_rng(0)).tolist()
    assert chosen == sorted(set(chosen) & set(range(count)))
    assert len(chosen) == min(count, limit)


def test_strata_shrink_in_proportion_but_spare_a_rare_class():
    classes = np.repeat([0, 1, 2], [7490, 2500, 10])
    chosen = stratified_subsample(classes, 300, np.random.default_rng(0))
    assert np.bincount(classes[chosen]).tolist() == [224, 75, 10]
