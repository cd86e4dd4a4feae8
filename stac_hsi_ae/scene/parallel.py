"""Work on the windows of a scene, on all cores."""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from rasterio.windows import Window, intersect
from threadpoolctl import threadpool_limits

from stac_hsi_ae.scene.base import CHUNK_BYTES, TILE, Scene

T = TypeVar("T")

_MAX_THREADS = 8  # each holds a chunk, so this bounds memory
_ALL_CHUNKS_BYTES = 256 << 20


def thread_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MAX_THREADS)


def windows_in(scene: Scene, area: Window, tile: tuple[int, int] = TILE) -> list[Window]:
    """The scene's chunks cut to an area: enough to keep every thread busy, and whole rows where they fit."""
    count, height, width = scene.shape
    pixel_bytes, threads = count * scene.meta.dtype.itemsize, thread_count()
    rows, columns = (
        min(-(-block // step) * step, side)
        for block, step, side in zip(scene.block_shape, tile, (height, width), strict=True)
    )
    share = min(area.height * area.width * pixel_bytes // (4 * threads), CHUNK_BYTES // 2)
    # Neither a block nor a row of blocks is split without need, since each part would read all of it.
    wholes = [columns, width] if area.height >= rows * threads else [columns]
    sizes = [rows * side * pixel_bytes for side in wholes]
    max_bytes = max([share, *(size for size in sizes if size <= _ALL_CHUNKS_BYTES // threads)])
    return [chunk.intersection(area) for chunk in scene.chunks(tile, max_bytes) if intersect(chunk, area)]


def map_windows(function: Callable[[Window], T], windows: Sequence[Window]) -> Generator[T, None, None]:
    """Results in order, with few in memory at once. Leaving early waits only for the calls under way."""
    if len(windows) == 1:
        yield function(windows[0])
        return
    threads = thread_count()
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[T]] = deque()
    with threadpool_limits(1, "blas"):
        try:
            for window in windows:
                pending.append(pool.submit(function, window))
                if len(pending) > 4 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
