"""The search for the setting at which an RMSE meets its target."""

import numpy as np


def next_setting(tried: list[tuple[float, float]], target: float) -> float:
    """What to try after these (setting, RMSE), on the view that the RMSE grows as a power of the setting."""
    settings, errors = np.log([(setting, max(rmse, target / 4) / target) for setting, rmse in tried]).T
    below, above = np.flatnonzero(errors <= 0), np.flatnonzero(errors > 0)
    if len(below) and len(above):
        low, high = below[errors[below].argmax()], above[errors[above].argmin()]
        share = np.clip(errors[low] / (errors[low] - errors[high]), 0.05, 0.95)
        return float(np.exp(settings[low] + share * (settings[high] - settings[low])))
    slope = 0.8
    if len(tried) > 1 and abs(settings[-1] - settings[-2]) > 1e-3:
        slope = np.clip((errors[-1] - errors[-2]) / (settings[-1] - settings[-2]), 0.1, 4)
    return float(np.exp(settings[-1] - np.clip(errors[-1] / slope, -1, 1)))
