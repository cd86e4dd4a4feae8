"""The noise of a sensor, measured on many pixels, as it applies to a scene that has too few to measure its own.

Such a scene still has enough pixels to regress each band on its nearest few. What that leaves is more than the
noise, but it can be compared with what the same regression left of the pool. See "Small scenes" in
docs/shared-models.md. Samples, flags and positions are as for ``estimate_noise_curves``.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.fit.noise import Regression, regress_bands
from stac_hsi_ae.codec.fit.noise_curves import (
    MOST_BINS,
    NEIGHBOUR_ALLOWANCE,
    NoiseCurve,
    changes_to_neighbours,
    trimmed_sigmas,
)
from stac_hsi_ae.codec.fit.spectrum import find_sensor_bands

# Each band is regressed on this many on either side, which a scene of 8 by 8 pixels can still afford.
_REACH = 6
# The pool is measured on about this many of its pixels, which gives each band's figure to 3%.
_MOST_PIXELS = 2048
# They are kept in runs of this length, so that most still have a neighbour to be compared with.
_RUN_PIXELS = 256
# A band's noise is judged together with that of so many on either side, since few pixels say little of one alone.
_SMOOTHING_REACH = 7
# One band's own figure may be low by chance: by this much over the root of the pixels, or three standard errors.
_CHANCE = 3.5
# The darkest pixels are judged apart, since noise may fall faster with the level here than in the pool.
_DARK_SHARE = 1 / 6
# A scene that shows at least this share of the pool's noise gets the pool's. Chance alone explains that much.
_LEAST_SAME_SHARE = 0.9
# Signal that the regression leaves hides part of a fall in the noise, so a lower share is raised to this power.
_CAUTION = 1.5
# Below this share the scene is too unlike the pool to go by it, and the band is exact.
_LEAST_SHARE = 0.6
# The excess is stored in these parts of 1.
_EXCESS_PARTS = 128


@dataclass(frozen=True)
class PooledNoise:
    """The noise curves of some scenes, with what it takes to check them on another.

    Attributes
    ----------
    curves : dict of int to NoiseCurve
        By band.
    excess : ndarray of shape (n_bands,)
        How many times its noise the regression on the nearest bands left of each band. It is at least 1.
    """

    curves: dict[int, NoiseCurve]
    excess: np.ndarray

    @classmethod
    def of(
        cls, curves: dict[int, NoiseCurve], samples: np.ndarray, valid: np.ndarray, positions: np.ndarray
    ) -> "PooledNoise | None":
        """Pair the curves of some pixels with their excess, or give None if that cannot be measured."""
        n_pixels = samples.shape[1]
        kept = np.arange(n_pixels) // _RUN_PIXELS % max(n_pixels // _MOST_PIXELS, 1) == 0
        seen = _look_at(curves, samples[:, kept], valid[:, kept], positions[:, kept])
        if seen is None:
            return None
        excess = np.ones(len(samples))
        excess[seen.regression.bands] = np.maximum(seen.multiples, 1)
        return cls(curves, np.rint(excess * _EXCESS_PARTS) / _EXCESS_PARTS)

    def curves_for(
        self, samples: np.ndarray, valid: np.ndarray, positions: np.ndarray
    ) -> dict[int, NoiseCurve]:
        """Give the curves that hold for a scene: the pool's, lowered or left out where it shows less noise."""
        seen = _look_at(self.curves, samples, valid, positions)
        if seen is None:
            return {}
        bands = seen.regression.bands
        shares = seen.multiples / self.excess[bands]
        around = sliding_window_view(np.pad(shares, _SMOOTHING_REACH, "reflect"), 2 * _SMOOTHING_REACH + 1)
        by_chance = 1 + _CHANCE / np.sqrt(len(seen.regression.pixels))
        in_the_dark = trimmed_sigmas((seen.dark_errors / self.excess[bands, None]).ravel())
        # Flags stand out by the noise that they show here, which the pool's would hide.
        own_noise = shares * [self.curves[band].typical for band in bands.tolist()]
        shares = np.minimum(np.minimum(np.median(around, axis=1), by_chance * shares), in_the_dark)

        is_lossy = find_sensor_bands(seen.regression, own_noise) & (shares >= _LEAST_SHARE)
        factors = np.where(shares >= _LEAST_SAME_SHARE, 1, shares**_CAUTION)
        return {
            band: NoiseCurve(self.curves[band].levels, self.curves[band].sigmas * factor)
            for band, factor in zip(bands[is_lossy].tolist(), factors[is_lossy], strict=True)
        }

    def to_bytes(self) -> bytes:
        """Serialise the noise."""
        n_bins = np.zeros(len(self.excess), np.int64)
        # (level or sigma, band, bin)
        table = np.zeros((2, len(self.excess), MOST_BINS))
        for band, curve in self.curves.items():
            n_bins[band] = len(curve.levels)
            table[:, band, : n_bins[band]] = curve.levels, curve.sigmas
        numbers = packing.pack_integers(n_bins, self.excess * _EXCESS_PARTS)
        return packing.join([numbers, packing.deflate(packing.shuffle_bytes(table))])

    @classmethod
    def from_bytes(cls, data: bytes, n_bands: int) -> "PooledNoise":
        """Read what ``to_bytes`` wrote."""
        numbers, deflated = packing.split(data, 2)
        n_bins, excess = packing.unpack_integers(numbers, (n_bands,), (n_bands,))
        packing.within(n_bins, 0, MOST_BINS, "the length of a noise curve")
        packing.within(excess, _EXCESS_PARTS, np.inf, "the excess of a noise curve")
        count = 2 * n_bands * MOST_BINS
        table = packing.unshuffle_bytes(packing.inflate(deflated, 8 * count), "f8", count)
        table = table.reshape(2, n_bands, MOST_BINS)
        curves = {band: NoiseCurve(*table[:, band, :n]) for band, n in enumerate(n_bins.tolist()) if n}
        return cls(curves, excess / _EXCESS_PARTS)


