"""The features that an estimator gets from a scene: spectra or codes, on which bands, with gaps filled."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.pixels.validity import undeclared_fill
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.bands import Wavelengths, compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.screening import screened, usable_bands, visible_codes

# A band must be valid in more than this share of the pixels, or most of it would be interpolated.
_BAND_COVERAGE = 0.5
# A pixel must be valid in at least this share of the live bands, for the same reason.
_PIXEL_COVERAGE = 0.5


class Approximation(Scene):
    """The spectra that a product's codes decode to without its residual."""

    def __init__(self, product: Product, codes: Scene) -> None:
        # An approximation may stray outside a band's valid values.
        bands = tuple(replace(band, valid=None) for band in product.meta.bands)
        meta = replace(product.meta, dtype=np.dtype(np.float32), bands=bands, nodata=np.nan, has_mask=False)
        super().__init__(meta, product.name, product.href)
        self._codes = codes
        self._decoder = product.decoder

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        codes = self._codes.read(window)
        spectra = self._decoder(codes.reshape(len(codes), -1).T)
        return spectra.T[bands].reshape(-1, *codes.shape[1:])


def feature_raster(scene: Scene, on: str, *, as_stored: bool = False) -> Scene:
    """Give the raster that features are read from.

    Parameters
    ----------
    scene : Scene
        The scene or product to analyse.
    on : {"spectra", "codes", "approximation"}
        The scene itself, a product's codes, or the spectra that those codes alone decode to.
    as_stored : bool, default=False
        Whether an undeclared border, and what an alpha band hides, are valid like any other pixels.
    """
    if on == "spectra":
        return scene if as_stored else screened(scene)
    if on not in ("codes", "approximation"):
        raise HsiAeError(f"`on` is spectra or codes, not {on!r}")
    if not isinstance(scene, Product):
        raise HsiAeError(f"{scene.name} has no codes: `on='codes'` takes a whole Item written by encode")
    codes = scene.codes if as_stored else visible_codes(scene.codes, scene)
    return codes if on == "codes" else Approximation(scene, codes)


def find_live_bands(raster: Scene, sample: Pixels) -> np.ndarray:
    """List the bands of the spectrum that are not bad, are valid in most of the sample, and vary in it."""
    statistics = BandStatistics.of(sample.without_empty())
    good = usable_bands(raster.meta)
    live = statistics.live(good=good, coverage=_BAND_COVERAGE)
    if not live.any():
        # A scene of one spectrum has no band that varies, and can still be unmixed or classified.
        live = statistics.live(good=good, coverage=_BAND_COVERAGE, at_least=len(good))
    if not live.any():
        raise HsiAeError(f"{raster.name} has no valid pixels to work on")
    return np.flatnonzero(live)


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Turns pixels into the features of one estimator.

    Attributes
    ----------
    on : {"spectra", "codes", "approximation"}
        Which raster the pixels come from; see ``feature_raster``.
    bands : ndarray of int of shape (n_features,)
        The bands of that raster that become features, counted from 0.
    live_bands : ndarray of int
        Those among ``bands`` whose missing samples are interpolated. A pixel that lacks more than half of
        them is left out.
    physical : bool
        Whether each band's scale and offset are applied and an undeclared border is left out. Otherwise
        the features are the values as stored.
    n_bands : int
        The number of bands of the scene that the estimator was fitted on.
    wavelengths : tuple of float, or None
        The centres of those bands in micrometres, where they are known.
    model : str or None
        The id of the model whose codes the features are, if they are codes.
    """

    on: str
    bands: np.ndarray = field(repr=False)
    live_bands: np.ndarray = field(repr=False)
    physical: bool
    n_bands: int
    wavelengths: Wavelengths = field(repr=False)
    model: str | None

    @classmethod
    def for_scene(cls, scene: Scene, on: str, live_bands: np.ndarray, *, as_stored: bool = False) -> Self:
        """Take the live bands in physical units or, with ``as_stored``, all bands as they are stored."""
        return cls(
            on=on,
            bands=np.arange(feature_raster(scene, on, as_stored=True).shape[0]) if as_stored else live_bands,
            live_bands=live_bands,
            physical=not as_stored,
            n_bands=scene.shape[0],
            wavelengths=wavelengths_of(scene),
            model=scene.fields["model"] if on == "codes" and isinstance(scene, Product) else None,
        )

    def check_scene(self, scene: Scene) -> None:
        """Refuse a scene in which the same features would mean something else."""
        compare_bands("the estimator", self.n_bands, self.wavelengths, scene)
        if self.model and isinstance(scene, Product) and scene.fields["model"] != self.model:
            raise HsiAeError(
                f"the estimator was fitted on the codes of another model than that of {scene.name}; "
                "fit it on spectra, or encode both scenes into one Collection"
            )

    def extract(self, raster: Scene, pixels: Pixels) -> tuple[np.ndarray, np.ndarray]:
        """Compute the features of the pixels that can be used.

        Parameters
        ----------
        raster : Scene
            The raster that the pixels were read from, which gives each band's scale and offset.
        pixels : Pixels
            The pixels, with all bands of the raster.

        Returns
        -------
        features : ndarray of float64 of shape (n_usable, n_features)
            One row for each usable pixel.
        usable : ndarray of bool of shape (n_pixels,)
            Which pixels those are.
        """
        values = pixels.values
        if len(self.bands) < values.shape[1]:
            values = values[:, self.bands]
        valid = None if pixels.valid is None else pixels.valid[:, self.live_bands]

        usable = np.ones(len(values), bool)
        if valid is not None:
            usable &= np.count_nonzero(valid, axis=1) >= _PIXEL_COVERAGE * len(self.live_bands)
        if self.physical and self.on == "spectra":
            usable &= ~undeclared_fill(values.T)

        features = (values if usable.all() else values[usable]).astype(np.float64)
        if self.physical:
            self._calibrate(features, raster)
        if valid is not None:
            self._fill_gaps(features, valid[usable])
        return features, usable

    def _calibrate(self, features: np.ndarray, raster: Scene) -> None:
        """Turn stored values into physical ones, in place."""
        bands = [raster.meta.bands[band] for band in self.bands]
        if any(band.scale != 1 or band.offset for band in bands):
            features *= [band.scale for band in bands]
            features += [band.offset for band in bands]

    def _fill_gaps(self, features: np.ndarray, valid: np.ndarray) -> None:
        """Interpolate the missing samples of the live bands, in place."""
        incomplete = np.flatnonzero(~valid.all(axis=1))
        if len(incomplete):
            cells = np.ix_(incomplete, np.searchsorted(self.bands, self.live_bands))
            features[cells] = interpolate_gaps(features[cells], valid[incomplete])


def interpolate_gaps(spectra: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Fill each gap linearly from the valid bands on either side, as ``np.interp`` does for one spectrum.

    Both arrays have the shape (n_pixels, n_bands), and each pixel needs a valid band. A gap at either end
    takes the nearest valid value.
    """
    n_bands = spectra.shape[1]
    bands = np.arange(n_bands)
    # The nearest valid band at or before each band, and at or after it; -1 and n_bands where there is none.
    before = np.maximum.accumulate(np.where(valid, bands, -1), axis=1)
    after = np.minimum.accumulate(np.where(valid, bands, n_bands)[:, ::-1], axis=1)[:, ::-1]
    before = np.where(before < 0, after, before)
    after = np.where(after == n_bands, before, after)
    start = np.take_along_axis(spectra, before, axis=1)
    end = np.take_along_axis(spectra, after, axis=1)
    return start + (end - start) * (bands - before) / np.maximum(after - before, 1)
