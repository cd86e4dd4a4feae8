"""Stored samples in physical units."""

from collections.abc import Iterable

import numpy as np

from stac_hsi_ae.scene.metadata import Metadata


def physical_values(
    meta: Metadata, bands: Iterable[int], samples: np.ndarray, mask: np.ndarray | None, dtype: np.dtype
) -> np.ndarray:
    """Scale the samples of these bands, which come first, and put NaN where they are not valid or ``mask`` is False."""
    values = np.empty(samples.shape, dtype)
    nodata = meta.stored_nodata
    for plane, stored, index in zip(values, samples, bands, strict=True):
        band = meta.bands[index]
        with np.errstate(over="ignore", invalid="ignore"):
            plane[:] = stored * np.float64(band.scale) + band.offset
        if nodata is not None:
            plane[stored == nodata] = np.nan
        if band.valid:
            plane[~band.valid.holds(stored)] = np.nan
        if mask is not None:
            plane[~mask] = np.nan
    return values
