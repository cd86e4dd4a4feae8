"""The first two passes over the pixels: what each band holds, and a sample for the driver."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from stac_hsi_ae.engine import Blocks
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.blocks import PixelBlock, join
from stac_hsi_ae.model.portable import MAX_BANDS

TRAIN_SAMPLE = 65_536
TEST_SAMPLE = 16_384
# With fewer pixels than this on either side of the split, none is held out.
_SMALLEST_SIDE = 20


@dataclass(frozen=True, eq=False)
class Survey:
    """The number of pixels and, for each band, the number and range of its valid samples."""

    n_pixels: int
    counts: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, block: PixelBlock) -> "Survey":
        values, valid = block.values, block.valid
        if valid is None:
            counts = np.full(values.shape[1], len(values))
            return cls(
                len(values), counts, values.min(axis=0).astype(float), values.max(axis=0).astype(float)
            )
        counts = valid.sum(axis=0)
        # One valid sample of each band stands in for the invalid ones.
        values = np.where(valid, values, values[valid.argmax(axis=0), np.arange(values.shape[1])])
        low = np.where(counts, values.min(axis=0).astype(float), np.inf)
        high = np.where(counts, values.max(axis=0).astype(float), -np.inf)
        return cls(len(values), counts, low, high)

    def __add__(self, other: "Survey") -> "Survey":
        if len(self.counts) != len(other.counts):
            raise HsiAeError(f"some pixels have {len(self.counts)} bands and others {len(other.counts)}")
        return Survey(
            self.n_pixels + other.n_pixels,
            self.counts + other.counts,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    def live(self, at_least: int) -> np.ndarray:
        """The bands that vary, and as many constant ones as are needed to have ``at_least``."""
        chosen = self.low < self.high
        chosen[np.flatnonzero(self.low == self.high)[: max(at_least - chosen.sum(), 0)]] = True
        return np.flatnonzero(chosen)


def checked(survey: Survey | None) -> Survey:
    if survey is None:
        raise HsiAeError("there is no valid sample to train on: every value is nodata, masked or not finite")
    if len(survey.counts) > MAX_BANDS:
        raise HsiAeError(f"{len(survey.counts):,} bands are more than the limit of {MAX_BANDS:,}")
    return survey


@dataclass(frozen=True)
class Split:
    """Pixels whose draw is below ``share`` are trained on; the others are held out."""

    share: float
    seed: int

    @classmethod
    def of(cls, n_pixels: int, share: float, seed: int) -> "Split":
        return cls(share if n_pixels * min(share, 1 - share) >= _SMALLEST_SIDE else 1.0, seed)

    def training(self, block: PixelBlock) -> PixelBlock:
        return block if self.share == 1 else block[block.draws(self.seed) < self.share]


@dataclass(frozen=True, eq=False)
class Sample:
    """Training and held-out pixels in random order. If ``whole``, ``train`` is all there is to train on.

    ``test`` holds no exact repeat of a pixel in ``train``: orthorectified scenes repeat pixels, which would
    reward learning them by heart. Where no pixel is held out, it is a part of ``train``.
    """

    train: PixelBlock
    test: PixelBlock
    whole: bool


def draw_sample(blocks: Blocks, n_pixels: int, split: Split) -> Sample:
    """The same pixels, in the same order, however the blocks are partitioned."""
    below = min(split.share, TRAIN_SAMPLE / n_pixels)
    above = max(split.share, 1 - TEST_SAMPLE / n_pixels)
    drawn = join(blocks.sum(partial(_tails, split.seed, below, above)))
    draws = drawn.draws(split.seed)
    order = np.argsort(draws)
    boundary = np.count_nonzero(draws < below)
    train, test = drawn[order[:boundary]], drawn[order[boundary:]]
    test = test[~np.isin(_digests(test), _digests(train))]
    return Sample(train, test if len(test) else train[:TEST_SAMPLE], whole=below == split.share)


def _tails(seed: int, below: float, above: float, block: PixelBlock) -> list[PixelBlock]:
    draws = block.draws(seed)
    return [block[(draws < below) | (draws >= above)]]


def _digests(block: PixelBlock) -> np.ndarray:
    values = np.ascontiguousarray(block.values)
    words = values.view(f"u{min(values.itemsize, 4)}")
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("nw,w->n", words, factors)
