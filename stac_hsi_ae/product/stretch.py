"""The stretch that adjoining scenes share: a curve of physical values that depends on no scene's own range."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.product.pictures import stretch_to_rgba
from stac_hsi_ae.scene.metadata import Metadata
from stac_hsi_ae.scene.selection import is_true_color

# The reflectance that is shown as middle grey, which is usual for land in visible light.
_GREY_REFLECTANCE = 0.08
# Red, green and blue are taken for reflectance if their mean lies in this range.
_REFLECTANCE_RANGE = (0.005, 1)
# The steepness of the curve. With it, a third of the grey is at 15% of white, and three times the grey at 85%.
_CONTRAST = 1.6


@dataclass(frozen=True)
class Stretch:
    """A curve from black through middle grey toward white, which no value reaches.

    Attributes
    ----------
    scales, offsets : ndarray of shape (n_planes, 1, 1)
        What turns each plane's stored values into physical ones.
    greys : ndarray of shape (n_planes, 1, 1)
        The physical value of each plane that is shown as middle grey.
    is_fixed : bool
        Whether the planes are reflectance in true colour, which is shown alike in all scenes.
    """

    scales: np.ndarray
    offsets: np.ndarray
    greys: np.ndarray
    is_fixed: bool

    @classmethod
    def of(cls, meta: Metadata, bands: Sequence[int], means: np.ndarray) -> "Stretch | None":
        """Choose the stretch for some bands with these usual stored values, or None unless they are positive."""
        packing = np.array([(meta.bands[band].scale, meta.bands[band].offset) for band in bands])
        scales, offsets = packing.T[..., None, None]
        greys = means[:, None, None] * scales + offsets
        low, high = _REFLECTANCE_RANGE
        if is_true_color(meta, bands) and low < greys.mean() < high:
            return cls(scales, offsets, np.full_like(greys, _GREY_REFLECTANCE), is_fixed=True)
        return cls(scales, offsets, greys, is_fixed=False) if (greys > 0).all() else None

    def to_rgba(self, planes: np.ndarray) -> np.ndarray:
        """Colour stored values, which are as for ``stretch_to_rgba``."""
        with np.errstate(over="ignore"):
            ratios = np.maximum((planes * self.scales + self.offsets) / self.greys, 0)
            brightness = 1 - 1 / (1 + ratios**_CONTRAST)
        return stretch_to_rgba(brightness, [(0, 1)] * len(planes))
