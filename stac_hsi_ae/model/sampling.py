"""Splitting the pixels into training and held-out ones, and drawing a sample of both for the driver."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from stac_hsi_ae.engine import Blocks
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.pixels.sampling import uniform_draws

TRAIN_SAMPLE = 65_536  # about this many training pixels go to the driver, for the warm-up
TEST_SAMPLE = 16_384  # about this many held-out pixels go to the driver, to choose the weights
_SMALLEST_SIDE = 20  # with fewer pixels than this on either side of the split, none is held out


@dataclass(frozen=True)
class TrainTestSplit:
    """Pixels whose uniform draw under ``seed`` is below ``train_share`` are trained on; the others are held out."""

    train_share: float
    seed: int

    @classmethod
    def of(cls, n_pixels: int, train_share: float, seed: int) -> Self:
        """Split as asked, or train on all pixels where one side would be too small."""
        smaller_side = n_pixels * min(train_share, 1 - train_share)
        return cls(train_share if smaller_side >= _SMALLEST_SIDE else 1.0, seed)

    def training_pixels(self, pixels: Pixels) -> Pixels:
        """Keep the pixels that are trained on."""
        if self.train_share == 1:
            return pixels
        return pixels[uniform_draws(pixels.numbers, self.seed) < self.train_share]


@dataclass(frozen=True, eq=False)
class DriverSample:
    """The pixels that the driver holds, in random order.

    Attributes
    ----------
    train : Pixels
        Training pixels.
    test : Pixels
        Held-out pixels or, where there are none, a part of ``train``. Exact repeats of a pixel in ``train``
        are left out: orthorectified scenes repeat pixels, which would reward learning them by heart.
    has_all_training_pixels : bool
        Whether ``train`` is all that there is to train on.
    """

    train: Pixels
    test: Pixels
    has_all_training_pixels: bool


def draw_driver_sample(blocks: Blocks, n_pixels: int, split: TrainTestSplit) -> DriverSample:
    """Fetch the pixels with the lowest and the highest draws, which do not depend on the partitioning."""
    train_below = min(split.train_share, TRAIN_SAMPLE / n_pixels)
    test_from = max(split.train_share, 1 - TEST_SAMPLE / n_pixels)
    drawn = Pixels.concatenate(blocks.sum(partial(_with_extreme_draws, split.seed, train_below, test_from)))
    draws = uniform_draws(drawn.numbers, split.seed)
    order = np.argsort(draws)
    n_train = np.count_nonzero(draws < train_below)
    train, test = drawn[order[:n_train]], drawn[order[n_train:]]
    test = test[~np.isin(_spectrum_hashes(test), _spectrum_hashes(train))]
    if not len(test):
        test = train[:TEST_SAMPLE]
    return DriverSample(train, test, has_all_training_pixels=train_below == split.train_share)


def _with_extreme_draws(seed: int, below: float, at_least: float, block: Pixels) -> list[Pixels]:
    """Select from a block. The result is a list, so that adding those of all blocks collects them."""
    draws = uniform_draws(block.numbers, seed)
    return [block[(draws < below) | (draws >= at_least)]]


def _spectrum_hashes(pixels: Pixels) -> np.ndarray:
    """Hash each pixel's bytes to 64 bits, as a sum of their words times fixed random factors."""
    values = np.ascontiguousarray(pixels.values)
    # Words of at most 4 bytes, since the high bits of a longer word would reach few bits of the product.
    words = values.view(f"u{min(values.itemsize, 4)}")
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.einsum("nw,w->n", words, factors)
