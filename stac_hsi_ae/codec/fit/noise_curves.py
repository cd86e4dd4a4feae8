"""Each band's noise as a function of its level. See "The default" in docs/error-bounds.md."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec.fit.noise import Regression, regress_bands
from stac_hsi_ae.codec.fit.rounding import shortened
from stac_hsi_ae.codec.fit.spectrum import find_sensor_bands

# A line of pixels in each direction keeps ``a * row + b * column`` constant. These are the pairs (a, b).
_DIRECTIONS = ((1, 0), (0, 1), (1, 1), (1, -1))
# How far back in its line a pixel's neighbour lies, in order of preference. Resampling shares noise between
# adjacent pixels, but hardly between those that are two apart, whereas a detector's offset is the same for all.
_NEIGHBOUR_SHIFTS = (2, -2, 1, -1)
# Differences between neighbours may show this many times less noise than the regression without lowering the
# estimate, since the least of several estimates is too low by chance. It is tuned.
NEIGHBOUR_ALLOWANCE = 1.15
# Errors that change by less than this share of what noise would, in every direction, are smooth signal.
_SMOOTH_SHARE = 0.5
# Those that change by less than this share in one direction hold a fixed pattern, such as the detectors' offsets.
_PATTERN_SHARE = 0.75

# The quantiles of a band's level that part its bins. They are closest at the dark end, where noise changes fastest.
_BIN_QUANTILES = np.array([1 / 48, 1 / 12, 1 / 4, 1 / 2, 3 / 4, 11 / 12])
MOST_BINS = len(_BIN_QUANTILES) + 1
# A bin of this many samples gives the noise to about 8%.
_FEWEST_IN_BIN = 150
# So no bin is given more than this many times the noise that it shows.
_MOST_CHANCE = 1.1
# The noise is measured by the mean of this share of the magnitudes, the smallest. Like a median that ignores
# fires and glints, and unlike one it is not confined to whole numbers.
_KEPT_SHARE = 0.75
# That mean for a normal law of standard deviation 1.
_KEPT_MEAN = 0.5149
# A curve's levels are multiples of about this share of its least noise, so that it is short to store.
_LEVEL_RESOLUTION = 1 / 4
# Its noise has this many significant bits.
_SIGMA_DIGITS = 8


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

    def at(self, levels: np.ndarray) -> np.ndarray:
        """Interpolate the noise at some levels. Beyond the outer bins it is taken to stay as it is."""
        darkest = self.sigmas[0]
        return darkest * np.sqrt(np.interp(levels, self.levels, (self.sigmas / darkest) ** 2))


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
    changes = changes_to_neighbours(samples, valid, positions, regression)
    # (direction, band, pixel): how the regression's errors change.
    error_changes = regression.coefficients.astype(np.float32) @ changes
    mixing = _mixing_factors(regression, error_changes)
    curves = {}
    for row, band in enumerate(regression.bands.tolist()):
        stored = samples[band, regression.pixels].astype(np.float64)
        # Bins of the samples themselves would gather the largest noise at both ends.
        levels = stored - regression.errors[row] * regression.scales[row]
        order = np.argsort(levels)
        # Samples that were clipped at either end show no noise.
        is_unclipped = (stored > stored.min()) & (stored < saturation[band])
        order = order[is_unclipped[order]]
        if len(order) < _FEWEST_IN_BIN:
            continue
        series = np.vstack([regression.errors[row], error_changes[:, row], changes[:, row]], dtype=np.float32)
        magnitudes, bins = np.abs(series.take(order, axis=1)), _bins(len(order))
        sigmas = np.array([trimmed_sigmas(magnitudes[:, part]) for part in bins]).T * regression.scales[row]
        of_errors, of_error_changes, of_changes = np.split(sigmas, [1, 1 + len(_DIRECTIONS)])
        noise = _least_noise(
            of_errors[0] * regression.freedom, of_error_changes * regression.freedom, of_changes, mixing[row]
        )
        middles = levels[order[[(part.start + part.stop) // 2 for part in bins]]]
        if noise.any():
            curves[band] = _rounded_curve(middles[noise > 0], noise[noise > 0])
    typical = np.array([curves[band].typical if band in curves else 0 for band in regression.bands])
    return {band: curves[band] for band in regression.bands[find_sensor_bands(regression, typical)].tolist()}


def _rounded_curve(levels: np.ndarray, sigmas: np.ndarray) -> NoiseCurve:
    unit = shortened(sigmas[:1] * _LEVEL_RESOLUTION, 1, np.floor)
    return NoiseCurve(np.rint(levels / unit) * unit, shortened(sigmas, _SIGMA_DIGITS, np.rint))


def _least_noise(
    of_errors: np.ndarray, of_error_changes: np.ndarray, of_changes: np.ndarray, mixing: float
) -> np.ndarray:
    """Combine one band's standard deviations into its noise in each bin.

    They are those of the regression's errors (bin), and of the changes between neighbours (direction, bin) of those
    errors and of the samples.
    """
    by_direction, unexplained = np.median(of_error_changes, axis=1), np.median(of_errors)
    if by_direction.max() < _SMOOTH_SHARE * unexplained:
        return np.zeros_like(of_errors)
    if by_direction.min() < _PATTERN_SHARE * unexplained:
        between_neighbours = np.minimum(of_error_changes / mixing, of_changes)
    else:
        between_neighbours = NEIGHBOUR_ALLOWANCE * np.minimum(of_error_changes, of_changes)
    noise = np.minimum(of_errors, between_neighbours.min(axis=0))
    # Where the noise seems to fall as the level rises, the bins meet halfway, as far as chance explains it.
    halfway = (np.maximum.accumulate(noise) + _lower_to_rising(noise)) / 2
    return _lower_to_rising(np.minimum(halfway, _MOST_CHANCE * noise))


def _lower_to_rising(values: np.ndarray) -> np.ndarray:
    """Lower each value to the least of those from it on."""
    return np.minimum.accumulate(values[::-1])[::-1]


def _mixing_factors(regression: Regression, error_changes: np.ndarray) -> np.ndarray:
    """Estimate by what factor the other bands' noise inflates each band's errors.

    The factor is large where the regression has bent itself to a fixed pattern.
    """
    sizes = np.array([np.abs(change).mean(axis=1) for change in error_changes]).min(axis=0).astype(np.float64)
    mixed = np.sqrt(regression.coefficients**2 @ sizes**2)
    return np.divide(mixed, sizes, out=np.ones_like(mixed), where=sizes > 0)


def changes_to_neighbours(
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


def trimmed_sigmas(magnitudes: np.ndarray) -> np.ndarray:
    """Estimate the standard deviation of each row from the smaller ones of its magnitudes."""
    n_kept = int(_KEPT_SHARE * magnitudes.shape[-1])
    return np.partition(magnitudes, n_kept, axis=-1)[..., :n_kept].mean(axis=-1) / _KEPT_MEAN
