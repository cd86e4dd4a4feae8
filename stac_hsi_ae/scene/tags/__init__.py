"""What free-text tags and names mean: wavelengths, bad bands, scales and the time of acquisition."""

from dataclasses import replace

from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.tags.bands import (
    bands_with_tags,
    interpret_bands,
    wavelength_counts,
    with_micrometre_tags,
)
from stac_hsi_ae.scene.tags.doubts import warn_of_odd_wavelengths
from stac_hsi_ae.scene.tags.names import time_in_name
from stac_hsi_ae.scene.tags.scales import is_scale_tag, reflectance_factor, with_envi_values
from stac_hsi_ae.scene.tags.times import acquisition_time, scene_time, tags_with_time
from stac_hsi_ae.scene.tags.units import LARGEST_MICROMETRES

__all__ = [
    "LARGEST_MICROMETRES",
    "acquisition_time",
    "bands_with_tags",
    "interpret",
    "interpret_bands",
    "is_scale_tag",
    "reflectance_factor",
    "tags_with_time",
    "time_in_name",
    "warn_of_odd_wavelengths",
    "wavelength_counts",
    "with_envi_values",
    "with_micrometre_tags",
]


def interpret(meta: Metadata) -> Metadata:
    """Fill in whatever the tags and band names say and the fields do not yet."""
    return replace(
        meta, bands=interpret_bands(meta.bands, meta.tags), datetime=meta.datetime or scene_time(meta)
    )
