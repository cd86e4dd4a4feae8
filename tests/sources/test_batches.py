import numpy as np
import pytest

from stac_hsi_ae import EncodeError, decode, encode
from tests.support.scenes import small_cube, write_source


def test_an_option_is_refused_only_if_no_source_of_the_batch_could_use_it(tmp_path):
    write_source(tmp_path / "in/a.tif", small_cube(1))
    write_source(tmp_path / "in/b.tif", small_cube(2))
    with pytest.raises(EncodeError, match="`axes` is only for"):
        encode(tmp_path / "in", tmp_path / "out", axes="bip", lossless=True)
    np.save(tmp_path / "in/c.npy", small_cube(3).transpose(1, 2, 0))
    items = encode(tmp_path / "in", tmp_path / "out", axes="bip", lossless=True).items
    for seed, item in enumerate(items, 1):
        np.testing.assert_array_equal(decode(item), small_cube(seed))
    assert len(items) == 3
