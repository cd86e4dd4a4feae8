"""Scenes with a place, a time and a scale, whose detectors overlap."""

from datetime import UTC, datetime

import numpy as np

from stac_hsi_ae.scene.base import ArrayScene
from stac_hsi_ae.scene.metadata import Band, Metadata
from tests.support.fields import NODATA, UTM

JUNE = datetime(2024, 6, 1, 10, 30, tzinfo=UTC)
CENTRES = np.r_[0.4 + 0.035 * np.arange(17), 0.89 + 0.04 * np.arange(16)].round(3)


def placed_scene(name, samples, transform, crs=UTM, time=JUNE, scale=1e-4):
    bands = [Band(wavelength=float(centre), scale=scale, offset=0.5) for centre in CENTRES[: len(samples)]]
    meta = Metadata(*samples.shape[1:], samples.dtype, bands, NODATA, crs, transform, datetime=time)
    return ArrayScene(samples, meta, name=name)


def physical(samples, scale=1e-4):
    """What a ``placed_scene`` of these samples measures."""
    return np.where(samples == NODATA, np.nan, samples * scale + 0.5).astype("float32")
