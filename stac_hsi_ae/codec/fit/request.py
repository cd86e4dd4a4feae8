"""What the user asks of the error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stac_hsi_ae.errors import HsiAeError

# In standard deviations of the noise. Errors within such a bound add about 4% to the noise.
DEFAULT_NOISE = 0.5
UNITS = ("stored", "physical")
# A bound over a scale is rounded to this many digits, so that 0.0003 over 0.0001 is 3 and not just below it.
_QUOTIENT_DIGITS = 12
# A bound that is wide enough for a code stage leaves an RMSE of about this share of it.
_RMSE_PER_BOUND = 0.3


@dataclass(frozen=True)
class Request:
    """At most one way to limit the error. With none, the bound is half of the local noise.

    Word that bound for users as "within half of the local noise", or "within 2 times the local noise". It
    differs from sample to sample, so a product's ``max_error`` is only its largest value: "at most 12".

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
    noise : float, optional
        The largest error of a sample, in standard deviations of its band's noise at that sample's level.
    units : {"stored", "physical"}, default="stored"
        Whether ``max_error`` and ``rmse`` apply to the values as stored, or after the bands' scales. It
        means nothing to the other modes.
    """

    max_error: float | Sequence[float] | None = None
    lossless: bool = False
    rmse: float | None = None
    codes_only: bool = False
    noise: float | None = None
    units: str = "stored"

    def __post_init__(self) -> None:
        numbers = [self.noise, self.max_error, self.rmse]
        if sum(number is not None for number in numbers) + self.lossless + self.codes_only > 1:
            raise HsiAeError("give only one of `noise`, `max_error`, `lossless`, `rmse` and `codes_only`")
        if self.units not in UNITS:
            raise HsiAeError(f"`units` must be 'stored' or 'physical', not {self.units!r}")
        for name, number in (("noise", self.noise), ("rmse", self.rmse)):
            if number is not None and not 0 <= number < math.inf:
                raise HsiAeError(f"`{name}` must be a finite number, zero or more, not {number}")
        if self.max_error is not None:
            bounds = np.asarray(self.max_error, float)
            if bounds.ndim > 1 or not bounds.size or not np.all((bounds >= 0) & (bounds < math.inf)):
                raise HsiAeError("`max_error` must be one finite number, zero or more, or one for each band")

    @property
    def mode(self) -> str:
        """One of ``noise``, ``max-error``, ``lossless``, ``rmse`` and ``codes-only``. An error of 0 is lossless."""
        if self.lossless or self.rmse == 0 or self.noise == 0:
            return "lossless"
        if self.max_error is not None:
            return "max-error" if np.any(self.max_error) else "lossless"
        if self.rmse is not None:
            return "rmse"
        return "codes-only" if self.codes_only else "noise"

    @property
    def noise_multiple(self) -> float:
        """The bound of the mode ``noise``, in standard deviations."""
        return DEFAULT_NOISE if self.noise is None else float(self.noise)

    @property
    def nominal_rmse(self) -> float | None:
        """The RMSE by which a model for a code stage is known. Only a target RMSE, or one bound for all, has one."""
        if self.mode == "max-error" and np.ptp(np.asarray(self.max_error)) == 0:
            return _RMSE_PER_BOUND * float(np.ravel(np.asarray(self.max_error))[0])
        return float(self.rmse) if self.rmse else None

    def bounds(self, n_bands: int) -> np.ndarray:
        """Give the bound of each band in the request's units, in the modes ``lossless`` and ``max-error``."""
        bounds = np.ravel(np.asarray(0 if self.max_error is None else self.max_error, float))
        if len(bounds) not in (1, n_bands):
            raise HsiAeError(f"`max_error` has {len(bounds)} values but the scene has {n_bands} bands")
        return np.broadcast_to(bounds, n_bands).copy()

    def in_stored_units(self, scales: np.ndarray) -> "Request":
        """Restate the request for a scene whose bands have these scales, all above zero.

        Where the scales differ, the largest converts an RMSE, so that the physical one cannot be above it.
        """
        if self.units == "stored":
            return self
        if self.mode == "max-error":
            bounds = [_quotient(*pair) for pair in zip(self.bounds(len(scales)), scales, strict=True)]
            return Request(max_error=bounds)
        if self.rmse:
            return Request(rmse=_quotient(self.rmse, scales.max()))
        return replace(self, units="stored")

    def to_dict(self) -> dict[str, Any]:
        """Describe the request for JSON, in the same way for all requests that mean the same."""
        described: dict[str, Any] = {"mode": self.mode}
        if self.mode == "max-error":
            described["max_error"] = one_or_list(np.asarray(self.max_error, float))
        elif self.mode == "rmse":
            described["rmse"] = self.rmse
        elif self.mode == "noise" and self.noise_multiple != DEFAULT_NOISE:
            described["noise"] = self.noise_multiple
        if self.mode in ("max-error", "rmse") and self.units != "stored":
            described["units"] = self.units
        return described


def one_or_list(bounds: np.ndarray) -> float | list[float]:
    """Give the bands' bounds as one number if all are equal, and otherwise as a list."""
    values = np.ravel(bounds).tolist()
    return values[0] if len(set(values)) == 1 else values


def _quotient(bound: float, scale: float) -> float:
    return float(f"{bound / scale:.{_QUOTIENT_DIGITS}g}")
