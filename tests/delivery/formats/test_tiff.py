"""Leaving the samples out of TIFFs, and putting them back."""

import tifffile
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.scenes import numbered_cube
from tests.support.tiffs import assert_same_tiff, refill, tiff_deliveries

SHAPES = st.tuples(st.integers(1, 5), st.integers(1, 40), st.integers(1, 40))
TYPES = st.sampled_from(["uint8", "int16", "uint16", "int32", "float32", "float64"])


@settings(max_examples=100, deadline=None, derandomize=True)
@given(tiff_deliveries(), SHAPES, TYPES)
def test_any_tiff_comes_back(tmp_path_factory, write, shape, dtype):
    folder = tmp_path_factory.mktemp("tiff")
    path = write(folder, numbered_cube(*shape, dtype))
    with tifffile.TiffFile(path) as tiff:
        assume(tiff.pages[0].compression == 1)
    refill(path, folder / "copy.tif")
    assert (folder / "copy.tif").read_bytes() == path.read_bytes()