class _Seen(NamedTuple):
    """What the regression on the nearest bands leaves of some pixels, in multiples of the noise of some curves.

    ``multiples`` (band) is the standard deviation of the part that also changes between neighbours, and
    ``dark_errors`` (band, pixel) are the magnitudes of the errors in the darkest pixels.
    """

    regression: Regression
    multiples: np.ndarray
    dark_errors: np.ndarray


def _look_at(
    curves: dict[int, NoiseCurve], samples: np.ndarray, valid: np.ndarray, positions: np.ndarray
) -> _Seen | None:
    """Compare the noise of some pixels with the curves, or give None where noise cannot be told from signal."""
    valid = valid & np.isin(np.arange(len(samples)), list(curves))[:, None]
    regression = regress_bands(samples, valid, _REACH)
    if regression is None:
        return None
    scales = regression.scales[:, None]
    levels = samples[np.ix_(regression.bands, regression.pixels)] - regression.errors * scales
    noise = np.array([curves[band].at(row) for band, row in zip(regression.bands, levels, strict=True)])
    per_noise = (scales / noise).astype(np.float32)

    errors = np.abs(regression.errors) * regression.freedom * per_noise
    changes = changes_to_neighbours(samples, valid, positions, regression)
    error_changes = (regression.coefficients * regression.freedom).astype(np.float32) @ changes
    between_neighbours = trimmed_sigmas(np.abs(np.concatenate([changes, error_changes])) * per_noise)
    multiples = np.minimum(trimmed_sigmas(errors), NEIGHBOUR_ALLOWANCE * between_neighbours.min(axis=0))
    brightness = regression.values.mean(axis=0)
    return _Seen(regression, multiples, errors[:, brightness <= np.quantile(brightness, _DARK_SHARE)])
