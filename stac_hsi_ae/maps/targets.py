"""The spectrum that ``similar`` and ``detect`` look for, on each scene's own bands and in its units."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from rasterio.windows import Window

from stac_hsi_ae import storage
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.library import Library, LibrarySource, read_library
from stac_hsi_ae.maps.reference.resampling import (
    calibration,
    check_scale,
    filled_bands,
    resample,
    scene_brightness,
)
from stac_hsi_ae.maps.surveys import Survey, survey_product, survey_scene
from stac_hsi_ae.pixels.validity import undeclared_fill
from stac_hsi_ae.product.reader import Product
from stac_hsi_ae.scene.base import Scene
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.screening import screened, spectral_bands

# A pixel is compared on the bands in which it is valid, if those are at least this share of the compared ones.
PIXEL_COVERAGE = 0.5
# Integer reflectance is nearly always stored with this scale, whether or not the file says so.
_USUAL_SCALE = 1e-4
# Values may be reflectance from 0 to 1 if their brightness is at most this, which allows for glint.
_MAX_REFLECTANCE = 1.5
# The least and the greatest plausible brightness of a target, as a multiple of the scene's.
# For units that were stated, these lie halfway to the usual scale and to its inverse.
_STATED_RANGE = (0.01, 100.0)
# For a library that may be in stored or physical units. Water is far darker than land, and percent stays out.
_UNSTATED_RANGE = (0.02, 10.0)
# For a scale that is only assumed. A scene that holds reflectance times 1,000 mostly stays out.
_ASSUMED_RANGE = (0.02, 5.0)
# The ranks of the ways to read a target's units.
_STATED, _POSSIBLE, _LAST_RESORT = range(3)


class Match(NamedTuple):
    """A target in the terms of one scene.

    Attributes
    ----------
    bands : ndarray of int of shape (n_compared,)
        The scene's bands that are compared.
    spectrum : ndarray of shape (n_compared,)
        The target on those bands, in the scene's physical units.
    unit : float
        One of those units, in the target's own. It makes distances in different scenes comparable.
    assumed_scale : float or None
        If the scene states no scale and is in other units than the target, the factor that was assumed to
        lead from its values to the target's.
    stored_scale : float or None
        The scene's scale, if it has one and the target was taken to be its stored values.
    """

    bands: np.ndarray
    spectrum: np.ndarray
    unit: float = 1.0
    assumed_scale: float | None = None
    stored_scale: float | None = None


class _Reading(NamedTuple):
    """One way to understand a target's units. Of the plausible ones of the lowest rank, the best fit is taken."""

    match: Match
    plausible: tuple[float, float]
    rank: int = _POSSIBLE


