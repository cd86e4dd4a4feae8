"""The sample on which the encoder trains and plans: a whole small scene, or patches of one or more."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.codec.decoder import Decoder
from stac_hsi_ae.codec.fit.planner import Planner
from stac_hsi_ae.codec.fit.pooled_noise import PooledNoise
from stac_hsi_ae.codec.fit.request import Request
from stac_hsi_ae.codec.fit.sample import SceneSample, analyse_sample
from stac_hsi_ae.codec.grid import CodeGrid
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.pixels.validity import Border, undeclared_fill
from stac_hsi_ae.product.suitability import Probe, repay_a_model
from stac_hsi_ae.product.units import band_scales, refuse_wide_bound
from stac_hsi_ae.scene.bands import compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import ArrayScene, Scene
from stac_hsi_ae.scene.discovery.geolocation import must_be_lossless
from stac_hsi_ae.scene.screening import find_border, find_inner_border

# Fitting takes time and memory in proportion to the values in the sample, which are pixels times bands.
_MAX_VALUES_OF_WHOLE_SCENE = 6_000_000  # A scene up to this size is its own sample.
_VALUES_IN_PATCHES = 3_600_000  # what the patches of a larger scene hold together
# These limits in pixels take over where a scene has very many or very few bands.
_MIN_PIXELS = 4096
_MAX_PIXELS_OF_WHOLE_SCENE = 262_144
_MAX_PIXELS_IN_PATCHES = 65_536

# Samples are predicted from their neighbours, so planning needs patches and not scattered pixels.
_MIN_PATCH_ROWS = 16
_MIN_PATCH_COLUMNS = 64
_MAX_FULL_PATCHES = 64  # Patches are made taller where the sample would need more than this many.
_MAX_OVERSIZE = 2  # Partly empty patches may make the sample this many times as large as wanted.
_MAX_SHARE_IN_PATCHES = 0.999  # A share of 1 would say that the sample holds every pixel.
_POOLED_PATCH_SIDE = 96  # pixels; of the patch that each scene of a batch adds to a pooled sample
_MOST_POOLED_PIXELS = 16 * _POOLED_PATCH_SIDE**2  # which bounds the memory of those patches
_PROBED_PIXELS = 8192  # in the patches from which a large scene's probe is drawn
GOLDEN_RATIO_FRACTION = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, eq=False)
class EncodedSample:
    """A scene's sample with its codes under one model, which rounding, sizing and planning all need.

    Attributes
    ----------
    sample : SceneSample
        The sample.
    codes : ndarray of float64 of shape (n_pixels, n_components)
        The codes of ``sample.pixels``, which leave out empty and repeated pixels.
    """

    sample: SceneSample
    codes: np.ndarray

    @classmethod
    def of(cls, sample: SceneSample, model: Model) -> "EncodedSample":
        """Compute the codes of a sample."""
        values, usable = sample.pixels
        # Given None, the model would go by the nodata value of the scene that it was trained on.
        return cls(sample, model.transform(values, True if usable is None else usable).astype(np.float64))

    def planner(self, decoder: Decoder) -> Planner:
        """Make the planner for products whose codes asset holds the codes, on the decoder's grid."""
        assert decoder.grid is not None
        return Planner(self.sample, decoder, decoder.grid, self.stored_codes(decoder.grid))

    def stored_codes(self, grid: CodeGrid) -> np.ndarray:
        """Round the codes as a product stores them, in the shape (n_components, n_rows, n_columns)."""
        return self.sample.as_planes(grid.store(self.codes), grid.nodata)


