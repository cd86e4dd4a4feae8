"""The network's inputs, for all training pixels and for the driver's sample: lists of pixels, or else patches."""

from functools import partial

import numpy as np

from stac_hsi_ae.engine import Blocks
from stac_hsi_ae.model.patches import PATCH_PIXELS, Image, lay_out
from stac_hsi_ae.model.recipes import Architecture
from stac_hsi_ae.model.sampling import TEST_SAMPLE, TRAIN_SAMPLE, DriverSample, TrainTestSplit
from stac_hsi_ae.pixels.blocks import Pixels
from stac_hsi_ae.pixels.sampling import uniform_draws


def training_inputs(architecture: Architecture, split: TrainTestSplit, block: Pixels) -> np.ndarray:
    """Compute the inputs of a block's training pixels, as float32 with a column for each pixel."""
    if not architecture.network.has_rate:
        return architecture.inputs(split.training_pixels(block))
    assert isinstance(block, Image)
    return lay_out(architecture.inputs(block), block.filled, architecture.network.n_components)


def driver_inputs(
    architecture: Architecture, blocks: Blocks, sample: DriverSample, split: TrainTestSplit, n_pixels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the inputs on which the driver warms up, and those on which it scores.

    The first are empty if there is nothing to learn: for PCA, or for a rate without a pixel that has neighbours.
    """
    network = architecture.network
    if not network.has_rate:
        train = sample.train if network.decoder_hidden else sample.train[:0]
        return architecture.inputs(train), architecture.inputs(sample.test)
    drawn = blocks.sum(partial(_draw_patches, architecture, split, TRAIN_SAMPLE / n_pixels))
    draws, patches = zip(*drawn, strict=True)
    # In the order of their draws, the patches do not depend on the partitioning, and the first lie all over.
    ordered = np.concatenate(patches, axis=1)[:, np.argsort(np.concatenate(draws))]
    inputs = ordered.reshape(len(ordered), -1)
    return inputs, inputs[:, :TEST_SAMPLE]


def _draw_patches(
    architecture: Architecture, split: TrainTestSplit, share: float, image: Image
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Draw about a share of an image's patches. Adding these lists collects the draws and patches of all."""
    inputs = training_inputs(architecture, split, image)
    patches = inputs.reshape(len(inputs), -1, PATCH_PIXELS)
    draws = uniform_draws(image.numbers[: patches.shape[1]], split.seed)
    return [(draws[draws < share], patches[:, draws < share])]
