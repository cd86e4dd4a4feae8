"""What each band of some pixels holds, and the one rule for which bands are live."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.pixels.blocks import Pixels


@dataclass(frozen=True, eq=False)
class BandStatistics:
    """The number and the range of each band's valid samples. Adding two gives those of all their pixels.

    Attributes
    ----------
    n_pixels : int
        The number of pixels looked at.
    counts, low, high : ndarray of shape (n_bands,)
        A band without a valid sample has the count 0, and runs from infinity down to minus infinity.
    """

    n_pixels: int
    counts: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, pixels: Pixels) -> "BandStatistics":
        """Measure a list of pixels, which may be empty."""
        values, valid = pixels.values, pixels.valid
        n_pixels, n_bands = values.shape
        counts = np.full(n_bands, n_pixels) if valid is None else valid.sum(axis=0)
        if not n_pixels:
            return cls(0, counts, np.full(n_bands, np.inf), np.full(n_bands, -np.inf))
        if valid is not None:
            # One valid sample of each band stands in for the invalid ones, which leaves its range as it is.
            values = np.where(valid, values, values[valid.argmax(axis=0), np.arange(n_bands)])
        low = np.where(counts, values.min(axis=0).astype(float), np.inf)
        high = np.where(counts, values.max(axis=0).astype(float), -np.inf)
        return cls(n_pixels, counts, low, high)

    def __add__(self, other: "BandStatistics") -> "BandStatistics":
        if len(self.counts) != len(other.counts):
            raise HsiAeError(f"some pixels have {len(self.counts)} bands and others {len(other.counts)}")
        return BandStatistics(
            self.n_pixels + other.n_pixels,
            self.counts + other.counts,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def live(
        self, *, good: Sequence[bool] | np.ndarray | None = None, coverage: float = 0.0, at_least: int = 0
    ) -> np.ndarray:
        """Find the live bands, which are those whose valid samples vary.

        Parameters
        ----------
        good : array-like of bool of shape (n_bands,), optional
            False for the bands on a bad-band list, which are never live.
        coverage : float, default=0.0
            A live band is valid in more than this share of the pixels.
        at_least : int, default=0
            Where fewer bands than this vary, the first constant ones make up the number.

        Returns
        -------
        ndarray of bool of shape (n_bands,)
            True for each live band.
        """
        eligible = self.counts > coverage * self.n_pixels
        if good is not None:
            eligible &= np.asarray(good, bool)
        live = eligible & (self.low < self.high)
        lacking = max(at_least - np.count_nonzero(live), 0)
        live[np.flatnonzero(eligible & ~live)[:lacking]] = True
        return live
