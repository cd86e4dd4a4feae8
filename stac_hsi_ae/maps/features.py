"""What an estimator sees of a scene: spectra or codes, on which bands, and with what done to gaps."""

from dataclasses import dataclass, replace

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.bands import Wavelengths, compare_bands, wavelengths_of
from stac_hsi_ae.scene.base import Scene


class Approximation(Scene):
    """The spectra that a product's codes give without its residual."""

    def __init__(self, product: Product) -> None:
        meta = replace(product.meta, dtype=np.dtype(np.float32), nodata=np.nan, has_mask=False)
        super().__init__(meta, product.name, product.href)
        self._codes, self._decoder = product.codes, product.decoder

    def _read(self, window: Window, bands: list[int]) -> np.ndarray:
        codes = self._codes.read(window)
        return self._decoder(codes.reshape(len(codes), -1).T).T[bands].reshape(-1, *codes.shape[1:])


def view(scene: Scene, on: str) -> Scene:
    """The scene's ``spectra``, or a product's ``codes`` or the ``approximation`` that they decode to."""
    if on == "spectra":
        return scene
    if on not in ("codes", "approximation"):
        raise HsiAeError(f"`on` is spectra or codes, not {on!r}")
    if not isinstance(scene, Product):
        raise HsiAeError(f"{scene.name} has no codes: `on='codes'` takes a whole Item written by encode")
    return scene.codes if on == "codes" else Approximation(scene)


@dataclass(frozen=True, eq=False)
class Inputs:
    """How an estimator's features are made. One that a workflow fitted carries this as ``inputs_``.

    The features are the ``bands`` of ``view(scene, on)``: ``physical`` values, or else as stored. Missing
    samples of the bands ``live`` among them are interpolated; a pixel that lacks more than half is left out,
    as is, with ``physical``, a spectrum of one value that is 0 or less.
    """

    on: str
    bands: np.ndarray
    live: np.ndarray
    physical: bool
    n_bands: int
    wavelengths: Wavelengths
    model: str | None

    @classmethod
    def of(cls, scene: Scene, on: str, live: np.ndarray, *, as_stored: bool = False) -> "Inputs":
        """The live bands in physical units or, for an estimator that was fitted elsewhere, all as stored."""
        bands = np.arange(view(scene, on).shape[0]) if as_stored else live
        model = scene.fields["model"] if on == "codes" and isinstance(scene, Product) else None
        return cls(on, bands, live, not as_stored, scene.shape[0], wavelengths_of(scene), model)

    def check(self, scene: Scene) -> None:
        """Refuse a scene in which the same features would mean something else."""
        compare_bands("the estimator", self.n_bands, self.wavelengths, scene)
        if self.model and isinstance(scene, Product) and scene.fields["model"] != self.model:
            raise HsiAeError(
                f"the estimator was fitted on the codes of another model than that of {scene.name}; "
                "fit it on spectra, or encode both scenes into one Collection"
            )

    def prepare(
        self, viewed: Scene, samples: np.ndarray, valid: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The float64 features of the pixels that can be used, and which of the pixels those are."""
        usable = np.ones(len(samples), bool)
        if valid is not None:
            valid = valid[:, self.live]
            usable = 2 * np.count_nonzero(valid, axis=1) >= len(self.live)
        if len(self.bands) < samples.shape[1]:
            samples = samples[:, self.bands]
        if self.physical and self.on == "spectra" and len(self.bands) > 2:
            # A border of 0 or -9999 that the file does not declare.
            dark = np.flatnonzero(samples[:, 0] <= 0)
            usable[dark] &= (samples[dark] != samples[dark, :1]).any(axis=1)
        features = (samples if usable.all() else samples[usable]).astype(np.float64)
        if self.physical:
            bands = [viewed.meta.bands[band] for band in self.bands]
            if any(band.scale != 1 or band.offset for band in bands):
                features *= [band.scale for band in bands]
                features += [band.offset for band in bands]
        if valid is not None and len(gappy := np.flatnonzero(~valid[usable].all(axis=1))):
            places = np.ix_(gappy, np.searchsorted(self.bands, self.live))
            features[places] = bridged(features[places], valid[usable][gappy])
        return features, usable


def bridged(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Pixels with each gap on the line between its valid neighbours, or level with the only one."""
    count = pixels.shape[1]
    bands = np.arange(count)
    before = np.maximum.accumulate(np.where(valid, bands, -1), axis=1)
    after = np.minimum.accumulate(np.where(valid, bands, count)[:, ::-1], axis=1)[:, ::-1]
    before, after = np.where(before < 0, after, before), np.where(after == count, before, after)
    low, high = (np.take_along_axis(pixels, side, axis=1) for side in (before, after))
    return low + (high - low) * (bands - before) / np.maximum(after - before, 1)
