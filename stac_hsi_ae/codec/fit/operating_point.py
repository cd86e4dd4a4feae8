"""How coarse a code stage must be for a sample, judged before there is a model."""

from typing import NamedTuple

import numpy as np

from stac_hsi_ae.codec.fit.sample import SceneSample
from stac_hsi_ae.codec.fit.water_filling import rmse_at, water_level

# Under a bound, each coded axis keeps an error of this multiple of it. Spread over the bands, that seldom needs
# correcting. It is tuned.
_LEVEL_PER_BOUND = 1.0
# A patched sample takes about 50 bits, and a bit is worth 2 ln 2 water levels. So from about this many times the
# level on, an error costs more than its patch.
_PATCHED_LEVELS = 10
_TINY = 1e-290  # the smallest unit, so that an RMSE can be divided by it


class OperatingPoint(NamedTuple):
    """A point on the rate-distortion curve of a sample's principal axes, in stored units.

    Attributes
    ----------
    rmse : float
        The RMSE over all live bands.
    level : float
        The RMS error that each coded axis keeps, which is the root of the water level.
    """

    rmse: float
    level: float

    @classmethod
    def of(cls, sample: SceneSample, rmse: float | None = None) -> "OperatingPoint":
        """Find the point for an RMSE, which is by default the request's, or else for the sample's one bound."""
        rmse = rmse or sample.request.rmse
        variances, unit = _principal_variances(sample)
        if rmse:
            return cls(rmse, float(np.sqrt(water_level(variances, rmse / unit))) * unit)
        # A bound below one whole number asks no finer codes than a bound of one does.
        level = _LEVEL_PER_BOUND * max(float(sample.error_bounds.bounds.max()), _least_unit(sample))
        return cls(rmse_at(variances, min(level / unit, 1) ** 2) * unit or level, level)


def outlier_bound(sample: SceneSample) -> float:
    """Give the error beyond which a sample is patched under a target RMSE.

    The stages cannot code what a part of the scene has not shown them, such as a fire. They do fit a whole scene.
    """
    if sample.is_whole_scene:
        return np.inf
    return _PATCHED_LEVELS * max(OperatingPoint.of(sample).level, _least_unit(sample))


def _least_unit(sample: SceneSample) -> float:
    return float(sample.lattice.units.min(where=sample.live, initial=sample.lattice.units.max()))


def _principal_variances(sample: SceneSample) -> tuple[np.ndarray, float]:
    """Give the falling variances of the live bands' principal axes, and a unit in which no square overflows."""
    values, usable = sample.pixels
    values = np.where(True if usable is None else usable, values, np.nan)[:, sample.live]
    if not values.size:
        return np.ones(1), 1.0
    unit = max(float(np.nanmax(np.abs(values))) or 1.0, _TINY)
    centred = np.nan_to_num(values / unit - np.nanmean(values / unit, axis=0))
    return np.linalg.eigvalsh(centred.T @ centred / len(centred))[::-1], unit
