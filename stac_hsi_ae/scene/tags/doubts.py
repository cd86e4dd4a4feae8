"""Warnings about a source's wavelengths."""

import logging
from functools import lru_cache

from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.tags.bands import stated_units
from stac_hsi_ae.scene.tags.units import LARGEST_MICROMETRES, is_understood

_log = logging.getLogger(__name__)


def warn_of_odd_wavelengths(meta: Metadata, name: str) -> None:
    """Warn if the wavelengths' unit is not understood, or puts them all where nm and µm seem to be swapped."""
    centres = [band.wavelength for band in meta.bands if band.wavelength]
    if not centres:
        if (units := stated_units(meta)) and not is_understood(units):
            _warn_once(
                f"{name}: its bands have no wavelengths, since their unit {units!r} is not understood; "
                "if they are wavelengths, state a unit such as nm, um or cm-1"
            )
    elif min(centres) > LARGEST_MICROMETRES or 1000 * max(centres) < LARGEST_MICROMETRES:
        _warn_once(
            f"{name}: in the unit that it states, its wavelengths run from {min(centres):g} to "
            f"{max(centres):g} µm; if they do not, correct that unit"
        )


@lru_cache  # A command opens a source several times.
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
