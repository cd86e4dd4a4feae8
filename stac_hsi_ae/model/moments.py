"""The mean and principal axes of the training pixels, from one pass in float64."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from stac_hsi_ae.engine import Blocks
from stac_hsi_ae.engine.base import add_up
from stac_hsi_ae.model.blocks import split
from stac_hsi_ae.model.missing import impute, loadings_of
from stac_hsi_ae.model.sampling import Sample, Split
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels

_IMPUTATION_PIXELS = 4096
_IMPUTATION_ROUNDS = 6
_DEFAULT_SHARE = 0.99
_DEFAULT_COUNTS = (4, 32)


@dataclass(frozen=True, eq=False)
class Centring:
    """Takes the bands ``live`` to ``(value - centre) / unit``, with missing samples estimated.

    The unit is a power of two near the widest range, so that squares neither overflow nor vanish.
    """

    live: np.ndarray
    centre: np.ndarray
    unit: float
    loadings: np.ndarray

    @classmethod
    def of(cls, survey: BandStatistics, live: np.ndarray) -> "Centring":
        low, high = survey.low[live] / 2, survey.high[live] / 2
        _, exponent = np.frexp((high - low).max())
        return cls(live, low + high, 2.0 ** int(np.clip(exponent, -1000, 1000)), np.zeros((len(live), 0)))

    def __call__(self, block: Pixels) -> np.ndarray:
        bands = slice(None) if len(self.live) == block.values.shape[1] else self.live
        with np.errstate(over="ignore", invalid="ignore"):
            centred = block.values[:, bands].astype(np.float64)
            centred -= self.centre
            centred *= 1 / self.unit
        if block.valid is not None:
            impute(centred, block.valid[:, bands], self.loadings)
        return centred


@dataclass(frozen=True, eq=False)
class Moments:
    count: int
    total: np.ndarray
    scatter: np.ndarray

    @classmethod
    def of(cls, centring: Centring, block: Pixels) -> "Moments":
        centred = centring(block)
        return cls(len(centred), centred.sum(axis=0), centred.T @ centred)

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(self.count + other.count, self.total + other.total, self.scatter + other.scatter)


@dataclass(frozen=True, eq=False)
class Principal:
    """Principal ``axes`` (band, axis) and their falling ``variances``, in the units of ``centring``.

    Its centre is the mean of the ``count`` pixels.
    """

    centring: Centring
    count: int
    variances: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, centring: Centring, moments: Moments) -> "Principal":
        mean = moments.total / moments.count
        variances, axes = np.linalg.eigh(moments.scatter / moments.count - np.outer(mean, mean))
        variances, axes = np.maximum(variances[::-1], 0), axes[:, ::-1]
        # The largest entry of each axis is made positive, as in scikit-learn.
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
        centre = centring.centre + mean * centring.unit
        centred = replace(centring, centre=centre, loadings=loadings_of(axes, variances))
        return cls(centred, moments.count, variances, axes)

    def n_components(self, wanted: int | float | None) -> int:
        """A count, or the fewest axes that hold a share of the variance; never more than there are."""
        if wanted is None:
            wanted = int(np.clip(self.n_components(_DEFAULT_SHARE), *_DEFAULT_COUNTS))
        elif isinstance(wanted, float):
            held = np.cumsum(self.variances)
            wanted = 1 + int(np.count_nonzero(held < wanted * held[-1]))
        return min(wanted, len(self.variances))


def principal_axes(
    blocks: Blocks, survey: BandStatistics, live: np.ndarray, sample: Sample, part: Split
) -> Principal:
    centring = _first_centring(survey, live, sample.train[:_IMPUTATION_PIXELS])
    if sample.whole:
        moments = add_up(Moments.of(centring, block) for block in split(sample.train))
    else:
        moments = blocks.sum(partial(_training_moments, centring, part))
    return Principal.of(centring, moments)


def _first_centring(survey: BandStatistics, live: np.ndarray, pixels: Pixels) -> Centring:
    """A centre near the mean, which keeps the sums of squares accurate, and a model for missing samples."""
    centring = Centring.of(survey, live)
    counts = len(pixels) if pixels.valid is None else np.maximum(pixels.valid[:, live].sum(axis=0), 1)
    centring = replace(
        centring, centre=centring.centre + centring(pixels).sum(axis=0) / counts * centring.unit
    )
    if (survey.counts[live] < survey.n_pixels).any():
        for _ in range(_IMPUTATION_ROUNDS):
            centring = Principal.of(centring, Moments.of(centring, pixels)).centring
    return centring


def _training_moments(centring: Centring, part: Split, block: Pixels) -> Moments:
    return Moments.of(centring, part.training(block))
