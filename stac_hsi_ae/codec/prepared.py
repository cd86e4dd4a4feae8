"""A block of samples as the stages see it: its levels, and which samples they skip."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import verbatim
from stac_hsi_ae.codec.lattice import Lattice
from stac_hsi_ae.pixels.blocks import Block
from stac_hsi_ae.pixels.validity import Border, undeclared_fill


@dataclass(frozen=True)
class ErrorBounds:
    """The limits on the errors, which the encoder enforces and the decoder need not know.

    Attributes
    ----------
    bounds : ndarray of float64 of shape (n_bands,)
        Each band's largest error, or infinity.
    fills : dict
        By band, a value that comes back exactly under any bound, such as the one that fills a dead band.
    saturation : ndarray of float64 of shape (n_bands,), optional
        The value from which on each band is exact, or infinity. With it, tiles also keep their limits.
    border : Border, optional
        The spectrum of an undeclared border, whose pixels come back exactly and have no codes.
    """

    bounds: np.ndarray
    fills: dict[int, np.generic]
    saturation: np.ndarray | None = None
    border: Border | None = None


@dataclass(frozen=True)
class Prepared:
    """A block as the stages see it.

    Attributes
    ----------
    block : Block
        The source's samples.
    levels : ndarray of int32 of shape (n_bands, n_rows, n_columns)
        The samples as levels.
    usable : ndarray of bool in the same shape, or None
        False for each sample that is held, because no stage can or may code it. None means that none is.
    repeats : ndarray of int32 of shape (n_rows, n_columns)
        How many pixels back an identical pixel lies, or 0.
    skip : ndarray of bool of shape (n_bands, n_rows, n_columns)
        True for each sample that is held or is in a repeat.
    """

    block: Block
    levels: np.ndarray
    usable: np.ndarray | None
    repeats: np.ndarray
    skip: np.ndarray

    @classmethod
    def of(cls, block: Block, lattice: Lattice, error_bounds: ErrorBounds) -> "Prepared":
        """Convert a block to levels, and find the samples that the stages must skip."""
        samples = block.samples
        levels, usable = lattice.levels(samples)
        if block.valid is not None:
            usable = block.valid.copy() if usable is None else usable & block.valid

        # Valid samples that must come back bit for bit, as pairs of some bands and the pixels in them.
        is_border = undeclared_fill(samples, error_bounds.border)
        kept: list[tuple[int | slice, np.ndarray]] = [(slice(None), is_border)]
        kept += [(band, samples[band] == fill) for band, fill in error_bounds.fills.items()]
        if samples.dtype.kind == "f":
            # A level has no sign of zero, which a lossless band must keep.
            negative_zero = verbatim.bits_of(np.array(-0.0).astype(samples.dtype))
            for band in np.flatnonzero(error_bounds.bounds == 0).tolist():
                kept.append((band, verbatim.bits_of(samples[band]) == negative_zero))
        for bands, pixels in kept:
            if pixels.any():
                if usable is None:
                    usable = np.ones(samples.shape, bool)
                usable[bands] &= ~pixels

        repeats = verbatim.find_repeats(samples, block.mask)
        skip = skipped_samples(None if usable is None else ~usable, repeats, len(samples))
        return cls(block, levels, usable, repeats, skip)


def skipped_samples(held: np.ndarray | None, repeats: np.ndarray, n_bands: int) -> np.ndarray:
    """Flag the samples (band, row, column) that are held or are in a repeat."""
    if held is not None:
        return held.reshape(n_bands, *repeats.shape) | (repeats > 0)
    skip = np.zeros((n_bands, *repeats.shape), bool)
    if repeats.any():
        skip[:] = repeats > 0
    return skip


def skipped_pixels(skip: np.ndarray) -> np.ndarray:
    """Find the pixels (row, column) all of whose samples (band, row, column) are skipped."""
    return np.asarray(skip.all(axis=0))
