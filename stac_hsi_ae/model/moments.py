"""The mean and the principal axes of the training pixels, from one pass in float64."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from stac_hsi_ae.engine import Blocks
from stac_hsi_ae.engine.base import add_up
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.blocks import split_pixels
from stac_hsi_ae.model.imputation import imputation_loadings, impute
from stac_hsi_ae.model.sampling import DriverSample, TrainTestSplit
from stac_hsi_ae.model.scaling import ScalingLike, fill_unknown, noise_from_covariance
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels

_FIRST_ESTIMATE_PIXELS = 4096  # of the driver's sample, for a first mean and for the imputation
_IMPUTATION_ROUNDS = 6  # of imputing and fitting again, before the pass over all pixels
_MAX_EXPONENT = 1000  # keeps the unit within float64
_MIN_EXPONENT = -900  # a narrower range is left to vanish when squared, since weights for it would overflow
_ROUNDING_SHARE = 1e-12  # a variance below this share of the mean square is only rounding error
_DEFAULT_VARIANCE_SHARE = 0.99  # what the components must hold where the user names no number
_DEFAULT_COMPONENT_RANGE = (4, 32)  # the fewest and the most components that this may lead to


@dataclass(frozen=True, eq=False)
class Centring:
    """Maps the live bands of pixels to ``(value - centre) / unit``, with missing samples estimated.

    Attributes
    ----------
    live : ndarray of int of shape (n_live,)
        The indices of the bands to use.
    centre : ndarray of shape (n_live,)
        The value to subtract, in stored units.
    unit : float
        A power of two near the widest range of a band, so that squares neither overflow nor vanish.
    loadings : ndarray of shape (n_live, rank)
        What ``impute`` needs.
    """

    live: np.ndarray
    centre: np.ndarray
    unit: float
    loadings: np.ndarray

    @classmethod
    def from_ranges(cls, statistics: BandStatistics, live: np.ndarray) -> Self:
        """Centre each band on the middle of its range."""
        # Halving first keeps the sum and the difference from overflowing.
        half_low, half_high = statistics.low[live] / 2, statistics.high[live] / 2
        _, exponent = np.frexp((half_high - half_low).max())
        unit = 2.0 ** min(int(exponent), _MAX_EXPONENT) if exponent >= _MIN_EXPONENT else 1.0
        return cls(live, half_low + half_high, unit, np.zeros((len(live), 0)))

    def __call__(self, pixels: Pixels) -> np.ndarray:
        """Give the centred pixels as float64, of shape (n_pixels, n_live)."""
        bands = slice(None) if len(self.live) == pixels.values.shape[1] else self.live
        with np.errstate(over="ignore", invalid="ignore"):  # invalid samples may hold anything
            centred = pixels.values[:, bands].astype(np.float64)
            centred -= self.centre
            centred *= 1 / self.unit
        if pixels.valid is not None:
            impute(centred, pixels.valid[:, bands], self.loadings)
        return centred


@dataclass(frozen=True, eq=False)
class Moments:
    """The number of some centred pixels, their sum, and the sum of their outer products."""

    n_pixels: int
    total: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, centring: Centring, pixels: Pixels) -> Self:
        """Measure one block of pixels."""
        centred = centring(pixels)
        return cls(len(centred), centred.sum(axis=0), centred.T @ centred)

    @property
    def covariance(self) -> np.ndarray:
        """The covariance of the bands, of shape (n_live, n_live)."""
        mean = self.total / self.n_pixels
        return self.scatter / self.n_pixels - np.outer(mean, mean)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.n_pixels + other.n_pixels, self.total + other.total, self.scatter + other.scatter)


@dataclass(frozen=True, eq=False)
class PrincipalAxes:
    """The result of a principal component analysis of ``centring(pixels) / relative_scale``.

    Attributes
    ----------
    centring : Centring
        Centres pixels on their mean.
    n_pixels : int
        The number of pixels analysed.
    variances : ndarray of shape (n_live,)
        The variance along each axis, falling, in ``unit`` squared.
    axes : ndarray of shape (n_live, n_live)
        The axes, as columns.
    scale : ndarray of shape (n_live,)
        What each band is divided by, in stored units. Without a scaling it is all ones.
    """

    centring: Centring
    n_pixels: int
    variances: np.ndarray
    axes: np.ndarray
    scale: np.ndarray

    @property
    def relative_scale(self) -> np.ndarray:
        """The scale over its smallest entry. Dividing by this cannot overflow."""
        return self.scale / self.scale.min()

    @property
    def unit(self) -> float:
        """The factor from the scores of this analysis to those of ``pixels / scale``."""
        return self.centring.unit / float(self.scale.min())

    @classmethod
    def from_moments(cls, centring: Centring, moments: Moments) -> Self:
        """Decompose the covariance of pixels whose moments were measured under ``centring``."""
        variances, axes = _decompose(moments.covariance)
        centre = centring.centre + moments.total / moments.n_pixels * centring.unit
        on_mean = replace(centring, centre=centre, loadings=imputation_loadings(axes, variances))
        return cls(on_mean, moments.n_pixels, variances, axes, scale=np.ones(len(axes)))

    def scaled(self, scale: np.ndarray, moments: Moments) -> Self:
        """Analyse the same pixels with each band divided by ``scale``. Imputation stays in stored units."""
        rescaled = replace(self, scale=scale)
        divisors = rescaled.relative_scale
        variances, axes = _decompose(moments.covariance / divisors / divisors[:, None])
        return replace(rescaled, variances=variances, axes=axes)

    def scale_of_all(self, n_bands: int) -> np.ndarray:
        """Give the scale for all ``n_bands``, with 1 for those that are not analysed."""
        scale = np.ones(n_bands)
        scale[self.centring.live] = self.scale
        return scale

    def count_components(self, wanted: int | float | None) -> int:
        """Turn a count, a share of the variance or None into a count of at most the number of axes."""
        if wanted is None:
            wanted = int(np.clip(self.count_components(_DEFAULT_VARIANCE_SHARE), *_DEFAULT_COMPONENT_RANGE))
        elif isinstance(wanted, float):
            cumulative = np.cumsum(self.variances)
            wanted = 1 + int(np.count_nonzero(cumulative < wanted * cumulative[-1]))
        return min(wanted, len(self.variances))


def find_principal_axes(
    blocks: Blocks,
    statistics: BandStatistics,
    live: np.ndarray,
    sample: DriverSample,
    split: TrainTestSplit,
    scaling: ScalingLike = None,
) -> PrincipalAxes:
    """Analyse the bands ``live`` of all training pixels, on the driver if its sample holds them all.

    ``scaling`` must have passed ``check_scaling``.
    """
    n_bands = len(statistics.counts)
    if isinstance(scaling, tuple) and len(scaling) != n_bands:
        raise HsiAeError(f"`scaling` gives the noise of {len(scaling)} bands, but the pixels have {n_bands}")
    centring = _first_centring(statistics, live, sample.train[:_FIRST_ESTIMATE_PIXELS])
    if sample.has_all_training_pixels:
        moments = add_up(Moments.of(centring, block) for block in split_pixels(sample.train))
    else:
        moments = blocks.sum(partial(_training_moments, centring, split))
    principal = PrincipalAxes.from_moments(centring, moments)
    if scaling is None:
        return principal
    noise = (
        _estimate_noise(moments, centring, statistics)
        if isinstance(scaling, str)
        else np.array(scaling)[live]
    )
    return principal.scaled(fill_unknown(noise), moments)


def _decompose(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the falling variances of the principal axes, and the axes as columns."""
    variances, axes = np.linalg.eigh(covariance)
    variances, axes = np.maximum(variances[::-1], 0), axes[:, ::-1]
    # The largest entry of each axis is made positive, as in scikit-learn.
    return variances, axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])


