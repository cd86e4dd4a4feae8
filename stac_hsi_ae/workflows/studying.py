"""The sample of a scene on which the encoder trains and plans."""

from weakref import WeakKeyDictionary

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec.request import Request
from stac_hsi_ae.codec.study import Study, study_sample
from stac_hsi_ae.codec.tile import Block
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene

_WHOLE_SAMPLES = 6_000_000  # a scene up to this size is its own sample
_SAMPLES = 3_600_000
_PIXEL_RANGE = (4096, 65536)
_PATCH = (16, 64)

# Choosing a model and writing the product both need the study; it is made once and handed on here.
_studies: WeakKeyDictionary[Scene, Study] = WeakKeyDictionary()


def read_block(scene: Scene, window: Window | None = None) -> Block:
    samples, mask = scene.read(window), scene.read_mask(window)
    return Block(samples, scene.validity(samples, mask), mask)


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


def _draw(scene: Scene) -> tuple[Block, float]:
    """The scene itself or patches of it one below another, and the share of the scene that this is."""
    bands, height, width = scene.shape
    if height * width <= np.clip(_WHOLE_SAMPLES // bands, _PIXEL_RANGE[0], 4 * _PIXEL_RANGE[1]):
        return read_block(scene), 1.0
    wanted = int(np.clip(_SAMPLES // bands, *_PIXEL_RANGE))
    patches = _patches(height, width, wanted)
    blocks: list[Block] = []
    found = tried = 0
    for window in patches:
        block, tried = read_block(scene, window), tried + 1
        filled = block.samples[0].size if block.valid is None else int(block.valid.any(axis=0).sum())
        if filled or (not blocks and tried == len(patches)):
            blocks.append(block)
            found += filled
        if found >= wanted or len(blocks) * window.width * window.height >= 2 * wanted:
            break
    samples = np.concatenate([block.samples for block in blocks], axis=1)
    mask = np.concatenate([block.mask for block in blocks]) if scene.meta.has_mask else None
    return Block(samples, scene.validity(samples, mask), mask), min(tried / len(patches), 0.999)


def study_scene(scene: Scene, request: Request, *, keep: bool) -> Study:
    study = _studies.pop(scene, None)
    if study is None or study.request is not request:
        block, share = _draw(scene)
        if block.valid is not None and not block.valid.any():
            raise HsiAeError(
                f"{scene.name} has no valid sample: every one is nodata, NaN, infinite or masked"
            )
        study = study_sample(block, share, scene.meta.stored_nodata, request)
    if keep:
        _studies[scene] = study
    return study
