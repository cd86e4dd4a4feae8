"""The first two passes over the pixels: what each band holds, and a sample for the driver."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from stac_hsi_ae.engine import Blocks
from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.model.portable import MAX_BANDS
from stac_hsi_ae.pixels.bands import BandStatistics
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.pixels.sampling import uniform_draws

TRAIN_SAMPLE = 65_536
TEST_SAMPLE = 16_384
# With fewer pixels than this on either side of the split, none is held out.
_SMALLEST_SIDE = 20


def checked(survey: BandStatistics | None) -> BandStatistics:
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

    def training(self, block: Pixels) -> Pixels:
        return block if self.share == 1 else block[uniform_draws(block.numbers, self.seed) < self.share]


@dataclass(frozen=True, eq=False)
class Sample:
    """Training and held-out pixels in random order. If ``whole``, ``train`` is all there is to train on.

    ``test`` holds no exact repeat of a pixel in ``train``: orthorectified scenes repeat pixels, which would
    reward learning them by heart. Where no pixel is held out, it is a part of ``train``.
    """

    train: Pixels
    test: Pixels
    whole: bool


def draw_sample(blocks: Blocks, n_pixels: int, split: Split) -> Sample:
    """The same pixels, in the same order, however the blocks are partitioned."""
    below = min(split.share, TRAIN_SAMPLE / n_pixels)
    above = max(split.share, 1 - TEST_SAMPLE / n_pixels)
    drawn = Pixels.concatenate(blocks.sum(partial(_tails, split.seed, below, above)))
    draws = uniform_draws(drawn.numbers, split.seed)
    order = np.argsort(draws)
    boundary = np.count_nonzero(draws < below)
    train, test = drawn[order[:boundary]], drawn[order[boundary:]]
    test = test[~np.isin(_digests(test), _digests(train))]
    return Sample(train, test if len(test) else train[:TEST_SAMPLE], whole=below == split.share)


def _tails(seed: int, below: float, above: float, block: Pixels) -> list[Pixels]:
    draws = uniform_draws(block.numbers, seed)
    return [block[(draws < below) | (draws >= above)]]


def _digests(block: Pixels) -> np.ndarray:
    values = np.ascontiguousarray(block.values)
    words = values.view(f"u{min(values.itemsize, 4)}")
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("nw,w->n", words, factors)
