"""Windows that share a part of a scene among threads."""

from rasterio.windows import Window, intersect

from stac_hsi_ae.scene.base import CHUNK_BYTES, TILE, Scene
from stac_hsi_ae.threads import thread_count

_ALL_CHUNKS_BYTES = 128 << 20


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
    most = _ALL_CHUNKS_BYTES // threads
    max_bytes = max([share, min(sizes[0], most), *(size for size in sizes if size <= most)])
    return [chunk.intersection(area) for chunk in scene.chunks(tile, max_bytes) if intersect(chunk, area)]
