import numpy as np

from stac_hsi_ae.engine import open_engine
from stac_hsi_ae.maps.sampling import adjacent_pairs, sample_pixels
from tests.support import fields

TRUTH = fields.truth(130, 140)
CUBE = fields.cube(TRUTH)
PIXELS = CUBE.reshape(24, -1).T


def test_a_sample_depends_on_position_only_and_comes_in_touching_pairs():
    with open_engine() as engine:
        narrow, wide = (sample_pixels(fields.scene(CUBE.astype(kind)), 1000, engine) for kind in ("i2", "f8"))
        other = sample_pixels(fields.scene(CUBE), 1000, engine, seed=1)
    assert np.array_equal(narrow.numbers, wide.numbers) and np.array_equal(
        narrow.values, PIXELS[narrow.numbers]
    )
    assert 1000 <= len(narrow.numbers) <= 1001 and np.isin(other.numbers, narrow.numbers).mean() < 0.2
    assert np.bincount(TRUTH.ravel()[narrow.numbers]).min() > 190
    first, second = (
        np.array(np.divmod(narrow.numbers[side], 140)) for side in adjacent_pairs(narrow.numbers, 140).T
    )
    steps = second - first
    assert (steps.sum(axis=0) == 1).all() and steps.sum(axis=1).min() > 200


def test_the_end_of_a_row_does_not_touch_the_start_of_the_next():
    numbers = np.array([0, 1, 2, 3, 5])  # of two rows of three pixels, all but the middle of the second
    assert numbers[adjacent_pairs(numbers, 3)].tolist() == [[0, 1], [1, 2], [0, 3], [2, 5]]
