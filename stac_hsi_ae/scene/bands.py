"""Whether a scene has the bands that a model or an estimator was fitted on."""

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene

# A sensor's calibration drifts by less than this share of the distance between its bands.
_MAX_DRIFT = 0.25
# The µm between bands where too few wavelengths are known to measure it: that of AVIRIS and its like.
_USUAL_SPACING = 0.01

# Each band's centre in µm, with None for one that is not known, or None if none is.
Wavelengths = tuple[float | None, ...] | None


def wavelengths_of(scene: Scene) -> Wavelengths:
    """List the wavelengths that a scene knows, in the form that is stored with a model."""
    centres = tuple(band.wavelength for band in scene.meta.bands)
    return centres if any(centres) else None


def compare_bands(name: str, n_bands: int, wavelengths: Wavelengths, scene: Scene) -> None:
    """Refuse a scene whose number of bands, or known wavelengths, differ from those of ``name``."""
    if n_bands != scene.shape[0]:
        raise HsiAeError(f"{name} has {n_bands} bands but {scene.name} has {scene.shape[0]}")
    # An unknown wavelength becomes NaN, which exceeds no limit.
    expected = np.array(wavelengths or [None] * n_bands, dtype=float)
    found = np.array(wavelengths_of(scene) or [None] * n_bands, dtype=float)
    known = np.unique(expected[np.isfinite(expected)])
    spacing = np.median(np.diff(known)) if len(known) > 1 else _USUAL_SPACING
    differing = np.flatnonzero(np.abs(found - expected) > _MAX_DRIFT * spacing)
    if len(differing):
        band = differing[0]
        raise HsiAeError(
            f"{len(differing)} of {n_bands} bands differ in wavelength: band {band + 1} is at "
            f"{1000 * expected[band]:.1f} nm in {name} but {1000 * found[band]:.1f} nm in {scene.name}"
        )
