"""Window arithmetic: moving a window between frames, and cutting an area into chunks.

A *block* is what a file can only read as a whole, such as a GeoTIFF strip. A *tile* is what the caller
works on as a whole. A *chunk* is a window of whole tiles that one worker reads at once. Shapes are
(rows, columns).
"""

import math
from collections.abc import Iterator

from rasterio.windows import Window, intersect

from stac_hsi_ae.engine.cores import thread_count

Shape = tuple[int, int]

# The bytes of samples that a thread handles at once, where no other size is called for.
CHUNK_BYTES = 32 << 20
# The bytes up to which a chunk grows when the source's blocks do not call for more.
_USUAL_CHUNK_BYTES = CHUNK_BYTES // 2
# The bytes of all the chunks that this machine's threads hold at once, which bounds memory.
_ALL_CHUNKS_BYTES = 128 << 20
# With several chunks for each worker, one slow chunk does not leave the others idle for long.
_CHUNKS_PER_WORKER = 4


def relative_window(window: Window, origin: Window) -> Window:
    """Count a window from the corner of ``origin``, as is needed to index an array read from there."""
    return Window(
        window.col_off - origin.col_off, window.row_off - origin.row_off, window.width, window.height
    )


def absolute_window(window: Window, origin: Window) -> Window:
    """Place a window that is counted from the corner of ``origin``. It undoes ``relative_window``."""
    return Window(
        window.col_off + origin.col_off, window.row_off + origin.row_off, window.width, window.height
    )


def whole_blocks(window: Window, block: Shape) -> Window:
    """Grow a window to the edges of the blocks that it touches, even past the scene's own edge."""
    rows, columns = block
    top = window.row_off - window.row_off % rows
    left = window.col_off - window.col_off % columns
    bottom = _round_up(window.row_off + window.height, rows)
    right = _round_up(window.col_off + window.width, columns)
    return Window(left, top, right - left, bottom - top)


def split_window(area: Window, unit: Shape, max_pixels: int) -> Iterator[Window]:
    """Cut an area into windows of whole units, as wide and then as tall as ``max_pixels`` allows.

    The units start at the area's corner. A window holds at least one, however small ``max_pixels`` is.
    """
    rows = min(unit[0], area.height)
    columns = min(unit[1], area.width)
    if rows * area.width <= max_pixels:
        rows *= max_pixels // (rows * area.width)
        columns = area.width
    else:
        # The units of a row are shared out evenly, so that the last window is not a sliver.
        units_across = math.ceil(area.width / columns)
        units_that_fit = max(max_pixels // (rows * columns), 1)
        windows_across = math.ceil(units_across / units_that_fit)
        columns *= math.ceil(units_across / windows_across)
    for top in range(0, area.height, rows):
        for left in range(0, area.width, columns):
            window = Window(left, top, min(columns, area.width - left), min(rows, area.height - top))
            yield absolute_window(window, area)


def tiled_block(block: Shape, tile: Shape, scene: Shape) -> Shape:
    """Round a block up to whole tiles, but not past the size of the scene."""
    return min(_round_up(block[0], tile[0]), scene[0]), min(_round_up(block[1], tile[1]), scene[1])


def chunk_bytes(area: Window, block: Shape, scene_width: int, pixel_bytes: int, workers: int) -> int:
    """Choose the size in bytes of the chunks that keep ``workers`` busy on an area.

    Each part of a block, or of a row of blocks, would read all of it. So neither is split unless memory
    demands it or workers would stand idle.
    """
    rows, columns = block
    ceiling = _ALL_CHUNKS_BYTES // min(workers, thread_count())  # for those of this machine
    even_share = area.height * area.width * pixel_bytes // (_CHUNKS_PER_WORKER * workers)
    one_block = rows * columns * pixel_bytes
    row_of_blocks = rows * scene_width * pixel_bytes

    size = min(max(min(even_share, _USUAL_CHUNK_BYTES), one_block), ceiling)
    each_worker_gets_a_row = area.height >= rows * workers
    if each_worker_gets_a_row and row_of_blocks <= ceiling:
        return max(size, row_of_blocks)
    return size


def chunk_windows(area: Window, scene: Shape, block: Shape, tile: Shape, max_pixels: int) -> list[Window]:
    """Cut a scene into whole blocks, or each block into whole tiles, and keep what lies in ``area``.

    ``block`` comes from ``tiled_block``. The cuts do not depend on ``area``, so they stay on the blocks.
    """
    whole = Window(0, 0, scene[1], scene[0])
    chunks: list[Window] = []
    if math.prod(block) <= max_pixels:
        chunks += split_window(whole, block, max_pixels)
    else:
        for one_block in split_window(whole, block, max_pixels=0):
            chunks += split_window(one_block, tile, max_pixels)
    return [chunk.intersection(area) for chunk in chunks if intersect(chunk, area)]


def _round_up(length: int, step: int) -> int:
    return math.ceil(length / step) * step


def overlap(first: Window, second: Window) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """Find where two windows meet, as slices into the first and into the second."""
    both = first.intersection(second)
    return relative_window(both, first).toslices(), relative_window(both, second).toslices()
