"""The sample of a scene on which the encoder trains and plans."""

from weakref import WeakKeyDictionary

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.sample import SceneSample, study_sample
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.scene.base import Scene

_WHOLE_SAMPLES = 6_000_000  # a scene up to this size is its own sample
_SAMPLES = 3_600_000
_PIXEL_RANGE = (4096, 65536)
_PATCH = (16, 64)

# Choosing a model and writing the product both need the study; it is made once and handed on here.
_studies: WeakKeyDictionary[Scene, SceneSample] = WeakKeyDictionary()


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


def _filled_pixels(block: Block) -> int:
    return block.samples[0].size if block.valid is None else int(block.valid.any(axis=0).sum())


def _draw(scene: Scene) -> tuple[Block, float] | None:
    """The scene itself or patches of it one below another, and about what share of the scene that is."""
    bands, height, width = scene.shape
    whole = height * width <= np.clip(_WHOLE_SAMPLES // bands, _PIXEL_RANGE[0], 4 * _PIXEL_RANGE[1])
    wanted = int(np.clip(_SAMPLES // bands, *_PIXEL_RANGE))
    patches = [scene.checked_window(None)] if whole else _patches(height, width, wanted)
    blocks, found, tried = [], 0, 0
    for patch in patches:
        block, tried = scene.block_of(scene.read(patch), scene.read_mask(patch)), tried + 1
        if filled := _filled_pixels(block):
            blocks.append(block)
            found += filled
        if found >= wanted or len(blocks) * patch.height * patch.width >= 2 * wanted:
            break
    if not blocks:
        return None
    samples = np.concatenate([block.samples for block in blocks], axis=1)
    mask = np.concatenate([block.mask for block in blocks]) if scene.meta.has_mask else None
    return scene.block_of(samples, mask), 1.0 if whole else min(tried / len(patches), 0.999)


def study_scene(scene: Scene, request: Request, *, keep: bool) -> SceneSample:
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


def scene_noise(scene: Scene) -> np.ndarray:
    """Estimate the standard deviation of each band's noise, in stored units, as the encoder does."""
    return study_scene(scene, Request(), keep=False).noise
