"""A matrix of floats stored as integers, with one exponent for each row. See "The model" in docs/format.md."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.codec.caching import cached_property

# Within these limits every entry is an exact, finite and normal float64, whose exponents run from -1022 to 1023.
_MAX_INTEGER = 2**40
_MIN_EXPONENT = -1000
_MAX_EXPONENT = 980


@dataclass(frozen=True)
class Matrix:
    """A matrix whose row i is ``integers[i] * 2 ** exponents[i]``.

    Attributes
    ----------
    integers : ndarray of int64 of shape (n_rows, n_columns)
    exponents : ndarray of int64 of shape (n_rows,)
    """

    integers: np.ndarray
    exponents: np.ndarray

    @cached_property
    def values(self) -> np.ndarray:
        """The entries as float64."""
        return np.ldexp(self.integers.astype(np.float64), self.exponents[:, None])

    @classmethod
    def rounded(cls, values: np.ndarray, steps: np.ndarray) -> "Matrix":
        """Round each row of ``values`` to multiples of the power of two that is nearest its entry in ``steps``."""
        exponents = np.rint(np.log2(np.clip(steps, 2.0**_MIN_EXPONENT, 2.0**_MAX_EXPONENT))).astype(np.int64)
        scaled = np.clip(np.ldexp(values, -exponents[:, None]), -_MAX_INTEGER, _MAX_INTEGER)
        return cls(np.rint(scaled).astype(np.int64), exponents)

    def to_bytes(self) -> bytes:
        """Serialise the matrix, without its shape."""
        # Smooth spectra are smaller as differences, and ragged ones as they are.
        differences = np.diff(self.integers, axis=1, prepend=0)
        smooth = np.log1p(np.abs(differences)).sum(axis=1) < np.log1p(np.abs(self.integers)).sum(axis=1)
        stored = np.where(smooth[:, None], differences, self.integers)
        return packing.pack_integers(self.exponents, smooth, stored)

    @classmethod
    def from_bytes(cls, data: bytes, n_rows: int, n_columns: int) -> "Matrix":
        """Read what ``to_bytes`` wrote."""
        exponents, smooth, stored = packing.unpack_integers(data, (n_rows,), (n_rows,), (n_rows, n_columns))
        integers = np.where(smooth[:, None] != 0, np.cumsum(stored, axis=1), stored)
        return cls(
            packing.within(integers, -_MAX_INTEGER, _MAX_INTEGER, "a weight"),
            packing.within(exponents, _MIN_EXPONENT, _MAX_EXPONENT, "the exponent of a weight"),
        )
