"""A library's spectra on a scene's bands and in its units."""

from collections.abc import Sequence

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.maps.reference.library import Library
from stac_hsi_ae.scene.metadata import Metadata

_WIDEST_GAP = 2.5  # in typical steps between the library's wavelengths


def resample(library: Library, meta: Metadata) -> np.ndarray:
    """The spectra as (n_spectra, scene's bands), NaN in the bands that the library does not cover.

    Without wavelengths on either side, bands are matched by position.
    """
    spectra = library.spectra
    known = np.isfinite(spectra).all(axis=0)
    if len(spectra) > 1:
        known &= (spectra > 0).any(axis=0)  # water absorptions are filled with 0 or -0.01
    if not known.any():
        raise HsiAeError(f"{library.name} has no band in which every spectrum has a value")
    centres = meta.wavelengths
    if library.wavelengths is None or centres is None:
        if spectra.shape[1] != len(meta.bands):
            lacking = "the scene" if centres is None else library.name
            raise HsiAeError(
                f"{library.name} has {spectra.shape[1]} bands and the scene {len(meta.bands)}, "
                f"and {lacking} states no wavelengths to match them by"
            )
        return np.where(known, spectra, np.nan)
    if len(centres) == len(known) and np.allclose(centres, library.wavelengths, rtol=0, atol=6e-4):
        return np.where(known, spectra, np.nan)
    order = np.flatnonzero(known)[np.argsort(library.wavelengths[known], kind="stable")]
    given = library.wavelengths[order]
    steps = np.diff(np.unique(library.wavelengths))
    step = float(np.median(steps)) if len(steps) else 1e-3
    weights = np.array([_response(given, step, band.wavelength or 0, band.fwhm or 0) for band in meta.bands])
    if not weights.any():
        raise HsiAeError(
            f"{library.name} covers {1000 * given[0]:.0f} to {1000 * given[-1]:.0f} nm, and so none of the "
            f"scene's bands, from {1000 * centres.min():.0f} to {1000 * centres.max():.0f} nm"
        )
    return np.where(weights.any(axis=1), spectra[:, order] @ weights.T, np.nan)


def _response(given: np.ndarray, step: float, centre: float, fwhm: float) -> np.ndarray:
    """One band's weights on the rising wavelengths ``given``; all 0 if it lies outside them or in a gap."""
    weights = np.zeros(len(given))
    offsets = given - centre
    after = int(np.searchsorted(given, centre))
    between = 0 < after < len(given) and given[after] - given[after - 1] <= _WIDEST_GAP * step
    if not between and np.abs(offsets).min() > min(step / 2, 0.01):
        return weights
    if fwhm > 1.5 * step:
        weights = 0.5 ** ((2 * offsets / fwhm) ** 2)
    elif between:
        weights[after - 1 : after + 1] = offsets[after], -offsets[after - 1]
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
    tolerance: float = 5.0,
) -> np.ndarray:
    """The resampled ``spectra`` in the physical units of ``pixels``; both hold only ``bands``.

    ``scale`` turns the library's values into stored ones. Without it they may be physical or stored values
    of the scene, whichever is as bright as its pixels to within the factor ``tolerance``.
    """
    gains, offsets = np.array([(meta.bands[band].scale, meta.bands[band].offset) for band in bands]).T
    if scale is not None:
        if not 0 < scale < np.inf:
            raise HsiAeError(f"`library_scale` must be a positive number, not {scale}")
        return spectra * scale * gains + offsets
    candidates = [spectra / (library.factor or 1), spectra, spectra * gains + offsets]
    # The brighter pixels, so that a scene that is mostly water or shadow still compares with land.
    found = np.abs(pixels).mean(axis=1)
    level = np.quantile(found, 0.9)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = [level / np.median(np.abs(each).mean(axis=1)) for each in candidates]
        best = int(np.argmin(np.abs(np.log(ratios))))
        if 1 / tolerance <= ratios[best] <= tolerance:
            return candidates[best]
        stored, own = np.quantile(np.abs((pixels - offsets) / gains).mean(axis=1), 0.9), np.median(spectra)
        advice = 10 ** np.round(np.log10(stored / np.median(np.abs(spectra).mean(axis=1))))
    raise HsiAeError(
        f"{library.name} has values around {own:.4g} but the scene around {stored:.4g}; pass `library_scale` "
        f"with the factor that brings the library to the scene's stored values, probably {advice:g}"
    )