def _estimate_noise(moments: Moments, centring: Centring, statistics: BandStatistics) -> np.ndarray:
    """Estimate the noise of the bands of ``centring`` in stored units. It is 0 where it is not known."""
    covariance = moments.covariance
    varies = np.diag(covariance) > _ROUNDING_SHARE * np.diag(moments.scatter) / moments.n_pixels
    varies &= statistics.live()[centring.live]
    noise = np.zeros(len(covariance))
    noise[varies] = noise_from_covariance(covariance[np.ix_(varies, varies)], moments.n_pixels)
    # Imputed samples hold no noise, so a band with gaps would seem cleaner than it is.
    valid_share = statistics.counts[centring.live] / statistics.n_pixels
    return noise / np.sqrt(valid_share) * centring.unit


def _first_centring(statistics: BandStatistics, live: np.ndarray, pixels: Pixels) -> Centring:
    """Find a centre near the mean, which keeps the sums of squares accurate, and loadings for imputing."""
    centring = Centring.from_ranges(statistics, live)
    counts = len(pixels) if pixels.valid is None else np.maximum(pixels.valid[:, live].sum(axis=0), 1)
    mean = centring(pixels).sum(axis=0) / counts
    centring = replace(centring, centre=centring.centre + mean * centring.unit)
    if (statistics.counts[live] < statistics.n_pixels).any():
        for _ in range(_IMPUTATION_ROUNDS):
            centring = PrincipalAxes.from_moments(centring, Moments.of(centring, pixels)).centring
    return centring


def _training_moments(centring: Centring, split: TrainTestSplit, block: Pixels) -> Moments:
    return Moments.of(centring, split.training_pixels(block))
