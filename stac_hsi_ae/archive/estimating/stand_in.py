"""A scene in memory that stands for a source: all of a small one, or patches from all over a large one.

Empty borders take no room, and a few patches say little of how wide they are. So a few bands are first read in
many places, to count the *busy* pixels: those that are valid and differ from the one before them. The patches
are then drawn among the busy pixels, and their bytes are scaled by the share of these that they hold.
"""

import math
import time
from dataclasses import dataclass, replace

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.archive.batch import SMALL_BYTES
from stac_hsi_ae.archive.estimating.spreading import golden_fractions, spread_cells, spread_order
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.product.format import Tiling
from stac_hsi_ae.product.sampling import whole_scene_pixels
from stac_hsi_ae.scene.base import ArrayScene, Scene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.windows import relative_window, whole_blocks

# The bands that tell busy pixels, as shares of the way through all. There are three, since one may be dead.
_PROBED_BANDS = (0.15, 0.45, 0.85)
# The probes of a scene read about this share of it, within the following limits on their number.
_PROBED_SHARE = 0.03
# With this many, the area inside a border is known to a few percent. Strips each cross the border, and so say
# more than square blocks do.
_MIN_STRIP_PROBES = 32
_MIN_BLOCK_PROBES = 96
_MAX_PROBES = 256
# If this many probes are all full, any border is too narrow to matter, and costly probing stops.
_PROBES_OF_FULL_SCENE = 12
# A probe is full if this share of its pixels is busy.
_FULL_SHARE = 0.9

# The patches of a scene read about this share of it, within the following limits on their number.
_PATCH_SHARE = 0.08
# This many hold about as many samples as the encoder plans on.
_MIN_PATCHES = 6
_MAX_PATCHES = 12
# A patch has at least this share of a tile's rows. Its first row is predicted from the wrong neighbours, which
# lower patches would feel.
_MIN_SHARE_OF_TILE_ROWS = 0.25
_MIN_PATCH_ROWS = 16
# Places that are tried for each patch, since several may fall into the same one.
_TRIES_PER_PATCH = 4


@dataclass(frozen=True)
class StandIn:
    """What is encoded in place of a source.

    Attributes
    ----------
    scene : Scene
        The samples in memory, with the source's name and metadata.
    source_meta : Metadata
        The metadata of the source.
    scale : float
        The source's busy pixels over those of ``scene``.
    reading_seconds : float
        About how long reading all of the source would take.
    """

    scene: Scene
    source_meta: Metadata
    scale: float
    reading_seconds: float

    @property
    def is_whole(self) -> bool:
        """Whether it holds every sample of the source."""
        return self.source_meta.nbytes <= SMALL_BYTES


def read_stand_in(scene: Scene) -> StandIn:
    """Read a small scene whole, or a few patches of a large one."""
    if scene.meta.nbytes <= SMALL_BYTES:
        started = time.perf_counter()
        with storage.reading_whole(scene.files):
            block = scene.read_block()
        return StandIn(_in_memory(scene, [block]), scene.meta, 1.0, time.perf_counter() - started)

    grid = _patch_grid(scene)
    bands = sorted({int(share * scene.shape[0]) for share in _PROBED_BANDS})
    busy_by_patch, busy_share = _probe(scene, grid, bands)
    windows = _choose_patches(scene, grid, busy_by_patch)
    started = time.perf_counter()
    patches = [scene.read_block(window) for window in windows]
    seconds = time.perf_counter() - started
    share_read = min(sum(_share_read(scene, window) for window in windows), 1)

    in_memory = _in_memory(scene, _repeated(patches))
    busy = np.count_nonzero(_busy_pixels(in_memory.read_block(bands=bands)))
    pixels = scene.meta.height * scene.meta.width
    scale = float(busy_share * pixels / busy) if busy else scene.meta.nbytes / in_memory.meta.nbytes
    return StandIn(in_memory, scene.meta, scale, seconds / share_read)


def _patch_grid(scene: Scene) -> Tiling:
    """Cut a scene into the product's tiles or, where a source of strips reads whole rows, into lower patches."""
    tiling = Tiling.for_shape(*scene.shape)
    fewest_rows = max(int(_MIN_SHARE_OF_TILE_ROWS * tiling.rows), _MIN_PATCH_ROWS)
    rows = min(max(scene.block_shape[0], fewest_rows), tiling.rows)
    return replace(tiling, rows=min(rows, tiling.height), columns=min(tiling.columns, tiling.width))


