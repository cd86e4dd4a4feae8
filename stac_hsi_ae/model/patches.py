"""Pixels that keep their places in an image, which the rate term needs because it predicts from neighbours.

The network takes them as square patches, one after another, each row by row. Patches overlap by a margin, whose
pixels serve only as neighbours.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stac_hsi_ae.pixels.blocks import Block, Pixels

PATCH_SIDE = 16  # pixels; a batch of a thousand pixels then shows four places
PATCH_PIXELS = PATCH_SIDE**2
# How many pixels back each neighbour lies: west, two west, north, north-west, north-east and two north.
NEIGHBOURS = (1, 2, PATCH_SIDE, PATCH_SIDE + 1, PATCH_SIDE - 1, 2 * PATCH_SIDE)
# The rows and columns of a patch in which those neighbours are all inside it.
_INNER_ROWS = slice(2, PATCH_SIDE)
_INNER_COLUMNS = slice(2, PATCH_SIDE - 1)
_STRIDES = (PATCH_SIDE - 2, PATCH_SIDE - 3)
# The rows and columns of an image. They make 4 by 6 patches, and about as many pixels as any other block has.
_IMAGE_SHAPE = (4 * _STRIDES[0] + 2, 6 * _STRIDES[1] + 3)


@dataclass(frozen=True, eq=False)
class Image(Pixels):
    """The pixels of a rectangle that have a valid sample, row by row.

    Attributes
    ----------
    filled : ndarray of bool of shape (n_rows, n_columns)
        Where they lie.
    """

    filled: np.ndarray


def split_images(block: Block, numbers: np.ndarray) -> Iterator[Image]:
    """Cut a block, whose pixels have ``numbers`` (row, column), into images that are not empty."""
    rows, columns = _IMAGE_SHAPE
    for top in range(0, numbers.shape[0], rows):
        for left in range(0, numbers.shape[1], columns):
            area = np.s_[..., top : top + rows, left : left + columns]
            valid = None if block.valid is None else block.valid[area]
            filled = np.ones(numbers[area].shape, bool) if valid is None else np.asarray(valid.any(axis=0))
            pixels = Block(block.samples[area], valid).pixels(numbers[area]).without_empty()
            if len(pixels):
                yield Image(pixels.values, pixels.valid, pixels.numbers, filled)


def lay_out(inputs: np.ndarray, filled: np.ndarray, noise_rows: int) -> np.ndarray:
    """Arrange the network's inputs for an image as patches.

    Parameters
    ----------
    inputs : ndarray of float32 of shape (n_inputs, n_pixels)
        Those of the image's pixels.
    filled : ndarray of bool of shape (n_rows, n_columns)
        Where the pixels lie.
    noise_rows : int
        The number of codes.

    Returns
    -------
    ndarray of float32 of shape (n_inputs + noise_rows + 1, n_patches * PATCH_PIXELS)
        The inputs, the fixed noise that stands in for quantising each code, and a row that is 1 for the pixels
        that count and otherwise 0. Patches in which none counts are left out.
    """
    padded_shape = [
        max(math.ceil((size - PATCH_SIDE) / stride), 0) * stride + PATCH_SIDE
        for size, stride in zip(filled.shape, _STRIDES, strict=True)
    ]
    planes = np.zeros((len(inputs) + noise_rows + 1, *padded_shape), np.float32)
    rows, columns = np.nonzero(filled)
    planes[: len(inputs), rows, columns] = inputs
    planes[len(inputs) : -1] = np.random.default_rng(0).standard_normal(
        (noise_rows, *padded_shape), np.float32
    )
    planes[-1, rows, columns] = 1
    windows = sliding_window_view(planes, (PATCH_SIDE, PATCH_SIDE), axis=(1, 2))
    patches = windows[:, :: _STRIDES[0], :: _STRIDES[1]].reshape(len(planes), -1, PATCH_PIXELS).copy()
    patches[-1] = _counted(patches[-1] > 0, patches[0])
    return patches[:, patches[-1].any(axis=1)].reshape(len(planes), -1)


def _counted(filled: np.ndarray, first_input: np.ndarray) -> np.ndarray:
    """Flag the pixels (patch, pixel) that have all their neighbours and repeat none, since repeats cost no bits."""
    is_inner = np.zeros((PATCH_SIDE, PATCH_SIDE), bool)
    is_inner[_INNER_ROWS, _INNER_COLUMNS] = True
    counted = filled & is_inner.ravel()
    for back in NEIGHBOURS:
        counted &= np.roll(filled, back, axis=1) & (first_input != np.roll(first_input, back, axis=1))
    return counted