def whole_scene_pixels(n_bands: int) -> int:
    """Give the number of pixels up to which a scene is its own sample."""
    return int(np.clip(_MAX_VALUES_OF_WHOLE_SCENE // n_bands, _MIN_PIXELS, _MAX_PIXELS_OF_WHOLE_SCENE))


def sample_scene(
    scene: Scene, request: Request, pooled: PooledNoise | None = None, *, is_pool: bool = False
) -> SceneSample:
    """Draw a scene's sample, and find its noise and the error bounds that ``request`` means for it.

    ``pooled`` serves a scene that is too small to measure its noise. ``is_pool`` says that the scene stands for
    others, so that it counts as a part even if it is read whole. Geolocation is lossless under any request.
    """
    n_bands, height, width = scene.shape
    if height * width <= whole_scene_pixels(n_bands):
        patches, share = [scene.read_block()], 1.0
        border = _border_in(patches[0], scene)
    else:
        border = find_border(scene)
        patches, share = _read_patches(scene, border)
    if not any(map(_has_valid_sample, patches)):
        raise HsiAeError(f"{scene.name} has no valid sample: every one is nodata, NaN, infinite or masked")
    block = _stack(patches, scene)
    del patches  # The block is a copy of them.
    border = border or find_inner_border(scene, block)
    if is_pool:
        share = min(share, _MAX_SHARE_IN_PATCHES)
    if request.mode != "lossless" and must_be_lossless(scene):
        request = Request(lossless=True)
    refuse_wide_bound(scene, _masked(block, border), request)
    request = request.in_stored_units(band_scales(scene))
    not_spectral = [band for band, centre in enumerate(wavelengths_of(scene) or ()) if not centre]
    # An alpha band is a mask, in which the smallest error makes a transparent pixel count.
    is_alpha = np.array([band.color == "alpha" for band in scene.meta.bands])
    not_spectral += np.flatnonzero(is_alpha).tolist()
    if request.mode == "max-error" and is_alpha.any():
        request = Request(max_error=np.where(is_alpha, 0, request.bounds(n_bands)).tolist())
    return analyse_sample(block, share, scene.meta.stored_nodata, request, not_spectral, pooled, border)


def probe_scene(scene: Scene) -> Probe:
    """Draw a few pixels from all over a scene, by which to judge whether a model suits it."""
    if scene.meta.height * scene.meta.width <= _MAX_OVERSIZE * _PROBED_PIXELS:
        block = scene.read_block()
        return Probe.of(_masked(block, _border_in(block, scene)))
    border = find_border(scene)
    patches, share = _read_patches(scene, border, _PROBED_PIXELS)
    return Probe.of(_masked(_stack(patches or [scene.read_block(Window(0, 0, 1, 1))], scene), border), share)


def pool_scenes(scene: Scene, others: Iterable[Scene]) -> Scene:
    """Stack the middles of a batch's scenes to train on, since one small scene shows few materials.

    Of ``others``, only those with the bands, type, nodata value and units of ``scene`` count. If enough of them
    have spectra like its own, only those do. Without two such scenes, the result is ``scene`` itself.
    """
    patches = [] if must_be_lossless(scene) else _read_middles(scene, others)
    if len(patches) < 2:
        return scene
    own, probes = probe_scene(scene), [Probe.of(patch) for patch in patches]
    chosen = [own.is_like(probe) for probe in probes]
    if not (repay_a_model([own]) or repay_a_model(list(compress(probes, chosen)))):
        chosen = [own.can_pool(probe) for probe in probes]
    patches = list(compress(patches, chosen))
    if len(patches) < 2:
        return scene
    width = min(patch.samples.shape[2] for patch in patches)
    pooled = _stack([_middle_columns(patch, width) for patch in patches], scene)
    meta = replace(scene.meta, height=pooled.samples.shape[1], width=width)
    return ArrayScene(pooled.samples, meta, pooled.mask, scene.name)


def _read_middles(scene: Scene, others: Iterable[Scene]) -> list[Block]:
    """Read the middles of the other scenes that could be stacked with one of ``scene``, up to a limit."""
    widest = min(scene.meta.width, _POOLED_PATCH_SIDE)
    patches, n_pixels = [], 0
    for other in others:
        meta = other.meta
        # As text, a nodata value of NaN equals another.
        if meta.dtype != scene.meta.dtype or str(meta.nodata) != str(scene.meta.nodata):
            continue
        if 2 * meta.width < widest:  # All others would have to be cut to its width.
            continue
        height, width = min(meta.height, _POOLED_PATCH_SIDE), min(meta.width, widest)
        middle = Window((meta.width - width) // 2, (meta.height - height) // 2, width, height)
        # This passes over other bands, and over a file that cannot be read, which fails in its own turn.
        with suppress(HsiAeError, OSError):
            compare_bands(scene.name, scene.shape[0], wavelengths_of(scene), other)
            patch = other.read_block(middle)
            patch = _masked(patch, _border_in(patch, other))
            if _count_filled_pixels(patch):
                patches.append(patch)
                n_pixels += height * width
        if n_pixels >= _MOST_POOLED_PIXELS:
            break
    return patches


def _middle_columns(block: Block, width: int) -> Block:
    left = (block.samples.shape[2] - width) // 2
    columns = np.s_[..., left : left + width]
    valid, mask = (None if flags is None else flags[columns] for flags in (block.valid, block.mask))
    return Block(block.samples[columns], valid, mask)


def _read_patches(
    scene: Scene, border: Border | None, most_pixels: int = _MAX_PIXELS_IN_PATCHES
) -> tuple[list[Block], float]:
    """Read patches that are not empty from all over a scene, and say about what share of it they are."""
    n_bands, height, width = scene.shape
    wanted_pixels = int(np.clip(_VALUES_IN_PATCHES // n_bands, _MIN_PIXELS, most_pixels))
    windows = _patch_windows(height, width, wanted_pixels)
    patches, filled_pixels, n_read = [], 0, 0
    only_border: list[Block] = []  # one patch, which stands in if the scene holds nothing else
    for window in windows:
        patch = scene.read_block(window)
        n_read += 1
        filled = _count_filled_pixels(_masked(patch, border))
        if filled:
            patches.append(patch)
            filled_pixels += filled
        elif not only_border and _has_valid_sample(patch):
            only_border = [patch]
        all_pixels = len(patches) * window.height * window.width
        if filled_pixels >= wanted_pixels or all_pixels >= _MAX_OVERSIZE * wanted_pixels:
            break
    return patches or only_border, min(n_read / len(windows), _MAX_SHARE_IN_PATCHES)


def _patch_windows(height: int, width: int, wanted_pixels: int) -> list[Window]:
    """Cover a scene with windows of one size, ordered so that the first few are spread all over it."""
    # In a scene of very few rows, patches are wider instead.
    columns = min(width, max(_MIN_PATCH_COLUMNS, _MIN_PATCH_ROWS * _MIN_PATCH_COLUMNS // height))
    rows = min(height, max(_MIN_PATCH_ROWS, wanted_pixels // _MAX_FULL_PATCHES // columns))
    # The last window of a row or column is moved back inside the scene.
    windows = [
        Window(min(left, width - columns), min(top, height - rows), columns, rows)
        for top in range(0, height, rows)
        for left in range(0, width, columns)
    ]
    return [windows[index] for index in spread_order(len(windows))]


def spread_order(count: int) -> np.ndarray:
    """Order the indices below ``count`` so that the first few, however many, lie at nearly even distances."""
    # The multiples of the golden ratio whose fractions are smallest do that.
    return np.argsort(np.arange(count) * GOLDEN_RATIO_FRACTION % 1)


def _border_in(block: Block, scene: Scene) -> Border | None:
    """Find the border of a block of a scene, without reading the scene again."""
    _, height, width = block.samples.shape
    return find_border(ArrayScene(block.samples, replace(scene.meta, height=height, width=width), block.mask))


def _masked(block: Block, border: Border | None) -> Block:
    """Rule out a border's pixels, as a mask band would."""
    if border is None:
        return block
    inside = ~border.holds(block.samples)
    return replace(block.without(~inside), mask=inside if block.mask is None else inside & block.mask)


def _has_valid_sample(block: Block) -> bool:
    return block.valid is None or bool(block.valid.any())


def _count_filled_pixels(block: Block) -> int:
    """Count the pixels that have a valid sample, and are not in a border that the file leaves undeclared."""
    filled = ~undeclared_fill(block.samples)
    if block.valid is not None:
        filled &= block.valid.any(axis=0)
    return int(filled.sum())


def _stack(patches: Sequence[Block], scene: Scene) -> Block:
    """Put patches of one width below one another. They have the type and nodata value of ``scene``."""
    if len(patches) == 1:
        return patches[0]
    samples = np.concatenate([patch.samples for patch in patches], axis=1)
    if all(patch.mask is None for patch in patches):
        return scene.block_of(samples)
    masks = [
        np.ones(patch.samples.shape[1:], bool) if patch.mask is None else patch.mask for patch in patches
    ]
    return scene.block_of(samples, np.concatenate(masks))
