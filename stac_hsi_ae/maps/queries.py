"""The spectrum to search for, and how it is encoded for each product's own model and bands."""

import os
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.nearest import EncodedQuery
from stac_hsi_ae.maps.reference.library import Library, LibrarySource, read_library
from stac_hsi_ae.maps.reference.resampling import in_scene_units, resample
from stac_hsi_ae.model.portable import Model
from stac_hsi_ae.pixels.sampling import subsample
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.product.shared_model import SharedModel

# A query is taken to be in other units if it is this many times brighter or darker than a product. One
# spectrum may be of water or of snow, so the ratio is far greater than the one allowed for a library.
_BRIGHTNESS_RATIO = 50.0
# So wide a margin needs only a rough idea of a product's brightness, which this many pixels give.
_BRIGHTNESS_PIXELS = 300
# They come from one chunk of codes of at most this many bytes, so that an Item costs one small read.
_BRIGHTNESS_CHUNK_BYTES = 1 << 20
# A query must cover at least this share of a product's usable bands, since the encoder has to guess the rest.
_BAND_COVERAGE = 0.5


class _QueryPixel(NamedTuple):
    product: Product
    code: np.ndarray


class Query:
    """A spectrum to search for. Make one with ``from_spectrum`` or ``from_pixel``.

    Parameters
    ----------
    library : Library
        The spectra whose mean is searched for.
    scale : float or None
        The factor from their values to a product's stored ones, if it is known.
    pixel : tuple of (Product, ndarray), optional
        The product that the spectrum is a pixel of, and that pixel's code.
    """

    def __init__(self, library: Library, scale: float | None, pixel: _QueryPixel | None = None) -> None:
        self.library = library
        self._scale = scale
        self._pixel = pixel
        self._models: dict[str, Model] = {}

    @classmethod
    def from_spectrum(cls, spectrum: LibrarySource | ArrayLike, scale: float | None) -> Self:
        """Search for the mean of a library, or for an array of stored values with one for each band."""
        if isinstance(spectrum, str | os.PathLike | Library) or storage.is_open_file(spectrum):
            return cls(read_library(spectrum), scale)  # type: ignore[arg-type]
        values = np.array(spectrum, np.float64)
        if values.ndim != 1:
            raise HsiAeError(f"a spectrum is one value a band, but this array has the shape {values.shape}")
        return cls(_library_of(values, None), scale or 1.0)

    @classmethod
    def from_pixel(cls, product: Product, row: int, column: int) -> Self:
        """Search for the spectrum that the codes of one pixel decode to."""
        _, height, width = product.shape
        if not (0 <= row < height and 0 <= column < width):
            raise HsiAeError(
                f"{product.name} has rows 0 to {height - 1} and columns 0 to {width - 1}, "
                f"so row {row}, column {column} is outside it"
            )
        code = product.codes.read(Window(column, row, 1, 1)).ravel().astype(np.float64)
        if np.isnan(code).any():
            raise HsiAeError(f"the pixel at row {row}, column {column} of {product.name} is nodata")
        scales, offsets = _calibration(product)
        physical = product.decoder(code[None])[0] * scales + offsets
        values = np.where(_usable_bands(product), physical, np.nan)
        return cls(_library_of(values, product.meta.wavelengths), None, _QueryPixel(product, code))

    def encode_for(self, product: Product) -> EncodedQuery:
        """Resample and encode the spectrum for a product, or raise an HsiAeError that says why it cannot be."""
        values = resample(self.library, product.meta).mean(axis=0)
        usable = _usable_bands(product)
        bands = np.flatnonzero(np.isfinite(values) & usable)
        if not len(bands) or len(bands) < _BAND_COVERAGE * usable.sum():
            raise HsiAeError(f"the query covers only {len(bands)} of its {usable.sum()} usable bands")
        scales, offsets = _calibration(product)
        decoder = product.decoder.append_affine(np.diag(scales), offsets)
        if self._pixel is not None and _have_comparable_codes(self._pixel.product, product):
            return EncodedQuery(self._pixel.code, bands, values[bands], decoder)

        pixels = decoder(_sample_codes(product))[:, bands]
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
        stored = (spectrum - offsets) / scales
        code = self._model_of(product).transform(stored, np.isfinite(spectrum))[0]
        return EncodedQuery(code.astype(np.float64), bands, spectrum[0, bands], decoder)

    def _model_of(self, product: Product) -> Model:
        """Read a product's model with its encoder, once for all the products that share it."""
        model_id = product.fields["model"]
        if model_id not in self._models:
            if "encoder" not in product.hrefs:
                raise HsiAeError("it has no encoder asset to encode the query with")
            self._models[model_id] = SharedModel.read(product.hrefs["model"], product.hrefs["encoder"]).model
        return self._models[model_id]


def _library_of(spectrum: np.ndarray, wavelengths: np.ndarray | None) -> Library:
    return Library(spectrum[None], np.array(["query"]), wavelengths, name="the query")


def _calibration(product: Product) -> np.ndarray:
    """Give the bands' scales and their offsets, as the two rows of an array."""
    return np.array([(band.scale, band.offset) for band in product.meta.bands]).T


def _have_comparable_codes(first: Product, second: Product) -> bool:
    """Tell whether the same code stands for the same physical spectrum in both products."""
    same_model = first.fields["model"] == second.fields["model"]
    return same_model and np.array_equal(_calibration(first), _calibration(second))


def _usable_bands(product: Product) -> np.ndarray:
    """Mark the bands that are live and on no bad-band list."""
    return product.live_bands & np.array([band.good for band in product.meta.bands])


def _sample_codes(product: Product) -> np.ndarray:
    """Draw some codes, in the shape (n_pixels, n_components), from the first chunk that has a valid pixel."""
    for window in product.codes.chunks(max_bytes=_BRIGHTNESS_CHUNK_BYTES):
        codes = product.codes.read_pixels(window).without_empty().values
        if len(codes):
            return codes[subsample(len(codes), _BRIGHTNESS_PIXELS, np.random.default_rng(0))].astype(
                np.float64
            )
    raise HsiAeError("it has no valid pixel")
