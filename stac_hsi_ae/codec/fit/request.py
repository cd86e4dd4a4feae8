"""What the user asks of the error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stac_hsi_ae.errors import HsiAeError


@dataclass(frozen=True)
class Request:
    """At most one way to limit the error. With none, each band's bound is the standard deviation of its noise.

    Attributes
    ----------
    max_error : float or sequence of float, optional
        The largest error of any sample, for all bands or for each.
    lossless : bool
        Keep every sample bit for bit.
    rmse : float, optional
        The largest RMSE over the scene.
    codes_only : bool
        Store only the codes, whatever error they leave.
    """

    max_error: float | Sequence[float] | None = None
    lossless: bool = False
    rmse: float | None = None
    codes_only: bool = False

    def __post_init__(self) -> None:
        if sum([self.max_error is not None, self.lossless, self.rmse is not None, self.codes_only]) > 1:
            raise HsiAeError("give only one of `max_error`, `lossless`, `rmse` and `codes_only`")
        if self.rmse is not None and not 0 <= self.rmse < math.inf:
            raise HsiAeError(f"`rmse` must be a finite number, zero or more, not {self.rmse}")
        if self.max_error is not None:
            bounds = np.asarray(self.max_error, float)
            if bounds.ndim > 1 or not bounds.size or not np.all((bounds >= 0) & (bounds < math.inf)):
                raise HsiAeError("`max_error` must be one finite number, zero or more, or one for each band")

    @property
    def mode(self) -> str:
        """One of ``noise``, ``max-error``, ``lossless``, ``rmse`` and ``codes-only``. An error of 0 is lossless."""
        if self.lossless or self.rmse == 0 or (self.max_error is not None and not np.any(self.max_error)):
            return "lossless"
        if self.max_error is not None:
            return "max-error"
        if self.rmse is not None:
            return "rmse"
        return "codes-only" if self.codes_only else "noise"

    def bounds(self, n_bands: int) -> np.ndarray:
        """Give the bound of each band, in the modes ``lossless`` and ``max-error``."""
        bounds = np.ravel(np.asarray(0 if self.max_error is None else self.max_error, float))
        if len(bounds) not in (1, n_bands):
            raise HsiAeError(f"`max_error` has {len(bounds)} values but the scene has {n_bands} bands")
        return np.broadcast_to(bounds, n_bands).copy()

    def to_dict(self) -> dict[str, Any]:
        """Describe the request for JSON, in the same way for all requests that mean the same."""
        if self.mode == "max-error":
            return {"mode": self.mode, "max_error": one_or_list(np.asarray(self.max_error, float))}
        if self.mode == "rmse":
            return {"mode": self.mode, "rmse": self.rmse}
        return {"mode": self.mode}


def one_or_list(bounds: np.ndarray) -> float | list[float]:
    """Give the bands' bounds as one number if all are equal, and otherwise as a list."""
    values = np.ravel(bounds).tolist()
    return values[0] if len(set(values)) == 1 else values
