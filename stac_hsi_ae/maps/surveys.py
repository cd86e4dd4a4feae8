"""A quick look at a scene before it is searched: its live bands, its brightness, and the worth of its codes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.features import find_live_bands
from stac_hsi_ae.maps.reference.resampling import calibration
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.pixels.sampling import subsample
from stac_hsi_ae.pixels.validity import undeclared_fill
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.screening import usable_bands, visible_codes

# The pixels that one tile gives to a sample.
_TILE_PIXELS = 500
# The pixels of a sample. Units and dead bands need only a rough idea of a scene.
_SAMPLE_PIXELS = 4 * _TILE_PIXELS
# Codes are no guide if what they decode to is off by more than this share of the spectra's root mean square.
_MAX_CODE_ERROR = 0.15
# Products of one model are alike if the spreads of what their codes decode to are within this factor.
_ALIKE_SPREAD = 4.0


class Survey(NamedTuple):
    """What a sample says of a scene.

    Attributes
    ----------
    bands : ndarray of int
        The bands that can be used.
    sample : ndarray of shape (n_pixels, n_bands)
        Some pixels on all bands, in physical units. A missing sample stands at its band's mean.
    """

    bands: np.ndarray
    sample: np.ndarray


def survey_scene(scene: Scene) -> Survey:
    """Survey a `screened` scene from a few of its tiles."""
    pixels = Pixels.concatenate([part for _, _, part in _sampled_tiles(scene, _SAMPLE_PIXELS)])
    return Survey(find_live_bands(scene, pixels), _physical(scene, pixels))


def survey_product(product: Product) -> Survey:
    """Survey a product, which knows its live bands, from few of its tiles."""
    tiles = _sampled_tiles(product, _TILE_PIXELS, codes=visible_codes(product.codes, product))
    pixels = Pixels.concatenate([part for _, _, part in tiles])
    return Survey(_usable_bands(product), _physical(product, pixels))


def survey_codes(product: Product) -> Survey:
    """Survey a product from its codes alone."""
    codes = Pixels.concatenate([part for _, _, part in _sampled_tiles(product.codes, _SAMPLE_PIXELS, False)])
    scales, offsets = calibration(product.meta)
    return Survey(_usable_bands(product), product.decoder(codes.values.astype(float)) * scales + offsets)


class CodeChecker:
    """Tells whether products' codes approximate their spectra, and decodes as few tiles as it can for that.

    The scenes of an archive share a model whatever their units, so the codes of some may be all but constant,
    or clipped. A product is trusted without decoding if it is like one of the same model that has passed.
    """

    def __init__(self) -> None:
        self._passed_spreads: dict[str, list[float]] = defaultdict(list)

    def can_guide(self, product: Product, from_codes: Survey) -> bool:
        """Check a product, given what ``survey_codes`` says of it."""
        bands = from_codes.bands
        scales, _ = calibration(product.meta)[:, bands]
        spread = float(np.linalg.norm(from_codes.sample[:, bands].std(axis=0) / scales))
        passed = self._passed_spreads[product.fields["model"]]
        if any(each / _ALIKE_SPREAD < spread < each * _ALIKE_SPREAD for each in passed):
            return True
        errors = sizes = 0.0
        for window, chosen, pixels in _sampled_tiles(product.replace(), _TILE_PIXELS, codes=product.codes):
            codes = product.codes.read_pixels(window).values[chosen].astype(float)
            spectra = np.where(True if pixels.valid is None else pixels.valid, pixels.values, np.nan)
            spectra = spectra[:, bands].astype(float)
            errors += np.nansum((product.decoder(codes)[:, bands] - spectra) ** 2)
            sizes += np.nansum(spectra**2)
        if errors > _MAX_CODE_ERROR**2 * sizes:
            return False
        passed.append(spread)
        return True


def _usable_bands(product: Product) -> np.ndarray:
    """List the bands that are live and usable. A product of one spectrum has no live band."""
    good = usable_bands(product.meta)
    live = product.live_bands & good
    return np.flatnonzero(live if live.any() else good)


def _physical(scene: Scene, pixels: Pixels) -> np.ndarray:
    scales, offsets = calibration(scene.meta)
    values = np.ma.masked_array(pixels.values.astype(float), False if pixels.valid is None else ~pixels.valid)
    return values.filled(values.mean(axis=0).filled(0)) * scales + offsets


def _sampled_tiles(
    scene: Scene, n_pixels: int, has_border: bool = True, codes: Scene | None = None
) -> Iterator[tuple[Window, np.ndarray, Pixels]]:
    """Draw pixels from random tiles until there are enough. With ``has_border``, undeclared fill is left out.

    So are the pixels that are empty in a product's ``codes``. Each tile's window is yielded with the indices of
    the chosen pixels in it, and with those pixels.
    """
    rng = np.random.default_rng(0)
    tiles = scene.chunks(max_bytes=1)
    n_drawn = 0
    for index in rng.permutation(len(tiles)):
        pixels = scene.read_pixels(tiles[index])
        is_filled = np.ones(len(pixels), bool) if pixels.valid is None else pixels.valid.any(axis=1)
        if has_border:
            is_filled &= ~undeclared_fill(pixels.values.T)
        if codes is not None:
            is_filled &= ~np.isnan(codes.read(tiles[index], [0]).ravel())
        filled = np.flatnonzero(is_filled)
        chosen = filled[subsample(len(filled), _TILE_PIXELS, rng)]
        if len(chosen):
            yield tiles[index], chosen, pixels[chosen]
        n_drawn += len(chosen)
        if n_drawn >= n_pixels:
            return
    if not n_drawn:
        raise HsiAeError(f"{scene.name} has no valid pixel")
