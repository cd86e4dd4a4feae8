"""How a scene's codes are stored as integers."""

from dataclasses import dataclass

import numpy as np

from stac_hsi_ae.codec import packing
from stac_hsi_ae.errors import DamagedError

Array = np.ndarray

CODE_LIMIT = 1 << 22


@dataclass(frozen=True)
class CodeGrid:
    """A code is ``(stored + origin) * step``. The type's lowest value marks a pixel that has no codes."""

    steps: Array
    origins: Array
    dtype: np.dtype

    @property
    def nodata(self) -> int:
        return int(np.iinfo(self.dtype).min)

    def store(self, codes: Array) -> Array:
        """Float (pixel, code) as stored (code, pixel)."""
        limit = min(int(np.iinfo(self.dtype).max), CODE_LIMIT)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.nan_to_num(np.rint(codes / self.steps) - self.origins)
        return np.clip(scaled.T, -limit, limit).astype(self.dtype)

    def integers(self, stored: Array) -> Array:
        """Stored (code, ...) as whole steps, int32 (code, pixel); zero for a pixel without codes."""
        flat = stored.reshape(len(stored), -1)
        steps = np.clip(flat + self.origins[:, None], -2 * CODE_LIMIT, 2 * CODE_LIMIT)
        return np.where(flat == self.nodata, 0, steps).astype(np.int32)

    def to_bytes(self) -> bytes:
        return packing.pack_integers(self.steps.view(np.int64), self.origins, np.array(self.dtype.itemsize))

    @classmethod
    def from_bytes(cls, data: bytes, count: int) -> "CodeGrid":
        steps, origins, size = packing.unpack_integers(data, (count,), (count,), ())
        if size not in (1, 2, 4):
            raise DamagedError("the codes' type is unknown")
        return cls(
            packing.within(steps.view(np.float64), 2.0**-1000, 2.0**1000, "a code's step"),
            packing.within(origins, -CODE_LIMIT, CODE_LIMIT, "a code's origin"),
            np.dtype(f"i{size}"),
        )
