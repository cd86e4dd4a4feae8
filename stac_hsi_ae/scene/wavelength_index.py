"""The xarray index that selects bands by wavelength, in whatever order they are."""

from typing import Any

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES

# The decimals of a µm that are compared, so that 418.24 nm finds the band at 0.41824 µm.
_DIGITS = 9


class WavelengthIndex(PandasIndex):
    """An index of wavelengths in µm that need not rise, as where a sensor's detectors overlap.

    A slice takes all bands in a range, in their own order. A label above 100 is taken to be in nm.
    """

    def sel(self, labels: dict[Any, Any], method: str | None = None, tolerance: Any = None) -> Any:
        """Select among the sorted wavelengths, and give the positions that these have among the bands."""
        ((name, label),) = labels.items()
        centres = self.index.to_numpy(float).round(_DIGITS)
        if isinstance(label, slice):
            low = -np.inf if label.start is None else _micrometres(label.start)
            high = np.inf if label.stop is None else _micrometres(label.stop)
            result = super().sel({name: slice(None)}, method, tolerance)
            result.dim_indexers[self.dim] = np.flatnonzero((low <= centres) & (centres <= high))[
                :: label.step
            ]
            return result
        if np.asarray(label).dtype == bool:
            return super().sel(labels, method, tolerance)
        if tolerance is not None and np.min(np.asarray(label)) > LARGEST_MICROMETRES:
            tolerance = np.divide(tolerance, 1000)
        known = np.flatnonzero(np.isfinite(centres))
        rising, firsts = np.unique(centres[known], return_index=True)
        result = PandasIndex(rising, self.dim).sel(
            {name: xr.apply_ufunc(_micrometres, label)}, method, tolerance
        )
        result.dim_indexers[self.dim] = xr.apply_ufunc(known[firsts].take, result.dim_indexers[self.dim])
        return result


def _micrometres(label: Any) -> np.ndarray:
    return np.where(np.greater(label, LARGEST_MICROMETRES), np.divide(label, 1000), label).round(_DIGITS)
