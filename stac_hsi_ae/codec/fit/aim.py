"""The search for the setting at which an RMSE meets its target."""

import numpy as np

# An RMSE counts as at least this share of the target, since one of zero has no logarithm.
_LOWEST_RMSE = 1 / 4
# A new setting stays this share of the bracket away from its ends, so that the bracket always shrinks.
_BRACKET_MARGIN = 0.05
# The power by which the RMSE is taken to grow until two trials measure it. A plain quantiser's is 1, and axes
# that are not coded add an error that does not grow at all.
_USUAL_POWER = 0.8
# A measured power is kept in this range, since two trials that are close can give any.
_LOWEST_POWER = 0.1
_HIGHEST_POWER = 4
# Two settings whose logarithms differ by less than this measure no power.
_LEAST_CHANGE = 1e-3
# Without a bracket, the setting's logarithm moves by at most this.
_LARGEST_CHANGE = 1


def next_setting(tried: list[tuple[float, float]], target: float, power: float = _USUAL_POWER) -> float:
    """Propose the next setting by the secant method, assuming that the RMSE grows as a power of the setting.

    Parameters
    ----------
    tried : list of (setting, RMSE)
        One or more trials, in their order.
    target : float
        The RMSE to aim for.
    power : float, optional
        The power to assume until two trials measure it.
    """
    ratios = [(setting, max(rmse, target * _LOWEST_RMSE) / target) for setting, rmse in tried]
    settings, misses = np.log(ratios).T
    below, above = np.flatnonzero(misses <= 0), np.flatnonzero(misses > 0)
    if len(below) and len(above):
        low = below[misses[below].argmax()]
        high = above[misses[above].argmin()]
        share = np.clip(misses[low] / (misses[low] - misses[high]), _BRACKET_MARGIN, 1 - _BRACKET_MARGIN)
        return float(np.exp(settings[low] + share * (settings[high] - settings[low])))
    if len(tried) > 1 and abs(settings[-1] - settings[-2]) > _LEAST_CHANGE:
        measured = (misses[-1] - misses[-2]) / (settings[-1] - settings[-2])
        power = np.clip(measured, _LOWEST_POWER, _HIGHEST_POWER)
    return float(np.exp(settings[-1] - np.clip(misses[-1] / power, -_LARGEST_CHANGE, _LARGEST_CHANGE)))
