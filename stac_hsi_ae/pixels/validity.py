"""Which samples hold a measurement."""

from typing import NamedTuple

import numpy as np

# With fewer bands than this, a real spectrum is flat too often to be taken for fill.
FEWEST_BANDS_FOR_FILL = 4


def valid_samples(
    samples: np.ndarray, nodata: float | np.generic | None = None, mask: np.ndarray | None = None
) -> np.ndarray | None:
    """Find the samples that are finite, are not nodata and are not masked.

    Parameters
    ----------
    samples : ndarray
        Values as stored, in any shape.
    nodata : float or NumPy scalar, optional
        The value that marks a missing sample. A Python float is compared in the samples' own precision.
    mask : ndarray of bool, optional
        True where samples may be valid. It is broadcast against ``samples``.

    Returns
    -------
    ndarray of bool or None
        True for each valid sample. None stands for "all are valid", which spares callers the array.
    """
    valid = np.isfinite(samples) if samples.dtype.kind == "f" else None
    if nodata is not None and np.isfinite(nodata):
        with np.errstate(over="ignore"):  # a nodata beyond float32 becomes infinity, which is invalid anyway
            is_data = samples != nodata
        valid = is_data if valid is None else np.logical_and(valid, is_data, out=valid)
    if mask is not None and not mask.all():
        valid = np.broadcast_to(mask, samples.shape).copy() if valid is None else valid & mask
    return None if valid is None or valid.all() else valid


class Border(NamedTuple):
    """The stored ``values`` that each pixel of an undeclared border has in some ``bands``."""

    bands: np.ndarray
    values: np.ndarray

    def holds(self, samples: np.ndarray) -> np.ndarray:
        """Find the border's pixels among samples of shape (n_bands, ...), in the shape of one band."""
        middle = len(self.bands) // 2
        found = samples[self.bands[middle]] == self.values[middle]
        found[found] = (samples[:, found][self.bands] == self.values[:, None]).all(axis=0)
        return found


def undeclared_fill(samples: np.ndarray, border: Border | None = None) -> np.ndarray:
    """Find the pixels of a border that the file does not declare as nodata.

    Such a pixel has one value of zero or less, such as 0 or -9999, in every band, or else the spectrum of
    ``border``.

    Parameters
    ----------
    samples : ndarray of shape (n_bands, ...)
        Values as stored.
    border : Border, optional
        What ``scene.screening.find_border`` found in the scene.

    Returns
    -------
    ndarray of bool
        True for each such pixel, in the shape of one band.
    """
    if border is not None:
        return undeclared_fill(samples) | border.holds(samples)
    if len(samples) < FEWEST_BANDS_FOR_FILL:
        return np.zeros(samples.shape[1:], bool)
    # Two bands rule out nearly every pixel, so that most scenes never need the pass over all bands.
    candidates = (samples[0] <= 0) & (samples[0] == samples[-1])
    if not candidates.any():
        return candidates
    return candidates & (samples == samples[0]).all(axis=0)
