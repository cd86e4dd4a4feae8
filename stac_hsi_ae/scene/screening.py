"""What a scene holds besides spectra: bands such as alpha or elevation, and a border that it does not declare."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.pixels.blocks import Block, Pixels
from stac_hsi_ae.pixels.sampling import subsample
from stac_hsi_ae.pixels.validity import FEWEST_BANDS_FOR_FILL, Border, undeclared_fill
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import Metadata

# The rows and columns at each corner in which a border is looked for.
_CORNER_SIDE = 8
# The pixels among those that must be equal. Resampling by nearest neighbours repeats a measurement up to 4 times.
_LEAST_EQUAL_PIXELS = 6
# The most pixels of a scene in which a border away from the corners is looked for, or else a strip of it.
_SEARCHED_PIXELS = 128**2
# The bands, and the most pixels, by which the commonest spectrum is found.
_KEY_BANDS = 8
_KEY_PIXELS = 4000
# The other pixels that such a spectrum is held against, and the most of them that come from one tile.
_OTHER_PIXELS = 2000
_TILE_PIXELS = 500
# The share of the other pixels that may lie beyond a fill, as those do that resampling has mixed with it.
_TAIL = 0.01
# A fill lies this far below a band's median, or this far above it, in multiples of that median.
_BELOW_MEDIAN = 0.5
_ABOVE_MEDIAN = 2.0
# The share of the bands in which it must. The others may be absorptions, where all pixels are near zero.
_MOST_BANDS = 0.75
# Values are compared at this share of their size, so that no sum of them overflows.
_HEADROOM = 0.25


def spectral_bands(meta: Metadata) -> np.ndarray:
    """Mark the bands of the spectrum: no alpha band, and none without a wavelength if another band has one."""
    is_measured = ~_alpha_bands(meta)
    is_spectral = is_measured & [bool(band.wavelength) for band in meta.bands]
    return is_spectral if is_spectral.any() else is_measured


def usable_bands(meta: Metadata) -> np.ndarray:
    """Mark the bands of the spectrum that are on no bad-band list."""
    return spectral_bands(meta) & [band.good for band in meta.bands]


def find_border(scene: Scene) -> Border | None:
    """Find the spectrum of a border that is not declared as nodata, such as one fill under each band's gain.

    It fills a corner of the scene, and lies far beyond the other pixels in most bands. None also stands for a
    border that `undeclared_fill` knows without help.
    """
    _, height, width = scene.shape
    rows, columns = min(height, _CORNER_SIDE), min(width, _CORNER_SIDE)
    tried = set()
    for row, column in ((0, 0), (0, -1), (-1, 0), (-1, -1)):
        window = Window(column and width - columns, row and height - rows, columns, rows)
        block = scene.read_block(window)
        spectrum = block.samples[:, row, column].tobytes()
        if spectrum not in tried and (border := _border_at(scene, block, row, column)):
            return border
        tried.add(spectrum)
    return None


def find_inner_border(scene: Scene, block: Block) -> Border | None:
    """Find a border that reaches no corner, as that of a winding flight line, in a block with all of its bands.

    Its spectrum must be negative, since a bright or dark one that repeats within a scene may be a target.
    """
    spectral = np.flatnonzero(spectral_bands(scene.meta))
    if block.samples.dtype.kind == "u" or len(spectral) < FEWEST_BANDS_FOR_FILL:
        return None
    bands = spectral[np.unique(np.linspace(0, len(spectral) - 1, _KEY_BANDS).astype(int))]
    keys = block.samples[bands]
    if block.valid is not None:
        keys = np.where(block.valid[bands], keys, 0)
    rows, columns = np.nonzero((keys < 0).any(axis=0) & ((keys <= 0).mean(axis=0) >= _MOST_BANDS))
    chosen = subsample(len(rows), _KEY_PIXELS, np.random.default_rng(0))
    rows, columns = rows[chosen], columns[chosen]
    differs = np.flatnonzero(~undeclared_fill(block.samples[:, rows, columns]))
    if len(differs) < _LEAST_EQUAL_PIXELS:
        return None
    spectra = keys[:, rows[differs], columns[differs]]
    _, firsts, counts = np.unique(spectra, axis=1, return_index=True, return_counts=True)
    commonest = differs[firsts[counts.argmax()]]
    return _border_at(scene, block, rows[commonest], columns[commonest])


@dataclass(frozen=True, eq=False)
class Screen:
    """Tells a scene's empty pixels: those of an undeclared border, and those that an alpha band hides."""

    border: Border | None
    alpha_bands: np.ndarray

    @classmethod
    def of(cls, scene: Scene) -> Self:
        """Look at a scene's corners, a strip across its middle, and its bands."""
        _, height, width = scene.shape
        border = find_border(scene)
        if border is None and scene.meta.dtype.kind != "u":
            rows = min(height, max(_SEARCHED_PIXELS // width, _CORNER_SIDE))
            border = find_inner_border(scene, scene.read_block(Window(0, (height - rows) // 2, width, rows)))
        return cls(border, np.flatnonzero(_alpha_bands(scene.meta)))

    def apply(self, block: Block) -> Block:
        """Make the empty pixels of a block with all bands invalid."""
        is_empty = undeclared_fill(block.samples, self.border)
        return block.without(is_empty | (block.samples[self.alpha_bands] == 0).any(axis=0))


def screened(scene: Scene) -> Scene:
    """Give a scene whose blocks and pixels are valid only where its `Screen` lets them through.

    It is the scene itself unless there is more to leave out than `undeclared_fill` finds without help.
    """
    screen = Screen.of(scene)
    return _Screened(scene, screen) if screen.border or len(screen.alpha_bands) else scene


def visible_codes(codes: Scene, product: Scene) -> Scene:
    """Give a product's codes, with NaN where its alpha band hides a pixel. Without one, nothing is decoded."""
    return _VisibleCodes(codes, product) if _alpha_bands(product.meta).any() else codes


class _VisibleCodes(Scene):
    def __init__(self, codes: Scene, product: Scene) -> None:
        super().__init__(codes.meta, codes.name, codes.href, block_shape=codes.block_shape)
        self._codes = codes
        self._product = product

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        # The copy takes the decoded tiles that a product keeps away with it.
        alpha = self._product.replace().read(
            window, np.flatnonzero(_alpha_bands(self._product.meta)).tolist()
        )
        return np.where((alpha == 0).any(axis=0), np.nan, self._codes.read(window, bands))


class _Screened(Scene):
    def __init__(self, scene: Scene, screen: Screen) -> None:
        super().__init__(scene.meta, scene.name, scene.href, files=scene.files, block_shape=scene.block_shape)
        self._scene = scene
        self._screen = screen

    def read_block(self, window: Window | None = None, bands: Sequence[int] | None = None) -> Block:
        block = self._screen.apply(self._scene.read_block(window))
        if bands is None:
            return block
        bands = self.checked_bands(bands)
        return Block(block.samples[bands], None if block.valid is None else block.valid[bands], block.mask)

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        return self._scene.read(window, bands)

    def _read_mask(self, window: Window) -> np.ndarray | None:
        return self._scene.read_mask(window)


def _alpha_bands(meta: Metadata) -> np.ndarray:
    is_alpha = np.array(["alpha" in (band.color, (band.name or "").lower()) for band in meta.bands])
    # GDAL calls the last of four bands alpha unless it is told otherwise. A wavelength says that it is not.
    is_mistaken = len(meta.bands) == 4 and bool(meta.bands[-1].wavelength)
    return is_alpha & (not (is_mistaken or is_alpha.all()))


def _border_at(scene: Scene, block: Block, row: int, column: int) -> Border | None:
    """Give the spectrum of a block's pixel, if it repeats in the block and is a fill that needs telling."""
    pixel = block.samples[:, row, column]
    bands = np.flatnonzero(spectral_bands(scene.meta) & (block.valid is None or block.valid[:, row, column]))
    if len(bands) < FEWEST_BANDS_FOR_FILL or undeclared_fill(pixel[:, None]).all():
        return None
    border = Border(bands, pixel[bands])
    if border.holds(block.samples).sum() < _LEAST_EQUAL_PIXELS:
        return None
    is_transparent = (pixel[_alpha_bands(scene.meta)] == 0).any()
    is_fill = is_transparent or undeclared_fill(border.values[:, None]).all() or _is_no_surface(border, scene)
    return border if is_fill else None


def _is_no_surface(border: Border, scene: Scene) -> bool:
    """Tell whether a repeated spectrum is too far from a scene's other pixels to be a measurement."""
    others = _other_pixels(border, scene)
    if len(others) < _LEAST_EQUAL_PIXELS:
        return False
    fill = border.values.astype(float) * _HEADROOM
    low, median, high = np.quantile(others, [_TAIL, 0.5, 1 - _TAIL], axis=0)
    is_below = (fill < low) & (fill <= median - _BELOW_MEDIAN * np.abs(median))
    is_above = (fill > high) & (fill >= median + _ABOVE_MEDIAN * np.abs(median))
    # A dead band has the fill everywhere.
    needed = max(_MOST_BANDS * np.count_nonzero((low != fill) | (high != fill)), 1)
    # In a scene without noise, real surfaces repeat too. None is negative, though.
    has_noise = 2 * len(np.unique(others, axis=0)) > len(others)
    is_below &= has_noise | (fill <= 0)
    return bool((is_below | (is_above & has_noise)).sum() >= needed)


def _other_pixels(border: Border, scene: Scene) -> np.ndarray:
    """Draw pixels from outside a border, as (pixel, band) on its bands, and times ``_HEADROOM``.

    A missing sample is its band's median.
    """
    rng = np.random.default_rng(0)
    tiles = scene.chunks(max_bytes=1)
    drawn = []
    for index in rng.permutation(len(tiles)):
        block = scene.read_block(tiles[index])
        pixels = block.without(undeclared_fill(block.samples, border)).pixels().without_empty()
        pixels = pixels[subsample(len(pixels), _TILE_PIXELS, rng)]
        drawn.append(pixels)
        if sum(map(len, drawn)) >= _OTHER_PIXELS:
            break
    others = Pixels.concatenate(drawn)
    is_missing = others.valid is not None and ~others.valid
    values = np.ma.masked_array(np.where(is_missing, 0, others.values).astype(float) * _HEADROOM, is_missing)
    values = values[:, border.bands]
    return values.filled(np.ma.median(values, axis=0).filled(0)) if len(values) else values
