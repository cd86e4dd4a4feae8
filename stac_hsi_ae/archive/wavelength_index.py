"""The xarray index that selects bands by wavelength, in whatever order they are."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
import xarray as xr
from xarray.indexes import PandasIndex

from stac_hsi_ae.errors import HsiAeError
from stac_hsi_ae.scene.tags import LARGEST_MICROMETRES

# The decimals of a µm that are compared, so that 0.41824 finds a band that was converted from 418.24 nm.
_DIGITS = 9
_NAME = "wavelength"


class WavelengthIndex(PandasIndex):
    """An index of wavelengths in µm that need not rise, as where a sensor's detectors overlap.

    A slice takes all bands in a range, in their own order. A label in nm is refused.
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
        known = np.flatnonzero(np.isfinite(centres))
        rising, firsts = np.unique(centres[known], return_index=True)
        result = PandasIndex(rising, self.dim).sel(
            {name: xr.apply_ufunc(_micrometres, label)}, method, tolerance
        )
        result.dim_indexers[self.dim] = xr.apply_ufunc(known[firsts].take, result.dim_indexers[self.dim])
        return result

    # ``swap_dims`` makes the wavelengths the dimension without telling their index, whose ``dim`` is then
    # wrong. But for the methods below, xarray would go on to pair wavelengths with the wrong bands.

    def isel(self, indexers: Mapping[Any, Any]) -> PandasIndex | None:
        """Take some bands, along the dimension that is named."""
        (dimension,) = indexers
        return PandasIndex.isel(type(self)(self.index, dimension, self.coord_dtype), indexers)

    def create_variables(self, variables: Mapping[Any, xr.Variable] | None = None) -> dict[Any, xr.Variable]:
        """Make the coordinate, which stays a dimension if it has become one."""
        is_swapped = any({_NAME, self.index.name} & set(old.dims) for old in (variables or {}).values())
        dimension = self.index.name if is_swapped else self.dim
        return PandasIndex(self.index, dimension, self.coord_dtype).create_variables(variables)

    def join(self, other: Self, how: str = "inner") -> Self:
        """Join two indexes, of which one may know that it has become the dimension."""
        dimension = other.dim if other.dim == other.index.name else self.dim
        return type(self)(super().join(other, how).index, dimension, self.coord_dtype)

    def reindex_like(self, other: Self, method: Any = None, tolerance: Any = None) -> dict[Hashable, Any]:
        """Find the bands that match another index, under both names that their dimension may have."""
        positions = super().reindex_like(other, method, tolerance)[self.dim]
        return dict.fromkeys((self.dim, self.index.name), positions)


def _micrometres(label: Any) -> np.ndarray:
    """Round labels, and refuse those in nm, to which the last band would always be the nearest."""
    if np.any(np.isfinite(label) & np.greater(label, LARGEST_MICROMETRES)):
        raise HsiAeError(f"the coordinate wavelength is in µm, so divide {label} by 1000 if it is in nm")
    return np.round(label, _DIGITS)