def _probe(scene: Scene, grid: Tiling, bands: list[int]) -> tuple[np.ndarray, float]:
    """Count the busy pixels that probes find in each patch, and give their share of all that were probed."""
    _, height, width = scene.shape
    rows, columns = (1, width) if scene.block_shape == (1, 1) else scene.block_shape
    blocks = [window for _, window in Tiling(height, width, rows, columns)]
    down, across = math.ceil(height / rows), math.ceil(width / columns)
    cost = len(bands) / scene.shape[0] if _reads_bands_apart(scene) else 1
    affordable = min(int(_PROBED_SHARE * len(blocks) / cost), _MAX_PROBES)
    wanted = max(affordable, _MIN_STRIP_PROBES if 1 in (down, across) else _MIN_BLOCK_PROBES)
    lattice = spread_cells(down, across, wanted)
    windows = [blocks[number] for number in dict.fromkeys([*lattice, *spread_order(len(blocks))])]

    counts = np.zeros(len(grid), np.int64)
    probed_pixels = 0
    is_full = True
    for done, window in enumerate(windows, 1):
        busy = _busy_pixels(scene.read_block(window, bands))
        for number, patch in grid.within(window):
            counts[number] += np.count_nonzero(
                busy[relative_window(patch.intersection(window), window).toslices()]
            )
        probed_pixels += busy.size
        is_full &= bool(busy.mean() >= _FULL_SHARE)
        if is_full and done >= max(_PROBES_OF_FULL_SCENE, affordable):
            break
        # A small field in an empty frame takes more probes, until there are enough that hit it.
        if done >= len(lattice) and np.count_nonzero(counts) >= _MIN_PATCHES:
            break
    return counts, counts.sum() / probed_pixels


def _reads_bands_apart(scene: Scene) -> bool:
    """Tell whether reading one band leaves the others unread.

    The chunks of a named array may span many bands, and so may the ranges that a server is asked for.
    """
    cubes = scene.cube_files
    return bool(cubes) and all(
        cube.order[-1] != "band" and cube.variable is None and not storage.is_remote(cube.href)
        for cube in cubes
    )


def _busy_pixels(block: Block) -> np.ndarray:
    """Mark the (row, column) pixels that have a valid sample which differs from that of the pixel before."""
    samples = block.samples.reshape(len(block.samples), -1)
    differs = (samples != np.roll(samples, 1, axis=1)).reshape(block.samples.shape)
    return (differs if block.valid is None else differs & block.valid).any(axis=0)


def _choose_patches(scene: Scene, grid: Tiling, busy_by_patch: np.ndarray) -> list[Window]:
    """Draw windows of one size, each with a chance in proportion to its busy pixels."""
    affordable = int(_PATCH_SHARE / _share_read(scene, Window(0, 0, grid.columns, grid.rows)))
    wanted = min(max(affordable, _MIN_PATCHES), _MAX_PATCHES)
    totals = np.cumsum(busy_by_patch if busy_by_patch.any() else np.ones(len(grid)))
    drawn = np.searchsorted(totals, golden_fractions(_TRIES_PER_PATCH * wanted) * totals[-1], side="right")
    numbers = set(list(dict.fromkeys(drawn.tolist()))[:wanted])
    # The last patch of a row or column is moved back inside the scene.
    last_left, last_top = grid.width - grid.columns, grid.height - grid.rows
    return [
        Window(min(patch.col_off, last_left), min(patch.row_off, last_top), grid.columns, grid.rows)
        for number, patch in grid
        if number in numbers
    ]


def _repeated(patches: list[Block]) -> list[Block]:
    """Add mirrored copies of the patches, until the encoder treats them as it treats a large scene."""
    n_bands, rows, columns = patches[0].samples.shape
    # The encoder leaves no headroom in the codes of a scene that it has seen whole.
    copies = whole_scene_pixels(n_bands) // (len(patches) * rows * columns) + 1
    mirrored = [
        Block(patch.samples[..., ::-1], None, None if patch.mask is None else patch.mask[:, ::-1])
        for patch in patches
    ]
    return [patch for copy in range(copies) for patch in (mirrored if copy % 2 else patches)]


def _share_read(scene: Scene, window: Window) -> float:
    """Give the share of a scene that reading a window touches."""
    touched = whole_blocks(window, scene.block_shape).intersection(scene.checked_window(None))
    return touched.height * touched.width / (scene.meta.height * scene.meta.width)


def _in_memory(scene: Scene, patches: list[Block]) -> Scene:
    """Put patches of one width below one another, as a scene that is described like the source."""
    samples = np.concatenate([patch.samples for patch in patches], axis=1)
    masks = [patch.mask for patch in patches if patch.mask is not None]
    meta = replace(scene.meta, height=samples.shape[1], width=samples.shape[2])
    stacked = ArrayScene(samples, meta, np.concatenate(masks) if masks else None, scene.name)
    return stacked.replace(href=scene.href)
