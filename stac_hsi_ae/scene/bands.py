"""Whether a scene has the bands that a model or an estimator was fitted on."""

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import Scene

# A sensor's calibration drifts by less than this share of the distance between its bands.
_DRIFT = 0.25

Wavelengths = tuple[float | None, ...] | None


def wavelengths_of(scene: Scene) -> Wavelengths:
    centres = tuple(band.wavelength for band in scene.meta.bands)
    return centres if any(centres) else None


def compare_bands(name: str, n_bands: int, wavelengths: Wavelengths, scene: Scene) -> None:
    """Refuse a scene whose number of bands, or known wavelengths, differ from those of ``name``."""
    if n_bands != scene.shape[0]:
        raise HsiAeError(f"{name} has {n_bands} bands but {scene.name} has {scene.shape[0]}")
    expected = np.array(wavelengths or [None] * n_bands, dtype=float)
    found = np.array(wavelengths_of(scene) or [None] * n_bands, dtype=float)
    known = np.unique(expected[np.isfinite(expected)])
    spacing = np.median(np.diff(known)) if len(known) > 1 else 0.01
    differing = np.flatnonzero(np.abs(found - expected) > _DRIFT * spacing)
    if len(differing):
        band = differing[0]
        raise HsiAeError(
            f"{len(differing)} of {n_bands} bands differ in wavelength: band {band + 1} is at "
            f"{1000 * expected[band]:.1f} nm in {name} but {1000 * found[band]:.1f} nm in {scene.name}"
        )
