"""One spectrum to search for, as each product's own model and bands see it."""

import os
from typing import Any

import numpy as np
from rasterio.windows import Window

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.nearest import Query
from stac_hsi_ae.maps.reference.library import Library, read_library
from stac_hsi_ae.maps.reference.resampling import in_scene_units, resample
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.product.shared_model import SharedModel

# One spectrum may be of water or of snow, so only a far greater ratio than a library's shows other units.
_BRIGHTNESS_RATIO = 50.0


class QuerySpectrum:
    """The mean of a library's spectra. ``scale`` turns its values into stored ones, if that is known."""

    def __init__(self, library: Library, scale: float | None) -> None:
        self.library, self._scale = library, scale
        self._origin: tuple[Product, np.ndarray] | None = None
        self._models: dict[str, Model] = {}

    @classmethod
    def spectrum(cls, spectrum: Any, scale: float | None) -> "QuerySpectrum":
        if isinstance(spectrum, str | os.PathLike):
            return cls(read_library(spectrum), scale)
        values = np.array(spectrum, np.float64)
        if values.ndim != 1:
            raise HsiAeError(f"a spectrum is one value a band, but this array has the shape {values.shape}")
        return cls(Library(values[None], np.array(["query"]), name="the query"), scale or 1.0)

    @classmethod
    def pixel(cls, product: Product, row: int, column: int) -> "QuerySpectrum":
        _, height, width = product.shape
        if not (0 <= row < height and 0 <= column < width):
            raise HsiAeError(
                f"{product.name} has rows 0 to {height - 1} and columns 0 to {width - 1}, "
                f"so row {row}, column {column} is outside it"
            )
        code = product.codes.read(Window(column, row, 1, 1)).ravel().astype(np.float64)
        if np.isnan(code).any():
            raise HsiAeError(f"the pixel at row {row}, column {column} of {product.name} is nodata")
        gains, offsets = _calibration(product)
        values = np.where(_live(product), product.decoder(code[None]) * gains + offsets, np.nan)
        wanted = cls(Library(values, np.array(["query"]), product.meta.wavelengths, name="the query"), None)
        wanted._origin = product, code
        return wanted

    def query(self, product: Product) -> Query:
        """Raises HsiAeError, with the reason, for a product that the spectrum cannot be compared with."""
        values, live = resample(self.library, product.meta).mean(axis=0), _live(product)
        bands = np.flatnonzero(np.isfinite(values) & live)
        if 2 * len(bands) < max(live.sum(), 1):
            raise HsiAeError(f"the query covers only {len(bands)} of its {live.sum()} usable bands")
        gains, offsets = calibration = _calibration(product)
        decoder = product.decoder.before(np.diag(gains), offsets)
        if self._origin is not None:
            origin, code = self._origin
            if origin.fields["model"] == product.fields["model"] and np.array_equal(
                _calibration(origin), calibration
            ):
                return Query(code, bands, values[bands], decoder)
        pixels = decoder(_some_codes(product))[:, bands]
        spectrum = np.full((1, len(values)), np.nan)
        spectrum[:, bands] = in_scene_units(
            self.library,
            values[None, bands],
            product.meta,
            list(bands),
            pixels,
            self._scale,
            _BRIGHTNESS_RATIO,
        )
        code = self._model(product).transform((spectrum - offsets) / gains, np.isfinite(spectrum))[0]
        return Query(code.astype(np.float64), bands, spectrum[0, bands], decoder)

    def _model(self, product: Product) -> Model:
        key = product.fields["model"]
        if key not in self._models:
            if "encoder" not in product.hrefs:
                raise HsiAeError("it has no encoder asset to encode the query with")
            self._models[key] = SharedModel.read(product.hrefs["model"], product.hrefs["encoder"]).model
        return self._models[key]


def _calibration(product: Product) -> np.ndarray:
    return np.array([(band.scale, band.offset) for band in product.meta.bands]).T


def _live(product: Product) -> np.ndarray:
    """The good bands that the codes say something about."""
    decoder = product.decoder
    varying = decoder.linear.any(axis=0) | decoder.output_weights.any(axis=0)
    return np.logical_and(varying, [band.good for band in product.meta.bands])


def _some_codes(product: Product) -> np.ndarray:
    """A few hundred codes (n, k) from the first chunk that holds any."""
    for window in product.codes.chunks(max_bytes=1 << 20):
        codes = product.codes.read(window)
        codes = codes[:, ~np.isnan(codes[0])].T
        if len(codes):
            return codes[:: -(-len(codes) // 300)].astype(np.float64)
    raise HsiAeError("it has no valid pixel")
