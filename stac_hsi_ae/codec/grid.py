"""How a model's codes are stored as integers. See part 1 of "The plan" in docs/format.md."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.errors import DamagedError

# The largest size of a stored code and of an origin, in steps. Their sum is still exact as a float32.
CODE_LIMIT = 1 << 22
# A step and its inverse are both far from the ends of a float64's range.
_MAX_STEP = 2.0**1000


@dataclass(frozen=True)
class CodeGrid:
    """The quantiser of a model's codes: a code is ``(stored + origin) * step``.

    Attributes
    ----------
    steps : ndarray of float64 of shape (n_components,)
    origins : ndarray of int64 of shape (n_components,)
    dtype : dtype
        The type of the stored codes: int8, int16 or int32.
    """

    steps: np.ndarray
    origins: np.ndarray
    dtype: np.dtype

    @property
    def nodata(self) -> int:
        """The stored value that marks a pixel without codes, which is the type's lowest."""
        return int(np.iinfo(self.dtype).min)

    def store(self, codes: np.ndarray) -> np.ndarray:
        """Quantise float codes (pixel, code) to stored codes (code, pixel)."""
        return np.clip(self._unclipped(codes).T, -self._limit, self._limit).astype(self.dtype)

    def clips(self, codes: np.ndarray) -> np.ndarray:
        """Flag the pixels that have a float code (pixel, code) beyond the range of the stored ones."""
        return np.asarray((np.abs(self._unclipped(codes)) > self._limit).any(axis=1))

    @property
    def _limit(self) -> int:
        return min(int(np.iinfo(self.dtype).max), CODE_LIMIT)

    def _unclipped(self, codes: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.nan_to_num(np.rint(codes / self.steps) - self.origins)

    def integers(self, stored: np.ndarray) -> np.ndarray:
        """Turn stored codes (code, ...) into int32 counts of steps (code, pixel), with 0 for nodata."""
        flat = stored.reshape(len(stored), -1)
        counts = np.clip(flat + self.origins[:, None], -2 * CODE_LIMIT, 2 * CODE_LIMIT)
        return np.where(flat == self.nodata, 0, counts).astype(np.int32)

    def to_bytes(self) -> bytes:
        """Serialise the grid."""
        return packing.pack_integers(self.steps.view(np.int64), self.origins, np.array(self.dtype.itemsize))

    @classmethod
    def from_bytes(cls, data: bytes, n_components: int) -> "CodeGrid":
        """Read what ``to_bytes`` wrote."""
        steps, origins, itemsize = packing.unpack_integers(data, (n_components,), (n_components,), ())
        if itemsize not in (1, 2, 4):
            raise DamagedError("the codes' type is unknown")
        return cls(
            packing.within(steps.view(np.float64), 1 / _MAX_STEP, _MAX_STEP, "a code's step"),
            packing.within(origins, -CODE_LIMIT, CODE_LIMIT, "a code's origin"),
            np.dtype(f"i{itemsize}"),
        )
