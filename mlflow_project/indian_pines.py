"""The demo scene: AVIRIS over Indian Pines, which the tensorly package carries.

Baumgardner, Biehl and Landgrebe, doi:10.4231/R7RX991C, CC BY 3.0.
"""

from datetime import UTC, datetime

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.base import ArrayScene, Scene
from stac_hsi_ae.scene.metadata import Band, Metadata


def indian_pines() -> Scene:
    """Load the scene, with its wavelengths and its date."""
    try:
        from tensorly.datasets import load_indian_pines
    except ImportError:
        raise HsiAeError(
            "the demo scene needs `pip install tensorly`; or name a scene with -P source="
        ) from None
    data = load_indian_pines()
    cube = np.ascontiguousarray(np.asarray(data.tensor, np.uint16).transpose(2, 0, 1))
    bands = tuple(Band(wavelength=round(nanometres / 1000, 6)) for nanometres in data.ticks[1])
    meta = Metadata(*cube.shape[1:], cube.dtype, bands, datetime=datetime(1992, 6, 12, tzinfo=UTC))
    return ArrayScene(cube, meta, name="indian-pines")
