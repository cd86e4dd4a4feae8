"""The sample of a scene on which the encoder trains and plans."""

import math
from collections import defaultdict
from weakref import WeakKeyDictionary

import numpy as np
from rasterio.windows import Window, union

from stac_hsi_ae.codec.request import Request
from stac_hsi_ae.codec.study import Study, study_sample
from stac_hsi_ae.codec.tile import Block
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene, moved
from stac_hsi_ae.scene.windows import windows_in

_WHOLE_SAMPLES = 6_000_000  # a scene up to this size is its own sample
_SAMPLES = 3_600_000
_PIXEL_RANGE = (4096, 65536)
_PATCH = (16, 64)
_LARGE_BLOCK_BYTES = 32 << 20
_LARGE_READS = 4

# Choosing a model and writing the product both need the study; it is made once and handed on here.
_studies: WeakKeyDictionary[Scene, Study] = WeakKeyDictionary()


def cut_block(scene: Scene, samples: np.ndarray, mask: np.ndarray | None, window: Window) -> Block:
    """A copy of a window of what was read from the scene."""
    where = window.toslices()
    part, part_mask = samples[:, *where].copy(), None if mask is None else mask[where].copy()
    return Block(part, scene.validity(part, part_mask), part_mask)


def _patches(height: int, width: int, pixels: int) -> list[Window]:
    """Patches of one size that cover the scene, in an order whose every beginning is spread all over it."""
    columns = min(width, max(_PATCH[1], _PATCH[0] * _PATCH[1] // height))
    rows = min(height, max(_PATCH[0], pixels // 64 // columns))
    across, down = -(-width // columns), -(-height // rows)
    order = np.argsort(np.arange(across * down) * (np.sqrt(5) - 1) / 2 % 1)
    return [
        Window(min(left * columns, width - columns), min(top * rows, height - rows), columns, rows)
        for top, left in (divmod(int(index), across) for index in order)
    ]


def _groups(scene: Scene, patches: list[Window]) -> list[list[Window]]:
    """Patches that are read together: alone, unless the source unpacks far more than a patch to give one."""
    if math.prod(scene.block_shape) * scene.shape[0] * scene.meta.dtype.itemsize <= _LARGE_BLOCK_BYTES:
        return [[patch] for patch in patches]
    chunk = windows_in(scene, scene.checked_window(None))[0]
    groups = defaultdict(list)
    for patch in patches:
        groups[patch.row_off // chunk.height, patch.col_off // chunk.width].append(patch)
    return list(groups.values())


def _filled_patches(scene: Scene, most: int, group: list[Window]) -> list[tuple[Block, int]]:
    """The group's first patches that hold a valid sample, each with its count of such pixels."""
    area = union(*group)
    samples, mask = scene.read(area), scene.read_mask(area)
    found = []
    for patch in group:
        block = cut_block(scene, samples, mask, moved(patch, area, -1))
        filled = block.samples[0].size if block.valid is None else int(block.valid.any(axis=0).sum())
        found += [(block, filled)] if filled else []
        if len(found) == most:
            break
    return found


def _draw(scene: Scene) -> tuple[Block, float] | None:
    """The scene itself or patches of it one below another, and about what share of the scene that is."""
    bands, height, width = scene.shape
    if height * width <= np.clip(_WHOLE_SAMPLES // bands, _PIXEL_RANGE[0], 4 * _PIXEL_RANGE[1]):
        whole = _filled_patches(scene, 1, [scene.checked_window(None)])
        return (whole[0][0], 1.0) if whole else None
    wanted = int(np.clip(_SAMPLES // bands, *_PIXEL_RANGE))
    patches = _patches(height, width, wanted)
    groups, area = _groups(scene, patches), patches[0].height * patches[0].width
    blocks, found, tried = [], 0, 0
    for group in groups:
        tried += 1
        for block, filled in _filled_patches(
            scene, -(-wanted // area // min(len(groups), _LARGE_READS)), group
        ):
            blocks.append(block)
            found += filled
        if found >= wanted - area or len(blocks) * area >= 2 * wanted:
            break
    if not blocks:
        return None
    samples = np.concatenate([block.samples for block in blocks], axis=1)
    mask = np.concatenate([block.mask for block in blocks]) if scene.meta.has_mask else None
    return Block(samples, scene.validity(samples, mask), mask), min(
        max(tried, len(blocks)) / len(patches), 0.999
    )


def study_scene(scene: Scene, request: Request, *, keep: bool) -> Study:
    study = _studies.pop(scene, None)
    if study is None or study.request is not request:
        if (drawn := _draw(scene)) is None:
            raise HsiAeError(
                f"{scene.name} has no valid sample: every one is nodata, NaN, infinite or masked"
            )
        study = study_sample(*drawn, scene.meta.stored_nodata, request)
    if keep:
        _studies[scene] = study
    return study
