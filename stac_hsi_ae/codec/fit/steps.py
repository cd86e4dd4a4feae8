"""Turns each band's noise curve into a staircase of bounds, and the staircases into a table of steps."""

import math
from typing import NamedTuple

import numpy as np

from stac_hsi_ae.codec.fit.lattice import steps_within
from stac_hsi_ae.codec.fit.noise_curves import NoiseCurve
from stac_hsi_ae.codec.lattice import LEVEL_LIMIT, Lattice
from stac_hsi_ae.codec.stages.steps import MAX_EDGES, StepTable

# The noise grows by at most this factor along one stair, whose bound is that of its middle. It is tuned.
_STAIR_RATIO = 1.3
# Noise alone takes samples this many standard deviations below the darkest bin, so its noise holds that far.
_NOISE_REACH = 4
# Further down the noise is not measured. These stairs, as shares of that bin's noise, follow its assumed fall.
_DARK_SHARES = np.array([0, 0.35, 0.7])
# A bound below this share of a band's size is about as fine as its levels or a float32, and the band is kept exactly.
_FINEST_SHARE = 2.0**-20
# Rounding to three digits can add half a percent, so that much is taken off first.
_BEFORE_ROUNDING = 0.995


class Staircase(NamedTuple):
    """A band's bounds (n_edges + 1), which never fall, and the values (n_edges) at which each next one starts."""

    edges: np.ndarray
    bounds: np.ndarray


def fit_staircase(curve: NoiseCurve, multiple: float, integral: bool, lowest: float) -> Staircase | None:
    """Set a band's bounds to a multiple of its noise, or give None if the band is to be exact.

    Parameters
    ----------
    curve : NoiseCurve
    multiple : float
        The bound in standard deviations of the noise.
    integral : bool
        Whether the band holds integers, whose bounds are rounded down to integers.
    lowest : float
        A value that no sample of the scene is below, which may be minus infinity.
    """
    darkest = curve.sigmas[0]
    if multiple * darkest < _FINEST_SHARE * np.abs(curve.levels).max():
        return None
    # The noise counts that of the darkest bin from here on, so that no square overflows.
    growth = curve.sigmas / darkest
    n_stairs = math.ceil(math.log(growth[-1], _STAIR_RATIO))
    n_stairs = min(max(n_stairs, 1), MAX_EDGES + 1 - len(_DARK_SHARES))
    ends = np.geomspace(1, growth[-1], n_stairs + 1)
    measured_edges = np.interp(ends[1:-1] ** 2, growth**2, curve.levels)

    # In the dark the variance falls to zero at the value zero, as that of shot noise does, or sooner if the
    # measured bins point that way, as under a dark offset.
    start = curve.levels[0] - _NOISE_REACH * darkest
    fall = max(start, _NOISE_REACH * darkest)
    if growth[-1] > 1:
        pointed = (curve.levels[-1] - curve.levels[0]) / (growth[-1] ** 2 - 1)
        fall = min(fall, max(pointed, _NOISE_REACH * darkest))
    dark_edges = start - fall * (1 - np.append(_DARK_SHARES[1:], 1) ** 2)

    edges = np.concatenate([dark_edges, measured_edges])
    bounds = multiple * darkest * np.concatenate([_DARK_SHARES, np.sqrt(ends[:-1] * ends[1:])])
    bounds = np.floor(bounds) if integral else _to_three_digits(bounds)
    first = np.count_nonzero(edges <= lowest)
    return Staircase(edges[first:], bounds[first:])


def fit_step_table(
    staircases: dict[int, Staircase], lattice: Lattice, integral: np.ndarray
) -> tuple[np.ndarray, StepTable]:
    """Convert the staircases, by band, to each band's lowest step and a table whose margins are still 0."""
    n_bands = len(lattice.units)
    lowest_steps = np.ones(n_bands, np.int64)
    edges, rises = np.zeros((2, n_bands, MAX_EDGES), np.int64)
    for band, staircase in staircases.items():
        unit = lattice.units[band]
        steps = steps_within(staircase.bounds, unit, integral[band])
        lowest_steps[band] = steps[0]
        rising = np.flatnonzero(np.diff(steps))
        edges[band, : len(rising)] = np.clip(
            np.ceil(staircase.edges[rising] / unit), -LEVEL_LIMIT, LEVEL_LIMIT
        )
        rises[band, : len(rising)] = np.diff(steps)[rising]
    used = rises.any(axis=0)
    return lowest_steps, StepTable(edges[:, used].copy(), rises[:, used].copy(), np.zeros(n_bands, np.int64))


def _to_three_digits(bounds: np.ndarray) -> np.ndarray:
    """Round bounds down to numbers that are short in the Item."""
    return np.array([float(f"{bound * _BEFORE_ROUNDING:.3g}") for bound in bounds])
