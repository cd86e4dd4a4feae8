import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rasterio.windows import Window

from stac_hsi_ae.scene import windows
from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Metadata

SHAPES = st.tuples(st.integers(1, 300), st.integers(1, 300))
BLOCKS = st.tuples(st.integers(1, 400), st.integers(1, 400))
TILES = st.tuples(st.integers(8, 64), st.integers(8, 64))
WINDOWS = st.builds(Window, st.integers(0, 99), st.integers(0, 99), st.integers(1, 99), st.integers(1, 99))


def blank_scene(shape, block):
    return ArrayScene(np.broadcast_to(np.uint8(0), shape), Metadata.plain(shape, "uint8")).replace(
        block_shape=block
    )


@given(shape=SHAPES, block=BLOCKS, tile=TILES, max_bytes=st.integers(0, 200_000))
def test_chunks_cover_the_scene_once_in_whole_tiles(shape, block, tile, max_bytes):
    scene = blank_scene((2, *shape), block)
    covered = np.zeros(shape, int)
    for window in scene.chunks(tile=tile, max_bytes=max_bytes):
        covered[scene.checked_window(window).toslices()] += 1
        assert window.row_off % tile[0] == window.col_off % tile[1] == 0
        assert 2 * window.height * window.width <= max(max_bytes, 2 * tile[0] * tile[1])
    assert (covered == 1).all()


@given(area=WINDOWS, block=BLOCKS, tile=TILES, workers=st.integers(1, 40))
def test_chunks_cover_an_area_once_and_cut_no_small_block(area, block, tile, workers):
    scene = blank_scene((3, 200, 200), block)
    covered = np.zeros((200, 200), int)
    for window in scene.chunks(area, tile=tile, workers=workers):
        covered[window.toslices()] += 1
        assert window.row_off == area.row_off or window.row_off % (block[0] + -block[0] % tile[0]) == 0
        assert window.col_off == area.col_off or window.col_off % (block[1] + -block[1] % tile[1]) == 0
    assert (covered[area.toslices()] == 1).all()
    assert covered.sum() == area.height * area.width


@pytest.mark.parametrize(
    ("shape", "block", "first_chunk"),
    [
        ((100, 6400, 640), (1, 640), (256, 640)),  # strips: as many rows as 16 MiB hold
        ((100, 6400, 2048), (256, 256), (256, 2048)),  # a row of blocks of 50 MiB stays whole
        ((100, 6400, 20_480), (256, 256), (256, 512)),  # one of 500 MiB does not
        ((100, 256, 2048), (256, 256), (256, 256)),  # nor the only one, which would leave a worker idle
        ((1000, 512, 512), (512, 512), (128, 512)),  # a block of 250 MiB is cut to 64 MiB
    ],
)
def test_the_default_chunk_follows_the_blocks_as_far_as_memory_allows(monkeypatch, shape, block, first_chunk):
    monkeypatch.setattr(windows, "thread_count", lambda: 2)
    chunk = blank_scene(shape, block).chunks(workers=2)[0]
    assert (chunk.height, chunk.width) == first_chunk


@given(window=WINDOWS, origin=WINDOWS)
def test_a_relative_window_indexes_what_was_read_from_the_origin(window, origin):
    numbers = np.arange(300 * 300).reshape(300, 300)
    placed = windows.absolute_window(window, origin)
    from_origin = numbers[origin.row_off :, origin.col_off :]
    np.testing.assert_array_equal(from_origin[window.toslices()], numbers[placed.toslices()])
    assert windows.relative_window(placed, origin) == window


@given(window=WINDOWS, block=TILES)
def test_whole_blocks_are_the_fewest_that_hold_the_window(window, block):
    grown = windows.whole_blocks(window, block)
    for (start, stop), (inner_start, inner_stop), step in zip(
        grown.toranges(), window.toranges(), block, strict=True
    ):
        assert start % step == stop % step == 0
        assert 0 <= inner_start - start < step and 0 <= stop - inner_stop < step