@dataclass(frozen=True, eq=False)
class Target:
    """A spectrum to look for. Make one with ``from_library`` or ``from_pixel``.

    Attributes
    ----------
    library : Library
        The spectrum, as a library of one.
    units : {"unstated", "stored", "physical"}
        What is known of its values.
    context : float
        The brightness of the library or scene that it comes from, as a multiple of its own. Units are judged
        by that, since one spectrum may be of water or of snow.
    origin : (float, float) or None
        For a pixel of a scene that states them, the scale and the offset of its typical band.
    """

    library: Library
    units: Literal["unstated", "stored", "physical"]
    context: float = 1.0
    origin: tuple[float, float] | None = None

    @classmethod
    def from_library(
        cls,
        source: LibrarySource | ArrayLike,
        name: str | None = None,
        field: str | None = None,
        scale: float | None = None,
        *,
        is_absorption: bool = False,
    ) -> Self:
        """Take an array, or the mean of the spectra that ``name`` picks from a library, by default of all."""
        is_array = not (isinstance(source, str | os.PathLike | Library) or storage.is_open_file(source))
        if is_array and (name is not None or field is not None):
            raise HsiAeError("`name` and `field` choose from a library, but the spectrum is an array")
        read = _read_array if is_array else partial(read_library, field=field, is_absorption=is_absorption)
        library = read(source)  # type: ignore[arg-type]
        spectra = library.spectra
        if not is_absorption:  # Zero is a true coefficient of absorption.
            spectra = np.where(filled_bands(spectra), np.nan, spectra)
        spectrum = (spectra if name is None else spectra[library.rows_named(name)]).mean(axis=0)
        if not np.isfinite(spectrum).any():
            raise HsiAeError(f"{library.name} has no band in which every spectrum has a value")
        context = _relative_brightness(np.nanmedian(np.nanmean(np.abs(spectra), axis=1)), spectrum)

        factor = library.factor
        if scale is not None:
            check_scale(scale)
            spectrum, factor = spectrum * scale, None
        label = library.name if name is None else f"{name} of {library.name}"
        chosen = Library(spectrum[None], np.array([label]), library.wavelengths, factor, label, library.files)
        return cls(chosen, "unstated" if scale is None and not is_array else "stored", context)

    @classmethod
    def from_pixel(cls, scene: Scene, row: int, column: int) -> Self:
        """Take the spectrum of one pixel, on the bands in which it is valid and that are live in its scene."""
        _, height, width = scene.shape
        if not (0 <= row < height and 0 <= column < width):
            raise HsiAeError(
                f"{scene.name} has rows 0 to {height - 1} and columns 0 to {width - 1}, "
                f"so row {row}, column {column} is outside it"
            )
        label = f"the pixel at row {row}, column {column} of {scene.name}"
        raster = screened(scene)
        pixel = raster.read_pixels(Window(column, row, 1, 1))
        bands, sample = survey_product(scene) if isinstance(scene, Product) else survey_scene(raster)
        scales, offsets = calibration(scene.meta)
        is_known = np.isin(np.arange(len(scales)), bands) & (pixel.valid is None or pixel.valid[0])
        if not is_known.any() or undeclared_fill(pixel.values.T).all():
            raise HsiAeError(f"{label} is nodata")
        spectrum = np.where(is_known, pixel.values[0] * scales + offsets, np.nan)
        context = _relative_brightness(scene_brightness(sample[:, bands]), spectrum)
        spectral = np.flatnonzero(spectral_bands(scene.meta)).tolist()
        wavelengths = scene.meta.window(bands=spectral).wavelengths
        library = Library(spectrum[None, spectral], np.array([label]), wavelengths, name=label)
        return cls(library, "physical", context, _typical_calibration(scene.meta, bands))

    def resampled(self, meta: Metadata, bands: np.ndarray) -> Match:
        """Give the target, still in its own units, on those of a scene's ``bands`` that it covers."""
        values = resample(self.library, meta)[0]
        covered = bands[np.isfinite(values[bands])]
        if not len(covered):
            raise HsiAeError(f"{self.library.name} covers none of the scene's {len(bands)} usable bands")
        return Match(covered, values[covered])

    def match(self, meta: Metadata, survey: Survey, *, shape_only: bool = False) -> Match:
        """Resample the target and settle its units for one scene, or say why that cannot be done.

        With ``shape_only`` the target may have any brightness, and its units matter only where the scene has
        offsets or unequal scales.
        """
        own = self.resampled(meta, survey.bands)
        level = scene_brightness(survey.sample[:, own.bands])
        readings = [*self._stated_readings(own, meta, level), *self._assumed_readings(own, meta, level)]
        if not level or not own.spectrum.any():  # Black has no brightness to tell units by.
            return readings[0].match
        fitting = []
        for reading in readings:
            ratio = self.context * np.abs(reading.match.spectrum).mean() / level
            if reading.plausible[0] < ratio <= reading.plausible[1]:
                fitting.append((reading.rank, abs(np.log(ratio)), reading.match))
        best = min(fitting, key=lambda entry: entry[:2])[2] if fitting else None
        if shape_only:
            return Match(own.bands, (best or own).spectrum)
        if best:
            return best
        problem = (
            f"{self.library.name} has values around {np.abs(own.spectrum).mean():.4g} but the scene's physical "
            f"ones are around {level:.4g}, so their units differ"
        )
        if self.units == "physical":
            raise HsiAeError(problem)
        # No factor is suggested, since one that is guessed from this scene may be wrong for the others.
        raise HsiAeError(
            f"{problem}; give the `library_scale` that turns the spectrum into physical values, such as 0.01 "
            "for percent, or search a scene that lacks its scale by itself, with the factor to its stored values"
        )

    def _stated_readings(self, own: Match, meta: Metadata, level: float) -> Iterator[_Reading]:
        """Read the target by what it and a scene of the brightness ``level`` state: as physical or stored values."""
        values, factor = own.spectrum, self.library.factor
        if factor:
            yield _Reading(own._replace(spectrum=values / factor, unit=factor), _STATED_RANGE, _STATED)
        plausible = _UNSTATED_RANGE if self.units == "unstated" else _STATED_RANGE
        is_fraction = np.abs(values).mean() <= _MAX_REFLECTANCE
        candidates = [own]
        typical = _typical_calibration(meta, own.bands)
        if typical and not self.origin:
            scales, offsets = calibration(meta)[:, own.bands]
            stored = Match(own.bands, values * scales + offsets, 1 / abs(typical[0]), stored_scale=typical[0])
            candidates.append(stored)
            yield _Reading(stored, plausible, _STATED if self.units == "stored" else _POSSIBLE)
            if level <= _MAX_REFLECTANCE and not is_fraction:  # The stored values of dark water are no glint.
                plausible = _UNSTATED_RANGE
        yield _Reading(own, plausible)
        if self.units == "stored":
            # Clear water can be hundreds of times darker than land, which is believed if it is not a mix-up of
            # fractions with whole numbers.
            for match in candidates:
                if is_fraction == (level * match.unit <= _MAX_REFLECTANCE):
                    yield _Reading(match, (0.0, 1.0), _LAST_RESORT)

    def _assumed_readings(self, own: Match, meta: Metadata, level: float) -> Iterator[_Reading]:
        """Take a scene that states no scale to be stored as the target's own scene is, or as reflectance often is."""
        if _typical_calibration(meta, own.bands):
            return
        factor = self.library.factor or 1
        scale, offset, plausible = factor * _USUAL_SCALE, 0.0, _ASSUMED_RANGE
        is_fraction = np.abs(own.spectrum).mean() / factor <= _MAX_REFLECTANCE
        if self.origin:
            (scale, offset), plausible = self.origin, _STATED_RANGE
        elif level <= _MAX_REFLECTANCE and not is_fraction:
            scale = 1 / _USUAL_SCALE
        elif level <= _MAX_REFLECTANCE or not is_fraction or scale == 1:
            return
        yield _Reading(
            Match(own.bands, (own.spectrum - offset) / scale, abs(scale), assumed_scale=scale), plausible
        )


def _read_array(spectrum: ArrayLike) -> Library:
    values = np.array(spectrum, np.float64)
    if values.ndim != 1:
        raise HsiAeError(f"a spectrum is one value a band, but this array has the shape {values.shape}")
    return Library(np.where(np.isfinite(values), values, np.nan)[None], np.array([""]), name="the spectrum")


def _relative_brightness(brightness: float, spectrum: np.ndarray) -> float:
    own = np.nanmean(np.abs(spectrum))
    return float(brightness / own) if own and brightness else 1.0


def _typical_calibration(meta: Metadata, bands: np.ndarray) -> tuple[float, float] | None:
    """Give the median scale and offset of some bands, or None if none of them states either."""
    scales, offsets = calibration(meta)[:, bands]
    if (scales == 1).all() and not offsets.any():
        return None
    return float(np.median(scales)), float(np.median(offsets))
