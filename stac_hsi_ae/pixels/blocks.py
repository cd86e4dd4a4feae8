"""Samples together with their validity: a rectangle of a scene, or a list of its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Pixels:
    """A list of pixels.

    Attributes
    ----------
    values : ndarray of shape (n_pixels, n_bands)
        The samples as stored.
    valid : ndarray of bool of shape (n_pixels, n_bands), or None
        Which samples are valid. None means that all are.
    numbers : ndarray of int of shape (n_pixels,)
        What identifies each pixel however the scene is read; in one scene it is ``row * width + column``.
    """

    values: np.ndarray
    valid: np.ndarray | None
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | np.ndarray) -> "Pixels":
        valid = None if self.valid is None else self.valid[rows]
        return Pixels(self.values[rows], valid, self.numbers[rows])

    @property
    def nbytes(self) -> int:
        """The size of the values."""
        return self.values.nbytes

    def without_empty(self) -> "Pixels":
        """Keep the pixels that have a valid sample."""
        if self.valid is None:
            return self
        filled = self.valid.any(axis=1)
        return self if filled.all() else self[np.flatnonzero(filled)]

    @staticmethod
    def concatenate(parts: Sequence["Pixels"]) -> "Pixels":
        """Join one or more lists of pixels, in their order."""
        valid = None
        if any(part.valid is not None for part in parts):
            valid = np.concatenate(
                [np.ones(part.values.shape, bool) if part.valid is None else part.valid for part in parts]
            )
        values = np.concatenate([part.values for part in parts])
        return Pixels(values, valid, np.concatenate([part.numbers for part in parts]))


@dataclass(frozen=True, eq=False)
class Block:
    """A rectangle of a scene.

    Attributes
    ----------
    samples : ndarray of shape (n_bands, n_rows, n_columns)
        The samples as stored.
    valid : ndarray of bool in the same shape, or None
        Which samples are valid. None means that all are.
    mask : ndarray of bool of shape (n_rows, n_columns), or None
        The scene's mask band, if it has one. ``valid`` already takes it into account.
    """

    samples: np.ndarray
    valid: np.ndarray | None = None
    mask: np.ndarray | None = None

    def without(self, is_empty: np.ndarray) -> "Block":
        """Make all samples of some pixels invalid. ``is_empty`` has the shape (n_rows, n_columns)."""
        if not is_empty.any():
            return self
        kept = np.broadcast_to(~is_empty, self.samples.shape)
        return Block(self.samples, kept if self.valid is None else self.valid & kept, self.mask)

    def pixels(self, numbers: np.ndarray | None = None) -> Pixels:
        """List the pixels row by row, under the given ``numbers`` or else counted from 0."""
        n_bands = len(self.samples)
        values = self.samples.reshape(n_bands, -1).T
        valid = None if self.valid is None else self.valid.reshape(n_bands, -1).T
        return Pixels(values, valid, np.arange(len(values)) if numbers is None else numbers.ravel())
