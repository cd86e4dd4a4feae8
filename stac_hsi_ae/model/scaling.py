"""The scaling by noise: what each band is divided by before its squared error counts."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from stac_hsi_ae.errors import HsiAeError

# No scaling, one by the noise that is estimated from the pixels, or one by each band's given noise.
ScalingLike: TypeAlias = Literal["noise"] | ArrayLike | None

# The regression needs this many more pixels than bands. The noise is then known to about a sixth.
_LEAST_SPARE_PIXELS = 20
# A mix of standardised bands with less variance than this is a copy or an interpolation, and holds no noise.
_DEPENDENT_VARIANCE = 1e-9
# If every band keeps more than this share of its variance, the bands do not explain each other.
_MOST_UNEXPLAINED = 0.5


def check_scaling(scaling: object) -> ScalingLike:
    """Give each band's noise as a tuple, pass on None and ``"noise"``, and refuse anything else."""
    if scaling is None:
        return None
    refusal = HsiAeError(f"`scaling` must be None, 'noise' or each band's noise from 0, not {scaling!r:.60}")
    if isinstance(scaling, str):
        if scaling != "noise":
            raise refusal
        return "noise"
    try:
        noise = np.asarray(scaling, np.float64)
    except (TypeError, ValueError):
        raise refusal from None
    if noise.ndim != 1 or (noise < 0).any() or np.isinf(noise).any():
        raise refusal
    return tuple(np.nan_to_num(noise).tolist())


def noise_from_covariance(covariance: np.ndarray, n_pixels: int) -> np.ndarray:
    """Estimate each band's noise as what a regression on all the other bands leaves of it.

    Parameters
    ----------
    covariance : ndarray of shape (n_bands, n_bands)
        The covariance of bands that all vary.
    n_pixels : int
        The number of pixels that it was measured on.

    Returns
    -------
    ndarray of shape (n_bands,)
        Standard deviations. They are all 0 where noise cannot be told from signal: with too few pixels,
        without noise, or with bands that do not explain each other, such as principal components.
    """
    n_bands = len(covariance)
    unknown = np.zeros(n_bands)
    if not n_bands or n_pixels - n_bands < _LEAST_SPARE_PIXELS:
        return unknown
    spreads = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / spreads / spreads[:, None])
    # A copy would predict its band with the noise, which would so seem to be zero and take all the weight.
    independent = variances > _DEPENDENT_VARIANCE
    if 2 * np.count_nonzero(independent) < n_bands:
        return unknown
    # The diagonal of an inverse correlation matrix is one over the share of variance that regression leaves.
    precisions = axes[:, independent] ** 2 @ (1 / variances[independent])
    unexplained = np.minimum(n_pixels / (n_pixels - n_bands) / precisions, 1)
    return spreads * np.sqrt(unexplained) if unexplained.min() <= _MOST_UNEXPLAINED else unknown


def fill_unknown(noise: np.ndarray) -> np.ndarray:
    """Give the bands whose noise is 0 the median of the others, or all bands 1 if there are no others."""
    known = noise > 0
    return np.where(known, noise, np.median(noise[known]) if known.any() else 1.0)
