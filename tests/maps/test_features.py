import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stac_hsi_ae.maps.features import find_live_bands, interpolate_gaps
from tests.support import fields


@given(st.lists(st.booleans(), min_size=1, max_size=12).filter(any))
def test_gaps_are_filled_as_numpy_interpolates(valid):
    valid = np.array(valid)
    bands, values = np.arange(len(valid)), np.random.default_rng(0).random(len(valid))
    found = interpolate_gaps(np.where(valid, values, np.nan)[None], valid[None])[0]
    assert found == pytest.approx(np.interp(bands, bands[valid], values[valid]))


def test_a_scene_of_one_spectrum_keeps_every_band_that_has_values():
    cube = fields.cube()[:, :1, :1].repeat(5, axis=2)
    cube[3] = fields.NODATA
    scene = fields.scene(cube)
    assert find_live_bands(scene, scene.read_pixels()).tolist() == [0, 1, 2, *range(4, 24)]
