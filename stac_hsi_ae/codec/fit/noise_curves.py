"""Each band's noise as a function of its level. See "The default" in docs/error-bounds.md."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec.fit.noise import Regression, regress_bands
from stac_hsi_ae.codec.fit.spectrum import find_sensor_bands

# A line of pixels in each direction keeps ``a * row + b * column`` constant. These are the pairs (a, b).
_DIRECTIONS = ((1, 0), (0, 1), (1, 1), (1, -1))
# How far back in its line a pixel's neighbour lies, in order of preference. Resampling shares noise between
# adjacent pixels, but hardly between those that are two apart, whereas a detector's offset is the same for all.
_NEIGHBOUR_SHIFTS = (2, -2, 1, -1)
# Differences between neighbours may show this many times less noise than the regression without lowering the
# estimate, since the least of several estimates is too low by chance. It is tuned.
_NEIGHBOUR_ALLOWANCE = 1.15
# Errors that change this many times less than noise would, in every direction, are smooth signal.
_SMOOTH_RATIO = 2

# The quantiles of a band's level that part its bins. They are closest at the dark end, where noise changes fastest.
_BIN_QUANTILES = np.array([1 / 48, 1 / 12, 1 / 4, 1 / 2, 3 / 4, 11 / 12])
# A bin of this many samples gives the noise to about 8%.
_FEWEST_IN_BIN = 150
# The noise is measured by the mean of this share of the magnitudes, the smallest. Like a median that ignores
# fires and glints, and unlike one it is not confined to whole numbers.
_KEPT_SHARE = 0.75
# That mean for a normal law of standard deviation 1.
_KEPT_MEAN = 0.5149


@dataclass(frozen=True)
class NoiseCurve:
    """The noise of one band, measured in bins of its level. Between them its variance is linear in the level.

    Attributes
    ----------
    levels : ndarray of shape (n_bins,)
        The median of each bin in stored units, in ascending order.
    sigmas : ndarray of shape (n_bins,)
        The standard deviation of the noise there. It is above zero, and never falls.
    """

    levels: np.ndarray
    sigmas: np.ndarray

    @property
    def typical(self) -> float:
        """The noise at about the band's median."""
        return float(np.median(self.sigmas))


def estimate_noise_curves(
    samples: np.ndarray, valid: np.ndarray, positions: np.ndarray, saturation: np.ndarray
) -> dict[int, NoiseCurve]:
    """Estimate the noise of each band at each level, as what other bands and neighbours both fail to explain.

    Parameters
    ----------
    samples : ndarray of shape (n_bands, n_pixels)
        Pixels in the order of the raster, without repeats.
    valid : ndarray of bool in the same shape
        Which samples count.
    positions : ndarray of int of shape (2, n_pixels)
        The row and the column of each pixel.
    saturation : ndarray of shape (n_bands,)
        The value from which on each band's samples show no noise.

    Returns
    -------
    dict
        The curves by band. A band without sensor noise has none, nor has one whose noise is in doubt.
    """
    regression = regress_bands(samples, valid)
    if regression is None:
        return {}
    changes = _changes_to_neighbours(samples, valid, positions, regression)
    # (direction, band, pixel): how the regression's errors change.
    error_changes = regression.coefficients.astype(np.float32) @ changes
    curves = {}
    for row, band in enumerate(regression.bands.tolist()):
        stored = samples[band, regression.pixels].astype(np.float64)
        errors = regression.errors[row] * regression.scales[row]
        # Bins of the samples themselves would gather the largest noise at both ends.
        levels = stored - errors
        order = np.argsort(levels)
        order = order[stored[order] < saturation[band]]
        if len(order) < _FEWEST_IN_BIN:
            continue
        series = np.vstack(
            [regression.errors[row], error_changes[:, row], changes[:2, row]], dtype=np.float32
        )
        bins = _bins(len(order))
        magnitudes = np.abs(series.take(order, axis=1))
        # (bin, series)
        sigmas = np.array([_trimmed_sigmas(magnitudes[:, part]) for part in bins]) * regression.scales[row]
        sigmas[:, : 1 + len(_DIRECTIONS)] *= regression.freedom
        overall = np.median(sigmas, axis=0)
        if _SMOOTH_RATIO * overall[1 : 1 + len(_DIRECTIONS)].max() < overall[0]:
            continue
        noise = np.minimum(sigmas[:, 0], _NEIGHBOUR_ALLOWANCE * sigmas[:, 1:].min(axis=1))
        # No level gets more noise than a brighter one shows.
        noise = np.minimum.accumulate(noise[::-1])[::-1]
        middles = levels[order[[(part.start + part.stop) // 2 for part in bins]]]
        if noise[-1] > 0:
            curves[band] = NoiseCurve(middles[noise > 0], noise[noise > 0])
    noise = np.array([curves[band].typical if band in curves else 0 for band in regression.bands])
    return {band: curves[band] for band in regression.bands[find_sensor_bands(regression, noise)].tolist()}


def _changes_to_neighbours(
    samples: np.ndarray, valid: np.ndarray, positions: np.ndarray, regression: Regression
) -> np.ndarray:
    """Subtract from each of the regression's pixels its neighbour, as float32 (direction, band, pixel).

    The differences are scaled as the regression's values are, and so that pure noise keeps its size.
    """
    complete = np.flatnonzero(valid[regression.bands].all(axis=0))
    chosen = np.searchsorted(complete, regression.pixels)
    rows, columns = positions[:, complete]
    samples = samples[regression.bands]
    own = samples.take(regression.pixels, axis=1)
    changes = np.empty((len(_DIRECTIONS), *own.shape), np.float32)
    for change, (a, b) in zip(changes, _DIRECTIONS, strict=True):
        neighbours = complete[_neighbours_in_line(a * rows + b * columns)[chosen]]
        differences = np.subtract(own, samples.take(neighbours, axis=1), dtype=np.float64)
        np.divide(differences, np.sqrt(2) * regression.scales[:, None], out=change, casting="same_kind")
    return changes


def _neighbours_in_line(lines: np.ndarray) -> np.ndarray:
    """Choose a neighbour for each pixel among those with the same number in ``lines``, or else in the next line."""
    order = np.argsort(lines, kind="stable")
    in_order = lines[order]
    chosen = np.roll(order, 1)
    for shift in reversed(_NEIGHBOUR_SHIFTS):
        chosen = np.where(np.roll(in_order, shift) == in_order, np.roll(order, shift), chosen)
    neighbours = np.empty_like(order)
    neighbours[order] = chosen
    return neighbours


def _bins(n_samples: int) -> list[slice]:
    """Cut sorted samples at the quantiles, leaving out each cut that would make a bin too small."""
    cuts = [0]
    for cut in (n_samples * _BIN_QUANTILES).astype(int).tolist():
        if min(cut - cuts[-1], n_samples - cut) >= _FEWEST_IN_BIN:
            cuts.append(cut)
    return [slice(start, stop) for start, stop in zip(cuts, [*cuts[1:], n_samples], strict=True)]


def _trimmed_sigmas(magnitudes: np.ndarray) -> np.ndarray:
    """Estimate the standard deviation of each row from the smaller ones of its magnitudes."""
    n_kept = int(_KEPT_SHARE * magnitudes.shape[1])
    return np.partition(magnitudes, n_kept, axis=1)[:, :n_kept].mean(axis=1) / _KEPT_MEAN
