"""A library's spectra on a scene's bands and in its units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.library import Library
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.screening import spectral_bands

# Wavelengths within this many µm are the same, which allows for their being rounded to whole nanometres.
_SAME_WAVELENGTH = 6e-4
# The step in µm that is assumed for a library of one wavelength.
_DEFAULT_STEP = 1e-3
# Values are interpolated across at most this many typical steps, so across one missing band but not two.
_MAX_GAP_STEPS = 2.5
# A band beyond the library's end or in a gap takes the nearest value within half a step and this many µm.
_MAX_EXTRAPOLATION = 0.01
# A band that is wider than this many steps averages the library's values. A narrower one interpolates.
_MIN_AVERAGED_STEPS = 1.5
# The scene's brightness is that of its brighter pixels, so that one that is mostly water or shadow still
# compares with a library of land.
_BRIGHTNESS_QUANTILE = 0.9
# A library whose brightness differs from the scene's by more than this factor is taken to be in other units.
_MAX_BRIGHTNESS_RATIO = 5.0


def resample(library: Library, meta: Metadata) -> np.ndarray:
    """Resample a library's spectra to a scene's bands.

    If either has no wavelengths, bands are matched by position. An alpha band and the like get no values.

    Returns
    -------
    ndarray of shape (n_spectra, n_scene_bands)
        The spectra, with NaN in the bands that the library does not cover.
    """
    is_spectral = spectral_bands(meta)
    if library.wavelengths is None and library.spectra.shape[1] == len(meta.bands):
        library = replace(library, spectra=library.spectra[:, is_spectral])
    resampled = np.full((len(library.spectra), len(meta.bands)), np.nan)
    resampled[:, is_spectral] = _on_bands(library, meta.window(bands=np.flatnonzero(is_spectral).tolist()))
    return resampled


def _on_bands(library: Library, meta: Metadata) -> np.ndarray:
    spectra = library.spectra
    usable = np.isfinite(spectra).all(axis=0) & ~filled_bands(spectra)
    if not usable.any():
        raise HsiAeError(f"{library.name} has no band in which every spectrum has a value")

    centres = meta.wavelengths if meta.bands[0].wavelength else None
    same_count = spectra.shape[1] == len(meta.bands)
    if library.wavelengths is None or centres is None:
        if not same_count:
            lacking = "the scene" if centres is None else library.name
            raise HsiAeError(
                f"{library.name} has {spectra.shape[1]} bands and the scene {len(meta.bands)}, "
                f"and {lacking} states no wavelengths to match them by"
            )
        return np.where(usable, spectra, np.nan)
    if same_count and np.allclose(centres, library.wavelengths, rtol=0, atol=_SAME_WAVELENGTH):
        return np.where(usable, spectra, np.nan)

    order = np.flatnonzero(usable)[np.argsort(library.wavelengths[usable], kind="stable")]
    wavelengths = library.wavelengths[order]
    steps = np.diff(np.unique(library.wavelengths))
    step = float(np.median(steps)) if len(steps) else _DEFAULT_STEP
    weights = np.array(
        [_band_response(wavelengths, step, band.wavelength or 0, band.fwhm or 0) for band in meta.bands]
    )
    if not weights.any():
        raise HsiAeError(
            f"{library.name} covers {1000 * wavelengths[0]:.0f} to {1000 * wavelengths[-1]:.0f} nm, and so "
            f"none of the scene's bands, from {1000 * centres.min():.0f} to {1000 * centres.max():.0f} nm"
        )
    return np.where(weights.any(axis=1), spectra[:, order] @ weights.T, np.nan)


def filled_bands(spectra: np.ndarray) -> np.ndarray:
    """Mark the bands in which none of several spectra is positive, as water absorptions filled with 0 or -0.01."""
    return np.asarray(~(spectra > 0).any(axis=0) & (len(spectra) > 1))


def _band_response(wavelengths: np.ndarray, step: float, centre: float, fwhm: float) -> np.ndarray:
    """Compute one band's weights on the rising ``wavelengths``. All are 0 outside them or in a gap."""
    weights = np.zeros(len(wavelengths))
    offsets = wavelengths - centre
    above = int(np.searchsorted(wavelengths, centre))
    is_inside = 0 < above < len(wavelengths)
    can_interpolate = is_inside and wavelengths[above] - wavelengths[above - 1] <= _MAX_GAP_STEPS * step
    if not can_interpolate and np.abs(offsets).min() > min(step / 2, _MAX_EXTRAPOLATION):
        return weights
    if fwhm > _MIN_AVERAGED_STEPS * step:
        weights = 0.5 ** ((2 * offsets / fwhm) ** 2)  # a Gaussian that is 1/2 at half the width
    elif can_interpolate:
        weights[above - 1] = offsets[above]
        weights[above] = -offsets[above - 1]
    else:
        weights[np.abs(offsets).argmin()] = 1
    return weights / weights.sum()


