"""Decimated pictures and their colours."""

import numpy as np
import pytest
from rasterio.windows import Window

from stac_hsi_ae.product.pictures import Picture, percentile_limits, stretch_to_rgba
from tests.support.scenes import numbered_cube


@pytest.mark.parametrize("step", [1, 3, 7, 40])
def test_windows_of_any_size_fill_the_same_picture(step):
    cube = numbered_cube(2, 23, 31)
    valid = cube % 5 > 0
    picture = Picture(2, (23, 31), step)
    for top in range(0, 23, 5):
        for left in range(0, 31, 4):
            window = Window(left, top, min(4, 31 - left), min(5, 23 - top))
            picture.fill(cube[:, *window.toslices()], window, valid[:, *window.toslices()])
    np.testing.assert_array_equal(picture.planes, np.where(valid, cube, np.nan)[:, ::step, ::step])


def test_limits_are_percentiles_of_the_finite_values():
    plane = np.append(np.arange(101.0), [np.nan, np.inf])
    assert percentile_limits(plane) == (2, 98)
    assert percentile_limits(plane, 10) == (10, 90)
    assert percentile_limits(np.full(3, np.nan)) == (0, 0)


def test_one_plane_is_grey_between_its_limits_and_clear_where_not_valid():
    rgba = stretch_to_rgba(np.array([[[-5, 0, 5, 10, 99, np.nan]]]), [(0, 10)])
    assert rgba[:, 0].tolist() == [[0, 0, 127, 255, 255, 0]] * 3 + [[255] * 5 + [0]]


@pytest.mark.filterwarnings("error")
def test_huge_constant_and_empty_planes_are_stretched_without_a_warning():
    largest = np.finfo(float).max
    rgba = stretch_to_rgba(np.array([[[-largest, largest]], [[7, 7]], [[np.nan, np.nan]]]))
    assert rgba[:, 0].tolist() == [[0, 255], [0, 0], [0, 0], [255, 255]]