def in_scene_units(
    library: Library,
    spectra: np.ndarray,
    meta: Metadata,
    bands: Sequence[int],
    pixels: np.ndarray,
    scale: float | None = None,
) -> np.ndarray:
    """Convert a library's resampled spectra to the physical units of a scene.

    Parameters
    ----------
    library : Library
        The library, for its name and its reflectance factor.
    spectra : ndarray of shape (n_spectra, n_bands)
        Its resampled spectra, in ``bands`` only.
    meta : Metadata
        The scene's metadata.
    bands : sequence of int
        The indices of the scene's bands that are used.
    pixels : ndarray of shape (n_pixels, n_bands)
        A sample of the scene in physical units.
    scale : float, optional
        The factor that turns the library's values into the scene's stored ones. Without it they may be
        physical or stored values, whichever is nearest in brightness to the pixels.

    Returns
    -------
    ndarray of shape (n_spectra, n_bands)
        The spectra in the units of ``pixels``.
    """
    gains, offsets = calibration(meta)[:, bands]
    if scale is not None:
        check_scale(scale)
        return spectra * scale * gains + offsets

    if_reflectance = spectra / (library.factor or 1)
    if_stored = spectra * gains + offsets
    candidates = [if_reflectance, spectra, if_stored]
    level = scene_brightness(pixels)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = [level / np.median(_brightness(candidate)) for candidate in candidates]
        best = int(np.argmin(np.abs(np.log(ratios))))
        if 1 / _MAX_BRIGHTNESS_RATIO <= ratios[best] <= _MAX_BRIGHTNESS_RATIO:
            return candidates[best]
        stored_level = scene_brightness((pixels - offsets) / gains)
        power_of_ten = 10 ** np.round(np.log10(stored_level / np.median(_brightness(spectra))))
    raise HsiAeError(
        f"{library.name} has values around {np.median(spectra):.4g} but the scene around {stored_level:.4g}; "
        "pass `library_scale` with the factor that brings the library to the scene's stored values, "
        f"probably {power_of_ten:g}"
    )


def check_scale(scale: float) -> None:
    """Refuse a ``library_scale`` that is not a positive number."""
    if not 0 < scale < np.inf:
        raise HsiAeError(f"`library_scale` must be a positive number, not {scale}")


def calibration(meta: Metadata) -> np.ndarray:
    """Give the bands' scales and their offsets, as the two rows of an array."""
    return np.array([(band.scale or 1.0, band.offset) for band in meta.bands]).T


def scene_brightness(pixels: np.ndarray) -> float:
    """Give the brightness of a scene, from a sample of shape (n_pixels, n_bands)."""
    return float(np.quantile(_brightness(pixels), _BRIGHTNESS_QUANTILE))


def _brightness(spectra: np.ndarray) -> np.ndarray:
    return np.abs(spectra).mean(axis=1)
